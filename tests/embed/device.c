/* A matrix, vectors and a loop's arrays in the program's own device memory. It loads the CUDA driver
 * itself, so that it builds without a toolkit. */
#include "check.h"
#include <dlfcn.h>

int loops_diffuse(kw_world *, const int *lo, const int *hi, double *next, double *u, double k, double *total);

static void *driver;
#define CU(name, parameters, ...) REQUIRE(((int(*) parameters)dlsym(driver, #name))(__VA_ARGS__) == 0)

static void *on_device(const void *values, size_t bytes) {
    void *memory;
    CU(cuMemAlloc_v2, (void **, size_t), &memory, bytes);
    CU(cuMemcpy, (void *, const void *, size_t), memory, values, bytes);
    return memory;
}
#define ON_DEVICE(array) on_device(array, sizeof array)
#define SAME(array, memory)                                                   \
    do {                                                                      \
        char back[sizeof array];                                              \
        CU(cuMemcpy, (void *, const void *, size_t), back, memory, sizeof array); \
        REQUIRE(memcmp(back, array, sizeof array) == 0);                      \
    } while (0)

/* The identity, for vectors that are on the GPU. */
static int copy_on_device(void *calls, int64_t rows, double *y, const double *x) {
    CU(cuMemcpyDtoD_v2, (void *, const void *, size_t), y, x, rows * sizeof *x);
    ++*(int *)calls;
    return 0;
}

int main(void) {
    void *context, *stream;
    REQUIRE((driver = dlopen("libcuda.so.1", RTLD_NOW)));
    CU(cuInit, (unsigned), 0);
    CU(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CU(cuCtxSetCurrent, (void *), context);
    CU(cuStreamCreate, (void **, unsigned), &stream, 1);

    const int32_t starts[] = {0, 2, 4, 5}, columns[] = {0, 1, 0, 1, 2};
    const double values[] = {4, 1, 2, 3, 7}, b[] = {6, 8, 1};
    const int lo[] = {1, 1}, hi[] = {3, 2};
    double x[3] = {0}, u[20], next[20] = {0}, totals[2];
    for (int i = 0; i < 20; i++) u[i] = i * i / 3.0;
    double *device_x = ON_DEVICE(x), *device_u = ON_DEVICE(u), *device_next = ON_DEVICE(next);

    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        kw_world *world;
        kw_solver *solver;
        OK(kw_world_create(&world, on_gpu ? "gpu0" : "cpu"));
        OK(kw_solver_create(&solver, world, 3));
        if (on_gpu) {
            OK(kw_world_wait_for_stream(world, stream));
            const double others[] = {1, 2, 3, 4, 5};
            OK(kw_solver_set_csr(solver, 3, 5, ON_DEVICE(starts), ON_DEVICE(columns), ON_DEVICE(others), 0));
            OK(kw_solver_set_values(solver, 5, ON_DEVICE(values)));
            OK(kw_solver_solve(solver, 3, device_x, ON_DEVICE(b)));
            int calls = 0;
            double *copy = ON_DEVICE(others);
            OK(kw_solver_set_operator(solver, copy_on_device, &calls));
            OK(kw_solver_solve(solver, 3, copy, ON_DEVICE(b)));
            REQUIRE(calls >= 2);
            SAME(b, copy);
        } else {
            OK(kw_solver_set_csr(solver, 3, 5, starts, columns, values, 0));
            OK(kw_solver_solve(solver, 3, x, b));
        }
        OK(loops_diffuse(world, lo, hi, on_gpu ? device_next : next, on_gpu ? device_u : u, 0.2, &totals[on_gpu]));
        OK(kw_solver_destroy(solver));
        OK(kw_world_destroy(world));
    }
    REQUIRE(x[1] > 1.9 && totals[0] > 0 && totals[0] == totals[1]);
    SAME(x, device_x);
    SAME(next, device_next);
    puts("checked");
}
