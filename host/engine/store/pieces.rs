//! Passes a field's points between its storage and the host, in pieces of bounded size.
//!
//! The host sees whole elements in C order, however the storage splits and pads them.

use super::{Cuboid, Filled, Machine, Part, Partition, State, Storage};
use crate::backend::device::Device;
use crate::error::Result;

/// The most bytes that pass through the host at once.
const PIECE: usize = 4 << 20;

/// Memory that is aligned for any element.
#[derive(Default)]
struct Aligned(Vec<u128>);

impl Aligned {
    fn take(&mut self, bytes: usize) -> &mut [u8] {
        self.0.resize(self.0.len().max(bytes.div_ceil(16)), 0);
        &mut bytemuck::cast_slice_mut(&mut self.0)[..bytes]
    }
}

/// A box of one shard's points.
struct Piece<'a> {
    device: &'a dyn Device,
    part: &'a Part,
    points: Cuboid,
}

impl Piece<'_> {
    fn offset(&self, position: [i64; 3]) -> usize {
        (self.part.address(position) - self.part.address(self.points.lo)) as usize
    }

    /// The bytes of one component in a row.
    fn row(&self) -> usize {
        (self.points.extents()[2] * self.part.strides[2]) as usize
    }

    /// The bytes of one component from the first point to the last.
    fn span(&self) -> usize {
        let Cuboid { lo, hi } = self.points;
        self.offset([hi[0] - 1, hi[1] - 1, lo[2]]) + self.row()
    }

    /// The values of one component, without the padding.
    fn download<'r>(&self, component: usize, room: &'r mut Aligned) -> Result<&'r [u8]> {
        let (span, row) = (room.take(self.span()), self.row());
        // SAFETY: the span runs from the piece's first point to its last.
        unsafe { self.device.download(self.part.address_of(self.points.lo, component), span)? };
        let mut packed = 0;
        for from in self.points.rows().map(|first| self.offset(first)) {
            if from != packed {
                span.copy_within(from..from + row, packed);
            }
            packed += row;
        }
        Ok(&span[..packed])
    }

    /// Stores the values of one component, which start the `span`. Padding becomes 0.
    fn upload(&self, component: usize, span: &mut [u8]) -> Result<()> {
        let (row, mut end) = (self.row(), span.len());
        for (n, first) in Vec::from_iter(self.points.rows()).into_iter().enumerate().rev() {
            let to = self.offset(first);
            span.copy_within(n * row..(n + 1) * row, to);
            span[to + row..end].fill(0);
            end = to;
        }
        // SAFETY: the span runs from the piece's first point to its last.
        unsafe { self.device.upload(self.part.address_of(self.points.lo, component), span) }
    }

    /// The same, but what lies between the rows is left alone.
    fn upload_rows(&self, component: usize, values: &[u8]) -> Result<()> {
        self.points.rows().zip(values.chunks(self.row())).try_for_each(|(first, row)| {
            // SAFETY: each row is the field's own.
            unsafe { self.device.upload(self.part.address_of(first, component), row) }
        })
    }
}

/// Copies numbers of `size` bytes, which lie `steps` bytes apart at the source and at the target.
fn copy_strided(from: &[u8], to: &mut [u8], size: usize, steps: [usize; 2]) {
    fn sized<const SIZE: usize>(from: &[u8], to: &mut [u8], steps: [usize; 2]) {
        let pairs = from.chunks(steps[0]).zip(to.chunks_mut(steps[1]));
        pairs.for_each(|(from, to)| to[..SIZE].copy_from_slice(&from[..SIZE]));
    }
    [sized::<1>, sized::<2>, sized::<4>, sized::<8>][size.ilog2() as usize](from, to, steps);
}

impl Storage {
    /// Shows `visit` this rank's points of `within` in bounded pieces, each in C order and aligned
    /// for any element. The queued work must be done.
    pub fn read(
        &self,
        machine: &Machine,
        partition: &Partition,
        within: &Cuboid,
        mut visit: impl FnMut(Cuboid, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let [mut span, mut whole] = <[Aligned; 2]>::default();
        let (size, unit) = (self.width.size, self.width.unit().size);
        self.each_piece(machine, partition, within, PIECE, |piece| {
            if self.width.components == 1 {
                return visit(piece.points, piece.download(0, &mut span)?);
            }
            let elements = whole.take(piece.points.points() as usize * size);
            for component in 0..self.width.components {
                let values = piece.download(component, &mut span)?;
                copy_strided(values, &mut elements[component * unit..], unit, [unit, size]);
            }
            visit(piece.points, elements)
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
        let [mut span, mut whole] = <[Aligned; 2]>::default();
        let (size, unit) = (self.width.size, self.width.unit().size);
        self.each_piece(machine, partition, &partition.whole(), most, |piece| {
            let (span, points) = (span.take(piece.span()), piece.points.points() as usize);
            // What lies between the rows of borrowed memory is not ours to overwrite.
            let store = |component, span: &mut [u8]| match self.borrowed {
                0 => piece.upload(component, span),
                _ => piece.upload_rows(component, span),
            };
            if self.width.components == 1 {
                return fill(piece.points, &mut span[..points * size])
                    .and_then(|()| store(0, span));
            }
            let elements = whole.take(points * size);
            fill(piece.points, elements)?;
            (0..self.width.components).try_for_each(|component| {
                copy_strided(&elements[component * unit..], span, unit, [size, unit]);
                store(component, span)
            })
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
        let (mut span, halo) = (Aligned::default(), partition.halo(other.pad));
        for (local, shard) in machine.local.clone().enumerate().filter(|it| partition.holds(it.1)) {
            let most = (PIECE / self.width.size) as i64;
            for points in partition.box_of(shard).grown(halo).pieces(most) {
                let from =
                    Piece { device: &*theirs.devices[local], part: &other.parts[local], points };
                let to =
                    Piece { device: &*machine.devices[local], part: &self.parts[local], points };
                for component in 0..self.width.components {
                    to.upload_rows(component, from.download(component, &mut span)?)?;
                }
            }
        }
        Ok(())
    }

    fn each_piece(
        &self,
        machine: &Machine,
        partition: &Partition,
        within: &Cuboid,
        most: usize,
        mut action: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        for ((shard, device), part) in machine.own().zip(&self.parts) {
            let own = partition.box_of(shard);
            let wanted = own.intersect(within);
            // A narrow box spans far more memory than it holds.
            let [_, own_rows, own_row] = own.extents();
            let thinning = match wanted.extents() {
                [..=1, ..=1, _] => 1,
                [..=1, _, row] => own_row / row.max(1),
                [_, rows, row] => own_rows * own_row / (rows * row).max(1),
            };
            let most = (most / self.width.size.max(1)) as i64 / thinning.max(1);
            let mut pieces = wanted.pieces(most.max(1));
            pieces.try_for_each(|points| action(Piece { device: &**device, part, points }))?;
        }
        Ok(())
    }
}
