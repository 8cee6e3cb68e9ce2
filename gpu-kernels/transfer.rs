//! Copies of boxes and of listed points: the packing and unpacking of every exchange.
//!
//! These take addresses as integers, so only a schedule may launch them.

use kernweave_device::abi::Block;
use kernweave_device::{Index, Pod, Zeroable, kernel};

/// One box of a copy. Offsets and strides are in bytes, and a stride may be negative.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BoxCopy {
    /// The points in the boxes before this one.
    pub first: u64,
    /// The extents of the last two axes.
    pub inner: [u32; 2],
    pub from: i64,
    pub from_strides: [i64; 3],
    pub to: i64,
    pub to_strides: [i64; 3],
    /// From one component to the next, at the source and at the destination.
    pub gaps: [i64; 2],
}

impl BoxCopy {
    /// The box that holds a point of the copy.
    #[inline(always)]
    pub fn find(boxes: &[Self], point: u64) -> &Self {
        let (mut low, mut high) = (0, boxes.len());
        while high - low > 1 {
            let middle = (low + high) / 2;
            if boxes[middle].first <= point { low = middle } else { high = middle }
        }
        &boxes[low]
    }

    /// A point's position in this box.
    #[inline(always)]
    pub fn position(&self, point: u64) -> [u32; 3] {
        let within = (point - self.first) as u32;
        let row = within / self.inner[1].max(1);
        let plane = row / self.inner[0].max(1);
        [plane, row - plane * self.inner[0], within - row * self.inner[1]]
    }

    /// The offsets of a component of a position at the source and at the destination.
    #[inline(always)]
    pub fn offsets(&self, position: [u32; 3], component: u64) -> [u64; 2] {
        let ([i, j, k], n) = (position.map(i64::from), component as i64);
        let offset =
            |first, [a, b, c]: [i64; 3], gap: i64| (first + i * a + j * b + k * c + n * gap) as u64;
        [
            offset(self.from, self.from_strides, self.gaps[0]),
            offset(self.to, self.to_strides, self.gaps[1]),
        ]
    }
}

/// Copies one component of `size` bytes between addresses that suit its alignment.
#[inline(always)]
pub unsafe fn copy_element(from: u64, to: u64, size: u64, align: u64) {
    #[inline(always)]
    unsafe fn units<U: Copy>(from: u64, to: u64, size: u64) {
        for unit in 0..size as usize / size_of::<U>() {
            // SAFETY: the caller's promise.
            unsafe { *(to as *mut U).add(unit) = *(from as *const U).add(unit) };
        }
    }
    // SAFETY: the caller gives two whole components.
    unsafe {
        match align {
            8.. => units::<u64>(from, to, size),
            4.. => units::<u32>(from, to, size),
            _ => units::<u8>(from, to, size),
        }
    }
}

#[kernel]
pub fn copy_boxes(
    point: Index,
    component: u64,
    boxes: &[BoxCopy],
    from: u64,
    to: u64,
    size: u64,
    align: u64,
) {
    let part = BoxCopy::find(boxes, point.get() as u64);
    let [source, target] = part.offsets(part.position(point.get() as u64), component);
    // SAFETY: the schedule made the boxes for the memory at these two addresses.
    unsafe { copy_element(from.wrapping_add(source), to.wrapping_add(target), size, align) }
}

/// Copies the points in `list` into `runs`, each of which takes consecutive ones from its `first` on.
/// There they lie as whole elements of `whole` bytes.
#[kernel]
pub fn copy_listed(
    point: Index,
    component: u64,
    list: &[u32],
    runs: &[BoxCopy],
    from: u64,
    block: Block,
    gap: u64,
    whole: u64,
    size: u64,
    align: u64,
) {
    let (source, point) =
        (block.offset(list[point.get() as usize], size as u32), point.get() as u64);
    let run = BoxCopy::find(runs, point);
    let target = run.to as u64 + (point - run.first) * whole + component * size;
    // SAFETY: the list holds points of the field at `from`, and each run has room for its own.
    unsafe { copy_element(from + component * gap + source, target, size, align) }
}

/// Copies `len` values for each component.
#[kernel]
pub fn copy_run(point: Index, component: u64, from: u64, to: u64, len: u64, size: u64, align: u64) {
    let offset = (component * len + point.get() as u64) * size;
    // SAFETY: both addresses start as many elements as there are points.
    unsafe { copy_element(from + offset, to + offset, size, align) }
}
