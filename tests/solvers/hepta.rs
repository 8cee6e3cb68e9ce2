//! BiCGSTAB's first two iterations on the published system of seven bands.

use kernweave::{BiCgStab, Entries, Matrix, Result, Solver, Status, World, norm};

use crate::common::HEPTA_TABLE;
use crate::systems::attempt;
use crate::worlds::on;

const N: usize = 1_000_000;

/// The numbers of glibc's `rand()` with the seed 1, over 2³¹ − 1.
fn draws(count: usize) -> Vec<f64> {
    let mut state = vec![1_u32];
    for i in 1..344 + count {
        state.push(match i {
            ..31 => (16807 * u64::from(state[i - 1]) % 2147483647) as u32,
            31..34 => state[i - 31],
            _ => state[i - 31].wrapping_add(state[i - 3]),
        });
    }
    state[344..].iter().map(|bits| f64::from(bits >> 1) / 2147483647.0).collect()
}

fn gives_the_table_within_140_bytes_a_row(world: &World) -> Result<()> {
    let (draws, layout, mut bands) = (draws(8 * N), world.layout(N)?, vec![vec![0.0; N]; 7]);
    let places = (0..7 * N).filter_map(|n| Some(((n / 7 + 3).checked_sub(n % 7)?, n % 7)));
    for ((row, band), draw) in places.filter(|(row, _)| *row < N).zip(&draws[N..]) {
        bands[band][row] = *draw;
    }
    let bands = Vec::from_iter((-3..).zip(bands.iter().map(Vec::as_slice)));
    let (a, b) = (Matrix::new(&layout, Entries::bands(&bands))?, layout.field(|i| draws[i])?);
    let mut solver = Solver::new(BiCgStab, &b)?;
    for (count, row) in (1..).zip(HEPTA_TABLE) {
        let (x, report) = attempt(solver.max_iterations(count), &a, &b, None)?;
        assert_eq!((report.status, report.iterations), (Status::MaxIterations, count));
        let [("rho", rho), ("alpha", alpha), ("omega", omega)] = report.coefficients[..] else {
            panic!("{report:?}");
        };
        let (first, size, residual) = (x.at([0]).get()?, norm(&x).get()?, report.relative_residual);
        assert_eq!(
            format!("{rho:.6} {alpha:.9} {omega:.9} {first:.9} {size:.6} {residual:.9}"),
            row
        );
    }
    // Seven bands, x, b and six more vectors.
    let held = layout.shards().iter().map(|shard| shard.bytes).sum::<u64>() / N as u64;
    assert_eq!(held, 120);

    let plan = solver.plan(&a, None)?;
    // The plan also counts the few bytes of padding after each band.
    assert!(plan.launches() <= 5 && plan.bytes() < 264 * N as u64 + 10_000, "{plan}");
    // The loop holds passes alone, so the host sees no vector.
    assert!(plan.to_string().lines().skip(1).all(|line| line.starts_with("  pass ")), "{plan}");
    Ok(())
}

#[test]
fn gives_the_table_within_140_bytes_a_row_on_the_cpu() -> Result<()> {
    gives_the_table_within_140_bytes_a_row(&on("cpu").build()?)
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn gives_the_table_within_140_bytes_a_row_on_a_gpu() -> Result<()> {
    gives_the_table_within_140_bytes_a_row(&on("gpu0").build()?)
}
