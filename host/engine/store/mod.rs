//! Where data lives: the shards of a job, the ways to cut an index space over them, and the memory
//! of fields, scalars and maps. Nothing here runs a statement.

mod arena;
mod binding;
mod cells;
mod cuboid;
mod derived;
mod digest;
mod element;
mod field;
mod gates;
mod ledger;
mod long_rows;
mod machine;
mod map;
mod meetings;
mod partition;
mod pieces;
mod recut;
mod route;
mod shares;
mod ways;

use std::cell::Cell;

pub(crate) use cells::{Cells, Slot};
pub(crate) use cuboid::Cuboid;
pub use digest::Digest;
pub(crate) use element::{Element, Numeral};
pub(crate) use field::{
    FieldCell, Filled, MOST_POINTS, OVER_COMPONENTS, Part, State, Storage, Tenure,
};
pub(crate) use gates::Gates;
pub(crate) use ledger::{Need, Reservation};
pub(crate) use long_rows::{LongRow, LongRows};
pub(crate) use machine::{Choice, Machine};
pub(crate) use map::{MapPart, MapStore, Order, bits_for};
pub(crate) use partition::{Partition, axes_of, cut_by_weights, least_surface};
pub(crate) use route::{Message, Route};
pub(crate) use shares::Shares;
#[cfg(feature = "cli")]
pub(crate) use ways::Pair;
pub use ways::Transport;
pub(crate) use ways::Way;

thread_local! {
    static NEXT_ID: Cell<u64> = const { Cell::new(1) };
}

/// A number that nothing else on this thread has, and that is larger than all before it.
pub(crate) fn fresh_id() -> u64 {
    NEXT_ID.replace(NEXT_ID.get() + 1)
}
