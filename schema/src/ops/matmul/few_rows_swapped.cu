
// A product of few rows on tensor cores, with the weights as the operand of 16 lines and the activations as that of 8.
//
// It reads the weights faster than `few_rows_mma`, because each load takes whole cache lines of 128 bytes. In return its
// sizes must be multiples of its tiles.

// A block has TEAMS teams of WARPS warps. Each team takes ROW_TILES × 8 rows and TILES × 16 columns.
const int HEIGHT = 8 * ROW_TILES, WIDTH = 16 * TILES, THREADS = 32 * WARPS * TEAMS;

// The registers that hold all the loads of a step at once, beside the sums and the addresses. Without this hint the compiler
// saves registers by waiting for some loads before it starts the others.
const int LOADED = UNROLL * (16 * TILES + ROW_TILES * sizeof(Activations) / 2), FOR_FP8 = sizeof(Weight) == 1 ? 24 : 0;
const int BLOCKS = 65536 / THREADS / (LOADED + FOR_FP8 + 4 * ROW_TILES * TILES + 40);

// Loads weights that are read once, so that they displace nothing else from the caches.
static __device__ Weights stream(const Weights* from) {
    unsigned long long policy;
    Weights v;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
                 : "l"(from), "l"(policy));
    return v;
}

// A tensor core takes a column from 4 lanes, but a cache line is loaded by 8. The lower 4 come with the first halves of two
// columns' lines, and the upper 4 with the second halves. Afterwards each has both halves of one column's line.
static __device__ void exchange(Weights& first, Weights& second) {
    const bool is_upper = threadIdx.x & 4;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const unsigned theirs = __shfl_xor_sync(~0u, is_upper ? first.words[i] : second.words[i], 4);
        if (is_upper) first.words[i] = theirs;
        else second.words[i] = theirs;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS < 1 ? 1 : BLOCKS > 16 ? 16 : BLOCKS) few_rows_swapped(PARAMETERS) {
    typedef OP_IN::Core Core;
    const Product it = PRODUCT(HEIGHT);
    if (it.rows == 0) return;
    const int team = threadIdx.x / 32 / WARPS, warp = threadIdx.x / 32 % WARPS, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    const int first_column = blockIdx.x * TEAMS * WIDTH, vectors = k / VECTOR, pitch = ldb / VECTOR;
    const Weights* of_b = (const Weights*)it.b + (long long)(first_column + team * WIDTH + line / 2 * 2) * pitch + threadIdx.x % 8;
    const Activations* of_a = (const Activations*)(it.a + (long long)line * lda) + quarter;
    // This is loaded first, so that the wait for it overlaps that for the weights.
    const float first_scale = it.sum_scale(threadIdx.x / (TEAMS * WIDTH), first_column + threadIdx.x % (TEAMS * WIDTH));

    float sums[ROW_TILES][TILES][4] = {};
    for (int first = warp * 8 * UNROLL; first < vectors; first += WARPS * 8 * UNROLL) {
        // The second index is the half of a cache line. In FP8, a line is also the span of a block of scales.
        Weights ours[UNROLL][2][2 * TILES];
        Activations theirs[UNROLL][2][ROW_TILES] = {};
        float scales[UNROLL][ROW_TILES][2];
#pragma unroll
        for (int t = 0; t < 2 * TILES; t++)
            for (int half = 0; half < 2; half++)
                for (int u = 0; u < UNROLL; u++) ours[u][half][t] = stream(of_b + first + (long long)(8 * t + half) * pitch + 8 * u);
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            for (int half = 0; half < 2; half++)
                for (int r = 0; r < ROW_TILES; r++) {
                    if (8 * r + line < it.rows) theirs[u][half][r] = of_a[8ll * r * (lda / VECTOR) + first + 8 * u + 4 * half];
                    scales[u][r][half] = it.block_scale(8 * r + 2 * quarter + half, first_column + team * WIDTH, (first + 8 * u) * VECTOR);
                }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            for (int t = 0; t < 2 * TILES; t++) exchange(ours[u][0][t], ours[u][1][t]);
#pragma unroll
            for (int r = 0; r < ROW_TILES; r++) {
                if (r > 0 && 8 * r >= it.rows) break;
#pragma unroll
                for (int t = 0; t < TILES; t++) {
                    float unscaled[4] = {};
#pragma unroll
                    for (int half = 0; half < 2; half++) {
                        const Weights &left = ours[u][half][2 * t], &right = ours[u][half][2 * t + 1];
                        const Activations& row = theirs[u][half][r];
#pragma unroll
                        for (int i = 0; i < VECTOR / 2; i += 2)
                            Core::mma(HAS_BLOCKS ? unscaled : sums[r][t], left.pair<Core>(i), right.pair<Core>(i), left.pair<Core>(i + 1),
                                      right.pair<Core>(i + 1), row.pair<Core>(i), row.pair<Core>(i + 1));
                    }
                    if (HAS_BLOCKS)
                        for (int e = 0; e < 4; e++) sums[r][t][e] += unscaled[e] * scales[u][r][e % 2];
                }
            }
        }
    }

    __shared__ float partial[WARPS][HEIGHT][TEAMS * WIDTH + 4];
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++)
        for (int t = 0; t < TILES; t++)
            for (int e = 0; e < 4; e++) partial[warp][8 * r + 2 * quarter + e % 2][team * WIDTH + 16 * t + 8 * (e / 2) + line] = sums[r][t][e];
    __syncthreads();
    for (int i = threadIdx.x; i < it.rows * TEAMS * WIDTH; i += THREADS) {
        const int row = i / (TEAMS * WIDTH), column = i % (TEAMS * WIDTH);
        float sum = 0;
        for (int w = 0; w < WARPS; w++) sum += partial[w][row][column];
        it.store(row, first_column + column, sum * (i == threadIdx.x ? first_scale : it.sum_scale(row, first_column + column)));
    }
}
