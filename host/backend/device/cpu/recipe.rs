//! The steps that a pass takes on each chunk of its points.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::{copy, copy_nonoverlapping};

use kernweave_device::Kernel;
use kernweave_device::abi::{Codec, Role};

use super::{memory, terms};
use crate::backend::device::{Call, Code, Input, Native, Point, Routine, Var};
use crate::gpu_kernels::arithmetic::Dot;
use crate::gpu_kernels::total::Share;

/// How many points ahead of a chunk its fields are prefetched.
const AHEAD: usize = 512;
/// In a row as long as this, the few points that a prefetch loses to the padding do not matter.
const LONG_ROW: usize = 4096;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached through addresses")] [u8; 64]);

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// A word that is handed to a kernel.
#[derive(Clone, Copy)]
enum Word {
    Plain(u64),
    Moving(Moving),
    /// The address at this offset into the thread's scratch memory.
    Scratch(usize),
}

/// A word that changes evenly over the box.
#[derive(Clone, Copy)]
struct Moving {
    /// At the box's first point.
    first: u64,
    steps: [u64; 3],
    /// The variable that it comes from.
    var: usize,
}

/// An action on a chunk, whose words start at the given place.
enum Step {
    Kernel(Native, usize),
    /// From the first word's address to the second's, with elements of this size.
    Copy(usize, usize),
    /// The same, past the caches.
    Stream(usize, usize),
    /// Asks for the elements of this size at the word's address.
    Prefetch(usize, usize),
    /// Adds the terms at the word's address to the accumulator with this number.
    Reduce(Codec, usize, usize),
    /// The same for the products of the elements at two addresses.
    Dot(Codec, usize, usize),
}

/// A routine with its words put in the order in which the steps take them.
pub(super) struct Recipe<'a> {
    routine: &'a Routine,
    launch: &'a [u64],
    offsets: Vec<usize>,
    chunk: usize,
    /// Whether the fields are too large to stay in the caches.
    is_large: bool,
    words: Vec<Word>,
    steps: Vec<Step>,
    /// Each variable's scratch memory, once it needs some.
    homes: Vec<Option<usize>>,
    scratch_bytes: usize,
}

impl<'a> Recipe<'a> {
    pub fn new(
        routine: &'a Routine,
        launch: &'a [u64],
        extents: [usize; 3],
        chunk: usize,
        is_large: bool,
    ) -> Self {
        let chunk = chunk.min(extents[2]);
        let (offsets, homes) = (routine.offsets(), vec![None; routine.vars.len()]);
        let (words, steps) = (Vec::with_capacity(64), Vec::with_capacity(16));
        let scratch_bytes = 0;
        let mut this =
            Self { routine, launch, offsets, chunk, is_large, words, steps, homes, scratch_bytes };
        routine.calls.iter().for_each(|call| this.add(call));
        if is_large {
            this.add_traffic(extents);
        }
        this
    }

    /// Streams out the fields that are only written, and spreads the prefetches of the others over
    /// the steps, so that each step computes while some lines are on their way.
    fn add_traffic(&mut self, [_, rows, len]: [usize; 3]) {
        let codes = self.routine.calls.iter().filter_map(|call| call.code);
        let radii = codes.flat_map(|code| code.0.args).map(|kind| match kind.role {
            Role::Near { dims: 2.., radius } => u64::from(radius),
            _ => 0,
        });
        let (radius, mut prefetches) = (radii.max().unwrap_or(0), Vec::new());
        let routine = self.routine;
        for (var, point) in routine.points().filter(|(_, point)| !point.load) {
            let from = self.address(var);
            self.steps.push(Step::Stream(point.width.size, self.words.len()));
            self.words.extend([from, self.in_field(point)]);
        }
        // Which components a kernel of arrays uses is not known, so those are left to the processor.
        let is_taken_alone = |var: usize| {
            let mut calls = routine.calls.iter().filter(|call| takes_only_numbers(call));
            calls.any(|call| call.inputs.iter().any(|input| input.var() == var))
        };
        let own = routine.points().filter(|&(var, point)| {
            point.load && (point.component.is_none() || is_taken_alone(var))
        });
        let own = own.map(|(_, point)| (self.in_field(point), 0));
        // A stencil has seen all but its foremost plane before.
        let views = routine.views().filter(|(_, width)| width.components == 1);
        let views = views.map(|(place, _)| (self.at_place(place, 0), radius));
        for (address, planes) in Vec::from_iter(own.chain(views)) {
            let Word::Moving(moving @ Moving { first, steps: [plane, row, size], .. }) = address
            else {
                unreachable!("a field's")
            };
            let ahead = match len {
                LONG_ROW.. => AHEAD as u64 * size,
                _ => AHEAD.div_ceil(len) as u64 * if rows > 1 { row } else { plane },
            };
            prefetches.push(Step::Prefetch(size as usize, self.words.len()));
            let first = first.wrapping_add(planes * plane + ahead);
            self.words.push(Word::Moving(Moving { first, ..moving }));
        }
        let (steps, count) = (self.steps.len(), prefetches.len());
        for (n, prefetch) in prefetches.into_iter().enumerate().rev() {
            self.steps.insert(n * steps / count, prefetch);
        }
    }

