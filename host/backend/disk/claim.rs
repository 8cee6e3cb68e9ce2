//! What this process uses each file for, so that no file serves two purposes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::place::is_same_file;
use crate::backend::comm::lock;
use crate::error::{Error, Result};

/// What is done to a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Read,
    #[cfg(feature = "cli")]
    Replace,
    /// It is written to all through the run, as a record is.
    Append,
}

struct Purpose {
    /// What the user knows the file as, such as the flag that names it.
    role: &'static str,
    path: PathBuf,
    usage: Use,
}

static CLAIMED: Mutex<Vec<Weak<Purpose>>> = Mutex::new(Vec::new());

/// Keeps a file from any other role while it lives, unless both only read.
pub(crate) struct Claim {
    _purpose: Arc<Purpose>,
}

impl Claim {
    pub(crate) fn new(role: &'static str, path: &Path, usage: Use) -> Result<Self> {
        let clashes = |other: &Purpose| {
            other.role != role && (other.usage != Use::Read || usage != Use::Read)
        };
        if let Some(other) = find(path, clashes) {
            let [writer, victim] =
                if usage == Use::Read { [other.role, role] } else { [role, other.role] };
            return Err(Error::Input(format!(
                "{writer} would replace {victim}: both name the same file, {}, and they need a file each",
                path.display()
            )));
        }
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let purpose = Arc::new(Purpose { role, path, usage });
        lock(&CLAIMED).push(Arc::downgrade(&purpose));
        Ok(Self { _purpose: purpose })
    }
}

/// Refuses to read or replace a file that the run appends to. A program claims no other files.
pub(crate) fn require_not_appended_to(path: &Path) -> Result<()> {
    let Some(other) = find(path, |other| other.usage == Use::Append) else { return Ok(()) };
    let (role, path) = (other.role, path.display());
    Err(Error::Input(format!(
        "{role} names {path}, which the run also uses; they need a file each"
    )))
}

fn find(path: &Path, matters: impl Fn(&Purpose) -> bool) -> Option<Arc<Purpose>> {
    let mut claimed = lock(&CLAIMED);
    claimed.retain(|purpose| purpose.strong_count() > 0);
    let live = Vec::from_iter(claimed.iter().filter_map(Weak::upgrade));
    // A file system that hangs must not hold up other threads.
    drop(claimed);
    live.into_iter().find(|other| matters(other) && is_same_file(&other.path, path))
}
