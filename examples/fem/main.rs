//! −∇·((1 + u²)∇u) = f in the unit square or cube, by linear elements and Newton's method. Only the
//! size of each step leaves the devices. Usage: `fem MESH.msh [RESULT.vtu]`.

mod kernels;

use kernels::{Element, Solution};
use kernweave::{BiCgStab, Error, Field, Jacobi, Matrix, Mesh, Result, Solver, World, launch, max};

/// The solution on cells of `N` corners, and the size of each of Newton's steps.
fn newton<const N: usize>(
    mesh: &Mesh,
    [f, walls]: [&Field<f64>; 2],
) -> Result<(Field<f64>, Vec<f64>)> {
    let (corners, fixed) = (mesh.corners(), mesh.boundary_nodes()?);
    let (around, mut a) = (corners.transposed()?, Matrix::of_elements(corners)?);
    let (mut jacobians, mut lacks) = (mesh.cells().zeros()?, mesh.cells().zeros()?);
    let (mut u, mut step, mut b) = (f.zeros_like()?, f.zeros_like()?, f.zeros_like()?);
    let (mut solver, mut sizes) = (Solver::new(BiCgStab, f)?, Vec::new());
    while sizes.last().is_none_or(|&size| size > 1e-10) {
        let inputs = (corners.of(mesh.coordinates()), corners.of(&u), corners.of(f));
        launch(Element::<N>, (&mut jacobians, &mut lacks), inputs);
        a.assemble(&jacobians, corners);
        around.of_parts(&lacks).sum_into(&mut b);
        step.set(walls - &u);
        a.impose(&mut b, &fixed, &step);
        step.fill(0.0);
        solver.solve(&mut step, &a, &b, Some(&Jacobi::new(&a)?))?;
        u += &step;
        sizes.push(max(step.abs()).get()?);
        if sizes.len() > 20 {
            return Err(Error::Unconverged(format!("Newton's steps were {sizes:?}")));
        }
    }
    Ok((u, sizes))
}

fn main() -> Result<()> {
    let mut args = std::env::args_os().skip(1);
    let path = args.next().ok_or(Error::Input("usage: fem MESH.msh [RESULT.vtu]".into()))?;
    let world = World::from_env()?;
    let mesh = Mesh::read(&world, path)?;
    let (mut exact, mut f) = (mesh.nodes().zeros()?, mesh.nodes().zeros()?);
    launch(Solution, (&mut exact, &mut f), (mesh.coordinates(), mesh.dims() as u32));
    let (u, sizes) = match (mesh.dims(), mesh.corners().longest()) {
        (2, 3) => newton::<3>(&mesh, [&f, &exact])?,
        (3, 4) => newton::<4>(&mesh, [&f, &exact])?,
        _ => return Err(Error::Input("the cells must be triangles or tetrahedra".into())),
    };
    args.next().map_or(Ok(()), |path| mesh.snapshot().field("u", &u).save(path))?;
    let (error, digest) = (max((&u - &exact).abs()).get()?, u.digest()?);
    if world.rank() == 0 {
        sizes.iter().for_each(|size| println!("step: {size:.3e}"));
        println!("newton: {}\nerror: {error:.6e}\ndigest: {digest}", sizes.len());
    }
    Ok(())
}
