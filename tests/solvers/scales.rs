//! `converged` holds for each row at its own scale, and A may have any scale.

use kernweave::{Cg, Digest, Elliptic, Entries, Field, Float, Format, Jacobi, Matrix, Multigrid};
use kernweave::{Operator, Result, RowScales, Solver, Status, Wall, World, max};

use crate::systems::*;

on_cpu_and_gpu!(
    penalty_rows_are_solved,
    rows_in_other_units_are_solved_in_a_recorded_loop_too,
    a_closure_may_have_any_scale,
    an_elliptic_operator_is_solved_where_its_coefficient_is_tiny,
);

/// The entries of [`flow`], each changed by its place.
fn changed<T: Float>(
    world: &World,
    drift: f64,
    change: impl Fn(usize, usize, f64) -> f64,
) -> Result<Matrix<T>> {
    let mut entries = Vec::new();
    flow_matrix::<f64>(&cpu(), drift, Format::Csr)?
        .for_each_entry(|i, j, value| entries.push((i, j, T::of(change(i, j, value)))))?;
    Matrix::new(&world.layout(ROWS)?, Entries::triplets(entries))
}

/// The b for which x is [`uneven`].
fn right_hand_side<T: Float>(a: &Matrix<T>) -> Result<Field<T>> {
    let mut b = vec![0.0; ROWS];
    a.for_each_entry(|i, j, value| b[i] += value.to_f64() * uneven(j))?;
    a.layout().field(|i| T::of(b[i]))
}

/// The largest distance from [`uneven`].
fn error<T: Float>(x: &Field<T>) -> Result<f64> {
    let errors = x.to_vec()?.into_iter().enumerate().map(|(i, x)| (x.to_f64() - uneven(i)).abs());
    Ok(errors.fold(0.0, f64::max))
}

/// Solves to an rtol of 1e-8 in f64 and 1e-5 in f32, and checks each entry of x.
fn solves<T: Float>(
    method: Krylov,
    a: &dyn Operator<T>,
    b: &Field<T>,
    m: Option<&dyn Operator<T>>,
    case: &str,
) -> Result<Digest> {
    let rtol = if size_of::<T>() == 8 { 1e-8 } else { 1e-5 };
    let (x, report) = attempt(method.solver(b)?.rtol(rtol), a, b, m)?;
    let error = error(&x)?;
    let case = format!("{method:?}, {case}: {report}, error {error:e}");
    // The scaled residual may be 1000 times rtol unless the solve has gone on with it.
    let allowed = rtol * if report.scaled_residual.is_some() { 300.0 } else { 5000.0 };
    assert!(report.status == Status::Converged && error < allowed, "{case}");
    x.digest()
}

fn with_penalty<T: Float>(world: &World, drift: f64, penalty: f64) -> Result<Matrix<T>> {
    changed(world, drift, |i, j, value| if i == j && i < SIDE { penalty * value } else { value })
}

/// One row in five is multiplied by `unit`. A symmetric system is changed on both sides, and its
/// second half is the one in other units.
fn in_other_units<T: Float>(world: &World, method: Krylov, unit: f64) -> Result<Matrix<T>> {
    changed(world, method.drift(), |i, j, value| match method {
        Krylov::Cg if i.max(j) >= ROWS / 2 => unit * value,
        Krylov::Cg => value,
        _ if i % 5 == 2 => unit * value,
        _ => value,
    })
}

fn penalty_rows_are_solved(world: &World) -> Result<Vec<Digest>> {
    let solve = |method: Krylov| {
        let a = with_penalty::<f64>(world, method.drift(), 1e30)?;
        solves(method, &a, &right_hand_side(&a)?, Some(&Jacobi::new(&a)?), "penalty")
    };
    METHODS.into_iter().map(solve).collect()
}

fn every_combination_solves<T: Float>(
    matrix: impl Fn(Krylov) -> Result<Matrix<T>>,
    case: &str,
) -> Result<()> {
    for (method, precond) in combinations() {
        let a = matrix(method)?;
        let case = format!("{precond:?}, {case}, {} bits", 8 * size_of::<T>());
        solves(method, &a, &right_hand_side(&a)?, precond.of(&a)?.as_deref(), &case)?;
    }
    Ok(())
}

#[test]
fn any_penalty_is_solved_with_every_preconditioner() -> Result<()> {
    let world = cpu();
    for penalty in [1e12, 1e30, 1e200] {
        let case = format!("penalty {penalty:e}");
        every_combination_solves::<f64>(
            |method| with_penalty(&world, method.drift(), penalty),
            &case,
        )?;
    }
    every_combination_solves::<f32>(|method| with_penalty(&world, method.drift(), 1e30), "penalty")
}

#[test]
fn rows_in_any_units_are_solved_with_every_preconditioner() -> Result<()> {
    let world = cpu();
    for unit in [1e-14, 1e-25] {
        let case = format!("unit {unit:e}");
        every_combination_solves::<f64>(|method| in_other_units(&world, method, unit), &case)?;
    }
    every_combination_solves::<f32>(|method| in_other_units(&world, method, 1e-9), "unit 1e-9")
}

#[test]
fn a_matrix_may_have_any_scale() -> Result<()> {
    let layout = cpu().layout(ROWS)?;
    for scale in [1e-300, 1e-200, 1e200, 1e300] {
        let matrix = |method: Krylov| Matrix::new(&layout, flow(method.drift(), scale));
        every_combination_solves::<f64>(matrix, &format!("scale {scale:e}"))?;
    }
    for scale in [1e-30, 1e30] {
        let matrix = |method: Krylov| Matrix::new(&layout, flow(method.drift(), scale));
        every_combination_solves::<f32>(matrix, &format!("scale {scale:e}"))?;
    }
    Ok(())
}

