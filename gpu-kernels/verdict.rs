//! What a solve makes of each true residual: whether it is done, and if not, which cycle follows.
//!
//! Between cycles x is the best iterate so far, the *held* one. A cycle that starts from a worse
//! iterate finds the difference in its correction, so keeping the best takes no field.

use kernweave_device::{Float, Pod, Zeroable, helper, kernel};

use super::solvers::{Dip, Limits, Progress, code, power_of_two};

/// The cycles in a row that may bring no progress. A restart often needs one to recover.
const PATIENCE: u32 = 3;

/// What a cycle is for.
mod purpose {
    /// None has run yet.
    pub const NONE: u32 = 0;
    pub const ORDINARY: u32 = 1;
    /// Its one iteration is dropped. It serves to get the true residual of the held iterate.
    pub const VOID: u32 = 2;
    /// It repeats a cycle that failed, up to the iteration where that was at its best.
    pub const REPLAY: u32 = 3;
}

/// What the user asked for, and what the host knows of the system. Flags are 0 or 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Goal {
    pub rtol: f64,
    pub atol: f64,
    pub divergence: f64,
    pub max_iterations: u64,
    /// The norm of a field of ones.
    pub root_points: f64,
    /// The scaled residual may be this many times the tolerance.
    pub slack: f64,
    /// The rows have weights, so [`Rows`] is measured.
    pub has_weights: u32,
    /// A scaled cycle works on weighted rows.
    pub weighs_rows: u32,
    /// A scaled cycle differs from a plain one in more than its aim.
    pub changes_cycle: u32,
    /// The products are multiplied by [`Orders::whole`].
    pub scales_whole: u32,
    pub has_null_space: u32,
    /// A maps constants to 0, and the solver was not told.
    pub misses_null_space: u32,
}

/// A norm as a power of two and a factor, since their product may be out of range.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Norm {
    power: f64,
    factor: f64,
}

impl Norm {
    /// Given ‖v / scale‖².
    #[inline(always)]
    fn new<T: Float>(squares: &T, scale: &T) -> Self {
        Self { power: scale.to_f64(), factor: Float::sqrt(squares.to_f64()) }
    }

    #[inline(always)]
    fn over(self, other: Self) -> f64 {
        if self.factor == 0.0 {
            0.0
        } else {
            self.factor * (self.power / other.power / other.factor)
        }
    }

    /// This norm of b as the measure of residuals. If it is 0, the first residual takes its place.
    #[inline(always)]
    fn or(self, first: Self) -> Self {
        let first = Self { factor: if first.factor == 0.0 { 1.0 } else { first.factor }, ..first };
        if self.factor == 0.0 { first } else { self }
    }
}

/// A true residual r as the weights W see it. A row that is solved to the last bit counts as 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rows {
    weighted_b: Norm,
    weighted_r: Norm,
    /// With the weights of a scaled cycle.
    cycle_r: Norm,
    r: Norm,
    largest_weight: f64,
}

/// How good an iterate is, relative to b.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Figures {
    pub residual: f64,
    /// The residual with each row divided by its scale.
    pub scaled: f64,
    pub inconsistency: f64,
}

impl Figures {
    /// The plain residual decides until it meets the tolerance, and then the scaled one.
    #[inline(always)]
    fn beats(self, other: Self, tolerance: f64) -> bool {
        match other.residual <= tolerance {
            true => self.residual <= tolerance && self.scaled < other.scaled,
            false => self.residual < other.residual,
        }
    }

    #[inline(always)]
    fn meets(self, tolerance: f64, slack: f64) -> bool {
        self.residual <= tolerance && self.scaled <= slack * tolerance
    }
}

/// What a solve knows from its true residuals.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Standing {
    /// ‖b‖ and ‖W b‖.
    reference: Norm,
    weighted_reference: Norm,
    /// The scales of the last cycle's residual and of the next one's.
    pub scales: [f64; 2],
    /// Of the x that the solve returns if it ends here.
    pub figures: Figures,
    held: Figures,
    /// The residuals that count as the last progress.
    record: Figures,
    /// What the history shows for the last finite iterate.
    shown: f64,
    /// The cycle from the held iterate had this residual after so many iterations, and then lost it.
    lost: Progress,
    /// The iterations before the current cycle.
    pub iterations: u64,
    /// The true residuals so far.
    pub measured: u64,
    /// The cycles since the last progress.
    idle: u32,
    pub status: u32,
    /// Of the current cycle.
    purpose: u32,
    starts_at_held: u32,
    /// The plain residual has proved too weak a measure, so the cycles aim at the scaled one.
    pub is_scaled: u32,
    pub misses_null_space: u32,
}

