//! `kernweave step`: against NumPy and analytic solutions, across layouts, killed, and misused.

use std::f64::consts::PI;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kernweave::{Result, max};
use tempfile::tempdir;

use crate::common::{Run, kernweave, program, python};
use crate::worlds::on;

pub const MODELS: [&str; 3] = ["heat", "wave", "advect"];
pub const BOUNDARIES: [&str; 3] = ["zero", "periodic", "mirror"];

fn step(folder: impl AsRef<Path>, args: &str) -> Run {
    kernweave("step").args(args).in_folder(folder)
}

pub fn digest(run: Run) -> String {
    run.json()["digest"].as_str().expect("a digest").into()
}

fn agree_with_numpy(flags: &str, shapes: &[&str], tolerance: f64) {
    let (folder, script) = (tempdir().unwrap(), include_str!("models.py"));
    python(script).arg("start").in_folder(&folder).exits(0);
    for shape in shapes {
        for (model, boundary) in MODELS.iter().flat_map(|model| BOUNDARIES.map(|b| (model, b))) {
            let files = format!("--init {shape}.npy --out {model}-{boundary}-{shape}.npy");
            let args = format!("{model} --grid {shape} --boundary {boundary} --steps 25 {files}");
            step(&folder, &args).args(flags).exits(0);
        }
    }
    let errors = python(script).args("check 25").in_folder(&folder).exits(0).stdout;
    println!("{errors}");
    let is_close =
        |line: &&str| line.split_once(' ').unwrap().1.parse::<f64>().unwrap() < tolerance;
    assert_eq!(errors.lines().filter(is_close).count(), 9 * shapes.len());
}

#[test]
fn the_models_agree_with_numpy() {
    agree_with_numpy("--devices cpu,cpu,cpu,cpu", &["23", "13x17", "7x9x11"], 1e-12);
    agree_with_numpy("--precision f32", &["13x17"], 1e-4);
}

/// The error in a periodic sine wave on n by n cells, at a time that does not depend on n.
fn error_in_a_sine(model: &str, n: usize) -> Result<f64> {
    let (folder, grid) = (tempdir().unwrap(), on("cpu").build()?.grid([n, n])?);
    let k = 2.0 * PI / n as f64;
    let sine =
        |height: f64, lag: f64| grid.field(|[i, j]| height * (k * (i + j) as f64 - lag).sin());
    sine(1.0, 0.0)?.save(folder.path().join("first.npy"))?;
    let steps = if model == "heat" { n * n / 16 } else { n / 4 };
    let args = format!("{model} --grid {n}x{n} --steps {steps} --boundary periodic");
    step(&folder, &args).args("--init first.npy --out last.npy").exits(0);
    let exact = match (model, steps as f64) {
        ("heat", t) => sine((-0.2 * k * k * t).exp(), 0.0)?,
        // The wave is at rest half a step before the start.
        ("wave", t) => sine((0.5_f64.sqrt() * k * (t + 0.5)).cos(), 0.0)?,
        (_, t) => sine(1.0, 0.4 * k * t)?,
    };
    max((&grid.load::<f64>(folder.path().join("last.npy"))? - &exact).abs()).get()
}

#[test]
fn the_models_converge_to_analytic_solutions() -> Result<()> {
    for (model, expected) in MODELS.into_iter().zip([2.0, 2.0, 1.0]) {
        let order = (error_in_a_sine(model, 64)? / error_in_a_sine(model, 128)?).log2();
        assert!((order - expected).abs() < 0.1, "{model} has the order {order}");
    }
    Ok(())
}

/// Runs each model with each boundary, on the `layouts` for the numbers of the model and the grid.
fn one_digest<'a>(layouts: impl Fn(usize, usize) -> Vec<&'a str>) {
    let runs = ["--grid 21x34", "--grid 9x10x11 --precision f32", "--grid 50x60x70"];
    for (n, model) in MODELS.iter().enumerate() {
        for (m, run) in runs.iter().enumerate() {
            let args =
                format!("step {model} {run} --steps 7 --boundary {}", BOUNDARIES[(n + m) % 3]);
            let plain = digest(kernweave(&args).env("KERNWEAVE_FUSE", "0"));
            for layout in layouts(n, m) {
                assert_eq!(digest(kernweave(&args).args(layout)), plain, "{args} {layout}");
            }
        }
    }
}

