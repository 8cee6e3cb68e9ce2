//! The range of an axis, and round numbers to mark along it.

/// A range of finite numbers with `low < high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub(super) low: f64,
    pub(super) high: f64,
}

/// A mark on an axis: how far along it lies, from 0 to 1, and its label.
pub(super) type Tick = (f32, String);

impl Axis {
    /// The range of the finite values. If they are all but equal, a range round them.
    pub(super) fn covering(values: impl Iterator<Item = f64>) -> Self {
        let finite = values.filter(|value| value.is_finite());
        let ends = finite.fold(None, |ends, value| {
            let (low, high) = ends.unwrap_or((value, value));
            Some((value.min(low), value.max(high)))
        });
        let (low, high) = ends.unwrap_or_default();
        let size = low.abs().max(high.abs());
        if high - low > (1e-13 * size).max(1e-300) {
            return Self { low, high };
        }
        let margin = if size > 1e-290 { 0.1 * size } else { 1.0 };
        Self { low: (low - margin).max(f64::MIN), high: (high + margin).min(f64::MAX) }
    }

    /// The cells of `len` points, each centred on its index.
    pub(super) fn cells(len: u64) -> Self {
        Self { low: -0.5, high: len.max(1) as f64 - 0.5 }
    }

    /// With some room at both ends.
    pub(super) fn widened(self) -> Self {
        let margin = 0.08 * self.half();
        Self { low: (self.low - margin).max(f64::MIN), high: (self.high + margin).min(f64::MAX) }
    }

    /// Half the length, which unlike the length cannot overflow.
    fn half(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    pub(super) fn fraction(self, value: f64) -> f32 {
        ((value / 2.0 - self.low / 2.0) / self.half()) as f32
    }

    /// Ticks at whole numbers, about `most` of them or fewer.
    pub(super) fn whole_ticks(self, most: f32, label: impl Fn(i64) -> String) -> Vec<Tick> {
        let (values, _) = self.round_values(most, 1.0);
        values.into_iter().map(|at| (self.fraction(at), label(at.round() as i64))).collect()
    }

    /// Ticks with as many digits as it takes to tell them apart.
    pub(super) fn ticks(self, most: f32) -> Vec<Tick> {
        let (values, last_digit) = self.round_values(most, 0.0);
        let first_digit = self.low.abs().max(self.high.abs()).log10().floor() as i32;
        let label = |value: f64| match first_digit {
            _ if value == 0.0 => "0".into(),
            -3..=4 => format!("{value:.*}", (-last_digit).max(0) as usize),
            _ => {
                let own_digit = (value.abs().log10() + 1e-14).floor() as i32;
                format!("{value:.*e}", (own_digit - last_digit).max(0) as usize)
            }
        };
        values.into_iter().map(|at| (self.fraction(at), label(at).replace('-', "−"))).collect()
    }

    /// The multiples of 1, 2 or 5 times a power of ten that lie in the range, and that power.
    fn round_values(self, most: f32, least_step: f64) -> (Vec<f64>, i32) {
        let rough = (self.half() / f64::from(most.max(2.0)) * 2.0).max(least_step);
        let power = rough.log10().floor() as i32;
        let step = |(factor, power): (f64, i32)| factor * 10f64.powf(power.into());
        let finer = [1.0, 2.0, 5.0].map(|factor| (factor, power));
        let chosen = finer.into_iter().find(|&s| step(s) >= rough).unwrap_or((1.0, power + 1));
        let (step, power) = (step(chosen), chosen.1);
        let (first, last) = ((self.low / step - 1e-9).ceil(), (self.high / step + 1e-9).floor());
        ((first as i64..=last as i64).map(|n| n as f64 * step).collect(), power)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::seeded;

    fn labels(low: f64, high: f64) -> Vec<String> {
        Axis { low, high }.ticks(5.0).into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn labels_are_round_and_short() {
        assert_eq!(labels(-0.3, 0.61), ["−0.2", "0", "0.2", "0.4", "0.6"]);
        assert_eq!(labels(0.0, 1.9e-9), ["0", "5e−10", "1.0e−9", "1.5e−9"]);
        assert_eq!(labels(999.9995, 1000.0025), ["1000.000", "1000.001", "1000.002"]);
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn any_values_get_a_few_distinct_ticks_on_the_axis(a: u64, b: u64, shift in 0..64u32) {
            let values = [a, a ^ (b >> shift)].map(f64::from_bits);
            let ticks = Axis::covering(values.into_iter()).widened().ticks(8.0);
            prop_assert!((2..=10).contains(&ticks.len()), "{ticks:?}");
            prop_assert!(ticks.iter().all(|(at, _)| (-0.01..=1.01).contains(at)), "{ticks:?}");
            prop_assert!(ticks.windows(2).all(|pair| pair[0].1 != pair[1].1), "{ticks:?}");
        }
    }
}
