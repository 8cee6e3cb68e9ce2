//! What a device runs in one launch: a fused pass over a box of points, and a tail of scalar work.
//!
//! A [`Routine`] is structure alone, so compiled code is cached by it. Addresses, constants and
//! extents come with each [`Launch`].

use std::any::Any;
use std::cell::OnceCell;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use kernweave_device::Kernel;
use kernweave_device::abi::{self, Args, Codec, Kind, Outputs, Source};

use super::chain::Chain;
use crate::gpu_kernels::total::MAX_REDUCTIONS;

/// Runs a kernel on consecutive points; see [`abi::run`].
pub(crate) type Native = unsafe fn(words: *const u64, count: usize);

/// A kernel with its types erased.
#[derive(Debug)]
pub(crate) struct Descriptor {
    pub source: Source,
    pub args: &'static [Kind],
    pub outputs: &'static [Kind],
    pub native: Native,
}

impl Descriptor {
    pub const fn of<K: Kernel<G>, G>() -> Self {
        Self::with::<K, G>(vectorised::<K, G>)
    }

    /// The kernel with another way to compute the same bits on the CPU.
    pub const fn with<K: Kernel<G>, G>(native: Native) -> Self {
        Self { source: K::SOURCE, args: K::Args::KINDS, outputs: K::Outputs::KINDS, native }
    }
}

/// Compiles a function once for each level of vector instructions, and picks one at run time.
macro_rules! with_simd {
    ($function:item) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+fma",
            "x86_64+avx2+fma",
        ))]
        $function
    };
}
pub(crate) use with_simd;

with_simd! {
    unsafe fn vectorised<K: Kernel<G>, G>(words: *const u64, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { abi::run::<K, G>(words, count) }
    }
}

/// A [`Descriptor`] that is compared by its address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Code(pub &'static Descriptor);

impl Code {
    pub fn of<K: Kernel<G>, G>(_: K) -> Self {
        struct Of<K, G>(PhantomData<(K, G)>);
        impl<K: Kernel<G>, G> Of<K, G> {
            const DESCRIPTOR: &'static Descriptor = &Descriptor::of::<K, G>();
        }
        Self(Of::<K, G>::DESCRIPTOR)
    }
}

impl Deref for Code {
    type Target = Descriptor;

    fn deref(&self) -> &Descriptor {
        self.0
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// The size and alignment of an element in bytes, and the parts that a field splits it into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Width {
    pub size: usize,
    pub align: usize,
    /// The numbers in an array of them, and otherwise 1.
    pub components: usize,
}

impl Width {
    pub const WORD: Self = Self::of_words(1);

    /// The type of every field, table, scalar and parameter passes through here.
    pub fn of<T>() -> Self {
        const {
            assert!(
                align_of::<T>() <= 16,
                "an element or a parameter is aligned to at most 16 bytes; lower its `repr(align)`"
            );
        }
        Self { size: size_of::<T>(), align: align_of::<T>(), components: abi::components_of::<T>() }
    }

    pub const fn of_words(count: usize) -> Self {
        Self { size: 8 * count, align: 8, components: 1 }
    }

    pub fn words(self) -> usize {
        self.size.div_ceil(8)
    }

    /// That of one component.
    pub fn unit(self) -> Self {
        if self.components == 1 { self } else { Self { size: self.align, components: 1, ..self } }
    }

    /// That of some of the components.
    pub fn with_components(self, components: usize) -> Self {
        Self { size: components * self.unit().size, components, ..self }
    }
}

/// A value in a routine. Each takes its [`words`](Self::words) from the launch, in order.
///
/// An array of numbers has a variable for each component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Var {
    /// A field's value at the point.
    Field(Point),
    /// A value at the point that is never in memory.
    Temp(Width),
    /// The address of a field's point, where this much of the element starts. Its words are the
    /// address at the box's first point, and the strides of the first two axes in bytes.
    Place(Width),
    /// A word that changes evenly over the box: its first value and its step along each axis.
    Ramp,
    /// The same value at all points, spread over its words.
    Const(Width),
    /// A word that is compiled into the code, because it decides branches.
    Fixed,
    /// A matrix's format, which is fixed too. Products in CSR need shared memory.
    Format,
    /// The length of a map's lists, which is fixed too. Sums over varying ones need shared memory.
    Length,
    /// A stride, which is compiled into the code for a large box.
    Stride,
    /// A scalar in the shard's memory. Its word is the address.
    Scalar(Width),
    /// A reduction. Writing it adds a term.
    Terms(Codec, Width),
}

/// Where a pass finds one component of a field, and what it does there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Point {
    pub width: Width,
    /// The variable with the element's address.
    pub place: usize,
    /// For an array, the variable with the bytes between components, and this one's number.
    pub component: Option<[usize; 2]>,
    pub load: bool,
    pub store: bool,
}

impl Var {
    pub fn words(self) -> usize {
        match self {
            Self::Place(_) => 3,
            Self::Ramp => 4,
            Self::Const(width) => width.words(),
            Self::Fixed | Self::Format | Self::Length | Self::Stride | Self::Scalar(_) => 1,
            Self::Field(_) | Self::Temp(_) | Self::Terms(..) => 0,
        }
    }

    /// The width of its value.
    pub fn width(self) -> Width {
        match self {
            Self::Field(Point { width, .. }) | Self::Terms(_, width) => width,
            Self::Temp(width) | Self::Const(width) | Self::Scalar(width) => width,
            Self::Place(_)
            | Self::Ramp
            | Self::Fixed
            | Self::Format
            | Self::Length
            | Self::Stride => Width::WORD,
        }
    }
}

