//! `Random` gives the documented numbers, and they pass simple statistical tests.

use std::collections::HashSet;
use std::f64::consts::{SQRT_2, TAU};

use kernweave_device::{Float, Index, Random};

const SAMPLES: i64 = 100_000;

/// The three lines for `philox4x32 10` in `tests/kat_vectors` of D. E. Shaw Research's Random123.
#[test]
fn philox_gives_the_known_answers_of_random123() {
    assert_eq!(Random::philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(Random::philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    assert_eq!(
        Random::philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
    );
}

/// The values are from a second implementation, in Python's integers and NumPy's floats. Restarts
/// rely on them, so they must not be updated to suit a change.
#[test]
fn the_mapping_is_the_documented_one() {
    fn draws(mut random: Random) -> (u64, f64, f32, f64, f32) {
        (random.bits(), random.uniform(), random.uniform(), random.normal(), random.normal())
    }
    assert_eq!(
        draws(Random::new(0x0, Index([0]), 0x0)),
        (0x304f235c8076cb62, 0.05174041959910192, 0.056771755, -0.1429272174103771, 0.34554318)
    );
    assert_eq!(
        draws(Random::new(0x1, Index([-1099511627779]), 0x2)),
        (0x809984333f5d814e, 0.6828906855522585, 0.6154315, 0.5749143149193339, -1.9154434)
    );
    assert_eq!(
        draws(Random::new(0x123456789abcdef, Index([-1, 34359738375]), 0x10000000001)),
        (0x54ac49b0cf9ffe0a, 0.4345109864554888, 0.9361557, 0.60321301966428, 0.5143743)
    );
    assert_eq!(
        draws(Random::new(0xffffffffffffffff, Index([5, -2, 1000]), 0xffffffffffffffff)),
        (0x39af0e5a6291a021, 0.8017965877556036, 0.352808, 0.7091173175018393, -0.61426383)
    );

    let mut checksum = 0u64;
    for i in 0..4096 {
        let random = Random::new(7, Index([i]), 3);
        let doubles = random.clone().normal_pair().map(f64::to_bits);
        let singles = random.clone().normal_pair().map(|z: f32| z.to_bits().into());
        checksum = doubles.into_iter().chain(singles).fold(checksum, u64::wrapping_add);
    }
    assert_eq!(checksum, 0x8bb075abeb12ec5a);
}

#[test]
fn normal_numbers_are_those_of_the_systems_logarithm_sine_and_cosine() {
    let [k0, k1, m0, m1] = Random::philox([0, 0, 1, 0], [9, 0]);
    for i in 0..SAMPLES {
        let block = Random::philox([i as u32 ^ m0, m1, 0, 0], [k0, k1]);
        let [w0, w1, w2, w3] = block.map(f64::from);
        let word = 0.5f64.powi(32);
        let radius = (-2.0 * ((w0 + (w1 + 0.5) * word) * word).ln()).sqrt();
        let (sin, cos) = (TAU * (w2 + w3 * word) * word).sin_cos();

        let random = Random::new(9, Index([i]), 0);
        let doubles = random.clone().normal_pair::<f64>();
        let singles = random.clone().normal_pair::<f32>().map(f64::from);
        for (axis, expected) in [radius * cos, radius * sin].into_iter().enumerate() {
            assert!((doubles[axis] - expected).abs() < 1.5e-15 * radius, "at {i}");
            // Rounding the logarithm's argument moves a small radius by ε / radius.
            assert!((singles[axis] - expected).abs() < 3e-7 * (radius + 1.0 / radius), "at {i}");
        }
    }
}

fn sample(draw: impl Fn(i64) -> f64) -> Vec<f64> {
    (0..SAMPLES).map(draw).collect()
}

/// Allows 4.5 standard errors, which chance exceeds once in 150,000 times.
#[track_caller]
fn assert_mean(values: impl Iterator<Item = f64>, mean: f64, variance: f64, what: &str) {
    let found = values.sum::<f64>() / SAMPLES as f64;
    let errors = (found - mean) / (variance / SAMPLES as f64).sqrt();
    assert!(errors.abs() < 4.5, "{what}: {found} is {errors} standard errors from {mean}");
}

/// The test of Kolmogorov and Smirnov, at a level of 2 exp(-2 × 2.2²) ≈ 10⁻⁴.
#[track_caller]
fn assert_distribution(mut values: Vec<f64>, cumulative: impl Fn(f64) -> f64) {
    values.sort_by(f64::total_cmp);
    let n = values.len() as f64;
    for (rank, &x) in values.iter().enumerate() {
        let distance = (cumulative(x) - (rank as f64 + 0.5) / n).abs() + 0.5 / n;
        assert!(distance * n.sqrt() < 2.2, "the distribution is off by {distance} at {x}");
    }
}

#[test]
fn uniform_numbers_are_uniform_to_their_last_bit() {
    fn check<T: Float>(digits: i32) {
        let values = sample(|i| Random::new(1, Index([i]), 0).uniform::<T>().to_f64());
        assert!(values.iter().all(|x| (0.0..1.0).contains(x)));
        assert_mean(values.iter().copied(), 0.5, 1.0 / 12.0, "mean");
        assert_mean(values.iter().map(|x| x * x), 1.0 / 3.0, 4.0 / 45.0, "square");
        assert_mean(values.iter().map(|x| x * 2f64.powi(digits) % 2.0), 0.5, 0.25, "last bit");
        assert_distribution(values, |x| x);
    }
    check::<f32>(24);
    check::<f64>(53);
}

#[test]
fn normal_numbers_have_the_normal_moments_and_distribution() {
    fn check<T: Float>(member: usize) {
        let at = |i| Index([i % 300 - 2, i / 300 - 2]);
        let values = sample(|i| Random::new(2, at(i), 5).normal_pair::<T>()[member].to_f64());
        for (power, mean, variance) in [(1, 0., 1.), (2, 1., 2.), (3, 0., 15.), (4, 3., 96.)] {
            assert_mean(values.iter().map(|z| z.powi(power)), mean, variance, "moment");
        }
        assert_distribution(values, |z| 0.5 * libm::erfc(-z / SQRT_2));
    }
    for member in 0..2 {
        check::<f32>(member);
        check::<f64>(member);
    }
}

#[test]
fn neighbouring_positions_steps_seeds_and_draws_are_uncorrelated() {
    let check = |what: &str, pair: &dyn Fn(i64) -> [f64; 2]| {
        let pairs: Vec<_> = (0..SAMPLES).map(pair).collect();
        assert_mean(pairs.iter().map(|[x, y]| x * y), 0.0, 1.0, what);
        assert_mean(pairs.iter().map(|[x, y]| (x * x - 1.0) * (y * y - 1.0)), 0.0, 4.0, what);
    };
    let z = |seed: i64, at, step: i64| Random::new(seed as u64, Index(at), step as u64).normal();
    check("first axis", &|n| [z(3, [n, 0, 0], 0), z(3, [n - 1, 0, 0], 0)]);
    check("second axis", &|n| [z(3, [0, n, 0], 0), z(3, [0, n - 1, 0], 0)]);
    check("third axis", &|n| [z(3, [0, 0, n], 0), z(3, [0, 0, n - 1], 0)]);
    check("steps", &|n| [z(3, [0; 3], n), z(3, [0; 3], n + 1)]);
    check("seeds", &|n| [z(n, [0; 3], 0), z(n + 1, [0; 3], 0)]);
    check("seed for step", &|n| [z(4, [n, 0, 0], 3), z(3, [n, 0, 0], 4)]);
    check("a pair", &|n| Random::new(3, Index([n]), 0).normal_pair());
    check("draws", &|n| {
        let mut random = Random::new(3, Index([n]), 0);
        [random.normal(), random.normal()]
    });
}

#[test]
fn no_two_seeds_positions_steps_or_draws_give_the_same_bits() {
    let mut seen = HashSet::new();
    let mut check = |mut random: Random| assert!((0..3).all(|_| seen.insert(random.bits())));
    let counts = [0, 1, 2, 1 << 32, 1 << 63, u64::MAX];
    let near = [-2, -1, 0, 1, 2, i32::MAX.into(), i32::MIN.into()];
    let far = [&near[..], &[1 << 32, -1 << 32, 1 << 46, -1 << 47]].concat();
    for (seed, step) in counts.into_iter().flat_map(|seed| counts.map(|step| (seed, step))) {
        for &i in far.iter().chain(&[1 << 48, i64::MIN]) {
            check(Random::new(seed, Index([i]), step));
        }
        for at in far.iter().flat_map(|&i| far.iter().map(move |&j| [i, j])) {
            check(Random::new(seed, Index(at), step));
        }
        for (i, j) in near.into_iter().flat_map(|i| near.map(|j| (i, j))) {
            near.into_iter().for_each(|k| check(Random::new(seed, Index([i, j, k]), step)));
        }
    }
}
