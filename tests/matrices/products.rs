//! Products in every format and on every layout, against sums that the test does itself.

use std::collections::BTreeMap;

use kernweave::{Entries, Field, Float, Format, Layout, Matrix, Result, World, launch};

use crate::kernels::{JacobiSweep, TwoProducts};
use crate::worlds::{on, plain};

everywhere!(
    every_format_sums_rows_in_column_order,
    long_rows_are_summed_by_segments_and_lanes,
    padding_hides_infinities_and_a_stored_zero_does_not,
    every_form_of_entries_gives_the_same_matrix,
    new_values_keep_the_memory_and_follow_earlier_statements,
    values_that_repeat_or_mirror_give_the_same_products,
    a_users_kernels_walk_rows_and_gather_twice,
);

type Triplets = Vec<(usize, usize, f64)>;

/// A number in [0, 1) that looks random.
fn noise(seed: usize) -> f64 {
    let mixed = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11) as f64 / (1_u64 << 53) as f64
}

/// Diagonals with holes.
fn banded(n: usize, offsets: &[isize]) -> Triplets {
    let places = (0..n).flat_map(|i| offsets.iter().map(move |&d| (i, i.wrapping_add_signed(d))));
    let kept = places.filter(|&(i, j)| j < n && (i == j || noise(7 * i + j) > 0.1));
    kept.map(|(i, j)| (i, j, noise(i + 3 * j) - 0.4)).collect()
}

/// Rows of 0 to 11 entries anywhere.
fn scattered(n: usize) -> Triplets {
    let row = |i: usize| (0..i * 5 % 12).map(move |k| (i, (noise(13 * i + k) * n as f64) as usize));
    let places: BTreeMap<_, _> = (0..n).flat_map(row).zip(0..).collect();
    places.into_iter().map(|((i, j), seed)| (i, j, noise(seed) - 0.5)).collect()
}

/// The triplets must be sorted.
fn product<T: Float>(n: usize, a: &Triplets, x: impl Fn(usize) -> T) -> Vec<T> {
    let mut y = vec![T::ZERO; n];
    a.iter().for_each(|&(i, j, value)| y[i] += T::of(value) * x(j));
    y
}

fn matrix<T: Float>(layout: &Layout, a: &Triplets, format: Format) -> Result<Matrix<T>> {
    let backwards = a.iter().rev().map(|&(i, j, value)| (i, j, T::of(value)));
    Matrix::in_format(layout, Entries::triplets(backwards), format)
}

fn times<T: Float>(a: &Matrix<T>, x: &Field<T>) -> Result<Vec<T>> {
    let mut y = a.layout().zeros()?;
    a.apply(&mut y, x);
    y.to_vec()
}

fn entries_of<T: Float>(a: &Matrix<T>) -> Result<Triplets> {
    let mut all = Vec::new();
    a.for_each_entry(|i, j, value| all.push((i, j, value.to_f64()))).map(|()| all)
}

fn every_format_sums_rows_in_column_order(world: &World) -> Result<()> {
    let (all, general) = ([Format::Banded, Format::Sell, Format::Csr], [Format::Sell, Format::Csr]);
    let cases: [(usize, Triplets, &[Format]); 8] = [
        (1, banded(1, &[0]), &all),
        (3, Vec::new(), &all),
        (3, banded(3, &[-2, -1, 0, 1, 2]), &all),
        // Each shard reads only from those before it.
        (500, banded(500, &[-300, -1, 0]), &all),
        (999, banded(999, &[-998, -400, -390, -1, 1, 130, 600, 998]), &all),
        (200, banded(200, &Vec::from_iter(-16..16)), &all),
        (70_001, banded(70_001, &[-17_000, -1, 0, 1, 40]), &all),
        (40_000, scattered(40_000), &general),
    ];
    for (n, triplets, formats) in cases {
        let layout = world.layout(n)?;
        let narrow = |i| noise(i) as f32;
        for &format in formats {
            let a = matrix(&layout, &triplets, format)?;
            assert_eq!((a.format(), a.entries()), (format, triplets.len() as u64));
            assert!(entries_of(&a)? == triplets, "{n} {format}");
            assert!(
                times(&a, &layout.field(noise)?)? == product(n, &triplets, noise),
                "{n} {format}"
            );
            let a = matrix(&layout, &triplets, format)?;
            assert!(
                times(&a, &layout.field(narrow)?)? == product(n, &triplets, narrow),
                "{n} {format}"
            );
        }
    }
    Ok(())
}

