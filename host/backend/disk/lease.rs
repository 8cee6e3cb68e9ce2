//! The right to replace a file, which one process has at a time.
//!
//! It is a lock on `.NAME.lock` beside the file, since the file itself is replaced by each save. On
//! a file system without locks every process gets it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::place::is_same_inode;
use crate::backend::comm::lock;

pub(super) const DRAFT_SUFFIX: &str = ".partial";
pub(super) const RANDOM_LETTERS: usize = 8;

static HELD: Mutex<BTreeMap<PathBuf, Weak<Lease>>> = Mutex::new(BTreeMap::new());

/// Ends when its last handle is dropped, or the process.
pub(crate) struct Lease {
    path: PathBuf,
    _locked: File,
}

impl Lease {
    /// For the file `name` in a canonical `folder`. Callers within one process share it.
    pub(super) fn take(folder: &Path, name: &str) -> io::Result<Arc<Self>> {
        let prefix = hidden_prefix(name);
        let path = folder.join(format!("{prefix}lock"));
        if let Some(lease) = lock(&HELD).get(&path).and_then(Weak::upgrade) {
            return Ok(lease);
        }
        let lease = Arc::new(Self { _locked: open_locked(&path)?, path: path.clone() });
        remove_abandoned(folder, &prefix);
        let mut held = lock(&HELD);
        held.retain(|_, lease| lease.strong_count() > 0);
        held.insert(path, Arc::downgrade(&lease));
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // One that stays does no harm, as after a kill.
        let _ = fs::remove_file(&self.path);
    }
}

/// How the names of the hidden files beside `name` start. A name has at most 255 bytes.
pub(super) fn hidden_prefix(name: &str) -> String {
    if name.len() <= 200 {
        return format!(".{name}.");
    }
    format!(".{}{:08x}.", &name[..name.floor_char_boundary(200)], crc32fast::hash(name.as_bytes()))
}

/// Locks an open file, if its file system can.
pub(super) fn lock_out_other_jobs(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::other("another job writes it; end that job, or give another name"))
        }
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    let open = |write| {
        File::options()
            .read(true)
            .write(write)
            .create(write)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)
    };
    loop {
        // NFS locks only a file that is open for writing, which another user's may not allow.
        let file = open(true).or_else(|error| open(false).map_err(|_| error))?;
        lock_out_other_jobs(&file)?;
        // The holder before may have removed the file between those two lines.
        match fs::metadata(path) {
            Ok(named) if is_same_inode(&named, &file.metadata()?) => return Ok(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

/// Removes the drafts that killed runs have left, which may be as large as a checkpoint.
fn remove_abandoned(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let random =
            name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_suffix(DRAFT_SUFFIX));
        if random.is_some_and(|random| random.len() == RANDOM_LETTERS) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
