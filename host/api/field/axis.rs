//! One axis of a grid: the ranks along it, and moves along it.

use std::array::from_fn;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;

use crate::api::field::{Field, Grid, no_such_axis};
use crate::api::ranks::Ranks;
use crate::backend::comm::Call;
use crate::engine::plan::{AxisMap, Beyond, Statement, Transfer};
use crate::error::{Error, Result};

impl<const D: usize> Grid<D> {
    /// The ranks whose part of the grid lies on a line with this one's along `axis`, numbered in
    /// that direction. So [`Ranks::rank`] is this rank's place along that axis of the process grid,
    /// and [`Ranks::size`] is its length. All ranks call it together.
    ///
    /// If ranks have several shards, their blocks must join into boxes of one shape.
    #[track_caller]
    pub fn ranks_along(&self, axis: usize) -> Result<Ranks> {
        let (machine, partition) = (self.runtime.machine(), &self.partition);
        let call = Call::new("ranks_along", Location::caller());
        let Some(&axis) = partition.axes().get(axis) else { return Err(no_such_axis(axis, D)) };
        // A rank's shards are consecutive and blocks are in C order, which gives the box's shape.
        let (counts, each) = (partition.counts(), machine.local.len());
        let after = |axis: usize| counts[axis + 1..].iter().product::<usize>();
        let shape: [_; 3] = from_fn(|axis| (each / after(axis)).clamp(1, counts[axis]));
        let is_regular = shape.iter().product::<usize>() == each
            && (0..3).all(|axis| counts[axis].is_multiple_of(shape[axis]))
            && machine.shards.iter().enumerate().all(|(number, shard)| shard.rank == number / each);
        let Some(block) = partition.block_of(machine.local.start).filter(|_| is_regular) else {
            let cause = "the ranks do not form a grid, since their blocks make boxes of different \
                         shapes; give each one shard, or cut the grid with `grid_in_blocks`";
            return Err(Error::statement(call.site, cause));
        };
        let line = partition.owner(from_fn(|a| if a == axis { 0 } else { block[a] }));
        Ok(Ranks::of_split(&self.world(), machine.comm.split(call, line, block[axis])?))
    }
}

impl<T: Pod> Field<T> {
    /// Takes the values of `from`, moved `by` points up along `axis`; those that leave at one end
    /// come in at the other, as in `numpy.roll`. The two fields may be cut differently.
    #[track_caller]
    pub fn roll(&mut self, from: &Self, axis: usize, by: isize) {
        self.take_moved(from, axis, by as i64, Beyond::Wrap);
    }

    /// Like [`roll`](Self::roll), but nothing comes in: the points at that end keep their values.
    #[track_caller]
    pub fn shift(&mut self, from: &Self, axis: usize, by: isize) {
        self.take_moved(from, axis, by as i64, Beyond::Nowhere);
    }

    #[track_caller]
    fn take_moved(&self, from: &Self, axis: usize, by: i64, beyond: Beyond) {
        let (runtime, site) = (self.runtime(), Location::caller());
        let (source, target) = (&from.layout().partition, &self.layout().partition);
        if !Rc::ptr_eq(runtime, from.runtime()) {
            let cause = "this statement mixes values of different worlds";
            return runtime.fail(Error::statement(site, cause));
        } else if source.shape() != target.shape() {
            let [from, to] = [from, self].map(|field| {
                format!("{} has shape {:?}", field.cell().label(), field.layout().partition.shape())
            });
            return runtime.fail(Error::statement(site, format!("{from}, but {to}")));
        }
        let Some(&axis) = source.axes().get(axis) else {
            return runtime.fail(no_such_axis(axis, source.dims));
        };
        let extent = source.whole().hi[axis];
        let by = match beyond {
            Beyond::Wrap => by % (extent - i64::from(source.faces[axis])).max(1),
            _ => by.clamp(-extent, extent),
        };
        let mut maps = [0, 1, 2].map(AxisMap::same);
        maps[axis] = AxisMap { axis, shift: -by, beyond: [beyond; 2] };
        let (from, to) = (from.cell().clone(), self.cell().clone());
        runtime.record(Statement::Transfer(Transfer { from, to, maps, site }));
    }
}
