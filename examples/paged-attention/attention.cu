// Attention of one new token a sequence over a paged cache, with grouped queries.
//
// A page holds PAGE tokens of every key head: cache[page][kv_head][token][HEAD_DIM]. A block takes
// one of SPLITS stretches of a sequence for one key head, and so for GROUP query heads. A team of
// lanes takes UNROLL tokens at a time. The last block of a sequence to finish joins the stretches.

#include <cuda_bf16.h>

typedef __nv_bfloat16 bf16;

constexpr int LANES = HEAD_DIM / 8, THREADS = 32 * WARPS, TEAMS = THREADS / LANES;

// A softmax under way: its largest score, and the sums of the weights and of the weighted values.
struct Partial {
    float top, total, value[HEAD_DIM];
};

struct alignas(16) Eight {
    bf16 at[8];
};

// One element of the union of some partials that lie `stride` apart.
__device__ void join(const volatile Partial* parts, int count, int stride, int d, float& top, float& total, float& value) {
    top = -1e30f, total = 0, value = 0;
    for (int i = 0; i < count; i++) top = fmaxf(top, parts[i * stride].top);
    for (int i = 0; i < count; i++) {
        const float weight = __expf(parts[i * stride].top - top);
        total += weight * parts[i * stride].total;
        value += weight * parts[i * stride].value[d];
    }
}

__global__ void __launch_bounds__(THREADS)
paged_attention(bf16* out, const Eight* q, const Eight* k_cache, const Eight* v_cache, const int* page_table,
                const int* lengths, const float* alibi, Partial* partials, unsigned* arrivals, int table_stride, float scale) {
    __shared__ Partial teams[TEAMS][GROUP];
    __shared__ bool is_last;
    const int kv_head = blockIdx.x, sequence = blockIdx.y, team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const int pair = sequence * gridDim.x + kv_head, length = lengths[sequence];
    const int stretch = (length + SPLITS - 1) / SPLITS, begin = blockIdx.z * stretch, end = min(begin + stretch, length);

    float query[GROUP][8], slope[GROUP], top[GROUP], total[GROUP] = {}, value[GROUP][8] = {};
    for (int g = 0; g < GROUP; g++) {
        const Eight own = q[(pair * GROUP + g) * LANES + lane];
        for (int i = 0; i < 8; i++) query[g][i] = scale * float(own.at[i]);
        slope[g] = alibi ? alibi[kv_head * GROUP + g] : 0;
        top[g] = -1e30f;
    }

    for (int first = begin; first < end; first += TEAMS * UNROLL) {
        Eight k[UNROLL], v[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const int token = min(first + u * TEAMS + team, end - 1);
            const size_t page = page_table[sequence * table_stride + token / PAGE];
            const size_t at = ((page * gridDim.x + kv_head) * PAGE + token % PAGE) * LANES + lane;
            k[u] = k_cache[at], v[u] = v_cache[at];
        }
#pragma unroll
        for (int g = 0; g < GROUP; g++) {
            float score[UNROLL], new_top = top[g];
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const int token = first + u * TEAMS + team;
                float dot = 0;
                for (int i = 0; i < 8; i++) dot += query[g][i] * float(k[u].at[i]);
                for (int step = LANES / 2; step > 0; step /= 2) dot += __shfl_xor_sync(~0u, dot, step);
                score[u] = token < end ? dot + slope[g] * (token - length + 1) : -2e30f;
                new_top = fmaxf(new_top, score[u]);
            }
            const float fade = __expf(top[g] - new_top);
            top[g] = new_top, total[g] *= fade;
            for (int i = 0; i < 8; i++) value[g][i] *= fade;
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                const float weight = __expf(score[u] - new_top);
                total[g] += weight;
                for (int i = 0; i < 8; i++) value[g][i] += weight * float(v[u].at[i]);
            }
        }
    }

    for (int g = 0; g < GROUP; g++) {
        teams[team][g].top = top[g], teams[team][g].total = total[g];
        for (int i = 0; i < 8; i++) teams[team][g].value[8 * lane + i] = value[g][i];
    }
    __syncthreads();
    Partial* stretches = partials + pair * SPLITS * GROUP;
    for (int i = threadIdx.x; i < GROUP * HEAD_DIM; i += THREADS) {
        float top, total, value;
        join(&teams[0][i / HEAD_DIM], TEAMS, GROUP, i % HEAD_DIM, top, total, value);
        if (SPLITS == 1) {
            out[pair * GROUP * HEAD_DIM + i] = value / total;
        } else {
            Partial& own = stretches[blockIdx.z * GROUP + i / HEAD_DIM];
            own.top = top, own.total = total, own.value[i % HEAD_DIM] = value;
        }
    }
    if (SPLITS == 1) return;

    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd(&arrivals[pair], 1) == SPLITS - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    for (int i = threadIdx.x; i < GROUP * HEAD_DIM; i += THREADS) {
        float top, total, value;
        join(&stretches[i / HEAD_DIM], SPLITS, GROUP, i % HEAD_DIM, top, total, value);
        out[pair * GROUP * HEAD_DIM + i] = value / total;
    }
}
