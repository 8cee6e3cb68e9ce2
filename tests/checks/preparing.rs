//! `prepare` does all but run, and a build with GPU support starts without a driver.

use kernweave::{Boundary, Cg, Digest, Field, Result, Solver, World, launch, stop_if, sum};

use crate::common::kernweave;
use crate::kernels::Diffuse;

fn memory(field: &Field<f64>) -> u64 {
    field.layout().shards().iter().map(|shard| shard.bytes).sum()
}

/// Gives the digest after a loop and a solve, each of which `prepares` first or not.
fn diffuse(world: &World, prepares: bool) -> Result<Digest> {
    let grid = world.grid([12, 10])?;
    let mut u = grid.field(|[i, j]| (i * j % 7) as f64)?;
    u.set_boundaries(Boundary::odd());
    let (mut next, mut x) = (u.scratch_like(), grid.zeros()?);
    let steps = |u: &mut Field<f64>, next: &mut Field<f64>| {
        let looped = world.repeat(7, || {
            launch(Diffuse, &mut *next, &*u);
            u.swap(next);
            stop_if(sum(&*u).less(200.0), 1);
        });
        looped.map(drop)
    };
    let (start, held) = (u.digest()?, memory(&u));
    if prepares {
        world.prepare(|| steps(&mut u, &mut next))?;
        assert!(u.digest()? == start && memory(&u) > held);
    }
    steps(&mut u, &mut next)?;

    let a = |y: &mut Field<f64>, x: &Field<f64>| launch(Diffuse, y, x);
    let mut solver = Solver::new(Cg, &x)?;
    if prepares {
        solver.prepare(&mut x, &a, &u, None)?;
        assert!(sum(x.abs()).get()? == 0.0 && solver.report().is_err());
    }
    solver.solve(&mut x, &a, &u, None)?;
    x.digest()
}

fn preparing_allocates_and_changes_no_value(world: &World) -> Result<Digest> {
    let prepared = diffuse(world, true)?;
    assert_eq!(prepared, diffuse(world, false)?);
    Ok(prepared)
}

everywhere!(preparing_allocates_and_changes_no_value);

#[test]
fn the_program_needs_no_driver_to_start() {
    let run = crate::common::Run::of("ldd").arg(crate::common::program()).exits(0);
    assert!(!run.stdout.contains("libcuda"), "{run}");
    kernweave("solve poisson:4").env("LD_LIBRARY_PATH", "").exits(0);
}
