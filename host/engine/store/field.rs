//! The memory of a field on this rank's shards.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{Cuboid, Element, Machine, Need, Partition, Reservation, fresh_id};
use crate::backend::device::{Buffer, Space, Width};
use crate::error::{Error, Result, Site, line_of};

/// Kernels count a shard's points in 32 bits.
pub(crate) const MOST_POINTS: u64 = i32::MAX as u64;
/// The most bytes that pass through the host at once.
const PIECE: usize = 4 << 20;

/// What a statement names when it names a field. A swap exchanges the storage of two.
pub(crate) struct FieldCell {
    pub id: u64,
    pub partition: Rc<Partition>,
    pub element: Element,
    pub made_at: Site,
    pub name: RefCell<Option<String>>,
    /// A scratch field has none until a plan has to store it.
    pub storage: RefCell<Option<Rc<Storage>>>,
    /// Whether the program has let go of it, so that only queued statements can read it.
    pub dropped: Cell<bool>,
    pub tenure: Cell<Tenure>,
    /// Whether it is a scratch field that no plan has given its zeros yet.
    pub needs_zeros: Cell<bool>,
    /// For each side of a borrowed field, whether a boundary has replaced the application's ghosts.
    pub lost_ghosts: Cell<[[bool; 2]; 3]>,
}

/// Whose memory a field is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tenure {
    #[default]
    Owned,
    /// The application's. Such storage never moves to another field.
    Borrowed,
    /// The application has taken its memory back.
    Returned,
}

impl FieldCell {
    pub fn new(partition: Rc<Partition>, element: Element, made_at: Site) -> Self {
        Self {
            id: fresh_id(),
            partition,
            element,
            made_at,
            name: RefCell::default(),
            storage: RefCell::default(),
            dropped: Cell::new(false),
            tenure: Cell::default(),
            needs_zeros: Cell::new(false),
            lost_ghosts: Cell::default(),
        }
    }

    pub fn label(&self) -> String {
        self.name
            .borrow()
            .clone()
            .unwrap_or_else(|| format!("the field of {}", line_of(self.made_at)))
    }

    /// The storage, which is allocated now if there is none.
    pub fn stored(&self, machine: &Machine) -> Result<Rc<Storage>> {
        self.stored_with(machine, 1)
    }

    /// The same, and new storage has room for a halo of width `pad`.
    pub fn stored_with(&self, machine: &Machine, pad: i64) -> Result<Rc<Storage>> {
        let mut storage = self.storage.borrow_mut();
        Ok(match &*storage {
            Some(storage) => storage.clone(),
            None if self.tenure.get() == Tenure::Returned => {
                let cause = format!("{} is used after its borrowing has ended", self.label());
                return Err(Error::statement(self.made_at, cause));
            }
            None => storage.insert(Rc::new(Storage::zeros(machine, self, pad)?)).clone(),
        })
    }
}

/// A field on one shard.
#[derive(Default)]
pub(crate) struct Part {
    /// None if the memory is the application's, or if the shard holds nothing.
    pub buffer: Option<Buffer>,
    /// The address that global position 0 would have.
    zero: u64,
    /// In bytes. The last is the element's size.
    pub strides: [i64; 3],
}

impl Part {
    /// Memory in which the position `first` lies at `address`.
    pub fn new(buffer: Option<Buffer>, address: u64, first: [i64; 3], strides: [i64; 3]) -> Self {
        let offset = Self { buffer: None, zero: 0, strides }.address(first);
        Self { buffer, zero: address.wrapping_sub(offset), strides }
    }

    pub fn address(&self, position: [i64; 3]) -> u64 {
        let offsets = (0..3).map(|axis| position[axis].wrapping_mul(self.strides[axis]));
        offsets.fold(self.zero, u64::wrapping_add_signed)
    }
}

/// What a halo holds: values for which boundaries, how far out, and from which versions of the
/// scalars that the boundaries read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filled {
    pub boundaries: u64,
    pub width: i64,
    pub versions: u64,
}

impl Filled {
    /// New memory holds the default boundaries, whose number is 0.
    const ZEROS: Self = Self { boundaries: 0, width: i64::MAX, versions: 0 };

    pub fn covers(self, wanted: Self) -> bool {
        self == Self { width: self.width.max(wanted.width), ..wanted }
    }
}

/// What the host knows of the values in a field's storage.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct State {
    /// The whole halo. Any write to the field empties it.
    pub halo: Filled,
    /// The points beyond the walls, if they hold constants.
    pub constants: Filled,
    /// Whether any value has been written.
    pub is_touched: bool,
}

