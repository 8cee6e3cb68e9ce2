//! Owned memory on a device.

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
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's one owner.
        unsafe { self.device.free(self.space, self.address, self.bytes.max(1)) }
    }
}
