//! Tolerances, the starting guess, the history and the monitor.

use std::cell::RefCell;
use std::rc::Rc;

use kernweave::{Amg, BlockJacobi, Chebyshev, Entries, Format, Jacobi, Matrix, Operator};
use kernweave::{Result, Status, World, norm};

use crate::systems::*;

on_cpu_and_gpu!(the_history_and_the_monitor_show_the_residual_of_each_iteration);

fn the_history_and_the_monitor_show_the_residual_of_each_iteration(
    world: &World,
) -> Result<Vec<Vec<f64>>> {
    let histories = METHODS.into_iter().map(|method| {
        let a = flow_matrix(world, method.drift(), Format::Banded)?;
        let (b, seen) = (a.layout().field(uneven)?, Rc::new(RefCell::new(Vec::new())));
        let (mut solver, log) = (method.solver(&b)?, seen.clone());
        solver.keep_history()?.monitor(1, move |i, residual| log.borrow_mut().push((i, residual)));
        let (x, report) = attempt(&mut solver, &a, &b, None)?;
        let (history, seen) = (report.history, seen.take());
        assert_eq!(seen, Vec::from_iter((0..=report.iterations).zip(history.clone())));
        assert_eq!([history[0], history[history.len() - 1]], [1.0, report.relative_residual]);

        let mut plain = method.solver(&b)?;
        assert_eq!(attempt(&mut plain, &a, &b, None)?.0.digest()?, x.digest()?);
        for count in [1, 2, 5, 12] {
            let (x, _) = attempt(plain.max_iterations(count), &a, &b, None)?;
            assert_near(history[count as usize], residual(&a, &x, &b)?, 1e-9);
        }
        Ok(history)
    });
    histories.collect()
}

#[test]
fn a_monitor_can_skip_iterations() -> Result<()> {
    let a = flow_matrix(&cpu(), 0.0, Format::Auto)?;
    let b = a.layout().field(uneven)?;
    for method in [Krylov::Cg, Krylov::Gmres(30)] {
        let (mut solver, seen) = (method.solver(&b)?, Rc::new(RefCell::new(Vec::new())));
        let log = seen.clone();
        solver.max_iterations(11).monitor(4, move |i, _| log.borrow_mut().push(i));
        (0..2).try_for_each(|_| attempt(&mut solver, &a, &b, None).map(drop))?;
        assert_eq!(seen.take(), [0, 4, 8, 11, 0, 4, 8, 11]);
    }
    Ok(())
}

#[test]
fn a_solve_ends_in_the_first_iteration_that_meets_either_tolerance() -> Result<()> {
    for method in METHODS {
        let a = flow_matrix(&cpu(), method.drift(), Format::Auto)?;
        let b = a.layout().field(|i| 1e6 * uneven(i))?;
        let (mut solver, size) = (method.solver(&b)?, norm(&b).get()?);
        for (rtol, atol) in [(1e-3, 0.0), (0.0, 1e-5 * size), (1e-12, 1e-4 * size), (1e-6, 1e-9)] {
            let (x, report) = attempt(solver.keep_history()?.rtol(rtol).atol(atol), &a, &b, None)?;
            let tolerance = rtol.max(atol / size);
            let first = report.history.iter().position(|&residual| residual <= tolerance);
            assert_eq!((report.status, first), (Status::Converged, Some(report.iterations as _)));
            assert!(residual(&a, &x, &b)? <= tolerance);
        }
    }
    Ok(())
}

#[test]
fn a_solve_starts_from_the_x_that_it_is_given() -> Result<()> {
    for method in METHODS {
        let a = flow_matrix(&cpu(), method.drift(), Format::Auto)?;
        let b = a.layout().field(uneven)?;
        let mut solver = method.solver(&b)?;
        let (mut x, cold) = attempt(&mut solver, &a, &b, None)?;
        let solved = x.digest()?;
        solver.solve(&mut x, &a, &b, None)?;
        assert_eq!((solver.report()?.iterations, x.digest()?), (0, solved));
        x *= 1.0 + 1e-6;
        solver.solve(&mut x, &a, &b, None)?;
        assert!((1..cold.iterations * 3 / 4).contains(&solver.report()?.iterations));

        // With b = 0 the first residual is the measure.
        solver.solve(&mut x, &a, &b.zeros_like()?, None)?;
        assert!(norm(&x).get()? < 1e-6);
    }
    Ok(())
}

