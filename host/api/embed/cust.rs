//! The buffers and streams of the `cust` crate.

use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};
use cust::stream::Stream;

use super::Borrowed;
use crate::{Result, World};

impl<'a, T: DeviceCopy> From<&'a mut DeviceSlice<T>> for Borrowed<'a, T> {
    fn from(values: &'a mut DeviceSlice<T>) -> Self {
        // SAFETY: the borrow outlasts any scope that takes it.
        unsafe { Self::from_raw(values.as_device_ptr().as_mut_ptr(), values.len()) }
    }
}

impl<'a, T: DeviceCopy> From<&'a mut DeviceBuffer<T>> for Borrowed<'a, T> {
    fn from(values: &'a mut DeviceBuffer<T>) -> Self {
        (&mut **values).into()
    }
}

impl World {
    /// [`wait_for_raw_stream`](Self::wait_for_raw_stream) for a stream of `cust`.
    #[track_caller]
    pub fn wait_for_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream lives as long as its borrow.
        unsafe { self.wait_for_raw_stream(stream.as_inner().cast()) }
    }
}
