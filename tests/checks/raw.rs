//! Raw kernels and foreign PTX among other statements, and the examples that show them.

use kernweave::{Check, RawKernel, Result, ShardBox, Threads, World, stop_if, sum};

use crate::common::{Run, example};
use crate::kernels::*;
use crate::worlds::on;
use crate::{assert_line, message};

const FOREIGN: &str = include_str!("add_scaled.ptx");

fn threads(part: &ShardBox) -> Threads {
    Threads::at_least(part.points())
}

/// Both kinds take a scalar that a reduction has just made, in a loop that a stop ends.
fn raw_and_foreign_kernels_stand_in_the_stream_of_statements(world: &World) -> Result<()> {
    let layout = world.layout(1000)?;
    let (mut x, mut y) = (layout.field(|i| i as f64)?, layout.zeros()?);
    let (weights, len) = (world.table(&[9.0, 0.5])?, layout.per_shard(|part| part.points() as u32));
    let own = RawKernel::new(AddScaled).twin(AddScaledPlainly);
    let foreign = RawKernel::foreign(FOREIGN, "foreign_add_scaled", AddScaledPlainly);
    let ending = world.repeat(100, || {
        x *= 2.0;
        let a = sum(&x) / 499_500.0;
        stop_if(a.greater(8.0), 1);
        // SAFETY: both fields are on the layout.
        unsafe {
            foreign.launch(&layout, threads, (&mut y, &a, &x, &weights, &len));
            own.launch(&layout, threads, (&mut y, &a, &x, &weights, &len));
        }
    })?;
    assert_eq!(ending.iterations.get()?, 3);
    assert!(y.to_vec()?.into_iter().eq((0..1000).map(|i| f64::from(i * (4 + 16 + 64)))));
    Ok(())
}

/// No scalar of its own makes the host wait before it.
fn a_foreign_kernel_may_end_work_in_which_the_shards_meet(world: &World) -> Result<()> {
    let layout = world.layout(1000)?;
    let (x, mut y) = (layout.field(|i| i as f64)?, layout.zeros()?);
    let (weights, len) = (world.table(&[9.0, 0.5])?, layout.per_shard(|part| part.points() as u32));
    let foreign = RawKernel::foreign(FOREIGN, "foreign_add_scaled", AddScaledPlainly);
    y += sum(&x);
    // SAFETY: both fields are on the layout.
    unsafe { foreign.launch(&layout, threads, (&mut y, 2.0, &x, &weights, &len)) };
    assert!(y.to_vec()?.into_iter().eq((0..1000).map(|i| f64::from(499_500 + i))));
    Ok(())
}

everywhere!(
    raw_and_foreign_kernels_stand_in_the_stream_of_statements,
    a_foreign_kernel_may_end_work_in_which_the_shards_meet,
);

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn raw_and_foreign_kernels_pass_the_check_against_their_twin() {
    let world = on("gpu0").check(Check::Cpu).build().unwrap();
    raw_and_foreign_kernels_stand_in_the_stream_of_statements(&world).unwrap();
}

