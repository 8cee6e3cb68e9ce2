//! Which file a name stands for, however it is spelt.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Where a write to `path` lands: all links are followed, also one whose target is not there yet.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MOST_LINKS {
        let ends_in_a_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), ends_in_a_slash)
        else {
            return Err(not_a_file());
        };
        let folder = folder.canonicalize().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                io::Error::other(format!("the folder {} does not exist", folder.display()))
            }
            _ => error,
        })?;
        match fs::read_link(&path) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

pub(super) fn not_a_file() -> io::Error {
    io::Error::other("it is a folder or a device; name a file")
}

/// Whether two names stand for one regular file, which need not exist yet.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => a.is_file() && is_same_inode(&a, &b),
        (Err(_), Err(_)) => matches!((resolve(a), resolve(b)), (Ok(a), Ok(b)) if a == b),
        _ => false,
    }
}

pub(super) fn is_same_inode(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
