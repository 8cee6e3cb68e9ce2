//! The header of a `.npy` file: a magic string, a length and a Python dictionary.

use std::io::Read;

use serde::Deserialize;
use serde_json::Value;

use crate::files::array::byte_len;
use crate::files::item::Dtype;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself refuses more than 10000 bytes.
const MAX_DICTIONARY: u64 = 1 << 16;

/// What precedes the values of a C-ordered array, padded to a multiple of 64 bytes.
pub(crate) fn head(dtype: Dtype, shape: &[u64]) -> Vec<u8> {
    let size = if dtype.kind == b'U' { dtype.size / 4 } else { dtype.size };
    let (kind, shape) = (dtype.kind as char, tuple(shape));
    let order = if dtype.size == 1 || kind == 'V' { '|' } else { '<' };
    let descr = format!("{order}{kind}{size}");
    let dict = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
    let width = (dict.len() + 11).next_multiple_of(64) - 11;
    let dict = format!("{dict:width$}\n");
    [MAGIC, &[1, 0], &(dict.len() as u16).to_le_bytes(), dict.as_bytes()].concat()
}

/// A shape as Python prints it.
pub(crate) fn tuple(shape: &[u64]) -> String {
    let lens: Vec<String> = shape.iter().map(u64::to_string).collect();
    format!("({}{})", lens.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// What a `.npy` file says about its values.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) big_endian: bool,
    pub(crate) fortran_order: bool,
    /// The header as it is stored; the values follow it.
    pub(crate) raw: Vec<u8>,
    /// The bytes of all values.
    pub(crate) bytes: u64,
}

#[derive(Deserialize)]
struct Dictionary {
    descr: Value,
    fortran_order: bool,
    shape: Vec<u64>,
}

impl Header {
    /// Reads the start of a file of `len` bytes, and checks that the values fill the rest.
    pub(crate) fn read(file: &mut impl Read, len: u64) -> Result<Self, String> {
        let mut raw = Vec::new();
        let mut next = |count: u64| {
            let start = raw.len();
            file.by_ref().take(count).read_to_end(&mut raw).map_err(|error| error.to_string())?;
            Ok::<_, String>(raw[start..].to_vec())
        };
        let width = match next(8)?.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, _]) => return Err(format!("version {major} of .npy is not supported")),
            _ => return Err("not a .npy file: write one array with `numpy.save`".into()),
        };
        let count = next(width)?.iter().rev().fold(0, |n, &byte| n << 8 | u64::from(byte));
        let text = next(count.min(MAX_DICTIONARY))?;
        let Dictionary { descr, fortran_order, shape } = parse_dictionary(&text)
            .filter(|_| text.len() as u64 == count)
            .ok_or("the .npy header is damaged or cut short")?;
        let (dtype, big_endian) = parse_descr(&descr).ok_or_else(|| {
            let advice = match descr {
                Value::Array(_) => "the members of a struct must be little-endian plain data",
                _ => "save real float64, float32 or integers",
            };
            format!("the element type {descr} is not supported; {advice}")
        })?;
        let bytes = byte_len(&shape, dtype.size).ok_or("the shape is too large for any file")?;
        let held = len.saturating_sub(raw.len() as u64);
        if held != bytes {
            let fault = if held < bytes { "is truncated" } else { "holds more than one array" };
            let shape = tuple(&shape);
            return Err(format!(
                "the file {fault}: {shape} of {dtype} takes {bytes} bytes, not {held}"
            ));
        }
        Ok(Self { dtype, shape, big_endian, fortran_order, raw, bytes })
    }
}

/// The dictionary differs from JSON only in spelling. Python 2 put an `L` after long integers.
fn parse_dictionary(text: &[u8]) -> Option<Dictionary> {
    let mut json: String = String::from_utf8_lossy(text).split_whitespace().collect();
    let spellings = [("'", "\""), ("(", "["), (")", "]"), ("True", "true"), ("False", "false")];
    for (python, same) in spellings.into_iter().chain([("L", ""), (",]", "]"), (",}", "}")]) {
        json = json.replace(python, same);
    }
    serde_json::from_str(&json).ok()
}

/// A plain or a structured type, and whether it is big-endian.
fn parse_descr(descr: &Value) -> Option<(Dtype, bool)> {
    match descr {
        Value::String(plain) => parse_type(plain),
        _ => {
            let size = struct_size(descr).filter(|&size| size > 0)?;
            Some((Dtype { kind: b'V', size: size as usize }, false))
        }
    }
}

/// The bytes of a list of members, each with a name, a type and perhaps a shape. NumPy lists
/// padding as a member too.
fn struct_size(members: &Value) -> Option<u32> {
    members.as_array()?.iter().try_fold(0_u32, |total, member| {
        let size = match member.get(1)? {
            Value::String(plain) => plain
                .strip_prefix(['<', '|'])?
                .strip_prefix(['b', 'i', 'u', 'f', 'c', 'S', 'V'])?
                .parse()
                .ok()?,
            nested => u64::from(struct_size(nested)?),
        };
        let shape = member.get(2).map_or(Ok(Vec::new()), Vec::<u64>::deserialize).ok()?;
        total.checked_add(shape.into_iter().try_fold(size, u64::checked_mul)?.try_into().ok()?)
    })
}

/// A type such as `<f8`, and whether it is big-endian.
fn parse_type(descr: &str) -> Option<(Dtype, bool)> {
    let plain = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let (kind, size) = plain.split_at_checked(1)?;
    let size = match (kind, size.parse::<u32>().ok()? as usize) {
        ("f", size @ (4 | 8)) | ("i" | "u", size @ (1 | 2 | 4 | 8)) | ("b", size @ 1) => size,
        ("V", size @ 1..) | ("S", size) => size,
        ("U", letters) => 4 * letters,
        _ => return None,
    };
    Some((Dtype { kind: kind.as_bytes()[0], size }, descr.starts_with('>') && kind != "V"))
}
