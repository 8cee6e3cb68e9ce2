//! What the engine stands on: devices, ranks and the file system.

pub(crate) mod comm;
pub(crate) mod device;
pub(crate) mod disk;
