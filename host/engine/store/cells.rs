//! The memory of scalars and tables, of which every shard holds a copy.

use std::cell::Cell;
use std::rc::Rc;

use super::arena::{Arena, Place};
use super::{Element, Machine, Need, Reservation, fresh_id};
use crate::backend::device::{Buffer, Space, Width};
use crate::error::Result;

enum Home {
    Small(Place),
    /// One for each of this rank's shards.
    Large(Vec<Buffer>),
}

/// One scalar, or an array of them.
pub(crate) struct Cells {
    pub id: u64,
    pub width: Width,
    pub element: Element,
    pub len: usize,
    /// Rises with every write.
    pub version: Cell<u64>,
    home: Home,
    _reservation: Option<Reservation>,
}

impl Cells {
    /// The version of new cells.
    pub const UNWRITTEN: u64 = 1;

    /// Cells whose contents are undefined until they are written.
    pub fn of<T: 'static>(machine: &Machine, len: usize) -> Result<Self> {
        Self::holding(machine, Element::of::<T>(), len)
    }

    pub fn holding(machine: &Machine, element: Element, len: usize) -> Result<Self> {
        let bytes = element.width.size * len;
        let need =
            || Need { name: "a table".into(), bytes: vec![bytes as u64; machine.shards.len()] };
        let reservation = (len > 1).then(|| machine.ledger.reserve(need())).transpose()?;
        let home = if bytes <= Arena::LARGEST {
            Home::Small(machine.arena.take(&machine.devices, bytes)?)
        } else {
            let each =
                machine.devices.iter().map(|device| Buffer::zeros(device, Space::Own, bytes));
            Home::Large(each.collect::<Result<_>>()?)
        };
        Ok(Self::at(home, element, len, reservation))
    }

    /// A scalar without memory, for a world that has failed and runs nothing more.
    pub fn missing(element: Element) -> Self {
        Self::at(Home::Large(Vec::new()), element, 1, None)
    }

    fn at(home: Home, element: Element, len: usize, _reservation: Option<Reservation>) -> Self {
        let (id, width, version) = (fresh_id(), element.width, Cell::new(Self::UNWRITTEN));
        Self { id, width, element, len, version, home, _reservation }
    }

    /// That on this rank's `local`th shard.
    pub fn address(&self, local: usize) -> u64 {
        match &self.home {
            Home::Small(place) => place.address(local),
            Home::Large(buffers) => buffers[local].address(),
        }
    }

    /// Copies out from the `first` cell on. The queued work must be done.
    pub fn read(&self, machine: &Machine, first: usize, bytes: &mut [u8]) -> Result<()> {
        self.read_on(machine, 0, first, bytes)
    }

    /// The same from the copy on a certain shard.
    pub fn read_on(
        &self,
        machine: &Machine,
        local: usize,
        first: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        let offset = first * self.width.size;
        assert!(offset + bytes.len() <= self.width.size * self.len);
        // SAFETY: the range is inside the cells.
        unsafe { machine.devices[local].download(self.address(local) + offset as u64, bytes) }
    }

    pub fn write(&self, machine: &Machine, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.width.size * self.len);
        self.version.update(|version| version + 1);
        let mut devices = machine.devices.iter().enumerate();
        // SAFETY: the range is that of the cells.
        devices.try_for_each(|(local, device)| unsafe { device.upload(self.address(local), bytes) })
    }
}

/// One scalar among [`Cells`].
#[derive(Clone)]
pub(crate) struct Slot {
    pub cells: Rc<Cells>,
    pub index: usize,
}

impl Slot {
    pub fn address(&self, local: usize) -> u64 {
        self.cells.address(local) + (self.index * self.cells.width.size) as u64
    }

    /// Appends the value as a kernel's words. The queued work must be done.
    pub fn push_words(&self, machine: &Machine, words: &mut Vec<u64>) -> Result<()> {
        let (first, width) = (words.len(), self.cells.width);
        words.resize(first + width.words(), 0);
        let bytes = &mut bytemuck::cast_slice_mut(&mut words[first..])[..width.size];
        self.cells.read(machine, self.index, bytes)
    }
}
