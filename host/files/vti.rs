//! The XML round the raw values of a VTK image, and the order of its axes.
//!
//! VTK's x varies fastest in a file, so it is a grid's last axis. Whatever else goes by axis is
//! reversed with it: the origin, the spacing, and the components of vectors and tensors.

use std::collections::HashSet;

use quick_xml::escape::escape;

use super::array::{byte_len, padded};
use super::frame::Frame;
use super::item::Item;

/// Where the points of a grid lie. Each list has a number for each of the grid's axes.
pub(super) struct Geometry<'a> {
    pub shape: &'a [u64],
    pub origin: &'a [f64],
    pub spacing: &'a [f64],
}

/// The axis of a grid of `dims` axes that is VTK's x, y and z. Those that it lacks stay in place.
fn grid_axes(dims: usize) -> [usize; 3] {
    [0, 1, 2].map(|axis| if axis < dims { dims - 1 - axis } else { axis })
}

/// A field's array in an image.
pub(super) struct PointArray {
    name: String,
    item: Item,
    /// For each of VTK's components, which of the item's it is, or `None` if it is always 0.
    sources: Vec<Option<usize>>,
    /// What ParaView takes it for, if anything.
    role: Option<&'static str>,
}

impl PointArray {
    pub fn new(name: &str, item: Item, dims: usize) -> Self {
        let axes = |len: u64| grid_axes(dims).map(|axis| (axis < len as usize).then_some(axis));
        let (role, sources) = match item.shape[..] {
            [] => (Some("Scalars"), vec![Some(0)]),
            [len @ (2 | 3)] => (Some("Vectors"), axes(len).into()),
            [rows @ (2 | 3), cols] if rows == cols => {
                let row = |i: Option<usize>| axes(cols).map(|j| Some(i? * cols as usize + j?));
                (Some("Tensors"), axes(rows).map(row).concat())
            }
            _ => (None, (0..item.components()).map(Some).collect()),
        };
        // XML has no way to write most control characters.
        Self { name: name.replace(is_unwritable, " "), item, sources, role }
    }

    /// The bytes of a point in the file.
    pub fn width(&self) -> usize {
        self.sources.len() * self.item.dtype.size
    }

    /// Whether the file has the bytes that the field has.
    pub fn is_verbatim(&self) -> bool {
        self.sources.iter().copied().eq((0..self.item.components()).map(Some))
    }

    /// The file's bytes for those of some points of the field.
    pub fn arranged(&self, bytes: &[u8]) -> Vec<u8> {
        let size = self.item.dtype.size;
        let points = bytes.chunks_exact(self.item.size());
        let mut arranged = vec![0; points.len() * self.width()];
        for (point, out) in points.zip(arranged.chunks_exact_mut(self.width())) {
            for (source, out) in self.sources.iter().zip(out.chunks_exact_mut(size)) {
                if let Some(source) = source {
                    out.copy_from_slice(&point[source * size..][..size]);
                }
            }
        }
        arranged
    }

