//! Worlds on communicators of an application that owns MPI.

use std::time::Duration;

use kernweave::{Builder, Error, Result, World, sum};
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives};

use crate::assert_line;
use crate::job::program;

/// Gives the even ranks and the odd ones a world each, and uses MPI again afterwards.
fn in_halves(visit: fn(Builder, usize) -> Result<()>) -> Result<()> {
    let universe = mpi::initialize().unwrap();
    let all = universe.world();
    let half: SimpleCommunicator = all.split_by_color(Color::with_value(all.rank() % 2)).unwrap();
    // SAFETY: `half` is a communicator.
    let handle = unsafe { mpi::ffi::RSMPI_Comm_c2f(half.as_raw()) };
    // Returning would wait in MPI_Finalize for ranks that wait in the gather, and hide the error.
    if let Err(error) = visit(World::builder().communicator(handle), all.rank() as usize) {
        eprintln!("rank {}: {error}", all.rank());
        all.abort(1);
    }
    let mut ranks = vec![0; all.size() as usize];
    all.all_gather_into(&all.rank(), &mut ranks[..]);
    assert!(ranks.into_iter().eq(0..all.size()));
    Ok(())
}

#[test]
fn two_halves_of_an_application_compute_side_by_side_with_a_log_for_each_process() {
    let run = program(|| {
        in_halves(|builder, rank| {
            let (world, n) = (builder.build()?, 10 + rank % 2);
            assert_eq!((world.rank(), world.ranks()), (rank / 2, 2));
            assert_eq!(sum(&world.layout(n)?.field(|i| i as f64)?).get()?, [45.0, 55.0][rank % 2]);
            let mut other = 0;
            world.all_ranks().shift(&rank, &mut other, 1)?;
            assert_eq!(other, rank ^ 2);
            world.log(&format!("process {rank} is done"));
            Ok(())
        })
    });
    let folder = tempfile::tempdir().unwrap();
    run().env("KERNWEAVE_LOG", folder.path()).ranks(4).exits(0);
    for rank in 0..4 {
        let log = std::fs::read_to_string(folder.path().join(format!("rank-{rank}.log"))).unwrap();
        assert_eq!(log.matches("is done").count(), 1, "{log}");
        assert_line(&log, &format!("process {rank} is done"));
    }
}

#[test]
fn a_deadline_is_a_returned_error_and_the_application_goes_on() {
    let run = program(|| {
        in_halves(|builder, rank| {
            let world = builder.deadline(Duration::from_secs(3)).build()?;
            let u = world.layout(10)?.field(|i| i as f64)?;
            std::thread::sleep(Duration::from_secs(if rank == 2 { 6 } else { 0 }));
            match (rank, sum(&u).get()) {
                (0 | 2, Err(Error::Deadline(report))) => assert_line(&report, "held up by rank 1"),
                (rank, total) => assert_eq!((rank, total), (1, Ok(45.0))),
            }
            Ok(())
        })
    });
    let ran = run().ranks(3).exits(0);
    assert!(!ran.stderr.contains("kernweave:"), "{ran}");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
#[cfg(feature = "cust")]
fn a_deadline_frees_a_gpu_that_waits_for_another_rank() {
    let run = program(|| {
        in_halves(|builder, rank| {
            // SAFETY: this only sets a timer, which ends the test if the GPU stays held.
            unsafe { libc::alarm(60) };
            let world = builder.devices("gpu0").deadline(Duration::from_secs(5)).build()?;
            let mut u = world.layout(10)?.field(|i| i as f64)?;
            let mut trips = 0;
            let looped = world.repeat(500, || {
                trips += 1;
                std::thread::sleep(Duration::from_secs(if (rank, trips) == (2, 3) {
                    9
                } else {
                    0
                }));
                u /= sum(&u);
            });
            match (rank, looped.and_then(|_| world.sync())) {
                (0 | 2, Err(Error::Deadline(report))) => assert_line(&report, "held up by rank 1"),
                outcome => assert_eq!(outcome, (1, Ok(()))),
            }
            cust::context::CurrentContext::synchronize().unwrap();
            Ok(())
        })
    });
    run().ranks(3).exits(0);
}
