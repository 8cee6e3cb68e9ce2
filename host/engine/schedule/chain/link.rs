//! Ties the routine of a pass or of a boundary into a draft.

use std::rc::Rc;

use kernweave_device::abi::Role;

use super::draft::Draft;
use crate::backend::device::chain::{Ends, Fill, Kernels, Link, Passage, Region, Tie, WallKernels};
use crate::backend::device::{Routine, Var};
use crate::engine::plan::{Access, Apply, Beyond, Group, Halo, Operand, Pass, Side};
use crate::engine::schedule::fill;
use crate::engine::schedule::lower::{Lowered, Part, Source, lower};
use crate::engine::store::{Cuboid, FieldCell};

fn operands(pass: &Pass) -> impl Iterator<Item = (&Operand, Role)> {
    pass.calls.iter().flat_map(Apply::operands)
}

pub(super) fn is_stencil(pass: &Pass) -> bool {
    operands(pass).any(|(_, role)| matches!(role, Role::Near { .. }))
}

/// Whether its kernels reach only what a chain can keep on the chip. One that reduces could not run
/// twice on a rim.
pub(super) fn admits(pass: &Pass) -> bool {
    use Role::{Index, Near, Param, Read, Table, Update, Write};
    pass.raw.is_none()
        && pass.domain.as_ref().is_some_and(|domain| domain.line.is_none())
        && operands(pass).all(|(operand, role)| {
            matches!(role, Read | Update | Write | Param | Table | Index { .. } | Near { .. })
                && !matches!((operand, role), (Operand::Stride(..), _) | (Operand::Field(_), Table))
        })
}

fn region(Cuboid { lo, hi }: Cuboid) -> Region {
    [0, 1, 2].map(|axis| [lo[axis] as i32, hi[axis] as i32])
}

impl Draft {
    /// Adds the passes of a group, after the fills of their halos.
    pub(super) fn add_passes(&mut self, group: &Group) -> Option<()> {
        let domain = group.domain()?;
        group.passes.iter().all(admits).then_some(())?;
        self.admit(&domain.partition)?;
        let lowered = lower(group, Part::Link, None);
        let uses = Access::of(&group.passes).fields;
        let mut fields = Vec::new();
        let mut passages = Vec::new();
        for used in &uses {
            let is_it = |field: &Rc<FieldCell>| field.id == used.field.id;
            if !lowered.sources.iter().filter_map(Source::field).any(is_it) {
                continue;
            }
            let operands = group.passes.iter().flat_map(operands);
            let radii = operands.map(|(operand, role)| match role {
                Role::Near { radius, .. } if operand.field().is_some_and(is_it) => radius.into(),
                _ => 0,
            });
            let is_kept = used.loaded || domain.cuboid != used.field.partition.whole();
            let before = match lowered.halos.iter().find(|(halo, _)| is_it(&halo.field)) {
                Some((halo, _)) => Some(self.filled(halo, group)?),
                None if is_kept => {
                    Some(self.value_of(&used.field).map(|value| self.latest[value])?)
                }
                None => None,
            };
            fields.push(used);
            passages.push(Passage { before, after: None, radius: radii.max()? });
        }
        for (used, passage) in fields.iter().zip(&mut passages).filter(|(used, _)| used.written) {
            passage.after = Some(self.write(&used.field)?);
        }
        for used in &uses {
            let id = used.field.id;
            self.track(&used.field)?.is_spent =
                group.dead.contains(&id) || group.spent.contains(&id);
        }
        let ids = Vec::from_iter(fields.iter().map(|used| used.field.id));
        let kernels = self.tie(&lowered, &ids, passages, domain.cuboid)?;
        self.chain.links.push(Link::Pass(kernels));
        Some(())
    }

