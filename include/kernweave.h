/* kernweave for C and C++. Generated from host/capi by scripts/update-api; do not edit.
 *
 * All ranks call each function together, unless it says otherwise, and on the thread that made the
 * world. Each but kw_error returns KW_OK or one of the three codes after it, and a bad argument on
 * one rank is an error on all. Arrays may be in host or device memory; the library asks the driver.
 * It keeps no pointer after a call, and all its work is done when a call returns. */

#ifndef KERNWEAVE_H
#define KERNWEAVE_H

#include <stdint.h>

// The call succeeded.
#define KW_OK 0

// A solve ended without converging. x holds its last iterate if the iterations ran out, and
// otherwise its best.
#define KW_UNCONVERGED 1

// An argument makes no sense, or the problem does not fit into memory.
#define KW_BAD_INPUT 2

// A device, a rank or the library failed. The world cannot be used further.
#define KW_FAILED 3

// Why a solve ended.
typedef enum kw_ending {
    // The residual, recomputed from x, meets the tolerance, and is small at each row's scale.
    KW_ENDING_CONVERGED = 0,
    // No iterations are left.
    KW_ENDING_MAX_ITERATIONS = 1,
    // The method would divide by zero, and restarts did not help.
    KW_ENDING_BREAKDOWN = 2,
    // The residual has grown past all use.
    KW_ENDING_DIVERGED = 3,
    // The true residual no longer falls.
    KW_ENDING_STAGNATED = 4,
    // The method needs a definite system and preconditioner, and one of them is not.
    KW_ENDING_INDEFINITE = 5,
    // A NaN or an infinity came up.
    KW_ENDING_NOT_FINITE = 6,
} kw_ending;

// A sparse system in double precision, with its method and preconditioner.
typedef struct kw_solver kw_solver;

// The devices and ranks of a job.
typedef struct kw_world kw_world;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Has a function stand for A, until a call with NULL. The solver's matrix, if it has one, then only
// makes the preconditioner.
//
// `apply` gets the `context`, sets this rank's `rows` values of y = A x, and returns 0; any other
// number ends the call with KW_BAD_INPUT. All ranks call it together, so it may use MPI, but not this
// library. Its vectors lie where the result of kw_solver_solve or kw_solver_multiply does: on the
// host, or on that GPU, where its work must be done or on the default stream when it returns.
int kw_solver_set_operator(struct kw_solver *solver,
                           int (*apply)(void *context, int64_t rows, double *y, const double *x),
                           void *context);

// What went wrong in this thread's latest call that failed. The text lasts until the next such call.
const char *kw_error(void);

// Chooses "none", "jacobi", "block-jacobi" with `size` rows a block, "chebyshev" of degree `size`,
// or "amg" with `size` unknowns a node. A size of 0 stands for 4, and for "amg" for 1. The next
// solve sets it up, and again after each new matrix. After kw_solver_set_values, "amg" keeps its
// coarsening.
int kw_solver_set_preconditioner(struct kw_solver *solver, const char *name, int size);

// Gives "amg" the rigid motions of an elastic body. Each of this rank's `nodes` has `dims` adjacent
// rows, and as many adjacent `coordinates`: 2 or 3.
int kw_solver_set_coordinates(struct kw_solver *solver,
                              int64_t nodes,
                              int dims,
                              const double *coordinates);

// Gives "amg" up to 6 `vectors` that A maps to nearly 0, in the place of any coordinates.
// `values[k * rows + i]` is this rank's value i of vector k. With none it takes the constants.
int kw_solver_set_near_null_space(struct kw_solver *solver,
                                  int64_t rows,
                                  int64_t vectors,
                                  const double *values);

// Has the solver use the preconditioner that an `other` one makes from its own matrix, until the next
// kw_solver_set_preconditioner. That matrix may be simpler, or stay while this one changes. Both
// solvers have the same rows on each rank.
int kw_solver_use_preconditioner_of(struct kw_solver *solver,
                                    struct kw_solver *other);

// Makes a solver of which this rank owns `rows` rows, or none. They follow those of the ranks
// before it. It starts with BiCGSTAB, no preconditioner, rtol 1e-8, atol 0 and 20000 iterations.
int kw_solver_create(struct kw_solver **solver, struct kw_world *world, int64_t rows);

