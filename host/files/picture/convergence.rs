//! The plot of a solve's residuals.

use std::path::Path;

use super::Plot;
use super::scale::{Axis, Scale, round_numbers};
use crate::error::Result;

/// Plots one residual an iteration on a logarithmic scale, with a line at the tolerance.
pub(crate) fn write_convergence(
    path: &Path,
    title: &str,
    residuals: &[f64],
    tolerance: f64,
) -> Result<()> {
    let mut values: Vec<f64> = residuals.iter().map(|residual| residual.log10()).collect();
    let target = Some(tolerance.log10()).filter(|target| target.is_finite());
    let seen = Scale::covering(values.iter().copied().chain(target));
    let scale = Scale { low: seen.low.floor(), high: seen.high.ceil() }.widened();
    // A residual of exactly 0 is drawn on the lower edge.
    values
        .iter_mut()
        .filter(|value| **value == f64::NEG_INFINITY)
        .for_each(|value| *value = scale.low);
    let decades = round_numbers(scale.low.ceil() as i64, scale.high.floor() as i64, 13);
    let labels = decades.into_iter().map(|n| (scale.place(n as f64), power_of_ten(n))).collect();
    let y = Axis::marked(scale.place(scale.low), scale.place(scale.high), labels);
    Plot { title, x_label: "iteration", values: &values, stride: 1, scale, y, target }.write(path)
}

/// `10⁻⁸` for −8.
fn power_of_ten(exponent: i64) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let raised = |c: char| c.to_digit(10).map_or('⁻', |digit| DIGITS[digit as usize]);
    "10".chars().chain(exponent.to_string().chars().map(raised)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_exponent_is_raised() {
        assert_eq!(super::power_of_ten(-12), "10⁻¹²");
    }
}
