//! The entry of a chain. A block sweeps one tile along the first axis, with one barrier a step.
//!
//! The kernels' fragments are pasted as in any pass, but each load of a neighbour gives way to a register
//! or to a load from shared memory.

mod code;
mod keep;
mod link;
mod ports;
mod reads;
mod tile;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::entry::Entry;
use super::text::{Value, emit};
use crate::backend::device::Var;
use crate::backend::device::chain::{Chain, Link, Region, Station};
use crate::error::Result;
use code::Code;
use keep::{Keep, Part, bytes_on_chip};
pub(super) use tile::choose;
pub(crate) use tile::{Tile, forecast};

/// What a thread has of a part, in the step that is being written.
struct Held {
    /// By age, and then by row.
    window: Vec<Vec<String>>,
    /// The offset of its ring in shared memory.
    ring: u32,
}

/// The count of a ring's planes, and the bytes of a point there.
type Kind = (usize, u32);

struct Sweep<'a> {
    code: Code<'a>,
    chain: &'a Chain,
    keep: &'a Keep,
    tile: Tile,
    /// Each variable's words, which are numbers if they are compiled in. For a scalar it is the value.
    given: Vec<Value>,
    /// The positions of the box's first point.
    origin: [String; 3],
    /// For each axis, the first position that the block yields and the one after the last.
    ends: [[String; 2]; 3],
    /// The plane of the last link, the thread's first row, and its point in a row.
    at: [String; 3],
    held: BTreeMap<Part, Held>,
    /// The thread's address in each plane of a ring, without the ring's offset. The step writes the first
    /// plane, and the others are ever older.
    slots: BTreeMap<Kind, Vec<String>>,
}

impl Entry<'_> {
    pub(super) fn chain(&mut self, chain: &Chain, tile: Tile) -> Result<()> {
        let gate = self.load_gate();
        self.end_if_closed(&gate);
        let routine = self.routine;
        let given = routine.vars.iter().enumerate().map(|(number, var)| match var {
            Var::Scalar(_) => self.load_scalar(number),
            _ => self.operands(number),
        });
        let given = Vec::from_iter(given);
        let tiling = self.tiling();
        let ids = ["%tid.x", "%ctaid.x"].map(|id| self.text.narrow("mov.u32", &[id]));
        let steady = given.iter().flatten().chain(&tiling).chain(&ids).cloned();
        let code = Code::new(&mut self.text, Vec::from_iter(steady));
        let keep = Keep::new(chain, tile.ahead).expect("the chain has had a forecast");
        let mut sweep = Sweep {
            code,
            chain,
            keep: &keep,
            tile,
            given,
            origin: Default::default(),
            ends: Default::default(),
            at: Default::default(),
            held: BTreeMap::new(),
            slots: BTreeMap::new(),
        };
        sweep.find_place(&tiling, &ids);
        sweep.make_room(&ids[0]);
        let before = sweep.code.text.take_body();
        sweep.sweep()?;
        let Code { text, prologue, .. } = sweep.code;
        let the_loop = text.take_body();
        [before, prologue, the_loop].iter().for_each(|part| text.line(part));
        Ok(())
    }
}

