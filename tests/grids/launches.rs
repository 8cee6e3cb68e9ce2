//! What the halos cost, as a trace shows it.

use std::path::Path;

use kernweave::{Boundary, Result, World, launch};
use serde_json::Value;
use tempfile::tempdir;

use crate::common::kernweave;
use crate::kernels::Laplacian;
use crate::worlds::on;

/// The launches of the first shard in their order, with `k` for a kernel and `c` for a copy.
fn work(run: impl FnOnce(&Path)) -> String {
    let folder = tempdir().unwrap();
    let path = folder.path().join("trace.json");
    run(&path);
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let own = events.filter(|event| event["ph"] == "X" && event["tid"] == 3);
    let launches = own.filter(|event| event["cat"] == "kernel" || event["name"] == "copy_boxes");
    launches.map(|event| if event["cat"] == "kernel" { 'k' } else { 'c' }).collect()
}

fn work_of(devices: &str, program: impl FnOnce(&World) -> Result<()>) -> String {
    work(|path| program(&on(devices).trace(path).build().unwrap()).unwrap())
}

#[test]
fn a_step_of_heat_is_one_launch_and_at_most_one_copy() {
    for (boundary, each) in [("zero", "k"), ("periodic", "ck"), ("mirror", "ck")] {
        let args = format!("step heat --grid 8x9x10 --steps 20 --boundary {boundary}");
        let work = work(|path| drop(kernweave(&args).env("KERNWEAVE_TRACE", path).exits(0)));
        // One more kernel looks for an overflow at the end.
        assert_eq!(work, each.repeat(20) + "k");
    }
}

#[test]
fn only_a_stale_halo_is_filled() {
    let work = work_of("cpu", |world| {
        let mut u = world.grid([5, 6])?.zeros()?;
        u.set_boundaries(Boundary::periodic());
        let mut slope = u.zeros_like()?;
        for is_written in [false, false, true, false] {
            if is_written {
                u += 1.0;
            }
            launch(Laplacian, &mut slope, (&u, 1.0));
            world.sync()?;
        }
        Ok(())
    });
    assert_eq!(work, "ckkkckk");
}

#[test]
fn shards_of_one_process_write_each_others_halos() {
    let work = work_of("cpu,cpu", |world| {
        let grid = world.grid_in_blocks([600, 300], [2, 1])?;
        launch(Laplacian, &mut grid.zeros()?, (&grid.zeros()?, 1.0));
        world.sync()
    });
    assert_eq!(work, "ck");
}

#[test]
#[cfg(feature = "mpi")]
fn between_ranks_the_interior_runs_between_the_packing_and_the_unpacking() {
    let step = kernweave("step heat --grid 600x300 --steps 1");
    let work = work(|path| drop(step.env("KERNWEAVE_TRACE", path).ranks(2).exits(0)));
    assert!(work.starts_with("ckck"), "{work}");
}
