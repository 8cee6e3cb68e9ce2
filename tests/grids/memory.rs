//! A time loop that cannot fit is refused before its first step.

use std::cell::Cell;
use std::rc::Rc;

use kernweave::{Integrator, Result, Scheme, launch};

use crate::assert_fails;
use crate::kernels::Wide1;
use crate::worlds::on;

const POINTS: usize = 100_000;

/// Room for this many fields, and half of another.
fn room_for(fields: u64) -> u64 {
    (2 * fields + 1) * 4 * POINTS as u64
}

/// Three fields, a scratch field that has to be stored, and halos of 2 and 3 that follow a swap.
/// Returns the steps that ran.
fn wide_loop(devices: &str, fields: u64) -> (Result<()>, u64) {
    let begun = Rc::new(Cell::new(0));
    let run = || {
        let world = on(devices).memory(room_for(fields)).build()?;
        let (grid, t) = (world.grid([POINTS])?, world.scalar(0.0));
        let (mut u, mut v) = (grid.zeros()?.named("u"), grid.zeros()?.named("v"));
        let mut next = grid.zeros()?.named("next");
        world.repeat(3, || {
            let (begun, mut w) = (begun.clone(), grid.scratch().named("w"));
            w.set(&u + 1.0);
            launch(Wide1, (&mut next, &mut v), (&u, &w));
            u.swap(&mut next);
            world.watch(1, &t, move |step, _| begun.set(step));
        })?;
        world.sync()
    };
    (run(), begun.get())
}

fn a_loop_is_refused_before_it_starts(devices: &str) {
    assert!(matches!(wide_loop(devices, 5), (Ok(()), 3)));
    let (refused, begun) = wide_loop(devices, 4);
    assert_eq!(begun, 0);
    for part in ["needs 1.5 MiB and has 1.1 MiB free", "w: 781.", "the halo of next: "] {
        assert_fails(refused.clone(), part);
    }
}

#[test]
fn a_loop_is_refused_before_it_starts_on_cpus() {
    a_loop_is_refused_before_it_starts("cpu,cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_loop_is_refused_before_it_starts_on_a_gpu() {
    a_loop_is_refused_before_it_starts("gpu0");
}

#[test]
fn an_integrator_names_all_its_needs_and_takes_nothing() -> Result<()> {
    let grid = on("cpu").memory(room_for(6)).build()?.grid([POINTS])?;
    let (u, v) = (grid.zeros::<f64>()?.named("u"), grid.zeros()?.named("v"));
    let held = grid.shards()[0].bytes;
    assert_fails(Integrator::new(Scheme::Rk4, [&u, &v]), "the stages of v: 2.3 MiB");
    assert_eq!(grid.shards()[0].bytes, held);
    Integrator::new(Scheme::SspRk3, [&u, &v]).map(drop)
}
