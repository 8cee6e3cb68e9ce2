//! Fields, scalars, expressions, launches and loops: what records a statement.

mod array;
mod bind;
mod boundary;
mod expr;
mod launch;
mod layout;
mod loops;
mod runtime;
mod scalar;
mod settings;
mod staggered;
mod table;
mod unwritten;
mod variables;
mod world;

pub use array::Field;
pub(crate) use bind::{Bind, Binds, Bound, Signature, Within};
pub use boundary::{Boundary, Side};
pub use expr::{Expr, dot, max, min, norm, sum};
pub use launch::launch;
pub(crate) use layout::no_such_axis;
pub use layout::{Grid, Layout, Part, Shard};
pub(crate) use loops::Outcome;
pub(crate) use loops::fail_if;
pub use loops::{Ending, stop_if, when};
pub(crate) use runtime::Runtime;
pub use scalar::Scalar;
pub use settings::Builder;
pub use table::Table;
pub use world::World;
