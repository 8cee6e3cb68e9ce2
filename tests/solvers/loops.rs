//! Solves and methods among the host's own code, and solves that repeat.

use std::cell::Cell;
use std::rc::Rc;

use kernweave::{Cg, Cycle, Error, Field, Format, Gmres, Method, Operator, Result, Solver, World};
use kernweave::{dot, stop_if, sum, when};

use crate::systems::*;

on_cpu_and_gpu!(
    a_method_may_count_and_branch_on_the_host,
    an_operator_may_branch_and_loop,
    a_solve_sees_all_that_has_changed_since_the_last,
    a_solve_after_a_stop_is_skipped_with_its_failure,
    the_world_outlives_a_solve_that_fails_in_a_branch,
);

/// Richardson's iteration with the weight 1/2, and from the fourth call on with 1.
struct Counting(Rc<Cell<u64>>);

impl Method<f64> for Counting {
    fn fields(&self, _: bool) -> usize {
        1
    }

    fn cycle(
        &mut self,
        k: &mut Cycle<f64>,
        x: &mut Field<f64>,
        r: &mut Field<f64>,
        work: &mut [Field<f64>],
    ) -> Result<()> {
        k.iterate(|k| {
            self.0.set(self.0.get() + 1);
            let weight = k.scalar(if self.0.get() < 4 { 0.5 } else { 1.0 });
            k.apply(&mut work[0], r);
            *x += &weight * &*r;
            *r -= &weight * &work[0];
            k.show("weight", &weight, 0);
            k.check(&dot(&*r, &*r));
        })
    }
}

fn a_method_may_count_and_branch_on_the_host(world: &World) -> Result<()> {
    let a = dense(world, [[1.0, 0.0], [0.0, 1.0]])?;
    let b = a.layout().field(|_| 1.0)?;
    for is_in_closed_loop in [false, true] {
        let (calls, mut x) = (Rc::new(Cell::new(0)), b.zeros_like()?);
        let mut solver = Solver::new(Counting(calls.clone()), &b)?;
        if is_in_closed_loop {
            world.replay(2, (&mut solver, &mut x), |(solver, x)| solver.solve(x, &a, &b, None))?;
        } else {
            solver.solve(&mut x, &a, &b, None)?;
            let report = solver.report()?;
            assert_eq!((report.iterations, report.coefficients), (4, vec![("weight", 1.0)]));
        }
        assert_eq!((calls.get(), x.to_vec()?), (4, vec![1.0; 2]));
    }
    Ok(())
}

fn an_operator_may_branch_and_loop(world: &World) -> Result<()> {
    let b = world.layout(9)?.field(|_| 24.0)?;
    let (mut x, mut solver, no) = (b.zeros_like()?, Solver::new(Cg, &b)?, world.scalar(0));
    let looping = |y: &mut Field<f64>, x: &Field<f64>| {
        let mut factor = 0.0;
        y.set(x);
        let step = || {
            factor += 1.0;
            *y *= factor;
        };
        world.repeat(3, step).unwrap();
    };
    solver.solve(&mut x, &looping, &b, None)?;
    assert_near(x.at([4]).get()?, 4.0, 1e-14);
    let branching = |y: &mut Field<f64>, x: &Field<f64>| {
        let mut factor = 2.0;
        when(&no, || factor = 3.0);
        y.set(factor * x);
    };
    solver.solve(&mut x, &branching, &b, None)?;
    assert_near(x.at([4]).get()?, 12.0, 1e-14);
    Ok(())
}

fn a_solve_sees_all_that_has_changed_since_the_last(world: &World) -> Result<()> {
    let layout = world.layout(9)?;
    let sides = [layout.field(|_| 6.0)?, layout.field(|_| 12.0)?];
    let (mut x, mut solver) = (layout.zeros()?, Solver::new(Cg, &sides[0])?);
    for (side, factor) in [(0, 2.0), (0, 2.0), (0, 3.0), (1, 3.0), (0, 2.0), (1, 3.0)] {
        let a = |y: &mut Field<f64>, x: &Field<f64>| y.set(factor * x);
        let before = &x * 1.0;
        let expected = sum(&x);
        solver.solve(&mut x, &a, &sides[side], None)?;
        assert_near(x.at([4]).get()?, 6.0 * (1 + side) as f64 / factor, 1e-14);
        assert_eq!(sum(before).get()?, expected.get()?);
    }
    let a = flow_matrix(world, 0.0, Format::Auto)?;
    let b = a.layout().field(uneven)?;
    let mut solver = Solver::new(Cg, &b)?;
    for most in [3, 3, 5, 3] {
        assert_eq!(attempt(solver.max_iterations(most), &a, &b, None)?.1.iterations, most);
    }
    Ok(())
}

