//! How the values of a field become those of a matrix: a map from each slot to its terms.
//!
//! A slot sums its terms in an order that does not depend on the cuts, so no atomics are needed.

use std::panic::Location;
use std::rc::{Rc, Weak};

use bytemuck::Pod;
use kernweave_device::Float;

use super::Matrix;
use super::format::Slot;
use super::readback::Fetched;
use crate::api::field::{Bound, Field, Layout};
use crate::api::maps::{Draft, Map, Run};
use crate::backend::comm::Call;
use crate::backend::device::{Code, Width};
use crate::engine::plan::{Apply, Domain, Mapped, Operand, Pass, Reach};
use crate::engine::store::{FieldCell, MOST_POINTS, MapStore};
use crate::error::{Error, Result, Site};
use crate::gpu_kernels::sparse::{AddToSlot, ClearSlot, FillSlot};

pub(crate) struct Supply {
    map: Map,
    /// Whether every entry has a term, so that a slot without one is padding.
    is_full: bool,
}

/// A row whose terms are asked for.
pub(super) struct Wanted<'a, T> {
    pub row: u64,
    pub entries: &'a [Slot<T>],
    /// The number of its first entry among all of the matrix, row by row.
    pub first: u64,
}

/// What the terms of a supply are.
#[derive(Clone)]
pub(super) enum Origin {
    /// The entries, row by row.
    Entries,
    /// A value on each link of a map.
    Links(Weak<MapStore>),
    /// Element matrices through the maps of their rows and columns, in a field of this shape.
    Elements([Weak<MapStore>; 2], Vec<u64>),
}

impl Origin {
    fn maps(&self) -> &[Weak<MapStore>] {
        match self {
            Self::Entries => &[],
            Self::Links(map) => std::slice::from_ref(map),
            Self::Elements(maps, _) => maps,
        }
    }

    fn is(&self, other: &Self) -> bool {
        let has_maps =
            self.maps().iter().map(Weak::as_ptr).eq(other.maps().iter().map(Weak::as_ptr));
        match (self, other) {
            (Self::Elements(_, ours), Self::Elements(_, theirs)) => has_maps && ours == theirs,
            _ => has_maps,
        }
    }
}

/// Those that have been made for a structure, and whose maps may still be used.
#[derive(Default)]
pub(super) struct Supplies(Vec<(Origin, Rc<Supply>)>);

impl Supply {
    pub fn sources(&self) -> &Layout {
        self.map.targets()
    }

    /// What sets the `values` of a matrix to the sums of `terms`, or `adds` those to them.
    pub(super) fn pass<T: Float>(
        &self,
        values: &Field<T>,
        terms: &Rc<FieldCell>,
        adds: bool,
        site: Site,
    ) -> Pass {
        let has_parts = self.map.store.positions > 0;
        let reach = if has_parts { Reach::Part(Width::of::<T>()) } else { Reach::Target };
        let terms =
            Operand::Mapped(Mapped { map: self.map.store.clone(), field: terms.clone(), reach });
        let slot = || Operand::Field(values.cell().clone());
        let calls = if self.is_full && !adds {
            vec![Apply::new(Code::of::<_, T>(FillSlot), [terms], [slot()])]
        } else {
            let clear = Apply::new(Code::of::<_, T>(ClearSlot), [slot()], [slot()]);
            let add = Apply::new(Code::of::<_, T>(AddToSlot), [slot(), terms], []);
            (!adds).then_some(clear).into_iter().chain([add]).collect()
        };
        Pass { calls, domain: Some(Domain::whole(&values.layout().partition)), site, raw: None }
    }
}

impl<T: Float> Matrix<T> {
    /// The supply from this origin, which is made now if there is none.
    pub(super) fn supply(
        &self,
        origin: Origin,
        make: impl FnOnce() -> Result<Supply>,
    ) -> Result<Rc<Supply>> {
        let known = self.supplies.borrow().0.iter().find(|(known, _)| known.is(&origin)).cloned();
        if let Some((_, supply)) = known {
            return Ok(supply);
        }
        // The ranks drop their maps at the same line, as they do their fields.
        let is_alive =
            |(origin, _): &(Origin, _)| origin.maps().iter().all(|map| map.strong_count() > 0);
        self.supplies.borrow_mut().0.retain(is_alive);
        let supply = Rc::new(make()?);
        self.supplies.borrow_mut().0.push((origin, supply.clone()));
        Ok(supply)
    }

    /// A new supply, in which `terms_of` appends a column and a link for each term of a row, in the
    /// order of their sums. Each point of the `sources` has this many `parts`, or else one value.
    pub(super) fn supply_by_rows(
        &self,
        call: Call,
        (sources, parts): (&Layout, u32),
        terms_of: impl Fn(Wanted<T>, &mut Vec<[u64; 2]>) + Sync,
    ) -> Result<Supply> {
        let (slots, machine) = (&self.structure.slots, sources.runtime.machine());
        let draft =
            Draft { positions: parts, is_private: true, ..Draft::new(call, slots, sources)? };
        self.require_few_slots()?;
        let entries = &self.structure.entries;
        let firsts =
            Vec::from_iter(machine.local.clone().map(|shard| entries.range_of(shard).start));
        let (mut shards, mut fault) = (Vec::from_iter(firsts.iter().map(|_| Vec::new())), None);
        let mut is_full = true;
        let work = |fetched: Fetched<T>| {
            (fetched.local, runs_of(&fetched, firsts[fetched.local], &terms_of))
        };
        self.for_each_piece(call, work, |(local, found)| match found {
            Ok((runs, all_have_terms)) => {
                shards[local].extend(runs);
                is_full &= all_have_terms;
            }
            Err(place) => fault = fault.or(Some(place)),
        })?;
        let fault = fault.map(|[row, column]| {
            let cause = format!(
                "a value is meant for the entry ({row}, {column}), which the matrix does not have"
            );
            Error::statement(call.site, cause)
        });
        machine.comm.agree(call, fault.map_or(Ok(()), Err))?;
        let is_full = machine.comm.all_gather(call, &is_full)?.into_iter().all(|is_full| is_full);
        let map = draft.with_runs(shards)?;
        if map.store.positions != parts {
            return Err(too_large("elements"));
        }
        Ok(Supply { map, is_full })
    }

