//! The filling of a halo: first with copies of points of the grid, then side by side with the
//! boundaries' kernels, in the order of the axes.

use std::cell::OnceCell;
use std::rc::Rc;

use bytemuck::Zeroable;
use kernweave_device::abi::{Role, Wall};

use super::lower::{Lowered, Part, lower};
use crate::engine::plan::{
    Apply, AxisMap, Beyond, Boundaries, Domain, Group, Halo, Operand, Pass, Side, Slice,
};
use crate::engine::store::{Cuboid, FieldCell, Filled, State};
use crate::error::Site;

pub(super) struct Fill {
    pub halo: Halo,
    /// The axes round which the kernels wrap for themselves, so that the halo stays empty there.
    pub wraps: [bool; 3],
    site: Site,
    /// Whether it leaves the walls to a chain.
    pub is_between_shards: bool,
    /// Most halos hold constants beyond the walls, and never need these.
    kernels: OnceCell<Vec<(Cuboid, Lowered)>>,
}

impl Fill {
    pub fn new(halo: Halo, wraps: [bool; 3], site: Site) -> Self {
        Self { halo, wraps, site, is_between_shards: false, kernels: OnceCell::new() }
    }

    /// One that brings the points of other shards, also from round the ends of the `periodic` axes.
    pub fn between_shards(
        field: Rc<FieldCell>,
        width: i64,
        periodic: [bool; 3],
        site: Site,
    ) -> Self {
        let side = |wraps| Side {
            beyond: if wraps { Beyond::Wrap } else { Beyond::Nowhere },
            ..Side::default()
        };
        // Programs number their boundaries from the other end.
        let id = !periodic.into_iter().fold(0, |bits, wraps| 2 * bits + u64::from(wraps));
        let sides = periodic.map(|wraps| [side(wraps), side(wraps)]);
        let boundaries = Rc::new(Boundaries { id, sides, pins: Vec::new() });
        Self {
            is_between_shards: true,
            ..Self::new(Halo { field, boundaries, width }, [false; 3], site)
        }
    }

    /// The other fields that its kernels read within the walls.
    pub fn others(&self) -> impl Iterator<Item = &Rc<FieldCell>> {
        self.halo.boundaries.insides().filter_map(|(operand, _)| operand.field())
    }

    /// What those need of their halos: the points of the grid, also round its periodic sides.
    pub fn maps_of_others(&self) -> [AxisMap; 3] {
        let only_wrap = |beyond| if beyond == Beyond::Wrap { beyond } else { Beyond::Nowhere };
        self.maps().map(|map| AxisMap { beyond: map.beyond.map(only_wrap), ..map })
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
        let args = self.halo.boundaries.kernels().flat_map(|kernel| &kernel.args);
        let versions = args.map(|arg| match arg {
            Operand::Scalar(slot) => slot.cells.version.get(),
            Operand::Table(cells) => cells.version.get(),
            _ => 0,
        });
        let Halo { boundaries, width, .. } = &self.halo;
        Filled {
            boundaries: boundaries.id,
            width: *width,
            versions: versions.sum(),
            wraps: self.wraps,
        }
    }

    /// The state of a storage once it has been filled.
    pub fn after(&self, mut state: State, wanted: Filled) -> State {
        if self.is_between_shards {
            if self.sides().any(|side| side.beyond == Beyond::Wrap) {
                state.constants = Filled::default();
            }
        } else if !state.constants.covers(wanted) {
            let is_constant = self.sides().all(Side::is_constant);
            state.constants = if is_constant { wanted } else { Filled::default() };
        }
        State { halo: wanted, ..state }
    }

    /// Where the copied points come from.
    pub fn maps(&self) -> [AxisMap; 3] {
        [0, 1, 2].map(|axis| AxisMap {
            beyond: self.halo.boundaries.sides[axis].each_ref().map(Side::copies),
            ..AxisMap::same(axis)
        })
    }

