//! A solver's preconditioner, and the C functions that choose it. Their comments become those of the
//! header.

use std::ffi::{c_char, c_int};
use std::rc::Rc;

use super::arguments::{agree, array, count, word};
use super::handles::SOLVERS;
use super::solver::{KwSolver, on, own_rows};
use super::system::{no_matrix, or_default};
use crate::numerics::amg::check_vectors;
use crate::{Amg, BlockJacobi, Chebyshev, Error, Field, Jacobi, Matrix, Operator, Result};

#[derive(Clone, Copy, Default)]
enum Kind {
    #[default]
    None,
    Jacobi,
    BlockJacobi(usize),
    Chebyshev(usize),
    Amg(usize),
}

impl Kind {
    fn named(name: &str, size: usize) -> Result<Self> {
        match name {
            "none" => Ok(Self::None),
            "jacobi" => Ok(Self::Jacobi),
            "block-jacobi" => Ok(Self::BlockJacobi(or_default(size, 4))),
            "chebyshev" => Ok(Self::Chebyshev(or_default(size, 4))),
            "amg" => Ok(Self::Amg(or_default(size, 1))),
            _ => Err(Error::Input(format!(
                "unknown preconditioner `{name}`; use none, jacobi, block-jacobi, chebyshev or amg"
            ))),
        }
    }
}

enum Made {
    /// One that is made anew for new values.
    Simple(Box<dyn Operator<f64>>),
    Amg {
        amg: Box<Amg<f64>>,
        is_outdated: bool,
    },
}

/// It is made by the first solve that needs it.
#[derive(Default)]
pub(super) struct Preconditioner {
    kind: Kind,
    /// AMG takes these before the `vectors`.
    coordinates: Option<Field<[f64; 3]>>,
    vectors: Vec<Field<f64>>,
    made: Option<Made>,
}

impl Preconditioner {
    pub fn forget(&mut self) {
        self.made = None;
    }

    /// The matrix gets new values.
    pub fn outdate(&mut self) {
        match &mut self.made {
            Some(Made::Amg { is_outdated, .. }) => *is_outdated = true,
            _ => self.forget(),
        }
    }

    pub fn of(&mut self, a: Option<&Rc<Matrix<f64>>>) -> Result<Option<&dyn Operator<f64>>> {
        if let Kind::None = self.kind {
            return Ok(None);
        }
        let a = a.ok_or_else(no_matrix)?;
        if let Some(Made::Amg { amg, is_outdated: is_outdated @ true }) = &mut self.made {
            match amg.update(a) {
                Ok(()) => *is_outdated = false,
                // The matrix may have lost its symmetry, for example.
                Err(Error::Input(_)) => self.forget(),
                Err(error) => return Err(error),
            }
        }
        if self.made.is_none() {
            self.made = self.make(a)?;
        }
        Ok(self.made.as_ref().map(|made| match made {
            Made::Simple(m) => &**m,
            Made::Amg { amg, .. } => &**amg as &dyn Operator<f64>,
        }))
    }

    fn make(&self, a: &Rc<Matrix<f64>>) -> Result<Option<Made>> {
        Ok(Some(match self.kind {
            Kind::None => return Ok(None),
            Kind::Jacobi => Made::Simple(Box::new(Jacobi::new(a)?)),
            Kind::BlockJacobi(size) => Made::Simple(Box::new(BlockJacobi::new(a, size)?)),
            Kind::Chebyshev(degree) => {
                let (diagonal, a) = (a.diagonal()?, a.clone());
                let apply = move |y: &mut Field<f64>, x: &Field<f64>| a.apply(y, x);
                Made::Simple(Box::new(Chebyshev::from_diagonal(apply, diagonal, degree)?))
            }
            Kind::Amg(block) => {
                let amg = match &self.coordinates {
                    Some(coordinates) => Amg::with_coordinates(a, coordinates)?,
                    None => Amg::with_vectors(a, block, &Vec::from_iter(&self.vectors))?,
                };
                Made::Amg { amg: Box::new(amg), is_outdated: false }
            }
        }))
    }
}

