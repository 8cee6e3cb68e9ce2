//! One thread's way through a tile, plane by plane.

use std::ptr::copy_nonoverlapping;

use super::link::Tied;
use super::rings::Rings;
use super::traffic::{Run, Traffic};
use crate::backend::device::chain::{Chain, Ends, Fill, Link, Port, Region, Station, Tie};
use crate::backend::device::cpu::recipe::{Cursor, Recipe};
use crate::gpu_kernels::total::Share;

/// The rows and the points of a row, in one plane.
type Patch = [[i32; 2]; 2];

/// Consecutive positions along an axis, which lie `shift` before those of the grid that they stand for.
#[derive(Clone, Copy)]
struct Piece {
    ends: [i32; 2],
    shift: i32,
}

/// Its methods need the launch's words to be valid, and its positions to lie within the tile's rim.
pub(super) struct Sweep<'a> {
    chain: &'a Chain,
    rings: &'a Rings,
    given: &'a [&'a [u64]],
    tied: &'a [Tied<'a>],
    cursors: Vec<Cursor<'a>>,
    /// The address of the rings.
    memory: u64,
    tile: Region,
    loads: Traffic,
    stores: Traffic,
    /// Room for what a row adds to each variable.
    shifts: Vec<u64>,
    /// A chain has no reductions.
    sums: Share,
}

fn overlap(a: [i32; 2], b: [i32; 2]) -> [i32; 2] {
    [a[0].max(b[0]), a[1].min(b[1])]
}

fn holds([first, end]: [i32; 2], position: i32) -> bool {
    (first..end).contains(&position)
}

fn len([first, end]: [i32; 2]) -> usize {
    (end - first).max(0) as usize
}

/// Cuts positions where a `period` ends, if there is one.
fn pieces([mut first, end]: [i32; 2], period: Option<i32>) -> impl Iterator<Item = Piece> + Clone {
    std::iter::from_fn(move || {
        let shift = period.map_or(0, |period| first.rem_euclid(period) - first);
        let next = period.map_or(end, |period| end.min(period - shift));
        (first < end).then(|| Piece { ends: [std::mem::replace(&mut first, next), next], shift })
    })
}

