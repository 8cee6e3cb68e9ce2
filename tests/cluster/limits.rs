//! The memory, the cores and the tasks that a scheduler gives a job.

use std::fs;
use std::path::PathBuf;

use crate::common::{Run, kernweave, program};

/// The file with the memory limit of this process's own cgroup, in either version.
fn limit_file() -> PathBuf {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let path_for = |prefix| groups.lines().find_map(|line| Some(line.split_once(prefix)?.1));
    match path_for(":memory:") {
        Some(path) => format!("/sys/fs/cgroup/memory{path}/memory.limit_in_bytes").into(),
        None => format!("/sys/fs/cgroup{}/memory.max", path_for("0::").unwrap()).into(),
    }
}

/// The limit is a file of the test's, which only this job sees in the place of the real one.
#[test]
#[cfg_attr(not(memory_cgroup), ignore = "needs namespaces, and a cgroup with a memory limit")]
fn the_limit_of_the_jobs_own_cgroup_is_kept() {
    let limit = tempfile::NamedTempFile::new().unwrap();
    fs::write(&limit, format!("{}\n", 512 << 20)).unwrap();
    let script = r#"mount --bind "$1" "$2" && exec "$3" solve poisson:200"#;
    let run = Run::of("unshare").args("--mount sh -c").arg(script).arg("-");
    run.arg(limit.path())
        .arg(limit_file())
        .arg(program())
        .exits(2)
        .says("cpu needs 915.5 MiB and has");
}

#[test]
fn threads_are_those_of_the_allocation() {
    let allowed = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = allowed.split_once("Cpus_allowed_list:").unwrap().1.trim_start();
    let first = allowed.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    let listed = Run::of("taskset").arg("-c").arg(first).arg(program()).arg("devices").json();
    assert_eq!(listed["shards"][0]["threads"], 1);
}

#[test]
fn a_task_of_a_sweep_runs_alone_with_a_log_of_its_own() {
    let (folder, alone) = (tempfile::tempdir().unwrap(), kernweave("solve poisson:6").json());
    let task =
        kernweave("solve poisson:6").env("SLURM_PROCID", "5").env("SLURM_STEP_NUM_TASKS", "8");
    let task = task.env("KERNWEAVE_ALONE", "1").env("KERNWEAVE_LOG", folder.path());
    assert_eq!(task.json()["digest"], alone["digest"]);
    assert!(fs::read_to_string(folder.path().join("rank-5.log")).unwrap().contains("rank 0 of 1"));
}
