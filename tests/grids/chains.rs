//! Chains give the bits of separate passes, and are chosen where they gain.

use std::array::from_fn;

use kernweave::Side::{Lower, Upper};
use kernweave::{Boundary, Builder, Field, Grid, Integrator, Result, Scalar, Scheme, Table, World};
use kernweave::{Plan, launch, stop_if, sum};

use crate::halos::Random;
use crate::kernels::chains::*;
use crate::kernels::{Tilt1, Tilt2, Tilt3};
use crate::worlds::on;

struct State<const D: usize> {
    grid: Grid<D>,
    /// The axes that are not periodic.
    walls: Vec<usize>,
    u: Field<f64>,
    v: Field<f64>,
    older: Field<f64>,
    /// Across the first axis with walls.
    faces: Field<f64>,
    w: [Field<[f32; 2]>; 2],
    speed: Field<f64>,
    mask: Field<u8>,
    table: Table<f64>,
    t: Scalar<f64>,
    integrator: Integrator<f64>,
}

/// The statements for one number of dimensions.
trait Statements {
    const KINDS: usize = 14;
    fn record(&mut self, kind: usize, on_host: f64);
    fn tilt(t: &Scalar<f64>) -> Boundary<f64>;
}

macro_rules! statements {
    ($($D:literal: $Star:ident $Skew:ident $Leap:ident $Gust:ident $Mix:ident $Flux:ident $Drain:ident $Pick:ident $Fork:ident $Tilt:ident;)*) => {$(
        impl Statements for State<$D> {
            fn record(&mut self, kind: usize, on_host: f64) {
                let Self { grid, walls, u, v, older, faces, w: [w, next], speed, mask, table, t, integrator } = self;
                match kind {
                    0 | 1 => launch($Star, &mut *v, &*u),
                    2 => launch($Skew, &mut *v, (&*u, &*t)),
                    3 => launch($Leap, (), (&mut *v, &*u, &*speed, &*mask)),
                    4 => launch($Gust, &mut *v, (&*u, &*speed, &*table)),
                    5 => launch($Pick, &mut *v, (&*u, &*speed, &*mask)),
                    6 => grid.part(grid.shape().map(|len| len / 3..len)).launch($Skew, &mut *v, (&*u, on_host)),
                    7 => {
                        launch($Mix, &mut *next, (&*w, &*u));
                        next.set_component(1, 0.5);
                        return w.swap(next);
                    }
                    8 | 9 => {
                        let axis = walls.get(kind % 2).copied();
                        let mut flux = axis.map_or_else(|| u.scratch_like(), |axis| grid.faces(axis).scratch());
                        launch($Flux, &mut flux, (&*u, axis.unwrap_or(0)));
                        return launch($Drain, (), (u, &flux, axis.unwrap_or(0)));
                    }
                    10 => {
                        let dt = grid.world().scalar(0.01);
                        let rate = |[slope]: [&mut Field<f64>; 1], [u]: [&Field<f64>; 1], t: &Scalar<f64>| {
                            launch($Skew, slope, (u, t));
                        };
                        return integrator.step([u], t, &dt, rate).unwrap();
                    }
                    11 => {
                        launch($Star, &mut *older, &*u);
                        older.swap(v);
                    }
                    12 => {
                        let cells = grid.part(grid.shape().map(|len| 0..len));
                        cells.launch($Fork, (&mut *v, faces), &*u)
                    }
                    _ => return *t += 0.001,
                }
                u.swap(v);
            }

            fn tilt(t: &Scalar<f64>) -> Boundary<f64> {
                Boundary::kernel($Tilt, t)
            }
        }
    )*};
}

statements! {
    1: Star1 Skew1 Leap1 Gust1 Mix1 Flux1 Drain1 Pick1 Fork1 Tilt1;
    2: Star2 Skew2 Leap2 Gust2 Mix2 Flux2 Drain2 Pick2 Fork2 Tilt2;
    3: Star3 Skew3 Leap3 Gust3 Mix3 Flux3 Drain3 Pick3 Fork3 Tilt3;
}

