//! Loops and branches give what `for` and `if` give, in fields and in host variables.

use std::cell::RefCell;
use std::rc::Rc;

use kernweave::{Boundary, Field, Result, Side, World, launch, norm, stop_if, sum, when};

use crate::kernels::Spread;

everywhere!(
    a_host_variable_is_seen_by_every_trip,
    an_inner_loop_counts_on_the_host,
    a_branch_calls_its_body_only_if_it_is_taken,
    the_host_code_of_a_stopped_trip_runs_to_its_end,
    a_body_may_read_allocate_and_rebind,
    every_trip_has_new_zeros_in_its_scratch_field,
    a_dropped_field_lasts_until_its_last_statement,
    a_closed_loop_gives_what_an_open_one_gives,
    a_scalar_of_a_plan_is_zero_and_those_before_a_stop_fires_are_kept,
    a_watch_in_a_branch_counts_the_iterations_of_the_loop,
    a_boundary_changes_only_where_the_program_gets_to,
    a_plan_can_set_boundaries_that_change_nothing_outside_it,
);

fn a_host_variable_is_seen_by_every_trip(world: &World) -> Result<()> {
    let (mut u, mut t) = (world.layout(5)?.zeros::<f64>()?, 0.0);
    let step = |u: &mut Field<f64>, t: &mut f64| {
        *u += if *t < 10.0 { 1.0 } else { 0.0 };
        *t += 1.0;
    };
    world.repeat(100, || step(&mut u, &mut t))?;
    assert_eq!((u.to_vec()?, t), (vec![10.0; 5], 100.0));

    t = 0.0;
    let ending = world.repeat_while(|| {
        step(&mut u, &mut t);
        Ok(world.scalar(t).less(30.0))
    })?;
    assert_eq!((u.to_vec()?, t, ending.iterations.get()?), (vec![20.0; 5], 30.0, 30));

    t = 0.0;
    world.march(50, 20, &mut u, |u| step(u, &mut t), |_, _| Ok(()))?;
    assert_eq!((u.to_vec()?, t), (vec![30.0; 5], 50.0));
    Ok(())
}

fn an_inner_loop_counts_on_the_host(world: &World) -> Result<()> {
    let inner = |u: &mut Field<f64>| {
        let mut k = 0.0;
        let count = || {
            k += 1.0;
            *u += k;
        };
        world.repeat(4, count).map(drop)
    };
    let mut u = world.layout(5)?.zeros()?;
    world.repeat(3, || inner(&mut u))?;
    assert_eq!(u.to_vec()?, [30.0; 5]);
    world.replay(3, &mut u, inner)?;
    assert_eq!(u.to_vec()?, [60.0; 5]);
    Ok(())
}

fn a_branch_calls_its_body_only_if_it_is_taken(world: &World) -> Result<()> {
    let (mut t, mut taken) = (world.scalar(0.0), 0);
    world.repeat(10, || {
        t += 1.0;
        when(t.greater(7.0), || taken += 1);
    })?;
    assert_eq!(taken, 3);

    let mut u = world.layout(5)?.zeros::<f64>()?;
    world.replay(10, (&mut u, &mut t), |(u, t)| {
        let mut step = 1.0;
        *t -= 1.0;
        when(t.less(3.0), || step = 100.0);
        *u += step;
    })?;
    assert_eq!(u.to_vec()?, [307.0; 5]);
    Ok(())
}

fn the_host_code_of_a_stopped_trip_runs_to_its_end(world: &World) -> Result<()> {
    let (mut u, mut calls, mut inner_calls) = (world.layout(5)?.zeros::<f64>()?, 0, 0);
    let ending = world.repeat(100, || {
        u += 1.0;
        stop_if(sum(&u).greater(100.0), 4);
        u += 10.0;
        calls += 1;
        world.repeat(2, || inner_calls += 1).map(drop)
    })?;
    assert_eq!((u.to_vec()?, calls, inner_calls), (vec![23.0; 5], 3, 4));
    assert_eq!((ending.iterations.get()?, ending.code.get()?), (2, 4));
    Ok(())
}

fn a_body_may_read_allocate_and_rebind(world: &World) -> Result<()> {
    let layout = world.layout(5)?;
    let (mut u, mut factor, mut totals) = (layout.field(|_| 1.0)?, world.scalar(1.0), Vec::new());
    world.repeat(4, || {
        let mut next = layout.zeros()?;
        factor = &factor + 1.0;
        next.set(&u * &factor);
        u = next;
        sum(&u).get().map(|total| totals.push(total))
    })?;
    assert_eq!(totals, [10.0, 30.0, 120.0, 600.0]);
    Ok(())
}

fn every_trip_has_new_zeros_in_its_scratch_field(world: &World) -> Result<()> {
    let step = |u: &mut Field<f64>| {
        let mut f = u.scratch_like();
        f += 1.0;
        *u += &f;
        // The stencil makes the plan store it.
        launch(Spread, &mut u.scratch_like(), &f);
    };
    let mut u = world.layout(5)?.field(|_| 1.0)?;
    world.repeat(4, || step(&mut u))?;
    assert_eq!(u.to_vec()?, [5.0; 5]);
    world.replay(4, &mut u, step)?;
    assert_eq!(u.to_vec()?, [9.0; 5]);
    (0..500).for_each(|_| step(&mut u));
    assert_eq!(u.to_vec()?, [509.0; 5]);
    Ok(())
}

/// The queue is cut into trips, and runs whenever it is full.
fn a_dropped_field_lasts_until_its_last_statement(world: &World) -> Result<()> {
    let grid = world.grid([5])?;
    let (mut u, mut next) = (grid.zeros::<f64>()?, grid.zeros()?);
    let mut early = grid.scratch();
    early.set(7.0);
    for _ in 0..50 {
        launch(Spread, &mut next, &u);
        u.swap(&mut next);
    }
    u += &early;
    drop(early);
    assert_eq!(u.to_vec()?, [7.0; 5]);
    Ok(())
}