#[test]
fn the_foreign_ptx_assembles() {
    let (folder, ptxas) = (tempfile::tempdir().unwrap(), std::env::var_os("KERNWEAVE_PTXAS"));
    std::fs::write(folder.path().join("a.ptx"), FOREIGN).unwrap();
    Run::of(ptxas.unwrap_or("ptxas".into())).args("-arch=sm_90 a.ptx").in_folder(&folder).exits(0);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn ptx_that_the_driver_refuses_is_an_error_with_its_words() -> Result<()> {
    for (ptx, entry) in
        [(FOREIGN, "missing"), (&FOREIGN.replace("add.rn", "bad.rn"), "foreign_add_scaled")]
    {
        let world = on("gpu0").build()?;
        let (layout, weights) = (world.layout(1)?, world.table(&[1.0])?);
        let (mut y, x) = (layout.zeros()?, layout.zeros()?);
        let kernel = RawKernel::foreign(ptx, entry, AddScaledPlainly);
        // SAFETY: both fields have the one point.
        unsafe { kernel.launch(&layout, threads, (&mut y, 1.0, &x, &weights, 1)) };
        assert_line(&message(world.sync()), &format!("gpu0 cannot load `{entry}`"));
    }
    Ok(())
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn indices_shuffles_and_atomics_do_what_they_say() -> Result<()> {
    let world = on("gpu0").build()?;
    let (one, all) = (world.layout(1)?, 2 * 3 * 4 * 5 * 6 * 7);
    let (mut numbers, mut rows) = (world.layout(all)?.zeros()?, world.layout(128)?.zeros()?);
    let mut narrow = world.layout(6)?.field(|i| if i == 2 { u32::MAX } else { 0 })?;
    let mut wide = world.layout(7)?.field(|i| if i == 2 { u64::MAX } else { 0 })?;
    let (mut single, mut double) = (one.zeros()?, one.zeros()?);
    // SAFETY: each field has the points that its kernel says.
    unsafe {
        RawKernel::new(NumberThreads).launch(
            &one,
            |_| Threads::new([2, 3, 4], [5, 6, 7]),
            &mut numbers,
        );
        RawKernel::new(Shuffle).launch(&one, |_| Threads::new([1], [32]), &mut rows);
        let fields = (&mut narrow, &mut wide, &mut single, &mut double);
        RawKernel::new(Contend).launch(&one, |_| Threads::new([10], [100]), fields);
    }
    assert!(numbers.to_vec()?.into_iter().eq((0..all as u32).map(|number| 10 * number + 4)));
    let rows = rows.to_vec()?;
    for lane in 0..32 {
        let (up, down) =
            (if lane < 3 { lane } else { lane - 3 }, if lane < 29 { lane + 3 } else { lane });
        let got = [0, 32, 64, 96].map(|row| rows[row + lane as usize]);
        assert_eq!(got, [5 << 40 | 5, up << 40 | up, down, lane ^ 6]);
    }
    let (narrow, wide) = (narrow.to_vec()?, wide.to_vec()?);
    assert_eq!((&narrow[..4], narrow[4] + narrow[5]), (&[500_500, 1000, 1, 1023][..], 500_500));
    assert_eq!(wide[..3], [500_500 << 32, 1000 << 32, 1 << 32]);
    assert_eq!((wide[4] + wide[5], wide[6]), (500_500 << 32, 1));
    assert_eq!((single.to_vec()?, double.to_vec()?), (vec![500_500.0], vec![500_500.0]));
    Ok(())
}

#[test]
fn a_launch_that_cannot_run_is_refused_with_its_line() -> Result<()> {
    let (bare, fine) = (RawKernel::new(NearlyOne), Threads::at_least(1));
    let twinned = || RawKernel::new(NearlyOne).twin(NearlyOne);
    for (kernel, threads, cause) in [
        (bare, fine, "needs a twin to run on shard 0"),
        (twinned().tolerance(f64::NAN), fine, "has the tolerance NaN"),
        (twinned(), Threads::new([1, 1], [33, 32]), "1 to 1024 threads*not [33, 32, 1]"),
        (twinned(), Threads::new([0], [32]), "blocks, not [0, 1, 1]"),
        (twinned(), fine.shared_bytes(usize::MAX), "bytes of shared memory"),
    ] {
        let world = on("cpu").build()?;
        let layout = world.layout(1)?;
        // SAFETY: the field has a point.
        unsafe { kernel.launch(&layout, |_| threads, &mut layout.zeros()?) };
        assert_line(&message(world.sync()), &format!("raw.rs:*`nearly_one` *{cause}"));
    }
    Ok(())
}

fn a_twin_must_give_the_same_bits_unless_it_has_a_tolerance(devices: &str) -> Result<()> {
    let run = |tolerance| {
        let world = on(devices).check(Check::Cpu).build()?;
        let (layout, kernel) = (world.layout(1)?, RawKernel::new(NearlyOne).twin(NearlyOne));
        let mut one = layout.zeros()?.named("one");
        // SAFETY: the field has a point.
        unsafe {
            kernel.tolerance(tolerance).launch(&layout, |_| Threads::new([1], [1]), &mut one)
        };
        world.sync()
    };
    for tolerance in [0.0, 1e-15] {
        assert_line(
            &message(run(tolerance)),
            &format!("one[0] is 1.0* on {devices} and 1.0* on the CPU"),
        );
    }
    run(1e-6)
}

fn the_examples_are_right(devices: &str) -> Result<()> {
    let run = |name| example(name).env("KERNWEAVE_DEVICES", devices).env("KERNWEAVE_CHECK", "cpu");
    assert_line(&run("transpose").exits(0).stdout, "transposed 1000 by 777 points");
    // The share of x in 0..1 whose square is below t is √t.
    let (text, below) =
        (run("histogram").exits(0).stdout, |bin| (1e6 * (bin as f64 / 10.0).sqrt()).round());
    let bins = (0..10).map(|bin| format!("from 0.{bin}: {}\n", below(bin + 1) - below(bin)));
    assert_eq!(text, bins.collect::<String>() + "mean: 0.333333\n");
    Ok(())
}

#[test]
fn twins_on_the_cpu() -> Result<()> {
    a_twin_must_give_the_same_bits_unless_it_has_a_tolerance("cpu")?;
    the_examples_are_right("cpu,cpu,cpu")
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn twins_beside_a_gpu() -> Result<()> {
    a_twin_must_give_the_same_bits_unless_it_has_a_tolerance("gpu0")?;
    the_examples_are_right("gpu0,cpu,gpu0")
}

#[test]
fn the_twin_of_the_faulty_kernel_gives_the_known_second_iteration() {
    let known = "rho 44063.788360, alpha -7.916263757, omega -0.120943226, |x| 2895.593134";
    assert_line(&example("lost_term").exits(0).stdout, known);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_lost_term_is_found_in_the_first_iteration() {
    let ran = example("lost_term")
        .env("KERNWEAVE_DEVICES", "gpu0")
        .env("KERNWEAVE_CHECK", "cpu")
        .exits(3);
    assert_line(
        &ran.stderr,
        "the CPU disagrees with `update_residual` at *main.rs:*, iteration 1 ",
    );
    assert_line(&ran.stderr, "r[0] is * on gpu0 and * on the CPU");
    ran.says("1000000 of 1000000 points differ");
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_check_says_once_that_it_passes_over_a_kernel_without_a_twin() {
    let run = crate::job::program(|| {
        let world = on("gpu0").check(Check::Cpu).build()?;
        let (layout, kernel) = (world.layout(1)?, RawKernel::new(NearlyOne));
        let mut one = layout.zeros()?;
        // SAFETY: the field has a point.
        world.repeat(3, || unsafe { kernel.launch(&layout, threads, &mut one) }).map(drop)
    });
    assert_eq!(run().exits(0).stderr.matches("has no twin").count(), 1);
}
