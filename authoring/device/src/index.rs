//! The global position of a point.

use crate::abi::{Arg, Kind, Role, Words};

/// The global position of the point on a layout of `D` dimensions, whichever shard holds it.
///
/// It is signed because a boundary kernel runs on the points outside the grid.
///
/// ```
/// # use kernweave_device::{Index, kernel};
/// #[kernel]
/// pub fn ramp(Index([i, j]): Index<2>) -> f64 {
///     (i + j) as f64
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index<const D: usize = 1>(pub [i64; D]);

impl Index {
    /// The position on a layout of one dimension.
    #[inline(always)]
    pub fn get(self) -> i64 {
        self.0[0]
    }
}

// SAFETY: it reaches no memory. Its words are the position, and then its change from point to point.
unsafe impl<const D: usize> Arg for Index<D> {
    const KIND: Kind = Kind::of::<[i64; D]>(Role::Index { dims: D as u8 });
    type Element = [i64; D];
    type Held = [[i64; D]; 2];
    type Value<'a> = Self;

    #[inline(always)]
    unsafe fn hold(words: &mut Words) -> Self::Held {
        // SAFETY: the caller gives this kind's words.
        unsafe { words.value() }
    }

    #[inline(always)]
    unsafe fn value([first, step]: &mut Self::Held, i: usize) -> Self {
        let mut position = *first;
        for_each_axis!(axis < D {
            position[axis] += step[axis] * i as i64;
        });
        Self(position)
    }
}
