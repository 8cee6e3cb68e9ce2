//! Compares a field with an array that another program has saved.

use std::panic::Location;
use std::path::Path;

use kernweave_device::Number;
use kernweave_device::abi::Type;

use crate::api::field::Field;
use crate::engine::check::{Likeness, Search};
use crate::engine::store::Cuboid;
use crate::error::{Error, Result, line_of};
use crate::files::array::Region;
use crate::files::input;
use crate::files::npy::Npy;

impl<T: Number> Field<T> {
    /// Compares the values with a `.npy` file of the same shape, such as a dump from the code that
    /// is being ported. All ranks call it together, and each reads its own part.
    ///
    /// Floats may differ by `absolute` plus `relative` times the larger magnitude, and a NaN
    /// matches a NaN. The file's values are first converted to `T`. If any differ, the
    /// [`Error::Check`] names the first and counts all; the world stays usable.
    #[track_caller]
    pub fn compare(&self, path: impl AsRef<Path>, relative: f64, absolute: f64) -> Result<()> {
        let (path, call) = (path.as_ref(), self.call("compare", Location::caller()));
        if !(relative >= 0.0 && absolute >= 0.0) {
            let cause = format!("tolerances are 0 or more, not {relative} and {absolute}");
            return Err(Error::statement(call.site, cause));
        }
        self.settled(call)?;
        let (machine, field) = (self.runtime().machine(), &**self.cell());
        let mut file = input::read(&machine.comm, call, path, || Npy::open(path))?;
        let (partition, within) = (&field.partition, field.partition.whole());
        let read = |piece: Cuboid, bytes: &mut [u8]| {
            let _watched = machine.comm.enter_file(call, "reading", path);
            let on_axes = |of: [i64; 3]| -> Vec<_> {
                partition.axes().iter().map(|&axis| of[axis] as u64).collect()
            };
            let region =
                Region::new(&partition.shape(), &on_axes(piece.lo), &on_axes(piece.extents()));
            match T::TYPE {
                Type::F32 => file.read::<f32>(&region, bytemuck::cast_slice_mut(bytes)),
                Type::F64 => file.read::<f64>(&region, bytemuck::cast_slice_mut(bytes)),
                Type::I32 => file.read::<i32>(&region, bytemuck::cast_slice_mut(bytes)),
                Type::I64 => file.read::<i64>(&region, bytemuck::cast_slice_mut(bytes)),
                Type::U32 => file.read::<u32>(&region, bytemuck::cast_slice_mut(bytes)),
                Type::U64 => file.read::<u64>(&region, bytemuck::cast_slice_mut(bytes)),
            }
        };
        let (search, likeness) =
            (Search { machine, field, within }, Likeness::Within { relative, absolute });
        let Some(found) = search.unlike(call, likeness, read)? else { return Ok(()) };
        let (point, place, [ours, theirs]) = (found.point_of(field), &found.place, &found.values);
        Err(Error::Check(format!(
            "{} disagrees with {} at {}\n  {point} is {ours} on {place} and {theirs} in the file\n  {}",
            path.display(),
            field.label(),
            line_of(call.site),
            found.share(within.points(), ["differs", "differ"])
        )))
    }
}
