//! Three drops fall into a basin. The time and the step, which follows the fastest wave, stay on
//! the devices, and a step is three passes.
//!
//! Usage: `shallow_water [CELLS_ACROSS]`. It writes `shallow-water.png`.

mod kernels;

use kernels::{FastestWave, Rates};
use kernweave::{Boundary, Error, Integrator, Result, Scheme, Side, World, launch, sum};

const T_END: f64 = 0.2;
const COURANT: f64 = 0.4;
/// The place and the height of each drop, in a basin of 1 m by 2 m that is 1 m deep.
const DROPS: [([f64; 2], f64); 3] = [([0.35, 0.5], 0.6), ([0.7, 1.1], 0.5), ([0.3, 1.65], 0.4)];

fn depth([x, y]: [f64; 2]) -> f64 {
    let drop = |([a, b], height): ([f64; 2], f64)| {
        let cap = (1.0 - ((x - a) * (x - a) + (y - b) * (y - b)) / 0.006).max(0.0);
        height * cap * cap
    };
    1.0 + DROPS.into_iter().map(drop).sum::<f64>()
}

fn main() -> Result<()> {
    let n = std::env::args().nth(1).map_or(Ok(192), |text| text.parse::<u16>());
    let n = n.map_err(|_| Error::Input("usage: shallow_water [CELLS_ACROSS]".into()))?;
    let (world, dx) = (World::from_env()?, 1.0 / f64::from(n));
    let grid = world.grid([n.into(), 2 * usize::from(n)])?;

    let mut h = grid.field(|at| depth(at.map(|i| (i as f64 + 0.5) * dx)))?.named("h");
    h.set_boundaries(Boundary::even());
    let (mut hu, mut hv) = (h.zeros_like()?.named("hu"), h.zeros_like()?.named("hv"));
    for side in [Side::Lower, Side::Upper] {
        hu.set_boundary(0, side, Boundary::odd());
        hv.set_boundary(1, side, Boundary::odd());
    }
    let mass_before = sum(&h);

    let mut integrator = Integrator::new(Scheme::SspRk3, [&h, &hu, &hv])?;
    let (mut t, mut speed) = (world.scalar(0.0), world.scalar(0.0));
    launch(FastestWave, &mut speed, (&h, &hu, &hv));
    let mut dt = COURANT * dx / &speed;
    let state = ([&mut h, &mut hu, &mut hv], &mut t, &mut dt, &mut speed, &mut integrator);
    let ending = world.replay_while(state, |([h, hu, hv], t, dt, speed, integrator)| {
        integrator.step([h, hu, hv], t, dt, |[a, b, c], [h, hu, hv], _| {
            launch(Rates, (a, b, c), (h, hu, hv, 1.0 / dx));
        })?;
        launch(FastestWave, &mut *speed, (&*h, &*hu, &*hv));
        dt.set((COURANT * dx / &*speed).min(T_END - &*t));
        Ok(t.less(T_END))
    })?;

    let drift = (sum(&h) / mass_before - 1.0).get()?;
    let (steps, t, digest) = (ending.iterations.get()?, t.get()?, h.digest()?);
    if world.rank() == 0 {
        println!("steps: {steps}\ntime: {t}\nrelative change of mass: {drift:e}\ndigest: {digest}");
    }
    let mut surface = grid.zeros::<f64>()?.named(&format!("Surface in mm after {T_END} s"));
    surface.set(1000.0 * (&h - 1.0));
    surface.save("shallow-water.png")
}
