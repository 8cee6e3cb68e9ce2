//! Single values that stay with the devices, and their arithmetic.

use std::marker::PhantomData;
use std::ops;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::{Float, Kernel};
use smallvec::smallvec;

use super::{Bound, Runtime};
use crate::backend::comm::Call;
use crate::backend::device::Code;
use crate::engine::plan::{Apply, Operand};
use crate::engine::store::{Element, Machine, Slot, fresh_id};
use crate::error::Result;
use crate::gpu_kernels::arithmetic as kernels;

/// One value that statements read and write without the host waiting for it.
///
/// Arithmetic on scalars gives new scalars. A comparison gives a `Scalar<u32>` that is 1 or 0.
/// A new scalar whose statement a stop has skipped is 0.
pub struct Scalar<T> {
    pub(crate) slot: Slot,
    runtime: Rc<Runtime>,
    born: u64,
    element: PhantomData<T>,
}

impl<T> Drop for Scalar<T> {
    fn drop(&mut self) {
        self.runtime.release(self.born, || "a scalar".into());
    }
}

/// A scalar, a reference to one, or an `f64` constant.
pub trait Single<T> {
    #[doc(hidden)]
    fn bind(&self, to: &mut Bound);
}

impl<T: Pod> Single<T> for Scalar<T> {
    fn bind(&self, to: &mut Bound) {
        to.push(&self.runtime, self.operand());
    }
}

impl<T: Pod> Single<T> for &Scalar<T> {
    fn bind(&self, to: &mut Bound) {
        to.push(&self.runtime, self.operand());
    }
}

impl<T: Float> Single<T> for f64 {
    fn bind(&self, to: &mut Bound) {
        to.operands.push(Operand::constant(T::of(*self)));
    }
}

/// Records one operation on the operands of `bound`, at least one of which is a scalar.
#[track_caller]
fn compute<R: Pod, G>(kernel: impl Kernel<G>, mut bound: Bound) -> Scalar<R> {
    let result = Scalar::unset(&bound.worlds[0]);
    let call = bound.take_call(Code::of(kernel), [result.operand()].into());
    bound.record(vec![call], None, Location::caller());
    result
}

fn bound<T>(operands: &[&dyn Single<T>]) -> Bound {
    let mut bound = Bound::default();
    operands.iter().for_each(|operand| operand.bind(&mut bound));
    bound
}

/// The value of a scalar. The queued work must be done.
pub(crate) fn read<T: Pod>(machine: &Machine, slot: &Slot) -> Result<T> {
    let mut value = T::zeroed();
    slot.cells.read(machine, slot.index, bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

impl<T: Pod> Scalar<T> {
    /// A scalar that the next statement must write.
    pub(crate) fn unset(runtime: &Rc<Runtime>) -> Self {
        let cells = Rc::new(runtime.new_scalar(Element::of::<T>()));
        runtime.note_new(&cells);
        Self::in_slot(runtime, Slot { cells, index: 0 })
    }

    pub(crate) fn in_slot(runtime: &Rc<Runtime>, slot: Slot) -> Self {
        Self { slot, runtime: runtime.clone(), born: fresh_id(), element: PhantomData }
    }

    pub(crate) fn runtime(&self) -> &Rc<Runtime> {
        &self.runtime
    }

    pub(crate) fn operand(&self) -> Operand {
        Operand::Scalar(self.slot.clone())
    }

    /// Runs the statements so far and returns the value. All ranks call it together.
    #[track_caller]
    pub fn get(&self) -> Result<T> {
        self.runtime.require_value(self.slot.cells.id, Location::caller());
        self.runtime.settle(Call::new("get", Location::caller()))?;
        read(self.runtime.machine(), &self.slot)
    }

    /// Takes the value of another scalar or of a constant. This is how a loop carries state.
    #[track_caller]
    pub fn set(&mut self, value: impl Single<T>) {
        self.assign(bound(&[&value]));
    }

    /// Takes a value from the host.
    #[track_caller]
    pub fn fill(&mut self, value: T) {
        self.assign(Bound { operands: smallvec![Operand::constant(value)], ..Bound::default() });
    }

    #[track_caller]
    fn assign(&mut self, mut bound: Bound) {
        bound.join(&self.runtime);
        let call = Apply::copy(bound.operands.remove(0), self.operand());
        bound.record(vec![call], None, Location::caller());
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) -> $R:ty = $Kernel:ident($($arg:ident),*);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[must_use]
        pub fn $name(&self $(, $other: impl Single<T>)?) -> Scalar<$R> {
            methods!(@body self $Kernel $($arg)*)
        }
    )*};
    (@body $this:ident $Kernel:ident $($arg:ident)*) => {
        compute::<_, T>(kernels::$Kernel, bound(&[$(&methods!(@arg $this $arg)),*]))
    };
    (@arg $this:ident this) => { $this };
    (@arg $this:ident $other:ident) => { $other };
}

