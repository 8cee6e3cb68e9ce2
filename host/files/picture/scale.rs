//! Ranges of floats as ranges of integers, on which plotters can mark an axis.
//!
//! Its own float axes fail on ranges that are tiny, huge or narrow, and a field may have any of those.

use plotters::coord::combinators::{BindKeyPoints, WithKeyPoints};
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordi64;

/// Whole numbers, some of which have a mark and a label.
pub(super) struct Axis {
    low: i64,
    high: i64,
    labels: Vec<(i64, String)>,
}

impl Axis {
    /// With about `most` marks at round numbers, which `label` gets with the distance between them.
    pub fn new(low: i64, high: i64, most: usize, label: impl Fn(i64, i64) -> String) -> Self {
        let marks = round_numbers(low, high, most);
        let gap = if let [first, second, ..] = marks[..] { second - first } else { 1 };
        Self::marked(low, high, marks.into_iter().map(|at| (at, label(at, gap))).collect())
    }

    /// Over the cells that are centred on the whole numbers from `first` to `last`, in halves.
    pub fn cells(first: i64, last: i64, most: usize, label: impl Fn(i64) -> String) -> Self {
        let marks = round_numbers(first, last, most).into_iter();
        Self::marked(2 * first - 1, 2 * last + 1, marks.map(|n| (2 * n, label(n))).collect())
    }

    pub fn marked(low: i64, high: i64, labels: Vec<(i64, String)>) -> Self {
        Self { low, high, labels }
    }

    pub fn coordinates(&self) -> WithKeyPoints<RangedCoordi64> {
        (self.low..self.high).with_key_points(self.labels.iter().map(|&(at, _)| at).collect())
    }

    pub fn label(&self, at: i64) -> String {
        let found = self.labels.iter().find(|(mark, _)| *mark == at);
        found.map(|(_, label)| label.clone()).unwrap_or_default()
    }

    /// The pixels of a margin in which the labels can stand.
    pub fn room(&self) -> u32 {
        let letters = self.labels.iter().map(|(_, label)| label.chars().count()).max();
        32 + 10 * letters.unwrap_or(0) as u32
    }
}

pub(super) fn round_numbers(low: i64, high: i64, most: usize) -> Vec<i64> {
    let mut numbers = RangedCoordi64::from(low..high).key_points(most);
    numbers.retain(|number| (low..=high).contains(number));
    numbers
}

/// A range of finite numbers with `low < high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scale {
    pub low: f64,
    pub high: f64,
}

impl Scale {
    /// The range of the finite values. If they are all but equal, a range round them.
    pub fn covering(values: impl Iterator<Item = f64>) -> Self {
        let finite = values.filter(|value| value.is_finite()).map(|value| (value, value));
        let (low, high) = finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let size = low.abs().max(high.abs());
        if high - low > (1e-12 * size).max(1e-300) {
            return Self { low, high };
        }
        Self { low, high }.with_margin(if size > 1e-290 { 0.1 * size } else { 1.0 })
    }

    /// With some room at both ends.
    pub fn widened(self) -> Self {
        self.with_margin(0.08 * self.half())
    }

    fn with_margin(self, margin: f64) -> Self {
        Self { low: (self.low - margin).max(f64::MIN), high: (self.high + margin).min(f64::MAX) }
    }

    /// Half the length, which unlike the length cannot overflow.
    fn half(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    pub fn fraction(self, value: f64) -> f64 {
        (value / 2.0 - self.low / 2.0) / self.half()
    }

    /// The power of ten that is the unit of the [`axis`](Self::axis): well below a pixel.
    fn unit(self) -> i32 {
        self.half().log10().floor() as i32 - 4
    }

    /// Where a finite value lies on the [`axis`](Self::axis).
    pub fn place(self, value: f64) -> i64 {
        (value / 10f64.powf(self.unit().into())).round() as i64
    }

    /// Its labels have as many digits as it takes to tell them apart.
    pub fn axis(self, most: usize) -> Axis {
        let unit = self.unit();
        let first_digit = self.low.abs().max(self.high.abs()).log10().floor() as i32;
        Axis::new(self.place(self.low), self.place(self.high), most, |at, gap| {
            let last_digit = gap.ilog10();
            let label = match first_digit {
                _ if at == 0 => "0".into(),
                -3..=4 => {
                    let decimals = (-unit - last_digit as i32).max(0) as usize;
                    format!("{:.decimals$}", at as f64 * 10f64.powi(unit))
                }
                _ => {
                    let own_digit = at.abs().ilog10();
                    let decimals = (own_digit - last_digit) as usize;
                    let mantissa = at as f64 / 10f64.powi(own_digit as i32);
                    format!("{mantissa:.decimals$}e{}", own_digit as i32 + unit)
                }
            };
            label.replace('-', "−")
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::seeded;

    fn labels(scale: Scale, most: usize) -> Vec<String> {
        scale.axis(most).labels.into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn labels_are_round_and_short() {
        let labels = |low, high| labels(Scale { low, high }, 6);
        assert_eq!(labels(-0.3, 0.61), ["−0.2", "0", "0.2", "0.4", "0.6"]);
        assert_eq!(labels(0.0, 1.9e-9), ["0", "5e−10", "1.0e−9", "1.5e−9"]);
        assert_eq!(labels(999.9995, 1000.0035), ["1000.000", "1000.001", "1000.002", "1000.003"]);
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn any_values_get_a_few_distinct_labels(a: u64, b: u64, shift in 0..64u32) {
            let values = [a, a ^ (b >> shift)].map(f64::from_bits);
            let labels = labels(Scale::covering(values.into_iter()).widened(), 8);
            prop_assert!((2..=10).contains(&labels.len()), "{labels:?}");
            prop_assert!(labels.windows(2).all(|pair| pair[0] != pair[1]), "{labels:?}");
        }
    }
}
