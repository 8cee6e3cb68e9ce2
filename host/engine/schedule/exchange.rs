//! All that a stage moves between and within the shards this time: stale halos, the ghosts of
//! maps, or the points of a transfer.

use std::rc::Rc;

use super::copies::{Copies, Copy, Manner, Shape};
use super::fill::Fill;
use super::lower::Gathered;
use super::{Stage, Work};
use crate::backend::comm::{Call, Detail};
use crate::engine::plan::{Beyond, Transfer};
use crate::engine::store::{Cuboid, FieldCell, Filled, Machine, MapStore, Route, State, Storage};
use crate::error::Result;

pub(super) struct Copying<'a> {
    pub copy: Rc<Copy>,
    pub call: Call,
    /// The source and the target.
    pub ends: [Rc<Storage>; 2],
    /// None for a transfer, and for a field that another's boundary reads.
    pub filling: Option<Filling<'a>>,
    /// Whether it writes beyond the walls of such a field.
    spoils_halo: bool,
}

pub(super) struct Filling<'a> {
    /// The fill's place among the stage's.
    number: usize,
    pub fill: &'a Fill,
    wanted: Filled,
    /// Whether the boundaries' kernels have to run.
    pub needs_kernels: bool,
}

pub(super) struct Gathering<'a> {
    /// The gather's place among the stage's.
    pub number: usize,
    pub map: &'a MapStore,
    pub field: &'a FieldCell,
    pub route: Rc<Route>,
    pub call: Call,
}

#[derive(Default)]
pub(crate) struct Exchange<'a> {
    pub(super) copies: Vec<Copying<'a>>,
    /// For the maps that have ghosts anywhere.
    pub(super) gathers: Vec<Gathering<'a>>,
}

impl<'a> Exchange<'a> {
    /// None if it needs a new route, unless it `may_make` those.
    pub fn of(
        stage: &'a Stage,
        machine: &Machine,
        copies: &Copies,
        may_make: bool,
    ) -> Result<Option<Self>> {
        let mut this = Self::default();
        let call = |name, field: &FieldCell| {
            let layout = field.partition.hash();
            let detail = Detail { layout, count: 0, element: field.element.name };
            Call::new(name, stage.call.site).with(detail)
        };
        let copying = |name, fields: [&FieldCell; 2], manner: Manner| {
            let ends = [fields[0].stored(machine)?, fields[1].stored(machine)?];
            let (shape, call) = (Shape::new(fields, &ends, manner), call(name, fields[0]));
            let make = may_make.then_some(|| Copy::new(machine, call, &shape, fields, &ends));
            let copy = copies.find(&shape, make)?;
            Result::Ok(copy.map(|copy| Copying {
                copy,
                call,
                ends,
                filling: None,
                spoils_halo: false,
            }))
        };
        if let Work::Transfer(Transfer { from, to, maps, .. }) = &stage.work {
            let manner = Manner { maps: *maps, halo: 0, wraps: [false; 3], slot: 0 };
            let Some(copying) = copying("copy", [from, to], manner)? else { return Ok(None) };
            this.copies.push(copying);
        }
        for (number, fill) in stage.fills.iter().enumerate() {
            let field = &*fill.halo.field;
            let (wanted, state) = (fill.wanted(), field.stored(machine)?.state.get());
            // Nothing tells whether another field has changed.
            if state.halo.covers(wanted) && fill.others().next().is_none() {
                continue;
            }
            let halo = wanted.width;
            for other in fill.others() {
                let maps = fill.maps_of_others();
                let manner = Manner { maps, halo, wraps: [false; 3], slot: this.copies.len() };
                let Some(copying) = copying("halo exchange", [other; 2], manner)? else {
                    return Ok(None);
                };
                let spoils_halo = maps.iter().any(|map| map.beyond.contains(&Beyond::Wrap));
                this.copies.push(Copying { spoils_halo, ..copying });
            }
            let manner =
                Manner { maps: fill.maps(), halo, wraps: fill.wraps, slot: this.copies.len() };
            let Some(copying) = copying("halo exchange", [field; 2], manner)? else {
                return Ok(None);
            };
            let needs_kernels = !fill.is_between_shards && !state.constants.covers(wanted);
            let filling = Some(Filling { number, fill, wanted, needs_kernels });
            this.copies.push(Copying { filling, ..copying });
        }
        for (number, Gathered { map, field, .. }) in stage.gathers().iter().enumerate() {
            if !map.has_ghosts {
                continue;
            }
            let call = call("ghost exchange", field);
            let key = (field.element.width.size, number);
            let mut routes = map.routes.borrow_mut();
            let route = match routes.iter().find(|(known, _)| *known == key) {
                Some((_, route)) => route.clone(),
                None if !may_make => return Ok(None),
                None => {
                    Route::describe(machine, call, &map.messages);
                    let route = Rc::new(Route::new(machine, call, &map.messages, key.0)?);
                    routes.push((key, route.clone()));
                    route
                }
            };
            this.gathers.push(Gathering { number, map, field, route, call });
        }
        Ok(Some(this))
    }

    /// Appends all that its commands depend on, besides the stage and its storage.
    pub(super) fn spell(&self, key: &mut Vec<u64>) {
        for Copying { copy, filling, .. } in &self.copies {
            key.push(copy.route.id);
            key.extend(filling.iter().map(|f| 2 * f.number as u64 + u64::from(f.needs_kernels)));
        }
    }

    /// Whether any points pass between two shards of the job, so that all shards meet.
    pub(super) fn crosses(&self) -> bool {
        !self.gathers.is_empty() || self.copies.iter().any(|copying| copying.copy.crosses)
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = (&Rc<Route>, Call)> {
        let copies = self.copies.iter().map(|copying| (&copying.copy.route, copying.call));
        copies.chain(self.gathers.iter().map(|gathering| (&gathering.route, gathering.call)))
    }

    /// The points of a local shard that need nothing of it.
    pub(super) fn interior(&self, machine: &Machine, local: usize) -> Option<Cuboid> {
        let shard = machine.local.start + local;
        let fillings = self.copies.iter().flat_map(|copying| &copying.filling);
        let halos = fillings.map(|filling| filling.fill.interior(shard, filling.needs_kernels));
        let rows = self.gathers.iter().map(|Gathering { map, .. }| {
            let rows = &map.parts[local].interior;
            map.points.whole().with(2, rows.start, rows.end)
        });
        halos.chain(rows).reduce(|a, b| a.intersect(&b))
    }

    /// The storages whose halos it fills, and their states afterwards.
    pub fn filled(&self) -> impl Iterator<Item = (&Rc<Storage>, State)> {
        self.copies.iter().filter_map(
            |Copying { ends: [_, storage], filling, spoils_halo, .. }| {
                if *spoils_halo {
                    let is_touched = storage.state.get().is_touched;
                    return Some((storage, State { is_touched, ..State::default() }));
                }
                let Filling { fill, wanted, .. } = filling.as_ref()?;
                Some((storage, fill.after(storage.state.get(), *wanted)))
            },
        )
    }
}
