//! What VTK's own reader and filters make of snapshots.

use std::path::Path;

use kernweave::{Result, World};
use tempfile::tempdir;

use crate::worlds::on;
use crate::{assert_fails, on_shards, python_in};

/// `image(path)` reads a file, and `values(image, name)` is one of its arrays, with a row a point.
pub const READER: &str = r#"
import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLImageDataReader

def image(path):
    reader, errors = vtkXMLImageDataReader(), []
    reader.AddObserver("ErrorEvent", lambda *event: errors.append(event))
    reader.SetFileName(path)
    reader.Update()
    assert not errors, path
    return reader.GetOutput()

def values(image, name):
    return vtk_to_numpy(image.GetPointData().GetArray(name))
"#;

const ORIGIN: [f64; 3] = [1.0, -20.0, 300.5];
const SPACING: [f64; 3] = [0.5, 2.0, 0.125];

/// Saves each point's position as a vector, and φ = x₀x₁ + 3x₀ with its derivatives.
fn save<const D: usize>(world: &World, folder: &Path, shape: [usize; D]) -> Result<()> {
    use std::array::from_fn;
    let grid = world.grid(shape)?;
    let place = |at: [usize; D]| -> [f64; D] { from_fn(|a| ORIGIN[a] + SPACING[a] * at[a] as f64) };
    let position = grid.field(place)?;
    let phi = grid.field(|at| place(at)[0] * (place(at)[1] + 3.0))?;
    let slope = grid.field(|at| [place(at)[1] as f32 + 3.0, place(at)[0] as f32])?;
    let curvature = grid.field(|_| [[0_i16, 1], [1, 0]])?;
    let others = grid.field(|at| [at[0] as u8, 1, 2, 3])?;
    let snapshot = world.snapshot().origin::<D>(from_fn(|a| ORIGIN[a]));
    let snapshot = snapshot.spacing::<D>(from_fn(|a| SPACING[a]));
    let snapshot = snapshot.field("position", &position).field("<φ> & \"'", &phi);
    let snapshot = snapshot.field("slope", &slope).field("curvature", &curvature);
    snapshot.field("others", &others).save(folder.join(format!("{D}.vti")))
}

pub fn vtk_sees_the_geometry(world: &World, folder: &Path) -> Result<()> {
    save(world, folder, [5, 7])?;
    save(world, folder, [4, 5, 6])?;
    let script = r#"
from vtkmodules.vtkFiltersGeneral import vtkGradientFilter

def gradient(image, name):
    filter = vtkGradientFilter()
    filter.SetInputData(image)
    filter.SetInputScalars(0, name)
    filter.Update()
    return values(filter.GetOutput(), "Gradients")

for shape, labels in [((5, 7), ["1", "0", "zero2"]), ((4, 5, 6), ["2", "1", "0"])]:
    data = image(f"{len(shape)}.vti")
    arrays = data.GetPointData()
    assert data.GetDimensions()[: len(shape)] == shape[::-1]
    assert (arrays.GetScalars().GetName(), arrays.GetVectors().GetName()) == ("<φ> & \"'", "position")
    assert [arrays.GetVectors().GetComponentName(n) for n in range(3)] == labels
    points = [data.GetPoint(n) for n in range(data.GetNumberOfPoints())]
    assert np.array_equal(values(data, "position"), points)
    assert np.allclose(values(data, "slope"), gradient(data, "<φ> & \"'"))
    assert np.allclose(vtk_to_numpy(arrays.GetTensors()), gradient(data, "slope"))
    others = values(data, "others").reshape(*shape, 4)
    assert others.dtype == np.uint8 and (others[..., 1:] == [1, 2, 3]).all()
    assert np.array_equal(others[..., 0], np.indices(shape)[0])
"#;
    python_in(world, folder, &[READER, script].concat());
    Ok(())
}

#[test]
fn vectors_and_tensors_agree_with_the_geometry_that_vtk_sees() {
    on_shards(vtk_sees_the_geometry);
}

#[test]
fn fields_of_many_slabs_and_different_cuts_share_a_file() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu,cpu,cpu").build()?);
    let v = world.grid_in_blocks([500, 700], [3, 1])?.field(|at| at.map(|i| i as f64))?.named("v");
    let u = world.grid_in_blocks([500, 700], [1, 3])?.field(|[i, j]| (700 * i + j) as u32)?;
    let path = |name| folder.path().join(name);
    world.snapshot().field("v", &v).field("u", &u).save(path("both.vti"))?;
    let script = r#"
data = image("both.vti")
i, j = np.indices((500, 700)).reshape(2, -1)
assert np.array_equal(values(data, "v"), np.c_[j, i, 0 * i])
assert np.array_equal(values(data, "u"), 700 * i + j)
"#;
    python_in(&world, folder.path(), &[READER, script].concat());

    v.save(path("saved.vti"))?;
    world.snapshot().field("v", &v).save(path("one.vti"))?;
    assert!(std::fs::read(path("saved.vti")).unwrap() == std::fs::read(path("one.vti")).unwrap());
    Ok(())
}

#[test]
fn a_snapshot_that_makes_no_sense_is_refused_and_leaves_nothing() -> Result<()> {
    let (folder, world) = (tempdir().unwrap(), on("cpu").build()?);
    let (u, wider) = (world.grid([2, 3])?.zeros::<f64>()?, world.grid([2, 4])?.zeros::<f64>()?);
    let stranger = on("cpu").build()?.grid([2, 3])?.zeros::<f64>()?;
    let with_u = || world.snapshot().field("u", &u);
    let refused = [
        (world.snapshot(), "at least one field"),
        (with_u().field("u", &u), "`u` is used twice"),
        (with_u().field("", &u), "needs a name"),
        (with_u().field("w", &wider), "`u` has the shape [2, 3] and `w` has [2, 4]"),
        (with_u().field("w", &stranger), "different worlds"),
        (with_u().origin([0.0; 3]), "the origin needs a finite number for each axis"),
        (with_u().origin([0.0, f64::NAN]), "the origin needs"),
        (with_u().spacing([1.0, 0.0]), "the spacing needs a finite number above 0"),
    ];
    for (snapshot, cause) in refused {
        assert_fails(snapshot.save(folder.path().join("u.vti")), cause);
    }
    assert_fails(with_u().save(folder.path().join("u.npy")), "must end in .vti");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    Ok(())
}
