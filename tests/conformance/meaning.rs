//! All that a statement means is in the statement: zeros, walls, ghosts and earlier values.

use kernweave::{Borrowed, Boundary, Elliptic, Field, Integrator, Operator, Result, Scheme, Side};
use kernweave::{World, launch, max, norm};

use crate::kernels::{Laplacian, Spread};
use crate::worlds::on;

everywhere!(
    every_stage_starts_with_slopes_of_zero,
    faces_on_a_wall_keep_its_value_through_swaps,
    faces_on_a_wall_follow_a_scalar_in_every_stage,
    every_stage_has_the_ghosts_of_a_borrowed_array,
    other_boundaries_leave_the_ghosts_of_a_borrowed_array_alone,
    an_expression_keeps_the_values_that_it_was_written_with,
    the_larger_and_the_smaller_of_two_keep_a_nan,
    a_norm_is_right_at_every_scale,
);

const SCHEMES: [Scheme; 3] = [Scheme::Euler, Scheme::SspRk3, Scheme::Rk4];

fn every_stage_starts_with_slopes_of_zero(world: &World) -> Result<()> {
    for scheme in SCHEMES {
        let mut u = world.layout(5)?.zeros::<f64>()?;
        let (mut t, dt) = (world.scalar(0.0), world.scalar(0.125));
        let mut integrator = Integrator::new(scheme, [&u])?;
        world.repeat(8, || integrator.step([&mut u], &mut t, &dt, |[du], _, _| *du += 1.0))?;
        assert!(u.to_vec()?.iter().all(|u| (u - 1.0).abs() < 1e-15), "{scheme:?}");
    }
    Ok(())
}

fn faces_on_a_wall_keep_its_value_through_swaps(world: &World) -> Result<()> {
    let faces = world.grid([6])?.faces(0);
    let mut u = faces.zeros::<f64>()?;
    u.set_wall(0, Side::Upper, 1.0);
    let mut next = u.zeros_like()?;
    for _ in 0..4 {
        faces.off_walls().launch(Spread, &mut next, &u);
        u.swap(&mut next);
        assert_eq!(u.at([6]).get()?, 1.0);
    }
    u.copy_from_slice(&[5.0; 7])?;
    assert_eq!(u.to_vec()?, [5.0, 5.0, 5.0, 5.0, 5.0, 5.0, 1.0]);
    Ok(())
}

/// With du/dt = the upper neighbour and a wall of t, the last inner face is t²/2.
fn faces_on_a_wall_follow_a_scalar_in_every_stage(world: &World) -> Result<()> {
    let mut u = world.grid([3])?.faces(0).zeros::<f64>()?;
    let (mut t, dt) = (world.scalar(0.0), world.scalar(0.25));
    u.set_wall(0, Side::Upper, &t);
    let mut integrator = Integrator::new(Scheme::Rk4, [&u])?;
    world.replay(8, (&mut u, &mut t, &mut integrator), |(u, t, integrator)| {
        integrator.step([u], t, &dt, |[du], [u], _| du.shift(u, 0, -1))
    })?;
    let values = u.to_vec()?;
    assert!(values[3] == 2.0 && (values[2] - 2.0).abs() < 1e-14, "{values:?}");
    Ok(())
}

fn every_stage_has_the_ghosts_of_a_borrowed_array(world: &World) -> Result<()> {
    let grid = world.grid([6, 5])?;
    for scheme in SCHEMES {
        let mut array = vec![1.0_f64; 8 * 7];
        world.borrowing(|scope| {
            let mut u = scope.field(&grid, Borrowed::from(&mut array).ghosts(1))?;
            u.set_boundary(1, Side::Upper, Boundary::even());
            let (mut t, dt) = (world.scalar(0.0), world.scalar(0.125));
            let mut integrator = Integrator::new(scheme, [&u])?;
            let heat = |[du]: [&mut Field<f64>; 1], [u]: [&Field<f64>; 1], _: &_| {
                launch(Laplacian, du, u);
            };
            world.repeat(8, || integrator.step([&mut u], &mut t, &dt, heat)).map(drop)
        })?;
        assert!(array.iter().all(|u| (u - 1.0).abs() < 1e-15), "{scheme:?}: {array:?}");
    }
    Ok(())
}

