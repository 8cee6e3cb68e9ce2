//! Runs the current test again as the ranks of a job, and keeps what they leave behind.

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio, exit};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use super::sleep;
use crate::backend::comm::launcher::Launch;
use crate::backend::comm::{Comm, Host, Options};
use crate::error::Result;

/// Set in the ranks, to the folder of their job.
const FOLDER: &str = "KERNWEAVE_TEST_JOB";
/// A deadline that is meant to pass, yet leaves a busy machine time to start the ranks.
pub const SHORT: f64 = 3.0;
/// A deadline that must play no part.
pub const LONG: f64 = 60.0;

/// Lets Open MPI 4 and 5 run in a container with few cores. MPICH needs nothing.
const SETTINGS: [(&str, &str); 5] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
];

/// What a job has left behind.
pub struct Ended {
    pub status: ExitStatus,
    pub stderr: String,
    /// From the moment at which the last rank was ready.
    pub seconds: f64,
    folder: TempDir,
}

/// Runs `program` on `ranks` ranks that have started the library.
#[track_caller]
pub fn run(ranks: usize, deadline: f64, program: impl FnOnce(&Comm) -> Result<()>) -> Ended {
    let site = Location::caller();
    launch(ranks, || {
        let comm = Comm::start(options(Host::Launcher, deadline), site)?;
        comm.describe(super::call("devices"), "cpu", "transport none")?;
        ready();
        program(&comm)
    })
}

/// Runs `main` in each of `ranks` processes. One rank runs without a launcher.
pub fn launch(ranks: usize, main: impl FnOnce() -> Result<()>) -> Ended {
    if std::env::var_os(FOLDER).is_some() {
        be_a_rank(main);
    }
    let (program, folder) = (std::env::current_exe().unwrap(), TempDir::new().unwrap());
    let mut command = Command::new(if ranks == 1 { &program } else { Path::new("mpirun") });
    if ranks > 1 {
        command.args(["-n", &ranks.to_string()]).arg(&program).envs(SETTINGS);
    }
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    command.env(FOLDER, folder.path()).env("TMPDIR", folder.path()).env("RUST_BACKTRACE", "0");
    let stderr = folder.path().join("stderr");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&stderr).unwrap());
    let mut child = command.spawn().expect("mpirun is on the PATH");
    if !eventually(LONG, || child.try_wait().unwrap().is_some()) {
        child.kill().unwrap();
    }
    let (status, end) = (child.wait().unwrap(), SystemTime::now());

    let files = (0..ranks).map(|rank| folder.path().join(format!("process-{rank}")));
    let files: Vec<PathBuf> = files.filter(|file| file.exists()).collect();
    let ready = files.iter().map(|file| file.metadata().unwrap().modified().unwrap()).max();
    let seconds = end.duration_since(ready.unwrap_or(end)).unwrap_or_default().as_secs_f64();
    let stderr = fs::read_to_string(stderr).unwrap();
    println!("{status} after {seconds:.1} s\n{stderr}");

    let ids = files.iter().filter_map(|file| fs::read_to_string(file).ok()?.parse().ok());
    let ids: Vec<i32> = ids.collect();
    eventually(2.0, || !ids.iter().any(|&id| is_alive(id)));
    let left: Vec<i32> = ids.into_iter().filter(|&id| is_alive(id)).collect();
    left.iter().for_each(|&id| signal(id, libc::SIGKILL));
    assert!(left.is_empty(), "processes {left:?} outlived the job");
    assert_eq!(files.len(), ranks, "not all ranks were started");
    Ended { status, stderr, seconds, folder }
}

/// Ends as a program's `main` would, with the error printed after the library has been dropped.
fn be_a_rank(main: impl FnOnce() -> Result<()>) -> ! {
    ready();
    match catch_unwind(AssertUnwindSafe(main)) {
        Ok(Ok(())) => exit(0),
        Ok(Err(error)) => {
            let line = format!("error: {error}\n");
            eprint!("{line}");
            exit(error.exit_code().into())
        }
        Err(_) => exit(101),
    }
}

pub fn options(host: Host, deadline: f64) -> Options {
    let deadline = Some(Duration::from_secs_f64(deadline));
    Options { deadline, log: Some(folder()), ..Options::new(host) }
}

/// This process's rank, known before the library has started.
pub fn rank() -> usize {
    Launch::detect().map_or(0, |launch| launch.rank)
}

/// Records this process, and restarts the job's clock.
pub fn ready() {
    let file = folder().join(format!("process-{}", rank()));
    fs::write(file, std::process::id().to_string()).unwrap();
}

pub fn folder() -> PathBuf {
    std::env::var_os(FOLDER).expect("this is a rank").into()
}

/// Signals this very thread, which therefore gets no further if the signal stops it.
pub fn raise(number: i32) {
    // SAFETY: `raise` touches no memory.
    unsafe { libc::raise(number) };
}

pub fn signal(process: i32, number: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(process, number) };
}

pub fn eventually(seconds: f64, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed().as_secs_f64() > seconds {
            return false;
        }
        sleep(0.01);
    }
    true
}

fn is_alive(process: i32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Ended {
    pub fn log(&self, rank: usize) -> String {
        fs::read_to_string(self.folder.path().join(format!("rank-{rank}.log"))).unwrap()
    }

    /// Checks that all ranks ended well and that the library said nothing.
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert!(self.status.success() && !self.stderr.contains("kernweave:"));
        self
    }

    /// Checks for exactly one report and exit code 3, within five seconds of `deadline`.
    #[track_caller]
    pub fn reported_by(&self, deadline: f64) -> &Self {
        assert_eq!(self.status.code(), Some(3));
        // A stopped rank that the launcher wakes in order to end it may add where it was.
        let count = |text| self.stderr.matches(text).count();
        assert_eq!(count("kernweave: ") - count("kernweave: at SIGTERM"), 1);
        assert!((deadline - 0.5..deadline + 5.0).contains(&self.seconds));
        self
    }

    /// Checks that a line of standard error has the parts of `pattern` between its `*`, in order.
    #[track_caller]
    pub fn says(&self, pattern: &str) -> &Self {
        assert!(has_line(&self.stderr, pattern), "no line is like `{pattern}`");
        self
    }
}

pub fn has_line(text: &str, pattern: &str) -> bool {
    let after = |rest, part| str::split_once(rest, part).map(|(_, rest)| rest);
    text.lines().any(|line| pattern.split('*').try_fold(line, after).is_some())
}
