// The softmax of each row, with one block for each.

#include "block.cuh"

enum {
    // Right.
    usual,
    fast_exponential,
    base_two,
    online,
    // Faulty.
    no_maximum,          // It overflows from 89 up.
    maximum_from_zero,   // It underflows where a whole row is far below zero.
    maximum_of_a_sample, // It takes the first 256 elements' maximum for the row's.
    counts_padding,      // The row is padded with zeros, and not with minus infinity.
    forgets_to_rescale,  // The online sum is not rescaled when the maximum grows.
    fixed_temperature,   // The temperature was 1 while it was written.
};

extern "C" __global__ void plain_softmax(float* out, const float* x, int rows, int cols, float temperature) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        const size_t start = (size_t)row * cols;
        float most = minus_infinity();
        double sum = 0;
        for (int col = 0; col < cols; col++) most = fmaxf(most, x[start + col] / temperature);
        for (int col = 0; col < cols; col++) sum += out[start + col] = expf(x[start + col] / temperature - most);
        for (int col = 0; col < cols; col++) out[start + col] /= sum;
    }
}

__device__ float exponential(float x) {
    return VARIANT == fast_exponential ? __expf(x) : VARIANT == base_two ? exp2f(x * 1.44269504f) : expf(x);
}

extern "C" __global__ void softmax(float* out, const float* x, int rows, int cols, float temperature) {
    x += (size_t)blockIdx.x * cols, out += (size_t)blockIdx.x * cols;
    const auto logit = [&](int col) { return col >= cols ? 0 : x[col] / (VARIANT == fixed_temperature ? 1 : temperature); };
    const int end = VARIANT == counts_padding ? round_up(cols, THREADS) : cols;

    float most = VARIANT == maximum_from_zero || VARIANT == no_maximum ? 0 : minus_infinity(), sum = 0;
    if (VARIANT == online || VARIANT == forgets_to_rescale) {
        for (int col = threadIdx.x; col < end; col += THREADS) {
            const float next = fmaxf(most, logit(col));
            sum = sum * (VARIANT == online ? exponential(most - next) : 1) + exponential(logit(col) - next);
            most = next;
        }
        const float own = most;
        most = block_reduce(most, Max());
        sum *= exponential(own - most);
    } else {
        const int sample = VARIANT == no_maximum ? 0 : VARIANT == maximum_of_a_sample ? min(end, THREADS) : end;
        for (int col = threadIdx.x; col < sample; col += THREADS) most = fmaxf(most, logit(col));
        most = block_reduce(most, Max());
        for (int col = threadIdx.x; col < end; col += THREADS) sum += exponential(logit(col) - most);
    }
    sum = block_reduce(sum, Sum());
    for (int col = threadIdx.x; col < cols; col += THREADS) out[col] = exponential(logit(col) - most) / sum;
}
