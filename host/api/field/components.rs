//! Single components of fields and scalars of arrays.

use std::array::from_fn;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::abi::{Address, AddressMut, Read, Update, Write};
use kernweave_device::{Across, Components, Inside, Line, LineMut, Near};

use super::array::Handle;
use super::{Bind, Bound, Expr, Field, Runtime, Scalar};
use crate::backend::device::Width;
use crate::engine::plan::{Apply, Boundaries, Halo, Operand, Slice};
use crate::error::Error;

/// A [component](Field::component) of a field of arrays, or [each](Field::each) of them in turn. A
/// launch or an expression reads it like a `&Field<T>`.
#[derive(Clone, Copy)]
pub struct Component<'a, T> {
    pub(super) handle: &'a Rc<Handle>,
    boundaries: &'a Rc<Boundaries>,
    /// None for all.
    pub(super) slice: Option<Slice>,
    element: PhantomData<T>,
}

/// A [`Component`] that a launch writes like a `&mut Field<T>`. The others keep their values.
pub struct ComponentMut<'a, T>(Component<'a, T>);

impl<T: Pod> Field<T> {
    fn part<C>(&self, slice: Option<Slice>) -> Component<'_, C> {
        Component {
            handle: &self.handle,
            boundaries: &self.boundaries,
            slice,
            element: PhantomData,
        }
    }
}

/// Where the element `number` lies in an array of `N` `T`s.
#[track_caller]
pub(super) fn slice_of<T, const N: usize>(number: usize, runtime: &Runtime) -> Slice {
    if number >= N {
        let cause = format!("an array of {N} has no component {number}");
        runtime.fail(Error::statement(Location::caller(), cause));
    }
    let count = Width::of::<T>().components;
    Slice { first: number.min(N - 1) * count, count }
}

impl<T: Components> Field<T> {
    /// All components, for a kernel of one number. That runs once for each, on the same component of
    /// all fields that are given in this way. Its other arguments stay the same.
    pub fn each(&self) -> Component<'_, T::Number> {
        self.part(None)
    }

    /// The same, to be written.
    pub fn each_mut(&mut self) -> ComponentMut<'_, T::Number> {
        ComponentMut(self.each())
    }
}

impl<T: Components, const N: usize> Field<[T; N]> {
    /// One element of the array at each point. A statement loads none of the others for it.
    #[track_caller]
    pub fn component(&self, number: usize) -> Component<'_, T> {
        self.part(Some(slice_of::<T, N>(number, self.runtime())))
    }

    /// The same, to be written.
    #[track_caller]
    pub fn component_mut(&mut self, number: usize) -> ComponentMut<'_, T> {
        ComponentMut(self.component(number))
    }

    /// All of those, so that one launch can write several.
    pub fn components_mut(&mut self) -> [ComponentMut<'_, T>; N] {
        from_fn(|number| ComponentMut(self.component(number)))
    }

    /// Sets one component to an expression, which may use this field too.
    #[track_caller]
    pub fn set_component(&mut self, number: usize, value: impl Into<Expr<T>>) {
        let slice = slice_of::<T, N>(number, self.runtime());
        value.into().assign_to(&self.handle, Some(slice), None, Location::caller());
    }
}

impl<T: Components, const N: usize> Scalar<[T; N]> {
    /// A new scalar with the value of one component.
    #[track_caller]
    #[must_use]
    pub fn component(&self, number: usize) -> Scalar<T> {
        let one = Scalar::unset(self.runtime());
        let mut copy = Apply::copy(self.operand(), one.operand());
        copy.slices.push((0, slice_of::<T, N>(number, self.runtime())));
        Bound::in_world(self.runtime()).record(vec![copy], None, Location::caller());
        one
    }
}

impl<T> Component<'_, T> {
    /// With a `radius`, it is read around the point.
    fn push(self, radius: Option<usize>, to: &mut Bound) {
        let field = self.handle.cell.clone();
        let operand = match radius {
            None => Operand::Field(field),
            Some(width) => Operand::Halo(Halo {
                field,
                boundaries: self.boundaries.clone(),
                width: width as i64,
            }),
        };
        to.slices.extend(self.slice.map(|slice| (to.operands.len(), slice)));
        to.push(&self.handle.layout.runtime, operand);
    }
}

macro_rules! bind {
    ($($Value:ident [$($generics:tt)*] $Kind:ty => |$this:ident| $component:expr, $radius:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Bind<$Kind> for $Value<'_, T> {
            fn bind(self, to: &mut Bound) {
                let $this = self;
                $component.push($radius, to);
            }
        }
    )*};
}
bind! {
    Component [] Read<T> => |this| this, None;
    Component [] Line<T> => |this| this, None;
    Component [] Address<T> => |this| this, None;
    Component [const DEPTH: usize] Inside<T, DEPTH> => |this| this, None;
    Component [const D: usize, const R: usize] Near<T, D, R> => |this| this, Some(R);
    Component [const D: usize, const R: usize] Across<T, D, R> => |this| this, Some(R);
    ComponentMut [] Update<T> => |this| this.0, None;
    ComponentMut [] Write<T> => |this| this.0, None;
    ComponentMut [] LineMut<T> => |this| this.0, None;
    ComponentMut [] AddressMut<T> => |this| this.0, None;
}