fn a_closure_may_have_any_scale(world: &World) -> Result<Vec<Digest>> {
    fn solve<T: Float>(world: &World, method: Krylov, scale: f64) -> Result<Digest> {
        let a = Matrix::new(&world.layout(ROWS)?, flow(method.drift(), scale))?;
        let closure = |y: &mut Field<T>, x: &Field<T>| a.apply(y, x);
        solves(method, &closure, &right_hand_side(&a)?, None, &format!("scale {scale:e}"))
    }
    let mut digests = Vec::new();
    for method in METHODS {
        digests.push(solve::<f64>(world, method, 1e-300)?);
        digests.push(solve::<f64>(world, method, 1e300)?);
    }
    digests.push(solve::<f32>(world, Krylov::BiCgStab, 1e-30)?);
    Ok(digests)
}

fn rows_in_other_units_are_solved_in_a_recorded_loop_too(world: &World) -> Result<Vec<Digest>> {
    let solve = |method: Krylov| {
        let a = in_other_units::<f64>(world, method, 1e-14)?;
        let b = right_hand_side(&a)?;
        let alone = solves(method, &a, &b, None, "alone")?;
        let mut x = b.zeros_like()?;
        let mut solver = method.solver(&b)?;
        world.repeat(2, || {
            x.fill(0.0);
            solver.solve(&mut x, &a, &b, None)
        })?;
        assert_eq!(x.digest()?, alone);
        assert!(solver.report()?.scaled_residual.is_some_and(|scaled| scaled <= 1e-8));
        Ok(alone)
    };
    METHODS.into_iter().map(solve).collect()
}

/// An operator that knows its diagonal and no more.
struct WithDiagonal<'a>(&'a Matrix<f64>, Field<f64>);

impl Operator<f64> for WithDiagonal<'_> {
    fn apply(&self, y: &mut Field<f64>, x: &Field<f64>) {
        self.0.apply(y, x);
    }

    fn row_scales(&self) -> Option<RowScales<'_, f64>> {
        Some(RowScales::from_diagonal(&self.1))
    }
}

#[test]
fn an_operator_without_rows_takes_its_scales_from_a_diagonal() -> Result<()> {
    let world = cpu();
    for method in METHODS {
        let penalised = with_penalty(&world, method.drift(), 1e30)?;
        for a in [penalised, in_other_units(&world, method, 1e-14)?] {
            let b = right_hand_side(&a)?;
            let closure = |y: &mut Field<f64>, x: &Field<f64>| a.apply(y, x);
            solves(method, &closure, &b, Some(&Jacobi::from_diagonal(a.diagonal()?)?), "Jacobi's")?;
            solves(method, &WithDiagonal(&a, a.diagonal()?), &b, None, "its own")?;
        }
    }
    Ok(())
}

fn an_elliptic_operator_is_solved_where_its_coefficient_is_tiny(world: &World) -> Result<Digest> {
    let grid = world.grid([16, 12])?;
    let k = grid.field(|[i, _]| if i < 8 { 1.0 } else { 1e-14 })?;
    let a = Elliptic::on(&grid).walls(Wall::Dirichlet).varying_diffusion(&k).build()?;
    let exact = grid.field(|[i, j]| uneven(i * 12 + j))?;
    let mut b = grid.zeros()?;
    a.apply(&mut b, &exact);
    let (x, report) = attempt(&mut Solver::new(Cg, &b)?, &a, &b, None)?;
    assert!(max((&x - &exact).abs()).get()? < 1e-6, "{report}");
    let (x, report) = attempt(&mut Solver::new(Cg, &b)?, &a, &b, Some(&Multigrid::new(&a)?))?;
    assert!(max((&x - &exact).abs()).get()? < 1e-4, "{report}");
    assert_eq!(report.status, Status::Converged);
    x.digest()
}

#[test]
fn new_values_bring_new_scales() -> Result<()> {
    let layout = cpu().layout(2)?;
    let diagonal = |second| Entries::triplets([(0, 0, 1.0), (1, 1, second)]);
    let mut a = Matrix::new(&layout, diagonal(1.0))?;
    a.update(diagonal(1e-20))?;
    let b = layout.field(|i| [1.0, 2e-20][i])?;
    let (x, _) = attempt(&mut Krylov::BiCgStab.solver(&b)?, &a, &b, None)?;
    assert_near(x.at([1]).get()?, 2.0, 1e-8);
    Ok(())
}

#[test]
fn unsolved_rows_are_no_success_at_a_loose_tolerance_or_when_iterations_run_out() -> Result<()> {
    let a = with_penalty::<f64>(&cpu(), 0.0, 1e30)?;
    let b = right_hand_side(&a)?;
    let m = Jacobi::new(&a)?;
    let (x, report) = attempt(Krylov::Cg.solver(&b)?.rtol(1e-3), &a, &b, Some(&m))?;
    assert!(report.status == Status::Converged && error(&x)? < 0.1, "{report}");
    for count in [1, 3] {
        let (_, report) = attempt(Krylov::Cg.solver(&b)?.max_iterations(count), &a, &b, Some(&m))?;
        assert!(report.status == Status::MaxIterations && report.relative_residual < 1e-8);
        assert!(report.to_string().contains("with each row at its own scale"), "{report}");
    }
    Ok(())
}
