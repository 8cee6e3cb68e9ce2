//! Cells hold their own coordinates, and all that a kernel sees is compared with a plain model of
//! the manual's rules, through seeded random grids, cuts, boundaries and writes.

use std::array::from_fn;
use std::ops::Range;

use kernweave::{Boundary, Field, Grid, Result, Scalar, Side, World, launch};

use crate::kernels::*;
use crate::worlds::on;

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.below(len);
        start..start + self.below(len - start + 1)
    }
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Value(f64),
    Time,
    Periodic,
    Even,
    Odd,
    Kernel,
}

/// The kernels for one number of dimensions.
trait Kernels {
    fn narrow(seen: &mut Field<f64>, u: &Field<f64>);
    fn wide(seen: &mut [Field<f64>; 2], u: &Field<f64>, v: &Field<f64>);
    fn tilt(t: &Scalar<f64>) -> Boundary<f64>;
}

macro_rules! kernels {
    ($($D:literal: $Narrow:ident $Wide:ident $Tilt:ident;)*) => {$(
        impl Kernels for Grid<$D> {
            fn narrow(seen: &mut Field<f64>, u: &Field<f64>) {
                launch($Narrow, seen, u);
            }

            fn wide([a, b]: &mut [Field<f64>; 2], u: &Field<f64>, v: &Field<f64>) {
                launch($Wide, (a, b), (u, v));
            }

            fn tilt(t: &Scalar<f64>) -> Boundary<f64> {
                Boundary::kernel($Tilt, t)
            }
        }
    )*};
}
kernels! {
    1: Narrow1 Wide1 Tilt1;
    2: Narrow2 Wide2 Tilt2;
    3: Narrow3 Wide3 Tilt3;
}

/// A field, and what it should hold.
struct Twin<const D: usize> {
    field: Field<f64>,
    shape: [usize; D],
    values: Vec<f64>,
    rules: [[Rule; 2]; D],
}

fn points<const D: usize>(shape: [usize; D]) -> impl Iterator<Item = [usize; D]> {
    let at = move |n| from_fn(|a| n / shape[a + 1..].iter().product::<usize>() % shape[a]);
    (0..shape.iter().product::<usize>()).map(at)
}

impl<const D: usize> Twin<D>
where
    Grid<D>: Kernels,
{
    fn new(grid: &Grid<D>, first: usize) -> Result<Self> {
        let code = |at: [usize; D]| at.iter().fold(first, |code, i| 100 * code + i) as f64;
        let (shape, rules) = (grid.shape(), [[Rule::Value(0.0); 2]; D]);
        Ok(Self {
            field: grid.field(code)?,
            shape,
            values: points(shape).map(code).collect(),
            rules,
        })
    }

    fn set_rule(&mut self, axis: usize, side: usize, rule: Rule, t: &Scalar<f64>) {
        let boundary = match rule {
            Rule::Value(value) => Boundary::value(value),
            Rule::Time => Boundary::scalar(t),
            Rule::Periodic => Boundary::periodic(),
            Rule::Even => Boundary::even(),
            Rule::Odd => Boundary::odd(),
            Rule::Kernel => Grid::<D>::tilt(t),
        };
        self.field.set_boundary(axis, [Side::Lower, Side::Upper][side], boundary);
        self.rules[axis][side] = rule;
    }

    /// The value at a position inside the grid or outside it.
    fn at(&self, position: [i64; D], t: f64) -> f64 {
        let rule = |axis: usize| match position[axis] {
            ..0 => Some(self.rules[axis][0]),
            i => Some(self.rules[axis][1]).filter(|_| i >= self.shape[axis] as i64),
        };
        let source = (0..D).fold(0, |source, axis| {
            let (mut i, n) = (position[axis], self.shape[axis] as i64);
            while !(0..n).contains(&i) {
                i = match rule(axis) {
                    Some(Rule::Periodic) => i - n * i.signum(),
                    _ if i < 0 => -1 - i,
                    _ => 2 * n - 1 - i,
                };
            }
            source * n + i
        });
        (0..D).filter_map(rule).fold(self.values[source as usize], |value, rule| match rule {
            Rule::Value(value) => value,
            Rule::Time => t,
            Rule::Periodic | Rule::Even => value,
            Rule::Odd => -value,
            Rule::Kernel => tilted(value, position, t),
        })
    }

    /// Checks every `stride`th point of what a kernel of this radius has seen.
    fn check(&self, seen: &Field<f64>, radius: usize, t: f64, stride: usize) -> Result<()> {
        for (point, seen) in points(self.shape).zip(seen.to_vec()?).step_by(stride) {
            let terms = (0..(2 * radius + 1).pow(D as u32)).map(|number| {
                let (offset, weight) = weighted_offset::<D>(number, radius);
                weight * self.at(from_fn(|axis| point[axis] as i64 + offset[axis] as i64), t)
            });
            assert_eq!(seen, terms.sum::<f64>(), "at {point:?}, radius {radius}, {:?}", self.rules);
        }
        Ok(())
    }
}