impl State {
    /// After a write.
    pub fn touched(self) -> Self {
        Self { halo: Filled::default(), is_touched: true, ..self }
    }
}

pub(crate) struct Storage {
    pub id: u64,
    /// That of an element.
    pub width: Width,
    /// One for each of this rank's shards.
    pub parts: Vec<Part>,
    /// The widest halo that there is room for.
    pub pad: i64,
    pub state: Cell<State>,
    /// 0 for the library's memory. For the application's, a number that all ranks share, and that
    /// differs if the strides on any rank do.
    pub borrowed: u64,
    pub _reservation: Option<Reservation>,
}

/// A shard's memory in elements: the strides, the place of the first point, and the total.
///
/// Rows start on whole memory transactions. A row's left halo lies at the end of the row before.
fn geometry(partition: &Partition, shard: usize, pad: i64) -> ([i64; 3], i64, u64) {
    let (extents, pads) = (partition.box_of(shard).extents(), partition.halo(pad));
    let [planes, rows, row] = [0, 1, 2].map(|axis| (extents[axis] + 2 * pads[axis]) as u64);
    let align = if row > 128 { 16 } else { 4 };
    let (row, lead) = (row.next_multiple_of(align), (pad as u64).next_multiple_of(align));
    let plane = row.saturating_mul(rows);
    let total = plane.saturating_mul(planes).saturating_add(lead);
    let first = (pads[0] as u64).wrapping_mul(plane).wrapping_add(pads[1] as u64 * row + lead);
    ([plane as i64, row as i64, 1], first as i64, if partition.holds(shard) { total } else { 0 })
}

impl Storage {
    /// The bytes on each shard of the job.
    pub fn bytes(partition: &Partition, size: usize, pad: i64) -> Vec<u64> {
        let bytes = |shard| geometry(partition, shard, pad).2.saturating_mul(size as u64);
        (0..partition.shards()).map(bytes).collect()
    }

    pub fn zeros(machine: &Machine, field: &FieldCell, pad: i64) -> Result<Self> {
        let (partition, size) = (&*field.partition, field.element.width.size);
        let need = Need { name: field.label(), bytes: Self::bytes(partition, size, pad) };
        let reservation = Some(machine.ledger.reserve(need)?);
        let most = (0..partition.shards()).map(|shard| partition.box_of(shard).points()).max();
        if let Some(most @ MOST_POINTS..) = most {
            return Err(Error::Memory(format!(
                "a shard holds fewer than {MOST_POINTS} points, not {most}; name a device several \
                 times to give it more shards, as in --devices gpu0,gpu0"
            )));
        }
        let parts = machine.own().map(|(shard, device)| {
            let (strides, first, total) = geometry(partition, shard, pad);
            if total == 0 {
                return Ok(Part::default());
            }
            let buffer = Buffer::zeros(device, Space::Own, total as usize * size)?;
            let address = buffer.address() + first as u64 * size as u64;
            let strides = strides.map(|stride| stride * size as i64);
            Ok(Part::new(Some(buffer), address, partition.box_of(shard).lo, strides))
        });
        let parts = parts.collect::<Result<_>>().inspect_err(|error| machine.comm.fail(error))?;
        let state = Cell::new(State { constants: Filled::ZEROS, ..State::default() });
        let width = field.element.width;
        Ok(Self {
            id: fresh_id(),
            width,
            parts,
            pad,
            state,
            borrowed: 0,
            _reservation: reservation,
        })
    }

    /// The application's memory. `geometry` is a hash of the strides on all ranks.
    pub fn borrowing(
        parts: Vec<Part>,
        width: Width,
        pad: i64,
        geometry: u64,
        copies: Reservation,
    ) -> Self {
        Self {
            parts,
            pad,
            id: fresh_id(),
            width,
            state: Cell::default(),
            borrowed: geometry | 1,
            _reservation: Some(copies),
        }
    }

