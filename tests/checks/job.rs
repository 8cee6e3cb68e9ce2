//! Makes a function of the current test a program of its own, and follows jobs that must fail.

use std::panic::catch_unwind;
use std::process::exit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use kernweave::Result;

use crate::common::{Ran, Run};

pub const IS_PROGRAM: &str = "CHECKS_IS_PROGRAM";
const MARK: &str = "CHECKS_JOB";

/// Gives commands that run `main`, by starting the current test again. Call it first in the test.
pub fn program(main: fn() -> Result<()>) -> impl Fn() -> Run {
    if env::var_os(IS_PROGRAM).is_some() {
        exit(match catch_unwind(main) {
            Ok(Ok(())) => 0,
            Ok(Err(error)) => {
                let line = format!("error: {error}\n");
                eprint!("{line}");
                error.exit_code().into()
            }
            Err(_) => 101,
        });
    }
    let test = thread::current().name().unwrap().to_owned();
    move || {
        let run = Run::of(env::current_exe().unwrap()).env(IS_PROGRAM, "1");
        run.arg(&test).args("--exact --include-ignored --nocapture").env("KERNWEAVE_DEADLINE", "60")
    }
}

/// Runs a job that must exit 3 with one report, and leave no process behind.
#[track_caller]
pub fn reports(run: Run) -> Ran {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let mark = format!("{}-{}-", std::process::id(), COUNT.fetch_add(1, Relaxed));
    let ran = run.env(MARK, &mark).env("RUST_BACKTRACE", "0").exits(3);
    // A stopped rank that the launcher wakes in order to end it may add where it was.
    let count = |text| ran.stderr.matches(text).count();
    assert_eq!(count("kernweave: ") - count("kernweave: at SIGTERM"), 1, "{ran}");

    let is_left = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut settings = processes.flat_map(|process| fs::read(process.path().join("environ")));
        settings.any(|all| String::from_utf8_lossy(&all).contains(&format!("{MARK}={mark}")))
    };
    let stays = |_| {
        let is_left = is_left();
        thread::sleep(Duration::from_millis(if is_left { 100 } else { 0 }));
        is_left
    };
    assert!(!(0..100).all(stays), "a process has outlived {ran}");
    ran
}
