//! Whole programs that hang, disagree or leave, and what their reports and logs say.

use std::time::Duration;

use kernweave::{Result, World, launch, sum};
use tempfile::tempdir;

use crate::assert_line;
use crate::common::{Run, data, kernweave};
use crate::job::{program, reports};
use crate::kernels::Follow;

/// The last rank's part of a kernel never ends, or on a GPU takes about 12 s. It is fused with the
/// statement before it.
fn go_round_in_circles() -> Result<()> {
    let is_on_a_gpu = std::env::var("KERNWEAVE_DEVICES").unwrap().contains("gpu");
    // Opening a busy GPU takes seconds.
    let deadline = Duration::from_secs(if is_on_a_gpu { 6 } else { 3 });
    let world = World::builder().deadline(deadline).build()?;
    let layout = world.layout(100)?;
    let (start, links) = (layout.field(|i| u32::from(i == 99))?, world.table(&[0, 2, 1])?);
    let (mut steps, mut other) = (layout.zeros()?, layout.zeros::<f64>()?);
    other.fill(1.0);
    launch(Follow, &mut steps, (&start, &links, if is_on_a_gpu { 400_000_000 } else { u64::MAX }));
    if is_on_a_gpu {
        other += sum(&other);
    }
    steps.digest().map(drop)
}

