// One step of a seven-point stencil. A thread marches DEPTH points along z, with its column in registers.

#include "grid.cuh"

template <class Real, int DEPTH, int UNROLL>
__global__ void stencil(Grid<Real> grid) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * DEPTH;
    if (x >= grid.nx || y >= grid.ny) return;
    const ptrdiff_t row = grid.row(), plane = grid.plane();
    const Real* now = grid.now + grid.at(x, y, z);
    Real* next = grid.next + grid.at(x, y, z);

    Real below = __ldg(now - plane), here = __ldg(now);
#pragma unroll UNROLL
    for (int step = 0; step < min(DEPTH, grid.nz - z); step++, now += plane, next += plane) {
        const Real above = __ldg(now + plane);
        const Real around = __ldg(now - 1) + __ldg(now + 1) + __ldg(now - row) + __ldg(now + row);
        *next = grid.centre * here + grid.neighbour * (around + below + above);
        below = here, here = above;
    }
}
