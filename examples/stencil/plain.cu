#include "grid.cuh"

template <class Real>
__global__ void plain(Grid<Real> grid) {
    const int y = blockIdx.x, z = blockIdx.y;
    for (int x = threadIdx.x; x < grid.nx; x += blockDim.x) {
        Real sum = 0;
        for (int side = -1; side <= 1; side += 2)
            sum += grid.now[grid.at(x + side, y, z)] + grid.now[grid.at(x, y + side, z)] + grid.now[grid.at(x, y, z + side)];
        grid.next[grid.at(x, y, z)] = grid.centre * grid.now[grid.at(x, y, z)] + grid.neighbour * sum;
    }
}
