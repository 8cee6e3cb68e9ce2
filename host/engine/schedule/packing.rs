//! The launches that copy boxes and listed points.

use std::rc::Rc;

use kernweave_device::abi::Words;

use crate::backend::comm::Call;
use crate::backend::device::{Code, Descriptor, Gate, Launch, Routine, Shape, Span, Var, Width};
use crate::engine::store::{Cells, Cuboid, Machine, Part};
use crate::error::Result;
use crate::gpu_kernels::transfer::{BoxCopy, CopyBoxes, CopyListed, CopyRun, copy_element};

/// The words of an `Index` that counts the points of a row: its first value, its step along each
/// axis, and that it runs along the last.
const POINT: [u64; 5] = [0, 0, 0, 1, 1];
/// Each component is a row of its own.
const COMPONENT: [u64; 4] = [0, 0, 1, 0];

thread_local! {
    static BOXES: Rc<Routine> = {
        static BY_ROWS: Descriptor = Descriptor::with::<CopyBoxes, ()>(copy_rows);
        routine(Code(&BY_ROWS), 4)
    };
    static LISTED: Rc<Routine> = routine(Code::of(CopyListed), 10);
    static RUN: Rc<Routine> = routine(Code::of(CopyRun), 3);
}

/// That of a kernel which takes a point, a component, some `words`, and a size and an alignment.
fn routine(code: Code, words: usize) -> Rc<Routine> {
    let words = Var::Const(Width::of_words(words));
    Routine::single(code, vec![Var::Ramp, Var::Fixed, Var::Ramp, words, Var::Fixed, Var::Fixed])
        .into()
}

fn launch(routine: Rc<Routine>, words: &[u64], points: u64, of: Width, gate: Gate) -> Launch {
    let words = [&POINT[..], &COMPONENT, words, &[of.unit().size as u64, of.align as u64]].concat();
    Launch::new(routine, words, Shape::Points([1, of.components as u32, points as u32]), gate)
}

/// A kernel does this, since the driver's own copy would tie a graph to the two allocations.
pub(super) fn copy_run(Span { from, to, bytes }: Span, of: Width, gate: Gate) -> Launch {
    let points = (bytes / of.size) as u64;
    launch(RUN.with(Rc::clone), &[from, to, points], points, of, gate)
}

/// Some [`BoxCopy`]s on a device.
#[derive(Clone, Copy)]
pub(crate) struct Boxes {
    pub address: u64,
    pub count: u64,
    pub points: u64,
}

impl Boxes {
    /// Copies them between the memory at two addresses.
    pub fn copy(self, from: u64, to: u64, of: Width, gate: Gate) -> Launch {
        launch(BOXES.with(Rc::clone), &[self.address, self.count, from, to], self.points, of, gate)
    }

    /// Takes them as runs, and copies into them the points of a shard's `own` box that are listed at
    /// `list`.
    pub fn copy_listed(self, list: u64, from: &Part, own: Cuboid, of: Width, gate: Gate) -> Launch {
        let mut words = vec![list, self.points, self.address, self.count, from.address(own.lo)];
        words.extend(bytemuck::cast_slice(&[from.block(own)]));
        words.extend([from.gap as u64, of.size as u64]);
        launch(LISTED.with(Rc::clone), &words, self.points, of, gate)
    }
}

/// Has local shards each copy a box from one part's layout to another's, and waits for that.
///
/// # Safety
///
/// Each shard must reach its box at both ends, and the queued work must be done.
pub(crate) unsafe fn copy_now<'a>(
    machine: &Machine,
    boxes: impl Iterator<Item = (usize, Cuboid, [&'a Part; 2])>,
    of: Width,
    call: Call,
) -> Result<()> {
    let mut launches = Vec::new();
    for (local, points, [from, to]) in boxes.filter(|(_, points, _)| !points.is_empty()) {
        let whole = BoxCopy {
            first: 0,
            inner: [1, 2].map(|axis| points.extents()[axis] as u32),
            from: 0,
            from_strides: from.strides,
            to: 0,
            to_strides: to.strides,
            gaps: [from.gap, to.gap],
        };
        let table = Cells::of::<BoxCopy>(machine, 1)?;
        table.write(machine, bytemuck::bytes_of(&whole))?;
        let boxes = Boxes { address: table.address(local), count: 1, points: points.points() };
        let gate = machine.gates()?.of(local);
        let launch = boxes.copy(from.address(points.lo), to.address(points.lo), of, gate);
        launches.push((local, launch, table));
    }
    for (local, launch, _) in &launches {
        // SAFETY: the caller's promise.
        unsafe { machine.devices[*local].launch(launch)? };
    }
    machine.drain(call)
}

/// The kernel `copy_boxes` for a CPU, which copies what it can of a row at once.
unsafe fn copy_rows(words: *const u64, count: usize) {
    // SAFETY: the caller gives the kernel's words, whose boxes hold these points.
    unsafe {
        let [first, _, component, boxes, len, from, to, size, align]: [u64; 9] =
            Words::new(words).value();
        let boxes = std::slice::from_raw_parts(boxes as *const BoxCopy, len as usize);
        let (mut point, end) = (first, first + count as u64);
        while point < end {
            let part = BoxCopy::find(boxes, point);
            let position = part.position(point);
            let [source, target] = part.offsets(position, component);
            let (source, target) = (from.wrapping_add(source), to.wrapping_add(target));
            let run = u64::from(part.inner[1] - position[2]).min(end - point);
            let steps = [part.from_strides[2], part.to_strides[2]].map(|stride| stride as u64);
            if steps == [size; 2] {
                std::ptr::copy(source as *const u8, target as *mut u8, (run * size) as usize);
            } else {
                let at = |first: u64, step: u64, k: u64| first.wrapping_add(step.wrapping_mul(k));
                (0..run).for_each(|k| {
                    copy_element(at(source, steps[0], k), at(target, steps[1], k), size, align)
                });
            }
            point += run;
        }
    }
}
