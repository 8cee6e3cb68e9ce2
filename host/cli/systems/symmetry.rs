//! Compares the entries of a matrix with their mirror images, which other ranks may hold.

use std::fmt;
use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::structure::pieces;
use crate::api::field::Layout;
use crate::backend::comm::Call;
use crate::error::Result;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::triplets::LocalRows;

/// Mirror images may differ by this much of the largest entry in the row, because assembling a
/// symmetric matrix rounds its two halves differently.
pub(super) const ROUNDING: f64 = 1e-12;

/// The same for a matrix that was assembled in f32, or printed with six digits.
const SHORT_ROUNDING: f64 = 1e-5;

/// How a matrix compares with its transpose, with the first entry that shows it.
pub(crate) enum Likeness {
    Symmetric,
    /// Symmetric to the digits of f32, but not to those of f64.
    Nearly(Asymmetry),
    Nonsymmetric(Asymmetry),
}

impl Likeness {
    /// All ranks call it together, each with its own rows, and get the same answer.
    pub(crate) fn of(layout: &Layout, call: Call, source: &dyn RowSource) -> Result<Self> {
        let machine = layout.runtime.machine();
        let own = layout.own_rows();
        let arrived = mirrors_from_other_ranks(layout, call, source)?;
        let mirror =
            |i, j| if own.contains(&j) { entry(source, j, i) } else { entry(&arrived, i, j) };
        let first_beyond = |tolerance| -> Result<Option<Asymmetry>> {
            let search = || Asymmetry::first(source, own.clone(), tolerance, mirror);
            let all = machine.comm.all_gather(call, &machine.cpu.pool().install(search))?;
            Ok(all.into_iter().flatten().next())
        };
        let Some(slight) = first_beyond(ROUNDING)? else { return Ok(Self::Symmetric) };
        Ok(first_beyond(SHORT_ROUNDING)?.map_or(Self::Nearly(slight), Self::Nonsymmetric))
    }
}

/// This rank's rows of the transpose, in the columns of other ranks.
fn mirrors_from_other_ranks(
    layout: &Layout,
    call: Call,
    source: &dyn RowSource,
) -> Result<LocalRows> {
    let machine = layout.runtime.machine();
    let own = layout.own_rows();
    let mut to_each = vec![Vec::new(); machine.comm.size()];
    if machine.comm.size() > 1 {
        source.for_each_filled_row(own.clone(), &mut |row, columns, values| {
            for (&column, value) in columns.iter().zip(values) {
                if !own.contains(&column) {
                    let shard = layout.partition.shard_at(column);
                    to_each[machine.shards[shard].rank].extend([column, row, value.to_bits()]);
                }
            }
        });
    }
    let mut builder = LocalRows::builder(own);
    for words in machine.comm.all_to_all(call, to_each)? {
        for &[row, column, bits] in words.as_chunks().0 {
            builder.push(row, column, f64::from_bits(bits));
        }
    }
    machine.comm.agree(call, machine.cpu.pool().install(|| builder.finish()))
}

/// An entry that differs from its mirror image. It is displayed counting from 1, as files do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asymmetry {
    row: u64,
    column: u64,
    value: f64,
    mirror: f64,
}

impl Asymmetry {
    /// The first among the stored entries of `rows` that differs by more than `tolerance` times the
    /// largest of its row. `mirror(i, j)` is the entry (j, i).
    pub(super) fn first(
        source: &dyn RowSource,
        rows: Range<u64>,
        tolerance: f64,
        mirror: impl Fn(u64, u64) -> f64 + Sync,
    ) -> Option<Self> {
        let first_in_row = |row, columns: &[u64], values: &[f64]| {
            let allowed = tolerance * values.iter().fold(0.0, |largest, v| v.abs().max(largest));
            let off_diagonal = columns.iter().zip(values).filter(|&(&column, _)| column != row);
            off_diagonal
                .map(|(&column, &value)| Self { row, column, value, mirror: mirror(row, column) })
                .find(|entry| (entry.value - entry.mirror).abs() > allowed)
        };
        pieces(rows).find_map_first(|piece| {
            let mut first = None;
            source.for_each_filled_row(piece, &mut |row, columns, values| {
                first = first.or_else(|| first_in_row(row, columns, values));
            });
            first
        })
    }
}

impl fmt::Display for Asymmetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [i, j] = [self.row + 1, self.column + 1];
        write!(f, "entry ({i}, {j}) is {:?}, but ({j}, {i}) is {:?}", self.value, self.mirror)
    }
}

/// One entry, which is 0 unless it is stored.
pub(super) fn entry(source: &dyn RowSource, row: u64, column: u64) -> f64 {
    let mut entry = 0.0;
    source.for_each_filled_row(row..row + 1, &mut |_, columns, values| {
        entry = columns.binary_search(&column).map_or(0.0, |at| values[at]);
    });
    entry
}