/// What the passes over fields do up to the next true residual. Flags are 0 or 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Orders {
    /// The factors of the residual before the cycle, of each product in it, and of its correction.
    pub inverse: f64,
    pub whole: f64,
    pub step: f64,
    pub is_scaled: u32,
    pub weighs_rows: u32,
    /// x goes back to the held iterate.
    pub goes_back: u32,
    /// The correction starts with the way from there to the last iterate.
    pub carries: u32,
    pub is_void: u32,
    unused: u32,
}

/// Starts a solve, given ‖b / scale‖².
#[kernel]
pub fn begin_solve<T: Float>(squares: &T, scale: &T) -> (Standing, u64, u32) {
    (Standing { reference: Norm::new(squares, scale), ..Zeroable::zeroed() }, 0, 0)
}

/// Each norm is given as the squares of a scaled field, and that scale.
#[kernel]
pub fn gather_rows<T: Float>(
    weighted_b: &T,
    weighted_b_scale: &T,
    weighted_r: &T,
    weighted_r_scale: &T,
    cycle_r: &T,
    cycle_r_scale: &T,
    r: &T,
    r_scale: &T,
    largest_weight: &T,
) -> Rows {
    Rows {
        weighted_b: Norm::new(weighted_b, weighted_b_scale),
        weighted_r: Norm::new(weighted_r, weighted_r_scale),
        cycle_r: Norm::new(cycle_r, cycle_r_scale),
        r: Norm::new(r, r_scale),
        largest_weight: largest_weight.to_f64(),
    }
}

/// What is known at the end of a cycle.
#[derive(Clone, Copy)]
struct Outcome {
    now: Figures,
    is_finite: bool,
    /// Whether no row has more than its rounding left to solve.
    is_exhausted: bool,
    tolerance: f64,
    iterations: u64,
    reason: u32,
}

/// What follows a cycle: another for this purpose, or none.
#[derive(Clone, Copy)]
struct Decision {
    purpose: u32,
    goes_back: bool,
}

impl Standing {
    /// Notes whether the cycle has gained, and says whether it is futile to go on.
    #[inline(always)]
    fn is_stuck(&mut self, outcome: Outcome) -> bool {
        let Outcome { now, reason, .. } = outcome;
        // A cycle that ran its full length may gain little. One that was cut short must gain more.
        let share = if reason == 0 { 1.0 } else { 0.9 };
        self.idle += 1;
        if now.residual < share * self.record.residual {
            self.record.residual = now.residual;
            self.idle = 0;
        }
        if self.is_scaled != 0 && now.scaled < share * self.record.scaled {
            self.record.scaled = now.scaled;
            self.idle = 0;
        }
        self.idle >= PATIENCE || outcome.iterations == self.iterations
    }

    /// Why cycles like the last cannot go on, if so.
    #[inline(always)]
    fn failure(&mut self, goal: Goal, outcome: Outcome) -> Option<u32> {
        let has_run = self.purpose == purpose::ORDINARY;
        let is_stuck = has_run && self.is_stuck(outcome);
        match outcome.reason {
            _ if self.purpose == purpose::REPLAY => Some(self.status),
            _ if !outcome.is_finite => Some(code::NOT_FINITE),
            code::DIVERGED | code::STAGNATED | code::INDEFINITE | code::NOT_FINITE if has_run => {
                Some(outcome.reason)
            }
            _ if outcome.iterations >= goal.max_iterations => Some(code::MAX_ITERATIONS),
            code::BREAKDOWN if is_stuck => Some(code::BREAKDOWN),
            _ if is_stuck || self.is_scaled != 0 && outcome.is_exhausted => Some(code::STAGNATED),
            _ => None,
        }
    }

    #[inline(always)]
    fn start_scaled(&mut self, from: Figures) {
        self.is_scaled = 1;
        self.record = from;
        self.idle = 0;
        self.lost.iteration = 0;
    }

