//! Jobs on two hosts, which `hosts.sh` makes of network namespaces.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kernweave::{World, sum};
use serde_json::json;
use tempfile::tempdir;

use crate::common::{Run, data, kernweave, program};
use crate::job;

fn two_hosts() -> Run {
    Run::of(data("cluster/hosts.sh")).arg("2")
}

#[test]
#[cfg_attr(not(namespaces), ignore = "needs network namespaces")]
fn digests_and_checkpoints_are_those_of_one_process() {
    let (folder, wave) = (tempdir().unwrap(), "step wave --grid 24x20x9");
    let across = |args: &str| two_hosts().env("HOSTS_RANKS", "2").arg(program()).args(args);
    let checkpoint = folder.path().join("wave.npz");
    across(wave).args("--steps 7 --checkpoint").arg(&checkpoint).exits(0);
    let resumed = across(wave).args("--steps 15 --resume").arg(&checkpoint).json();
    assert_eq!(resumed["digest"], kernweave(wave).args("--steps 15").json()["digest"]);
    let solve = "solve poisson:20 --method cg --precond amg";
    assert_eq!(across(solve).json()["digest"], kernweave(solve).json()["digest"]);

    let listed = across("devices").json();
    assert_eq!([0, 3].map(|shard| &listed["shards"][shard]["host"]), ["host1", "host2"]);
    let ways = ["on one host", "on two hosts"]
        .map(|place| json!({ "between": format!("CPU shards {place}"), "way": "host memory" }));
    assert_eq!(listed["exchanges"], json!(ways));
}

#[test]
#[cfg_attr(not(namespaces), ignore = "needs network namespaces")]
fn a_folder_that_is_not_shared_is_refused_before_the_work() {
    let folder = tempdir().unwrap();
    let run = two_hosts().env("HOSTS_PRIVATE", folder.path()).arg(program());
    let ran =
        run.args("step heat --grid 8x8 --steps 1 --out").arg(folder.path().join("u.npy")).exits(3);
    ran.says("the folder must be one that all ranks share (rank 1 on host2)");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

/// The first rank's host alone has the settings, as over ssh, and it is that rank which stops.
#[test]
#[cfg_attr(not(namespaces), ignore = "needs network namespaces")]
fn a_stopped_rank_is_named_by_a_host_that_was_given_no_settings() {
    let stopping = job::program(|| {
        let world = World::builder().devices("cpu").build()?;
        let ones = world.layout(8)?.field(|_| 1.0)?;
        if world.rank() == 0 {
            // SAFETY: the signal only stops this process.
            unsafe { libc::raise(libc::SIGSTOP) };
        }
        sum(&ones).get().map(drop)
    });
    let (stopping, logs) = (stopping().command(), tempdir().unwrap());
    let run = two_hosts().env("HOSTS_FORWARD", "0").env("KERNWEAVE_DEADLINE", "4");
    let run =
        run.env("KERNWEAVE_LOG", logs.path()).arg("env").arg(format!("{}=1", job::IS_PROGRAM));
    let run = stopping.get_args().fold(run.arg(stopping.get_program()), Run::arg);
    run.exits(3).says("no progress for 4 s").says("held up by rank 0");
    assert!(logs.path().join("rank-1.log").exists());
}

/// The launcher cannot end a job across a cut link, so the test does.
#[test]
#[cfg_attr(not(namespaces), ignore = "needs network namespaces")]
fn a_cut_link_is_reported() {
    let run = Run::of("timeout").arg("60").arg(data("cluster/hosts.sh")).arg("2").arg(program());
    let run = run.args("step wave --grid 32x32 --steps 1000000000").env("HOSTS_CUT", "2:5");
    let mut command = run.env("KERNWEAVE_DEADLINE", "4").command();
    let mut job = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let report = lines.find(|line| line.starts_with("kernweave: "));
    // SAFETY: the process is this test's child, which has not been waited for.
    unsafe { libc::kill(job.id() as i32, libc::SIGTERM) };
    job.wait().unwrap();
    let report = report.expect("a report");
    assert!(
        report.contains("no progress for 4 s") && report.ends_with("held up by rank 1"),
        "{report}"
    );
}
