//! The examples run, and do what they say.

use tempfile::tempdir;

use crate::common::{Run, example};

/// What an example prints after `key`, for each key.
fn printed<const N: usize>(run: Run, keys: [&str; N]) -> [String; N] {
    let folder = tempdir().unwrap();
    let ran = run.in_folder(&folder).exits(0);
    keys.map(|key| {
        let value = ran.stdout.lines().find_map(|line| line.strip_prefix(key));
        value.unwrap_or_else(|| panic!("no `{key}` in {ran}")).trim().into()
    })
}

fn heat_is_conserved(devices: &str) {
    let [line] = printed(example("heat").env("KERNWEAVE_DEVICES", devices), ["total"]);
    let squares = || (-8..=8).map(|i: i32| i * i);
    let all =
        squares().flat_map(|a| squares().flat_map(move |b| squares().map(move |c| a + b + c)));
    let (total, hottest) = line.split_once(", hottest ").unwrap();
    assert_eq!(total.parse(), Ok(all.filter(|&square| square < 64).count() as f64));
    // In the continuum, erf(a) − 2a·exp(−a²)/√π with a = 8/√40 stays in the middle: 0.638.
    assert!((hottest.parse::<f64>().unwrap() - 0.638).abs() < 0.01, "{hottest}");
}

fn the_split_loop_fuses(devices: &str) {
    let run = |devices: &str, fuse: &str| {
        let run = example("split_loop").args("20 5").env("KERNWEAVE_DEVICES", devices);
        printed(run.env("KERNWEAVE_FUSE", fuse), ["bytes a point and step:", "digest:"])
    };
    let ([fused, digest], [plain, expected]) = (run(devices, "1"), run("cpu", "0"));
    assert_eq!((&*fused, &*plain, digest), ("120", "384", expected));
}

fn shallow_water_keeps_its_mass(devices: &str) {
    let run = |devices: &str| {
        let run = example("shallow_water").arg("40").env("KERNWEAVE_DEVICES", devices);
        printed(run, ["time:", "relative change of mass:", "steps:", "digest:"])
    };
    let result @ [time, drift, ..] = &run(devices);
    assert!(time == "0.2" && drift.parse::<f64>().unwrap().abs() < 1e-15, "{result:?}");
    assert_eq!(*result, run("cpu"));
}

macro_rules! on_cpus_and_a_gpu {
    ($($check:ident on $devices:literal,)*) => {$(
        mod $check {
            #[test]
            fn cpu() {
                super::$check("cpu,cpu,cpu,cpu");
            }

            #[test]
            #[cfg_attr(not(gpu), ignore = "needs a GPU")]
            fn gpu() {
                super::$check($devices);
            }
        }
    )*};
}
on_cpus_and_a_gpu! {
    heat_is_conserved on "gpu0,gpu0,cpu",
    the_split_loop_fuses on "gpu0",
    shallow_water_keeps_its_mass on "gpu0",
}

#[test]
fn the_heat_example_has_at_most_40_lines_with_its_kernel() {
    let main = include_str!("../../examples/heat/main.rs");
    let kernel = include_str!("../../examples/heat/kernels.rs");
    assert!(main.lines().count() + kernel.lines().count() <= 40);
}
