//! Element matrices and Dirichlet rows, against dense sums in the order of the elements.

use std::array::from_fn;

use kernweave::{Layout, Map, Matrix, Result, World};

use crate::Dice;
use crate::values::Dense;

everywhere_and_on_ranks!(
    elements_are_summed_in_their_order,
    large_elements_come_row_by_row,
    fixed_values_move_to_the_right_hand_side,
);

type Lists = Vec<Vec<usize>>;

fn map(points: &Layout, targets: &Layout, lists: &Lists) -> Result<Map> {
    Map::new(points, targets, |point| lists[point].clone())
}

fn value(element: usize, i: usize, j: usize) -> f64 {
    Dice((element * 10_000 + i * 100 + j) as u64).floats(1)[0]
}

/// Adds each entry's sum over the elements to what it has.
fn add(dense: &mut Dense, rows: &Lists, columns: &Lists) {
    let mut sums = Dense(vec![vec![None; dense.0[0].len()]; dense.0.len()]);
    for (element, (rows, columns)) in rows.iter().zip(columns).enumerate() {
        for (i, &row) in rows.iter().enumerate() {
            for (j, &column) in columns.iter().enumerate() {
                *sums.0[row][column].get_or_insert(0.0) += value(element, i, j);
            }
        }
    }
    for (entry, sum) in dense.0.iter_mut().flatten().zip(sums.0.into_iter().flatten()) {
        sum.into_iter().for_each(|sum| *entry.get_or_insert(0.0) += sum);
    }
}

fn diagonal_of_zeros(n: usize) -> Dense {
    Dense((0..n).map(|i| (0..n).map(|j| (i == j).then_some(0.0)).collect()).collect())
}

fn elements_are_summed_in_their_order(world: &World) -> Result<()> {
    let mut dice = Dice(1);
    let line = (0..99).map(|cell| vec![cell, cell + 1, cell, cell + 1]).collect();
    let cases = [
        (world.layout(1)?, 3, dice.lists(1, 3, [4, 4])),
        (world.layout(99)?, 100, line),
        (world.layout(400)?, 90, dice.lists(400, 85, [0, 4])),
        (Layout::clone(&*world.grid([9, 11])?), 40, dice.lists(99, 40, [4, 4])),
    ];
    for (cells, nodes, lists) in cases {
        let (mut dense, nodes) = (diagonal_of_zeros(nodes), world.layout(nodes)?);
        let corners = map(&cells, &nodes, &lists)?;
        let local =
            cells.field::<[[f64; 4]; 4]>(|cell| from_fn(|i| from_fn(|j| value(cell, i, j))))?;
        let mut a = Matrix::of_elements(&corners)?;
        (0..2).for_each(|_| a.assemble(&local, &corners));
        add(&mut dense, &lists, &lists);
        dense.is(&a)?;

        // The first two corners of some cells stand for a boundary.
        let (faces, edges) = (world.layout(lists.len().div_ceil(3))?, lists.iter().step_by(3));
        let edges = Vec::from_iter(edges.map(|list| list[..list.len().min(2)].to_vec()));
        let ends = map(&faces, &nodes, &edges)?;
        let on_faces =
            faces.field::<[[f64; 2]; 2]>(|face| from_fn(|i| from_fn(|j| value(face, i, j))))?;
        a.add_elements(&on_faces, &ends);
        add(&mut dense, &edges, &edges);
        dense.is(&a)?;
        a.assemble(&on_faces, &ends);
        dense.0.iter_mut().flatten().flatten().for_each(|entry| *entry = 0.0);
        add(&mut dense, &edges, &edges);
        dense.is(&a)?;
    }
    Ok(())
}

fn large_elements_come_row_by_row(world: &World) -> Result<()> {
    let (cells, velocities, pressures) = (world.layout(30)?, world.layout(70)?, world.layout(33)?);
    let (of_nodes, of_columns) = (Dice(2).lists(30, 70, [4, 4]), Dice(3).lists(30, 33, [10, 10]));
    let unknowns =
        |nodes: &Vec<usize>| nodes.iter().flat_map(|node| 3 * node..3 * node + 3).collect();
    let of_rows = Vec::from_iter(of_nodes.iter().map(unknowns));
    let rows = map(&cells, &velocities, &of_nodes)?.then(&Map::with_length(&velocities, 3)?)?;
    let columns = map(&cells, &pressures, &of_columns)?;
    let local =
        rows.links().field::<[f64; 10]>(|link| from_fn(|j| value(link / 12, link % 12, j)))?;
    let mut a = Matrix::of_elements((&rows, &columns))?;
    world.replay(2, &mut a, |a| a.assemble(&local, (&rows, &columns)))?;
    let mut dense = Dense(vec![vec![None; 33]; 210]);
    add(&mut dense, &of_rows, &of_columns);
    dense.is(&a)
}

fn fixed_values_move_to_the_right_hand_side(world: &World) -> Result<()> {
    let (cells, nodes, lists) =
        (world.layout(60)?, world.layout(41)?, Dice(4).lists(60, 40, [3, 3]));
    let corners = map(&cells, &nodes, &lists)?;
    let local = cells.field::<[[f64; 3]; 3]>(|cell| from_fn(|i| from_fn(|j| value(cell, i, j))))?;
    let (is_fixed, given, mut expected) =
        (|node: usize| node.is_multiple_of(4), Dice(5).floats(41), Dice(6).floats(41));
    let (mut a, mut b) = (Matrix::of_elements(&corners)?, nodes.field(|node| expected[node])?);
    a.assemble(&local, &corners);
    a.impose(
        &mut b,
        &nodes.field(|node| u8::from(is_fixed(node)))?,
        &nodes.field(|node| given[node])?,
    );

    let mut dense = diagonal_of_zeros(41);
    add(&mut dense, &lists, &lists);
    // No cell has the last node.
    dense.0[40][40] = Some(1.0);
    for (i, row) in dense.0.iter_mut().enumerate() {
        for (j, entry) in row.iter_mut().enumerate().filter(|(j, _)| is_fixed(i) || is_fixed(*j)) {
            let Some(entry) = entry else { continue };
            if i == j {
                *entry = if *entry == 0.0 { 1.0 } else { *entry };
                expected[i] = *entry * given[i];
            } else if is_fixed(i) {
                *entry = 0.0;
            } else {
                expected[i] -= std::mem::take(entry) * given[j];
            }
        }
    }
    assert_eq!(b.to_vec()?, expected);
    dense.is(&a)
}
