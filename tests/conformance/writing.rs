//! What a kernel's author may write, and the scalars that count a loop's steps.

use kernweave::{Digest, Integrator, Result, Scheme, World, launch, max};
use kernweave_device::{Index, math};

use crate::kernels::writing::*;
use crate::worlds::on;

everywhere!(
    aliases_flags_and_constants_stand_in_a_signature,
    a_helper_has_the_portable_maths,
    an_unrolled_loop_means_the_same,
    random_numbers_follow_the_position_and_the_step,
    integer_scalars_have_arithmetic,
);

fn aliases_flags_and_constants_stand_in_a_signature(world: &World) -> Result<()> {
    let (mut line, mut total) = (world.layout(4)?.zeros()?, world.scalar(0.0));
    launch(Number, &mut line, ());
    let mut bent = line.zeros_like()?;
    launch(Curvature::<1>, (&mut bent, &mut total), (&line, true));
    assert_eq!((bent.to_vec()?, total.get()?), (vec![-1.0, -0.0, -0.0, 4.0], 6.0));

    let plane = world.grid([1, 1])?.field(|_| 1.0)?;
    let mut bent = plane.zeros_like()?;
    for (condition, expected) in [(256, 4.0), (0, -4.0)] {
        launch(Curvature::<2>, (&mut bent, &mut total), (&plane, &world.scalar(condition)));
        assert_eq!(bent.to_vec()?, [expected]);
    }

    let (mut short, mut long) = (plane.layout().zeros()?, plane.layout().zeros()?);
    launch(Length, &mut short, &plane.layout().field(|_| [3.0_f32, 4.0])?);
    launch(Length, &mut long, &plane.layout().field(|_| [2.0_f64, 3.0, 6.0])?);
    assert_eq!((short.to_vec()?, long.to_vec()?), (vec![5.0], vec![7.0]));
    Ok(())
}

fn a_helper_has_the_portable_maths(world: &World) -> Result<()> {
    let x = world.layout(2000)?.field(|i| 0.037 * i as f64 - 30.0)?;
    let mut y = x.layout().zeros()?;
    launch(ThroughHelpers, &mut y, &x);
    for (x, y) in x.to_vec()?.into_iter().zip(y.to_vec()?) {
        let expected =
            [2.0 * math::sin(x) + math::cos(x), math::exp(x) % 0.1, -0.0, x.rem_euclid(0.3)];
        assert_eq!(y.map(f64::to_bits), expected.map(f64::to_bits), "at {x}");
    }
    Ok(())
}

fn an_unrolled_loop_means_the_same(world: &World) -> Result<()> {
    let seeds = world.layout(3000)?.field(|i| 977 * i as u64)?;
    let mut hashes = seeds.zeros_like()?;
    launch(Unrolled, &mut hashes, &seeds);
    assert_eq!(hashes.to_vec()?, Vec::from_iter(seeds.to_vec()?.iter().map(rolled)));
    Ok(())
}

/// The second run starts again from the values that a checkpoint would hold.
fn random_numbers_follow_the_position_and_the_step(world: &World) -> Result<Digest> {
    let mut u = world.grid([9, 40])?.zeros()?;
    let mut done = 0;
    for steps in [3, 4] {
        let mut step = world.scalar(done);
        world.replay(steps, (&mut u, &mut step), |(u, step)| {
            launch(Kick, (), (u, 42, &*step));
            *step += 1;
        })?;
        done = step.get()?;
    }
    let mut expected = [0.0; 2];
    (0..7).for_each(|step| kick(&mut expected, Index([8, 21]), 42, step));
    assert_eq!(u.at([8, 21]).get()?, expected);
    u.digest()
}

fn integer_scalars_have_arithmetic(world: &World) -> Result<()> {
    let (a, b) = (world.scalar(-17_i64), world.scalar(5_i64));
    let results = [&a + &b, &a - 1, 3 * &a, &a / &b, &a % &b, a.max(&b), a.min(0)];
    assert_eq!(results.map(|result| result.get().unwrap()), [-12, -18, -51, -3, -2, 5, -17]);
    let conditions = [a.less(&b), a.at_most(-17), a.greater(-17), b.at_least(6), b.equals(5)];
    assert_eq!(conditions.map(|holds| holds.get().unwrap()), [1, 1, 0, 0, 1]);
    assert_eq!((a.to_float::<f32>().get()?, a.less(0).select(&b, 9).get()?), (-17.0, 5));

    let (mut large, mut small) = (world.scalar(u64::MAX), world.scalar(i32::MIN));
    assert_eq!(large.greater(1).get()?, 1);
    large += 2;
    small /= -1;
    assert_eq!((large.get()?, small.get()?, (world.scalar(7_u32) % 4).get()?), (1, i32::MIN, 3));
    Ok(())
}

#[test]
fn a_division_by_zero_is_an_error() -> Result<()> {
    let world = on("cpu").build()?;
    let message = (world.scalar(1_u32) / 0).get().unwrap_err().to_string();
    assert!(message.contains("divide by zero"), "{message}");
    Ok(())
}

#[test]
fn slopes_are_not_stored_wherever_the_time_step_is_found() -> Result<()> {
    let world = on("cpu").build()?;
    let mut u = world.grid([6, 5])?.zeros::<f64>()?;
    let (mut t, mut dt) = (world.scalar(0.0), world.scalar(0.1));
    let mut integrator = Integrator::new(Scheme::SspRk3, [&u])?;
    for is_first in [true, false] {
        let plan = world.plan(|| {
            if is_first {
                dt.set(1.0 / max(&u));
            }
            integrator.step([&mut u], &mut t, &dt, |[k], [u], _| {
                launch(crate::kernels::arrays::Below, k, u);
            })?;
            if !is_first {
                dt.set(1.0 / max(&u));
            }
            Ok(())
        })?;
        // The scheme moves 8 values a point, and a search that comes first reads one more.
        assert_eq!(plan.bytes(), 30 * 8 * (8 + u64::from(is_first)), "{plan}");
    }
    Ok(())
}
