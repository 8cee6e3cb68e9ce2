//! Makes an array of the application the storage of a field, in place or through copies.

use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use super::memory::{self, Place};
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Space, Span};
use crate::engine::store::{Cuboid, FieldCell, MOST_POINTS, Need, Part, Storage, Tenure};
use crate::{Error, Layout, Result};

/// An array as the application describes it.
pub(super) struct Array {
    pub address: u64,
    pub len: usize,
    pub ghosts: Ghosts,
    /// The extents, if the array knows them.
    pub shape: Option<Vec<usize>>,
}

pub(super) enum Ghosts {
    Even(usize),
    /// The layers before and after.
    ByAxis(Vec<[usize; 2]>),
}

/// An array that is known to fit this rank's block.
#[derive(Default)]
struct Frame {
    block: Cuboid,
    /// The block with its padding.
    outer: Cuboid,
    /// The address of each position. It has no buffer.
    part: Part,
    bytes: Range<u64>,
    /// The thinnest padding.
    pad: i64,
    place: Place,
}

impl Frame {
    fn new(layout: &Layout, field: &FieldCell, array: &Array, call: Call) -> Result<Self> {
        let (block, axes, width) =
            (layout.own_box()?, layout.partition.axes(), field.element.width);
        let (address, len, rank) = (array.address, array.len, layout.world().rank());
        let refuse =
            |why| Err(Error::statement(call.site, format!("the array of rank {rank} {why}")));
        let ghosts = match &array.ghosts {
            Ghosts::Even(width) => vec![[*width; 2]; axes.len()],
            Ghosts::ByAxis(ghosts) if ghosts.len() == axes.len() => ghosts.clone(),
            Ghosts::ByAxis(ghosts) => {
                return refuse(format!("is padded on {} axes, not {}", ghosts.len(), axes.len()));
            }
        };
        if block.is_empty() {
            return Ok(Self { pad: i64::MAX, ..Self::default() });
        }
        let points = Vec::from_iter(axes.iter().map(|&axis| block.extents()[axis] as usize));
        let padded = |(points, ghosts): (&usize, &[usize; 2])| {
            points.saturating_add(ghosts[0]).saturating_add(ghosts[1])
        };
        let shape = Vec::from_iter(points.iter().zip(&ghosts).map(padded));
        let needed = shape.iter().fold(1_usize, |all, &extent| all.saturating_mul(extent));
        let end = address.checked_add(needed.saturating_mul(width.size) as u64);
        let fits = len == needed && array.shape.as_ref().is_none_or(|given| *given == shape);
        let Some(end) = end.filter(|_| fits) else {
            let given =
                array.shape.as_ref().map(|it| format!(" of shape {it:?}")).unwrap_or_default();
            return refuse(format!(
                "has {len} values{given}, but a block of {points:?} points with its ghosts has \
                 {needed} of shape {shape:?}"
            ));
        };
        if address == 0 || !address.is_multiple_of(width.align as u64) {
            return refuse(format!("is at {address:#x}, where no {} can be", field.element.name));
        }
        let mut outer = block;
        for (&axis, [before, after]) in axes.iter().zip(&ghosts) {
            outer =
                outer.with(axis, block.lo[axis] - *before as i64, block.hi[axis] + *after as i64);
        }
        let ([_, rows, row], size) = (outer.extents(), width.size as i64);
        Ok(Self {
            block,
            outer,
            part: Part::new(None, address, outer.lo, [rows * row * size, row * size, size]),
            bytes: address..end,
            pad: ghosts.into_iter().flatten().min().expect("there is an axis") as i64,
            place: memory::locate(layout.runtime.machine(), address, call.site)?,
        })
    }

    /// The whole layers of the array across `axis`, its slowest, that hold `points` and `pad` more.
    fn layers(&self, axis: usize, points: &Cuboid, pad: i64) -> Cuboid {
        self.outer.with(axis, points.lo[axis] - pad, points.hi[axis] + pad)
    }

    /// The size of consecutive points.
    fn size_of(&self, run: &Cuboid) -> u64 {
        run.points() * self.part.strides[2] as u64
    }
}

/// A field's hold on an array, which ends when this is dropped.
pub(super) struct Loan {
    layout: Layout,
    field: Rc<FieldCell>,
    frame: Frame,
}

