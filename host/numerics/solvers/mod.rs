//! Krylov methods and preconditioners, written in public statements.

mod bicgstab;
mod block_jacobi;
mod cg;
mod chebyshev;
mod cycle;
mod gmres;
mod gram_schmidt;
mod jacobi;
mod observers;
mod operator;
mod refusal;
mod report;
mod restarts;
mod richardson;
mod scales;
mod scaling;
mod scratch;
mod solver;
mod walls;

pub use bicgstab::BiCgStab;
pub use block_jacobi::BlockJacobi;
pub use cg::Cg;
pub use chebyshev::Chebyshev;
pub use cycle::{Cycle, Method};
pub use gmres::Gmres;
pub use jacobi::Jacobi;
pub use operator::Operator;
#[cfg(feature = "guest")]
pub(crate) use refusal::first_not_finite;
pub use report::{Attempt, Report, Status};
pub use richardson::Richardson;
pub use scales::RowScales;
pub(crate) use scales::ScaleRange;
pub use solver::Solver;
#[cfg(feature = "capi")]
pub(crate) use solver::check_tolerances;
