//! What a program calls to record a statement, and to reach its data and the other ranks.

pub(crate) mod embed;
pub(crate) mod field;
pub(crate) mod lines;
pub(crate) mod maps;
pub(crate) mod ranks;
pub(crate) mod raw;
