//! Lays out a checkpoint, and seals it with the checksums.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use super::archive::{Member, directory};
use super::tally::{Tally, combined};
use super::{Array, MAX_SCALAR, VERSION, VERSION_NAME, Value};
use crate::backend::disk::unwritable;
use crate::error::{Error, Result};
use crate::files::array::byte_len;
use crate::files::item::Dtype;
use crate::files::npy;

/// The most bytes in a name or in a text.
const MAX_TEXT: usize = 4096;

/// Where each part of a checkpoint lies.
pub(crate) struct Outline {
    members: Vec<Member>,
    /// The start of each member: all of a scalar, and the `.npy` header of an array.
    heads: Vec<Vec<u8>>,
    /// The name of each array, and the bytes of its values.
    arrays: Vec<(String, Range<u64>)>,
    /// Where the last member ends.
    end: u64,
}

impl Outline {
    pub(crate) fn new(path: &Path, arrays: &[Array], scalars: &[(String, Value)]) -> Result<Self> {
        let refuse = |cause: String| Error::Input(format!("{}: {cause}", path.display()));
        let mut this = Self { members: Vec::new(), heads: Vec::new(), arrays: Vec::new(), end: 0 };
        let mut names = HashSet::new();
        let mut admit = |name: &str| {
            let odd = name.contains(|c: char| c.is_control() || c == '/' || c == '\\');
            if odd || !(1..=MAX_TEXT).contains(&name.len()) {
                Err(refuse(format!("{name:?} cannot be a name in a checkpoint")))
            } else if !names.insert(name.to_owned()) {
                Err(refuse(format!("the name `{name}` is used twice")))
            } else {
                Ok(())
            }
        };
        let too_large = |name: &str| refuse(format!("`{name}` is too large"));
        for (name, value) in [(VERSION_NAME.into(), Value::Integer(VERSION))].iter().chain(scalars)
        {
            admit(name)?;
            match value {
                Value::Text(text) if text.len() > MAX_TEXT => return Err(too_large(name)),
                Value::Item(_, bytes) if bytes.len() > MAX_SCALAR => return Err(too_large(name)),
                _ => this.add(name, encoded(value), 0),
            }
        }
        for Array { name, dtype, shape } in arrays {
            assert!(!shape.is_empty(), "`{name}` has axes");
            admit(name)?;
            let bytes = byte_len(shape, dtype.size).filter(|bytes| this.end + bytes < 1 << 62);
            let bytes = bytes.ok_or_else(|| too_large(name))?;
            this.add(name, npy::head(*dtype, shape), bytes);
            this.arrays.push((name.clone(), this.end - bytes..this.end));
        }
        Ok(this)
    }

    fn add(&mut self, name: &str, head: Vec<u8>, bytes: u64) {
        let len = head.len() as u64 + bytes;
        let member = Member { name: format!("{name}.npy"), offset: self.end, len, crc: 0 };
        self.end += member.local_header().len() as u64 + len;
        self.members.push(member);
        self.heads.push(head);
    }

    /// Of the whole file.
    pub(crate) fn len(&self) -> u64 {
        self.end + directory(&self.members, self.end).len() as u64
    }

    /// The name of each array, and where its values go.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        self.arrays.iter().map(|(name, bytes)| (&**name, bytes.clone()))
    }

    /// All other bytes, in ascending order.
    pub(crate) fn headers(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = [0].into_iter().chain(self.arrays().map(|(_, bytes)| bytes.end));
        let ends = self.arrays().map(|(_, bytes)| bytes.start).chain([self.len()]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    /// Those bytes with their offsets, given the tallies of all writers in any order.
    pub(crate) fn seal(self, path: &Path, tallies: &[Tally]) -> Result<Vec<(u64, Vec<u8>)>> {
        let Self { mut members, heads, end, .. } = self;
        let mut headers = Vec::new();
        for (member, head) in members.iter_mut().zip(heads) {
            let name = member.name.strip_suffix(".npy").expect("the name of a member");
            let crc = combined(tallies, name, &head, member.len - head.len() as u64);
            member.crc = crc.map_err(|cause| unwritable(path, cause))?;
            headers.push((member.offset, [member.local_header(), head].concat()));
        }
        headers.push((end, directory(&members, end)));
        Ok(headers)
    }
}

/// A scalar as a whole `.npy` file.
fn encoded(value: &Value) -> Vec<u8> {
    let (kind, bytes): (u8, Vec<u8>) = match value {
        Value::Item(item, bytes) => {
            return [&npy::head(item.dtype, &item.shape), &bytes[..]].concat();
        }
        Value::Float(value) => (b'f', value.to_le_bytes().into()),
        Value::Integer(value) => (b'i', value.to_le_bytes().into()),
        // NumPy has no text of length 0, and drops trailing NULs.
        Value::Text(text) if text.is_empty() => (b'U', vec![0; 4]),
        Value::Text(text) => {
            (b'U', text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect())
        }
    };
    [npy::head(Dtype { kind, size: bytes.len() }, &[]), bytes].concat()
}
