//! The size of a chain's tiles, and the layout of a thread's rings.

use std::cmp::Ordering;

use crate::backend::device::chain::{Chain, Front, Link, Need};

/// The points of a row in a ring start on a multiple of this many.
const LANES: usize = 16;
/// Starting a kernel on a row costs about as much as this many points.
const ROW_COST: f64 = 64.0;
/// Longer rows gain nothing more.
const LONGEST_ROW: usize = 2048;

/// The latest planes of a value. Plane z lies in the place z modulo their count.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    /// From the start of all.
    offset: usize,
    pub planes: i32,
    /// The bytes of a component, and those from one component to the next.
    pub unit: usize,
    pub gap: usize,
    pub components: usize,
    /// Whether all its values have the same constants beyond the walls.
    pub has_fixed_walls: bool,
}

pub(super) struct Rings {
    pub front: Front,
    /// The rows and the points of a row.
    pub tile: [usize; 2],
    /// The points of a tile with its rim, over those without.
    pub waste: f64,
    /// In points, from plane to plane and from row to row.
    pub strides: [usize; 2],
    /// The points before a plane's first that belongs to the tile.
    lead: usize,
    /// For each value, that whose ring it is in.
    homes: Vec<usize>,
    rings: Vec<Ring>,
    pub bytes: usize,
}

impl Rings {
    /// For a box with these extents, in about `budget` bytes.
    pub fn new(chain: &Chain, extents: [u32; 3], budget: usize) -> Self {
        let front = chain.front();
        let homes = homes(chain, &front);
        let planes = planes(chain, &front, &homes);
        let sizes = planes
            .iter()
            .zip(&chain.values)
            .map(|(&planes, value)| planes as usize * value.width.size);
        let area = budget / sizes.sum::<usize>().max(1);
        let rim = front.rim();
        let [rims_down, rims_across] = [1, 2].map(|axis| rim.along(axis) as usize);
        let (tile, waste) =
            tile([extents[1] as usize, extents[2] as usize], [rims_down, rims_across], area);

        // A row's left rim lies at the end of the row before.
        let row = (tile[1] + rims_across).next_multiple_of(LANES);
        let margin = (rim.0[2][0] as usize).next_multiple_of(LANES);
        let plane = (((margin + (tile[0] + rims_down) * row) / LANES) | 1) * LANES;
        let mut bytes = 0;
        let ring = |(home, &planes): (usize, &i32)| {
            let (offset, width) = (bytes, chain.values[home].width);
            let (unit, components) = (width.unit().size, width.components);
            let gap = (planes as usize * plane * unit).next_multiple_of(64);
            bytes += gap * components;
            let fills = (0..homes.len()).filter(|&value| homes[value] == home);
            let fills = Vec::from_iter(fills.filter_map(|value| chain.fill_of(value)));
            let has_fixed_walls = fills.iter().all(|fill| fill.has_constants_of(fills[0]));
            Ring { offset, planes, unit, gap, components, has_fixed_walls }
        };
        let rings = planes.iter().enumerate().map(ring).collect();
        let lead = margin + rim.0[1][0] as usize * row;
        Self { front, tile, waste, strides: [plane, row], lead, homes, rings, bytes }
    }

    pub fn of(&self, value: usize) -> Ring {
        self.rings[self.homes[value]]
    }

    pub fn share_a_ring(&self, a: usize, b: usize) -> bool {
        self.homes[a] == self.homes[b]
    }

    /// Where a value's first component lies, for a plane of the grid and a place within the tile.
    #[inline(always)]
    pub fn offset(&self, value: usize, plane: i32, [row, point]: [i32; 2]) -> u64 {
        let ring = self.of(value);
        let start = plane.rem_euclid(ring.planes) as usize * self.strides[0] + self.lead;
        let within = i64::from(row) * self.strides[1] as i64 + i64::from(point);
        (ring.offset as u64).wrapping_add_signed((start as i64 + within) * ring.unit as i64)
    }
}

