//! Finds the stores that nothing reads, by walking a plan backwards.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Access, After, Group, Step};
use crate::engine::store::FieldCell;

/// Whether each field's values may still be read.
#[derive(Clone)]
struct Live<'a> {
    known: FxHashMap<u64, (Rc<FieldCell>, bool)>,
    /// What holds for the others.
    is_dead_at_the_end: &'a dyn Fn(&FieldCell) -> bool,
}

impl Live<'_> {
    fn has(&self, field: &FieldCell) -> bool {
        self.known.get(&field.id).map_or_else(|| !(self.is_dead_at_the_end)(field), |entry| entry.1)
    }

    fn set(&mut self, field: &Rc<FieldCell>, live: bool) {
        self.known.insert(field.id, (field.clone(), live));
    }

    /// Adds what is live on another path.
    fn join(&mut self, other: &Self) {
        self.known.values_mut().for_each(|(field, live)| *live |= other.has(field));
        other.known.values().filter(|entry| entry.1).for_each(|(field, _)| self.set(field, true));
    }
}

pub(super) fn mark_dead_stores(
    steps: &mut [Step],
    is_dead_at_the_end: &dyn Fn(&FieldCell) -> bool,
) {
    let at_the_end = Live { known: FxHashMap::default(), is_dead_at_the_end };
    walk(steps, &mut at_the_end.clone(), &mut vec![at_the_end]);
}

/// `exits` holds what is live after all the steps, and after each enclosing loop.
fn walk<'a>(steps: &mut [Step], live: &mut Live<'a>, exits: &mut Vec<Live<'a>>) {
    for step in steps.iter_mut().rev() {
        match step {
            Step::Group(group) => walk_group(group, live, exits),
            Step::Transfer(transfer) => live.set(&transfer.from, true),
            Step::Watch(_) => {}
            Step::Checked { fused, .. } => walk(fused, live, exits),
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

fn walk_group<'a>(group: &mut Group, live: &mut Live<'a>, exits: &[Live<'a>]) {
    for after in group.tail.iter().rev() {
        match after {
            After::Swap(pair) => pair.iter().for_each(|field| live.set(field, true)),
            After::Stop(stop) => live.join(&exits[exits.len() - 1 - stop.outward]),
            After::Finish(_) | After::Scalars(_) => {}
        }
    }
    let Some(covered) = group.domain().map(|domain| domain.cuboid) else { return };
    group.dead.clear();
    group.spent.clear();
    for used in Access::of(&group.passes).fields {
        if used.written && !used.wide && !live.has(&used.field) {
            group.dead.insert(used.field.id);
        } else if used.field.is_scratch.get() && !live.has(&used.field) {
            group.spent.push(used.field.id);
        }
        if used.loaded || covered == used.field.partition.whole() {
            live.set(&used.field, used.loaded);
        }
    }
}
