//! Reads a kernel's words and writes its results: memory on the CPU, registers on the GPU.

use bytemuck::Pod;

use super::MAX_VALUE;

/// Runs `$body` for each word `$n` of a `$T`. The steps are spelled out, because on the GPU every
/// register's number must be known when the kernel is compiled.
macro_rules! each_word {
    ($T:ty, |$n:ident| $body:expr) => {
        each_word!($T, |$n| $body,
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($T:ty, |$n:ident| $body:expr, $($i:literal)*) => {
        $(if const { $i < size_of::<$T>().div_ceil(8) } {
            let $n: usize = $i;
            $body;
        })*
    };
}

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
}

impl Words {
    /// A value spread over as many words as it needs.
    #[inline(always)]
    pub unsafe fn value<T: Pod>(&mut self) -> T {
        let mut words = [0; MAX_VALUE / 8];
        // SAFETY: the caller knows that a `T` follows. It fits `words`, and any bits are one.
        unsafe {
            each_word!(T, |n| words[n] = self.word());
            words.as_ptr().cast::<T>().read_unaligned()
        }
    }
}

/// The number of the next register `%out`. The CPU writes results in place instead.
#[derive(Default)]
pub struct Results(usize);

impl Results {
    #[inline(always)]
    pub fn put<T: Pod>(&mut self, value: T) {
        const { assert!(size_of::<T>() <= MAX_VALUE) };
        let mut words = [0_u64; MAX_VALUE / 8];
        // SAFETY: a `T` fits `words`.
        unsafe { words.as_mut_ptr().cast::<T>().write_unaligned(value) };
        each_word!(T, |n| output(self.0 + n, words[n]));
        self.0 += size_of::<T>().div_ceil(8);
    }
}

#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn input(register: usize) -> u64 {
    let word;
    macro_rules! read {
        ($($i:literal)*) => {
            match register {
                // SAFETY: the host declares these registers around the kernel's body.
                $($i => unsafe {
                    core::arch::asm!(
                        concat!("mov.b64 {}, %in", $i, ";"),
                        out(reg64) word,
                        options(pure, nomem, nostack),
                    )
                },)*
                _ => word = 0,
            }
        };
    }
    read!(
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60
            61 62 63 64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89
            90 91 92 93 94 95 96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111 112 113
            114 115 116 117 118 119 120 121 122 123 124 125 126 127 128 129 130 131 132 133 134
            135 136 137 138 139 140 141 142 143 144 145 146 147 148 149 150 151 152 153 154 155
            156 157 158 159
    );
    word
}

#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn output(register: usize, word: u64) {
    macro_rules! write {
        ($($i:literal)*) => {
            match register {
                // SAFETY: the host declares these registers around the kernel's body.
                $($i => unsafe {
                    core::arch::asm!(
                        concat!("mov.b64 %out", $i, ", {};"),
                        in(reg64) word,
                        options(nomem, nostack),
                    )
                },)*
                _ => {}
            }
        };
    }
    write!(
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
            32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60
            61 62 63
    );
}

#[cfg(not(target_arch = "nvptx64"))]
fn output(_register: usize, _word: u64) {}

macro_rules! loads {
    ($($(#[$doc:meta])* $name:ident $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) unsafe fn $name<T: Pod>(address: *const T) -> T {
            #[cfg(target_arch = "nvptx64")]
            {
                loads!(address, T, u64, reg64, concat!($instruction, ".b64 {}, [{}];"));
                loads!(address, T, u32, reg32, concat!($instruction, ".b32 {}, [{}];"));
                loads!(address, T, u16, reg16, concat!($instruction, ".b16 {}, [{}];"));
            }
            // SAFETY: the caller gives a valid address.
            unsafe { address.read() }
        }
    )*};
    ($address:ident, $T:ty, $unit:ty, $class:ident, $text:expr) => {
        if const { size_of::<$T>() == size_of::<$unit>() && align_of::<$T>() == size_of::<$T>() } {
            let unit: $unit;
            // SAFETY: the caller gives an aligned address in global memory.
            return unsafe {
                core::arch::asm!($text, out($class) unit, in(reg64) $address, options(pure, readonly, nostack));
                core::mem::transmute_copy(&unit)
            };
        }
    };
}

loads! {
    /// Reads memory that this launch does not write, which lets the GPU's assembler share one load
    /// between neighbouring points. The launch before may have begun to write it after this one
    /// began, so it must not take the non-coherent path.
    load "ld.global";
    /// Reads memory that no launch writes: a matrix.
    load_fixed "ld.global.nc";
    /// The same for what a pass reads only once, and the caches should give up first.
    load_once "ld.global.cs.nc";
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
