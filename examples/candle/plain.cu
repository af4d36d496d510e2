#include <cuda_bf16.h>

template <class T>
__global__ void plain(size_t n, const T* input, T* out, T mul, T add) {
    const size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) out[i] = float(input[i]) * float(mul) + float(add);
}
