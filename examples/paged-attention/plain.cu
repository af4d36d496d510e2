// The reference: a warp for each head of each sequence, a token at a time, in double precision.

#include <cuda_bf16.h>

typedef __nv_bfloat16 bf16;

__global__ void plain(bf16* out, const bf16* q, const bf16* k_cache, const bf16* v_cache, const int* page_table,
                      const int* lengths, const float* alibi, int table_stride, float scale) {
    const int head = blockIdx.x, sequence = blockIdx.y, row = (sequence * gridDim.x + head) * HEAD_DIM;
    double total = 0, value[HEAD_DIM / 32] = {};
    for (int token = 0; token < lengths[sequence]; token++) {
        const size_t page = page_table[sequence * table_stride + token / PAGE];
        const size_t at = ((page * (gridDim.x / GROUP) + head / GROUP) * PAGE + token % PAGE) * HEAD_DIM;
        double dot = 0;
        for (int d = threadIdx.x; d < HEAD_DIM; d += 32) dot += double(q[row + d]) * double(k_cache[at + d]);
        for (int step = 16; step > 0; step /= 2) dot += __shfl_xor_sync(~0u, dot, step);
        const double weight = exp(scale * dot + (alibi ? alibi[head] : 0) * (token - lengths[sequence] + 1));
        total += weight;
        for (int d = threadIdx.x; d < HEAD_DIM; d += 32) value[d / 32] += weight * double(v_cache[at + d]);
    }
    for (int d = threadIdx.x; d < HEAD_DIM; d += 32) out[row + d] = value[d / 32] / total;
}
