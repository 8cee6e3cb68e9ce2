//! PNG pictures: a slice of a field with its colour bar, and curves.

mod axis;
mod canvas;
#[cfg(feature = "cli")]
mod convergence;

use std::path::Path;

use tiny_skia::Rect;

use self::axis::{Axis, Tick};
use self::canvas::{Canvas, INK, Rgb};
#[cfg(feature = "cli")]
pub(crate) use self::convergence::write_convergence;
use crate::error::{Error, Result};

/// The pixels along the longer side of a slice. More samples than this cannot be seen.
pub(crate) const MAX_SAMPLES: usize = 768;

const LABEL: f32 = 17.0;
const TITLE: f32 = 22.0;
/// The room above and below the plot, and the height of the title's middle.
const TOP: f32 = 60.0;
const BOTTOM: f32 = 48.0;
const TITLE_AT: f32 = 30.0;

const GRID: Rgb = [226, 228, 234];
const CURVE: Rgb = [31, 104, 180];
const TARGET: Rgb = [214, 96, 50];
/// In neither colour map, so that a NaN or an infinity stands out.
const NOT_FINITE: Rgb = [255, 0, 255];

/// Evenly spaced samples of a plane of a field.
pub(crate) struct Slice<'a> {
    /// In C order.
    pub(crate) values: &'a [f64],
    /// The rows and columns of `values`.
    pub(crate) samples: [usize; 2],
    /// The rows and columns of the plane, which label the axes.
    pub(crate) shape: [u64; 2],
}

/// Draws a slice with its first row at the bottom, as VTK shows it. Values that reach well to both
/// sides of 0 get a diverging map centred there, and all others viridis.
pub(crate) fn write_slice(path: &Path, title: &str, slice: &Slice) -> Result<()> {
    let &Slice { values, samples: [rows, cols], shape } = slice;
    assert_eq!(values.len(), rows * cols, "one value a sample");
    if values.is_empty() {
        return Err(Error::Input(format!("{}: an empty field has no picture", path.display())));
    }
    let mut range = Axis::covering(values.iter().copied());
    let reach = range.high.max(-range.low);
    let diverging = range.high.min(-range.low) > 0.1 * reach;
    if diverging {
        range = Axis { low: -reach, high: reach };
    }
    let shade = |at: f64| match diverging {
        true => colorous::RED_BLUE.eval_continuous(1.0 - at).as_array(),
        false => colorous::VIRIDIS.eval_continuous(at).as_array(),
    };

    // Cells are square, unless the picture would become a sliver.
    let longer = shape[0].max(shape[1]) as f32;
    let [height, width] =
        shape.map(|len| (MAX_SAMPLES as f32 * (len as f32 / longer).max(0.3)).round());
    let index_ticks =
        |len, pixels: f32| Axis::cells(len).whole_ticks(pixels / 80.0, |n| n.to_string());
    let (x_ticks, y_ticks) = (index_ticks(shape[1], width), index_ticks(shape[0], height));
    let bar_ticks = range.ticks((height / 45.0).max(7.0));
    let plot = area(room_for(&y_ticks), width, height);
    let bar = area(plot.right() + 28.0, 24.0, height);
    let mut canvas = Canvas::new(bar.right() + room_for(&bar_ticks), TOP + height + BOTTOM);
    canvas.fill(plot, |x, y| {
        let value =
            values[(rows - 1 - (y * rows as f64) as usize) * cols + (x * cols as f64) as usize];
        if value.is_finite() { shade(range.fraction(value).into()) } else { NOT_FINITE }
    });
    canvas.fill(bar, |_, y| shade(1.0 - y));
    draw_axes(&mut canvas, plot, &noting_gaps(title, values), &x_ticks, &y_ticks);
    canvas.outline(bar);
    for (at, label) in &bar_ticks {
        let y = height_in(bar, *at);
        canvas.rule([bar.right(), y], [bar.right() + 5.0, y], INK);
        canvas.text(label, LABEL, [bar.right() + 10.0, y], 0.0);
    }
    canvas.save(path)
}

/// Plots every `stride`-th value of a field with one axis against its index.
pub(crate) fn write_line(path: &Path, title: &str, values: &[f64], stride: u64) -> Result<()> {
    let y = Axis::covering(values.iter().copied()).widened();
    let title = &noting_gaps(title, values);
    let plot =
        Plot { title, x_label: "index", values, stride, y, y_ticks: y.ticks(8.0), target: None };
    plot.draw().save(path)
}

/// A curve, which has gaps where values are not finite.
struct Plot<'a> {
    title: &'a str,
    x_label: &'a str,
    values: &'a [f64],
    stride: u64,
    y: Axis,
    y_ticks: Vec<Tick>,
    target: Option<f64>,
}

impl Plot<'_> {
    fn draw(self) -> Canvas {
        let last = self.values.len().saturating_sub(1) as f64 * self.stride as f64;
        let x = Axis { low: 0.0, high: last.max(1.0) };
        let x_ticks = x.whole_ticks(9.0, |n| n.to_string());
        let plot = area(room_for(&self.y_ticks), 840.0, 480.0);
        let mut canvas = Canvas::new(plot.right() + 48.0, plot.bottom() + BOTTOM + 24.0);
        let across = |y: f32| ([plot.left(), y], [plot.right(), y]);
        for (from, to) in self.y_ticks.iter().map(|(at, _)| across(height_in(plot, *at))) {
            canvas.rule(from, to, GRID);
        }
        for x in x_ticks.iter().map(|(at, _)| width_in(plot, *at)) {
            canvas.rule([x, plot.top()], [x, plot.bottom()], GRID);
        }
        if let Some(target) = self.target {
            let (from, to) = across(height_in(plot, self.y.fraction(target)));
            canvas.line(&[from, to], 1.5, TARGET);
            canvas.text("tolerance", LABEL, [from[0] + 10.0, from[1] - 12.0], 0.0);
        }
        draw_axes(&mut canvas, plot, self.title, &x_ticks, &self.y_ticks);
        canvas.text(self.x_label, LABEL, [width_in(plot, 0.5), plot.bottom() + BOTTOM], 0.5);
        let place = |(n, &value): (usize, &f64)| {
            let index = n as f64 * self.stride as f64;
            [width_in(plot, x.fraction(index)), height_in(plot, self.y.fraction(value))]
        };
        let points: Vec<[f32; 2]> = self.values.iter().enumerate().map(place).collect();
        for stretch in points.split(|[_, y]| !y.is_finite()) {
            canvas.line(&thinned(stretch), if stretch.len() == 1 { 6.0 } else { 2.2 }, CURVE);
        }
        canvas
    }
}

