//! Constants and loop counts that differ between ranks are a disagreement.

use kernweave::{Boundary, Field, Result, World, launch, max};

use crate::assert_line;
use crate::job::{program, reports};
use crate::kernels::Diffuse;

type Case = fn(&World, &mut Field<f64>, u64) -> Result<()>;

/// Each is given a number that is 1 on the last rank, and 0 on the others.
#[allow(clippy::unit_arg, reason = "a case must fit on its line")]
const CASES: [(u32, &str, Case); 6] = [
    (line!(), "different constants", |w, u, n| Ok(*u *= &w.scalar(1.0 + n as f64))),
    (line!(), "different constants", |_, u, n| Ok(*u += [0.0, -0.0][n as usize])),
    (line!(), "different constants", |w, _, n| w.table(&[1, n]).map(drop)),
    (line!(), "different constants", |_, u, n| Ok(u.set_boundaries(Boundary::value(n as f64)))),
    (line!(), "loop counts", |w, u, n| w.replay(5 + n, u, |u| *u += 1.0).map(drop)),
    (line!(), "has recorded", |w, u, n| w.repeat(5 + n, || *u += 1.0).map(drop)),
];

#[test]
fn ranks_that_differ_in_a_value_are_told_the_line() {
    let job = program(|| {
        let world = World::from_env()?;
        let case: usize = std::env::var("CASE").unwrap().parse().unwrap();
        let mut u = world.layout(9)?.field(|_| 1.0)?;
        CASES[case].2(&world, &mut u, u64::from(world.rank() == 2))?;
        u.digest().map(drop)
    });
    for (case, (line, cause, _)) in CASES.iter().enumerate() {
        let ran = reports(job().env("CASE", case.to_string()).ranks(3));
        assert_line(&ran.stderr, &format!("the ranks disagree*agreement.rs:{line},*{cause}"));
    }
}

/// Statements may move between passes, but not by what only some ranks know.
#[test]
fn ranks_need_not_drop_a_field_at_the_same_time() {
    let job = program(|| {
        let world = World::from_env()?;
        let grid = world.grid([6, 6])?;
        let (mut u, v) = (grid.field(|_| 2.0)?, grid.field(|_| 1.0)?);
        for mut slope in [grid.zeros()?, grid.scratch()] {
            let largest = max(&u);
            launch(Diffuse, &mut slope, &v);
            u += &slope / &largest;
            let _kept = (world.rank() == 0).then_some(slope);
            u.digest()?;
        }
        Ok(())
    });
    job().env("KERNWEAVE_DEADLINE", "20").ranks(2).exits(0);
}
