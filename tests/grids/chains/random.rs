//! Seeded random programs give one digest with and without chains.

use std::array::from_fn;

use kernweave::Side::{Lower, Upper};
use kernweave::{Boundary, Builder, Field, Grid, Integrator, Result, Scalar, Scheme, Table, World};
use kernweave::{launch, stop_if};

use super::noise;
#[cfg(feature = "mpi")]
use super::{heat, heated, rough};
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
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn random_programs_keep_their_bits_on_a_gpu_in_one_and_two_dimensions() {
    all_agree(gpus(), 3, [3000]);
    all_agree(gpus(), 10, [200, 700]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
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
