//! The account of memory. Every rank keeps it for all devices, so all refuse a problem alike.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use crate::error::{Error, Result};

/// A named amount of memory, in bytes for each shard of the job.
#[derive(Clone)]
pub(crate) struct Need {
    pub name: String,
    pub bytes: Vec<u64>,
}

/// One piece of hardware, which several shards and ranks may share.
pub(super) struct Pool {
    /// `gpu0`, with its host if the job has several.
    pub label: String,
    /// The name for `--devices`, if it is a GPU.
    pub gpu: Option<String>,
    pub capacity: u64,
}

/// A world's view of the account.
pub(crate) struct Ledger {
    pools: Rc<[Pool]>,
    /// The bytes held on each pool, by all worlds.
    taken: Rc<[Cell<u64>]>,
    /// One for each of the world's shards.
    shards: Vec<Rc<Entry>>,
    /// What the CPU could hold, if the job is one rank.
    pub(super) idle_cpu: Option<u64>,
}

struct Entry {
    pool: usize,
    held: Cell<u64>,
    /// The most that was ever held.
    peak: Cell<u64>,
}

/// Memory that stays on the account until this is dropped.
pub(crate) struct Reservation {
    ledger: Rc<Ledger>,
    bytes: Vec<u64>,
}

impl Ledger {
    pub(super) fn new(pools: Vec<Pool>, pool_of: Vec<usize>) -> Self {
        let entry = |pool| Rc::new(Entry { pool, held: Cell::new(0), peak: Cell::new(0) });
        let taken = pools.iter().map(|_| Cell::new(0)).collect();
        let shards = pool_of.into_iter().map(entry).collect();
        Self { pools: pools.into(), taken, shards, idle_cpu: None }
    }

    /// The same account as seen by a world of these shards alone, which it numbers from 0.
    pub(super) fn part(&self, shards: Range<usize>) -> Self {
        let (pools, taken) = (self.pools.clone(), self.taken.clone());
        Self { pools, taken, shards: self.shards[shards].into(), idle_cpu: None }
    }

    pub fn peak(&self, shard: usize) -> u64 {
        self.shards[shard].peak.get()
    }

    fn free_on(&self, pool: usize) -> u64 {
        self.pools[pool].capacity.saturating_sub(self.taken[pool].get())
    }

    fn by_pool(&self, need: &Need) -> Vec<u64> {
        let mut sums = vec![0_u64; self.pools.len()];
        for (&bytes, shard) in need.bytes.iter().zip(&self.shards) {
            sums[shard.pool] = sums[shard.pool].saturating_add(bytes);
        }
        sums
    }

    /// Fails, with the figures and what to do, unless all of `needs` fit at once.
    pub fn check(&self, needs: &[Need]) -> Result<()> {
        let needed: Vec<_> = needs.iter().map(|need| self.by_pool(need)).collect();
        let total =
            |pool: usize| needed.iter().fold(0_u64, |sum, need| sum.saturating_add(need[pool]));
        let free = |pool: usize| self.free_on(pool);
        let short: Vec<_> =
            (0..self.pools.len()).filter(|&pool| total(pool) > free(pool)).collect();
        if short.is_empty() {
            return Ok(());
        }

        const SHOWN: usize = 8;
        let lines = short.iter().take(SHOWN).map(|&pool| {
            let parts =
                needs.iter().zip(&needed).map(|(n, b)| format!("{}: {}", n.name, size(b[pool])));
            let (label, parts) = (&self.pools[pool].label, parts.collect::<Vec<_>>().join(", "));
            format!(
                "{label} needs {} and has {} free ({parts})",
                size(total(pool)),
                size(free(pool))
            )
        });
        let mut lines: Vec<_> = lines.collect();
        if short.len() > SHOWN {
            lines.push(format!("{} more devices are short too", short.len() - SHOWN));
        }
        let wanted = |pool: usize| u128::from(total(pool)) + u128::from(self.taken[pool].get());
        lines.push(self.flags_for((0..self.pools.len()).map(wanted).sum()).unwrap_or_else(|| {
            "add devices or nodes, shift the load with --split, use f32, or raise KERNWEAVE_MEMORY \
             if it is set"
                .into()
        }));
        Err(Error::Memory(lines.join("; ")))
    }

    /// The flags that fill each GPU and leave the rest of `bytes` to an idle CPU, if it fits there.
    fn flags_for(&self, bytes: u128) -> Option<String> {
        let (mut devices, mut split, mut rest) = (String::new(), String::new(), 100_u128);
        for pool in self.pools.iter() {
            // A little is left over for halos and for rounding.
            let share = rest.min(97 * u128::from(pool.capacity) / bytes);
            devices += &format!("{},", pool.gpu.as_ref().filter(|_| share > 0)?);
            split += &format!("{share},");
            rest -= share;
        }
        (rest * bytes <= 97 * u128::from(self.idle_cpu?)).then(|| {
            format!(
                "add a device or move part to the CPU with --devices {devices}cpu --split \
                 {split}{rest} (KERNWEAVE_DEVICES and KERNWEAVE_SPLIT)"
            )
        })
    }

    pub fn reserve(self: &Rc<Self>, need: Need) -> Result<Reservation> {
        self.check(std::slice::from_ref(&need))?;
        for (shard, bytes) in self.shards.iter().zip(&need.bytes) {
            self.taken[shard.pool].update(|taken| taken + bytes);
            shard.held.update(|held| held + bytes);
            shard.peak.update(|peak| peak.max(shard.held.get()));
        }
        Ok(Reservation { ledger: self.clone(), bytes: need.bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for (shard, bytes) in self.ledger.shards.iter().zip(&self.bytes) {
            self.ledger.taken[shard.pool].update(|taken| taken - bytes);
            shard.held.update(|held| held - bytes);
        }
    }
}

fn size(bytes: u64) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(gpus: &[u64], idle_cpu: u64, bytes: u64) -> String {
        let pool = |(n, &capacity)| Pool {
            label: format!("gpu{n}"),
            gpu: Some(format!("gpu{n}")),
            capacity,
        };
        let ledger =
            Ledger::new(gpus.iter().enumerate().map(pool).collect(), (0..gpus.len()).collect());
        let need = Need { name: "u".into(), bytes: vec![bytes / gpus.len() as u64; gpus.len()] };
        Ledger { idle_cpu: Some(idle_cpu), ..ledger }.check(&[need]).unwrap_err().to_string()
    }

    #[test]
    fn flags_are_offered_only_if_the_rest_fits_on_the_cpu() {
        assert!(refusal(&[500], 600, 1000).contains("--devices gpu0,cpu --split 48,52 "));
        assert!(refusal(&[400, 200], 600, 1000).contains("gpu0,gpu1,cpu --split 38,19,43 "));
        assert!(refusal(&[500], 500, 1000).contains("add devices or nodes"));
    }
}
