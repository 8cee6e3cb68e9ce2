//! No command loses an input, another of its outputs, or a checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use kernweave::Result;
use tempfile::{TempDir, tempdir};

use crate::assert_fails;
use crate::command::digest;
use crate::common::{Run, kernweave, program};
use crate::worlds::on;

const MATRIX: &str = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 2\n1 2 1\n2 2 4\n";

/// One shard, three shards and, with MPI, three ranks.
fn layouts() -> Vec<fn(Run) -> Run> {
    let all: [fn(Run) -> Run; 3] =
        [|run| run, |run| run.env("KERNWEAVE_DEVICES", "cpu,cpu,cpu"), |run| run.ranks(3)];
    all[..if cfg!(feature = "mpi") { 3 } else { 2 }].into()
}

fn heat(folder: &TempDir, args: &str) -> Run {
    kernweave("step heat --grid 8x8").args(args).in_folder(folder)
}

/// A folder with `u.npy`, the checkpoint `run.npy` at step 4, `a.mtx` and `b.mtx`.
fn with_inputs() -> TempDir {
    let folder = tempdir().unwrap();
    heat(&folder, "--steps 4 --out u.npy --checkpoint run.npy").exits(0);
    fs::write(folder.path().join("a.mtx"), MATRIX).unwrap();
    kernweave("solve a.mtx --out b.mtx").in_folder(&folder).exits(0);
    folder
}

/// The names in a folder, with the bytes of those that can be read.
fn contents(folder: &TempDir) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[track_caller]
fn is_refused_without_a_change(folder: &TempDir, run: Run, cause: &str) {
    let before = contents(folder);
    let ran = run.in_folder(folder).exits(2);
    ran.says(cause);
    assert!(contents(folder) == before, "{ran}");
}

/// Other names for the file `name`, with the same ending. It need not exist.
fn spellings(folder: &Path, name: &str) -> Vec<String> {
    let _ = fs::create_dir(folder.join("sub"));
    let _ = symlink(".", folder.join("here"));
    let _ = symlink(name, folder.join(format!("link-{name}")));
    let _ = fs::hard_link(folder.join(name), folder.join(format!("hard-{name}")));
    let hard = folder.join(name).exists().then(|| format!("hard-{name}"));
    let starts = ["", "sub/../", "here/", "link-", &format!("{}/", folder.display())];
    starts.iter().map(|start| format!("{start}{name}")).chain(hard).collect()
}

fn steps_in(path: PathBuf) -> u64 {
    on("cpu").build().and_then(|world| world.resume(path)?.number("steps")).unwrap()
}

#[test]
fn no_output_replaces_an_input_or_another_output_in_any_spelling() {
    let folder = with_inputs();
    let step = "step heat --grid 8x8 --steps 9";
    for (command, name, flag) in [
        (format!("{step} --init u.npy"), "u.npy", "--out"),
        (format!("{step} --init u.npy --overwrite"), "u.npy", "--checkpoint"),
        (format!("{step} --resume run.npy"), "run.npy", "--out"),
        (format!("{step} --checkpoint run.npy --continue"), "run.npy", "--out"),
        (format!("{step} --checkpoint run.npy --resume run.npy"), "run.npy", "--out"),
        (format!("{step} --checkpoint new.npy"), "new.npy", "--out"),
        ("solve a.mtx".into(), "a.mtx", "--out"),
        ("solve a.mtx --rhs b.mtx".into(), "b.mtx", "--out"),
    ] {
        let spellings = spellings(folder.path(), name);
        for spelling in &spellings {
            let run = kernweave(&command).arg(flag).arg(spelling);
            is_refused_without_a_change(&folder, run, "the same file");
        }
    }
    symlink("x.npy", folder.path().join("h.csv")).unwrap();
    for layout in layouts() {
        let run = kernweave("solve a.mtx --out x.npy --history h.csv");
        is_refused_without_a_change(&folder, layout(run), "the same file");
    }
}

#[test]
fn no_record_or_trace_replaces_an_input_an_output_or_the_other() {
    let folder = with_inputs();
    let step = || kernweave("step heat --grid 8x8 --steps 9 --init u.npy --out new.npy");
    let solve = || kernweave("solve a.mtx --rhs b.mtx --history new.csv");
    let variables = ["KERNWEAVE_RECORD", "KERNWEAVE_TRACE"];
    for [variable, other] in [variables, [variables[1], variables[0]]] {
        for (run, name) in [
            (&step as &dyn Fn() -> Run, "u.npy"),
            (&step, "new.npy"),
            (&|| step().args("--checkpoint run.npy --continue"), "run.npy"),
            (&|| step().env(other, "other"), "other"),
            (&solve, "a.mtx"),
            (&solve, "b.mtx"),
            (&solve, "new.csv"),
            (&|| kernweave("info a.mtx"), "a.mtx"),
        ] {
            for spelling in spellings(folder.path(), name) {
                is_refused_without_a_change(&folder, run().env(variable, spelling), variable);
            }
        }
        for layout in layouts() {
            is_refused_without_a_change(&folder, layout(step().env(variable, "u.npy")), variable);
        }
    }
}

