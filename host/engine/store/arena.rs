//! Small places that lie in the memory of each of this rank's shards.

use std::cell::RefCell;
use std::rc::Rc;

use crate::backend::device::{Buffer, Device, Space};
use crate::error::Result;

const PAGE: usize = 64 << 10;
const SMALLEST: usize = 16;
/// The sizes of places are this many powers of two.
const SIZES: usize = 7;
/// Places come in runs of one size, each with a bit in a word.
const RUN: usize = u64::BITS as usize;

/// The lowest free place is taken first, so that statements which repeat get the same addresses, and
/// with them the same graph.
#[derive(Default)]
pub(super) struct Arena([RefCell<Places>; SIZES]);

/// Those of one size.
#[derive(Default)]
struct Places {
    /// Each with a buffer for each shard.
    pages: Vec<Vec<Buffer>>,
    free: Vec<u64>,
    /// No run before this one has a free place.
    lowest: usize,
}

/// Its contents are undefined at first.
pub(super) struct Place {
    arena: Rc<Arena>,
    size: usize,
    number: usize,
}

impl Arena {
    pub const LARGEST: usize = SMALLEST << (SIZES - 1);

    pub fn take(self: &Rc<Self>, devices: &[Rc<dyn Device>], bytes: usize) -> Result<Place> {
        let size = bytes.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize;
        let Places { pages, free, lowest } = &mut *self.0[size].borrow_mut();
        *lowest += free[*lowest..].iter().take_while(|&&run| run == 0).count();
        if *lowest == free.len() {
            let page = devices.iter().map(|device| Buffer::zeros(device, Space::Own, PAGE));
            pages.push(page.collect::<Result<_>>()?);
            free.resize(pages.len() * PAGE / (SMALLEST << size) / RUN, u64::MAX);
        }
        let bit = free[*lowest].trailing_zeros() as usize;
        free[*lowest] ^= 1 << bit;
        Ok(Place { arena: self.clone(), size, number: *lowest * RUN + bit })
    }
}

impl Place {
    pub fn address(&self, local: usize) -> u64 {
        let offset = self.number * (SMALLEST << self.size);
        let places = self.arena.0[self.size].borrow();
        places.pages[offset / PAGE][local].address() + (offset % PAGE) as u64
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.arena.0[self.size].borrow_mut();
        places.free[self.number / RUN] |= 1 << (self.number % RUN);
        places.lowest = places.lowest.min(self.number / RUN);
    }
}