/// A matrix that counts how often it is recorded.
struct Counted<'a>(&'a dyn Operator<f64>, Cell<u64>);

impl Operator<f64> for Counted<'_> {
    fn apply(&self, y: &mut Field<f64>, x: &Field<f64>) {
        self.1.set(self.1.get() + 1);
        self.0.apply(y, x);
    }
}

#[test]
fn a_solve_that_repeats_records_one_product() -> Result<()> {
    let matrix = flow_matrix(&cpu(), 0.0, Format::Auto)?;
    let (a, b) = (Counted(&matrix, Cell::new(0)), matrix.layout().field(uneven)?);
    let (mut x, mut solver) = (b.zeros_like()?, Solver::new(Gmres::default(), &b)?);
    solver.solve(&mut x, &a, &b, None)?;
    let first = (a.1.take(), x.digest()?);
    x.fill(0.0);
    solver.solve(&mut x, &a, &b, None)?;
    assert!(first.0 > 30);
    assert_eq!((a.1.get(), x.digest()?), (1, first.1));
    Ok(())
}

#[test]
fn a_long_gmres_cycle_records_only_the_iterations_that_it_makes() -> Result<()> {
    for devices in ["cpu", "cpu,cpu,cpu"] {
        let matrix = flow_matrix(&crate::worlds::on(devices).build()?, 0.3, Format::Auto)?;
        let (a, b) = (Counted(&matrix, Cell::new(0)), matrix.layout().field(uneven)?);
        let (long, report) = attempt(&mut Solver::new(Gmres::new(1000), &b)?, &a, &b, None)?;
        assert!((20..50).contains(&report.iterations), "{report}");
        assert!(a.1.get() <= report.iterations + 4, "{} products for {report}", a.1.get());
        let (short, _) = attempt(&mut Solver::new(Gmres::new(50), &b)?, &a, &b, None)?;
        assert_eq!(long.digest()?, short.digest()?);
    }
    Ok(())
}

fn a_solve_after_a_stop_is_skipped_with_its_failure(world: &World) -> Result<()> {
    let a = flow_matrix(world, 0.0, Format::Auto)?;
    let (mut x, b) = (a.layout().zeros()?, a.layout().field(uneven)?);
    let mut solver = Solver::new(Cg, &b)?;
    let mut run = |stops| {
        world.repeat(3, || {
            stop_if(world.scalar(stops), 5);
            solver.max_iterations(2).solve(&mut x, &a, &b, None)
        })
    };
    assert!(matches!(run(0), Err(Error::Unconverged(_))));
    assert_eq!(run(1)?.code.get()?, 5);
    Ok(())
}

fn the_world_outlives_a_solve_that_fails_in_a_branch(world: &World) -> Result<()> {
    let a = flow_matrix(world, 0.0, Format::Auto)?;
    let (mut x, b) = (a.layout().zeros()?, a.layout().field(uneven)?);
    let (mut solver, mut steps) = (Solver::new(Cg, &b)?, world.scalar(0.0));
    solver.max_iterations(2);
    when(world.scalar(0), || solver.solve(&mut x, &a, &b, None));
    world.sync()?;
    when(world.scalar(1), || solver.solve(&mut x, &a, &b, None));
    assert!(matches!(world.sync(), Err(Error::Unconverged(_))));
    let outcome = world.repeat(5, || {
        when(steps.equals(2.0), || solver.solve(&mut x, &a, &b, None));
        steps += 1.0;
    });
    assert!(matches!(outcome, Err(Error::Unconverged(_))));
    assert_eq!(steps.get()?, 2.0);
    solver.max_iterations(100).solve(&mut x, &a, &b, None)
}
