//! Boundaries of single components, and boundaries that read within the wall.

use std::array::from_fn;

use kernweave::Side::{Lower, Upper};
use kernweave::{Boundary, Field, Integrator, Result, Scheme, World, launch};

use crate::kernels::arrays::{Below, Extrapolate, FromOther, Swirl, TakeOther, Window};
use crate::worlds::on;

everywhere!(
    a_component_has_a_boundary_of_its_own,
    a_boundary_extrapolates_from_within_the_wall,
    a_boundary_follows_another_field,
    each_stage_reads_the_other_field_of_its_own_stage,
    a_boundary_keeps_what_it_reads_alive_and_fresh,
    a_boundary_leaves_the_halo_of_an_earlier_statement_alone,
);

/// What each component has below the point `[0, 1]`.
fn ghosts(u: &Field<[f64; 3]>) -> Result<[f64; 3]> {
    let mut below = u.layout().zeros::<[f64; 3]>()?;
    launch(Below, below.each_mut(), u.each());
    below.at([0, 1]).get()
}

fn a_component_has_a_boundary_of_its_own(world: &World) -> Result<()> {
    let mut u = world.grid([4, 3])?.field(|_| [1.0, 2.0, 3.0])?;
    u.set_boundaries(Boundary::value([4.0, 5.0, 6.0]));
    assert_eq!(ghosts(&u)?, [4.0, 5.0, 6.0]);
    u.set_boundaries(Boundary::scalar(&world.scalar([7.0, 0.0, 0.0])));
    assert_eq!(ghosts(&u)?, [7.0, 0.0, 0.0]);
    u.set_boundaries(Boundary::value([0.0; 3]));
    u.set_component_boundary(0, 0, Lower, Boundary::value(9.0));
    assert_eq!(ghosts(&u)?, [9.0, 0.0, 0.0]);
    u.set_component_boundary(1, 0, Lower, Boundary::odd());
    assert_eq!(ghosts(&u)?, [9.0, -2.0, 0.0]);
    u *= 2.0;
    assert_eq!(ghosts(&u)?, [9.0, -4.0, 0.0]);

    u.set_boundaries(Boundary::even());
    let mut level = world.scalar(5.0);
    u.set_component_boundary(2, 0, Lower, Boundary::scalar(&level));
    assert_eq!(ghosts(&u)?, [2.0, 4.0, 5.0]);
    level += 1.0;
    assert_eq!(ghosts(&u)?, [2.0, 4.0, 6.0]);
    u *= 0.5;
    assert_eq!(ghosts(&u)?, [1.0, 2.0, 6.0]);

    u.set_boundary(0, Lower, Boundary::kernel(Swirl, ()));
    u.set_component_boundary(1, 0, Lower, Boundary::even());
    assert_eq!(ghosts(&u)?, [2.0, 2.0, 1.0]);
    Ok(())
}

fn windows(u: &Field<f64>) -> Result<Vec<[f64; 11]>> {
    let mut all = u.layout().zeros()?;
    launch(Window, &mut all, u);
    all.to_vec()
}

/// With four shards each is thinner than the boundary reads.
fn a_boundary_extrapolates_from_within_the_wall(world: &World) -> Result<Vec<[f64; 11]>> {
    let shards = world.layout(1)?.shards().len();
    let line = |i: isize, j: isize| (10 * i + j.rem_euclid(3)) as f64;
    let mut u = world.grid_in_blocks([4, 3], [shards, 1])?.field(|[i, j]| line(i as _, j as _))?;
    u.set_boundaries(Boundary::periodic());
    for side in [Lower, Upper] {
        u.set_boundary(0, side, Boundary::kernel(Extrapolate, &u));
    }
    // A copy reads its own values.
    let mut twice = u.zeros_like()?;
    twice.set(2.0 * &u);
    for (n, found) in (0..).zip(windows(&twice)?) {
        let (i, j) = (n / 3, n % 3);
        let expected = from_fn(|k| match k as isize {
            9 => 2.0 * line(i - 2, j),
            10 => 2.0 * line(i + 2, j),
            k => 2.0 * line(i + k / 3 - 1, j + k % 3 - 1),
        });
        assert_eq!(found, expected, "at {i}, {j}");
    }
    windows(&u)
}

