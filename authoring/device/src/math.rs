//! Functions that give the same bits on the CPU and the GPU.
//!
//! The methods of `std` with these names, and `%` on floats, do not. Inside a `#[kernel]` or a
//! `#[helper]` the macro sends `x.sin()`, `x.max(y)` and `x % y` here; any other function that a
//! kernel calls names them itself.

use crate::Float;

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $hidden:ident ($($arg:ident),*) = $double:ident $single:ident;)*) => {
        $(
            $(#[$doc])*
            #[inline(always)]
            pub fn $name<T: Float>(x: T $(, $arg: T)*) -> T {
                if size_of::<T>() == 8 {
                    T::of(libm::$double(x.to_f64() $(, $arg.to_f64())*))
                } else {
                    T::of(libm::$single(x.to_f64() as f32 $(, $arg.to_f64() as f32)*).into())
                }
            }
        )*

        /// What `#[kernel]` calls in place of the methods that differ between devices.
        #[doc(hidden)]
        pub trait Portable: Sized {
            fn kw_max(self, other: Self) -> Self;
            fn kw_min(self, other: Self) -> Self;
            fn kw_rem(self, other: Self) -> Self;
            fn kw_rem_euclid(self, other: Self) -> Self;
            fn kw_div_euclid(self, other: Self) -> Self;

            #[inline(always)]
            fn kw_sin_cos(self) -> (Self, Self) where Self: Float {
                (sin(self), cos(self))
            }

            #[inline(always)]
            fn kw_log(self, base: Self) -> Self where Self: Float {
                ln(self) / ln(base)
            }

            #[inline(always)]
            fn kw_powi(self, n: i32) -> Self where Self: Float {
                powi(self, n)
            }

            $(
                #[inline(always)]
                fn $hidden(self $(, $arg: Self)*) -> Self where Self: Float {
                    $name(self $(, $arg)*)
                }
            )*
        }
    };
}

functions! {
    /// The sine.
    sin kw_sin() = sin sinf;
    /// The cosine.
    cos kw_cos() = cos cosf;
    /// The tangent.
    tan kw_tan() = tan tanf;
    /// The inverse sine.
    asin kw_asin() = asin asinf;
    /// The inverse cosine.
    acos kw_acos() = acos acosf;
    /// The inverse tangent.
    atan kw_atan() = atan atanf;
    /// The angle of the point whose ordinate is `x`.
    atan2 kw_atan2(abscissa) = atan2 atan2f;
    /// The hyperbolic sine.
    sinh kw_sinh() = sinh sinhf;
    /// The hyperbolic cosine.
    cosh kw_cosh() = cosh coshf;
    /// The hyperbolic tangent.
    tanh kw_tanh() = tanh tanhf;
    /// The inverse hyperbolic sine.
    asinh kw_asinh() = asinh asinhf;
    /// The inverse hyperbolic cosine.
    acosh kw_acosh() = acosh acoshf;
    /// The inverse hyperbolic tangent.
    atanh kw_atanh() = atanh atanhf;
    /// e to the power `x`.
    exp kw_exp() = exp expf;
    /// 2 to the power `x`.
    exp2 kw_exp2() = exp2 exp2f;
    /// `exp(x) - 1`, accurate near 0.
    exp_m1 kw_exp_m1() = expm1 expm1f;
    /// The natural logarithm.
    ln kw_ln() = log logf;
    /// `ln(1 + x)`, accurate near 0.
    ln_1p kw_ln_1p() = log1p log1pf;
    /// The logarithm to base 2.
    log2 kw_log2() = log2 log2f;
    /// The logarithm to base 10.
    log10 kw_log10() = log10 log10f;
    /// `x` to the power `y`.
    powf kw_powf(y) = pow powf;
    /// The cube root.
    cbrt kw_cbrt() = cbrt cbrtf;
    /// The length of the vector (x, y).
    hypot kw_hypot(y) = hypot hypotf;
    /// The nearest integer, with halves away from 0.
    round kw_round() = round roundf;
    /// The error function.
    erf kw_erf() = erf erff;
    /// `x % y`.
    rem kw_fmod(y) = fmod fmodf;
}

/// The larger of two values. A NaN loses to a number, and `x` wins between zeros.
#[inline(always)]
pub fn max<T: Float>(x: T, y: T) -> T {
    if y > x || x.is_nan() { y } else { x }
}

/// The smaller of two values. A NaN loses to a number, and `x` wins between zeros.
#[inline(always)]
pub fn min<T: Float>(x: T, y: T) -> T {
    if y < x || x.is_nan() { y } else { x }
}

/// `x` to the power `n`, by repeated squaring.
#[inline(always)]
pub fn powi<T: Float>(mut x: T, n: i32) -> T {
    let (mut power, mut left) = (T::ONE, n.unsigned_abs());
    while left != 0 {
        if left & 1 == 1 {
            power *= x;
        }
        x *= x;
        left >>= 1;
    }
    if n < 0 { T::ONE / power } else { power }
}

/// The remainder that is not negative.
#[inline(always)]
pub fn rem_euclid<T: Float>(x: T, y: T) -> T {
    let rest = rem(x, y);
    if rest < T::ZERO { rest + y.abs() } else { rest }
}

/// The whole quotient that goes with [`rem_euclid`].
#[inline(always)]
pub fn div_euclid<T: Float>(x: T, y: T) -> T {
    let quotient = (x / y).trunc();
    if rem(x, y) < T::ZERO { quotient - T::ONE.copysign(y) } else { quotient }
}

/// A key for a sort, which ascends with the float. −0 comes before +0, and NaNs lie at the ends.
#[inline(always)]
pub fn sort_key<T: Float>(x: T) -> u64 {
    let bits = x.to_f64().to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

macro_rules! portable {
    ($methods:tt: $($T:ty)*) => { $(portable!($T, $methods);)* };
    ($T:ty, [$($name:ident = $function:path),*]) => {
        impl Portable for $T {$(
            #[inline(always)]
            #[track_caller]
            fn $name(self, other: Self) -> Self {
                $function(self, other)
            }
        )*}
    };
}
portable!(
    [kw_max = max, kw_min = min, kw_rem = rem, kw_rem_euclid = rem_euclid, kw_div_euclid = div_euclid]:
    f32 f64
);
portable!(
    [
        kw_max = Ord::max, kw_min = Ord::min, kw_rem = core::ops::Rem::rem,
        kw_rem_euclid = Self::rem_euclid, kw_div_euclid = Self::div_euclid
    ]:
    i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize
);
