//! Every form of a file gives one mesh, and a bad file gets a message with its place.

use std::fs;
use std::path::Path;

use kernweave::{Digest, Mesh, Result, World};

use crate::worlds::on;
use crate::{fixture, gmsh};

fn world() -> World {
    on("cpu,cpu").build().unwrap()
}

fn read(world: &World, bytes: impl AsRef<[u8]>) -> Result<Mesh> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Mesh::read(world, &file)
}

/// The corners of the cells, and the masks of all groups.
fn shape(mesh: &Mesh) -> Result<(Vec<usize>, Vec<Digest>)> {
    let mut corners = Vec::new();
    mesh.corners().for_each(|_, nodes| corners.extend(nodes))?;
    Ok((
        corners,
        mesh.groups().iter().map(|group| mesh.nodes_in(group)?.digest()).collect::<Result<_>>()?,
    ))
}

#[test]
fn versions_and_encodings_give_one_mesh() -> Result<()> {
    let (folder, world) = (tempfile::tempdir().unwrap(), world());
    for kind in ["mixed 0.13", "tetrahedra 0.3"] {
        let forms = [
            "4.1 text 0.msh",
            "4.1 binary 1.msh gaps",
            "2.2 text 2.msh",
            "2.2 binary 3.msh",
            "4.1 text 4.msh parametric gaps",
            "4.1 binary 5.msh parametric",
        ];
        gmsh(
            folder.path(),
            &forms.map(|form| format!("{kind} {form} stray")).each_ref().map(String::as_str),
        );
        let read = |number: usize| Mesh::read(&world, folder.path().join(format!("{number}.msh")));
        let first = read(0)?;
        for (number, form) in forms.iter().enumerate().skip(1) {
            let mesh = read(number)?;
            assert_eq!(shape(&mesh)?, shape(&first)?, "{kind} {form}");
            let [ours, theirs] = [&mesh, &first].map(|mesh| mesh.coordinates().to_vec().unwrap());
            assert!(
                ours.as_flattened()
                    .iter()
                    .zip(theirs.as_flattened())
                    .all(|(a, b)| (a - b).abs() < 1e-15)
            );
        }
        let (stray, fixed) =
            (first.nodes_in("stray")?.to_vec()?, first.boundary_nodes()?.to_vec()?);
        assert_eq!(
            stray.iter().zip(fixed).filter(|&(&stray, fixed)| stray & fixed == 1).count(),
            1
        );
    }
    Ok(())
}

#[test]
fn a_text_as_editors_save_it_gives_the_same_mesh() -> Result<()> {
    let world = world();
    for name in ["triangles", "mixed"] {
        let text = fs::read_to_string(fixture(name)).unwrap();
        let wide = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
        let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut zipped, text.as_bytes()).unwrap();
        let texts = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            text.replace('\n', " \t\n\n  "),
            text.trim_end().replace("$Nodes", "$NODES"),
            format!("\u{feff}A heading\n\n{text}$Comments\n$Nodes are above\n$EndComments\n"),
        ];
        for bytes in
            texts.map(Vec::from).into_iter().chain([wide.collect(), zipped.finish().unwrap()])
        {
            assert_eq!(shape(&read(&world, bytes)?)?, shape(&crate::mesh(&world, name)?)?);
        }
    }
    Ok(())
}

const TWO_TRIANGLES: &str = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n4\n10 0 0 0\n30 1 0 0\n\
    20 1 1 0\n45 0 1 0\n$EndNodes\n$Elements\n2\n7 2 0 10 30 20\n9 2 0 10 20 45\n$EndElements\n";

#[test]
fn a_fault_is_named_with_its_line() {
    let world = world();
    let mut tags = read(&world, TWO_TRIANGLES).unwrap().node_tags().unwrap().to_vec().unwrap();
    tags.sort_unstable();
    assert_eq!(tags, [10, 20, 30, 45]);
    for (old, new, line, message) in [
        ("20 45", "20 46", 14, "element 9 names node 46, which the file does not have"),
        ("20 45", "20 20", 14, "names node 20 twice"),
        ("20 45", "20", 14, "the line ends before the number of a node"),
        ("20 45", "20 45 30", 14, "`30` is one more than"),
        ("20 45", "20 -45", 14, "`-45` is not the number of a node"),
        ("9 2 0", "9 6 0", 14, "element type 6 is a prism"),
        ("45 0 1", "30 0 1", 9, "two nodes with the number 30"),
        ("45 0 1", "45 0,5 1", 9, "`0,5` is not a coordinate"),
        ("45 0 1", "45 nan 1", 9, "not finite"),
        ("\n4\n", "\n5\n", 10, "less than its counts say"),
        ("\n4\n", "\n3\n", 9, "more than its counts say"),
        ("\n4\n", "\n99999999999\n", 5, "fewer than 4294967295 nodes"),
        ("2.2 0", "4 0", 2, "has version 4; save it with"),
    ] {
        let error = read(&world, TWO_TRIANGLES.replace(old, new)).err().unwrap().to_string();
        assert!(error.contains(&format!("line {line}: ")) && error.contains(message), "{error}");
    }
    let refusal = |text: &str| read(&world, text).err().unwrap().to_string();
    assert!(refusal("%%MatrixMarket matrix").contains("not a Gmsh mesh"));
    assert!(refusal(&TWO_TRIANGLES.replace(" 2 0 10", " 1 0")).contains("add one for the domain"));
    let folded = read(&world, TWO_TRIANGLES.replace("\n2\n", "\n3\n1 3 0 10 20 30 45\n")).unwrap();
    assert!(folded.faces().err().unwrap().to_string().contains("3 cells share a face at node"));
}

