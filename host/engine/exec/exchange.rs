//! All that a group needs from other shards: halos and the ghosts of matrices.

use std::rc::Rc;

use super::halo::Filling;
use super::{Executor, Flow};
use crate::backend::comm::{Call, Detail};
use crate::engine::plan::Lowered;
use crate::engine::store::{Cuboid, FieldCell, Machine, MatrixStore, Route};
use crate::error::{Result, Site};

/// Ghosts on their way.
struct Fetching {
    matrix: Rc<MatrixStore>,
    route: Rc<Route>,
    call: Call,
}

/// The exchanges of one group, from their start on.
pub(super) struct Exchange {
    halos: Vec<Filling>,
    /// One for each of the group's gathers, if its matrix has ghosts anywhere.
    gathers: Vec<Option<Fetching>>,
    overlaps: bool,
}

impl Executor {
    pub(super) fn begin_exchange(&self, lowered: &Lowered, site: Site) -> Flow<Exchange> {
        lowered.halos.iter().try_for_each(|halo| self.widen(halo, site))?;
        let mut exchange = Exchange { halos: Vec::new(), gathers: Vec::new(), overlaps: false };
        for halo in &lowered.halos {
            exchange.halos.extend(self.start_halo(halo, exchange.halos.len(), site)?);
        }
        for (slot, (matrix, field)) in lowered.gathers.iter().enumerate() {
            exchange.gathers.push(self.start_gather(matrix, field, slot, site)?);
        }
        exchange.overlaps =
            !lowered.reads_across && exchange.routes().any(|(route, _)| !route.is_idle());
        Ok(exchange)
    }

    fn start_gather(
        &self,
        matrix: &Rc<MatrixStore>,
        field: &FieldCell,
        slot: usize,
        site: Site,
    ) -> Result<Option<Fetching>> {
        let (machine, storage) = (&self.machine, field.stored(&self.machine)?);
        if !matrix.has_ghosts {
            return Ok(None);
        }
        let detail =
            Detail { layout: matrix.partition.hash(), count: 0, element: field.element.name };
        let (call, key) =
            (Call::new("ghost exchange", site).with(detail), (field.element.width.size, slot));
        let mut routes = matrix.routes.borrow_mut();
        let route = match routes.iter().find(|known| known.0 == key) {
            Some((_, route)) => route.clone(),
            None => {
                let route = Rc::new(Route::new(machine, call, &matrix.messages, key.0)?);
                routes.push((key, route.clone()));
                route
            }
        };
        for (local, shard) in machine.local.clone().enumerate() {
            let from = storage.parts[local].address(matrix.partition.box_of(shard).lo);
            let (list, ends) = (&matrix.parts[local].exported, [from, route.outbox(local)]);
            // SAFETY: the matrix lists points of its own shard, as many as its messages hold.
            unsafe { self.copy_listed(local, list, ends, field.element.width)? };
        }
        route.start(machine)?;
        Ok(Some(Fetching { matrix: matrix.clone(), route, call }))
    }
}

impl Exchange {
    fn routes(&self) -> impl Iterator<Item = (&Route, Call)> {
        let halos = self.halos.iter().map(|it| (&it.copying.copy.route, it.copying.call));
        halos.chain(self.gathers.iter().flatten().map(|it| (&*it.route, it.call)))
    }

    /// The points of a local shard that can run while messages travel, if any travel.
    pub fn interior(&self, machine: &Machine, local: usize) -> Option<Cuboid> {
        let halos = self.halos.iter().map(|filling| filling.interior(machine.local.start + local));
        let rows = self.gathers.iter().flatten().map(|fetching| {
            let rows = &fetching.matrix.parts[local].interior;
            fetching.matrix.partition.whole().with(2, rows.start, rows.end)
        });
        halos.chain(rows).filter(|_| self.overlaps).reduce(|a, b| a.intersect(&b))
    }

    pub fn post(&self, machine: &Machine) -> Result<()> {
        self.routes().try_for_each(|(route, call)| route.post(machine, call))
    }

    pub fn finish(&self, executor: &Executor) -> Result<()> {
        self.halos.iter().try_for_each(|filling| executor.finish_halo(filling))?;
        self.gathers.iter().flatten().try_for_each(|it| it.route.finish(&executor.machine, it.call))
    }

    pub fn inbox(&self, gather: usize, local: usize) -> u64 {
        self.gathers[gather].as_ref().expect("the matrix has ghosts").route.inbox(local)
    }
}
