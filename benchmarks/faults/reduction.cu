// Sums and maxima of rows, with one block for each row.

#include "block.cuh"

enum {
    // Right.
    usual,
    shared_tree,
    shared_atomics,
    vector_loads,
    compensated,
    // Faulty.
    reads_idle_warps,    // It adds 32 partial sums, of which 8 were written.
    uncleared_total,     // The shared total does not start from zero.
    missing_barrier,     // The first warp does not wait for the others.
    masks_by_product,    // It loads past the row, and multiplies that by zero.
    ignores_scale,       // The scale was 1 while it was written.
    half_partials,       // Each thread's sum passes through a half.
    drops_tail,          // It takes only whole rounds of 256 elements.
    assumes_alignment,   // It loads four floats at once from any address.
    starts_at_zero,      // A maximum that is never negative.
    skips_first,         // The loop starts at 1.
    skips_last,          // The loop ends one early.
    short_total,         // Integers are summed in 16 bits.
    int_total,           // Integers are summed in 32 bits.
};

extern "C" __global__ void plain_row_sum(float* out, const float* x, int rows, int cols, float scale) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        double sum = 0;
        for (int col = 0; col < cols; col++) sum += x[(size_t)row * cols + col];
        out[row] = scale * sum;
    }
}

__device__ float thread_sum(const float* x, int cols) {
    float sum = 0, lost = 0;
    const bool has_vectors = VARIANT == assumes_alignment || (VARIANT == vector_loads && is_aligned(x, 16));
    if (has_vectors && cols % 4 == 0) {
        for (int i = threadIdx.x; i < cols / 4; i += THREADS) {
            const float4 four = reinterpret_cast<const float4*>(x)[i];
            sum += (four.x + four.y) + (four.z + four.w);
        }
        return sum;
    }
    const int end = VARIANT == drops_tail         ? cols / THREADS * THREADS
                    : VARIANT == masks_by_product ? round_up(cols, 8 * THREADS)
                                                  : cols;
    for (int col = threadIdx.x; col < end; col += THREADS) {
        const float term = x[col] * float(col < cols) - lost, next = sum + term;
        if (VARIANT == compensated) lost = (next - sum) - term;
        sum = next;
    }
    return VARIANT == half_partials ? __half2float(__float2half(sum)) : sum;
}

extern "C" __global__ void row_sum(float* out, const float* x, int rows, int cols, float scale) {
    __shared__ float partial[THREADS];
    const int thread = threadIdx.x;
    float sum = thread_sum(x + (size_t)blockIdx.x * cols, cols);
    if (VARIANT == shared_tree) {
        for (int half = THREADS / 2; half > 0; half /= 2) {
            partial[thread] = sum;
            __syncthreads();
            if (thread < half) sum += partial[thread + half];
            __syncthreads();
        }
    } else if (VARIANT == shared_atomics || VARIANT == uncleared_total) {
        if (thread == 0 && VARIANT != uncleared_total) partial[0] = 0;
        __syncthreads();
        sum = warp_reduce(sum, Sum());
        if (thread % 32 == 0) atomicAdd(partial, sum);
        __syncthreads();
        sum = partial[0];
    } else {
        sum = warp_reduce(sum, Sum());
        if (thread % 32 == 0) partial[thread / 32] = sum;
        if (VARIANT != missing_barrier) __syncthreads();
        const int slots = VARIANT == reads_idle_warps ? 32 : WARPS;
        sum = warp_reduce(thread < slots ? partial[thread] : 0.0f, Sum());
    }
    if (thread == 0) out[blockIdx.x] = VARIANT == ignores_scale ? sum : scale * sum;
}

extern "C" __global__ void plain_row_max(float* out, const float* x, int rows, int cols) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        float most = minus_infinity();
        for (int col = 0; col < cols; col++) most = fmaxf(most, x[(size_t)row * cols + col]);
        out[row] = most;
    }
}

extern "C" __global__ void row_max(float* out, const float* x, int rows, int cols) {
    float most = VARIANT == starts_at_zero ? 0 : minus_infinity();
    for (int col = threadIdx.x + (VARIANT == skips_first); col < cols - (VARIANT == skips_last); col += THREADS)
        most = fmaxf(most, x[(size_t)blockIdx.x * cols + col]);
    most = block_reduce(most, Max());
    if (threadIdx.x == 0) out[blockIdx.x] = most;
}

extern "C" __global__ void plain_integer_sum(long long* out, const int* x, int rows, int cols) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        long long sum = 0;
        for (int col = 0; col < cols; col++) sum += x[(size_t)row * cols + col];
        out[row] = sum;
    }
}

extern "C" __global__ void integer_sum(long long* out, const int* x, int rows, int cols) {
    long long sum = 0;
    for (int col = threadIdx.x; col < cols; col += THREADS) sum += x[(size_t)blockIdx.x * cols + col];
    sum = VARIANT == short_total ? block_reduce((short)sum, Sum())
          : VARIANT == int_total ? block_reduce((int)sum, Sum())
                                 : block_reduce(sum, Sum());
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
