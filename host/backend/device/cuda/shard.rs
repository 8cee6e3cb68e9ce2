//! One shard's streams on a GPU.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::rc::Rc;

use cust::sys;
use kernweave_device::abi::Accumulator;
use kernweave_device::abi::fold::MOST_BLOCKS;

use super::card::{Card, Function};
use super::driver::{Event, NOT_READY, Outcome, Stream, cu, get};
use super::foreign::is_known_to_the_driver;
use super::queue::{self, Queue};
use crate::backend::device::ptx::{CONTROL_BYTES, Variant, Walk};
use crate::backend::device::{
    Device, Foreign, Gpu, Identity, Launch, MAX_PARTS, MAX_REDUCTIONS, Mark, Shape, Space, Span,
    Stamp,
};
use crate::error::Result;
use crate::gpu_kernels::fold::BLOCK;

/// Host memory that kernels write.
#[repr(C)]
struct Mailbox {
    /// Bit 32 is set when the gate closes, above the count of stops.
    closed: u64,
    reductions: [[Accumulator; MAX_REDUCTIONS]; MAX_PARTS],
}

/// A stream with its latest marks. A mark that is set again only makes those wait longer who still
/// hold it.
struct Lane {
    stream: Stream,
    events: RefCell<VecDeque<Event>>,
}

impl Lane {
    fn new() -> Outcome<Self> {
        Ok(Self { stream: Stream::new()?, events: RefCell::default() })
    }

    fn mark(&self) -> Outcome<Mark> {
        const KEPT: usize = 64;
        let mut events = self.events.borrow_mut();
        let oldest = if events.len() == KEPT { events.pop_front() } else { None };
        let event = events.push_back_mut(oldest.map_or_else(|| Event::new(false), Ok)?);
        self.stream.record(event).map(|()| Mark(event.0 as usize))
    }

    fn wait(&self, mark: Mark) -> Outcome {
        // SAFETY: a mark is an event that lives as long as its shard.
        unsafe { cu!(cuStreamWaitEvent(self.stream.0, mark.0 as sys::CUevent, 0)) }
    }
}

pub(super) struct Shard {
    identity: Identity,
    queue: RefCell<Queue>,
    main: Lane,
    /// For copies that travel while kernels run.
    beside: Lane,
    control: u64,
    mailbox: *mut Mailbox,
    /// The kernels since the stream was last seen idle, and the mark that follows them all.
    running: RefCell<Vec<Rc<Function>>>,
    end: Cell<usize>,
    card: Rc<Card>,
}

impl Shard {
    pub fn open(ordinal: usize) -> Result<Self> {
        let card = Card::get(ordinal)?;
        let _current = card.enter();
        let open = || {
            let (main, control) = (Lane::new()?, card.allocate(Space::Own, CONTROL_BYTES)?);
            // SAFETY: the allocation has this size.
            unsafe { cu!(cuMemsetD8Async(control, 0, CONTROL_BYTES, main.stream.0))? };
            Ok(Self {
                identity: card.identity()?,
                queue: RefCell::new(Queue::new(card.launch_ex)),
                main,
                beside: Lane::new()?,
                control,
                mailbox: card.allocate(Space::Staging, size_of::<Mailbox>())? as *mut Mailbox,
                running: RefCell::default(),
                end: Cell::new(0),
                card: card.clone(),
            })
        };
        open().map_err(|failure| card.explain(failure))
    }

    /// Calls the driver in this GPU's context.
    fn in_context<R>(&self, call: impl FnOnce() -> Outcome<R>) -> Result<R> {
        let _current = self.card.enter();
        call().map_err(|failure| self.card.explain(failure))
    }

    /// The same, after all queued launches have been started on the stream that `call` is given.
    fn in_order<R>(&self, call: impl FnOnce(sys::CUstream) -> Outcome<R>) -> Result<R> {
        self.in_context(|| {
            // SAFETY: memory is freed only through here, so the launches' arguments are valid.
            unsafe { self.queue.borrow_mut().start(&self.main.stream)? };
            call(self.main.stream.0)
        })
    }

    fn note(&self, function: &Rc<Function>) {
        let mut running = self.running.borrow_mut();
        if !running.iter().any(|known| Rc::ptr_eq(known, function)) {
            running.push(function.clone());
        }
        self.end.set(0);
    }

