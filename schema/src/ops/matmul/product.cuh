
// A product's operands as one block sees them: its matrix of the batch or its group, its rows, and their scales.
//
// The op gives OP_SCALES if `b` is FP8, OP_A_SCALE if `a` is too, and OP_DEVICE_COUNTS if the groups' counts are in device memory.

enum Scales { Unscaled, Tensor, Rows, Blocks, PaddedBlocks };

#ifdef OP_SCALES
#define B_SCALE_PARAMETER const float *__restrict__ b_scale,
#else
#define OP_SCALES Unscaled
#define B_SCALE_PARAMETER
constexpr const float* b_scale = nullptr;
#endif

#ifdef OP_A_SCALE
#define A_SCALE_PARAMETER const float *__restrict__ a_scale,
#else
#define A_SCALE_PARAMETER
constexpr const float* a_scale = nullptr;
#endif

#if defined(OP_DEVICE_COUNTS)
#define COUNTS_PARAMETER const unsigned *__restrict__ counts,
#define COUNTS counts
#elif OP_GROUPS
struct Counts {
    unsigned of[OP_GROUPS];
};
#define COUNTS_PARAMETER const __grid_constant__ Counts counts,
#define COUNTS counts.of
#else
#define COUNTS_PARAMETER
#define COUNTS nullptr
#endif

#define PARAMETERS                                                                                                      \
    Out *__restrict__ out, const In *__restrict__ a, const Weight *__restrict__ b, BIAS_PARAMETER A_SCALE_PARAMETER     \
        B_SCALE_PARAMETER COUNTS_PARAMETER int m, int n, int k, int lda, int ldb, int ldc, long long stride_a,          \
        long long stride_b, long long stride_c

// Makes the `Product` of a block that takes so many rows, from the kernel's parameters.
#define PRODUCT(height) \
    Product{out, a, b, bias, a_scale, b_scale, m, m, n, k, lda, ldb, ldc}.part(find_rows<height>(COUNTS, m), stride_a, stride_b, stride_c)

const bool HAS_A_SCALE = sizeof(In) == 1, HAS_BLOCKS = OP_SCALES >= Blocks;
// The side of a block that shares a scale.
const int BLOCK = 128;

// Some consecutive rows of one matrix or group. A block with none has nothing to do.
struct RowSpan {
    int matrix, first, count;
};

// Divides each group into tiles of HEIGHT rows, and returns tile number `blockIdx.y`. Each warp works this out by itself,
// with a few groups for each lane, so that no barrier is needed.
template <int HEIGHT> static __device__ RowSpan find_rows(const unsigned* counts, int m) {
#if OP_GROUPS
    const int EACH = (OP_GROUPS + 31) / 32, lane = threadIdx.x % 32;
    unsigned own[EACH], rows = 0, tiles = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        own[i] = lane * EACH + i < OP_GROUPS ? counts[lane * EACH + i] : 0;
        rows += own[i], tiles += (own[i] + HEIGHT - 1) / HEIGHT;
    }
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2) {
        unsigned rows_before = __shfl_up_sync(~0u, rows, apart), tiles_before = __shfl_up_sync(~0u, tiles, apart);
        if (lane >= apart) rows += rows_before, tiles += tiles_before;
    }
    RowSpan span = {};
#pragma unroll
    for (int i = EACH - 1; i >= 0; i--) {
        unsigned own_tiles = (own[i] + HEIGHT - 1) / HEIGHT;
        rows -= own[i], tiles -= own_tiles;
        unsigned tile = blockIdx.y - tiles, first = rows + tile * HEIGHT;
        // Nothing has checked counts that are on the device, so rows past the last are dropped.
        if (tile < own_tiles && first < m) span = {lane * EACH + i, (int)first, (int)min(own[i] - tile * HEIGHT, m - first)};
    }
    int owner = __ffs(__ballot_sync(~0u, span.count > 0)) - 1;
    span = {__shfl_sync(~0u, span.matrix, owner), __shfl_sync(~0u, span.first, owner), __shfl_sync(~0u, span.count, owner)};
#else
    RowSpan span = {(int)blockIdx.z, (int)blockIdx.y * HEIGHT, m - (int)blockIdx.y * HEIGHT};
#endif
    return {span.matrix, span.first, min(span.count, HEIGHT)};
}

