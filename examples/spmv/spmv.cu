// y = A x, for A in compressed sparse rows.
//
// LANES threads share a row. With LONG above 0, rows of more entries than that are set aside, and
// then taken by the whole block one after another.

__device__ float partial_sum(const int* cols, const float* values, const float* x, int from, int to, int step) {
    float sum = 0;
#pragma unroll 4
    for (int at = from; at < to; at += step) sum += values[at] * x[cols[at]];
    return sum;
}

__device__ float across(float sum, int lanes) {
    for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    return sum;
}

__global__ void __launch_bounds__(THREADS)
spmv(float* __restrict__ y, const int* __restrict__ row_starts, const int* __restrict__ cols,
     const float* __restrict__ values, const float* __restrict__ x, int rows) {
    __shared__ int long_rows[THREADS / LANES], long_count;
    __shared__ float by_warp[THREADS / 32];
    const int row = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const int from = row_starts[min(row, rows)], to = row_starts[min(row + 1, rows)];
    const bool is_long = LONG > 0 && to - from > LONG;

    const float sum = across(is_long ? 0 : partial_sum(cols, values, x, from + lane, to, LANES), LANES);
    if (row < rows && lane == 0 && !is_long) y[row] = sum;
    if (LONG == 0) return;

    if (threadIdx.x == 0) long_count = 0;
    __syncthreads();
    if (is_long && lane == 0) long_rows[atomicAdd(&long_count, 1)] = row;
    __syncthreads();
    for (int i = 0; i < long_count; i++) {
        const int row = long_rows[i];
        const float sum = across(partial_sum(cols, values, x, row_starts[row] + threadIdx.x, row_starts[row + 1], THREADS), 32);
        if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x < 32) {
            const float total = across(threadIdx.x < THREADS / 32 ? by_warp[threadIdx.x] : 0, 32);
            if (threadIdx.x == 0) y[row] = total;
        }
        __syncthreads();
    }
}
