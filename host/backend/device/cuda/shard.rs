//! One shard on a GPU: its memory, and its lane of the rank's queue.

use std::any::Any;
use std::ffi::c_void;
use std::rc::Rc;

use super::batch::{self, Action};
use super::card::{Card, Function, Leftover, pinned};
use super::compiled::{Compiled, raw_shape};
use super::driver::{Event, Outcome, get};
use super::foreign::is_known_to_the_driver;
use super::pool::Pool;
use super::queue::Streams;
use super::sys;
use crate::backend::device::{Device, Foreign, Gate, Gpu, Identity, Launch, Queue};
use crate::backend::device::{Routine, Shape, Space, Span, Stamp};
use crate::error::{Error, Result};
use crate::gpu_kernels::fold::BLOCK;

pub(super) struct Shard {
    identity: Identity,
    streams: Rc<Streams>,
    lane: usize,
}

/// Gives something back to the driver, after the work that uses it, when it is dropped.
struct Held {
    streams: Rc<Streams>,
    lane: usize,
    leftover: Option<Leftover>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.leftover.take().into_iter().for_each(|held| self.streams.retire(self.lane, held));
    }
}

impl Shard {
    pub fn open(streams: &Rc<Streams>, lane: usize) -> Result<Self> {
        let card = &streams.cards[lane];
        let _current = card.enter();
        let identity = card.identity().map_err(|failure| card.explain(failure))?;
        Ok(Self { identity, streams: streams.clone(), lane })
    }

    fn card(&self) -> &Card {
        &self.streams.cards[self.lane]
    }

    /// A pool's memory has no handle for IPC, and not every MPI can send it.
    fn pool_for(&self, space: Space) -> Option<&Pool> {
        self.streams.pools[self.lane].as_deref().filter(|_| space == Space::Own)
    }

    /// Calls the driver in this GPU's context.
    fn in_context<R>(&self, call: impl FnOnce() -> Outcome<R>) -> Result<R> {
        let _current = self.card().enter();
        call().map_err(|failure| self.card().explain(failure))
    }

    fn push(&self, action: Action, words: &[u64]) {
        self.streams.waiting.borrow_mut().push(self.lane, action, words);
    }

    fn load(&self, Foreign { ptx, entry }: &Foreign) -> Result<Rc<Function>> {
        self.card().load(ptx.to_string(), entry.clone(), entry.clone(), BLOCK)
    }

    fn hold(&self, leftover: Leftover) -> Box<dyn Any> {
        Box::new(Held { streams: self.streams.clone(), lane: self.lane, leftover: Some(leftover) })
    }
}

impl Device for Shard {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        self.streams.in_order(self.lane, |stream| {
            let address = self.card().with_room(|| match (space, self.pool_for(space)) {
                (_, Some(pool)) => pool.take(bytes, stream),
                (Space::Staging, _) => pinned(bytes),
                // SAFETY: the call only writes its result.
                _ => unsafe { get!(cuMemAlloc_v2(bytes)) },
            })?;
            if space != Space::Staging {
                // SAFETY: the allocation has this size.
                unsafe { sys::cuMemsetD8Async(address, 0, bytes, stream)? };
            }
            Ok(address)
        })
    }

    unsafe fn free(&self, space: Space, address: u64, _: usize) {
        if self.pool_for(space).is_none() {
            return self.streams.retire(self.lane, Leftover::Memory(space, address));
        }
        // SAFETY: the caller's promise. A failure has killed the context, and shows again.
        let _ = self
            .streams
            .in_order(self.lane, |stream| unsafe { sys::cuMemFreeAsync(address, stream) });
    }

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        const PIECE: usize = 4 << 20;
        // SAFETY: the caller's promise. The driver has read pageable memory when it returns.
        self.streams.in_order(self.lane, |stream| unsafe {
            let send = |to, pageable: &[u8]| {
                sys::cuMemcpyHtoDAsync_v2(to, pageable.as_ptr().cast(), pageable.len(), stream)
            };
            if !is_known_to_the_driver(bytes.as_ptr() as u64) {
                return send(to, bytes);
            }
            // It would read pinned memory only when the stream gets there.
            let mut pieces = (to..).step_by(PIECE).zip(bytes.chunks(PIECE));
            pieces.try_for_each(|(to, piece)| send(to, &Vec::from(piece)))
        })
    }

    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.streams.in_order(self.lane, |stream| unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), stream)?;
            sys::cuStreamSynchronize(stream)
        })
    }

    fn compile(&self, launch: &Launch) -> Result<()> {
        Compiled::of(launch, self.card()).map(drop)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let Compiled { function, shape, forwards, backwards } = Compiled::of(launch, self.card())?;
        let Some(shape) = *shape else { return Ok(()) };
        let backwards = backwards.as_ref().filter(|_| self.streams.turn_round(self.lane));
        self.streams.note(function);
        let action = Action::Launch { function: function.handle as usize, shape };
        self.push(action, backwards.unwrap_or(forwards));
        Ok(())
    }

    unsafe fn open(&self, gate: Gate) {
        self.push(Action::Clear(gate.control), &[]);
    }
}

