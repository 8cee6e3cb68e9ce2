//! The lid-driven cavity at Re = 100, run to a steady state by a projection method.
//!
//! Advection is explicit, viscosity is implicit along one axis after the other, and the pressure
//! comes from CG with multigrid. All of it is one closed loop.
//!
//! Usage: `cavity [CELLS_ACROSS [MOST_STEPS]]`. It writes `cavity.png`, and prints lines of `y u`
//! along the vertical centre line.

mod kernels;

use kernels::{AddGradient, Divergence, RateOfU, RateOfV, Speed};
use kernweave::{Cg, Elliptic, Error, Multigrid, Result, Side, Solver, Tridiagonal, Wall, World};
use kernweave::{launch, max, norm, stop_if};

const NU: f64 = 1.0 / 100.0;
const LID: f64 = 1.0;
/// The longest step at which viscosity keeps explicit advection stable, on any grid.
const DT: f64 = 2.0 * NU / (LID * LID);
/// The flow is steady once no velocity changes faster than this.
const STEADY: f64 = 1e-4;
/// The pressure solve's tolerance, which bounds the norm of the divergence.
const TOLERANCE: f64 = 1e-8;

fn argument(place: usize, default: u16) -> Result<u16> {
    let number = std::env::args().nth(place).map_or(Some(default), |text| text.parse().ok());
    let usage = "usage: cavity [CELLS_ACROSS [MOST_STEPS]], each from 2 to 65535";
    number.filter(|&number| number > 1).ok_or_else(|| Error::Input(usage.into()))
}

fn main() -> Result<()> {
    let (n, most_steps) = (usize::from(argument(1, 64)?), argument(2, 10_000)?);
    let (world, h) = (World::from_env()?, 1.0 / n as f64);
    let cells = world.grid([n, n])?;
    let (y_faces, x_faces) = (cells.faces(0), cells.faces(1));

    let (mut u, mut v) = (x_faces.zeros()?.named("u"), y_faces.zeros()?.named("v"));
    let (mut du, mut dv) = (x_faces.zeros()?, y_faces.zeros()?);
    let (mut p, mut phi, mut div) = (cells.zeros()?.named("p"), cells.zeros()?, cells.zeros()?);
    u.set_walls(0.0);
    v.set_walls(0.0);
    u.set_wall(0, Side::Upper, LID);

    // 1 − ν dt ∂² along a line of cells and along a line of faces, for changes that are 0 on walls.
    let k = NU * DT / (h * h);
    let beside_wall = |i| f64::from(i == 0 || i == n - 1);
    let on_cells = Tridiagonal::new(&world, n, |i| [-k, 1.0 + (2.0 + beside_wall(i)) * k, -k])?;
    let row = |i| if i == 0 || i == n { [0.0, 1.0, 0.0] } else { [-k, 1.0 + 2.0 * k, -k] };
    let on_faces = Tridiagonal::new(&world, n + 1, row)?;

    let laplacian = Elliptic::on(&cells).spacing([h, h]).walls(Wall::Neumann).build()?;
    let (multigrid, mut solver) = (Multigrid::new(&laplacian)?, Solver::new(Cg, &phi)?);
    solver.constant_null_space(true).rtol(0.0).atol(TOLERANCE);

    let fields = [&mut u, &mut v, &mut du, &mut dv, &mut p, &mut phi, &mut div];
    let ending = world.replay(most_steps.into(), (fields, &mut solver), |(fields, solver)| {
        let [u, v, du, dv, p, phi, div] = fields;
        x_faces.off_walls().launch(RateOfU, &mut *du, (&*u, &*v, &*p, h, NU));
        y_faces.off_walls().launch(RateOfV, &mut *dv, (&*u, &*v, &*p, h, NU));
        on_cells.solve(0, du);
        on_faces.solve(1, du);
        on_faces.solve(0, dv);
        on_cells.solve(1, dv);
        *u += DT * &*du;
        let u_rate = max(du.abs());
        *v += DT * &*dv;
        let rate = max(dv.abs()).max(u_rate);

        // If −∇²φ = ∇·u, then u + ∇φ has no divergence.
        launch(Divergence, &mut *div, (&*u, &*v, h));
        solver.solve(phi, &laplacian, div, Some(&multigrid))?;
        x_faces.off_walls().launch(AddGradient, (), (u, &*phi, 1, h));
        y_faces.off_walls().launch(AddGradient, (), (v, &*phi, 0, h));
        *p -= &*phi / DT + NU * &*div;
        stop_if(rate.less(STEADY), 1);
        Ok(())
    })?;

    let mut speed = cells.zeros()?.named("Speed in the cavity at Re = 100");
    launch(Speed, &mut speed, (&u, &v));
    speed.save("cavity.png")?;
    launch(Divergence, &mut div, (&u, &v, h));
    let (steps, divergence) = (ending.iterations.get()?, norm(&div).get()?);
    let state = if ending.code.get()? == 1 { "steady" } else { "not steady" };
    let centre = (0..n).map(|j| (0.5 * (u.at([j, n / 2]) + u.at([j, n.div_ceil(2)]))).get());
    let (centre, digest) = (centre.collect::<Result<Vec<_>>>()?, u.digest()?);
    if world.rank() == 0 {
        eprintln!("{state} after {steps} steps, divergence {divergence:.1e}");
        for (j, u) in centre.into_iter().enumerate() {
            println!("{:.6} {u:.6}", (j as f64 + 0.5) * h);
        }
        println!("digest {digest}");
    }
    Ok(())
}