fn other_boundaries_leave_the_ghosts_of_a_borrowed_array_alone(world: &World) -> Result<()> {
    let grid = world.grid([6, 5])?;
    let (a, mut array) = (Elliptic::on(&grid).build()?, vec![1.0; 8 * 7]);
    let (mut expected, mut found) = (grid.zeros()?, grid.zeros()?);
    a.apply(&mut expected, &grid.field(|_| 1.0)?);
    world.borrowing(|scope| {
        scope.field(&grid, Borrowed::from(&mut array).ghosts(1)).map(|u| a.apply(&mut found, &u))
    })?;
    assert_eq!((found.to_vec()?, array), (expected.to_vec()?, vec![1.0; 8 * 7]));
    Ok(())
}

#[test]
fn a_copy_cannot_outlive_the_ghosts_that_it_shares() -> Result<()> {
    let world = on("cpu").take_over(false).build()?;
    let (grid, mut array) = (world.grid([3])?, vec![1.0; 5]);
    let copy = world.borrowing(|scope| {
        scope.field(&grid, Borrowed::from(&mut array).ghosts(1))?.zeros_like()
    })?;
    launch(Spread, &mut grid.zeros()?, &copy);
    assert!(world.sync().unwrap_err().to_string().contains("give it boundaries of its own"));
    Ok(())
}

fn an_expression_keeps_the_values_that_it_was_written_with(world: &World) -> Result<()> {
    let layout = world.layout(5)?;
    let (mut u, mut v, mut k) = (layout.field(|_| 1.0)?, layout.zeros()?, world.scalar(3.0));
    let (plus_one, scaled) = (&u + 1.0, &k * &u);
    u.set(10.0);
    k.set(100.0);
    v.set(plus_one);
    assert_eq!(v.to_vec()?, [2.0; 5]);
    v.set(scaled);
    assert_eq!(v.to_vec()?, [3.0; 5]);

    let before = &u * 1.0;
    u.copy_from_slice(&[7.0; 5])?;
    u += before;
    assert_eq!(u.to_vec()?, [17.0; 5]);

    let mut butterfly = || {
        let (sum, difference) = (&u + &v, &u - &v);
        u.set(sum);
        v.set(difference);
    };
    world.repeat(4, &mut butterfly)?;
    assert_eq!((u.to_vec()?, v.to_vec()?), (vec![68.0; 5], vec![12.0; 5]));
    Ok(())
}

#[test]
fn the_earlier_values_of_an_operand_stay_in_registers() -> Result<()> {
    let world = on("cpu").build()?;
    let (mut u, mut v) = (world.layout(10)?.zeros::<f64>()?, world.layout(10)?.zeros()?);
    let plan = world.plan(|| {
        let (sum, difference) = (&u + &v, &u - &v);
        u.set(sum);
        v.set(difference);
    })?;
    assert_eq!((plan.passes(), plan.bytes()), (1, 10 * 32));
    Ok(())
}

fn the_larger_and_the_smaller_of_two_keep_a_nan(world: &World) -> Result<()> {
    let mut speed = world.layout(5)?.field(|i| if i == 3 { f64::NAN } else { 1.0 })?;
    let (t, nan) = (world.scalar(0.25), world.scalar(f64::NAN));
    let dt = (0.5 / max(&speed)).min(1.0 - &t);
    for scalar in [dt, t.min(&nan), nan.min(&t), t.max(&nan), nan.max(&t)] {
        assert!(scalar.get()?.is_nan());
    }
    speed.set(speed.abs().max(2.0).min(3.0));
    let values = speed.to_vec()?;
    assert!(values[3].is_nan() && values[0] == 2.0, "{values:?}");
    Ok(())
}

fn a_norm_is_right_at_every_scale(world: &World) -> Result<()> {
    let layout = world.layout(3)?;
    for exponent in (-1074..1021).step_by(19) {
        let unit = 2_f64.powi(exponent / 2) * 2_f64.powi(exponent - exponent / 2);
        let wide = layout.field(|i| [3.0, 0.0, -4.0][i] * unit)?;
        assert_eq!(norm(&wide).get()?, 5.0 * unit, "2^{exponent}");
    }
    for exponent in (-149..125).step_by(3) {
        let unit = 2_f64.powi(exponent) as f32;
        let narrow = layout.field(|i| [3.0, 0.0, -4.0][i] * unit)?;
        assert_eq!(norm(&narrow).get()?, 5.0 * unit, "2^{exponent}");
    }
    assert!(norm(&layout.field(|i| [1e300, f64::NAN, 0.0][i])?).get()?.is_nan());
    Ok(())
}
