//! The examples `implicit_heat` and `minres`, against their analytic solutions.

use crate::common::{Run, example};
use crate::systems::assert_near;

/// The rest of the line that starts with each key.
fn printed<const N: usize>(run: Run, keys: [&str; N]) -> [String; N] {
    let ran = run.exits(0);
    let value = |key| ran.stdout.lines().find_map(|line| line.strip_prefix(key));
    keys.map(|key| value(key).unwrap_or_else(|| panic!("no {key} in {ran}")).trim().into())
}

fn agree_with_the_cpu(devices: &str) {
    let there = |name| example(name).env("KERNWEAVE_DEVICES", devices);
    let heat = printed(there("implicit_heat"), ["error", "digest"]);
    assert!(heat[0].parse::<f64>().unwrap() < 1e-8, "{heat:?}");
    assert_eq!(heat, printed(example("implicit_heat"), ["error", "digest"]));

    // The solution is −10 + 10 cos(θ(i − 499.5)) / cos(500.5 θ), where 2 cos θ = 1.9.
    let (minres, theta) = (printed(there("minres"), ["x[0]", "digest"]), 0.95_f64.acos());
    let first = 10.0 * ((499.5 * theta).cos() / (500.5 * theta).cos() - 1.0);
    assert_near(minres[0].parse().unwrap(), first, 1e-5);
    assert_eq!(minres, printed(example("minres"), ["x[0]", "digest"]));
}

#[test]
fn are_right_on_three_shards() {
    agree_with_the_cpu("cpu,cpu,cpu");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn are_right_on_a_gpu() {
    agree_with_the_cpu("gpu0");
}

#[test]
fn minres_takes_under_60_lines() {
    assert!(include_str!("../../examples/minres/main.rs").lines().count() < 60);
}