fn a_closed_loop_gives_what_an_open_one_gives(world: &World) -> Result<()> {
    let layout = world.layout(10)?;
    let (mut u, mut next, rate) = (layout.zeros::<f64>()?, layout.zeros()?, world.scalar(1.0));
    let ending = world.replay_while([&mut u, &mut next], |[u, next]| {
        next.set(&*u + &rate);
        u.swap(next);
        Ok(sum(&*u).less(1370.0))
    })?;
    assert_eq!((ending.iterations.get()?, ending.code.get()?), (137, 1));
    assert_eq!((u.to_vec()?, next.to_vec()?), (vec![137.0; 10], vec![136.0; 10]));
    Ok(())
}

/// Leaves other values than 0 in the places that the next scalars take.
fn soil(world: &World) -> Result<()> {
    let scalars: Vec<_> = (0..64).map(|_| world.scalar(u64::MAX)).collect();
    scalars[0].get().map(drop)
}

fn a_scalar_of_a_plan_is_zero_and_those_before_a_stop_fires_are_kept(world: &World) -> Result<()> {
    let u = world.layout(4)?.field(|_| 1.0)?;
    let (mut trips, mut kept) = (world.scalar(0.0), Vec::new());
    soil(world)?;
    world.repeat(9, || {
        trips += 1.0;
        stop_if(trips.at_least(4.0), 1);
        kept.push(norm(&u));
    })?;
    kept.pop().expect("the last trip's host code has run");
    soil(world)?;
    world.plan(|| kept.push(norm(&u)))?;
    let values = kept.iter().map(|scalar| scalar.get()).collect::<Result<Vec<f64>>>()?;
    assert_eq!(values, [2.0, 2.0, 2.0, 0.0]);
    Ok(())
}

fn a_boundary_changes_only_where_the_program_gets_to(world: &World) -> Result<()> {
    let mut u = world.grid([3])?.zeros::<f64>()?;
    let (mut seen, mut total) = (u.zeros_like()?, world.scalar(0.0));
    when(world.scalar(0), || u.set_boundaries(Boundary::value(100.0)));
    world.repeat(0, || u.set_boundaries(Boundary::value(200.0)))?;
    world.replay(3, (&mut u, &mut seen, &mut total), |(u, seen, total)| {
        launch(Spread, &mut *seen, &*u);
        *total += sum(&*seen);
        u.set_boundaries(Boundary::value(1.0));
    })?;
    world.repeat(1, || {
        stop_if(world.scalar(1), 1);
        u.set_boundaries(Boundary::value(300.0));
    })?;
    launch(Spread, &mut seen, &u);
    assert_eq!((seen.to_vec()?, total.get()?), (vec![1.0, 0.0, 1.0], 4.0));
    Ok(())
}

fn a_watch_in_a_branch_counts_the_iterations_of_the_loop(world: &World) -> Result<()> {
    let (mut t, seen) = (world.scalar(0.0), Rc::new(RefCell::new(Vec::new())));
    let look = || {
        let log = seen.clone();
        move |iteration, t: f64| log.borrow_mut().push((iteration, t))
    };
    when(t.equals(0.0), || world.watch(1, &t, look()));
    world.repeat(9, || {
        t += 10.0;
        when(t.greater(25.0), || when(t.less(75.0), || world.watch(2, &t, look())));
    })?;
    assert_eq!(seen.take(), [(1, 0.0), (4, 40.0), (6, 60.0)]);
    Ok(())
}

fn a_plan_can_set_boundaries_that_change_nothing_outside_it(world: &World) -> Result<()> {
    let (grid, wall) = (world.grid([8])?, world.scalar(3.0));
    let (mut u, mut spread) = (grid.field(|[i]| i as f64)?, grid.zeros()?);
    u.set_boundaries(Boundary::periodic());
    launch(Spread, &mut spread, &u);
    let expected = spread.to_vec()?;
    spread.fill(0.0);
    u.set_wall(0, Side::Lower, &wall);
    let mut step = || {
        u.set_wall(0, Side::Lower, &wall);
        let mut own = u.scratch_like();
        own.set_boundaries(Boundary::periodic());
        own.set(&u);
        launch(Spread, &mut spread, &own);
    };
    world.plan(&mut step)?;
    when(world.scalar(1), &mut step);
    assert_eq!(spread.to_vec()?, expected);
    Ok(())
}

#[test]
fn the_error_of_a_branch_outlasts_a_closed_loop_that_needs_the_host() -> Result<()> {
    let world = World::builder().devices("cpu").build()?;
    when(world.scalar(1), || Err(kernweave::Error::Input("from the branch".into())));
    let looped = world.replay(2, (), |()| {
        when(world.scalar(1), || ());
        world.replay(2, (), |()| ()).map(drop)
    });
    assert_eq!(looped.err().map(|error| error.to_string()).as_deref(), Some("from the branch"));
    Ok(())
}

#[test]
fn a_watch_after_a_stop_changes_no_count() -> Result<()> {
    let world = World::builder().devices("cpu").build()?;
    let body = |t: &mut kernweave::Scalar<f64>| {
        t.set(&*t + 1.0);
        stop_if(t.greater(2.5), 1);
        world.watch(1, t, |_, _| {});
    };
    let mut t = world.scalar(0.0);
    assert_eq!(world.repeat(9, || body(&mut t))?.iterations.get()?, 3);
    assert_eq!(world.replay(9, &mut world.scalar(0.0), body)?.iterations.get()?, 3);
    Ok(())
}
