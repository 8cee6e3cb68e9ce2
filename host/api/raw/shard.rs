//! What differs from shard to shard in a raw launch: ranges, strides, values and threads.

use std::marker::PhantomData;
use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::Components;
use kernweave_device::abi::Param;

use crate::api::field::{Bind, Bound, Field, Layout, Runtime, no_such_axis};
use crate::backend::device::{Shape, Width};
use crate::engine::plan::{Operand, words_of};
use crate::engine::store::OVER_COMPONENTS;

/// The box of a layout's points that one shard holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardBox {
    shard: usize,
    ranges: Vec<Range<usize>>,
}

impl ShardBox {
    pub(super) fn of(layout: &Layout, shard: usize) -> Self {
        let own = layout.partition.box_of(shard);
        let range = |&axis: &usize| own.lo[axis] as usize..own.hi[axis] as usize;
        Self { shard, ranges: layout.partition.axes().iter().map(range).collect() }
    }

    /// The shard's number in the job.
    pub fn shard(&self) -> usize {
        self.shard
    }

    /// Its global indices along each axis.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// The number of its points.
    pub fn points(&self) -> usize {
        self.ranges.iter().map(Range::len).product()
    }
}

/// A kernel's parameter with a value of its own on each shard.
#[derive(Clone)]
pub struct PerShard<T>(Late, PhantomData<T>);

/// A kernel's `u64` parameter: the elements from one point of a field to the next along an axis.
#[derive(Clone)]
pub struct Stride(Late);

/// An operand whose value is picked when a shard's launch runs.
#[derive(Clone)]
struct Late(Operand, Rc<Runtime>);

impl<T: Pod> Bind<Param<T>> for &PerShard<T> {
    fn bind(self, to: &mut Bound) {
        to.push(&self.0.1, self.0.0.clone());
    }
}

impl Bind<Param<u64>> for Stride {
    fn bind(self, to: &mut Bound) {
        to.push(&self.0.1, self.0.0);
    }
}

impl Layout {
    /// A parameter that is `value(its box)` on each shard. Pass it by reference.
    pub fn per_shard<T: Pod>(&self, value: impl Fn(&ShardBox) -> T) -> PerShard<T> {
        let shards = self.runtime.machine().local.clone();
        let words = shards.map(|shard| words_of(&value(&ShardBox::of(self, shard))));
        let operand = Operand::PerShard(Width::of::<T>(), words.collect());
        PerShard(Late(operand, self.runtime.clone()), PhantomData)
    }
}

impl<T: Pod> Field<T> {
    /// The stride along an axis on each shard, for a raw kernel. That of the last axis is 1.
    ///
    /// Rows are padded, and a swap or a wider halo changes by how much. So the kernel gets the
    /// value that holds when it runs.
    #[track_caller]
    pub fn stride(&self, axis: usize) -> Stride {
        let axes = self.cell().partition.axes();
        if axis >= axes.len() {
            self.runtime().fail(no_such_axis(axis, axes.len()));
        }
        let operand = Operand::Stride(self.cell().clone(), axes[axis.min(axes.len() - 1)]);
        Stride(Late(operand, self.runtime().clone()))
    }
}

impl<T: Components, const N: usize> Field<[T; N]> {
    /// The numbers from one component of a point to the next on each shard, for a raw kernel. With it,
    /// the pointer to [component](Self::component) 0 reaches all others.
    pub fn component_stride(&self) -> Stride {
        Stride(Late(Operand::Stride(self.cell().clone(), OVER_COMPONENTS), self.runtime().clone()))
    }
}

/// The GPU threads of one raw launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    blocks: [usize; 3],
    threads: [usize; 3],
    shared_bytes: usize,
}

impl Threads {
    /// This many blocks, of this many threads each, along x, y and z or the first of them.
    pub fn new<const D: usize>(blocks: [usize; D], threads: [usize; D]) -> Self {
        const { assert!(D >= 1 && D <= 3, "a launch has 1, 2 or 3 dimensions") };
        let padded = |counts: [usize; D]| [0, 1, 2].map(|axis| *counts.get(axis).unwrap_or(&1));
        Self { blocks: padded(blocks), threads: padded(threads), shared_bytes: 0 }
    }

    /// At least `count` threads along x, in blocks of 256.
    pub fn at_least(count: usize) -> Self {
        Self::new([count.div_ceil(256).max(1)], [256])
    }

    /// Gives each block this much memory for `dynamic_shared_mem`.
    #[must_use]
    pub fn shared_bytes(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Refuses what no CUDA device can launch, also where a twin runs instead.
    pub(super) fn shape(self) -> Result<Shape, String> {
        let Self { blocks, threads, shared_bytes } = self;
        let fit = |counts: [usize; 3], most: [usize; 3]| {
            (0..3).all(|a| (1..=most[a]).contains(&counts[a]))
        };
        if !fit(blocks, [i32::MAX as usize, 65535, 65535]) {
            return Err(format!(
                "a launch has 1 to [2^31 - 1, 65535, 65535] blocks, not {blocks:?}"
            ));
        } else if !fit(threads, [1024, 1024, 64]) || threads.iter().product::<usize>() > 1024 {
            return Err(format!(
                "a block has 1 to 1024 threads, at most 64 along z, not {threads:?}"
            ));
        }
        let too_many = |_| format!("no block has {shared_bytes} bytes of shared memory");
        let shared_bytes = shared_bytes.try_into().map_err(too_many)?;
        let [blocks, threads] = [blocks, threads].map(|counts| counts.map(|count| count as u32));
        Ok(Shape::Threads { blocks, threads, shared_bytes })
    }
}
