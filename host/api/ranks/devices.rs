//! Messages from a field on GPUs to a field on GPUs, which take the transport of halos.
//!
//! A rank cannot know what kind of data its partner has. So in a job with such a transport, each
//! message starts with an offer and an answer.

use bytemuck::{Pod, Zeroable};

use super::{Message, Ranks};
use crate::api::field::Field;
use crate::backend::comm::Call;
use crate::engine::store::Way;
use crate::error::{Error, Result};

/// What a rank has on a GPU to send, or room there to receive.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parcel {
    /// 0 if the message has to go through the host.
    bytes: u64,
    address: u64,
    /// That of an outbox, for IPC.
    handle: [u64; 8],
}

impl Ranks {
    /// Whether any two ranks can pass points from GPU to GPU. It is the same on all.
    pub(super) fn joins_gpus(&self) -> bool {
        let machine = self.world.0.machine();
        machine.uses_ipc() || machine.transport.is_aware()
    }

    fn way_to(&self, peer: usize) -> Way {
        match self.world.0.machine().way_between_gpus(self.comm(), peer) {
            Way::Ipc if peer == self.rank() => Way::Direct,
            way => way,
        }
    }

    /// Packs `data` if it is a field on GPUs that can go this `way`.
    fn offer<T: Pod>(&self, call: Call, data: Option<&Field<T>>, way: Way) -> Result<Parcel> {
        parcel(data.filter(|_| way != Way::Host), |field| {
            let exec = &field.runtime().exec;
            field.settled(field.call("a message", call.site))?;
            let address = exec.pack(field.cell(), call)?;
            let gpu = exec.parcel_gpu().filter(|_| way == Way::Ipc);
            Ok((address, gpu.map(|gpu| gpu.export(address)).transpose()?.unwrap_or_default()))
        })
    }

    fn room<T: Pod>(&self, call: Call, into: Option<&Field<T>>, way: Way) -> Result<Parcel> {
        parcel(into.filter(|_| way != Way::Host), |field| {
            Ok((field.runtime().exec.inbox(field.cell(), call)?, [0; 8]))
        })
    }

    /// Gives `into` the points that have been offered.
    fn take<T: Pod>(
        &self,
        call: Call,
        into: &mut Field<T>,
        offer: &Parcel,
        way: Way,
    ) -> Result<()> {
        let (runtime, cell) = (into.runtime().clone(), into.cell().clone());
        runtime.machine().comm.log(&format!("{call} travels by {}", way.name(true)));
        into.rewrite(into.call("a message", call.site), |_| {
            let outbox = match way {
                Way::Ipc => Some(runtime.exec.map_outbox(offer.handle)?),
                Way::Direct => Some(offer.address),
                Way::Aware | Way::Host => None,
            };
            runtime.exec.unpack(&cell, outbox, call)
        })
    }

    /// Does those directions of a trade that join two fields on GPUs. Returns whether it has sent,
    /// and whether it has received.
    pub(super) fn trade_on_gpus<T: Pod>(
        &self,
        call: Call,
        data: &(impl Message<Element = T> + ?Sized),
        to: usize,
        into: &mut (impl Message<Element = T> + ?Sized),
        from: usize,
    ) -> Result<[bool; 2]> {
        let comm = self.comm();
        if !self.joins_gpus() || to.max(from) >= self.size() {
            return Ok([false; 2]);
        }
        let swap = |mine: &Parcel, to, from| -> Result<Parcel> {
            let mut theirs = Parcel::zeroed();
            let room = bytemuck::bytes_of_mut(&mut theirs);
            comm.send_receive(call, bytemuck::bytes_of(mine), to, room, from).map(|()| theirs)
        };
        let (way_out, way_in) = (self.way_to(to), self.way_to(from));
        let offer = self.offer(call, data.field(), way_out)?;
        let room = self.room(call, into.field(), way_in)?;
        let offered = swap(&offer, to, from)?;
        let wanted = swap(&room, from, to)?;
        let sends = offer.bytes != 0 && offer.bytes == wanted.bytes;
        let receives = room.bytes != 0 && room.bytes == offered.bytes;

        let mut requests = Vec::new();
        comm.begin(call);
        // SAFETY: the boxes last as long as their world, and nothing else uses them meanwhile.
        unsafe {
            if sends && way_out == Way::Aware {
                requests.push(comm.send(to, 0, offer.address as _, offer.bytes as usize));
            }
            if receives && way_in == Way::Aware {
                requests.push(comm.receive(from, 0, room.address as _, room.bytes as usize));
            }
        }
        comm.wait(call, &mut requests)?;
        if let Some(field) = into.field_mut().filter(|_| receives) {
            self.take(call, field, &offered, way_in)?;
        }
        // The sender may use its outbox again once this has come.
        swap(&room, from, to).map(|_| [sends, receives])
    }

    /// Does a broadcast if all ranks have fields on GPUs that reach the root's by IPC.
    pub(super) fn broadcast_on_gpus<M: Message + ?Sized>(
        &self,
        call: Call,
        data: &mut M,
        root: usize,
    ) -> Result<bool> {
        let comm = self.comm();
        if !self.world.0.machine().uses_ipc() || root >= self.size() {
            return Ok(false);
        }
        let is_root = self.rank() == root;
        let way = if is_root || self.way_to(root) == Way::Ipc { Way::Ipc } else { Way::Host };
        let mine = match is_root {
            true => self.offer(call, data.field(), way)?,
            false => self.room(call, data.field(), way)?,
        };
        let mut offer = mine;
        comm.broadcast(call, root, bytemuck::bytes_of_mut(&mut offer))?;
        // The ranks may have called from different lines.
        let here = Call { site: std::panic::Location::caller(), ..call };
        if offer.bytes == 0 || comm.all_gather(here, &mine.bytes)?.contains(&0) {
            return Ok(false);
        }
        let field = data.field_mut().filter(|_| !is_root);
        comm.agree(
            here,
            field.map_or(Ok(true), |field| self.take(call, field, &offer, way).map(|()| true)),
        )
    }
}

/// The parcel of a field, if that is on GPUs of this rank alone and they have room for it.
fn parcel<T: Pod>(
    field: Option<&Field<T>>,
    place: impl FnOnce(&Field<T>) -> Result<(u64, [u64; 8])>,
) -> Result<Parcel> {
    /// MPI counts bytes in 31 bits.
    const MOST_BYTES: usize = i32::MAX as usize;
    let bytes = field.map_or(0, |field| field.count() * size_of::<T>());
    let is_apt = |field: &&Field<T>| {
        let exec = &field.runtime().exec;
        (1..=MOST_BYTES).contains(&bytes)
            && exec.machine.comm.size() == 1
            && exec.parcel_gpu().is_some()
    };
    match field.filter(is_apt).map(place) {
        None | Some(Err(Error::Memory(_))) => Ok(Parcel::zeroed()),
        Some(placed) => {
            placed.map(|(address, handle)| Parcel { bytes: bytes as u64, address, handle })
        }
    }
}
