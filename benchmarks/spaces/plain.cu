// The references of the kernels in this folder, with one thread for each output.

#include <cuda_fp16.h>

static __device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void product(float* out, const float* a, const float* b, int m, int n, int k) {
    if (thread() >= m * n) return;
    double sum = 0;
    for (int t = 0; t < k; t++) sum += double(a[thread() / n * k + t]) * b[t * n + thread() % n];
    out[thread()] = sum;
}

__global__ void split_product(float* out, const half* a, const half* b, int m, int n, int k) {
    if (thread() >= m * n) return;
    double sum = out[thread()];
    for (int t = 0; t < k; t++) sum += double(float(a[thread() / n * k + t])) * float(b[t * n + thread() % n]);
    out[thread()] = sum;
}

__global__ void potential(float* out, const float4* bodies, int n) {
    if (thread() >= n) return;
    const float4 own = bodies[thread()];
    double sum = 0;
    for (int j = 0; j < n; j++) {
        const double x = bodies[j].x - own.x, y = bodies[j].y - own.y, z = bodies[j].z - own.z;
        sum += bodies[j].w / sqrt(x * x + y * y + z * z + 0.01);
    }
    out[thread()] = sum;
}

__global__ void column_sums(float* out, const half* x, int rows, int cols) {
    if (thread() >= cols) return;
    double sum = out[thread()];
    for (int row = 0; row < rows; row++) sum += float(x[row * cols + thread()]);
    out[thread()] = sum;
}

__global__ void log_sum_exp(float* out, const half* x, int rows, int cols) {
    if (thread() >= rows) return;
    double sum = 0;
    for (int col = 0; col < cols; col++) sum += exp(double(float(x[thread() * cols + col])));
    out[thread()] = log(sum);
}