fn a_boundary_follows_another_field(world: &World) -> Result<()> {
    let shards = world.layout(1)?.shards().len();
    let grid = world.grid_in_blocks([2, 5], [1, shards])?;
    for periodic in [false, true] {
        let mut other = grid.field(|[i, j]| [0.0, (10 * i + j) as f64, 0.0])?;
        let mut u = grid.field(|_| 0.5)?;
        u.set_boundaries(Boundary::even());
        for side in [Lower, Upper].into_iter().filter(|_| periodic) {
            u.set_boundary(1, side, Boundary::periodic());
            other.set_boundary(1, side, Boundary::periodic());
        }
        u.set_boundary(0, Upper, Boundary::kernel(FromOther, &other));
        let check = |scale: f64| {
            for (j, found) in (0..5_i32).zip(&windows(&u)?[5..]) {
                let column = |j: i32| if periodic { j.rem_euclid(5) } else { j.clamp(0, 4) };
                let expected = [-1, 0, 1].map(|by| 0.5 + scale * f64::from(10 + column(j + by)));
                assert_eq!(found[6..9], expected, "at {j}");
            }
            Result::Ok(())
        };
        check(1000.0)?;
        // The write counts although the program lets go of the field.
        other *= 2.0;
        drop(other);
        check(2000.0)?;
    }
    Ok(())
}

/// Below the grid u is v = 1 + t, and du/dt is that. So u = t + t²/2.
fn each_stage_reads_the_other_field_of_its_own_stage(world: &World) -> Result<()> {
    let grid = world.grid([1, 4])?;
    let (mut u, mut v) = (grid.zeros::<f64>()?, grid.field(|_| 1.0)?);
    u.set_boundary(0, Lower, Boundary::kernel(TakeOther, &v));
    let (mut t, dt) = (world.scalar(0.0), world.scalar(0.5));
    let mut integrator = Integrator::new(Scheme::Rk4, [&u, &v])?;
    world.repeat(4, || {
        integrator.step([&mut u, &mut v], &mut t, &dt, |[du, dv], [u, _], _| {
            launch(Below, du, u);
            dv.fill(1.0);
        })
    })?;
    assert!(u.to_vec()?.iter().all(|u| (u - 4.0).abs() < 1e-14));
    Ok(())
}

fn a_boundary_keeps_what_it_reads_alive_and_fresh(world: &World) -> Result<()> {
    let grid = world.grid([1, 2])?;
    let (mut u, mut v, mut seen) = (grid.zeros::<f64>()?, grid.zeros()?, grid.zeros()?);
    v.fill(3.0);
    let boundary = Boundary::kernel(TakeOther, &v);
    drop(v);
    u.set_boundary(0, Lower, boundary);
    world.sync()?;
    launch(Below, &mut seen, &u);
    assert_eq!(seen.to_vec()?, [3.0; 2]);

    world.replay(4, &mut seen, |seen| {
        let (mut u, mut v, mut below) = (grid.scratch(), grid.scratch(), grid.scratch());
        u.set_boundary(0, Lower, Boundary::kernel(TakeOther, &v));
        launch(Below, &mut below, &u);
        *seen += &below;
        v.fill(1.0);
    })?;
    assert_eq!(seen.to_vec()?, [3.0; 2]);
    Ok(())
}

fn a_boundary_leaves_the_halo_of_an_earlier_statement_alone(world: &World) -> Result<()> {
    let grid = world.grid([2, 2])?;
    let (mut u, mut v) = (grid.zeros::<f64>()?, grid.field(|_| 1.0)?);
    let (mut of_u, mut of_v) = (grid.zeros()?, grid.zeros()?);
    u.set_boundaries(Boundary::periodic());
    u.set_boundary(1, Lower, Boundary::kernel(TakeOther, &v));
    launch(Below, &mut of_v, &v);
    v.set_boundaries(Boundary::periodic());
    launch(Below, &mut of_u, &u);
    assert_eq!(of_v.to_vec()?, [0.0, 0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn boundaries_that_cannot_hold_are_refused() {
    let refused = |cause: &str, record: fn(&World, Field<f64>, Field<[f64; 3]>)| {
        let world = on("cpu").build().unwrap();
        let grid = world.grid([2, 2]).unwrap();
        record(&world, grid.zeros().unwrap(), grid.zeros().unwrap());
        let message = world.sync().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("walls.rs"), "{message}");
    };
    refused("for all components or for none", |_, _, mut f| {
        f.set_component_boundary(0, 0, Lower, Boundary::periodic());
    });
    refused("reads 3 points of an axis of 2", |_, mut u, _| {
        u.set_boundary(0, Lower, Boundary::kernel(Extrapolate, &u));
    });
    refused("fields on its grid", |world, mut u, _| {
        let elsewhere = world.grid([2, 3]).unwrap().zeros().unwrap();
        u.set_boundary(0, Lower, Boundary::kernel(TakeOther, &elsewhere));
    });
    refused("must be periodic on the same sides", |_, mut u, f| {
        u.set_boundaries(Boundary::periodic());
        u.set_boundary(0, Lower, Boundary::kernel(FromOther, &f));
        launch(Below, &mut u.scratch_like(), &u);
    });
    refused("only the kernel of a `Boundary`", |_, mut u, f| launch(FromOther, (), (&mut u, &f)));
}
