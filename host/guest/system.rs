//! A matrix with its method and preconditioner, each of which may change between solves.

use std::fmt::Display;
use std::rc::Rc;

use super::agree;
use super::order::Order;
use super::preconditioner::{Kind, Preconditioner};
use super::resident::Rows;
use crate::numerics::solvers::first_not_finite;
use crate::{Amg, BiCgStab, Borrowed, Cg, Float, Gmres, Method, Solver};
use crate::{Entries, Error, Field, Layout, Matrix, Operator, Report, Result, Status};

/// A method by its name.
#[derive(Clone, Copy, Default)]
pub enum Krylov {
    #[default]
    BiCgStab,
    Cg,
    Gmres(usize),
    Fgmres(usize),
}

/// A number of 0 stands for the command line's default.
pub(super) fn or_default(given: usize, default: usize) -> usize {
    if given == 0 { default } else { given }
}

impl Krylov {
    pub fn named(name: &str, restart: usize) -> Result<Self> {
        match name {
            "bicgstab" => Ok(Self::BiCgStab),
            "cg" => Ok(Self::Cg),
            "gmres" if restart <= 1000 => Ok(Self::Gmres(or_default(restart, 30))),
            "fgmres" if restart <= 1000 => Ok(Self::Fgmres(or_default(restart, 30))),
            "gmres" | "fgmres" => {
                Err(Error::Input(format!("restart is at most 1000, not {restart}")))
            }
            _ => Err(Error::Input(format!(
                "unknown method `{name}`; use bicgstab, cg, gmres or fgmres"
            ))),
        }
    }

    fn method<T: Float>(self) -> Box<dyn Method<T>> {
        match self {
            Self::BiCgStab => Box::new(BiCgStab),
            Self::Cg => Box::new(Cg),
            Self::Gmres(restart) => Box::new(Gmres::new(restart)),
            Self::Fgmres(restart) => Box::new(Gmres::flexible(restart)),
        }
    }
}

/// Only C can come without one.
pub(super) fn no_matrix() -> Error {
    Error::Input(
        "the solver has no matrix; call kw_solver_set_csr or kw_solver_set_bands first".into(),
    )
}

/// It is shown an iteration and its relative residual.
pub type Monitor = Rc<dyn Fn(u64, f64)>;

/// All ranks call each method together, with arrays for their own rows.
pub struct System<T> {
    pub layout: Layout,
    /// `rtol`, `atol` and the most iterations.
    pub limits: Option<(f64, f64, u64)>,
    pub has_null_space: bool,
    pub keeps_history: bool,
    pub report: Option<Report>,
    m: Preconditioner<T>,
    method: Krylov,
    /// With the iterations between its calls.
    monitor: Option<(u64, Monitor)>,
    a: Option<Rc<Matrix<T>>>,
    /// That of the values which made the matrix.
    order: Option<Order>,
    /// It is made by the first solve that needs it.
    solver: Option<Solver<T>>,
}

impl<T: Float> System<T> {
    pub fn on(layout: Layout) -> Self {
        Self {
            layout,
            limits: None,
            has_null_space: false,
            keeps_history: false,
            report: None,
            m: Preconditioner::new(),
            method: Krylov::default(),
            monitor: None,
            a: None,
            order: None,
            solver: None,
        }
    }

    pub fn set_method(&mut self, method: Krylov) {
        (self.method, self.solver) = (method, None);
    }

    pub fn set_monitor(&mut self, monitor: Option<(u64, Monitor)>) {
        (self.monitor, self.solver) = (monitor, None);
    }

    pub fn set_preconditioner(&mut self, kind: Kind) {
        self.m.kind = kind;
        self.m.forget();
    }

    /// Frees it. The next call that needs it makes it anew.
    pub fn forget_preconditioner(&mut self) {
        self.m.forget();
    }

    /// Gives AMG the nodes of an elastic body, each with `dims` adjacent coordinates: 2 or 3.
    pub fn set_coordinates(&mut self, coordinates: &[f64], dims: usize) -> Result<()> {
        let padded = |node: &[f64]| [node[0], node[1], node.get(2).copied().unwrap_or(0.0)];
        let nodes = Vec::from_iter(coordinates.chunks(dims).map(padded));
        self.m.coordinates =
            Some(self.layout.world().layout_by_rank(nodes.len())?.holding(&nodes)?);
        self.m.forget();
        Ok(())
    }

    /// Gives AMG `count` vectors, one after another, in the place of any coordinates.
    pub fn set_vectors(&mut self, values: &[T], count: usize) -> Result<()> {
        let rows = self.layout.own_range().len();
        let vector = |k: usize| self.layout.holding(&values[k * rows..][..rows]);
        self.m.vectors = (0..count).map(vector).collect::<Result<_>>()?;
        self.m.coordinates = None;
        self.m.forget();
        Ok(())
    }

