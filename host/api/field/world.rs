//! The devices and ranks of a job.

use std::array::from_fn;
use std::iter::repeat_n;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;

use super::{Builder, Grid, Layout, Runtime, Scalar, Table};
use crate::backend::comm::Call;
use crate::engine::store::{Partition, axes_of, cut_by_weights, least_surface};
use crate::error::{Error, Result};

/// All devices of all ranks, and the statements that wait to run on them.
///
/// Every rank makes the same calls in the same order. A call records a statement and returns;
/// statements run when a value is read. Once one has failed, every later read returns its error.
#[derive(Clone)]
pub struct World(pub(crate) Rc<Runtime>);

impl World {
    /// The GPUs if there are any, on the ranks that `mpirun` or `srun` started, with the settings
    /// of the `KERNWEAVE_*` variables.
    #[track_caller]
    pub fn from_env() -> Result<Self> {
        Self::builder().build()
    }

    /// Settings that take the place of those in the environment.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// This process's number among the ranks.
    pub fn rank(&self) -> usize {
        self.0.machine().comm.rank()
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.0.machine().comm.size()
    }

    /// Runs all recorded statements, and waits for them.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.0.settle(Call::new("sync", Location::caller()))
    }

    /// The points `0..len`, cut over all shards.
    pub fn layout(&self, len: usize) -> Result<Layout> {
        Ok(Layout::clone(&*self.grid([len])?))
    }

    /// A grid of 1 to 3 dimensions, indexed like a C array and cut into blocks of least surface.
    pub fn grid<const D: usize>(&self, shape: [usize; D]) -> Result<Grid<D>> {
        let (extents, shards) = (extents(shape)?, self.0.machine().shards.len());
        let Some(weights) = &self.0.rules.split else {
            let counts = least_surface(D, extents, shards);
            return self.grid_in_blocks(shape, from_fn(|axis| counts[axes_of(D)[axis]]));
        };
        let (mut cuts, first) = (extents.map(|extent| vec![0, extent]), axes_of(D)[0]);
        cuts[first] = cut_by_weights(extents[first], weights.iter().copied());
        Ok(self.cut(cuts))
    }

    /// A grid with this many blocks along each axis. They go to the shards in C order.
    pub fn grid_in_blocks<const D: usize>(
        &self,
        shape: [usize; D],
        blocks: [usize; D],
    ) -> Result<Grid<D>> {
        let (extents, shards) = (extents(shape)?, self.0.machine().shards.len());
        if blocks.iter().try_fold(1_usize, |all, &count| all.checked_mul(count)) != Some(shards) {
            let cause =
                format!("{blocks:?} blocks do not make one for each of the {shards} shards");
            return Err(Error::Input(cause));
        }
        let mut cuts = extents.map(|extent| vec![0, extent]);
        for (&axis, count) in axes_of(D).iter().zip(blocks) {
            cuts[axis] = cut_by_weights(extents[axis], repeat_n(1, count));
        }
        Ok(self.cut(cuts))
    }

    fn cut<const D: usize>(&self, cuts: [Vec<i64>; 3]) -> Grid<D> {
        let shards = self.0.machine().shards.len();
        Grid(Layout::new(&self.0, Partition::new(D, cuts, (0..shards).collect(), shards)))
    }

    /// A value that stays with the devices.
    #[track_caller]
    pub fn scalar<T: Pod>(&self, value: T) -> Scalar<T> {
        let mut scalar = Scalar::unset(&self.0);
        scalar.fill(value);
        scalar
    }

    /// An array that every shard can read. All ranks give the same values.
    #[track_caller]
    pub fn table<T: Pod>(&self, values: &[T]) -> Result<Table<T>> {
        Table::new(&self.0, values, Location::caller())
    }
}

/// A shape on the three internal axes.
fn extents<const D: usize>(shape: [usize; D]) -> Result<[i64; 3]> {
    const { assert!(D >= 1 && D <= 3, "a grid has 1, 2 or 3 dimensions") };
    let points = shape.iter().try_fold(1_usize, |all, &extent| all.checked_mul(extent));
    if !points.is_some_and(|points| (1..1 << 60).contains(&points)) {
        return Err(Error::Input(format!(
            "a shape has between 1 and 2^60 points; {shape:?} has not"
        )));
    }
    let mut extents = [1; 3];
    axes_of(D).iter().zip(shape).for_each(|(&axis, extent)| extents[axis] = extent as i64);
    Ok(extents)
}
