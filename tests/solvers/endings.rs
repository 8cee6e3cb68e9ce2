//! Each way in which a solve can end, at any scale.

use kernweave::{Cycle, Method, Scalar, dot};
use kernweave::{Entries, Error, Field, Format, Matrix, Result, Richardson, Solver, Status, World};

use crate::common::kernweave;
use crate::systems::*;

on_cpu_and_gpu!(
    each_status_has_a_system_that_earns_it,
    an_overflow_leaves_the_last_finite_x,
    a_failure_returns_the_best_start_and_max_iterations_the_last
);

fn each_status_has_a_system_that_earns_it(world: &World) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    let mut expect = |word: &str, solver: &mut Solver<f64>, a: &Matrix<f64>, b: &Field<f64>| {
        let mut x = b.zeros_like()?;
        let (outcome, line) = (solver.solve(&mut x, a, b, None), line!());
        let report = solver.report()?;
        assert_eq!(report.status.to_string(), word, "{report}");
        assert_eq!(serde_json::to_value(report.status).unwrap(), word);
        assert!(x.to_vec()?.iter().all(|x| x.is_finite()));
        assert!((report.relative_residual / residual(a, &x, b)? - 1.0).abs() < 1e-6, "{report}");
        match outcome {
            Ok(()) => assert_eq!(report.status, Status::Converged),
            Err(error) => {
                let (text, hint) = (error.to_string(), report.status.hint());
                assert!(matches!(error, Error::Unconverged(_)) && error.exit_code() == 1);
                assert!(text.contains(&format!("endings.rs:{line}")) && text.contains(word));
                assert!(!hint.is_empty() && text.contains(hint), "{text}");
            }
        }
        seen.push(format!("{report} {}", x.digest()?));
        Ok::<_, Error>(())
    };
    let a = flow_matrix(world, 0.0, Format::Banded)?;
    let b = a.layout().field(uneven)?;
    expect("converged", &mut Krylov::Cg.solver(&b)?, &a, &b)?;
    expect("max-iterations", Krylov::Cg.solver(&b)?.max_iterations(7), &a, &b)?;
    expect("stagnated", Krylov::Cg.solver(&b)?.rtol(1e-30), &a, &b)?;
    // The spectrum reaches far past 2.
    expect("diverged", &mut Solver::new(Richardson, &b)?, &a, &b)?;

    let b = world.layout(2)?.field(|i| [1.0, 2.0][i])?;
    expect(
        "indefinite",
        &mut Krylov::Cg.solver(&b)?,
        &dense(world, [[-1.0, 0.0], [0.0, 1.0]])?,
        &b,
    )?;
    // rᵀAr = 0 for every r.
    let turn = dense(world, [[0.0, 1.0], [-1.0, 0.0]])?;
    expect("breakdown", &mut Krylov::BiCgStab.solver(&b)?, &turn, &b)?;
    expect("stagnated", &mut Krylov::Gmres(1).solver(&b)?, &turn, &b)?;
    // x is out of range.
    let tiny = dense(world, [[1e-300, 0.0], [0.0, 3e-300]])?;
    let b = tiny.layout().field(|_| 1e300)?;
    expect("not-finite", &mut Krylov::BiCgStab.solver(&b)?, &tiny, &b)?;
    Ok(seen)
}

fn an_overflow_leaves_the_last_finite_x(world: &World) -> Result<()> {
    let (a, layout) = (dense(world, [[1e-100, 0.0], [0.0, 3e-100]])?, world.layout(2)?);
    let (mut x, b) = (layout.field(|_| 5.0)?, layout.field(|_| 1e300)?);
    let mut solver = Krylov::Cg.solver(&b)?;
    assert_eq!(solver.attempt(&mut x, &a, &b, None)?.status.get()?, Status::NotFinite as u32);
    let report = solver.report()?;
    assert_eq!((x.to_vec()?, report.iterations, report.relative_residual), (vec![5.0; 2], 0, 1.0));
    Ok(())
}

/// Takes one short step, and then ends its cycle with this status.
struct Claims(Status);

impl Method<f64> for Claims {
    fn fields(&self, _: bool) -> usize {
        0
    }

    fn cycle(
        &mut self,
        k: &mut Cycle<f64>,
        x: &mut Field<f64>,
        r: &mut Field<f64>,
        _: &mut [Field<f64>],
    ) -> Result<()> {
        k.iterate(|k| {
            *x += 1e-6 * &*r;
            let squares = dot(&*r, &*r);
            k.check(&squares);
            k.stop_if(&squares.is_finite(), self.0);
        })
    }
}

