//! The checks `cpu` and `finite`: what they find, and that they leave sound programs alone.

use kernweave::{Check, Result, World, launch, max, sum};

use crate::common::{Run, kernweave};
use crate::job::program;
use crate::kernels::{ColdStart, CountUp, UnsteadySum};
use crate::worlds::on;
use crate::{assert_line, message};

/// The line of the statement that goes astray.
const ASTRAY: u32 = line!() + 4;

fn count(world: &World) -> Result<()> {
    let mut count = world.grid([40, 33])?.zeros()?.named("count");
    let twice = || world.repeat(2, || launch(CountUp, (), &mut count)).map(drop);
    world.repeat(5, twice).and_then(|_| world.sync())
}

fn assert_astray(text: &str, place: &str) {
    let moment = "iteration 1, in iteration 2 of the loop at *values.rs:* (statement 3 of the run)";
    assert_line(
        text,
        &format!("the CPU disagrees with `count_up` at *values.rs:{ASTRAY}, {moment}"),
    );
    assert_line(text, &format!("count[7, 30] is * on {place} and * on the CPU"));
    assert_line(text, "2 of 1320 points differ");
}

fn differences_are_found(devices: &str, place: &str) -> Result<()> {
    let checked = || on(devices).check(Check::Cpu).build();
    assert_astray(&message(count(&checked()?)), place);
    let world = checked()?;
    let mut total = world.scalar(0.0);
    launch(UnsteadySum, &mut total, &world.layout(9)?.field(|_| 1.0)?);
    let text = message(total.get());
    assert_line(&text, "the CPU disagrees with `unsteady_sum`");
    assert_line(&text, "the scalar is *, and * on the CPU");
    Ok(())
}

fn the_first_value_that_is_not_finite_is_found(devices: &str, place: &str) -> Result<()> {
    let checked = || on(devices).check(Check::Finite).build();
    let world = checked()?;
    let grid = world.grid([6, 7, 8])?;
    let mut depth = grid
        .field(|[i, j, k]| if i == 1 && j >= 5 && k == 3 { 2.0_f32 } else { 9.0 })?
        .named("depth");
    let (mut speed, line) = (grid.zeros()?.named("speed"), line!() + 3);
    let text = message(world.repeat(9, || {
        depth -= 1.0;
        speed.set(1.0 / &depth);
        speed *= 0.0;
    }));
    assert_line(&text, &format!("not finite after `*` at *values.rs:{line}, iteration 2 "));
    assert_line(&text, &format!("speed[1, 5, 3] is inf on {place}"));
    assert_line(&text, "2 of 336 points are not finite");

    let u = checked()?.layout(9)?.field(|_| f64::MAX)?;
    assert_eq!(max(&u).get()?, f64::MAX);
    assert_line(&message(sum(&u).get()), "the scalar is inf");
    let u = checked()?.layout(9)?.field(|i| if i == 4 { f64::NAN } else { 0.0 })?.named("u");
    assert_line(&message(sum(&u).get()), "among its inputs, u[4] was NaN");
    Ok(())
}

#[test]
fn faults_are_found_on_the_cpu() -> Result<()> {
    differences_are_found("cpu,cpu,cpu,cpu", "cpu")?;
    the_first_value_that_is_not_finite_is_found("cpu,cpu", "cpu")
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn faults_are_found_on_a_gpu() -> Result<()> {
    differences_are_found("gpu0", "gpu0")?;
    the_first_value_that_is_not_finite_is_found("gpu0", "gpu0")
}

#[test]
#[cfg(feature = "mpi")]
fn ranks_report_the_first_difference_of_all_once() {
    let run = program(|| count(&World::from_env()?))().env("KERNWEAVE_SPLIT", "5,20,15");
    let ran = crate::job::reports(run.env("KERNWEAVE_CHECK", "cpu").ranks(3));
    assert_astray(&ran.stderr, "cpu of rank 1");
}

#[test]
fn the_variable_needs_no_rebuild() {
    let run = program(|| count(&World::from_env()?));
    run().exits(0);
    assert_astray(&run().env("KERNWEAVE_CHECK", " Finite, CPU").exits(3).stderr, "cpu");
    run()
        .env("KERNWEAVE_CHECK", "gpu")
        .exits(2)
        .says("`gpu`, and should be cpu, finite or cpu,finite");
}

fn checks_change_no_result(commands: &[&str], devices: &str) {
    for command in commands {
        let digest = |run: Run| run.json()["digest"].as_str().unwrap().to_owned();
        let checked = kernweave(command).env("KERNWEAVE_CHECK", "cpu,finite");
        assert_eq!(digest(checked.env("KERNWEAVE_DEVICES", devices)), digest(kernweave(command)));
    }
}

const COMMANDS: [&str; 7] = [
    "solve convdiff:6 --precond jacobi",
    "step wave --grid 9x10 --steps 4 --boundary mirror",
    "solve poisson:6 --method cg --precond chebyshev --format sell",
    "solve convdiff:5 --method gmres --restart 4 --precond block-jacobi --format csr",
    "solve poisson:12 --method cg --precond multigrid",
    "solve convdiff:6 --precision f32 --rtol 1e-4",
    "step advect --grid 5x6x7 --steps 2 --boundary periodic",
];

#[test]
fn checks_change_no_result_on_the_cpu() {
    checks_change_no_result(&COMMANDS, "cpu,cpu,cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn checks_change_no_result_on_a_gpu() {
    checks_change_no_result(&COMMANDS[..2], "gpu0,gpu0");
}

/// The fused pass runs first, so it alone meets the kernel's first call.
#[test]
fn a_fused_pass_that_differs_from_its_statements_is_found() {
    let run = program(|| {
        let layout = on("cpu").threads(1).check(Check::Cpu).build()?.layout(6)?;
        let (mut x, mut y) = (layout.field(|_| 1.0)?, layout.zeros()?.named("y"));
        x += 2.0;
        launch(ColdStart, &mut y, &x);
        y.digest().map(drop)
    });
    let ran = run().exits(3);
    assert_line(&ran.stderr, "the fused pass `add+cold_start` at *values.rs:* disagrees with its");
    assert_line(&ran.stderr, "y[0] is 6.0 on cpu and 7.0 when fused");
}
