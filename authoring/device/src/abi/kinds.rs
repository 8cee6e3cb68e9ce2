//! The kinds of argument that are written as references, pointers and plain values.

use core::any::TypeId;
use core::marker::PhantomData;
use core::slice;

use bytemuck::{NoUninit, Pod};

#[cfg(target_arch = "nvptx64")]
use super::Results;
#[cfg(not(target_arch = "nvptx64"))]
use super::components_of;
use super::point::Point;
#[cfg(not(target_arch = "nvptx64"))]
use super::point::Stage;
use super::{Arg, Kind, Output, Role, Words};
use crate::{
    Across, Components, Gather, Index, Inside, Line, LineMut, Linked, LinksMut, Max, Min, Near,
    Number, Row, RowMut, Sum,
};

/// `&T`.
pub struct Read<T>(PhantomData<T>);
/// `&mut T`.
pub struct Update<T>(PhantomData<T>);
/// `T`.
pub struct Param<T>(PhantomData<T>);
/// `&[T]`. Its words are an address and a length.
pub struct Table<T>(PhantomData<T>);
/// `&mut [T]`. Its words are an address and a length.
pub struct TableMut<T>(PhantomData<T>);
/// `*const T`, in a raw kernel.
pub struct Address<T>(PhantomData<T>);
/// `*mut T`, in a raw kernel.
pub struct AddressMut<T>(PhantomData<T>);
/// A returned `T`.
pub struct Write<T>(PhantomData<T>);

/// A type that a kernel takes by value, under whatever alias.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a `{Self}` by value",
    note = "a parameter is a number, a `bool`, an array, or a `#[repr(C)]` struct that derives `Pod`",
    note = "write `&T`, `&mut T`, `&[T]` and pointers out, since an alias would hide them"
)]
pub trait Taken {
    type Kind: Arg;
}

#[diagnostic::do_not_recommend]
impl<T: NoUninit> Taken for T {
    type Kind = Param<T>;
}

/// A type that a kernel returns, under whatever alias.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot return a `{Self}`",
    note = "a result is a number, an array, a `#[repr(C)]` struct that derives `Pod`, or a reduction",
    note = "only floats, and integers of 32 or 64 bits, can be reduced",
    note = "write a tuple of results out, since an alias would hide it; for a `bool`, return a `u8`"
)]
pub trait Returned {
    type Kind: Output;
}

#[diagnostic::do_not_recommend]
impl<T: Pod> Returned for T {
    type Kind = Write<T>;
}

macro_rules! own_kinds {
    ($Trait:ident: $([$($generics:tt)*] $Type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $Trait for $Type {
            type Kind = Self;
        }
    )*};
}
own_kinds! { Taken:
    [T: Pod, const D: usize, const R: usize] Near<T, D, R>,
    [T: Pod, const D: usize, const R: usize] Across<T, D, R>,
    [T: Pod, const DEPTH: usize] Inside<T, DEPTH>,
    [T: Pod] Line<T>, [T: Pod] LineMut<T>, [T: crate::Float] Row<T>, [T: Pod] Gather<T>,
    [T: crate::Float] RowMut<T>, [T: Pod] Linked<T>, [T: Pod] LinksMut<T>, [const D: usize] Index<D>
}
own_kinds! { Returned:
    [T: Components<Number: Number>] Sum<T>,
    [T: Components<Number: Number>] Max<T>,
    [T: Components<Number: Number>] Min<T>
}

macro_rules! arg {
    ($Kind:ident<$Bound:ident>: $Held:ty = |$words:ident| $hold:expr,
        $Value:ty = |$held:ident, $i:pat_param| $value:expr $(, $($more:item)*)?) => {
        // SAFETY: the host lays out the words for the role of the same name.
        #[allow(unused_unsafe, clippy::needless_lifetimes)]
        unsafe impl<T: $Bound> Arg for $Kind<T> {
            const KIND: Kind = Kind::of::<T>(Role::$Kind);
            type Element = T;
            type Held = $Held;
            type Value<'a> = $Value;

            #[inline(always)]
            unsafe fn hold($words: &mut Words) -> $Held {
                // SAFETY: the caller gives this kind's words.
                unsafe { $hold }
            }

            #[inline(always)]
            unsafe fn value<'a>($held: &'a mut $Held, $i: usize) -> $Value {
                // SAFETY: the host lends the memory for the call, and what is written to nothing else.
                unsafe { $value }
            }

            $($($more)*)?
        }
    };
}

arg!(Read<Pod>: Point<T> = |words| Point::new(words), &'a T = |held, i| &*held.at(i));
arg!(Update<Pod>: Point<T> = |words| Point::new(words), &'a mut T = |held, i| &mut *held.at(i),
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    fn release(held: Point<T>, results: &mut Results) {
        held.release(results)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    unsafe fn stage(held: &Point<T>, stage: &mut Stage<T>, i: usize) {
        if components_of::<T>() > 1 {
            // SAFETY: the caller has called `value`.
            unsafe { stage.put(i, held.whole()) }
        }
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    unsafe fn flush(held: &Point<T>, stage: &Stage<T>, start: usize, count: usize) {
        if components_of::<T>() > 1 {
            // SAFETY: the caller gives the stage that it has filled.
            unsafe { stage.flush(held, start, count) }
        }
    }
);
arg!(Param<NoUninit>: T = |words| parameter(words), T = |held, _| *held);
arg!(Table<Pod>: [u64; 2] = |words| words.value(),
    &'a [T] = |held, _| slice::from_raw_parts(held[0] as *const T, held[1] as usize));
arg!(TableMut<Pod>: [u64; 2] = |words| words.value(),
    &'a mut [T] = |held, _| slice::from_raw_parts_mut(held[0] as *mut T, held[1] as usize));
arg!(Address<Pod>: u64 = |words| words.word(), *const T = |held, _| *held as *const T);
arg!(AddressMut<Pod>: u64 = |words| words.word(), *mut T = |held, _| *held as *mut T);

/// A `bool` may also come from a condition, which is any `u32`.
#[inline(always)]
unsafe fn parameter<T: NoUninit>(words: &mut Words) -> T {
    // SAFETY: the caller knows that a valid `T` follows, or a condition.
    unsafe {
        if const { size_of::<T>() == 1 } && TypeId::of::<T>() == TypeId::of::<bool>() {
            core::mem::transmute_copy(&(words.word() as u32 != 0))
        } else {
            words.components()
        }
    }
}

impl<T: Pod> Output for Write<T> {
    const KIND: Kind = Kind::of::<T>(Role::Write);
    type Value = T;
    type Element = T;

    #[inline(always)]
    fn element(value: T) -> T {
        value
    }
}
