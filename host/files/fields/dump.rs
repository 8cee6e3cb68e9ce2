//! Compares a field with an array that another program has saved.

use std::panic::Location;
use std::path::Path;

use bytemuck::Pod;

use super::files::region;
use crate::api::field::Field;
use crate::engine::check::{Likeness, Search};
use crate::engine::store::Cuboid;
use crate::error::{Error, Result, line_of};
use crate::files::input;
use crate::files::item::Item;
use crate::files::npy::Npy;

impl<T: Pod> Field<T> {
    /// Compares the values with a `.npy` file of the same shape, such as a dump from the code that
    /// is being ported. All ranks call it together, and each reads its own part.
    ///
    /// Floats may differ by `absolute` plus `relative` times the larger magnitude, and a NaN
    /// matches a NaN. The file's values are first converted to `T`. Arrays are compared component by
    /// component, and structs byte by byte. If any points differ, the [`Error::Check`] names the
    /// first and counts all; the world stays usable.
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
        let item = Item::of::<T>();
        let read = |piece: Cuboid, bytes: &mut [u8]| {
            let _watched = machine.comm.enter_file(call, "reading", path);
            file.read(&item, &region(partition, piece), bytes)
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
