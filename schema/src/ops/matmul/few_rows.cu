
// Products in which `a` has very few rows. The time is that of reading `b` once, so all the kernels
// stream it in 16-byte vectors straight into registers, and split each sum among the warps of a block.

// The vector at a place of a row of `b`, which is read once and so is kept out of L1.
static __device__ Weights stream(const Weight* row, int place) {
    Weights v;
#if __CUDA_ARCH__ >= 800
#define PREFETCH ".L2::256B"
#else
#define PREFETCH ""
#endif
    asm volatile("ld.global.nc.L1::no_allocate" PREFETCH ".v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
                 : "l"((const Weights*)row + place));
    return v;
}

#if defined(LANES)
// Here `b` is stored k by n, as attention's values are. A block has LANES vectors of columns, and its threads take
// turns along k. The elements of `a` are read singly, so k may be any number.
extern "C" __global__ void __launch_bounds__(32 * WARPS) few_rows_nn(PARAMETERS) {
    const int WIDTH = LANES * VECTOR, TURNS = 32 * WARPS / LANES;
    const Product it = PRODUCT(ROWS);
    int place = min(blockIdx.x * LANES + threadIdx.x % LANES, n / VECTOR - 1);

    float sums[ROWS][VECTOR] = {};
    for (long long first = threadIdx.x / LANES; first < k; first += TURNS * UNROLL) {
        Weights ours[UNROLL];
        float theirs[UNROLL][ROWS];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            long long term = first + u * TURNS;
            ours[u] = term < k ? stream(it.b + term * ldb, place) : Weights{};
            for (int row = 0; row < ROWS; row++)
                theirs[u][row] = term < k && row < m ? OP_IN::widen(it.a[(long long)row * lda + term]) : 0;
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            for (int row = 0; row < ROWS; row++)
                for (int e = 0; e < VECTOR; e++) sums[row][e] += theirs[u][row] * ours[u][e];
    }

    __shared__ float partial[WARPS][ROWS][WIDTH];
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        for (int e = 0; e < VECTOR; e++) {
            for (int apart = 16; apart >= LANES; apart /= 2) sums[row][e] += __shfl_xor_sync(~0u, sums[row][e], apart);
            if (threadIdx.x % 32 < LANES) partial[threadIdx.x / 32][row][threadIdx.x % 32 * VECTOR + e] = sums[row][e];
        }
    __syncthreads();
    for (int i = threadIdx.x; i < m * WIDTH; i += 32 * WARPS) {
        long long row = i / WIDTH, column = (long long)blockIdx.x * WIDTH + i % WIDTH;
        float sum = 0;
        for (int warp = 0; warp < WARPS; warp++) sum += partial[warp][row][i % WIDTH];
        it.store(row, column, sum * it.sum_scale(row, column));
    }
}
#elif defined(ROWS)
#ifndef TOGETHER
#define TOGETHER 1
#endif

