//! `KERNWEAVE_TRACE`, its summary, and the ranges that NVIDIA's profilers see.

use std::time::Duration;

use kernweave::{Reduction, Result, World, launch, stop_if, sum};
use serde_json::Value;
use tempfile::tempdir;

use crate::assert_line;
use crate::common::{Run, kernweave};
use crate::job::program;
use crate::kernels::Diffuse;

const REGION: &str = "a \"quoted\" \\ name\n";

/// Five steps, of which a stop ends the last. Rank 1 is late for them.
fn diffuse() -> Result<()> {
    let world = World::from_env()?;
    let grid = world.grid([512, 256])?;
    let (mut u, mut next) = (grid.field(|[i, j]| (i * j) as f64)?.named("u"), grid.zeros()?);
    let (mut steps, _region) = (world.scalar(0.0), world.region(REGION));
    std::thread::sleep(Duration::from_millis(if world.rank() == 1 { 300 } else { 0 }));
    world.repeat(100, || {
        launch(Diffuse, &mut next, &u);
        u.swap(&mut next);
        steps += 1.0;
        stop_if(steps.at_least(5.0), 1);
    })?;
    world.all_ranks().all_reduce(&mut sum(&u).get()?, Reduction::Max)
}

/// The events and the summary of a run.
fn traced(run: Run) -> (Vec<Value>, String) {
    let folder = tempdir().unwrap();
    let ran = run.env("KERNWEAVE_TRACE", "t.json").in_folder(&folder).exits(0);
    let file: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("t.json")).unwrap()).unwrap();
    (file["traceEvents"].as_array().unwrap().clone(), ran.stderr)
}

fn number(event: &Value, key: &str) -> f64 {
    event[key].as_f64().unwrap()
}

fn check(run: Run, devices: &str, ranks: usize) {
    let run = run.env("KERNWEAVE_DEVICES", devices);
    let (events, summary) = traced(if ranks > 1 { run.ranks(ranks) } else { run });
    let (names, shards) = (devices.split(','), devices.split(',').count());
    let mut kernel_microseconds = 0.0;
    for rank in 0..ranks {
        let of = |kind: &str, name: &str| {
            let named = |event: &&Value| event["name"].as_str().unwrap().starts_with(name);
            Vec::from_iter(
                events.iter().filter(|it| it["pid"] == rank && it["cat"] == kind).filter(named),
            )
        };
        let (groups, region) = (of("group", "diffuse"), of("region", REGION)[0]);
        assert_eq!(groups.len(), 5);
        assert_line(groups[0]["args"]["at"].as_str().unwrap(), "traces.rs:");
        assert!(groups.iter().all(|group| group["args"]["bytes"] == 16 * 512 * 256 / ranks));
        assert_eq!((of("exchange", "halo of u").len(), of("message", "all_reduce").len()), (5, 1));

        for (shard, device) in (rank * shards..).zip(names.clone()) {
            let name = format!("{device} (shard {shard})");
            let track = &events.iter().find(|it| it["args"]["name"] == name).unwrap()["tid"];
            let on_track = |all: Vec<&Value>| {
                Vec::from_iter(all.into_iter().filter(|it| it["tid"] == *track).cloned())
            };
            let kernels = on_track(of("kernel", "diffuse"));
            assert!(kernels.len() >= 5 && !on_track(of("copy", "upload")).is_empty());
            assert_eq!(on_track(of("copy", "copy_boxes")).is_empty(), ranks * shards == 1);
            // Each follows the one before, within the region that the host was in.
            let mut end = number(region, "ts");
            for kernel in &kernels {
                assert!(number(kernel, "ts") > end - 1.0, "{kernel} after {end}");
                end = number(kernel, "ts") + number(kernel, "dur");
                kernel_microseconds += number(kernel, "dur");
            }
            // Between several shards the scalar work after the pass is launched apart.
            let tails = on_track(of("kernel", "add"));
            assert_eq!(tails.len(), if ranks * shards == 1 { 0 } else { 5 });
            kernel_microseconds += tails.iter().map(|tail| number(tail, "dur")).sum::<f64>();
            assert!(end < number(region, "ts") + number(region, "dur") + 1e4);
        }
        assert_line(&summary, &format!("rank {rank}: of * ms it waited * for other ranks"));
        assert!(
            rank != 0 || ranks == 1 || !of("wait", "wait for ranks in halo exchange").is_empty()
        );
    }
    let line = summary.lines().find(|line| line.contains("diffuse at")).unwrap();
    let [time, _, runs, rate] =
        [0, 1, 2, 3].map(|n| line.split_whitespace().nth(n).unwrap().parse::<f64>().unwrap());
    assert!(runs == 5.0 && (time - kernel_microseconds / 1e3).abs() < 0.002, "{summary}");
    let expected = 5.0 * 16.0 * 512.0 * 256.0 / kernel_microseconds / 1e3;
    assert!((rate - expected).abs() < 0.06 + 1e-3 * expected, "{summary}");
}

#[test]
fn a_trace_shows_every_rank_and_shard() {
    let run = program(diffuse);
    check(run(), "cpu", 1);
    check(run(), "cpu,cpu", if cfg!(feature = "mpi") { 2 } else { 1 });
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_trace_has_the_times_of_a_gpu() {
    let run = program(diffuse);
    check(run(), "gpu0", 1);
    check(run(), "gpu0,cpu", if cfg!(feature = "mpi") { 2 } else { 1 });
}

#[test]
fn the_worlds_of_a_process_share_one_file() {
    let (events, _) = traced(program(|| diffuse().and_then(|()| diffuse()))());
    assert_eq!(events.iter().filter(|event| event["cat"] == "region").count(), 2);
}

#[test]
fn a_trace_changes_no_result_and_a_bad_path_is_refused() {
    let (folder, run) = (tempdir().unwrap(), || kernweave("solve convdiff:8"));
    let traced = run().env("KERNWEAVE_TRACE", "t.json").in_folder(&folder).json();
    assert_eq!(traced["digest"], run().json()["digest"]);
    run().env("KERNWEAVE_TRACE", folder.path()).exits(3).says("cannot write");
}

#[test]
#[cfg(feature = "cuda")]
fn a_profiler_gets_a_range_for_each_group_and_region() {
    let (run, folder) = (program(diffuse), tempdir().unwrap());
    let (library, source) =
        (folder.path().join("profiler.so"), crate::common::data("checks/profiler.c"));
    Run::of("cc").args("-shared -fPIC -o").arg(&library).arg(source).exits(0);
    let text = run().env("NVTX_INJECTION64_PATH", library).exits(0).stderr;
    assert!(text.starts_with("push") && text.contains(&format!("push {REGION}")), "{text}");
    assert_eq!(text.matches("push diffuse\npop\n").count(), 5, "{text}");
    assert_eq!(text.matches("push ").count(), text.matches("pop\n").count());
}
