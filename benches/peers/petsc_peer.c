// Times PETSc's BiCGSTAB and CG on the CPU, without a preconditioner.
// Build: mpicc -O3 petsc_peer.c $(pkg-config --cflags --libs PETSc) -o petsc_peer
// Usage: mpirun petsc_peer f64|f32 "bicgstab hepta:N" "cg poisson:N" ...
// Those time one iteration. "first solve hepta:N by bicgstab" times a whole solve with the making of
// its solver and x, and "next solve poisson:N by cg" one by a solver that has solved before.
// The precision must be the one that PETSc was configured with.
#include <petscksp.h>

#include "hepta.h"

_Static_assert(sizeof(PetscInt) == sizeof(int), "this needs a PETSc with 32-bit indices");

// In f32, BiCGSTAB's rho is rounding noise after some 20 iterations, and may hit zero.
enum { ITERATIONS = sizeof(PetscReal) == 4 ? 10 : 30, RUNS = 5 };
static const char *const PRECISION = sizeof(PetscReal) == 8 ? "f64" : "f32";

// Like hepta_rows, for the seven-point Laplacian on side³ points and b = A·1.
static void poisson_rows(int side, int first, int end, int *starts, int *columns, double *values,
                         double *b) {
  const int offsets[7] = {-side * side, -side, -1, 0, 1, side, side * side};
  int place = starts[0] = 0;
  for (int row = first; row < end; row++) {
    b[row - first] = 0;
    for (int d = 0; d < 7; d++) {
      int offset = offsets[d];
      if (offset && row / abs(offset) % side == (offset < 0 ? 0 : side - 1)) continue;
      columns[place] = row + offset;
      b[row - first] += values[place++] = offset ? -1 : 6;
    }
    starts[row - first + 1] = place;
  }
}

typedef void Rows(int size, int first, int end, int *starts, int *columns, double *values, double *b);

static PetscErrorCode assemble(Rows *rows, int size, int n, Mat *a, Vec *b) {
  int local = PETSC_DECIDE, end, *starts, *columns;
  double *values, *rhs;
  PetscScalar *entries, *own;
  PetscCall(PetscSplitOwnership(PETSC_COMM_WORLD, &local, &n));
  PetscCallMPI(MPI_Scan(&local, &end, 1, MPI_INT, MPI_SUM, PETSC_COMM_WORLD));
  PetscCall(PetscMalloc5(local + 1, &starts, 7 * local, &columns, 7 * local, &values, 7 * local,
                         &entries, local, &rhs));
  rows(size, end - local, end, starts, columns, values, rhs);
  for (int k = 0; k < starts[local]; k++) entries[k] = values[k];
  PetscCall(MatCreateMPIAIJWithArrays(PETSC_COMM_WORLD, local, local, n, n, starts, columns, entries, a));
  PetscCall(MatCreateVecs(*a, NULL, b));
  PetscCall(VecGetArray(*b, &own));
  for (int i = 0; i < local; i++) own[i] = rhs[i];
  PetscCall(VecRestoreArray(*b, &own));
  return PetscFree5(starts, columns, values, entries, rhs);
}

typedef struct {
  Mat a;
  Vec b;
  int is_cg;
  // Room for the true residual. With it a solve does what kernweave's does: it computes b - Ax of
  // the x that it is given, and of the one that it returns. Without it, it does neither.
  Vec residual;
} System;

// A solver, and an x of zeros.
static PetscErrorCode set_up(System system, KSP *ksp, Vec *x) {
  PC pc;
  PetscCall(VecDuplicate(system.b, x));
  PetscCall(KSPCreate(PETSC_COMM_WORLD, ksp));
  PetscCall(KSPSetOperators(*ksp, system.a, system.a));
  PetscCall(KSPSetType(*ksp, system.is_cg ? KSPCG : KSPBCGS));
  // Without a preconditioner this is the residual's norm, and saves CG a reduction.
  if (system.is_cg) PetscCall(KSPSetNormType(*ksp, KSP_NORM_NATURAL));
  PetscCall(KSPSetInitialGuessNonzero(*ksp, system.residual ? PETSC_TRUE : PETSC_FALSE));
  PetscCall(KSPGetPC(*ksp, &pc));
  PetscCall(PCSetType(pc, PCNONE));
  return KSPSetFromOptions(*ksp);
}

