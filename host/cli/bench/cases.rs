//! The benchmarks. Each returns its seconds, and the bytes that its plan moves in that time.

use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use clap::ValueEnum;
use rayon::prelude::*;

use super::matrices::{General, export};
use super::solves::Krylov;
use super::timing::per_turn;
use crate::api::field::Outcome;
use crate::backend::device::{Span, with_simd};
use crate::cli::models::{Equation, Model, Start, Walls};
use crate::cli::systems::builtin::Builtin;
use crate::numerics::sparse::source::RowSource;
use crate::{Error, Field, Float, Format, Matrix, Result, World, dot};

pub(super) enum Case {
    Copy,
    Triad,
    Dot,
    /// A sum whose bits depend on its order, written for the CPU without the library.
    OrdinaryDot,
    Matvec(Builtin),
    GeneralMatvec(General),
    Iteration(Krylov, Builtin),
    FirstSolve(Krylov, Builtin),
    NextSolve(Krylov, Builtin),
    Step(Equation, Vec<usize>),
    /// This and the next three have the cells along the edge of a cube.
    Lbm(usize),
    OrdinaryLbm(usize),
    Weno(usize),
    Euler(usize),
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown =
            || Error::Input(format!("there is no case `{name}`; `bench --quick` shows some"));
        let builtin = |text| Builtin::parse(text).ok_or_else(unknown)?;
        let edge =
            |text: &str| text.parse().ok().filter(|n| (1..=2048).contains(n)).ok_or_else(unknown);
        Ok(match name.split_once(' ').unwrap_or((name, "")) {
            ("copy", "") => Self::Copy,
            ("triad", "") => Self::Triad,
            ("dot", "") => Self::Dot,
            ("ordinary", "dot") => Self::OrdinaryDot,
            ("ordinary", case) => Self::OrdinaryLbm(edge(case.strip_prefix("lbm ").unwrap_or(""))?),
            ("lbm", n) => Self::Lbm(edge(n)?),
            ("weno", n) => Self::Weno(edge(n)?),
            ("euler", n) => Self::Euler(edge(n)?),
            ("matvec", "mesh") => Self::GeneralMatvec(General::Mesh),
            ("matvec", "power-law") => Self::GeneralMatvec(General::PowerLaw),
            ("matvec", problem) => Self::Matvec(builtin(problem)?),
            ("bicgstab", problem) => Self::Iteration(Krylov::BiCgStab, builtin(problem)?),
            ("cg", problem) => Self::Iteration(Krylov::Cg, builtin(problem)?),
            (which @ ("first" | "next"), solve) => {
                let solve = solve.strip_prefix("solve ").and_then(|rest| rest.split_once(" by "));
                let (method, problem) = match solve {
                    Some((problem, "bicgstab")) => (Krylov::BiCgStab, builtin(problem)?),
                    Some((problem, "cg")) => (Krylov::Cg, builtin(problem)?),
                    _ => return Err(unknown()),
                };
                let case = if which == "first" { Self::FirstSolve } else { Self::NextSolve };
                case(method, problem)
            }
            (model, shape) => {
                let shape: Option<Vec<_>> =
                    shape.split('x').map(|extent| extent.parse().ok()).collect();
                let shape = shape.filter(|shape| shape.len() <= 3).ok_or_else(unknown)?;
                Self::Step(Equation::from_str(model, true).map_err(|_| unknown())?, shape)
            }
        })
    }
}

pub(super) struct Bench<'a, T> {
    pub(super) world: &'a World,
    /// The length of a vector that no cache holds.
    len: usize,
    /// The seconds of samples for one figure.
    pub(super) budget: f64,
    export: Option<&'a Path>,
    float: PhantomData<T>,
}

impl<'a, T: Float> Bench<'a, T> {
    pub fn new(world: &'a World, on_gpus: bool, quick: bool, export: Option<&'a Path>) -> Self {
        let bytes = if on_gpus { 1 << 30 } else { 1 << 29 } >> u32::from(quick);
        let budget = if quick { 0.05 } else { 0.15 };
        Self { world, len: bytes / size_of::<T>(), budget, export, float: PhantomData }
    }

    fn vector(&self, len: usize) -> Result<Field<T>> {
        self.world.layout(len)?.field(uneven)
    }

    /// Bytes read and written a second, by our copy or by the driver's, whichever is faster.
    pub fn copy_bandwidth(&self) -> Result<f64> {
        let (machine, x) = (self.world.0.machine(), self.vector(self.len)?);
        let mut y = x.zeros_like()?;
        let (mut best, bytes) = self.statements(|| y.set(&x))?;
        if let Some((_, gpu)) = machine.gpus().next().filter(|_| machine.shards.len() == 1) {
            let address = |field: &Field<T>| {
                field.cell().stored(machine).map(|it| it.parts[0].address([0; 3]))
            };
            let span =
                Span { from: address(&x)?, to: address(&y)?, bytes: self.len * size_of::<T>() };
            // SAFETY: both fields hold this many bytes, and outlast the timing.
            let copies = |turns| (0..turns).try_for_each(|_| unsafe { gpu.copy(span) });
            best = best.min(per_turn(self.world, self.budget, copies)?);
        }
        Ok(bytes as f64 / best)
    }

