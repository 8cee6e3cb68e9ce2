//! What `kernweave solve` prints and writes.

use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use crate::common::{HEPTA_TABLE, Run, data, kernweave, public_matrix, python, read_vector};

fn hepta_gives_the_published_table(devices: &str) {
    let keys = ["rho", "alpha", "omega", "x0", "x_norm", "relative_residual"];
    let solve =
        |count| kernweave(&format!("solve hepta:1000000 --max-iters {count} --devices {devices}"));
    let first = solve(1).arg("--json").exits(1).json();
    for (key, expected) in keys.iter().zip(HEPTA_TABLE[0].split(' ')) {
        let decimals = expected.split_once('.').unwrap().1.len();
        assert_eq!(format!("{:.decimals$}", first[key].as_f64().unwrap()), expected, "{key}");
    }
    assert_eq!((&first["status"], &first["iterations"]), (&"max-iterations".into(), &1.into()));
    assert!(first["shards"][0]["bytes"].as_u64().unwrap() <= 140 * 1_000_000, "{first}");
    let second = solve(2).exits(1);
    for expected in HEPTA_TABLE[1].split(' ') {
        assert!(second.stdout.contains(&format!(" {expected}\n")), "no {expected} in {second}");
    }
    assert!(second.says("allow more iterations").stdout.contains(devices), "{second}");
}