    /// The points of a shard that need nothing from another shard or from a boundary's kernel.
    pub fn interior(&self, shard: usize, needs_kernels: bool) -> Cuboid {
        let Halo { field, boundaries, width } = &self.halo;
        let mut inner = field.partition.box_of(shard);
        for &axis in field.partition.axes() {
            let is_ready = |side: usize, at_wall: bool| {
                let is_copied = boundaries.sides[axis][side].copies() != Beyond::Nowhere;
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
        self.kernels.get_or_init(|| self.lowered())
    }

    fn lowered(&self) -> Vec<(Cuboid, Lowered)> {
        let axes = self.halo.field.partition.axes().iter();
        let sides = axes.flat_map(|&axis| [(axis, 0), (axis, 1)]);
        sides.filter_map(|(axis, side)| self.kernel(axis, side)).collect()
    }

    fn kernel(&self, axis: usize, side: usize) -> Option<(Cuboid, Lowered)> {
        let Halo { field, boundaries, width } = &self.halo;
        let rule = &boundaries.sides[axis][side];
        if rule.lender().is_some_and(|lender| lender.id == field.id) {
            return None;
        }
        let mut calls = calls_of(rule, field);
        let operands = calls.iter_mut().flat_map(Apply::operands_mut);
        for (own, _) in operands.filter(|(operand, _)| matches!(operand, Operand::Own)) {
            *own = Operand::Field(field.clone());
        }
        if calls.is_empty() {
            return None;
        }
        let partition = &field.partition;
        let domain = Some(Domain::whole(partition));
        let passes = vec![Pass { calls, domain, site: self.site, raw: None }];
        let group = Group { passes, ..Group::new(self.site) };
        let all = partition.whole().grown(partition.halo(*width));
        let first = [-width, partition.whole().hi[axis]][side];
        let lowered = lower(&group, Part::Whole, Some(self.wall(axis, side)));
        Some((all.with(axis, first, first + width), lowered))
    }

    /// The outermost points on one side, with those beyond the periodic sides that meet it.
    fn wall(&self, axis: usize, side: usize) -> Wall {
        let Halo { field, boundaries, width } = &self.halo;
        let (extents, wraps) = (field.partition.whole().hi, boundaries.wraps());
        let mut wall = Wall::zeroed();
        for along in 0..3 {
            let [before, after] = wraps[along].map(|wraps| if wraps { *width } else { 0 });
            wall.first[along] = -before;
            wall.last[along] = extents[along] - 1 + after;
        }
        wall.first[axis] = [0, extents[axis] - 1][side];
        wall.last[axis] = wall.first[axis];
        wall.outward[axis] = [-1, 1][side];
        wall
    }
}

/// The calls that follow the copy beyond one wall. A component with a rule of its own gets the
/// copied value back after the rule for all has run.
fn calls_of(rule: &Side, field: &FieldCell) -> Vec<Apply> {
    let width = field.element.width;
    let call_of = |rule: &Side| match (&rule.kernel, rule.beyond) {
        (None, Beyond::Nowhere) => Some(Apply::copy(Operand::zeros(width.unit()), Operand::Own)),
        (kernel, _) => kernel.clone(),
    };
    let on = |slice: Slice, mut call: Apply| {
        let is_own = |(operand, role): &(&Operand, Role)| {
            matches!(operand, Operand::Own | Operand::Temp(..))
                && !matches!(role, Role::Inside { .. })
        };
        let own = call.operands().enumerate().filter(|(_, operand)| is_own(operand));
        let own = Vec::from_iter(own.map(|(place, _)| (place, slice)));
        call.slices.extend(own);
        call
    };
    let for_all = call_of(rule);
    let copied = rule.components.iter().filter(|(_, own)| own.beyond != Beyond::Nowhere);
    let copied = copied.filter(|_| for_all.is_some()).map(|(slice, _)| *slice);
    let saved = Operand::Temp(width, 0);
    let saves = copied.clone().map(|slice| on(slice, Apply::copy(Operand::Own, saved.clone())));
    let restores = copied.map(|slice| on(slice, Apply::copy(saved.clone(), Operand::Own)));
    let own = rule.components.iter().filter_map(|(slice, own)| Some(on(*slice, call_of(own)?)));
    saves.chain(for_all.clone()).chain(restores).chain(own).collect()
}
