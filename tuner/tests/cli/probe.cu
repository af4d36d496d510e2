// `out = factor[0] * x`, in one of several good or bad ways.

#include <cuda_bf16.h>

#include "spin.cuh"

namespace ops {

__constant__ float factor[1];

template <class T, int WAY>
__global__ void probe(T* out, const T* x, unsigned* counter, int n) {
    extern __shared__ float staged[];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0 && atomicAdd(counter, 1) != 0) __trap();  // Scratch is zeroed before every launch.
    if (i >= (WAY == 2 ? n / 2 : WAY == 3 ? n + 1 : n)) return;
    staged[20000 + threadIdx.x] = factor[0] * float(x[min(i, n - 1)]);
    out[i] = T(staged[20000 + threadIdx.x]);
    if (WAY == 4 && i == 5) const_cast<T*>(x)[i] = T(9.0f);
    if (WAY == 5 && i == 0) *(volatile int*)8 = 0;
    // Long enough to pass the time-out, and bounded all the same.
    spin(WAY == 7 ? 4000000000ull : WAY >= 100 ? WAY : 0);
    static_assert(WAY != 13, "planted compile error");
}

}  // namespace ops

__global__ void plain(__nv_bfloat16* out, const __nv_bfloat16* x, const float* factor, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = __float2bfloat16(factor[0] * float(x[threadIdx.x]));
}
