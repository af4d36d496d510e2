// Correlates an image with a SIZE x SIZE filter. The input is SIZE - 1 larger than the output each way.
//
// A thread computes TILE_X x TILE_Y outputs: its columns lie BLOCK_X apart, so that warps read
// whole lines, and its rows are adjacent, so that each loaded pixel serves several. With STAGE, the
// block first copies its patch to shared memory.

__constant__ float taps[SIZE][SIZE];

__global__ void __launch_bounds__(BLOCK_X * BLOCK_Y) conv2d(float* __restrict__ out, const float* __restrict__ input, int height, int width) {
    constexpr int WIDE = BLOCK_X * TILE_X, HIGH = BLOCK_Y * TILE_Y, BORDER = SIZE - 1;
    const int left = blockIdx.x * WIDE, top = blockIdx.y * HIGH;
    // Clamped reads only feed outputs that lie outside the image and are not stored.
    auto global = [&](int y, int x) {
        return input[(size_t)min(top + y, height + BORDER - 1) * (width + BORDER) + min(left + x, width + BORDER - 1)];
    };

    extern __shared__ float patch[];
    if (STAGE) {
        for (int i = threadIdx.y * BLOCK_X + threadIdx.x; i < (HIGH + BORDER) * (WIDE + BORDER); i += BLOCK_X * BLOCK_Y)
            patch[i] = global(i / (WIDE + BORDER), i % (WIDE + BORDER));
        __syncthreads();
    }

    float sums[TILE_Y][TILE_X] = {};
#pragma unroll
    for (int r = 0; r < TILE_Y + BORDER; r++)
#pragma unroll
        for (int tx = 0; tx < TILE_X; tx++)
#pragma unroll
            for (int j = 0; j < SIZE; j++) {
                const int y = threadIdx.y * TILE_Y + r, x = tx * BLOCK_X + threadIdx.x + j;
                const float pixel = STAGE ? patch[y * (WIDE + BORDER) + x] : global(y, x);
#pragma unroll
                for (int ty = 0; ty < TILE_Y; ty++)
                    if (0 <= r - ty && r - ty < SIZE) sums[ty][tx] += pixel * taps[r - ty][j];
            }

#pragma unroll
    for (int ty = 0; ty < TILE_Y; ty++)
#pragma unroll
        for (int tx = 0; tx < TILE_X; tx++) {
            const int y = top + threadIdx.y * TILE_Y + ty, x = left + tx * BLOCK_X + threadIdx.x;
            if (y < height && x < width) out[(size_t)y * width + x] = sums[ty][tx];
        }
}
