//! Files that a run adds to as it goes: its record, its trace and its logs.
//!
//! A variable names them, and may have been set long ago. So a journal replaces only a file of its
//! own kind, and only once there is something to write. A later world of the process adds to it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::atomic::require_not_read_only;
use super::claim::{Claim, Use};
use super::lease::lock_out_other_jobs;
use super::place::resolve;
use super::stream::without_signals;
use super::unwritable;
use crate::backend::comm::lock;
use crate::error::{Error, Result};

/// What a journal holds.
pub(crate) struct Kind {
    pub variable: &'static str,
    pub noun: &'static str,
    /// Text that each such file has near its start.
    pub mark: &'static str,
    /// Whether a second job that names the file is refused.
    pub is_exclusive: bool,
}

/// What the worlds of this process share of a file.
#[derive(Default)]
struct Shared {
    open: Weak<Opened>,
    has_begun: bool,
}

static JOURNALS: Mutex<BTreeMap<PathBuf, Shared>> = Mutex::new(BTreeMap::new());

struct Opened {
    file: File,
    target: PathBuf,
    is_new: bool,
}

pub(crate) struct Journal {
    path: PathBuf,
    opened: Arc<Opened>,
    _claim: Claim,
}

impl Journal {
    /// Fails if the file cannot or must not be written, and changes nothing in it.
    pub(crate) fn open(path: &Path, kind: &Kind) -> Result<Self> {
        let claim = Claim::new(kind.variable, path, Use::Append)?;
        let fail = |error| unwritable(path, error);
        let target = resolve(path).map_err(fail)?;
        let shared = lock(&JOURNALS).get(&target).and_then(|shared| shared.open.upgrade());
        if let Some(opened) = shared {
            return Ok(Self { path: path.into(), opened, _claim: claim });
        }
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(fs::Metadata::is_file) {
            require_not_read_only(path)?;
            require_kind(path, kind)?;
        }
        let file = File::options().create(true).append(true).open(path).map_err(fail)?;
        if kind.is_exclusive && old.as_ref().is_none_or(fs::Metadata::is_file) {
            lock_out_other_jobs(&file).map_err(fail)?;
        }
        let opened = Arc::new(Opened { file, target: target.clone(), is_new: old.is_none() });
        lock(&JOURNALS).entry(target).or_default().open = Arc::downgrade(&opened);
        Ok(Self { path: path.into(), opened, _claim: claim })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Drops what an earlier run wrote, and starts the file with `head` if it is empty.
    pub(crate) fn begin(&self, head: &str) -> Result<()> {
        let Opened { file, target, .. } = &*self.opened;
        let had_begun = std::mem::replace(
            &mut lock(&JOURNALS).entry(target.clone()).or_default().has_begun,
            true,
        );
        self.change(|| {
            if !had_begun && file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            if file.metadata()?.len() == 0 { (&*file).write_all(head.as_bytes()) } else { Ok(()) }
        })
    }

    /// Makes one write and keeps no buffer, so that the bytes survive a kill.
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<()> {
        self.change(|| (&self.opened.file).write_all(bytes))
    }

    /// Takes back the last `bytes`.
    pub(crate) fn shorten(&self, bytes: usize) -> Result<()> {
        let file = &self.opened.file;
        self.change(|| file.set_len(file.metadata()?.len().saturating_sub(bytes as u64)))
    }

    fn change(&self, change: impl FnOnce() -> io::Result<()>) -> Result<()> {
        without_signals(change).map_err(|error| unwritable(&self.path, error))
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.is_new && self.file.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.target);
        }
        // A child that another thread is starting shares the open file until it runs its program.
        let _ = self.file.unlock();
    }
}

fn require_kind(path: &Path, Kind { variable, noun, mark, .. }: &Kind) -> Result<()> {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    read.map_err(|error| unwritable(path, error))?;
    if start.trim_ascii().is_empty() || String::from_utf8_lossy(&start).contains(mark) {
        return Ok(());
    }
    Err(Error::Input(format!(
        "{variable} would replace {}, which is not a {noun}; give another name, or remove the file",
        path.display()
    )))
}
