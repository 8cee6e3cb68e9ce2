//! Fields as array files, of which a rank handles a few MiB at a time.

use std::panic::Location;
use std::path::Path;

use kernweave_device::Number;

use super::slabs::{SharedFile, Values, Visit};
use crate::api::field::{Field, Layout};
use crate::backend::comm::{Call, note_progress};
use crate::engine::store::{Cuboid, Partition};
use crate::error::{Result, Site};
use crate::files::array::Region;
use crate::files::frame::{self, Format, Frame};
use crate::files::npy::Npy;
use crate::files::{has_extension, input};

impl<T: Number> Field<T> {
    /// Writes a file of the kind that its name ends in. All ranks call it together.
    ///
    /// | ending | holds |
    /// |---|---|
    /// | `.npy` | a NumPy array in C order |
    /// | `.vti` | a VTK image, whose x is the last axis |
    /// | `.png` | a picture with a colour bar (of the middle of the first axis in 3-D), or a curve |
    /// | `.mtx` | a Matrix Market vector, for floats in 1-D |
    ///
    /// The file appears whole or not at all, and no rank gathers the field.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, call) = (path.as_ref(), self.call("save", Location::caller()));
        self.settled(call)?;
        let machine = self.runtime().machine();
        let shape = self.layout().partition.shape();
        if has_extension(path, "png") {
            return self.draw(call, path, (shape.len() == 3).then_some((0, shape[0] / 2)));
        }
        let name = self.cell().name.borrow().clone().unwrap_or_default();
        let frame = machine.comm.agree(call, Frame::new::<T>(path, &name, &shape))?;
        let Frame { format, head, tail } = machine.comm.share(call, Some(frame))?;
        let values = if format == Format::Market { self.as_lines() } else { Values::of(self) };
        let tail_offset = head.len() as u64 + values.bytes();
        let len = tail_offset + tail.len() as u64;
        let file = SharedFile::create(machine, call, path, len)?;
        let slabs = Vec::from_iter(SharedFile::slabs_of(0..len));
        file.gather(&slabs, &[(head.len() as u64, values)], |slab| {
            slab.put(0, &head);
            slab.put(tail_offset, &tail);
            file.write(slab)
        })?;
        file.commit()
    }

    fn as_lines(&self) -> Values<'_> {
        let Values { partition, read, .. } = Values::of(self);
        let read = move |within: &Cuboid, visit: &mut Visit| {
            read(within, &mut |piece, bytes| {
                visit(piece, &frame::lines::<T>(bytemuck::cast_slice(bytes)))
            })
        };
        Values { partition, width: frame::LINE as u64, read: Box::new(read) }
    }
}

impl Layout {
    /// A field with the values of a `.npy` file of this shape. All ranks call it together.
    ///
    /// The file may be in C or Fortran order, and hold floats of either width or integers. A value
    /// that `T` cannot hold is an error, as are copies that differ by host; floats are rounded.
    #[track_caller]
    pub fn load<T: Number>(&self, path: impl AsRef<Path>) -> Result<Field<T>> {
        self.load_by(path.as_ref(), Npy::read)
    }

    /// Like [`load`](Self::load), but refuses a NaN or an infinity.
    #[cfg(feature = "cli")]
    #[track_caller]
    pub(crate) fn load_finite<T: Number>(&self, path: &Path) -> Result<Field<T>> {
        self.load_by(path, Npy::read_finite)
    }

    #[track_caller]
    fn load_by<T: Number>(
        &self,
        path: &Path,
        read: impl Fn(&mut Npy, &Region, &mut [T]) -> Result<()>,
    ) -> Result<Field<T>> {
        let call = self.reading("load", Location::caller())?;
        let open =
            || Npy::open(path).and_then(|npy| npy.check(&self.partition.shape()).map(|()| npy));
        let mut npy = input::read(&self.runtime.machine().comm, call, path, open)?;
        self.filled(call, path, npy.good_piece(), |region, values| read(&mut npy, region, values))
    }

    /// The collective call that reads a field on this layout.
    pub(super) fn reading(&self, name: &'static str, site: Site) -> Result<Call> {
        let call = Call::new(name, site);
        self.runtime.settle(call).map(|()| call)
    }

    /// A new field whose points on this rank `fill` reads from `path`, about `bytes` at a time.
    pub(super) fn filled<T: Number>(
        &self,
        call: Call,
        path: &Path,
        bytes: usize,
        mut fill: impl FnMut(&Region, &mut [T]) -> Result<()>,
    ) -> Result<Field<T>> {
        let (machine, partition) = (self.runtime.machine(), &self.partition);
        let field = Field::new(self, call.site).allocated(call.site)?;
        let storage = field.cell().stored(machine)?;
        machine.comm.on_file(call, "reading", path, || {
            storage.write_in_pieces(machine, partition, bytes, |piece, bytes| {
                note_progress();
                fill(&region(partition, piece), bytemuck::cast_slice_mut(bytes))
            })
        })?;
        Ok(field)
    }
}

fn region(partition: &Partition, piece: Cuboid) -> Region {
    let own = |of: [i64; 3]| Vec::from_iter(partition.axes().iter().map(|&axis| of[axis] as u64));
    Region::new(&partition.shape(), &own(piece.lo), &own(piece.extents()))
}
