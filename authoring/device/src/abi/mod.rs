//! How the host calls a kernel. Only `#[kernel]` and kernweave itself use this module.
//!
//! Every argument travels as a run of 64-bit [`Words`]. On the GPU they are registers that the
//! host's entry fills for one point. On the CPU they describe the first of many consecutive points,
//! and a field's value is replaced by its address.

#![allow(missing_docs, clippy::missing_safety_doc)]

mod kinds;
mod words;

pub use kinds::{Address, AddressMut, Param, Read, Table, TableMut, Update, Write};
pub use words::{Results, Words, prefetch};
pub(crate) use words::{load, load_fixed, load_once};

pub use crate::math::Portable;
pub use crate::reduce::accumulator::{Accumulator, Codec, Operation, Type};
pub use crate::reduce::fold;
pub use crate::row::{
    Format, LONG_ROW, MAX_BANDS, SHARED_BYTES_A_THREAD, SLICE, dot_rows, place_of_sums,
    sum_long_rows,
};

/// The most bytes in an element or a parameter.
pub const MAX_VALUE: usize = 256;
/// The most words that a kernel takes.
pub const MAX_INPUTS: usize = 160;
/// The most words that a kernel returns or updates.
pub const MAX_OUTPUTS: usize = 64;

/// A function marked with `#[kernel]`. `G` is its float type, if it is generic.
///
/// # Safety
///
/// Only the macro may implement this: the PTX must be that of the same function.
pub unsafe trait Kernel<G = ()>: Copy + 'static {
    #[doc(hidden)]
    type Args: Args;
    #[doc(hidden)]
    type Outputs: Outputs;
    #[doc(hidden)]
    const SOURCE: Source;

    #[doc(hidden)]
    unsafe fn call(args: <Self::Args as Args>::Values<'_>) -> <Self::Outputs as Outputs>::Values;
}

/// Where a kernel comes from.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub name: &'static str,
    pub file: &'static str,
    pub line: u32,
    /// The kernel's fragment, if a build script compiled it.
    pub ptx: Option<&'static str>,
    /// Whether it is an `unsafe` kernel of the raw layer.
    pub raw: bool,
}

/// What a kernel does with an argument or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Read,
    Update,
    Param,
    Table,
    TableMut,
    Index { dims: u8 },
    Near { dims: u8, radius: u8 },
    Across { dims: u8 },
    Line,
    LineMut,
    Row,
    Gather,
    Address,
    AddressMut,
    Write,
    Reduce(Codec),
}

/// An argument or a result, as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub role: Role,
    /// The bytes of one element.
    pub size: u16,
    pub align: u16,
}

impl Kind {
    pub const fn of<T>(role: Role) -> Self {
        assert!(size_of::<T>() <= MAX_VALUE, "an element or a parameter holds at most 256 bytes");
        assert!(size_of::<T>() > 0, "an element or a parameter cannot be empty");
        Self { role, size: size_of::<T>() as u16, align: align_of::<T>() as u16 }
    }
}

/// One kind of argument.
///
/// # Safety
///
/// `KIND` must tell the host the words that `hold` takes and the memory that `value` reaches.
pub unsafe trait Arg {
    const KIND: Kind;
    type Held;
    type Value<'a>;

    /// Decodes the argument's words, which must be as `KIND` asks.
    unsafe fn hold(words: &mut Words) -> Self::Held;
    /// The argument at the `i`th point after the one that the words describe.
    unsafe fn value(held: &mut Self::Held, i: usize) -> Self::Value<'_>;
    /// Hands back what the kernel changed in registers.
    #[inline(always)]
    fn release(_held: Self::Held, _results: &mut Results) {}
}

/// One kind of result.
pub trait Output {
    const KIND: Kind;
    type Value;
    type Element: bytemuck::Pod;

    fn element(value: Self::Value) -> Self::Element;
}

/// A tuple of [`Arg`]s.
pub trait Args {
    const KINDS: &'static [Kind];
    type Held;
    type Values<'a>;

