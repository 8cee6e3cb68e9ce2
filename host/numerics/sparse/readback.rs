//! Reads a matrix's entries back from its shards.

use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;
use kernweave_device::Float;
use rayon::prelude::*;

use super::Matrix;
use super::format::{Arrays, Places, Slot, is_padding};
use super::survey::Piece;
use crate::backend::comm::{Call, note_progress};
use crate::backend::device::Buffer;
use crate::error::Result;

/// The entries of some rows of a shard.
pub(super) struct Fetched<'a, T> {
    /// The shard's number on this rank.
    pub local: usize,
    pub piece: &'a Piece,
    /// Where their values lie.
    pub slots: Vec<Range<u64>>,
    /// Row by row, in ascending order.
    pub entries: Vec<Slot<T>>,
}

impl<T: Float> Matrix<T> {
    /// Shows `visit` the row, column and value of each entry in this rank's rows, in ascending
    /// order and counted from 0. All ranks call it together.
    #[track_caller]
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, T)) -> Result<()> {
        let call = self.call("reading a matrix", Location::caller());
        self.for_each_piece(
            call,
            |fetched| fetched.entries,
            |entries| {
                entries.iter().for_each(|at| visit(at.row as usize, at.column as usize, at.value));
            },
        )
    }

    /// Has the threads `work` on a few pieces each, and shows `visit` the results in order. All ranks
    /// call it together.
    pub(super) fn for_each_piece<R: Send>(
        &self,
        call: Call,
        work: impl Fn(Fetched<T>) -> R + Sync,
        mut visit: impl FnMut(R),
    ) -> Result<()> {
        let (storage, scheme) = (self.values.settled(call)?, self.format().scheme::<T>());
        let pool = self.layout().runtime.machine().cpu.pool();
        let shards = self.structure.frames.iter().zip(&self.structure.store.parts);
        for (local, ((frame, part), values)) in shards.zip(&storage.parts).enumerate() {
            for wave in frame.pattern.pieces.chunks(2 * pool.current_num_threads()) {
                let fetch = |piece| {
                    let Places { values: slots, columns, starts } = scheme.places(frame, piece);
                    let arrays = Arrays {
                        long_rows: Vec::new(),
                        values: read(values.buffer.as_ref(), &slots)?,
                        columns: read(Some(&part.links), &columns)?,
                        starts: read(Some(&part.starts), &starts)?,
                    };
                    Ok((piece, slots, arrays))
                };
                let wave = wave.iter().map(fetch).collect::<Result<Vec<_>>>()?;
                let results = wave.into_par_iter().map(|(piece, slots, arrays)| {
                    let mut entries = Vec::new();
                    scheme.walk(frame, piece, &arrays, &mut |slot| {
                        entries.extend((!is_padding(slot.value)).then_some(slot));
                    });
                    work(Fetched { local, piece, slots, entries })
                });
                pool.install(|| results.collect::<Vec<_>>()).into_iter().for_each(&mut visit);
                note_progress();
            }
        }
        Ok(())
    }
}

/// A shard without values has no buffer for them.
fn read<V: Pod>(buffer: Option<&Buffer>, places: &[Range<u64>]) -> Result<Vec<(u64, Vec<V>)>> {
    let run =
        |place: &Range<u64>| buffer.map_or(Ok(Vec::new()), |buffer| buffer.read(place.clone()));
    places.iter().map(|place| Ok((place.start, run(place)?))).collect()
}

/// A rank's rows of a matrix as compressed sparse rows, counted from 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Csr<T> {
    /// Where each row starts in the other two, and then their length.
    pub starts: Vec<usize>,
    /// The global column of each entry, ascending within a row.
    pub columns: Vec<usize>,
    /// The value of each entry.
    pub values: Vec<T>,
}

impl<T: Float> Matrix<T> {
    /// [This rank's rows](crate::Layout::own_range). All ranks call it together.
    #[track_caller]
    pub fn to_csr(&self) -> Result<Csr<T>> {
        let own = self.layout().own_range();
        let (mut starts, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        self.for_each_entry(|row, column, value| {
            starts.resize(row - own.start + 1, columns.len());
            columns.push(column);
            values.push(value);
        })?;
        starts.resize(own.len() + 1, columns.len());
        Ok(Csr { starts, columns, values })
    }
}
