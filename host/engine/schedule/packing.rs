//! The launches that copy boxes and listed points.

use std::rc::Rc;

use kernweave_device::abi::Words;

use crate::backend::device::{Code, Descriptor, Gate, Launch, Routine, Shape, Span, Var, Width};
use crate::gpu_kernels::transfer::{BoxCopy, CopyBoxes, CopyListed, CopyRun, copy_element};

/// The words of an `Index` that counts the points of a row: its first value, its step along each
/// axis, and that it runs along the last.
const COUNTING: [u64; 5] = [0, 0, 0, 1, 1];

thread_local! {
    static BOXES: Rc<Routine> = {
        static BY_ROWS: Descriptor = Descriptor::with::<CopyBoxes, ()>(copy_rows);
        routine(Code(&BY_ROWS), Width::of::<[u64; 4]>())
    };
    static LISTED: Rc<Routine> = routine(Code::of(CopyListed), Width::of::<[u64; 5]>());
    static RUN: Rc<Routine> = routine(Code::of(CopyRun), Width::of::<[u64; 2]>());
}

/// That of a kernel which takes an index, some `words`, and an element's size and alignment.
fn routine(code: Code, words: Width) -> Rc<Routine> {
    let vars = vec![Var::Ramp, Var::Fixed, Var::Const(words), Var::Fixed, Var::Fixed];
    Routine::single(code, vars).into()
}

fn launch(routine: Rc<Routine>, words: &[u64], points: u64, of: Width, gate: Gate) -> Launch {
    let words = [&COUNTING, words, &[of.size as u64, of.align as u64]].concat();
    Launch::new(routine, words, Shape::Points([1, 1, points as u32]), gate)
}

/// A kernel does this, since the driver's own copy would tie a graph to the two allocations.
pub(super) fn copy_run(Span { from, to, bytes }: Span, of: Width, gate: Gate) -> Launch {
    launch(RUN.with(Rc::clone), &[from, to], (bytes / of.size) as u64, of, gate)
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

    /// Takes them as runs, and copies the points that are listed at `list` into them.
    pub fn copy_listed(self, list: u64, from: u64, of: Width, gate: Gate) -> Launch {
        let words = [list, self.points, self.address, self.count, from];
        launch(LISTED.with(Rc::clone), &words, self.points, of, gate)
    }
}

/// The kernel `copy_boxes` for a CPU, which copies what it can of a row at once.
unsafe fn copy_rows(words: *const u64, count: usize) {
    // SAFETY: the caller gives the kernel's words, whose boxes hold these points.
    unsafe {
        let [first, _, boxes, len, from, to, size, align]: [u64; 8] = Words::new(words).value();
        let boxes = std::slice::from_raw_parts(boxes as *const BoxCopy, len as usize);
        let (mut point, end) = (first, first + count as u64);
        while point < end {
            let part = BoxCopy::find(boxes, point);
            let position = part.position(point);
            let [source, target] = part.offsets(position);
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
