//! The launches and the bytes of an iteration, which bound its time on a GPU.

use kernweave::{Entries, Field, Layout, Matrix, Operator, Plan, Result, Solver};

use crate::systems::{Krylov, PRECONDITIONERS, Precond, cpu};

const N: usize = 4096;

/// Each band costs 8 bytes a row. The first entry of the diagonal is given.
fn seven_bands(layout: &Layout, first: f64) -> Result<Matrix<f64>> {
    let side = [-1.0; N];
    let mut middle = [7.0; N];
    middle[0] = first;
    let bands = [-3, -2, -1, 0, 1, 2, 3].map(|k| (k, if k == 0 { &middle[..] } else { &side }));
    Matrix::new(layout, Entries::bands(&bands))
}

/// One iteration on seven bands.
fn plan(method: Krylov, precond: Precond, set: fn(&mut Solver<f64>)) -> Result<Plan> {
    let layout = cpu().layout(N)?;
    let a = seven_bands(&layout, 7.0)?;
    let mut solver = method.solver(&layout.zeros()?)?;
    set(&mut solver);
    let plan = solver.plan(&a, precond.of(&a)?.as_deref())?;
    println!("{method:?} with {precond:?}, {} kernels:\n{plan}", plan.kernels());
    assert_eq!(plan.launches(), plan.passes(), "scalar work is launched alone");
    Ok(plan)
}

/// The launches and the bytes a row with each preconditioner.
fn costs(method: Krylov, set: fn(&mut Solver<f64>)) -> [(usize, u64); 4] {
    let cost = |plan: Plan| (plan.launches(), plan.bytes() / N as u64);
    PRECONDITIONERS.map(|precond| cost(plan(method, precond, set).unwrap()))
}

/// Two reductions force three passes: A, p → q (72), r, q → r (24) and x, p, r → x, p (40).
#[test]
fn cg_loads_each_field_only_where_a_reduction_forces_it() {
    assert_eq!(costs(Krylov::Cg, |_| ()), [(3, 136), (3, 152), (4, 200), (6, 344)]);
}

#[test]
fn bicgstab_takes_five_launches() {
    assert_eq!(costs(Krylov::BiCgStab, |_| ()), [(5, 264), (5, 312), (7, 408), (9, 681)]);
}

#[test]
fn gmres_batches_its_dot_products() {
    let launches = costs(Krylov::Gmres(30), |_| ()).map(|(launches, _)| launches);
    assert_eq!(launches, [218, 218, 248, 278]);
}

#[test]
fn a_history_and_a_monitor_cost_no_launch() {
    let observe =
        |solver: &mut Solver<f64>| _ = solver.keep_history().unwrap().monitor(1, |_, _| ());
    for method in [Krylov::Cg, Krylov::BiCgStab, Krylov::Gmres(10)] {
        assert_eq!(costs(method, observe), costs(method, |_| ()));
    }
}

#[test]
fn a_null_space_costs_cg_nothing_and_other_methods_a_launch_for_each_product() {
    let singular = |solver: &mut Solver<f64>| _ = solver.constant_null_space(true);
    assert_eq!(costs(Krylov::Cg, singular), costs(Krylov::Cg, |_| ()));
    assert_eq!(costs(Krylov::BiCgStab, singular)[0].0, 7);
}

#[test]
fn a_gmres_cycle_is_no_longer_than_the_rows_or_the_iterations() -> Result<()> {
    let solve = |rows, restart, most| -> Result<_> {
        let layout = cpu().layout(rows)?;
        let (diagonal, b) = (layout.field(|i| 1.0 + i as f64)?, layout.field(|_| 1.0)?);
        let a = |y: &mut Field<f64>, x: &Field<f64>| y.set(&diagonal * x);
        let (mut x, mut solver) = (layout.zeros()?, Krylov::Gmres(restart).solver(&b)?);
        solver.max_iterations(most);
        let mut attempt = || solver.attempt(&mut x, &a, &b, None).map(drop);
        let plan = layout.world().plan(&mut attempt)?;
        attempt()?;
        Ok((plan.launches(), plan.bytes(), solver.report()?.iterations, x.digest()?))
    };
    assert_eq!(solve(5, 1000, 20_000)?, solve(5, 5, 20_000)?);
    assert_eq!(solve(500, 1000, 3)?, solve(500, 3, 3)?);
    Ok(())
}

/// The launches of a whole solve, with the cycle's loop and the iteration's counted once.
#[test]
fn scales_add_no_launch_to_a_solve() -> Result<()> {
    let layout = cpu().layout(N)?;
    let b = layout.field(|_| 1.0)?;
    let launches = |a: &dyn Operator<f64>, method: Krylov| -> Result<_> {
        let mut x = layout.zeros()?;
        let mut solver = method.solver(&b)?;
        let plan = layout.world().plan(|| solver.attempt(&mut x, a, &b, None).map(drop))?;
        Ok(plan.launches())
    };
    let even = seven_bands(&layout, 7.0)?;
    let closure = |y: &mut Field<f64>, x: &Field<f64>| even.apply(y, x);
    for a in [&even as &dyn Operator<f64>, &seven_bands(&layout, 1e30)?, &closure] {
        assert_eq!([launches(a, Krylov::Cg)?, launches(a, Krylov::BiCgStab)?], [11, 13]);
    }
    Ok(())
}

#[test]
fn uneven_rows_cost_preconditioned_cg_nothing_and_plain_methods_16_bytes() -> Result<()> {
    let layout = cpu().layout(N)?;
    let a = seven_bands(&layout, 1e30)?;
    let cost = |method: Krylov, precond: Precond| -> Result<_> {
        let plan = method.solver(&layout.zeros()?)?.plan(&a, precond.of(&a)?.as_deref())?;
        Ok((plan.launches(), plan.bytes() / N as u64))
    };
    assert_eq!(cost(Krylov::Cg, Precond::Jacobi)?, (3, 152));
    assert_eq!(cost(Krylov::Cg, Precond::None)?, (3, 152));
    assert_eq!(cost(Krylov::BiCgStab, Precond::None)?, (5, 280));
    assert_eq!(cost(Krylov::BiCgStab, Precond::Jacobi)?, (5, 344));
    Ok(())
}
