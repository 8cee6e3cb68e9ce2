//! The tail of a group, where scalars are on the host.

use kernweave_device::abi::Role;

use crate::backend::device::{Total, catch_panic};
use crate::engine::plan::{Operand, Pass};
use crate::engine::store::Slot;
use crate::error::Result;

/// The address and the size of a scalar or a constant.
fn place(operand: &Operand) -> (u64, usize) {
    match operand {
        Operand::Scalar(slot) => (slot.address(), slot.cells.width.size),
        Operand::Const(width, words) => (words.as_ptr() as u64, width.size),
        _ => unreachable!("a pass without a domain has no fields"),
    }
}

pub(super) fn run(pass: &Pass, words: &mut Vec<u64>) -> Result<()> {
    for call in &pass.calls {
        let Some(code) = call.code else {
            let ((from, size), (to, _)) = (place(&call.args[0]), place(&call.outputs[0]));
            // SAFETY: both are on the host, and of one type.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size) };
            continue;
        };
        words.clear();
        for (operand, role) in call.operands() {
            match (operand, role) {
                (Operand::Table(cells), _) => words.extend([cells.address(), cells.len as u64]),
                (_, Role::Param) => {
                    let ((from, size), first) = (place(operand), words.len());
                    words.resize(first + size.div_ceil(8), 0);
                    // SAFETY: the words were just made long enough.
                    unsafe {
                        std::ptr::copy(from as *const u8, words[first..].as_mut_ptr().cast(), size)
                    };
                }
                _ => words.push(place(operand).0),
            }
        }
        // SAFETY: these are the words of the kernel's arguments and results, for one point.
        catch_panic(|| unsafe { (code.native)(words.as_ptr(), 1) })?;
    }
    Ok(())
}

pub(super) fn finish(slot: &Slot, total: &Total) {
    let bits = total.finish().to_le_bytes();
    // SAFETY: the scalar is on the host, and a number of at most 8 bytes.
    unsafe { std::ptr::copy(bits.as_ptr(), slot.address() as *mut u8, slot.cells.width.size) };
}

pub(super) fn holds(condition: &Slot) -> bool {
    // SAFETY: a condition is a `u32`, here on the host.
    unsafe { *(condition.address() as *const u32) != 0 }
}
