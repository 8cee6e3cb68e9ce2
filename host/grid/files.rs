//! Fields as array files. Each rank writes and reads its own points, a few MiB at a time.

use std::panic::Location;
use std::path::Path;

use kernweave_device::Number;

use crate::comm::Call;
use crate::error::{Error, Result, Site};
use crate::field::{Field, Layout, World};
use crate::io::array::Region;
use crate::io::atomic::check_writable;
use crate::io::frame::{self, Format};
use crate::io::npy::Npy;
use crate::io::{has_extension, input};
use crate::store::{Cuboid, Partition};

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
        self.runtime().settle(call)?;
        let (comm, shape) = (&self.runtime().machine().comm, self.layout().partition.shape());
        if comm.agree(call, is_picture(path))? {
            return self.draw(call, path, (shape.len() == 3).then_some((0, shape[0] / 2)));
        }
        let name = self.cell().name.borrow().clone().unwrap_or_default();
        let world = self.layout().world();
        let (pending, frame) = world.share(call, || frame::create::<T>(path, &name, &shape))?;
        let written = frame.open().and_then(|writer| {
            self.each_region(|region, values| writer.write(region, values))?;
            writer.close()
        });
        comm.agree(call, written)?;
        comm.agree(call, pending.map_or(Ok(()), |pending| pending.commit()))
    }

    /// Shows `visit` this rank's points. The queued work must be done.
    pub(super) fn each_region(
        &self,
        mut visit: impl FnMut(&Region, &[T]) -> Result<()>,
    ) -> Result<()> {
        let (machine, partition) = (self.runtime().machine(), &self.layout().partition);
        self.cell().stored(machine)?.read(machine, partition, &partition.whole(), |piece, bytes| {
            visit(&region(partition, piece), bytemuck::cast_slice(bytes))
        })
    }
}

impl Layout {
    /// A field with the values of a `.npy` file of this shape. All ranks call it together.
    ///
    /// The file may be in C or Fortran order, and hold floats of either width or integers. A value
    /// that `T` cannot hold is an error; floats are rounded.
    #[track_caller]
    pub fn load<T: Number>(&self, path: impl AsRef<Path>) -> Result<Field<T>> {
        self.load_by(path.as_ref(), Npy::read)
    }

    /// Like [`load`](Self::load), but refuses a NaN or an infinity.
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
        self.filled(call, npy.good_piece(), |region, values| read(&mut npy, region, values))
    }

    /// The collective call that reads a field on this layout.
    pub(super) fn reading(&self, name: &'static str, site: Site) -> Result<Call> {
        let call = Call::new(name, site);
        self.runtime.settle(call).map(|()| call)
    }

    /// A new field whose points on this rank come from `fill`, about `bytes` at a time.
    pub(super) fn filled<T: Number>(
        &self,
        call: Call,
        bytes: usize,
        mut fill: impl FnMut(&Region, &mut [T]) -> Result<()>,
    ) -> Result<Field<T>> {
        let (machine, partition) = (self.runtime.machine(), &self.partition);
        let field = Field::new(self, call.site).allocated(call.site)?;
        let storage = field.cell().stored(machine)?;
        let filled = storage.write_in_pieces(machine, partition, bytes, |piece, bytes| {
            fill(&region(partition, piece), bytemuck::cast_slice_mut(bytes))
        });
        machine.comm.agree(call, filled).map(|()| field)
    }
}

impl World {
    /// Runs `action` on rank 0 alone, which keeps its result. All ranks get its error.
    pub(super) fn on_first_rank<R>(
        &self,
        call: Call,
        action: impl FnOnce() -> Result<R>,
    ) -> Result<Option<R>> {
        self.0.machine().comm.agree(call, (self.rank() == 0).then(action).transpose())
    }

    /// Rank 0 makes a pair, keeps its first half and sends the second to all.
    pub(super) fn share<K, S: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        call: Call,
        make: impl FnOnce() -> Result<(K, S)>,
    ) -> Result<(Option<K>, S)> {
        let (kept, shared) = self.on_first_rank(call, make)?.unzip();
        let shared = self.0.machine().comm.all_gather(call, &shared)?.swap_remove(0);
        Ok((kept, shared.expect("rank 0 has made it")))
    }

    /// Fails now, and not after a long run, if a file cannot be created.
    #[track_caller]
    pub(crate) fn check_writable(&self, path: &Path) -> Result<()> {
        let call = Call::new("checking a file", Location::caller());
        self.on_first_rank(call, || check_writable(path)).map(drop)
    }
}

fn is_picture(path: &Path) -> Result<bool> {
    if has_extension(path, "png") {
        return Ok(true);
    }
    let unknown = format!("{}: the name must end in .npy, .vti, .png or .mtx", path.display());
    Format::of(path).map(|_| false).map_err(|_| Error::Input(unknown))
}

fn region(partition: &Partition, piece: Cuboid) -> Region {
    let own = |of: [i64; 3]| Vec::from_iter(partition.axes().iter().map(|&axis| of[axis] as u64));
    Region::new(&partition.shape(), &own(piece.lo), &own(piece.extents()))
}