#[test]
fn normals_point_out_of_a_concave_cell_in_either_sense() -> Result<()> {
    let nodes = TWO_TRIANGLES.replace("30 1 0", "30 8 0").replace("45 0 1", "45 0 8");
    for corners in ["10 30 20 45", "20 30 10 45"] {
        let dart =
            nodes.replace("2\n7 2 0 10 30 20\n9 2 0 10 20 45", &format!("1\n7 3 0 {corners}"));
        let mut normals = read(&world(), dart)?.faces()?.normals()?.to_vec()?;
        normals.sort_by(|a, b| a[0].total_cmp(&b[0]));
        assert_eq!(normals, [[-8.0, 0.0, 0.0], [0.0, -8.0, 0.0], [1.0, 7.0, 0.0], [7.0, 1.0, 0.0]]);
    }
    Ok(())
}

#[test]
fn a_group_that_has_lost_its_elements_is_refused() -> Result<()> {
    let named = TWO_TRIANGLES
        .replace("$Nodes", "$PhysicalNames\n1\n1 1 \"wall\"\n$EndPhysicalNames\n$Nodes");
    assert!(
        read(&world(), named)?.nodes_in("wall").err().unwrap().to_string().contains("Mesh.SaveAll")
    );
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    let world = world();
    for name in ["triangles", "mixed", "tetrahedra", "hexahedra"] {
        let bytes = fs::read(fixture(name)).unwrap();
        for len in (12..400)
            .chain((400..bytes.len() - 1).step_by(97))
            .chain(bytes.len() - 20..bytes.len() - 1)
        {
            let error = read(&world, &bytes[..len]).err().unwrap().to_string();
            assert!(error.contains("cut short"), "{name} at {len}: {error}");
        }
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let (world, mut dice) = (on("cpu").build().unwrap(), crate::Dice(1));
    let mut refused = 0;
    for name in ["triangles", "mixed", "tetrahedra", "hexahedra"].repeat(60) {
        let mut bytes = fs::read(fixture(name)).unwrap();
        let place = dice.below(bytes.len()) >> dice.below(5);
        bytes[place] = [0xff, b'9', b'\n', 0x0c, 0][dice.below(5)];
        refused += usize::from(read(&world, bytes).and_then(|mesh| mesh.boundary_nodes()).is_err());
        world.sync().unwrap();
    }
    assert!((60..240).contains(&refused), "{refused}");
}

#[test]
fn what_gmsh_can_write_and_a_mesh_cannot_hold_is_named() {
    let folder = tempfile::tempdir().unwrap();
    gmsh(
        folder.path(),
        &["triangles 0.5 4.1 binary a.msh quadratic", "triangles 0.2 4.1 text b.msh partitioned"],
    );
    let refusal = |name| Mesh::read(&world(), folder.path().join(name)).err().unwrap().to_string();
    let error = refusal(Path::new("a.msh"));
    assert!(
        error.contains("before byte")
            && error.contains("in $Elements: element type 8 is of higher order"),
        "{error}"
    );
    assert!(refusal(Path::new("b.msh")).contains("the mesh is partitioned"));
}

#[test]
fn a_range_of_nodes_is_a_compact_part() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    gmsh(folder.path(), &["triangles 0.01 4.1 binary fine.msh"]);
    let mesh = Mesh::read(&world(), folder.path().join("fine.msh"))?;
    let (cells, nodes, mut cut) = (mesh.cells().points(), mesh.nodes().points(), 0);
    mesh.corners().for_each(|cell, corners| {
        cut += usize::from(corners.iter().any(|node| 8 * node / nodes != 8 * cell / cells));
    })?;
    assert!(cut < cells / 8, "{cut} of {cells} cells have a node on another of 8 shards");
    Ok(())
}
