//! The tables of small systems and of Matrix Market files, run through the program.

use std::path::Path;

use serde_json::Value;

use crate::common::{Run, data, kernweave, public_matrix, read_vector};

/// The rows of a table, without its header.
fn table(path: &Path) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(path).unwrap();
    let rows = text.lines().skip(1).map(|line| line.split('\t').map(Into::into).collect());
    let rows: Vec<_> = rows.collect();
    assert!(!rows.is_empty());
    rows
}

/// Tries each case with `count` of the methods, taking turns.
fn edge_cases_hold(count: usize, place: impl Fn(Run) -> Run) {
    let folder = tempfile::tempdir().unwrap();
    for (turn, row) in table(&data("cases/expected.tsv")).iter().enumerate() {
        let [name, method, precond, outcome, x, _] = &row[..] else { panic!("{row:?}") };
        let methods = ["cg", "bicgstab", "gmres"].into_iter().cycle().skip(turn).take(3);
        for method in methods.filter(|it| method == "all" || method == it).take(count) {
            let out = folder.path().join(format!("{name}-{method}.mtx"));
            let mut run = kernweave(&format!("solve {name}.mtx --json --method {method}"));
            if data(&format!("cases/{name}.rhs.mtx")).exists() {
                run = run.args(&format!("--rhs {name}.rhs.mtx"));
            }
            let run = place(run.args(&format!("--precond {precond} --out")).arg(&out));
            let ran = run.in_folder(data("cases")).run();
            match &outcome[..] {
                "refused" => {
                    assert_eq!(
                        (ran.code, &*ran.stdout, out.exists()),
                        (Some(2), "", false),
                        "{ran}"
                    );
                    ran.says(if name == "nan_rhs" { "not finite" } else { "truncated" });
                }
                "not-converged" => {
                    assert_eq!(ran.code, Some(1), "{ran}");
                    assert!(ran.json()["relative_residual"].as_f64().unwrap() > 0.79, "{ran}");
                    assert!(read_vector(&out).iter().all(|x| x.is_finite()), "{ran}");
                }
                _ => {
                    assert_eq!(ran.code, Some(0), "{ran}");
                    let exact: Vec<f64> = x.split(',').map(|x| x.parse().unwrap()).collect();
                    let found = read_vector(&out);
                    assert_eq!(found.len(), exact.len());
                    for (found, exact) in found.iter().zip(exact) {
                        assert!((found - exact).abs() <= 1e-7 * exact.abs(), "{found} in {ran}");
                    }
                }
            }
        }
    }
}

#[test]
fn the_edge_cases_hold_on_one_shard() {
    edge_cases_hold(3, |run| run);
}

#[test]
fn the_edge_cases_hold_on_three_shards() {
    edge_cases_hold(3, |run| run.args("--devices cpu,cpu,cpu"));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn the_edge_cases_hold_on_three_ranks() {
    edge_cases_hold(1, |run| run.ranks(3));
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_edge_cases_hold_on_a_gpu() {
    edge_cases_hold(1, |run| run.args("--devices gpu0"));
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn the_format_files_are_read_or_refused() {
    for row in table(&public_matrix("format/expected.tsv")) {
        let run = kernweave("info").arg(public_matrix("format").join(&row[0]));
        if row[1] == "refuse" {
            let message = run.exits(2).says(&row[0]).stderr.replace(&row[0], "");
            assert!(message.contains(&row[7]) && message.contains(", line "), "{message}");
            continue;
        }
        let info = run.json();
        for (key, expected) in ["rows", "cols", "entries", "sum", "frobenius"].iter().zip(&row[2..])
        {
            let (found, expected) = (info[key].as_f64().unwrap(), expected.parse::<f64>().unwrap());
            assert!(
                (found - expected).abs() <= 1e-14 * expected.abs(),
                "{key} of {row:?}: {found}"
            );
        }
    }
}

#[test]
fn info_and_devices_ignore_a_split_that_is_meant_for_solves() {
    for args in ["info poisson:2", "devices"] {
        kernweave(args).env("KERNWEAVE_SPLIT", "300,400,350").exits(0);
    }
}

#[test]
fn info_shows_the_structure_and_the_format() {
    let facts = |name: &str| {
        let info = kernweave(&format!("info {name}")).json();
        let keys = ["entries", "symmetric", "bandwidth", "diagonal_zeros", "format"];
        Value::from_iter(keys.map(|key| info[key].clone())).to_string()
    };
    assert_eq!(facts("poisson:10"), r#"[6400,true,100,0,"banded"]"#);
    assert_eq!(facts("hepta:1000"), r#"[6988,false,3,0,"banded"]"#);
    let text = kernweave("info convdiff:9").exits(0).stdout;
    assert!(text.contains("no: entry (1, 2) is -0.5, but (2, 1) is -1.5"), "{text}");
}
