//! Matches what a launch is given with what its kernel takes, at compile time.
//!
//! The traits are public so that they can stand in bounds, but no user can name them.

use std::rc::Rc;

use bytemuck::{NoUninit, Pod};
use kernweave_device::abi::{
    self, Address, AddressMut, Param, Read, Role, TableMut, Update, Write,
};
use kernweave_device::{
    Across, Gather, Index, Inside, Kernel, Line, LineMut, Linked, LinksMut, Max, Min, Near, Row,
    RowMut, Sum,
};
use smallvec::{SmallVec, smallvec};

use super::{Field, Runtime, Scalar, Table};
use crate::backend::device::Code;
use crate::engine::plan::{Apply, Args, Boundaries, Halo, Operand, Pass, Slice};
use crate::engine::store::Tenure;

/// The operands of a statement, and the world that they come from.
#[derive(Default)]
pub struct Bound {
    pub(crate) operands: Args,
    /// For some of those, the components that are meant.
    pub(super) slices: Vec<(usize, Slice)>,
    /// More than one is an error.
    pub(super) worlds: SmallVec<[Rc<Runtime>; 1]>,
    /// What keeps other values in step with those that the statement writes.
    pub(super) followers: Vec<Pass>,
}

impl Bound {
    pub(crate) fn in_world(runtime: &Rc<Runtime>) -> Self {
        Self { worlds: smallvec![runtime.clone()], ..Self::default() }
    }

    /// The world of the operands, if they have exactly one.
    pub(crate) fn world(&self) -> Option<&Rc<Runtime>> {
        self.worlds.first().filter(|_| self.worlds.len() == 1)
    }

    pub(crate) fn join(&mut self, runtime: &Rc<Runtime>) {
        if !self.worlds.iter().any(|known| Rc::ptr_eq(known, runtime)) {
            self.worlds.push(runtime.clone());
        }
    }

    pub(crate) fn push(&mut self, runtime: &Rc<Runtime>, operand: Operand) {
        self.join(runtime);
        self.operands.push(operand);
    }

    /// Has these passes recorded after the statement, at its line.
    pub(crate) fn then(&mut self, passes: Vec<Pass>) {
        self.followers.extend(passes);
    }

    /// Binds a kernel's results and arguments.
    pub(crate) fn apply<K: Signature<G>, G>(
        &mut self,
        kernel: K,
        outputs: impl Binds<K::Gives>,
        inputs: impl Binds<K::Takes>,
    ) -> Apply {
        inputs.bind_all(self);
        outputs.bind_all(self);
        self.take_call(Code::of(kernel))
    }

    /// A call whose arguments and then outputs are the operands so far, with an index wherever the
    /// kernel wants one.
    pub(crate) fn take_call(&mut self, code: Code) -> Apply {
        let mut args = std::mem::take(&mut self.operands);
        let mut slices = std::mem::take(&mut self.slices);
        let outputs = args.drain(args.len() - code.outputs.len()..).collect();
        for (place, kind) in code.args.iter().enumerate() {
            if matches!(kind.role, Role::Index { .. }) {
                args.insert(place, Operand::Index);
                slices.iter_mut().for_each(|(sliced, _)| *sliced += usize::from(*sliced >= place));
            }
        }
        Apply { code: Some(code), args, outputs, slices }
    }
}

/// A value that can stand for a kernel's argument or result of the kind `A`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not fit this argument or result of the kernel",
    label = "the kernel has `{A}` here",
    note = "a field or scalar that is written is passed as `&mut`, one that is read as `&`"
)]
pub trait Bind<A> {
    #[doc(hidden)]
    fn bind(self, to: &mut Bound);
}

