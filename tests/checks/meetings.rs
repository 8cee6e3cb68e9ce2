//! Ranks whose hosts run ahead of their shards, and whose shards meet without them.

#![cfg(feature = "mpi")]

use kernweave::{Boundary, Cg, Field, Result, Solver, World, launch, max, stop_if, sum};

use crate::assert_line;
use crate::common::Run;
use crate::job::{program, reports};
use crate::kernels::Diffuse;

/// Loops that end by stops, of which each rank learns at another time: only the last one watches.
fn look_on_alone() -> Result<()> {
    let world = World::from_env()?;
    let is_last = world.rank() + 1 == world.ranks();
    let grid = world.grid([24, 20])?;
    let mut u = grid.field(|[i, j]| (i * j % 7) as f64)?;
    u.set_boundaries(Boundary::odd());
    let (mut next, mut x) = (u.zeros_like()?, grid.zeros()?);
    for limit in [4.0, 3.0, 2.9, 2.0] {
        world.replay(1000, (&mut u, &mut next), |(u, next)| {
            launch(Diffuse, &mut *next, &*u);
            let highest = max(&*next);
            if is_last {
                world.watch(1, &highest, |_, _| {});
            }
            stop_if(highest.less(limit), 1);
            u.swap(next);
        })?;
        launch(Diffuse, &mut next, &u);
        u += &next;
    }
    let a = |y: &mut Field<f64>, x: &Field<f64>| launch(Diffuse, y, x);
    let mut solver = Solver::new(Cg, &x)?;
    if is_last {
        solver.monitor(3, |_, _| {});
    }
    for _ in 0..3 {
        solver.solve(&mut x, &a, &u, None)?;
        u += &x;
    }
    let digest = u.digest()?;
    if is_last {
        println!("\ndigest {digest}");
    }
    Ok(())
}

fn digest_of(run: Run) -> String {
    let stdout = run.exits(0).stdout;
    stdout.lines().find(|line| line.contains("digest")).expect("a digest").into()
}

#[test]
fn ranks_that_learn_of_a_stop_at_different_times_stay_in_step() {
    let run = program(look_on_alone);
    assert_eq!(digest_of(run().env("KERNWEAVE_DEVICES", "cpu,cpu").ranks(3)), digest_of(run()));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn ranks_on_gpus_that_learn_of_a_stop_at_different_times_stay_in_step() {
    let run = program(look_on_alone);
    let expected = digest_of(run());
    for (ranks, devices, transport) in [
        (3, "gpu0", "ipc"),
        (2, "gpu0,gpu0", "ipc"),
        (3, "gpu0,cpu", "ipc"),
        (2, "gpu0,gpu0", "staging"),
    ] {
        let run = run().env("KERNWEAVE_DEVICES", devices).env("KERNWEAVE_TRANSPORT", transport);
        assert_eq!(digest_of(run.ranks(ranks)), expected, "{devices} by {transport}");
    }
}

/// A loop with halos and sums, in whose third trip rank 1 does what `FAULT` says.
fn go_astray() -> Result<()> {
    let fault = std::env::var("FAULT").unwrap();
    let world = World::from_env()?;
    let grid = world.grid([30, 4])?;
    let (mut u, mut next) = (grid.field(|[i, _]| i as f64)?, grid.zeros()?);
    let mut trip = 0;
    world.repeat(200, || {
        trip += 1;
        match &*fault {
            _ if world.rank() != 1 || trip != 3 => {}
            // SAFETY: `raise` touches no memory.
            "stop" => _ = unsafe { libc::raise(libc::SIGSTOP) },
            "sum" => u -= sum(&next),
            _ => return world.sync(),
        }
        launch(Diffuse, &mut next, &u);
        u.set(&next / sum(&next));
        Ok(())
    })?;
    world.sync()
}

fn faults_are_reported(run: impl Fn() -> Run, devices: &str) {
    let with = |fault| run().env("FAULT", fault).env("KERNWEAVE_DEVICES", devices).ranks(2);
    let stopped = reports(with("stop").env("KERNWEAVE_DEADLINE", "5"));
    assert_line(&stopped.stderr, "no progress for 5 s*held up by rank 1");
    assert_line(&stopped.stderr, "rank 0 is in *meetings.rs:*waiting for rank 1");
    for fault in ["sum", "read"] {
        let ran = reports(with(fault));
        assert!(!ran.stderr.contains("no progress"), "{ran}");
        assert_line(&ran.stderr, "rank 0 is in halo exchange*meetings.rs:");
        assert_line(&ran.stderr, "rank 1 is in *meetings.rs:");
    }
}

#[test]
fn a_rank_that_goes_astray_in_a_loop_is_reported() {
    faults_are_reported(program(go_astray), "cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_rank_that_goes_astray_in_a_loop_on_gpus_is_reported() {
    faults_are_reported(program(go_astray), "gpu0");
}
