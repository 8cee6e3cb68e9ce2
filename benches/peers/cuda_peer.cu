// Lattice Boltzmann and WENO5 for Euler's equations, as a CUDA C programmer writes them.
// Usage: cuda_peer f64|f32 CASE..., with "lbm N", "weno N" and "euler N" for N a power of two from 128.
// PEER is its name in the results, which tells a build with --fmad=false from one without.
#include <algorithm>
#include <cstdio>
#include <cstring>

template <class F> double median_us(F launch) {
    float ms[7];
    cudaEvent_t start, stop;
    cudaEventCreate(&start), cudaEventCreate(&stop);
    for (float &sample : ms) {
        cudaEventRecord(start), launch(), launch(), cudaEventRecord(stop), cudaEventSynchronize(stop);
        cudaEventElapsedTime(&sample, start, stop);
    }
    if (cudaError_t error = cudaGetLastError()) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(3);
    std::sort(ms, ms + 7);
    return ms[3] * 500;
}

template <class R> __global__ void fill(R *u, long count, R mean) {
    for (long i = blockIdx.x * 256L + threadIdx.x; i < count; i += gridDim.x * 256L) u[i] = mean * R(1 + 1e-3 * (i % 97));
}
template <class R> R *filled(long count, R mean) {
    R *u;
    cudaMalloc(&u, count * sizeof(R)), fill<<<2048, 256>>>(u, count, mean);
    return u;
}

// D3Q19 with BGK, pull streaming, half-way bounce-back and periodic sides. One array a direction.
template <class R> __global__ void stream_collide(const R *__restrict__ f, R *__restrict__ next, const char *__restrict__ solid, int n, R omega) {
    constexpr int C[19][3] = {{0, 0, 0}, {1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}, {0, 0, 1}, {0, 0, -1}, {1, 1, 0}, {-1, -1, 0}, {1, -1, 0},
                              {-1, 1, 0}, {1, 0, 1}, {-1, 0, -1}, {1, 0, -1}, {-1, 0, 1}, {0, 1, 1}, {0, -1, -1}, {0, 1, -1}, {0, -1, 1}};
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y, z = blockIdx.z, at = (z * n + y) * n + x;
    long cells = (long)n * n * n;
    if (solid[at]) return;
    R p[19], rho = 0, u[3] = {};
#pragma unroll
    for (int q = 0; q < 19; q++) {
        int from = (((z - C[q][0]) & (n - 1)) * n + ((y - C[q][1]) & (n - 1))) * n + ((x - C[q][2]) & (n - 1));
        p[q] = f[solid[from] ? (q == 0 ? 0 : q % 2 ? q + 1 : q - 1) * cells + at : q * cells + from];
        rho += p[q];
        for (int a = 0; a < 3; a++) if (C[q][a]) u[a] += C[q][a] * p[q];
    }
    for (R &component : u) component /= rho;
    R uu = u[0] * u[0] + u[1] * u[1] + u[2] * u[2];
#pragma unroll
    for (int q = 0; q < 19; q++) {
        R cu = C[q][0] * u[0] + C[q][1] * u[1] + C[q][2] * u[2], w = q == 0 ? 1. / 3 : q < 7 ? 1. / 18 : 1. / 36;
        next[q * cells + at] = p[q] + omega * (w * rho * (1 + 3 * cu + R(4.5) * cu * cu - R(1.5) * uu) - p[q]);
    }
}

template <class R> double lattice_boltzmann(int n) {
    long cells = (long)n * n * n;
    R *f = filled<R>(19 * cells, 0.05), *next = filled<R>(19 * cells, 0.05);
    char *solid = filled<char>(cells, 0);
    double us = median_us([&] { stream_collide<R><<<dim3(n / 128, n, n), 128>>>(f, next, solid, n, 1.1), std::swap(f, next); });
    cudaFree(f), cudaFree(next), cudaFree(solid);
    return us;
}