impl Gpu for Shard {
    fn queue(&self) -> &dyn Queue {
        &*self.streams
    }

    fn reaches(&self, name: &str) -> bool {
        self.card().peers.borrow().iter().any(|peer| peer == name)
    }

    unsafe fn copy(&self, Span { from, to, bytes }: Span) -> Result<()> {
        // SAFETY: the caller's promise.
        self.streams
            .in_order(self.lane, |stream| unsafe { sys::cuMemcpyAsync(to, from, bytes, stream) })
    }

    unsafe fn signal(&self, flags: &[u64]) {
        self.push(Action::Signal, flags);
    }

    unsafe fn wait_for(&self, flags: &[u64]) {
        self.push(Action::Wait, flags);
    }

    unsafe fn register(
        &self,
        address: u64,
        bytes: usize,
        owner: Rc<dyn Any>,
    ) -> Result<Box<dyn Any>> {
        let how = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        let memory = address as *mut c_void;
        // SAFETY: the caller's promise.
        self.in_context(|| unsafe { sys::cuMemHostRegister_v2(memory, bytes, how) })?;
        let held = self.hold(Leftover::Registration(address, owner));
        // SAFETY: the call only writes its result.
        if self.in_context(|| unsafe { get!(cuMemHostGetDevicePointer_v2(memory, 0)) })? != address
        {
            let name = &self.identity.name;
            return Err(Error::Device(format!("{name} sees host memory at other addresses")));
        }
        Ok(held)
    }

    fn stamp(&self) -> Result<Stamp> {
        let event = Rc::new(self.in_context(|| Event::new(true))?);
        self.push(Action::Stamp(event.0 as usize), &[]);
        self.streams.stamps.borrow_mut().push(event.clone());
        Ok(Stamp(event))
    }

    fn seconds(&self, from: &Stamp, to: &Stamp) -> Result<f64> {
        let event = |stamp: &Stamp| stamp.0.downcast_ref::<Event>().expect("a GPU's stamp").0;
        // SAFETY: both events are alive.
        let milliseconds: f32 =
            self.in_context(|| unsafe { get!(cuEventElapsedTime(event(from), event(to))) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }

    fn export(&self, address: u64) -> Result<[u64; 8]> {
        // SAFETY: the call only writes the handle.
        let handle = self.in_context(|| unsafe { get!(cuIpcGetMemHandle(address)) })?;
        Ok(bytemuck::cast(handle.0))
    }

    fn import(&self, handle: [u64; 8]) -> Result<(u64, Box<dyn Any>)> {
        let handle = sys::CUipcMemHandle(bytemuck::cast(handle));
        let how = sys::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
        // SAFETY: the driver checks the handle.
        let address = self.in_context(|| unsafe { get!(cuIpcOpenMemHandle_v2(handle, how)) })?;
        Ok((address, self.hold(Leftover::Import(address))))
    }

    fn knows(&self, routine: &Routine) -> bool {
        self.card().knows(routine)
    }

    fn compile_ahead(&self, launches: &[Launch], pool: &rayon::ThreadPool) {
        self.card().compile_ahead(launches, pool);
    }

    fn usage(&self, launch: &Launch) -> Result<crate::Usage> {
        Ok(Compiled::of(launch, self.card())?.function.usage)
    }

    fn compile_foreign(&self, entry: &Foreign) -> Result<()> {
        self.load(entry).map(drop)
    }

    unsafe fn launch_foreign(
        &self,
        entry: &Foreign,
        args: &[Vec<u64>],
        shape: Shape,
    ) -> Result<()> {
        let function = self.load(entry)?;
        let Some(shape) = raw_shape(self.card(), &function, shape)? else { return Ok(()) };
        let mut params = Vec::from_iter(args.iter().map(|words| words.as_ptr() as *mut c_void));
        self.streams.note(&function);
        // SAFETY: the caller's promise.
        self.streams.in_order(self.lane, |stream| unsafe {
            batch::launch(stream, function.handle, shape, &mut params, false)
        })
    }
}
