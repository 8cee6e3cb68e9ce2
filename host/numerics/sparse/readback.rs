//! Reads a matrix's entries back from its shards.

use std::ops::Range;
use std::panic::Location;

use bytemuck::Pod;
use kernweave_device::Float;

use super::Matrix;
use super::format::{Arrays, is_padding};
use crate::backend::device::{Buffer, Device};
use crate::error::Result;

impl<T: Float> Matrix<T> {
    /// Shows `visit` the row, column and value of each entry in this rank's rows, in ascending
    /// order and counted from 0. All ranks call it together.
    #[track_caller]
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, T)) -> Result<()> {
        let (runtime, scheme) = (&self.layout().runtime, self.format().scheme::<T>());
        runtime.settle(self.call("reading a matrix", Location::caller()))?;
        let shards = self.stored.frames.iter().zip(&self.stored.store.parts);
        for ((frame, part), device) in shards.zip(&runtime.machine().devices) {
            for piece in &frame.pattern.pieces {
                let places = scheme.places(frame, piece);
                let arrays = Arrays {
                    long_rows: Vec::new(),
                    values: read(&**device, &part.values, places.values)?,
                    columns: read(&**device, &part.columns, places.columns)?,
                    starts: read(&**device, &part.starts, places.starts)?,
                };
                scheme.walk(frame, piece, &arrays, &mut |row, column, value| {
                    if !is_padding(value) {
                        visit(row as usize, column as usize, value);
                    }
                });
            }
        }
        Ok(())
    }
}

fn read<V: Pod>(
    device: &dyn Device,
    buffer: &Buffer,
    places: Vec<Range<u64>>,
) -> Result<Vec<(u64, Vec<V>)>> {
    let read = |Range { start, end }| {
        let (mut run, size) = (vec![V::zeroed(); (end - start) as usize], size_of::<V>() as u64);
        assert!(end * size <= buffer.bytes() as u64);
        if !run.is_empty() {
            let bytes = bytemuck::cast_slice_mut(&mut run);
            // SAFETY: the run lies within the buffer.
            unsafe { device.download(buffer.address() + start * size, bytes)? };
        }
        Ok((start, run))
    };
    places.into_iter().map(read).collect()
}