    /// Sets the status and the figures, and chooses what follows.
    #[inline(always)]
    fn decide(&mut self, goal: Goal, outcome: Outcome) -> Decision {
        let Outcome { now, is_finite, tolerance, .. } = outcome;
        let is_plain = self.is_scaled == 0;
        let is_first = self.purpose == purpose::NONE;
        let is_best = is_first
            || self.purpose == purpose::VOID
            || is_finite && now.beats(self.held, tolerance);
        let best = if is_best { now } else { self.held };
        let left = goal.max_iterations.saturating_sub(outcome.iterations);
        if is_first {
            self.record = now;
        }
        let failure = self.failure(goal, outcome);
        let is_solved = is_finite && now.meets(tolerance, if is_plain { goal.slack } else { 1.0 });
        let can_replay = self.purpose == purpose::ORDINARY
            && (1..left).contains(&self.lost.iteration)
            && self.lost.residual < 0.5 * best.residual;
        let can_scale = is_plain && goal.changes_cycle != 0 && left > 1;

        let (purpose, goes_back) = match failure {
            _ if is_solved => (purpose::NONE, false),
            _ if is_plain && is_finite && now.residual <= tolerance => {
                self.start_scaled(now);
                (if left > 0 { purpose::ORDINARY } else { purpose::NONE }, false)
            }
            None if self.purpose == purpose::VOID && self.lost.iteration > 0 => {
                (purpose::REPLAY, false)
            }
            None => (purpose::ORDINARY, !is_best),
            Some(code::MAX_ITERATIONS) => (purpose::NONE, false),
            Some(_) if is_first => (purpose::NONE, false),
            Some(_) if can_replay => (purpose::VOID, true),
            Some(_) if can_scale && best.scaled > goal.slack * tolerance => {
                self.start_scaled(best);
                (if is_best { purpose::ORDINARY } else { purpose::VOID }, !is_best)
            }
            Some(_) => (purpose::NONE, !is_best),
        };
        if !goes_back {
            self.held = now;
        }
        self.figures = self.held;
        self.status = failure.unwrap_or(self.status);
        if (is_finite || goes_back) && self.figures.meets(tolerance, goal.slack) {
            self.status = if purpose == purpose::NONE { code::CONVERGED } else { self.status };
        }
        Decision { purpose, goes_back }
    }

    /// The residual that the cycles are about.
    #[inline(always)]
    fn measure(&self, of: Figures) -> f64 {
        if self.is_scaled != 0 && of.scaled > of.residual { of.scaled } else { of.residual }
    }
}

/// The factor by which a scaled cycle must reduce its own residual.
#[helper]
fn scaled_aim<T: Float>(standing: &Standing, goal: Goal, rows: &Rows, outcome: Outcome) -> f64 {
    let Outcome { now, tolerance, .. } = outcome;
    let excess = match goal.weighs_rows != 0 {
        // Both residuals follow the cycle's only roughly, so one that gained nothing aims lower.
        true => now.scaled.max(10.0 * now.residual) * f64::from(1 << (6 * standing.idle)),
        // All of the residual may end up in the row that weighs most.
        false => now.residual.max(rows.r.over(standing.weighted_reference) * rows.largest_weight),
    };
    // Rounding leaves a part along the null space, which no iteration removes.
    let least = if goal.has_null_space != 0 { 1e3 * T::EPSILON.to_f64() } else { 0.0 };
    (tolerance / excess).max(least).min(0.5)
}

/// Whether squares of this size, times those of a small residual, are safely in range.
#[inline(always)]
pub fn is_moderate<T: Float>(size: f64) -> bool {
    let limit = Float::sqrt(Float::sqrt(T::MAX.to_f64()));
    size < limit && size * limit > 1.0
}

/// The power of two that brings an operator of this size near 1, or 1 if there is no need.
#[inline(always)]
fn tame<T: Float>(size: f64) -> f64 {
    let is_extreme = size > 0.0 && size.is_finite() && !is_moderate::<T>(size);
    if is_extreme { power_of_two(&T::of(size)).1.to_f64() } else { 1.0 }
}

