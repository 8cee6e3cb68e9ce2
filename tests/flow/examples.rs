//! The examples `adi` and `cavity`.

use tempfile::tempdir;

use crate::common::{Ran, Run, example};

fn on(devices: &str, name: &str, args: &str) -> Run {
    example(name).args(args).env("KERNWEAVE_DEVICES", devices)
}

/// The layouts that need no GPU.
fn spread(name: &str, args: &str) -> Vec<Run> {
    let uneven = on("cpu,cpu,cpu", name, args).env("KERNWEAVE_SPLIT", "7,0,2");
    let ranks = cfg!(feature = "mpi").then(|| on("cpu", name, args).ranks(3));
    let unfused = on("cpu,cpu,cpu,cpu", name, args).env("KERNWEAVE_FUSE", "0");
    [uneven, unfused].into_iter().chain(ranks).collect()
}

/// Runs it in a folder of its own, and returns the picture too.
fn run(run: Run) -> (Ran, Vec<u8>) {
    let folder = tempdir().unwrap();
    let ran = run.in_folder(&folder).exits(0);
    assert!(ran.stdout.lines().last().unwrap().starts_with("digest "), "{ran}");
    (ran, std::fs::read(folder.path().join("cavity.png")).unwrap_or_default())
}

fn assert_same_output(name: &str, args: &str, others: Vec<Run>) {
    let expected = run(on("cpu", name, args)).0.stdout;
    others.into_iter().for_each(|other| assert_eq!(run(other).0.stdout, expected));
}

/// The number that follows `key`.
fn number(text: &str, key: &str) -> f64 {
    text.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn adi_is_of_second_order_in_space_and_in_time() {
    let error = |args| number(&run(on("cpu", "adi", args)).0.stdout, "error");
    for [coarse, fine] in [["32 200", "64 200"], ["700 4", "700 8"], ["32 8", "64 16"]] {
        let order = (error(coarse) / error(fine)).log2();
        assert!((order - 2.0).abs() < 0.1, "order {order} from {coarse} to {fine}");
    }
}

#[test]
fn adi_has_one_digest() {
    assert_same_output("adi", "45 10", spread("adi", "45 10"));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn adi_has_the_same_digest_on_a_gpu() {
    let others = ["gpu0", "gpu0,gpu0,gpu0,cpu"].map(|devices| on(devices, "adi", "45 10"));
    assert_same_output("adi", "45 10", others.into());
}

/// u on the vertical centre line at Re = 100, from Ghia, Ghia and Shin (1982).
const GHIA: [(f64, f64); 5] =
    [(0.1016, -0.06434), (0.2813, -0.15662), (0.5, -0.20581), (0.7344, 0.00332), (0.9531, 0.68717)];

#[test]
fn the_cavity_agrees_with_ghia_ghia_and_shin() {
    let (ran, picture) = run(on("cpu", "cavity", "64"));
    let pairs = ran.stdout.lines().flat_map(|line| line.split_once(' '));
    let profile: Vec<(f64, f64)> =
        pairs.flat_map(|(y, u)| y.parse().ok().zip(u.parse().ok())).collect();
    assert_eq!(profile.len(), 64);
    for (y, expected) in GHIA {
        let above = profile.partition_point(|point| point.0 < y);
        let ((y0, u0), (y1, u1)) = (profile[above - 1], profile[above]);
        let u = u0 + (u1 - u0) * (y - y0) / (y1 - y0);
        assert!((u - expected).abs() < 0.01, "u = {u} at y = {y}");
    }
    assert!(ran.stderr.starts_with("steady") && number(&ran.stderr, "divergence") <= 1e-8, "{ran}");
    assert!(picture.starts_with(b"\x89PNG"));
}

#[test]
fn the_cavity_has_one_digest() {
    assert_same_output("cavity", "27 12", spread("cavity", "27 12"));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_cavity_has_the_same_digest_on_a_gpu() {
    assert_same_output("cavity", "64", vec![on("gpu0", "cavity", "64")]);
    let shared = on("gpu0", "cavity", "27 4");
    let shared = if cfg!(feature = "mpi") { shared.ranks(3) } else { shared };
    assert_same_output("cavity", "27 4", vec![shared]);
}

#[test]
fn the_cavity_has_under_200_lines_with_its_kernels() {
    let main = include_str!("../../examples/cavity/main.rs");
    let kernels = include_str!("../../examples/cavity/kernels.rs");
    assert!(main.lines().count() + kernels.lines().count() < 200);
}

#[test]
fn bad_arguments_get_the_usage() {
    on("cpu", "cavity", "many").exits(1).says("usage: cavity");
    on("cpu", "adi", "8 0").exits(1).says("usage: adi");
}
