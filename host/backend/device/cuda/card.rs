//! What all shards on one GPU share: its context, compiled code, and memory on its way back.

mod ahead;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::driver::{self, Current, Event, Failure, OUT_OF_MEMORY, Outcome, get};
use super::sys;
use crate::backend::device::ptx::{self, Target, Variant, Walk};
use crate::backend::device::{Identity, Launch, Routine, Space, Usage};
use crate::error::{Error, Result};

/// Left to the driver for code, graphs and its own needs.
const RESERVE: u64 = 256 << 20;

/// A compiled entry.
pub(super) struct Function {
    pub handle: sys::CUfunction,
    pub name: String,
    pub usage: Usage,
    /// The blocks that the GPU holds at once.
    pub resident: u32,
    /// The dynamic shared memory that it is allowed.
    pub shared_bytes: Cell<u32>,
}

/// What is given back to the driver.
pub(super) enum Leftover {
    Memory(Space, u64),
    Import(u64),
    /// Registered host memory, and its owner.
    Registration(u64, #[expect(dead_code, reason = "it is only dropped")] Rc<dyn Any>),
}

/// Where a kernel that panics writes its place.
#[repr(C)]
struct Fault {
    is_set: u32,
    line: u32,
    len: [u32; 2],
    file: [u8; 240],
}

/// For each variant that was asked for, the walk and the code that it has led to.
type Variants = Vec<(Variant, Walk, Rc<Function>)>;

pub(super) struct Card {
    pub name: String,
    pub device: sys::CUdevice,
    /// The primary context, which the application's own CUDA code uses too. It is never released.
    pub context: sys::CUcontext,
    processors: u32,
    /// Whether one launch can start while the one before it ends, also in a graph.
    pub overlaps: bool,
    /// The GPUs whose memory its kernels reach.
    pub peers: RefCell<Vec<String>>,
    fault: *const Fault,
    by_routine: RefCell<FxHashMap<Rc<Routine>, Variants>>,
    by_text: RefCell<FxHashMap<(String, String), Rc<Function>>>,
    /// Freeing waits for the GPU without a deadline, so memory stays here until its event is past.
    retired: RefCell<Vec<(Leftover, Event)>>,
}

thread_local! {
    static CARDS: RefCell<BTreeMap<usize, Rc<Card>>> = RefCell::default();
}

impl Card {
    pub fn get(ordinal: usize) -> Result<Rc<Self>> {
        if let Some(card) = CARDS.with_borrow(|cards| cards.get(&ordinal).cloned()) {
            return Ok(card);
        }
        let refuse = |cause| Error::Input(format!("cannot use gpu{ordinal}: {cause}"));
        let (card, generation) =
            Self::open(ordinal).map_err(|failure| refuse(failure.to_string()))?;
        if generation < 7 {
            return Err(refuse("it is older than Volta (compute capability 7.0)".into()));
        }
        let card = Rc::new(card);
        CARDS.with_borrow_mut(|cards| {
            for other in cards.values() {
                card.reach(other);
                other.reach(&card);
            }
            cards.insert(ordinal, card.clone());
        });
        Ok(card)
    }

    fn open(ordinal: usize) -> Outcome<(Self, i32)> {
        // SAFETY: the calls only write their results.
        unsafe {
            let device = get!(cuDeviceGet(ordinal as i32))?;
            let attribute = |which| get!(cuDeviceGetAttribute(which, device));
            let generation = attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let processors = attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
            let context = get!(cuDevicePrimaryCtxRetain(device))?;
            // A CUDA-aware MPI expects the thread to have a context.
            if get!(cuCtxGetCurrent()).is_ok_and(sys::CUcontext::is_null) {
                sys::cuCtxSetCurrent(context)?;
            }
            let _current = Current::enter(context);
            let fault = pinned(size_of::<Fault>())? as *const Fault;
            let card = Self {
                name: format!("gpu{ordinal}"),
                device,
                context,
                processors,
                overlaps: generation >= 9 && get!(cuDriverGetVersion())? >= 12030,
                peers: RefCell::default(),
                fault,
                by_routine: RefCell::default(),
                by_text: RefCell::default(),
                retired: RefCell::default(),
            };
            Ok((card, generation))
        }
    }

    fn reach(&self, other: &Self) {
        const ALREADY_ENABLED: Failure = Failure(704);
        let _current = self.enter();
        // SAFETY: both contexts are alive.
        let enabled = unsafe { sys::cuCtxEnablePeerAccess(other.context, 0) };
        if matches!(enabled, Ok(()) | Err(ALREADY_ENABLED)) {
            self.peers.borrow_mut().push(other.name.clone());
        }
    }

    pub fn enter(&self) -> Current {
        Current::enter(self.context)
    }