    /// The address of a place, or of what lies `offset` bytes after it.
    fn at_place(&self, place: usize, offset: u64) -> Word {
        let (Var::Place(width), &[first, plane, row]) =
            (self.routine.vars[place], self.given(place))
        else {
            unreachable!("it is a place");
        };
        let steps = [plane, row, width.unit().size as u64];
        Word::Moving(Moving { first: first.wrapping_add(offset), steps, var: place })
    }

    fn in_field(&self, point: Point) -> Word {
        let offset = point.component.map_or(0, |[gap, number]| self.given(gap)[0] * number as u64);
        self.at_place(point.place, offset)
    }

    fn given(&self, var: usize) -> &'a [u64] {
        &self.launch[self.offsets[var]..self.offsets[var + 1]]
    }

    fn scratch(&mut self, size: usize) -> usize {
        let offset = self.scratch_bytes;
        self.scratch_bytes += (size * self.chunk).next_multiple_of(size_of::<CacheLine>());
        offset
    }

    /// The address of a variable's values on the chunk.
    fn address(&mut self, var: usize) -> Word {
        match self.routine.vars[var] {
            Var::Place(_) => self.at_place(var, 0),
            Var::Field(point) if point.load || !self.is_large => self.in_field(point),
            other => {
                let home = self.homes[var].unwrap_or_else(|| self.scratch(other.width().size));
                self.homes[var] = Some(home);
                Word::Scratch(home)
            }
        }
    }

    fn copy(&mut self, from: Word, to: Word, size: usize) {
        self.steps.push(Step::Copy(size, self.words.len()));
        self.words.extend([from, to]);
    }

    fn add(&mut self, call: &Call) {
        let size = |var: usize| self.routine.vars[var].width().size;
        let Some(code) = call.code else {
            let (from, to) = (self.address(call.inputs[0].var()), self.address(call.outputs[0]));
            return self.copy(from, to, size(call.outputs[0]));
        };
        let mut reductions = self.routine.reductions().enumerate();
        if is_dot(code)
            && let Some((slot, (_, codec))) = reductions.find(|(_, it)| it.0 == call.outputs[0])
        {
            let factors = [0, 1].map(|n| self.address(call.inputs[n].var()));
            self.steps.push(Step::Dot(codec, slot, self.words.len()));
            return self.words.extend(factors);
        }
        self.steps.push(Step::Kernel(code.native, self.words.len()));
        for &input in &call.inputs {
            match (input, self.routine.vars[input.var()], self.given(input.var())) {
                (_, Var::Ramp, &[first, a, b, c]) => {
                    self.words.push(Word::Moving(Moving {
                        first,
                        steps: [a, b, c],
                        var: input.var(),
                    }));
                }
                (Input::Read(var) | Input::Update(var), ..)
                | (Input::Words(var), Var::Place(_), _) => {
                    let address = self.address(var);
                    self.words.push(address);
                }
                (_, Var::Scalar(width), &[address]) => {
                    let mut value = vec![0_u64; width.words()];
                    // SAFETY: a launch's scalars are valid, and the words have room for this one.
                    unsafe { copy(address as *const u8, value.as_mut_ptr().cast(), width.size) };
                    self.words.extend(value.into_iter().map(Word::Plain));
                }
                (.., given) => self.words.extend(given.iter().map(|&word| Word::Plain(word))),
            }
        }
        // A loop that writes what it reads would fail its test for overlap and run unvectorised.
        let mut detours = Vec::new();
        for &var in &call.outputs {
            let mut address = self.address(var);
            if call.inputs.contains(&Input::Read(var)) {
                let detour = Word::Scratch(self.scratch(size(var)));
                detours.push((detour, std::mem::replace(&mut address, detour), size(var)));
            }
            self.words.push(address);
        }
        detours.into_iter().for_each(|(from, to, size)| self.copy(from, to, size));
        for (slot, (var, codec)) in self.routine.reductions().enumerate() {
            if call.outputs.contains(&var) {
                self.steps.push(Step::Reduce(codec, slot, self.words.len()));
                let address = self.address(var);
                self.words.push(address);
            }
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Sets up one thread, which has [`scratch_bytes`](Self::scratch_bytes) at `scratch`.
    pub unsafe fn begin(&self, scratch: *mut u8) -> Cursor<'_> {
        for (var, home) in self.homes.iter().enumerate() {
            let (value, width, home) = match (self.routine.vars[var], home) {
                (Var::Const(width), Some(home)) => (self.given(var).as_ptr().cast(), width, home),
                (Var::Scalar(width), Some(home)) => (self.given(var)[0] as *const u8, width, home),
                _ => continue,
            };
            // SAFETY: the variable's home has room for a chunk of its values.
            unsafe { repeat(value, width.size, scratch.add(*home), self.chunk) };
        }
        let mut moving = Vec::with_capacity(self.words.len());
        let words = self.words.iter().enumerate().map(|(place, word)| match *word {
            Word::Plain(word) => word,
            Word::Scratch(offset) => scratch as u64 + offset as u64,
            Word::Moving(word) => moving.push_mut((place, word)).1.first,
        });
        Cursor { recipe: self, words: words.collect(), moving }
    }

    /// Runs some chunks of these `rows` of each plane, whose length is `len`. They are numbered in
    /// C order, and their terms are added to `sums`.
    pub unsafe fn run(
        &self,
        rows: Range<usize>,
        len: usize,
        chunks: Range<usize>,
        sums: &mut Share,
    ) {
        if chunks.is_empty() {
            return;
        }
        let per_row = len.div_ceil(self.chunk);
        // SAFETY: the caller vouches for the launch's words, and these chunks lie in its box.
        with_scratch(self.scratch_bytes, |scratch| unsafe {
            let mut cursor = self.begin(scratch);
            for row in chunks.start / per_row..chunks.end.div_ceil(per_row) {
                let start = chunks.start.saturating_sub(row * per_row) * self.chunk;
                let end = len.min((chunks.end - row * per_row) * self.chunk);
                let at = [row / rows.len(), rows.start + row % rows.len(), start];
                cursor.move_to(at, |_| 0);
                cursor.run(end - start, sums);
            }
        });
        if self.is_large {
            memory::fence();
        }
    }

    #[inline(always)]
    unsafe fn take_steps(&self, words: &[u64], count: usize, sums: &mut Share) {
        let ends = |first: usize| (words[first] as *const u8, words[first + 1] as *mut u8);
        for step in &self.steps {
            // SAFETY: the caller gives the words for `count` points.
            unsafe {
                match *step {
                    Step::Kernel(native, first) => native(words.as_ptr().add(first), count),
                    Step::Copy(size, first) => copy(ends(first).0, ends(first).1, size * count),
                    Step::Stream(size, first) => {
                        memory::stream(ends(first).0, ends(first).1, size * count);
                    }
                    Step::Prefetch(size, first) => {
                        memory::prefetch(words[first] as _, size * count)
                    }
                    Step::Reduce(codec, slot, first) => {
                        terms::add(&mut sums[slot], codec, words[first], count);
                    }
                    Step::Dot(codec, slot, first) => {
                        let factors = [words[first], words[first + 1]];
                        terms::add_products(&mut sums[slot], codec, factors, count);
                    }
                }
            }
        }
    }
}