    unsafe fn hold(words: &mut Words) -> Self::Held;
    unsafe fn values(held: &mut Self::Held, i: usize) -> Self::Values<'_>;
    fn release(held: Self::Held, results: &mut Results);
}

/// A tuple of [`Output`]s.
pub trait Outputs {
    const KINDS: &'static [Kind];
    type Values;
    type Addresses: Copy;

    unsafe fn addresses(words: &mut Words) -> Self::Addresses;
    unsafe fn store(values: Self::Values, to: Self::Addresses, i: usize);
    fn put(values: Self::Values, results: &mut Results);
}

macro_rules! tuples {
    ($($A:ident $n:tt)*) => { tuples!(@next [] $($A $n)*); };
    (@next [$($done:tt)*]) => { tuples!(@one $($done)*); };
    (@next [$($done:tt)*] $A:ident $n:tt $($rest:tt)*) => {
        tuples!(@one $($done)*);
        tuples!(@next [$($done)* $A $n] $($rest)*);
    };
    (@one $($A:ident $n:tt)*) => {
        #[allow(unused, clippy::unused_unit)]
        impl<$($A: Arg),*> Args for ($($A,)*) {
            const KINDS: &'static [Kind] = &[$($A::KIND),*];
            type Held = ($($A::Held,)*);
            type Values<'a> = ($($A::Value<'a>,)*);

            #[inline(always)]
            unsafe fn hold(words: &mut Words) -> Self::Held {
                // SAFETY: the caller vouches for each argument's words.
                unsafe { ($($A::hold(words),)*) }
            }

            #[inline(always)]
            unsafe fn values(held: &mut Self::Held, i: usize) -> Self::Values<'_> {
                // SAFETY: the caller vouches for point `i` of each argument.
                unsafe { ($($A::value(&mut held.$n, i),)*) }
            }

            #[inline(always)]
            fn release(held: Self::Held, results: &mut Results) {
                $($A::release(held.$n, results);)*
            }
        }

        #[allow(unused, clippy::unused_unit)]
        impl<$($A: Output),*> Outputs for ($($A,)*) {
            const KINDS: &'static [Kind] = &[$($A::KIND),*];
            type Values = ($($A::Value,)*);
            type Addresses = ($(*mut $A::Element,)*);

            #[inline(always)]
            unsafe fn addresses(words: &mut Words) -> Self::Addresses {
                // SAFETY: the caller gives one word for each result.
                unsafe { ($(words.word() as *mut $A::Element,)*) }
            }

            #[inline(always)]
            unsafe fn store(values: Self::Values, to: Self::Addresses, i: usize) {
                // SAFETY: the caller gives room for point `i` of each result.
                unsafe { $(to.$n.add(i).write($A::element(values.$n));)* }
            }

            #[inline(always)]
            fn put(values: Self::Values, results: &mut Results) {
                $(results.put($A::element(values.$n));)*
            }
        }
    };
}
tuples!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);

/// Runs a kernel on `count` consecutive points.
///
/// # Safety
///
/// `words` must hold each argument's words and then each result's address, valid for those points.
#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
pub unsafe fn run<K: Kernel<G>, G>(words: *const u64, count: usize) {
    let mut words = Words::new(words);
    // SAFETY: the caller's promise.
    unsafe {
        let mut held = K::Args::hold(&mut words);
        let to = K::Outputs::addresses(&mut words);
        for i in 0..count {
            K::Outputs::store(K::call(K::Args::values(&mut held, i)), to, i);
        }
    }
}

/// Runs a kernel on the point in the registers. Updated values come back first, then results.
///
/// # Safety
///
/// The registers must hold each argument's words.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub unsafe fn run<K: Kernel<G>, G>() {
    let mut results = Results::default();
    // SAFETY: the caller's promise.
    unsafe {
        let mut held = K::Args::hold(&mut Words::default());
        let values = K::call(K::Args::values(&mut held, 0));
        K::Args::release(held, &mut results);
        K::Outputs::put(values, &mut results);
    }
}
