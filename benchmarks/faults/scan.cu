// The running sums of each row. One block takes a row in chunks, and carries the total from each to the next.

#include "block.cuh"

enum {
    // Right.
    usual,
    shuffles,
    // Faulty.
    uncleared_carry,   // The shared carry does not start from zero.
    uncleared_totals,  // The thread's array of the chunks' totals, in local memory, does not start from zero.
    missing_barrier,   // A thread may overwrite what a neighbour has yet to read.
    drops_tail,        // It takes only whole chunks.
    stores_past_row,   // The last chunk is stored whole.
};

extern "C" __global__ void plain_scan(float* out, const float* x, int rows, int cols) {
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        double sum = 0;
        for (int col = 0; col < cols; col++) out[(size_t)row * cols + col] = sum += x[(size_t)row * cols + col];
    }
}

__device__ float scan_chunk(float value, float* shared) {
    const int thread = threadIdx.x;
    if (VARIANT == shuffles) {
        for (int step = 1; step < 32; step *= 2) {
            const float before = __shfl_up_sync(ALL_LANES, value, step);
            if (thread % 32 >= step) value += before;
        }
        if (thread % 32 == 31) shared[thread / 32] = value;
        __syncthreads();
        for (int warp = 0; warp < thread / 32; warp++) value += shared[warp];
        return value;
    }
    for (int step = 1; step < THREADS; step *= 2) {
        shared[thread] = value;
        __syncthreads();
        if (thread >= step) value += shared[thread - step];
        if (VARIANT != missing_barrier) __syncthreads();
    }
    return value;
}

extern "C" __global__ void scan(float* out, const float* x, int rows, int cols) {
    __shared__ float shared[THREADS], carry;
    float totals[64];
    x += (size_t)blockIdx.x * cols, out += (size_t)blockIdx.x * cols;
    if (threadIdx.x == 0 && VARIANT != uncleared_carry) carry = 0;
    __syncthreads();
    for (int chunk = 0; chunk < (VARIANT == drops_tail ? cols : round_up(cols, THREADS)) / THREADS; chunk++) {
        const int col = chunk * THREADS + threadIdx.x;
        const float before = VARIANT == uncleared_totals ? totals[chunk % 64] : carry;
        const float sum = scan_chunk(col < cols ? x[col] : 0, shared) + before;
        if (col < cols || VARIANT == stores_past_row) out[col] = sum;
        __syncthreads();
        if (threadIdx.x == THREADS - 1) carry = sum;
        __syncthreads();
        totals[(chunk + 1) % 64] = carry;
    }
}
