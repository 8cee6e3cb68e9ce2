//! The arrays of VTK's XML files, whose raw values follow the XML.

use std::collections::HashSet;

use quick_xml::escape::escape;

use super::array::byte_len;
use super::frame::Frame;
use super::item::Item;

/// The axis of a grid of `dims` axes that is VTK's x, y and z. Those that it lacks stay in place.
pub(super) fn grid_axes(dims: usize) -> [usize; 3] {
    [0, 1, 2].map(|axis| if axis < dims { dims - 1 - axis } else { axis })
}

/// A field's array in a file.
pub(super) struct Array {
    name: String,
    item: Item,
    /// For each of VTK's components, which of the item's it is, or `None` if it is always 0.
    sources: Vec<Option<usize>>,
    /// What ParaView takes it for, if anything.
    role: Option<&'static str>,
}

impl Array {
    /// Vectors follow the axes of a grid of `dims` axes. With none they keep their order.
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

/// Whether a character cannot stand in an attribute as it is.
pub(super) fn is_unwritable(c: char) -> bool {
    c.is_control() || c == '\u{fffe}' || c == '\u{ffff}'
}

/// The arrays of a file so far.
#[derive(Default)]
pub(super) struct Appended {
    heads: Vec<Vec<u8>>,
    offset: u64,
}

impl Appended {
    /// Adds an array with a value at each point of a `shape`, and returns its line.
    pub fn tag(&mut self, array: &Array, shape: &[u64]) -> Result<String, String> {
        let line = format!("        {}\n", array.tag(self.offset)?);
        let bytes = byte_len(shape, array.width()).filter(|bytes| self.offset + bytes < 1 << 62);
        let bytes = bytes.ok_or("the image is too large")?;
        self.heads.push(bytes.to_le_bytes().to_vec());
        self.offset += size_of_val(&bytes) as u64 + bytes;
        Ok(line)
    }

    /// Adds named arrays, and returns their element. The first of each role is the active one.
    pub fn data(
        &mut self,
        element: &str,
        arrays: &[Array],
        shape: &[u64],
    ) -> Result<String, String> {
        let mut names = HashSet::new();
        let mut roles = HashSet::new();
        let mut active = String::new();
        let mut tags = String::new();
        for array in arrays {
            if array.name.is_empty() {
                return Err("a field needs a name".into());
            } else if !names.insert(&array.name) {
                return Err(format!("the name `{}` is used twice", array.name));
            }
            if let Some(role) = array.role.filter(|&role| roles.insert(role)) {
                active += &format!(r#" {role}="{}""#, escape(&array.name));
            }
            tags += &self.tag(array, shape)?;
        }
        Ok(format!("      <{element}{active}>\n{tags}      </{element}>\n"))
    }

    /// The frame of a file of this kind with at least one array, whose element is `body`.
    pub fn frame(mut self, kind: &str, body: &str) -> Frame {
        let xml = format!(
            r#"<?xml version="1.0"?>
<VTKFile type="{kind}" version="1.0" byte_order="LittleEndian" header_type="UInt64">
{body}  <AppendedData encoding="raw">
   _"#
        );
        self.heads[0].splice(..0, xml.into_bytes());
        Frame { heads: self.heads, tail: b"\n  </AppendedData>\n</VTKFile>\n".into() }
    }
}
