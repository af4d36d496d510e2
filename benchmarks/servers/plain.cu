// The reference for the first product of a layer of experts. A block takes a row, and a warp one of its outputs at a time.
#include <cuda_bf16.h>

constexpr int TOP_K = 8, N = 1536, K = 2048;

extern "C" __global__ void plain(__nv_bfloat16* out, const __nv_bfloat16* x, const __nv_bfloat16* weights, const int* picks) {
    const size_t row = blockIdx.x, expert = picks[row];
    for (int n = threadIdx.x / 32; n < N; n += blockDim.x / 32) {
        float sum = 0;
        for (int k = threadIdx.x % 32; k < K; k += 32) sum += float(x[row / TOP_K * K + k]) * float(weights[(expert * N + n) * K + k]);
        for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        if (threadIdx.x % 32 == 0) out[row * N + n] = sum;
    }
}