    /// The dimensions of a raw launch, unless it has no threads.
    fn raw_shape(&self, function: &Function, shape: Shape) -> Result<Option<[u32; 7]>> {
        let Shape::Threads { blocks: [bx, by, bz], threads: [tx, ty, tz], shared_bytes } = shape
        else {
            unreachable!("a raw launch has threads");
        };
        if shared_bytes > 32 << 10 {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            self.in_order(|_| unsafe {
                cu!(cuFuncSetAttribute(function.handle, most, shared_bytes as i32))
            })?;
        }
        let shape = [bx, by, bz, tx, ty, tz, shared_bytes];
        Ok((!shape[..6].contains(&0)).then_some(shape))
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
        self.in_order(|stream| {
            let address = self.card.allocate(space, bytes)?;
            if space == Space::Own {
                // SAFETY: the allocation has this size.
                unsafe { cu!(cuMemsetD8Async(address, 0, bytes, stream))? };
            }
            Ok(address)
        })
    }

    unsafe fn free(&self, space: Space, address: u64, _: usize) {
        // A failure here has killed the context, whose memory goes with it, and shows again.
        let _ = self.in_order(|_| {
            let after = Event::new(false)?;
            self.main.stream.record(&after).map(|()| self.card.retire(space, address, after))
        });
    }

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        const PIECE: usize = 4 << 20;
        // SAFETY: the caller's promise. The driver has read pageable memory when it returns.
        self.in_order(|stream| unsafe {
            let send = |to, pageable: &[u8]| {
                cu!(cuMemcpyHtoDAsync_v2(to, pageable.as_ptr().cast(), pageable.len(), stream))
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
        self.in_order(|stream| unsafe {
            cu!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), stream))?;
            cu!(cuStreamSynchronize(stream))
        })
    }

    unsafe fn copy(&self, Span { from, to, bytes }: Span) -> Result<()> {
        // SAFETY: the caller's promise.
        self.in_order(|stream| unsafe { cu!(cuMemcpyAsync(to, from, bytes, stream)) })
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (routine, variant) = (launch.routine, Variant::of(launch));
        let function = self.card.function(launch, &variant)?;
        let tiling =
            variant.walk.tiling(if let Shape::Points(all) = launch.shape { all } else { [0; 3] });
        let reduces = routine.reductions().next().is_some();
        let shape = match variant.walk {
            Walk::Alone => Some([1, 1, 1, 1, 1, 1, 0]),
            Walk::Threads => self.raw_shape(&function, launch.shape)?,
            // The blocks meet at the end, which is paid for by the block.
            _ if reduces || !routine.tail.is_empty() => {
                let most = function.resident.min(MOST_BLOCKS);
                Some([tiling.tiles().clamp(1, most), 1, 1, BLOCK, 1, 1, variant.shared_bytes])
            }
            _ => Some([tiling.tiles().max(1), 1, 1, BLOCK, 1, 1, variant.shared_bytes]),
        };
        let Some(shape) = shape else { return Ok(()) };
        // SAFETY: this only takes an address within the mailbox.
        let results = unsafe { &raw mut (*self.mailbox).reductions[launch.part] };
        let mailbox = if routine.tail.is_empty() { results as u64 } else { self.mailbox as u64 };
        // A pass that starts where the one before it ended finds those points in the cache. A stencil
        // loses more by running backwards than it gains.
        let backwards = matches!(variant.walk, Walk::Flat(_))
            && tiling.tiles() > function.resident
            && self.queue.borrow_mut().turn_round();
        let [a, b, c, d, e]: [u64; 5] = bytemuck::cast(tiling.numbers(backwards));
        self.note(&function);
        let header = [self.control, mailbox, a, b, c, d, e];
        let is_full = self.queue.borrow_mut().push(function.handle, shape, [&header, launch.words]);
        if is_full { self.in_order(|_| Ok(())) } else { Ok(()) }
    }

    fn collect(&self, part: usize) -> [Accumulator; MAX_REDUCTIONS] {
        // SAFETY: the mailbox lives as long as the shard.
        unsafe { (&raw const (*self.mailbox).reductions[part]).read_volatile() }
    }

    fn mark(&self) -> Result<Mark> {
        self.in_order(|_| self.main.mark()).inspect(|mark| self.end.set(mark.0))
    }

    fn reached(&self, mark: Mark) -> Result<bool> {
        // SAFETY: a mark is an event that lives as long as its shard.
        self.in_context(|| match unsafe { cu!(cuEventQuery(mark.0 as sys::CUevent)) } {
            Ok(()) if mark.0 == self.end.get() => {
                self.running.borrow_mut().clear();
                self.card.reap();
                Ok(true)
            }
            Err(NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        })
    }
}

