//! Fills a halo: first with copies of points of the grid, then side by side with the boundaries'
//! kernels, in the order of the axes.

use std::rc::Rc;

use super::pace::Entry;
use super::transfer::Copying;
use super::words::Target;
use super::{Executor, Flow};
use crate::backend::comm::Call;
use crate::engine::plan::{
    Apply, AxisMap, Beyond, Domain, Group, Halo, Operand, Pass, Side, lower,
};
use crate::engine::store::{Cuboid, FieldCell, Filled, Storage};
use crate::error::{Error, Result, Site};

/// A halo that is being filled.
pub(super) struct Filling {
    halo: Halo,
    storage: Rc<Storage>,
    wanted: Filled,
    /// Whether the boundaries' kernels have to run.
    needs_kernels: bool,
    pub copying: Copying,
    site: Site,
}

impl Filling {
    /// The points of a shard that need nothing which is still to come.
    pub fn interior(&self, shard: usize) -> Cuboid {
        let partition = &self.halo.field.partition;
        let (mut inner, whole) = (partition.box_of(shard), partition.whole());
        for &axis in partition.axes() {
            let is_ready = |side: usize, at_wall: bool| {
                let is_copied = self.halo.boundaries.sides[axis][side].beyond != Beyond::Nowhere;
                let is_within = partition.counts()[axis] == 1;
                !self.needs_kernels && at_wall && (!is_copied || is_within)
            };
            if !is_ready(0, inner.lo[axis] == 0) {
                inner.lo[axis] += self.halo.width;
            }
            if !is_ready(1, inner.hi[axis] == whole.hi[axis]) {
                inner.hi[axis] -= self.halo.width;
            }
        }
        inner
    }
}

impl Executor {
    /// Gives a field room for its halo.
    pub(super) fn widen(&self, Halo { field, boundaries, width }: &Halo, site: Site) -> Flow {
        let lenders = boundaries.sides.iter().flatten().filter_map(Side::lender);
        for field in lenders.chain([field]) {
            let Storage { pad, borrowed, .. } = *field.stored(&self.machine)?;
            if borrowed != 0 && pad < *width {
                let cause =
                    format!("{} has {pad} ghost layers, and {width} are read", field.label());
                return Err(Error::statement(site, cause).into());
            }
        }
        if field.stored(&self.machine)?.pad >= *width {
            return Ok(());
        }
        // The copy must not fall behind a closed gate.
        self.settle_stops(Call::new("halo exchange", site))?;
        let wider = Rc::new(FieldCell::new(field.partition.clone(), field.element, field.made_at));
        wider.storage.replace(Some(Rc::new(Storage::zeros(&self.machine, field, *width)?)));
        let [from, to] = [field, &wider].map(|field| Operand::Field(field.clone()));
        let pass = Pass::copy(from, to, Some(Domain::whole(&field.partition)), site);
        self.group(&Group { passes: vec![pass], ..Group::new(site) })?;
        field.storage.swap(&wider.storage);
        Ok(())
    }

    /// Starts to fill a halo, unless it is up to date.
    pub(super) fn start_halo(
        &self,
        halo: &Halo,
        slot: usize,
        site: Site,
    ) -> Result<Option<Filling>> {
        let (storage, sides) = (halo.field.stored(&self.machine)?, &halo.boundaries.sides);
        let args =
            sides.iter().flatten().flat_map(|side| &side.kernel).flat_map(|kernel| &kernel.args);
        let versions = args.map(|arg| match arg {
            Operand::Scalar(slot) => slot.cells.version.get(),
            Operand::Table(cells) => cells.version.get(),
            _ => 0,
        });
        let wanted =
            Filled { boundaries: halo.boundaries.id, width: halo.width, versions: versions.sum() };
        if storage.halo.get().covers(wanted) {
            return Ok(None);
        }
        let maps = [0, 1, 2].map(|axis| AxisMap {
            beyond: sides[axis].each_ref().map(|side| side.beyond),
            ..AxisMap::same(axis)
        });
        let copying = self.start_copy([&halo.field; 2], maps, (halo.width, slot), site)?;
        let needs_kernels = !storage.constants.get().covers(wanted);
        Ok(Some(Filling { halo: halo.clone(), storage, wanted, needs_kernels, copying, site }))
    }

    pub(super) fn finish_halo(&self, filling: &Filling) -> Result<()> {
        let Filling { halo, storage, wanted, .. } = filling;
        self.finish_copy(&filling.copying)?;
        if filling.needs_kernels {
            for &axis in halo.field.partition.axes() {
                (0..2).try_for_each(|side| self.run_boundary(filling, axis, side))?;
            }
            let is_constant = halo.boundaries.sides.iter().flatten().all(|side| side.is_constant());
            storage.constants.set(if is_constant { *wanted } else { Filled::default() });
        }
        storage.halo.set(*wanted);
        self.pace.borrow_mut().note(Entry::Halo(storage.clone()));
        Ok(())
    }

    fn run_boundary(
        &self,
        Filling { halo, site, .. }: &Filling,
        axis: usize,
        side: usize,
    ) -> Result<()> {
        let (partition, width) = (&halo.field.partition, halo.field.element.width);
        let rule = &halo.boundaries.sides[axis][side];
        let mut call = match &rule.kernel {
            Some(_) if rule.lender().is_some_and(|lender| lender.id == halo.field.id) => {
                return Ok(());
            }
            Some(kernel) => kernel.clone(),
            None if rule.beyond != Beyond::Nowhere => return Ok(()),
            None => Apply::copy(Operand::zeros(width), Operand::Own),
        };
        let operands = call.args.iter_mut().chain(&mut call.outputs);
        for own in operands.filter(|operand| matches!(operand, Operand::Own)) {
            *own = Operand::Field(halo.field.clone());
        }
        let pass =
            Pass { calls: vec![call], domain: Some(Domain::whole(partition)), site, raw: None };
        let lowered =
            lower(&Group { passes: vec![pass], ..Group::new(site) }, self.machine.is_resident());
        let (all, wall) =
            (partition.whole().grown(partition.halo(halo.width)), partition.whole().hi[axis]);
        let slab = [all.with(axis, -halo.width, 0), all.with(axis, wall, wall + halo.width)][side];
        for (local, shard) in self.machine.local.clone().enumerate() {
            let points = partition.box_of(shard).grown(partition.halo(halo.width)).intersect(&slab);
            if partition.holds(shard) && !points.is_empty() {
                self.launch(&lowered, &Target::new(local, points), 0)?;
            }
        }
        Ok(())
    }
}
