//! What lies beyond the walls of a grid.

use std::iter::once;
use std::rc::Rc;

use kernweave_device::abi::Role;

use super::{Apply, Operand, Slice};
use crate::engine::store::FieldCell;

/// The rules for all sides of a field.
#[derive(Clone, Default)]
pub(crate) struct Boundaries {
    /// 0 for zeros on all sides, and otherwise a number of its own.
    pub id: u64,
    /// The lower and the upper side of each internal axis.
    pub sides: [[Side; 2]; 3],
    /// The axis and the side of each wall whose faces hold its value, in the order of their setting.
    pub pins: Vec<[usize; 2]>,
}

impl Boundaries {
    pub fn kernels(&self) -> impl Iterator<Item = &Apply> {
        self.sides.iter().flatten().flat_map(Side::kernels)
    }

    pub fn kernels_mut(&mut self) -> impl Iterator<Item = &mut Apply> {
        self.sides.iter_mut().flatten().flat_map(|Side { kernel, components, .. }| {
            kernel.iter_mut().chain(components.iter_mut().flat_map(|(_, rule)| &mut rule.kernel))
        })
    }

    /// What the kernels read within the walls, and how deep. It is their own field or another.
    pub fn insides(&self) -> impl Iterator<Item = (&Operand, i64)> {
        self.kernels().flat_map(Apply::operands).filter_map(|(operand, role)| match role {
            Role::Inside { depth } => Some((operand, depth.into())),
            _ => None,
        })
    }

    /// For each side, whether it is periodic.
    pub fn wraps(&self) -> [[bool; 2]; 3] {
        self.sides.each_ref().map(|pair| pair.each_ref().map(|side| side.beyond == Beyond::Wrap))
    }
}

/// The points beyond one wall get the values that `beyond` leads to, and then `kernel` runs on them.
/// With neither they are 0. A kernel that copies from a field takes that one's ghosts.
#[derive(Clone, Default)]
pub(crate) struct Side {
    pub beyond: Beyond,
    pub kernel: Option<Apply>,
    /// The components that have rules of their own, none of which is periodic unless the side is.
    pub components: Vec<(Slice, Side)>,
}

impl Side {
    pub fn rules(&self) -> impl Iterator<Item = &Self> {
        once(self).chain(self.components.iter().map(|(_, rule)| rule))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Apply> {
        self.rules().flat_map(|rule| &rule.kernel)
    }

    /// Where the copy comes from that all components get first.
    pub fn copies(&self) -> Beyond {
        self.rules().map(|rule| rule.beyond).find(|&to| to != Beyond::Nowhere).unwrap_or_default()
    }

    /// Whether what its kernels write is independent of the field's values, and outlasts the copy.
    pub fn is_constant(&self) -> bool {
        let is_copied = |rule: &Self| rule.beyond == self.beyond;
        self.rules().all(is_copied) && self.kernels().all(|kernel| kernel.code.is_none())
    }

    /// The borrowed field whose ghosts lie beyond the wall.
    pub fn lender(&self) -> Option<&Rc<FieldCell>> {
        self.kernel.as_ref()?.args.first()?.field()
    }
}

/// Where a position beyond a wall leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Beyond {
    #[default]
    Nowhere,
    Wrap,
    Mirror,
}
