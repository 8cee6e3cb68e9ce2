//! All arguments of a kernel, and all its results.

#[cfg(target_arch = "nvptx64")]
use super::Results;
#[cfg(not(target_arch = "nvptx64"))]
use super::point::{Point, Stage};
use super::{Arg, Kind, Output, Role, Words, components_of, may_have_components};

/// A tuple of [`Arg`]s.
pub trait Args {
    const KINDS: &'static [Kind];
    /// Whether `has_components` can be true.
    const MAY_HAVE_COMPONENTS: bool;
    type Held;
    type Values<'a>;
    #[cfg(not(target_arch = "nvptx64"))]
    type Stages;

    /// Whether any is a field of arrays.
    fn has_components() -> bool;
    unsafe fn hold(words: &mut Words) -> Self::Held;
    fn begin(held: &mut Self::Held, i: usize) -> usize;
    unsafe fn values(held: &mut Self::Held, i: usize) -> Self::Values<'_>;
    #[cfg(target_arch = "nvptx64")]
    fn release(held: Self::Held, results: &mut Results);
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn stage(held: &Self::Held, stages: &mut Self::Stages, i: usize);
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn flush(held: &Self::Held, stages: &Self::Stages, start: usize, count: usize);
}

/// A tuple of [`Output`]s.
pub trait Outputs {
    const KINDS: &'static [Kind];
    const MAY_HAVE_COMPONENTS: bool;
    type Values;
    #[cfg(not(target_arch = "nvptx64"))]
    type Points;
    #[cfg(not(target_arch = "nvptx64"))]
    type Stages;

    fn has_components() -> bool;
    #[cfg(target_arch = "nvptx64")]
    fn put(values: Self::Values, results: &mut Results);
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn points(words: &mut Words) -> Self::Points;
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn store(values: Self::Values, to: &Self::Points, i: usize);
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn stage(values: Self::Values, stages: &mut Self::Stages, i: usize);
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn flush(to: &Self::Points, stages: &Self::Stages, start: usize, count: usize);
}

const fn may_stream_components<A: Arg>() -> bool {
    let streams = matches!(A::KIND.role, Role::Read | Role::Update | Role::Near { .. });
    streams && may_have_components::<A::Element>()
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
            const MAY_HAVE_COMPONENTS: bool = false $(|| may_stream_components::<$A>())*;
            type Held = ($($A::Held,)*);
            type Values<'a> = ($($A::Value<'a>,)*);
            #[cfg(not(target_arch = "nvptx64"))]
            type Stages = ($(Stage<$A::Element>,)*);

            #[inline(always)]
            fn has_components() -> bool {
                false $(|| may_stream_components::<$A>() && components_of::<$A::Element>() > 1)*
            }

            #[inline(always)]
            unsafe fn hold(words: &mut Words) -> Self::Held {
                // SAFETY: the caller vouches for each argument's words.
                unsafe { ($($A::hold(words),)*) }
            }

            #[inline(always)]
            fn begin(held: &mut Self::Held, i: usize) -> usize {
                usize::MAX $(.min($A::begin(&mut held.$n, i)))*
            }

            #[inline(always)]
            unsafe fn values(held: &mut Self::Held, i: usize) -> Self::Values<'_> {
                // SAFETY: the caller vouches for point `i` of each argument.
                unsafe { ($($A::value(&mut held.$n, i),)*) }
            }

            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            fn release(held: Self::Held, results: &mut Results) {
                $($A::release(held.$n, results);)*
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn stage(held: &Self::Held, stages: &mut Self::Stages, i: usize) {
                // SAFETY: the caller's promise holds for each.
                unsafe { $($A::stage(&held.$n, &mut stages.$n, i);)* }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn flush(held: &Self::Held, stages: &Self::Stages, start: usize, count: usize) {
                // SAFETY: the caller's promise holds for each.
                unsafe { $($A::flush(&held.$n, &stages.$n, start, count);)* }
            }
        }

        #[allow(unused, clippy::unused_unit)]
        impl<$($A: Output),*> Outputs for ($($A,)*) {
            const KINDS: &'static [Kind] = &[$($A::KIND),*];
            const MAY_HAVE_COMPONENTS: bool = false $(|| may_have_components::<$A::Element>())*;
            type Values = ($($A::Value,)*);
            #[cfg(not(target_arch = "nvptx64"))]
            type Points = ($(Point<$A::Element>,)*);
            #[cfg(not(target_arch = "nvptx64"))]
            type Stages = ($(Stage<$A::Element>,)*);

            #[inline(always)]
            fn has_components() -> bool {
                false $(|| components_of::<$A::Element>() > 1)*
            }

            #[cfg(target_arch = "nvptx64")]
            #[inline(always)]
            fn put(values: Self::Values, results: &mut Results) {
                $(results.put($A::element(values.$n));)*
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn points(words: &mut Words) -> Self::Points {
                // SAFETY: the caller gives the addresses of each result.
                unsafe { ($(Point::<$A::Element>::new(words),)*) }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn store(values: Self::Values, to: &Self::Points, i: usize) {
                // SAFETY: the caller gives room for point `i` of each result.
                unsafe { $(to.$n.store(i, $A::element(values.$n));)* }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn stage(values: Self::Values, stages: &mut Self::Stages, i: usize) {
                // SAFETY: the caller's promise holds for each.
                unsafe { $(stages.$n.put(i, $A::element(values.$n));)* }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline(always)]
            unsafe fn flush(to: &Self::Points, stages: &Self::Stages, start: usize, count: usize) {
                // SAFETY: the caller's promise holds for each.
                unsafe { $(stages.$n.flush(&to.$n, start, count);)* }
            }
        }
    };
}
tuples!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
