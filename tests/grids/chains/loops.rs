//! Loops of chains leave what their separate passes would, wherever they end.

use kernweave::{Result, launch, stop_if, sum};

use super::{heat, heated, rough};
use crate::kernels::chains::*;
use crate::worlds::on;

#[test]
fn long_loops_of_every_form_leave_the_last_two_steps() -> Result<()> {
    let world = on("cpu,cpu").chain(8).build()?;
    for (steps, form) in
        [119, 120, 121, 122, 250].into_iter().flat_map(|steps| [0, 1, 2].map(|form| (steps, form)))
    {
        let (mut u, mut next) = rough(&world, [9, 11])?;
        let ending = match form {
            0 => (0..steps).map(|_| heat(&mut u, &mut next)).last().and(None),
            1 => Some(world.repeat(steps, || heat(&mut u, &mut next))?),
            _ => Some(world.replay(steps, (&mut u, &mut next), |(u, next)| heat(u, next))?),
        };
        assert_eq!(ending.map_or(Ok(steps), |ending| ending.iterations.get())?, steps);
        assert_eq!(u.to_vec()?, heated([9, 11], steps as usize)?, "{steps} steps in form {form}");
        assert_eq!(next.to_vec()?, heated([9, 11], steps as usize - 1)?);
    }
    Ok(())
}

#[test]
fn the_host_and_a_stop_see_their_own_step() -> Result<()> {
    let world = on("cpu").chain(4).build()?;
    let (mut u, mut next) = rough(&world, [9, 11])?;
    let mut step = 0;
    world.repeat(30, || {
        heat(&mut u, &mut next);
        step += 1;
        if step % 7 == 0 {
            assert_eq!(u.to_vec()?, heated([9, 11], step)?);
        }
        Ok(())
    })?;
    // Each trip of the outer loop has a loop of chains, and the stop fires in its third.
    let limit = heated([9, 11], 30 + 25)?.iter().sum::<f64>();
    let inner = std::panic::AssertUnwindSafe(&world);
    let ending = world.replay(10, (&mut u, &mut next), |(u, next)| {
        let inner = inner.replay(10, (&mut *u, &mut *next), |(u, next)| heat(u, next))?;
        stop_if(sum(&*u).less(limit) & inner.iterations.equals(10), 1);
        Ok(())
    })?;
    assert_eq!(ending.iterations.get()?, 3);
    assert_eq!([u.to_vec()?, next.to_vec()?], [heated([9, 11], 60)?, heated([9, 11], 59)?]);
    Ok(())
}

#[test]
fn three_fields_that_rotate_keep_the_last_three_steps() -> Result<()> {
    let world = on("cpu").chain(2).build()?;
    for steps in 3..10 {
        let (mut u, mut old) = rough(&world, [9, 11])?;
        let mut older = u.zeros_like()?;
        world.repeat(steps as u64, || {
            launch(Star2, &mut older, &u);
            older.swap(&mut old);
            old.swap(&mut u);
        })?;
        for (age, field) in [u, old, older].iter().enumerate() {
            assert_eq!(field.to_vec()?, heated([9, 11], steps - age)?, "{steps} steps, age {age}");
        }
    }
    Ok(())
}

#[test]
fn a_pass_on_cells_leaves_the_last_faces_alone() -> Result<()> {
    let grid = on("cpu").chain(2).build()?.grid([2, 2])?;
    let (u, mut cells) = (grid.field(|_| 1.0)?, grid.zeros()?);
    let (mut faces, mut other) = (grid.faces(0).field(|_| 7.0)?, grid.faces(0).zeros()?);
    launch(Star2, &mut other, &faces);
    grid.part([0..2, 0..2]).launch(Fork2, (&mut cells, &mut faces), &u);
    assert_eq!(faces.to_vec()?, [0.0, 0.0, 0.5, 0.5, 7.0, 7.0]);
    Ok(())
}

#[test]
fn trips_that_begin_with_scalar_arithmetic_join() -> Result<()> {
    let run = |passes| {
        let world = on("cpu").chain(passes).build()?;
        let ((mut u, mut next), mut t) = (rough(&world, [9, 11])?, world.scalar(0.0));
        let mut step = || {
            t += 1.0;
            launch(Skew2, &mut next, (&u, &(&t * 0.01)));
            u.swap(&mut next);
        };
        let plan = world.plan(|| world.repeat(13, &mut step).map(drop))?;
        world.repeat(13, &mut step)?;
        Result::Ok((plan.chains().first().copied(), u.digest()?, t.get()?))
    };
    assert_eq!(run(4)?, (Some(4), run(0)?.1, 13.0));
    Ok(())
}