impl Gpu for Shard {
    fn wait(&self, mark: Mark) -> Result<()> {
        self.in_order(|_| self.main.wait(mark))
    }

    unsafe fn copy_beside(&self, after: &[Mark], Span { from, to, bytes }: Span) -> Result<Mark> {
        self.in_context(|| {
            after.iter().try_for_each(|&mark| self.beside.wait(mark))?;
            // SAFETY: the caller's promise.
            unsafe { cu!(cuMemcpyAsync(to, from, bytes, self.beside.stream.0))? };
            self.beside.mark()
        })
    }

    fn unfinished(&self) -> String {
        let running = self.running.borrow();
        let names: Vec<_> = running.iter().map(|function| format!("`{}`", function.name)).collect();
        match &names[..] {
            [] => "a copy".into(),
            [name] => format!("the kernel {name}"),
            _ => format!("one of the kernels {}", names.join(", ")),
        }
    }

    fn stamp(&self) -> Result<Stamp> {
        self.in_order(|_| {
            let event = Event::new(true)?;
            self.main.stream.record(&event).map(|()| Stamp(Box::new(event)))
        })
    }

    fn seconds(&self, from: &Stamp, to: &Stamp) -> Result<f64> {
        let [from, to] =
            [from, to].map(|it| it.0.downcast_ref::<Event>().expect("a GPU's stamp").0);
        // SAFETY: both events are alive.
        let milliseconds: f32 =
            self.in_context(|| unsafe { get!(cuEventElapsedTime(from, to)) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }

    fn export(&self, address: u64) -> Result<[u64; 8]> {
        // SAFETY: the call only writes the handle.
        let handle = self.in_context(|| unsafe { get!(cuIpcGetMemHandle(address)) })?;
        Ok(bytemuck::cast(handle.reserved))
    }

    fn import(&self, handle: &[u64]) -> Result<u64> {
        let handle = sys::CUipcMemHandle {
            reserved: bytemuck::pod_read_unaligned(bytemuck::cast_slice(handle)),
        };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle.
        self.in_context(|| unsafe { get!(cuIpcOpenMemHandle_v2(handle, flags)) })
    }

    unsafe fn close_import(&self, address: u64) {
        // SAFETY: the caller's promise. A mapping that stays open ends with the process.
        let _ = self.in_context(|| unsafe { cu!(cuIpcCloseMemHandle(address)) });
    }

    fn closed_at(&self) -> Option<u32> {
        // SAFETY: the mailbox lives as long as the shard.
        let closed = unsafe { (&raw const (*self.mailbox).closed).read_volatile() };
        (closed != 0).then_some(closed as u32)
    }

    fn open_gate(&self) -> Result<()> {
        // SAFETY: launches behind a closed gate do not write the mailbox, and the gate is the
        // control block's first word.
        self.in_order(|stream| unsafe {
            (&raw mut (*self.mailbox).closed).write_volatile(0);
            cu!(cuMemsetD32Async(self.control, 0, 1, stream))
        })
    }

    unsafe fn launch_foreign(
        &self,
        entry: &Foreign,
        args: &[Vec<u64>],
        shape: Shape,
    ) -> Result<()> {
        let function =
            self.card.load(entry.ptx.to_string(), entry.entry.clone(), entry.entry.clone())?;
        let Some(shape) = self.raw_shape(&function, shape)? else { return Ok(()) };
        let mut params: Vec<_> = args.iter().map(|words| words.as_ptr() as *mut c_void).collect();
        self.note(&function);
        // SAFETY: the caller's promise.
        self.in_order(|_| unsafe {
            queue::launch(&self.main.stream, function.handle, shape, &mut params)
        })
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        // SAFETY: the shard owns both allocations.
        unsafe {
            self.free(Space::Own, self.control, 0);
            self.free(Space::Staging, self.mailbox as u64, 0);
        }
        let _current = self.card.enter();
        self.card.reap();
    }
}