/// The grid in random blocks, or as the world would cut it.
fn cut<const D: usize>(world: &World, shape: [usize; D], random: &mut Random) -> Result<Grid<D>> {
    let (mut blocks, mut rest) = ([1; D], world.layout(1)?.shards().len());
    while let Some(factor) = (2..=rest).find(|&factor| rest.is_multiple_of(factor)) {
        blocks[random.below(D)] *= factor;
        rest /= factor;
    }
    if random.below(3) == 0 { world.grid(shape) } else { world.grid_in_blocks(shape, blocks) }
}

fn history<const D: usize>(world: &World, shape: [usize; D], random: &mut Random) -> Result<()>
where
    Grid<D>: Kernels,
{
    use Rule::*;
    println!("shape {shape:?}, state {}", random.0);
    let grid = cut(world, shape, random)?;
    let (mut u, mut v) = (Twin::new(&grid, 1)?, Twin::new(&grid, 2)?);
    let (mut seen, mut t, mut time) = ([grid.zeros()?, grid.zeros()?], world.scalar(3.0), 3.0);
    // Boundaries that are all constants or copies take a path of their own.
    let rules = &[Value(-7.0), Periodic, Even, Time, Odd, Kernel][..1 + random.below(6)];
    for (axis, side) in (0..D).flat_map(|axis| [(axis, 0), (axis, 1)]) {
        for twin in [&mut u, &mut v] {
            if random.below(5) > 0 {
                twin.set_rule(axis, side, rules[random.below(rules.len())], &t);
            }
        }
    }
    let (is_large, stride) = (grid.points() > 10_000, 1 + grid.points() / 10_000 * 2);
    for _ in 0..if is_large { 3 } else { 12 } {
        match random.below(8) {
            0 => {
                u.field.swap(&mut v.field);
                std::mem::swap(&mut u.values, &mut v.values);
            }
            1 => {
                let ranges = shape.map(|len| random.range(len));
                let more = &u.field + 1.0;
                grid.part(ranges.clone()).set(&mut u.field, more);
                let is_inside = |at: [usize; D]| (0..D).all(|a| ranges[a].contains(&at[a]));
                points(shape).zip(&mut u.values).for_each(|(at, u)| *u += f64::from(is_inside(at)));
            }
            2 => {
                t += 1.0;
                time += 1.0;
            }
            3 => u.set_rule(random.below(D), random.below(2), rules[random.below(rules.len())], &t),
            4 => {
                // From a field that is cut in another way.
                let from = Twin::new(&cut(world, shape, random)?, 3)?;
                let (axis, by, wraps) =
                    (random.below(D), random.below(25) as i64 - 12, random.below(2));
                [Field::shift, Field::roll][wraps](&mut u.field, &from.field, axis, by as isize);
                for (at, value) in points(shape).zip(&mut u.values) {
                    let (mut source, n) = (at.map(|i| i as i64), shape[axis] as i64);
                    if wraps == 1 || (0..n).contains(&(source[axis] - by)) {
                        source[axis] = (source[axis] - by).rem_euclid(n);
                        *value = from.at(source, time);
                    }
                }
            }
            5 => {
                // The last look of a loop is at values that the iteration before has written.
                let count = 1 + random.below(3);
                world.repeat(count as u64, || {
                    u.field += 1.0;
                    t += 1.0;
                    Grid::<D>::narrow(&mut seen[0], &u.field);
                })?;
                u.values.iter_mut().for_each(|value| *value += count as f64);
                time += count as f64;
                u.check(&seen[0], 1, time, stride)?;
            }
            6 => std::mem::swap(&mut u, &mut v),
            _ => {}
        }
        if random.below(3) > 0 {
            Grid::<D>::narrow(&mut seen[0], &u.field);
            u.check(&seen[0], 1, time, 1)?;
        } else {
            Grid::<D>::wide(&mut seen, &u.field, &v.field);
            u.check(&seen[0], 2, time, stride)?;
            v.check(&seen[1], 3, time, stride)?;
        }
    }
    Ok(())
}

