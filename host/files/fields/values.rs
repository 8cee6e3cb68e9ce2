//! The values of a field as they stand in a file.

use std::cell::OnceCell;
use std::rc::Rc;

use bytemuck::Pod;

use crate::api::field::{Field, Layout};
use crate::backend::comm::Call;
use crate::engine::store::{Cuboid, Machine, Partition};
use crate::error::Result;

/// Takes a piece of a field and its bytes in the file, in C order.
pub(super) type Visit<'a> = dyn FnMut(Cuboid, &[u8]) -> Result<()> + 'a;

/// They are in C order, or in that of a mesh's file.
pub(super) struct Values<'a> {
    pub partition: &'a Partition,
    /// The bytes of a point.
    pub width: u64,
    /// All ranks call it together, before any `read`.
    pub prepare: Box<dyn Fn(Call) -> Result<()> + 'a>,
    /// Shows this rank's points within a box, shard by shard. The queued work must be done.
    pub read: Box<Read<'a>>,
}

type Read<'a> = dyn Fn(&Cuboid, &mut Visit) -> Result<()> + 'a;

impl<'a> Values<'a> {
    /// With the bytes that the field has in memory.
    pub fn of<T: Pod>(field: &'a Field<T>) -> Self {
        if field.layout().file_order.is_some() {
            return Self::renumbered(field.layout(), || field.own_values());
        }
        let (machine, partition) = (field.runtime().machine(), &field.layout().partition);
        let read = move |within: &Cuboid, visit: &mut Visit| {
            field.stored()?.read(machine, partition, within, visit)
        };
        let (prepare, read) = (Box::new(|_| Ok(())), Box::new(read));
        Self { partition, width: size_of::<T>() as u64, prepare, read }
    }

    /// For the nodes or the cells of a mesh, of which `own` gives this rank's values.
    pub fn renumbered<T: Pod>(layout: &'a Layout, own: impl Fn() -> Result<Vec<T>> + 'a) -> Self {
        let order = layout.file_order.as_ref().expect("the layout is a mesh's");
        let in_file = move |call| order.to_file(call, &own()?);
        Self::on_the_host(layout.runtime.machine(), &layout.partition, in_file)
    }

    /// For one axis, of which `own` gives this rank's range.
    pub fn on_the_host<T: Pod>(
        machine: &'a Machine,
        partition: &'a Partition,
        own: impl Fn(Call) -> Result<Vec<T>> + 'a,
    ) -> Self {
        let values = Rc::new(OnceCell::<Vec<T>>::new());
        let prepared = values.clone();
        let prepare = move |call| match prepared.get() {
            Some(_) => Ok(()),
            None => own(call).map(|own| _ = prepared.set(own)),
        };
        let read = move |within: &Cuboid, visit: &mut Visit| {
            let values = values.get().expect("they have been prepared");
            let first = partition.range_of(machine.local.start).start as i64;
            let pieces =
                machine.local.clone().map(|shard| partition.box_of(shard).intersect(within));
            pieces.filter(|piece| !piece.is_empty()).try_for_each(|piece| {
                let own = (piece.lo[2] - first) as usize..(piece.hi[2] - first) as usize;
                visit(piece, bytemuck::cast_slice(&values[own]))
            })
        };
        let (prepare, read) = (Box::new(prepare), Box::new(read));
        Self { partition, width: size_of::<T>() as u64, prepare, read }
    }

    /// With the `width` bytes a point that `spell` makes of the present ones.
    pub fn respelt(self, width: usize, spell: impl Fn(&[u8]) -> Vec<u8> + 'a) -> Self {
        let Self { partition, prepare, read, .. } = self;
        let read = move |within: &Cuboid, visit: &mut Visit| {
            read(within, &mut |piece, bytes| visit(piece, &spell(bytes)))
        };
        Self { partition, width: width as u64, prepare, read: Box::new(read) }
    }

    pub fn bytes(&self) -> u64 {
        self.partition.whole().points() * self.width
    }
}
