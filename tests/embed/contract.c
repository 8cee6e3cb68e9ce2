/* Every function of the header, with good arguments and with bad ones on the last rank alone. */
#include "check.h"
#include <math.h>
#include <mpi.h>

static int rank, ranks;
#define LAST(bad, good) (rank == ranks - 1 ? (bad) : (good))

int main(int argc, char **argv) {
    kw_world *world;
    kw_solver *solver;
    REFUSED(kw_world_create_on(&world, 0, NULL), "call MPI_Init");
    REQUIRE(world == NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int comm = MPI_Comm_c2f(MPI_COMM_WORLD);
    REFUSED(kw_world_create_on(&world, MPI_Comm_c2f(MPI_COMM_NULL), NULL), "intracommunicator");
    REFUSED(kw_world_create_on(&world, comm, LAST("tpu", "cpu")), "unknown device");
    REFUSED(kw_world_create_on(LAST(NULL, &world), comm, NULL), "world is null");
    OK(kw_world_create_on(&world, comm, " CPU "));

    /* Each rank has the block [4 1; 2 3] on the diagonal, except that rank 1 of three has no rows. */
    const int rows = rank == 1 ? 0 : 2, first = rank > 1 ? 2 : 0, entries = 2 * rows;
    const int32_t starts[] = {0, 2, 4}, columns[] = {first + 1, first, first, first + 1};
    const double values[] = {1, 4, 2, 3}, b[] = {6, 8}, undefined[] = {NAN, 0, 0, 0};
    double x[] = {0, 0};
    REFUSED(kw_solver_create(&solver, NULL, rows), "kw_world is null");
    REFUSED(kw_solver_create(&solver, world, LAST(-1, rows)), "rows is negative");
    REFUSED(kw_solver_create(&solver, world, 0), "between 1 and");
    OK(kw_solver_create(&solver, world, rows));
    REFUSED(kw_solver_solve(solver, rows, x, b), "no matrix");
    REFUSED(kw_solver_set_values(solver, entries, values), "no matrix");
    REFUSED(kw_solver_result(solver, NULL, NULL, NULL), "no solve has run");
    if (rows) OK(kw_solver_set_csr(solver, rows, entries, starts, columns, values, 0));
    else OK(kw_solver_set_csr(solver, 0, 0, NULL, NULL, NULL, 0));

    const int32_t falling[] = {0, 3, 2}, outside[] = {0, 1, 99, 0}, negative[] = {0, -1, 0, 0};
    REFUSED(kw_solver_set_csr(solver, LAST(3, rows), entries, starts, columns, values, 0), "gives 3 rows");
    REFUSED(kw_solver_set_csr(solver, rows, LAST(3, entries), starts, columns, values, 0), "3 columns");
    REFUSED(kw_solver_set_csr(solver, rows, LAST(INT64_MAX, entries), starts, columns, values, 0), "that long");
    REFUSED(kw_solver_set_csr(solver, rows, entries, LAST(NULL, starts), columns, values, 0), "starts is null");
    REFUSED(kw_solver_set_csr(solver, rows, entries, LAST(falling, starts), columns, values, 0), "must ascend");
    REFUSED(kw_solver_set_csr(solver, rows, entries, starts, LAST(outside, columns), values, 0), "99) is outside");
    REFUSED(kw_solver_set_csr(solver, rows, entries, starts, LAST(negative, columns), values, 0), "-1) is outside");
    REFUSED(kw_solver_set_csr(solver, rows, entries, starts, columns, LAST(undefined, values), 0), "not finite");
    REFUSED(kw_solver_set_csr(solver, rows, entries, starts, columns, values, LAST(1, 0)), "begins at 0");
    REFUSED(kw_solver_set_csr(solver, rows, entries, starts, columns, values, LAST(2, 0)), "base is 0 or 1");
    REFUSED(kw_solver_set_bands(solver, rows, 1, NULL, values), "offsets is null");
    REFUSED(kw_solver_set_values(solver, LAST(3, entries), values), "gives 3 values");
    REFUSED(kw_solver_set_values(solver, entries, LAST(NULL, values)), "values is null");
    REFUSED(kw_solver_set_values(solver, entries, LAST(undefined, values)), "values[0], counted from 0, is not finite");
    REFUSED(kw_solver_set_method(solver, LAST(NULL, "cg"), 0), "unknown method");
    REFUSED(kw_solver_set_preconditioner(solver, "ilu", 0), "unknown preconditioner");
    REFUSED(kw_solver_set_limits(solver, LAST(NAN, 1e-8), 0, 1), "must be finite");
    REFUSED(kw_solver_set_limits(solver, LAST(1, 1e-8), 0, 1), "less than 1");
    REFUSED(kw_solver_set_null_space(solver, LAST("rigid", "constant")), "unknown null space");
    REFUSED(kw_solver_solve(solver, LAST(1, rows), x, b), "gives 1 rows");
    REFUSED(kw_solver_solve(solver, rows, x, LAST(NULL, b)), "b is null");
    REFUSED(kw_solver_solve(solver, rows, x, LAST(x, b)), "x and b overlap");
    REFUSED(kw_solver_solve(solver, rows, x, LAST(undefined, b)), "right-hand side");
    REFUSED(kw_solver_solve((kw_solver *)world, rows, x, b), "not a live kw_solver");

    /* None of that has changed the matrix or the settings. */
    kw_ending ending;
    int64_t iterations;
    double residual;
    const char *methods[] = {"bicgstab", "GMRES"}, *helps[] = {"none", "jacobi", "block-jacobi", "chebyshev"};
    for (int k = 0; k < 8; k++) {
        if (k) OK(kw_solver_set_method(solver, methods[k / 4], 0));
        if (k) OK(kw_solver_set_preconditioner(solver, helps[k % 4], 2));
        x[0] = x[1] = 0;
        OK(kw_solver_solve(solver, rows, x, b));
        OK(kw_solver_result(solver, &ending, &iterations, &residual));
        REQUIRE(ending == KW_ENDING_CONVERGED && iterations > 0 && residual <= 1e-8);
        REQUIRE(!rows || fabs(x[0] - 1) + fabs(x[1] - 2) < 1e-7);
    }

    /* New values alone, in the order of the columns above. The preconditioner follows them. */
    const double halved[] = {0.5, 2, 1, 1.5};
    OK(kw_solver_set_values(solver, entries, halved));
    OK(kw_solver_solve(solver, rows, x, b));
    REQUIRE(!rows || fabs(x[0] - 2) + fabs(x[1] - 4) < 1e-7);

    /* New values in the same places, counted from 1, and then entries in other places. */
    const int64_t starts1[] = {1, 3, 5}, columns1[] = {first + 1, first + 2, first + 1, first + 2}, middle = 0;
    const double doubled[] = {8, 2, 4, 6};
    OK(kw_solver_set_csr64(solver, rows, entries, starts1, columns1, doubled, 1));
    OK(kw_solver_solve(solver, rows, x, b));
    REQUIRE(!rows || fabs(x[0] - 0.5) + fabs(x[1] - 1) < 1e-7);
    OK(kw_solver_set_values(solver, entries, values));
    OK(kw_solver_multiply(solver, rows, x, b));
    REQUIRE(!rows || (x[0] == 38 && x[1] == 36));

    /* Entries in one place are added, and a band's value outside the matrix may be anything. */
    const int32_t repeated[] = {first, first, first + 1, first + 1};
    OK(kw_solver_set_csr(solver, rows, entries, starts, repeated, values, 0));
    OK(kw_solver_set_values(solver, entries, doubled));
    OK(kw_solver_multiply(solver, rows, x, b));
    REQUIRE(!rows || (x[0] == 60 && x[1] == 80));
    const int64_t offsets[] = {1, 0};
    const double bands[] = {5, LAST(NAN, 0), 7, 9};
    OK(kw_solver_set_bands(solver, rows, 2, offsets, values));
    OK(kw_solver_set_values(solver, entries, bands));
    OK(kw_solver_multiply(solver, rows, x, b));
    REQUIRE(!rows || (x[0] == 82 && x[1] == 72));
    OK(kw_solver_set_bands(solver, rows, 1, &middle, values));
    OK(kw_solver_multiply(solver, rows, x, b));
    REQUIRE(!rows || (x[0] == 6 && x[1] == 32));

    /* The second row of each block is in other units. */
    const double units[] = {1, 4, 2e-20, 3e-20}, tiny[] = {6, 8e-20};
    OK(kw_solver_set_csr(solver, rows, entries, starts, columns, units, 0));
    OK(kw_solver_set_preconditioner(solver, "none", 0));
    x[0] = x[1] = 0;
    OK(kw_solver_solve(solver, rows, x, tiny));
    REQUIRE(!rows || fabs(x[0] - 1) + fabs(x[1] - 2) < 1e-7);

    /* The block [1 -1; -1 1] is singular, and b is (-1, 1) plus 7. */
    const double singular[] = {-1, 1, -1, 1};
    OK(kw_solver_set_null_space(solver, "constant"));
    REFUSED(kw_solver_solve(solver, rows, x, b), "do not add up to 0");
    OK(kw_solver_set_csr(solver, rows, entries, starts, columns, singular, 0));
    x[0] = x[1] = 0;
    OK(kw_solver_solve(solver, rows, x, b));
    REQUIRE(!rows || fabs(x[0] + 0.5) + fabs(x[1] - 0.5) < 1e-7);
    OK(kw_solver_set_null_space(solver, "none"));
    REQUIRE(kw_solver_solve(solver, rows, x, b) == KW_UNCONVERGED && strstr(kw_error(), "kw_solver_set_null_space"));

    OK(kw_solver_set_limits(solver, 1e-8, 0, 0));
    REQUIRE(kw_solver_solve(solver, rows, x, b) == KW_UNCONVERGED && strstr(kw_error(), "max-iterations"));
    OK(kw_solver_result(solver, &ending, NULL, NULL));
    REQUIRE(ending == KW_ENDING_MAX_ITERATIONS);

    OK(kw_solver_destroy(solver));
    REFUSED(kw_solver_destroy(solver), "destroyed");
    OK(kw_solver_destroy(NULL));
    OK(kw_world_destroy(world));
    REFUSED(kw_solver_create(&solver, world, rows), "destroyed");

    OK(kw_world_create_on(&world, comm, NULL));
    MPI_Finalize();
    REFUSED(kw_world_destroy(world), "before MPI_Finalize");
    puts("checked");
}
