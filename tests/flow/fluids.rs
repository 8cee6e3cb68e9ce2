//! The examples `lbm` and `euler`.

use std::array::from_fn;

use kernweave::{Boundary, Integrator, Result, Scheme, World, launch};

use crate::common::{Run, example};

#[path = "../../examples/lbm/kernels.rs"]
mod lbm;
#[allow(dead_code, reason = "the test takes steps of one length")]
#[path = "../../examples/euler"]
mod euler {
    pub mod fluxes;
    pub mod kernels;
}

fn printed(run: Run, key: &str) -> String {
    let ran = run.exits(0);
    assert!(ran.stdout.lines().last().unwrap().starts_with("digest: "), "{ran}");
    ran.stdout.lines().find_map(|line| line.strip_prefix(key)).unwrap().into()
}

const RUNS: [(&str, &str); 3] = [("lbm", "20 30"), ("lbm", "13 30 f32"), ("euler", "9")];

fn assert_one_digest(devices: &str, ranks: usize) {
    for (name, args) in RUNS {
        let other = example(name).args(args).env("KERNWEAVE_DEVICES", devices);
        let other = if ranks > 1 { other.ranks(ranks) } else { other };
        assert_eq!(printed(other, "digest"), printed(example(name).args(args), "digest"), "{name}");
    }
}

#[test]
fn lbm_and_euler_have_one_digest() {
    assert_one_digest("cpu,cpu,cpu,cpu", 1);
    assert_one_digest("cpu", if cfg!(feature = "mpi") { 3 } else { 1 });
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn lbm_and_euler_have_the_same_digest_on_a_gpu() {
    assert_one_digest("gpu0", 1);
    assert_one_digest("gpu0,gpu0,cpu", 1);
    assert_one_digest("gpu0", if cfg!(feature = "mpi") { 3 } else { 1 });
}

/// At this viscosity, bouncing back puts the wall exactly half a cell out.
#[test]
fn the_flow_between_plates_has_poiseuilles_profile() -> Result<()> {
    let (viscosity, force) = (3.0_f64.sqrt() / 12.0, 1e-6);
    let world = World::builder().devices("cpu").build()?;
    let grid = world.grid([2, 14, 3])?;
    let mut solid = grid.field(|[_, j, _]| u8::from(j == 0 || j == 13))?;
    let mut f = grid.field(|_| from_fn(lbm::weight::<f64>))?;
    solid.set_boundaries(Boundary::periodic());
    f.set_boundaries(Boundary::periodic());
    let mut next = f.zeros_like()?;
    world.repeat(3000, || {
        launch(lbm::StreamCollide, &mut next, (&f, &solid, 1.0 / (0.5 + 3.0 * viscosity)));
        launch(lbm::Drive, (), (&mut next, force));
        f.swap(&mut next);
    })?;
    for j in 1..13 {
        let (y, (_, u)) = (j as f64 - 0.5, lbm::moments(&f.at([1, j, 1]).get()?));
        let exact = force / (2.0 * viscosity) * y * (12.0 - y);
        assert!(((u[0] - 0.5 * force) / exact - 1.0).abs() < 1e-6, "{} for {exact} at {y}", u[0]);
    }

    // The plates take up the force on all fluid.
    let mut drag = world.scalar([0.0; 3]);
    launch(lbm::Drag, &mut drag, (&f, &solid, 1));
    assert!((drag.get()?[0] / (72.0 * force) - 1.0).abs() < 1e-6);
    Ok(())
}

/// Discontinuities bound the order at 1.
#[test]
fn sods_tube_converges_to_the_exact_solution() {
    let error = |n| printed(example("euler").arg(n), "error: ").parse::<f64>().unwrap();
    let [coarse, fine] = ["12", "28"].map(error);
    assert!(fine < 0.024 && fine < 0.7 * coarse, "{coarse} and then {fine}");
}

/// The exact states on both sides of the contact.
#[test]
fn sods_tube_has_the_exact_plateaus_along_each_axis() -> Result<()> {
    let world = World::builder().devices("cpu").build()?;
    for axis in 0..3 {
        let grid = world.grid(from_fn(|along| if along == axis { 200 } else { 1 }))?;
        let at_rest = |rho, p| [rho, 0.0, 0.0, 0.0, p / 0.4];
        let mut q =
            grid.field(|at| if at[axis] < 100 { at_rest(1.0, 1.0) } else { at_rest(0.125, 0.1) })?;
        q.set_boundaries(Boundary::even());
        let mut rates = euler::fluxes::rates(&grid, 0.005)?;
        let mut integrator = Integrator::new(Scheme::SspRk3, [&q])?;
        let (mut t, dt) = (world.scalar(0.0), world.scalar(0.001));
        world.repeat(200, || {
            integrator.step([&mut q], &mut t, &dt, |[rate], [q], _| rates(rate, q))
        })?;
        let all = q.to_vec()?;
        for (cell, density) in [(118, 0.42632), (154, 0.26557)] {
            let (rho, momentum) = (all[cell][0], all[cell][1 + axis]);
            let pressure = 0.4 * (all[cell][4] - 0.5 * momentum * momentum / rho);
            let errors = [rho - density, momentum / rho - 0.92745, pressure - 0.30313];
            assert!(errors.iter().all(|error| error.abs() < 1e-3), "{errors:?} along {axis}");
        }
    }
    Ok(())
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_lattice_stays_in_registers() -> Result<()> {
    let world = World::builder().devices("gpu0").build()?;
    let grid = world.grid([96; 3])?;
    let (mut f, solid) = (grid.scratch::<[f64; 19]>(), grid.scratch());
    f.set_boundaries(Boundary::periodic());
    let mut next = f.scratch_like();
    let plan = world.plan(|| launch(lbm::StreamCollide, &mut next, (&f, &solid, 1.0)))?;
    let [usage] = plan.usage() else { panic!("{plan}") };
    assert!(usage.registers >= 38 && usage.spilled_bytes + usage.local_bytes == 0, "{plan}");
    assert!(plan.to_string().contains(&format!("{} registers", usage.registers)), "{plan}");
    assert_eq!(grid.shards()[0].bytes >> 20, 0, "a plan allocates no field");
    Ok(())
}
