// The reference: one thread a row, in f64.

#include <cuda_bf16.h>

__global__ void rms_norm_plain(__nv_bfloat16* out, const __nv_bfloat16* x, const __nv_bfloat16* weight, int rows, int cols, float eps) {
    size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    double squares = 0;
    for (int i = 0; i < cols; i++) squares += (double)float(x[row * cols + i]) * float(x[row * cols + i]);
    double scale = 1 / sqrt(squares / cols + eps);
    for (int i = 0; i < cols; i++) out[row * cols + i] = __double2bfloat16(float(x[row * cols + i]) * scale * float(weight[i]));
}