/// One grid of each dimension. Most have shards that are empty, or thinner than the halo.
pub fn small_grids(world: &World, random: &mut Random) -> Result<()> {
    history::<1>(world, from_fn(|_| 1 + random.below(20)), random)?;
    history::<2>(world, from_fn(|_| 1 + random.below(9)), random)?;
    history::<3>(world, from_fn(|_| 1 + random.below(6)), random)
}

/// Shards large enough for their interior to run while the halos travel.
pub fn large_grid(world: &World, random: &mut Random) -> Result<()> {
    history::<2>(world, from_fn(|_| 470 + random.below(20)), random)
}

fn on_random_shards(devices: &[&str], worlds: u64, grids_each: usize) {
    for seed in 0..worlds {
        let (mut random, shards) = (Random(seed), [1, 2, 3, 4, 6, 8, 12][seed as usize % 7]);
        let list: Vec<_> = (0..shards).map(|_| devices[random.below(devices.len())]).collect();
        let weights = (0..shards).map(|n| random.below(4) as u32 + u32::from(n == shards / 2));
        let builder = on(&list.join(",")).split(weights.collect::<Vec<_>>());
        let builder = if seed % 2 == 0 { on(&list.join(",")) } else { builder }.fuse(seed % 5 != 4);
        println!("{builder:?}");
        let world = builder.build().unwrap();
        (0..grids_each).try_for_each(|_| small_grids(&world, &mut random)).unwrap();
        if (2..=3).contains(&shards) {
            large_grid(&world, &mut random).unwrap();
        }
    }
}

#[test]
fn halos_hold_what_the_rules_say() {
    on_random_shards(&["cpu"], 21, 6);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn halos_hold_what_the_rules_say_on_a_gpu() {
    on_random_shards(&["gpu0"], 3, 2);
    on_random_shards(&["gpu0", "cpu", "gpu0"], 4, 1);
}

#[test]
fn interiors_and_faces_are_the_boxes_that_they_name() -> Result<()> {
    let grid = on("cpu,cpu,cpu,cpu").build()?.grid([3, 4])?;
    let mut u = grid.zeros::<f64>()?;
    grid.interior(1).set(&mut u, 5.0);
    grid.interior(2).set(&mut u, 9.0);
    grid.face(0, Side::Lower).set(&mut u, 1.0);
    grid.face(1, Side::Upper).set(&mut u, 2.0);
    assert_eq!(u.to_vec()?, [1, 1, 1, 2, 0, 5, 5, 2, 0, 0, 0, 2].map(f64::from));
    let mut most = grid.world().scalar(0.0);
    grid.face(0, Side::Upper).launch(Largest, &mut most, &u);
    assert_eq!(most.get()?, 2.0);
    Ok(())
}

#[test]
fn a_move_that_makes_no_sense_is_an_error() -> Result<()> {
    let moved = |shape, axis, by| {
        let world = on("cpu,cpu").build()?;
        let from = world.grid([1, 3])?.field(|[_, j]| j as u32 + 1)?;
        let mut to = world.grid(shape)?.zeros()?;
        to.roll(&from, axis, by);
        to.shift(&from, axis, by);
        to.to_vec()
    };
    // −2^63 is 1 modulo 3.
    assert_eq!(moved([1, 3], 1, isize::MIN)?, [3, 1, 2]);
    crate::assert_fails(moved([1, 3], 2, 1), "has no axis 2");
    crate::assert_fails(moved([3, 1], 0, 1), "has shape [1, 3], but");
    Ok(())
}
