//! `kernweave solve poisson:N --precond multigrid`: the same system as a stencil on a grid.

use std::panic::Location;
use std::path::Path;
use std::process::ExitCode;

use kernweave_device::Float;

use super::problem::{Problem, agree};
use super::solve::Flags;
use super::solving::{System, timed};
use crate::cli::systems::builtin::Builtin;
use crate::engine::store::{Need, Partition, Storage, cut_by_weights};
use crate::{Elliptic, Error, Field, Layout, Multigrid, Operator, Result, Solver, Wall};

/// All levels together take about as much memory as this many fields on the finest.
const FIELDS: usize = 3;

pub(super) fn solve<T: Float>(problem: &Problem, flags: &Flags, json: bool) -> Result<ExitCode> {
    let Some(builtin @ Builtin::Poisson(n)) = problem.builtin() else {
        return Err(Error::Input(format!(
            "multigrid needs a grid, so it serves poisson:N and not {}; try --precond chebyshev",
            flags.matrix.display()
        )));
    };
    let grid = problem.layout.world().grid([n as usize; 3])?;
    let need = |name: String, fields: usize| Need {
        name,
        bytes: Storage::bytes(&grid.partition, fields * size_of::<T>(), 1),
    };
    // The first two are x and b.
    let vectors = 2 + Solver::fields(&*flags.method::<T>(), true);
    let needs = [need(format!("{vectors} vectors"), vectors), need("multigrid".into(), FIELDS)];
    grid.runtime.machine().ledger.check(&needs)?;

    let given = flags.rhs.as_deref().map(|path| problem.read_vector(path)).transpose()?;
    let a = Elliptic::on(&grid).walls(Wall::ZeroBeyond).build()?;
    let mut b = grid.zeros()?.named("b");
    match given {
        Some(vector) => b.recut_from(&reshaped(&vector, n as i64)?),
        None => a.apply(&mut b, &grid.field(|_| T::ONE)?),
    }
    let (m, setup_seconds) = timed(&grid.world(), || Multigrid::new(&a))?;
    let entries = builtin.entries();
    let format = "stencil".into();
    System { a: &a, b: &b, m: Some(&m), hierarchy: None, setup_seconds, entries, format }
        .solve(flags, json)
}

/// Saves a vector, or a cube as the vector of its points in C order.
pub(super) fn save_as_vector<T: Float>(x: &Field<T>, path: &Path) -> Result<()> {
    match x.layout().partition.shape()[..] {
        [n, _, _] => reshaped(x, n as i64)?.named("x").save(path),
        _ => x.save(path),
    }
}

/// A vector of n³ values as a cube, or a cube as a vector.
fn reshaped<T: Float>(field: &Field<T>, n: i64) -> Result<Field<T>> {
    // If both are cut between planes, each rank has the same run of values in both.
    let (runtime, machine) = (field.runtime(), field.runtime().machine());
    let shards = machine.shards.len();
    let planes = cut_by_weights(n, field.layout().shards().iter().map(|shard| shard.points));
    let rows = planes.iter().map(|plane| plane * n * n).collect();
    let layout = |dims, cuts| {
        Layout::new(runtime, Partition::new(dims, cuts, (0..shards).collect(), shards))
    };
    let vector = layout(1, [vec![0, 1], vec![0, 1], rows]);
    let cube = layout(3, [planes, vec![0, n], vec![0, n]]);
    let [from, to] =
        if field.layout().partition.dims == 1 { [&vector, &cube] } else { [&cube, &vector] };

    let (mut recut, own) = (from.zeros()?, vector.own_range());
    recut.recut_from(field);
    let storage = recut.settled(recut.call("reshaping a vector", Location::caller()))?;
    let mut values = Vec::<T>::with_capacity(own.len());
    let read = storage.read(machine, &from.partition, &from.partition.whole(), |_, bytes| {
        values.extend_from_slice(bytemuck::cast_slice(bytes));
        Ok(())
    });
    agree(&from.world(), read)?;
    to.field(|i| values[i - own.start])
}
