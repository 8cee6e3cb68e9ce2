//! PNG pictures: a slice of a field with its colour bar, and curves.

#[cfg(feature = "cli")]
mod convergence;
mod scale;

use std::path::Path;
use std::sync::Once;

use plotters::coord::Shift;
use plotters::coord::combinators::WithKeyPoints;
use plotters::coord::types::RangedCoordi64;
use plotters::prelude::*;
use plotters::style::register_font;

#[cfg(feature = "cli")]
pub(crate) use self::convergence::write_convergence;
use self::scale::{Axis, Scale};
use super::refusal;
use crate::backend::disk::atomic::write_whole;
use crate::backend::disk::unwritable;
use crate::error::Result;

/// The pixels along the longer side of a slice. More samples than this cannot be seen.
pub(crate) const MAX_SAMPLES: usize = 768;

/// Plotters keeps one table of fonts for a program, so ours has a name that no other will use.
const FONT: &str = "kernweave";
const LABEL: u32 = 17;
const TITLE: u32 = 22;
/// The room above and below a chart.
const TOP: u32 = 60;
const BOTTOM: u32 = 48;

const INK: RGBColor = RGBColor(40, 40, 48);
const GRID: RGBColor = RGBColor(226, 228, 234);
const CURVE: RGBColor = RGBColor(31, 104, 180);
const TARGET: RGBColor = RGBColor(214, 96, 50);
/// In neither colour map, so that a NaN or an infinity stands out.
const NOT_FINITE: RGBColor = RGBColor(255, 0, 255);

type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type Marked = WithKeyPoints<RangedCoordi64>;
type Chart<'a, 'b> = ChartContext<'a, BitMapBackend<'b>, Cartesian2d<Marked, Marked>>;
type Drawn<T = ()> = Result<T, Box<dyn std::error::Error>>;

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
        return Err(refusal(path, "an empty field has no picture"));
    }
    let mut scale = Scale::covering(values.iter().copied());
    let reach = scale.high.max(-scale.low);
    let is_diverging = scale.high.min(-scale.low) > 0.1 * reach;
    if is_diverging {
        scale = Scale { low: -reach, high: reach };
    }
    let shade = |at: f64| {
        let colorous::Color { r, g, b } = match is_diverging {
            true => colorous::RED_BLUE.eval_continuous(1.0 - at),
            false => colorous::VIRIDIS.eval_continuous(at),
        };
        RGBColor(r, g, b)
    };

    // Cells are square, unless the picture would become a sliver.
    let longer = shape[0].max(shape[1]) as f64;
    let [height, width] =
        shape.map(|len| (MAX_SAMPLES as f64 * (len as f64 / longer).max(0.3)).round() as u32);
    let indices = |len: u64, pixels: u32| {
        Axis::cells(0, len as i64 - 1, (pixels as usize / 70).max(4), |n| n.to_string())
    };
    let (x, y) = (indices(shape[1], width), indices(shape[0], height));
    let levels = scale.axis((height as usize / 45).max(7));
    let bar_left = y.room() + width + 28;
    let size = (bar_left + 24 + levels.room(), TOP + height + BOTTOM);
    write_png(path, size, &noting_gaps(title, values), y.room(), |page| {
        let (left, right) = page.split_horizontally(bar_left);
        let plane = chart(&left.margin(0, 0, 0, 28), &x, &y, None)?;
        paint(&plane, |x, y| {
            let value = values[(y * rows as f64) as usize * cols + (x * cols as f64) as usize];
            if value.is_finite() { shade(scale.fraction(value)) } else { NOT_FINITE }
        })?;
        let mut bar = ChartBuilder::on(&right)
            .margin_bottom(BOTTOM)
            .right_y_label_area_size(levels.room())
            .build_cartesian_2d((0..1_i64).with_key_points(Vec::new()), levels.coordinates())?;
        bar.configure_mesh()
            .disable_mesh()
            .axis_style(INK)
            .label_style(text(LABEL))
            .y_label_formatter(&|&at| format!("  {}", levels.label(at)))
            .draw()?;
        paint(&bar, |_, y| shade(y))
    })
}

/// Plots every `stride`-th value of a field with one axis against its index.
pub(crate) fn write_line(path: &Path, title: &str, values: &[f64], stride: u64) -> Result<()> {
    let scale = Scale::covering(values.iter().copied()).widened();
    let title = &noting_gaps(title, values);
    Plot { title, x_label: "index", values, stride, scale, y: scale.axis(9), target: None }
        .write(path)
}

/// A curve, which has gaps where values are not finite.
struct Plot<'a> {
    title: &'a str,
    x_label: &'a str,
    values: &'a [f64],
    stride: u64,
    /// Places the values on `y`.
    scale: Scale,
    y: Axis,
    target: Option<f64>,
}

