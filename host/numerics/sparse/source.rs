//! Where the rows of a matrix come from, before they get a storage format and a device.

use std::ops::Range;

/// The visitor of a row that is named: its index, columns and values.
pub(crate) type VisitFilled<'a> = dyn FnMut(u64, &[u64], &[f64]) + 'a;

/// Rows that can be visited any number of times, from several threads, in any pieces.
pub(crate) trait RowSource: Sync {
    /// Shows `visit` the columns and values of each of `rows` in order, empty ones too. Columns
    /// are global and strictly ascending.
    ///
    /// # Panics
    /// If the source does not have all of `rows`.
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64]));

    /// The same for the rows that have entries. A source of mostly empty rows skips the others at
    /// no cost.
    fn for_each_filled_row(&self, rows: Range<u64>, visit: &mut VisitFilled) {
        let mut row = rows.start;
        self.for_each_row(rows, &mut |columns, values| {
            if !columns.is_empty() {
                visit(row, columns, values);
            }
            row += 1;
        });
    }
}

/// The rows as pairs of a column and a value.
#[cfg(test)]
pub(crate) fn collect_rows(source: &dyn RowSource, rows: Range<u64>) -> Vec<Vec<(u64, f64)>> {
    let mut all = Vec::new();
    source.for_each_row(rows, &mut |columns, values| {
        all.push(columns.iter().copied().zip(values.iter().copied()).collect());
    });
    all
}
