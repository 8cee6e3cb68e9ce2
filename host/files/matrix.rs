//! A file that holds a matrix, in any of the formats that are read.

use std::ops::Range;
use std::path::Path;

use super::market::{Entry, Header, Market, Symmetry};
use super::scipy::SparseNpz;
use super::text::starts_with;
use crate::error::Result;

/// The most columns that a matrix of stored entries can have.
pub(crate) const MAX_COLUMNS: u64 = 1 << 50;

/// A matrix file whose header has been read. The counts are claims: never allocate by them.
pub(crate) struct MatrixFile {
    pub(crate) rows: u64,
    pub(crate) cols: u64,
    /// The entries in the file, before symmetry adds to them.
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only a solve refuses by it"))]
    pub(crate) stored: u64,
    pub(crate) symmetry: Symmetry,
    reader: Reader,
}

enum Reader {
    Market(Box<Market>),
    Scipy(SparseNpz),
}

impl MatrixFile {
    /// The contents decide the format, not the name.
    pub(crate) fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if starts_with(path, b"PK\x03\x04") {
            let archive @ SparseNpz { rows, cols, stored, .. } = SparseNpz::open(path)?;
            let reader = Reader::Scipy(archive);
            return Ok(Self { rows, cols, stored, symmetry: Symmetry::General, reader });
        }
        let market = Market::open(path)?;
        let Header { rows, cols, stored, symmetry, .. } = market.header;
        Ok(Self { rows, cols, stored, symmetry, reader: Reader::Market(market.into()) })
    }

    pub(crate) fn path(&self) -> &Path {
        match &self.reader {
            Reader::Market(market) => market.path(),
            Reader::Scipy(archive) => &archive.path,
        }
    }

    /// Shows `visit` the entries in the order of the file, without those that a symmetry implies.
    /// Returns the part `rows` of the right-hand side, if the file has one.
    pub(crate) fn read(
        &self,
        rows: Range<u64>,
        visit: impl FnMut(&[Entry]) -> Result<()> + Send,
    ) -> Result<Option<Vec<f64>>> {
        match &self.reader {
            Reader::Market(market) => market.read(rows, visit),
            Reader::Scipy(archive) => archive.for_each_batch(visit).map(|()| None),
        }
    }
}