/// Chooses "none", "jacobi", "block-jacobi" with `size` rows a block, "chebyshev" of degree `size`,
/// or "amg" with `size` unknowns a node. A size of 0 stands for 4, and for "amg" for 1. The next
/// solve sets it up, and again after each new matrix. After kw_solver_set_values, "amg" keeps its
/// coarsening.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_solver_set_preconditioner(
    solver: *mut KwSolver,
    name: *const c_char,
    size: c_int,
) -> c_int {
    on(solver, |world, system| {
        // SAFETY: the header's contract.
        let named = |size| Kind::named(&unsafe { word(name) }, size);
        let kind = count("size", size.into()).and_then(named);
        system.m.kind = agree(world, "kw_solver_set_preconditioner", kind)?;
        (system.m.made, system.lender) = (None, None);
        Ok(())
    })
}

/// Gives "amg" the rigid motions of an elastic body. Each of this rank's `nodes` has `dims` adjacent
/// rows, and as many adjacent `coordinates`: 2 or 3.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_solver_set_coordinates(
    solver: *mut KwSolver,
    nodes: i64,
    dims: c_int,
    coordinates: *const f64,
) -> c_int {
    on(solver, |world, system| {
        let read = || {
            if !(2..=3).contains(&dims) {
                return Err(Error::Input(format!("dims is 2 or 3, not {dims}")));
            }
            let rows = own_rows(system, nodes.saturating_mul(dims.into()))?;
            // SAFETY: the header's contract.
            unsafe { array(world, "coordinates", coordinates, rows) }
        };
        let coordinates = agree(world, "kw_solver_set_coordinates", read())?;
        let padded = |node: &[f64]| [node[0], node[1], node.get(2).copied().unwrap_or(0.0)];
        let nodes = Vec::from_iter(coordinates.chunks(dims as usize).map(padded));
        system.m.coordinates = Some(world.layout_by_rank(nodes.len())?.holding(&nodes)?);
        system.m.forget();
        Ok(())
    })
}

/// Gives "amg" up to 6 `vectors` that A maps to nearly 0, in the place of any coordinates.
/// `values[k * rows + i]` is this rank's value i of vector k. With none it takes the constants.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_solver_set_near_null_space(
    solver: *mut KwSolver,
    rows: i64,
    vectors: i64,
    values: *const f64,
) -> c_int {
    on(solver, |world, system| {
        let read = || {
            let (rows, vectors) = (own_rows(system, rows)?, count("vectors", vectors)?);
            check_vectors(vectors)?;
            // SAFETY: the header's contract.
            Ok((rows, vectors, unsafe { array(world, "values", values, rows * vectors)? }))
        };
        let (rows, vectors, values) = agree(world, "kw_solver_set_near_null_space", read())?;
        let vector = |k: usize| system.layout.holding(&values[k * rows..][..rows]);
        system.m.vectors = (0..vectors).map(vector).collect::<Result<_>>()?;
        (system.m.coordinates, system.m.made) = (None, None);
        Ok(())
    })
}

/// Has the solver use the preconditioner that an `other` one makes from its own matrix, until the next
/// kw_solver_set_preconditioner. That matrix may be simpler, or stay while this one changes. Both
/// solvers have the same rows on each rank.
#[unsafe(no_mangle)]
pub extern "C" fn kw_solver_use_preconditioner_of(
    solver: *mut KwSolver,
    other: *mut KwSolver,
) -> c_int {
    on(solver, |world, system| {
        let cause = "the two solvers differ in their worlds or rows";
        let checked = SOLVERS.with(|solvers| solvers.get(other)).and_then(|lender| {
            let fits = other == solver || lender.borrow().layout == system.layout;
            fits.then_some(()).ok_or_else(|| Error::Input(cause.into()))
        });
        agree(world, "kw_solver_use_preconditioner_of", checked)?;
        system.lender = (other != solver).then_some(other);
        system.m.forget();
        Ok(())
    })
}
