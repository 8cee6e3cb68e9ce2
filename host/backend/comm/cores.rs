//! The cores that a rank may use, which a scheduler or a launcher may have narrowed.

use serde::{Deserialize, Serialize};

/// A bit for each core of the node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cores([u64; 16]);

/// What is left to a rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Share {
    pub threads: usize,
    /// Whether its cores have more ranks than they are, so that spinning only delays the others.
    pub is_crowded: bool,
}

impl Cores {
    /// All, if the system cannot say.
    pub fn allowed() -> Self {
        let mut cores = Self([u64::MAX; 16]);
        #[cfg(target_os = "linux")]
        // SAFETY: the call writes at most these bytes, and none if it fails.
        unsafe {
            libc::sched_getaffinity(0, size_of::<Self>(), cores.0.as_mut_ptr().cast());
        }
        cores
    }

    /// `on_node` has those of the node's ranks, with this one's. It can keep `usable` cores busy, and the
    /// launcher has started `processes` on a node of `online` cores.
    pub fn share(self, on_node: &[Self], usable: usize, online: usize, processes: usize) -> Share {
        let overlaps =
            |other: &&Self| self.0.iter().zip(other.0).any(|(own, other)| own & other != 0);
        let sharers = on_node.iter().filter(overlaps).count().max(1);
        let threads = (usable / sharers).min(online / processes.max(on_node.len())).max(1);
        Share { threads, is_crowded: sharers > usable || processes > online }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(masks: &[u64], processes: usize) -> (usize, bool) {
        let cores = Vec::from_iter(
            masks.iter().map(|&mask| Cores([mask, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])),
        );
        let share = cores[0].share(&cores, masks[0].count_ones() as usize, 64, processes);
        (share.threads, share.is_crowded)
    }

    #[test]
    fn threads_come_from_the_allocation_and_not_from_the_node() {
        assert_eq!(share(&[u64::MAX; 4], 4), (16, false));
        assert_eq!(share(&[0xff; 4], 4), (2, false));
        assert_eq!(share(&[0x0f, 0xf0], 2), (4, false));
        assert_eq!(share(&[0x03; 4], 4), (1, true));
        assert_eq!(share(&[u64::MAX], 8), (8, false));
    }
}
