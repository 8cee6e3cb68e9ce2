//! A kernel that panics, and a statement that breaks a rule, give errors that name their lines.

use std::env;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernweave::{Boundary, Error, Result, World, launch, stop_if, sum};

use crate::kernels::{LookUp, Root};
use crate::worlds::{cpus, on, plain};

/// A program that fails, and the text on the line of `kernels.rs` at which it does.
type Fault = (fn(&World) -> Result<()>, &'static str);

const FAULTS: [Fault; 3] = [
    (a_bad_index, "table[*position as usize]"),
    (a_panic_in_a_loop, "a negative number"),
    (a_panic_on_scalars, "a negative number"),
];

fn a_bad_index(world: &World) -> Result<()> {
    let (layout, table) = (world.layout(100_000)?, world.table(&[1.0, 2.0, 3.0])?);
    let mut values = layout.zeros()?;
    launch(LookUp, &mut values, (&layout.field(|i| 2 + u32::from(i == 77_777))?, &table));
    sum(&values).get().map(drop)
}

fn a_panic_in_a_loop(world: &World) -> Result<()> {
    let mut x = world.layout(1000)?.field(|_| 1e30)?;
    world.repeat(500, || {
        launch(Root, (), &mut x);
        x -= 1.0;
    })?;
    world.sync()
}

fn a_panic_on_scalars(world: &World) -> Result<()> {
    let mut total = sum(&world.layout(10)?.field(|_| -1.0)?);
    launch(Root, (), &mut total);
    total.get().map(drop)
}

fn is_named(world: &World, (program, text): Fault) {
    let line = 1 + include_str!("kernels.rs").lines().position(|it| it.contains(text)).unwrap();
    let earlier = world.scalar(1.0);
    let error = program(world).unwrap_err();
    assert!(error.to_string().contains(&format!("kernels.rs:{line}")), "{error}");
    assert!(matches!(error, Error::Device(_)) && error.exit_code() == 3, "{error}");
    assert!(earlier.get().is_err(), "a value was returned after the failure");
}

#[test]
fn a_kernel_that_panics_names_its_line_on_the_cpu() {
    for fault in FAULTS {
        for builder in cpus().into_iter().chain([plain()]) {
            is_named(&builder.take_over(false).build().unwrap(), fault);
        }
    }
}

/// A trap ends all use of a GPU in its process, so this test runs itself once for each fault.
#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_kernel_that_panics_names_its_line_on_a_gpu() {
    const WHICH: &str = "KERNWEAVE_TEST_FAULT";
    if let Ok(which) = env::var(WHICH) {
        let world = on("gpu0").take_over(false).build().unwrap();
        return is_named(&world, FAULTS[which.parse::<usize>().unwrap()]);
    }
    for which in 0..FAULTS.len() {
        let name = "faults::a_kernel_that_panics_names_its_line_on_a_gpu";
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--include-ignored", "--exact", name]).env(WHICH, which.to_string());
        let output = command.output().unwrap();
        let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success() && out.contains("1 passed"), "fault {which}: {out}{err}");
    }
}

/// Checks that a program of one line is refused, with that line and this cause.
#[track_caller]
fn refused<R>(cause: &str, program: impl FnOnce(&World) -> Result<R>) {
    let world = on("cpu").take_over(false).build().unwrap();
    let error = program(&world).and_then(|_| world.sync()).unwrap_err().to_string();
    let place = format!("faults.rs:{}: ", std::panic::Location::caller().line());
    assert!(error.contains(cause) && error.contains(&place), "{error}");
}

#[test]
fn a_closed_body_cannot_depend_on_the_host() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let step = |w: &World| drop(w.scalar(CALLS.fetch_add(1, Relaxed)));
    refused("changes from one call", |w| w.replay(2, (), |()| step(w)));
    refused("changes from one", |w| w.replay(1, (), |()| w.replay(2, (), |()| step(w)).map(drop)));
    let zeros = |w: &World| w.layout(1).unwrap().scratch::<f64>();
    refused("`get` cannot stand", |w| w.replay(2, (), |()| w.scalar(1.0).get().map(drop)));
    refused("a new field cannot", |w| w.replay(2, (), |()| w.layout(1)?.zeros::<u8>().map(drop)));
    refused("drops or rebinds", |w| w.replay(2, &mut zeros(w), |u| *u = zeros(w)));
}

#[test]
fn the_host_cannot_read_what_a_stop_may_have_skipped() {
    let past_a_stop = |w: &World| {
        stop_if(w.scalar(0_u32), 1);
        w.scalar(1.0)
    };
    refused("cannot follow a `stop_if`", |w| w.repeat(2, || past_a_stop(w).get().map(drop)));
}

#[test]
fn what_is_made_after_a_stop_that_fired_cannot_be_read() {
    const CAUSE: &str = "has no value, because it was made after";
    let count = |w: &World, trips| {
        let mut t = w.scalar(0.0);
        let looped = w.repeat(trips, || {
            stop_if(t.greater(2.5), 1);
            t = &t + 1.0;
        });
        looped.map(|_| t)
    };
    let grow = |w: &World| -> Result<_> {
        let mut u = w.layout(4)?.zeros::<f64>()?;
        w.repeat(9, || {
            stop_if(kernweave::max(&u).greater(2.5), 1);
            let mut next = u.scratch_like();
            next.set(&u + 1.0);
            u = next;
        })?;
        Ok(u)
    };
    refused(CAUSE, |w| count(w, 9)?.get());
    refused(CAUSE, |w| Ok(count(w, 9)? + 1.0));
    refused(CAUSE, |w| grow(w)?.digest());
    refused(CAUSE, |w| grow(w).map(|mut u| u += 1.0));

    let world = on("cpu").build().unwrap();
    assert_eq!(count(&world, 3).unwrap().get(), Ok(3.0));
    let (mut t, mut u) = (count(&world, 9).unwrap(), grow(&world).unwrap());
    t.set(7.0);
    u.set(&t);
    assert_eq!(u.to_vec(), Ok(vec![7.0; 4]));
}

#[test]
fn a_statement_that_makes_no_sense_is_refused() {
    let stop = |w: &World| w.scalar(1_u32);
    let zeros = |w: &World, n| w.layout(n).unwrap().zeros::<f64>().unwrap();
    refused("must stand in the body", |w| w.sync().map(|()| stop_if(stop(w), 1)));
    refused("a code is below 2^31", |w| w.repeat(1, || stop_if(stop(w), u32::MAX)));
    refused("has shape [4]", |w| w.sync().map(|()| zeros(w, 3).set(&zeros(w, 4))));
    refused("is not a point", |w| Ok(zeros(w, 3).at([3])));
    refused("has no element 2", |w| Ok(w.table(&[1.0, 2.0])?.at(2)));
}

#[test]
fn a_plan_cannot_change_a_boundary() {
    const CAUSE: &str = "`Boundary::scalar`";
    let (field, even) = (|w: &World| w.grid([8])?.zeros::<f64>(), Boundary::even);
    refused(CAUSE, |w| field(w).and_then(|mut u| w.plan(|| u.set_boundaries(even()))));
}
