//! Text, lines and filled boxes on a white page, with a font that is part of the program.

use std::path::Path;

use ab_glyph::{Font, FontRef, ScaleFont, point};
use tiny_skia::{
    Color, ColorU8, LineCap, LineJoin, Paint, PathBuilder, Pixmap, Rect, Stroke, Transform,
};

use crate::backend::disk::atomic::write_whole;
use crate::backend::disk::unwritable;
use crate::error::Result;

pub(super) type Rgb = [u8; 3];

pub(super) const INK: Rgb = [40, 40, 48];

/// A picture in the making. Coordinates are pixels from the top left corner.
pub(super) struct Canvas {
    pixels: Pixmap,
    font: FontRef<'static>,
}

impl Canvas {
    pub(super) fn new(width: f32, height: f32) -> Self {
        let mut pixels = Pixmap::new(width as u32, height as u32).expect("a size that is not 0");
        pixels.fill(Color::WHITE);
        Self { pixels, font: FontRef::try_from_slice(dejavu::sans::regular()).expect("a font") }
    }

    /// Colours each pixel of `area`, given its place there as fractions from the top left.
    pub(super) fn fill(&mut self, area: Rect, colour: impl Fn(f64, f64) -> Rgb) {
        let (left, top) = (area.left() as i32, area.top() as i32);
        let fraction = |pixel: i32, len: f32| (f64::from(pixel) + 0.5) / f64::from(len);
        for y in 0..area.height() as i32 {
            for x in 0..area.width() as i32 {
                let colour = colour(fraction(x, area.width()), fraction(y, area.height()));
                self.blend(left + x, top + y, colour, 1.0);
            }
        }
    }

    /// Joins the points with a smooth line. A single point becomes a dot.
    pub(super) fn line(&mut self, points: &[[f32; 2]], width: f32, [r, g, b]: Rgb) {
        let Some(&[x, y]) = points.first() else { return };
        let mut path = PathBuilder::new();
        path.move_to(x, y);
        points.iter().for_each(|&[x, y]| path.line_to(x, y));
        let mut paint = Paint::default();
        paint.set_color_rgba8(r, g, b, 255);
        let (line_cap, line_join) = (LineCap::Round, LineJoin::Round);
        let stroke = Stroke { width, line_cap, line_join, ..Stroke::default() };
        if let Some(path) = path.finish() {
            self.pixels.stroke_path(&path, &paint, &stroke, Transform::identity(), None);
        }
    }

    /// A line of one pixel along an axis, moved onto pixel centres so that it is sharp.
    pub(super) fn rule(&mut self, from: [f32; 2], to: [f32; 2], colour: Rgb) {
        self.line(&[from, to].map(|end| end.map(|at| at.floor() + 0.5)), 1.0, colour);
    }

    /// A thin line just outside `area`.
    pub(super) fn outline(&mut self, area: Rect) {
        let (l, t, r, b) = (area.left() - 1.0, area.top() - 1.0, area.right(), area.bottom());
        for corners in [[l, t], [r, t], [r, b], [l, b], [l, t]].windows(2) {
            self.rule(corners[0], corners[1], INK);
        }
    }

    /// Writes a line whose middle is at height `y`. The fraction `before` of it lies left of `x`.
    pub(super) fn text(&mut self, text: &str, size: f32, [x, y]: [f32; 2], before: f32) {
        let font = self.font.clone().into_scaled(size);
        let width: f32 = text.chars().map(|c| font.h_advance(font.glyph_id(c))).sum();
        let mut pen = point((x - before * width).round(), (y + 0.31 * size).round());
        for letter in text.chars() {
            let glyph = font.glyph_id(letter).with_scale_and_position(size, pen);
            pen.x += font.h_advance(glyph.id);
            if let Some(outline) = font.outline_glyph(glyph) {
                let corner = outline.px_bounds().min;
                outline.draw(|x, y, cover| {
                    self.blend(corner.x as i32 + x as i32, corner.y as i32 + y as i32, INK, cover);
                });
            }
        }
    }

    fn blend(&mut self, x: i32, y: i32, colour: Rgb, cover: f32) {
        let (width, height) = (self.pixels.width() as i32, self.pixels.height() as i32);
        if (0..width).contains(&x) && (0..height).contains(&y) {
            let pixel = &mut self.pixels.pixels_mut()[(y * width + x) as usize];
            let old = [pixel.red(), pixel.green(), pixel.blue()].map(f32::from);
            let mix = |c: usize| old[c] + cover.min(1.0) * (f32::from(colour[c]) - old[c]);
            let [r, g, b] = [0, 1, 2].map(|c| mix(c).round() as u8);
            *pixel = ColorU8::from_rgba(r, g, b, 255).premultiply();
        }
    }

    pub(super) fn save(self, path: &Path) -> Result<()> {
        write_whole(path, &self.pixels.encode_png().map_err(|error| unwritable(path, error))?)
    }
}
