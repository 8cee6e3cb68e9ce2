//! Arrays that every shard can read whole.

use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;

use bytemuck::Pod;

use super::{Runtime, Scalar};
use crate::backend::comm::Call;
use crate::engine::plan::Operand;
use crate::engine::store::{Cells, Slot};
use crate::error::{Error, Result, Site};

/// An array on every shard: a kernel's `&[T]`, or a small array of scalars.
pub struct Table<T> {
    cells: Rc<Cells>,
    runtime: Rc<Runtime>,
    element: PhantomData<T>,
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        self.runtime.release(self.cells.id, || "a table".into());
        self.runtime.forget(self.cells.id);
    }
}

impl<T: Pod> Table<T> {
    pub(super) fn new(runtime: &Rc<Runtime>, values: &[T], site: Site) -> Result<Self> {
        let machine = runtime.machine();
        let cells =
            runtime.allocate("a new table", site, || Cells::of::<T>(machine, values.len()))?;
        let bytes: &[u8] = bytemuck::cast_slice(values);
        cells.write(machine, bytes)?;
        runtime.agreement.add(site, || crc32fast::hash(bytes).into());
        Ok(Self { cells: Rc::new(cells), runtime: runtime.clone(), element: PhantomData })
    }

    pub(crate) fn runtime(&self) -> &Rc<Runtime> {
        &self.runtime
    }

    pub(crate) fn operand(&self) -> Operand {
        Operand::Table(self.cells.clone())
    }

    /// The scalar at `index`. It is the table's own element, so setting it changes the table.
    #[track_caller]
    pub fn at(&self, index: usize) -> Scalar<T> {
        if index >= self.cells.len {
            let cause = format!("a table of {} has no element {index}", self.cells.len);
            self.runtime.fail(Error::statement(Location::caller(), cause));
            return Scalar::unset(&self.runtime);
        }
        Scalar::in_slot(&self.runtime, Slot { cells: self.cells.clone(), index })
    }

    /// Runs the statements so far and returns the values. All ranks call it together.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.runtime.settle(Call::new("to_vec", Location::caller()))?;
        let mut values = vec![T::zeroed(); self.cells.len];
        self.cells.read(self.runtime.machine(), 0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
