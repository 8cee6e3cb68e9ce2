//! The choices on nodes with several GPUs, made against `stand_in.c`. No kernel runs here.

use std::fs;
use std::sync::LazyLock;

use kernweave::{Result, World};
use tempfile::{TempDir, tempdir};

use crate::common::{Ran, Run, data, kernweave};
use crate::job;

/// The folder of a `libcuda.so.1`.
static STAND_IN: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempdir().unwrap();
    let compile = Run::of("cc").args("-shared -fPIC -D_GNU_SOURCE -Wall -Werror -o libcuda.so.1");
    compile.arg(data("cluster/stand_in.c")).arg("-ldl").in_folder(&folder).exits(0);
    folder
});

/// A job with a rank for each list of `gpus`.
fn seeing(run: Run, gpus: &str) -> Run {
    let others = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let run = run.env("LD_LIBRARY_PATH", format!("{}:{others}", STAND_IN.path().display()));
    let run = run.env("STAND_IN_GPUS", gpus).env("KERNWEAVE_DEVICES", "");
    if gpus.contains(',') { run.ranks(gpus.split(',').count()) } else { run }
}

fn open() -> Result<()> {
    World::from_env().map(drop)
}

/// Runs a job, and gives each rank's log.
#[track_caller]
fn logs(run: Run) -> (Ran, Vec<String>) {
    let folder = tempdir().unwrap();
    let ran = run.env("KERNWEAVE_LOG", folder.path()).exits(0);
    let read = |rank| fs::read_to_string(folder.path().join(format!("rank-{rank}.log"))).ok();
    (ran, (0..).map_while(read).collect())
}

#[test]
fn ranks_bind_by_uuid_and_mpi_ends_before_the_driver() {
    let open = job::program(open);
    let taken = |run: Run, gpus| {
        let letters = |log: &String| {
            log.split("stand-in ").skip(1).map(|rest| &rest[..1]).collect::<String>()
        };
        Vec::from_iter(logs(seeing(run, gpus)).1.iter().map(letters))
    };
    assert_eq!(taken(open(), "abcd,abcd"), ["ab", "cd"]);
    assert_eq!(taken(open(), "ab,cd"), ["ab", "cd"]);
    assert_eq!(taken(open(), "ab,ba"), ["a", "b"]);
    assert_eq!(taken(open().env("KERNWEAVE_ALONE", "1"), "abcd,abcd"), ["ab", "cd"]);
    let ran = seeing(open(), "a,b").exits(0);
    assert_eq!(ran.stderr.matches("the driver ends after MPI").count(), 2, "{ran}");
}

#[test]
fn mpi_gets_a_gpus_memory_only_on_request_and_from_ranks_with_one_gpu() {
    let open = job::program(open);
    let way = |run: Run, gpus, transport| {
        let (ran, logs) = logs(seeing(run, gpus).env("KERNWEAVE_TRANSPORT", transport));
        let line = logs[1].split_once("between GPUs on one host: ").expect("a way").1;
        (line.lines().next().unwrap().to_owned(), ran)
    };
    let failing = || open().env("STAND_IN_NO_IPC", "1");
    assert_eq!(way(open(), "a,b", "auto").0, "CUDA IPC");
    assert_eq!(way(failing(), "a,b", "auto").0, "host memory");
    assert_eq!(way(failing(), "a,b", "ipc,cuda-aware").0, "host memory");
    seeing(failing(), "a,b")
        .env("KERNWEAVE_TRANSPORT", "ipc")
        .exits(3)
        .says("the stand-in refuses");
    assert_eq!(way(open(), "a,b", "cuda-aware").0, "CUDA-aware MPI");
    let (way, ran) = way(open(), "ab,cd", "cuda-aware");
    assert_eq!(way, "CUDA IPC");
    ran.says("a rank has several GPUs");
}

#[test]
fn each_mig_slice_has_its_own_memory() {
    let allocate = job::program(|| World::from_env()?.layout(12 << 20)?.zeros::<f64>().map(drop));
    seeing(allocate(), "ab").env("STAND_IN_MIG", "1").exits(0);
    seeing(allocate(), "a").exits(2).says("has 64.0 MiB free");
}

#[test]
fn without_a_gpu_a_job_uses_the_cpu_unless_it_was_given_some() {
    let run = |args, given| seeing(kernweave(args), "").env("CUDA_VISIBLE_DEVICES", given);
    let listed = run("devices", "").json();
    assert_eq!(listed["shards"][0]["device"], "cpu");
    assert!(listed["drivers"][0].as_str().unwrap().contains("the CPU is used"), "{listed}");
    run("solve poisson:4 --devices gpu0", "").exits(2).says("cannot use gpu0");
    run("solve poisson:4", "0,1").exits(2).says("this job was given GPUs");
    run("solve poisson:4 --devices cpu", "0,1").exits(0);
}

/// A library that is loaded first claims to be Cray's MPI, and aborts if it is asked about CUDA.
#[test]
fn crays_mpi_is_not_started_without_its_layer_for_gpus_and_is_asked_nothing() {
    let (open, folder) = (job::program(open), tempdir().unwrap());
    let source = r#"
        int MPI_Get_library_version(char *text, int *len) {
            return !__builtin_memcpy(text, "CRAY MPICH", *len = 10);
        }
        int MPIX_Query_cuda_support(void) { __builtin_abort(); }"#;
    fs::write(folder.path().join("cray.c"), source).unwrap();
    let with = |name| {
        Run::of("cc").args("-shared -fPIC cray.c -o").arg(name).in_folder(&folder).exits(0);
        let run = seeing(open(), "a,b").env("LD_PRELOAD", folder.path().join(name));
        run.env("MPICH_GPU_SUPPORT_ENABLED", "1").env("KERNWEAVE_TRANSPORT", "cuda-aware")
    };
    with("libcray.so").exits(2).says("set LD_PRELOAD=libmpi_gtl_cuda.so");
    with("libmpi_gtl_cuda.so").exits(0);
}