#[test]
fn a_method_can_give_up_but_cannot_claim_success() -> Result<()> {
    let a = flow_matrix(&cpu(), 0.0, Format::Auto)?;
    let b = a.layout().field(uneven)?;
    let ending = |claim| attempt(&mut Solver::new(Claims(claim), &b)?, &a, &b, None);
    assert_eq!(ending(Status::Indefinite)?.1.status, Status::Indefinite);
    assert_eq!(ending(Status::Converged)?.1.status, Status::Stagnated);
    Ok(())
}

/// Each cycle is one step x = ω r, with the next of these weights, and then breaks down.
struct Steps(Vec<f64>, Option<Scalar<f64>>);

impl Method<f64> for Steps {
    fn fields(&self, _: bool) -> usize {
        0
    }

    fn prepare(&mut self, world: &World) -> Result<()> {
        self.1 = Some(world.scalar(0.0));
        Ok(())
    }

    fn cycle(
        &mut self,
        k: &mut Cycle<f64>,
        x: &mut Field<f64>,
        r: &mut Field<f64>,
        _: &mut [Field<f64>],
    ) -> Result<()> {
        let cycles = self.1.as_mut().unwrap();
        k.iterate(|k| {
            x.set(0.0);
            for (number, &weight) in self.0.iter().enumerate() {
                *x += cycles.equals(number as f64).select::<f64>(weight, 0.0) * &*r;
            }
            *cycles += 1.0;
            let squares = dot(&*r, &*r);
            k.check(&squares);
            k.stop_if(&squares.is_finite(), Status::Breakdown);
        })
    }
}

/// With A = 1, a step multiplies the residual by 1 − ω.
fn a_failure_returns_the_best_start_and_max_iterations_the_last(world: &World) -> Result<()> {
    let a = dense(world, [[1.0, 0.0], [0.0, 1.0]])?;
    let b = a.layout().field(|_| 1.0)?;
    let end = |weights: &[f64], most| -> Result<_> {
        let mut solver = Solver::new(Steps(weights.into(), None), &b)?;
        let (x, report) = attempt(solver.max_iterations(most), &a, &b, None)?;
        Ok((report.status, x.to_vec()?[1], report.relative_residual))
    };
    // The residuals are 1, 1/4, 1, 4 and 8.
    let worse = [0.75, -3.0, -3.0, -1.0];
    assert_eq!(end(&worse, 100)?, (Status::Breakdown, 0.75, 0.25));
    assert_eq!(end(&worse, 3)?, (Status::MaxIterations, -3.0, 4.0));
    assert_eq!(end(&[0.75, -3.0, -3.0, 1.0], 100)?, (Status::Converged, 1.0, 0.0));
    assert_eq!(end(&[0.75, -3.0, f64::MAX], 100)?.1, 0.75);
    Ok(())
}

#[test]
fn a_system_without_a_solution_never_converges() -> Result<()> {
    let world = cpu();
    let a = dense(&world, [[1.0, -1.0, 0.0], [-1.0, 2.0, -1.0], [0.0, -1.0, 1.0]])?;
    let b = a.layout().field(uneven)?;
    for (method, precond) in combinations() {
        let (x, report) = attempt(&mut method.solver(&b)?, &a, &b, precond.of(&a)?.as_deref())?;
        println!("{method:?} with {precond:?}: {report}");
        assert!(report.status != Status::Converged && report.relative_residual > 0.9);
        assert!(report.iterations < 1000 && x.to_vec()?.iter().all(|x| x.is_finite()));
    }
    Ok(())
}

#[test]
fn bicgstab_restarts_after_a_breakdown() -> Result<()> {
    // After one iteration the residual is orthogonal to the first.
    let a = dense(&cpu(), [[2.0, 0.0, 0.0], [1.0, 3.0, 1.0], [1.0, 0.0, 5.0]])?;
    let b = a.layout().field(|i| f64::from(i == 0))?;
    let (_, report) = attempt(&mut Krylov::BiCgStab.solver(&b)?, &a, &b, None)?;
    assert_eq!((report.status, report.restarts), (Status::Converged, 1));
    Ok(())
}