    pub fn identity(&self) -> Outcome<Identity> {
        let (mut model, mut total) = ([0_u8; 256], 0);
        self.reap();
        // SAFETY: the calls only write their results, and the name within the given length.
        let free = unsafe {
            sys::cuDeviceGetName(model.as_mut_ptr().cast(), 255, self.device)?;
            get!(cuMemGetInfo_v2(&raw mut total))?
        };
        let most_shared = sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        Ok(Identity {
            // SAFETY: the call only writes its result.
            shared_bytes: unsafe { get!(cuDeviceGetAttribute(most_shared, self.device)) }? as u32,
            name: self.name.clone(),
            model: text_of(&model),
            hardware: uuid_of(self.device)?,
            free_bytes: (free as u64).saturating_sub(RESERVE),
        })
    }

    pub fn has_panicked(&self) -> bool {
        // SAFETY: the record is never freed.
        unsafe { self.fault.read_volatile() }.is_set != 0
    }

    /// The error to report, which is a kernel's panic if there was one.
    pub fn explain(&self, failure: Failure) -> Error {
        // SAFETY: the record is never freed, and complete once it is set.
        let Fault { is_set, line, len, file } = unsafe { self.fault.read_volatile() };
        match (is_set, failure) {
            (0, OUT_OF_MEMORY) => Error::Memory(format!("{} is out of memory", self.name)),
            (0, _) => Error::Device(format!("{} failed: {failure}", self.name)),
            _ => {
                let file = String::from_utf8_lossy(&file[..file.len().min(len[0] as usize)]);
                Error::Device(format!("a kernel panicked on {} at {file}:{line}", self.name))
            }
        }
    }

    fn target(&self) -> Target {
        if self.overlaps { Target::Hopper } else { Target::Volta }
    }

    /// The code for a launch, compiled now if it is new. It gets the registers that it needs.
    pub fn function(&self, launch: &Launch, first: &Variant) -> Result<(Walk, Rc<Function>)> {
        let mut by_routine = self.by_routine.borrow_mut();
        let variants = by_routine.entry(launch.routine.clone()).or_default();
        if let Some((_, walk, function)) = variants.iter().find(|(known, ..)| known == first) {
            return Ok((*walk, function.clone()));
        }
        let compile = |variant: Variant| {
            let (text, entry) = ptx::module(&launch.routine, &variant, self.target())?;
            let function = self.load(text, entry, launch.routine.name(), variant.threads)?;
            Ok((variant, function))
        };
        let (mut variant, mut function) = compile(first.clone())?;
        while let Some(roomier) = variant.roomier(&launch.routine, function.usage) {
            (variant, function) = compile(roomier)?;
        }
        if let Some(tighter) = variant.tighter(&launch.routine, function.usage) {
            let tried = compile(tighter)?;
            if tried.1.usage.spilled_bytes == 0 {
                (variant, function) = tried;
            }
        }
        variants.push((first.clone(), variant.walk, function.clone()));
        Ok((variant.walk, function))
    }

    pub fn load(
        &self,
        text: String,
        entry: String,
        name: String,
        threads: u32,
    ) -> Result<Rc<Function>> {
        let (mut by_text, key) = (self.by_text.borrow_mut(), (text, entry));
        if let Some(function) = by_text.get(&key) {
            return Ok(function.clone());
        }
        let (_current, mut log) = (self.enter(), [0; 4096]);
        let refuse = |cause| Error::Device(format!("{} cannot load `{name}`: {cause}", self.name));
        let c_string = |text: &str| CString::new(text).map_err(|cause| refuse(cause.to_string()));
        let compiled = self.compile(&c_string(&key.0)?, &c_string(&key.1)?, &mut log);
        let declared = ptx::local_bytes(&key.0);
        let function =
            match compiled.and_then(|handle| self.describe(handle, &name, threads, declared)) {
                Ok(function) => Rc::new(function),
                Err(failure) if self.has_panicked() => return Err(self.explain(failure)),
                Err(failure) => {
                    return Err(refuse(format!("{failure} {}", text_of(&log)).trim_end().into()));
                }
            };
        by_text.insert(key, function.clone());
        Ok(function)
    }

    /// Lets a function have this much dynamic shared memory.
    pub fn allow(&self, function: &Function, shared_bytes: u32) -> Result<()> {
        if shared_bytes > function.shared_bytes.get() {
            let most = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let _current = self.enter();
            // SAFETY: the function is loaded.
            unsafe { sys::cuFuncSetAttribute(function.handle, most, shared_bytes as i32) }
                .map_err(|failure| self.explain(failure))?;
            function.shared_bytes.set(shared_bytes);
        }
        Ok(())
    }

