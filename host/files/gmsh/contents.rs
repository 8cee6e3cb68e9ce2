//! What a rank keeps of a mesh file, and the checks that do not depend on its version.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::scanner::Scanner;
use crate::error::Result;

/// A mesh has fewer nodes than this, and fewer elements.
pub(super) const MOST: u64 = u32::MAX as u64;
pub(crate) const MOST_CORNERS: usize = 8;
/// What Gmsh calls an entity of each dimension.
pub(crate) const ENTITIES: [&str; 4] = ["point", "curve", "surface", "volume"];

/// A point, a line, a triangle, a quadrilateral, a tetrahedron or a hexahedron.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Element {
    pub tag: u64,
    /// The number of its set of physical groups.
    pub class: u32,
    pub count: u32,
    /// The first `count` are its nodes.
    pub corners: [u32; MOST_CORNERS],
}

impl Element {
    pub fn corners(&self) -> &[u32] {
        &self.corners[..self.count as usize]
    }
}

/// The dimension and the number of nodes of an element type.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    pub dims: usize,
    pub count: usize,
}

impl Kind {
    pub fn of(number: i32, scanner: &Scanner) -> Result<Self> {
        let (dims, count) = match number {
            15 => (0, 1),
            1 => (1, 2),
            2 => (2, 3),
            3 => (2, 4),
            4 => (3, 4),
            5 => (3, 8),
            _ => {
                let (name, advice) = match number {
                    6 => ("a prism", "extrude quadrilaterals, or do not recombine"),
                    7 => ("a pyramid", "mesh with tetrahedra alone or hexahedra alone"),
                    8..=14 | 16..=33 | 36..=140 => ("of higher order", "mesh with -order 1"),
                    _ => ("unknown", "save the mesh anew"),
                };
                return Err(scanner.fault(format!(
                    "element type {number} is {name}, and a mesh holds triangles, quadrilaterals, \
                     tetrahedra and hexahedra of first order; {advice}"
                )));
            }
        };
        Ok(Self { dims, count })
    }
}

/// The physical groups.
#[derive(Default)]
pub(crate) struct Groups {
    /// By dimension and tag.
    pub names: FxHashMap<(usize, u32), String>,
    /// The sets of groups that elements belong to, each as a dimension and ascending tags.
    pub classes: Vec<(usize, Vec<u32>)>,
    numbers: FxHashMap<(usize, Vec<u32>), u32>,
    latest: u32,
}

impl Groups {
    pub(super) fn class_of(&mut self, dims: usize, tags: &[u32]) -> u32 {
        let latest = self.classes.get(self.latest as usize);
        if latest.is_none_or(|(known, of)| (*known, &of[..]) != (dims, tags)) {
            let mut class = (dims, tags.to_vec());
            class.1.sort_unstable();
            class.1.dedup();
            self.latest = *self.numbers.entry(class).or_insert_with_key(|class| {
                self.classes.push(class.clone());
                self.classes.len() as u32 - 1
            });
        }
        self.latest
    }
}

/// From a node's tag to its place in the file.
enum Tags {
    /// They count up from the first.
    Consecutive(Range<u64>),
    Scattered(FxHashMap<u64, u32>),
}

impl Default for Tags {
    fn default() -> Self {
        Self::Consecutive(0..0)
    }
}

impl Tags {
    /// Returns whether the tag is new.
    fn push(&mut self, tag: u64) -> bool {
        match self {
            Self::Consecutive(tags) if tag < u64::MAX && (tags.is_empty() || tag == tags.end) => {
                *tags = if tags.is_empty() { tag } else { tags.start }..tag + 1;
                true
            }
            Self::Consecutive(tags) => {
                *self = Self::Scattered(tags.zip(0..).collect());
                self.push(tag)
            }
            Self::Scattered(places) => places.insert(tag, places.len() as u32).is_none(),
        }
    }

    #[inline]
    fn place_of(&self, tag: u64) -> Option<u32> {
        match self {
            Self::Consecutive(tags) => tags.contains(&tag).then(|| (tag - tags.start) as u32),
            Self::Scattered(places) => places.get(&tag).copied(),
        }
    }
}

/// A rank's part of a mesh. Nodes are numbered by their places in the file.
#[derive(Default)]
pub(crate) struct Contents {
    pub nodes: u64,
    /// Of the rank's own nodes.
    pub tags: Vec<u64>,
    pub coordinates: Vec<[f64; 3]>,
    /// For each dimension, the rank's stretch of the elements, and the number of all.
    pub elements: [Vec<Element>; 4],
    pub counts: [u64; 4],
    pub groups: Groups,
}

/// Checks all of a file, and keeps a part.
#[derive(Default)]
pub(super) struct Keeper {
    pub contents: Contents,
    pub own_nodes: Range<u64>,
    pub own_elements: Range<u64>,
    tags: Tags,
    /// The tags and the positions so far.
    seen: [u64; 2],
}

impl Keeper {
    #[inline]
    pub fn tag(&mut self, tag: u64, scanner: &Scanner) -> Result<()> {
        if !self.tags.push(tag) {
            return Err(scanner.fault(format!("there are two nodes with the number {tag}")));
        }
        self.contents.tags.extend(self.own_nodes.contains(&self.seen[0]).then_some(tag));
        self.seen[0] += 1;
        Ok(())
    }

    #[inline]
    pub fn read_position(&mut self, scanner: &mut Scanner) -> Result<()> {
        let mut position = [0.0; 3];
        for coordinate in &mut position {
            *coordinate = scanner.float("a coordinate")?;
            if !coordinate.is_finite() {
                return Err(scanner.fault(format!("a coordinate is not finite ({coordinate})")));
            }
        }
        self.contents
            .coordinates
            .extend(self.own_nodes.contains(&self.seen[1]).then_some(position));
        self.seen[1] += 1;
        Ok(())
    }

    /// Reads the nodes of the element with this tag, which has no class yet.
    #[inline]
    pub fn read_element(&self, tag: u64, kind: Kind, scanner: &mut Scanner) -> Result<Element> {
        let mut element = Element { tag, count: kind.count as u32, ..Element::zeroed() };
        for corner in 0..kind.count {
            let node = scanner.size("the number of a node")?;
            let refuse = |why| Err(scanner.fault(format!("element {tag} names node {node}{why}")));
            element.corners[corner] = match self.tags.place_of(node) {
                None => return refuse(", which the file does not have"),
                Some(place) if element.corners[..corner].contains(&place) => {
                    return refuse(" twice");
                }
                Some(place) => place,
            };
        }
        scanner.end().map(|()| element)
    }

    /// Takes the element that stands at this `place` among all.
    #[inline]
    pub fn keep(&mut self, place: u64, kind: Kind, element: Element) {
        self.contents.counts[kind.dims] += 1;
        if self.own_elements.contains(&place) {
            self.contents.elements[kind.dims].push(element);
        }
    }
}