impl Sweep<'_> {
    /// The tiling has the box's extents, those that a block yields, and the counts of tiles.
    fn find_place(&mut self, tiling: &[String; 10], [thread, block]: &[String; 2]) {
        let (code, rim) = (&mut self.code, self.keep.front.rim());
        let mut rest = block.clone();
        for axis in (0..3).rev() {
            let [extent, size, count] = [0, 3, 6].map(|first| &tiling[first + axis]);
            let number = code.narrow("rem.u32", &[&rest, count]);
            rest = code.narrow("div.u32", &[&rest, count]);
            self.origin[axis] = code.narrow("cvt.u32.u64", &[&self.given[axis][0]]);
            let first = code.narrow("mad.lo.s32", &[&number, size, &self.origin[axis]]);
            let ends = [(&first, size), (&self.origin[axis], extent)]
                .map(|(a, b)| code.narrow("add.s32", &[a, b]));
            self.ends[axis] = [first, code.narrow("min.s32", &[&ends[0], &ends[1]])];
        }
        let width = self.tile.extents[1].to_string();
        let down = code.narrow("div.u32", &[thread, &width]);
        let down = code.narrow("mul.lo.u32", &[&down, &self.tile.rows.to_string()]);
        for (axis, own) in [(1, down), (2, code.narrow("rem.u32", &[thread, &width]))] {
            let first = code.plus(&self.ends[axis][0], -rim.0[axis][0]);
            self.at[axis] = code.narrow("add.s32", &[&first, &own]);
        }
        let start = code.plus(&self.ends[0][0], -(self.tile.run_up as i32));
        self.at[0] = code.carried(4, &start);
    }

    fn make_room(&mut self, thread: &str) {
        let (code, tile) = (&mut self.code, self.tile);
        let width = tile.extents[1].to_string();
        let [down, across] =
            ["div.u32", "rem.u32"].map(|part| code.narrow(part, &[thread, &width]));
        let own = code
            .narrow("mad.lo.u32", &[&down, &(tile.rows * tile.extents[1]).to_string(), &across]);
        let memory = code.narrow("mov.u32", &["kw_dynamic_shared"]);
        let mut used = 8 * tile.padding;
        // Wide rings come first, so that the padding before each ring covers its reach.
        let mut parts = Vec::from_iter(&self.keep.parts);
        parts.sort_by_key(|(part, _)| Reverse(bytes_on_chip(self.chain, part.0)));
        for (&part, kept) in parts {
            let (bytes, count) = (bytes_on_chip(self.chain, part.0), kept.slots());
            let ages = (0..kept.oldest)
                .map(|_| (0..tile.rows).map(|_| code.carried(bytes, "0")).collect());
            self.held.insert(part, Held { window: ages.collect(), ring: used });
            used += count as u32 * bytes * tile.plane();
            self.slots.entry((count, bytes)).or_insert_with(|| {
                let first = code.narrow("mad.lo.u32", &[&own, &bytes.to_string(), &memory]);
                let slot = |slot: u32| {
                    let address = code.plus(&first, (slot * bytes * tile.plane()) as i32);
                    code.carried(4, &address)
                };
                (0..count as u32).map(slot).collect()
            });
        }
    }

    /// The registers that one trip of the loop hands to the next, with their bytes.
    fn carried(&self) -> Vec<(u32, String)> {
        let windows = self.held.iter().flat_map(|(part, held)| {
            held.window
                .iter()
                .flatten()
                .map(|register| (bytes_on_chip(self.chain, part.0), register.clone()))
        });
        windows
            .chain(self.slots.values().flatten().chain(&self.at[..1]).map(|it| (4, it.clone())))
            .collect()
    }

    /// The steps of a last trip that lie past the end load what they have loaded before, and store nothing.
    fn sweep(&mut self) -> Result<()> {
        let (first, again) = (self.carried(), self.code.text.label());
        emit!(self.code.text, "{again}:\n.pragma \"nounroll\";");
        for _ in 0..self.tile.unroll {
            let scope = self.code.open();
            self.step()?;
            self.code.close(scope);
        }
        let moves = first.iter().zip(self.carried()).filter(|(to, from)| *to != from);
        let moves = Vec::from_iter(
            moves.map(|((bytes, to), (_, from))| (*bytes, to, self.code.variable(*bytes, &from))),
        );
        moves.iter().for_each(|(bytes, to, from)| self.code.assign(*bytes, to, from));
        let more = self.code.truth("setp.lt.s32", &[&self.at[0], &self.ends[0][1]]);
        emit!(self.code.text, "@{more} bra.uni {again};");
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let (chain, keep) = (self.chain, self.keep);
        self.held.values_mut().for_each(|held| held.window.insert(0, Vec::new()));
        chain.loads.iter().for_each(|port| self.load(port));
        for ((link, &station), scans) in chain.links.iter().zip(&keep.front.links).zip(&keep.scans)
        {
            for row in 0..self.tile.rows as i32 {
                let place = Place { station, row };
                match link {
                    Link::Pass(kernels) => self.pass(kernels, scans[0].is_harmless, place)?,
                    Link::Fill(fill) if fill.mirrors => self.mirror(fill, place)?,
                    Link::Fill(fill) => self.fill_with_constants(fill, place)?,
                }
            }
        }
        chain.stores.iter().for_each(|port| self.store(port));
        for (part, held) in &mut self.held {
            let (kept, bytes) = (keep.parts[part], bytes_on_chip(chain, part.0));
            for (row, register) in kept
                .shared
                .iter()
                .flat_map(|[youngest, _]| (0..).zip(&held.window[*youngest as usize - 1]))
            {
                let (slot, offset) = (
                    &self.slots[&(kept.slots(), bytes)][0],
                    held.ring + row * self.tile.extents[1] * bytes,
                );
                emit!(self.code.text, "st.shared.b{} [{slot}+{offset}], {register};", 8 * bytes);
            }
            held.window.pop();
        }
        self.code.text.line("bar.sync 0;");
        self.slots
            .values_mut()
            .filter(|slots| !slots.is_empty())
            .for_each(|slots| slots.rotate_right(1));
        self.at[0] = self.code.plus(&self.at[0], 1);
        Ok(())
    }

    /// Gives a part its newest value, for one row after the other.
    fn keep(&mut self, part: Part, register: String) {
        if let Some(held) = self.held.get_mut(&part) {
            held.window[0].push(register);
        }
    }

    /// Beyond a periodic side it is not that of the grid.
    fn position(&mut self, place: Place, axis: usize) -> String {
        self.code.plus(&self.at[axis], [place.station.lead, place.row, 0][axis])
    }

    /// The position in the grid that one along a periodic axis stands for.
    fn wrapped(&mut self, position: &str, axis: usize) -> String {
        let cells = self.chain.cells[axis];
        let above_zero =
            self.code.plus(position, (1_u32 << 16).next_multiple_of(cells as u32) as i32);
        self.code.narrow("rem.u32", &[&above_zero, &cells.to_string()])
    }

    /// The ends of what is made at a station along an axis, within some bounds.
    fn ends_at(&mut self, station: Station, bounds: Region, axis: usize) -> [String; 2] {
        let [below, above] = station.rim.0[axis];
        let [first, end] = [(0, -below), (1, above)]
            .map(|(side, rim)| self.code.plus(&self.ends[axis][side], rim));
        let first = self.code.narrow("max.s32", &[&first, &bounds[axis][0].to_string()]);
        let end = self.code.narrow("min.s32", &[&end, &bounds[axis][1].to_string()]);
        let end = self.code.narrow("max.s32", &[&end, &first]);
        [first, end]
    }

    /// Whether a place is among those that its station makes, within some bounds.
    fn is_made(&mut self, place: Place, bounds: Region) -> String {
        let axes = [2, 1, 0].into_iter().filter(|&axis| axis != 1 || self.chain.ends[1].is_some());
        let tests = Vec::from_iter(axes).into_iter().map(|axis| {
            let (position, ends) =
                (self.position(place, axis), self.ends_at(place.station, bounds, axis));
            self.code.is_within(&position, &ends)
        });
        let tests = Vec::from_iter(tests);
        self.code.join("and", tests).expect("there are axes")
    }
}

/// One of a thread's points in a step.
#[derive(Clone, Copy)]
struct Place {
    station: Station,
    /// Among the thread's own.
    row: i32,
}
