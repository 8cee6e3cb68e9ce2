//! Owned memory on a device.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;

use super::{Device, Space};
use crate::error::Result;

/// An allocation that is freed, after the work that uses it, when dropped.
pub(crate) struct Buffer {
    device: Rc<dyn Device>,
    space: Space,
    address: u64,
    bytes: usize,
}

impl Buffer {
    pub fn zeros(device: &Rc<dyn Device>, space: Space, bytes: usize) -> Result<Self> {
        // Even an empty buffer has a real address, which an empty slice needs.
        let address = device.allocate(space, bytes.max(1))?;
        Ok(Self { device: device.clone(), space, address, bytes })
    }

    pub fn holding<T: Pod>(device: &Rc<dyn Device>, values: &[T]) -> Result<Self> {
        let buffer = Self::zeros(device, Space::Own, size_of_val(values))?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Writes `values` from the `first` element of their type on.
    pub fn write<T: Pod>(&self, first: usize, values: &[T]) -> Result<()> {
        let offset = first * size_of::<T>();
        assert!(offset + size_of_val(values) <= self.bytes);
        // SAFETY: the range is inside the allocation.
        unsafe { self.device.upload(self.address + offset as u64, bytemuck::cast_slice(values)) }
    }

    /// The same for values that come with their place, and may be none.
    pub fn write_run<T: Pod>(&self, (first, values): &(u64, Vec<T>)) -> Result<()> {
        if values.is_empty() { Ok(()) } else { self.write(*first as usize, values) }
    }

    /// Reads these elements.
    pub fn read<T: Pod>(&self, Range { start, end }: Range<u64>) -> Result<Vec<T>> {
        let (mut values, size) = (vec![T::zeroed(); (end - start) as usize], size_of::<T>() as u64);
        assert!(end * size <= self.bytes as u64);
        if !values.is_empty() {
            let bytes = bytemuck::cast_slice_mut(&mut values);
            // SAFETY: the range is inside the allocation.
            unsafe { self.device.download(self.address + start * size, bytes)? };
        }
        Ok(values)
    }

    pub fn read_all<T: Pod>(&self) -> Result<Vec<T>> {
        self.read(0..(self.bytes / size_of::<T>()) as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's one owner.
        unsafe { self.device.free(self.space, self.address, self.bytes.max(1)) }
    }
}
