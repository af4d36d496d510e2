__global__ void plain(float* out, const float* image, const float* filter, int width, int height) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= width) return;
    double sum = 0;
    for (int tap = 0; tap < 225; tap++) sum += filter[tap] * image[(y + tap / 15) * (width + 14) + x + tap % 15];
    out[y * width + x] = sum;
}
