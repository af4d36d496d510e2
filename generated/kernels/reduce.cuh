#pragma once

// The sum of `value` over threadIdx.x, for a block of WIDTH x HEIGHT threads.
template <int WIDTH, int HEIGHT>
__device__ float sum_along_x(float value) {
    for (int lane = 16; lane > 0; lane /= 2) value += __shfl_xor_sync(~0u, value, lane);
    if (WIDTH == 32) return value;

    __shared__ float of_warp[HEIGHT][WIDTH / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.y][threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[threadIdx.y][threadIdx.x % (WIDTH / 32)];
    for (int lane = WIDTH / 64; lane > 0; lane /= 2) value += __shfl_xor_sync(~0u, value, lane);
    return value;
}
