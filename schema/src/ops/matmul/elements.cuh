// The types and the epilogue of a product, for the bundled kernels. No header is needed.
//
// The op gives OP_IN, OP_OUT, OP_BIAS, OP_RELU, OP_GELU and OP_GROUPS. It gives OP_ACCUMULATE if it adds to `out`, and
// OP_WEIGHT and OP_BIAS_TYPE where `b` is FP8.

// A type says how a 32-bit word unpacks and how a result is stored. `Core` is the type as which tensor cores take it.
#define MMA(type)                                                                                                  \
    static __device__ void mma(float (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) { \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                       \
            : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                                               \
    }

struct F32 {
    typedef float Bits;
    static __device__ float unpack(unsigned word, int) { return __uint_as_float(word); }
    static __device__ float widen(float x) { return x; }
    static __device__ float narrow(float x) { return x; }
};

struct F16 {
    typedef unsigned short Bits;
    typedef F16 Core;
    static __device__ float unpack(unsigned word, int half) { return widen(word >> 16 * half); }
    static __device__ float widen(Bits bits) {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
    static __device__ Bits narrow(float x) {
        Bits bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
        return bits;
    }
    static __device__ unsigned from_halves(unsigned halves) { return halves; }
    MMA("f16")
};

struct Bf16 {
    typedef unsigned short Bits;
    typedef Bf16 Core;
    static __device__ float unpack(unsigned word, int half) { return __uint_as_float(half ? word & 0xffff0000 : word << 16); }
    static __device__ float widen(Bits bits) { return unpack(bits, 0); }
    static __device__ Bits narrow(float x) {
        unsigned word = __float_as_uint(x);
        return x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
    // This truncates, which is exact for values that came from FP8.
    static __device__ unsigned from_halves(unsigned halves) {
        return __byte_perm(__float_as_uint(F16::unpack(halves, 0)), __float_as_uint(F16::unpack(halves, 1)), 0x7632);
    }
    MMA("bf16")
};

// An f16 holds every FP8 value. Multiplying as f16 keeps all the bits of the sums, which FP8 tensor cores do not.
template <int EXPONENT_BITS> struct F8 {
    typedef unsigned char Bits;
    typedef F16 Core;
    static __device__ float unpack(unsigned word, int byte) { return F16::unpack(to_halves(word >> 16 * (byte / 2)), byte % 2); }
    static __device__ float widen(Bits bits) { return unpack(bits, 0); }
    static __device__ unsigned to_halves(unsigned short pair) {
        unsigned halves = __byte_perm(pair, 0, 0x1404);
        if (EXPONENT_BITS == 5) return halves;
#if __CUDA_ARCH__ >= 890
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
#else
        // Moved down by one bit, the fields read as an f16 of 1/256 of the value. A NaN has all of its bits set.
        unsigned magnitudes = (halves & 0x7f007f00) >> 1, scaled = halves & 0x80008000 | magnitudes;
        asm("mul.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(scaled | __vcmpeq2(magnitudes, 0x3f803f80)), "r"(0x5c005c00));
#endif
        return halves;
    }
};
typedef F8<4> F8E4m3;
typedef F8<5> F8E5m2;

#ifndef OP_WEIGHT
#define OP_WEIGHT OP_IN
#define OP_BIAS_TYPE OP_OUT
#endif

typedef OP_IN::Bits In;
typedef OP_WEIGHT::Bits Weight;
typedef OP_OUT::Bits Out;
typedef OP_BIAS_TYPE::Bits Bias;

// The number of weights in 16 bytes.
const int VECTOR = 16 / sizeof(Weight);

// That many elements of a type. They take 32 bytes for 16-bit activations beside FP8 weights, and otherwise 16.
template <class Type> struct alignas(16) Vector {
    static const int PER_WORD = 4 / sizeof(typename Type::Bits);
    unsigned words[VECTOR / PER_WORD];

    __device__ float operator[](int i) const { return Type::unpack(words[i / PER_WORD], i % PER_WORD); }

    // Returns the elements 2i and 2i + 1 as a tensor core takes them.
    template <class Core> __device__ unsigned pair(int i) const {
        if constexpr (PER_WORD == 4) return Core::from_halves(Type::to_halves(words[i / 2] >> 16 * (i % 2)));
        else return words[i];
    }
};
typedef Vector<OP_IN> Activations;
typedef Vector<OP_WEIGHT> Weights;

#if OP_BIAS
#define BIAS_PARAMETER const Bias *__restrict__ bias,
#else
#define BIAS_PARAMETER
constexpr const Bias* bias = nullptr;
#endif

// Applies the epilogue to a sum, and stores it as one element of the output.
static __device__ void finish(Out& out, float x, const Bias* bias, long long column) {
#ifdef OP_ACCUMULATE
    x += OP_OUT::widen(out);
#endif
    if (OP_BIAS) x += OP_BIAS_TYPE::widen(bias[column]);
    if (OP_RELU && x < 0) x = 0;
    if (OP_GELU) x *= 0.5f + 0.5f * tanhf(0.7978845608f * (x + 0.044715f * x * x * x));
    out = OP_OUT::narrow(x);
}

inline __device__ float dot(const Activations& x, const Weights& y) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < VECTOR; i++) sum += x[i] * y[i];
    return sum;
}
