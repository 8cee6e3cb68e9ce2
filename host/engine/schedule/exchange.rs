//! All that a stage moves between and within the shards this time: stale halos, the ghosts of
//! matrices, or the points of a transfer.

use std::rc::Rc;

use super::copies::{Copies, Copy, Shape};
use super::fill::Fill;
use super::{Stage, Work};
use crate::backend::comm::{Call, Detail};
use crate::engine::store::{
    Cuboid, FieldCell, Filled, Machine, MatrixStore, Route, State, Storage,
};
use crate::error::Result;

pub(super) struct Copying<'a> {
    pub copy: Rc<Copy>,
    pub call: Call,
    /// The source and the target.
    pub ends: [Rc<Storage>; 2],
    /// None for a transfer.
    pub filling: Option<Filling<'a>>,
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
    pub matrix: &'a MatrixStore,
    pub field: &'a FieldCell,
    pub route: Rc<Route>,
    pub call: Call,
}

#[derive(Default)]
pub(crate) struct Exchange<'a> {
    pub(super) copies: Vec<Copying<'a>>,
    /// For the matrices that have ghosts anywhere.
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
        if let Work::Transfer(transfer) = &stage.work {
            let fields = [&*transfer.from, &*transfer.to];
            let ends = [fields[0].stored(machine)?, fields[1].stored(machine)?];
            let shape = Shape::new(fields, &ends, transfer.maps, 0, 0);
            let call = call("copy", &transfer.from);
            let make = may_make.then_some(|| Copy::new(machine, call, &shape, fields, &ends));
            let Some(copy) = copies.find(&shape, make)? else { return Ok(None) };
            this.copies.push(Copying { copy, call, ends, filling: None });
        }
        for (number, fill) in stage.fills.iter().enumerate() {
            let field = &*fill.halo.field;
            let storage = field.stored(machine)?;
            let (wanted, state) = (fill.wanted(), storage.state.get());
            if state.halo.covers(wanted) {
                continue;
            }
            let ends = [storage.clone(), storage];
            let shape = Shape::new([field; 2], &ends, fill.maps(), wanted.width, this.copies.len());
            let call = call("halo exchange", field);
            let make = may_make.then_some(|| Copy::new(machine, call, &shape, [field; 2], &ends));
            let Some(copy) = copies.find(&shape, make)? else { return Ok(None) };
            let needs_kernels = !state.constants.covers(wanted);
            let filling = Some(Filling { number, fill, wanted, needs_kernels });
            this.copies.push(Copying { copy, call, ends, filling });
        }
        for (number, (matrix, field)) in stage.gathers().iter().enumerate() {
            if !matrix.has_ghosts {
                continue;
            }
            let call = call("ghost exchange", field);
            let key = (field.element.width.size, number);
            let mut routes = matrix.routes.borrow_mut();
            let route = match routes.iter().find(|(known, _)| *known == key) {
                Some((_, route)) => route.clone(),
                None if !may_make => return Ok(None),
                None => {
                    Route::describe(machine, call, &matrix.messages);
                    let route = Rc::new(Route::new(machine, call, &matrix.messages, key.0)?);
                    routes.push((key, route.clone()));
                    route
                }
            };
            this.gathers.push(Gathering { number, matrix, field, route, call });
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
        let rows = self.gathers.iter().map(|Gathering { matrix, .. }| {
            let rows = &matrix.parts[local].interior;
            matrix.partition.whole().with(2, rows.start, rows.end)
        });
        halos.chain(rows).reduce(|a, b| a.intersect(&b))
    }

    /// The storages whose halos it fills, and their states afterwards.
    pub fn filled(&self) -> impl Iterator<Item = (&Rc<Storage>, State)> {
        self.copies.iter().filter_map(|Copying { ends: [_, storage], filling, .. }| {
            let Filling { fill, wanted, .. } = filling.as_ref()?;
            Some((storage, fill.after(storage.state.get(), *wanted)))
        })
    }
}