/// The same curve with at most two points, the highest and the lowest, in a column of pixels.
fn thinned(points: &[[f32; 2]]) -> Vec<[f32; 2]> {
    let mut kept = Vec::new();
    for column in points.chunk_by(|a, b| a[0].floor() == b[0].floor()) {
        let by_height = |a: &usize, b: &usize| column[*a][1].total_cmp(&column[*b][1]);
        let mut ends = [(0..column.len()).min_by(by_height), (0..column.len()).max_by(by_height)];
        ends.sort();
        kept.extend(ends.into_iter().flatten().map(|n| column[n]));
    }
    kept
}

fn draw_axes(canvas: &mut Canvas, plot: Rect, title: &str, x_ticks: &[Tick], y_ticks: &[Tick]) {
    canvas.text(title, TITLE, [plot.left(), TITLE_AT], 0.0);
    canvas.outline(plot);
    for (at, label) in x_ticks {
        let x = width_in(plot, *at);
        canvas.rule([x, plot.bottom()], [x, plot.bottom() + 5.0], INK);
        canvas.text(label, LABEL, [x, plot.bottom() + 20.0], 0.5);
    }
    for (at, label) in y_ticks {
        let y = height_in(plot, *at);
        canvas.rule([plot.left() - 6.0, y], [plot.left() - 1.0, y], INK);
        canvas.text(label, LABEL, [plot.left() - 11.0, y], 1.0);
    }
}

fn noting_gaps(title: &str, values: &[f64]) -> String {
    match values.iter().filter(|value| !value.is_finite()).count() {
        0 => title.into(),
        count => format!("{title} ({count} not finite)"),
    }
}

fn area(left: f32, width: f32, height: f32) -> Rect {
    Rect::from_xywh(left, TOP, width, height).expect("a positive size")
}

/// The width of the margin in which labels stand.
fn room_for(ticks: &[Tick]) -> f32 {
    let letters = ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0);
    32.0 + 10.0 * letters as f32
}

fn width_in(area: Rect, fraction: f32) -> f32 {
    area.left() + fraction * area.width()
}

fn height_in(area: Rect, fraction: f32) -> f32 {
    area.bottom() - fraction * area.height()
}

#[cfg(test)]
mod tests {
    use tiny_skia::Pixmap;

    use super::*;
    use crate::files::samples::file;

    /// The pixels that have `colour`, as (x, y).
    fn find(path: &Path, colour: Rgb) -> Vec<(u32, u32)> {
        let png = Pixmap::load_png(path).unwrap();
        let pixels = png.pixels().iter().zip(0..);
        let found =
            pixels.filter(|(pixel, _)| [pixel.red(), pixel.green(), pixel.blue()] == colour);
        found.map(|(_, n)| (n % png.width(), n / png.width())).collect()
    }

    #[test]
    fn a_slice_has_its_first_row_at_the_bottom_and_shows_what_is_not_finite() {
        let path = file(".png", "");
        let slice = Slice { values: &[0.0, 0.5, 1.0, f64::NAN], samples: [2, 2], shape: [2, 2] };
        write_slice(&path, "u", &slice).unwrap();
        let (darkest, brightest) = ([0x44, 0x01, 0x54], [0xfd, 0xe7, 0x25]);
        let [low, high, nan] = [darkest, brightest, NOT_FINITE].map(|colour| find(&path, colour));
        assert_eq!(nan.len(), 384 * 384);
        assert_eq!((nan[0].0 - high[0].0, low[0].1 - high[0].1), (384, 384));
    }

    #[test]
    fn any_values_and_shapes_give_a_picture() {
        let path = file(".png", "");
        for values in [[0.0, 0.0], [f64::MIN, f64::MAX], [5e-324, 0.0], [f64::INFINITY, -3.0]] {
            let slice = Slice { values: &values, samples: [1, 2], shape: [1, 1 << 40] };
            write_slice(&path, "u", &slice).unwrap();
            assert!(!find(&path, INK).is_empty());
            write_line(&path, "u", &values, 1 << 40).unwrap();
            assert!(!find(&path, CURVE).is_empty(), "{values:?}");
        }
    }

    #[test]
    fn geometric_convergence_is_a_straight_line() {
        let path = file(".png", "");
        let residuals: Vec<f64> = (0..5000).map(|n| 0.996f64.powi(n)).collect();
        write_convergence(&path, "r", &residuals, 1e-8).unwrap();
        let curve = find(&path, CURVE);
        let [a, b, c] = [0, curve.len() / 2, curve.len() - 1].map(|n| curve[n]);
        assert!(c.0 > a.0 + 800 && c.1 > a.1 + 400);
        assert!((a.0 + c.0).abs_diff(2 * b.0) < 30 && (a.1 + c.1).abs_diff(2 * b.1) < 20);
    }
}
