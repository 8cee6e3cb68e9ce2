! kernweave for Fortran 2008. Compile this file with the program, and link with -lkernweave.
!
! The routines are those of kernweave.h, which describes them, with sizes taken from the arrays.
! Each has an optional `status`, as `allocate` has `stat`: without it, any result but KW_OK prints
! kw_error() and stops the program.
module kernweave
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private

  integer, parameter, public :: KW_OK = 0, KW_UNCONVERGED = 1, KW_BAD_INPUT = 2, KW_FAILED = 3
  integer, parameter, public :: KW_ENDING_CONVERGED = 0, KW_ENDING_MAX_ITERATIONS = 1, &
    KW_ENDING_BREAKDOWN = 2, KW_ENDING_DIVERGED = 3, KW_ENDING_STAGNATED = 4, &
    KW_ENDING_INDEFINITE = 5, KW_ENDING_NOT_FINITE = 6

  ! `handle` is the pointer that C and Rust functions take by value.
  type, public :: kw_world
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, public :: kw_solver
    type(c_ptr) :: handle = c_null_ptr
  end type

  public :: kw_error, kw_check, kw_world_create, kw_world_wait_for_stream, kw_world_destroy
  public :: kw_solver_create, kw_solver_set_csr, kw_solver_set_bands, kw_solver_set_values
  public :: kw_solver_set_method, kw_solver_set_monitor, kw_monitor
  public :: kw_solver_set_operator, kw_operator
  public :: kw_solver_set_coordinates, kw_solver_set_near_null_space, kw_solver_use_preconditioner_of
  public :: kw_solver_set_preconditioner, kw_solver_set_null_space, kw_solver_set_limits
  public :: kw_solver_solve, kw_solver_multiply, kw_solver_result, kw_solver_destroy

  interface kw_solver_set_csr
    module procedure set_csr32, set_csr64
  end interface

  interface kw_solver_set_values
    module procedure set_values_of_rows, set_values_of_bands
  end interface

  abstract interface
    subroutine kw_monitor(context, iteration, residual) bind(c)
      import
      type(c_ptr), value :: context
      integer(c_int64_t), value :: iteration
      real(c_double), value :: residual
    end subroutine
    integer(c_int) function kw_operator(context, rows, y, x) bind(c)
      import
      type(c_ptr), value :: context
      integer(c_int64_t), value :: rows
      real(c_double), intent(out) :: y(rows)
      real(c_double), intent(in) :: x(rows)
    end function
  end interface

  interface
    type(c_ptr) function c_error() bind(c, name='kw_error')
      import
    end function
    integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function
    integer(c_int) function c_world_create(world, devices) bind(c, name='kw_world_create')
      import
      type(c_ptr), intent(out) :: world
      character(kind=c_char), intent(in) :: devices(*)
    end function
    integer(c_int) function c_world_create_on(world, comm, devices) bind(c, name='kw_world_create_on')
      import
      type(c_ptr), intent(out) :: world
      integer(c_int), value :: comm
      character(kind=c_char), intent(in) :: devices(*)
    end function
    integer(c_int) function c_wait_for_stream(world, stream) bind(c, name='kw_world_wait_for_stream')
      import
      type(c_ptr), value :: world, stream
    end function
    integer(c_int) function c_world_destroy(world) bind(c, name='kw_world_destroy')
      import
      type(c_ptr), value :: world
    end function
    integer(c_int) function c_solver_create(solver, world, rows) bind(c, name='kw_solver_create')
      import
      type(c_ptr), intent(out) :: solver
      type(c_ptr), value :: world
      integer(c_int64_t), value :: rows
    end function
    integer(c_int) function c_set_csr(solver, rows, entries, starts, columns, values, base) &
        bind(c, name='kw_solver_set_csr')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows, entries
      integer(c_int32_t), intent(in) :: starts(*), columns(*)
      real(c_double), intent(in) :: values(*)
      integer(c_int), value :: base
    end function
    integer(c_int) function c_set_csr64(solver, rows, entries, starts, columns, values, base) &
        bind(c, name='kw_solver_set_csr64')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows, entries
      integer(c_int64_t), intent(in) :: starts(*), columns(*)
      real(c_double), intent(in) :: values(*)
      integer(c_int), value :: base
    end function
    integer(c_int) function c_set_bands(solver, rows, bands, offsets, values) &
        bind(c, name='kw_solver_set_bands')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows, bands
      integer(c_int64_t), intent(in) :: offsets(*)
      real(c_double), intent(in) :: values(*)
    end function
    integer(c_int) function c_set_values(solver, entries, values) bind(c, name='kw_solver_set_values')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: entries
      real(c_double), intent(in) :: values(*)
    end function
    integer(c_int) function c_set_method(solver, name, restart) bind(c, name='kw_solver_set_method')
      import
      type(c_ptr), value :: solver
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: restart
    end function
    integer(c_int) function c_set_preconditioner(solver, name, size) &
        bind(c, name='kw_solver_set_preconditioner')
      import
      type(c_ptr), value :: solver
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: size
    end function
    integer(c_int) function c_set_coordinates(solver, nodes, dims, coordinates) &
        bind(c, name='kw_solver_set_coordinates')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: nodes
      integer(c_int), value :: dims
      real(c_double), intent(in) :: coordinates(*)
    end function
    integer(c_int) function c_set_near_null_space(solver, rows, vectors, values) &
        bind(c, name='kw_solver_set_near_null_space')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows, vectors
      real(c_double), intent(in) :: values(*)
    end function
    integer(c_int) function c_use_preconditioner_of(solver, other) &
        bind(c, name='kw_solver_use_preconditioner_of')
      import
      type(c_ptr), value :: solver, other
    end function
    integer(c_int) function c_set_monitor(solver, every, monitor, context) &
        bind(c, name='kw_solver_set_monitor')
      import
      type(c_ptr), value :: solver, context
      integer(c_int64_t), value :: every
      type(c_funptr), value :: monitor
    end function
    integer(c_int) function c_set_operator(solver, apply, context) bind(c, name='kw_solver_set_operator')
      import
      type(c_ptr), value :: solver, context
      type(c_funptr), value :: apply
    end function
    integer(c_int) function c_set_null_space(solver, name) bind(c, name='kw_solver_set_null_space')
      import
      type(c_ptr), value :: solver
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_set_limits(solver, rtol, atol, max_iterations) &
        bind(c, name='kw_solver_set_limits')
      import
      type(c_ptr), value :: solver
      real(c_double), value :: rtol, atol
      integer(c_int64_t), value :: max_iterations
    end function
    integer(c_int) function c_solve(solver, rows, x, b) bind(c, name='kw_solver_solve')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows
      real(c_double), intent(inout) :: x(*)
      real(c_double), intent(in) :: b(*)
    end function
    integer(c_int) function c_multiply(solver, rows, y, x) bind(c, name='kw_solver_multiply')
      import
      type(c_ptr), value :: solver
      integer(c_int64_t), value :: rows
      real(c_double), intent(inout) :: y(*)
      real(c_double), intent(in) :: x(*)
    end function
    integer(c_int) function c_result(solver, ending, iterations, relative_residual) &
        bind(c, name='kw_solver_result')
      import
      type(c_ptr), value :: solver
      integer(c_int), intent(inout) :: ending
      integer(c_int64_t), intent(inout) :: iterations
      real(c_double), intent(inout) :: relative_residual
    end function
    integer(c_int) function c_solver_destroy(solver) bind(c, name='kw_solver_destroy')
      import
      type(c_ptr), value :: solver
    end function
  end interface