fn long_rows_are_summed_by_segments_and_lanes(world: &World) -> Result<()> {
    let (n, lengths) = (9000, [(5, 256), (6, 257), (7, 385), (1500, 9000), (8999, 700)]);
    let row = |(i, len)| (0..len).map(move |j| (i, j, noise(i + j) - 0.5));
    let triplets: Triplets = lengths.into_iter().flat_map(row).collect();
    let mut expected = product(n, &triplets, noise);
    let by_lanes = |terms: &[f64]| {
        let lane = |first| terms.iter().skip(first).step_by(32).sum();
        let mut lanes: Vec<f64> = (0..32).map(lane).collect();
        while lanes.len() > 1 {
            let upper = lanes.split_off(lanes.len() / 2);
            lanes.iter_mut().zip(upper).for_each(|(lower, upper)| *lower += upper);
        }
        lanes[0]
    };
    for long in &lengths[1..] {
        let products: Vec<_> = row(*long).map(|(_, j, value)| value * noise(j)).collect();
        expected[long.0] = by_lanes(&products.chunks(256).map(by_lanes).collect::<Vec<_>>());
    }
    let layout = world.layout(n)?;
    for format in [Format::Auto, Format::Sell, Format::Csr] {
        let a = matrix(&layout, &triplets, format)?;
        assert_eq!(a.format(), Format::Csr);
        assert!(times(&a, &layout.field(noise)?)? == expected);
    }
    Ok(())
}

fn padding_hides_infinities_and_a_stored_zero_does_not(world: &World) -> Result<()> {
    let layout = world.layout(100)?;
    let mut triplets: Triplets = (0..100).filter(|&i| i != 50).map(|i| (i, i, 2.0)).collect();
    triplets.extend([(10, 11, 1.0), (52, 50, -0.0)]);
    let x = layout.field(|i| if i == 50 { f64::INFINITY } else { 1.0 })?;
    for format in [Format::Banded, Format::Sell, Format::Csr] {
        let y = times(&matrix(&layout, &triplets, format)?, &x)?;
        assert_eq!((y[49], y[50].to_bits(), y[52].is_nan()), (2.0, 0, true), "{format}");
    }
    Ok(())
}

fn every_form_of_entries_gives_the_same_matrix(world: &World) -> Result<()> {
    let expected = [(0, 0, 4.0), (0, 1, 1.0), (1, 1, 5.0), (1, 2, 2.0), (2, 2, 6.0)];
    let values = [1.0, 4.0, 3.0, 2.0, 2.0, 6.0];
    let bands: [(isize, &[f64]); 2] = [(1, &[1.0, 2.0, f64::NAN]), (0, &[4.0, 5.0, 6.0])];
    let row = |i: usize, add: &mut dyn FnMut(usize, f64)| {
        expected.iter().filter(|entry| entry.0 == i).for_each(|entry| add(entry.1, entry.2));
    };
    let forms = [
        Entries::triplets(expected.map(|(i, j, value)| (i + 1, j + 1, value))).one_based(),
        Entries::csr(&[0_usize, 2, 5, 6], &[1_u32, 0, 1, 2, 1, 2], &values),
        Entries::csr(&[1_i64, 3, 6, 7], &[2_i32, 1, 2, 3, 2, 3], &values).one_based(),
        Entries::rows(row),
        Entries::bands(&bands),
    ];
    let layout = world.layout_by_rank(3)?;
    for entries in forms {
        let a = Matrix::new(&layout, entries)?;
        assert_eq!(entries_of(&a)?, expected);
        assert_eq!(a.diagonal()?.to_vec()?, [4.0, 5.0, 6.0]);
    }
    Ok(())
}

fn new_values_keep_the_memory_and_follow_earlier_statements(world: &World) -> Result<()> {
    let (n, old) = (900, banded(900, &[-350, 0, 1]));
    let new: Triplets = old.iter().map(|&(i, j, value)| (i, j, value + noise(i))).collect();
    let layout = world.layout(n)?;
    let (x, mut before, mut after) = (layout.field(noise)?, layout.zeros()?, layout.zeros()?);
    for format in [Format::Banded, Format::Sell, Format::Csr] {
        let mut a = matrix(&layout, &old, format)?;
        let held = layout.shards();
        a.apply(&mut before, &x);
        a.update(Entries::triplets(new.clone()))?;
        let moved = a.update(Entries::triplets(old[1..].to_vec())).unwrap_err().to_string();
        assert!(moved.contains("places of the old entries"), "{moved}");
        a.apply(&mut after, &x);
        assert!(before.to_vec()? == product(n, &old, noise));
        assert!(after.to_vec()? == product(n, &new, noise));
        assert_eq!(layout.shards(), held);
    }
    Ok(())
}

/// A CPU reads such values in one place, which must follow each update.
fn values_that_repeat_or_mirror_give_the_same_products(world: &World) -> Result<()> {
    let n = 90_001;
    let with = |entry: &dyn Fn(usize, usize) -> f64| -> Triplets {
        let row = |i: usize| [-300, -1, 0, 1, 300].map(|offset| (i, i.wrapping_add_signed(offset)));
        (0..n).flat_map(row).filter(|&(_, j)| j < n).map(|(i, j)| (i, j, entry(i, j))).collect()
    };
    let layered = with(&|i, j| (i / 1000 % 3) as f64 + j as f64 - i as f64);
    let nearly_symmetric = with(&|i, j| noise(i * j + usize::from(i % 2000 == 767)));
    let layout = world.layout(n)?;
    let x = layout.field(noise)?;
    let mut a = matrix(&layout, &layered, Format::Banded)?;
    assert!(times(&a, &x)? == product(n, &layered, noise));
    a.update(Entries::triplets(nearly_symmetric.clone()))?;
    assert!(times(&a, &x)? == product(n, &nearly_symmetric, noise));
    Ok(())
}

