//! What a field holds beyond the walls of its grid.

use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::Float;
use kernweave_device::abi::{Role, Update};

use super::agreement::hash_of_call;
use super::bind::{Binds, Signature};
use super::layout::no_such_axis;
use super::pins::pins_of;
use super::{Bound, Field, Runtime, Scalar};
use crate::backend::device::Code;
use crate::engine::plan::{self, Apply, Beyond, Boundaries, Operand};
use crate::engine::store::fresh_id;
use crate::error::{Error, Site};
use crate::gpu_kernels::arithmetic::Negate;

/// One end of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before position 0.
    Lower,
    /// After the last position.
    Upper,
}

/// The values that a [`Near`](crate::Near) sees beyond one wall. By default they are 0.
///
/// Corners belong to the later axis: copies come first, and then the sides are filled axis by axis,
/// each over the full width of the halo.
#[derive(Clone)]
pub struct Boundary<T> {
    rule: plan::Side,
    /// Whether faces on the wall hold the kernel's last argument.
    pub(super) pins: bool,
    worlds: Vec<Rc<Runtime>>,
    element: PhantomData<T>,
}

impl<T: Pod> Boundary<T> {
    fn new(beyond: Beyond, kernel: Option<Apply>, worlds: Vec<Rc<Runtime>>) -> Self {
        Self { rule: plan::Side { beyond, kernel }, pins: false, worlds, element: PhantomData }
    }

    /// A constant.
    pub fn value(value: T) -> Self {
        let copy = Apply::copy(Operand::constant(value), Operand::Own);
        Self::new(Beyond::Nowhere, Some(copy), Vec::new())
    }

    /// Whatever a scalar holds when the halo is read.
    pub fn scalar(value: &Scalar<T>) -> Self {
        let copy = Apply::copy(value.operand(), Operand::Own);
        Self::new(Beyond::Nowhere, Some(copy), vec![value.runtime().clone()])
    }

    /// The values at the other end of the axis.
    pub fn periodic() -> Self {
        Self::new(Beyond::Wrap, None, Vec::new())
    }

    /// The nearest values in reverse order, which makes the gradient at the wall 0.
    pub fn even() -> Self {
        Self::new(Beyond::Mirror, None, Vec::new())
    }

    /// The [`even`](Self::even) values, updated by a kernel whose first argument is `&mut T`. Its
    /// other arguments are parameters, scalars, tables and an `Index`, which lies outside the grid.
    pub fn kernel<K, G, Rest>(kernel: K, inputs: impl Binds<Rest>) -> Self
    where
        K: Signature<G, Takes = (Update<T>, Rest), Gives = ()>,
    {
        let mut bound = Bound::default();
        bound.operands.push(Operand::Own);
        inputs.bind_all(&mut bound);
        let call = bound.take_call(Code::of(kernel), Default::default());
        Self::new(Beyond::Mirror, Some(call), bound.worlds.into_vec())
    }
}

impl<T: Float> Boundary<T> {
    /// The nearest values in reverse order and negated, which makes the value at the wall 0.
    pub fn odd() -> Self {
        let (code, own) = (Some(Code::of::<_, T>(Negate)), vec![Operand::Own]);
        Self::new(
            Beyond::Mirror,
            Some(Apply { code, args: own.clone().into(), outputs: own.into() }),
            Vec::new(),
        )
    }
}

impl<T: Pod> Field<T> {
    /// Sets what lies beyond one wall, for the statements from here on.
    ///
    /// The body of a [`plan`](crate::World::plan) cannot change a boundary of a field that comes
    /// from outside it.
    #[track_caller]
    pub fn set_boundary(&mut self, axis: usize, side: Side, boundary: Boundary<T>) {
        let (runtime, partition) = (self.runtime(), &self.layout().partition);
        let Some(&axis) = partition.axes().get(axis) else {
            return runtime.fail(no_such_axis(axis, partition.dims));
        };
        let fits = |(operand, role): (&Operand, Role)| match (operand, role) {
            (Operand::Index, _) => role == Role::Index { dims: partition.dims as u8 },
            (Operand::Own, _) => true,
            (Operand::Const(..) | Operand::Scalar(_) | Operand::Table(_), _) => {
                matches!(role, Role::Read | Role::Param | Role::Table)
            }
            _ => false,
        };
        let is_raw = |kernel: &Apply| kernel.code.is_some_and(|code| code.source.raw);
        if boundary.rule.kernel.as_ref().is_some_and(|it| is_raw(it) || !it.operands().all(fits))
            || boundary.worlds.iter().any(|world| !Rc::ptr_eq(world, runtime))
        {
            let cause = "a boundary reads only parameters, this grid's `Index`, and the scalars and \
                         tables of its field's world";
            return runtime.fail(Error::statement(Location::caller(), cause));
        }
        let (wall, site) = ([axis, side as usize], Location::caller());
        let pins = boundary.pins && partition.faces[axis];
        if plan::are_alike([&self.boundaries.sides[axis][side as usize], &boundary.rule])
            && pins == self.boundaries.pins.contains(&wall)
            || !self.may_change_boundaries(site)
        {
            return;
        }
        let plan::Side { beyond, kernel } = &boundary.rule;
        runtime.agreement.add(site, || kernel.as_ref().map_or(0, hash_of_call) ^ *beyond as u64);
        let mut lost = self.cell().lost_ghosts.get();
        lost[axis][side as usize] = true;
        self.cell().lost_ghosts.set(lost);
        let mut boundaries = Boundaries { id: fresh_id(), ..(*self.boundaries).clone() };
        boundaries.sides[axis][side as usize] = boundary.rule;
        boundaries.pins.retain(|known| *known != wall);
        boundaries.pins.extend(pins.then_some(wall));
        self.take_boundaries(boundaries.into());
    }

