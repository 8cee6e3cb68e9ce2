//! Chains under a limit of memory.

use kernweave::{Builder, Result, World, launch};

use super::{heat, rough};
use crate::kernels::chains::*;
use crate::worlds::on;

/// About the bytes of a field on 256².
const FIELD: u64 = 8 * 260 * 280;

#[test]
fn an_update_in_place_is_chained_only_if_its_spares_fit() -> Result<()> {
    let run = |builder: Builder| {
        let world = builder.build()?;
        let (mut u, mut flux) = rough(&world, [256, 256])?;
        let mut step = || {
            launch(Drain2, (), (&mut flux, &u, 0));
            u.swap(&mut flux);
        };
        let is_chained = !world.plan(|| world.repeat(9, &mut step).map(drop))?.chains().is_empty();
        world.repeat(9, &mut step)?;
        // The spares make way for the program's own fields.
        let more = (0..if is_chained { 2 } else { 0 }).map(|_| u.zeros_like());
        drop(more.collect::<Result<Vec<_>>>()?);
        Result::Ok((is_chained, u.digest()?))
    };
    let (_, digest) = run(on("cpu").chain(0))?;
    assert_eq!(run(on("cpu").chain(4).memory(9 * FIELD / 2))?, (true, digest));
    assert_eq!(run(on("cpu").chain(4).memory(5 * FIELD / 2))?, (false, digest));
    Ok(())
}

#[test]
fn chains_need_no_memory_that_separate_passes_would_not() -> Result<()> {
    let new_field_in_each_trip = |world: &World| {
        let mut u = world.grid([256; 2])?.zeros()?;
        let mut flux = u.scratch_like();
        world.repeat(20, || {
            flux = u.scratch_like();
            launch(Flux2, &mut flux, (&u, 0));
            launch(Drain2, (), (&mut u, &flux, 0));
        })?;
        world.sync()
    };
    let read_after_spares = |world: &World| {
        let (mut u, mut v) = rough(world, [256; 2])?;
        world.repeat(9, || {
            launch(Drain2, (), (&mut v, &u, 0));
            u.swap(&mut v);
        })?;
        u.scratch_like().to_vec().map(drop)
    };
    let thin_halo_in_a_kept_schedule = |world: &World| {
        let (mut u, mut next) = rough(world, [256; 2])?;
        let mut others = vec![u.zeros_like()?];
        for round in 0..4 {
            if round == 3 {
                others.extend([u.zeros_like()?, u.zeros_like()?]);
                u.swap(&mut others[0]);
            }
            world.repeat(9, || heat(&mut u, &mut next))?;
        }
        world.sync()
    };
    let on = |devices, tenths| on(devices).chain(4).memory(tenths * FIELD / 10).build();
    new_field_in_each_trip(&on("cpu", 35)?)?;
    read_after_spares(&on("cpu", 45)?)?;
    thin_halo_in_a_kept_schedule(&on("cpu,cpu", 65)?)
}