macro_rules! bind {
    ($([$($generics:tt)*] $Kind:ty: $($Value:ty),+ => $operand:expr;)*) => {$(
        bind!(@each [$($generics)*] $Kind: $($Value),+ => $operand);
    )*};
    (@each $generics:tt $Kind:ty: $($Value:ty),+ => $operand:expr) => {$(
        bind!(@one $generics $Kind: $Value => $operand);
    )+};
    (@one [$($generics:tt)*] $Kind:ty: $Value:ty => $operand:expr) => {
        impl<T: Pod, $($generics)*> Bind<$Kind> for $Value {
            fn bind(self, to: &mut Bound) {
                to.push(self.runtime(), $operand(&*self));
            }
        }
    };
}

fn field<T: Pod>(field: &Field<T>) -> Operand {
    Operand::Field(field.cell().clone())
}

fn halo<T: Pod, const R: usize>(field: &Field<T>) -> Operand {
    let (boundaries, field) = (field.boundaries.clone(), field.cell().clone());
    Operand::Halo(Halo { field, boundaries, width: R as i64 })
}

bind! {
    [] Read<T>: &Field<T> => field;
    [] Update<T>: &mut Field<T> => field;
    [] Write<T>: &mut Field<T> => field;
    [] Gather<T>: &Field<T> => field;
    [] Address<T>: &Field<T> => field;
    [] AddressMut<T>: &mut Field<T> => field;
    [] Line<T>: &Field<T> => field;
    [] LineMut<T>: &mut Field<T> => field;
    [const D: usize, const R: usize] Near<T, D, R>: &Field<T> => halo::<T, R>;
    [const D: usize, const R: usize] Across<T, D, R>: &Field<T> => halo::<T, R>;
    [const DEPTH: usize] Inside<T, DEPTH>: &Field<T> => field;
    [] Read<T>: &Scalar<T> => Scalar::operand;
    [] Param<T>: &Scalar<T> => Scalar::operand;
    [] Update<T>: &mut Scalar<T> => Scalar::operand;
    [] Write<T>: &mut Scalar<T> => Scalar::operand;
    [] Sum<T>: &mut Scalar<T> => Scalar::operand;
    [] Max<T>: &mut Scalar<T> => Scalar::operand;
    [] Min<T>: &mut Scalar<T> => Scalar::operand;
    [] abi::Table<T>: &Table<T> => Table::operand;
    [] TableMut<T>: &mut Table<T> => Table::operand;
}

/// A field with other boundaries than its own, and for an `Across` with a reach that is chosen at
/// run time. A reach of 0 needs no exchange.
pub(crate) struct Within<'a, T>(pub &'a Field<T>, pub &'a Rc<Boundaries>, pub usize);

impl<T: Pod> Within<'_, T> {
    fn push(&self, width: usize, to: &mut Bound) {
        let (mut field, boundaries) = (self.0.cell().clone(), self.1.clone());
        if field.tenure.get() == Tenure::Borrowed && !Rc::ptr_eq(&self.0.boundaries, self.1) {
            // Other boundaries must not overwrite the application's ghosts.
            let mut copy = self.0.layout().scratch::<T>();
            copy.set(self.0);
            field = copy.cell().clone();
        }
        to.push(self.0.runtime(), Operand::Halo(Halo { field, boundaries, width: width as i64 }));
    }
}

impl<T: Pod, const D: usize, const R: usize> Bind<Near<T, D, R>> for Within<'_, T> {
    fn bind(self, to: &mut Bound) {
        self.push(R, to);
    }
}

impl<T: Pod, const D: usize, const R: usize> Bind<Across<T, D, R>> for Within<'_, T> {
    fn bind(self, to: &mut Bound) {
        self.push(self.2, to);
    }
}

/// A shard's whole part of a field on one axis, as a kernel's `&[T]`.
#[derive(Clone, Copy)]
pub(crate) struct Whole<'a, T>(pub &'a Field<T>);

/// The same as a `&mut [T]`. The kernel must see to it that no two points write one place.
pub(crate) struct WholeMut<'a, T>(pub &'a mut Field<T>);

impl<T: Pod> Bind<abi::Table<T>> for Whole<'_, T> {
    fn bind(self, to: &mut Bound) {
        to.push(self.0.runtime(), field(self.0));
    }
}

