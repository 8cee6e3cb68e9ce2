//! Arrays of numbers, which a field stores component by component.

use core::any::type_name;
use core::mem::MaybeUninit;

use bytemuck::Pod;

use crate::abi::{Mark, load, load_marked};
use crate::{Float, Number};

/// A number, or an array of them such as `[f64; 19]` or `[[f32; 3]; 3]`.
///
/// A field of such arrays holds all values of one component side by side, so a kernel loads only
/// the components that it uses.
pub trait Components: Pod + sealed::Sealed {
    /// The type of each component.
    type Number: Pod;
}

/// A float, or an array of them.
pub trait Floats: Components<Number: Float> {}

impl<T: Components<Number: Float>> Floats for T {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! components {
    ($([$($generics:tt)*] $Type:ty => $Number:ty;)*) => {$(
        impl<$($generics)*> sealed::Sealed for $Type {}
        impl<$($generics)*> Components for $Type {
            type Number = $Number;
        }
    )*};
}
components! {
    [T: Number] T => T;
    [T: Components, const N: usize] [T; N] => T::Number;
    [] i8 => i8;
    [] u8 => u8;
    [] i16 => i16;
    [] u16 => u16;
}

/// Whether a type is larger than one number, as far as a constant can tell.
pub const fn may_have_components<T>() -> bool {
    size_of::<T>() > align_of::<T>()
}

/// Into how many parts a field splits a `T`. Each but a lone one has the size of `T`'s alignment.
///
/// No trait can tell arrays from other `Pod` types, so this goes by the name, and the optimiser
/// folds it. Only a number's name ends within four letters, since any other has a path.
#[inline(always)]
pub fn components_of<T>() -> usize {
    if const { !may_have_components::<T>() } {
        return 1;
    }
    let innermost = match type_name::<T>().as_bytes() {
        [b'[', b'[', b'[', b'[', ..] => type_name::<T>().trim_start_matches('[').as_bytes(),
        [b'[', b'[', b'[', rest @ ..] | [b'[', b'[', rest @ ..] | [b'[', rest @ ..] => rest,
        _ => return 1,
    };
    match innermost {
        [_, _, b';', ..] | [_, _, _, b';', ..] => size_of::<T>() / align_of::<T>(),
        _ => 1,
    }
}

/// Whether a `T` has several components. Use it as the condition of an `if`, whose body is then
/// not even compiled for a number.
macro_rules! is_split {
    ($T:ty) => {
        const { $crate::abi::may_have_components::<$T>() }
        &&$crate::abi::components_of::<$T>() > 1
    };
}
pub(crate) use is_split;

/// Runs `$body` for each `$n` below a constant. The first steps are spelled out, so that values
/// stay in registers whatever the optimiser thinks of the loop.
macro_rules! each_below {
    ($count:expr, |$n:ident| $body:expr) => {
        each_below!($count, |$n| $body,
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60
            61 62 63);
        if const { $count > 64 } {
            for $n in 64..$count {
                $body;
            }
        }
    };
    ($count:expr, |$n:ident| $body:expr, $($i:literal)*) => {
        $(if const { $i < $count } {
            let $n: usize = $i;
            $body;
        })*
    };
}
pub(crate) use each_below;

/// The `T` whose `n`th component is in the low bytes of `word(n)`, which must make a valid one.
#[inline(always)]
pub(crate) unsafe fn from_components<T>(mut word: impl FnMut(usize) -> u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let (bytes, size) = (value.as_mut_ptr().cast::<u8>(), align_of::<T>());
    // SAFETY: the components fill the value, and each has at most 8 bytes.
    unsafe {
        each_below!(size_of::<T>() / align_of::<T>(), |n| {
            bytes.add(n * size).copy_from_nonoverlapping(word(n).to_le_bytes().as_ptr(), size)
        });
        value.assume_init()
    }
}

/// Shows `visit` the number and the address of each component of a value.
#[inline(always)]
pub(crate) fn each_component<T>(value: &T, mut visit: impl FnMut(usize, *const u8)) {
    let bytes = core::ptr::from_ref(value).cast::<u8>();
    each_below!(size_of::<T>() / align_of::<T>(), |n| {
        visit(n, bytes.wrapping_add(n * align_of::<T>()))
    });
}

/// One component of a `T` from a field's memory.
#[inline(always)]
pub(crate) unsafe fn load_component<T>(address: *const u8) -> u64 {
    // SAFETY: the caller gives the address of a component.
    unsafe {
        match align_of::<T>() {
            1 => load(address).into(),
            2 => load(address.cast::<u16>()).into(),
            4 => load(address.cast::<u32>()).into(),
            _ => load(address.cast::<u64>()),
        }
    }
}

/// The same for a neighbour.
#[inline(always)]
pub(crate) unsafe fn load_marked_component<T>(address: *const u8, mark: Mark) -> u64 {
    // SAFETY: the caller gives the address of a component.
    unsafe {
        match align_of::<T>() {
            1 => load_marked(address, mark).into(),
            2 => load_marked(address.cast::<u16>(), mark).into(),
            4 => load_marked(address.cast::<u32>(), mark).into(),
            _ => load_marked(address.cast::<u64>(), mark),
        }
    }
}

/// The address `points` further along a field's last axis.
#[inline(always)]
pub(crate) fn moved<T>(address: *const T, points: isize) -> *const T {
    if is_split!(T) {
        address.wrapping_byte_offset(points * align_of::<T>() as isize)
    } else {
        address.wrapping_offset(points)
    }
}

/// The element that starts at `first`, and whose components lie `gap` bytes apart.
#[inline(always)]
pub(crate) unsafe fn load_element<T: Pod>(first: *const T, gap: isize) -> T {
    // SAFETY: the caller gives a point of a field, and any bits are a `T`.
    unsafe {
        if is_split!(T) {
            from_components(
                #[inline(always)]
                |n| load_component::<T>(first.cast::<u8>().wrapping_offset(n as isize * gap)),
            )
        } else {
            load(first)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Pair<T>(T);

    #[test]
    fn only_arrays_of_numbers_are_split() {
        assert_eq!(components_of::<[f64; 19]>(), 19);
        assert_eq!(components_of::<[u8; 3]>(), 3);
        assert_eq!(components_of::<[[[f32; 2]; 3]; 4]>(), 24);
        assert_eq!(components_of::<[[[[[f64; 2]; 1]; 1]; 3]; 1]>(), 6);
        assert_eq!(components_of::<f64>(), 1);
        assert_eq!(components_of::<Pair<[f64; 2]>>(), 1);
        assert_eq!(components_of::<[Pair<f64>; 2]>(), 1);
    }
}