// Seconds for a solve of exactly `count` iterations from x = 0. If there is no solver yet, they
// include making it and x.
static PetscErrorCode time_solve(System system, KSP *ksp, Vec *x, int count, PetscReal *seconds) {
  PetscInt done;
  PetscReal norm;
  if (*ksp) PetscCall(VecSet(*x, 0));
  PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
  double start = MPI_Wtime();
  if (!*ksp) PetscCall(set_up(system, ksp, x));
  PetscCall(KSPSetTolerances(*ksp, 0, 0, PETSC_MAX_REAL, count));
  PetscCall(KSPSolve(*ksp, system.b, *x));
  if (system.residual) {
    PetscCall(MatResidual(system.a, system.b, *x, system.residual));
    PetscCall(VecNorm(system.residual, NORM_2, &norm));
  } else {
    PetscCall(KSPGetResidualNorm(*ksp, &norm));
  }
  *seconds = MPI_Wtime() - start;
  PetscCall(KSPGetIterationNumber(*ksp, &done));
  PetscCheck(done == count && !PetscIsInfOrNanReal(norm), PETSC_COMM_WORLD, PETSC_ERR_NOT_CONVERGED,
             "the solve broke down after %d of %d iterations", done, count);
  return 0;
}

static PetscErrorCode tear_down(KSP *ksp, Vec *x) {
  PetscCall(KSPDestroy(ksp));
  return VecDestroy(x);
}

// The median of several solves, after two that do not count.
static PetscErrorCode time_solves(System system, int is_first, int count, PetscReal *seconds) {
  KSP ksp = NULL;
  Vec x = NULL;
  PetscReal samples[2 + RUNS];
  for (int run = 0; run < 2 + RUNS; run++) {
    if (is_first) PetscCall(tear_down(&ksp, &x));
    PetscCall(time_solve(system, &ksp, &x, count, &samples[run]));
  }
  PetscCall(PetscSortReal(RUNS, samples + 2));
  *seconds = samples[2 + RUNS / 2];
  return tear_down(&ksp, &x);
}

static PetscErrorCode print(const char *peer, const char *name, PetscReal seconds) {
  return PetscPrintf(PETSC_COMM_WORLD,
                     "{\"peer\":\"%s\",\"case\":\"%s\",\"precision\":\"%s\",\"microseconds\":%.3f}\n",
                     peer, name, PRECISION, 1e6 * seconds);
}

// The difference of two solves leaves out the work before the first iteration.
static PetscErrorCode time_iteration(System system, const char *name) {
  PetscReal brief, full;
  PetscCall(time_solves(system, 0, 1, &brief));
  PetscCall(time_solves(system, 0, 1 + ITERATIONS, &full));
  return print("petsc", name, (full - brief) / ITERATIONS);
}

static PetscErrorCode time_whole_solve(System system, const char *name, int is_first) {
  PetscReal checked, unchecked;
  PetscCall(time_solves(system, is_first, ITERATIONS, &unchecked));
  PetscCall(VecDuplicate(system.b, &system.residual));
  PetscCall(time_solves(system, is_first, ITERATIONS, &checked));
  PetscCall(VecDestroy(&system.residual));
  PetscCall(print("petsc", name, checked));
  return print("petsc-unchecked", name, unchecked);
}

// Whether `text` is all of `format`, which has a %d for the size and ends with %n.
static int matches(const char *text, const char *format, int *size) {
  int length = 0;
  return sscanf(text, format, size, &length) == 1 && length > 0 && !text[length];
}

static PetscErrorCode time_case(const char *name) {
  System system = {0};
  int size = 0;
  int is_first = !strncmp(name, "first ", 6);
  int is_whole = is_first || !strncmp(name, "next ", 5);
  int is_hepta = matches(name, is_whole ? "%*s solve hepta:%d by bicgstab%n" : "bicgstab hepta:%d%n", &size);
  system.is_cg = matches(name, is_whole ? "%*s solve poisson:%d by cg%n" : "cg poisson:%d%n", &size);
  double rows = is_hepta ? size : system.is_cg ? 1.0 * size * size * size : 0;
  PetscCheck(rows > 1 && rows <= PETSC_MAX_INT / 7, PETSC_COMM_WORLD, PETSC_ERR_ARG_WRONG,
             "%s: unknown case, or a size out of range", name);
  PetscCall(assemble(is_hepta ? hepta_rows : poisson_rows, size, (int)rows, &system.a, &system.b));
  PetscCall(is_whole ? time_whole_solve(system, name, is_first) : time_iteration(system, name));
  PetscCall(MatDestroy(&system.a));
  return VecDestroy(&system.b);
}

int main(int argc, char **argv) {
  if (argc < 3 || strcmp(argv[1], PRECISION)) {
    fprintf(stderr, "usage: %s %s CASE...  (this PETSc has no other precision)\n", argv[0], PRECISION);
    return 2;
  }
  PetscCall(PetscInitialize(NULL, NULL, NULL, NULL));
  for (int i = 2; i < argc; i++) PetscCall(time_case(argv[i]));
  return PetscFinalize();
}