#[test]
fn no_iterations_leave_x_alone() -> Result<()> {
    let a = flow_matrix(&cpu(), 0.0, Format::Auto)?;
    let b = a.layout().field(uneven)?;
    for method in METHODS {
        let (x, report) = attempt(method.solver(&b)?.max_iterations(0), &a, &b, None)?;
        assert_eq!((report.status, report.iterations), (Status::MaxIterations, 0));
        assert_eq!((report.relative_residual, norm(&x).get()?), (1.0, 0.0));
    }
    Ok(())
}

#[test]
fn gmres_is_exact_after_as_many_iterations_as_rows_however_bad_the_basis() -> Result<()> {
    // One sweep of Gram–Schmidt loses all orthogonality on these eigenvalues.
    let layout = cpu().layout(40)?;
    let (diagonal, b) = (layout.field(|i| 1.7_f64.powi(i as i32))?, layout.field(uneven)?);
    let a = |y: &mut kernweave::Field<f64>, x: &kernweave::Field<f64>| y.set(&diagonal * x);
    let (_, report) = attempt(Krylov::Gmres(40).solver(&b)?.rtol(1e-6), &a, &b, None)?;
    assert_eq!((report.status, report.restarts), (Status::Converged, 0), "{report}");
    Ok(())
}

#[test]
fn settings_that_make_no_sense_are_refused_and_harm_nothing() -> Result<()> {
    let world = cpu();
    let a = flow_matrix(&world, 0.0, Format::Auto)?;
    let (mut x, b) = (a.layout().zeros()?, a.layout().field(uneven)?);
    let new = || Krylov::Cg.solver(&b).unwrap();
    refused(new().report(), "has not solved yet");
    refused(new().rtol(-1.0).solve(&mut x, &a, &b, None), "rtol must be");
    refused(new().rtol(1.0).solve(&mut x, &a, &b, None), "rtol must be less than 1");
    refused(new().constant_null_space(true).solve(&mut x, &a, &b, None), "do not add up to 0");
    refused(new().atol(f64::NAN).solve(&mut x, &a, &b, None), "atol must be");
    refused(new().divergence(0.5).solve(&mut x, &a, &b, None), "divergence must be");
    refused(new().solve(&mut x, &a, &world.layout(7)?.zeros()?, None), "b, of shape [7]");
    refused(Krylov::Gmres(0).solver(&b), "not 0");
    refused(Krylov::Gmres(usize::MAX).solver(&b), "restarts after 1 to");
    new().solve(&mut x, &a, &b, None)
}

#[test]
fn an_operator_on_another_layout_is_refused_and_harms_nothing() -> Result<()> {
    let (world, other) = (cpu(), cpu());
    let diagonal = |world: &World, rows| {
        Matrix::new(&world.layout(rows)?, Entries::triplets((0..rows).map(|i| (i, i, 2.0))))
    };
    let (a, small) = (diagonal(&world, 12)?, diagonal(&world, 8)?);
    let (mut x, b) = (a.layout().zeros()?, a.layout().field(uneven)?);
    let mut solver = Krylov::Cg.solver(&b)?;
    refused(solver.solve(&mut x, &small, &b, None), "A, of shape [8], is not on the solver's");
    refused(solver.solve(&mut x, &diagonal(&other, 12)?, &b, None), "its world or its cut");
    let preconditioners: [&dyn Operator<f64>; 4] = [
        &Jacobi::new(&small)?,
        &BlockJacobi::new(&small, 4)?,
        &Chebyshev::new(&small, 2)?,
        &Amg::new(&small)?,
    ];
    for m in preconditioners {
        refused(solver.solve(&mut x, &a, &b, Some(m)), "the preconditioner, of shape [8]");
    }
    solver.solve(&mut x, &a, &b, None)
}
