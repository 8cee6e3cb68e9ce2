//! How a job reads a file: under the deadline, and only if all ranks see the same bytes.
//!
//! A parser gets its bytes from [`open`], and the code that calls it goes through [`read`]:
//!
//! ```ignore
//! let market = input::read(comm, call, path, || Market::open(path))?;
//! let rows = input::read(comm, call, path, || pool.install(|| LocalRows::read(&market, own)))?;
//! ```
//!
//! Each rank may read what it likes of a regular file, since the file is compared and not the reads.
//! A pipe cannot be read twice, so it is compared by the call that takes it to its end.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::backend::comm::{Call, Comm, lock, note_progress};
use crate::backend::disk::claim::require_not_appended_to;
use crate::backend::disk::unreadable;
use crate::error::Result;

/// This much of a file is compared even where all ranks seem to have the very same one.
const START: u64 = 1 << 20;

/// The pipes that have been read to their end and not yet compared.
static DRAINED: Mutex<BTreeMap<PathBuf, Content>> = Mutex::new(BTreeMap::new());
/// The latest file that was hashed whole, since a matrix is read in several calls.
static HASHED: Mutex<Option<(Stamp, Content)>> = Mutex::new(None);

/// Runs `parse`, which reads `path` on this rank and makes no collective call. All ranks call it
/// together, and all get the same error: that of any rank, or that their copies differ.
pub(crate) fn read<R>(
    comm: &Comm,
    call: Call,
    path: &Path,
    parse: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let parse = || require_not_appended_to(path).and_then(|()| parse());
    if comm.size() == 1 {
        return comm.on_file(call, "reading", path, parse);
    }
    let (parsed, stamp) = comm.on_file(call, "reading", path, || {
        let stamp = Stamp::of(path);
        let parsed = parse()?;
        let stamp = stamp.map_err(|error| unreadable(path, error))?;
        let is_unchanged =
            |stamp: &Stamp| fs::metadata(path).is_ok_and(|now| Version::of(&now) == stamp.version);
        if !stamp.as_ref().is_none_or(is_unchanged) {
            return Err(unreadable(path, "the file changed while it was being read"));
        }
        Ok((parsed, stamp))
    })?;
    require_one_content(comm, call, path, stamp).map(|()| parsed)
}

/// The same for a file that only rank 0 needs, which alone gets a value.
#[cfg(feature = "cli")]
pub(crate) fn read_on_first_rank<R>(
    comm: &Comm,
    call: Call,
    path: &Path,
    parse: impl FnOnce() -> Result<R>,
) -> Result<Option<R>> {
    comm.on_first_rank(call, "reading", path, || {
        require_not_appended_to(path).and_then(|()| parse())
    })
}

/// Ranks with equal stamps share one file, which the first of them hashes, if there are others.
fn require_one_content(comm: &Comm, call: Call, path: &Path, stamp: Option<Stamp>) -> Result<()> {
    let stamps = comm.all_gather(call, &stamp)?;
    if stamp.is_some() && stamps.iter().all(|theirs| *theirs == stamp) {
        return Ok(());
    }
    let mut first_with = BTreeMap::new();
    let hashers = stamps.iter().enumerate().map(|(rank, stamp)| match stamp {
        Some(stamp) => *first_with.entry(stamp).or_insert(rank),
        None => rank,
    });
    let hashers = Vec::from_iter(hashers);
    let content = comm.on_file(call, "reading", path, || match stamp {
        Some(_) if hashers[comm.rank()] != comm.rank() => Ok(None),
        Some(stamp) => stamp.content(path).map(Some).map_err(|error| unreadable(path, error)),
        None => Ok(lock(&DRAINED).remove(path)),
    })?;
    let contents = comm.all_gather(call, &content)?;
    let mut copies = BTreeMap::<Content, Vec<usize>>::new();
    for (rank, &hasher) in hashers.iter().enumerate() {
        if let Some(content) = contents[hasher] {
            copies.entry(content).or_default().push(rank);
        }
    }
    if copies.len() <= 1 {
        return Ok(());
    }
    let mut copies = Vec::from_iter(copies);
    copies.sort_by_key(|(_, ranks)| ranks[0]);
    let describe = |(Content { bytes, hash }, ranks): &(Content, Vec<usize>)| {
        format!("\n  {}: {bytes} bytes with the checksum {hash:016x}", comm.name_with_hosts(ranks))
    };
    let some: String = copies.iter().take(6).map(describe).collect();
    let cause = "the ranks see different files under this name; give all hosts the same copy";
    Err(unreadable(path, format!("{cause}{some}")))
}

/// What tells a regular file from its copies and its earlier selves. The device is left out,
/// because each host has its own number for a shared file system.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Version {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            inode: file.ino(),
            bytes: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Stamp {
    version: Version,
    /// Two hosts may well write small files with one inode number within one tick of the clock.
    start: Content,
}

impl Stamp {
    /// `None` for a pipe or a device.
    fn of(path: &Path) -> io::Result<Option<Self>> {
        if !fs::metadata(path)?.is_file() {
            return Ok(None);
        }
        // An NFS client may answer from its cache until the file is opened.
        let file = File::open(path)?;
        Ok(Some(Self { version: Version::of(&file.metadata()?), start: Content::of(file, START)? }))
    }

    fn content(self, path: &Path) -> io::Result<Content> {
        if let Some((_, content)) = lock(&HASHED).filter(|(stamp, _)| *stamp == self) {
            return Ok(content);
        }
        let content = Content::of(File::open(path)?, u64::MAX)?;
        *lock(&HASHED) = Some((self, content));
        Ok(content)
    }
}

/// The hash is no CRC, because that of a file which holds its own CRC need not depend on the data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Content {
    bytes: u64,
    hash: u64,
}

impl Content {
    fn of(file: File, most: u64) -> io::Result<Self> {
        let mut file = file.take(most);
        let mut buffer = vec![0; 1 << 18];
        let mut hashing = Hashing::default();
        loop {
            match file.read(&mut buffer) {
                Ok(0) => return Ok(hashing.content()),
                Ok(count) => hashing.add(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            note_progress();
        }
    }
}

#[derive(Default)]
struct Hashing {
    bytes: u64,
    hasher: Xxh3Default,
}

impl Hashing {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.hasher.update(bytes);
    }

    fn content(&self) -> Content {
        Content { bytes: self.bytes, hash: self.hasher.digest() }
    }
}

/// Takes the place of `File::open`.
pub(crate) fn open(path: &Path) -> Result<Source> {
    let fail = |error| unreadable(path, error);
    let file = File::open(path).map_err(fail)?;
    let is_regular = file.metadata().map_err(fail)?.is_file();
    Ok(Source { file, pipe: (!is_regular).then(|| Box::new((path.into(), Hashing::default()))) })
}

/// An open input. Each read counts as progress, so the deadline limits a stall and not a long file.
pub(crate) struct Source {
    file: File,
    pipe: Option<Box<(PathBuf, Hashing)>>,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        note_progress();
        if let Some((path, hashing)) = self.pipe.as_deref_mut() {
            hashing.add(&buffer[..count]);
            if count == 0 && !buffer.is_empty() {
                lock(&DRAINED).insert(path.clone(), hashing.content());
            }
        }
        Ok(count)
    }
}

impl Seek for Source {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
