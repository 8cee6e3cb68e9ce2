//! The filling of a halo: first with copies of points of the grid, then side by side with the
//! boundaries' kernels, in the order of the axes.

use std::cell::OnceCell;
use std::rc::Rc;

use super::lower::{Lowered, Part, lower};
use crate::engine::plan::{
    Access, Apply, AxisMap, Beyond, Domain, Group, Halo, Operand, Pass, Side,
};
use crate::engine::store::{Cuboid, FieldCell, Filled, State};
use crate::error::Site;

pub(super) struct Fill {
    pub halo: Halo,
    site: Site,
    /// Most halos hold constants beyond the walls, and never need these.
    kernels: OnceCell<Vec<(Cuboid, Lowered)>>,
}

impl Fill {
    pub fn new(halo: Halo, site: Site) -> Self {
        Self { halo, site, kernels: OnceCell::new() }
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.halo.boundaries.sides.iter().flatten()
    }

    /// The borrowed fields whose ghosts lie beyond its walls.
    pub fn lenders(&self) -> impl Iterator<Item = &Rc<FieldCell>> {
        self.sides().filter_map(Side::lender)
    }

    /// What a halo holds that is up to date now.
    pub fn wanted(&self) -> Filled {
        let args = self.sides().flat_map(|side| &side.kernel).flat_map(|kernel| &kernel.args);
        let versions = args.map(|arg| match arg {
            Operand::Scalar(slot) => slot.cells.version.get(),
            Operand::Table(cells) => cells.version.get(),
            _ => 0,
        });
        let Halo { boundaries, width, .. } = &self.halo;
        Filled { boundaries: boundaries.id, width: *width, versions: versions.sum() }
    }

    /// The state of a storage once it has been filled.
    pub fn after(&self, mut state: State, wanted: Filled) -> State {
        if !state.constants.covers(wanted) {
            let is_constant = self.sides().all(Side::is_constant);
            state.constants = if is_constant { wanted } else { Filled::default() };
        }
        State { halo: wanted, ..state }
    }

    /// Where the copied points come from.
    pub fn maps(&self) -> [AxisMap; 3] {
        [0, 1, 2].map(|axis| AxisMap {
            beyond: self.halo.boundaries.sides[axis].each_ref().map(|side| side.beyond),
            ..AxisMap::same(axis)
        })
    }

    /// The points of a shard that need nothing from another shard or from a boundary's kernel.
    pub fn interior(&self, shard: usize, needs_kernels: bool) -> Cuboid {
        let Halo { field, boundaries, width } = &self.halo;
        let mut inner = field.partition.box_of(shard);
        for &axis in field.partition.axes() {
            let is_ready = |side: usize, at_wall: bool| {
                let is_copied = boundaries.sides[axis][side].beyond != Beyond::Nowhere;
                let is_within = field.partition.counts()[axis] == 1;
                !needs_kernels && at_wall && (!is_copied || is_within)
            };
            if !is_ready(0, inner.lo[axis] == 0) {
                inner.lo[axis] += width;
            }
            if !is_ready(1, inner.hi[axis] == field.partition.whole().hi[axis]) {
                inner.hi[axis] -= width;
            }
        }
        inner
    }

    /// The points beyond each wall that has a kernel, with that kernel.
    pub fn kernels(&self) -> &[(Cuboid, Lowered)] {
        self.kernels.get_or_init(|| {
            let axes = self.halo.field.partition.axes().iter();
            let sides = axes.flat_map(|&axis| [(axis, 0), (axis, 1)]);
            sides.filter_map(|(axis, side)| self.kernel(axis, side)).collect()
        })
    }

    fn kernel(&self, axis: usize, side: usize) -> Option<(Cuboid, Lowered)> {
        let Halo { field, boundaries, width } = &self.halo;
        let rule = &boundaries.sides[axis][side];
        let mut call = match &rule.kernel {
            Some(_) if rule.lender().is_some_and(|lender| lender.id == field.id) => return None,
            Some(kernel) => kernel.clone(),
            None if rule.beyond != Beyond::Nowhere => return None,
            None => Apply::copy(Operand::zeros(field.element.width), Operand::Own),
        };
        let operands = call.args.iter_mut().chain(&mut call.outputs);
        for own in operands.filter(|operand| matches!(operand, Operand::Own)) {
            *own = Operand::Field(field.clone());
        }
        let partition = &field.partition;
        let domain = Some(Domain::whole(partition));
        let passes = vec![Pass { calls: vec![call], domain, site: self.site, raw: None }];
        let group = Group { passes, ..Group::new(self.site) };
        let all = partition.whole().grown(partition.halo(*width));
        let first = [-width, partition.whole().hi[axis]][side];
        let lowered = lower(&group, &Access::of(&group.passes), Part::Whole);
        Some((all.with(axis, first, first + width), lowered))
    }
}
