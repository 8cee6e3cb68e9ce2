//! Seeded maps and their transposes, against loops over the same lists.

use kernweave::{Layout, Map, Result, World, launch};

use crate::Dice;
use crate::kernels::{HashParts, Weigh, Weight};

everywhere_and_on_ranks!(
    sums_and_scatters_follow_the_lists,
    a_kernel_takes_several_maps_and_data_on_links,
    parts_reach_the_points_that_they_are_meant_for,
    ghosts_are_fetched_anew_in_each_trip,
);

type Lists = Vec<Vec<usize>>;

/// Layouts and lists of all kinds. The smallest leave shards empty.
fn cases(world: &World) -> Result<Vec<(Layout, Layout, Lists)>> {
    let (mut dice, mut cases) = (Dice(1), Vec::new());
    let mut add = |points: Layout, targets: Layout, lengths| {
        let lists = dice.lists(points.points(), targets.points(), lengths);
        cases.push((points, targets, lists));
    };
    add(world.layout(1)?, world.layout(1)?, [0, 0]);
    add(world.layout(2)?, world.layout(90)?, [1, 1]);
    add(world.layout(77)?, world.layout(2)?, [3, 3]);
    add(world.layout(301)?, world.layout(211)?, [0, 6]);
    add(Layout::clone(&*world.grid([7, 9])?), Layout::clone(&*world.grid([4, 5, 6])?), [0, 4]);
    add(Layout::clone(&*world.grid([3, 4, 5])?), Layout::clone(&*world.grid([11, 13])?), [2, 2]);
    add(world.layout(40_000)?, world.layout(500)?, [0, 1]);
    cases[6].2[20_000] = dice.lists(1, 500, [100_000; 2]).remove(0);
    Ok(cases)
}

/// For each target, the points that lead to it and where it stands in their lists.
fn transposed(lists: &Lists, targets: usize) -> Vec<Vec<(usize, usize)>> {
    let mut back = vec![Vec::new(); targets];
    for (point, list) in lists.iter().enumerate() {
        list.iter().enumerate().for_each(|(k, &target)| back[target].push((point, k)));
    }
    back
}

fn sum(terms: impl Iterator<Item = f64>) -> f64 {
    terms.fold(0.0, |sum, term| sum + term)
}

fn sums_and_scatters_follow_the_lists(world: &World) -> Result<()> {
    for (points, targets, lists) in cases(world)? {
        let map = Map::new(&points, &targets, |point| lists[point].clone())?;
        let (around, back) = (map.transposed()?, transposed(&lists, targets.points()));
        map.for_each(|point, list| assert_eq!(list, lists[point]))?;
        around.for_each(|target, list| {
            assert!(list.iter().eq(back[target].iter().map(|(point, _)| point)))
        })?;
        assert_eq!(map.links().points(), lists.iter().map(Vec::len).sum::<usize>());
        assert_eq!(Some(map.longest()), lists.iter().map(Vec::len).max());

        let (x, y) = (Dice(2).floats(targets.points()), Dice(3).floats(points.points()));
        let (mut gathered, mut scattered) = (points.zeros()?, targets.zeros()?);
        map.of(&targets.field(|i| [x[i], -x[i]])?).sum_into(&mut gathered);
        around.of(&points.field(|i| y[i])?).sum_into(&mut scattered);
        let expected =
            lists.iter().map(|list| [1.0, -1.0].map(|sign| sum(list.iter().map(|&i| sign * x[i]))));
        assert!(gathered.to_vec()?.into_iter().eq(expected));
        let expected = back.iter().map(|list| sum(list.iter().map(|&(point, _)| y[point])));
        assert!(scattered.to_vec()?.into_iter().eq(expected));
    }
    Ok(())
}

fn weight(n: usize) -> Weight {
    Weight { factor: 0.1 * (n % 17) as f32, shift: (n % 1000) as u16, sign: 1 - (n % 3) as i16 }
}