contains

  ! What went wrong in the latest call that failed.
  function kw_error() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_error(), letters, [c_strlen(c_error())])
    allocate (character(size(letters)) :: text)
    text = transfer(letters, text)
  end function

  ! Treats the result of a C or Rust function as the routines here treat their own.
  subroutine kw_check(code, status)
    integer(c_int), intent(in) :: code
    integer, intent(out), optional :: status
    if (present(status)) then
      status = code
    else if (code /= KW_OK) then
      write (error_unit, '(2a)') 'kernweave: ', kw_error()
      flush (error_unit)
      if (code == KW_UNCONVERGED) error stop 1
      if (code == KW_BAD_INPUT) error stop 2
      error stop 3
    end if
  end subroutine

  ! `comm` is the program's communicator; with mpi_f08, pass comm%MPI_VAL.
  subroutine kw_world_create(world, comm, devices, status)
    type(kw_world), intent(out) :: world
    integer, intent(in), optional :: comm
    character(*), intent(in), optional :: devices
    integer, intent(out), optional :: status
    character(:), allocatable :: list
    list = c_null_char
    if (present(devices)) list = devices//c_null_char
    if (present(comm)) then
      call kw_check(c_world_create_on(world%handle, int(comm, c_int), list), status)
    else
      call kw_check(c_world_create(world%handle, list), status)
    end if
  end subroutine

  subroutine kw_world_wait_for_stream(world, stream, status)
    type(kw_world), intent(in) :: world
    integer(c_intptr_t), intent(in) :: stream
    integer, intent(out), optional :: status
    call kw_check(c_wait_for_stream(world%handle, transfer(stream, c_null_ptr)), status)
  end subroutine

  subroutine kw_world_destroy(world, status)
    type(kw_world), intent(inout) :: world
    integer, intent(out), optional :: status
    call kw_check(c_world_destroy(world%handle), status)
    world%handle = c_null_ptr
  end subroutine

  subroutine kw_solver_create(solver, world, rows, status)
    type(kw_solver), intent(out) :: solver
    type(kw_world), intent(in) :: world
    integer, intent(in) :: rows
    integer, intent(out), optional :: status
    call kw_check(c_solver_create(solver%handle, world%handle, int(rows, c_int64_t)), status)
  end subroutine

  ! Indices count from 1 unless `base` is 0.
  subroutine set_csr32(solver, starts, columns, values, base, status)
    type(kw_solver), intent(in) :: solver
    integer(c_int32_t), intent(in), contiguous :: starts(:), columns(:)
    real(c_double), intent(in), contiguous :: values(:)
    integer, intent(in), optional :: base
    integer, intent(out), optional :: status
    call kw_check(c_set_csr(solver%handle, size(starts, kind=c_int64_t) - 1, &
      min(size(columns, kind=c_int64_t), size(values, kind=c_int64_t)), &
      starts, columns, values, or_default(base, 1)), status)
  end subroutine

  subroutine set_csr64(solver, starts, columns, values, base, status)
    type(kw_solver), intent(in) :: solver
    integer(c_int64_t), intent(in), contiguous :: starts(:), columns(:)
    real(c_double), intent(in), contiguous :: values(:)
    integer, intent(in), optional :: base
    integer, intent(out), optional :: status
    call kw_check(c_set_csr64(solver%handle, size(starts, kind=c_int64_t) - 1, &
      min(size(columns, kind=c_int64_t), size(values, kind=c_int64_t)), &
      starts, columns, values, or_default(base, 1)), status)
  end subroutine

  ! values(i, k) lies in this rank's row i, offsets(k) columns right of the diagonal.
  subroutine kw_solver_set_bands(solver, offsets, values, status)
    type(kw_solver), intent(in) :: solver
    integer, intent(in) :: offsets(:)
    real(c_double), intent(in), contiguous :: values(:, :)
    integer, intent(out), optional :: status
    call kw_check(c_set_bands(solver%handle, size(values, 1, c_int64_t), &
      common_size(size(offsets), size(values, 2)), int(offsets, c_int64_t), values), status)
  end subroutine

  subroutine set_values_of_rows(solver, values, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(in), contiguous :: values(:)
    integer, intent(out), optional :: status
    call kw_check(c_set_values(solver%handle, size(values, kind=c_int64_t), values), status)
  end subroutine

  subroutine set_values_of_bands(solver, values, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(in), contiguous :: values(:, :)
    integer, intent(out), optional :: status
    call kw_check(c_set_values(solver%handle, size(values, kind=c_int64_t), values), status)
  end subroutine

  subroutine kw_solver_set_method(solver, name, restart, status)
    type(kw_solver), intent(in) :: solver
    character(*), intent(in) :: name
    integer, intent(in), optional :: restart
    integer, intent(out), optional :: status
    call kw_check(c_set_method(solver%handle, name//c_null_char, or_default(restart, 0)), status)
  end subroutine

  subroutine kw_solver_set_preconditioner(solver, name, size, status)
    type(kw_solver), intent(in) :: solver
    character(*), intent(in) :: name
    integer, intent(in), optional :: size
    integer, intent(out), optional :: status
    call kw_check(c_set_preconditioner(solver%handle, name//c_null_char, or_default(size, 0)), status)
  end subroutine

  ! coordinates(:, i) are those of this rank's node i.
  subroutine kw_solver_set_coordinates(solver, coordinates, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(in), contiguous :: coordinates(:, :)
    integer, intent(out), optional :: status
    call kw_check(c_set_coordinates(solver%handle, size(coordinates, 2, c_int64_t), &
      size(coordinates, 1, c_int), coordinates), status)
  end subroutine

  ! vectors(:, k) is this rank's part of vector k.
  subroutine kw_solver_set_near_null_space(solver, vectors, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(in), contiguous :: vectors(:, :)
    integer, intent(out), optional :: status
    call kw_check(c_set_near_null_space(solver%handle, size(vectors, 1, c_int64_t), &
      size(vectors, 2, c_int64_t), vectors), status)
  end subroutine

  subroutine kw_solver_use_preconditioner_of(solver, other, status)
    type(kw_solver), intent(in) :: solver, other
    integer, intent(out), optional :: status
    call kw_check(c_use_preconditioner_of(solver%handle, other%handle), status)
  end subroutine

  subroutine kw_solver_set_monitor(solver, every, monitor, context, status)
    type(kw_solver), intent(in) :: solver
    integer, intent(in) :: every
    procedure(kw_monitor), optional :: monitor
    type(c_ptr), intent(in), optional :: context
    integer, intent(out), optional :: status
    type(c_funptr) :: look
    type(c_ptr) :: given
    look = c_null_funptr
    given = c_null_ptr
    if (present(monitor)) look = c_funloc(monitor)
    if (present(context)) given = context
    call kw_check(c_set_monitor(solver%handle, int(every, c_int64_t), look, given), status)
  end subroutine

  subroutine kw_solver_set_operator(solver, apply, context, status)
    type(kw_solver), intent(in) :: solver
    procedure(kw_operator), optional :: apply
    type(c_ptr), intent(in), optional :: context
    integer, intent(out), optional :: status
    type(c_funptr) :: address
    type(c_ptr) :: given
    address = c_null_funptr
    given = c_null_ptr
    if (present(apply)) address = c_funloc(apply)
    if (present(context)) given = context
    call kw_check(c_set_operator(solver%handle, address, given), status)
  end subroutine

  subroutine kw_solver_set_null_space(solver, name, status)
    type(kw_solver), intent(in) :: solver
    character(*), intent(in) :: name
    integer, intent(out), optional :: status
    call kw_check(c_set_null_space(solver%handle, name//c_null_char), status)
  end subroutine

  subroutine kw_solver_set_limits(solver, rtol, atol, max_iterations, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(in) :: rtol, atol
    integer, intent(in) :: max_iterations
    integer, intent(out), optional :: status
    call kw_check(c_set_limits(solver%handle, rtol, atol, int(max_iterations, c_int64_t)), status)
  end subroutine

  subroutine kw_solver_solve(solver, x, b, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(inout), contiguous :: x(:)
    real(c_double), intent(in), contiguous :: b(:)
    integer, intent(out), optional :: status
    call kw_check(c_solve(solver%handle, common_size(size(x), size(b)), x, b), status)
  end subroutine

  subroutine kw_solver_multiply(solver, y, x, status)
    type(kw_solver), intent(in) :: solver
    real(c_double), intent(inout), contiguous :: y(:)
    real(c_double), intent(in), contiguous :: x(:)
    integer, intent(out), optional :: status
    call kw_check(c_multiply(solver%handle, common_size(size(y), size(x)), y, x), status)
  end subroutine

  subroutine kw_solver_result(solver, ending, iterations, relative_residual, status)
    type(kw_solver), intent(in) :: solver
    integer, intent(out), optional :: ending, iterations, status
    real(c_double), intent(out), optional :: relative_residual
    integer(c_int) :: why
    integer(c_int64_t) :: count
    real(c_double) :: residual
    why = -1
    count = -1
    residual = -1
    call kw_check(c_result(solver%handle, why, count, residual), status)
    if (present(ending)) ending = why
    if (present(iterations)) iterations = int(count)
    if (present(relative_residual)) relative_residual = residual
  end subroutine

  subroutine kw_solver_destroy(solver, status)
    type(kw_solver), intent(inout) :: solver
    integer, intent(out), optional :: status
    call kw_check(c_solver_destroy(solver%handle), status)
    solver%handle = c_null_ptr
  end subroutine

  integer(c_int) function or_default(given, default)
    integer, intent(in), optional :: given
    integer, intent(in) :: default
    or_default = int(default, c_int)
    if (present(given)) or_default = int(given, c_int)
  end function

  ! Sizes that differ become -1, which the library refuses on all ranks together.
  integer(c_int64_t) function common_size(one, other)
    integer, intent(in) :: one, other
    common_size = merge(one, -1, one == other)
  end function
end module
