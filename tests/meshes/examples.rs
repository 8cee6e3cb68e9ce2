//! `fem` against an exact solution and scikit-fem, and `blast` against the conservation of mass.

#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../../examples/fem/kernels.rs"]
mod fem;

use std::fmt::Write;
use std::fs;

use kernweave::{Matrix, Mesh, Result, launch};

use crate::common::{Ran, Run, example, python};
use crate::worlds::on;
use crate::{fixture, gmsh, mesh};

fn numbers(ran: &Ran, name: &str) -> Vec<f64> {
    let values = ran.stdout.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    values.map(|value| value.parse().unwrap()).collect()
}

#[test]
fn fem_is_of_second_order_and_newton_converges_quadratically() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, sizes) in
        [("triangles", [0.04, 0.02, 0.01]), ("tetrahedra", [0.125, 0.0625, 0.03125])]
    {
        let meshes = sizes.map(|size| format!("{kind} {size} 4.1 binary {size}.msh stray"));
        gmsh(folder.path(), &meshes.each_ref().map(String::as_str));
        let errors = sizes.map(|size| {
            let ran = example("fem").arg(format!("{size}.msh")).in_folder(&folder).exits(0);
            let steps = numbers(&ran, "step");
            assert_eq!(numbers(&ran, "newton"), [steps.len() as f64]);
            // Until the linear solves' tolerance or rounding is reached.
            assert!(
                steps.len() > 4
                    && steps.windows(2).all(|pair| pair[1] < (pair[0] * pair[0]).max(1e-13)),
                "{ran}"
            );
            numbers(&ran, "error")[0]
        });
        let order = (errors[0] / errors[2]).log2() / 2.0;
        println!("{kind}: {errors:?}, order {order}");
        assert!((1.8..2.3).contains(&order), "{kind}: {errors:?}");
    }
}

/// The Jacobian at u = x + y² − z, as lines of two nodes' numbers and a value.
fn jacobian<const N: usize>(mesh: &Mesh) -> Result<String> {
    let (xyz, corners, tags) =
        (mesh.coordinates().to_vec()?, mesh.corners(), mesh.node_tags()?.to_vec()?);
    let u = mesh.nodes().field(|node| xyz[node][0] + xyz[node][1].powi(2) - xyz[node][2])?;
    let (mut local, mut a) = (mesh.cells().zeros()?, Matrix::of_elements(corners)?);
    let inputs = (corners.of(mesh.coordinates()), corners.of(&u), corners.of(&u));
    launch(fem::Element::<N>, (&mut local, &mut mesh.cells().zeros()?), inputs);
    a.assemble(&local, corners);
    let mut lines = String::new();
    a.for_each_entry(|i, j, value| writeln!(lines, "{} {} {value:e}", tags[i], tags[j]).unwrap())?;
    Ok(lines)
}

#[test]
fn the_matrix_of_fem_is_that_of_scikit_fem() -> Result<()> {
    let script = r#"
import sys, gmsh, numpy as np, scipy.sparse, skfem
from skfem.helpers import dot, grad
gmsh.initialize()
for dims, path in zip((2, 3), sys.argv[1:]):
    gmsh.clear()
    gmsh.open(path)
    tags, xyz, _ = gmsh.model.mesh.getNodes()
    index, xyz = np.zeros(int(tags.max()) + 1, int), xyz.reshape(-1, 3)
    index[tags] = np.arange(len(tags))
    cells = index[gmsh.model.mesh.getElementsByType(2 * dims - 2)[1]].reshape(-1, dims + 1)
    Mesh, element = [(skfem.MeshTri, skfem.ElementTriP1()), (skfem.MeshTet, skfem.ElementTetP1())][dims - 2]
    basis = skfem.Basis(Mesh(xyz[:, :dims].T.copy(), cells.T.copy()), element, intorder=2)
    form = skfem.BilinearForm(lambda d, v, w: dot((1 + w.u**2) * grad(d) + 2 * w.u * d * grad(w.u), grad(v)))
    theirs = form.assemble(basis, u=basis.interpolate(xyz[:, 0] + xyz[:, 1] ** 2 - xyz[:, 2]))
    i, j, values = np.loadtxt(f"{dims}.txt").T
    ours = scipy.sparse.csr_matrix((values, (index[i.astype(int)], index[j.astype(int)])))
    difference = abs(ours - theirs).max() / abs(theirs).max()
    print("difference:", difference)
    assert difference < 1e-12
"#;
    let (folder, world) = (tempfile::tempdir().unwrap(), on("cpu,cpu").build()?);
    fs::write(folder.path().join("2.txt"), jacobian::<3>(&mesh(&world, "triangles")?)?).unwrap();
    fs::write(folder.path().join("3.txt"), jacobian::<4>(&mesh(&world, "tetrahedra")?)?).unwrap();
    let ran = python(script)
        .arg(fixture("triangles"))
        .arg(fixture("tetrahedra"))
        .in_folder(&folder)
        .exits(0);
    println!("{:?}", numbers(&ran, "difference"));
    Ok(())
}

const RUNS: [(&str, &str); 5] = [
    ("fem", "triangles"),
    ("fem", "tetrahedra"),
    ("blast", "mixed"),
    ("blast", "tetrahedra"),
    ("blast", "hexahedra"),
];

#[test]
fn the_blast_spreads_and_keeps_its_mass() {
    for (name, mesh) in &RUNS[2..] {
        let ran = example(name).arg(fixture(mesh)).exits(0);
        let (drift, peak) = (numbers(&ran, "mass drift")[0], numbers(&ran, "peak")[0]);
        assert!(drift.abs() < 1e-14 && (1.0..1.3).contains(&peak), "{ran}");
    }
}

fn print_the_same(settings: &[fn(Run) -> Run]) {
    for (name, mesh) in RUNS {
        let run = || example(name).arg(fixture(mesh));
        let expected = run().env("KERNWEAVE_FUSE", "0").exits(0).stdout;
        assert!(expected.lines().last().unwrap().starts_with("digest: "));
        settings
            .iter()
            .for_each(|set| assert_eq!(set(run()).exits(0).stdout, expected, "{name} on {mesh}"));
    }
}

fn uneven(run: Run, devices: &str) -> Run {
    run.env("KERNWEAVE_DEVICES", devices).env("KERNWEAVE_SPLIT", "5,0,2,1")
}

#[test]
fn both_give_one_digest_on_uneven_shards_and_under_checks() {
    print_the_same(&[
        |run| uneven(run, "cpu,cpu,cpu,cpu"),
        |run| run.env("KERNWEAVE_CHECK", "finite,cpu"),
    ]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn both_give_it_on_three_ranks() {
    print_the_same(&[|run| run.ranks(3)]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn both_give_it_on_a_gpu() {
    print_the_same(&[
        |run| run.env("KERNWEAVE_DEVICES", "gpu0"),
        |run| uneven(run, "gpu0,gpu0,gpu0,gpu0"),
    ]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn both_give_it_on_three_ranks_of_a_gpu() {
    print_the_same(&[|run| run.env("KERNWEAVE_DEVICES", "gpu0").ranks(3)]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn the_cpu_agrees_with_each_statement_of_fem_on_a_gpu() {
    let run = example("fem").arg(fixture("tetrahedra")).env("KERNWEAVE_DEVICES", "gpu0,gpu0");
    run.env("KERNWEAVE_CHECK", "cpu").exits(0);
}