#[test]
fn every_layout_gives_one_digest() {
    let uneven = "--devices cpu,cpu,cpu,cpu --split 20,1,0,9";
    one_digest(|_, _| vec!["", "--devices cpu,cpu,cpu,cpu,cpu,cpu", uneven]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn every_layout_gives_one_digest_on_a_gpu() {
    let layouts = ["--devices gpu0", "--devices gpu0,gpu0,gpu0,gpu0", "--devices gpu0,cpu"];
    // Each layout meets each model, each grid and each boundary once.
    one_digest(|model, grid| vec![layouts[(model + 2 * grid) % 3]]);
}

fn killed_and_resumed(models: &[&str], first: &str, second: &str) {
    for model in models {
        let (folder, run) =
            (tempdir().unwrap(), format!("{model} --grid 20x21x22 --boundary mirror"));
        let endless = step(&folder, &run).args("--steps 1000000000 --checkpoint run --every 3");
        let mut child = endless.args(first).command().stdout(Stdio::null()).spawn().unwrap();
        while !folder.path().join("run").exists() {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(20));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        let saved = on("cpu").build().and_then(|world| world.resume(folder.path().join("run")));
        let steps = saved.unwrap().number::<u64>("steps").unwrap() + 5;
        let run = format!("{run} --steps {steps}");
        let resumed = step(&folder, &run).args("--resume run").args(second).json();
        assert_eq!(resumed["steps"], steps);
        assert_eq!(resumed["digest"], digest(step(&folder, &run)));
    }
}

#[test]
fn a_killed_run_resumes_on_another_layout() {
    killed_and_resumed(&MODELS, "--devices cpu,cpu,cpu,cpu", "--devices cpu,cpu,cpu --split 1,0,5");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_killed_run_resumes_on_another_layout_on_a_gpu() {
    killed_and_resumed(&["wave"], "--devices gpu0", "--devices gpu0,cpu,gpu0");
}

/// The run is stopped to look for a half-written file, so the kill is sure to fall in a write.
#[test]
fn a_kill_in_the_middle_of_a_write_leaves_the_checkpoint_before() {
    let (folder, run) = (tempdir().unwrap(), "wave --grid 64x100x100 --checkpoint run");
    let mut endless = step(&folder, run).args("--steps 1000000000 --every 1").command();
    let mut child = endless.stdout(Stdio::null()).spawn().unwrap();
    let is_half_written = || {
        let mut files = folder.path().read_dir().unwrap().flatten();
        let is_filling = |file: fs::DirEntry| {
            let is_draft = file.path().extension().is_some_and(|ending| ending == "partial");
            is_draft && fs::read(file.path()).unwrap().iter().any(|&byte| byte != 0)
        };
        folder.path().join("run").exists() && files.any(is_filling)
    };
    let pid = child.id() as i32;
    loop {
        let mut status = 0;
        // SAFETY: the process is this test's child, which has not been reaped.
        unsafe {
            libc::kill(pid, libc::SIGSTOP);
            libc::waitpid(pid, &mut status, libc::WUNTRACED);
            assert!(libc::WIFSTOPPED(status), "the run has ended");
            if is_half_written() {
                break;
            }
            libc::kill(pid, libc::SIGCONT);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let saved = on("cpu").build().and_then(|world| world.resume(folder.path().join("run")));
    let run = format!("{run} --steps {}", saved.unwrap().number::<u64>("steps").unwrap() + 1);
    let resumed = digest(step(&folder, &run).args("--resume run --devices cpu,cpu,cpu"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "what the killed run left is gone");
    assert_eq!(resumed, digest(step(&folder, &run).arg("--overwrite")));
}

/// A limit on the size of files stands for the full disk.
#[test]
fn a_full_disk_leaves_the_checkpoint_before() {
    let (folder, run) = (tempdir().unwrap(), "wave --grid 64x64 --checkpoint run --steps");
    step(&folder, run).arg("3").exits(0);
    let path = folder.path().join("run");
    let before = fs::read(&path).unwrap();
    let script = format!("ulimit -f 40; exec \"$0\" step {run} 9 --resume run");
    let limited = Run::of("bash").arg("-c").arg(script).arg(program()).in_folder(&folder);
    limited.exits(3).says("cannot write run: File too large");
    assert!(fs::read(&path).unwrap() == before && folder.path().read_dir().unwrap().count() == 1);
}

#[test]
fn counts_may_have_an_exponent() {
    let folder = tempdir().unwrap();
    let ran = step(&folder, "heat --grid 6x5 --steps 1e3 --every 2.5E2 --checkpoint run").json();
    assert!(
        ran["steps"] == 1000
            && ran["digest"] == digest(step(&folder, "heat --grid 6x5 --steps 1000"))
    );
    for (steps, cause) in [("1.5", "whole number"), ("1e-3", "whole number"), ("1e19", "2^63")] {
        step(&folder, "heat --grid 6x5 --steps").arg(steps).exits(2).says(cause);
    }
}

#[test]
fn a_misspelt_variable_is_refused_and_an_unknown_one_is_named() {
    let run = |variable| kernweave("step heat --grid 6x5 --steps 1").env(variable, "1");
    for (typed, meant) in [
        ("KERNWEAVE_DEVICE", "KERNWEAVE_DEVICES"),
        ("KERNWEAVE_DEADILNE", "KERNWEAVE_DEADLINE"),
        ("KERNWEAVE_MEM", "KERNWEAVE_MEMORY"),
        ("KERNWEAVE_LOGS", "KERNWEAVE_LOG"),
        ("kernweave_fuse", "KERNWEAVE_FUSE"),
    ] {
        run(typed).exits(2).says(typed).says(&format!("set {meant} "));
    }
    run("KERNWEAVE_TIMEOUT").exits(0).says("KERNWEAVE_TIMEOUT has no effect");
    for variable in ["KERNWEAVE_MATRICES", "KERNWEAVE_TEST_RANKS", "KERNWEAVE_HOME"] {
        assert_eq!(run(variable).exits(0).stderr, "");
    }
}

#[test]
fn the_json_has_the_promised_keys() {
    let result = kernweave("step heat --grid 10x4 --steps 0 --devices cpu,cpu --split 7,3").json();
    assert!(result["steps"] == 0 && result["seconds"].is_f64() && result["digest"].is_string());
    for (shard, points) in result["shards"].as_array().unwrap().iter().zip([28, 12]) {
        assert!(shard["rank"] == 0 && shard["device"] == "cpu" && shard["points"] == points);
        assert!(shard["bytes"].as_u64().unwrap() >= 16 * points);
    }
}

#[test]
fn grids_are_read_as_people_type_them() {
    let run = |grid| digest(kernweave("step heat --steps 1 --grid").arg(grid));
    assert_eq!(["6X5", "6×5", "6,5", "6 x 5", "6*5"].map(run), ["6x5"; 5].map(run));
}

#[test]
fn bad_input_is_refused_before_the_run_with_its_cause() -> Result<()> {
    let folder = tempdir().unwrap();
    step(&folder, "heat --grid 6x5 --steps 4 --checkpoint run --out u.npy").exits(0);
    let with_a_gap = on("cpu").build()?.grid([6, 5])?.field(|[i, j]| 1.0 / (i + 4 - j) as f64)?;
    with_a_gap.save(folder.path().join("gap.npy"))?;
    let endless = "--steps 1000000000000000";
    for (args, code, cause) in [
        ("heat --grid 6x0", 2, "at least 1"),
        ("heat --grid 6x", 2, "such as"),
        ("heat --grid 2x2x2x2", 2, "such as"),
        ("heat --grid 9999999x9999999x9999999", 2, "2^60"),
        ("advect --grid 99999x99999x99999", 2, "its stages: "),
        ("heat --grid 6x5 --every 2", 2, "--checkpoint"),
        ("heat --grid 6x5 --every 0 --checkpoint new", 2, "--every"),
        ("heat --grid 6x5 --out u.txt", 2, "must end in .npy, .vti or .png"),
        ("heat --grid 6x5 --out new.npy --checkpoint ./new.npy", 2, "the same file"),
        ("heat --grid 6x5 --out no/u.npy", 3, "does not exist"),
        ("heat --grid 6x5 --checkpoint no/run", 3, "does not exist"),
        ("heat --grid 5x6 --init u.npy", 2, "the shape (6, 5), but (5, 6) is needed"),
        ("heat --grid 6x5 --init gap.npy", 2, "the value at [0, 4] is not finite"),
        ("heat --grid 6x5 --init run", 2, "not a .npy file"),
        ("heat --grid 6x5 --resume u.npy", 2, "not a checkpoint"),
        ("heat --grid 6x5 --resume missing", 2, "No such file"),
        ("heat --grid 6x6 --resume run", 2, "this run needs (6, 6)"),
        ("heat --grid 1x6x5 --resume run", 2, "this run needs (1, 6, 5)"),
        ("heat --grid 1x6x5 --resume run --devices cpu,cpu,cpu", 2, "is (6, 5) of f64"),
        ("heat --grid 6x5 --continue", 2, "--checkpoint"),
        ("heat --grid 6x5 --checkpoint run --continue --overwrite", 2, "cannot be used with"),
        ("heat --grid 6x5 --resume run --precision f32", 2, "of f32"),
        ("heat --grid 6x5 --resume run --boundary mirror", 2, r#"boundary "zero", but"#),
        ("wave --grid 6x5 --resume run", 2, r#"model "heat", but"#),
    ] {
        step(&folder, args).args(endless).exits(code).says(cause);
    }
    step(&folder, "heat --grid 6x5 --resume run --steps 3").exits(2).says("already at step 4");
    let short = step(&folder, "wave --grid 200x200 --steps 1").env("KERNWEAVE_MEMORY", "500K");
    short.exits(2).says("u: ").says("u_before: ");
    Ok(())
}
