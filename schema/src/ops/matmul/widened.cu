
// Multiplies FP8 weights by their scales, and stores them in the activations' type. Each thread takes one vector.
extern "C" __global__ void __launch_bounds__(THREADS)
    widen(Activations *__restrict__ to, const Weights *__restrict__ from, const float *__restrict__ b_scale, int n, int k) {
    const long long index = (long long)blockIdx.x * THREADS + threadIdx.x, column = index / (k / VECTOR);
    if (column >= n) return;
    const Product it = {nullptr, nullptr, nullptr, nullptr, nullptr, b_scale, 1, 1, n, k};
    const float scale = it.sum_scale(0, column) * it.block_scale(0, column, index * VECTOR - column * k);
    const Weights narrow = from[index];
    Activations wide;
#pragma unroll
    for (int i = 0; i < VECTOR / 2; i++)
        wide.words[i] = OP_IN::narrow(narrow[2 * i] * scale) | (unsigned)OP_IN::narrow(narrow[2 * i + 1] * scale) << 16;
    to[index] = wide;
}
