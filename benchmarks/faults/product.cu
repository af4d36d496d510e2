// `c = alpha * a * b + beta * c` with halves for `a` and `b`, in tiles of 16 by 16 with a thread for each element.

#include <mma.h>

#include "block.cuh"

enum {
    // Right.
    usual,
    backwards,
    two_sums,
    tensor_cores,
    // Faulty.
    ignores_alpha,      // Alpha was 1 while it was written.
    ignores_beta,       // Beta was 0.
    half_sums,          // It accumulates in a half.
    missing_barrier,    // The next tiles may overwrite those in use.
    drops_tail,         // It takes only whole tiles along k.
    stale_edges,        // A partial tile keeps what was there before.
    swapped_stride,     // It is right only if n equals k.
    assumes_alignment,  // It loads two halves at once from any address.
};

extern "C" __global__ void plain_product(float* c, const __half* a, const __half* b, int m, int n, int k, float alpha,
                                         float beta) {
    for (int i = threadIdx.x; i < m * n; i += blockDim.x) {
        double sum = 0;
        for (int j = 0; j < k; j++) sum += float(a[i / n * k + j]) * float(b[j * n + i % n]);
        c[i] = alpha * sum + beta * c[i];
    }
}

extern "C" __global__ void product(float* c, const __half* a, const __half* b, int m, int n, int k, float alpha,
                                   float beta) {
    using namespace nvcuda::wmma;
    __shared__ alignas(32) __half of_a[16][16], of_b[16][16];
    __shared__ alignas(32) float of_c[16][16];
    const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
    const int tiles = (VARIANT == drops_tail ? k : round_up(k, 16)) / 16;
    const bool has_the_tensor_cores = VARIANT == tensor_cores && y < 2;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0.0f);

    float sums[2] = {0, 0};
    for (int tile = 0; tile < tiles; tile++) {
        const int first = 16 * (VARIANT == backwards ? tiles - 1 - tile : tile);
        if (VARIANT != stale_edges) of_a[y][x] = of_b[y][x] = 0.0f;
        if (VARIANT == assumes_alignment && k % 2 == 0 && row < m && first + x < k) {
            const __half2 pair = reinterpret_cast<const __half2*>(a)[(row * k + first + x) / 2];
            of_a[y][x] = x % 2 ? pair.y : pair.x;
        } else if (row < m && first + x < k) {
            of_a[y][x] = a[row * k + first + x];
        }
        if (first + y < k && col < n) of_b[y][x] = b[(first + y) * (VARIANT == swapped_stride ? k : n) + col];
        __syncthreads();
        if (has_the_tensor_cores) {
            fragment<matrix_a, 16, 16, 16, __half, row_major> left;
            fragment<matrix_b, 16, 16, 16, __half, row_major> right;
            load_matrix_sync(left, of_a[0], 16);
            load_matrix_sync(right, of_b[0], 16);
            mma_sync(total, left, right, total);
        }
        for (int j = 0; j < 16 && VARIANT != tensor_cores; j++) {
            float& sum = sums[VARIANT == two_sums ? j % 2 : 0];
            sum += float(of_a[y][j]) * float(of_b[j][x]);
            if (VARIANT == half_sums) sum = __half2float(__float2half(sum));
        }
        if (VARIANT != missing_barrier) __syncthreads();
    }
    if (has_the_tensor_cores) store_matrix_sync(of_c[0], total, 16, mem_row_major);
    __syncthreads();
    const float sum = VARIANT == tensor_cores ? of_c[y][x] : sums[0] + sums[1];
    if (row < m && col < n)
        c[row * n + col] = (VARIANT == ignores_alpha ? 1 : alpha) * sum + (VARIANT == ignores_beta ? 0 : beta * c[row * n + col]);
}
