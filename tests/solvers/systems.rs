//! The systems, methods and preconditioners that the tests combine.

use kernweave::{BiCgStab, BlockJacobi, Cg, Chebyshev, Gmres, Jacobi, Method, Operator};
use kernweave::{Entries, Field, Float, Format, Matrix, Report, Result, Solver, World};

use crate::worlds::on;

pub fn cpu() -> World {
    on("cpu").threads(1).build().unwrap()
}

/// Makes two tests of each check, like `everywhere!` on fewer worlds. A GPU compiles for each.
macro_rules! on_cpu_and_gpu {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use $crate::worlds::{agree, on};

            #[test]
            fn cpu() {
                agree(vec![on("cpu"), on("cpu,cpu,cpu")], super::$check);
            }

            #[test]
            #[cfg_attr(not(gpu), ignore = "needs a GPU")]
            fn gpu() {
                agree(vec![on("gpu0")], super::$check);
            }
        }
    )*};
}
pub(crate) use on_cpu_and_gpu;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Krylov {
    Cg,
    BiCgStab,
    Gmres(usize),
}

/// GMRES is short, since a GPU compiles kernels for each of its steps.
pub const METHODS: [Krylov; 3] = [Krylov::Cg, Krylov::BiCgStab, Krylov::Gmres(5)];

impl Krylov {
    pub fn solver<T: Float>(self, like: &Field<T>) -> Result<Solver<T>> {
        let method: Box<dyn Method<T>> = match self {
            Self::Cg => Box::new(Cg),
            Self::BiCgStab => Box::new(BiCgStab),
            Self::Gmres(restart) => Box::new(Gmres::new(restart)),
        };
        Solver::new(method, like)
    }

    /// A drift for [`flow`] that the method can take.
    pub fn drift(self) -> f64 {
        if self == Self::Cg { 0.0 } else { 0.3 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precond {
    None,
    Jacobi,
    BlockJacobi,
    Chebyshev,
}

pub const PRECONDITIONERS: [Precond; 4] =
    [Precond::None, Precond::Jacobi, Precond::BlockJacobi, Precond::Chebyshev];

impl Precond {
    pub fn of<T: Float>(self, a: &Matrix<T>) -> Result<Option<Box<dyn Operator<T> + '_>>> {
        Ok(match self {
            Self::None => None,
            Self::Jacobi => Some(Box::new(Jacobi::new(a)?)),
            Self::BlockJacobi => Some(Box::new(BlockJacobi::new(a, 4)?)),
            Self::Chebyshev => Some(Box::new(Chebyshev::new(a, 2)?)),
        })
    }
}

pub fn combinations() -> impl Iterator<Item = (Krylov, Precond)> {
    METHODS.into_iter().flat_map(|method| PRECONDITIONERS.map(|precond| (method, precond)))
}

pub const SIDE: usize = 13;
pub const ROWS: usize = SIDE * SIDE;

/// Diffusion and uneven decay on a square, times `scale`. It is symmetric if there is no `drift`.
pub fn flow<T: Float>(drift: f64, scale: f64) -> Entries<'static, T> {
    Entries::rows(move |i, add| {
        add(i, T::of(scale * (4.0 + (i * i % 7) as f64 / 9.0)));
        for (position, step) in [(i % SIDE, 1), (i / SIDE, SIDE)] {
            if position > 0 {
                add(i - step, T::of(scale * (-1.0 - drift)));
            }
            if position + 1 < SIDE {
                add(i + step, T::of(scale * (-1.0 + drift)));
            }
        }
    })
}

pub fn flow_matrix<T: Float>(world: &World, drift: f64, format: Format) -> Result<Matrix<T>> {
    Matrix::in_format(&world.layout(ROWS)?, flow(drift, 1.0), format)
}

/// A small matrix, row by row.
pub fn dense<const N: usize>(world: &World, rows: [[f64; N]; N]) -> Result<Matrix<f64>> {
    let entries = (0..N * N).map(|n| (n / N, n % N, rows[n / N][n % N]));
    Matrix::new(&world.layout(N)?, Entries::triplets(entries.filter(|entry| entry.2 != 0.0)))
}

/// Values between 1 and 2 with no pattern to them.
pub fn uneven(i: usize) -> f64 {
    1.0 + ((i * i * 37 + i) % 101) as f64 / 101.0
}

/// Solves from x = 0, however that ends.
pub fn attempt<T: Float>(
    solver: &mut Solver<T>,
    a: &dyn Operator<T>,
    b: &Field<T>,
    m: Option<&dyn Operator<T>>,
) -> Result<(Field<T>, Report)> {
    let mut x = b.zeros_like()?;
    let _ = solver.attempt(&mut x, a, b, m)?;
    Ok((x, solver.report()?))
}

/// ‖b − Ax‖ / ‖b‖ in plain Rust.
pub fn residual<T: Float>(a: &Matrix<T>, x: &Field<T>, b: &Field<T>) -> Result<f64> {
    let (x, b) = (x.to_vec()?, b.to_vec()?);
    let mut product = vec![0.0; x.len()];
    a.for_each_entry(|i, j, value| product[i] += value.to_f64() * x[j].to_f64())?;
    let r = b.iter().zip(product).map(|(b, product)| b.to_f64() - product);
    Ok(r.fold(0.0, f64::hypot) / b.iter().map(|b| b.to_f64()).fold(0.0, f64::hypot))
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    let is_near = (found - expected).abs() <= tolerance * expected.abs();
    assert!(is_near, "{found:e} is not within {tolerance:e} of {expected:e}");
}

/// Checks that a call was refused as bad input, with this cause.
#[track_caller]
pub fn refused<R>(outcome: Result<R>, cause: &str) {
    let error = outcome.err().expect("it was accepted");
    assert!(error.exit_code() == 2 && error.to_string().contains(cause), "{error}");
}
