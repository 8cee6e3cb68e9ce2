//! The arithmetic of scalars.

use std::ops;
use std::panic::Location;

use bytemuck::Pod;
use kernweave_device::abi::Type;
use kernweave_device::{Components, Float, Floats, Number};

use super::scalar::{Single, bound};
use super::{Bound, Scalar};
use crate::backend::device::Code;
use crate::engine::plan::Operand;
use crate::gpu_kernels::arithmetic as floats;
use crate::gpu_kernels::integers::{self, Operation};

/// Records one kernel on the operands of `bound`, at least one of which is a scalar.
#[track_caller]
fn compute<R: Pod>(code: Code, mut bound: Bound) -> Scalar<R> {
    let result = Scalar::unset(&bound.worlds[0]);
    bound.operands.push(result.operand());
    let call = bound.take_call(code);
    bound.record(vec![call], None, Location::caller());
    result
}

/// The kernel for an operation on two numbers. One for integers also takes the operation.
fn code_for(of: Type, operation: Operation) -> Code {
    fn for_floats<T: Float>(operation: Operation) -> Code {
        macro_rules! named {
            ($($Name:ident)*) => {
                match operation {
                    $(Operation::$Name => Code::of::<_, T>(floats::$Name),)*
                }
            };
        }
        named!(Add Subtract Multiply Divide Remainder Larger Smaller Less LessOrEqual Equal)
    }
    use Operation::{Equal, Less, LessOrEqual};
    match (of, matches!(operation, Less | LessOrEqual | Equal)) {
        (Type::F32, _) => for_floats::<f32>(operation),
        (Type::F64, _) => for_floats::<f64>(operation),
        (Type::I32, false) => Code::of(integers::ComputeI32),
        (Type::I64, false) => Code::of(integers::ComputeI64),
        (Type::U32, false) => Code::of(integers::ComputeU32),
        (Type::U64, false) => Code::of(integers::ComputeU64),
        (Type::I32, true) => Code::of(integers::CompareI32),
        (Type::I64, true) => Code::of(integers::CompareI64),
        (Type::U32, true) => Code::of(integers::CompareU32),
        (Type::U64, true) => Code::of(integers::CompareU64),
    }
}

#[track_caller]
fn binary<T, R>(operation: Operation, operands: [&dyn Single<T>; 2]) -> Scalar<R>
where
    T: Components<Number: Number>,
    R: Pod,
{
    let (code, mut bound) = (code_for(T::Number::TYPE, operation), bound(&operands));
    if code.args.len() > operands.len() {
        bound.operands.push(Operand::constant(operation));
    }
    compute(code, bound)
}

impl<T: Floats> Scalar<T> {
    /// The magnitude.
    #[track_caller]
    #[must_use]
    pub fn abs(&self) -> Self {
        compute(Code::of::<_, T::Number>(floats::Absolute), bound::<T>(&[self]))
    }

    /// The square root.
    #[track_caller]
    #[must_use]
    pub fn sqrt(&self) -> Self {
        compute(Code::of::<_, T::Number>(floats::SquareRoot), bound::<T>(&[self]))
    }
}

impl<T: Float> Scalar<T> {
    /// Whether it is neither infinite nor NaN.
    #[track_caller]
    #[must_use]
    pub fn is_finite(&self) -> Scalar<u32> {
        compute(Code::of::<_, T>(floats::Finite), bound::<T>(&[self]))
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident -> $R:ty = $Operation:ident $(, $swapped:ident)?;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[must_use]
        pub fn $name(&self, other: impl Single<T>) -> Scalar<$R> {
            binary::<T, $R>(Operation::$Operation, $($swapped)?([self, &other]))
        }
    )*};
}

fn swapped<T>([a, b]: [&dyn Single<T>; 2]) -> [&dyn Single<T>; 2] {
    [b, a]
}

impl<T: Components<Number: Number>> Scalar<T> {
    methods! {
        /// The larger of the two, or NaN if either is one.
        max -> T = Larger;
        /// The smaller of the two, or NaN if either is one.
        min -> T = Smaller;
    }
}

impl<T: Number> Scalar<T> {
    methods! {
        /// `self < other`. Like the other comparisons, it does not hold for a NaN.
        less -> u32 = Less;
        /// `self ≤ other`.
        at_most -> u32 = LessOrEqual;
        /// `self > other`.
        greater -> u32 = Less, swapped;
        /// `self ≥ other`.
        at_least -> u32 = LessOrEqual, swapped;
        /// `self = other`.
        equals -> u32 = Equal;
    }
}

