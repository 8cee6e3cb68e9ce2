//! The way that halos travel is logged, can be forced, and changes no result.

use tempfile::tempdir;

use crate::assert_line;
use crate::common::kernweave;

const SOLVE: &str = "solve convdiff:12";

#[track_caller]
fn assert_travels(ranks: usize, devices: &str, transport: &str, way: &str) {
    let (folder, run) = (tempdir().unwrap(), kernweave(SOLVE).arg("--devices").arg(devices));
    let run = run.env("KERNWEAVE_TRANSPORT", transport).env("KERNWEAVE_LOG", folder.path());
    let digest = &if ranks > 1 { run.ranks(ranks) } else { run }.json()["digest"];
    assert_eq!(*digest, kernweave(SOLVE).json()["digest"]);
    for rank in 0..ranks {
        let log = std::fs::read_to_string(folder.path().join(format!("rank-{rank}.log"))).unwrap();
        assert_line(&log, &format!("devices {devices}; *; transport {}", transport.to_lowercase()));
        let mut ways = log.lines().filter_map(|line| line.split_once(" travels by ")).peekable();
        assert!(ways.peek().is_some() && ways.all(|(_, found)| found == way), "{log}");
    }
}

#[test]
fn cpu_shards_use_host_memory_whatever_is_asked_for() {
    assert_travels(1, "cpu,cpu", "auto", "host memory");
    assert_travels(if cfg!(feature = "mpi") { 2 } else { 1 }, "cpu,cpu", "IPC", "host memory");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn gpu_shards_take_the_best_way_or_the_one_asked_for() {
    assert_travels(1, "gpu0,gpu0", "auto", "device or peer copy");
    assert_travels(1, "gpu0,gpu0", "staging", "host memory");
    if cfg!(feature = "mpi") {
        assert_travels(2, "gpu0", "auto", "CUDA IPC");
        assert_travels(2, "gpu0", "staging", "host memory");
    }
}

#[test]
fn an_unknown_transport_is_refused() {
    let ran = kernweave(SOLVE).env("KERNWEAVE_TRANSPORT", "nvlink").exits(2);
    ran.says("should be one of auto | ipc | cuda-aware | staging | ipc,cuda-aware");
}
