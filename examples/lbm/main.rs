//! Lattice Boltzmann: a force drives a fluid past a sphere, in a channel between two plates. A step
//! is one pass. Usage: `lbm N STEPS [f32]`.

mod kernels;

use std::array::from_fn;
use std::time::Instant;

use kernels::{Drag, Drive, StreamCollide, weight};
use kernweave::{Boundary, Error, Float, Result, World, launch};

const PLATE: u8 = 1;
const SPHERE: u8 = 2;

fn run<T: Float>(n: usize, steps: usize) -> Result<()> {
    let world = World::from_env()?;
    let grid = world.grid([n; 3])?;
    let mut solid = grid.field(|at| {
        let from_centre = at.map(|i| (2 * i + 1).abs_diff(n).pow(2));
        let is_in_sphere = 16 * from_centre.iter().sum::<usize>() < n * n;
        if at[1] == 0 || at[1] == n - 1 { PLATE } else { SPHERE * u8::from(is_in_sphere) }
    })?;
    let mut f = grid.field(|_| from_fn(weight::<T>))?;
    solid.set_boundaries(Boundary::periodic());
    f.set_boundaries(Boundary::periodic());
    let mut next = f.zeros_like()?;

    // Without the sphere, the fastest fluid would reach a twentieth of a cell a step.
    let viscosity = 0.05;
    let omega = T::of(1.0 / (0.5 + 3.0 * viscosity));
    let force = T::of(0.4 * viscosity / (n * n) as f64);
    let mut step = || {
        launch(StreamCollide, &mut next, (&f, &solid, omega));
        launch(Drive, (), (&mut next, force));
        f.swap(&mut next);
    };
    world.prepare(|| world.repeat(steps as u64, &mut step).map(drop))?;
    let start = Instant::now();
    world.repeat(steps as u64, step).and_then(|_| world.sync())?;
    let mlups = (grid.points() * steps) as f64 / start.elapsed().as_secs_f64() / 1e6;

    let mut drag = world.scalar([T::ZERO; 3]);
    launch(Drag, &mut drag, (&f, &solid, SPHERE));
    let (drag, digest) = (drag.get()?[0], f.digest()?);
    if world.rank() == 0 {
        println!("mlups: {mlups:.1}\ndrag: {drag:e}\ndigest: {digest}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let number = |n: usize| args.get(n).and_then(|text| text.parse::<u32>().ok());
    match (number(0), number(1), args.get(2..).unwrap_or_default()) {
        (Some(n), Some(steps), []) => run::<f64>(n as _, steps as _),
        (Some(n), Some(steps), [single]) if single == "f32" => run::<f32>(n as _, steps as _),
        _ => Err(Error::Input("usage: lbm N STEPS [f32]".into())),
    }
}
