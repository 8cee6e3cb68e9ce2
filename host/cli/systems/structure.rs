//! What a matrix looks like: its norms, bands, diagonal and symmetry.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::symmetry::{Asymmetry, ROUNDING, entry};
use crate::backend::comm::note_progress;
use crate::numerics::sparse::source::RowSource;

/// Distinct diagonals are counted up to here.
pub(crate) const MAX_DIAGONALS: usize = 1024;

/// The facts that `kernweave info` shows. Stored zeros count as entries.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Structure {
    pub(crate) rows: u64,
    pub(crate) cols: u64,
    pub(crate) entries: u64,
    pub(crate) sum: f64,
    pub(crate) frobenius: f64,
    /// How far the entries reach below the diagonal.
    pub(crate) lower_bandwidth: u64,
    pub(crate) upper_bandwidth: u64,
    /// The places on the diagonal that hold a zero or nothing.
    pub(crate) diagonal_zeros: u64,
    pub(crate) longest_row: u64,
    /// The diagonals that hold entries, or `None` for more than [`MAX_DIAGONALS`].
    pub(crate) diagonals: Option<usize>,
    /// The first entry of a square matrix that differs from its mirror image.
    pub(crate) asymmetry: Option<Asymmetry>,
}

impl Structure {
    /// Surveys all rows of a matrix. The result does not depend on the number of threads.
    pub(crate) fn of(source: &dyn RowSource, rows: u64, cols: u64) -> Self {
        let survey = |piece| {
            note_progress();
            let mut survey = Survey::default();
            source.for_each_filled_row(piece, &mut |i, js, values| survey.add(i, js, values));
            survey
        };
        let surveys: Vec<Survey> = pieces(0..rows).map(survey).collect();
        let all = surveys.into_iter().fold(Survey::default(), Survey::merge);
        let asymmetry = || Asymmetry::first(source, 0..rows, ROUNDING, |i, j| entry(source, j, i));
        Self {
            rows,
            cols,
            entries: all.entries,
            sum: all.sums.sum(),
            frobenius: all.sums.norm(),
            lower_bandwidth: all.lower,
            upper_bandwidth: all.upper,
            diagonal_zeros: rows.min(cols) - all.on_diagonal,
            longest_row: all.longest,
            diagonals: Some(all.offsets.len()).filter(|&count| count <= MAX_DIAGONALS),
            asymmetry: (rows == cols).then(asymmetry).flatten(),
        }
    }

    /// Whether the matrix equals its transpose, up to rounding.
    pub(crate) fn is_symmetric(&self) -> bool {
        self.rows == self.cols && self.asymmetry.is_none()
    }
}

/// Cuts rows into pieces for threads, at places that depend on the rows alone.
pub(super) fn pieces(rows: Range<u64>) -> impl IndexedParallelIterator<Item = Range<u64>> {
    let len = rows.end - rows.start;
    let step = len.div_ceil(256).max(1024);
    (0..len.div_ceil(step) as usize).into_par_iter().map(move |piece| {
        let start = rows.start + piece as u64 * step;
        start..rows.end.min(start + step)
    })
}

/// What has been seen of some rows.
#[derive(Default)]
struct Survey {
    entries: u64,
    sums: Sums,
    lower: u64,
    upper: u64,
    /// Entries on the diagonal that are not zero.
    on_diagonal: u64,
    longest: u64,
    /// Column minus row; it stops growing once it is past the limit.
    offsets: FxHashSet<u64>,
}

impl Survey {
    fn add(&mut self, row: u64, columns: &[u64], values: &[f64]) {
        self.entries += columns.len() as u64;
        self.longest = self.longest.max(columns.len() as u64);
        for (&column, &value) in columns.iter().zip(values) {
            self.sums.add(value);
            self.lower = self.lower.max(row.saturating_sub(column));
            self.upper = self.upper.max(column.saturating_sub(row));
            self.on_diagonal += u64::from(column == row && value != 0.0);
            if self.offsets.len() <= MAX_DIAGONALS {
                self.offsets.insert(column.wrapping_sub(row));
            }
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.entries += other.entries;
        self.sums.merge(&other.sums);
        self.lower = self.lower.max(other.lower);
        self.upper = self.upper.max(other.upper);
        self.on_diagonal += other.on_diagonal;
        self.longest = self.longest.max(other.longest);
        if self.offsets.len() <= MAX_DIAGONALS {
            self.offsets.extend(other.offsets);
        }
        self
    }
}

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// Sums of values and of their squares that neither overflow nor underflow on the way. As in
/// Blue's norm, small, middling and large values are kept apart, each at a scale of their own.
#[derive(Default)]
struct Sums {
    values: [Compensated; 3],
    squares: [Compensated; 3],
}

impl Sums {
    const SCALES: [f64; 3] = [power_of_two(600), 1.0, power_of_two(-600)];

