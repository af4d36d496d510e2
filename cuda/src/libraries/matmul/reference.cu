// The reference kernel for a matrix product.
#include "../reference.cuh"

// The matrices are row-major. `a_row` and `a_step` are the strides of op(a) along m and k, and `b_column` and
// `b_step` are the strides of op(b) along n and k. Those of the scales step by blocks of 128 along k, and by
// `b_scale_side` columns along n.
//
// A launch computes `m` rows from `first_row` on. They belong to `first_group`, unless there are `counts` of the rows of
// so many `groups`.
extern "C" __global__ void reference(void* out, const void* a, const void* b, const void* bias, const float* a_scale,
                                     const float* b_scale, const unsigned* counts, u64 out_kind, u64 a_kind, u64 b_kind,
                                     u64 bias_kind, u64 first_row, u64 first_group, u64 groups, u64 m, u64 n, u64 k, u64 batch,
                                     u64 a_row, u64 a_step, u64 b_column, u64 b_step, u64 ldc, u64 stride_a, u64 stride_b,
                                     u64 stride_c, u64 a_scale_row, u64 a_scale_step, u64 b_scale_side, u64 b_scale_group,
                                     u64 b_scale_column, u64 b_scale_step, u64 relu, u64 gelu, u64 accumulate, u64 every) {
    // These say where the element with the index `current` lies.
    u64 current = ~0ull, matrix, group, row, column;
    auto move_to = [&](u64 i) {
        if (i == current) return;
        current = i, matrix = i / n / m, group = first_group, row = first_row + i / n % m, column = i % n;
        for (u64 end = 0; counts && group + 1 < groups && (end += counts[group]) <= row;) group++;
    };
    auto term = [&](u64 i, u64 t) {
        move_to(i);
        double x = element(a, matrix * stride_a + row * a_row + t * a_step, a_kind);
        double y = element(b, (matrix + group) * stride_b + column * b_column + t * b_step, b_kind);
        if (a_scale) x *= a_scale[row * a_scale_row + t / 128 * a_scale_step];
        if (b_scale) y *= b_scale[group * b_scale_group + column / b_scale_side * b_scale_column + t / 128 * b_scale_step];
        return x * y;
    };
    auto locate = [=](u64 i) { return i / n / m * stride_c + (first_row + i / n % m) * ldc + i % n; };
    auto finish = [&](u64 i, double x) {
        move_to(i);
        if (bias) x += element(bias, group * n + column, bias_kind);
        if (accumulate) x += element(out, locate(i), out_kind);
        // Every lane must have read the element before one of them overwrites it.
        __syncwarp();
        if (gelu) return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
        return relu ? fmax(x, 0.0) : x;
    };
    sample(out, out_kind, batch * m * n, every, k, term, finish, locate);
}
