/* Multigrid from C: new values, modes, a preconditioner from another matrix, and a monitor. */
#include "check.h"
#include <mpi.h>

enum { ALL = 1200 };
static int rows;
static double x[ALL], b[ALL], bands[3 * ALL];

/* Two interleaved second differences, times `scale` and with a `shift` on the diagonal. */
static double *values(double scale, double shift) {
    for (int i = 0; i < 3 * rows; i++) bands[i] = i / rows == 1 ? 2 * scale + shift : -scale;
    return bands;
}

static int iterations(kw_solver *solver) {
    int64_t count;
    for (int i = 0; i < rows; i++) x[i] = 0, b[i] = 1;
    OK(kw_solver_solve(solver, rows, x, b));
    OK(kw_solver_result(solver, NULL, &count, NULL));
    return count;
}

static void keep_latest(void *latest, int64_t iteration, double residual) {
    REQUIRE(residual >= 0 && iteration >= *(int64_t *)latest);
    *(int64_t *)latest = iteration;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    rows = ALL / ranks;
    kw_world *world;
    kw_solver *solver, *other, *smaller;
    OK(kw_world_create_on(&world, MPI_Comm_c2f(MPI_COMM_WORLD), NULL));
    OK(kw_solver_create(&solver, world, rows));
    OK(kw_solver_create(&other, world, rows));
    OK(kw_solver_create(&smaller, world, 1));
    const int64_t offsets[] = {-2, 0, 2};
    OK(kw_solver_set_bands(solver, rows, 3, offsets, values(1, 0)));
    OK(kw_solver_set_method(solver, "cg", 0));
    OK(kw_solver_set_preconditioner(solver, "amg", 0));
    const int first = iterations(solver);
    OK(kw_solver_set_values(solver, 3 * rows, values(64, 0)));
    REQUIRE(first <= 30 && iterations(solver) == first);

    int64_t latest = 0;
    REFUSED(kw_solver_set_monitor(solver, 0, keep_latest, &latest), "at least 1");
    OK(kw_solver_set_monitor(solver, 4, rank ? NULL : keep_latest, &latest));
    REQUIRE(iterations(solver) == first && latest == (rank ? 0 : first));
    OK(kw_solver_set_monitor(solver, 1, NULL, NULL));

    static double modes[2 * ALL];
    for (int i = 0; i < rows; i++) modes[i] = i % 2, modes[rows + i] = 1 - i % 2;
    REFUSED(kw_solver_set_near_null_space(solver, rows, 7, modes), "at most 6");
    OK(kw_solver_set_near_null_space(solver, rows, 2, modes));
    OK(kw_solver_set_preconditioner(solver, "amg", 2));
    const int with_vectors = iterations(solver);
    for (int i = 0; i < rows; i++) modes[i] = i % 2 ? 0 : rank * rows + i;
    REFUSED(kw_solver_set_coordinates(solver, rows, 1, modes), "dims is 2 or 3");
    REFUSED(kw_solver_set_coordinates(solver, rows, 2, modes), "made the solver with");
    OK(kw_solver_set_coordinates(solver, rows / 2, 2, modes));
    const int with_coordinates = iterations(solver);
    REQUIRE(with_vectors <= 40 && with_coordinates <= 40);

    REFUSED(kw_solver_use_preconditioner_of(solver, smaller), "differ in their worlds or rows");
    OK(kw_solver_use_preconditioner_of(solver, other));
    REFUSED(kw_solver_solve(solver, rows, x, b), "no matrix");
    OK(kw_solver_set_bands(other, rows, 3, offsets, values(1, 0)));
    OK(kw_solver_set_preconditioner(other, "amg", 0));
    REQUIRE(iterations(solver) == first);
    OK(kw_solver_set_values(solver, 3 * rows, values(1, 1e-4)));
    const int kept = iterations(solver);
    REQUIRE(kept <= 60);
    OK(kw_solver_destroy(other));
    REFUSED(kw_solver_solve(solver, rows, x, b), "has been destroyed");

    printf("iterations %d %d %d %d\n", first, with_vectors, with_coordinates, kept);
    OK(kw_solver_destroy(solver));
    OK(kw_solver_destroy(smaller));
    OK(kw_world_destroy(world));
    MPI_Finalize();
}
