//! The scalar decisions of a method, and the few pointwise steps that are no plain expression.

use kernweave_device::{Float, Index, Max, Min, Pod, Sum, Zeroable, kernel};

/// Why a solve ends. All but the first also end a cycle, in which 0 means "go on".
pub mod code {
    pub const CONVERGED: u32 = 0;
    pub const MAX_ITERATIONS: u32 = 1;
    pub const BREAKDOWN: u32 = 2;
    pub const DIVERGED: u32 = 3;
    pub const STAGNATED: u32 = 4;
    pub const INDEFINITE: u32 = 5;
    pub const NOT_FINITE: u32 = 6;
    /// Of a cycle only: the method's own residual meets the tolerance.
    pub const SMALL: u32 = 7;
}

/// What ends a cycle, in squares of its scaled residual.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limits {
    pub low: f64,
    pub high: f64,
    /// The most that it may grow after a [`Dip`].
    pub rise: f64,
    /// What makes a scaled norm a relative residual.
    pub unit: f64,
    pub max_iterations: u64,
}

/// A low point of a cycle's squared residual, to which a solve that fails can return.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Dip {
    pub squares: f64,
    /// The highest point after it.
    pub peak: f64,
    /// It is 0 while there is none.
    pub iteration: u64,
}

impl Dip {
    #[inline(always)]
    fn follow(&mut self, squares: f64, iteration: u64) {
        // After a steep rise, a recurrence may have nothing to do with the true residual.
        let is_trusted = self.iteration == 0 || self.peak <= 1e8 * self.squares;
        if is_trusted && squares < 0.25 * self.squares {
            *self = Self { squares, peak: squares, iteration };
        } else if squares > self.peak || squares.is_nan() {
            self.peak = if squares.is_nan() { f64::INFINITY } else { squares };
        }
    }

    /// Whether the residual has been ten times as large since.
    #[inline(always)]
    pub fn is_lost(&self) -> bool {
        self.iteration > 0 && self.peak > 100.0 * self.squares
    }
}

/// An iteration and its relative residual.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    pub iteration: u64,
    pub residual: f64,
}

/// The power of two at or below `largest`, and its inverse. Scaling by them does not round.
#[kernel]
pub fn power_of_two<T: Float>(largest: &T) -> (T, T) {
    let (least, power) = (T::MIN_POSITIVE.to_f64(), largest.to_f64().to_bits() & 0x7ff << 52);
    let power = T::of(f64::from_bits(power).max(least).min(1.0 / least));
    (power, T::ONE / power)
}

/// Counts an iteration, and says why the cycle ends with it.
#[kernel]
pub fn classify<T: Float>(
    iterations: &mut u64,
    dip: &mut Dip,
    squares: &T,
    limits: &Limits,
) -> u32 {
    *iterations += 1;
    dip.follow(squares.to_f64(), *iterations);
    match squares.to_f64() {
        squares if squares <= limits.low => code::SMALL,
        squares if squares > limits.high => code::DIVERGED,
        squares if dip.iteration > 0 && squares > limits.rise * dip.squares => code::DIVERGED,
        squares if !squares.is_finite() => code::NOT_FINITE,
        _ if *iterations >= limits.max_iterations => code::MAX_ITERATIONS,
        _ => 0,
    }
}

/// `a / b`, or 0 and the reason why there is no such number.
#[kernel]
pub fn checked_quotient<T: Float>(a: &T, b: &T) -> (T, u32) {
    match *a / *b {
        _ if !a.is_finite() || !b.is_finite() => (T::ZERO, code::NOT_FINITE),
        quotient if quotient.is_finite() => (quotient, 0),
        _ => (T::ZERO, code::BREAKDOWN),
    }
}

/// CG's step ρ / pᵀAp, which keeps its sign if the system is definite. It is 0 on a failure.
#[kernel]
pub fn step_length<T: Float>(alpha: &mut T, rho: &T, curvature: &T) -> u32 {
    let (next, reason) = checked_quotient(rho, curvature);
    let turns = *alpha != T::ZERO && (*alpha < T::ZERO) != (next < T::ZERO);
    let is_indefinite = *curvature == T::ZERO || reason == 0 && next != T::ZERO && turns;
    *alpha = if is_indefinite { T::ZERO } else { next };
    if is_indefinite { code::INDEFINITE } else { reason }
}

#[kernel]
pub fn reason_if(condition: &u32, reason: u32) -> u32 {
    if *condition != 0 { reason } else { 0 }
}

#[kernel]
pub fn estimated_progress<T: Float>(iterations: &u64, squares: &T, limits: &Limits) -> Progress {
    Progress { iteration: *iterations, residual: squares.to_f64().sqrt() * limits.unit }
}