fn noise<const D: usize>(at: [usize; D], salt: usize) -> f64 {
    at.iter().fold(salt, |hash, i| (hash * 31 + i * i + 7 * i) % 1009) as f64 / 1009.0
}

impl<const D: usize> State<D>
where
    Self: Statements,
{
    fn new(grid: Grid<D>, random: &mut Random) -> Result<Self> {
        let world = grid.world();
        let t = world.scalar(0.0);
        let mut u = grid.field(|at| noise(at, 1))?;
        let mut speed = grid.field(|at| noise(at, 2))?;
        let mut mask = grid.field(|at| u8::from(noise(at, 3) < 0.4))?;
        let mut w = grid.field(|at| [4, 5].map(|salt| noise(at, salt) as f32))?;
        let walls = Vec::from_iter((0..D).filter(|_| random.below(3) > 0));
        let kinds = [2, 3, 7][random.below(3)];
        for (axis, side) in (0..D).flat_map(|axis| [(axis, Lower), (axis, Upper)]) {
            if !walls.contains(&axis) {
                u.set_boundary(axis, side, Boundary::periodic());
                speed.set_boundary(axis, side, Boundary::periodic());
                mask.set_boundary(axis, side, Boundary::periodic());
                w.set_boundary(axis, side, Boundary::periodic());
                continue;
            }
            let boundary = match random.below(kinds) {
                0 => Boundary::value(0.0),
                1 => Boundary::value(noise([axis], side as usize)),
                2 => Boundary::scalar(&t),
                3 => Boundary::even(),
                4 => Boundary::odd(),
                5 if grid.shape()[axis] > 1 => Boundary::kernel(Outflow, (&u, &speed, &t)),
                _ => Self::tilt(&t),
            };
            u.set_boundary(axis, side, boundary);
            mask.set_boundary(axis, side, Boundary::value(random.below(2) as u8));
            let of_one = [Boundary::value(0.25), Boundary::odd()];
            w.set_component_boundary(random.below(2), axis, side, of_one[random.below(2)].clone());
        }
        let faces = walls.first().map_or(grid.clone(), |&axis| grid.faces(axis));
        Ok(Self {
            v: u.zeros_like()?,
            older: u.zeros_like()?,
            faces: faces.field(|at| noise(at, 6))?,
            integrator: Integrator::new(Scheme::Rk4, [&u])?,
            table: world.table(&[0.01, -0.02, 0.03, 0.0, 0.05])?,
            w: [w.zeros_like()?, w],
            grid,
            walls,
            u,
            speed,
            mask,
            t,
        })
    }
}

/// Runs a random program on a grid of up to these extents. Returns all that it leaves, and whether its plan
/// has a chain.
fn program<const D: usize>(world: &World, seed: u64, most: [usize; D]) -> Result<(String, bool)>
where
    State<D>: Statements,
{
    let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let is_small = random.below(4) == 0;
    let shape = most.map(|most| 1 + random.below(if is_small { 6 } else { most }));
    let (cut, shards) = (random.below(2 * D), world.layout(1)?.shards().len());
    let blocks = from_fn(|axis| if axis == cut { shards } else { 1 });
    let grid = if cut < D { world.grid_in_blocks(shape, blocks)? } else { world.grid(shape)? };
    let mut state = State::new(grid, &mut random)?;
    let kinds = Vec::from_iter((0..=random.below(4)).map(|_| random.below(State::<D>::KINDS)));
    let trip =
        |state: &mut State<D>, on_host| kinds.iter().for_each(|&kind| state.record(kind, on_host));
    let (count, form) = (2 + random.below(12) as u64, random.below(5));
    let plan = world.plan(|| world.repeat(count, || trip(&mut state, 0.0)).map(drop))?;
    println!(
        "seed {seed}: {shape:?}, walls {:?}, {count} trips of {kinds:?} in form {form}\n{plan}",
        state.walls
    );

    let mut trips = 0.0;
    match form {
        0 => (0..count).for_each(|_| trip(&mut state, 0.5)),
        1 => drop(world.repeat(count, || {
            trips += 1.0;
            trip(&mut state, 1.0 / trips);
        })?),
        2 => drop(world.repeat(count, || {
            trips += 1.0;
            trip(&mut state, 0.5);
            if trips % 3.0 == 0.0 {
                stop_if(world.scalar(trips).greater(7.0), 1);
            }
        })?),
        _ => drop(world.repeat(count, || trip(&mut state, 0.5))?),
    }
    let State { u, v, older, faces, w: [w, next], t, .. } = &state;
    assert!(u.to_vec()?.iter().all(|value| value.is_finite()));
    let digests =
        [u.digest()?, v.digest()?, older.digest()?, faces.digest()?, w.digest()?, next.digest()?];
    let digests = digests.map(|digest| digest.to_string());
    Ok((format!("{digests:?} at {} after {trips}", t.get()?), !plan.chains().is_empty()))
}