/// One thread's place in the box of a recipe.
pub(super) struct Cursor<'a> {
    recipe: &'a Recipe<'a>,
    words: Vec<u64>,
    /// Each beside its place among the words.
    moving: Vec<(usize, Moving)>,
}

impl Cursor<'_> {
    /// Goes to a point of the box, as if each variable's first word were greater by its `shift`.
    #[inline(always)]
    pub fn move_to(&mut self, at: [usize; 3], shift: impl Fn(usize) -> u64) {
        for &(place, Moving { first, steps, var }) in &self.moving {
            let distances =
                steps.iter().zip(at).map(|(step, count)| step.wrapping_mul(count as u64));
            self.words[place] = distances.fold(first.wrapping_add(shift(var)), u64::wrapping_add);
        }
    }

    /// Runs `len` points of a row from here on. The cursor must be moved before it runs again.
    #[inline(always)]
    pub unsafe fn run(&mut self, mut len: usize, sums: &mut Share) {
        let chunk = self.recipe.chunk;
        loop {
            // SAFETY: the caller vouches for the words, which now point at this chunk.
            unsafe { self.recipe.take_steps(&self.words, chunk.min(len), sums) };
            if len <= chunk {
                return;
            }
            len -= chunk;
            for &(place, Moving { steps: [.., step], .. }) in &self.moving {
                self.words[place] = self.words[place].wrapping_add(step.wrapping_mul(chunk as u64));
            }
        }
    }
}

/// Lends `work` this thread's scratch memory, which starts on a cache line.
pub(super) fn with_scratch<R>(bytes: usize, work: impl FnOnce(*mut u8) -> R) -> R {
    let mut scratch = SCRATCH.take();
    let lines = bytes.div_ceil(size_of::<CacheLine>());
    scratch.resize(lines.max(scratch.len()), CacheLine([0; 64]));
    let result = work(scratch.as_mut_ptr().cast());
    SCRATCH.set(scratch);
    result
}

fn takes_only_numbers(call: &Call) -> bool {
    call.code.is_none_or(|code| code.args.iter().all(|kind| kind.size == kind.align))
}

/// Whether this is the kernel of `dot`, whose products need not pass through memory.
fn is_dot(code: Code) -> bool {
    let dot = <Dot as Kernel<f64>>::SOURCE;
    (code.source.line, code.source.name, code.source.file) == (dot.line, dot.name, dot.file)
}

/// Writes `count` copies of a value, doubling what is there.
unsafe fn repeat(value: *const u8, size: usize, to: *mut u8, count: usize) {
    let mut done = size;
    // SAFETY: the caller gives room for all copies, and at least one.
    unsafe {
        copy_nonoverlapping(value, to, size);
        while done < size * count {
            copy_nonoverlapping(to, to.add(done), done.min(size * count - done));
            done *= 2;
        }
    }
}