/// How a kernel takes a variable, which is given by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Read(usize),
    Update(usize),
    /// As words: a parameter, or a part of a view such as `Near`.
    Words(usize),
}

impl Input {
    pub fn var(self) -> usize {
        let (Self::Read(var) | Self::Update(var) | Self::Words(var)) = self;
        var
    }
}

/// One kernel's turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    /// Without a kernel, the one input is copied to the one output.
    pub code: Option<Code>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<usize>,
}

/// A step that one thread takes after the whole pass.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tail {
    Call(Call),
    /// Rounds a reduction into a scalar.
    Finish {
        terms: usize,
        scalar: usize,
    },
    /// Closes the gate if this scalar is not 0. Behind a closed gate launches do nothing.
    Stop {
        condition: usize,
        is_awaited: bool,
    },
}

/// A pass, a tail, or both. Between several shards a pass publishes its reductions, and a routine of
/// its own gathers them for the tail.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Routine {
    pub vars: Vec<Var>,
    pub calls: Vec<Call>,
    pub tail: Vec<Tail>,
    /// The variable with the last words of `publish` for a pass, or the first of `gather` for a tail.
    pub shares: Option<usize>,
    /// A chain has neither calls nor a tail of its own.
    pub chain: Option<Box<Chain>>,
}

impl Routine {
    /// A routine that calls one kernel with these variables as its words.
    pub fn single(code: Code, vars: Vec<Var>) -> Self {
        let inputs = (0..vars.len()).map(Input::Words).collect();
        let calls = vec![Call { code: Some(code), inputs, outputs: Vec::new() }];
        Self { vars, calls, ..Self::default() }
    }

    /// The place of each variable's first word, and then the count of all.
    pub fn offsets(&self) -> Vec<usize> {
        let mut offsets = vec![0];
        self.vars.iter().for_each(|var| offsets.push(offsets[offsets.len() - 1] + var.words()));
        offsets
    }

    /// The values of fields that it loads or stores.
    pub fn points(&self) -> impl Iterator<Item = (usize, Point)> {
        self.vars.iter().enumerate().filter_map(|(i, var)| match var {
            Var::Field(point) => Some((i, *point)),
            _ => None,
        })
    }

    /// The places around which kernels read for themselves.
    pub fn views(&self) -> impl Iterator<Item = (usize, Width)> {
        let is_taken = |var| self.calls.iter().any(|call| call.inputs.contains(&Input::Words(var)));
        self.vars.iter().enumerate().filter_map(move |(i, var)| match var {
            Var::Place(width) if is_taken(i) => Some((i, *width)),
            _ => None,
        })
    }

    /// The variables that are reductions.
    pub fn reductions(&self) -> impl Iterator<Item = (usize, Codec)> {
        self.vars.iter().enumerate().filter_map(|(i, var)| match var {
            Var::Terms(codec, _) => Some((i, *codec)),
            _ => None,
        })
    }

    /// The kernels' names, each once.
    pub fn name(&self) -> String {
        let tail = self.tail.iter().filter_map(|step| match step {
            Tail::Call(call) if self.calls.is_empty() => Some(call),
            _ => None,
        });
        let mut names = Vec::new();
        let links = self.chain.iter().flat_map(|chain| chain.passes());
        for call in self.calls.iter().chain(tail).chain(links.flat_map(|link| &link.routine.calls))
        {
            let name = call.code.map_or("copy", |code| code.source.name);
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let name = if names.is_empty() { "scalars".into() } else { names.join("+") };
        let passes = self.chain.as_ref().map(|chain| chain.passes().count());
        passes.map_or(name.clone(), |passes| format!("{name} (chain of {passes})"))
    }
}

/// The threads of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    /// The pass runs on each point of a box with these extents.
    Points([u32; 3]),
    /// The pass runs once on each GPU thread.
    Threads { blocks: [u32; 3], threads: [u32; 3], shared_bytes: u32 },
}

/// The addresses by which a shard skips the launches that follow a stop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    /// In the shard's own memory: 32 bits that are not 0 while the gate is closed, 32 that count
    /// the stops that have run, and then room in which the blocks of a launch meet.
    pub control: u64,
    /// A word that the host can read. A stop that fires writes [`CLOSED`](Self::CLOSED) plus the
    /// count there. One that does not fire writes the count alone, if the host awaits it.
    pub report: u64,
}

impl Gate {
    pub const CLOSED: u64 = 1 << 32;
    /// Where the blocks count the tiles that they have drawn. It is 0 between launches.
    #[cfg(feature = "cuda")]
    pub const DRAWS: usize = 64;
    /// Where the blocks' bins start.
    pub const BINS: usize = 128;
    pub const CONTROL_BYTES: usize = Self::BINS + MAX_REDUCTIONS * size_of::<abi::fold::Bins>();
}

/// What a GPU's thread needs for a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Of 32 bits each.
    pub registers: u32,
    /// The bytes of values for which the registers did not suffice.
    pub spilled_bytes: u32,
    /// The bytes of arrays that are indexed at run time, and of calls. Like spills, they are slow.
    pub local_bytes: u32,
    /// The threads in a block.
    pub threads: u32,
}

/// A routine with its words, which one shard can run any number of times.
pub(crate) struct Launch {
    pub routine: Rc<Routine>,
    pub words: Vec<u64>,
    pub shape: Shape,
    pub gate: Gate,
    /// What its device has made of it.
    pub compiled: OnceCell<Box<dyn Any>>,
}

impl Launch {
    pub fn new(routine: Rc<Routine>, words: Vec<u64>, shape: Shape, gate: Gate) -> Self {
        Self { routine, words, shape, gate, compiled: OnceCell::new() }
    }
}
