//! The benchmarks of solvers: one iteration, and a whole solve.

use super::cases::Bench;
use super::timing::{median, seconds};
use crate::cli::systems::builtin::Builtin;
use crate::{BiCgStab, Cg, Error, Field, Float, Format, Matrix, Result, Solver};

#[derive(Clone, Copy)]
pub(super) enum Krylov {
    BiCgStab,
    Cg,
}

impl Krylov {
    /// A solver that goes on until its iterations run out.
    fn solver<T: Float>(self, like: &Field<T>) -> Result<Solver<T>> {
        let mut solver = match self {
            Self::BiCgStab => Solver::new(BiCgStab, like)?,
            Self::Cg => Solver::new(Cg, like)?,
        };
        solver.rtol(0.0).divergence(f64::INFINITY);
        Ok(solver)
    }
}

struct System<T> {
    a: Matrix<T>,
    b: Field<T>,
}

impl<T: Float> System<T> {
    /// In f32 the recurrences are noise after some 20 iterations, and may break down.
    const ITERATIONS: u64 = if size_of::<T>() == 4 { 10 } else { 30 };

    fn solve(&self, solver: &mut Solver<T>, x: &mut Field<T>, count: u64) -> Result<()> {
        solver.max_iterations(count).attempt(x, &self.a, &self.b, None).map(drop)
    }

    /// The median seconds of a solve of `count` iterations from x = 0, by a solver that is kept.
    fn time(
        &self,
        solver: &mut Solver<T>,
        x: &mut Field<T>,
        count: u64,
        budget: f64,
    ) -> Result<f64> {
        median(budget, || {
            x.fill(T::ZERO);
            let seconds = seconds(&self.b.layout().world(), || self.solve(solver, x, count))?;
            require_iterations(solver, count).map(|()| seconds)
        })
    }

    /// Only the iterations' bytes count, so the start and the end of a solve lower its share.
    fn bytes_of_a_solve(&self, method: Krylov) -> Result<u64> {
        Ok(Self::ITERATIONS * method.solver(&self.b)?.plan(&self.a, None)?.bytes())
    }
}

fn require_iterations<T: Float>(solver: &Solver<T>, count: u64) -> Result<()> {
    match solver.report()? {
        report if (report.iterations, report.restarts) == (count, 0) => Ok(()),
        report => Err(Error::Check(format!("{count} iterations were to be timed: {report}"))),
    }
}

impl<T: Float> Bench<'_, T> {
    fn system(&self, problem: Builtin) -> Result<System<T>> {
        let layout = self.world.layout(problem.rows() as usize)?;
        let a = Matrix::from_source([&layout; 2], &problem, Format::Auto, &[])?;
        let own = layout.own_range();
        let mut values = vec![0.0; own.len()];
        problem.rhs(layout.own_rows(), &mut values);
        let b = layout.field(|i| T::of(values[i - own.start]))?;
        Ok(System { a, b })
    }

    /// The difference between a longer and a shorter solve leaves out their start and their end.
    pub(super) fn iteration(&self, method: Krylov, problem: Builtin) -> Result<(f64, u64)> {
        let system = self.system(problem)?;
        let mut x = system.b.zeros_like()?;
        let mut solver = method.solver(&x)?;
        let mut time = |count| system.time(&mut solver, &mut x, count, self.budget);
        // In f32 the recurrences are noise after some 20 iterations, and may break down.
        let is_slow = problem.rows() >= 1 << 19 && !self.world.0.machine().shards[0].is_gpu();
        let [few, many] = if size_of::<T>() == 4 || is_slow { [2, 12] } else { [10, 60] };
        let each = (time(many)? - time(few)?) / (many - few) as f64;
        Ok((each, solver.plan(&system.a, None)?.bytes()))
    }

    /// From a matrix and b to x. The time includes making x and the solver, so it does not matter
    /// whether their pages arrive when they are allocated or when they are first used.
    pub(super) fn first_solve(&self, method: Krylov, problem: Builtin) -> Result<(f64, u64)> {
        let system = self.system(problem)?;
        let count = System::<T>::ITERATIONS;
        let seconds = median(self.budget, || {
            let mut made = None;
            let seconds = seconds(self.world, || {
                let x = system.b.zeros_like()?;
                let (solver, x) = made.insert((method.solver(&x)?, x));
                system.solve(solver, x, count)
            })?;
            let (solver, _) = made.expect("the solve has run");
            require_iterations(&solver, count).map(|()| seconds)
        })?;
        Ok((seconds, system.bytes_of_a_solve(method)?))
    }

    /// A whole solve by a solver that has solved before.
    pub(super) fn next_solve(&self, method: Krylov, problem: Builtin) -> Result<(f64, u64)> {
        let system = self.system(problem)?;
        let bytes = system.bytes_of_a_solve(method)?;
        let mut x = system.b.zeros_like()?;
        let mut solver = method.solver(&x)?;
        Ok((system.time(&mut solver, &mut x, System::<T>::ITERATIONS, self.budget)?, bytes))
    }
}
