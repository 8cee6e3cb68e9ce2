//! An operator that the application applies. The comment of its C function becomes that of the header.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::panic::Location;

use super::arguments::agree;
use super::solver::{KwSolver, on};
use crate::api::embed::memory::{Place, place_of_shard};
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Space};
use crate::{Borrowed, Error, Field, Layout, Operator, Result};

type Apply = unsafe extern "C" fn(*mut c_void, i64, *mut f64, *const f64) -> c_int;

#[derive(Clone, Copy)]
pub(super) struct Callback {
    apply: Apply,
    context: *mut c_void,
}

/// A callback with the two vectors that it gets.
pub(super) struct Applied {
    callback: Callback,
    layout: Layout,
    vectors: [Vector; 2],
}

enum Vector {
    Host(Vec<UnsafeCell<f64>>),
    Gpu(Buffer),
}

impl Vector {
    fn new(layout: &Layout, place: Place) -> Result<Self> {
        let (machine, rows) = (layout.runtime.machine(), layout.own_range().len());
        let Some(gpu) = place else {
            return Ok(Self::Host((0..rows).map(|_| UnsafeCell::new(0.0)).collect()));
        };
        let local =
            (0..machine.devices.len()).find(|&local| place_of_shard(machine, local) == place);
        let cause =
            || format!("the operator's vectors are on gpu{gpu}, which this rank does not use");
        let device = &machine.devices[local.ok_or_else(|| Error::Input(cause()))?];
        Buffer::zeros(device, Space::Exported, rows * size_of::<f64>()).map(Self::Gpu)
    }

    fn first(&self) -> *mut f64 {
        match self {
            Self::Host(values) => UnsafeCell::raw_get(values.as_ptr()),
            Self::Gpu(buffer) => buffer.address() as *mut f64,
        }
    }
}

impl Callback {
    /// With its vectors in this `place`. All ranks call it together.
    pub fn on(self, layout: &Layout, place: Place) -> Result<Applied> {
        let vectors = Vector::new(layout, place).and_then(|y| Ok([y, Vector::new(layout, place)?]));
        let vectors = agree(&layout.world(), "the operator", vectors)?;
        layout.world().sync()?;
        Ok(Applied { callback: self, layout: layout.clone(), vectors })
    }
}

impl Applied {
    fn call(&self, y: &mut Field<f64>, x: &Field<f64>) -> Result<()> {
        let (world, rows) = (self.layout.world(), self.layout.own_range().len());
        let [output, input] = self.vectors.each_ref().map(Vector::first);
        // SAFETY: each vector has this rank's rows, and one user at a time.
        let array = |first| unsafe { Borrowed::from_raw(first, rows) };
        world.borrowing(|scope| scope.field(&self.layout, array(input)).map(|mut to| to.set(x)))?;
        let Callback { apply, context } = self.callback;
        // SAFETY: the header's contract.
        let outcome = match unsafe { apply(context, rows as i64, output, input) } {
            0 => Ok(()),
            code => Err(Error::Input(format!("it returned {code} on rank {}", world.rank()))),
        };
        agree(&world, "the operator", outcome)?;
        world.borrowing(|scope| scope.field(&self.layout, array(output)).map(|from| y.set(&from)))
    }
}

impl Operator<f64> for Applied {
    fn apply(&self, y: &mut Field<f64>, x: &Field<f64>) {
        self.layout.runtime.on_host(Location::caller(), || self.call(y, x));
    }
}

/// Has a function stand for A, until a call with NULL. The solver's matrix, if it has one, then only
/// makes the preconditioner.
///
/// `apply` gets the `context`, sets this rank's `rows` values of y = A x, and returns 0; any other
/// number ends the call with KW_BAD_INPUT. All ranks call it together, so it may use MPI, but not this
/// library. Its vectors lie where the result of kw_solver_solve or kw_solver_multiply does: on the
/// host, or on that GPU, where its work must be done or on the default stream when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kw_solver_set_operator(
    solver: *mut KwSolver,
    apply: Option<
        unsafe extern "C" fn(context: *mut c_void, rows: i64, y: *mut f64, x: *const f64) -> c_int,
    >,
    context: *mut c_void,
) -> c_int {
    on(solver, |world, system| {
        let call = Call::new("kw_solver_set_operator", Location::caller());
        let given = world.0.machine().comm.all_gather(call, &apply.is_some())?;
        if given.contains(&apply.is_none()) {
            return Err(Error::Input("kw_solver_set_operator: only some ranks give NULL".into()));
        }
        system.callback = apply.map(|apply| Callback { apply, context });
        Ok(())
    })
}
