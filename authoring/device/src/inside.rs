//! The points within a wall, as a boundary kernel sees them.

use bytemuck::Pod;

use crate::abi::{Arg, Kind, Mark, Role, Words, load_marked};
use crate::components::{from_components, is_split, load_marked_component};

/// The `DEPTH` values of a field that lie just within the wall, in line with a boundary kernel's
/// point. The field may be the one whose boundary this is, or another on its grid.
///
/// Where the point also lies beyond another wall that is not periodic, the nearest line of the grid
/// is taken.
///
/// ```
/// # use kernweave_device::{Inside, kernel};
/// #[kernel]
/// pub fn extrapolate(ghost: &mut f64, u: Inside<f64, 2>) {
///     *ghost = u.at(0) + u.distance() as f64 * (u.at(0) - u.at(1));
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Inside<T, const DEPTH: usize = 1> {
    outermost: *const T,
    /// In bytes.
    inward: isize,
    gap: isize,
    distance: i64,
    source: u64,
}

impl<T: Pod, const DEPTH: usize> Inside<T, DEPTH> {
    /// The value `depth` points further in than the grid's outermost one. Panics unless that is
    /// less than `DEPTH`.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, depth: usize) -> T {
        assert!(depth < DEPTH, "the depth is beyond that of this `Inside`");
        // SAFETY: the grid is `DEPTH` points thick, and the shard's halo reaches those.
        unsafe {
            let first = self.outermost.wrapping_byte_offset(depth as isize * self.inward);
            let mark = Mark::new(self.source, [depth as isize, 0, 0]);
            if is_split!(T) {
                from_components(
                    #[inline(always)]
                    |n| {
                        let address = first.cast::<u8>().wrapping_offset(n as isize * self.gap);
                        load_marked_component::<T>(address, mark.of_component(n))
                    },
                )
            } else {
                load_marked(first, mark)
            }
        }
    }

    /// How far out the kernel's own point lies: 1 for the first beyond the wall.
    #[inline(always)]
    pub fn distance(&self) -> i64 {
        self.distance
    }
}

/// The words of an [`Inside`] that follow the point's position, and the address that position 0
/// would have. All have the three internal axes.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Wall {
    /// The first and the last positions of the outermost points.
    pub first: [i64; 3],
    /// See `first`.
    pub last: [i64; 3],
    /// The step that leads away from the grid.
    pub outward: [i64; 3],
    /// In bytes.
    pub strides: [i64; 3],
    /// From one component to the next.
    pub gap: i64,
}

// SAFETY: it reads `DEPTH` layers from the wall that its words describe.
unsafe impl<T: Pod, const DEPTH: usize> Arg for Inside<T, DEPTH> {
    const KIND: Kind = {
        assert!(DEPTH >= 1 && DEPTH <= 255, "a depth is between 1 and 255");
        Kind::of::<T>(Role::Inside { depth: DEPTH as u8 })
    };
    type Element = T;
    /// The position, the source of its marks, the address, and the wall.
    type Held = ([i64; 3], u64, u64, Wall);
    type Value<'a> = Self;

    #[inline(always)]
    unsafe fn hold(words: &mut Words) -> Self::Held {
        // SAFETY: the caller gives this kind's words.
        unsafe { (words.value(), words.source(), words.word(), words.value()) }
    }

    #[inline(always)]
    unsafe fn value(&mut (mut position, source, zero, wall): &mut Self::Held, i: usize) -> Self {
        position[2] += i as i64;
        let mut this =
            Self { outermost: zero as _, inward: 0, gap: wall.gap as _, distance: 0, source };
        const AXES: usize = 3;
        for_each_axis!(axis < AXES {
            let nearest = position[axis].max(wall.first[axis]).min(wall.last[axis]);
            let stride = wall.strides[axis];
            this.outermost = this.outermost.wrapping_byte_offset((nearest * stride) as isize);
            this.inward -= (wall.outward[axis] * stride) as isize;
            this.distance += wall.outward[axis] * (position[axis] - nearest);
        });
        this
    }
}
