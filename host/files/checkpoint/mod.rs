//! Checkpoints: `.npz` files of named arrays and scalars, written and read on any cut.
//!
//! To write, each process makes the same [`Outline`] and tallies the values that it puts in their
//! places. The tallies of all give the headers.
//!
//! To read, each process opens a [`Checkpoint`] and reads its regions. The values may be used once
//! `verify` has accepted the tallies of all processes.

mod archive;
mod member;
mod read;
mod tally;
#[cfg(test)]
mod tests;
mod write;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

pub(crate) use self::read::Checkpoint;
pub(crate) use self::tally::Tally;
pub(crate) use self::write::Outline;
use super::item::{Dtype, Item, Numeric};

/// The format that is written. Each version that was ever written keeps a fixture in `tests/grids`.
const VERSION: i64 = 1;

/// The scalar that holds the version.
const VERSION_NAME: &str = "kernweave_format";

/// The most bytes of a scalar. One that is an array looks like a field in the file, so all members
/// up to this size are read when it is opened.
const MAX_SCALAR: usize = 1 << 16;

/// A scalar of a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    Float(f64),
    Integer(i64),
    Text(String),
    /// Any other, as it lies in memory.
    Item(Item, Vec<u8>),
}

impl Value {
    /// A single number is widened to `float64` or `int64` if that can hold it.
    pub(crate) fn of<T: Pod>(value: T) -> Self {
        let (item, bytes) = (Item::of::<T>(), bytemuck::bytes_of(&value));
        let widened = match item.is_number().then(|| item.dtype.decode(bytes, false)) {
            Some(Numeric::Float(value)) => Some(Self::Float(value)),
            Some(Numeric::Integer(value)) => value.try_into().ok().map(Self::Integer),
            None => None,
        };
        widened.unwrap_or_else(|| Self::Item(item, bytes.into()))
    }
}

/// The name, type and shape of an array of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Array {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
}

impl Array {
    /// With a `T` at each point of `grid`.
    pub(crate) fn of<T: Pod>(name: &str, grid: &[u64]) -> Self {
        let item = Item::of::<T>();
        Self { name: name.into(), dtype: item.dtype, shape: item.array_shape(grid) }
    }
}
