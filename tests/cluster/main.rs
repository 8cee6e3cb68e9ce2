//! What a job meets on a cluster: several hosts, a scheduler's limits, and nodes with several GPUs.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests of hangs use the rest")]
#[path = "../checks/job.rs"]
mod job;

#[cfg(all(feature = "cuda", feature = "mpi"))]
mod gpus;
#[cfg(feature = "mpi")]
mod hosts;
mod limits;
