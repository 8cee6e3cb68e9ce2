//! Bad input ends with one message that names the cause, and exit code 2.

use tempfile::TempDir;

use crate::common::{Run, kernweave, program, python};

fn files() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let matrices = [
        ("a", "3 3 3\n1 1 1\n2 2 1\n3 3 1"),
        ("wide", "2 3 1\n1 1 1"),
        ("broken", "2 2 2\n1 1 1\n2 x 1"),
        ("lopsided", "3 3 4\n1 1 4\n2 2 4\n3 3 4\n3 2 1"),
        ("large", "3 3 3\n1 1 1\n2 2 1\n3 3 1e100"),
        ("small", "2 2 3\n1 1 1\n1 2 1e-100\n2 2 1e-100"),
        ("overflowing", "2 2 3\n1 1 1e308\n1 2 1e308\n2 2 1"),
        ("hollow", "100000000 100000000 1\n1 1 1"),
        ("vast", "5000000000000 5000000000000 5000000000000\n1 1 1"),
    ];
    for (name, text) in matrices {
        let text = format!("%%MatrixMarket matrix coordinate real general\n{text}\n");
        std::fs::write(folder.path().join(format!("{name}.mtx")), text).unwrap();
    }
    for (name, text) in
        [("b.csv", "1\n2\n3\n"), ("two.txt", "1\n2\n"), ("tiny.txt", "1e-170\n0\n0\n")]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn refused(run: Run, causes: &[&str]) {
    let ran = run.exits(2);
    assert_eq!((ran.stderr.matches("error: ").count(), &*ran.stdout), (1, ""), "{ran}");
    causes.iter().for_each(|cause| _ = ran.says(cause));
}

const LOPSIDED: (&str, &str) =
    ("solve lopsided.mtx --method cg", "entry (3, 2) is 1.0, but (2, 3) is 0.0");
const LARGE: (&str, &str) =
    ("solve large.mtx --precision f32", "(3, 3) is 1e100, which does not fit");
const FLAG: (&str, &str) = ("solve a.mtx --method lu", "bicgstab, cg, gmres");
const BROKEN: (&str, &str) = ("solve broken.mtx", "broken.mtx, line 4");

#[test]
fn bad_input_is_named() {
    let folder = files();
    let cases = [
        LOPSIDED,
        LARGE,
        FLAG,
        BROKEN,
        ("solve missing.mtx", "missing.mtx: No such file"),
        ("info laplace:9", "or poisson:N"),
        ("info .", "directory"),
        ("info poisson:100000", "up to 268435456 rows"),
        ("solve poisson:0", "from 1 to"),
        ("solve wide.mtx", "2 x 3"),
        ("solve a.mtx --rhs missing.txt", "missing.txt: No such file"),
        ("solve a.mtx --rhs two.txt", "holds 2 values, but 3 are needed"),
        ("solve a.mtx --rhs tiny.txt --precision f32", "too small for f32"),
        ("solve convdiff:4 --method cg", "entry (1, 2)"),
        ("solve a.mtx --precond multigrid", "needs a grid"),
        ("solve a.mtx --precond block-jacobi --block-size 0", "1..=64"),
        ("solve small.mtx --precision f32", "(2, 2) is 1e-100, which does not fit"),
        ("solve overflowing.mtx", "overflows; give --rhs"),
        ("solve hollow.mtx", "100000000 rows and only 1 entries"),
        ("solve a.mtx --max-iters 1.5", "whole number"),
        ("solve a.mtx --rhs b.csv --history b.csv", "would replace"),
        ("solve a.mtx --rtol -1e-8", "0 or more"),
        ("solve a.mtx --rtol nan", "finite"),
        ("solve a.mtx --restart 0", "1..=1000"),
        ("solve a.mtx --out x.txt", ".mtx or .npy"),
        ("solve a.mtx --out ./a.mtx", "would replace the matrix"),
        ("solve a.mtx --history h.txt", ".csv or .png"),
        ("solve a.mtx --devices tpu0", "unknown device `tpu0`"),
        ("solve a.mtx --devices gpu99", "gpu99"),
        ("solve a.mtx --split 1,2", "2 weights for 1 shards"),
    ];
    for (args, cause) in cases {
        refused(kernweave(args).in_folder(&folder), &[cause]);
    }
    kernweave("solve a.mtx --out missing/x.npy").in_folder(&folder).exits(3).says("does not exist");
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn the_fault_of_one_rank_or_of_all_is_told_once() {
    let folder = files();
    for (args, cause) in [LOPSIDED, LARGE, FLAG, BROKEN, ("solve poisson:100000", "cpu needs")] {
        refused(kernweave(args).in_folder(&folder).ranks(3), &[cause]);
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn a_file_or_a_device_that_one_rank_lacks_ends_all_with_its_message() {
    let folder = files();
    for (args, cause) in [("missing.mtx", "No such file"), ("a.mtx --devices gpu99", "gpu99")] {
        let run = kernweave("solve a.mtx : -n 1").arg(program()).arg("solve").args(args);
        refused(run.in_folder(&folder).ranks(2), &[cause]);
    }
}

#[test]
fn what_cannot_fit_is_refused_with_all_its_needs() {
    let within = |memory, args| kernweave(args).env("KERNWEAVE_MEMORY", memory);
    let needs = ["cpu needs ", "has 64.0 MiB free", "the matrix: 427.2 MiB", " vectors: "];
    refused(within("64M", "solve poisson:200"), &needs);
    refused(kernweave("solve poisson:100000"), &["the matrix: 49.7 PiB"]);
    refused(kernweave("solve poisson:1000000 --format csr"), &["EiB"]);
    let folder = files();
    refused(kernweave("solve vast.mtx").in_folder(&folder), &["TiB"]);
}

#[test]
fn the_memory_that_a_solve_holds_is_enough_and_a_little_less_is_refused_at_the_start() {
    for flags in [
        "--method cg",
        "--precond jacobi",
        "--method gmres --precond chebyshev",
        "--precond block-jacobi",
    ] {
        let solve = || kernweave("solve poisson:20").args(flags);
        let held = solve().json()["shards"][0]["bytes"].as_u64().unwrap();
        let within =
            |percent: u64| solve().env("KERNWEAVE_MEMORY", (held * percent / 100).to_string());
        within(120).exits(0);
        refused(within(98), &["the matrix: ", " vectors: "]);
    }
}

/// Runs its arguments, and prints the most memory that any one of their processes has held.
const PEAK: &str = "
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], capture_output=True).returncode == 1
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
";

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn one_of_four_ranks_holds_at_most_35_percent_of_what_one_rank_holds() {
    let [one, four] = [1, 4].map(|ranks| {
        let solve = kernweave("solve poisson:160 --max-iters 1").ranks(ranks).command();
        let run = solve.get_args().fold(python(PEAK).arg(solve.get_program()), Run::arg);
        let run = solve
            .get_envs()
            .fold(run, |run, (name, value)| run.env(name.to_str().unwrap(), value.unwrap()));
        run.exits(0).stdout.trim().parse::<u64>().unwrap()
    });
    println!("peak of one rank {one}, of one among four {four}");
    assert!(100 * four <= 35 * one);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_problem_too_large_for_the_gpu_runs_with_the_flags_that_the_message_gives() {
    let solve = || kernweave("solve poisson:64").env("KERNWEAVE_MEMORY", "24M");
    let ran = solve().args("--devices gpu0").exits(2);
    let flags = &ran.stderr[ran.says("gpu0 needs").stderr.find("--devices").unwrap()..];
    solve().args(flags.split_once(" (").unwrap().0).exits(0);
}