    /// The indices count from `base`, which is 0 or 1.
    pub fn set_csr<I>(
        &mut self,
        [starts, columns]: [&[I]; 2],
        values: &[T],
        base: i32,
    ) -> Result<()>
    where
        I: Copy + Sync + Display + Into<i64> + TryInto<u64>,
    {
        self.set_matrix(|| match Entries::csr(starts, columns, values) {
            entries if base == 1 => entries.one_based(),
            entries => entries,
        })?;
        self.order = Some(Order::of_rows(starts, columns, base));
        Ok(())
    }

    /// Takes rows where they lie, and returns false if they are for [`set_csr`](Self::set_csr) instead.
    pub fn try_in_place(&mut self, rows: Rows<'_, T>) -> Result<bool> {
        self.m.forget();
        let Some((a, skeleton)) = rows.assemble(&self.layout)? else { return Ok(false) };
        (self.a, self.order) = (Some(Rc::new(a)), Some(Order::Resident(skeleton)));
        Ok(true)
    }

    /// The `values` are those of one band after another.
    pub fn set_bands(&mut self, offsets: &[i64], values: &[T]) -> Result<()> {
        let rows = self.layout.own_range().len();
        let band = |(k, &offset): (usize, &i64)| (offset as isize, &values[k * rows..][..rows]);
        let bands = Vec::from_iter(offsets.iter().enumerate().map(band));
        self.set_matrix(|| Entries::bands(&bands))?;
        self.order = Some(Order::of_bands(offsets, rows));
        Ok(())
    }

    /// Keeps the matrix's memory if the entries are in the same places. After an error the old
    /// matrix stands.
    fn set_matrix<'a>(&mut self, entries: impl Fn() -> Entries<'a, T>) -> Result<()> {
        self.m.forget();
        match self.a.as_mut().and_then(Rc::get_mut).map(|a| a.update(entries())) {
            None | Some(Err(Error::Input(_))) => {
                self.a = Some(Rc::new(Matrix::new(&self.layout, entries())?));
                Ok(())
            }
            Some(outcome) => outcome,
        }
    }

    /// Takes `count` values in the order of those that made the matrix, unless one is not finite.
    pub fn set_values(&mut self, count: usize, values: Borrowed<'_, T>) -> Result<()> {
        const NAME: &str = "new values";
        let (world, order) = (self.layout.world(), self.order.as_ref().ok_or_else(no_matrix)?);
        let (rank, old) = (world.rank(), order.count());
        let cause = || format!("rank {rank} gives {count} values, and made the matrix with {old}");
        agree(&world, NAME, (count == old).then_some(()).ok_or_else(|| Error::Input(cause())))?;
        let layout = order.layout(&*self.matrix()?)?;
        world.borrowing(|scope| {
            let values = scope.field(&layout, values.read_only())?.named("values");
            if first_not_finite(&values)?.is_some() {
                // One of a band that falls outside the matrix does not count, and this is rare.
                agree(&world, NAME, order.require_finite(&self.layout, &values.own_values()?))?;
            }
            self.m.outdate();
            let a =
                self.a.as_mut().and_then(Rc::get_mut).expect("only the preconditioner shares it");
            order.give(a, values);
            Ok(())
        })
    }

    pub fn matrix(&self) -> Result<Rc<Matrix<T>>> {
        self.a.clone().ok_or_else(no_matrix)
    }

    /// It is made or brought up to date now if need be. Drop it before the matrix changes.
    pub fn preconditioner(&mut self) -> Result<Option<Rc<dyn Operator<T>>>> {
        self.a.as_ref().map_or(Ok(()), |a| a.measure())?;
        self.m.of(self.a.as_ref())
    }

    /// The preconditioner, if it is an AMG that has been made.
    pub fn amg(&self) -> Option<&Amg<T>> {
        self.m.amg()
    }

    /// Solves with its settings, for operators that need not be its own. It leaves the `report`.
    pub fn solve(
        &mut self,
        x: &mut Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
    ) -> Result<()> {
        self.report = None;
        self.a.as_ref().map_or(Ok(()), |a| a.measure())?;
        // An interrupt may skip the statements that give a solver its state, so it is then dropped.
        let mut solver = self.solver.take().map_or_else(|| self.new_solver(x), Ok)?;
        if let Some((rtol, atol, iterations)) = self.limits {
            solver.rtol(rtol).atol(atol).max_iterations(iterations);
        }
        if self.keeps_history {
            solver.keep_history()?;
        }
        let _ = solver.constant_null_space(self.has_null_space).attempt(x, a, b, m)?;
        let report = self.report.insert(solver.report()?);
        self.solver = Some(solver);
        match report.status {
            Status::Converged => Ok(()),
            _ => Err(Error::Unconverged(report.to_string())),
        }
    }

    fn new_solver(&self, like: &Field<T>) -> Result<Solver<T>> {
        let mut solver = Solver::new(self.method.method(), like)?;
        if let Some((every, look)) = self.monitor.clone() {
            solver.monitor(every, move |iteration, residual| look(iteration, residual));
        }
        Ok(solver)
    }
}
