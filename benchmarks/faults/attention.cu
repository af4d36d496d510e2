// The attention of one query for each head, with 64 dimensions. A block takes a head's keys in chunks.

#include "block.cuh"

enum {
    // Right.
    usual,
    fast_exponential,
    scales_the_query,
    // Faulty.
    no_maximum,          // It overflows on large scores.
    forgets_to_rescale,  // The weighted values are not rescaled when the maximum grows.
    fixed_scale,         // The usual scale is written into the code.
    uncleared_output,    // The shared output does not start from zero.
    unmasked_padding,    // Keys past the end score 0, and not minus infinity.
    missing_barrier,     // It uses the weights before all are written.
};

constexpr int DIM = 64;

extern "C" __global__ void plain_attend(float* out, const float* q, const float* k, const float* v, int heads,
                                        int length, float scale) {
    for (int i = threadIdx.x; i < heads * DIM; i += blockDim.x) {
        const int head = i / DIM;
        double most = minus_infinity(), sum = 0, weighted = 0;
        for (int key = head * length; key < (head + 1) * length; key++) {
            double score = 0;
            for (int d = 0; d < DIM; d++) score += (double)q[head * DIM + d] * k[key * DIM + d];
            const double next = fmax(most, score * scale), weight = exp(score * scale - next), kept = exp(most - next);
            sum = sum * kept + weight, weighted = weighted * kept + weight * v[key * DIM + i % DIM], most = next;
        }
        out[i] = weighted / sum;
    }
}

__device__ float exponential(float x) { return VARIANT == fast_exponential ? __expf(x) : expf(x); }

extern "C" __global__ void attend(float* out, const float* q, const float* k, const float* v, int heads, int length,
                                  float scale) {
    __shared__ float weights[THREADS], weighted[DIM];
    const int thread = threadIdx.x, head = blockIdx.x;
    q += head * DIM, k += head * length * DIM, v += head * length * DIM;
    if (VARIANT == fixed_scale) scale = 0.125f;
    if (thread < DIM && VARIANT != uncleared_output) weighted[thread] = 0;

    float most = VARIANT == no_maximum ? 0 : minus_infinity(), sum = 0;
    for (int first = 0; first < length; first += THREADS) {
        const int key = first + thread;
        float score = key < length || VARIANT == unmasked_padding ? 0 : minus_infinity();
        if (key < length) {
            for (int d = 0; d < DIM; d++) score += (VARIANT == scales_the_query ? q[d] * scale : q[d]) * k[key * DIM + d];
            if (VARIANT != scales_the_query) score *= scale;
        }
        const float next = VARIANT == no_maximum ? 0 : fmaxf(most, block_reduce(score, Max()));
        const float kept = exponential(most - next), weight = exponential(score - next);
        sum = sum * kept + block_reduce(weight, Sum()), most = next;
        weights[thread] = weight;
        if (VARIANT != missing_barrier) __syncthreads();
        if (thread < DIM) {
            float total = weighted[thread] * (VARIANT == forgets_to_rescale ? 1 : kept);
            for (int j = 0; j < min(THREADS, length - first); j++) total += weights[j] * v[(first + j) * DIM + thread];
            weighted[thread] = total;
        }
    }
    if (thread < DIM) out[head * DIM + thread] = weighted[thread] / sum;
}
