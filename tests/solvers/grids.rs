//! Stencils without a matrix: walls with values, null spaces, and solves in time loops.

use std::f64::consts::PI;

use kernweave::{Boundary, Cg, Chebyshev, Digest, Entries, Error, Field, Matrix, Result, Side};
use kernweave::{Scalar, Solver, Status, World, launch, max, norm, stop_if, sum};

use crate::kernels::Helmholtz;
use crate::systems::*;

on_cpu_and_gpu!(
    the_walls_of_x_may_have_values,
    a_constant_null_space_is_taken_out_and_reported,
    solves_in_a_closed_loop_match_those_in_a_plain_one,
    a_solve_that_fails_ends_the_loops_around_it,
);

const SHAPE: [usize; 2] = [12, 17];

fn helmholtz(c: f64) -> impl Fn(&mut Field<f64>, &Field<f64>) {
    move |y, x| launch(Helmholtz, y, (x, c))
}

fn distance(a: &Field<f64>, b: &Field<f64>) -> Result<f64> {
    max((a - b).abs()).get()
}

fn the_walls_of_x_may_have_values(world: &World) -> Result<Vec<Digest>> {
    let (grid, hot) = (world.grid(SHAPE)?, world.scalar(26.0));
    // The line from 1 at the position −1 to 26 on the far wall, at 11.5.
    let (b, exact) = (grid.zeros()?, grid.field(|[i, _]| 3.0 + 2.0 * i as f64)?);
    let mut x = grid.zeros()?;
    x.set_boundaries(Boundary::even());
    x.set_boundary(0, Side::Lower, Boundary::value(1.0));
    x.set_wall(0, Side::Upper, &hot);
    let mut diagonal = x.zeros_like()?;
    diagonal.fill(4.0);
    let (a, m) = (helmholtz(0.0), Chebyshev::from_diagonal(helmholtz(0.0), diagonal, 2)?);
    let digests = [(Krylov::Cg, Some(&m as _)), (Krylov::BiCgStab, None)].map(|(method, m)| {
        x.fill(0.0);
        method.solver(&x)?.rtol(1e-12).solve(&mut x, &a, &b, m)?;
        assert!(distance(&x, &exact)? < 1e-9);
        x.digest()
    });
    digests.into_iter().collect()
}

fn a_constant_null_space_is_taken_out_and_reported(world: &World) -> Result<Vec<Digest>> {
    let (grid, [rows, row], mut digests) = (world.grid(SHAPE)?, SHAPE, Vec::new());
    let wave = |k: f64, i: usize, n: usize| (k * PI * (i as f64 + 0.5) / n as f64).cos();
    let mut exact = grid.field(|[i, j]| wave(1.0, i, rows).powi(5) + wave(2.0, j, row).powi(3))?;
    exact.set_boundaries(Boundary::periodic());
    exact.set_boundary(0, Side::Lower, Boundary::even());
    exact.set_boundary(0, Side::Upper, Boundary::even());
    let (a, mut b) = (helmholtz(0.0), exact.zeros_like()?);
    a(&mut b, &exact);
    b += 1e-4;
    let inconsistency = 1e-4 * (grid.points() as f64).sqrt() / norm(&b).get()?;
    for method in METHODS {
        let (mut solver, mut x) = (method.solver(&exact)?, exact.zeros_like()?);
        x.fill(7.0);
        solver.constant_null_space(true).rtol(1e-10).solve(&mut x, &a, &b, None)?;
        assert_near(solver.report()?.inconsistency, inconsistency, 1e-9);
        assert!(solver.report()?.to_string().contains("b inconsistent by"));
        assert!(distance(&x, &exact)? < 1e-8 && sum(&x).get()?.abs() < 1e-12, "{method:?}");
        digests.push(x.digest()?);

        solver.constant_null_space(false).max_iterations(300);
        assert_ne!(attempt(&mut solver, &a, &b, None)?.1.status, Status::Converged);
    }
    Ok(digests)
}

