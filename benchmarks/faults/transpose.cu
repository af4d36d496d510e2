// A transpose through tiles of 32 by 32 in shared memory, with blocks of 32 by 8 threads.

#include "block.cuh"

enum {
    // Right.
    usual,
    swizzled,
    // Faulty.
    missing_barrier,    // It reads the tile before all of it is written.
    swapped_stride,     // It is right only for squares.
    short_index,        // An index has 16 bits.
    unguarded_edges,    // It stores whole tiles.
    assumes_alignment,  // It loads four floats at once from any address.
};

extern "C" __global__ void plain_transpose(float* out, const float* x, int rows, int cols) {
    for (size_t i = threadIdx.x; i < (size_t)rows * cols; i += blockDim.x) out[i % cols * rows + i / cols] = x[i];
}

extern "C" __global__ void transpose(float* out, const float* x, int rows, int cols) {
    __shared__ float tile[32][33];
    const auto cell = [&](int y, int x) -> float& { return tile[y][VARIANT == swizzled ? x ^ y : x]; };
    const int top = blockIdx.y * 32, left = blockIdx.x * 32;
    if (VARIANT == assumes_alignment && cols % 4 == 0) {
        const int y = threadIdx.y * 4 + threadIdx.x / 8, first = threadIdx.x % 8 * 4;
        if (top + y < rows && left + first < cols) {
            const float4 four = *reinterpret_cast<const float4*>(x + (size_t)(top + y) * cols + left + first);
            cell(y, first) = four.x, cell(y, first + 1) = four.y, cell(y, first + 2) = four.z, cell(y, first + 3) = four.w;
        }
    } else {
        for (int y = threadIdx.y; y < 32 && top + y < rows && left + threadIdx.x < cols; y += 8) {
            const size_t index = (size_t)(top + y) * cols + left + threadIdx.x;
            cell(y, threadIdx.x) = x[VARIANT == short_index ? (unsigned short)index : index];
        }
    }
    if (VARIANT != missing_barrier) __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8)
        if (VARIANT == unguarded_edges || (left + y < cols && top + threadIdx.x < rows))
            out[(size_t)(left + y) * (VARIANT == swapped_stride ? cols : rows) + top + threadIdx.x] = cell(threadIdx.x, y);
}
