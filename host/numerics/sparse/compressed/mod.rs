//! Matrices as compressed rows with global columns, in fields. In this form the devices multiply and
//! transpose them.

mod convert;
mod ghosts;
mod product;
mod transpose;

use std::cell::OnceCell;
use std::rc::Rc;

use ghosts::Ghosts;
use kernweave_device::Float;
pub(crate) use product::Multiplication;

use crate::api::field::{Field, Layout, launch};
use crate::api::maps::{Map, Through};
use crate::api::raw::PerShard;
use crate::error::{Error, Result};
use crate::gpu_kernels::compressed::BlockOf;

/// The places of the entries, which ascend in each row.
pub(crate) struct Skeleton {
    /// From each row to its entries.
    pub fan: Map,
    /// For each row, the shard's number of its first entry.
    starts: Field<u32>,
    /// For each entry, its column.
    indices: Field<u32>,
    pub columns: Layout,
    /// The columns come in runs of this many, which start at its multiples.
    run: u32,
    ghosts: OnceCell<Ghosts>,
}

pub(crate) struct Compressed<T> {
    pub skeleton: Rc<Skeleton>,
    pub values: Field<T>,
}

impl Skeleton {
    /// Rows of these lengths, whose columns `list` writes on the links of a map.
    #[track_caller]
    pub fn new(
        counts: &Field<u32>,
        columns: &Layout,
        list: impl FnOnce(&Map, &mut Field<u32>) -> Result<()>,
    ) -> Result<Rc<Self>> {
        Self::with_starts(counts, columns, 1, |fan, _, indices| list(fan, indices))
    }

    /// The same for columns that come in runs, where `list` gets the starts too.
    #[track_caller]
    pub fn with_starts(
        counts: &Field<u32>,
        columns: &Layout,
        run: u32,
        list: impl FnOnce(&Map, &Field<u32>, &mut Field<u32>) -> Result<()>,
    ) -> Result<Rc<Self>> {
        let most = counts.layout().points().max(columns.points());
        if most >= u32::MAX as usize {
            return Err(Error::Input(format!(
                "products of matrices take fewer than {} rows and columns, not {most}",
                u32::MAX
            )));
        }
        let (fan, starts) = Map::with_counts_and_starts(counts)?;
        let mut indices = fan.links().zeros()?.named("the columns of a matrix");
        list(&fan, &starts, &mut indices)?;
        Ok(Rc::new(Self {
            fan,
            starts,
            indices,
            columns: columns.clone(),
            run,
            ghosts: OnceCell::new(),
        }))
    }

    /// The one in which each row has a single entry, in the column of its block of `size` rows.
    #[track_caller]
    pub fn of_blocks(rows: &Layout, size: usize, blocks: &Layout) -> Result<Rc<Self>> {
        let mut ones = rows.zeros()?;
        ones.fill(1);
        Self::new(&ones, blocks, |_, indices| {
            launch(BlockOf, indices, size as u32);
            Ok(())
        })
    }

    /// Whether the two have the same layouts and places. All ranks call it together.
    #[track_caller]
    pub fn is_like(&self, other: &Self) -> Result<bool> {
        let layouts = |of: &Self| [of.rows(), &of.columns, of.fan.links()].map(Layout::clone);
        let digests = |of: &Self| Result::Ok([of.starts.digest()?, of.indices.digest()?]);
        Ok(std::ptr::eq(self, other)
            || layouts(self) == layouts(other) && digests(self)? == digests(other)?)
    }

    pub fn rows(&self) -> &Layout {
        self.fan.points()
    }

    pub fn entries(&self) -> u64 {
        self.fan.links().points() as u64
    }

    /// The entries in a row, rounded up.
    fn mean_length(&self) -> u64 {
        self.entries().div_ceil(self.rows().points().max(1) as u64)
    }

    /// The columns of each row, for a kernel.
    pub fn indices(&self) -> Through<'_, u32> {
        self.fan.on_links(&self.indices)
    }
}

impl<T: Float> Compressed<T> {
    #[track_caller]
    pub fn zeros(skeleton: Rc<Skeleton>) -> Result<Self> {
        let values = skeleton.fan.links().zeros()?.named("the values of a matrix");
        Ok(Self { skeleton, values })
    }

    #[track_caller]
    pub fn ones(skeleton: Rc<Skeleton>) -> Result<Self> {
        let mut ones = Self::zeros(skeleton)?;
        ones.values.fill(T::ONE);
        Ok(ones)
    }

    /// The values of each row, for a kernel.
    pub fn entries(&self) -> Through<'_, T> {
        self.skeleton.fan.on_links(&self.values)
    }
}

/// The first point of each shard.
fn firsts(layout: &Layout) -> PerShard<u64> {
    layout.per_shard(|part| part.ranges()[0].start as u64)
}

/// The first point of each shard, and the end.
fn ranges(layout: &Layout) -> PerShard<[u32; 2]> {
    layout.per_shard(|part| [part.ranges()[0].start as u32, part.ranges()[0].end as u32])
}
