//! Who waits for whom, where that ends, and whether it goes round in a cycle.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Ranks;
use crate::backend::comm::state::{Need, State};

pub(super) struct Graph {
    /// For each rank, those that it waits for. The ranks of one collective share their set.
    edges: Vec<Rc<Ranks>>,
    /// The ranks that wait for a device, or are in a region.
    stuck_alone: Ranks,
    /// The ranks that wait for others, even if those cannot be named.
    waiting: Ranks,
}

impl Graph {
    pub fn new(states: &BTreeMap<usize, State>, size: usize) -> Self {
        let mut edges = vec![Rc::<Ranks>::default(); size];
        let (mut stuck_alone, mut waiting) = (Ranks::new(), Ranks::new());
        let mut collectives = BTreeMap::new();
        for (&rank, state) in states.range(..size) {
            let Some(wait) = &state.wait else {
                stuck_alone.extend(state.region.as_ref().map(|_| rank));
                continue;
            };
            edges[rank] = match &wait.need {
                Need::Device { .. } => {
                    stuck_alone.insert(rank);
                    continue;
                }
                Need::Messages { peers } => Rc::new(peers.iter().copied().collect()),
                Need::Collective { group, members, .. } => {
                    let is_missing = |member: &usize| {
                        let theirs = states.get(member).and_then(|state| state.wait.as_ref());
                        theirs.is_none_or(|theirs| wait.is_ahead_of(&theirs.entered))
                    };
                    let missing = || {
                        let members = members.clone().unwrap_or_else(|| (0..size).collect());
                        Rc::new(members.into_iter().filter(is_missing).collect::<Ranks>())
                    };
                    let number = wait.entered.iter().find(|(id, _)| id == group);
                    collectives.entry(number).or_insert_with(missing).clone()
                }
            };
            waiting.insert(rank);
        }
        Self { edges, stuck_alone, waiting }
    }

    pub fn awaited_by(&self, rank: usize) -> &Ranks {
        &self.edges[rank]
    }

    /// The ranks at which the waiting ends. If nobody waits for another, those stuck on their own.
    pub fn ends(&self) -> Ranks {
        let awaited = self.edges.iter().flat_map(|ranks| ranks.iter().copied());
        let ends: Ranks = awaited.filter(|rank| !self.waiting.contains(rank)).collect();
        let missing =
            |rank: &usize| !self.waiting.contains(rank) && !self.stuck_alone.contains(rank);
        match (ends.is_empty(), self.waiting.is_empty()) {
            (false, _) => ends,
            // Regions may be waiting for ranks that never entered them, as in start-up.
            (true, true) if (0..self.edges.len()).any(|rank| missing(&rank)) => Ranks::new(),
            (true, _) => self.stuck_alone.clone(),
        }
    }

    /// Whether `rank` is next to the trouble, rather than further down a chain of waits.
    pub fn is_telling(&self, rank: usize) -> bool {
        self.edges[rank].iter().any(|peer| !self.waiting.contains(peer))
    }

    /// Ranks of which each waits for the next and the last for the first, from the lowest on.
    pub fn cycle(&self) -> Option<Vec<usize>> {
        let mut is_seen = vec![false; self.edges.len()];
        let mut is_on_path = is_seen.clone();
        for start in 0..self.edges.len() {
            let mut path = vec![(start, self.edges[start].iter())];
            while let Some((rank, peers)) = path.last_mut() {
                (is_seen[*rank], is_on_path[*rank]) = (true, true);
                match peers.next() {
                    Some(&peer) if is_on_path[peer] => {
                        let ranks = path.iter().map(|(rank, _)| *rank);
                        let mut cycle: Vec<usize> =
                            ranks.skip_while(|&rank| rank != peer).collect();
                        let lowest = (0..cycle.len()).min_by_key(|&at| cycle[at])?;
                        cycle.rotate_left(lowest);
                        return Some(cycle);
                    }
                    Some(&peer) if !is_seen[peer] => path.push((peer, self.edges[peer].iter())),
                    Some(_) => {}
                    None => {
                        is_on_path[*rank] = false;
                        path.pop();
                    }
                }
            }
        }
        None
    }
}
