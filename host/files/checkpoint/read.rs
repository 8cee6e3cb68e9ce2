//! Opens a checkpoint, reads regions of it and verifies their checksums.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::{CompressionMethod, ZipArchive};

use super::member::{Extent, MemberReader};
use super::tally::{Pieces, Tally, combined};
use super::{VERSION, VERSION_NAME, Value};
use crate::backend::disk::unreadable;
use crate::error::{Error, Result};
use crate::files::array::{Element, Region};
use crate::files::npy::{Header, tuple};

/// A checkpoint whose version and scalars have been checked.
pub(crate) struct Checkpoint {
    path: PathBuf,
    /// Held open, so that a newer checkpoint under the same name cannot mix with this one.
    file: Arc<File>,
    arrays: BTreeMap<String, (Extent, Header)>,
    scalars: BTreeMap<String, Value>,
    /// The array that was read last, so that the next region need not inflate it from its start.
    latest: Option<(String, MemberReader)>,
    tally: Tally,
}

impl Checkpoint {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let mut members = members(&file).map_err(|error| {
            unreadable(
                path,
                format!("not a checkpoint, or one that is damaged or cut short ({error})"),
            )
        })?;
        let mut checkpoint = Self {
            path: path.into(),
            file: Arc::new(file),
            arrays: BTreeMap::new(),
            scalars: BTreeMap::new(),
            latest: None,
            tally: Tally::default(),
        };
        // The version comes first: a later format may hold members that this one cannot read.
        let Some(version) = members.remove(VERSION_NAME) else {
            return Err(unreadable(path, format!("not a checkpoint: it has no `{VERSION_NAME}`")));
        };
        checkpoint.take_in(VERSION_NAME.into(), version)?;
        let version = checkpoint.integer(VERSION_NAME)?;
        if version != VERSION {
            let cause = format!(
                "the checkpoint has format version {version}, and this kernweave reads version {VERSION}"
            );
            return Err(unreadable(path, cause));
        }
        checkpoint.scalars.clear();
        members.into_iter().try_for_each(|(name, stored)| checkpoint.take_in(name, stored))?;
        Ok(checkpoint)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn take_in(&mut self, name: String, stored: Extent) -> Result<()> {
        let mut member = MemberReader::new(&self.file, stored);
        let header =
            Header::read(&mut member, stored.len).map_err(|why| self.damaged(&name, why))?;
        if !header.shape.is_empty() {
            self.arrays.insert(name, (stored, header));
            return Ok(());
        }
        let mut bytes = header.raw.clone();
        member.read_to_end(&mut bytes).map_err(|why| self.damaged(&name, why))?;
        self.compare(&name, crc32fast::hash(&bytes), &stored)?;
        let value = decoded(&header, &bytes[header.raw.len()..]).ok_or_else(|| {
            unreadable(&self.path, format!("the scalar `{name}` is not float64, int64 or text"))
        })?;
        self.scalars.insert(name, value);
        Ok(())
    }

    fn scalar(&self, name: &str) -> Result<&Value> {
        self.find("scalar", &self.scalars, name)
    }

    pub(crate) fn number<T: Element>(&self, name: &str) -> Result<T> {
        let (number, found) = match self.scalar(name)? {
            Value::Float(value) => (T::from_float(*value), format!("{value:e}")),
            Value::Integer(value) => (T::from_integer((*value).into()), value.to_string()),
            Value::Text(_) => (None, "text".into()),
        };
        let cause = format!("the scalar `{name}` is {found}, which does not fit into {}", T::DTYPE);
        number.ok_or_else(|| unreadable(&self.path, cause))
    }

