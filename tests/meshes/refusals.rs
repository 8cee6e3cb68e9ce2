//! A mistake with a map, a matrix or a mesh is an error that says what is wrong.

use kernweave::{
    BlockJacobi, Cg, Entries, Jacobi, Map, Matrix, Result, Solver, World, launch, scan, sort,
};

use crate::kernels::Third;
use crate::mesh;
use crate::worlds::on;

/// `mistake` gets a map from 5 edges to their 6 nodes.
#[track_caller]
fn refused<R>(message: &str, mistake: impl FnOnce(&World, &Map) -> Result<R>) {
    let world = on("cpu,cpu").build().unwrap();
    let ends =
        Map::new(&world.layout(5).unwrap(), &world.layout(6).unwrap(), |edge| [edge, edge + 1])
            .unwrap();
    let error = mistake(&world, &ends).and_then(|_| world.sync()).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn a_bad_index_is_named_with_its_place() {
    refused("link 1 of point 4 leads to 6, but the map has 6 targets", |_, ends| {
        Map::new(ends.points(), ends.targets(), |edge| [edge, edge + 2])
    });
    refused("link 0 of point 0 leads to -1", |_, ends| {
        Map::new(ends.points(), ends.targets(), |edge| [edge as i32 - 1])
    });
    refused("link 6 leads beyond the map's 6 targets", |_, ends| {
        ends.redirected(ends.targets(), &ends.links().field(|link| link as u64)?)
    });
    refused("tests/meshes/kernels.rs", |_, ends| {
        launch(Third, &mut ends.points().zeros()?, ends.of(&ends.targets().zeros()?));
        Ok(())
    });
}

#[test]
fn a_field_on_the_wrong_layout_is_named() {
    refused("has shape [5] and the map's targets [6]", |_, ends| {
        ends.of(&ends.points().zeros::<f64>()?).sum_into(&mut ends.points().zeros()?);
        Ok(())
    });
    refused("a map from 5 points does not start on the layout of shape [6]", |_, ends| {
        ends.of(&ends.targets().zeros::<f64>()?).sum_into(&mut ends.targets().zeros()?);
        Ok(())
    });
    refused("has shape [6] and the map's links [10]", |_, ends| {
        ends.on_links(&ends.targets().zeros::<f64>()?).sum_into(&mut ends.points().zeros()?);
        Ok(())
    });
    refused("has no positions", |_, ends| {
        ends.of_parts(&ends.targets().zeros::<[f64; 2]>()?).sum_into(&mut ends.points().zeros()?);
        Ok(())
    });
    refused("has 1 parts a point, and the map needs 2", |_, ends| {
        let parts = ends.points().zeros::<[f64; 1]>()?;
        ends.transposed()?.of_parts(&parts).sum_into(&mut ends.targets().zeros()?);
        Ok(())
    });
    refused("a map by link needs a layout of one", |world, _| {
        Map::with_length(&*world.grid([2, 2])?, 2)?.by_link()
    });
    refused("no points to show", |_, ends| {
        Map::with_length(ends.points(), 0)?.links().zeros::<f64>()?.save("never.png")
    });
    refused("at least one unknown", |_, ends| {
        Solver::new(Cg, &Map::with_length(ends.points(), 0)?.links().zeros::<f64>()?)
    });
    refused("a scan needs a layout of one dimension", |world, _| {
        scan(&mut world.grid([2, 2])?.zeros()?)
    });
    refused("a sort needs a layout of one dimension", |world, _| {
        sort(&mut world.grid([2, 2])?.zeros()?)
    });
}

#[test]
fn values_that_do_not_fit_a_matrix_are_refused() {
    refused("need a field of `[[T; 2]; 2]`", |_, ends| {
        Matrix::of_elements(ends)?.assemble(&ends.points().zeros::<[[f64; 1]; 2]>()?, ends);
        Ok(())
    });
    refused("not of `[[f64; 4]; 4]`", |_, ends| {
        Matrix::of_elements(ends)?.assemble(&ends.points().zeros::<[[f64; 4]; 4]>()?, ends);
        Ok(())
    });
    refused("at most 512 bytes", |_, ends| {
        let wide = ends.then(&Map::with_length(ends.targets(), 10)?)?;
        Matrix::of_elements(&wide)?.assemble(&wide.points().zeros::<[[f64; 20]; 20]>()?, &wide);
        Ok(())
    });
    refused("is not on the layout of 5", |_, ends| {
        Matrix::of_elements(ends)?.assemble(&ends.targets().zeros::<[[f64; 2]; 2]>()?, ends);
        Ok(())
    });
    refused("the entry (0, 1), which the matrix does not have", |_, ends| {
        let mut a = Matrix::new(ends.targets(), Entries::rows(|i, add| add(i, 1.0)))?;
        a.assemble(&ends.points().zeros::<[[f64; 2]; 2]>()?, ends);
        Ok(())
    });
    refused("a fixed row has no entry on the diagonal", |_, ends| {
        let (nodes, mut a) =
            (ends.targets(), Matrix::new(ends.targets(), Entries::triplets([(0, 1, 1.0)]))?);
        a.impose(&mut nodes.zeros()?, &nodes.field(|_| 1)?, &nodes.zeros()?);
        Ok(())
    });
    refused("the rows of A do not add up to 0", |_, ends| {
        let (mut a, b) = (Matrix::of_elements(ends)?, ends.targets().field(|node| node as f64)?);
        a.assemble(&ends.points().field(|_| [[2.0, -1.0], [-1.0, 2.0]])?, ends);
        Solver::new(Cg, &b)?.constant_null_space(true).solve(&mut b.zeros_like()?, &a, &b, None)
    });
}

#[test]
fn a_null_space_is_checked_for_assembled_values_in_a_closed_loop_too() {
    refused("the rows of A do not add up to 0", |world, ends| {
        let (mut a, b) = (Matrix::of_elements(ends)?, ends.targets().field(|node| node as f64)?);
        let local = ends.points().field(|_| [[2.0, -1.0], [-1.0, 2.0]])?;
        let (mut solver, mut x) = (Solver::new(Cg, &b)?, b.zeros_like()?);
        world.replay(2, (&mut a, solver.constant_null_space(true), &mut x), |(a, solver, x)| {
            a.assemble(&local, ends);
            solver.solve(x, a, &b, None)
        })
    });
    refused("so it is singular: use --null-space", |_, ends| {
        let (mut a, b) = (Matrix::of_elements(ends)?, ends.targets().field(|node| node as f64)?);
        a.assemble(&ends.points().field(|_| [[1.0, -1.0], [-1.0, 1.0]])?, ends);
        Solver::new(Cg, &b)?.solve(&mut b.zeros_like()?, &a, &b, None)
    });
}

#[test]
fn what_needs_a_square_matrix_says_so() {
    refused("this one is 5 x 6", |_, ends| Jacobi::<f64>::new(&Matrix::of_links(ends)?));
    refused("this one is 5 x 6", |_, ends| BlockJacobi::<f64>::new(&Matrix::of_links(ends)?, 2));
    refused("has shape [5] and the matrix's columns [6]", |_, ends| {
        let b = ends.points().field(|_| 1.0)?;
        Solver::new(Cg, &b)?.solve(&mut b.zeros_like()?, &Matrix::of_links(ends)?, &b, None)
    });
}

#[test]
fn a_group_or_a_snapshot_that_does_not_fit_the_mesh_is_refused() {
    refused(r#"no group `outlet`; it has ["inlet", "curve 7""#, |world, _| {
        mesh(world, "mixed")?.nodes_in("outlet")
    });
    refused("`inlet` is a group of curves, and this needs one of surfaces", |world, _| {
        mesh(world, "mixed")?.cells_in("inlet")
    });
    refused("`u` was made on neither", |world, _| {
        let mesh = mesh(world, "mixed")?;
        let u = world.layout(mesh.nodes().points())?.zeros::<f64>()?;
        mesh.snapshot().field("u", &u).save("never.vtu")
    });
    refused("must end in .vtu", |world, _| mesh(world, "mixed")?.snapshot().save("never.vti"));
}
