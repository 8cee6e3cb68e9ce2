//! The systems of `cases/scales`, run through the program.

use crate::common::{Run, data, kernweave, read_vector};

const METHODS: [&str; 3] = ["cg", "bicgstab", "gmres"];

type Place = fn(Run) -> Run;

const ONE_SHARD: Place = |run| run;
const THREE_SHARDS: Place = |run| run.args("--devices cpu,cpu,cpu");

fn solve(name: &str, flags: &str) -> Run {
    kernweave(&format!("solve {name}.mtx --rhs {name}.rhs.mtx --json {flags}"))
        .in_folder(data("cases/scales"))
}

/// The digests of the rows of the table that converge.
fn the_table_holds(place: Place) -> Vec<serde_json::Value> {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("x.mtx");
    let mut digests = Vec::new();
    for line in std::fs::read_to_string(data("cases/scales/expected.tsv")).unwrap().lines() {
        let [name, methods, precond, "converged", x, _] = Vec::from_iter(line.split('\t'))[..]
        else {
            continue;
        };
        for method in METHODS.into_iter().filter(|method| ["all", method].contains(&methods)) {
            let run = solve(name, &format!("--method {method} --precond {precond} --out"));
            let ran = place(run.arg(&out)).exits(0);
            let found = read_vector(&out);
            let exact = Vec::from_iter(x.split(',').map(|x| x.parse::<f64>().unwrap()));
            assert_eq!(found.len(), exact.len());
            for (found, exact) in found.iter().zip(exact) {
                assert!((found - exact).abs() <= 1e-7 * exact, "{found} for {exact} in {ran}");
            }
            let is_warned = ran.stderr.contains("symmetric");
            assert_eq!(is_warned, name == "near_symmetric", "{ran}");
            digests.push(ran.json()["digest"].clone());
        }
    }
    assert_eq!(digests.len(), 12);
    digests
}

#[test]
fn the_table_holds_with_the_same_bits_on_one_shard_and_on_three() {
    assert_eq!(the_table_holds(ONE_SHARD), the_table_holds(THREE_SHARDS));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn the_table_holds_on_three_ranks() {
    assert_eq!(the_table_holds(ONE_SHARD), the_table_holds(|run| run.ranks(3)));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_table_holds_on_a_gpu() {
    assert_eq!(the_table_holds(ONE_SHARD), the_table_holds(|run| run.args("--devices gpu0")));
}

/// ‖b − Ax‖ / ‖b‖ for the chain with closed ends.
fn neumann_residual(x: &[f64]) -> f64 {
    let b = read_vector(&data("cases/scales/neumann_rounded.rhs.mtx"));
    let product = |i: usize| (x[i] - x[i.saturating_sub(1)]) + (x[i] - x[(i + 1).min(23)]);
    let r = (0..24).map(|i| b[i] - product(i));
    r.fold(0.0, f64::hypot) / b.iter().copied().fold(0.0, f64::hypot)
}

fn a_rounded_singular_system_needs_its_null_space(place: Place) {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("x.mtx");
    for method in METHODS {
        for precond in ["none", "jacobi"] {
            let flags = format!("--method {method} --precond {precond} --out");
            let run = || place(solve("neumann_rounded", &flags).arg(&out));
            let residual = || neumann_residual(&read_vector(&out));
            let ran = run().exits(1);
            let result = ran.says("--null-space constant").json();
            assert!(result["hint"].as_str().unwrap().contains("--null-space constant"));
            assert!(result["relative_residual"].as_f64().unwrap() < 1e-3, "{ran}");
            assert!(residual() < 1e-3, "{ran}");

            let result = run().args("--null-space constant").exits(0).json();
            let inconsistency = result["inconsistency"].as_f64().unwrap();
            assert!((residual() / inconsistency - 1.0).abs() < 1e-3, "{result}");
        }
    }
}

#[test]
fn a_rounded_singular_system_needs_its_null_space_on_one_shard_and_on_three() {
    a_rounded_singular_system_needs_its_null_space(ONE_SHARD);
    a_rounded_singular_system_needs_its_null_space(THREE_SHARDS);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_rounded_singular_system_needs_its_null_space_on_a_gpu() {
    a_rounded_singular_system_needs_its_null_space(|run| run.args("--devices gpu0"));
}

#[test]
fn a_null_space_is_neither_suggested_nor_taken_for_a_regular_system() {
    let ran = kernweave("solve poisson:4 --max-iters 1").exits(1);
    assert!(!ran.stderr.contains("null-space"), "{ran}");
    for precond in ["none", "multigrid"] {
        let run = kernweave("solve poisson:4 --null-space constant --precond").arg(precond);
        run.exits(2).says("do not add up to 0");
    }
}

#[test]
fn an_rtol_of_one_or_more_is_refused() {
    for rtol in ["1", "1e8"] {
        kernweave("solve poisson:4 --rtol").arg(rtol).exits(2).says("less than 1");
    }
}

#[test]
fn the_set_up_has_its_own_seconds() {
    for precond in ["chebyshev", "multigrid"] {
        let result = kernweave("solve poisson:4 --precond").arg(precond).json();
        assert!(result["setup_seconds"].as_f64().unwrap() > 0.0, "{result}");
    }
}

#[test]
fn a_warning_that_cannot_be_written_stops_no_solve() {
    let folder = tempfile::tempdir().unwrap();
    let swap = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n2 1 1\n";
    std::fs::write(folder.path().join("a.mtx"), swap).unwrap();
    for precond in ["jacobi", "block-jacobi --block-size 1"] {
        let run = || kernweave("solve a.mtx --precond").args(precond).in_folder(&folder);
        run().exits(0).says("warning");
        let (_, closed) = std::io::pipe().unwrap();
        assert!(run().command().stderr(closed).output().unwrap().status.success());
    }
}