/// Decides from the true residual, given as ‖r / scale‖², whether another cycle follows.
///
/// Returns the orders, the status, whether the solve ends with x as it is, and whether it ends once
/// x has gone back.
#[kernel]
pub fn judge<T: Float>(
    standing: &mut Standing,
    limits: &mut Limits,
    dip: &mut Dip,
    goal: Goal,
    squares: &T,
    scale: &T,
    rows: &Rows,
    size_of_a: &T,
    mean: &T,
    largest_x: &T,
    iterations: &u64,
    reason: &u32,
) -> (Orders, u32, u32, u32) {
    let r = Norm::new(squares, scale);
    let has_weights = goal.has_weights != 0;
    if standing.purpose == purpose::NONE {
        standing.reference = standing.reference.or(r);
        standing.weighted_reference = rows.weighted_b.or(rows.weighted_r);
        standing.misses_null_space = goal.misses_null_space;
    }
    let Norm { power, factor } = standing.reference;
    let residual = r.over(standing.reference);
    let now = Figures {
        residual,
        scaled: if has_weights {
            rows.weighted_r.over(standing.weighted_reference)
        } else {
            residual
        },
        inconsistency: mean.to_f64().abs() / power / factor * goal.root_points,
    };
    let outcome = Outcome {
        now,
        is_finite: r.factor.is_finite()
            && factor.is_finite()
            && largest_x.is_finite()
            && (!has_weights || rows.weighted_r.factor.is_finite()),
        is_exhausted: rows.r.factor == 0.0,
        tolerance: goal.rtol.max(goal.atol / power / factor),
        iterations: *iterations,
        reason: *reason,
    };
    if standing.purpose == purpose::ORDINARY && standing.starts_at_held != 0 {
        let is_lost = standing.is_scaled == 0 && dip.is_lost();
        standing.lost = Progress {
            iteration: if is_lost { dip.iteration - standing.iterations } else { 0 },
            residual: dip.squares.sqrt() * limits.unit,
        };
    }

    let Decision { purpose, goes_back } = standing.decide(goal, outcome);
    if outcome.is_finite || standing.measured == 0 {
        standing.shown = standing.measure(now);
        standing.iterations = *iterations;
    }
    standing.purpose = purpose;
    standing.starts_at_held = u32::from(!goes_back);
    standing.measured += 1;

    // The next cycle's residual, and the norm that it must reach.
    let is_scaled = standing.is_scaled != 0;
    let weighs_rows = is_scaled && goal.weighs_rows != 0;
    let (own, unit, aim) = if is_scaled {
        let own = if weighs_rows { rows.cycle_r } else { rows.r };
        let aim = own.factor * scaled_aim::<T>(standing, goal, rows, outcome);
        (own, standing.measure(now) / own.factor, aim)
    } else {
        let unit = r.power / power / factor;
        (r, unit, outcome.tolerance / unit)
    };
    standing.scales = [standing.scales[1], own.power];

    // A recurrence that has drifted once aims lower. None means anything below ε² of its start.
    let aim = aim * if *reason == code::SMALL { 0.5 } else { 1.0 };
    let start = own.factor * own.factor;
    let noise = T::EPSILON.to_f64() * T::EPSILON.to_f64();
    *limits = Limits {
        low: (aim * aim).max(start * noise * noise),
        high: start * goal.divergence * goal.divergence,
        // On a singular system, a method can wander far for all its iterations.
        rise: if goal.misses_null_space != 0 { 1e16 } else { f64::INFINITY },
        unit,
        max_iterations: match purpose {
            purpose::VOID => 0,
            purpose::REPLAY => *iterations + standing.lost.iteration,
            _ => goal.max_iterations,
        },
    };
    *dip = Dip { squares: start, peak: start, iteration: 0 };

    let whole = match goal.scales_whole != 0 && !weighs_rows {
        // The size that counts is that of the rows which hold the residual.
        true if has_weights => tame::<T>(rows.r.power / rows.weighted_r.power),
        true => tame::<T>(size_of_a.to_f64()),
        false => 1.0,
    };
    let is_over = purpose == purpose::NONE;
    let orders = Orders {
        inverse: 1.0 / own.power,
        whole,
        step: own.power * whole,
        is_scaled: is_scaled.into(),
        weighs_rows: weighs_rows.into(),
        goes_back: goes_back.into(),
        carries: u32::from(goes_back && purpose == purpose::ORDINARY),
        is_void: u32::from(purpose == purpose::VOID),
        unused: 0,
    };
    (orders, standing.status, u32::from(is_over && !goes_back), u32::from(is_over))
}

/// What an iteration needs of the orders: the factor of a product, its inverse, and a flag.
#[kernel]
pub fn unpack_orders<T: Float>(orders: &Orders) -> (T, T, u32) {
    (T::of(orders.whole), T::of(1.0 / orders.whole), orders.is_scaled)
}

#[kernel]
pub fn true_progress(standing: &Standing) -> Progress {
    Progress { iteration: standing.iterations, residual: standing.shown }
}
