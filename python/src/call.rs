//! A call from Python, within which its arrays are fields.

use std::cell::Cell;

use kernweave::{Error, Field, Grid, Result, Scope, World, guest};
use pyo3::prelude::*;

use crate::home::enter;
use crate::worlds::{Team, devices_at, devices_from_environment};
use crate::{Array, Element};

/// The time during which arrays that live for `'a` serve as fields. See [`run`].
pub struct Call<'s, 'a> {
    world: &'s World,
    scope: &'s Scope<'a>,
    /// How many have become fields.
    arrays: Cell<usize>,
}

/// Runs `body` on the device where the array `near` lies, unless `KERNWEAVE_DEVICES` names others.
///
/// Its statements follow the work on the caller's current stream, and are done when it returns. The GIL
/// is released meanwhile, and Ctrl-C ends them. An error or a panic becomes an exception, after which
/// the values of the arrays that are written are unspecified. The next call starts afresh.
///
/// Each thread keeps its world, with the compiled kernels, for its later calls.
pub fn run<'a, R: Send, T: Element, const D: usize, const IS_WRITTEN: bool>(
    near: &Array<T, D, IS_WRITTEN>,
    body: impl FnOnce(&Call<'_, 'a>) -> Result<R> + Send,
) -> PyResult<R> {
    run_on(None, near, body)
}

/// Like [`run`], on all ranks of an mpi4py communicator if there is one. They call it together.
pub fn run_on<'a, R: Send, T: Element, const D: usize, const IS_WRITTEN: bool>(
    comm: Option<&Bound<'_, PyAny>>,
    near: &Array<T, D, IS_WRITTEN>,
    body: impl FnOnce(&Call<'_, 'a>) -> Result<R> + Send,
) -> PyResult<R> {
    let devices = devices_from_environment().unwrap_or_else(|| devices_at(near.gpu()));
    let team = Team::new(comm, Some(devices))?;
    let work = |world: &World| {
        let outcome = world.borrowing(|scope| body(&Call { world, scope, arrays: Cell::new(0) }));
        // If the error is this rank's alone, the others learn of it here.
        outcome.inspect_err(|error| drop(guest::agree::<()>(world, "a call", Err(error.clone()))))
    };
    Python::attach(|py| {
        enter(py, |home| team.work(home, |world| home.interruptible(world, || work(world))))
    })
}

impl<'a> Call<'_, 'a> {
    /// That in which the fields live.
    pub fn world(&self) -> &World {
        self.world
    }

    /// The grid of which this rank has a block of this `shape`. The ranks' blocks follow each other
    /// along the first axis.
    #[track_caller]
    pub fn grid<const D: usize>(&self, shape: [usize; D]) -> Result<Grid<D>> {
        if self.world.ranks() == 1 {
            let cause = || Error::Input(format!("an array of shape {shape:?} is empty"));
            return if shape.contains(&0) { Err(cause()) } else { self.world.grid(shape) };
        }
        let all = guest::gather(self.world, "a grid", &shape.to_vec())?;
        if let Some(rank) = all.iter().position(|theirs| theirs[1..] != all[0][1..]) {
            return Err(Error::Input(format!(
                "ranks 0 and {rank} have arrays of shape {:?} and {:?}, which may differ only on \
                 the first axis",
                all[0], all[rank]
            )));
        }
        let start = all[..self.world.rank()].iter().map(|theirs| theirs[0]).sum();
        let mut block = shape.map(|extent| 0..extent);
        block[0] = start..start + shape[0];
        self.world.grid_by_rank(block)
    }

    /// The array as a field on the [`grid`](Self::grid) of its shape, with walls of 0.
    ///
    /// Kernels work in the array itself, unless it lies on another device, has components, or meets a
    /// stencil, a chain of stencil passes or a `swap` in a loop. Then it is copied in once, and back at the
    /// end if it was written. Arrays may overlap only if both are just read.
    #[track_caller]
    pub fn field<T: Element, const D: usize, const IS_WRITTEN: bool>(
        &self,
        array: &'a Array<T, D, IS_WRITTEN>,
    ) -> Result<Field<T>> {
        self.field_on(&self.grid(array.shape())?, array, 0)
    }

    /// The array as this rank's block of any grid, with this many layers of `ghosts` around it.
    ///
    /// A stencil then works in the array itself, and finds the values beyond the walls in its ghosts.
    /// An array with ghosts is an [`ArrayMut`](crate::ArrayMut), since those between blocks are filled.
    #[track_caller]
    pub fn field_on<T: Element, const D: usize, const IS_WRITTEN: bool>(
        &self,
        grid: &Grid<D>,
        array: &'a Array<T, D, IS_WRITTEN>,
        ghosts: usize,
    ) -> Result<Field<T>> {
        let wanted =
            grid.own_block()?.map(|range| range.len().saturating_add(ghosts.saturating_mul(2)));
        if array.shape() != wanted && array.len() > 0 {
            let given = array.shape();
            return Err(Error::Input(format!(
                "expected an array of shape {wanted:?}, not {given:?}"
            )));
        }
        let number = self.arrays.replace(self.arrays.get() + 1) + 1;
        let field = self.scope.field(grid, array.borrowed()?.ghosts(ghosts))?;
        Ok(field.named(&format!("array {number} of the call")))
    }
}
