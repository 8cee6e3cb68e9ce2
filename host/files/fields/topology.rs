//! The shape of a mesh as a `.vtu` file has it.

use super::values::Values;
use crate::api::field::{Field, Layout};
use crate::engine::store::Partition;
use crate::files::item::Item;
use crate::files::vtu::{Counts, cell_type};

/// What this rank keeps of a mesh in order to write it.
pub(crate) struct Topology {
    pub dims: usize,
    pub layout: Layout,
    /// For each of its points of the two layouts.
    pub node_tags: Vec<u64>,
    pub cell_tags: Vec<u64>,
    /// For each of its cells in the order of the file, the number of corners.
    pub sizes: Vec<u8>,
    /// The cuts of the corners of all cells in that order, and this rank's, as places of nodes in the
    /// file.
    pub corners: Partition,
    pub connectivity: Vec<u32>,
}

/// An array of a file.
pub(super) struct Member<'a> {
    pub name: String,
    pub item: Item,
    pub values: Values<'a>,
}

impl<'a> Member<'a> {
    fn new<T: bytemuck::Pod>(name: &str, values: Values<'a>) -> Self {
        Self { name: name.into(), item: Item::of::<T>(), values }
    }
}

impl Topology {
    pub(super) fn counts(&self, nodes: &Layout) -> Counts {
        let [points, cells] = [nodes, &self.layout].map(|layout| layout.points() as u64);
        Counts { points, cells, corners: self.corners.whole().points() }
    }

    /// The numbers that the mesh's file gives its nodes and its cells.
    pub(super) fn tags<'a>(&'a self, nodes: &'a Layout) -> [Member<'a>; 2] {
        [("node_tag", nodes, &self.node_tags), ("cell_tag", &self.layout, &self.cell_tags)].map(
            |(name, layout, tags)| {
                Member::new::<u64>(name, Values::renumbered(layout, || Ok(tags.clone())))
            },
        )
    }

    /// The arrays with which a file ends.
    pub(super) fn shape<'a>(&'a self, coordinates: &'a Field<[f64; 3]>) -> [Member<'a>; 4] {
        let (machine, cells) = (self.layout.runtime.machine(), &*self.layout.partition);
        let first = self.corners.range_of(machine.local.start).start as i64;
        let ends = move |_| {
            let ends = self.sizes.iter().scan(first, |end, &size| {
                *end += i64::from(size);
                Some(*end)
            });
            Ok(Vec::from_iter(ends))
        };
        let types =
            |_| Ok(Vec::from_iter(self.sizes.iter().map(|&size| cell_type(self.dims, size))));
        let corners = |_| Ok(Vec::from_iter(self.connectivity.iter().map(|&node| i64::from(node))));
        [
            Member::new::<[f64; 3]>("Points", Values::of(coordinates)),
            Member::new::<i64>(
                "connectivity",
                Values::on_the_host(machine, &self.corners, corners),
            ),
            Member::new::<i64>("offsets", Values::on_the_host(machine, cells, ends)),
            Member::new::<u8>("types", Values::on_the_host(machine, cells, types)),
        ]
    }
}
