//! `KERNWEAVE_RECORD` and `kernweave diff`.

use std::fs;
use std::path::Path;

use kernweave::{Result, dot, launch};
use tempfile::tempdir;

use crate::assert_line;
use crate::common::{Ran, Run, data, kernweave};
use crate::kernels::Diffuse;
use crate::worlds::on;

fn record(run: Run, folder: &Path, name: &str) {
    run.env("KERNWEAVE_RECORD", name).in_folder(folder).exits(0);
}

#[track_caller]
fn diff(folder: &Path, args: &str, code: i32) -> Ran {
    kernweave("diff").args(args).in_folder(folder).exits(code)
}

#[track_caller]
fn assert_agree(folder: &Path, names: &str, at_least: u64) {
    let found = diff(folder, &format!("{names} --json"), 0).json();
    assert!(found["agree"] == true && found["statements"].as_u64().unwrap() >= at_least, "{found}");
}

#[test]
fn records_of_one_run_agree_on_all_layouts() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    for command in [
        "solve convdiff:7 --precond jacobi",
        "solve poisson:12 --method cg --precond multigrid",
        "step advect --grid 9x7 --steps 5 --boundary mirror",
    ] {
        record(kernweave(command), folder, "a");
        record(kernweave(command).args("--devices cpu,cpu,cpu --split 5,0,2"), folder, "b");
        assert_agree(folder, "a b", 20);
        if cfg!(feature = "mpi") {
            record(kernweave(command).ranks(3), folder, "b");
            assert_agree(folder, "a b", 20);
        }
    }
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_gpu_writes_the_record_of_the_cpu() {
    let folder = tempdir().unwrap();
    record(kernweave("solve convdiff:7"), folder.path(), "a");
    record(kernweave("solve convdiff:7 --devices gpu0"), folder.path(), "b");
    assert_agree(folder.path(), "a b", 100);
}

#[test]
fn the_last_bit_of_one_matrix_entry_shows_in_the_first_product() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("b.txt"), "1\n1\n1\n").unwrap();
    for (name, entry) in [("a", 3.0), ("b", 3_f64.next_up())] {
        let entries = format!("3 3 4\n1 1 2\n2 2 {entry}\n3 3 5\n1 3 1\n");
        let text = format!("%%MatrixMarket matrix coordinate real general\n{entries}");
        fs::write(folder.join("m.mtx"), text).unwrap();
        record(kernweave("solve m.mtx --rhs b.txt"), folder, name);
    }
    let text = diff(folder, "a b", 1).stdout;
    assert_line(&text, "the records part after * statements");
    assert_line(&text, "a: `*` at *bicgstab.rs:*, iteration 1");

    // That is the first product in the iterations, since the one before them is with x = 0.
    let first = &diff(folder, "a b --json", 1).json()["first"][0];
    let lines = fs::read_to_string(folder.join("a")).unwrap();
    let mut entries =
        lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let is_product = |entry: &serde_json::Value| {
        entry["kernel"] == "matvec" && entry["at"].as_str().unwrap().contains("bicgstab.rs")
    };
    assert_eq!(entries.find(is_product).as_ref(), Some(first));
}

/// What `version_1.record` was written by.
fn known_run(path: &Path) -> Result<()> {
    let world = on("cpu,cpu").record(path).build()?;
    let grid = world.grid([4, 5])?;
    let (mut u, mut next) =
        (grid.field(|[i, j]| (i * j) as f64)?.named("u"), grid.zeros()?.named("next"));
    let mut energy = world.scalar(0.0);
    world.repeat(2, || {
        launch(Diffuse, &mut next, &u);
        u.swap(&mut next);
        energy += dot(&u, &u);
    })?;
    world.sync()
}

#[test]
fn this_build_agrees_with_a_record_of_version_1() -> Result<()> {
    let folder = tempdir().unwrap();
    known_run(&folder.path().join("new"))?;
    fs::copy(data("checks/version_1.record"), folder.path().join("old")).unwrap();
    assert_eq!(diff(folder.path(), "old new", 0).stdout, "the records agree in all 9 statements\n");
    Ok(())
}

#[test]
fn a_record_that_was_changed_is_read_or_refused_with_the_cause() {
    let (folder, whole) =
        (tempdir().unwrap(), fs::read_to_string(data("checks/version_1.record")).unwrap());
    fs::write(folder.path().join("a"), &whole).unwrap();
    let windows = format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let changed = |from, to| whole.replacen(from, to, 1).into_bytes();
    for (bytes, code, pattern) in [
        (windows.into_bytes(), 0, "agree in all 9"),
        (utf16, 0, "agree in all 9"),
        (whole.trim_end().into(), 0, "agree in all 9"),
        (
            changed("\"kernel\":\"diffuse\"", "\"later\":1,\"kernel\":\"renamed\""),
            0,
            "agree in all 9",
        ),
        (whole[..whole.len() - 30].into(), 1, "b ends there"),
        (changed("\"version\":1", "\"version\":2"), 2, "b: the record has version 2"),
        (changed("\"results\"", "results"), 2, "b, line 2: "),
        (Vec::new(), 2, "b: this is not a record"),
        (vec![0xff; 3 << 20], 2, "b: this is not a record"),
    ] {
        fs::write(folder.path().join("b"), bytes).unwrap();
        let ran = diff(folder.path(), "a b", code);
        assert_line(&(ran.stdout + &ran.stderr), pattern);
    }
    diff(folder.path(), "a missing", 2).says("missing: ");
    diff(folder.path(), "a .", 2).says(".: ");
}

#[test]
fn a_record_that_cannot_be_written_ends_the_run_at_its_start() {
    let folder = tempdir().unwrap();
    let run = || kernweave("solve poisson:4").in_folder(&folder);
    run().env("KERNWEAVE_RECORD", "no/a").exits(3).says("cannot write no/a");
    run().env("KERNWEAVE_RECORD", "a").env("KERNWEAVE_TRACE", "a").exits(2).says("a file each");
}

#[test]
fn records_without_a_statement_do_not_agree() {
    let folder = tempdir().unwrap();
    for name in ["a", "b"] {
        let failing = kernweave("solve missing.mtx").env("KERNWEAVE_RECORD", name);
        failing.in_folder(&folder).exits(2);
    }
    diff(folder.path(), "a b", 2).says("No such file");
    let whole = fs::read_to_string(data("checks/version_1.record")).unwrap();
    fs::write(folder.path().join("a"), whole.split_inclusive('\n').next().unwrap()).unwrap();
    diff(folder.path(), "a a", 2).says("no statement");
}

#[test]
fn checkpoints_leave_no_mark_in_a_record() {
    let folder = tempdir().unwrap();
    let step = || kernweave("step heat --grid 8x8 --steps 9");
    record(step(), folder.path(), "a");
    record(step().args("--checkpoint run --every 2"), folder.path(), "b");
    assert_agree(folder.path(), "a b", 9);
}
