//! Entries that a rank gives for the rows of others, which are dropped only if the owner has them.
//!
//! A rank that gives an owner all that the owner gave itself, as with the whole matrix, is known by
//! a digest and sends nothing. Any other sends its entries, and the owner looks for each among its
//! own, as often as it was given and before duplicates are summed.
//!
//! Two ranks' own elements can also give a shared row equal entries: lumped masses on a uniform
//! mesh do, and so do its upper and its lower triangles. [`Findings::judge`] refuses those.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::api::field::Layout;
use crate::backend::comm::Call;
use crate::error::{Error, Result};

/// A rank lists at least this many entries of others before it keeps only digests.
const LEAST_ROOM: u64 = 1 << 20;

/// Ghost elements may come before any own ones, so a rank's rows give it room too.
const ROOM_PER_ROW: u64 = 8;

const ADVICE: &str = "entries are not sent to other ranks unless you add `.sent_to_owners()`; \
                      otherwise give each rank all entries of its own rows (assemble every element \
                      that touches them), and leave out the rows outside `layout.own_range()`";

/// The visitor of an entry: its row, column and value.
pub(super) type Visit<'a> = dyn FnMut(u64, u64, f64) + 'a;

/// What this rank has given, by the rank that owns it.
pub(super) struct Overlap<'a> {
    layout: &'a Layout,
    call: Call,
    /// The number by which messages call the first row and column.
    base: u64,
    rank: usize,
    shares: Vec<Share>,
    /// The owner of the latest entry, and rows of its.
    latest: (usize, Range<u64>),
    /// The entries in all lists, and how many fit however few the rank's own are.
    listed: u64,
    room: u64,
    findings: Findings,
}

/// The entries for one rank's rows.
#[derive(Clone)]
struct Share {
    digest: Digest,
    /// A row, a column and the bits of a value for each, unless there was no room.
    list: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Digest {
    count: u64,
    /// A hash of the entries that does not depend on their order, and one that does.
    set: u64,
    sequence: u64,
}

/// A rank that gives a row of another.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Witness {
    giver: usize,
    owner: usize,
}

/// What a rank knows of an overlap in which the owners have all entries.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Findings {
    /// The entries that it gave for others, zeros included.
    on_diagonal: u64,
    off_diagonal: u64,
    /// Whether a row was given in part, as at the rim of a layer of elements.
    has_partial_row: bool,
    /// A row that was given in full, by a rank that did not give all rows of that owner.
    full_row: Option<Witness>,
    /// Rows that were given in full, and in another order than by their owner.
    reordered: Option<Witness>,
    sums_duplicates: bool,
}

impl<'a> Overlap<'a> {
    pub fn new(layout: &'a Layout, call: Call, base: u64) -> Self {
        let comm = &layout.runtime.machine().comm;
        let own = layout.own_rows();
        let share = Share { digest: Digest::default(), list: Some(Vec::new()) };
        Self {
            layout,
            call,
            base,
            rank: comm.rank(),
            shares: vec![share; comm.size()],
            room: LEAST_ROOM.max(ROOM_PER_ROW.saturating_mul(own.end - own.start)),
            latest: (comm.rank(), own),
            listed: 0,
            findings: Findings::default(),
        }
    }

    /// Takes note of an entry in any row of the matrix.
    #[inline]
    pub fn add(&mut self, row: u64, column: u64, value: f64) {
        if self.shares.len() == 1 {
            return;
        }
        if !self.latest.1.contains(&row) {
            let shard = self.layout.partition.shard_at(row);
            let rows = self.layout.partition.range_of(shard);
            self.latest = (self.layout.runtime.machine().shards[shard].rank, rows);
        }
        let owner = self.latest.0;
        if owner != self.rank {
            self.findings.on_diagonal += u64::from(row == column);
            self.findings.off_diagonal += u64::from(row != column);
        }
        // To drop a zero loses nothing.
        if value == 0.0 {
            return;
        }
        let words = [row, column, value.to_bits()];
        let share = &mut self.shares[owner];
        share.digest.add(words);
        if let Some(list) = share.list.as_mut().filter(|_| owner != self.rank) {
            list.extend(words);
            self.listed += 1;
            if self.listed > self.room.max(self.shares[self.rank].digest.count) {
                self.drop_longest_list();
            }
        }
    }

    #[cold]
    fn drop_longest_list(&mut self) {
        let lists = self.shares.iter_mut().map(|share| &mut share.list);
        let longest = lists.max_by_key(|list| list.as_ref().map(Vec::len)).and_then(Option::take);
        self.listed -= longest.map_or(0, |list| list.len() as u64 / 3);
    }

    /// Whether any rank has given an entry of another. All ranks call this and the rest together.
    pub fn exists(&self) -> Result<bool> {
        let is_given =
            |(owner, share): (usize, &Share)| owner != self.rank && share.digest.count > 0;
        let mine = self.shares.iter().enumerate().any(is_given);
        Ok(self.layout.runtime.machine().comm.all_gather(self.call, &mine)?.contains(&true))
    }

    /// Fails unless the owners have all entries. `own` shows this rank's, each row's in the order
    /// given, and they must have been added too.
    pub fn compare(mut self, own: impl FnOnce(&mut Visit)) -> Result<Findings> {
        let comm = &self.layout.runtime.machine().comm;
        let owners = comm.all_gather(self.call, &self.shares[self.rank].digest)?;
        let lists = comm.agree(self.call, self.lists_to_send(&owners))?;
        let received = comm.all_to_all(self.call, lists)?;
        comm.agree(self.call, self.look_up(received, own))?;
        Ok(self.findings)
    }

