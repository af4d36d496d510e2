// out[c][r] = input[r][c], through a TILE_ROWS x TILE_COLS tile of shared memory.
//
// Each thread transposes VEC x VEC squares in its registers, so that global and shared memory are
// both accessed VEC floats at a time. Tiles are visited along the input's rows or, with BY_COLUMN,
// along the output's.

struct __align__(4 * VEC) Vector {
    float at[VEC];
};

__global__ void __launch_bounds__(THREADS) transpose(float* __restrict__ out, const float* __restrict__ input, int rows, int cols) {
    constexpr int HIGH = TILE_ROWS / VEC, WIDE = TILE_COLS / VEC;
    // Row c holds column c of the tile. Rotating it by c / VEC spreads a warp over the banks.
    extern __shared__ Vector tile[];

    const unsigned down = (rows + TILE_ROWS - 1) / TILE_ROWS, across = (cols + TILE_COLS - 1) / TILE_COLS;
    const int top = TILE_ROWS * (BY_COLUMN ? blockIdx.x % down : blockIdx.x / across);
    const int left = TILE_COLS * (BY_COLUMN ? blockIdx.x / down : blockIdx.x % across);

    constexpr int SQUARES = HIGH * WIDE / THREADS;
    Vector square[SQUARES][VEC];
#pragma unroll
    for (int s = 0; s < SQUARES; s++) {
        const unsigned i = s * THREADS + threadIdx.x;
        const int row = top + i / WIDE * VEC, col = left + i % WIDE * VEC;
#pragma unroll
        for (int r = 0; r < VEC; r++)
            square[s][r] = row < rows && col < cols ? *(const Vector*)&input[(size_t)(row + r) * cols + col] : Vector{};
    }
#pragma unroll
    for (int s = 0; s < SQUARES; s++) {
        const unsigned i = s * THREADS + threadIdx.x, y = i / WIDE, x = i % WIDE;
#pragma unroll
        for (int c = 0; c < VEC; c++) {
            Vector column;
#pragma unroll
            for (int r = 0; r < VEC; r++) column.at[r] = square[s][r].at[c];
            tile[(x * VEC + c) * HIGH + (y + x) % HIGH] = column;
        }
    }
    __syncthreads();

#pragma unroll
    for (int s = 0; s < SQUARES * VEC; s++) {
        const unsigned i = s * THREADS + threadIdx.x, c = i / HIGH, y = i % HIGH;
        const int row = top + y * VEC, col = left + c;
        if (row < rows && col < cols) *(Vector*)&out[(size_t)col * rows + row] = tile[c * HIGH + (y + c / VEC) % HIGH];
    }
}
