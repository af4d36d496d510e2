#pragma once

// Two fields of nx by ny by nz points, each within a halo of one. x is contiguous.
template <class Real>
struct Grid {
    Real* next;
    const Real* now;
    int nx, ny, nz;
    Real centre, neighbour;

    __device__ size_t row() const { return nx + 2; }
    __device__ size_t plane() const { return row() * (ny + 2); }
    __device__ size_t at(int x, int y, int z) const { return (z + 1) * plane() + (y + 1) * row() + x + 1; }
};
