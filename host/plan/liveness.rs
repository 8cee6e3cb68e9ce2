//! Finds the stores that nothing reads, by walking a plan backwards.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Access, After, Group, Step};
use crate::store::FieldCell;

/// Whether each field's values may still be read. One that is not listed is live unless the
/// program has dropped it.
#[derive(Clone, Default)]
struct Live(FxHashMap<u64, (Rc<FieldCell>, bool)>);

impl Live {
    fn has(&self, field: &FieldCell) -> bool {
        self.0.get(&field.id).map_or(!field.dropped.get(), |entry| entry.1)
    }

    fn set(&mut self, field: &Rc<FieldCell>, live: bool) {
        self.0.insert(field.id, (field.clone(), live));
    }

    /// Adds what is live on another path.
    fn join(&mut self, other: &Self) {
        self.0.values_mut().for_each(|(field, live)| *live |= other.has(field));
        other.0.values().filter(|entry| entry.1).for_each(|(field, _)| self.set(field, true));
    }
}

pub(super) fn mark_dead_stores(steps: &mut [Step]) {
    walk(steps, &mut Live::default(), &mut vec![Live::default()]);
}

/// `exits` holds what is live after all the steps, and after each enclosing loop.
fn walk(steps: &mut [Step], live: &mut Live, exits: &mut Vec<Live>) {
    for step in steps.iter_mut().rev() {
        match step {
            Step::Group(group) => walk_group(group, live, exits),
            Step::Transfer(transfer) => live.set(&transfer.from, true),
            Step::Watch(_) => {}
            Step::Loop(it) => {
                // The first walk finds what an iteration reads from the one before.
                let after = live.clone();
                exits.push(after.clone());
                for _ in 0..it.count.min(2) {
                    live.join(&after);
                    walk(&mut it.body, live, exits);
                }
                exits.pop();
            }
        }
    }
}

fn walk_group(group: &mut Group, live: &mut Live, exits: &[Live]) {
    for after in group.tail.iter().rev() {
        match after {
            After::Swap(pair) => pair.iter().for_each(|field| live.set(field, true)),
            After::Stop(stop) => live.join(&exits[exits.len() - 1 - stop.outward]),
            After::Finish(_) | After::Scalars(_) => {}
        }
    }
    let Some(covered) = group.domain().map(|domain| domain.cuboid) else { return };
    group.dead.clear();
    for used in Access::of(&group.passes).fields {
        if used.written && !used.wide && !live.has(&used.field) {
            group.dead.insert(used.field.id);
        }
        if used.loaded || covered == used.field.partition.whole() {
            live.set(&used.field, used.loaded);
        }
    }
}
