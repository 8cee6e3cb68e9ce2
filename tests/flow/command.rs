//! `kernweave solve poisson:N --precond multigrid`.

use serde_json::Value;
use tempfile::tempdir;

use crate::common::{Run, kernweave, python};

fn solve(n: usize, more: &str) -> Run {
    kernweave(&format!("solve poisson:{n} --method cg --precond multigrid {more}"))
}

/// The digest of a solve that converged in at most 15 iterations to x = 1.
#[track_caller]
fn digest(run: Run) -> Value {
    let json = run.json();
    let number = |key: &str| json[key].as_f64().unwrap();
    assert!(number("iterations") <= 15.0 && number("relative_residual") <= 1e-8, "{json}");
    assert!((number("x_norm") / number("rows").sqrt() - 1.0).abs() < 1e-7, "{json}");
    json["digest"].clone()
}

#[test]
fn poisson_takes_at_most_15_iterations_with_one_digest() {
    for n in [1, 2, 32, 50, 64, 127] {
        let expected = digest(solve(n, ""));
        assert_eq!(digest(solve(n, "--devices cpu,cpu,cpu,cpu")), expected);
        if n < 100 {
            assert_eq!(digest(solve(n, "--devices cpu,cpu,cpu --split 5,0,2")), expected);
        }
        if n == 50 && cfg!(feature = "mpi") {
            assert_eq!(digest(solve(n, "").ranks(3)), expected);
        }
    }
}

#[test]
fn poisson_256_takes_at_most_15_iterations() {
    digest(solve(256, ""));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn poisson_has_the_same_digest_on_a_gpu() {
    for (n, other) in [(32, "cpu"), (50, "cpu"), (64, "cpu"), (127, "gpu0,cpu"), (256, "gpu0,gpu0")]
    {
        let [gpu, other] = ["gpu0", other].map(|it| digest(solve(n, "--devices").arg(it)));
        assert_eq!(gpu, other, "poisson:{n}");
    }
}

#[test]
fn the_other_methods_and_f32_take_multigrid_too() {
    for more in ["--method bicgstab", "--method gmres", "--method cg --precision f32 --rtol 1e-5"] {
        let json = kernweave("solve poisson:21 --precond multigrid").args(more).json();
        assert!(json["iterations"].as_u64().unwrap() <= 15, "{json}");
    }
}

#[test]
fn files_are_vectors_as_with_any_preconditioner() {
    let folder = tempdir().unwrap();
    let script =
        |text: &str| python(&format!("import numpy, scipy.io\n{text}")).in_folder(&folder).exits(0);
    script("numpy.save('b.npy', numpy.random.default_rng(0).random(7**3))");
    let run = |run: Run| run.args("--rhs b.npy --rtol 1e-12").in_folder(&folder).exits(0);
    run(kernweave("solve poisson:7 --out plain.npy"));
    run(solve(7, "--out x.npy --devices cpu,cpu,cpu,cpu"));
    let spread = solve(7, "--out x.mtx --devices cpu,cpu");
    run(if cfg!(feature = "mpi") { spread.ranks(2) } else { spread });
    script(
        "x, plain = numpy.load('x.npy'), numpy.load('plain.npy')
assert x.shape == plain.shape and abs(x - plain).max() < 1e-10
assert (scipy.io.mmread('x.mtx')[:, 0] == x).all()",
    );
}

#[test]
fn what_multigrid_cannot_serve_is_refused() {
    kernweave("solve convdiff:8 --precond multigrid").exits(2).says("multigrid needs a grid");
    solve(200, "").env("KERNWEAVE_MEMORY", "64M").exits(2).says("7 vectors").says("multigrid: ");
    solve(1 << 19, "").exits(2).says("free");
}