    /// The value of a field with the points beyond its walls.
    fn filled(&mut self, halo: &Halo, group: &Group) -> Option<usize> {
        let from = self.value_of(&halo.field)?;
        let depth = halo.boundaries.insides().map(|(_, depth)| depth).max().unwrap_or(0);
        self.take_ends(halo, depth)?;
        if !self.chain.ends.contains(&Some(Ends::Walls)) {
            return Some(from);
        }
        let mut walls = Vec::new();
        let whole = halo.field.partition.whole();
        for &(beyond, ref lowered) in
            fill::Fill::new(halo.clone(), [false; 3], group.site).kernels()
        {
            let mut fields = vec![&halo.field];
            for field in lowered.sources.iter().filter_map(Source::field) {
                if fields.iter().all(|known| known.id != field.id) {
                    fields.push(field);
                }
            }
            let passage =
                |field| Some(Passage { before: Some(self.value_of(field)?), ..Passage::default() });
            let passages = fields.iter().copied().map(passage).collect::<Option<_>>()?;
            let ids = Vec::from_iter(fields.iter().map(|field| field.id));
            let is_beyond =
                |&axis: &usize| beyond.hi[axis] <= 0 || beyond.lo[axis] >= whole.hi[axis];
            let axis = (0..3).find(is_beyond)?;
            let kernels = self.tie(lowered, &ids, passages, beyond)?;
            walls.push(WallKernels { axis, side: usize::from(beyond.lo[axis] > 0), kernels });
        }
        let is_mirror = |side: &Side| side.copies() == Beyond::Mirror || !side.is_constant();
        let mirrors = halo.boundaries.sides.iter().flatten().any(is_mirror);
        let mut fill = Fill {
            from,
            to: self.latest[from],
            width: halo.width as i32,
            depth: depth as i32,
            mirrors,
            walls,
        };
        if self.chain.fill_of(fill.to) != Some(&fill) {
            fill.to = self.new_value(&halo.field);
            self.latest[from] = fill.to;
            self.chain.links.push(Link::Fill(fill));
        }
        Some(self.latest[from])
    }

    /// A point of a rim beyond a periodic side is computed as its image is. So all fields must be
    /// periodic there, and no boundary may tell the two apart.
    fn take_ends(&mut self, Halo { field, boundaries, width }: &Halo, depth: i64) -> Option<()> {
        let (partition, wraps) = (&field.partition, boundaries.wraps());
        let mut ends = [None; 3];
        for &axis in partition.axes() {
            ends[axis] = Some(match (wraps[axis], partition.counts()[axis]) {
                ([false, false], _) if partition.whole().hi[axis] > depth.max(*width) => {
                    Ends::Walls
                }
                ([true, true], 1) => Ends::Joined,
                ([true, true], _) => Ends::InHalo,
                _ => return None,
            });
        }
        let mut roles = boundaries.kernels().flat_map(Apply::operands).map(|(_, role)| role);
        let tells_apart =
            wraps.contains(&[true; 2]) && roles.any(|role| matches!(role, Role::Index { .. }));
        let is_lent = boundaries.sides.iter().flatten().any(|side| side.lender().is_some());
        let is_alike = [[None; 3], ends].contains(&self.chain.ends);
        self.chain.ends = ends;
        (is_alike && !tells_apart && !is_lent).then_some(())
    }

    /// `ids` are those of the `fields`.
    fn tie(
        &mut self,
        lowered: &Lowered,
        ids: &[u64],
        fields: Vec<Passage>,
        domain: Cuboid,
    ) -> Option<Kernels> {
        let place = |field: &FieldCell| ids.iter().position(|&id| id == field.id);
        let mut sources = lowered.sources.iter();
        let tie = |&var: &Var| {
            if matches!(var, Var::Field(_) | Var::Temp(_)) {
                return Some(Tie::Nothing);
            }
            Some(match sources.next()? {
                &Source::Position(axis) => Tie::Position(axis),
                &Source::Point(ref field, component) => {
                    Tie::Place { field: place(field)?, component }
                }
                &Source::Origin(ref field, component) => {
                    Tie::Origin { field: place(field)?, component }
                }
                &Source::Stride(ref field, axis) => Tie::Stride { field: place(field)?, axis },
                Source::Strides(field) => Tie::Strides { field: place(field)? },
                Source::Gap(field) => Tie::Gap { field: place(field)? },
                Source::Planes(field) => Tie::Planes { field: place(field)? },
                Source::Plane(field) => Tie::Plane { field: place(field)? },
                given => Tie::Given(self.given(var, given)),
            })
        };
        let ties = lowered.routine.vars.iter().map(tie).collect::<Option<_>>()?;
        Some(Kernels {
            routine: Routine::clone(&lowered.routine),
            ties,
            fields,
            domain: region(domain),
        })
    }
}
