// The potential at each of n bodies. LANES threads share the sums of EACH bodies, and STAGE passes the others through shared memory.

template <int UNROLL> __global__ void potential(float* out, const float4* __restrict__ bodies, int n) {
    extern __shared__ float4 staged[];
    const int first = (blockIdx.x * blockDim.x + threadIdx.x) / LANES * EACH, lane = threadIdx.x % LANES;
    float4 own[EACH];
    for (int i = 0; i < EACH; i++) own[i] = bodies[min(first + i, n - 1)];

    float sums[EACH] = {};
    for (int start = 0; start < n; start += blockDim.x) {
        const int count = min(blockDim.x, n - start);
        if (STAGE) {
            __syncthreads();
            if (threadIdx.x < count) staged[threadIdx.x] = bodies[start + threadIdx.x];
            __syncthreads();
        }
#pragma unroll UNROLL
        for (int j = lane; j < count; j += LANES) {
            const float4 other = STAGE ? staged[j] : bodies[start + j];
            for (int i = 0; i < EACH; i++) {
                const float x = other.x - own[i].x, y = other.y - own[i].y, z = other.z - own[i].z;
                sums[i] += other.w * rsqrtf(x * x + y * y + z * z + 0.01f);
            }
        }
    }
    for (int i = 0; i < EACH; i++) {
        for (int apart = LANES / 2; apart > 0; apart /= 2) sums[i] += __shfl_xor_sync(~0u, sums[i], apart);
        if (lane == 0 && first + i < n) out[first + i] = sums[i];
    }
}
