//! A matrix with its method and preconditioner, each of which C may change between solves.

use std::rc::Rc;

use super::order::Order;
use crate::gpu_kernels::sparse::FirstNotFinite;
use crate::numerics::sparse::Supply;
use crate::{BiCgStab, BlockJacobi, Cg, Chebyshev, Gmres, Jacobi, Method, Operator, Solver};
use crate::{Entries, Error, Field, Layout, Matrix, Report, Result, Status, launch};

#[derive(Clone, Copy, Default)]
pub(super) enum Krylov {
    #[default]
    BiCgStab,
    Cg,
    Gmres(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) enum Preconditioner {
    #[default]
    None,
    Jacobi,
    BlockJacobi(usize),
    Chebyshev(usize),
}

/// A number of 0 stands for the command line's default.
fn or_default(given: usize, default: usize) -> usize {
    if given == 0 { default } else { given }
}

impl Krylov {
    pub fn named(name: &str, restart: usize) -> Result<Self> {
        match name {
            "bicgstab" => Ok(Self::BiCgStab),
            "cg" => Ok(Self::Cg),
            "gmres" if restart <= 1000 => Ok(Self::Gmres(or_default(restart, 30))),
            "gmres" => Err(Error::Input(format!("restart is at most 1000, not {restart}"))),
            _ => Err(Error::Input(format!("unknown method `{name}`; use bicgstab, cg or gmres"))),
        }
    }

    fn method(self) -> Box<dyn Method<f64>> {
        match self {
            Self::BiCgStab => Box::new(BiCgStab),
            Self::Cg => Box::new(Cg),
            Self::Gmres(restart) => Box::new(Gmres::new(restart)),
        }
    }
}

impl Preconditioner {
    pub fn named(name: &str, size: usize) -> Result<Self> {
        match name {
            "none" => Ok(Self::None),
            "jacobi" => Ok(Self::Jacobi),
            "block-jacobi" => Ok(Self::BlockJacobi(or_default(size, 4))),
            "chebyshev" => Ok(Self::Chebyshev(or_default(size, 4))),
            _ => Err(Error::Input(format!(
                "unknown preconditioner `{name}`; use none, jacobi, block-jacobi or chebyshev"
            ))),
        }
    }

    fn of(self, a: &Rc<Matrix<f64>>) -> Result<Option<Box<dyn Operator<f64>>>> {
        Ok(Some(match self {
            Self::None => return Ok(None),
            Self::Jacobi => Box::new(Jacobi::new(a)?),
            Self::BlockJacobi(size) => Box::new(BlockJacobi::new(a, size)?),
            Self::Chebyshev(degree) => {
                let (diagonal, a) = (a.diagonal()?, a.clone());
                let apply = move |y: &mut Field<f64>, x: &Field<f64>| a.apply(y, x);
                Box::new(Chebyshev::from_diagonal(apply, diagonal, degree)?)
            }
        }))
    }
}

pub(super) struct System {
    pub layout: Layout,
    /// `rtol`, `atol` and the most iterations.
    pub limits: Option<(f64, f64, u64)>,
    pub has_null_space: bool,
    pub report: Option<Report>,
    choices: (Krylov, Preconditioner),
    a: Option<Rc<Matrix<f64>>>,
    /// That of the values which made the matrix.
    pub order: Option<Order>,
    /// These two are made by the first solve that needs them.
    m: Option<Box<dyn Operator<f64>>>,
    solver: Option<Solver<f64>>,
}

impl System {
    pub fn on(layout: Layout) -> Self {
        Self {
            layout,
            limits: None,
            has_null_space: false,
            report: None,
            choices: Default::default(),
            a: None,
            order: None,
            m: None,
            solver: None,
        }
    }

    pub fn set_method(&mut self, method: Krylov) {
        (self.choices.0, self.solver) = (method, None);
    }

    pub fn set_preconditioner(&mut self, preconditioner: Preconditioner) {
        (self.choices.1, self.m) = (preconditioner, None);
    }

    /// Keeps the matrix's memory if the entries are in the same places. After an error the old
    /// matrix stands.
    pub fn set_matrix<'a>(&mut self, entries: impl Fn() -> Entries<'a, f64>) -> Result<()> {
        self.m = None;
        match self.a.as_mut().and_then(Rc::get_mut).map(|a| a.update(entries())) {
            None | Some(Err(Error::Input(_))) => {
                self.a = Some(Rc::new(Matrix::new(&self.layout, entries())?));
                Ok(())
            }
            Some(outcome) => outcome,
        }
    }

    /// Takes values in the [`order`](Self::order), unless one that counts is not finite.
    pub fn set_values(&mut self, supply: Rc<Supply>, values: &Field<f64>) -> Result<()> {
        let mut first = self.layout.world().scalar(0);
        launch(FirstNotFinite, &mut first, values);
        if first.get()? < u64::MAX {
            // One of a band that falls outside the matrix does not count, and this is rare.
            let order = self.order.as_ref().expect("the supply comes from it");
            let checked = order.require_finite(&self.layout, &values.own_values()?);
            super::arguments::agree(&self.layout.world(), "kw_solver_set_values", checked)?;
        }
        self.m = None;
        let a = self.a.as_mut().and_then(Rc::get_mut).expect("only the preconditioner shares it");
        a.take(Ok(supply), values, false);
        Ok(())
    }

    pub fn matrix(&self) -> Result<Rc<Matrix<f64>>> {
        let cause = "the solver has no matrix; call kw_solver_set_csr or kw_solver_set_bands first";
        self.a.clone().ok_or_else(|| Error::Input(cause.into()))
    }

    pub fn solve(&mut self, x: &mut Field<f64>, b: &Field<f64>) -> Result<()> {
        self.report = None;
        let a = self.matrix()?;
        a.measure()?;
        if self.m.is_none() {
            self.m = self.choices.1.of(&a)?;
        }
        let solver = match &mut self.solver {
            Some(solver) => solver,
            none => none.insert(Solver::new(self.choices.0.method(), x)?),
        };
        if let Some((rtol, atol, iterations)) = self.limits {
            solver.rtol(rtol).atol(atol).max_iterations(iterations);
        }
        solver.constant_null_space(self.has_null_space);
        let _ = solver.attempt(x, &*a, b, self.m.as_deref())?;
        match self.report.insert(solver.report()?) {
            Report { status: Status::Converged, .. } => Ok(()),
            report => Err(Error::Unconverged(report.to_string())),
        }
    }
}
