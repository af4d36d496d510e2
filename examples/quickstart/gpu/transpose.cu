// out[c][r] = input[r][c], through a TILE x TILE square of shared memory, ROWS rows at a time.
__global__ void transpose(float* out, const float* input, int rows, int cols) {
    __shared__ float tile[TILE][TILE + 1];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE, x = threadIdx.x;
    for (int step = 0, y = threadIdx.y; step < TILE / ROWS; step++, y += ROWS)
        if (top + y < rows && left + x < cols) tile[y][x] = input[(top + y) * cols + left + x];
    __syncthreads();
    for (int step = 0, y = threadIdx.y; step < TILE / ROWS; step++, y += ROWS)
        if (left + y < cols && top + x < rows) out[(left + y) * rows + top + x] = tile[x][y];
}
