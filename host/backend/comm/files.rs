//! Work on a file by the ranks of a job: under the deadline, and with one outcome for all.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::report::{abridge, name};
use super::watch::Region;
use super::{Call, Comm};
use crate::error::{Error, Result};

impl Comm {
    /// Puts this rank's `doing` (such as "reading") of a file under the deadline until the guard is
    /// dropped. A report names the file.
    pub fn enter_file(&self, call: Call, doing: &str, path: &Path) -> Region {
        Region::enter_file(&self.job.watch, call, format!("{call}, {doing} {}", path.display()))
    }

    /// Runs `work`, which makes no collective call, inside [`enter_file`](Self::enter_file). Then
    /// all ranks get the error of the lowest that has one. It says where it arose, unless all failed.
    pub fn on_file<R>(
        &self,
        call: Call,
        doing: &str,
        path: &Path,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let region = self.enter_file(call, doing, path);
        let mine = work();
        drop(region);
        let has_failed = mine.is_err();
        let mut error = match self.agree(call, mine) {
            Err(error) if self.size() > 1 && !self.is_broken() => error,
            outcome => return outcome,
        };
        let all = self.all_gather(call, &has_failed)?;
        let failed = Vec::from_iter((0..self.size()).filter(|&rank| all[rank]));
        if let Error::Read { cause, .. } | Error::Write { cause, .. } = &mut error
            && failed.len() < self.size()
        {
            *cause += &format!(" ({})", self.name_with_hosts(&failed));
        }
        Err(error)
    }

    /// The same for work of rank 0 alone, which keeps the value.
    pub fn on_first_rank<R>(
        &self,
        call: Call,
        doing: &str,
        path: &Path,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<Option<R>> {
        self.on_file(call, doing, path, || (self.rank() == 0).then(work).transpose())
    }

    /// Gives all ranks the value that rank 0 has.
    pub fn share<T: Serialize + DeserializeOwned>(&self, call: Call, mine: Option<T>) -> Result<T> {
        let mine = mine.filter(|_| self.rank() == 0);
        Ok(self.all_gather(call, &mine)?.swap_remove(0).expect("rank 0 has a value"))
    }

    /// Such as `ranks 2-3 on node1`.
    pub fn name_with_hosts(&self, ranks: &[usize]) -> String {
        let hosts = BTreeSet::from_iter(ranks.iter().map(|&rank| self.host_of(rank).to_owned()));
        let hosts = abridge(Vec::from_iter(hosts), ", ");
        format!("{} on {hosts}", name(&ranks.iter().copied().collect()))
    }
}