#[test]
fn a_program_neither_loads_nor_saves_the_file_of_its_record() -> Result<()> {
    let folder = with_inputs();
    let path = |name| folder.path().join(name);
    assert_fails(on("cpu").record(path("u.npy")).build(), "which is not a record");
    let world = on("cpu").record(path("r.npy")).build()?;
    let grid = world.grid([8, 8])?;
    assert_fails(grid.load::<f64>(path("r.npy")), "a file each");
    assert_fails(grid.load::<f64>(path("u.npy"))?.save(path("r.npy")), "a file each");
    Ok(())
}

#[test]
fn a_command_that_computes_nothing_leaves_the_old_record_and_trace() {
    let folder = with_inputs();
    let run = |args| {
        kernweave(args).env("KERNWEAVE_RECORD", "r").env("KERNWEAVE_TRACE", "t").in_folder(&folder)
    };
    run("solve a.mtx").exits(0);
    let before = contents(&folder);
    for (args, code) in [
        ("devices", 0),
        ("info a.mtx", 0),
        ("diff r r", 0),
        ("solv a.mtx", 2),
        ("solve b.mtx", 2),
        ("solve missing.mtx", 2),
        ("solve a.mtx --rhs u.npy", 2),
        ("solve a.mtx --method cg", 2),
        ("solve a.mtx --precond multigrid", 2),
        ("step wave --grid 8x9 --steps 1 --init u.npy", 2),
        ("step heat --grid 8x8 --steps 1 --resume run.npy", 2),
    ] {
        run(args).exits(code);
        assert!(contents(&folder) == before, "{args}");
    }
    for layout in layouts() {
        layout(run("devices")).exits(0);
        assert!(contents(&folder) == before);
    }
    run("step heat --grid 8x8 --steps 1").exits(0);
    for name in ["r", "t"] {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(text.contains("heat_2d") && !text.contains("matvec"), "{text}");
    }
}

#[test]
fn a_checkpoint_is_replaced_only_by_a_run_that_resumes_it_or_with_overwrite() {
    let after = |steps: &str| digest(kernweave("step heat --grid 8x8 --steps").arg(steps));
    for layout in layouts() {
        let folder = tempdir().unwrap();
        let run = |args: &str| layout(heat(&folder, "--checkpoint run").args(args));
        assert_eq!(run("--steps 3 --continue").json()["first_step"], 0);
        is_refused_without_a_change(&folder, run("--steps 2"), "--continue");
        fs::copy(folder.path().join("run"), folder.path().join("copy")).unwrap();
        is_refused_without_a_change(&folder, run("--steps 5 --resume copy"), "--overwrite");
        let continued = run("--steps 7 --continue --init gone.npy").json();
        assert!(continued["first_step"] == 3 && continued["digest"] == after("7"));
        assert_eq!(digest(run("--steps 9 --resume ./run")), after("9"));
        assert_eq!(steps_in(folder.path().join("run")), 9);
        assert_eq!(digest(run("--steps 2 --overwrite")), after("2"));
        assert_eq!(steps_in(folder.path().join("run")), 2);
        assert_eq!(contents(&folder).len(), 2);
    }
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = with_inputs();
    heat(&folder, "--steps 1").env("KERNWEAVE_RECORD", "r").exits(0);
    for name in ["u.npy", "run.npy", "r"] {
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o444)).unwrap();
    }
    for args in
        ["--out u.npy", "--checkpoint run.npy --overwrite", "--checkpoint run.npy --continue"]
    {
        is_refused_without_a_change(&folder, heat(&folder, "--steps 1e15").args(args), "read-only");
    }
    let recorded = heat(&folder, "--steps 1").env("KERNWEAVE_RECORD", "r");
    is_refused_without_a_change(&folder, recorded, "read-only");
}

