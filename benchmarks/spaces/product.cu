// out[m][n] = a[m][k] · b[k][n] in f32, with a tile of the output in each thread's registers. All sizes are multiples of the tiles.

constexpr int ACROSS = TILE_N / EACH_N, THREADS = TILE_M / EACH_M * ACROSS;

__global__ void __launch_bounds__(THREADS) product(float* out, const float* a, const float* b, int m, int n, int k) {
    __shared__ __align__(16) float of_a[TILE_K][TILE_M + PAD], of_b[TILE_K][TILE_N];
    const int top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N, y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
    auto column = [&](int j) { return STRIDED ? j * ACROSS + x : x * EACH_N + j; };

    float sums[EACH_M][EACH_N] = {};
    for (int first = 0; first < k; first += TILE_K) {
        for (int i = threadIdx.x; i < TILE_M * TILE_K; i += THREADS) of_a[i % TILE_K][i / TILE_K] = a[(top + i / TILE_K) * k + first + i % TILE_K];
        for (int i = threadIdx.x; i < TILE_N * TILE_K; i += THREADS) of_b[i / TILE_N][i % TILE_N] = b[(first + i / TILE_N) * n + left + i % TILE_N];
        __syncthreads();
#pragma unroll 4
        for (int t = 0; t < TILE_K; t++)
            for (int i = 0; i < EACH_M; i++)
                for (int j = 0; j < EACH_N; j++) sums[i][j] += of_a[t][y * EACH_M + i] * of_b[t][column(j)];
        __syncthreads();
    }
    for (int i = 0; i < EACH_M; i++)
        for (int j = 0; j < EACH_N; j++) out[(top + y * EACH_M + i) * n + left + column(j)] = sums[i][j];
}
