// A root-mean-square norm of rows of halves, with one block for each row.

#include "block.cuh"

enum {
    // Right.
    usual,
    fast_root,
    paired_loads,
    // Faulty.
    omits_epsilon,       // It divides by the root alone.
    fixed_epsilon,       // The usual epsilon is written into the code.
    epsilon_after_root,  // It adds the epsilon outside the root.
    squares_in_half,     // A square overflows from 256 up.
    reads_idle_warps,    // It adds 32 partial sums, of which 8 were written.
    padded_mean,         // It divides by a multiple of 256.
    caches_short_rows,   // It keeps the row in a cache that wraps at 1,024 elements.
    assumes_alignment,   // It loads two halves at once from any address.
};

extern "C" __global__ void plain_rms_norm(__half* out, const __half* x, const __half* weight, int rows, int cols,
                                          float epsilon) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        const size_t start = (size_t)row * cols;
        double sum = 0;
        for (int col = 0; col < cols; col++) sum += pow((double)float(x[start + col]), 2.0);
        const double root = sqrt(sum / cols + epsilon);
        for (int col = 0; col < cols; col++) out[start + col] = float(float(x[start + col]) / root * float(weight[col]));
    }
}

__device__ float inverse_root(float mean, float epsilon) {
    if (VARIANT == omits_epsilon) return 1 / sqrtf(mean);
    if (VARIANT == fixed_epsilon) return 1 / sqrtf(mean + 1e-5f);
    if (VARIANT == epsilon_after_root) return 1 / (sqrtf(mean) + epsilon);
    return VARIANT == fast_root ? rsqrtf(mean + epsilon) : 1 / sqrtf(mean + epsilon);
}

extern "C" __global__ void rms_norm(__half* out, const __half* x, const __half* weight, int rows, int cols,
                                    float epsilon) {
    __shared__ float partial[32];
    __shared__ __half cache[1024];
    const int thread = threadIdx.x;
    x += (size_t)blockIdx.x * cols, out += (size_t)blockIdx.x * cols;

    float sum = 0;
    if (cols % 2 == 0 && (VARIANT == assumes_alignment || (VARIANT == paired_loads && is_aligned(x, 4)))) {
        for (int i = thread; i < cols / 2; i += THREADS) {
            const float2 pair = __half22float2(reinterpret_cast<const __half2*>(x)[i]);
            sum += pair.x * pair.x + pair.y * pair.y;
        }
    } else {
        for (int col = thread; col < cols; col += THREADS) {
            if (VARIANT == caches_short_rows) cache[col % 1024] = x[col];
            sum += VARIANT == squares_in_half ? float(x[col] * x[col]) : float(x[col]) * float(x[col]);
        }
    }
    sum = warp_reduce(sum, Sum());
    if (thread % 32 == 0) partial[thread / 32] = sum;
    __syncthreads();
    sum = warp_reduce(thread % 32 < WARPS || VARIANT == reads_idle_warps ? partial[thread % 32] : 0.0f, Sum());

    const float scale = inverse_root(sum / (VARIANT == padded_mean ? round_up(cols, THREADS) : cols), epsilon);
    for (int col = thread; col < cols; col += THREADS)
        out[col] = float(VARIANT == caches_short_rows ? cache[col % 1024] : x[col]) * scale * float(weight[col]);
}