    fn add(&mut self, value: f64) {
        let size = value.abs();
        let class = usize::from(size > power_of_two(-400)) + usize::from(size > power_of_two(400));
        let scaled = value * Self::SCALES[class];
        self.values[class].add(scaled);
        self.squares[class].add(scaled * scaled);
    }

    fn merge(&mut self, other: &Self) {
        let mine = self.values.iter_mut().chain(&mut self.squares);
        for (mine, theirs) in mine.zip(other.values.iter().chain(&other.squares)) {
            mine.add(theirs.sum);
            mine.add(theirs.lost);
        }
    }

    fn sum(&self) -> f64 {
        self.values.iter().zip(Self::SCALES).map(|(sum, scale)| sum.total() / scale).sum()
    }

    fn norm(&self) -> f64 {
        let norms = self.squares.iter().zip(Self::SCALES);
        norms.map(|(sum, scale)| sum.total().sqrt() / scale).fold(0.0, f64::hypot)
    }
}

/// A sum, and what rounding has taken from it (Knuth's two-sum).
#[derive(Default)]
struct Compensated {
    sum: f64,
    lost: f64,
}

impl Compensated {
    fn add(&mut self, term: f64) {
        let sum = self.sum + term;
        let added = sum - self.sum;
        self.lost += (self.sum - (sum - added)) + (term - added);
        self.sum = sum;
    }

    fn total(&self) -> f64 {
        self.sum + self.lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::systems::builtin::Builtin;
    use crate::numerics::sparse::triplets::LocalRows;

    fn survey(rows: u64, cols: u64, entries: &[(u64, u64, f64)]) -> Structure {
        let mut builder = LocalRows::builder(0..rows);
        entries.iter().for_each(|&(row, column, value)| builder.push(row, column, value));
        Structure::of(&builder.finish().unwrap(), rows, cols)
    }

    #[test]
    fn the_laplacian_has_its_known_structure() {
        let expected = Structure {
            rows: 8000,
            cols: 8000,
            entries: 53_600,
            sum: 2400.0,
            frobenius: f64::sqrt(36.0 * 8000.0 + 45_600.0),
            lower_bandwidth: 400,
            upper_bandwidth: 400,
            diagonal_zeros: 0,
            longest_row: 7,
            diagonals: Some(7),
            asymmetry: None,
        };
        assert_eq!(Structure::of(&Builtin::Poisson(20), 8000, 8000), expected);
    }

    #[test]
    fn a_wide_matrix_is_not_symmetric_and_counts_stored_and_missing_zeros() {
        let found = survey(3, 9, &[(0, 0, 1.0), (1, 1, 0.0), (1, 8, 2.0), (2, 0, 2.0)]);
        assert_eq!((found.lower_bandwidth, found.upper_bandwidth), (2, 7));
        assert_eq!((found.diagonal_zeros, found.diagonals, found.frobenius), (2, Some(3), 3.0));
        assert!(!found.is_symmetric());
    }

    #[test]
    fn the_first_asymmetry_beyond_rounding_is_named() {
        let entries = [(0, 1, 0.3), (1, 0, 0.1 + 0.2), (0, 2, 0.0), (4000, 7, 2.0), (9000, 1, 5.0)];
        assert!(survey(10_000, 10_000, &entries[..3]).is_symmetric());
        let found = survey(10_000, 10_000, &entries).asymmetry.unwrap();
        assert_eq!(found.to_string(), "entry (4001, 8) is 2.0, but (8, 4001) is 0.0");
    }

    #[test]
    fn sums_survive_any_scale_and_cancellation() {
        for scale in [power_of_two(1000), power_of_two(-1000), 5e-324] {
            let found = survey(2, 2, &[(0, 0, 3.0 * scale), (1, 1, -4.0 * scale)]);
            assert_eq!((found.sum, found.frobenius), (-scale, 5.0 * scale));
        }
        assert_eq!(survey(1, 3, &[(0, 0, 1e308), (0, 1, 1e308), (0, 2, -1e308)]).sum, 1e308);
        assert_eq!(survey(1, 3, &[(0, 0, 1e30), (0, 1, 1.0), (0, 2, -1e30)]).sum, 1.0);
    }

    #[test]
    fn diagonals_are_counted_up_to_the_limit() {
        let column: Vec<_> = (0..=MAX_DIAGONALS as u64).map(|k| (5 * k, 0, 1.0)).collect();
        assert_eq!(survey(9000, 1, &column[1..]).diagonals, Some(MAX_DIAGONALS));
        assert_eq!(survey(9000, 1, &column).diagonals, None);
    }
}