    /// A pass counts a shard's points in 31 bits.
    pub(super) fn require_few_slots(&self) -> Result<()> {
        let mut slots = self.structure.slots.partition.points();
        if slots.any(|slots| slots >= MOST_POINTS) { Err(too_large("entries")) } else { Ok(()) }
    }

    /// A supply with one value a point of `sources`. `terms_of` gets a row and the columns of its
    /// entries.
    #[track_caller]
    pub(crate) fn supply_from(
        &self,
        sources: &Layout,
        terms_of: impl Fn(u64, &mut dyn Iterator<Item = u64>, &mut Vec<[u64; 2]>) + Sync,
    ) -> Result<Supply> {
        let call = self.call("preparing new values for a matrix", Location::caller());
        self.supply_by_rows(call, (sources, 0), |wanted, terms| {
            terms_of(wanted.row, &mut wanted.entries.iter().map(|entry| entry.column), terms)
        })
    }

    /// Records that the entries become the sums of these `terms`, or that it `adds` those.
    #[track_caller]
    pub(crate) fn take<E: Pod>(
        &mut self,
        supply: Result<Rc<Supply>>,
        terms: &Field<E>,
        adds: bool,
    ) {
        let (site, runtime) = (Location::caller(), self.values.runtime());
        let supply = supply.and_then(|supply| match supply.sources() == terms.layout() {
            true => Ok(supply),
            false => Err(Error::statement(
                site,
                format!(
                    "{} has {} points, and is not on the layout of {} from which the matrix takes its values",
                    terms.cell().label(),
                    terms.layout().points(),
                    supply.sources().points()
                ),
            )),
        });
        let supply = match supply {
            Ok(supply) => supply,
            Err(error) => return runtime.fail(error),
        };
        self.expect_new_values();
        let mut bound = Bound::in_world(runtime);
        bound.then(self.statements_of_refresh());
        bound.record_pass(supply.pass(&self.values, terms.cell(), adds, site));
    }
}

fn too_large(what: &str) -> Error {
    Error::Memory(format!(
        "a shard has too many {what} for a statement to give a matrix its values; name a device \
         several times to give it more shards, as in --devices gpu0,gpu0"
    ))
}

/// The lists of a piece's slots, and whether each entry has a term. It fails with the place of a term
/// that has no entry. The shard's entries count from `first`.
fn runs_of<T>(
    Fetched { piece, slots, entries, .. }: &Fetched<T>,
    first: u64,
    terms_of: impl Fn(Wanted<T>, &mut Vec<[u64; 2]>),
) -> Result<(Vec<Run>, bool), [u64; 2]> {
    // For each term its entry and its link, and for each entry how many it has.
    let (mut owners, mut links, mut counts) = (Vec::new(), Vec::new(), vec![0_u32; entries.len()]);
    let (mut terms, mut start) = (Vec::new(), 0);
    for row in piece.rows.clone() {
        let len = entries[start..].iter().take_while(|entry| entry.row == row).count();
        let of_row = &entries[start..start + len];
        terms_of(
            Wanted { row, entries: of_row, first: first + piece.entries.start + start as u64 },
            &mut terms,
        );
        for [column, link] in terms.drain(..) {
            let found = of_row.binary_search_by_key(&column, |entry| entry.column);
            let entry = start + found.map_err(|_| [row, column])?;
            counts[entry] += 1;
            owners.push(entry as u32);
            links.push(link);
        }
        start += len;
    }

    let empty = |slots: &std::ops::Range<u64>| Run {
        first: slots.start,
        counts: vec![0; (slots.end - slots.start) as usize],
        links: Vec::new(),
    };
    let mut runs = Vec::from_iter(slots.iter().map(empty));
    let place_of = |entry: &Slot<T>| {
        let run = slots.partition_point(|slots| slots.end <= entry.number);
        (run, (entry.number - slots[run].start) as usize)
    };
    for ((run, slot), &count) in entries.iter().map(place_of).zip(&counts) {
        runs[run].counts[slot] = count;
    }
    let starts = Vec::from_iter(runs.iter_mut().map(|run| {
        let mut starts = run.counts.clone();
        let total =
            starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        run.links.resize(total as usize, 0);
        starts
    }));
    let next = entries.iter().map(place_of).map(|(run, slot)| (run as u32, starts[run][slot]));
    let mut next = Vec::from_iter(next);
    for (entry, link) in owners.into_iter().zip(links) {
        let (run, place) = &mut next[entry as usize];
        runs[*run as usize].links[*place as usize] = link;
        *place += 1;
    }
    Ok((runs, !counts.contains(&0)))
}