#[test]
fn a_kernel_that_never_ends_is_named() {
    let run = program(go_round_in_circles);
    let ran = reports(run());
    assert_line(&ran.stderr, "no progress for 3 s");
    assert_line(&ran.stderr, "rank 0 (*, cpu) is in copy+follow at *hangs.rs:");
    if cfg!(feature = "mpi") {
        let ran = reports(run().ranks(2));
        assert_line(&ran.stderr, "held up by rank 1");
        assert_line(&ran.stderr, "rank 1 (*, cpu) is in copy+follow at *hangs.rs:");
    }
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_kernel_that_outlasts_the_deadline_on_a_gpu_is_named() {
    let run = program(go_round_in_circles);
    let on = |devices| run().env("KERNWEAVE_DEVICES", devices);
    for devices in ["gpu0", "gpu0,gpu0", "cpu,gpu0"] {
        let ran = reports(on(devices));
        assert_line(&ran.stderr, "rank 0 (*gpu0) is in *hangs.rs:*waiting for *follow* on gpu0");
    }
    for transport in ["ipc", "staging"].into_iter().filter(|_| cfg!(feature = "mpi")) {
        let ran = reports(on("gpu0").env("KERNWEAVE_TRANSPORT", transport).ranks(2));
        assert_line(&ran.stderr, "held up by rank 1");
        assert_line(&ran.stderr, "rank 1 (*gpu0) is in *hangs.rs:*waiting for *follow* on gpu0");
    }
}

#[test]
fn a_file_that_never_answers_is_named() {
    let folder = tempdir().unwrap();
    Run::of("mkfifo").arg("pipe").in_folder(&folder).exits(0);
    let run = |args| kernweave(args).env("KERNWEAVE_DEADLINE", "1").in_folder(&folder);
    let step = || run("step heat --grid 8x8 --steps 1");
    assert_line(&reports(step().args("--init pipe")).stderr, "rank 0 (*) is in *, reading pipe");
    assert_line(&reports(step().args("--resume pipe")).stderr, "is in *, reading pipe");
    assert_line(&reports(run("diff pipe pipe")).stderr, "is in *, reading pipe");
    assert_line(&reports(step().env("KERNWEAVE_RECORD", "pipe")).stderr, "is in *, writing pipe");
    if cfg!(feature = "mpi") {
        let ran = reports(step().args("--resume pipe").env("KERNWEAVE_DEADLINE", "5").ranks(3));
        assert_line(&ran.stderr, "ranks 0-2 (*) are in *, reading pipe");
    }
}

#[test]
fn a_file_that_keeps_coming_may_take_longer_than_the_deadline() {
    let script = r#""$0" diff "$1" <(while read -r line; do echo "$line"; sleep 0.3; done <"$1")"#;
    let run = Run::of("bash").arg("-c").arg(script).arg(crate::common::program());
    let ran = run.arg(data("checks/version_1.record")).env("KERNWEAVE_DEADLINE", "2").exits(0);
    assert_line(&ran.stdout, "agree in all 9");
}

#[test]
fn a_log_starts_with_the_setting_and_survives_a_kill() {
    let run = program(|| {
        let world = World::from_env()?;
        let _region = world.region("meshing");
        // SAFETY: `raise` touches no memory.
        let raise = |signal| unsafe { libc::raise(signal) };
        raise(libc::SIGUSR1);
        let log = std::env::var("KERNWEAVE_LOG").unwrap() + "/rank-0.log";
        while !std::fs::read_to_string(&log).unwrap().contains("SIGUSR1") {
            std::thread::sleep(Duration::from_millis(10));
        }
        world.log("last words");
        raise(libc::SIGKILL);
        Ok(())
    });
    let folder = tempdir().unwrap();
    assert_eq!(run().env("KERNWEAVE_LOG", folder.path().join("new")).run().code, None);
    let log = std::fs::read_to_string(folder.path().join("new/rank-0.log")).unwrap();
    let lines = Vec::from_iter(log.lines());
    assert_line(lines[0], concat!("rank 0 of 1 on *; kernweave ", env!("CARGO_PKG_VERSION")));
    assert_line(lines[1], "devices cpu; *; transport auto");
    assert_line(&log, "at SIGUSR1, rank 0 (*) is in region \"meshing\" at *hangs.rs:");
    assert!(log.ends_with(" last words\n"), "{log}");
}

#[test]
fn an_error_that_the_program_never_reads_still_ends_it() {
    let run = program(|| {
        let world = World::from_env()?;
        let (layout, links) = (world.layout(5)?, world.table(&[0])?);
        launch(Follow, &mut layout.zeros()?, (&layout.field(|_| 7)?, &links, 9));
        Ok(())
    });
    assert_line(&reports(run()).stderr, "kernweave: *kernels.rs:");
}

#[cfg(feature = "mpi")]
mod ranks {
    use kernweave::Error;

    use super::*;
    use crate::common::{self, Ran, example, kernweave};
    use crate::kernels::Diffuse;

    /// Three ranks take steps with halos and sums. Before the third, rank 1 does what `FAULT` says.
    fn diffuse() -> Result<()> {
        let (world, fault) = (World::from_env()?, std::env::var("FAULT").unwrap());
        let grid = world.grid([if fault == "layout" && world.rank() == 1 { 31 } else { 30 }, 4])?;
        let (mut u, mut next) = (grid.field(|[i, _]| i as f64)?, grid.zeros()?);
        for step in 1..=4 {
            match &*fault {
                _ if world.rank() != 1 || step != 3 => {}
                // SAFETY: `raise` touches no memory.
                "stop" => _ = unsafe { libc::raise(libc::SIGSTOP) },
                // SAFETY: as above.
                "kill" => _ = unsafe { libc::raise(libc::SIGKILL) },
                "panic" => panic!("the mesh is inside out"),
                "exit" => std::process::exit(0),
                "error" => {
                    u *= sum(&u);
                    return Err(Error::Check("no mesh".into()));
                }
                _ => std::thread::sleep(Duration::from_secs(1)),
            }
            launch(Diffuse, &mut next, &u);
            u.swap(&mut next);
            sum(&u).get()?;
        }
        Ok(())
    }

    fn with(fault: &str) -> common::Run {
        program(diffuse)().env("FAULT", fault).ranks(3)
    }

    #[track_caller]
    fn says(ran: Ran, patterns: &[&str]) {
        patterns.iter().for_each(|pattern| assert_line(&ran.stderr, pattern));
    }

    #[test]
    fn a_stopped_process_is_named() {
        let ran = reports(with("stop").env("KERNWEAVE_DEADLINE", "5"));
        says(
            ran,
            &[
                "held up by rank 1",
                "rank 1 (*, cpu) is silent",
                "ranks 0, 2 are in get at *hangs.rs:",
            ],
        );
    }

    #[test]
    fn a_killed_process_ends_the_job() {
        let (run, folder) = (with("kill"), tempdir().unwrap());
        let ran = run.env("KERNWEAVE_LOG", folder.path()).run();
        let log = std::fs::read_to_string(folder.path().join("rank-1.log")).unwrap();
        assert!(ran.code != Some(0) && !log.contains("finished"), "{ran}");
        assert_line(&log, "halo exchange*travels by host memory");
    }

    #[test]
    fn a_panic_ends_the_job_with_its_message() {
        says(reports(with("panic")), &["the mesh is inside out", "rank 1 on * panicked"]);
    }

    #[test]
    fn a_rank_that_exits_left_early() {
        says(reports(with("exit")), &["rank 1 left early", "ranks 0, 2 are in get at *hangs.rs:"]);
    }

    #[test]
    fn a_rank_that_returns_with_statements_queued_gets_to_say_why() {
        says(reports(with("error")), &["rank 1 left early", "error: no mesh"]);
    }

    #[test]
    fn ranks_with_different_layouts_exchange_nothing() {
        says(reports(with("layout")), &["rank 1 is in *layout", "0*in *layout"]);
    }

    #[test]
    fn a_slow_rank_causes_no_alarm() {
        let ran = with("slow").exits(0);
        assert!(!ran.stderr.contains("kernweave"), "{ran}");
    }

    #[test]
    fn mismatched_peers_are_shown_with_their_cycle() {
        let rank = "rank 2: sending 8000 bytes to rank 0, expecting 8000 from rank 0";
        let ran = reports(example("mismatched_peers").ranks(3));
        says(
            ran,
            &["the ranks wait for each other", "send_receive*main.rs:13", rank, "cycle: rank 0 → "],
        );
    }

    #[test]
    fn a_skipped_reduction_is_shown_with_both_lines() {
        let ran = reports(example("skipped_reduction").ranks(3));
        assert_eq!(ran.stdout, "");
        says(
            ran,
            &[
                "the ranks disagree",
                "rank 0 is in get at *main.rs:15",
                "ranks 1-2 are in get at *main.rs:12",
            ],
        );
    }

    #[test]
    fn two_different_commands_in_one_job_are_both_shown() {
        let second = kernweave("solve poisson:8 : -n 2").arg(common::program());
        let ran = reports(second.args("step heat --grid 8x8 --steps 5").ranks(1));
        assert_eq!(ran.stdout, "");
        says(ran, &["the ranks disagree", "rank 0 is in ", "ranks 1-2 are in "]);
    }

    #[test]
    fn commands_of_one_shape_must_agree_in_all_but_their_devices() {
        let job = |first: &str, second: &str| {
            kernweave(first).args(": -n 1").arg(common::program()).args(second).ranks(1)
        };
        let step = "step heat --grid 8x8 --steps 5";
        let problems = job("solve poisson:8", "solve convdiff:8").exits(3);
        says(problems, &["rank 0 has poisson:8 and rank 1 has convdiff:8"]);
        let walls = job(step, &format!("{step} --boundary mirror")).exits(3);
        says(walls, &["rank 0 has --boundary zero and rank 1 has --boundary mirror"]);
        job(step, "step --steps 5 heat --grid 8x8 --boundary zero --devices cpu,cpu").exits(0);
        job("solve poisson:8", "solve missing.mtx").exits(2).says("missing.mtx");
    }

    #[test]
    fn the_watch_changes_no_result_when_its_cost_is_measured() {
        let measured = kernweave("overhead convdiff:6 --pairs 6").ranks(2).json();
        assert_eq!(measured["iterations"], kernweave("solve convdiff:6").json()["iterations"]);
    }
}
