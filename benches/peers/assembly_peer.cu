// The Jacobian and the residual of examples/fem on tetrahedra, assembled with atomics as a CUDA C
// programmer would. Usage: assembly_peer FOLDER, with the arrays that benches/meshes.rs has written.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

template <class T> std::vector<T> load(const std::string &path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    std::vector<T> values(file.tellg() / sizeof(T));
    file.seekg(0).read((char *)values.data(), values.size() * sizeof(T));
    return values;
}
template <class T> T *on_device(const std::vector<T> &values) {
    T *memory;
    cudaMalloc(&memory, values.size() * sizeof(T));
    cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return memory;
}

struct Problem {
    int cells;
    const int4 *corners;
    const int *starts, *columns;
    const double *xyz, *u, *f;
    int *places;  // Of each cell's 16 entries, one array for each.
    double *values, *b;
};

__device__ int place_of(const Problem &p, int row, int column) {
    int low = p.starts[row], high = p.starts[row + 1];
    while (high - low > 1) (p.columns[(low + high) / 2] <= column ? low : high) = (low + high) / 2;
    return low;
}

__global__ void find_places(Problem p) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= p.cells) return;
    const int *node = &p.corners[cell].x;
    for (int k = 0; k < 16; k++) p.places[(long)k * p.cells + cell] = place_of(p, node[k / 4], node[k % 4]);
}

template <bool SEARCHES> __global__ void assemble(Problem p) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= p.cells) return;
    int4 corners = p.corners[cell];
    const int node[4] = {corners.x, corners.y, corners.z, corners.w};
    double u[4], f[4], edge[3][3], g[4][3] = {}, slope[3] = {}, sum_u = 0, sum_f = 0, squares = 0;
    for (int k = 0; k < 4; k++) {
        u[k] = __ldg(p.u + node[k]), f[k] = __ldg(p.f + node[k]);
        sum_u += u[k], sum_f += f[k], squares += u[k] * u[k];
    }
    for (int k = 0; k < 3; k++)
        for (int a = 0; a < 3; a++) edge[k][a] = __ldg(p.xyz + 3L * node[k + 1] + a) - __ldg(p.xyz + 3L * node[0] + a);
    for (int k = 0; k < 3; k++)
        for (int a = 0; a < 3; a++) {
            const double *s = edge[(k + 1) % 3], *t = edge[(k + 2) % 3];
            g[k + 1][a] = s[(a + 1) % 3] * t[(a + 2) % 3] - s[(a + 2) % 3] * t[(a + 1) % 3];
        }
    double determinant = edge[0][0] * g[1][0] + edge[0][1] * g[1][1] + edge[0][2] * g[1][2], inverse = 1 / determinant;
    for (int k = 1; k < 4; k++)
        for (int a = 0; a < 3; a++) g[k][a] *= inverse, g[0][a] -= g[k][a], slope[a] += g[k][a] * (u[k] - u[0]);
    double volume = fabs(determinant) * (1. / 6), mass = volume * 0.05, conductance = volume + mass * (squares + sum_u * sum_u);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        double flow = g[i][0] * slope[0] + g[i][1] * slope[1] + g[i][2] * slope[2];
        atomicAdd(p.b + node[i], mass * (f[i] + sum_f) - conductance * flow);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            int place = SEARCHES ? place_of(p, node[i], node[j]) : __ldg(p.places + (4L * i + j) * p.cells + cell);
            double stiffness = conductance * (g[i][0] * g[j][0] + g[i][1] * g[j][1] + g[i][2] * g[j][2]);
            atomicAdd(p.values + place, stiffness + 2 * mass * (u[j] + sum_u) * flow);
        }
    }
}

int main(int, char **argv) {
    std::string folder = std::string(argv[1]) + "/";
    auto corners = load<int4>(folder + "corners");
    auto u = load<double>(folder + "u"), expected = load<double>(folder + "values"), found = expected;
    Problem p = {(int)corners.size(), on_device(corners), on_device(load<int>(folder + "starts")), on_device(load<int>(folder + "columns")),
                 on_device(load<double>(folder + "xyz")), on_device(u), on_device(u), nullptr, on_device(expected), on_device(u)};
    cudaMalloc(&p.places, 64L * p.cells);
    find_places<<<(p.cells + 255) / 256, 256>>>(p);

    cudaEvent_t start, stop;
    cudaEventCreate(&start), cudaEventCreate(&stop);
    for (auto kernel : {assemble<false>, assemble<true>})
        for (int threads : {128, 256}) {
            float ms[7];
            for (float &sample : ms) {
                cudaEventRecord(start);
                for (int turn = 0; turn < 10; turn++) {
                    cudaMemsetAsync(p.values, 0, 8 * found.size()), cudaMemsetAsync(p.b, 0, 8 * u.size());
                    kernel<<<(p.cells + threads - 1) / threads, threads>>>(p);
                }
                cudaEventRecord(stop), cudaEventSynchronize(stop), cudaEventElapsedTime(&sample, start, stop);
            }
            cudaMemcpy(found.data(), p.values, 8 * found.size(), cudaMemcpyDeviceToHost);
            if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 3;
            double largest = 0, difference = 0;
            for (size_t k = 0; k < found.size(); k++)
                largest = fmax(largest, fabs(expected[k])), difference = fmax(difference, fabs(found[k] - expected[k]));
            if (!(difference < 1e-12 * largest)) return fprintf(stderr, "the matrices differ by %g of %g\n", difference, largest), 1;
            std::sort(ms, ms + 7);
            printf("{\"places\": \"%s\", \"threads\": %d, \"µs\": %.1f}\n", kernel == assemble<true> ? "searched" : "stored", threads, ms[3] * 100);
        }
}
