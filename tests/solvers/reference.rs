//! The public matrices, against SciPy's results in `reference.tsv`.

use kernweave::{Format, Matrix, Report, Result, Status, max};

use crate::common::public_matrix;
use crate::systems::{Krylov, Precond, assert_near, attempt, cpu, residual};

/// Solves for b = A·1, and checks the report against a residual in plain Rust.
fn solve(file: &str, method: Krylov, precond: Precond) -> Result<Report> {
    let a = Matrix::<f64>::read(&cpu(), public_matrix(file), Format::Auto)?;
    let mut b = a.layout().zeros()?;
    a.apply(&mut b, &a.layout().field(|_| 1.0)?);
    let (x, report) = attempt(&mut method.solver(&b)?, &a, &b, precond.of(&a)?.as_deref())?;
    println!("{file}, {method:?} with {precond:?}: {report}");
    let residual = residual(&a, &x, &b)?;
    assert_near(report.relative_residual, residual, 1e-3);
    assert_eq!(report.status == Status::Converged, residual <= 1e-8);
    Ok(report)
}

/// For each of a method's rows with a true residual below 1e-8, our iterations over SciPy's.
fn ratios(name: &str, method: Krylov) -> Result<Vec<f64>> {
    let table = std::fs::read_to_string(public_matrix("reference.tsv")).unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split('\t')));
    let solved = rows.filter(|row| row[4] == name && row[8].parse::<f64>().unwrap() < 1e-8);
    let solved = solved.filter(|row| row[0] != "fs_183_1.mtx");
    let ratio = |row: Vec<&str>| {
        let precond = if row[5] == "jacobi" { Precond::Jacobi } else { Precond::None };
        let report = solve(row[0], method, precond)?;
        assert_eq!(report.status, Status::Converged);
        Ok(report.iterations as f64 / row[6].parse::<f64>().unwrap())
    };
    solved.map(ratio).collect()
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn cg_is_within_five_percent_of_scipy() -> Result<()> {
    let ratios = ratios("cg", Krylov::Cg)?;
    assert!(ratios.len() == 5 && ratios.iter().all(|it| (0.95..=1.05).contains(it)), "{ratios:?}");
    Ok(())
}

/// Its counts are chaotic: reordering a matrix moves SciPy's own by tens of percent.
#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn bicgstab_converges_wherever_scipy_does() -> Result<()> {
    let ratios = ratios("bicgstab", Krylov::BiCgStab)?;
    assert!(ratios.len() == 13 && ratios.iter().all(|&it| it < 1.5), "{ratios:?}");
    Ok(())
}

/// SciPy preconditions on the left, which is another iteration.
#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn gmres_converges_wherever_scipy_does() -> Result<()> {
    let ratios = ratios("gmres", Krylov::Gmres(30))?;
    assert!(ratios.len() == 13 && ratios.iter().all(|&it| it < 1.3), "{ratios:?}");
    Ok(())
}

/// Its rows differ by 1e11. Where the plain residual meets 1e-8, x may still be off by 100.
#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn fs_183_1_is_solved_in_every_row() -> Result<()> {
    let a = Matrix::<f64>::read(&cpu(), public_matrix("fs_183_1.mtx"), Format::Auto)?;
    let mut b = a.layout().zeros()?;
    a.apply(&mut b, &a.layout().field(|_| 1.0)?);
    for method in [Krylov::BiCgStab, Krylov::Gmres(30)] {
        for precond in [Precond::None, Precond::Jacobi] {
            let m = precond.of(&a)?;
            let (x, report) = attempt(&mut method.solver(&b)?, &a, &b, m.as_deref())?;
            let error = max((&x - 1.0).abs()).get()?;
            println!("{method:?} with {precond:?}: {report}, error {error:e}");
            assert!(report.status == Status::Converged && report.iterations < 300 && error < 0.1);
        }
    }
    Ok(())
}

/// SciPy stops at true residuals of 2.4e-7, 5.4e-8 and 2.0e-7, and calls each a success.
#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn a_drifted_recurrence_goes_on_from_the_true_residual_of_nos7() -> Result<()> {
    let (cg, jacobi) = (Krylov::Cg, Precond::Jacobi);
    for (method, precond) in [(cg, Precond::None), (cg, jacobi), (Krylov::BiCgStab, jacobi)] {
        let report = solve("nos7.mtx", method, precond)?;
        assert!(matches!(report.status, Status::Converged | Status::Stagnated), "{report}");
        assert!(report.restarts > 0 && report.relative_residual < 2e-8, "{report}");
    }
    Ok(())
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn bicgstab_restarts_after_its_breakdown_on_jpwh_991() -> Result<()> {
    for precond in [Precond::None, Precond::Jacobi] {
        let report = solve("jpwh_991.mtx", Krylov::BiCgStab, precond)?;
        assert_eq!((report.status, report.restarts), (Status::Converged, 1));
    }
    Ok(())
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn west0479_fails_with_a_finite_x() -> Result<()> {
    let report = solve("west0479.mtx", Krylov::BiCgStab, Precond::Jacobi)?;
    assert!(report.status != Status::Converged && report.relative_residual.is_finite());
    Ok(())
}