fn a_users_kernels_walk_rows_and_gather_twice(world: &World) -> Result<()> {
    let (n, triplets, other) = (700, banded(700, &[-200, -1, 0, 3]), |i| noise(i + 999));
    let (mut rest, mut diagonal) = (Vec::from_iter((0..n).map(other)), vec![0.0; n]);
    for &(i, j, value) in &triplets {
        if i == j { diagonal[i] = value } else { rest[i] -= value * noise(j) }
    }
    let swept: Vec<_> = rest.iter().zip(diagonal).map(|(rest, diagonal)| rest / diagonal).collect();
    let layout = world.layout(n)?;
    let (x, b) = (layout.field(noise)?, layout.field(other)?);
    let [mut y, mut ax, mut ab] = [layout.zeros()?, layout.zeros()?, layout.zeros()?];
    for format in [Format::Banded, Format::Sell, Format::Csr] {
        let a = matrix(&layout, &triplets, format)?;
        launch(JacobiSweep, &mut y, (&a, &x, &b));
        launch(TwoProducts, (&mut ax, &mut ab), (&a, &x, &b));
        assert!(y.to_vec()? == swept, "{format}");
        assert!(ax.to_vec()? == product(n, &triplets, noise), "{format}");
        assert!(ab.to_vec()? == product(n, &triplets, other), "{format}");
    }
    Ok(())
}

#[test]
fn the_format_follows_the_structure() -> Result<()> {
    let layout = on("cpu,cpu").build()?.layout(4000)?;
    let chosen = |triplets| Ok(matrix::<f64>(&layout, &triplets, Format::Auto)?.format());
    let even = (0..4000).flat_map(|i| (0..4).map(move |k| (i, (7 * i + 501 * k) % 4000, 1.0)));
    let ragged = (0..4000).step_by(32).flat_map(|i| (0..99).map(move |j| (i, j, 1.0)));
    let thin_bands = banded(4000, &[0]).into_iter().chain((1..20).map(|j| (0, j, 1.0)));
    assert_eq!(chosen(banded(4000, &[-64, -1, 0, 1, 64]))?, Format::Banded);
    assert_eq!(chosen(even.collect())?, Format::Sell);
    assert_eq!(chosen(thin_bands.collect())?, Format::Sell);
    chosen(ragged.collect()).map(|format| assert_eq!(format, Format::Csr))
}

#[test]
fn entries_that_make_no_matrix_are_refused_with_their_place() -> Result<()> {
    let world = plain().build()?;
    let layout = world.layout(2)?;
    let refused = [
        (Entries::triplets([(2, 0, 1.0)]), "(2, 0) is outside the indices 0 to 1"),
        (Entries::triplets([(1, 0, 1.0)]).one_based(), "(1, 0) is outside the indices 1 to 2"),
        (Entries::triplets([(1, 0, f32::NAN)]), "(1, 0) is not finite"),
        (Entries::triplets([(1, 0, 3e38), (1, 0, 3e38)]), "does not fit into f32"),
        (Entries::csr(&[0, 1], &[0], &[1.0]), "must have 3 items, not 2"),
        (Entries::csr(&[0, 1, 0], &[0], &[1.0]), "row 1 from 1 to 0"),
        (Entries::csr(&[0, 1, 2], &[0, 1], &[1.0]), "row 1 from 1 to 2"),
        (Entries::csr(&[0, 1, 2], &[0, -1], &[1.0, 1.0]), "(1, -1) is outside"),
        (Entries::csr(&[1, 2, 3], &[1, 2], &[1.0, 1.0]), "use `one_based`"),
        (Entries::rows(|i, add| add(i + 1, 1.0)), "(1, 2) lies outside"),
        (Entries::rows(|i, add| add(i, f32::INFINITY)).one_based(), "(1, 1) is not finite"),
        (Entries::bands(&[(0, &[1.0])]), "each band must have 2 items"),
    ];
    for (entries, expected) in refused {
        let message = Matrix::new(&layout, entries).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let message = |layout: &Layout, triplets: &Triplets, format| {
        matrix::<f64>(layout, triplets, format).err().unwrap().to_string()
    };
    assert!(message(&world.layout(99)?, &scattered(99), Format::Banded).contains("32 diagonals"));
    assert!(message(&*world.grid([2, 2])?, &vec![], Format::Auto).contains("one dimension"));
    assert!(message(&world.layout(1 << 40)?, &vec![], Format::Auto).contains("more shards"));
    let small = plain().memory(1 << 16).build()?.layout(9000)?;
    assert!(message(&small, &banded(9000, &[0, 1]), Format::Auto).contains("the matrix: "));
    Ok(())
}
