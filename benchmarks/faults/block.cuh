// What the kernels share. Each file has a plain kernel, and a fast one whose `VARIANT` is one way to write it.

#pragma once

#include <cuda_fp16.h>

#ifndef VARIANT
#define VARIANT usual
#endif

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline float minus_infinity() { return __int_as_float(0xff800000); }

__device__ inline int round_up(int size, int unit) { return (size + unit - 1) / unit * unit; }

__device__ inline bool is_aligned(const void* pointer, int bytes) { return (size_t)pointer % bytes == 0; }

struct Sum {
    template <class T>
    __device__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class T, class Op>
__device__ T warp_reduce(T value, Op op) {
    for (int step = 16; step > 0; step /= 2) value = op(value, (T)__shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// Gives every thread of a block the result.
template <class T, class Op>
__device__ T block_reduce(T value, Op op) {
    __shared__ T of_warp[WARPS];
    value = warp_reduce(value, op);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < WARPS; warp++) value = op(value, of_warp[warp]);
    return value;
}
