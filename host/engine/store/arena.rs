//! Small places that lie in the memory of each of this rank's shards.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::backend::device::{Buffer, Device, Space};
use crate::error::Result;

const PAGE: usize = 32 << 10;
const SMALLEST: usize = 16;
/// The sizes of places are this many powers of two.
const SIZES: usize = 7;

/// The lowest free place is taken first, so that statements which repeat get the same addresses, and
/// with them the same graph.
#[derive(Default)]
pub(super) struct Arena {
    /// Each with a buffer for each shard.
    pages: RefCell<Vec<Vec<Buffer>>>,
    /// For each size, in bytes from the start of the first page.
    free: RefCell<[BTreeSet<usize>; SIZES]>,
}

/// Its contents are undefined at first.
pub(super) struct Place {
    arena: Rc<Arena>,
    size: usize,
    offset: usize,
}

impl Arena {
    pub const LARGEST: usize = SMALLEST << (SIZES - 1);

    pub fn take(self: &Rc<Self>, devices: &[Rc<dyn Device>], bytes: usize) -> Result<Place> {
        let size = bytes.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize;
        let free = &mut self.free.borrow_mut()[size];
        if free.is_empty() {
            let mut pages = self.pages.borrow_mut();
            let page = devices.iter().map(|device| Buffer::zeros(device, Space::Own, PAGE));
            let page = page.collect::<Result<_>>()?;
            free.extend((pages.len() * PAGE..(pages.len() + 1) * PAGE).step_by(SMALLEST << size));
            pages.push(page);
        }
        let offset = free.pop_first().expect("a page was just added");
        Ok(Place { arena: self.clone(), size, offset })
    }
}

impl Place {
    pub fn address(&self, local: usize) -> u64 {
        self.arena.pages.borrow()[self.offset / PAGE][local].address() + (self.offset % PAGE) as u64
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.arena.free.borrow_mut()[self.size].insert(self.offset);
    }
}
