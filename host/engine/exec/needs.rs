//! The memory that a loop will take as it runs: for scratch fields, and for wider halos.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Executor;
use crate::engine::plan::{After, Source, Step, lower};
use crate::engine::store::{FieldCell, Need, Storage};
use crate::error::Result;

/// The fields that some steps reach in memory, each with its widest halo.
#[derive(Default)]
struct Reach {
    widths: BTreeMap<u64, (Rc<FieldCell>, i64)>,
    swaps: Vec<[Rc<FieldCell>; 2]>,
}

impl Reach {
    /// Returns whether that is news.
    fn note(&mut self, field: &Rc<FieldCell>, width: i64) -> bool {
        let (_, known) = self.widths.entry(field.id).or_insert_with(|| (field.clone(), -1));
        std::mem::replace(known, width.max(*known)) < width
    }

    fn add(&mut self, step: &Step, resident: bool) {
        match step {
            Step::Group(group) => {
                let lowered = group.lowered.get_or_init(|| lower(group, resident));
                let at_points = lowered.sources.iter().filter_map(|source| match source {
                    Source::Point(field) | Source::First(field) => Some(field),
                    Source::Across(halo) => Some(&halo.field),
                    _ => None,
                });
                for field in at_points.chain(lowered.gathers.iter().map(|gather| &gather.1)) {
                    self.note(field, 0);
                }
                for halo in &lowered.halos {
                    self.note(&halo.field, halo.width);
                }
                self.swaps.extend(group.tail.iter().filter_map(|after| match after {
                    After::Swap(pair) => Some(pair.clone()),
                    _ => None,
                }));
            }
            Step::Loop(it) => it.body.iter().for_each(|step| self.add(step, resident)),
            Step::Transfer(transfer) => {
                self.note(&transfer.from, 0);
                self.note(&transfer.to, 0);
            }
            Step::Watch(_) => {}
        }
    }

    /// Storage moves in a swap, so sooner or later each side needs what the other does.
    fn follow_swaps(&mut self) {
        let (swaps, mut has_changed) = (std::mem::take(&mut self.swaps), true);
        while std::mem::take(&mut has_changed) {
            for (from, to) in swaps.iter().flat_map(|[a, b]| [(a, b), (b, a)]) {
                let width = self.widths.get(&from.id).map(|known| known.1);
                has_changed |= width.is_some_and(|width| self.note(to, width));
            }
        }
    }
}

impl Executor {
    /// Whether what these steps allocate will fit, if they run again and again.
    pub fn check_needs(&self, body: &[Step]) -> Result<()> {
        let mut reach = Reach::default();
        body.iter().for_each(|step| reach.add(step, self.machine.is_resident()));
        reach.follow_swaps();
        let (mut needs, mut copy) = (Vec::new(), vec![0; self.machine.shards.len()]);
        for (field, width) in reach.widths.values() {
            let bytes = |pad| Storage::bytes(&field.partition, field.element.width.size, pad);
            let storage = field.storage.borrow();
            if storage.is_none() {
                needs.push(Need { name: field.label(), bytes: bytes(1) });
            }
            let (pad, borrowed) = storage.as_ref().map_or((1, 0), |it| (it.pad, it.borrowed));
            if pad < *width && borrowed == 0 {
                let (old, new) = (bytes(pad), bytes(*width));
                let more = new.iter().zip(&old).map(|(new, old)| new - old).collect();
                needs.push(Need { name: format!("the halo of {}", field.label()), bytes: more });
                copy.iter_mut().zip(old).for_each(|(most, old)| *most = old.max(*most));
            }
        }
        if copy.iter().any(|&bytes| bytes > 0) {
            needs.push(Need { name: "one more copy while a halo grows".into(), bytes: copy });
        }
        if needs.is_empty() { Ok(()) } else { self.machine.ledger.check(&needs) }
    }
}