    /// Shows `visit` this rank's points of `within` in bounded pieces, each in C order and aligned
    /// for any element. The queued work must be done.
    pub fn read(
        &self,
        machine: &Machine,
        partition: &Partition,
        within: &Cuboid,
        mut visit: impl FnMut(Cuboid, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.each_piece(machine, partition, within, PIECE, |local, piece, span| {
            let (part, bytes) = (&self.parts[local], span.len());
            // SAFETY: the span runs from the piece's first point to its last.
            unsafe { machine.devices[local].download(part.address(piece.lo), span)? };
            let (row, mut packed) = ((piece.extents()[2] * part.strides[2]) as usize, 0);
            for first in piece.rows() {
                let from = (part.address(first) - part.address(piece.lo)) as usize;
                if row < bytes {
                    span.copy_within(from..from + row, packed);
                }
                packed += row;
            }
            visit(piece, &span[..packed])
        })
    }

    /// Has `fill` give this rank's points in bounded pieces, each in C order.
    pub fn write(
        &self,
        machine: &Machine,
        partition: &Partition,
        fill: impl FnMut(Cuboid, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        self.write_in_pieces(machine, partition, PIECE, fill)
    }

    /// The same, in pieces of about `most` bytes.
    pub fn write_in_pieces(
        &self,
        machine: &Machine,
        partition: &Partition,
        most: usize,
        mut fill: impl FnMut(Cuboid, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.get().touched();
        if state.constants.boundaries != Filled::ZEROS.boundaries {
            state.constants = Filled::default();
        }
        self.state.set(state);
        self.each_piece(machine, partition, &partition.whole(), most, |local, piece, span| {
            let (part, device) = (&self.parts[local], &machine.devices[local]);
            let row = (piece.extents()[2] * part.strides[2]) as usize;
            let packed = piece.points() as usize * part.strides[2] as usize;
            fill(piece, &mut span[..packed])?;
            if self.borrowed != 0 {
                // What lies between the rows of borrowed memory is not ours to overwrite.
                let mut rows = piece.rows().zip(span.chunks(row));
                // SAFETY: each row is the field's own.
                return rows
                    .try_for_each(|(at, row)| unsafe { device.upload(part.address(at), row) });
            }
            let mut end = span.len();
            for (n, first) in piece.rows().collect::<Vec<_>>().into_iter().enumerate().rev() {
                let to = (part.address(first) - part.address(piece.lo)) as usize;
                span.copy_within(n * row..(n + 1) * row, to);
                span[to + row..end].fill(0);
                end = to;
            }
            // SAFETY: the span runs from the piece's first point to its last.
            unsafe { device.upload(part.address(piece.lo), span) }
        })
    }

    /// Takes the points and the whole halo of `other`, which has no wider one and lies on `theirs`.
    /// The queued work must be done.
    pub fn take_with_halo(
        &self,
        machine: &Machine,
        partition: &Partition,
        other: &Self,
        theirs: &Machine,
    ) -> Result<()> {
        self.state.set(State { constants: other.state.get().constants, ..self.state.get() });
        let (mut span, halo) = (Vec::new(), partition.halo(other.pad));
        for (local, shard) in machine.local.clone().enumerate().filter(|it| partition.holds(it.1)) {
            let (from, to) = (&other.parts[local], &self.parts[local]);
            for piece in partition.box_of(shard).grown(halo).pieces(PIECE as i64 / to.strides[2]) {
                let offset = |at| (from.address(at) - from.address(piece.lo)) as usize;
                let row = (piece.extents()[2] * to.strides[2]) as usize;
                span.resize(offset([piece.hi[0] - 1, piece.hi[1] - 1, piece.lo[2]]) + row, 0);
                // SAFETY: both hold the piece, and the span runs from its first point to its last.
                unsafe {
                    theirs.devices[local].download(from.address(piece.lo), &mut span)?;
                    for at in piece.rows() {
                        machine.devices[local]
                            .upload(to.address(at), &span[offset(at)..][..row])?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Calls `action` with room for the memory from each piece's first point to its last.
    fn each_piece(
        &self,
        machine: &Machine,
        partition: &Partition,
        within: &Cuboid,
        most: usize,
        mut action: impl FnMut(usize, Cuboid, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut room = Vec::<u128>::new();
        for (local, (shard, part)) in machine.local.clone().zip(&self.parts).enumerate() {
            let (own, size) = (partition.box_of(shard), part.strides[2].max(1));
            let wanted = own.intersect(within);
            // A narrow box spans far more memory than it holds.
            let [_, own_rows, own_row] = own.extents();
            let thinning = match wanted.extents() {
                [..=1, ..=1, _] => 1,
                [..=1, _, row] => own_row / row.max(1),
                [_, rows, row] => own_rows * own_row / (rows * row).max(1),
            };
            for piece in wanted.pieces((most as i64 / size / thinning.max(1)).max(1)) {
                let last = part.address(piece.hi.map(|end| end - 1));
                let bytes = (last - part.address(piece.lo)) as usize + size as usize;
                room.resize(room.len().max(bytes.div_ceil(16)), 0);
                action(local, piece, &mut bytemuck::cast_slice_mut(&mut room)[..bytes])?;
            }
        }
        Ok(())
    }
}
