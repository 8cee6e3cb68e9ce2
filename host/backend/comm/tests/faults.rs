//! Jobs that go wrong, each of which must end soon and name the rank at fault.
//!
//! Those with the `LONG` deadline must be found out without it.

use std::panic::Location;

use super::job::{self, LONG, SHORT, has_line, raise, run};
use super::{Total, call, sleep, sum};
use crate::backend::comm::{Comm, Detail, Host};
use crate::error::{Error, Result};

/// Reduces together, lets `culprit` commit its `fault`, and reduces again.
fn between_sums(comm: &Comm, culprit: usize, fault: impl FnOnce() -> Result<()>) -> Result<()> {
    sum(comm, 1)?;
    if comm.rank() == culprit {
        fault()?;
    }
    sum(comm, 1).map(drop)
}

/// Trades `bytes` with the other of two ranks, as a halo exchange does.
fn halo(comm: &Comm, layout: u64, bytes: usize) -> Result<()> {
    let (halo, peer) = (call("halo").with(Detail { layout, ..Detail::default() }), 1 - comm.rank());
    let [mine, theirs] = [0, 1].map(|_| vec![0u8; bytes].leak().as_mut_ptr());
    comm.begin(halo);
    // SAFETY: both buffers are leaked.
    let mut requests =
        unsafe { vec![comm.receive(peer, 0, theirs, bytes), comm.send(peer, 0, mine, bytes)] };
    comm.wait(halo, &mut requests)
}

#[test]
fn mismatched_peers_are_shown_with_their_cycle() {
    let ended = run(3, LONG, |comm| {
        let next = (comm.rank() + 1) % 3;
        comm.send_receive(call("send_receive"), &[0; 8], next, &mut [0; 8], next)
    });
    ended.reported_by(0.0).says("the ranks wait for each other").says("cycle: rank 0 → ");
    ended.says("rank 2: sending 8 bytes to rank 0, expecting 8 from rank 0");
}

#[test]
fn partners_with_different_element_types_exchange_nothing() {
    let ended = run(2, LONG, |comm| {
        let (element, peer) = (["f64", "u64"][comm.rank()], 1 - comm.rank());
        let swap = call("swap").with(Detail { layout: 0, count: 1, element });
        comm.send_receive(swap, &[0; 8], peer, &mut [0; 8], peer)
    });
    ended.reported_by(0.0).says("rank 0 is in swap (1 × f64)").says("rank 1 is in swap (1 × u64)");
}

#[test]
fn halos_of_different_layouts_are_not_delivered() {
    let ended = run(2, LONG, |comm| halo(comm, 0xa + comm.rank() as u64, 8));
    ended
        .reported_by(0.0)
        .says("rank 0 is in halo (layout a)")
        .says("rank 1 is in halo (layout b)");
}

#[test]
fn halos_of_different_lengths_are_an_error() {
    let ended = run(2, LONG, |comm| halo(comm, 1, 8 << comm.rank()));
    ended.reported_by(0.0).says("halo*expects * bytes from rank *: it sent");
}

#[test]
fn a_skipped_reduction_is_caught_at_the_next() {
    let ended = run(3, LONG, |comm| {
        if comm.rank() != 1 {
            sum(comm, 1)?;
        }
        sum(comm, 2).map(drop)
    });
    ended.reported_by(0.0).says("the ranks disagree");
    ended.says("rank 1 is in sum at").says("ranks 0, 2 are in sum at");
}

#[test]
fn a_reduction_skipped_for_a_message_is_a_cycle() {
    let ended = run(2, LONG, |comm| {
        if comm.rank() == 0 {
            sum(comm, 1)?;
        }
        halo(comm, 1, 8)
    });
    ended
        .reported_by(0.0)
        .says("rank 1 is in halo*waiting for rank 0")
        .says("cycle: rank 0 → 1 → 0");
}

#[test]
fn reductions_of_different_lengths_are_both_shown() {
    let ended = run(3, LONG, |comm| {
        comm.all_reduce(call("dots"), &mut vec![Total(1); [2, 9000, 400][comm.rank()]])
    });
    ended.reported_by(0.0).says("rank 0: reducing 2 × 8").says("rank 1: reducing 9000 × 8");
}

