//! Results are in the order of the mesh's file, as Gmsh and VTK read the two.

use std::fs;
use std::path::Path;

use kernweave::{Map, Result, World};

use crate::common::{on_ranks, python};
use crate::worlds::on;
use crate::{fixture, mesh};

const MESHES: [&str; 3] = ["mixed", "tetrahedra", "hexahedra"];

fn write(world: &World, name: &str, folder: &Path) -> Result<()> {
    let mesh = mesh(world, name)?;
    let (xyz, centres, left) = (mesh.coordinates(), mesh.centres()?, mesh.cells_in("Left half")?);
    let snapshot =
        || mesh.snapshot().field("centre", &centres).field("a <b>", xyz).field("left", &left);
    let path = |ending: &str| folder.join(format!("{name}.{ending}"));
    world.series(path("pvd"))?.add(0.0, snapshot())?;
    world.resume_series(path("pvd"), 0.0)?.add(0.5, snapshot())?;
    xyz.save(path("npy"))?;
    let unknowns = Map::with_length(mesh.nodes(), 3)?;
    let mut flat = unknowns.targets().zeros()?;
    unknowns.transposed()?.of_parts(xyz).sum_into(&mut flat);
    flat.save(path("flat.npy"))?;
    assert_eq!(unknowns.targets().load::<f64>(path("flat.npy"))?.digest()?, flat.digest()?);
    world.checkpoint().field("centres", &centres).field("xyz", xyz).save(path("npz"))?;
    assert_eq!(mesh.nodes().load::<[f64; 3]>(path("npy"))?.digest()?, xyz.digest()?);
    let resumed = world.resume(path("npz"))?.field::<[f64; 3]>("centres", mesh.cells())?;
    assert_eq!(resumed.digest()?, centres.digest()?);
    Ok(())
}

#[test]
fn vtk_and_numpy_find_the_nodes_and_cells_as_the_file_has_them() {
    let script = r#"
import sys, gmsh, numpy as np, vtk
from vtk.util.numpy_support import vtk_to_numpy as array
gmsh.initialize()
for name, path in zip(sys.argv[1::2], sys.argv[2::2]):
    gmsh.clear()
    gmsh.open(path)
    reader = vtk.vtkXMLUnstructuredGridReader(file_name=f"{name}-000001.vtu")
    reader.Update()
    grid = reader.GetOutput()
    tags, points = array(grid.GetPointData().GetArray("node_tag")), array(grid.GetPoints().GetData())
    assert np.array_equal(points, [gmsh.model.mesh.getNode(tag)[0] for tag in tags])
    # Version 2.2 lists nodes by their numbers, and 4.1 entity by entity.
    in_file = gmsh.model.mesh.getNodes()[0]
    assert np.array_equal(tags, in_file if name == "tetrahedra" else np.sort(in_file))
    for same in array(grid.GetPointData().GetArray("a <b>")), np.load(f"{name}.npy"), np.load(f"{name}.npz")["xyz"]:
        assert np.array_equal(same, points)
    assert np.array_equal(np.load(f"{name}.flat.npy"), points.ravel())
    cell_tags, centres, left = (array(grid.GetCellData().GetArray(n)) for n in ("cell_tag", "centre", "left"))
    assert np.all(np.diff(cell_tags.astype(int)) > 0) and np.array_equal(np.load(f"{name}.npz")["centres"], centres)
    for number, tag in enumerate(cell_tags):
        kind, nodes, _, _ = gmsh.model.mesh.getElement(tag)
        cell = grid.GetCell(number)
        corners = [cell.GetPointId(k) for k in range(cell.GetNumberOfPoints())]
        assert cell.GetCellType() == {2: 5, 3: 9, 4: 10, 5: 12}[kind] and np.array_equal(tags[corners], nodes)
        assert np.allclose(points[corners].mean(0), centres[number]) and left[number] == (centres[number, 0] < 0.5)
    sizes = vtk.vtkCellSizeFilter(input_data=grid)
    sizes.Update()
    assert np.isclose(array(sizes.GetOutput().GetCellData().GetArray("Area" if name == "mixed" else "Volume")).sum(), 1)
    assert open(f"{name}.pvd").read().count(".vtu") == 2
"#;
    let (folder, world) =
        (tempfile::tempdir().unwrap(), on("cpu,cpu,cpu").split([7, 0, 2]).build().unwrap());
    MESHES.iter().for_each(|name| write(&world, name, folder.path()).unwrap());
    let run = python(script).in_folder(&folder);
    MESHES.iter().fold(run, |run, name| run.arg(name).arg(fixture(name))).exits(0);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn three_ranks_write_the_bytes_that_one_does() {
    on_ranks(&[3], |world| {
        let (alone, parent) = (tempfile::tempdir().unwrap(), std::os::unix::process::parent_id());
        let together = std::env::temp_dir().join(format!("kernweave-meshes-{parent}"));
        fs::create_dir_all(&together).unwrap();
        for name in MESHES {
            write(world, name, &together)?;
            write(&world.local(), name, alone.path())?;
            for ending in ["-000001.vtu", ".npy", ".flat.npy", ".npz"] {
                let [ours, theirs] = [&*together, alone.path()]
                    .map(|folder| fs::read(folder.join(name.to_owned() + ending)).unwrap());
                assert!(ours == theirs, "{name}{ending}");
            }
        }
        world.sync()?;
        if world.rank() == 0 {
            fs::remove_dir_all(together).unwrap();
        }
        Ok(())
    });
}
