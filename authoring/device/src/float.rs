//! The two float types, for kernels that serve both.

use core::fmt::{Debug, Display, LowerExp};
use core::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};
use core::panic::RefUnwindSafe;

use crate::Number;
use crate::math::Portable;

/// `f32` or `f64`. A kernel that is generic over it is compiled for both.
///
/// Its methods are exact or correctly rounded, so they give the same bits on every device. On the
/// GPU, where `std` is missing, `x.sqrt()` needs this trait in scope outside a `#[kernel]`. The
/// other functions are in [`math`](crate::math).
pub trait Float:
    Number
    + Portable
    + Default
    + Debug
    + Display
    + LowerExp
    + PartialOrd
    + RefUnwindSafe
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// The gap between 1 and the next larger number.
    const EPSILON: Self;
    /// The smallest positive normal number.
    const MIN_POSITIVE: Self;
    /// The largest finite number.
    const MAX: Self;

    /// The nearest value to `x`.
    fn of(x: f64) -> Self;
    /// The same value as an `f64`.
    fn to_f64(self) -> f64;
    /// The magnitude.
    fn abs(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// `self * a + b` with one rounding.
    fn mul_add(self, a: Self, b: Self) -> Self;
    /// The largest integer that is not above.
    fn floor(self) -> Self;
    /// The smallest integer that is not below.
    fn ceil(self) -> Self;
    /// The integer part.
    fn trunc(self) -> Self;
    /// This magnitude with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;
    /// Whether it is neither infinite nor NaN.
    fn is_finite(self) -> bool;
    /// Whether it is NaN.
    fn is_nan(self) -> bool;
}

macro_rules! float {
    ($T:ident) => {
        impl Float for $T {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const EPSILON: Self = $T::EPSILON;
            const MIN_POSITIVE: Self = $T::MIN_POSITIVE;
            const MAX: Self = $T::MAX;

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as $T
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            float!(@core $T: abs() -> Self, copysign(sign) -> Self, is_finite() -> bool, is_nan() -> bool);
            float!(@std $T: sqrt(), mul_add(a, b), floor(), ceil(), trunc());
        }
    };
    (@core $T:ident: $($name:ident($($arg:ident),*) -> $Result:ty),*) => {$(
        #[inline(always)]
        fn $name(self $(, $arg: Self)*) -> $Result {
            $T::$name(self $(, $arg)*)
        }
    )*};
    (@std $T:ident: $($name:ident($($arg:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(self $(, $arg: Self)*) -> Self {
            #[cfg(target_arch = "nvptx64")]
            return core::$T::math::$name(self $(, $arg)*);
            #[cfg(not(target_arch = "nvptx64"))]
            return $T::$name(self $(, $arg)*);
        }
    )*};
}
float!(f32);
float!(f64);
