//! Searches a field on all ranks for points that fail a test, and says what it has found.

use bytemuck::pod_read_unaligned as read;
use serde::{Deserialize, Serialize};

use crate::backend::comm::Call;
use crate::engine::store::{Cuboid, Digest, Element, FieldCell, Machine, Numeral};
use crate::error::Result;

/// The points that failed.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub points: u64,
    /// The first of them in C order.
    pub index: Vec<i64>,
    /// Its value, and the one that it should have.
    pub values: [String; 2],
    /// The device that holds it.
    pub place: String,
}

impl Finding {
    /// The first point as a program would index it.
    pub fn point_of(&self, field: &FieldCell) -> String {
        match &*field.name.borrow() {
            Some(name) => format!("{name}{:?}", self.index),
            None => format!("point {:?} of {}", self.index, field.label()),
        }
    }

    /// How many of `all` points failed, before a verb in the singular and the plural.
    pub fn share(&self, all: u64, [one, many]: [&str; 2]) -> String {
        format!("{} of {all} points {}", self.points, if self.points == 1 { one } else { many })
    }
}

/// When two values count as the same. All NaNs do.
#[derive(Clone, Copy)]
pub(crate) enum Likeness {
    Bits,
    /// Floats may differ by `absolute` plus `relative` times the larger magnitude.
    Within {
        relative: f64,
        absolute: f64,
    },
}

impl Likeness {
    pub fn holds(self, element: Element, a: &[u8], b: &[u8]) -> bool {
        let are_alike = |(a, b): (f64, f64)| match self {
            _ if a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() => true,
            Self::Bits => false,
            Self::Within { relative, absolute } => {
                let gap = (a - b).abs();
                gap.is_finite() && gap <= absolute + relative * a.abs().max(b.abs())
            }
        };
        let both = |size| floats(size, a).zip(floats(size, b)).all(are_alike);
        a == b || element.float_size().is_some_and(both)
    }
}

/// The floats of this size in an element.
pub(super) fn floats(size: usize, value: &[u8]) -> impl Iterator<Item = f64> {
    value.chunks(size).map(move |one| if size == 4 { read::<f32>(one).into() } else { read(one) })
}

/// Numbers with all the digits that tell them from their neighbours, and anything else as bytes.
pub(super) fn show(element: Element, value: &[u8]) -> String {
    macro_rules! numbers {
        ($($numeral:ident: $($T:ty),*;)*) => {
            match element.number() {
                $($(Some((Numeral::$numeral, size)) if size == size_of::<$T>() => {
                    Vec::from_iter(value.chunks(size).map(|one| format!("{:?}", read::<$T>(one))))
                })*)*
                _ => return format!("the bytes {value:02x?}"),
            }
        };
    }
    let all = numbers!(Float: f32, f64; Signed: i8, i16, i32, i64; Unsigned: u8, u16, u32, u64;);
    if element.shape().is_empty() { all.concat() } else { format!("[{}]", all.join(", ")) }
}

/// A field's points within a box, whose queued work is done.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub machine: &'a Machine,
    pub field: &'a FieldCell,
    pub within: Cuboid,
}

impl Search<'_> {
    /// Gives this rank's values in C order. The box must lie in one shard.
    pub fn fetch(self, mut into: &mut [u8]) -> Result<()> {
        let Self { machine, field, within } = self;
        field.stored(machine)?.read(machine, &field.partition, &within, |_, bytes| {
            into.split_off_mut(..bytes.len()).expect("room for the box").copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Finds the values that differ from what `expected` gives for each piece. A collective call.
    pub fn unlike(
        self,
        call: Call,
        likeness: Likeness,
        mut expected: impl FnMut(Cuboid, &mut [u8]) -> Result<()>,
    ) -> Result<Option<Finding>> {
        let (element, mut room) = (self.field.element, Vec::<u128>::new());
        self.run(call, |piece, bytes, note| {
            room.resize(bytes.len().div_ceil(16), 0);
            let theirs = &mut bytemuck::cast_slice_mut(&mut room)[..bytes.len()];
            expected(piece, theirs)?;
            if bytes != theirs {
                let pairs = bytes.chunks(element.width.size).zip(theirs.chunks(element.width.size));
                let pairs = pairs.enumerate().filter(|(_, (a, b))| !likeness.holds(element, a, b));
                pairs.for_each(|(n, (a, b))| note(n, [a, b]));
            }
            Ok(())
        })
    }

    /// Finds the floats for which `is_bad` holds. A collective call.
    pub fn floats(self, call: Call, is_bad: fn(f64) -> bool) -> Result<Option<Finding>> {
        let element = self.field.element;
        let Some(size) = element.float_size() else { return Ok(None) };
        self.run(call, |_, bytes, note| {
            let values = bytes.chunks(element.width.size).enumerate();
            let bad = values.filter(|(_, value)| floats(size, value).any(is_bad));
            bad.for_each(|(n, value)| note(n, [value; 2]));
            Ok(())
        })
    }

    /// `judge` notes each point of a piece that fails, by its number there.
    fn run(
        self,
        call: Call,
        mut judge: impl FnMut(Cuboid, &[u8], &mut dyn FnMut(usize, [&[u8]; 2])) -> Result<()>,
    ) -> Result<Option<Finding>> {
        let Self { machine, field, within } = self;
        let (mut first, mut points) = (None::<Finding>, 0);
        let searched =
            field.stored(machine)?.read(machine, &field.partition, &within, |piece, bytes| {
                let before = points;
                judge(piece, bytes, &mut |n, values| {
                    if points == before {
                        let found = self.finding(piece, n as i64, values);
                        first = first
                            .take()
                            .into_iter()
                            .chain([found])
                            .min_by_key(|it| it.index.clone());
                    }
                    points += 1;
                })
            });
        machine.comm.agree(call, searched)?;
        let mut all = [Digest(points)];
        machine.comm.all_reduce(call, &mut all)?;
        let [Digest(points @ 1..)] = all else { return Ok(None) };
        let firsts = machine.comm.all_gather(call, &first)?.into_iter().flatten();
        Ok(firsts.min_by_key(|it| it.index.clone()).map(|first| Finding { points, ..first }))
    }

    fn finding(self, piece: Cuboid, n: i64, values: [&[u8]; 2]) -> Finding {
        let (partition, [_, rows, row]) = (&self.field.partition, piece.extents());
        let offset = [n / row / rows, n / row % rows, n % row];
        let block = [0, 1, 2].map(|axis| partition.block_at(axis, piece.lo[axis]));
        let shard = &self.machine.shards[partition.owner(block)];
        let device = &shard.identity.name;
        Finding {
            points: 1,
            index: partition.axes().iter().map(|&axis| piece.lo[axis] + offset[axis]).collect(),
            values: values.map(|value| show(self.field.element, value)),
            place: match self.machine.comm.rank_in_job() {
                Some(rank) => format!("{device} of rank {rank}"),
                None => device.clone(),
            },
        }
    }
}