    pub(super) fn integer(&self, name: &str) -> Result<i64> {
        match self.scalar(name)? {
            Value::Integer(value) => Ok(*value),
            _ => Err(unreadable(&self.path, format!("the scalar `{name}` is not an integer"))),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        match self.scalar(name)? {
            Value::Text(value) => Ok(value),
            _ => Err(unreadable(&self.path, format!("the scalar `{name}` is not text"))),
        }
    }

    /// Fails unless there is an array of this name, type and shape.
    pub(crate) fn check<T: Element>(&self, name: &str, needed: &[u64]) -> Result<()> {
        let (_, Header { dtype, shape, .. }) = self.find("array", &self.arrays, name)?;
        if *dtype == T::DTYPE && shape == needed {
            return Ok(());
        }
        let (found, needed) = (tuple(shape), tuple(needed));
        let cause =
            format!("`{name}` is {found} of {dtype}, but this run needs {needed} of {}", T::DTYPE);
        Err(unreadable(&self.path, cause))
    }

    /// The bytes to read at a time. In Fortran order each piece is scattered over the whole array.
    pub(crate) fn good_piece(&self, name: &str) -> usize {
        if self.arrays[name].1.fortran_order { 128 << 20 } else { 4 << 20 }
    }

    /// Fills `out` with `region` of an array that has passed [`check`](Self::check). Between them,
    /// the processes must read each point of the array exactly once.
    pub(crate) fn read<T: Element>(
        &mut self,
        name: &str,
        region: &Region,
        out: &mut [T],
    ) -> Result<()> {
        let Header { ref shape, fortran_order, .. } = self.arrays[name].1;
        region.assert_fits(shape, out.len());
        if !fortran_order {
            return self.read_as_stored(name, *region, out);
        }
        let mut stored = out.to_vec();
        self.read_as_stored(name, region.transposed(), &mut stored)?;
        let [planes, rows, cols] = region.extent.map(|len| len as usize);
        for (n, value) in stored.into_iter().enumerate() {
            out[(n % planes * rows + n / planes % rows) * cols + n / planes / rows] = value;
        }
        Ok(())
    }

    fn read_as_stored<T: Element>(
        &mut self,
        name: &str,
        region: Region,
        out: &mut [T],
    ) -> Result<()> {
        let (stored, header) = &self.arrays[name];
        let mut member = match self.latest.take() {
            Some((latest, member)) if latest == name => member,
            _ => MemberReader::new(&self.file, *stored),
        };
        let size = size_of::<T>();
        let mut unfilled: &mut [u8] = bytemuck::cast_slice_mut(out);
        let mut pieces = Pieces::default();
        for (first, len) in region.runs(usize::MAX) {
            let run = unfilled.split_off_mut(..len * size).expect("one value a point");
            let offset = first * size as u64;
            let moved = member.move_to(header.raw.len() as u64 + offset);
            moved.and_then(|()| member.read_exact(run)).map_err(|why| self.damaged(name, why))?;
            pieces.add(offset, run);
            if header.big_endian {
                run.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
        }
        self.tally.add(name, header.bytes, pieces);
        self.latest = Some((name.into(), member));
        Ok(())
    }

    /// What this process has read since the last call.
    pub(crate) fn tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    /// Checks each array of which anything was read, given the tallies of all processes.
    pub(crate) fn verify(&self, tallies: &[Tally]) -> Result<()> {
        for (name, (stored, header)) in &self.arrays {
            if tallies.iter().any(|tally| tally.has(name)) {
                let crc = combined(tallies, name, &header.raw, header.bytes);
                self.compare(name, crc.map_err(|cause| unreadable(&self.path, cause))?, stored)?;
            }
        }
        Ok(())
    }

    fn find<'a, T>(&self, kind: &str, among: &'a BTreeMap<String, T>, name: &str) -> Result<&'a T> {
        among.get(name).ok_or_else(|| {
            let known = Vec::from_iter(among.keys());
            unreadable(&self.path, format!("the checkpoint has no {kind} `{name}`, only {known:?}"))
        })
    }

    fn compare(&self, name: &str, crc: u32, stored: &Extent) -> Result<()> {
        if crc == stored.crc { Ok(()) } else { Err(self.damaged(name, "the checksum is wrong")) }
    }

    fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        unreadable(&self.path, format!("the checkpoint is damaged in `{name}`: {cause}"))
    }
}

/// The members of the archive, by their names without `.npy`.
fn members(file: &File) -> Result<BTreeMap<String, Extent>, Box<dyn std::error::Error>> {
    let file_len = file.metadata()?.len();
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    let mut members = BTreeMap::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index)?;
        let (name, len, crc) = (member.name()?, member.size(), member.crc32());
        let is_deflated = member.compression() == CompressionMethod::DEFLATE;
        if !is_deflated && member.compression() != CompressionMethod::STORE {
            return Err(format!("{name:?} is compressed as NumPy never does").into());
        }
        let held = if is_deflated { member.compressed_size() } else { len };
        let start = member.data_start().filter(|start| start.saturating_add(held) <= file_len);
        let start = start.ok_or_else(|| format!("{name:?} reaches past the end"))?;
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        members.insert(name.into(), Extent { start, len, crc, is_deflated });
    }
    Ok(members)
}

fn decoded(header: &Header, bytes: &[u8]) -> Option<Value> {
    match header.dtype.kind {
        _ if header.big_endian => None,
        b'f' => Some(Value::Float(f64::from_le_bytes(bytes.try_into().ok()?))),
        b'i' => Some(Value::Integer(i64::from_le_bytes(bytes.try_into().ok()?))),
        b'U' => {
            let codes = bytes.as_chunks().0.iter().map(|&code| u32::from_le_bytes(code));
            let text: String = codes.map(char::from_u32).collect::<Option<_>>()?;
            Some(Value::Text(text.trim_end_matches('\0').into()))
        }
        _ => None,
    }
}
