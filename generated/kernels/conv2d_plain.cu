// The reference: one thread an output, in f64.
__global__ void conv2d_plain(float* out, const float* input, const float* filter, int height, int width) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x, y = at / width, x = at % width;
    if (y >= height) return;
    double sum = 0;
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++) sum += (double)input[(y + i) * (width + SIZE - 1) + x + j] * filter[i * SIZE + j];
    out[at] = sum;
}
