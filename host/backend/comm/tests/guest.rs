//! The library inside an application that owns MPI.

use std::panic::Location;

use mpi::ffi::{RSMPI_Comm_c2f, RSMPI_Comm_f2c};
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives};

use super::job::{self, Ended, LONG, SHORT, has_line};
use super::{conform, sleep, sum};
use crate::backend::comm::{Comm, Host};
use crate::error::{Error, Result};

/// Runs `program` as a guest of an application that uses MPI before and after it.
fn visit(ranks: usize, deadline: f64, program: impl FnOnce(&Comm) -> Result<()>) -> Ended {
    job::launch(ranks, || {
        let universe = mpi::initialize().unwrap();
        let world = universe.world();
        // SAFETY: the world is a communicator.
        let host = Host::Fortran(unsafe { RSMPI_Comm_c2f(world.as_raw()) });
        program(&Comm::start(job::options(host, deadline), Location::caller())?)?;
        let mut all = vec![0; ranks];
        world.all_gather_into(&world.rank(), &mut all[..]);
        assert!(all.into_iter().eq(0..ranks as i32));
        Ok(())
    })
}

#[test]
fn a_guest_leaves_mpi_and_signals_to_the_application() {
    let ended = visit(3, LONG, |comm| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
        assert_eq!(caught & 1 << (libc::SIGTERM - 1), 0);
        // SAFETY: the handle is a communicator while `comm` lives.
        let code = unsafe { mpi::ffi::MPI_Barrier(RSMPI_Comm_f2c(comm.fortran_handle().unwrap())) };
        assert_eq!(code, 0);
        conform(comm)
    });
    ended.succeeded();
}

#[test]
fn a_deadline_is_a_returned_error_on_every_rank() {
    let ended = visit(3, SHORT, |comm| {
        sleep(if comm.rank() == 1 { SHORT + 2.5 } else { 0.0 });
        let error = sum(comm, 1).unwrap_err();
        assert!(matches!(&error, Error::Deadline(text) if has_line(text, "held up by rank 1")));
        assert!(comm.is_broken());
        assert_eq!(sum(comm, 1), Err(error));
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn a_disagreement_is_a_returned_error_and_delivers_no_data() {
    let ended = visit(2, LONG, |comm| {
        let mut bytes = [comm.rank() as u8; 4];
        let error = comm.broadcast(super::call("broadcast"), comm.rank(), &mut bytes).unwrap_err();
        assert!(has_line(&error.to_string(), "rank 1: 4 bytes from rank 1"), "{error}");
        assert_eq!(bytes, [comm.rank() as u8; 4]);
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn a_communicator_is_refused_before_mpi_has_started() {
    let start = || Comm::start(job::options(Host::Fortran(0), LONG), Location::caller()).map(drop);
    let ended = job::launch(1, start);
    assert_eq!(ended.status.code(), Some(2));
    ended.says("call MPI_Init before");
}
