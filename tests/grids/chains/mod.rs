//! Chains give the bits of separate passes, and are chosen where they gain.

mod choice;
mod loops;
mod memory;
mod random;

use kernweave::{Field, Result, World, launch};

use crate::kernels::chains::Star2;
#[cfg(feature = "mpi")]
pub use random::ranks_agree;

fn noise<const D: usize>(at: [usize; D], salt: usize) -> f64 {
    at.iter().fold(salt, |hash, i| (hash * 31 + i * i + 7 * i) % 1009) as f64 / 1009.0
}

fn rough<const D: usize>(world: &World, shape: [usize; D]) -> Result<(Field<f64>, Field<f64>)> {
    let u = world.grid(shape)?.field(|at| noise(at, 1))?;
    u.zeros_like().map(|next| (u, next))
}

fn heat(u: &mut Field<f64>, next: &mut Field<f64>) {
    launch(Star2, &mut *next, &*u);
    u.swap(next);
}

/// Heat with zeros beyond the walls, by a loop on the host.
fn heated([rows, row]: [usize; 2], steps: usize) -> Result<Vec<f64>> {
    let mut u = Vec::from_iter((0..rows * row).map(|n| noise([n / row, n % row], 1)));
    for _ in 0..steps {
        let at = |i: usize, j: usize| if i < rows && j < row { u[i * row + j] } else { 0.0 };
        let point = |(i, j): (usize, usize)| {
            let sides = (at(i.wrapping_sub(1), j) + at(i + 1, j))
                + (at(i, j.wrapping_sub(1)) + at(i, j + 1));
            at(i, j) + 0.1 * (sides - 4.0 * at(i, j))
        };
        u = Vec::from_iter((0..rows * row).map(|n| point((n / row, n % row))));
    }
    Ok(u)
}
