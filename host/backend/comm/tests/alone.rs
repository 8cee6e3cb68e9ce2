//! One rank without a launcher.

use std::panic::Location;

use super::job::{self, LONG, has_line, run};
use super::{call, conform, sleep};
use crate::backend::comm::launcher::Launch;
use crate::backend::comm::{Comm, Host, Options};

#[test]
fn one_rank_is_its_own_peer() {
    run(1, LONG, conform).succeeded();
}

#[test]
fn a_kernel_that_never_ends_is_named() {
    let spin = |comm: &Comm| comm.poll(call("sync"), &|| "spin on gpu0".into(), &mut || Ok(false));
    run(1, 1.0, spin).reported_by(1.0).says("rank 0*is in sync at*waiting for spin on gpu0");
}

#[test]
fn a_region_that_never_ends_is_named() {
    let ended = run(1, 1.0, |comm| {
        let _region = comm.enter("mesh", Location::caller());
        sleep(LONG);
        Ok(())
    });
    ended.reported_by(1.0).says("rank 0*is in region \"mesh\" at");
    assert!(has_line(&ended.log(0), "no progress for 1 s"));
}

#[test]
fn the_deadline_is_for_standing_still_and_not_for_a_whole_region() {
    let ended = run(1, 1.0, |comm| {
        let _region = comm.enter("time loop", Location::caller());
        for _ in 0..30 {
            comm.note(call("step"));
            sleep(0.05);
        }
        Ok(())
    });
    ended.succeeded();
}

#[test]
fn a_peer_that_does_not_exist_is_bad_input() {
    let ended = run(1, LONG, |comm| comm.send_receive(call("shift"), &[], 1, &mut [], 0));
    assert_eq!(ended.status.code(), Some(2));
    ended.says("shift names rank 1, but the last rank is 0");
}

#[test]
fn a_log_that_cannot_be_opened_is_an_error() {
    let ended = job::launch(1, || {
        let log = Some(job::folder().join("stderr/logs"));
        Comm::start(Options { log, ..Options::new(Host::Launcher) }, Location::caller()).map(drop)
    });
    assert_eq!(ended.status.code(), Some(3));
    ended.says("cannot write*stderr/logs/rank-0.log");
}

#[test]
fn a_launcher_is_told_from_a_batch_script() {
    let detect = |variables: &[(&str, &str)]| {
        let get = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        Launch::from_variables(get).map(|launch| (launch.rank, launch.least_size()))
    };
    assert_eq!(detect(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")]), None);
    assert_eq!(detect(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1")]), None);
    assert_eq!(detect(&[("SLURM_PROCID", "2"), ("SLURM_STEP_NUM_TASKS", "8")]), Some((2, 8)));
    assert_eq!(detect(&[("PMI_RANK", "1"), ("PMI_SIZE", "4")]), Some((1, 4)));
    assert_eq!(detect(&[("PMIX_RANK", "5")]), Some((5, 6)));
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_one_of_several_ranks() {
    let launch = Launch { rank: 0, size: Some(2), variable: "PMI_SIZE" };
    let error =
        crate::backend::comm::wire::open(Host::Launcher, Some(launch), &mut || Ok(())).err();
    assert!(has_line(&error.unwrap().to_string(), "without MPI*PMI_SIZE*--features mpi"));
}

#[test]
fn slurm_tells_how_many_tasks_share_this_node() {
    use crate::backend::comm::Seat;
    let on_node = |node: &str| {
        let set = [
            ("SLURM_STEP_TASKS_PER_NODE", "4(x2),3"),
            ("SLURM_NODEID", node),
            ("SLURM_LOCALID", "2"),
        ];
        Seat::from_variables(|name| {
            set.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    };
    let seat = |count| Some(Seat { place: 2, count });
    assert_eq!(["0", "1", "2", "3"].map(on_node), [seat(4), seat(4), seat(3), None]);
}
