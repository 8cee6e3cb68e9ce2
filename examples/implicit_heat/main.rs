//! Heat in a square with cold walls, by backward Euler steps far above the explicit limit.
//!
//! Each step is a matrix-free CG solve, inside a closed time loop.

mod kernels;

use std::f64::consts::PI;

use kernweave::{Cg, Field, Result, Solver, World, launch, max};

const N: usize = 127;
const STEPS: u64 = 50;
const DT: f64 = 1e-3;
const H: f64 = 1.0 / (N + 1) as f64;

/// Four modes of the grid, each of which shrinks by a known factor in a step.
fn exact([i, j]: [usize; 2], steps: u64) -> f64 {
    let mode = |(p, q): (f64, f64)| {
        let wave = |m: f64, i: usize| (m * PI * (i + 1) as f64 * H).sin();
        let rate = |m: f64| (2.0 / H * (m * PI * H / 2.0).sin()).powi(2);
        wave(p, i) * wave(q, j) / (1.0 + DT * (rate(p) + rate(q))).powi(steps as i32)
    };
    [(1.0, 1.0), (2.0, 1.0), (3.0, 4.0), (9.0, 7.0)].map(mode).iter().sum()
}

fn main() -> Result<()> {
    let world = World::from_env()?;
    let grid = world.grid([N, N])?;
    let (mut u, mut before) = (grid.field(|at| exact(at, 0))?, grid.zeros()?);

    let a =
        |y: &mut Field<f64>, x: &Field<f64>| launch(kernels::BackwardEuler, y, (x, DT / (H * H)));
    let mut solver = Solver::new(Cg, &u)?;
    solver.rtol(1e-10);
    world.replay(STEPS, (&mut u, &mut before, &mut solver), |(u, before, solver)| {
        before.set(&*u);
        solver.solve(u, &a, before, None)
    })?;

    let error = max((&u - &grid.field(|at| exact(at, STEPS))?).abs()).get()?;
    let (report, digest) = (solver.report()?, u.digest()?);
    if world.rank() == 0 {
        println!("last step: {report}\nerror {error:.1e}\ndigest {digest}");
    }
    Ok(())
}