/// The iterations and x, with the scales taken out again.
fn scaled(method: Krylov, precond: Precond, [of_a, of_b]: [f64; 2]) -> Result<(u64, Vec<f64>)> {
    let a = Matrix::new(&cpu().layout(ROWS)?, flow(method.drift(), of_a))?;
    let b = a.layout().field(|i| of_b * uneven(i))?;
    let (x, report) = attempt(&mut method.solver(&b)?, &a, &b, precond.of(&a)?.as_deref())?;
    let case = format!("{method:?} with {precond:?}, A by {of_a:e}, b by {of_b:e}: {report}");
    assert!(report.status == Status::Converged && residual(&a, &x, &b)? < 1.001e-8, "{case}");
    Ok((report.iterations, x.to_vec()?.iter().map(|x| x * of_a / of_b).collect()))
}

#[test]
fn any_scale_of_b_or_of_a_converges_alike() -> Result<()> {
    for (method, precond) in combinations() {
        let (iterations, x) = scaled(method, precond, [1.0, 1.0])?;
        for scales in [[1.0, 1e170], [1.0, 1e-170], [1e100, 1.0], [1e-100, 1.0], [1e-100, 1e170]] {
            let (theirs, y) = scaled(method, precond, scales)?;
            assert!(theirs.abs_diff(iterations) <= 1, "{method:?} {precond:?} {scales:?}");
            y.iter().zip(&x).for_each(|(&y, &x)| assert_near(y, x, 1e-6));
        }
        // A threshold anywhere would show as a changed bit.
        for powers in [[0, 1000], [0, -960], [332, 0], [-332, -560]] {
            let found = scaled(method, precond, powers.map(|power| 2.0_f64.powi(power)))?;
            assert!(found == (iterations, x.clone()), "{method:?} {precond:?} {powers:?}");
        }
    }
    Ok(())
}

#[test]
fn any_scale_of_b_converges_in_f32() -> Result<()> {
    for (method, scale) in METHODS.into_iter().flat_map(|method| [(method, 1e30), (method, 1e-30)])
    {
        let a = flow_matrix::<f32>(&cpu(), method.drift(), Format::Auto)?;
        let b = a.layout().field(|i| (scale * uneven(i)) as f32)?;
        let (x, report) = attempt(method.solver(&b)?.rtol(1e-4), &a, &b, None)?;
        assert!(report.status == Status::Converged && residual(&a, &x, &b)? < 1.1e-4, "{report}");
    }
    Ok(())
}

#[test]
fn input_that_is_not_finite_is_refused_with_its_place() -> Result<()> {
    let world = cpu();
    let (layout, grid) = (world.layout(ROWS)?, world.grid([4, 5, 6])?);
    let a = Matrix::new(&layout, flow(0.0, 1.0))?;
    let with = |bad: f64| layout.field(|i| if i % 50 == 41 { bad } else { 1.0 });
    for method in METHODS {
        let mut solver = method.solver(&with(1.0)?)?;
        let mut solve = |x, b| solver.solve(&mut with(x)?, &a, &with(b)?, None);
        refused(solve(1.0, f64::NAN), "the right-hand side is NaN or infinite at index 41");
        refused(
            solve(1.0, f64::NEG_INFINITY),
            "the right-hand side is NaN or infinite at index 41",
        );
        refused(solve(f64::INFINITY, 1.0), "the starting guess is NaN or infinite at index 41");
        solve(1.0, 1.0)?;
    }
    let weights = grid.field(|at| if at == [2, 3, 1] { f64::NAN } else { 1.0 })?;
    let (mut x, b) = (grid.zeros()?, grid.field(|_| 1.0)?);
    let weigh = |y: &mut Field<f64>, x: &Field<f64>| y.set(&weights * x);
    refused(Krylov::Cg.solver(&b)?.solve(&mut x, &weigh, &b, None), "infinite at [2, 3, 1]");
    refused(Matrix::new(&layout, Entries::triplets([(3, 4, f64::NAN)])), "(3, 4)");
    Ok(())
}

#[test]
fn cg_refuses_a_nonsymmetric_file_and_names_an_entry() {
    let folder = tempfile::tempdir().unwrap();
    let file = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 2\n2 2 2\n2 1 0.25\n";
    std::fs::write(folder.path().join("a.mtx"), file).unwrap();
    let ran = kernweave("solve a.mtx --method cg").in_folder(&folder).exits(2);
    ran.says("symmetric").says("(2, 1)").says("0.25");
}
