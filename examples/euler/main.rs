//! Sod's shock tube along axis 0 of a cube, by WENO5 and SSP-RK3. The flux through each face is
//! computed once. Usage: `euler N`.

mod fluxes;
mod kernels;

use kernels::{FastestWave, GAMMA, State};
use kernweave::{Boundary, Error, Integrator, Result, Scheme, World, launch, sum};

const T_END: f64 = 0.2;
const COURANT: f64 = 0.5;
/// The density and the pressure on each side of the membrane.
const LEFT: [f64; 2] = [1.0, 1.0];
const RIGHT: [f64; 2] = [0.125, 0.1];

/// The density of the exact solution, where (x − ½)/t is `speed`.
fn exact(speed: f64) -> f64 {
    let sound = |[rho, p]: [f64; 2]| (GAMMA * p / rho).sqrt();
    let mu = (GAMMA - 1.0) / (GAMMA + 1.0);
    let fan = 2.0 / (GAMMA - 1.0);
    let behind_fan = |p: f64| fan * sound(LEFT) * (1.0 - (p / LEFT[1]).powf(1.0 / (fan * GAMMA)));
    let behind_shock =
        |p: f64| (p - RIGHT[1]) * ((1.0 - mu) / RIGHT[0] / (p + mu * RIGHT[1])).sqrt();
    let [p, _] = (0..60).fold([RIGHT[1], LEFT[1]], |[low, high], _| match 0.5 * (low + high) {
        p if behind_fan(p) > behind_shock(p) => [p, high],
        p => [low, p],
    });
    let (u, shocked) = (behind_fan(p), RIGHT[0] * (p + mu * RIGHT[1]) / (mu * p + RIGHT[1]));
    if speed < u {
        let expanded = LEFT[0] * (1.0 - mu - mu * speed / sound(LEFT)).max(0.0).powf(fan);
        expanded.clamp(LEFT[0] * (p / LEFT[1]).powf(1.0 / GAMMA), LEFT[0])
    } else if speed < u * shocked / (shocked - RIGHT[0]) {
        shocked
    } else {
        RIGHT[0]
    }
}

fn main() -> Result<()> {
    let n = std::env::args().nth(1).and_then(|text| text.parse::<u16>().ok());
    let n = n.ok_or_else(|| Error::Input("usage: euler N".into()))?;
    let (world, dx) = (World::from_env()?, 1.0 / f64::from(n));
    let grid = world.grid([n.into(); 3])?;
    let x = |i: usize| (i as f64 + 0.5) * dx - 0.5;
    let mut q = grid.field(|[i, _, _]| -> State {
        let [rho, p] = if x(i) < 0.0 { LEFT } else { RIGHT };
        [rho, 0.0, 0.0, 0.0, p / (GAMMA - 1.0)]
    })?;
    q.set_boundaries(Boundary::even());

    let mut rates = fluxes::rates(&grid, dx)?;
    let mut integrator = Integrator::new(Scheme::SspRk3, [&q])?;
    let (mut t, mut speed) = (world.scalar(0.0), world.scalar(0.0));
    let ending = world.repeat_while(|| {
        launch(FastestWave, &mut speed, &q);
        let dt = (COURANT * dx / &speed).min(T_END - &t);
        integrator.step([&mut q], &mut t, &dt, |[rate], [q], _| rates(rate, q))?;
        Ok(t.less(T_END))
    })?;

    let reference = grid.field(|[i, _, _]| exact(x(i) / T_END))?;
    let error = sum((q.component(0) - &reference).abs()).get()? / grid.points() as f64;
    let (steps, digest) = (ending.iterations.get()?, q.digest()?);
    if world.rank() == 0 {
        println!("steps: {steps}\nerror: {error:e}\ndigest: {digest}");
    }
    Ok(())
}
