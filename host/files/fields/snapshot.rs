//! Several fields of one shape in a VTK image.

use std::panic::Location;
use std::path::Path;
use std::rc::Rc;

use bytemuck::Pod;

use super::slabs::{SharedFile, Values};
use crate::api::field::{Field, Runtime, World};
use crate::backend::comm::Call;
use crate::error::{Error, Result};
use crate::files::frame::Frame;
use crate::files::item::Item;
use crate::files::vti::{self, Geometry, PointArray};
use crate::files::{has_extension, refusal};

/// Named fields of one shape for a `.vti` file, which ParaView opens. [`World::snapshot`] starts one.
///
/// Give everything in the order of the grid's axes. VTK's x is the grid's last axis, and the origin,
/// the spacing and the components of vectors are reordered to match.
#[must_use = "a snapshot does nothing until it is saved or added to a series"]
pub struct Snapshot<'a> {
    pub(super) runtime: Rc<Runtime>,
    origin: Option<Vec<f64>>,
    spacing: Option<Vec<f64>>,
    fields: Vec<Member<'a>>,
}

struct Member<'a> {
    name: String,
    item: Item,
    values: Values<'a>,
    runtime: &'a Runtime,
}

impl World {
    /// An empty snapshot.
    ///
    /// ```no_run
    /// # let world = kernweave::World::from_env()?;
    /// # let grid = world.grid([8, 16])?;
    /// let (depth, velocity) = (grid.zeros::<f64>()?, grid.zeros::<[f32; 2]>()?);
    /// let snapshot = world.snapshot().origin([0.05, 0.05]).spacing([0.1, 0.1]);
    /// snapshot.field("depth", &depth).field("velocity", &velocity).save("basin.vti")?;
    /// # Ok::<(), kernweave::Error>(())
    /// ```
    pub fn snapshot<'a>(&self) -> Snapshot<'a> {
        Snapshot::new(self.0.clone())
    }
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(runtime: Rc<Runtime>) -> Self {
        Self { runtime, origin: None, spacing: None, fields: Vec::new() }
    }

    /// Where the first point lies, as rank 0 has it. The default is 0 along each axis.
    pub fn origin<const D: usize>(self, origin: [f64; D]) -> Self {
        Self { origin: Some(origin.into()), ..self }
    }

    /// The distance between points along each axis, as rank 0 has it. The default is 1.
    pub fn spacing<const D: usize>(self, spacing: [f64; D]) -> Self {
        Self { spacing: Some(spacing.into()), ..self }
    }

    /// Adds a field of numbers, or of arrays of them.
    ///
    /// `[T; 2]` and `[T; 3]` are vectors, whose component n points along the grid's axis n, and
    /// `[[T; 2]; 2]` and `[[T; 3]; 3]` are tensors. VTK wants three axes, so zeros fill them up.
    /// Other arrays keep their components in C order.
    pub fn field<T: Pod>(mut self, name: &str, field: &'a Field<T>) -> Self {
        let runtime = field.runtime();
        runtime.require_value(field.cell().id, field.cell().made_at);
        let (item, values) = (Item::of::<T>(), Values::of(field));
        self.fields.push(Member { name: name.into(), item, values, runtime });
        self
    }

    /// Writes a `.vti` file, which appears whole or not at all. All ranks call it together.
    #[track_caller]
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let call = Call::new("snapshot", Location::caller());
        self.runtime.settle(call)?;
        self.write(call, path.as_ref())
    }

    /// The queued work must be done.
    pub(super) fn write(self, call: Call, path: &Path) -> Result<()> {
        if self.fields.iter().any(|field| !std::ptr::eq(field.runtime, &*self.runtime)) {
            return Err(Error::statement(
                call.site,
                "this snapshot mixes fields of different worlds",
            ));
        }
        let machine = self.runtime.machine();
        let comm = &machine.comm;
        let kind = |field: &Member| (field.item.clone(), field.values.partition.hash());
        let kinds = Vec::from_iter(self.fields.iter().map(kind));
        let array = |Member { name, item, values, .. }: &Member| {
            PointArray::new(name, item.clone(), values.partition.dims)
        };
        let arrays = Vec::from_iter(self.fields.iter().map(array));
        let frame = match comm.share(call, Some(kinds.clone()))? == kinds {
            true => self.frame(path, &arrays).map_err(|cause| refusal(path, cause)),
            false => Err(Error::Ranks("the ranks give a snapshot different fields".into())),
        };
        let frame = comm.share(call, Some(comm.agree(call, frame)?))?;
        let fields =
            self.fields.into_iter().zip(&arrays).map(|(Member { values, .. }, array)| match array
                .is_verbatim()
            {
                true => values,
                false => values.respelt(array.width(), |bytes| array.arranged(bytes)),
            });
        SharedFile::save(machine, call, path, &frame, fields.collect())
    }

    fn frame(&self, path: &Path, arrays: &[PointArray]) -> Result<Frame, String> {
        if !has_extension(path, "vti") {
            return Err("the name of a snapshot must end in .vti".into());
        }
        let first = self.fields.first().ok_or("a snapshot needs at least one field")?;
        let shape = first.values.partition.shape();
        if let Some(odd) = self.fields.iter().find(|field| field.values.partition.shape() != shape)
        {
            return Err(format!(
                "`{}` has the shape {shape:?} and `{}` has {:?}; give each shape a file of its own",
                first.name,
                odd.name,
                odd.values.partition.shape()
            ));
        }
        let origin = self.origin.as_deref().unwrap_or(&[0.0; 3][..shape.len()]);
        let spacing = self.spacing.as_deref().unwrap_or(&[1.0; 3][..shape.len()]);
        vti::frame(&Geometry { shape: &shape, origin, spacing }, arrays)
    }
}