    fn tag(&self, offset: u64) -> Result<String, String> {
        let Self { name, item, sources, .. } = self;
        let kind = match item.dtype.kind {
            b'f' => "Float",
            b'i' => "Int",
            b'u' => "UInt",
            _ => {
                let advice = "save it as .npy, or copy its members into fields of numbers";
                return Err(format!("`{name}` holds {}, which VTK cannot; {advice}", item.dtype));
            }
        };
        let bits = 8 * item.dtype.size;
        let mut tag = format!(r#"<DataArray type="{kind}{bits}" Name="{}""#, escape(name));
        if !item.shape.is_empty() {
            tag += &format!(r#" NumberOfComponents="{}""#, sources.len());
            // ParaView's menus then show each component under the index that the program uses.
            for (n, source) in sources.iter().enumerate() {
                let label = source.map_or_else(
                    || format!("zero{n}"),
                    |source| {
                        Vec::from_iter(item.index(source).iter().map(u64::to_string)).join("_")
                    },
                );
                tag += &format!(r#" ComponentName{n}="{label}""#);
            }
        }
        Ok(tag + &format!(r#" format="appended" offset="{offset}"/>"#))
    }
}

/// The shortest text that reads back to the same bits.
pub(super) fn shortest(number: f64) -> String {
    format!("{number:?}").trim_end_matches(".0").into()
}

/// Whether a character cannot stand in an attribute as it is.
pub(super) fn is_unwritable(c: char) -> bool {
    c.is_control() || c == '\u{fffe}' || c == '\u{ffff}'
}

impl Geometry<'_> {
    fn check(&self) -> Result<(), String> {
        let Self { shape, origin, spacing } = *self;
        if shape.iter().any(|len| !(1..=i32::MAX as u64).contains(len)) {
            Err(format!("a .vti file has 1 to 2^31 - 1 points an axis, not {shape:?}"))
        } else if origin.len() != shape.len() || !origin.iter().all(|x| x.is_finite()) {
            Err(format!(
                "the origin needs a finite number for each axis of {shape:?}, not {origin:?}"
            ))
        } else if spacing.len() != shape.len() || !spacing.iter().all(|&h| h > 0.0 && h.is_finite())
        {
            Err(format!(
                "the spacing needs a finite number above 0 for each axis of {shape:?}, not {spacing:?}"
            ))
        } else {
            Ok(())
        }
    }

    /// A number for each of VTK's axes.
    fn triple(numbers: &[f64], otherwise: f64) -> String {
        let along = |axis: usize| shortest(*numbers.get(axis).unwrap_or(&otherwise));
        grid_axes(numbers.len()).map(along).join(" ")
    }
}

/// The frame of an image with at least one array. The first of each role is the active one.
pub(super) fn frame(geometry: &Geometry, arrays: &[PointArray]) -> Result<Frame, String> {
    geometry.check()?;
    let mut names = HashSet::new();
    let mut roles = HashSet::new();
    let mut active = String::new();
    let mut tags = String::new();
    let mut heads = Vec::new();
    let mut offset = 0;
    for array in arrays {
        if array.name.is_empty() {
            return Err("a field needs a name".into());
        } else if !names.insert(&array.name) {
            return Err(format!("the name `{}` is used twice", array.name));
        }
        if let Some(role) = array.role.filter(|&role| roles.insert(role)) {
            active += &format!(r#" {role}="{}""#, escape(&array.name));
        }
        tags += &format!("        {}\n", array.tag(offset)?);
        let bytes =
            byte_len(geometry.shape, array.width()).filter(|bytes| offset + bytes < 1 << 62);
        let bytes = bytes.ok_or("the image is too large")?;
        heads.push(bytes.to_le_bytes().to_vec());
        offset += size_of_val(&bytes) as u64 + bytes;
    }
    let [z, y, x] = padded(geometry.shape, 1).map(|len| len - 1);
    let origin = Geometry::triple(geometry.origin, 0.0);
    let spacing = Geometry::triple(geometry.spacing, 1.0);
    let xml = format!(
        r#"<?xml version="1.0"?>
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">
  <ImageData WholeExtent="0 {x} 0 {y} 0 {z}" Origin="{origin}" Spacing="{spacing}">
    <Piece Extent="0 {x} 0 {y} 0 {z}">
      <PointData{active}>
{tags}      </PointData>
    </Piece>
  </ImageData>
  <AppendedData encoding="raw">
   _"#
    );
    heads[0].splice(..0, xml.into_bytes());
    Ok(Frame { heads, tail: b"\n  </AppendedData>\n</VTKFile>\n".into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_that_vtk_cannot_index_is_refused() {
        let geometry = Geometry { shape: &[1 << 31], origin: &[0.0], spacing: &[1.0] };
        let arrays = [PointArray::new("u", Item::of::<f64>(), 1)];
        assert!(frame(&geometry, &arrays).err().unwrap().contains("points an axis"));
    }
}
