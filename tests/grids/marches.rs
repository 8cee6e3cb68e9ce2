//! Marches that land on fixed times with steps of varying length.

use kernweave::{
    Clock, Digest, Field, Float, Integrator, Result, Scheme, World, launch, max, stop_if,
};
use tempfile::tempdir;

use crate::assert_fails;
use crate::kernels::Riccati;
use crate::worlds::on;

everywhere!(a_resumed_march_has_the_bits_of_the_unbroken_one);

/// The times of the outputs, and the lengths of the steps.
fn march<T: Float>(start: f64, end: f64, interval: f64, dt: f64) -> Result<(Vec<f64>, Vec<f64>)> {
    let world = on("cpu").build()?;
    let mut t = world.scalar(T::of(start));
    let (mut times, mut lengths) = (Vec::new(), Vec::new());
    let step =
        |_: &mut (), clock: &mut Clock<T>| clock.clip(dt).get().map(|dt| lengths.push(dt.to_f64()));
    let ending = world.march_to(end, interval, &mut t, &mut (), step, |_, time| {
        times.push(time);
        Ok(())
    })?;
    assert_eq!((ending.iterations.get()?, ending.code.get()?), (lengths.len() as u64, 0));
    assert_eq!(t.get()?, T::of(end.max(start)));
    Ok((times, lengths))
}

#[test]
fn outputs_fall_on_the_multiples_and_the_end() -> Result<()> {
    let times = |start, end, interval| march::<f64>(start, end, interval, 0.07).map(|run| run.0);
    assert_eq!(times(0.0, 0.45, 0.1)?, [0.1, 0.2, 3.0 * 0.1, 0.4, 0.45]);
    assert_eq!(times(-0.6, 0.5, 0.5)?, [-0.5, 0.0, 0.5]);
    assert_eq!(times(0.0, 1.0, f64::INFINITY)?, [1.0]);
    assert_eq!(times(2.0, 1.0, 0.1)?, [0.0; 0]);
    // 3 × 0.3 lies just below 0.9, and 3 × 0.1 just above 0.3.
    assert_eq!(times(0.0, 0.9, 0.3)?, [0.3, 0.6, 0.9]);
    assert_eq!(times(3.0 * 0.3, 0.9, 0.3)?, [0.0; 0]);
    assert_eq!(times(0.3, 0.4, 0.1)?, [0.4]);
    Ok(())
}

#[test]
fn no_step_is_a_sliver() -> Result<()> {
    // A length that divides the interval is kept, however its sums round.
    assert_eq!(march::<f64>(0.0, 7.0, 0.7, 0.1)?.1.len(), 70);
    assert_eq!(march::<f32>(0.0, 7.0, 0.7, 0.1)?.1.len(), 70);
    assert_eq!(march::<f64>(0.0, 2.0, 1.0, f64::INFINITY)?.1, [1.0, 1.0]);
    for dt in [0.0999, 0.09999999, 0.1001, 0.33, 0.999] {
        let (_, lengths) = march::<f64>(0.0, 3.0, 1.0, dt)?;
        let allowed = 0.5 * dt..=dt * (1.0 + 1.5e-8);
        assert!(lengths.iter().all(|length| allowed.contains(length)), "{lengths:?}");
        assert!((lengths.iter().sum::<f64>() - 3.0).abs() < 1e-14);
    }
    Ok(())
}

#[test]
fn a_march_that_cannot_advance_ends_with_the_cause() -> Result<()> {
    for (dt, shown) in [(f64::NAN, "NaN"), (0.0, "0e0"), (-0.5, "-5e-1"), (1e-20, "1e-20")] {
        assert_fails(
            march::<f64>(1.0, 2.0, 0.5, dt),
            &format!("t = 1 with dt = {shown}, in step 1"),
        );
    }
    for interval in [0.0, -1.0, f64::NAN, 1e-7] {
        assert_fails(march::<f32>(0.0, 1.0, interval, 0.1), "the interval must be above");
    }
    assert_fails(march::<f64>(0.0, f64::NAN, 1.0, 0.1), "a finite start and end");
    let world = on("cpu").build()?;
    let idle = world.march_to(1.0, 1.0, &mut world.scalar(0.0), &mut (), |_, _| (), |_, _| Ok(()));
    assert_fails(idle, "must get its dt from `Clock::clip`");
    Ok(())
}

#[test]
fn a_stop_ends_the_march_with_its_code() -> Result<()> {
    let world = on("cpu,cpu,cpu").build()?;
    for code in [0, 7] {
        let (mut t, mut outputs) = (world.scalar(0.0), 0);
        let step = |_: &mut _, clock: &mut Clock<f64>| {
            stop_if(clock.t.greater(1.2), code);
            _ = clock.clip(0.25);
        };
        let ending = world.march_to(9.0, 0.5, &mut t, &mut outputs, step, |outputs, _| {
            *outputs += 1;
            Ok(())
        })?;
        assert_eq!((ending.code.get()?, ending.iterations.get()?), (code, 5));
        assert_eq!((t.get()?, outputs), (1.25, 2));
    }
    Ok(())
}

/// du/dt = −2 t u² has the solution 1/(1/u(0) + t²).
fn a_resumed_march_has_the_bits_of_the_unbroken_one(world: &World) -> Result<Vec<Digest>> {
    let (folder, layout) = (tempdir().unwrap(), world.layout(7)?);
    let path = |time: f64| folder.path().join(format!("{time:.1}.npz"));
    let run = |mut u: Field<f64>, start: f64| -> Result<Vec<Digest>> {
        let mut integrator = Integrator::new(Scheme::Rk4, [&u])?;
        let step = |u: &mut Field<f64>, clock: &mut Clock<f64>| {
            let dt = clock.clip(0.03 / max(&*u));
            integrator.step([u], clock.t, &dt, |[du], [u], t| launch(Riccati, du, (u, t)))
        };
        let mut digests = Vec::new();
        world.march_to(1.0, 0.1, &mut world.scalar(start), &mut u, step, |u, time| {
            assert!((u.at([6]).get()? - 1.0 / (1.0 / 7.0 + time * time)).abs() < 1e-6);
            digests.push(u.digest()?);
            world.checkpoint().field("u", u).number("t", time).save(path(time))
        })?;
        Ok(digests)
    };
    let unbroken = run(layout.field(|i| 1.0 + i as f64)?, 0.0)?;
    for done in [3, 7, 10] {
        let mut saved = world.resume(path(0.1 * done as f64))?;
        assert_eq!(run(saved.field("u", &layout)?, saved.number("t")?)?, unbroken[done..]);
    }
    Ok(unbroken)
}
