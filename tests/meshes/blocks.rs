//! Scans, sorts, and maps that are made on the devices.

use kernweave::{Layout, Map, Result, World, launch, scan, sort};

use crate::Dice;
use crate::kernels::{Aim, KeyOf, NumberItems};

everywhere_and_on_ranks!(
    a_scan_gives_the_sums_before_each_point,
    a_sort_is_stable,
    floats_sort_by_their_keys,
    points_write_varying_output_and_a_map_is_made_of_it,
    links_as_many_as_points_are_written_before_they_are_read,
);

fn a_scan_gives_the_sums_before_each_point(world: &World) -> Result<()> {
    // The last has three levels of tiles on one shard.
    for len in [1, 2, 33, 2048, 2049, 30_000, 2048 * 2048 + 5] {
        let value = |point: usize| Dice(point as u64).bits() >> (point % 40);
        let mut field = world.layout(len)?.field(value)?;
        let (total, mut sum) = (scan(&mut field)?, 0_u64);
        for (point, before) in field.to_vec()?.into_iter().enumerate() {
            assert_eq!(before, sum, "at {point} of {len}");
            sum = sum.wrapping_add(value(point));
        }
        assert_eq!(total, sum);
    }
    Ok(())
}

fn a_sort_is_stable(world: &World) -> Result<()> {
    let cases =
        [(1, !0), (2, !0), (500, 0), (777, 3), (5000, 0x3f00), (40_000, !0), (9000, 1 << 63 | 1)];
    for (len, mask) in cases {
        // The keys of the last case include the largest of all.
        let key = |point: usize| !(Dice(point as u64).bits().rotate_left(7) & mask);
        let mut keys = world.layout(len)?.field(key)?;
        let mut order = Vec::from_iter(0..len);
        order.sort_by_key(|&point| key(point));
        sort(&mut keys)?
            .for_each(|point, from| assert_eq!(from, [order[point]], "at {point} of {len}"))?;
        assert!(keys.to_vec()?.into_iter().eq(order.into_iter().map(key)));
    }
    Ok(())
}

fn floats_sort_by_their_keys(world: &World) -> Result<()> {
    let (layout, mut values) = (world.layout(100)?, Dice(1).floats(100));
    values[..3].copy_from_slice(&[f64::INFINITY, 0.0, f64::MIN]);
    let (x, mut keys, mut sorted) =
        (layout.field(|i| values[i])?, layout.zeros()?, layout.zeros()?);
    launch(KeyOf, &mut keys, &x);
    sort(&mut keys)?.of(&x).sum_into(&mut sorted);
    values.sort_by(f64::total_cmp);
    assert_eq!(sorted.to_vec()?, values);
    Ok(())
}

fn points_write_varying_output_and_a_map_is_made_of_it(world: &World) -> Result<()> {
    let grid = Layout::clone(&*world.grid([6, 7])?);
    for (len, most, targets) in
        [(3, 1, world.layout(2)?), (5000, 5, world.layout(999)?), (60, 4, grid)]
    {
        let count = |point: usize| {
            if point == 1234 { 100_000 } else { Dice(point as u64).below(most) as u32 }
        };
        let points = world.layout(len)?;
        let fan = Map::with_counts(&points.field(count)?)?;
        let mut items = fan.links().zeros()?;
        launch(NumberItems, (), fan.on_links_mut(&mut items));
        let expected = (0..len).flat_map(|point| (0..count(point)).map(move |k| [point as u32, k]));
        assert!(items.to_vec()?.into_iter().eq(expected));

        let mut indices = fan.links().zeros()?;
        launch(Aim, &mut indices, (&items, targets.points() as u64));
        let map = fan.redirected(&targets, &indices)?;
        let list = |point: usize| {
            Vec::from_iter(
                (0..count(point) as usize).map(|k| (7 * point + 13 * k) % targets.points()),
            )
        };
        map.for_each(|point, found| assert_eq!(found, list(point)))?;
        let mut sums = points.zeros()?;
        map.of(&targets.field(|target| target as f64)?).sum_into(&mut sums);
        assert!(
            sums.to_vec()?
                .into_iter()
                .eq((0..len).map(|point| list(point).iter().sum::<usize>() as f64))
        );
    }
    Ok(())
}

/// On one shard the links have the layout of the points, but the statements must not be fused.
fn links_as_many_as_points_are_written_before_they_are_read(world: &World) -> Result<()> {
    let half = 100_000;
    let fan = Map::with_counts(&world.layout(2 * half)?.field(|i| if i < half { 0 } else { 2 })?)?;
    let (mut items, mut copy) = (fan.links().zeros::<[u32; 2]>()?, fan.links().zeros()?);
    launch(NumberItems, (), fan.on_links_mut(&mut items));
    copy.set(&items);
    let expected = (0..2 * half).map(|link| [half + link / 2, link % 2].map(|n| n as u32));
    assert!(copy.to_vec()?.into_iter().eq(expected));
    Ok(())
}