struct Product {
    Out* out;
    const In* a;
    const Weight* b;
    const Bias* bias;
    const float *a_scale, *b_scale;
    // `m` counts the rows of the whole call, and `rows` those of this part.
    int m, rows, n, k, lda, ldb, ldc;

    __device__ Product part(RowSpan span, long long stride_a, long long stride_b, long long stride_c) const {
        const long long matrix = span.matrix, first = span.first, group = OP_GROUPS ? matrix : 0;
        Product it = *this;
        it.rows = span.count;
        it.out += matrix * stride_c + first * ldc;
        it.a += matrix * stride_a + first * lda;
        it.b += matrix * stride_b;
        if (OP_BIAS) it.bias += group * n;
        if (OP_SCALES > Tensor && HAS_A_SCALE) it.a_scale += first;
        if (OP_SCALES > Tensor) it.b_scale += group * (HAS_BLOCKS ? ((n - 1) / BLOCK + 1) * scales_along_k() : n);
        return it;
    }

    __device__ int scales_along_k() const {
        const int step = OP_SCALES == PaddedBlocks ? 4 : 1;
        return (k + BLOCK * step - 1u) / (BLOCK * step) * step;
    }

    // Returns the factor that blocks' scales give to a term of a sum. An index past its end counts as the last.
    __device__ float block_scale(int row, long long column, unsigned term) const {
        if (!HAS_BLOCKS) return 1;
        const long long block = min(term, k - 1u) / BLOCK;
        const float of_b = __ldg(b_scale + (unsigned)min(column, n - 1ll) / BLOCK * scales_along_k() + block);
        return HAS_A_SCALE ? of_b * __ldg(a_scale + block * m + min(row, rows - 1)) : of_b;
    }

    // Returns the factor that the other kinds of scale give to a whole sum. An index past its end counts as the last.
    __device__ float sum_scale(int row, long long column) const {
        if (OP_SCALES != Tensor && OP_SCALES != Rows) return 1;
        const float of_b = __ldg(b_scale + (OP_SCALES == Rows ? min(column, n - 1ll) : 0));
        return HAS_A_SCALE ? of_b * __ldg(a_scale + (OP_SCALES == Rows ? min(row, rows - 1) : 0)) : of_b;
    }

    // Returns a vector of a row of `a`, or zeros if it lies outside.
    __device__ Activations activations(int row, int place) const {
        return row < rows && place < k / VECTOR ? ((const Activations*)(a + (long long)row * lda))[place] : Activations{};
    }

    // Stores a scaled sum, unless it lies outside the output.
    __device__ void store(int row, long long column, float sum) const {
        if (row < rows && column < n) finish(out[(long long)row * ldc + column], sum, bias, column);
    }
};

// Adds 4 vectors' terms to a warp's sums, which are tiles of 16 × 8. A lane has the vector `lane % 4` of
// the line `lane / 4` of every 8 rows and of every 8 columns, with the block scale of each of those rows.
//
// A sum may take its terms in any order. So each lane feeds the tensor core its vectors as they are, since its neighbours
// do the same with both operands.
template <class Type = OP_IN, int DOWN_TILES, int ACROSS_TILES>
static __device__ void multiply(float (&sums)[DOWN_TILES][ACROSS_TILES][4], const Activations (&rows)[2 * DOWN_TILES],
                                const Weights (&columns)[ACROSS_TILES], const float (&scales)[2 * DOWN_TILES]) {
    typedef typename Type::Core Core;
#pragma unroll
    for (int r = 0; r < DOWN_TILES; r++)
#pragma unroll
        for (int t = 0; t < ACROSS_TILES; t++) {
            const Activations &upper = rows[2 * r], &lower = rows[2 * r + 1];
            const Weights& column = columns[t];
            float unscaled[4] = {};
#pragma unroll
            for (int i = 0; i < VECTOR / 2; i += 2)
                Core::mma(HAS_BLOCKS ? unscaled : sums[r][t], upper.pair<Core>(i), lower.pair<Core>(i), upper.pair<Core>(i + 1),
                          lower.pair<Core>(i + 1), column.pair<Core>(i), column.pair<Core>(i + 1));
            if (HAS_BLOCKS)
                for (int e = 0; e < 4; e++) sums[r][t][e] += unscaled[e] * scales[2 * r + e / 2];
        }
}
