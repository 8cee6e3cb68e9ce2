//! What follows the points of a launch: its reductions, its scalar work and its stops.

use std::ptr::copy;

use kernweave_device::abi::Accumulator;

use super::catch_panic;
use crate::backend::device::{Call, Gate, Input, Launch, Tail, Var};
use crate::error::Result;
use crate::gpu_kernels::total::{Share, gather, publish};

/// The launch's words must be valid. `sums` are the reductions of its pass.
pub(super) unsafe fn run(launch: &Launch, sums: &Share) -> Result<()> {
    let Launch { routine, gate, .. } = launch;
    if routine.tail.is_empty() && routine.shares.is_none() {
        return Ok(());
    }
    let vars = Vars { launch, offsets: routine.offsets() };
    let mut rounded = Vec::new();
    for (slot, (var, codec)) in routine.reductions().enumerate() {
        let offset = (slot * size_of::<Accumulator>()) as u64;
        match routine.shares.map(|shares| vars.words(shares)) {
            Some(&[table, len, continues]) => {
                // SAFETY: the caller's promise.
                let targets = unsafe { std::slice::from_raw_parts(table as _, len as usize) };
                publish(&sums[slot], codec.word(), offset, targets, continues);
            }
            Some(shares) => {
                rounded.push((var, gather(shares[0] + offset, shares[1], codec.word())));
            }
            None => rounded.push((var, sums[slot].finish(codec))),
        }
    }
    let mut words = Vec::new();
    for step in &routine.tail {
        // SAFETY: the caller's promise. A condition is a `u32`, and a reduction has at most 8 bytes.
        unsafe {
            match *step {
                Tail::Call(ref call) => vars.call(call, &mut words)?,
                Tail::Finish { terms, scalar } => {
                    let (_, bits) = rounded.iter().find(|(var, _)| *var == terms).expect("terms");
                    vars.store(scalar, bits.to_le_bytes().as_ptr());
                }
                Tail::Stop { condition, is_awaited } => {
                    let [is_closed, stops] = &mut *(gate.control as *mut [u32; 2]);
                    *stops = stops.wrapping_add(1);
                    if *vars.address(condition).cast::<u32>() != 0 {
                        *is_closed = 1;
                        *(gate.report as *mut u64) = Gate::CLOSED | u64::from(*stops);
                        break;
                    } else if is_awaited {
                        *(gate.report as *mut u64) = u64::from(*stops);
                    }
                }
            }
        }
    }
    Ok(())
}

/// The scalars, tables and constants of a launch.
struct Vars<'a> {
    launch: &'a Launch,
    offsets: Vec<usize>,
}

impl Vars<'_> {
    fn words(&self, var: usize) -> &[u64] {
        &self.launch.words[self.offsets[var]..self.offsets[var + 1]]
    }

    /// Where the value lies.
    fn address(&self, var: usize) -> *const u8 {
        match self.launch.routine.vars[var] {
            Var::Scalar(_) => self.words(var)[0] as *const u8,
            _ => self.words(var).as_ptr().cast(),
        }
    }

    fn size(&self, var: usize) -> usize {
        self.launch.routine.vars[var].width().size
    }

    unsafe fn store(&self, scalar: usize, from: *const u8) {
        // SAFETY: the caller gives a value of the scalar's type.
        unsafe { copy(from, self.address(scalar).cast_mut(), self.size(scalar)) };
    }

    unsafe fn call(&self, call: &Call, words: &mut Vec<u64>) -> Result<()> {
        let Some(code) = call.code else {
            // SAFETY: both are of one type.
            unsafe { self.store(call.outputs[0], self.address(call.inputs[0].var())) };
            return Ok(());
        };
        words.clear();
        for &input in &call.inputs {
            let Input::Words(var) = input else {
                words.push(self.address(input.var()) as u64);
                continue;
            };
            let first = words.len();
            words.resize(first + self.size(var).div_ceil(8), 0);
            // SAFETY: the words were just made long enough.
            unsafe { copy(self.address(var), words[first..].as_mut_ptr().cast(), self.size(var)) };
        }
        words.extend(call.outputs.iter().map(|&var| self.address(var) as u64));
        // SAFETY: these are the words of the kernel's arguments and results, for one point.
        catch_panic(|| unsafe { (code.native)(words.as_ptr(), 1) })
    }
}