fn a_kernel_takes_several_maps_and_data_on_links(world: &World) -> Result<()> {
    let mut dice = Dice(4);
    let (points, targets, others) = (world.layout(150)?, world.layout(61)?, world.layout(5)?);
    let (lists, second) = (dice.lists(150, 61, [0, 7]), dice.lists(150, 5, [2, 2]));
    let map = Map::new(&points, &targets, |point| lists[point].clone())?;
    let other = Map::new(&points, &others, |point| second[point].clone())?;
    let (x, z, data) = (dice.floats(61), dice.floats(5), dice.floats(map.links().points()));
    let (on_targets, pairs) = (targets.field(|i| x[i])?, targets.field(|i| [0, i as u8])?);
    let (weights, on_others, mut out) =
        (map.links().field(weight)?, others.field(|i| z[i])?, points.zeros()?);
    launch(
        Weigh,
        &mut out,
        (map.of(&on_targets), map.of(&pairs), map.on_links(&weights), other.of(&on_others)),
    );
    let mut links = 0..;
    let expected = lists.iter().zip(&second).map(|(list, second)| {
        list.iter().zip(links.by_ref()).fold(
            sum(second.iter().map(|&i| z[i])),
            |sum, (&i, link)| {
                let Weight { factor, shift, sign } = weight(link);
                sum + (f64::from(factor) * x[i] + f64::from(sign) * f64::from(shift + i as u16))
            },
        )
    });
    assert!(out.to_vec()?.into_iter().eq(expected));

    let (mut scattered, mut expected) = (targets.zeros()?, vec![0.0; 61]);
    map.by_link()?
        .transposed()?
        .of(&map.links().field(|link| data[link])?)
        .sum_into(&mut scattered);
    lists.iter().flatten().zip(data).for_each(|(&target, value)| expected[target] += value);
    assert_eq!(scattered.to_vec()?, expected);
    Ok(())
}

fn parts_reach_the_points_that_they_are_meant_for(world: &World) -> Result<()> {
    for (points, targets, mut lists) in cases(world)?.into_iter().take(6) {
        lists[0].resize(6, 0);
        let around = Map::new(&points, &targets, |point| lists[point].clone())?.transposed()?;
        let (back, values) =
            (transposed(&lists, targets.points()), Dice(5).floats(12 * points.points()));
        let part = |point: usize, k: usize| [0, 1].map(|axis| values[12 * point + 2 * k + axis]);
        let forces = points.field(|point| [0, 1, 2, 3, 4, 5].map(|k| part(point, k)))?;
        let weights = points.field(|point| [0, 1, 2, 3, 4, 5].map(|k| weight(6 * point + k)))?;
        let (mut sums, mut hashes) = (targets.zeros()?, targets.zeros()?);
        around.of_parts(&forces).sum_into(&mut sums);
        launch(HashParts, &mut hashes, around.of_parts(&weights));
        for ((list, total), hash) in back.iter().zip(sums.to_vec()?).zip(hashes.to_vec()?) {
            assert_eq!(
                total,
                [0, 1].map(|axis| sum(list.iter().map(|&(point, k)| part(point, k)[axis])))
            );
            let words = list
                .iter()
                .map(|&(point, k)| u64::from(weight(6 * point + k).shift) * 8 + k as u64);
            assert_eq!(
                hash,
                words.fold(0_u64, |hash, word| hash.wrapping_mul(31).wrapping_add(word))
            );
        }
    }
    Ok(())
}

fn ghosts_are_fetched_anew_in_each_trip(world: &World) -> Result<()> {
    // So many that the interior runs while the host passes messages on.
    let ring = world.layout(600_000)?;
    let next = Map::new(&ring, &ring, |point| [(point + 3) % 600_000])?;
    let (mut x, mut moved) = (ring.field(|point| point as f64)?, ring.zeros()?);
    world.replay(7, (&mut x, &mut moved), |(x, moved)| {
        next.of(x).sum_into(moved);
        x.swap(moved);
    })?;
    assert!(x.to_vec()?.into_iter().eq((21..600_021).map(|point| f64::from(point % 600_000))));
    Ok(())
}
