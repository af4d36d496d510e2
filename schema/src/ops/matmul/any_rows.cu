
// Products of any number of rows, for the calls that cuBLASLt has no kernel for.

#ifdef STAGES
const int HEIGHT = 16 * ROW_TILES * WARPS_DOWN, WIDTH = 8 * TILES * WARPS_ACROSS, THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;

// DEPTH vectors of each of some rows of an operand, in shared memory.
//
// Every 64 bytes of a row go to another slice, so that a warp reads 8 rows of one slice with no conflict of banks. In odd
// slices the rows are swapped in pairs, which does the same for the writes.
template <class Type, int LINES> struct Panel {
    static const int PARTS = sizeof(Vector<Type>) / 16;
    uint4 slices[DEPTH / 4 * PARTS][LINES][4];

    __device__ uint4& at(int line, int place, int part) {
        const int slice = place / 4 * PARTS + part;
        return slices[slice][line ^ slice % 2][place % 4];
    }

    // Starts to copy the vectors from `first` on, of a matrix with so many rows and vectors. What lies outside is zeroed.
    __device__ void fetch(const typename Type::Bits* matrix, long long pitch, int lines, int vectors, int first) {
        const int EACH = DEPTH * PARTS;
#pragma unroll
        for (int step = 0; step < LINES * EACH; step += THREADS) {
            const int line = (step + threadIdx.x) / EACH, index = (step + threadIdx.x) % EACH;
            if (LINES * EACH % THREADS && line >= LINES) break;
            const bool is_inside = line < lines && first + index / PARTS < vectors;
            const uint4* source = is_inside ? (const uint4*)(matrix + line * pitch) + first * PARTS + index : (const uint4*)matrix;
            const unsigned target = __cvta_generic_to_shared(&at(line, index / PARTS, index % PARTS));
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(is_inside ? 16 : 0) : "memory");
        }
    }

    __device__ Vector<Type> read(int line, int place) {
        Vector<Type> vector;
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            const uint4 it = at(line, place, part);
            unsigned* words = vector.words + 4 * part;
            words[0] = it.x, words[1] = it.y, words[2] = it.z, words[3] = it.w;
        }
        return vector;
    }
};

struct Stage {
    Panel<OP_IN, HEIGHT> a;
    Panel<OP_WEIGHT, WIDTH> b;
};

// A block's warps share both operands through a pipeline in shared memory. Each warp has ROW_TILES × 16 rows and
// TILES × 8 columns.
extern "C" __global__ void __launch_bounds__(THREADS) many_rows(PARAMETERS) {
    extern __shared__ Stage stages[];
    const Product it = PRODUCT(HEIGHT);
    if (it.rows == 0) return;
    const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4, vectors = k / VECTOR;
    const int top = warp / WARPS_ACROSS * 16 * ROW_TILES, left = warp % WARPS_ACROSS * 8 * TILES;
    const long long first_column = (long long)blockIdx.x * WIDTH;

    auto fetch = [&](int step) {
        if (step * DEPTH < vectors) {
            stages[step % STAGES].a.fetch(it.a, lda, it.rows, vectors, step * DEPTH);
            stages[step % STAGES].b.fetch(it.b + first_column * ldb, ldb, n - first_column, vectors, step * DEPTH);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
#pragma unroll
    for (int step = 0; step < STAGES - 1; step++) fetch(step);

    float sums[ROW_TILES][TILES][4] = {};
    for (int step = 0; step * DEPTH < vectors; step++) {
        // A block of scales spans 8 vectors.
        float scales[DEPTH / 8][2 * ROW_TILES];
#pragma unroll
        for (int block = 0; block < DEPTH / 8; block++)
            for (int half = 0; half < 2 * ROW_TILES; half++)
                scales[block][half] = it.block_scale(top + 8 * half + line, first_column + left, (step * DEPTH + 8 * block) * VECTOR);

        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        fetch(step + STAGES - 1);
        if (top >= it.rows) continue;
        Stage& stage = stages[step % STAGES];
#pragma unroll
        for (int first = 0; first < DEPTH; first += 4) {
            Activations rows[2 * ROW_TILES];
            Weights columns[TILES];
            for (int t = 0; t < TILES; t++) columns[t] = stage.b.read(left + 8 * t + line, first + quarter);
            for (int half = 0; half < 2 * ROW_TILES; half++) rows[half] = stage.a.read(top + 8 * half + line, first + quarter);
            multiply(sums, rows, columns, scales[first / 8]);
        }
    }

#pragma unroll
    for (int r = 0; r < ROW_TILES; r++)
#pragma unroll
        for (int t = 0; t < TILES; t++)
#pragma unroll
            for (int e = 0; e < 4; e++) {
                const int row = top + 16 * r + 8 * (e / 2) + line;
                const long long column = first_column + left + 8 * t + 2 * quarter + e % 2;
                it.store(row, column, sums[r][t][e] * it.sum_scale(row, column));
            }
}
#else
// This reads single elements, so it takes any size, alignment and transposition on any GPU. A warp has one column of ROWS rows.
extern "C" __global__ void __launch_bounds__(32 * WARPS) any_layout(PARAMETERS, int a_t, int b_t) {
    const long long a_row = a_t ? 1 : lda, a_step = a_t ? lda : 1, b_column = b_t ? ldb : 1, b_step = b_t ? 1 : ldb;
    // A `Product` steps from one row of `a` to the next by this.
    lda = a_row;
    const Product it = PRODUCT(ROWS);
    const long long column = (long long)blockIdx.x * WARPS + threadIdx.x / 32;
    if (it.rows == 0 || column >= n) return;

    float sums[ROWS] = {};
    for (long long term = threadIdx.x % 32; term < k; term += 32) {
        const float weight = OP_WEIGHT::widen(it.b[column * b_column + term * b_step]);
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (row < it.rows) sums[row] += OP_IN::widen(it.a[row * a_row + term * a_step]) * weight * it.block_scale(row, column, term);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        for (int apart = 16; apart > 0; apart /= 2) sums[row] += __shfl_xor_sync(~0u, sums[row], apart);
        if (threadIdx.x % 32 == row) it.store(row, column, sums[row] * it.sum_scale(row, column));
    }
}
#endif
