//! Cells, faces, boundaries and groups of Gmsh's meshes, against what is known of a square and a cube.

use kernweave::{Digest, Field, Map, Result, World, launch, max, sum};

use crate::kernels::Enclose;
use crate::mesh;

everywhere_and_on_ranks!(faces_enclose_the_cells, groups_are_where_gmsh_put_them);

const MESHES: [&str; 4] = ["triangles", "mixed", "tetrahedra", "hexahedra"];

fn lengths(map: &Map) -> Result<Vec<f64>> {
    let mut lengths = map.points().zeros()?;
    map.of(&map.targets().field(|_| 1.0)?).sum_into(&mut lengths);
    lengths.to_vec()
}

fn faces_enclose_the_cells(world: &World) -> Result<Vec<Digest>> {
    let mut digests = Vec::new();
    for name in MESHES {
        let mesh = mesh(world, name)?;
        let (faces, volumes, dims) = (mesh.faces()?, mesh.volumes()?, mesh.dims());
        let (around, normals, centres) =
            (faces.cells().transposed()?, faces.normals()?, faces.centres()?);
        assert!((sum(&volumes).get()? - 1.0).abs() < 1e-13, "{name}");
        let (mut rest, mut enclosed) = (mesh.cells().zeros()?, mesh.cells().zeros()?);
        launch(
            Enclose,
            (&mut rest, &mut enclosed),
            (around.of(&normals), around.of(&centres), dims as f64),
        );
        assert!(rest.to_vec()?.as_flattened().iter().all(|rest| rest.abs() < 1e-15), "{name}");
        assert!(max((&enclosed / &volumes - 1.0).abs()).get()? < 1e-10, "{name}");

        let is_outer = |x: &[f64; 3]| x[..dims].iter().any(|&x| x.min(1.0 - x) < 1e-9);
        let sides =
            centres.to_vec()?.into_iter().map(|centre| if is_outer(&centre) { 1.0 } else { 2.0 });
        assert!(lengths(faces.cells())?.into_iter().eq(sides), "{name}");
        assert_marks(&mesh.boundary_nodes()?, mesh.coordinates(), is_outer)?;
        digests.extend([
            volumes.digest()?,
            normals.digest()?,
            mesh.node_tags()?.digest()?,
            mesh.cell_tags()?.digest()?,
        ]);
    }
    Ok(digests)
}

#[track_caller]
fn assert_marks(
    mask: &Field<u8>,
    at: &Field<[f64; 3]>,
    is_in: impl Fn(&[f64; 3]) -> bool,
) -> Result<()> {
    let expected = Vec::from_iter(at.to_vec()?.iter().map(|at| u8::from(is_in(at))));
    assert!(expected.contains(&1));
    assert_eq!(mask.to_vec()?, expected);
    Ok(())
}

fn groups_are_where_gmsh_put_them(world: &World) -> Result<Vec<Digest>> {
    let mut digests = Vec::new();
    for name in MESHES {
        let mesh = mesh(world, name)?;
        let (faces, ends) = (mesh.faces()?, ["curve 7", "surface 7"][mesh.dims() - 2]);
        assert_eq!(mesh.groups(), ["inlet", ends, "domain", "Left half"]);
        assert_marks(&mesh.cells_in("domain")?, &mesh.centres()?, |_| true)?;
        assert_marks(&mesh.cells_in(" left HALF")?, &mesh.centres()?, |at| at[0] < 0.5)?;
        assert_marks(&mesh.nodes_in("Left half")?, mesh.coordinates(), |at| at[0] < 0.5 + 1e-9)?;
        assert_marks(&mesh.nodes_in("inlet")?, mesh.coordinates(), |at| at[0] < 1e-9)?;
        assert_marks(&faces.in_group(ends)?, &faces.centres()?, |at| {
            at[0].min(1.0 - at[0]) < 1e-9
        })?;

        let inlet = mesh.elements_in("inlet")?;
        let count = faces.in_group("inlet")?.to_vec()?.into_iter().map(usize::from).sum();
        let mut corners = inlet.points().zeros()?;
        inlet.of(mesh.coordinates()).sum_into(&mut corners);
        assert_eq!((inlet.points().points(), max(corners.component(0)).get()?), (count, 0.0));
        digests.push(corners.digest()?);
    }
    Ok(digests)
}