    /// The same, and returns the blocks that the GPU then holds at once.
    pub fn resident(&self, function: &Function, shared_bytes: u32) -> Result<u32> {
        self.allow(function, shared_bytes)?;
        let (_current, threads) = (self.enter(), function.usage.threads as i32);
        // SAFETY: the function is loaded, and the call only writes its result.
        let blocks = unsafe {
            get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function.handle,
                threads,
                shared_bytes as usize
            ))
        };
        Ok(blocks.map_err(|failure| self.explain(failure))?.max(1) as u32 * self.processors)
    }

    /// The driver tells only the sum of the spills and the `declared` local memory.
    fn describe(
        &self,
        handle: sys::CUfunction,
        name: &str,
        threads: u32,
        declared: u32,
    ) -> Outcome<Function> {
        use sys::{CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_NUM_REGS};
        // SAFETY: the function is loaded, and the calls only write their results.
        let [registers, local, blocks] = unsafe {
            [
                get!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_NUM_REGS, handle))?,
                get!(cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, handle))?,
                get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(handle, threads as i32, 0))?,
            ]
        }
        .map(|count: i32| count as u32);
        let local_bytes = local.min(declared);
        Ok(Function {
            handle,
            name: name.into(),
            usage: Usage { registers, spilled_bytes: local - local_bytes, local_bytes, threads },
            resident: blocks.max(1) * self.processors,
            shared_bytes: Cell::new(32 << 10),
        })
    }

    fn compile(&self, text: &CStr, entry: &CStr, log: &mut [u8]) -> Outcome<sys::CUfunction> {
        let mut options = [sys::CU_JIT_ERROR_LOG_BUFFER, sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the text ends in 0, and the options match their values.
        let module = unsafe { get!(cuModuleLoadDataEx(text.as_ptr().cast(), 2, options, values))? };
        self.entry_of(module, entry)
    }

    /// Also tells the module where to write a panic.
    fn entry_of(&self, module: sys::CUmodule, entry: &CStr) -> Outcome<sys::CUfunction> {
        // SAFETY: the module is loaded, the names end in 0, and `kw_fault` holds a word.
        unsafe {
            let function = get!(cuModuleGetFunction(module, entry.as_ptr()))?;
            if let Ok(fault) =
                get!(cuModuleGetGlobal_v2(std::ptr::null_mut(), module, c"kw_fault".as_ptr()))
            {
                sys::cuMemcpyHtoD_v2(fault, (&raw const self.fault).cast(), 8)?;
                sys::cuStreamSynchronize(std::ptr::null_mut())?;
            }
            Ok(function)
        }
    }

    /// Runs `allocate`, and again if memory was short and some is on its way back.
    pub fn with_room(&self, allocate: impl Fn() -> Outcome<u64>) -> Outcome<u64> {
        self.reap();
        match allocate() {
            Err(OUT_OF_MEMORY) if !self.retired.borrow().is_empty() => {
                // SAFETY: the events are alive.
                let wait = |(_, after): &(_, Event)| unsafe { sys::cuEventSynchronize(after.0) };
                self.retired.borrow().iter().try_for_each(wait)?;
                self.reap();
                allocate()
            }
            outcome => outcome,
        }
    }

    /// Gives something back once `after` is past.
    pub fn retire(&self, leftover: Leftover, after: Event) {
        self.retired.borrow_mut().push((leftover, after));
    }

    pub fn reap(&self) {
        if self.retired.borrow().is_empty() {
            return;
        }
        let _current = self.enter();
        // SAFETY: the memory has no owner, and the work that used it is done.
        self.retired.borrow_mut().retain(|(leftover, after)| unsafe {
            let freed = sys::cuEventQuery(after.0).and_then(|()| match *leftover {
                Leftover::Memory(Space::Staging, address) => sys::cuMemFreeHost(address as _),
                Leftover::Memory(_, address) => sys::cuMemFree_v2(address),
                Leftover::Import(address) => sys::cuIpcCloseMemHandle(address),
                Leftover::Registration(address, _) => sys::cuMemHostUnregister(address as _),
            });
            freed == Err(driver::NOT_READY)
        });
    }
}

/// That of a MIG slice is its own, and not its card's.
pub(super) fn uuid_of(device: sys::CUdevice) -> Outcome<String> {
    // SAFETY: the call only writes its result.
    let uuid = unsafe { get!(cuDeviceGetUuid_v2(device)) }?;
    Ok(uuid.map(|byte| format!("{byte:02x}")).concat())
}

/// Zeroed host memory that every GPU reaches at the same address.
pub(super) fn pinned(bytes: usize) -> Outcome<u64> {
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the allocation has this size.
    unsafe {
        let address = get!(cuMemHostAlloc(bytes, flags))?;
        address.write_bytes(0, bytes);
        Ok(address as u64)
    }
}

fn text_of(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}
