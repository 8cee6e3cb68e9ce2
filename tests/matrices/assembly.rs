//! Entries for the rows of other ranks are dropped if their owners gave them too, and else refused.

use std::collections::BTreeMap;
use std::ops::Range;

use kernweave::{Entries, Layout, Matrix, Result};

use crate::common::on_ranks;

type Triplets = Vec<(usize, usize, f64)>;

/// The unknowns of an element's nodes, of which a wall has none, and its matrix by rows.
#[derive(Clone)]
struct Element(Vec<Option<usize>>, &'static [f64]);

impl Element {
    fn touches(&self, rows: &Range<usize>) -> bool {
        self.0.iter().flatten().any(|node| rows.contains(node))
    }
}

fn triplets<'a>(elements: impl IntoIterator<Item = &'a Element>) -> Triplets {
    let mut all = Vec::new();
    for Element(nodes, values) in elements {
        let places = nodes.iter().flat_map(|&i| nodes.iter().map(move |&j| i.zip(j)));
        all.extend(places.zip(*values).filter_map(|(place, &v)| place.map(|(i, j)| (i, j, v))));
    }
    all
}

const NODES: usize = 36;

fn line(values: &'static [f64]) -> Vec<Element> {
    (1..NODES).map(|i| Element(vec![Some(i - 1), Some(i)], values)).collect()
}

/// The Laplacian on 6 x 6 inner nodes, by a lower and an upper right triangle for each square.
fn triangles() -> Vec<Element> {
    let values = &[1.0, -0.5, -0.5, -0.5, 0.5, 0.0, -0.5, 0.0, 0.5];
    let is_inner = |x: usize| (1..7).contains(&x);
    let node = |x: usize, y: usize| (is_inner(x) && is_inner(y)).then(|| 6 * (y - 1) + x - 1);
    let square = |x, y| {
        [node(x, y), node(x + 1, y + 1)]
            .map(|corner| Element(vec![corner, node(x + 1, y), node(x, y + 1)], values))
    };
    (0..49).flat_map(|k| square(k % 7, k / 7)).collect()
}

#[track_caller]
fn assert_holds(a: &Matrix<f64>, whole: &Triplets) -> Result<()> {
    let mut expected = BTreeMap::new();
    for &(i, j, value) in whole.iter().filter(|entry| a.layout().own_range().contains(&entry.0)) {
        *expected.entry((i, j)).or_insert(0.0) += value;
    }
    let mut found = BTreeMap::new();
    a.for_each_entry(|i, j, value| _ = found.insert((i, j), value))?;
    assert_eq!(found, expected);
    Ok(())
}

#[track_caller]
fn assert_refused<R>(outcome: Result<R>, cause: &str) {
    let error = outcome.err().expect("an error");
    let message = error.to_string();
    assert!(message.contains(cause) && message.contains("own_range"), "{message}");
    assert_eq!(error.exit_code(), 2);
}

