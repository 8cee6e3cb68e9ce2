//! Fields that travel whole from the GPUs of one rank to those of another, as a program's messages.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;

use super::Executor;
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Gpu, Space, Span};
use crate::engine::schedule::copy_now;
use crate::engine::store::{FieldCell, Machine, Part, Way};
use crate::error::Result;

/// The outboxes of other ranks that stay mapped.
const MOST_MAPPED: usize = 16;

/// An outbox's handle, its address here, and what keeps it mapped.
type Mapped = ([u64; 8], u64, Box<dyn Any>);

/// The memory, on a rank's first shard, that holds a field's points in C order.
#[derive(Default)]
pub(super) struct Parcels {
    /// The last is the largest. Other ranks may have the others mapped, so they are kept.
    outboxes: RefCell<Vec<Buffer>>,
    inbox: RefCell<Option<Buffer>>,
    mapped: RefCell<VecDeque<Mapped>>,
}

/// For a machine of one rank, whose queued work is done.
impl Executor {
    /// Its first GPU, if all its shards are GPUs that reach that one.
    pub fn parcel_gpu(&self) -> Option<&dyn Gpu> {
        let machine = &self.machine;
        let is_near = |shard| machine.way(shard, 0) == Way::Direct;
        machine.devices[0].gpu().filter(|_| machine.local.clone().all(is_near))
    }

    /// Packs a field, and returns the address of its points.
    pub fn pack(&self, field: &FieldCell, call: Call) -> Result<u64> {
        let bytes = bytes_of(field);
        let mut outboxes = self.parcels.outboxes.borrow_mut();
        let had = outboxes.last().map_or(0, Buffer::bytes);
        if had < bytes {
            outboxes.push(Buffer::zeros(
                &self.machine.devices[0],
                Space::Exported,
                bytes.max(2 * had),
            )?);
        }
        let outbox = outboxes.last().map_or(0, Buffer::address);
        copy_whole(&self.machine, field, outbox, true, call).map(|()| outbox)
    }

    /// The address at which a field's new points are to arrive.
    pub fn inbox(&self, field: &FieldCell, call: Call) -> Result<u64> {
        let mut inbox = self.parcels.inbox.borrow_mut();
        if inbox.take_if(|inbox| inbox.bytes() < bytes_of(field)).is_some() || inbox.is_none() {
            *inbox =
                Some(Buffer::zeros(&self.machine.devices[0], Space::Exported, bytes_of(field))?);
            self.machine.drain(call)?;
        }
        Ok(inbox.as_ref().map_or(0, Buffer::address))
    }

    /// The address here of another process's outbox.
    pub fn map_outbox(&self, handle: [u64; 8]) -> Result<u64> {
        let mut mapped = self.parcels.mapped.borrow_mut();
        if let Some((_, address, _)) = mapped.iter().find(|(known, ..)| *known == handle) {
            return Ok(*address);
        }
        if mapped.len() == MOST_MAPPED {
            mapped.pop_front();
        }
        let (address, mapping) = self.parcel_gpu().expect("it takes parcels").import(handle)?;
        mapped.push_back((handle, address, mapping));
        Ok(address)
    }

    /// Gives a field the points in its [`inbox`](Self::inbox), which are first fetched from an
    /// `outbox` if there is one.
    pub fn unpack(&self, field: &FieldCell, outbox: Option<u64>, call: Call) -> Result<()> {
        let inbox = self.inbox(field, call)?;
        if let Some((gpu, from)) = self.parcel_gpu().zip(outbox) {
            // SAFETY: both ends have agreed on the length.
            unsafe { gpu.copy(Span { from, to: inbox, bytes: bytes_of(field) })? };
        }
        field.stored(&self.machine)?.state.update(|state| state.touched());
        copy_whole(&self.machine, field, inbox, false, call)
    }
}

fn bytes_of(field: &FieldCell) -> usize {
    field.partition.whole().points() as usize * field.element.width.size
}

/// Copies between a field and its points in C order at `packed`, and waits for that.
fn copy_whole(
    machine: &Machine,
    field: &FieldCell,
    packed: u64,
    is_outgoing: bool,
    call: Call,
) -> Result<()> {
    let storage = field.stored(machine)?;
    let [_, rows, row] = field.partition.whole().hi;
    let in_c_order = [rows * row, row, 1].map(|stride| stride * storage.width.size as i64);
    let packed = Part::new(None, packed, [0; 3], in_c_order, storage.width.align as i64);
    let boxes = storage.parts.iter().enumerate().map(|(local, part)| {
        let ends = if is_outgoing { [part, &packed] } else { [&packed, part] };
        (local, field.partition.box_of(local), ends)
    });
    // SAFETY: each box is its shard's own, and `packed` has room for all points.
    unsafe { copy_now(machine, boxes, storage.width, call) }
}