impl<T: Pod> Bind<TableMut<T>> for WholeMut<'_, T> {
    fn bind(self, to: &mut Bound) {
        to.push(self.0.runtime(), field(self.0));
    }
}

/// A condition stands for a `bool`.
impl Bind<Param<bool>> for &Scalar<u32> {
    fn bind(self, to: &mut Bound) {
        to.push(self.runtime(), self.operand());
    }
}

impl<T: NoUninit> Bind<Param<T>> for T {
    fn bind(self, to: &mut Bound) {
        to.operands.push(Operand::constant(self));
    }
}

/// A kind of argument or result, which goes in front of a list unless the library supplies it.
pub trait Listed {
    #[doc(hidden)]
    type Before<Rest>;
}

impl<const D: usize> Listed for Index<D> {
    type Before<Rest> = Rest;
}

macro_rules! listed {
    ($($Kind:ty $([$($generics:tt)*])?),*) => {$(
        impl<T, $($($generics)*)?> Listed for $Kind {
            type Before<Rest> = (Self, Rest);
        }
    )*};
}
listed!(Read<T>, Update<T>, Write<T>, Param<T>, abi::Table<T>, TableMut<T>, Row<T>, Gather<T>);
listed!(Address<T>, AddressMut<T>, Line<T>, LineMut<T>, Sum<T>, Max<T>, Min<T>);
listed!(Linked<T>, LinksMut<T>, RowMut<T>);
listed!(Near<T, D, R> [const D: usize, const R: usize]);
listed!(Inside<T, DEPTH> [const DEPTH: usize]);
listed!(Across<T, D, R> [const D: usize, const R: usize]);

/// A tuple of kinds.
pub trait Kinds {
    /// Those that the caller gives, as `(A, (B, ()))`.
    type List;
}

/// Nothing, one value or a tuple of values for a list of kinds.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not match what the kernel takes or returns",
    note = "give `()` for none, a bare value for one and a tuple for more; leave out `Index`"
)]
pub trait Binds<List> {
    #[doc(hidden)]
    fn bind_all(self, to: &mut Bound);
}

impl<A, X: Bind<A>> Binds<(A, ())> for X {
    fn bind_all(self, to: &mut Bound) {
        self.bind(to);
    }
}

macro_rules! tuples {
    (@kinds) => { () };
    (@kinds $A:ident $($rest:ident)*) => { $A::Before<tuples!(@kinds $($rest)*)> };
    (@list) => { () };
    (@list $A:ident $($rest:ident)*) => { ($A, tuples!(@list $($rest)*)) };
    (@binds $A:ident $X:ident) => {};
    (@binds $($A:ident $X:ident)*) => {
        #[allow(non_snake_case, unused)]
        impl<$($A, $X: Bind<$A>),*> Binds<tuples!(@list $($A)*)> for ($($X,)*) {
            fn bind_all(self, to: &mut Bound) {
                let ($($X,)*) = self;
                $($X.bind(to);)*
            }
        }
    };
    (@one $($A:ident $X:ident)*) => {
        impl<$($A: Listed),*> Kinds for ($($A,)*) {
            type List = tuples!(@kinds $($A)*);
        }
        tuples!(@binds $($A $X)*);
    };
    () => { tuples!(@one); };
    ($A:ident $X:ident $($rest:ident)*) => {
        tuples!(@one $A $X $($rest)*);
        tuples!($($rest)*);
    };
}
tuples!(A XA B XB C XC D XD E XE F XF G XG H XH I XI J XJ K XK L XL M XM N XN O XO P XP);

/// A kernel, with the lists of what a launch gives it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kernel",
    note = "a `#[kernel] fn my_step` is launched by the name `MyStep`"
)]
pub trait Signature<G>: Kernel<G> {
    /// Its arguments.
    type Takes;
    /// Its results.
    type Gives;
}

impl<G, K: Kernel<G, Args: Kinds, Outputs: Kinds>> Signature<G> for K {
    type Takes = <K::Args as Kinds>::List;
    type Gives = <K::Outputs as Kinds>::List;
}
