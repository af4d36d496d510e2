// One step of diffusion on a grid that is zero outside, with blocks of 32 by 8 threads.

#include "block.cuh"

enum {
    // Right.
    usual,
    untiled,
    // Faulty.
    unwritten_border,  // The tile's cells outside the grid are taken to be zero.
    masks_by_product,  // It loads outside the grid, and multiplies that by zero.
    missing_barrier,   // It reads the tile before all of it is written.
    fixed_rate,        // The usual rate is written into the code.
    leaves_early,      // Threads outside the grid leave before they have loaded their part of the tile.
};

__device__ float at(const float* grid, int rows, int cols, int row, int col) {
    const bool is_inside = 0 <= row && row < rows && 0 <= col && col < cols;
    if (VARIANT == masks_by_product) return grid[row * cols + col] * float(is_inside);
    return is_inside ? grid[row * cols + col] : 0;
}

extern "C" __global__ void plain_diffuse(float* out, const float* x, int rows, int cols, float rate) {
    for (int i = threadIdx.x; i < rows * cols; i += blockDim.x) {
        const auto near = [&](int down, int right) -> double { return at(x, rows, cols, i / cols + down, i % cols + right); };
        out[i] = x[i] + rate * (near(-1, 0) + near(1, 0) + near(0, -1) + near(0, 1) - 4 * near(0, 0));
    }
}

extern "C" __global__ void diffuse(float* out, const float* x, int rows, int cols, float rate) {
    __shared__ float tile[10][34];
    const int top = blockIdx.y * 8, left = blockIdx.x * 32, row = top + threadIdx.y, col = left + threadIdx.x;
    const bool is_idle = row >= rows || col >= cols;
    if (VARIANT == leaves_early && is_idle) return;
    for (int i = threadIdx.y * 32 + threadIdx.x; i < 10 * 34 && VARIANT != untiled; i += THREADS) {
        const int from_row = top + i / 34 - 1, from_col = left + i % 34 - 1;
        const bool is_inside = 0 <= from_row && from_row < rows && 0 <= from_col && from_col < cols;
        if (is_inside || VARIANT != unwritten_border) tile[i / 34][i % 34] = at(x, rows, cols, from_row, from_col);
    }
    if (VARIANT != missing_barrier) __syncthreads();
    if (is_idle) return;
    const auto near = [&](int down, int right) {
        return VARIANT == untiled ? at(x, rows, cols, row + down, col + right)
                                  : tile[threadIdx.y + 1 + down][threadIdx.x + 1 + right];
    };
    if (VARIANT == fixed_rate) rate = 0.2f;
    out[row * cols + col] = (1 - 4 * rate) * near(0, 0) + rate * ((near(-1, 0) + near(1, 0)) + (near(0, -1) + near(0, 1)));
}