impl Plot<'_> {
    fn write(self, path: &Path) -> Result<()> {
        let Self { title, x_label, values, stride, scale, y, target } = self;
        let last = (values.len().saturating_sub(1) as i64 * stride as i64).max(1);
        let x = Axis::new(0, last, 10, |n, _| n.to_string());
        let size = (y.room() + 840 + 48, TOP + 480 + BOTTOM + 24);
        write_png(path, size, title, y.room(), |page| {
            let chart = chart(&page.margin(0, 0, 0, 48), &x, &y, Some(x_label))?;
            let (left, top) = page.get_base_pixel();
            let pixel = |index: i64, value: f64| {
                let (x, y) = chart.backend_coord(&(index, scale.place(value)));
                (x - left, y - top)
            };
            if let Some(target) = target {
                let (x, y) = pixel(0, target);
                stroke(page, &[(x, y), pixel(last, target)], TARGET)?;
                page.draw_text("tolerance", &text(LABEL), (x + 10, y - 20))?;
            }
            let indices = (0..).step_by(stride as usize);
            let points = Vec::from_iter(indices.zip(values.iter().copied()));
            for stretch in points.split(|(_, value)| !value.is_finite()) {
                let pixels = Vec::from_iter(stretch.iter().map(|&(n, value)| pixel(n, value)));
                match pixels[..] {
                    [dot] => page.draw(&Circle::new(dot, 3, CURVE.filled()))?,
                    _ => stroke(page, &thinned(&pixels), CURVE)?,
                }
            }
            Ok(())
        })
    }
}

/// The same curve with at most two points, the highest and the lowest, in a column of pixels.
fn thinned(pixels: &[(i32, i32)]) -> Vec<(i32, i32)> {
    let mut kept = Vec::new();
    for column in pixels.chunk_by(|a, b| a.0 == b.0) {
        let height = |&n: &usize| column[n].1;
        let mut ends = [(0..column.len()).min_by_key(height), (0..column.len()).max_by_key(height)];
        ends.sort();
        kept.extend(ends.into_iter().flatten().map(|n| column[n]));
    }
    kept
}

/// A line two pixels wide, made of thin ones: plotters' wide lines grow spikes at sharp turns.
fn stroke(page: &Area, pixels: &[(i32, i32)], colour: RGBColor) -> Drawn {
    for (right, down) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let moved = Vec::from_iter(pixels.iter().map(|(x, y)| (x + right, y + down)));
        page.draw(&PathElement::new(moved, colour))?;
    }
    Ok(())
}

/// Draws the axes of a chart that fills `area`.
fn chart<'a, 'b: 'a>(
    area: &Area<'b>,
    x: &Axis,
    y: &Axis,
    x_label: Option<&str>,
) -> Drawn<Chart<'a, 'b>> {
    let mut chart = ChartBuilder::on(area)
        .x_label_area_size(BOTTOM + x_label.map_or(0, |_| 12))
        .margin_bottom(x_label.map_or(0, |_| 12))
        .y_label_area_size(y.room())
        .build_cartesian_2d(x.coordinates(), y.coordinates())?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .axis_style(INK)
        .label_style(text(LABEL))
        .x_desc(x_label.unwrap_or_default())
        .x_label_formatter(&|&at| x.label(at))
        .y_label_formatter(&|&at| y.label(at))
        .draw()?;
    Ok(chart)
}

/// Colours each pixel of a chart, given its place there as fractions from the bottom left.
fn paint(chart: &Chart, colour: impl Fn(f64, f64) -> RGBColor) -> Drawn {
    let area = chart.plotting_area().strip_coord_spec();
    let (width, height) = area.dim_in_pixel();
    let fraction = |pixel: u32, len: u32| (f64::from(pixel) + 0.5) / f64::from(len);
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        let colour = colour(fraction(x, width), fraction(height - 1 - y, height));
        area.draw_pixel((x as i32, y as i32), &colour)?;
    }
    Ok(())
}

/// Writes a white page with a title that starts at `indent`. `draw` gets the rest below that.
fn write_png(
    path: &Path,
    (width, height): (u32, u32),
    title: &str,
    indent: u32,
    draw: impl FnOnce(&Area) -> Drawn,
) -> Result<()> {
    let encode = || -> Drawn<Vec<u8>> {
        let mut pixels = vec![u8::MAX; 3 * (width * height) as usize];
        {
            let page = BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area();
            page.draw_text(title, &text(TITLE), (indent as i32, 24))?;
            draw(&page.margin(TOP, 0, 0, 0))?;
        }
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
        Ok(bytes)
    };
    write_whole(path, &encode().map_err(|error| unwritable(path, error))?)
}

/// In a font that is part of the program.
fn text(size: u32) -> TextStyle<'static> {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        let registered = register_font(FONT, FontStyle::Normal, dejavu::sans::regular());
        assert!(registered.is_ok(), "DejaVu Sans is a font");
    });
    (FONT, size).into_font().color(&INK)
}

fn noting_gaps(title: &str, values: &[f64]) -> String {
    match values.iter().filter(|value| !value.is_finite()).count() {
        0 => title.into(),
        count => format!("{title} ({count} not finite)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::samples::file;

    /// The pixels that have a colour, as (x, y).
    fn find(path: &Path, RGBColor(r, g, b): RGBColor) -> Vec<(u32, u32)> {
        let bytes = std::io::Cursor::new(std::fs::read(path).unwrap());
        let mut reader = png::Decoder::new(bytes).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        let width = reader.next_frame(&mut pixels).unwrap().width;
        let found = pixels.chunks(3).zip(0..).filter(|(pixel, _)| *pixel == [r, g, b]);
        found.map(|(_, n)| (n % width, n / width)).collect()
    }

    #[test]
    fn a_slice_has_its_first_row_at_the_bottom_and_shows_what_is_not_finite() {
        let path = file(".png", "");
        let slice = Slice { values: &[0.0, 0.5, 1.0, f64::NAN], samples: [2, 2], shape: [2, 2] };
        write_slice(&path, "u", &slice).unwrap();
        let (darkest, brightest) = (RGBColor(0x44, 0x01, 0x54), RGBColor(0xfd, 0xe7, 0x25));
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
    #[cfg(feature = "cli")]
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
