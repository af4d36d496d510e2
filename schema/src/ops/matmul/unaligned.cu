
// What is left of a product once a library has put its aligned columns in a temporary: the tail of fewer than
// VECTOR columns, and the copy into an output whose rows start anywhere. `blockIdx.y` is the row.

#define ROW Out *__restrict__ to, long long to_pitch, int columns
#define SOURCE const Out *__restrict__ from, long long from_pitch
#define OPERANDS \
    const In *__restrict__ activations, const In *__restrict__ weights, BIAS_PARAMETER int k, int activations_pitch, int weights_pitch

// The whole block works out one element, from two vectors.
static __device__ void element(Out* row, int column, const In* activations, const In* weights, const Out* bias, int k) {
    __shared__ float sums[THREADS / 32];
    float sum = 0;
#pragma unroll 4
    for (int place = threadIdx.x; place < k / VECTOR; place += THREADS)
        sum += dot(((const Activations*)activations)[place], ((const Weights*)weights)[place]);
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int warp = 1; warp < THREADS / 32; warp++) sum += sums[warp];
    finish(row[column], sum, bias, column);
}

#define TAIL_ELEMENT(column)                                                                               \
    element(to + blockIdx.y * to_pitch, column, activations + (long long)blockIdx.y * activations_pitch, \
            weights + (long long)(column) * weights_pitch, bias, k)

extern "C" __global__ void __launch_bounds__(THREADS) tail(ROW, OPERANDS) {
    if (blockIdx.x < columns % VECTOR) TAIL_ELEMENT(columns - 1 - blockIdx.x);
}

#ifdef VECTORS
// The 16 bytes that start so many bytes into a pair of vectors.
static __device__ uint4 shifted(uint4 low, uint4 high, unsigned bytes) {
    unsigned w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (bytes & 8) w[0] = w[2], w[1] = w[3], w[2] = w[4], w[3] = w[5], w[4] = w[6], w[5] = w[7];
    if (bytes & 4) w[0] = w[1], w[1] = w[2], w[2] = w[3], w[3] = w[4], w[4] = w[5];
    unsigned bits = bytes % 4 * 8;
    return {__funnelshift_r(w[0], w[1], bits), __funnelshift_r(w[1], w[2], bits), __funnelshift_r(w[2], w[3], bits),
            __funnelshift_r(w[3], w[4], bits)};
}

// One block's share of copying a row. It loads and stores aligned vectors, however the two rows are aligned.
static __device__ void copy_share(Out* to, const Out* from, int len, int share) {
    const int EACH = 16 / sizeof(Out);
    int head = min(len, (int)(-(unsigned long long)to % 16 / sizeof(Out))), vectors = (len - head) / EACH;
    unsigned skew = (unsigned long long)(from + head) % 16;
    const uint4* source = (const uint4*)((const char*)(from + head) - skew);
    int first = share * THREADS * VECTORS + threadIdx.x;
    uint4 low[VECTORS], high[VECTORS];
#pragma unroll
    for (int v = 0, place = first; v < VECTORS; v++, place += THREADS)
        if (place < vectors) low[v] = source[place], high[v] = source[place + (skew > 0)];
#pragma unroll
    for (int v = 0, place = first; v < VECTORS; v++, place += THREADS)
        if (place < vectors) ((uint4*)(to + head))[place] = shifted(low[v], high[v], skew);
    // The few elements before and after the vectors.
    int loose = first < head ? first : first + vectors * EACH;
    if (share == 0 && loose < len) to[loose] = from[loose];
}

extern "C" __global__ void __launch_bounds__(THREADS) copy(ROW, SOURCE) {
    copy_share(to + blockIdx.y * to_pitch, from + blockIdx.y * from_pitch, columns, blockIdx.x);
}

extern "C" __global__ void __launch_bounds__(THREADS) tail_and_copy(ROW, SOURCE, OPERANDS) {
    int tail = columns % VECTOR;
    if (blockIdx.x < tail) TAIL_ELEMENT(columns - 1 - blockIdx.x);
    else copy_share(to + blockIdx.y * to_pitch, from + blockIdx.y * from_pitch, columns - tail, blockIdx.x - tail);
}
#endif
