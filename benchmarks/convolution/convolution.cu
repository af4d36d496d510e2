// A 2-D convolution whose filter is in constant memory. Both tuners get this file as it is.
//
// A thread computes tile_size_x by tile_size_y outputs, a block's width and height apart. With
// use_shmem the block first stages its patch, whose rows use_padding spreads over the banks.

#define FILTER 15
#define PATCH_WIDTH (block_size_x * tile_size_x + FILTER - 1)
#define PATCH_HEIGHT (block_size_y * tile_size_y + FILTER - 1)
#define PITCH (PATCH_WIDTH + (use_padding ? (32 - (PATCH_WIDTH - block_size_x) % 32) % 32 : 0))

__constant__ float taps[FILTER * FILTER];

extern "C" __global__ void convolution(float* out, const float* image, int width, int height) {
    const int left = blockIdx.x * block_size_x * tile_size_x, top = blockIdx.y * block_size_y * tile_size_y;
    const auto pixel = [=](int y, int x) {
        const float* at = image + min(top + y, height + FILTER - 2) * (width + FILTER - 1) + min(left + x, width + FILTER - 2);
        return read_only ? __ldg(at) : *at;
    };

#if use_shmem
    __shared__ float patch[PATCH_HEIGHT][PITCH];
    for (int y = threadIdx.y; y < PATCH_HEIGHT; y += block_size_y)
        for (int x = threadIdx.x; x < PATCH_WIDTH; x += block_size_x) patch[y][x] = pixel(y, x);
    __syncthreads();
#define PIXEL(y, x) patch[y][x]
#else
#define PIXEL(y, x) pixel(y, x)
#endif

    float sums[tile_size_y][tile_size_x] = {};
#pragma unroll
    for (int dy = 0; dy < FILTER; dy++)
#pragma unroll
        for (int dx = 0; dx < FILTER; dx++)
#pragma unroll
            for (int y = 0; y < tile_size_y; y++)
#pragma unroll
                for (int x = 0; x < tile_size_x; x++)
                    sums[y][x] += taps[dy * FILTER + dx] * PIXEL(threadIdx.y + y * block_size_y + dy, threadIdx.x + x * block_size_x + dx);

#pragma unroll
    for (int y = 0; y < tile_size_y; y++)
#pragma unroll
        for (int x = 0; x < tile_size_x; x++) {
            const int row = top + threadIdx.y + y * block_size_y, column = left + threadIdx.x + x * block_size_x;
            if (row < height && column < width) out[row * width + column] = sums[y][x];
        }
}
