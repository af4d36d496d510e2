// Arithmetic alone, for a time that `n` sets.
extern "C" __global__ void compute(float* out, const float4* input, int n) {
    float x = input[threadIdx.x].x;
    for (int i = 0; i < n; i++) x = x * 0.999f + 0.5f;
    out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

// Reads `n` vectors, and writes almost nothing.
extern "C" __global__ void stream(float* out, const float4* input, int n) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll 4
    for (int i = thread; i < n; i += gridDim.x * blockDim.x) {
        const float4 v = input[i];
        sum += v.x + v.y + v.z + v.w;
    }
    out[thread] = sum;
}
