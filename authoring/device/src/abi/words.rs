//! Reads a kernel's words and writes its results: memory on the CPU, registers on the GPU.

use bytemuck::Pod;

use super::MAX_VALUE;
use crate::components::{each_below, each_component, from_components, is_split};

/// The place of the next word.
#[cfg(not(target_arch = "nvptx64"))]
pub struct Words(*const u64);

#[cfg(not(target_arch = "nvptx64"))]
impl Words {
    #[inline(always)]
    pub fn new(first: *const u64) -> Self {
        Self(first)
    }

    #[inline(always)]
    pub unsafe fn word(&mut self) -> u64 {
        // SAFETY: the caller knows that another word follows.
        unsafe { *self.skip(1) }
    }

    /// The [`Mark::source`] of the next word.
    #[inline(always)]
    pub(crate) fn source(&self) -> u64 {
        0
    }

    /// Passes over `count` words and returns their address.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) -> *const u64 {
        let first = self.0;
        self.0 = first.wrapping_add(count);
        first
    }
}

/// The number of the next register `%in`.
#[cfg(target_arch = "nvptx64")]
#[derive(Default)]
pub struct Words(usize);

#[cfg(target_arch = "nvptx64")]
impl Words {
    #[inline(always)]
    pub unsafe fn word(&mut self) -> u64 {
        self.0 += 1;
        input(self.0 - 1)
    }

    /// The [`Mark::source`] of the next word.
    #[inline(always)]
    pub(crate) fn source(&self) -> u64 {
        (self.0 as u64) << 16
    }
}

impl Words {
    /// A value spread over as many words as it needs, which must hold a valid one.
    #[inline(always)]
    pub unsafe fn value<T: Copy>(&mut self) -> T {
        let mut words = [0; MAX_VALUE / 8];
        // SAFETY: the caller knows that a `T` follows, which fits `words`.
        unsafe {
            each_below!(size_of::<T>().div_ceil(8), |n| words[n] = self.word());
            words.as_ptr().cast::<T>().read_unaligned()
        }
    }

    /// The same, but an array of numbers has a word for each.
    #[inline(always)]
    pub unsafe fn components<T: Copy>(&mut self) -> T {
        // SAFETY: the caller knows that a `T` follows.
        unsafe {
            if is_split!(T) {
                from_components(
                    #[inline(always)]
                    |_| self.word(),
                )
            } else {
                self.value()
            }
        }
    }

    /// The bytes from one component of a field to the next. Only an array of numbers has that word.
    #[inline(always)]
    pub unsafe fn gap<T>(&mut self) -> isize {
        // SAFETY: the caller knows that it follows.
        if is_split!(T) { unsafe { self.word() as isize } } else { 0 }
    }
}

/// The number of the next register `%out`. The CPU writes results in place instead.
#[derive(Default)]
pub struct Results(usize);

impl Results {
    #[inline(always)]
    pub fn put<T: Pod>(&mut self, value: T) {
        const { assert!(size_of::<T>() <= MAX_VALUE) };
        if is_split!(T) {
            each_component(
                &value,
                #[inline(always)]
                |_, from| {
                    let mut word = [0; 8];
                    // SAFETY: a component has this size, which is at most a word's.
                    unsafe { from.copy_to_nonoverlapping(word.as_mut_ptr(), align_of::<T>()) };
                    self.word(u64::from_le_bytes(word));
                },
            );
        } else {
            let mut words = [0_u64; MAX_VALUE / 8];
            // SAFETY: a `T` fits `words`.
            unsafe { words.as_mut_ptr().cast::<T>().write_unaligned(value) };
            each_below!(size_of::<T>().div_ceil(8), |n| self.word(words[n]));
        }
    }

    #[inline(always)]
    fn word(&mut self, _word: u64) {
        #[cfg(target_arch = "nvptx64")]
        // SAFETY: as for `input`.
        unsafe {
            core::arch::asm!(
                "mov.b64 %out[{}], {};",
                in(reg64) self.0,
                in(reg64) _word,
                options(nomem, nostack),
            );
        }
        self.0 += 1;
    }
}

/// The register's number is a constant only once the kernel is optimised. So it stands in brackets,
/// and the build script writes it out.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn input(register: usize) -> u64 {
    let word;
    // SAFETY: the host declares these registers around the kernel's body.
    unsafe {
        core::arch::asm!(
            "mov.b64 {}, %in[{}];",
            out(reg64) word,
            in(reg64) register,
            options(pure, nomem, nostack),
        );
    }
    word
}

/// What a load of a neighbour means, whatever its address. It stands before the load in the PTX, so
/// that a chain can give the value from the chip.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "nvptx64"), expect(dead_code, reason = "only PTX has marks"))]
pub(crate) struct Mark {
    /// The number of the argument's word with the address, above 16 bits for the component.
    pub source: u64,
    /// 16 bits for the steps along each internal axis, from the low end, each plus 256.
    pub offset: u64,
}

impl Mark {
    #[inline(always)]
    pub fn new(source: u64, [planes, rows, columns]: [isize; 3]) -> Self {
        Self {
            source,
            offset: (planes + 256 + ((rows + 256) << 16) + ((columns + 256) << 32)) as _,
        }
    }

    #[inline(always)]
    pub fn of_component(self, number: usize) -> Self {
        Self { source: self.source + number as u64, ..self }
    }
}

macro_rules! loads {
    ($(#[$doc:meta])* $name:ident $instruction:literal $(, $mark:ident)?) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) unsafe fn $name<T: Pod>(address: *const T $(, $mark: Mark)?) -> T {
            #[cfg(target_arch = "nvptx64")]
            {
                loads!(address, T, u64, reg64, $instruction ".b64" $(, $mark)?);
                loads!(address, T, u32, reg32, $instruction ".b32" $(, $mark)?);
                loads!(address, T, u16, reg16, $instruction ".b16" $(, $mark)?);
                loads!(address, T, u8, reg16, $instruction ".u8" $(, $mark)?);
            }
            // SAFETY: the caller gives a valid address.
            unsafe { address.read() }
        }
    };
    ($address:ident, $T:ty, $unit:ty, $class:ident, $instruction:literal $bits:literal $(, $mark:ident)?) => {
        if const { size_of::<$T>() == size_of::<$unit>() && align_of::<$T>() == size_of::<$T>() } {
            let unit: $unit;
            // SAFETY: the caller gives an aligned address in global memory.
            return unsafe {
                core::arch::asm!(
                    concat!($("mark {", stringify!($mark), "}, {offset};\n",)? $instruction, $bits, " {0}, [{1}];"),
                    out($class) unit,
                    in(reg64) $address,
                    $($mark = in(reg64) $mark.source, offset = in(reg64) $mark.offset,)?
                    options(pure, readonly, nostack),
                );
                core::mem::transmute_copy(&unit)
            };
        }
    };
}

loads! {
    /// Reads memory that this launch does not write, which lets the GPU's assembler share one load
    /// between neighbouring points. The launch before may have begun to write it after this one
    /// began, so it must not take the non-coherent path.
    load "ld.global"
}
loads! {
    /// The same for a neighbour.
    load_marked "ld.global", _mark
}
loads! {
    /// Reads memory that no launch writes: a map, or the pattern of a matrix.
    load_fixed "ld.global.nc"
}
loads! {
    /// The same for what a pass reads only once, and the caches should give up first.
    load_fixed_once "ld.global.cs.nc"
}
loads! {
    /// Like [`load`], for what a pass reads only once.
    load_once "ld.global.cs"
}

/// Asks a CPU for a cache line ahead of its use. The address need not be valid.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}
