/* An operator as a callback: alone, with the preconditioner of a matrix, and one that fails. */
#include "check.h"
#include <mpi.h>

enum { ALL = 600 };
static int rank, ranks, rows;
static double x[ALL], b[ALL], expected[ALL], bands[3 * ALL];

/* A second difference, summed in the order of its columns. It fails on the last rank once `left` is 0. */
static int difference(void *left, int64_t count, double *y, const double *u) {
    double all[ALL + 2] = {0};
    REQUIRE(count == rows);
    MPI_Allgather(u, rows, MPI_DOUBLE, all + 1, rows, MPI_DOUBLE, MPI_COMM_WORLD);
    for (int i = 0, at = rank * rows; i < rows; i++, at++) y[i] = -all[at] + 4 * all[at + 1] - all[at + 2];
    return --*(int *)left < 0 && rank == ranks - 1 ? 7 : 0;
}

static void ignore(void *context, int64_t iteration, double residual) { REQUIRE(!context && iteration >= 0 && residual >= 0); }

static int solve(kw_solver *solver) {
    for (int i = 0; i < rows; i++) x[i] = 0, b[i] = (rank * rows + i) % 7;
    return kw_solver_solve(solver, rows, x, b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    rows = ALL / ranks;
    kw_world *world;
    kw_solver *solver;
    int left = 1 << 30;
    OK(kw_world_create_on(&world, MPI_Comm_c2f(MPI_COMM_WORLD), NULL));
    OK(kw_solver_create(&solver, world, rows));
    if (ranks > 1) REFUSED(kw_solver_set_operator(solver, rank ? difference : NULL, &left), "only some ranks");
    OK(kw_solver_set_operator(solver, difference, &left));
    OK(solve(solver));
    OK(kw_solver_multiply(solver, rows, expected, x));
    for (int i = 0; i < rows; i++) REQUIRE(expected[i] - b[i] < 1e-6 && b[i] - expected[i] < 1e-6);
    OK(kw_solver_set_preconditioner(solver, "amg", 0));
    REFUSED(solve(solver), "no matrix");

    const int64_t offsets[] = {-1, 0, 1};
    for (int i = 0; i < 3 * rows; i++) bands[i] = i / rows == 1 ? 4 : -1;
    OK(kw_solver_set_bands(solver, rows, 3, offsets, bands));
    OK(kw_solver_set_monitor(solver, 1, rank ? NULL : ignore, NULL));
    const char *methods[] = {"cg", "bicgstab", "gmres", "fgmres"};
    for (int method = 0; method < 4; method++) {
        OK(kw_solver_set_method(solver, methods[method], 4));
        OK(kw_solver_set_operator(solver, NULL, NULL));
        OK(solve(solver));
        memcpy(expected, x, sizeof x);
        OK(kw_solver_set_operator(solver, difference, &left));
        for (int calls = 0; calls < 4; calls++) {
            left = calls;
            REFUSED(solve(solver), "returned 7");
            REQUIRE(left == -1);
        }
        left = 1000;
        OK(solve(solver));
        REQUIRE(left < 997 && memcmp(x, expected, sizeof x) == 0);
    }
    puts("checked");
    OK(kw_solver_destroy(solver));
    OK(kw_world_destroy(world));
    MPI_Finalize();
}