/// Compares some programs with their runs without chains on one CPU shard.
fn agree<const D: usize>(
    world: &World,
    seeds: std::ops::Range<u64>,
    most: [usize; D],
) -> Result<usize>
where
    State<D>: Statements,
{
    let plain = on("cpu").chain(0).build()?;
    seeds
        .map(|seed| {
            let (found, is_chained) = program(world, seed, most)?;
            assert_eq!(found, program(&plain, seed, most)?.0, "seed {seed}");
            Ok(usize::from(is_chained))
        })
        .sum()
}

/// Each world gets seeds of its own.
fn all_agree<const D: usize>(worlds: Vec<Builder>, each: u64, most: [usize; D])
where
    State<D>: Statements,
{
    let each = std::env::var("KERNWEAVE_TEST_SEEDS").map_or(each, |count| count.parse().unwrap());
    let all = each * worlds.len() as u64;
    let chained = worlds.into_iter().zip(0..).map(|(builder, number)| {
        println!("{builder:?}");
        agree(&builder.build().unwrap(), number * each..(number + 1) * each, most).unwrap()
    });
    let chained = chained.sum::<usize>() as u64;
    assert!(2 * chained > all, "only {chained} of {all} programs have a chain");
}

fn cpus() -> Vec<Builder> {
    let uneven = on("cpu,cpu,cpu").split([7, 0, 2]);
    vec![
        on("cpu").chain(3).threads(3),
        on("cpu").chain(12),
        on("cpu,cpu,cpu,cpu").chain(4),
        uneven.chain(2),
    ]
}

fn gpus() -> Vec<Builder> {
    vec![
        on("gpu0").chain(3),
        on("gpu0").chain(6),
        on("gpu0,gpu0,gpu0,gpu0").chain(4),
        on("gpu0,cpu").chain(2),
    ]
}

#[test]
fn random_programs_keep_their_bits() {
    all_agree(cpus(), 10, [3000]);
    all_agree(cpus(), 25, [30, 50]);
    all_agree(cpus(), 25, [14, 20, 40]);
}