__device__ inline double weno(double a, double b, double c, double d, double e) {
    auto sq = [](double x) { return x * x; };
    double w0 = 0.1 / sq(1e-6 + 13. / 12 * sq(a - 2 * b + c) + 0.25 * sq(a - 4 * b + 3 * c));
    double w1 = 0.6 / sq(1e-6 + 13. / 12 * sq(b - 2 * c + d) + 0.25 * sq(b - d));
    double w2 = 0.3 / sq(1e-6 + 13. / 12 * sq(c - 2 * d + e) + 0.25 * sq(3 * c - 4 * d + e));
    return (w0 * (2 * a - 7 * b + 11 * c) + w1 * (-b + 5 * c + 2 * d) + w2 * (2 * c + 5 * d - e)) / (6 * (w0 + w1 + w2));
}

// The flux of a state along an axis. Returns its fastest wave's speed.
__device__ inline double flux(const double (&q)[5], int axis, double (&f)[5]) {
    double u = q[1 + axis] / q[0], p = 0.4 * (q[4] - 0.5 * (q[1] * q[1] + q[2] * q[2] + q[3] * q[3]) / q[0]);
    for (int v = 0; v < 5; v++) f[v] = q[v] * u;
    f[1 + axis] += p, f[4] += p * u;
    return fabs(u) + sqrt(1.4 * p / q[0]);
}

// One Euler stage with Rusanov's flux. Each cell computes its own six faces.
__global__ void weno_stage(const double *__restrict__ q, double *__restrict__ next, int n, double step) {
    long w = n + 6, cells = w * w * w, strides[3] = {w * w, w, 1};
    long at = ((blockIdx.z + 3) * w + blockIdx.y * blockDim.y + threadIdx.y + 3) * w + blockIdx.x * blockDim.x + threadIdx.x + 3;
    double gain[5] = {};
#pragma unroll
    for (int face = 0; face < 6; face++) {
        double l[5], r[5], fl[5], fr[5];
        long s = strides[face / 2];
#pragma unroll
        for (int v = 0; v < 5; v++) {
            const double *c = q + v * cells + at + face % 2 * s;
            l[v] = weno(c[-3 * s], c[-2 * s], c[-s], c[0], c[s]), r[v] = weno(c[2 * s], c[s], c[0], c[-s], c[-2 * s]);
        }
        double speed = fmax(flux(l, face / 2, fl), flux(r, face / 2, fr));
        for (int v = 0; v < 5; v++) gain[v] += (face % 2 ? -0.5 : 0.5) * (fl[v] + fr[v] - speed * (r[v] - l[v]));
    }
    for (int v = 0; v < 5; v++) next[v * cells + at] = q[v * cells + at] + step * gain[v];
}

double euler(int n) {
    long cells = (long)(n + 6) * (n + 6) * (n + 6);
    double *q = filled(5 * cells, 0.1), *next = filled(5 * cells, 0.1);
    fill<<<2048, 256>>>(q, cells, 1.0), fill<<<2048, 256>>>(q + 4 * cells, cells, 2.5);
    double us = median_us([&] { weno_stage<<<dim3(n / 32, n / 4, n), dim3(32, 4)>>>(q, next, n, 0.1); });
    cudaFree(q), cudaFree(next);
    return us;
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        char name[8];
        int n;
        if (sscanf(argv[i], "%7s %d", name, &n) != 2 || n < 128 || n & (n - 1)) return fprintf(stderr, "no case %s\n", argv[i]), 2;
        bool is_single = !strcmp(argv[1], "f32");
        double us = strcmp(name, "lbm") ? euler(n) : is_single ? lattice_boltzmann<float>(n) : lattice_boltzmann<double>(n);
        printf("{\"peer\":\"%s\",\"case\":\"%s\",\"precision\":\"%s\",\"microseconds\":%.3f}\n", PEER, argv[i], argv[1], us);
    }
}
