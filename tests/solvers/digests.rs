//! Every method with every preconditioner gives one x in each format, layout and device.

use kernweave::{Builder, Digest, Float, Format, Report, Result, Status};

use crate::common::kernweave;
use crate::systems::{attempt, combinations, flow_matrix, residual, uneven};
use crate::worlds::{cpus, on, plain};

fn solve_all<T: Float>(builder: Builder, format: Format) -> Result<Vec<(Digest, Report)>> {
    let (world, rtol) = (builder.build()?, T::EPSILON.to_f64().sqrt());
    let all = combinations().map(|(method, precond)| {
        let a = flow_matrix::<T>(&world, method.drift(), format)?;
        let b = a.layout().field(|i| T::of(uneven(i)))?;
        let (mut solver, m) = (method.solver(&b)?, precond.of(&a)?);
        let (x, report) = attempt(solver.rtol(rtol), &a, &b, m.as_deref())?;
        assert_eq!(report.status, Status::Converged, "{method:?} with {precond:?}");
        assert!(residual(&a, &x, &b)? < 1.01 * rtol, "{method:?} with {precond:?}");
        Ok((x.digest()?, report))
    });
    all.collect()
}

fn agree<T: Float>(variants: impl IntoIterator<Item = (Builder, Format)>) -> Result<()> {
    let expected = solve_all::<T>(plain(), Format::Banded)?;
    for (builder, format) in variants {
        println!("{format:?} on {builder:?}");
        let found = combinations().zip(solve_all::<T>(builder, format)?);
        found.zip(&expected).for_each(|((it, found), plain)| assert_eq!(found, *plain, "{it:?}"));
    }
    Ok(())
}

#[test]
fn on_cpus() -> Result<()> {
    let formats = [Format::Banded, Format::Sell, Format::Csr];
    let all = || formats.into_iter().flat_map(|format| cpus().into_iter().zip([format; 3]));
    agree::<f64>(all()).and(agree::<f32>(all()))
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn on_a_gpu() -> Result<()> {
    agree::<f64>([(on("gpu0"), Format::Banded)])
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn in_csr_on_a_gpu() -> Result<()> {
    agree::<f64>([(on("gpu0"), Format::Csr)])
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn on_two_shards_of_a_gpu_and_the_cpu() -> Result<()> {
    agree::<f32>([(on("gpu0,gpu0,cpu"), Format::Sell)])
}

/// The cuts between the ranks run through blocks.
#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn on_ranks() {
    let runs = [
        "poisson:7 --method cg --precond block-jacobi",
        "poisson:7 --method bicgstab --precond chebyshev",
        "convdiff:5 --method gmres --precond block-jacobi --block-size 64",
    ];
    for flags in runs {
        let run = || kernweave("solve").args(flags);
        assert_eq!(run().ranks(3).json()["digest"], run().json()["digest"], "{flags}");
    }
}