    fn lists_to_send(&mut self, owners: &[Digest]) -> Result<Vec<Vec<u64>>> {
        let giver = self.rank;
        let mut lists = Vec::new();
        for (owner, Share { digest, list }) in self.shares.drain(..).enumerate() {
            let theirs = owners[owner];
            if digest.count == theirs.count && digest.set == theirs.set {
                if digest.sequence != theirs.sequence {
                    self.findings.reordered.get_or_insert(Witness { giver, owner });
                }
                lists.push(Vec::new());
                continue;
            }
            lists.push(list.ok_or_else(|| {
                Error::Input(format!(
                    "rank {giver} gives {} matrix entries for the rows of rank {owner}, which is too \
                     many for a layer of overlap, and they differ from the {} that rank {owner} \
                     gives; {ADVICE}",
                    digest.count, theirs.count
                ))
            })?);
        }
        Ok(lists)
    }

    /// Looks for the entries that each rank has sent among this rank's own.
    fn look_up(&mut self, mut lists: Vec<Vec<u64>>, own: impl FnOnce(&mut Visit)) -> Result<()> {
        let rows = lists.iter().flat_map(|list| list.iter().step_by(3));
        let mut rows: FxHashMap<u64, Vec<[u64; 3]>> = rows.map(|&row| (row, Vec::new())).collect();
        if rows.is_empty() {
            return Ok(());
        }
        own(&mut |row, column, value| {
            if let Some(entries) = rows.get_mut(&row).filter(|_| value != 0.0) {
                entries.push([row, column, value.to_bits()]);
            }
        });
        for (giver, list) in lists.iter_mut().enumerate() {
            let witness = Witness { giver, owner: self.rank };
            let entries = list.as_chunks_mut::<3>().0;
            entries.sort_by_key(|&[row, ..]| row);
            for given in entries.chunk_by(|a, b| a[0] == b[0]) {
                let mine = &rows[&given[0][0]];
                if let Some(entry) = first_missing(given, mine) {
                    return Err(self.lost(witness, entry, mine.contains(&entry)));
                } else if given.len() < mine.len() {
                    self.findings.has_partial_row = true;
                    continue;
                } else if given != mine {
                    self.findings.reordered.get_or_insert(witness);
                }
                self.findings.full_row.get_or_insert(witness);
            }
        }
        Ok(())
    }

    fn lost(&self, witness: Witness, [row, column, bits]: [u64; 3], is_known: bool) -> Error {
        let Witness { giver, owner } = witness;
        let [i, j] = [row, column].map(|index| index.wrapping_add(self.base));
        let lack = if is_known { "gives it less often" } else { "does not give it" };
        Error::Input(format!(
            "rank {giver} gives the matrix entry ({i}, {j}) = {:?}, but rank {owner}, which owns row \
             {i}, {lack}; {ADVICE}",
            f64::from_bits(bits)
        ))
    }
}

/// An entry that `given` holds more often than `known` does.
fn first_missing(given: &[[u64; 3]], known: &[[u64; 3]]) -> Option<[u64; 3]> {
    let [mut given, mut known] = [given, known].map(<[_]>::to_vec);
    given.sort_unstable();
    known.sort_unstable();
    let mut known = known.into_iter();
    given.into_iter().find(|entry| known.find(|other| other >= entry) != Some(*entry))
}

impl Digest {
    #[inline]
    fn add(&mut self, words: [u64; 3]) {
        let hash = words.into_iter().fold(1, scramble);
        self.count += 1;
        self.set = self.set.wrapping_add(hash);
        self.sequence = scramble(self.sequence, hash);
    }
}

/// Hashes are added up, so each bit of `word` must reach all bits.
#[inline]
fn scramble(hash: u64, word: u64) -> u64 {
    let fold = |word: u64| {
        let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(hash ^ word))
}

impl Findings {
    /// Refuses rows that may be equal shares of a sum, and not copies.
    pub fn judge(self, layout: &Layout, call: Call, sums_duplicates: bool) -> Result<()> {
        let mine = Self { sums_duplicates, ..self };
        let all = layout.runtime.machine().comm.all_gather(call, &mine)?;
        let on_diagonal: u64 = all.iter().map(|found| found.on_diagonal).sum();
        let off_diagonal: u64 = all.iter().map(|found| found.off_diagonal).sum();
        let refuse = |Witness { giver, owner }, how| {
            Err(Error::Input(format!(
                "rank {giver} gives rows of rank {owner} with the same matrix entries as rank \
                 {owner}, {how}, so they may come from other elements and have to be added; {ADVICE}"
            )))
        };
        if let Some(witness) = all.iter().find_map(|found| found.full_row)
            && off_diagonal == 0
        {
            return refuse(witness, "but only on the diagonal");
        }
        // An element of two nodes gives a row as much off the diagonal as on it, and its column
        // tells it from all others.
        if let Some(witness) = all.iter().find_map(|found| found.reordered)
            && off_diagonal > on_diagonal
            && all.iter().any(|found| found.sums_duplicates)
            && !all.iter().any(|found| found.has_partial_row)
        {
            return refuse(witness, "but in another order");
        }
        Ok(())
    }
}