#[kernel]
pub fn note_progress(history: &mut [f64], progress: &Progress) {
    if let Some(entry) = history.get_mut(progress.iteration as usize) {
        *entry = progress.residual;
    }
}

/// The inverse of a diagonal entry, or 1 if it has none. Returns whether that is so, and the
/// magnitude of any other entry.
#[kernel]
pub fn invert_diagonal<T: Float>(entry: &mut T) -> (Sum<u64>, Min<T>, Max<T>) {
    let size = Float::abs(*entry);
    let is_zero = entry.is_finite() && !(T::ONE / *entry).is_finite();
    *entry = if is_zero { T::ONE } else { T::ONE / *entry };
    (Sum(is_zero.into()), Min(if is_zero { T::MAX } else { size }), Max(size))
}

/// The point's number in C order, unless its value is finite.
#[inline(always)]
fn unless_finite<T: Float>(value: &T, number: i64) -> Min<i64> {
    Min(if value.is_finite() { i64::MAX } else { number })
}

#[kernel]
pub fn first_not_finite_1<T: Float>(value: &T, Index([i]): Index<1>) -> Min<i64> {
    unless_finite(value, i)
}

#[kernel]
pub fn first_not_finite_2<T: Float>(value: &T, Index([i, j]): Index<2>, row: i64) -> Min<i64> {
    unless_finite(value, i * row + j)
}

#[kernel]
pub fn first_not_finite_3<T: Float>(value: &T, index: Index<3>, rows: i64, row: i64) -> Min<i64> {
    let [i, j, k] = index.0;
    unless_finite(value, (i * rows + j) * row + k)
}

#[kernel]
pub fn four_dots<T: Float>(w: &T, a: &T, b: &T, c: &T, d: &T) -> (Sum<T>, Sum<T>, Sum<T>, Sum<T>) {
    (Sum(*a * *w), Sum(*b * *w), Sum(*c * *w), Sum(*d * *w))
}

#[kernel]
pub fn subtract_four<T: Float>(w: &mut T, p: T, a: &T, q: T, b: &T, r: T, c: &T, s: T, d: &T) {
    *w = *w - p * *a - q * *b - r * *c - s * *d;
}

/// Takes column `j` into GMRES's least-squares problem by Givens rotations.
///
/// The column is the sum of `first` and `second`, above the root of `squares`. `triangle` holds R
/// column by column, `rotations` pairs of a cosine and a sine, and `g` the rotated right-hand side.
/// Returns the inverse of that root, the squared residual, and the reason if R would be singular.
#[kernel]
pub fn rotate_column<T: Float>(
    triangle: &mut [T],
    rotations: &mut [T],
    g: &mut [T],
    columns: &mut u32,
    first: &[T],
    second: &[T],
    squares: &T,
) -> (T, T, u32) {
    let (j, below) = (*columns as usize, Float::sqrt(*squares));
    let (start, mut entry, mut size) = (j * (j + 1) / 2, first[0] + second[0], T::ZERO);
    for i in 0..j {
        let (cos, sin, next) =
            (rotations[2 * i], rotations[2 * i + 1], first[i + 1] + second[i + 1]);
        triangle[start + i] = cos * entry + sin * next;
        size = size.max(Float::abs(triangle[start + i]));
        entry = cos * next - sin * entry;
    }
    let pivot = Float::sqrt(entry * entry + *squares);
    if !pivot.is_finite() {
        return (T::ZERO, T::ZERO, code::NOT_FINITE);
    }
    if pivot <= T::EPSILON * size {
        return (T::ZERO, T::ZERO, code::BREAKDOWN);
    }
    let (cos, sin) = (entry / pivot, below / pivot);
    (triangle[start + j], rotations[2 * j], rotations[2 * j + 1]) = (pivot, cos, sin);
    (g[j], g[j + 1]) = (cos * g[j], -sin * g[j]);
    *columns += 1;
    (if below > T::ZERO { T::ONE / below } else { T::ZERO }, g[j + 1] * g[j + 1], 0)
}

/// Overwrites `g` with the solution of R y = g in the first `columns`, and with zeros after them.
#[kernel]
pub fn back_substitute<T: Float>(g: &mut [T], triangle: &[T], columns: &u32) {
    for unused in g.iter_mut().skip(*columns as usize) {
        *unused = T::ZERO;
    }
    for j in (0..*columns as usize).rev() {
        let start = j * (j + 1) / 2;
        let y = g[j] / triangle[start + j];
        g[j] = y;
        for i in 0..j {
            g[i] -= triangle[start + i] * y;
        }
    }
}

/// `sum += factor · value`, where a factor of 0 also hides a value that is not finite.
#[kernel]
pub fn add_multiple<T: Float>(sum: &mut T, factor: T, value: &T) {
    *sum = if factor == T::ZERO { *sum } else { *sum + factor * *value };
}
