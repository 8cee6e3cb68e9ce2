//! What the body of a closed loop may change, and what it may capture.

use std::panic::RefUnwindSafe;

use super::{Expr, Field, Runtime, Scalar, Table};

/// Something whose changing values all lie on the devices, so that the body of a
/// [`replay`](crate::World::replay) may change it.
///
/// Implement it for a struct of your own only if the body changes nothing in it but fields, scalars,
/// tables and the values of matrices.
#[diagnostic::on_unimplemented(
    message = "a closed loop cannot change a `{Self}`, which lives on the host",
    note = "keep what changes in a `Scalar`, or use `repeat`"
)]
pub trait State {}

impl<T> State for Field<T> {}
impl<T> State for Scalar<T> {}
impl<T> State for Table<T> {}
impl<S: State> State for [S] {}
impl<S: State, const N: usize> State for [S; N] {}

/// What a closed loop hands to its body in each call: a `&mut` to [`State`], or a tuple or an array
/// of those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the state of a closed loop",
    note = "give `&mut` to the fields and scalars that the body writes, in a tuple if there are several"
)]
pub trait Lend<'a, Outlives = &'a Self> {
    /// The same references, for one call.
    type Lent;

    #[doc(hidden)]
    fn lend(&'a mut self) -> Self::Lent;
}

impl<'a, S: State + ?Sized> Lend<'a> for &mut S {
    type Lent = &'a mut S;

    fn lend(&'a mut self) -> &'a mut S {
        self
    }
}

impl<'a, L: Lend<'a>, const N: usize> Lend<'a> for [L; N] {
    type Lent = [L::Lent; N];

    fn lend(&'a mut self) -> Self::Lent {
        self.each_mut().map(L::lend)
    }
}

impl<'a, L: Lend<'a>> Lend<'a> for Option<L> {
    type Lent = Option<L::Lent>;

    fn lend(&'a mut self) -> Self::Lent {
        self.as_mut().map(L::lend)
    }
}

macro_rules! tuples {
    (@one $($L:ident)*) => {
        #[allow(non_snake_case, clippy::unused_unit)]
        impl<'a, $($L: Lend<'a>),*> Lend<'a> for ($($L,)*) {
            type Lent = ($($L::Lent,)*);

            fn lend(&'a mut self) -> Self::Lent {
                let ($($L,)*) = self;
                ($($L.lend(),)*)
            }
        }
    };
    () => { tuples!(@one); };
    ($L:ident $($rest:ident)*) => {
        tuples!(@one $L $($rest)*);
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L M N O P);

// A closed body must be `RefUnwindSafe`, which is how the compiler is made to refuse a captured
// `Cell`. The handles qualify, since a panic among the statements fails their world.
impl RefUnwindSafe for Runtime {}
impl<T> RefUnwindSafe for Field<T> {}
impl<T> RefUnwindSafe for Scalar<T> {}
impl<T> RefUnwindSafe for Table<T> {}
impl<T> RefUnwindSafe for Expr<T> {}