// Copies this rank's rows of the matrix from compressed sparse rows.
//
// `starts` has `rows` + 1 items and begins at `base`, which is 0 or 1. `columns` and `values` have
// `entries` items. Columns are global and count from `base`; they may come in any order, and
// entries in one place are added. A later call replaces the matrix, unless it fails.
int kw_solver_set_csr(struct kw_solver *solver,
                      int64_t rows,
                      int64_t entries,
                      const int32_t *starts,
                      const int32_t *columns,
                      const double *values,
                      int base);

// The same with indices of 64 bits.
int kw_solver_set_csr64(struct kw_solver *solver,
                        int64_t rows,
                        int64_t entries,
                        const int64_t *starts,
                        const int64_t *columns,
                        const double *values,
                        int base);

// Copies this rank's rows of the matrix from `bands` diagonals.
//
// `values[k * rows + i]` is the entry of this rank's row i whose column minus row is `offsets[k]`.
// Values that fall outside the matrix are ignored. A later call replaces the matrix, unless it fails.
int kw_solver_set_bands(struct kw_solver *solver,
                        int64_t rows,
                        int64_t bands,
                        const int64_t *offsets,
                        const double *values);

// Gives the matrix new values, as many and in the same order as its latest kw_solver_set_csr or
// kw_solver_set_bands had. Those in a GPU's memory stay on that GPU. If it fails, the old ones stand.
int kw_solver_set_values(struct kw_solver *solver,
                         int64_t entries,
                         const double *values);

// Chooses "bicgstab", "cg", "gmres" or "fgmres". `restart` is for GMRES, where 0 stands for 30.
int kw_solver_set_method(struct kw_solver *solver, const char *name, int restart);

// Has each solve call `monitor` with the `context`, the iteration and its relative residual: at the
// start, every `every` iterations, and at each restart and the end. It must not call the library.
// A rank that wants none gives NULL.
int kw_solver_set_monitor(struct kw_solver *solver,
                          int64_t every,
                          void (*monitor)(void *context, int64_t iteration, double residual),
                          void *context);

// Says what A maps to 0: "none", or "constant" as with periodic or Neumann walls on all sides. A
// solve then takes out of b the constant that makes the system solvable, and gives x a mean of 0.
int kw_solver_set_null_space(struct kw_solver *solver, const char *name);

// A solve converges once |b - Ax| <= max(rtol |b|, atol) and the residual is small at each row's
// own scale too. It ends after `max_iterations`. `rtol` is less than 1.
int kw_solver_set_limits(struct kw_solver *solver,
                         double rtol,
                         double atol,
                         int64_t max_iterations);

// Solves A x = b, starting from the x given. Each has this rank's `rows` values.
int kw_solver_solve(struct kw_solver *solver, int64_t rows, double *x, const double *b);

// Sets y = A x. Each has this rank's `rows` values.
int kw_solver_multiply(struct kw_solver *solver, int64_t rows, double *y, const double *x);

// Tells how the latest solve ended, and its |b - Ax| / |b| recomputed from x. Any of the three may
// be NULL. This rank alone calls it.
int kw_solver_result(struct kw_solver *solver,
                     enum kw_ending *ending,
                     int64_t *iterations,
                     double *relative_residual);

// Frees a solver. Call it before MPI_Finalize. NULL is ignored.
int kw_solver_destroy(struct kw_solver *solver);

// Joins the ranks that mpirun or srun started, or runs alone without them.
//
// `devices` names this rank's shards, such as "gpu0" or "cpu". With NULL or "" they come from
// KERNWEAVE_DEVICES, or else the ranks of a node share out its GPUs.
int kw_world_create(struct kw_world **world, const char *devices);

// The same on a communicator of the program. C passes `MPI_Comm_c2f(comm)`.
//
// The library works on duplicates, and neither initialises nor finalises MPI.
int kw_world_create_on(struct kw_world **world, int communicator, const char *devices);

// Waits for the work on a `cudaStream_t` or `CUstream`. This rank alone calls it.
//
// Every call that takes device memory waits for the default stream. Call this first if a
// non-blocking or per-thread stream fills the memory.
int kw_world_wait_for_stream(struct kw_world *world, void *stream);

// Ends a world once its solvers are destroyed too. Call it before MPI_Finalize. NULL is ignored.
int kw_world_destroy(struct kw_world *world);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* KERNWEAVE_H */