#[test]
fn hepta_gives_the_published_table_on_the_cpu() {
    hepta_gives_the_published_table("cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn hepta_gives_the_published_table_on_a_gpu() {
    hepta_gives_the_published_table("gpu0");
}

/// Prints the relative residual of the x in a file, for a matrix file or `convdiff:N`.
const RESIDUAL: &str = "
import sys, numpy as np, scipy.io, scipy.sparse as sp
name, out = sys.argv[1:]
if name.startswith('convdiff:'):
    n = int(name[9:]); c = 5 / (n + 1)
    line = sp.diags([-1 - c, 2, -1 + c], [-1, 0, 1], shape=(n, n))
    a = sp.kronsum(sp.kronsum(line, line), line)
else:
    a = scipy.io.mmread(name)
x = np.load(out) if out.endswith('.npy') else scipy.io.mmread(out)[:, 0]
b = a @ np.ones(a.shape[0])
print(np.linalg.norm(b - a @ x) / np.linalg.norm(b))
";

fn scipy_confirms(matrix: &Path, out: &str, flags: &str) {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join(out);
    let result = kernweave("solve").arg(matrix).args(flags).arg("--out").arg(&out).json();
    let theirs: f64 =
        python(RESIDUAL).arg(matrix).arg(&out).exits(0).stdout.trim().parse().unwrap();
    let ours = result["relative_residual"].as_f64().unwrap();
    assert!(theirs <= 1e-8 && (ours - theirs).abs() < 1e-2 * theirs, "{theirs} for {result}");
}

#[test]
fn scipy_confirms_convdiff() {
    scipy_confirms("convdiff:64".as_ref(), "x.npy", "--devices cpu,cpu");
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn scipy_confirms_orsirr() {
    scipy_confirms(&public_matrix("orsirr_1.mtx"), "x.mtx", "--precond jacobi");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn scipy_confirms_convdiff_on_a_gpu() {
    scipy_confirms("convdiff:64".as_ref(), "x.npy", "--devices gpu0");
}

#[test]
#[cfg(matrices)]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn scipy_confirms_orsirr_on_a_gpu() {
    scipy_confirms(&public_matrix("orsirr_1.mtx"), "x.mtx", "--precond jacobi --devices gpu0");
}

#[test]
fn a_written_x_reads_back_to_the_same_bits_as_a_right_hand_side() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| kernweave(args).in_folder(&folder).json()["digest"].clone();
    let ones: String = (1..=125).map(|i| format!("{i} {i}\n")).collect();
    let identity = format!("%%MatrixMarket matrix coordinate pattern general\n125 125 125\n{ones}");
    std::fs::write(folder.path().join("one.mtx"), identity).unwrap();
    for (out, precision) in [("x.mtx", "f64"), ("x.npy", "f64"), ("x.mtx", "f32"), ("x.npy", "f32")]
    {
        let flags = format!("--precision {precision} --rtol 1e-4 --devices cpu,cpu");
        let x = run(&format!("solve convdiff:5 --out {out} {flags}"));
        assert_eq!(run(&format!("solve one.mtx --method cg --rhs {out} {flags}")), x, "{out}");
    }
}

#[test]
fn the_history_runs_from_one_to_the_reported_residual() {
    let folder = tempfile::tempdir().unwrap();
    let run =
        |name| kernweave("solve poisson:8 --method cg --history").arg(name).in_folder(&folder);
    let result = run("h.csv").json();
    let table = std::fs::read_to_string(folder.path().join("h.csv")).unwrap();
    let residual = |line: &str| line.split_once(',').unwrap().1.parse::<f64>().unwrap();
    let residuals: Vec<_> = table.lines().skip(1).map(residual).collect();
    let last = result["relative_residual"].as_f64().unwrap();
    assert_eq!(
        (residuals.len() - 1, residuals[0]),
        (result["iterations"].as_u64().unwrap() as _, 1.0)
    );
    assert!((residuals[residuals.len() - 1] / last - 1.0).abs() < 1e-14);
    run("h.png").exits(0);
    assert!(std::fs::read(folder.path().join("h.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn a_list_of_numbers_is_a_right_hand_side() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("b.txt"), "12\r\n").unwrap();
    kernweave("solve poisson:1 --rhs b.txt --out x.mtx").in_folder(&folder).exits(0);
    assert_eq!(read_vector(&folder.path().join("x.mtx")), [2.0]);
}

#[test]
fn what_would_surprise_gets_a_note() {
    let folder = tempfile::tempdir().unwrap();
    let laplacian = "%%MatrixMarket matrix array real symmetric\n2 2\n1\n-1\n1\n";
    std::fs::write(folder.path().join("a.mtx"), laplacian).unwrap();
    let ran = kernweave("solve a.mtx --restart 9 --precision f32").in_folder(&folder).exits(0);
    ran.says("the default b is 0").says("--restart has no effect").says("f32 holds 7 digits");
    let ran = kernweave("solve poisson:3 --method gmres --restart 9 --max-iters 1e3").exits(0);
    assert!(!ran.stderr.contains("--restart"), "{ran}");
}

#[test]
fn shards_list_their_rank_device_points_and_bytes() {
    let result =
        kernweave("solve hepta:1050 --rtol 0.9 --devices cpu,cpu,cpu --split 300,400,350").json();
    let shards = result["shards"].as_array().unwrap();
    assert_eq!(
        Value::from_iter(shards.iter().map(|it| it["points"].clone())).to_string(),
        "[300,400,350]"
    );
    for shard in shards {
        assert_eq!((&shard["rank"], &shard["device"]), (&0.into(), &"cpu".into()));
        assert!(shard["bytes"].as_u64() > shard["points"].as_u64().map(|points| 100 * points));
    }
    assert!(result["seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn progress_shows_on_a_terminal_alone_and_changes_no_bit_and_no_record() {
    const TERMINAL: &str = "
import os, pty, subprocess, sys, termios
ours, theirs = pty.openpty()
termios.tcsetwinsize(theirs, (24, 100))
child = subprocess.Popen(sys.argv[1:], stderr=theirs)
os.close(theirs)
try:
    while shown := os.read(ours, 4096): sys.stderr.buffer.write(shown)
except OSError: pass
sys.exit(child.wait())
";
    let args = "solve convdiff:12 --json";
    let watched =
        python(TERMINAL).arg(crate::common::program()).args(args).env("TERM", "xterm").exits(0);
    let piped = kernweave(args).exits(0);
    assert_eq!(watched.says("relative residual").json()["digest"], piped.json()["digest"]);
    assert!(!piped.stderr.contains("relative residual"), "{piped}");

    let (folder, args) = (tempfile::tempdir().unwrap(), "solve convdiff:4");
    let watched = python(TERMINAL).arg(crate::common::program()).args(args).env("TERM", "xterm");
    for (run, record) in [(watched, "a"), (kernweave(args), "b")] {
        run.env("KERNWEAVE_RECORD", record).in_folder(&folder).exits(0);
    }
    kernweave("diff a b").in_folder(&folder).exits(0);
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is_one() {
    let ends = |run: Run, stdout: Stdio| {
        let output = run.in_folder(data("cases")).command().stdout(stdout).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for args in ["devices", "info two_rows.mtx", "solve two_rows.mtx --json"] {
        let (_, closed) = std::io::pipe().unwrap();
        let (code, stderr) = ends(kernweave(args), closed.into());
        assert!(code == Some(0) && !stderr.contains("error"), "{args}: {stderr}");
        if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
            let (code, stderr) = ends(kernweave(args), full.into());
            assert!(code == Some(3) && stderr.contains("cannot write standard output"), "{stderr}");
        }
    }
}
