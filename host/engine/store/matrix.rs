//! The memory of a sparse matrix on this rank's shards.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use kernweave_device::abi::{Format, MAX_BANDS};

use super::{LongRows, Message, Partition, Reservation, Route};
use crate::backend::device::Buffer;

/// A shard's rows, in the terms of `Row`.
pub(crate) struct MatrixPart {
    pub format: Format,
    pub bands: Vec<u64>,
    pub values: Buffer,
    /// The values from one band to the next.
    pub stride: usize,
    pub starts: Buffer,
    pub columns: Buffer,
    pub long_rows: Option<LongRows>,
    pub ghosts: usize,
    /// The longest run of rows, by global number, that needs no ghost.
    pub interior: Range<i64>,
    /// The shard's own points that others need, in the order of its messages.
    pub exported: Buffer,
}

impl MatrixPart {
    /// Appends the words of a `Row` that follow its number.
    pub fn push_words(&self, rows: u64, with_ghosts: bool, words: &mut Vec<u64>) {
        let last = (rows + if with_ghosts { self.ghosts as u64 } else { 0 }).saturating_sub(1);
        words.extend([self.format as u64, self.bands.len() as u64, self.values.address()]);
        let starts = if self.starts.bytes() == 0 { 0 } else { self.starts.address() };
        words.extend([self.stride as u64, starts, self.columns.address(), rows, last]);
        words.extend(&self.bands);
        words.resize(words.len() + MAX_BANDS - self.bands.len(), 0);
    }
}

/// The element's size, and the field's place among a pass's gathers.
type RouteKey = (usize, usize);

pub(crate) struct MatrixStore {
    pub id: u64,
    /// The cuts of both its rows and its columns.
    pub partition: Rc<Partition>,
    /// One for each of this rank's shards.
    pub parts: Vec<MatrixPart>,
    /// The ghosts that this rank sends or receives.
    pub messages: Vec<Message>,
    /// Whether any shard of the job has ghosts.
    pub has_ghosts: bool,
    /// The bytes that one product reads of it, over the whole job.
    pub bytes: u64,
    /// The routes made so far.
    pub routes: RefCell<Vec<(RouteKey, Rc<Route>)>>,
    pub _reservation: Reservation,
}