#[test]
fn a_link_whose_target_is_not_there_yet_is_written_through() {
    for layout in layouts() {
        let folder = tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("far")).unwrap();
        let links =
            [("u.npy", "far/next"), ("far/next", "../far/u"), ("run", "far/run"), ("r", "far/r")];
        links.iter().for_each(|(link, target)| symlink(target, path(link)).unwrap());
        let run = heat(&folder, "--steps 2 --out u.npy --checkpoint run");
        layout(run.env("KERNWEAVE_RECORD", "r")).exits(0);
        assert!(links.iter().all(|(link, _)| path(link).is_symlink()));
        assert!(
            fs::read(path("far/u")).unwrap().starts_with(b"\x93NUMPY") && path("far/r").is_file()
        );
        assert_eq!(steps_in(path("far/run")), 2);
    }
}

/// Between mirrors a wave keeps its speed, so this u is (1 + n/4)·2^1020 after n steps. The sum of
/// four neighbours overflows once u is 2^1022, which it is after step 12.
#[test]
fn a_run_that_overflows_exits_3_and_keeps_its_last_good_checkpoint() -> Result<()> {
    for layout in layouts() {
        let (folder, world) = (tempdir().unwrap(), on("cpu").build()?);
        let (grid, path) = (world.grid([8, 8])?, folder.path().join("run"));
        let height = |times: f64| times * 2_f64.powi(1020);
        let (u, before) = (grid.field(|_| height(1.0))?, grid.field(|_| height(0.75))?);
        let first = world.checkpoint().field("u", &u).field("u_before", &before).number("steps", 0);
        first.text("model", "wave").text("boundary", "mirror").save(&path)?;
        let run = |more| {
            let args =
                "step wave --grid 8x8 --boundary mirror --checkpoint run --continue --out u.npy";
            layout(kernweave(args).args(more).in_folder(&folder))
        };
        run("--steps 1e15 --every 5").exits(3).says("by step 15, and run still holds step 10");
        run("--steps 40").exits(3).says("overflowed by step 40");
        let kept = world.resume(&path)?.field::<f64>("u", &grid)?.to_vec()?;
        assert_eq!((kept, contents(&folder).len()), (vec![height(3.5); 64], 1));
    }
    Ok(())
}

#[test]
fn a_second_job_is_told_that_another_writes_the_checkpoint_or_the_record() -> Result<()> {
    let folder = tempdir().unwrap();
    let endless = heat(&folder, "--steps 1e15 --checkpoint run --every 50");
    let mut endless = endless.env("KERNWEAVE_TRACE", "t").command();
    let mut first = endless.stdout(Stdio::null()).spawn().unwrap();
    while !folder.path().join("run").exists() {
        assert_eq!(first.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(20));
    }
    let second =
        |layout: fn(Run) -> Run| layout(heat(&folder, "--steps 1 --checkpoint ./run --overwrite"));
    let mut others = Vec::from_iter(layouts().into_iter().map(|layout| second(layout).run()));
    others.push(heat(&folder, "--steps 1").env("KERNWEAVE_TRACE", "t").run());
    let saved =
        on("cpu").build().and_then(|world| world.checkpoint().save(folder.path().join("run")));
    let has_ended = first.try_wait().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(has_ended, None);
    assert!(others.iter().all(|ran| ran.says("another job writes it").code == Some(3)));
    assert_fails(saved, "another job writes it");
    second(|run| run).exits(0);
    assert_eq!(contents(&folder).len(), 2, "what the killed job left is gone");
    Ok(())
}

#[test]
fn a_warning_to_a_full_or_closed_standard_error_ends_nothing() {
    let run = || kernweave("step heat --grid 8x8 --steps 2").env("KERNWEAVE_CHECK", "cpu");
    run().exits(0).says("warning: this job has no GPU");
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    for stderr in [Stdio::from(closed), Stdio::from(full)] {
        let ran = run().command().stderr(stderr).output().unwrap();
        assert!(ran.status.success() && String::from_utf8_lossy(&ran.stdout).contains("digest"));
    }
}

#[test]
fn a_limit_on_the_size_of_files_is_a_failed_write() {
    let folder = tempdir().unwrap();
    let limited = |command: &str| {
        let script = format!("ulimit -f 1; {command}");
        Run::of("bash").arg("-c").arg(script).arg(program()).in_folder(&folder).exits(3)
    };
    let step = "\"$0\" step heat --grid 64x64 --steps 50";
    for command in [
        format!("{step} --out u.npy"),
        format!("{step} --out u.png"),
        format!("KERNWEAVE_RECORD=r {step}"),
        format!("KERNWEAVE_TRACE=t {step}"),
        format!("{step} --json >json --devices {}", ["cpu"; 32].join(",")),
    ] {
        limited(&command).says("File too large");
    }
}
