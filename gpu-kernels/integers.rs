//! The arithmetic of integer scalars. It wraps around, and a division by 0 panics.

use kernweave_device::{Float, kernel};

/// What a kernel here does to its two operands.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(u32)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Larger,
    Smaller,
    Less,
    LessOrEqual,
    Equal,
}

macro_rules! integers {
    ($($T:ident: $compute:ident $compare:ident $convert:ident;)*) => {$(
        #[kernel]
        pub fn $compute(a: &$T, b: &$T, operation: Operation) -> $T {
            match operation {
                Operation::Add => a.wrapping_add(*b),
                Operation::Subtract => a.wrapping_sub(*b),
                Operation::Multiply => a.wrapping_mul(*b),
                Operation::Divide => a.wrapping_div(*b),
                Operation::Remainder => a.wrapping_rem(*b),
                Operation::Larger => Ord::max(*a, *b),
                _ => Ord::min(*a, *b),
            }
        }

        #[kernel]
        pub fn $compare(a: &$T, b: &$T, operation: Operation) -> u32 {
            u32::from(match operation {
                Operation::Less => a < b,
                Operation::LessOrEqual => a <= b,
                _ => a == b,
            })
        }

        #[kernel]
        pub fn $convert<T: Float>(a: &$T) -> T {
            T::of(if size_of::<T>() == 4 { (*a as f32).into() } else { *a as f64 })
        }
    )*};
}
integers! {
    i32: compute_i32 compare_i32 convert_i32;
    i64: compute_i64 compare_i64 convert_i64;
    u32: compute_u32 compare_u32 convert_u32;
    u64: compute_u64 compare_u64 convert_u64;
}
