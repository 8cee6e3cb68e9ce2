//! Opens a checkpoint, reads regions of it and verifies their checksums.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Pod;
use zip::{CompressionMethod, ZipArchive};

use super::member::{Extent, MemberReader};
use super::tally::{Pieces, Tally, combined};
use super::{Array, MAX_SCALAR, VERSION, VERSION_NAME};
use crate::backend::disk::unreadable;
use crate::error::{Error, Result};
use crate::files::array::Region;
use crate::files::item::{Dtype, Item};
use crate::files::npy::{Fault, Header, tuple};

/// A checkpoint whose version and scalars have been checked.
pub(crate) struct Checkpoint {
    path: PathBuf,
    /// Held open, so that a newer checkpoint under the same name cannot mix with this one.
    file: Arc<File>,
    arrays: BTreeMap<String, (Extent, Header)>,
    /// The values of all members that are small enough to be scalars. Damage in one that has axes
    /// counts only when it is asked for.
    scalars: BTreeMap<String, (Header, Result<Vec<u8>>)>,
    texts: BTreeMap<String, String>,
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
            texts: BTreeMap::new(),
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
        checkpoint.arrays.clear();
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
        let has_axes = !header.shape.is_empty();
        if header.bytes <= MAX_SCALAR as u64 {
            let values = match self.verified(&name, member, &header, &stored) {
                Err(error) if !has_axes => return Err(error),
                values => values,
            };
            let text = values.as_ref().ok().and_then(|values| text_in(&header, values));
            self.texts.extend(text.map(|text| (name.clone(), text)));
            self.scalars.insert(name.clone(), (header.clone(), values));
        }
        if has_axes {
            self.arrays.insert(name, (stored, header));
        }
        Ok(())
    }

    /// All that follows a member's header.
    fn verified(
        &self,
        name: &str,
        mut member: MemberReader,
        header: &Header,
        stored: &Extent,
    ) -> Result<Vec<u8>> {
        let mut bytes = header.raw.clone();
        bytes.resize(stored.len as usize, 0);
        member.read_exact(&mut bytes[header.raw.len()..]).map_err(|why| self.damaged(name, why))?;
        self.compare(name, crc32fast::hash(&bytes), stored)?;
        Ok(bytes.split_off(header.raw.len()))
    }

    fn scalar(&self, name: &str) -> Result<(&Header, &[u8])> {
        let (header, values) = self.find("scalar", &self.scalars, name)?;
        Ok((header, values.as_ref().map_err(Error::clone)?))
    }

    /// A scalar of the shape of `T`, whose numbers are converted if they fit.
    pub(crate) fn number<T: Pod>(&self, name: &str) -> Result<T> {
        let (header, values) = self.scalar(name)?;
        let item = Item::of::<T>();
        let misfit = |found: String| {
            let needed = describe(&item.shape, item.dtype);
            let cause = format!("the scalar `{name}` is {found}, which does not fit into {needed}");
            unreadable(&self.path, cause)
        };
        if header.shape != item.shape || !header.dtype.converts_to(item.dtype) {
            return Err(misfit(describe(&header.shape, header.dtype)));
        }
        let fetch = |offset, bytes: &mut [u8]| {
            bytes.copy_from_slice(&values[offset as usize..][..bytes.len()]);
            Ok(())
        };
        let mut value = T::zeroed();
        let out = bytemuck::bytes_of_mut(&mut value);
        match header.read_items(&item, &Region::whole(&[]), out, fetch) {
            Ok(()) => Ok(value),
            Err(Fault::Source(error)) => Err(error),
            Err(Fault::Misfit(number, index)) if index.is_empty() => {
                Err(misfit(number.to_string()))
            }
            Err(Fault::Misfit(number, index)) => Err(misfit(format!("{number} at {index:?}"))),
        }
    }

    pub(super) fn integer(&self, name: &str) -> Result<i64> {
        match self.scalar(name)?.0.dtype.kind {
            b'i' | b'u' => self.number(name),
            _ => Err(unreadable(&self.path, format!("the scalar `{name}` is not an integer"))),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        self.scalar(name)?;
        let not_text = || unreadable(&self.path, format!("the scalar `{name}` is not text"));
        self.texts.get(name).map(String::as_str).ok_or_else(not_text)
    }

    /// Fails unless there is an array of this name with a `T` at each point of `grid`.
    pub(crate) fn check<T: Pod>(&self, name: &str, grid: &[u64]) -> Result<()> {
        let (_, Header { dtype, shape, .. }) = self.find("array", &self.arrays, name)?;
        let needed = Array::of::<T>(name, grid);
        if *dtype == needed.dtype && *shape == needed.shape {
            return Ok(());
        }
        let (found, needed) = (describe(shape, *dtype), describe(&needed.shape, needed.dtype));
        Err(unreadable(&self.path, format!("`{name}` is {found}, but this run needs {needed}")))
    }

    /// The bytes to read at a time. In Fortran order each piece is scattered over the whole array.
    pub(crate) fn good_piece(&self, name: &str) -> usize {
        if self.arrays[name].1.fortran_order { 128 << 20 } else { 4 << 20 }
    }

    /// Fills `out` with `region` of an array that has passed [`check`](Self::check). Between them,
    /// the processes must read each point of the array exactly once.
    pub(crate) fn read<T: Pod>(
        &mut self,
        name: &str,
        region: &Region,
        out: &mut [T],
    ) -> Result<()> {
        let (stored, header) = &self.arrays[name];
        let mut member = match self.latest.take() {
            Some((latest, member)) if latest == name => member,
            _ => MemberReader::new(&self.file, *stored),
        };
        let mut pieces = Pieces::default();
        let fetch = |offset, run: &mut [u8]| {
            let moved = member.move_to(header.raw.len() as u64 + offset);
            moved.and_then(|()| member.read_exact(run)).map_err(|why| self.damaged(name, why))?;
            pieces.add(offset, run);
            Ok(())
        };
        let read =
            header.read_items(&Item::of::<T>(), region, bytemuck::cast_slice_mut(out), fetch);
        read.map_err(|fault| match fault {
            Fault::Source(error) => error,
            Fault::Misfit(..) => unreachable!("the array has the type that is read"),
        })?;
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

/// Such as `f64` or `(5, 3) of u8`.
fn describe(shape: &[u64], dtype: Dtype) -> String {
    if shape.is_empty() { dtype.to_string() } else { format!("{} of {dtype}", tuple(shape)) }
}

fn text_in(header: &Header, values: &[u8]) -> Option<String> {
    if header.dtype.kind != b'U' || header.big_endian || !header.shape.is_empty() {
        return None;
    }
    let codes = values.as_chunks().0.iter().map(|&code| u32::from_le_bytes(code));
    let text: String = codes.map(char::from_u32).collect::<Option<_>>()?;
    Some(text.trim_end_matches('\0').into())
}
