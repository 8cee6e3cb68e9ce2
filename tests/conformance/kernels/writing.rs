//! Kernels that use aliases, flags, constants, helpers, loops and random numbers.

use kernweave_device::{Float, Index, Near, Random, Sum, helper, kernel};

type Stencil<const D: usize> = Near<f64, D>;
type Position = Index<1>;
type Flag = bool;
type Total = Sum<f64>;

#[kernel(D = [1, 2])]
pub fn curvature<const D: usize>(u: Stencil<D>, negates: Flag) -> (f64, Total) {
    (if negates { -u.laplacian() } else { u.laplacian() }, Sum(u.center()))
}

#[kernel(N = [2, 3])]
pub fn length<T: Float, const N: usize>(v: &[T; N]) -> T {
    let mut square = T::ZERO;
    for c in 0..2 {
        square += v[c] * v[c];
    }
    if N >= 3 {
        for c in 0..N - 3 + 1 {
            square += v[2 + c] * v[2 + c];
        }
    }
    square.sqrt()
}

pub struct Spring(pub f64);

#[helper]
impl Spring {
    fn pull(&self, x: f64) -> [f64; 4] {
        let (sin, cos) = x.sin_cos();
        [self.0 * sin + cos, f64::exp(x) % 0.1, (-0.0_f64).max(0.0 * x), x.rem_euclid(0.3)]
    }
}

#[kernel]
pub fn through_helpers(x: &f64) -> [f64; 4] {
    Spring(2.0).pull(*x)
}

const STEPS: usize = 7;
const PRIMES: [u64; 4] = [2, 3, 5, 7];

/// Each way out of a loop. The test has the same text without the attribute.
macro_rules! jumps {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        pub fn $name(seed: &u64) -> u64 {
            let mut hash = *seed;
            'outer: for i in 0..STEPS as u64 {
                for j in (1..=5).rev() {
                    if (hash + j) & 7 == 0 {
                        continue 'outer;
                    }
                    hash = hash.wrapping_mul(31).wrapping_add(i * j) >> 1;
                }
                for (n, prime) in PRIMES.iter().enumerate().skip(1) {
                    if hash & 3 == n as u64 {
                        continue;
                    } else if hash & 31 == 0 {
                        break;
                    }
                    hash ^= prime << n;
                }
                if hash & 15 == 1 {
                    break 'outer;
                }
            }
            let mut late;
            for i in 0..2 {
                late = hash >> 3;
                hash ^= late + i;
            }
            for i in 0..100 {
                hash = hash.rotate_left(1) ^ i;
            }
            let mut halves = [0; 4];
            let mut rest = &mut halves[..];
            for i in 0..2 {
                let (pair, after) = rest.split_at_mut(2);
                pair[1] = hash >> i;
                rest = after;
            }
            hash ^= halves[3];
            for i in STEPS..PRIMES.len() {
                hash ^= i as u64;
            }
            for i in 0..4 {
                if hash >> i & 3 == 0 {
                    return i;
                }
            }
            hash
        }
    };
}
jumps!(
    #[kernel]
    unrolled
);
jumps!(
    #[cfg(not(target_arch = "nvptx64"))]
    rolled
);

#[kernel]
pub fn kick(u: &mut [f64; 2], at: Index<2>, seed: u64, step: u64) {
    let mut random = Random::new(seed, at, step);
    u[0] += f64::from(random.uniform::<f32>());
    u[1] += random.normal::<f64>();
}

#[kernel]
pub fn number(i: Position) -> f64 {
    i.get() as f64
}
