//! Several passes that run as one launch, and hand their results to each other on the chip.
//!
//! A device cuts the box into tiles, and sweeps each along the first axis. Every link works some
//! planes behind the one before it, and on a rim that later links need. So a point gets the same
//! operations as in separate passes, some of them twice.

mod front;

use std::array::from_fn;

pub(crate) use front::{Front, Need, Rim, Station};

use super::{Point, Routine, Width};

/// For each axis, a first position and the one after the last.
pub(crate) type Region = [[i32; 2]; 3];

/// No axis of a chain has this many points.
pub(crate) const ENDLESS: i32 = 1 << 30;

/// Its routine's variables are the box's position along each axis, and then those that its parts name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Chain {
    /// None along an axis that the grid lacks.
    pub ends: [Option<Ends>; 3],
    /// Those of the whole grid.
    pub cells: [i32; 3],
    /// Each is what a field holds between two writes. All else names them by their places here.
    pub values: Vec<Value>,
    pub loads: Vec<Port>,
    pub links: Vec<Link>,
    /// None of them is to memory that is loaded.
    pub stores: Vec<Port>,
    /// The most shared memory that a GPU's block may have.
    pub shared_bytes: u32,
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ends {
    Walls,
    /// It is periodic, and the shard holds all of it.
    Joined,
    /// It is periodic, and the halo holds the other end.
    InHalo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub width: Width,
    /// Along an axis of faces it has one point more than there are cells.
    pub extents: [i32; 3],
}

/// A value in memory, with the variables of its place and of the gap between its components.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Port {
    pub value: usize,
    pub place: usize,
    pub gap: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Link {
    Pass(Kernels),
    Fill(Fill),
}

/// The routine of a pass or of a boundary, with its variables tied into the chain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernels {
    pub routine: Routine,
    /// One for each of its variables.
    pub ties: Vec<Tie>,
    pub fields: Vec<Passage>,
    /// The points on which they run.
    pub domain: Region,
}

/// What some kernels do to a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Passage {
    /// Its value before, unless they overwrite all of it.
    pub before: Option<usize>,
    /// Its value afterwards, unless they leave it alone or make one that nothing needs.
    pub after: Option<usize>,
    /// How far around the point they may read it.
    pub radius: i32,
}

/// Where a variable gets its words. `field` is a place among those of its [`Kernels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tie {
    /// It has none.
    Nothing,
    /// From this variable of the chain.
    Given(usize),
    Position(usize),
    Place {
        field: usize,
        component: usize,
    },
    Stride {
        field: usize,
        axis: usize,
    },
    Gap {
        field: usize,
    },
    /// The planes in the field's ring, and the place of the current one.
    Planes {
        field: usize,
    },
    Plane {
        field: usize,
    },
    /// The address and the strides of an `Inside`.
    Origin {
        field: usize,
        component: usize,
    },
    Strides {
        field: usize,
    },
}

/// Gives a value its points beyond the walls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fill {
    pub from: usize,
    pub to: usize,
    /// How far beyond them.
    pub width: i32,
    /// How deep the boundaries' kernels read within them.
    pub depth: i32,
    /// Whether the points first get their mirror images. If not, all walls hold constants.
    pub mirrors: bool,
    /// In the order in which they run. The first field of each is `from`, whose point it updates in `to`.
    pub walls: Vec<WallKernels>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WallKernels {
    pub axis: usize,
    pub side: usize,
    pub kernels: Kernels,
}

impl Chain {
    pub fn passes(&self) -> impl Iterator<Item = &Kernels> {
        self.links.iter().filter_map(|link| match link {
            Link::Pass(kernels) => Some(kernels),
            Link::Fill(_) => None,
        })
    }

    /// The fill that makes a value, if one does.
    pub fn fill_of(&self, value: usize) -> Option<&Fill> {
        self.links.iter().find_map(|link| match link {
            Link::Fill(fill) if fill.to == value => Some(fill),
            _ => None,
        })
    }

    pub fn has_walls(&self, axis: usize) -> bool {
        self.ends[axis] == Some(Ends::Walls)
    }

    /// `width` on both sides of each axis of the grid.
    pub fn rim(&self, width: i32) -> Rim {
        Rim(self.ends.map(|ends| [if ends.is_some() { width } else { 0 }; 2]))
    }

    /// For each wall across an axis, the sum of a position beyond it and that one's mirror image.
    pub fn mirror_sums(&self, value: usize, axis: usize) -> [i32; 2] {
        let (cells, faces) =
            (self.cells[axis], self.values[value].extents[axis] - self.cells[axis]);
        [faces - 1, 2 * cells + faces - 1]
    }

    /// How many planes away a fill may find what it reads.
    pub fn planes_of(&self, fill: &Fill) -> i32 {
        let image = 2 * fill.width + self.mirror_sums(fill.to, 0)[0];
        if fill.mirrors && self.has_walls(0) { image.max(fill.width + fill.depth - 1) } else { 0 }
    }

