//! Pictures of a field. Only as many samples as there are pixels leave their ranks.

use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;

use crate::api::field::Field;
use crate::backend::comm::Call;
use crate::engine::store::Digest;
use crate::error::Result;
use crate::files::item::Item;
use crate::files::picture::{MAX_SAMPLES, Slice, write_line, write_slice};
use crate::files::refusal;

/// The most samples of a curve.
const MOST_ON_A_CURVE: u64 = 1 << 16;

impl<T: Pod> Field<T> {
    /// Draws the field, or its `plane` at a position along an axis. The queued work must be done.
    pub(super) fn draw(&self, call: Call, path: &Path, plane: Option<(usize, u64)>) -> Result<()> {
        if !Item::of::<T>().is_number() {
            let cause = format!(
                "a picture shows one number a point, not a `{}`; copy one into a field of its own",
                self.cell().element.name
            );
            return Err(refusal(path, cause));
        }
        if self.layout().points() == 0 {
            return Err(refusal(path, "the field has no points to show"));
        }
        let partition = &self.layout().partition;
        let mut shown = partition.whole().hi.map(|extent| 0..extent as u64);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut title = self.cell().name.borrow().clone().unwrap_or_else(|| stem.into());
        let mut axes = partition.axes().to_vec();
        if let Some((axis, at)) = plane {
            let mut index = [":"; 3].map(String::from);
            (shown[axis], index[axis]) = (at..at + 1, at.to_string());
            title += &format!("[{}]", index.join(", "));
            axes.remove(axis);
        }
        let most = if partition.dims == 1 { MOST_ON_A_CURVE } else { MAX_SAMPLES as u64 };
        let strides = shown.each_ref().map(|range| (range.end - range.start).div_ceil(most));
        let picks = [0, 1, 2].map(|axis| -> Vec<i64> {
            let Range { start, end } = shown[axis];
            let (len, count) = (end - start, (end - start).min(most));
            if partition.dims == 1 {
                return (start as i64..end as i64).step_by(strides[axis] as usize).collect();
            }
            // The cell under the middle of each pixel.
            let middle = |n| u128::from(2 * n + 1) * u128::from(len) / u128::from(2 * count);
            (0..count).map(|n| start as i64 + middle(n) as i64).collect()
        });
        let values = self.samples(call, &picks)?;
        let draw = || match axes[..] {
            [rows, cols] => {
                let samples = [rows, cols].map(|axis| picks[axis].len());
                let shape = [rows, cols].map(|axis| shown[axis].end);
                write_slice(path, &title, &Slice { values: &values, samples, shape })
            }
            _ => write_line(path, &title, &values, strides[2]),
        };
        self.runtime().machine().comm.on_first_rank(call, "writing", path, draw).map(drop)
    }

    /// The values at all combinations of these ascending positions, in C order.
    fn samples(&self, call: Call, picks: &[Vec<i64>; 3]) -> Result<Vec<f64>> {
        let (machine, partition) = (self.runtime().machine(), &self.layout().partition);
        let around = (0..3).fold(partition.whole(), |around, axis| {
            around.with(axis, picks[axis][0], picks[axis][picks[axis].len() - 1] + 1)
        });
        let [_, rows, row] = picks.each_ref().map(Vec::len);
        let dtype = Item::of::<T>().dtype;
        let mut samples = vec![0.0; picks[0].len() * rows * row];
        let read = self.stored()?.read(machine, partition, &around, |piece, bytes| {
            let (values, extents) = (bytemuck::cast_slice::<u8, T>(bytes), piece.extents());
            let inside = |axis: usize| {
                let before = |end: i64| picks[axis].partition_point(|&at| at < end);
                let numbers = before(piece.lo[axis])..before(piece.hi[axis]);
                numbers.map(move |n| (n, picks[axis][n] - piece.lo[axis]))
            };
            for ((a, i), (b, j)) in inside(0).flat_map(|a| inside(1).map(move |b| (a, b))) {
                for (c, k) in inside(2) {
                    let value = values[((i * extents[1] + j) * extents[2] + k) as usize];
                    let value = dtype.decode(bytemuck::bytes_of(&value), false);
                    samples[(a * rows + b) * row + c] = value.to_float();
                }
            }
            Ok(())
        });
        machine.comm.agree(call, read)?;
        // All ranks but a sample's owner hold bits that are 0, so adding them as integers gathers.
        machine.comm.all_reduce(call, bytemuck::cast_slice_mut::<f64, Digest>(&mut samples))?;
        Ok(samples)
    }
}
