! The module's routines that the examples leave out, without MPI, and with floating-point traps on.
module watching
  use, intrinsic :: iso_c_binding
  implicit none
contains
  subroutine keep_latest(context, iteration, residual) bind(c)
    type(c_ptr), value :: context
    integer(c_int64_t), value :: iteration
    real(c_double), value :: residual
    real(c_double), pointer :: latest(:)
    call c_f_pointer(context, latest, [2])
    latest = [real(iteration, c_double), residual]
  end subroutine

  integer(c_int) function twice(context, rows, y, x) bind(c)
    type(c_ptr), value :: context
    integer(c_int64_t), value :: rows
    real(c_double), intent(out) :: y(rows)
    real(c_double), intent(in) :: x(rows)
    y = 2*x
    twice = merge(1, 0, c_associated(context))
  end function
end module

program statuses
  use, intrinsic :: iso_fortran_env, only: dp => real64, int64
  use, intrinsic :: ieee_exceptions, only: ieee_get_halting_mode, ieee_overflow
  use kernweave
  use watching
  implicit none

  type(kw_world) :: world
  type(kw_solver) :: solver, other
  real(dp), target :: latest(2) = -1
  real(dp) :: x(2), strided(4)
  integer :: status, ending
  logical :: halts
  character(12) :: padded = 'jacobi'

  call kw_world_create(world, devices='cpu')
  call kw_solver_create(solver, world, 2)
  call kw_solver_set_bands(solver, [0, 1], reshape([2, 4, 1, 0]*1.0_dp, [2, 2]))
  call kw_solver_set_preconditioner(solver, padded)
  call kw_solver_set_method(solver, 'gmres', restart=5)
  call kw_solver_set_limits(solver, 1e-12_dp, 0.0_dp, 10)
  strided = 0
  call kw_solver_solve(solver, strided(::2), [4.0_dp, 8.0_dp])
  if (any(abs(strided - [1, 0, 2, 0]) > 1e-10_dp)) error stop 'bands'
  call kw_solver_set_values(solver, reshape([1, 2, 3, 0]*1.0_dp, [2, 2]))
  call kw_solver_multiply(solver, x, [1.0_dp, 10.0_dp])
  if (any(abs(x - [31, 20]) > 0)) error stop 'new bands'

  x = 0
  call kw_solver_solve(solver, x, [1.0_dp], status)
  if (status /= KW_BAD_INPUT .or. index(kw_error(), 'differ in size') == 0) error stop 'sizes'

  call kw_solver_set_csr(solver, [0_int64, 1_int64, 2_int64], [1_int64, 0_int64], [1e300_dp, 1.0_dp], base=0)
  call kw_solver_multiply(solver, x, [3.0_dp, 1e300_dp])
  call ieee_get_halting_mode(ieee_overflow, halts)
  if (x(1) <= huge(x) .or. abs(x(2) - 3) > 0 .or. .not. halts) error stop 'traps'
  call kw_solver_set_values(solver, [2.0_dp, 3.0_dp])
  call kw_solver_multiply(solver, x, [1.0_dp, 10.0_dp])
  if (any(abs(x - [20, 3]) > 0)) error stop 'new values'

  call kw_solver_set_csr(solver, [1, 3, 5], [1, 2, 1, 2], [1, -1, -1, 1]*1.0_dp)
  call kw_solver_set_null_space(solver, 'constant')
  x = 0
  call kw_solver_solve(solver, x, [6.0_dp, 8.0_dp])
  if (any(abs(x - [-0.5_dp, 0.5_dp]) > 1e-10_dp)) error stop 'null space'
  call kw_solver_set_null_space(solver, 'none')

  call kw_solver_create(other, world, 2)
  call kw_solver_set_csr(other, [1, 3, 5], [1, 2, 1, 2], [4, 1, 2, 3]*1.0_dp)
  call kw_solver_set_csr(solver, [1, 3, 5], [1, 2, 1, 2], [8, 2, 4, 6]*1.0_dp)
  call kw_solver_set_preconditioner(other, 'amg')
  call kw_solver_set_near_null_space(other, reshape([1, 1]*1.0_dp, [2, 1]))
  call kw_solver_set_coordinates(other, reshape([1, 1]*1.0_dp, [2, 1]))
  call kw_solver_use_preconditioner_of(solver, other)
  call kw_solver_set_monitor(solver, 1, keep_latest, c_loc(latest))
  x = 0
  call kw_solver_solve(solver, x, [6.0_dp, 8.0_dp])
  if (nint(latest(1)) /= 1 .or. abs(latest(2)) > 1e-12_dp) error stop 'the exact inverse of another'
  call kw_solver_set_operator(solver, twice)
  call kw_solver_solve(solver, x, [6.0_dp, 8.0_dp])
  if (any(abs(x - [3, 4]) > 1e-7_dp)) error stop 'an operator'
  call kw_solver_set_operator(solver)

  call kw_solver_set_csr(solver, [1, 2, 3], [1, 2], [1.0_dp, 2.0_dp])
  call kw_solver_set_limits(solver, 0.0_dp, 0.0_dp, 0)
  x = 0
  call kw_solver_solve(solver, x, [1.0_dp, 1.0_dp], status)
  call kw_solver_result(solver, ending)
  if (status /= KW_UNCONVERGED .or. ending /= KW_ENDING_MAX_ITERATIONS) error stop 'ending'

  print '(a)', 'checked'
  call kw_solver_set_method(solver, 'sor')
end program
