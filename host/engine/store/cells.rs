//! The memory of scalars and tables, which every shard can read.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Element, Machine, Need, Reservation, fresh_id};
use crate::backend::device::{Buffer, Device, Space, Width};
use crate::error::Result;

const UNIT: usize = 16;
const UNITS_A_PAGE: usize = 4096;

/// Small places on a GPU. The lowest free one is taken first, so that statements which repeat get
/// the same addresses, and with them the same graph.
pub(super) struct Arena {
    device: Rc<dyn Device>,
    pages: RefCell<Vec<Buffer>>,
    free: RefCell<BTreeSet<u64>>,
}

impl Arena {
    pub fn new(device: Rc<dyn Device>) -> Self {
        Self { device, pages: RefCell::default(), free: RefCell::default() }
    }

    fn take(&self) -> Result<u64> {
        let mut free = self.free.borrow_mut();
        if free.is_empty() {
            let page = Buffer::zeros(&self.device, Space::Own, UNIT * UNITS_A_PAGE)?;
            free.extend((page.address()..).step_by(UNIT).take(UNITS_A_PAGE));
            self.pages.borrow_mut().push(page);
        }
        Ok(free.pop_first().expect("a page was just added"))
    }
}

enum Home {
    /// With, for each local shard on a GPU, a copy and the version that it holds.
    Host(Box<[UnsafeCell<u128>]>, RefCell<Vec<Option<(Buffer, u64)>>>),
    Arena(Rc<Arena>, u64),
    Gpu(Buffer),
}

impl Home {
    fn on_host(bytes: usize) -> Self {
        let units = (0..bytes.div_ceil(UNIT)).map(|_| UnsafeCell::new(0));
        Self::Host(units.collect(), RefCell::default())
    }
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
        let home = match &machine.arena {
            Some(arena) if bytes <= UNIT => Home::Arena(arena.clone(), arena.take()?),
            Some(arena) => Home::Gpu(Buffer::zeros(&arena.device, Space::Own, bytes)?),
            None => Home::on_host(bytes),
        };
        Ok(Self::at(home, element, len, reservation))
    }

    pub fn hosting(element: Element, len: usize) -> Self {
        Self::at(Home::on_host(element.width.size * len), element, len, None)
    }

    fn at(home: Home, element: Element, len: usize, _reservation: Option<Reservation>) -> Self {
        let (id, width, version) = (fresh_id(), element.width, Cell::new(Self::UNWRITTEN));
        Self { id, width, element, len, version, home, _reservation }
    }

    /// The address at which the cells are written: on the GPU if the machine is resident.
    pub fn address(&self) -> u64 {
        match &self.home {
            Home::Host(units, _) => UnsafeCell::raw_get(units.as_ptr()) as u64,
            Home::Arena(_, address) => *address,
            Home::Gpu(buffer) => buffer.address(),
        }
    }

    pub fn touch(&self) {
        self.version.set(self.version.get() + 1);
    }

    /// The address at which this rank's `local`th shard reads the current values.
    pub fn address_on(&self, machine: &Machine, local: usize) -> Result<u64> {
        let device = &machine.devices[local];
        let (Home::Host(_, copies), Some(_)) = (&self.home, device.gpu()) else {
            return Ok(self.address());
        };
        let (mut copies, bytes) = (copies.borrow_mut(), self.width.size * self.len);
        copies.resize_with(machine.devices.len(), || None);
        let (copy, version) = match &mut copies[local] {
            Some(copy) => copy,
            none => none.insert((Buffer::zeros(device, Space::Own, bytes)?, 0)),
        };
        if *version != self.version.get() {
            // SAFETY: the cells are on the host, and nothing writes them during this call.
            copy.write(0, unsafe {
                std::slice::from_raw_parts(self.address() as *const u8, bytes)
            })?;
            *version = self.version.get();
        }
        Ok(copy.address())
    }

    fn device<'a>(&self, machine: &'a Machine) -> &'a dyn Device {
        if matches!(self.home, Home::Host(..)) { &*machine.cpu } else { &*machine.devices[0] }
    }

    /// Copies out from the `first` cell on. The queued work must be done.
    pub fn read(&self, machine: &Machine, first: usize, bytes: &mut [u8]) -> Result<()> {
        let offset = first * self.width.size;
        assert!(offset + bytes.len() <= self.width.size * self.len);
        // SAFETY: the range is inside the cells.
        unsafe { self.device(machine).download(self.address() + offset as u64, bytes) }
    }

    pub fn write(&self, machine: &Machine, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.width.size * self.len);
        self.touch();
        // SAFETY: the range is that of the cells.
        unsafe { self.device(machine).upload(self.address(), bytes) }
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        if let Home::Arena(arena, address) = &self.home {
            arena.free.borrow_mut().insert(*address);
        }
    }
}

/// One scalar among [`Cells`].
#[derive(Clone)]
pub(crate) struct Slot {
    pub cells: Rc<Cells>,
    pub index: usize,
}

impl Slot {
    pub fn address(&self) -> u64 {
        self.cells.address() + (self.index * self.cells.width.size) as u64
    }

    /// Appends the value as a kernel's words. The queued work must be done.
    pub fn push_words(&self, machine: &Machine, words: &mut Vec<u64>) -> Result<()> {
        let (first, width) = (words.len(), self.cells.width);
        words.resize(first + width.words(), 0);
        let bytes = &mut bytemuck::cast_slice_mut(&mut words[first..])[..width.size];
        self.cells.read(machine, self.index, bytes)
    }
}