impl<'a> Sweep<'a> {
    /// `memory` has room for the rings, and then for the scratch of each recipe.
    pub unsafe fn new(
        chain: &'a Chain,
        rings: &'a Rings,
        given: &'a [&'a [u64]],
        tied: &'a [Tied<'a>],
        recipes: &'a [Recipe<'a>],
        memory: *mut u8,
    ) -> Self {
        let mut used = rings.bytes;
        let cursors = recipes.iter().map(|recipe| {
            used += recipe.scratch_bytes();
            // SAFETY: the caller's promise.
            unsafe { recipe.begin(memory.add(used - recipe.scratch_bytes())) }
        });
        Self {
            chain,
            rings,
            given,
            tied,
            cursors: cursors.collect(),
            memory: memory as u64,
            tile: Region::default(),
            loads: Traffic::default(),
            stores: Traffic::default(),
            shifts: Vec::new(),
            sums: Share::default(),
        }
    }

    pub unsafe fn run(&mut self, tile: Region) {
        self.tile = tile;
        let (chain, front) = (self.chain, &self.rings.front);
        let points = chain.passes().count() * len(tile[1]) * len(tile[2]);
        for step in tile[0][0] - front.run_up()..tile[0][1] {
            // SAFETY: the caller's promise, and all regions come from the front that sized the rings.
            unsafe {
                chain.loads.iter().for_each(|port| self.load(port, step));
                self.loads.spread_over(points);
                self.stores.spread_over(points);
                let mut tied = 0;
                for (link, &station) in chain.links.iter().zip(&front.links) {
                    match link {
                        Link::Pass(_) => self.pass(tied, station, step + station.lead),
                        Link::Fill(fill) => self.fill(fill, tied, station, step + station.lead),
                    }
                    tied += if let Link::Fill(fill) = link { fill.walls.len() } else { 1 };
                }
                self.loads.finish();
                self.stores.finish();
            }
            chain.stores.iter().for_each(|port| self.queue_store(port, step));
        }
        // SAFETY: as above.
        unsafe { self.stores.finish() };
    }

    /// The points of a value that are made at a station, with `width` more beyond the walls.
    fn region(&self, value: usize, station: Station, width: i32) -> Region {
        let bounds = self.chain.bounds(value, width);
        [0, 1, 2].map(|axis| {
            let ([first, end], [below, above]) = (self.tile[axis], station.rim.0[axis]);
            overlap([first - below, end + above], bounds[axis])
        })
    }

    fn in_ring(&self, value: usize, [plane, row, point]: [i32; 3]) -> u64 {
        let within = [row - self.tile[1][0], point - self.tile[2][0]];
        self.memory.wrapping_add(self.rings.offset(value, plane, within))
    }

    /// Shows `visit` each run of a patch in a field, with its address there and in the ring, and its bytes.
    fn each_run(
        &self,
        port: &Port,
        plane: i32,
        [rows, row]: Patch,
        mut visit: impl FnMut(u64, u64, usize),
    ) {
        let (chain, ring) = (self.chain, self.rings.of(port.value));
        let period =
            |axis: usize| (chain.ends[axis] == Some(Ends::Joined)).then_some(chain.cells[axis]);
        let wrapped =
            |axis: usize, at: i32| period(axis).map_or(at, |period| at.rem_euclid(period));
        let &[first, plane_stride, row_stride] = self.given[port.place] else {
            unreachable!("it is a place")
        };
        let strides = [plane_stride, row_stride, ring.unit as u64];
        let offset = |axis: usize, at: i32| {
            (i64::from(at) as u64).wrapping_sub(self.given[axis][0]).wrapping_mul(strides[axis])
        };
        let first = first.wrapping_add(offset(0, wrapped(0, plane)));
        let corner = self.in_ring(port.value, [plane, rows[0], row[0]]);
        for component in 0..ring.components {
            let first = first.wrapping_add(component as u64 * self.given[port.gap][0]);
            for (down, y) in (rows[0]..rows[1]).enumerate() {
                for Piece { ends, shift } in pieces(row, period(2)) {
                    let field = first
                        .wrapping_add(offset(1, wrapped(1, y)))
                        .wrapping_add(offset(2, ends[0] + shift));
                    let points = down * self.rings.strides[1] + (ends[0] - row[0]) as usize;
                    visit(
                        field,
                        corner + (component * ring.gap + points * ring.unit) as u64,
                        len(ends) * ring.unit,
                    );
                }
            }
        }
    }

    unsafe fn load(&mut self, port: &Port, step: i32) {
        let station = self.rings.front.values[port.value];
        let [planes, patch @ ..] = self.region(port.value, station, 0);
        let plane = step + station.lead;
        if holds(planes, plane) {
            // SAFETY: the shard holds these points, or its halo does.
            self.each_run(port, plane, patch, |from, to, bytes| unsafe {
                copy_nonoverlapping(from as *const u8, to as *mut u8, bytes);
            });
        }
        if holds(planes, plane + 1) {
            let mut loads = std::mem::take(&mut self.loads);
            self.each_run(port, plane + 1, patch, |from, _, bytes| {
                loads.push(Run { from, to: None, bytes })
            });
            self.loads = loads;
        }
    }

    fn queue_store(&mut self, port: &Port, step: i32) {
        let [planes, patch @ ..] = self.region(port.value, Station::default(), 0);
        let plane = step + self.rings.front.values[port.value].lead;
        if holds(planes, plane) {
            let mut stores = std::mem::take(&mut self.stores);
            self.each_run(port, plane, patch, |to, from, bytes| {
                stores.push(Run { from, to: Some(to), bytes })
            });
            self.stores = stores;
        }
    }

    /// Copies a box of rows within the rings, given the value and the first point at both ends.
    unsafe fn copy(&self, from: (usize, [i32; 3]), to: (usize, [i32; 3]), [rows, row]: [usize; 2]) {
        let ([source, target], [first, corner]) = (
            [from.0, to.0].map(|value| self.rings.of(value)),
            [from, to].map(|(value, at)| self.in_ring(value, at)),
        );
        for component in 0..source.components {
            for offset in (0..rows).map(|row| row * self.rings.strides[1] * source.unit) {
                let from = (first as usize + component * source.gap + offset) as *const u8;
                let to = (corner as usize + component * target.gap + offset) as *mut u8;
                // SAFETY: the caller gives two separate boxes within the rings.
                unsafe {
                    match row * source.unit {
                        4 => copy_nonoverlapping(from, to, 4),
                        8 => copy_nonoverlapping(from, to, 8),
                        bytes => copy_nonoverlapping(from, to, bytes),
                    }
                }
            }
        }
    }

    unsafe fn pass(&mut self, tied: usize, station: Station, plane: i32) {
        let fields = &self.tied[tied].kernels.fields;
        let patch_of = |sweep: &Self, value| {
            let [planes, patch @ ..] = sweep.region(value, station, 0);
            holds(planes, plane).then_some(patch)
        };
        // Results on faces have more points than those on cells, and the kernels' lie within all.
        for (before, after) in fields.iter().filter_map(|field| field.before.zip(field.after)) {
            if let Some(patch) = patch_of(self, after)
                && !self.rings.share_a_ring(before, after)
            {
                let corner = [plane, patch[0][0], patch[1][0]];
                // SAFETY: the caller's promise.
                unsafe { self.copy((before, corner), (after, corner), patch.map(len)) };
            }
        }
        let result = fields.iter().find_map(|field| field.after);
        if let Some(patch) = result.and_then(|result| patch_of(self, result)) {
            // SAFETY: as above.
            unsafe { self.kernels(tied, plane, patch, true) };
        }
    }

    unsafe fn fill(&mut self, fill: &Fill, first_tied: usize, station: Station, plane: i32) {
        let [planes, patch @ ..] = self.region(fill.to, station, fill.width);
        if !holds(planes, plane) {
            return;
        }
        let grid = self.chain.bounds(fill.to, 0);
        let [rows, row] = [1, 2].map(|axis| overlap(patch[axis - 1], grid[axis]));
        let image = |axis: usize, at: i32| {
            let sums = self.chain.mirror_sums(fill.to, axis);
            if holds(grid[axis], at) { at } else { sums[usize::from(at >= 0)] - at }
        };
        let beyond = |axis: usize| {
            let [first, end] = patch[axis - 1];
            (first..end.min(grid[axis][0])).chain(first.max(grid[axis][1])..end)
        };
        let is_within = holds(grid[0], plane);
        // SAFETY: the caller's promise. The rim of a mirror holds its images.
        unsafe {
            if if is_within { !self.rings.share_a_ring(fill.from, fill.to) } else { fill.mirrors } {
                let from = (fill.from, [image(0, plane), rows[0], row[0]]);
                self.copy(from, (fill.to, [plane, rows[0], row[0]]), [len(rows), len(row)]);
            }
            for y in beyond(1).filter(|_| fill.mirrors) {
                let [from, to] = [image(1, y), y].map(|y| (fill.to, [plane, y, row[0]]));
                self.copy(from, to, [1, len(row)]);
            }
            for x in beyond(2).filter(|_| fill.mirrors) {
                let [from, to] = [image(2, x), x].map(|x| (fill.to, [plane, patch[0][0], x]));
                self.copy(from, to, [len(patch[0]), 1]);
            }
            // Constants are still there from the plane that had this place in the ring.
            let ring = self.rings.of(fill.to);
            let is_kept = is_within && ring.has_fixed_walls && plane - ring.planes >= planes[0];
            for tied in (first_tied..first_tied + fill.walls.len()).filter(|_| !is_kept) {
                self.kernels(tied, plane, patch, false);
            }
        }
    }

    /// Runs some kernels on their points within a patch.
    unsafe fn kernels(&mut self, number: usize, plane: i32, [rows, row]: Patch, is_pass: bool) {
        let (chain, tied) = (self.chain, &self.tied[number]);
        let within = |axis: usize, ends: [i32; 2]| {
            let is_periodic = chain.is_periodic(axis);
            let domain = tied.kernels.domain[axis];
            let period = (is_periodic && tied.knows_position).then_some(chain.cells[axis]);
            let pieces = pieces(ends, period).map(move |Piece { ends, shift }| Piece {
                ends: if is_periodic && period.is_none() {
                    ends
                } else {
                    overlap(ends, domain.map(|at| at - shift))
                },
                shift,
            });
            pieces.filter(|piece| len(piece.ends) > 0)
        };
        let Some(plane) = within(0, [plane, plane + 1]).next() else { return };
        for (rows, row) in
            within(1, rows).flat_map(|rows| within(2, row).map(move |row| (rows, row)))
        {
            self.shift(tied, [plane, rows, row]);
            let (cursor, points) = (&mut self.cursors[number], len(row.ends));
            for y in 0..len(rows.ends) {
                cursor.move_to([0, y, 0], |var| self.shifts[var]);
                // SAFETY: the caller's promise.
                unsafe {
                    if is_pass {
                        self.loads.advance(points);
                        self.stores.advance(points);
                    }
                    cursor.run(points, &mut self.sums);
                }
            }
        }
    }

    /// Finds what the first point of these pieces adds to the words of each variable.
    fn shift(&mut self, tied: &Tied, pieces: [Piece; 3]) {
        let at = pieces.map(|piece| piece.ends[0]);
        let mut shifts = std::mem::take(&mut self.shifts);
        shifts.clear();
        let component_at = |value: usize, component: usize, at| {
            self.in_ring(value, at).wrapping_add((component * self.rings.of(value).gap) as u64)
        };
        shifts.extend(tied.kernels.ties.iter().map(|tie| {
            match *tie {
                Tie::Position(axis) => i64::from(at[axis] + pieces[axis].shift) as u64,
                Tie::Place { field, component } => {
                    tied.values[field].map_or(0, |value| component_at(value, component, at))
                }
                Tie::Plane { field } => tied.values[field]
                    .map_or(0, |value| at[0].rem_euclid(self.rings.of(value).planes) as u64),
                Tie::Origin { field, component } => {
                    let value = tied.kernels.fields[field].before.expect("an `Inside` has a value");
                    let [first, end] = self.chain.bounds(value, 0)[0];
                    let plane = at[0].clamp(first, end - 1);
                    let before = i64::from(plane + pieces[0].shift)
                        * (self.rings.strides[0] * self.rings.of(value).unit) as i64;
                    component_at(value, component, [plane, -pieces[1].shift, -pieces[2].shift])
                        .wrapping_sub(before as u64)
                }
                _ => 0,
            }
        }));
        self.shifts = shifts;
    }
}
