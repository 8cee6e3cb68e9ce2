//! The application's own data: its decomposition, its arrays, and other crates' types.

mod blocks;
mod borrowed;
#[cfg(feature = "cust")]
mod cust;
mod loan;
pub(crate) mod memory;
#[cfg(feature = "ndarray")]
mod ndarray;
mod ranges;
mod slices;

pub use borrowed::{Borrowed, Scope};