impl Loan {
    /// A collective call.
    ///
    /// # Safety
    ///
    /// The array must be valid, and the library's alone, until the loan is dropped.
    pub unsafe fn new(
        layout: &Layout,
        field: &Rc<FieldCell>,
        array: &Array,
        others: &[Self],
        call: Call,
    ) -> Result<Self> {
        let (machine, partition) = (layout.runtime.machine(), &layout.partition);
        let frame = Frame::new(layout, field, array, call).and_then(|frame| {
            let Range { start, end } = frame.bytes;
            let Some(other) =
                others.iter().find(|it| start < it.frame.bytes.end && it.frame.bytes.start < end)
            else {
                return Ok(frame);
            };
            let cause = format!("this array overlaps that of {}", other.field.label());
            Err(Error::statement(call.site, cause))
        });
        let frame = machine.comm.agree(call, frame)?;
        if (0..partition.shards()).any(|shard| partition.box_of(shard).points() >= MOST_POINTS) {
            return Err(Error::Memory(format!(
                "a shard holds fewer than {MOST_POINTS} points; use more ranks or devices"
            )));
        }

        // What each shard copies. Shards that shared the array would fill halos on each other's points.
        let copied = |(local, shard): (usize, usize)| {
            let points = partition.box_of(shard);
            let is_in_place = memory::place_of_shard(machine, local) == frame.place
                && (frame.pad == 0 || points == frame.block);
            (!points.is_empty() && !is_in_place)
                .then(|| frame.layers(partition.axes()[0], &points, frame.pad))
        };
        let copies = Vec::from_iter(machine.local.clone().enumerate().map(copied));
        let sizes = Vec::from_iter(copies.iter().map(|it| it.map_or(0, |it| frame.size_of(&it))));
        let all = machine.comm.all_gather(call, &(frame.part.strides, frame.pad, sizes))?;
        let bytes = all.iter().flat_map(|(.., sizes)| sizes).copied().collect();
        let need = Need { name: format!("a copy of {}", field.label()), bytes };
        let reservation = layout
            .runtime
            .allocate(call.name, call.site, || machine.ledger.reserve(need.clone()))?;

        let part = |(local, layers): (usize, &Option<Cuboid>)| {
            let (strides, device) = (frame.part.strides, &machine.devices[local]);
            let Some(layers) = layers else {
                return Ok(Part::new(None, frame.bytes.start, frame.outer.lo, strides));
            };
            let buffer = Buffer::zeros(device, Space::Own, frame.size_of(layers) as usize)?;
            let (from, to, bytes) =
                (frame.part.address(layers.lo), buffer.address(), buffer.bytes());
            machine.drain(call)?;
            let gpu = memory::place_of_shard(machine, local).or(frame.place);
            // SAFETY: the layers lie within the array, and the buffer has been cleared.
            unsafe { memory::copy(gpu, Span { from, to, bytes })? };
            Ok(Part::new(Some(buffer), to, layers.lo, strides))
        };
        let parts = copies.iter().enumerate().map(part).collect::<Result<_>>();
        let parts = parts.inspect_err(|error| machine.comm.fail(error))?;
        let pad = all.iter().map(|(_, pad, _)| *pad).min().expect("there is a rank");
        let geometry = FxBuildHasher.hash_one(Vec::from_iter(all.iter().map(|it| it.0)));
        field.storage.replace(Some(Rc::new(Storage::borrowing(
            parts,
            field.element.width,
            pad,
            geometry,
            reservation,
        ))));
        field.tenure.set(Tenure::Borrowed);
        Ok(Self { layout: layout.clone(), field: field.clone(), frame })
    }

    /// Brings back what was written in copies. The queued work must be done.
    pub fn repay(&self) -> Result<()> {
        let (machine, partition) = (self.layout.runtime.machine(), &self.layout.partition);
        let (storage, frame, axis) =
            (self.field.stored(machine)?, &self.frame, partition.axes()[0]);
        let parts = storage.parts.iter().enumerate();
        for (local, part) in
            parts.filter(|(_, part)| part.buffer.is_some() && storage.state.get().is_touched)
        {
            let points = partition.box_of(machine.local.start + local);
            let gpu = memory::place_of_shard(machine, local).or(frame.place);
            let copy = |run: Cuboid| {
                let (from, to) = (part.address(run.lo), frame.part.address(run.lo));
                // SAFETY: the run is consecutive in the array and in the copy, and the loan lasts.
                unsafe { memory::copy(gpu, Span { from, to, bytes: frame.size_of(&run) as usize }) }
            };
            if points.with(axis, 0, 0) == frame.block.with(axis, 0, 0) {
                copy(frame.layers(axis, &points, 0))?;
            } else {
                points.pieces(points.extents()[2]).try_for_each(copy)?;
            }
        }
        Ok(())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.field.tenure.set(Tenure::Returned);
        self.field.storage.take();
        self.layout.runtime.forget(self.field.id);
    }
}