/// The first fill of a value works in place. So does an update, if all else is done with the plane.
fn homes(chain: &Chain, front: &Front) -> Vec<usize> {
    let mut homes = Vec::from_iter(0..chain.values.len());
    let mut is_filled = vec![false; homes.len()];
    let needs = Vec::from_iter(chain.links.iter().map(|link| chain.needs_of(link)));
    for (number, link) in chain.links.iter().enumerate() {
        let fields = match link {
            Link::Pass(kernels) => &kernels.fields,
            Link::Fill(fill) => {
                if !std::mem::replace(&mut is_filled[fill.from], true) {
                    homes[fill.to] = homes[fill.from];
                }
                continue;
            }
        };
        for (before, after) in fields.iter().filter_map(|field| field.before.zip(field.after)) {
            let is_there = |value: usize| homes[value] == homes[before];
            let is_done = |(reader, needs): (usize, &Vec<Need>)| {
                let mut needs = needs.iter().filter(|need| is_there(need.value));
                let ahead = front.links[reader].lead - front.links[number].lead;
                match reader.cmp(&number) {
                    Ordering::Less => needs.all(|need| need.planes[0] <= ahead),
                    Ordering::Equal => needs.count() == 1,
                    Ordering::Greater => needs.count() == 0,
                }
            };
            let is_stored = chain.stores.iter().any(|port| is_there(port.value));
            if !is_stored && needs.iter().enumerate().all(is_done) {
                homes[after] = homes[before];
            }
        }
    }
    homes
}

/// For each value, the planes of its ring, which are 0 if it has none.
fn planes(chain: &Chain, front: &Front, homes: &[usize]) -> Vec<i32> {
    let mut planes = vec![0; homes.len()];
    let mut keep = |value: usize, lead: i32| {
        let home = homes[value];
        planes[home] = planes[home].max(front.values[home].lead - lead + 1);
    };
    let mut depth = 0;
    for (link, station) in chain.links.iter().zip(&front.links) {
        chain
            .needs_of(link)
            .iter()
            .for_each(|need| keep(need.value, station.lead - need.planes[0]));
        link.results().into_iter().for_each(|value| keep(value, station.lead));
        if let Link::Fill(fill) = link {
            depth = depth.max(fill.depth);
        }
    }
    // A plane is stored while the next is computed.
    chain.stores.iter().for_each(|port| keep(port.value, front.values[port.value].lead - 1));
    // An `Inside` does not read round a ring.
    for (planes, value) in planes.iter_mut().zip(&chain.values).filter(|(planes, _)| **planes > 0) {
        while chain.has_walls(0)
            && (value.extents[0] - 1) % *planes < depth.min(value.extents[0]) - 1
        {
            *planes += 1;
        }
    }
    planes
}

/// The best tile that has about `area` points with its rims, and its waste.
fn tile([rows, row]: [usize; 2], rims: [usize; 2], area: usize) -> ([usize; 2], f64) {
    let fewest = if rows == 1 { row.div_ceil(LONGEST_ROW) } else { 1 };
    let widths =
        (0..).map(|halvings| row.div_ceil(fewest << halvings).next_multiple_of(LANES).min(row));
    let mut last = 0;
    let widths = widths.take_while(|&width| std::mem::replace(&mut last, width) != width);
    let tiles = widths.map(|width| {
        let most = (area / (width + rims[1])).saturating_sub(rims[0]).max(1);
        let tile = [rows.div_ceil(rows.div_ceil(most)), width];
        let grown = |axis: usize, all: usize| match tile[axis] < all {
            true => 1.0 + rims[axis] as f64 / tile[axis] as f64,
            false => 1.0,
        };
        let excess = ((tile[0] + rims[0]) * (width + rims[1])) as f64 / area.max(1) as f64;
        (tile, grown(0, rows) * grown(1, row) * excess.max(1.0))
    });
    let cost = |(tile, waste): &([usize; 2], f64)| waste * (1.0 + ROW_COST / tile[1] as f64);
    tiles.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("a whole row is among them")
}
