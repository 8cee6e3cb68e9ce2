//! Reductions, as a kernel returns them.

pub(crate) mod accumulator;
pub mod fold;

use bytemuck::Pod;

use crate::Components;
use crate::abi::{Kind, Output, Role};
use accumulator::{Codec, Operation, Type};

/// A term of a sum over all points, whose result does not depend on their order.
///
/// For n floats the error is at most n·2⁻⁶⁴·max|term| plus one rounding. Integers wrap around.
/// An array is reduced component by component, here and in [`Max`] and [`Min`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sum<T>(pub T);

/// A candidate for the largest value over all points. Any NaN wins, and +0 is above −0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Max<T>(pub T);

/// A candidate for the smallest value over all points. Any NaN wins, and −0 is below +0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Min<T>(pub T);

/// A type that can be reduced: `f32`, `f64`, or an integer of 32 or 64 bits.
pub trait Number: Pod + Send + Sync + sealed::Sealed {
    #[doc(hidden)]
    const TYPE: Type;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! numbers {
    ($($T:ident $Type:ident)*) => {$(
        impl sealed::Sealed for $T {}
        impl Number for $T {
            const TYPE: Type = Type::$Type;
        }
    )*};
}
numbers!(f32 F32 f64 F64 i32 I32 i64 I64 u32 U32 u64 U64);

macro_rules! reductions {
    ($($Reduction:ident)*) => {$(
        impl<T: Components<Number: Number>> Output for $Reduction<T> {
            const KIND: Kind = Kind::of::<T>(Role::Reduce(Codec(Operation::$Reduction, T::Number::TYPE)));
            type Value = Self;
            type Element = T;

            #[inline(always)]
            fn element(value: Self) -> T {
                value.0
            }
        }
    )*};
}
reductions!(Sum Max Min);