    /// The positions at which a value has points, with `width` more beyond each wall. A periodic
    /// axis has no end.
    pub fn bounds(&self, value: usize, width: i32) -> Region {
        from_fn(|axis| match self.ends[axis] {
            Some(Ends::Walls) => [-width, self.values[value].extents[axis] + width],
            Some(Ends::Joined | Ends::InHalo) => [-ENDLESS, ENDLESS],
            None => [0, 1],
        })
    }

    pub fn is_periodic(&self, axis: usize) -> bool {
        matches!(self.ends[axis], Some(Ends::Joined | Ends::InHalo))
    }

    /// The rim that a pass needs of a value, of which it reads the offsets in `read`. Beside a
    /// mirror, a read to one side finds a point from the other.
    pub fn rim_to_read(&self, value: usize, read: Rim) -> Rim {
        match self.fill_of(value) {
            Some(fill) if fill.mirrors => self.rim(fill.width.max(fill.depth)),
            _ => read,
        }
    }

    /// What a link needs, if its kernels read all that their signatures allow.
    pub fn needs_of(&self, link: &Link) -> Vec<Need> {
        match link {
            Link::Pass(kernels) => {
                let need = |field: &Passage| {
                    let (value, read) = (field.before?, self.rim(field.radius));
                    let rim = if field.radius > 0 { self.rim_to_read(value, read) } else { read };
                    Some(Need { value, rim, planes: read.0[0] })
                };
                kernels.fields.iter().filter_map(need).collect()
            }
            Link::Fill(fill) => {
                let planes = [self.planes_of(fill); 2];
                fill.sources().map(|value| Need { value, rim: Rim::default(), planes }).collect()
            }
        }
    }

    /// The sweep for such needs, which holds on any device.
    pub fn front(&self) -> Front {
        Front::new(self, &Vec::from_iter(self.links.iter().map(|link| self.needs_of(link))))
    }

    /// The bytes that it loads or stores for a point.
    pub fn bytes_of(&self, ports: &[Port]) -> f64 {
        ports.iter().map(|port| self.values[port.value].width.size as f64).sum()
    }
}

impl Link {
    /// The values that it makes.
    pub fn results(&self) -> Vec<usize> {
        match self {
            Self::Pass(kernels) => kernels.fields.iter().filter_map(|field| field.after).collect(),
            Self::Fill(fill) => vec![fill.to],
        }
    }
}

impl Kernels {
    /// Whether they take all points that their results have.
    pub fn cover(&self, chain: &Chain) -> bool {
        let mut results = self.fields.iter().filter_map(|field| field.after);
        results.all(|value| self.domain == chain.values[value].extents.map(|extent| [0, extent]))
    }

    /// The share of the grid that they run on.
    pub fn share(&self, chain: &Chain) -> f64 {
        let along =
            |([first, end], cells): ([i32; 2], i32)| f64::from(end - first) / f64::from(cells);
        self.domain.into_iter().zip(chain.cells).map(along).product()
    }

    /// The bytes that they would move for a point of the grid as a pass of their own.
    pub fn bytes(&self, chain: &Chain) -> f64 {
        let values = self.fields.iter().flat_map(|field| [field.before, field.after]).flatten();
        self.share(chain) * values.map(|value| chain.values[value].width.size as f64).sum::<f64>()
    }

    /// The place among the fields and the component of a variable that is a field's point.
    pub fn component_at(&self, point: Point) -> [usize; 2] {
        let Tie::Place { field, .. } = self.ties[point.place] else {
            unreachable!("it is a place")
        };
        [field, point.component.map_or(0, |[_, number]| number)]
    }
}

impl WallKernels {
    /// Whether both run the same kernels on the same words.
    pub fn is_like(&self, other: &Self) -> bool {
        self.kernels.ties == other.kernels.ties && self.kernels.routine == other.kernels.routine
    }
}

impl Fill {
    /// Whether both hold constants, and the same ones.
    pub fn has_constants_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&WallKernels, &WallKernels)| {
            (a.axis, a.side) == (b.axis, b.side) && a.is_like(b)
        };
        !self.mirrors
            && !other.mirrors
            && self.walls.len() == other.walls.len()
            && self.walls.iter().zip(&other.walls).all(is_same)
    }

    /// The values that it reads, some of them more than once.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        let fields = self.walls.iter().flat_map(|wall| &wall.kernels.fields);
        fields.filter_map(|field| field.before).chain([self.from])
    }
}

/// What a chain is thought to take, and what its passes would, in some unit of its device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forecast {
    pub chained: f64,
    pub apart: f64,
    /// The rows and the points of a row that a tile yields.
    pub tile: [u32; 2],
}