fn new(layout: &Layout, given: Triplets) -> Result<Matrix<f64>> {
    Matrix::new(layout, Entries::triplets(given))
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn the_whole_matrix_or_a_layer_of_overlap_gives_the_matrix() {
    on_ranks(&[1, 3], |world| {
        let layout = world.layout(NODES)?;
        let own = layout.own_range();
        let wider = own.start.saturating_sub(2)..own.end + 2;
        for mesh in [line(&[1.0, -1.0, -1.0, 1.0]), triangles()] {
            let whole = triplets(&mesh);
            let mut touching = Vec::from_iter(mesh.iter().filter(|element| element.touches(&own)));
            if world.rank() == 1 {
                touching.reverse();
            }
            let rows = |rows: &Range<usize>| {
                Vec::from_iter(whole.iter().copied().filter(|entry| rows.contains(&entry.0)))
            };
            let all_on_one = if world.rank() == 0 { whole.clone() } else { rows(&own) };
            for given in [whole.clone(), triplets(touching), rows(&own), rows(&wider), all_on_one] {
                let mut a = new(&layout, given.clone())?;
                assert_holds(&a, &whole)?;
                a.update(Entries::triplets(given))?;
                assert_holds(&a, &whole)?;
            }
        }
        let masses = triplets(&line(&[0.5, 0.0, 0.0, 0.5]));
        assert_holds(&new(&layout, masses.clone())?, &masses)?;

        let mut summed = Vec::from_iter((0..3 * NODES).map(|k| (k / 3, k % 3, 1.0 + k as f64)));
        summed.rotate_left(world.rank());
        assert_holds(&new(&layout, summed.clone())?, &summed)
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn ranks_that_give_their_own_elements_get_an_error_even_where_the_entries_are_equal() {
    on_ranks(&[2, 3], |world| {
        let layout = world.layout(NODES)?;
        let own = layout.own_range();
        let by_first_node = |mesh: &[Element]| {
            let first = |element: &Element| element.0.iter().flatten().min().copied();
            triplets(mesh.iter().filter(|element| first(element).is_some_and(|i| own.contains(&i))))
        };
        let in_turns =
            |mesh: &[Element]| triplets(mesh.iter().skip(world.rank()).step_by(world.ranks()));
        let bars = line(&[1.0, -1.0, -1.0, 1.0]);
        let cut = NODES / world.ranks();
        let lost = format!("rank 0 gives the matrix entry ({cut}, {}) = -1.0, but rank 1", cut - 1);
        assert_refused(new(&layout, by_first_node(&bars)), &lost);
        assert_refused(new(&layout, by_first_node(&triangles())), "which owns row");
        assert_refused(new(&layout, in_turns(&bars)), "does not give it");
        // On two ranks each has half of every row, in equal entries.
        let cause = if world.ranks() == 2 { "in another order" } else { "which owns row" };
        assert_refused(new(&layout, in_turns(&triangles())), cause);

        let halves = (1..NODES).filter(|i| own.contains(&(i - 1))).flat_map(|i| [i - 1, i]);
        assert_refused(new(&layout, halves.map(|i| (i, i, 0.5)).collect()), "only on the diagonal");

        let whole = triplets(&bars);
        let mut twice = whole.clone();
        twice.extend((world.rank() == 1).then_some((0, 1, -1.0)));
        assert_refused(
            new(&layout, twice),
            "(0, 1) = -1.0, but rank 0, which owns row 0, gives it less",
        );
        let on_one = if world.rank() == 0 { whole.clone() } else { Vec::new() };
        assert_refused(new(&layout, on_one), "does not give it");

        let mut a = new(&layout, whole.clone())?;
        assert_refused(a.update(Entries::triplets(by_first_node(&bars))), &lost);
        assert_holds(&a, &whole)
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn arrays_of_the_whole_size_must_agree_with_the_owners_rows() {
    on_ranks(&[3], |world| {
        let layout = world.layout(6)?;
        let own = layout.own_range();
        let starts = Vec::from_iter(1..=7);
        let expected = Vec::from_iter((0..6).map(|i| (i, i, 2.0)));
        for elsewhere in [2.0, 0.0, 1.5] {
            let values =
                Vec::from_iter((0..6).map(|i| if own.contains(&i) { 2.0 } else { elsewhere }));
            let bands = [(0, &values[..])];
            let forms = [
                (Entries::csr(&starts, &starts[..6], &values).one_based(), "(1, 1) = 1.5"),
                (Entries::bands(&bands), "(0, 0) = 1.5"),
            ];
            for (entries, lost) in forms {
                match Matrix::new(&layout, entries) {
                    outcome if elsewhere == 1.5 => assert_refused(outcome, lost),
                    outcome => assert_holds(&outcome?, &expected)?,
                }
            }
        }
        let mixed = match world.rank() {
            0 => Entries::bands(&[(0, &[2.0; 6])]),
            1 => Entries::rows(|i, add| add(i, 2.0)),
            _ => Entries::triplets(expected.clone()),
        };
        assert_holds(&Matrix::new(&layout, mixed)?, &expected)
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs MPI")]
fn a_whole_matrix_too_large_to_list_is_compared_by_its_digest() {
    on_ranks(&[2], |world| {
        let layout = world.layout_by_rank([1, 1100][world.rank()])?;
        let dense = |last: f64| {
            let value = move |k| if k == 1101 * 1101 - 1 { last } else { 1.0 };
            Entries::triplets((0..1101 * 1101).map(move |k| (k / 1101, k % 1101, value(k))))
        };
        assert_eq!(Matrix::new(&layout, dense(2.0))?.entries(), 1101 * 1101);
        let differing = Matrix::new(&layout, dense(2.0 + world.rank() as f64));
        assert_refused(differing, "too many for a layer of overlap");
        Ok(())
    });
}
