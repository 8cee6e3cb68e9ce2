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

use serde::{Deserialize, Serialize};

pub(crate) use self::read::Checkpoint;
pub(crate) use self::tally::Tally;
pub(crate) use self::write::Outline;
use super::array::{Dtype, Element};

/// The format that is written. Each version that was ever written keeps a fixture in `tests/grids`.
const VERSION: i64 = 1;

/// The scalar that holds the version.
const VERSION_NAME: &str = "kernweave_format";

/// A scalar of a checkpoint, stored as an array without axes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    Float(f64),
    Integer(i64),
    Text(String),
}

/// The name, type and shape of an array of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Array {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
}

impl Array {
    pub(crate) fn of<T: Element>(name: &str, shape: &[u64]) -> Self {
        Self { name: name.into(), dtype: T::DTYPE, shape: shape.into() }
    }
}