impl Scalar<u32> {
    /// `yes` if this condition is not 0, and otherwise `no`.
    #[track_caller]
    #[must_use]
    pub fn select<T: Number>(&self, yes: impl Single<T>, no: impl Single<T>) -> Scalar<T> {
        let mut all = bound(&[&yes, &no]);
        all.join(self.runtime());
        all.operands.insert(0, self.operand());
        // It only moves bits.
        let (single, double) =
            (Code::of::<_, f32>(floats::Select), Code::of::<_, f64>(floats::Select));
        compute(if size_of::<T>() == 4 { single } else { double }, all)
    }
}

macro_rules! operators {
    ($generics:tt $T:ty: $pairs:tt) => {
        operators!(@pairs $generics $T: Add add Add $pairs);
        operators!(@pairs $generics $T: Sub sub Subtract $pairs);
        operators!(@pairs $generics $T: Mul mul Multiply $pairs);
        operators!(@pairs $generics $T: Div div Divide $pairs);
        operators!(@pairs $generics $T: Rem rem Remainder $pairs);
    };
    (@pairs $generics:tt $T:ty: $Op:ident $op:ident $Operation:ident [$($pair:tt)*]) => {
        $(operators!(@one $generics $T: $Op $op $Operation $pair);)*
    };
    (@one [$($generics:tt)*] $T:ty: $Op:ident $op:ident $Operation:ident ($Left:ty, $Right:ty)) => {
        impl<$($generics)*> ops::$Op<$Right> for $Left {
            type Output = Scalar<$T>;

            #[track_caller]
            fn $op(self, other: $Right) -> Scalar<$T> {
                binary::<$T, $T>(Operation::$Operation, [&self, &other])
            }
        }
    };
}
operators!([T: Components<Number: Number>] T: [
    (Scalar<T>, Scalar<T>) (Scalar<T>, &Scalar<T>) (&Scalar<T>, Scalar<T>) (&Scalar<T>, &Scalar<T>)
]);
operators!([T: Floats] T: [(Scalar<T>, f64) (&Scalar<T>, f64) (f64, Scalar<T>) (f64, &Scalar<T>)]);

macro_rules! integers {
    ($($T:ty: $Convert:ident),*) => {$(
        operators!([] $T: [(Scalar<$T>, $T) (&Scalar<$T>, $T) ($T, Scalar<$T>) ($T, &Scalar<$T>)]);

        impl Scalar<$T> {
            /// The nearest float.
            #[track_caller]
            #[must_use]
            pub fn to_float<F: Float>(&self) -> Scalar<F> {
                compute(Code::of::<_, F>(integers::$Convert), bound::<$T>(&[self]))
            }
        }
    )*};
}
integers!(i32: ConvertI32, i64: ConvertI64, u32: ConvertU32, u64: ConvertU64);

macro_rules! by_kernels {
    ($([$($generics:tt)*] $T:ty, $G:ty: $Op:ident $op:ident $Kernel:ident ($Left:ty $(, $Right:ty)?);)*) => {$(
        impl<$($generics)*> ops::$Op$(<$Right>)? for $Left {
            type Output = Scalar<$T>;

            #[track_caller]
            fn $op(self $(, other: $Right)?) -> Scalar<$T> {
                let operands = bound::<$T>(&[&self $(, &other as &$Right)?]);
                compute(Code::of::<_, $G>(floats::$Kernel), operands)
            }
        }
    )*};
}

macro_rules! for_references_too {
    ($($Left:ty => $Condition:ty),*) => {$(
        by_kernels! {
            [T: Floats] T, T::Number: Neg neg Negate ($Left);
            [] u32, (): Not not Not ($Condition);
            [] u32, (): BitAnd bitand Both ($Condition, Scalar<u32>);
            [] u32, (): BitAnd bitand Both ($Condition, &Scalar<u32>);
            [] u32, (): BitOr bitor Either ($Condition, Scalar<u32>);
            [] u32, (): BitOr bitor Either ($Condition, &Scalar<u32>);
        }
    )*};
}
for_references_too!(Scalar<T> => Scalar<u32>, &Scalar<T> => &Scalar<u32>);

macro_rules! assignments {
    ($($Assign:ident $assign:ident $Operation:ident),*) => {$(
        impl<T: Components<Number: Number>, R: Single<T>> ops::$Assign<R> for Scalar<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                let value = binary::<T, T>(Operation::$Operation, [&*self, &other]);
                self.set(value);
            }
        }
    )*};
}
assignments!(AddAssign add_assign Add, SubAssign sub_assign Subtract, RemAssign rem_assign Remainder);
assignments!(MulAssign mul_assign Multiply, DivAssign div_assign Divide);
