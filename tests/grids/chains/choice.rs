//! Chains are chosen where they gain.

use kernweave::{Field, Plan, Result, World, launch};

use super::heat;
use crate::kernels::chains::*;
use crate::worlds::on;

/// The plan of 100 steps on fields that are never allocated.
fn plan_of(
    world: &World,
    shape: [usize; 3],
    step: impl Fn(&mut Field<f64>, &Field<f64>),
) -> Result<Plan> {
    let grid = world.grid(shape)?;
    let (mut u, mut next) = (grid.scratch(), grid.scratch());
    world.plan(|| {
        world
            .repeat(100, || {
                step(&mut next, &u);
                u.swap(&mut next);
            })
            .map(drop)
    })
}

fn chains_are_chosen_where_they_gain(devices: &str) -> Result<()> {
    let star = |next: &mut Field<f64>, u: &Field<f64>| launch(Star3, next, u);
    let world = on(devices).build()?;
    let plan = plan_of(&world, [256; 3], star)?;
    assert!(plan.chains()[0] >= 3, "{plan}");
    assert!(plan.to_string().contains("16 bytes a point, tiles of"), "{plan}");
    assert_eq!((plan.passes(), plan.bytes()), (1, 16 << 24));
    assert_eq!(plan_of(&world, [64; 3], star)?.chains(), [0; 0]);
    assert_eq!(plan_of(&on(devices).chain(0).build()?, [256; 3], star)?.chains(), [0; 0]);
    let two = on(&[devices; 2].join(",")).build()?;
    assert_eq!(plan_of(&two, [4096, 4, 2048], star)?.chains(), [0; 0], "deep halos outgrow it");
    let plan = plan_of(&on(&[devices; 2].join(",")).chain(3).build()?, [256; 3], star)?;
    assert!(plan.to_string().contains(", 3 deep"), "{plan}");
    Ok(())
}

#[test]
fn chains_are_chosen_where_they_gain_on_the_cpu() -> Result<()> {
    let world = on("cpu").build()?;
    let chains_on = |shape: [usize; 2]| {
        let grid = world.grid(shape)?;
        let (mut u, mut next) = (grid.scratch(), grid.scratch());
        let plan = world.plan(|| world.repeat(100, || heat(&mut u, &mut next)).map(drop))?;
        Result::Ok(plan.chains().len())
    };
    assert_eq!(chains_on([200_000, 16])?, 0, "short rows cost more than their memory");
    assert!(chains_on([16, 200_000])? > 0);
    chains_are_chosen_where_they_gain("cpu")
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn chains_are_chosen_where_they_gain_on_a_gpu() -> Result<()> {
    let plan = plan_of(&on("gpu0").build()?, [256; 3], |next, u| launch(Grind, next, u))?;
    assert_eq!(plan.chains(), [0; 0], "{plan}");
    chains_are_chosen_where_they_gain("gpu0")
}
