// The references of the library ops: plain sums in double precision, which share nothing with the libraries.
// They ship as `reference.ptx`, made as `../../backend/bench.cu` says.
#include "../../backend/elements.cuh"

static __device__ double element(const void* data, u64 i, u64 kind) {
    return to_double(load(data, i, float_size(kind)), kind, float_size(kind));
}

// Splits the output into runs of `every` elements. A warp computes one element of a run, and marks the others NaN.
// `term` gives one of an element's `terms` products, `finish` turns their sum into its value, and `place` locates it.
template <class Term, class Finish, class Place>
static __device__ void sample(void* out, u64 kind, u64 elements, u64 every, u64 terms, Term term, Finish finish, Place place) {
    u64 lane = threadIdx.x % 32, warps = gridDim.x * (u64)blockDim.x / 32, size = float_size(kind);
    for (u64 run = (blockIdx.x * (u64)blockDim.x + threadIdx.x) / 32; run * every < elements; run += warps) {
        u64 first = run * every, length = min(every, elements - first), chosen = first + mix(0, run) % length;
        double sum = 0;
#pragma unroll 1
        for (u64 t = lane; t < terms; t += 32) sum += term(chosen, t);
        for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
        u64 value = round_to(finish(chosen, sum), kind), nan = size == 4 ? 0x7fc00000 : 0x7fff;
#pragma unroll 1
        for (u64 i = first + lane; i < first + length; i += 32) store(out, place(i), size, i == chosen ? value : nan);
    }
}

// Row-major. `a_row` and `a_step` are the strides of op(a) along m and k, and `b_column` and `b_step` those of op(b).
extern "C" __global__ void product(void* out, const void* a, const void* b, const void* bias, const float* a_scale,
                                   const float* b_scale, u64 out_kind, u64 a_kind, u64 b_kind, u64 bias_kind, u64 m, u64 n,
                                   u64 k, u64 batch, u64 a_row, u64 a_step, u64 b_column, u64 b_step, u64 ldc, u64 stride_a,
                                   u64 stride_b, u64 stride_c, u64 relu, u64 gelu, u64 every) {
    auto term = [=](u64 i, u64 t) {
        return element(a, i / n / m * stride_a + i / n % m * a_row + t * a_step, a_kind) *
               element(b, i / n / m * stride_b + i % n * b_column + t * b_step, b_kind);
    };
    auto finish = [=](u64 i, double x) {
        if (a_scale) x *= (double)*a_scale * *b_scale;
        if (bias) x += element(bias, i % n, bias_kind);
        if (gelu) return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
        return relu ? fmax(x, 0.0) : x;
    };
    auto place = [=](u64 i) { return i / n / m * stride_c + i / n % m * ldc + i % n; };
    sample(out, out_kind, batch * m * n, every, k, term, finish, place);
}

struct Index {
    long long n, c, h, w;
};

// A tensor's dimensions, and the way between an element's indices and its place.
struct Tensor {
    Index size;
    bool nhwc;

    __device__ u64 elements() const { return size.n * size.c * size.h * size.w; }
    __device__ u64 place(Index i) const {
        return nhwc ? ((i.n * size.h + i.h) * size.w + i.w) * size.c + i.c : ((i.n * size.c + i.c) * size.h + i.h) * size.w + i.w;
    }
    __device__ Index index(long long p) const {
        if (nhwc) return {p / size.c / size.w / size.h, p % size.c, p / size.c / size.w % size.h, p / size.c % size.w};
        return {p / size.w / size.h / size.c, p / size.w / size.h % size.c, p / size.w % size.h, p % size.w};
    }
};

enum Pass { Forward, DataGradient, FilterGradient };

extern "C" __global__ void convolution(void* x, void* filter, void* y, const void* bias, u64 kind, u64 pass, u64 nhwc, u64 relu,
                                       u64 every, long long n, long long c, long long h, long long w, long long k,
                                       long long filter_h, long long filter_w, long long pad_h, long long pad_w,
                                       long long stride_h, long long stride_w, long long dilation_h, long long dilation_w,
                                       long long groups, long long filter_c, long long out_h, long long out_w) {
    Tensor xs{{n, c, h, w}, nhwc != 0}, fs{{k, filter_c, filter_h, filter_w}, nhwc != 0}, ys{{n, k, out_h, out_w}, nhwc != 0};
    long long group_k = k / groups;
    // What the sum of one element runs over.
    Tensor terms{{1, filter_c, filter_h, filter_w}, false};
    if (pass == DataGradient) terms.size = {group_k, 1, filter_h, filter_w};
    if (pass == FilterGradient) terms.size = {n, 1, out_h, out_w};
    Tensor written = pass == Forward ? ys : pass == DataGradient ? xs : fs;

    // Each term ties an element of `y` and one of the filter to one of `x`.
    auto term = [=](u64 place, u64 step) {
        Index i = written.index(place), t = terms.index(step), at_y = i, at_f = i;
        if (pass == Forward) at_f = {i.c, t.c, t.h, t.w};
        if (pass == FilterGradient) at_y = {t.n, i.n, t.h, t.w};
        if (pass == DataGradient) {
            at_f = {i.c / filter_c * group_k + t.n, i.c % filter_c, t.h, t.w};
            at_y = {i.n, at_f.n, (i.h + pad_h - t.h * dilation_h) / stride_h, (i.w + pad_w - t.w * dilation_w) / stride_w};
        }
        Index at_x{at_y.n, at_f.n / group_k * filter_c + at_f.c, at_y.h * stride_h - pad_h + at_f.h * dilation_h,
                   at_y.w * stride_w - pad_w + at_f.w * dilation_w};
        bool inside = at_x.h >= 0 && at_x.h < h && at_x.w >= 0 && at_x.w < w && at_y.h >= 0 && at_y.h < out_h && at_y.w >= 0 && at_y.w < out_w;
        if (!inside || (pass == DataGradient && (at_x.h != i.h || at_x.w != i.w))) return 0.0;
        return (pass == DataGradient ? 1 : element(x, xs.place(at_x), kind)) *
               (pass == FilterGradient ? 1 : element(filter, fs.place(at_f), kind)) *
               (pass == Forward ? 1 : element(y, ys.place(at_y), kind));
    };
    auto finish = [=](u64 place, double sum) {
        if (bias) sum += element(bias, ys.index(place).c, kind);
        return relu ? fmax(sum, 0.0) : sum;
    };
    void* out = pass == Forward ? y : pass == DataGradient ? x : filter;
    sample(out, kind, written.elements(), every, terms.elements(), term, finish, [](u64 i) { return i; });
}