#[test]
fn a_null_space_serves_every_preconditioner_and_systems_that_are_not_symmetric() -> Result<()> {
    const N: usize = 40;
    let layout = cpu().layout(N)?;
    for (method, precond) in combinations() {
        // A chain with closed ends. With a drift the columns do not add up to 0.
        let entries = Entries::rows(|i, add| {
            let links = [(i.wrapping_sub(1), 1.0 + method.drift() / 9.0), (i + 1, 1.0)];
            for (j, weight) in links.into_iter().filter(|link| link.0 < N) {
                add(j, -weight * uneven(i + j));
                add(i, weight * uneven(i + j));
            }
        });
        let a = Matrix::new(&layout, entries)?;
        let (mut exact, mut b) = (layout.field(uneven)?, layout.zeros()?);
        exact -= sum(&exact) / N as f64;
        a.apply(&mut b, &exact);
        b -= 0.01;
        let (mut solver, m) = (method.solver(&b)?, precond.of(&a)?);
        let (x, report) =
            attempt(solver.constant_null_space(true).rtol(1e-11), &a, &b, m.as_deref())?;
        assert!(distance(&x, &exact)? < 1e-7, "{method:?} with {precond:?}: {report}");
        assert_near(report.inconsistency, 0.01 * (N as f64).sqrt() / norm(&b).get()?, 1e-6);
    }
    Ok(())
}

fn solves_in_a_closed_loop_match_those_in_a_plain_one(world: &World) -> Result<Vec<Digest>> {
    let grid = world.grid(SHAPE)?;
    let digests = METHODS.into_iter().map(|method| {
        let start = || grid.field(|[i, j]| uneven(i * 17 + j));
        let (mut u, mut next) = (start()?, grid.zeros()?);
        let mut solver = method.solver(&u)?;
        let step = |solver: &mut Solver<f64>, u: &mut Field<f64>, next: &mut Field<f64>| {
            solver.solve(next, &helmholtz(1.0), u, None)?;
            u.swap(next);
            Ok::<_, Error>(max(&*u).less(0.7))
        };
        let ending = world.replay(100, (&mut solver, &mut u, &mut next), |(solver, u, next)| {
            step(solver, u, next).map(|done| stop_if(done, 1))
        })?;
        let (mut v, mut next, mut steps) = (start()?, grid.zeros()?, 1);
        while step(&mut solver, &mut v, &mut next)?.get()? == 0 {
            steps += 1;
        }
        assert_eq!((ending.iterations.get()?, u.digest()?), (steps, v.digest()?));
        assert!((10..100).contains(&steps));
        u.digest()
    });
    digests.collect()
}

fn a_solve_that_fails_ends_the_loops_around_it(world: &World) -> Result<()> {
    let grid = world.grid(SHAPE)?;
    let (mut x, b) = (grid.zeros()?, grid.field(|[i, j]| uneven(i * 17 + j))?);
    let (mut c, mut solver) = (world.scalar(8.5), Solver::new(Cg, &b)?);
    // Once c is below 0 the operator is not definite.
    let step = |(solver, x, c): (&mut Solver<f64>, &mut Field<f64>, &mut Scalar<f64>)| {
        *c -= 1.0;
        let a = |y: &mut Field<f64>, x: &Field<f64>| launch(Helmholtz, y, (x, &*c));
        solver.solve(x, &a, &b, None)
    };
    for is_closed in [false, true] {
        c.set(8.5);
        let state = (&mut solver, &mut x, &mut c);
        let outcome = if is_closed {
            world.replay(10, state, |state| world.replay(3, state, step).map(drop))
        } else {
            world.repeat(10, || world.repeat(3, || step((state.0, state.1, state.2))).map(drop))
        };
        let Err(Error::Unconverged(text)) = outcome else { panic!("it did not fail as a solve") };
        assert!(
            text.contains("in iteration 3 of the loop at") && text.contains("indefinite"),
            "{text}"
        );
        assert_eq!((c.get()?, solver.report()?.status), (-0.5, Status::Indefinite));
    }

    let mut failures = world.scalar(0.0);
    let ending = world.repeat(4, || {
        let attempt = solver.attempt(&mut x, &helmholtz(-0.5), &b, None)?;
        failures += attempt.status.select(1.0, 0.0);
        Ok(())
    })?;
    assert_eq!((ending.iterations.get()?, failures.get()?), (4, 4.0));
    Ok(())
}