impl<T: Float> Scalar<T> {
    methods! {
        /// The magnitude.
        abs() -> T = Absolute(this);
        /// The square root.
        sqrt() -> T = SquareRoot(this);
        /// The larger of the two, or NaN if either is one.
        max(other) -> T = Larger(this, other);
        /// The smaller of the two, or NaN if either is one.
        min(other) -> T = Smaller(this, other);
        /// `self < other`. Like the other comparisons, it does not hold for a NaN.
        less(other) -> u32 = Less(this, other);
        /// `self ≤ other`.
        at_most(other) -> u32 = LessOrEqual(this, other);
        /// `self > other`.
        greater(other) -> u32 = Less(other, this);
        /// `self ≥ other`.
        at_least(other) -> u32 = LessOrEqual(other, this);
        /// `self = other`.
        equals(other) -> u32 = Equal(this, other);
        /// Whether it is neither infinite nor NaN.
        is_finite() -> u32 = Finite(this);
    }
}

impl Scalar<u32> {
    /// `yes` if this condition is not 0, and otherwise `no`.
    #[track_caller]
    #[must_use]
    pub fn select<T: Float>(&self, yes: impl Single<T>, no: impl Single<T>) -> Scalar<T> {
        let mut all = bound(&[&yes, &no]);
        all.join(&self.runtime);
        all.operands.insert(0, self.operand());
        compute::<_, T>(kernels::Select, all)
    }
}

macro_rules! operators {
    ($generics:tt $T:ty, $G:ty: $($Op:ident $op:ident $Kernel:ident),*; $pairs:tt) => {
        $(operators!(@pairs $generics $T, $G: $Op $op $Kernel $pairs);)*
    };
    (@pairs $generics:tt $T:ty, $G:ty: $Op:ident $op:ident $Kernel:ident [$($pair:tt)*]) => {
        $(operators!(@one $generics $T, $G: $Op $op $Kernel $pair);)*
    };
    (@one [$($generics:tt)*] $T:ty, $G:ty: $Op:ident $op:ident $Kernel:ident ($Left:ty $(, $Right:ty)?)) => {
        impl<$($generics)*> ops::$Op$(<$Right>)? for $Left {
            type Output = Scalar<$T>;

            #[track_caller]
            fn $op(self $(, other: $Right)?) -> Scalar<$T> {
                compute::<_, $G>(kernels::$Kernel, bound::<$T>(&[&self $(, &other as &$Right)?]))
            }
        }
    };
}
operators!([T: Float] T, T: Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide; [
    (Scalar<T>, Scalar<T>) (Scalar<T>, &Scalar<T>) (&Scalar<T>, Scalar<T>) (&Scalar<T>, &Scalar<T>)
    (Scalar<T>, f64) (&Scalar<T>, f64) (f64, Scalar<T>) (f64, &Scalar<T>)
]);
operators!([T: Float] T, T: Neg neg Negate; [(Scalar<T>) (&Scalar<T>)]);
operators!([] u32, (): BitAnd bitand Both, BitOr bitor Either; [
    (Scalar<u32>, Scalar<u32>) (Scalar<u32>, &Scalar<u32>)
    (&Scalar<u32>, Scalar<u32>) (&Scalar<u32>, &Scalar<u32>)
]);
operators!([] u32, (): Not not Not; [(Scalar<u32>) (&Scalar<u32>)]);

macro_rules! assignments {
    ($($Assign:ident $assign:ident $Kernel:ident),*) => {$(
        impl<T: Float, R: Single<T>> ops::$Assign<R> for Scalar<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                let value = compute::<T, T>(kernels::$Kernel, bound(&[&*self, &other]));
                self.set(value);
            }
        }
    )*};
}
assignments!(AddAssign add_assign Add, SubAssign sub_assign Subtract);
assignments!(MulAssign mul_assign Multiply, DivAssign div_assign Divide);
