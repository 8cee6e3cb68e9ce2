//! Two matrices of about 50 million entries without any band structure.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use crate::numerics::sparse::source::RowSource;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum General {
    /// The 27-point stencil on a cube, with the points shuffled within each [`WINDOW`].
    Mesh,
    /// A row has more than n entries with probability (3/n)^1.25, at columns spread over the whole.
    PowerLaw,
}

const EDGE: u64 = 124;
const WINDOW: u64 = 4096;
const LONGEST: f64 = 200_000.0;

/// A number between 0 and 1 that looks unrelated to those of all other arguments.
fn draw(a: u64, b: u64) -> f64 {
    let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(mix(a + 1) ^ b)) >> 11) as f64 / (1_u64 << 53) as f64
}

/// A shuffle of each whole window: three rounds of a Feistel network, run in either order.
fn shuffled(point: u64, rounds: [u64; 3]) -> u64 {
    let window = point / WINDOW;
    if window == EDGE.pow(3) / WINDOW {
        return point;
    }
    let round = |[a, b]: [u64; 2], round| [b, a ^ (draw(window, 64 * round + b) * 64.0) as u64];
    let [a, b] = rounds.into_iter().fold([point / 64 % 64, point % 64], round);
    window * WINDOW + 64 * b + a
}

impl General {
    pub fn rows(self) -> u64 {
        match self {
            Self::Mesh => EDGE.pow(3),
            Self::PowerLaw => 3_650_000,
        }
    }

    fn columns(self, row: u64, columns: &mut Vec<u64>) {
        match self {
            Self::Mesh => {
                let point = shuffled(row, [2, 1, 0]);
                let around = |at: u64| at.saturating_sub(1)..EDGE.min(at + 2);
                for i in around(point / EDGE / EDGE) {
                    for line in around(point / EDGE % EDGE).map(|j| (i * EDGE + j) * EDGE) {
                        columns.extend(around(point % EDGE).map(|k| shuffled(line + k, [0, 1, 2])));
                    }
                }
                columns.sort_unstable();
            }
            Self::PowerLaw => {
                let len = (3.0 * draw(row, u64::MAX).powf(-0.8)).min(LONGEST) as u64;
                let gap = self.rows() / len;
                columns.extend((0..len).map(|n| n * gap + (draw(row, n) * gap as f64) as u64));
            }
        }
    }
}

impl RowSource for General {
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64])) {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for row in rows {
            self.columns(row, &mut columns);
            values.extend(columns.iter().map(|&column| draw(column, row) - 0.5));
            visit(&columns, &values);
            columns.clear();
            values.clear();
        }
    }
}

/// Writes u64 rows, u64 entries, i32 row starts, i32 columns and f64 values.
pub(super) fn export(matrix: General, folder: &Path) -> Result<()> {
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    matrix.for_each_row(0..matrix.rows(), &mut |row, entries| {
        columns.extend(row.iter().map(|&column| column as i32));
        values.extend_from_slice(entries);
        starts.push(columns.len() as i32);
    });
    let counts = [matrix.rows(), values.len() as u64];
    let parts: [&[u8]; 4] = [
        bytemuck::cast_slice(&counts),
        bytemuck::cast_slice::<i32, _>(&starts),
        bytemuck::cast_slice(&columns),
        bytemuck::cast_slice(&values),
    ];
    let path = folder.join(["mesh.csr", "power-law.csr"][matrix as usize]);
    let written = File::create(&path)
        .and_then(|mut file| parts.iter().try_for_each(|part| file.write_all(part)));
    written.map_err(|cause| Error::Write { path, cause: cause.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_orders_of_the_shuffle_undo_each_other() {
        let points = 3 * WINDOW..4 * WINDOW;
        assert!(
            points.clone().all(|point| shuffled(shuffled(point, [0, 1, 2]), [2, 1, 0]) == point)
        );
        assert!(points.filter(|&point| shuffled(point, [0, 1, 2]) == point).count() < 100);
    }
}
