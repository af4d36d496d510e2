// The reference: one thread an element.
__global__ void transpose_plain(float* out, const float* input, int rows, int cols) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < (size_t)rows * cols) out[i % cols * rows + i / cols] = input[i];
}