    pub fn run(&self, case: &Case) -> Result<(f64, u64)> {
        let pair = || Ok((self.vector(self.len)?, self.vector(self.len)?));
        match *case {
            Case::Copy => pair().and_then(|(x, mut y)| self.statements(|| y.set(&x))),
            Case::Triad => {
                let ((x, y), mut z) = (pair()?, self.world.layout(self.len)?.zeros()?);
                self.statements(|| z.set(&x + 0.3 * &y))
            }
            Case::Dot => {
                let ((x, y), mut sum) = (pair()?, self.world.scalar(T::ZERO));
                self.statements(|| sum.set(dot(&x, &y)))
            }
            Case::OrdinaryDot => self.ordinary_dot(),
            Case::Matvec(problem) => self.matvec(&problem, problem.rows()),
            Case::GeneralMatvec(matrix) => {
                let folder = self.export.filter(|_| self.world.rank() == 0);
                folder.map_or(Ok(()), |folder| export(matrix, folder))?;
                self.matvec(&matrix, matrix.rows())
            }
            Case::Iteration(method, problem) => self.iteration(method, problem),
            Case::FirstSolve(method, problem) => self.first_solve(method, problem),
            Case::NextSolve(method, problem) => self.next_solve(method, problem),
            Case::Lbm(n) => self.lbm(n),
            Case::OrdinaryLbm(n) => self.ordinary_lbm(n),
            Case::Weno(n) => self.weno(n),
            Case::Euler(n) => self.euler(n),
            Case::Step(equation, ref shape) => {
                let mut model =
                    Model::<T>::new(self.world, equation, shape, Walls::Zero, Start::Bump)?;
                let bytes = self.world.plan(|| model.step())?.bytes();
                // The last step of a run is in no chain, so a run must be long to stand for a user's.
                let steps = if self.world.0.machine().shards[0].is_gpu() { 60 } else { 12 };
                Ok((self.per_turn(|turns| model.run(steps * turns))? / steps as f64, bytes))
            }
        }
    }

    pub(super) fn statements<O: Outcome>(&self, mut body: impl FnMut() -> O) -> Result<(f64, u64)> {
        let bytes = self.world.plan(&mut body)?.bytes();
        Ok((self.per_turn(|turns| self.world.repeat(turns, &mut body).map(drop))?, bytes))
    }

    pub(super) fn per_turn(&self, run: impl FnMut(u64) -> Result<()>) -> Result<f64> {
        per_turn(self.world, self.budget, run)
    }

    fn matvec(&self, source: &dyn RowSource, rows: u64) -> Result<(f64, u64)> {
        let x = self.vector(rows as usize)?;
        let (a, mut y) =
            (Matrix::from_source([x.layout(); 2], source, Format::Auto, &[])?, x.zeros_like()?);
        self.statements(|| a.apply(&mut y, &x))
    }

    fn ordinary_dot(&self) -> Result<(f64, u64)> {
        const PIECE: usize = 1 << 16;
        let (pool, len) = (self.world.0.machine().cpu.pool(), self.len);
        let [x, y]: [Vec<T>; 2] =
            [(); 2].map(|()| pool.install(|| (0..len).into_par_iter().map(uneven).collect()));
        let pieces = || x.par_chunks(PIECE).zip(y.par_chunks(PIECE)).map(|(x, y)| lanes_dot(x, y));
        let seconds = per_turn(self.world, self.budget, |turns| {
            (0..turns)
                .for_each(|_| _ = std::hint::black_box(pool.install(|| pieces().sum::<f64>())));
            Ok(())
        })?;
        Ok((seconds, 2 * size_of_val(&x[..]) as u64))
    }
}

/// Values whose bits vary, since hardware may move zeros faster.
fn uneven<T: Float>(i: usize) -> T {
    T::of((i as u32).wrapping_mul(0x9e37_79b9) as f64 / 3e9 - 0.7)
}

with_simd! {
    fn lanes_dot<T: Float>(x: &[T], y: &[T]) -> f64 {
        let mut sums = [T::ZERO; 32];
        for (x, y) in x.as_chunks::<32>().0.iter().zip(y.as_chunks::<32>().0) {
            (0..32).for_each(|lane| sums[lane] += x[lane] * y[lane]);
        }
        sums.into_iter().map(T::to_f64).sum()
    }
}