#[test]
fn two_different_commands_in_one_job_are_both_shown() {
    let ended = run(4, LONG, |comm| match comm.rank() {
        0 | 1 => comm.broadcast(call("solve"), 0, &mut [0; 64]),
        _ => comm.all_gather(call("step"), &1).map(drop),
    });
    ended.reported_by(0.0).says("ranks 0-1 are in solve").says("ranks 2-3 are in step");
}

/// `KERNWEAVE_TEST_RANKS=55` tries this on a larger job, which needs longer to start.
#[test]
fn a_stopped_process_is_named_without_its_help() {
    let ranks = std::env::var("KERNWEAVE_TEST_RANKS").map_or(4, |ranks| ranks.parse().unwrap());
    let deadline = SHORT.max(ranks as f64 / 2.0);
    let ended = run(ranks, deadline, |comm| {
        between_sums(comm, 0, || {
            raise(libc::SIGSTOP);
            Ok(())
        })
    });
    ended.reported_by(deadline).says("held up by rank 0").says("rank 0 (*, cpu) is silent");
}

#[test]
fn a_rank_lost_in_its_own_code_is_named_with_its_latest_call() {
    let ended = run(3, SHORT, |comm| {
        between_sums(comm, 2, || {
            sleep(LONG);
            Ok(())
        })
    });
    ended.reported_by(SHORT).says("held up by rank 2").says("rank 2 (*) is busy").says("after sum");
}

#[test]
fn the_programs_own_mpi_calls_are_watched_in_a_region() {
    use mpi::traits::CommunicatorCollectives;
    let ended = run(3, SHORT, |comm| {
        sleep(if comm.rank() == 1 { LONG } else { 0.0 });
        let _region = comm.enter("barrier", Location::caller());
        mpi::topology::SimpleCommunicator::world().barrier();
        Ok(())
    });
    ended.reported_by(SHORT).says("rank 1 (*) is busy").says("ranks 0, 2*in region \"barrier\"");
}

#[test]
fn a_rank_that_never_starts_the_library_is_named() {
    let ended = job::launch(3, || {
        sleep(if job::rank() == 1 { LONG } else { 0.0 });
        Comm::start(job::options(Host::Launcher, SHORT), Location::caller()).map(drop)
    });
    // MPICH's launcher gives the signal with which it ended the rank that never joined.
    assert!(matches!(ended.status.code(), Some(3 | libc::SIGKILL)) && ended.seconds < SHORT + 5.0);
    ended.says("held up by rank 1").says("ranks 0, 2*are in start-up");
}

#[test]
fn a_killed_process_is_named_and_its_log_survives() {
    let ended = run(3, SHORT, |comm| {
        between_sums(comm, 1, || {
            comm.log("last words");
            raise(libc::SIGKILL);
            Ok(())
        })
    });
    assert!(!ended.status.success() && ended.seconds < SHORT + 5.0);
    let log = ended.log(1);
    assert!(log.ends_with("last words\n"), "{log}");
    assert!(has_line(&log, "rank 1 of 3"), "{log}");
    // MPICH's launcher kills the other ranks before any can speak.
    if log.contains("Open MPI") {
        ended.says("rank 1 *signal 9");
    }
}

#[test]
fn a_panic_ends_the_job_with_its_message() {
    let ended = run(3, LONG, |comm| between_sums(comm, 1, || panic!("the mesh is inside out")));
    ended.reported_by(0.0).says("the mesh is inside out").says("rank 1 on * panicked after sum");
}

#[test]
fn a_rank_that_calls_exit_left_early() {
    let ended = run(3, LONG, |comm| between_sums(comm, 2, || std::process::exit(0)));
    ended.reported_by(0.0).says("rank 2 left early").says("ranks 0-1 are in sum");
}

#[test]
fn a_rank_that_returns_an_error_gets_to_print_it() {
    let ended = run(3, LONG, |comm| between_sums(comm, 1, || Err(Error::Input("no mesh".into()))));
    ended.reported_by(0.0).says("rank 1 left early").says("error: no mesh");
}

#[test]
fn a_failure_of_one_rank_ends_all_with_its_message_and_code() {
    let ended = run(3, LONG, |comm| {
        between_sums(comm, 2, || {
            comm.fail(&Error::Input("there is no gpu7".into()));
            Ok(())
        })
    });
    assert_eq!(ended.status.code(), Some(2));
    assert_eq!(ended.stderr.matches("there is no gpu7").count(), 1);
    assert!(ended.seconds < 5.0);
}