// A block has COLUMNS teams of WARPS warps. Each team takes TOGETHER columns, which share the work of loading and widening `a`.
extern "C" __global__ void __launch_bounds__(32 * WARPS * COLUMNS) few_rows(PARAMETERS) {
    // The source's `require` and `grid` ensure this. It frees the loads of `a` from tests that would delay those of `b`.
    __builtin_assume(m > ROWS / 2 && m <= ROWS && blockIdx.y == 0);
    const Product it = PRODUCT(ROWS);
    const long long first_column = ((long long)blockIdx.x * COLUMNS + threadIdx.y) * TOGETHER;
    const int vectors = k / VECTOR, own_row = threadIdx.x / TOGETHER, own_column = threadIdx.x % TOGETHER;
    // This is loaded first, so that the wait for it overlaps that for the weights.
    const float sum_scale = it.sum_scale(own_row, first_column + own_column);

    float sums[ROWS][TOGETHER] = {};
    for (int first = threadIdx.x; first < vectors; first += 32 * WARPS * UNROLL) {
        Weights ours[UNROLL][TOGETHER];
        Activations theirs[UNROLL][ROWS];
        float scales[UNROLL][ROWS];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            int place = first + u * 32 * WARPS;
            for (int c = 0; c < TOGETHER; c++)
                ours[u][c] = place < vectors ? stream(it.b + min(first_column + c, n - 1ll) * ldb, place) : Weights{};
            for (int row = 0; row < ROWS; row++)
                theirs[u][row] = it.activations(row, place), scales[u][row] = it.block_scale(row, first_column, place * VECTOR);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            for (int row = 0; row < ROWS; row++)
                for (int c = 0; c < TOGETHER; c++) sums[row][c] += scales[u][row] * dot(theirs[u][row], ours[u][c]);
    }

    __shared__ float partial[COLUMNS][ROWS][TOGETHER][WARPS];
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        for (int c = 0; c < TOGETHER; c++) {
            for (int apart = 16; apart > 0; apart /= 2) sums[row][c] += __shfl_xor_sync(~0u, sums[row][c], apart);
            if (threadIdx.x % 32 == 0) partial[threadIdx.y][row][c][threadIdx.x / 32] = sums[row][c];
        }
    WARPS > 1 ? __syncthreads() : __syncwarp();
    if (own_row < m) {
        float sum = 0;
        for (int warp = 0; warp < WARPS; warp++) sum += partial[threadIdx.y][own_row][own_column][warp];
        it.store(own_row, first_column + own_column, sum * sum_scale);
    }
}
#else
// A block has ROW_TILES × 16 rows and TILES × 8 columns, which it multiplies on tensor cores.
extern "C" __global__ void __launch_bounds__(32 * WARPS) few_rows_mma(PARAMETERS) {
    const int HEIGHT = 16 * ROW_TILES, WIDTH = 8 * TILES;
    // The source's `require` and `grid` ensure this, which spares the loads of `a` some tests.
    if (!OP_GROUPS) __builtin_assume(m > HEIGHT - 16 && m <= HEIGHT && blockIdx.y == 0);
    const Product it = PRODUCT(HEIGHT);
    if (it.rows == 0) return;
    const long long first_column = (long long)blockIdx.x * WIDTH;
    const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4, vectors = k / VECTOR;
    // This is loaded first, so that the wait for it overlaps that for the weights.
    const float first_scale = it.sum_scale(threadIdx.x / WIDTH, first_column + threadIdx.x % WIDTH);

    float sums[ROW_TILES][TILES][4] = {};
    for (int first = warp * 4 * UNROLL; first < vectors; first += WARPS * 4 * UNROLL) {
        Weights ours[UNROLL][TILES];
        Activations theirs[UNROLL][2 * ROW_TILES];
        float scales[UNROLL][2 * ROW_TILES];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            int place = first + 4 * u + quarter;
            for (int t = 0; t < TILES; t++)
                ours[u][t] = place < vectors ? stream(it.b + min(first_column + 8 * t + line, n - 1ll) * ldb, place) : Weights{};
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            for (int half = 0; half < 2 * ROW_TILES; half++) {
                theirs[u][half] = it.activations(8 * half + line, first + 4 * u + quarter);
                // A block of scales spans 8 vectors, so each odd `u` shares the scales of the one before.
                scales[u][half] = it.block_scale(8 * half + line, first_column, (first + u / 2 * 8) * VECTOR);
            }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) multiply(sums, theirs[u], ours[u], scales[u]);
    }

    __shared__ float partial[WARPS][HEIGHT][WIDTH + 1];
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++)
        for (int t = 0; t < TILES; t++)
            for (int e = 0; e < 4; e++) partial[warp][16 * r + 8 * (e / 2) + line][8 * t + 2 * quarter + e % 2] = sums[r][t][e];
    __syncthreads();
    for (int i = threadIdx.x; i < it.rows * WIDTH; i += 32 * WARPS) {
        long long row = i / WIDTH, column = first_column + i % WIDTH;
        float sum = 0;
        for (int w = 0; w < WARPS; w++) sum += partial[w][row][i % WIDTH];
        it.store(row, column, sum * (i == threadIdx.x ? first_scale : it.sum_scale(row, column)));
    }
}
#endif
