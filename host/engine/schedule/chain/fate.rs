//! Looks past a chain for what will become of its fields. Unlike the plan's own liveness, this follows
//! values through swaps.

use crate::engine::plan::{Access, After, Group, Step};

/// Fates are sought in this many steps, so that a long plan takes no quadratic time.
const HORIZON: usize = 256;

/// Steps of a plan, and others that are sure to follow them.
#[derive(Clone, Copy)]
pub(in crate::engine::schedule) struct Ahead<'a> {
    pub steps: &'a [Step],
    then: &'a [Step],
    /// Whether the steps may end with any chain among them, as the trips of a loop may.
    may_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Read,
    Overwritten,
    /// Neither happens before a stop, a loop or the end.
    Unknown,
}

impl<'a> Ahead<'a> {
    pub fn of(steps: &'a [Step], then: &'a [Step]) -> Self {
        Self { steps, then, may_end: false }
    }

    /// Some trips of a loop, after any of which only one `trip` is sure to follow.
    pub(super) fn of_trips(steps: &'a [Step], trip: &'a [Step]) -> Self {
        Self { steps, then: trip, may_end: true }
    }

    pub fn after(self, count: usize) -> Self {
        Self { steps: if self.may_end { &[] } else { &self.steps[count..] }, ..self }
    }

    /// Those at its start.
    pub fn groups(self) -> impl Iterator<Item = &'a Group> + Clone {
        self.steps.iter().map_while(|step| match step {
            Step::Group(group) => Some(group),
            _ => None,
        })
    }

    /// What happens first to the values that the fields with these ids hold now.
    pub(super) fn fates(self, mut ids: Vec<u64>) -> Vec<Fate> {
        let mut fates = vec![Fate::Unknown; ids.len()];
        let decide = |fates: &mut [Fate], ids: &[u64], id: u64, fate| {
            let place = ids.iter().position(|&known| known == id);
            if let Some(open) =
                place.map(|place| &mut fates[place]).filter(|f| **f == Fate::Unknown)
            {
                *open = fate;
            }
        };
        'steps: for step in self.steps.iter().chain(self.then).take(HORIZON) {
            let group = match step {
                Step::Group(group) => group,
                Step::Transfer(transfer) => {
                    decide(&mut fates, &ids, transfer.from.id, Fate::Read);
                    decide(&mut fates, &ids, transfer.to.id, Fate::Read);
                    continue;
                }
                Step::Watch(_) => continue,
                Step::Loop(_) | Step::Checked { .. } => break,
            };
            for used in Access::of(&group.passes).fields {
                let whole = used.field.partition.whole();
                let is_covered = group.domain().is_some_and(|domain| domain.cuboid == whole);
                let is_overwritten = is_covered && !used.loaded && !used.wide;
                let fate = if is_overwritten { Fate::Overwritten } else { Fate::Read };
                decide(&mut fates, &ids, used.field.id, fate);
            }
            if !fates.contains(&Fate::Unknown) {
                break;
            }
            for after in &group.tail {
                match after {
                    After::Swap([a, b]) => ids.iter_mut().for_each(|id| match *id {
                        first if first == a.id => *id = b.id,
                        second if second == b.id => *id = a.id,
                        _ => {}
                    }),
                    After::Stop(_) => break 'steps,
                    After::Finish(_) | After::Scalars(_) => {}
                }
            }
        }
        fates
    }
}
