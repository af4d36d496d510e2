// out = x / sqrt(mean(x * x) + eps) * weight along each row, in bf16 with sums in f32.
//
// THREADS threads share a row, and a block has ROWS rows. Each thread keeps its first KEEP vectors
// in registers between the two passes, and reads the rest of a longer row again.

#include <cuda_bf16.h>

#include "reduce.cuh"

template <int VEC>
struct __align__(2 * VEC) Vector {
    __nv_bfloat16 at[VEC];
};

template <int VEC>
__global__ void __launch_bounds__(THREADS * ROWS)
rms_norm(Vector<VEC>* __restrict__ out, const Vector<VEC>* __restrict__ x, const Vector<VEC>* __restrict__ weight, int rows, int cols, float eps) {
    const int row = blockIdx.x * ROWS + threadIdx.y;
    // A thread past the last row has no work, but must still reach the barrier.
    const int width = row < rows ? cols / VEC : 0;
    x += (size_t)row * width;
    out += (size_t)row * width;

    Vector<VEC> kept[KEEP + 1];
#pragma unroll
    for (int k = 0; k < KEEP; k++) {
        const int i = k * THREADS + threadIdx.x;
        kept[k] = i < width ? x[i] : Vector<VEC>{};
    }
    float squares = 0;
    auto add = [&](Vector<VEC> v) {
        for (int j = 0; j < VEC; j++) squares += float(v.at[j]) * float(v.at[j]);
    };
#pragma unroll
    for (int k = 0; k < KEEP; k++) add(kept[k]);
    for (int i = KEEP * THREADS + threadIdx.x; i < width; i += THREADS) add(x[i]);

    const float scale = rsqrtf(sum_along_x<THREADS, ROWS>(squares) / cols + eps);
    auto store = [&](int i, Vector<VEC> v) {
        const Vector<VEC> w = weight[i];
        for (int j = 0; j < VEC; j++) v.at[j] = __float2bfloat16(float(v.at[j]) * scale * float(w.at[j]));
        out[i] = v;
    };
#pragma unroll
    for (int k = 0; k < KEEP; k++) {
        const int i = k * THREADS + threadIdx.x;
        if (i < width) store(i, kept[k]);
    }
    for (int i = KEEP * THREADS + threadIdx.x; i < width; i += THREADS) store(i, x[i]);
}
