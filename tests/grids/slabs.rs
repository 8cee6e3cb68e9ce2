//! The offsets and sizes of the writes that make a file, and its bytes across the slabs' borders.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir};

use crate::common::{Run, data, kernweave, python};

const SLAB: u64 = 4 << 20;

/// A folder with the library that notes the writes, and `u.npy` of this shape and type.
fn prepared(shape: &str, dtype: &str) -> TempDir {
    let folder = tempdir().unwrap();
    let compile = Run::of("cc").args("-shared -fPIC -o writes.so").arg(data("grids/writes.c"));
    compile.arg("-ldl").in_folder(&folder).exits(0);
    let script = format!(
        "import numpy as np; np.save('u', np.random.default_rng(1).random(({shape}), '{dtype}'))"
    );
    python(&script).in_folder(&folder).exits(0);
    folder
}

/// Runs a command that writes the file `name`, and returns how many processes wrote to it.
#[track_caller]
fn writers_of_whole_slabs(folder: &Path, run: Run, code: i32, name: &str) -> usize {
    let log = folder.join(format!("{name}.writes"));
    run.env("LD_PRELOAD", folder.join("writes.so"))
        .env("WRITES", &log)
        .in_folder(folder)
        .exits(code);
    let len = fs::metadata(folder.join(name)).unwrap().len();
    let mut processes = BTreeSet::new();
    let mut writes = Vec::new();
    for line in fs::read_to_string(log).unwrap().lines() {
        let numbers = Vec::from_iter(line.split(' ').map(|word| word.parse::<u64>().unwrap()));
        let [process, len_then, offset, bytes] = numbers[..] else { panic!("{line}") };
        assert_eq!(len_then, len, "{name} has its length before the first write");
        processes.insert(process);
        writes.push((offset, bytes));
    }
    writes.sort();
    let slabs = (0..len).step_by(SLAB as usize).map(|offset| (offset, SLAB.min(len - offset)));
    assert_eq!(writes, Vec::from_iter(slabs), "{name}");
    processes.len()
}

/// `step` writes the u that it starts from in each format. Returns the most writers of a file.
fn write_all_formats(folder: &Path, step: impl Fn() -> Run) -> usize {
    let files = [("--out", "v.npy"), ("--out", "v.vti"), ("--checkpoint", "run.npz")];
    let writers = files.map(|(flag, name)| {
        let run = step().args("--steps 0 --init u.npy").arg(flag).arg(name);
        writers_of_whole_slabs(folder, run, 0, name)
    });
    let script = r#"
import numpy as np
u, run = np.load("u.npy"), np.load("run.npz")
assert open("v.npy", "rb").read() == open("u.npy", "rb").read()
assert open("v.vti", "rb").read().endswith(u.tobytes() + b"\n  </AppendedData>\n</VTKFile>\n")
assert run.zip.testzip() is None
assert np.array_equal(run["u"], u) and np.array_equal(run["u_before"], u)
"#;
    python(script).in_folder(folder).exits(0);
    writers.into_iter().max().unwrap()
}

#[test]
fn one_rank_writes_each_aligned_slab_once() {
    for devices in ["cpu", "cpu,cpu,cpu"] {
        let folder = prepared("1009, 1103", "float32");
        let step =
            || kernweave("step wave --grid 1009x1103 --precision f32 --devices").arg(devices);
        assert_eq!(write_all_formats(folder.path(), step), 1);
    }
}

#[test]
#[cfg(feature = "mpi")]
fn a_few_of_eight_ranks_write_each_aligned_slab_once() {
    let folder = prepared("128, 128, 128", "float64");
    let step = || kernweave("step wave --grid 128x128x128").ranks(8);
    assert!((2..=4).contains(&write_all_formats(folder.path(), step)));
}

#[test]
#[cfg(feature = "mpi")]
fn ranks_with_several_shards_or_no_points_write_the_same_bytes() {
    for layout in ["--devices cpu,cpu,cpu,cpu", "--split 0,9,2"] {
        let folder = prepared("101, 103, 107", "float64");
        let step = || kernweave("step wave --grid 101x103x107").args(layout).ranks(3);
        assert_eq!(write_all_formats(folder.path(), step), 3);
    }
}

#[test]
fn a_vector_in_text_is_written_in_slabs_that_cut_through_its_lines() {
    let folder = prepared("1,", "float64");
    let solve = || kernweave("solve hepta:400000 --max-iters 1 --out");
    solve().arg("x.npy").in_folder(&folder).exits(1);
    let layouts = [("one.mtx", solve()), ("three.mtx", solve().ranks(3))];
    for (name, run) in layouts.into_iter().take(if cfg!(feature = "mpi") { 2 } else { 1 }) {
        writers_of_whole_slabs(folder.path(), run.arg(name), 1, name);
        let script = "import sys, numpy as np, scipy.io\n\
            assert np.array_equal(scipy.io.mmread(sys.argv[1])[:, 0], np.load('x.npy'))";
        python(script).arg(name).in_folder(&folder).exits(0);
    }
}