#[test]
fn random_programs_keep_their_bits_across_tiles() {
    all_agree(cpus(), 4, [12, 3000]);
    all_agree(cpus(), 4, [8, 150, 150]);
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs_keep_their_bits_on_a_gpu_in_one_and_two_dimensions() {
    all_agree(gpus(), 3, [3000]);
    all_agree(gpus(), 10, [200, 700]);
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs_keep_their_bits_on_a_gpu_in_three_dimensions() {
    all_agree(gpus(), 10, [40, 70, 150]);
}

/// For the tests on several ranks.
#[cfg(feature = "mpi")]
pub fn ranks_agree(world: &World) -> Result<()> {
    assert!(agree(world, 0..8, [30, 50])? + agree(world, 0..8, [14, 20, 40])? > 8);
    // One rank looks on alone, in some trips of each form of loop.
    let (mut u, mut next) = rough(world, [20, 20])?;
    let mut t = world.scalar(0.0);
    let rank = world.rank();
    let seen = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    let look = |t: &Scalar<f64>| {
        let seen = seen.clone();
        world.watch(7, t, move |_, t| seen.borrow_mut().push(t));
    };
    world.repeat(15, || {
        heat(&mut u, &mut next);
        t += 1.0;
        if rank == 0 {
            look(&t);
        }
    })?;
    let world_in_body = std::panic::AssertUnwindSafe(world);
    world.replay(15, (&mut u, &mut next, &mut t), |(u, next, t)| {
        heat(u, next);
        if rank == 1 {
            world_in_body.watch(7, t, |_, t| assert_eq!(t, 15.0));
        }
    })?;
    assert_eq!(*seen.borrow(), [&[7.0, 14.0][..], &[]][rank.min(1)]);
    assert_eq!(u.to_vec()?, heated([20, 20], 30)?);
    Ok(())
}

fn rough<const D: usize>(world: &World, shape: [usize; D]) -> Result<(Field<f64>, Field<f64>)> {
    let u = world.grid(shape)?.field(|at| noise(at, 1))?;
    u.zeros_like().map(|next| (u, next))
}

fn heat(u: &mut Field<f64>, next: &mut Field<f64>) {
    launch(Star2, &mut *next, &*u);
    u.swap(next);
}

/// Heat with zeros beyond the walls, by a loop on the host.
fn heated([rows, row]: [usize; 2], steps: usize) -> Result<Vec<f64>> {
    let mut u = Vec::from_iter((0..rows * row).map(|n| noise([n / row, n % row], 1)));
    for _ in 0..steps {
        let at = |i: usize, j: usize| if i < rows && j < row { u[i * row + j] } else { 0.0 };
        let point = |(i, j): (usize, usize)| {
            let sides = (at(i.wrapping_sub(1), j) + at(i + 1, j))
                + (at(i, j.wrapping_sub(1)) + at(i, j + 1));
            at(i, j) + 0.1 * (sides - 4.0 * at(i, j))
        };
        u = Vec::from_iter((0..rows * row).map(|n| point((n / row, n % row))));
    }
    Ok(u)
}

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

/// The plan of 100 steps on fields that are never allocated.
fn plan_of(
    world: &World,
    shape: [usize; 3],
    step: impl Fn(&mut Field<f64>, &Field<f64>),
) -> Result<Plan> {
    let grid = world.grid(shape)?;
    let (mut u, mut next) = (grid.scratch(), grid.scratch());
    world.plan(|| {
        world
            .repeat(100, || {
                step(&mut next, &u);
                u.swap(&mut next);
            })
            .map(drop)
    })
}

fn chains_are_chosen_where_they_gain(devices: &str) -> Result<()> {
    let star = |next: &mut Field<f64>, u: &Field<f64>| launch(Star3, next, u);
    let world = on(devices).build()?;
    let plan = plan_of(&world, [256; 3], star)?;
    assert!(plan.chains()[0] >= 3, "{plan}");
    assert!(plan.to_string().contains("16 bytes a point, tiles of"), "{plan}");
    assert_eq!((plan.passes(), plan.bytes()), (1, 16 << 24));
    assert_eq!(plan_of(&world, [64; 3], star)?.chains(), [0; 0]);
    assert_eq!(plan_of(&on(devices).chain(0).build()?, [256; 3], star)?.chains(), [0; 0]);
    let two = on(&[devices; 2].join(",")).build()?;
    assert_eq!(plan_of(&two, [4096, 4, 2048], star)?.chains(), [0; 0], "deep halos outgrow it");
    let plan = plan_of(&on(&[devices; 2].join(",")).chain(3).build()?, [256; 3], star)?;
    assert!(plan.to_string().contains(", 3 deep"), "{plan}");
    Ok(())
}

#[test]
fn chains_are_chosen_where_they_gain_on_the_cpu() -> Result<()> {
    let world = on("cpu").build()?;
    let chains_on = |shape: [usize; 2]| {
        let grid = world.grid(shape)?;
        let (mut u, mut next) = (grid.scratch(), grid.scratch());
        let plan = world.plan(|| world.repeat(100, || heat(&mut u, &mut next)).map(drop))?;
        Result::Ok(plan.chains().len())
    };
    assert_eq!(chains_on([200_000, 16])?, 0, "short rows cost more than their memory");
    assert!(chains_on([16, 200_000])? > 0);
    chains_are_chosen_where_they_gain("cpu")
}

#[test]
#[ignore = "needs a GPU"]
fn chains_are_chosen_where_they_gain_on_a_gpu() -> Result<()> {
    let plan = plan_of(&on("gpu0").build()?, [256; 3], |next, u| launch(Grind, next, u))?;
    assert_eq!(plan.chains(), [0; 0], "{plan}");
    chains_are_chosen_where_they_gain("gpu0")
}

/// About the bytes of a field on 256².
const FIELD: u64 = 8 * 260 * 280;

#[test]
fn an_update_in_place_is_chained_only_if_its_spares_fit() -> Result<()> {
    let run = |builder: Builder| {
        let world = builder.build()?;
        let (mut u, mut flux) = rough(&world, [256, 256])?;
        let mut step = || {
            launch(Drain2, (), (&mut flux, &u, 0));
            u.swap(&mut flux);
        };
        let is_chained = !world.plan(|| world.repeat(9, &mut step).map(drop))?.chains().is_empty();
        world.repeat(9, &mut step)?;
        // The spares make way for the program's own fields.
        let more = (0..if is_chained { 2 } else { 0 }).map(|_| u.zeros_like());
        drop(more.collect::<Result<Vec<_>>>()?);
        Result::Ok((is_chained, u.digest()?))
    };
    let (_, digest) = run(on("cpu").chain(0))?;
    assert_eq!(run(on("cpu").chain(4).memory(9 * FIELD / 2))?, (true, digest));
    assert_eq!(run(on("cpu").chain(4).memory(5 * FIELD / 2))?, (false, digest));
    Ok(())
}

#[test]
fn chains_need_no_memory_that_separate_passes_would_not() -> Result<()> {
    let new_field_in_each_trip = |world: &World| {
        let mut u = world.grid([256; 2])?.zeros()?;
        let mut flux = u.scratch_like();
        world.repeat(20, || {
            flux = u.scratch_like();
            launch(Flux2, &mut flux, (&u, 0));
            launch(Drain2, (), (&mut u, &flux, 0));
        })?;
        world.sync()
    };
    let read_after_spares = |world: &World| {
        let (mut u, mut v) = rough(world, [256; 2])?;
        world.repeat(9, || {
            launch(Drain2, (), (&mut v, &u, 0));
            u.swap(&mut v);
        })?;
        u.scratch_like().to_vec().map(drop)
    };
    let thin_halo_in_a_kept_schedule = |world: &World| {
        let (mut u, mut next) = rough(world, [256; 2])?;
        let mut others = vec![u.zeros_like()?];
        for round in 0..4 {
            if round == 3 {
                others.extend([u.zeros_like()?, u.zeros_like()?]);
                u.swap(&mut others[0]);
            }
            world.repeat(9, || heat(&mut u, &mut next))?;
        }
        world.sync()
    };
    let on = |devices, tenths| on(devices).chain(4).memory(tenths * FIELD / 10).build();
    new_field_in_each_trip(&on("cpu", 35)?)?;
    read_after_spares(&on("cpu", 45)?)?;
    thin_halo_in_a_kept_schedule(&on("cpu,cpu", 65)?)
}
