//! The XML round the raw values of a VTK image.

use super::array::{Dtype, padded};

/// What follows the values.
pub(super) const TAIL: &[u8] = b"\n  </AppendedData>\n</VTKFile>\n";

/// What precedes `bytes` of values. VTK's x runs fastest, so it is the last axis of `shape`.
pub(super) fn head(name: &str, dtype: Dtype, shape: &[u64], bytes: u64) -> Result<Vec<u8>, String> {
    if shape.iter().any(|len| !(1..=i32::MAX as u64).contains(len)) {
        return Err(format!("a .vti file has 1 to 2^31 - 1 points an axis, not {shape:?}"));
    }
    let [z, y, x] = padded(shape, 1).map(|len| len - 1);
    let kind = match dtype.kind {
        b'f' => "Float",
        b'i' => "Int",
        _ => "UInt",
    };
    let bits = 8 * dtype.size;
    // XML has no way to write most control characters.
    let name = name.replace(|c: char| c.is_control() || c == '\u{fffe}' || c == '\u{ffff}', " ");
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    let name = entities.iter().fold(name, |name, (sign, entity)| name.replace(sign, entity));
    let name = if name.is_empty() { "values" } else { &name };
    let xml = format!(
        r#"<?xml version="1.0"?>
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">
  <ImageData WholeExtent="0 {x} 0 {y} 0 {z}" Origin="0 0 0" Spacing="1 1 1">
    <Piece Extent="0 {x} 0 {y} 0 {z}">
      <PointData Scalars="{name}">
        <DataArray type="{kind}{bits}" Name="{name}" format="appended" offset="0"/>
      </PointData>
    </Piece>
  </ImageData>
  <AppendedData encoding="raw">
   _"#
    );
    Ok([xml.as_bytes(), &bytes.to_le_bytes()].concat())
}