    /// A change happens on the host, at once. So it must be known that no stop has skipped it.
    fn may_change_boundaries(&self, site: Site) -> bool {
        let (runtime, id) = (self.runtime(), self.cell().id);
        if runtime.recordings.is_planning_with(id) {
            let cause = format!(
                "a boundary of {} cannot change in the body of a `plan`, which does not run; set it \
                 before, with `Boundary::scalar` or a `&Scalar` for a value that varies",
                self.cell().label()
            );
            runtime.fail(Error::statement(site, cause));
            return false;
        }
        let is_own = runtime.is_recording() && runtime.recordings.entered_since(id).is_none();
        is_own || runtime.recordings.is_planning() || runtime.catch_up(site)
    }

    /// Replaces all boundaries, and sets the faces that they pin.
    #[track_caller]
    pub(crate) fn take_boundaries(&mut self, boundaries: Rc<Boundaries>) {
        if !Rc::ptr_eq(&self.boundaries, &boundaries) {
            self.runtime().pins.set(self.cell(), Some(&boundaries));
            self.boundaries = boundaries;
            self.pin(Location::caller());
        }
    }

    pub(super) fn pin(&self, site: Site) {
        let pins = pins_of(self.cell(), &self.boundaries, site);
        pins.into_iter().for_each(|pin| self.runtime().append(pin));
    }

    /// Makes the ghosts of its own array what lies beyond all walls, for its copies too.
    #[track_caller]
    pub(crate) fn lend_ghosts(&mut self) {
        let kernel = Some(Apply::copy(Operand::Field(self.cell().clone()), Operand::Own));
        let mut boundaries = Boundaries { id: fresh_id(), ..Boundaries::default() };
        for &axis in self.layout().partition.axes() {
            boundaries.sides[axis]
                .fill(plan::Side { beyond: Beyond::Nowhere, kernel: kernel.clone() });
        }
        self.take_boundaries(boundaries.into());
    }

    /// Gives its walls the value 0, which makes a stencil on it linear.
    #[track_caller]
    pub(crate) fn zero_the_walls(&mut self, is_wall: impl Fn(Code) -> bool) {
        let mut boundaries = (*self.boundaries).clone();
        let kernels = boundaries.sides.iter_mut().flatten().flat_map(|side| &mut side.kernel);
        for kernel in kernels.filter(|kernel| kernel.code.is_none_or(&is_wall)) {
            *kernel.args.last_mut().expect("it has a value") = Operand::constant(T::zeroed());
            boundaries.id = fresh_id();
        }
        self.take_boundaries(boundaries.into());
    }

    /// A scratch field for changes of this one. It has the same boundaries, but no pinned faces.
    #[track_caller]
    pub(crate) fn scratch_for_changes(&self) -> Self {
        if self.boundaries.pins.is_empty() {
            return self.scratch_like();
        }
        let mut field = self.layout().scratch();
        field.take_boundaries(Boundaries { pins: Vec::new(), ..(*self.boundaries).clone() }.into());
        field
    }

    /// Sets what lies beyond all walls.
    #[track_caller]
    pub fn set_boundaries(&mut self, boundary: Boundary<T>) {
        for axis in 0..self.layout().partition.dims {
            self.set_boundary(axis, Side::Lower, boundary.clone());
            self.set_boundary(axis, Side::Upper, boundary.clone());
        }
    }
}
