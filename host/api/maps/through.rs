//! Fields as a kernel sees them through a map.

use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;
use kernweave_device::{Floats, Linked, LinksMut};

use super::Map;
use crate::api::field::{Bind, Bound, Field, Layout};
use crate::backend::device::{Code, Width};
use crate::engine::plan::{Mapped, Operand, Reach};
use crate::gpu_kernels::maps::SumLinks;

/// A value for each link of a [`Map`], which a launch gives to a `Linked`.
pub struct Through<'a, T> {
    map: &'a Map,
    layout: &'a Layout,
    mapped: Mapped,
    element: PhantomData<T>,
}

/// A field on the links of a [`Map`], which a launch gives to a `LinksMut`.
pub struct ThroughMut<'a, T>(Through<'a, T>);

impl Map {
    /// For each link, the value of a field at its target.
    pub fn of<'a, T: Pod>(&'a self, field: &'a Field<T>) -> Through<'a, T> {
        self.through(field, Reach::Target)
    }

    /// For a [transposed](Self::transposed) map: the part of each target's array that is meant for
    /// this point. If cells have a value for each corner, a node gets those for itself. `N` is the
    /// length of the original's longest list.
    pub fn of_parts<'a, T: Pod, const N: usize>(
        &'a self,
        field: &'a Field<[T; N]>,
    ) -> Through<'a, T> {
        self.through(field, Reach::Part(Width::of::<T>()))
    }

    /// For each link, its own value in a field on the [links](Self::links).
    pub fn on_links<'a, T: Pod>(&'a self, field: &'a Field<T>) -> Through<'a, T> {
        self.through(field, Reach::Link)
    }

    /// The same, to be written.
    pub fn on_links_mut<'a, T: Pod>(&'a self, field: &'a mut Field<T>) -> ThroughMut<'a, T> {
        ThroughMut(self.on_links(field))
    }

    pub(crate) fn through<'a, T, E: Pod>(
        &'a self,
        field: &'a Field<E>,
        reach: Reach,
    ) -> Through<'a, T> {
        let mapped = Mapped { map: self.store.clone(), field: field.cell().clone(), reach };
        Through { map: self, layout: field.layout(), mapped, element: PhantomData }
    }
}

impl<T> Through<'_, T> {
    fn push(self, to: &mut Bound) {
        to.join(&self.layout.runtime);
        to.push(&self.map.points.runtime, Operand::Mapped(self.mapped));
    }
}

impl<T: Floats> Through<'_, T> {
    /// Sets each point of `sums` to the sum over its links, in their order.
    #[track_caller]
    pub fn sum_into(self, sums: &mut Field<T>) {
        let mut bound = Bound::default();
        self.push(&mut bound);
        bound.push(sums.runtime(), Operand::Field(sums.cell().clone()));
        let call = bound.take_call(Code::of::<_, T::Number>(SumLinks));
        bound.record(vec![call], None, Location::caller());
    }
}

impl<T: Pod> Bind<Linked<T>> for Through<'_, T> {
    fn bind(self, to: &mut Bound) {
        self.push(to);
    }
}

impl<T: Pod> Bind<LinksMut<T>> for ThroughMut<'_, T> {
    fn bind(self, to: &mut Bound) {
        self.0.push(to);
    }
}
