//! C and Fortran programs, built by the Makefile beside this file and run under `mpirun`.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::common::{self, Run, data, kernweave};

/// The folder of the programs. A bundle brings them, since a GPU node may lack the compilers.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let examples = PathBuf::from(common::example("").command().get_program());
    if data("../include").exists() {
        let make = Run::of("make").arg("-C").arg(data("embed"));
        make.env("EXAMPLES", examples.canonicalize().unwrap()).exits(0);
    }
    examples.join("foreign")
});

fn program(name: &str, devices: &str) -> Run {
    Run::of(BUILT.join(name)).env("KERNWEAVE_DEVICES", devices)
}

fn fortran_gives_the_x_of_the_command_line(devices: &str) {
    let folder = tempfile::tempdir().unwrap();
    program("solve", devices).args("20 fortran.mtx").in_folder(&folder).ranks(3).exits(0);
    kernweave("solve convdiff:20 --out command.mtx").in_folder(&folder).exits(0);
    let [fortran, command] = ["fortran.mtx", "command.mtx"].map(|name| {
        let text = std::fs::read_to_string(folder.path().join(name)).unwrap();
        let lines = text.lines().filter(|line| !line.starts_with('%')).skip(1);
        Vec::from_iter(lines.map(|line| line.trim().parse::<f64>().unwrap().to_bits()))
    });
    assert_eq!(fortran.len(), 8000);
    assert!(fortran == command);
}

#[test]
fn fortran_on_three_ranks_gives_the_x_of_the_command_line() {
    fortran_gives_the_x_of_the_command_line("cpu");
}

#[test]
fn a_loop_moved_from_fortran_keeps_its_bits_on_any_decomposition() {
    let [one, six] = [1, 6].map(|ranks| program("heat", "cpu").ranks(ranks).exits(0).stdout);
    assert!(one.ends_with(", 0 points differ\n"), "{one}");
    assert_eq!(one, six);
}

#[test]
fn c_solves_many_times_with_bands_and_meets_the_exact_result() {
    let [one, three] = [1, 3].map(|ranks| program("implicit", "cpu").ranks(ranks).exits(0).stdout);
    let error: f64 = one.trim().strip_prefix("largest error ").unwrap().parse().unwrap();
    assert!(error < 1e-10, "{one}");
    assert_eq!(one, three);
}

#[test]
fn c_gets_a_code_and_a_text_for_every_mistake_on_any_rank() {
    for ranks in [1, 3] {
        assert_eq!(
            program("contract", "cpu").ranks(ranks).exits(0).stdout,
            "checked\n".repeat(ranks)
        );
    }
}

#[test]
fn c_has_multigrid_on_any_number_of_ranks() {
    let [one, three] = [1, 3].map(|ranks| program("amg", "cpu").ranks(ranks).exits(0).stdout);
    assert!(one.starts_with("iterations") && three == one.repeat(3), "{one}{three}");
}

#[test]
fn a_callback_gives_the_bits_of_its_matrix() {
    for (ranks, devices) in [(1, "cpu,cpu"), (3, "cpu")] {
        let ran = program("operator", devices).ranks(ranks).exits(0);
        assert_eq!(ran.stdout, "checked\n".repeat(ranks), "{ran}");
    }
}

#[test]
fn fortran_gets_a_status_or_stops_with_the_text() {
    let ran = program("statuses", "cpu").exits(2);
    assert_eq!(ran.stdout, "checked\n", "{ran}");
    ran.says("kernweave: kw_solver_set_method: unknown method `sor`");
}

#[test]
fn a_panic_in_a_users_function_becomes_a_code() {
    use std::ffi::{CStr, c_char, c_int, c_void};

    use kernweave::capi::call;

    unsafe extern "C" {
        fn kw_world_create(world: &mut *mut c_void, devices: *const c_char) -> c_int;
        fn kw_error() -> *const c_char;
    }
    let mut world = std::ptr::null_mut();
    // SAFETY: these are the functions of the header.
    unsafe {
        assert_eq!(kw_world_create(&mut world, c"cpu".as_ptr()), 0);
        assert_eq!(call(world.cast(), |world| panic!("on rank {}", world.rank())), 3);
        assert_eq!(CStr::from_ptr(kw_error()), c"Rust code panicked: on rank 0");
    }
    assert_eq!(call(world.cast(), |world| world.sync()), 3);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn fortran_on_a_gpu_gives_the_bits_of_the_cpu() {
    fortran_gives_the_x_of_the_command_line("gpu0");
    let [cpu, gpu] =
        ["cpu", "gpu0"].map(|devices| program("heat", devices).ranks(2).exits(0).stdout);
    assert_eq!(cpu, gpu);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn c_hands_over_device_memory() {
    assert_eq!(program("device", "gpu0").exits(0).stdout, "checked\n");
}
