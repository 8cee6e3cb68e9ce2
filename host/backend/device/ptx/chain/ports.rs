//! A chain's loads and stores of fields, and its reads of what it keeps.

use super::code::prefix;
use super::keep::{Part, bytes_on_chip, components};
use super::{Place, Sweep};
use crate::backend::device::chain::{Ends, Port, Station};
use crate::backend::device::ptx::text::emit;

impl Sweep<'_> {
    /// The address of a component in a plane, at the box's first row and point.
    fn plane_at(&mut self, port: &Port, first: &str, plane: &str, component: usize) -> String {
        let gap = self.number(port.gap, 0);
        let code = &mut self.code;
        let planes = code.narrow("sub.s32", &[plane, &self.origin[0]]);
        let planes = code.wide("cvt.s64.s32", &[&planes]);
        let address = code.wide("mad.lo.s64", &[&planes, &self.given[port.place][1], first]);
        code.wide("add.s64", &[&address, &(component as u64 * gap).to_string()])
    }

    /// A word that is compiled in.
    fn number(&self, var: usize, word: usize) -> u64 {
        self.given[var][word].parse().expect("a chain's strides are compiled in")
    }

    /// The points in memory from the box's first to one in the same plane.
    fn points_to(&mut self, port: &Port, [row, point]: [&str; 2]) -> String {
        let stride =
            self.number(port.place, 2) / self.chain.values[port.value].width.unit().size as u64;
        let [rows, points] = [(row, 1), (point, 2)]
            .map(|(at, axis)| self.code.narrow("sub.s32", &[at, &self.origin[axis]]));
        self.code.narrow("mad.lo.s32", &[&rows, &stride.to_string(), &points])
    }

    /// A thread outside the points that are needed loads the nearest of those, which costs less than a branch.
    pub(super) fn load(&mut self, port: &Port) {
        let chain = self.chain;
        let (station, unit) =
            (self.keep.front.values[port.value], chain.values[port.value].width.unit().size);
        for row in 0..self.tile.rows as i32 {
            let [plane, row, point] = [0, 1, 2].map(|axis| {
                let position = self.position(Place { station, row }, axis);
                let [first, end] = self.ends_at(station, chain.bounds(port.value, 0), axis);
                let position = self.code.narrow("max.s32", &[&position, &first]);
                // A tile of faces alone has no cells.
                let end = self
                    .code
                    .narrow("min.s32", &[&end, &chain.bounds(port.value, 0)[axis][1].to_string()]);
                let last = self.code.plus(&end, -1);
                let nearest = self.code.narrow("min.s32", &[&position, &last]);
                if chain.ends[axis] == Some(Ends::Joined) {
                    self.wrapped(&nearest, axis)
                } else {
                    nearest
                }
            });
            let points = self.points_to(port, [&row, &point]);
            for part in
                components(chain, port.value).filter(|part| self.keep.parts.contains_key(part))
            {
                let first = self.plane_at(port, &self.given[port.place][0].clone(), &plane, part.1);
                let address = self.code.wide("mad.wide.s32", &[&points, &unit.to_string(), &first]);
                let load = format!("ld.global.u{}", 8 * unit);
                let register =
                    self.code.text.result(prefix(unit as u32), &load, &[&format!("[{address}]")]);
                self.keep(part, register);
            }
        }
    }

    pub(super) fn store(&mut self, port: &Port) {
        let chain = self.chain;
        let unit = chain.values[port.value].width.unit().size;
        let station =
            Station { lead: self.keep.front.values[port.value].lead, ..Station::default() };
        let [_, down, across] = self.at.clone();
        let points = self.points_to(port, [&down, &across]);
        let first = self
            .code
            .wide("mad.wide.s32", &[&points, &unit.to_string(), &self.given[port.place][0]]);
        let plane = self.position(Place { station, row: 0 }, 0);
        for row in 0..self.tile.rows as i32 {
            let is_own = self.is_made(Place { station, row }, chain.bounds(port.value, 0));
            for part in components(chain, port.value) {
                let address = self.plane_at(port, &first, &plane, part.1);
                let address = self.code.wide(
                    "add.s64",
                    &[&address, &(row as u64 * self.number(port.place, 2)).to_string()],
                );
                let register = &self.held[&part].window[0][row as usize];
                emit!(self.code.text, "@{is_own} st.global.u{} [{address}], {register};", 8 * unit);
            }
        }
    }

    fn age(&self, part: Part, place: Place, planes: i32) -> i32 {
        self.keep.front.values[part.0].lead - place.station.lead - planes
    }

    /// The thread's address in the shared plane that is some `planes` from a place's.
    fn slot(&self, part: Part, place: Place, planes: i32) -> String {
        let kept = self.keep.parts[&part];
        let [youngest, _] = kept.shared.expect("other threads read it");
        let slots = &self.slots[&(kept.slots(), bytes_on_chip(self.chain, part.0))];
        slots[(self.age(part, place, planes) - youngest + 1) as usize].clone()
    }

    fn load_shared(&mut self, part: Part, address: &str, [rows, points]: [i32; 2]) -> String {
        let bytes = bytes_on_chip(self.chain, part.0);
        let offset = self.held[&part].ring as i32
            + (rows * self.tile.extents[1] as i32 + points) * bytes as i32;
        self.code.sized(bytes, "ld.shared", &[&format!("[{address}+{offset}]")])
    }

    /// The register with a part at an offset from a place.
    pub(super) fn read(
        &mut self,
        part: Part,
        place: Place,
        [planes, rows, points]: [i32; 3],
    ) -> String {
        let row = place.row + rows;
        let window = self.held[&part].window.get(self.age(part, place, planes) as usize);
        match window.filter(|_| points == 0 && row >= 0).and_then(|window| window.get(row as usize))
        {
            Some(register) => register.clone(),
            None => self.load_shared(part, &self.slot(part, place, planes), [row, points]),
        }
    }

    /// The same for an offset in registers, which is at most `reach` planes.
    pub(super) fn read_anywhere(
        &mut self,
        part: Part,
        place: Place,
        [planes, rows, points]: &[String; 3],
        reach: i32,
    ) -> String {
        let mut slot = self.slot(part, place, -reach);
        for steps in 1 - reach..=reach {
            let is_it = self.code.truth("setp.eq.s32", &[planes, &steps.to_string()]);
            slot = self.code.narrow("selp.b32", &[&self.slot(part, place, steps), &slot, &is_it]);
        }
        let points =
            self.code.narrow("mad.lo.s32", &[rows, &self.tile.extents[1].to_string(), points]);
        let address = self.code.narrow(
            "mad.lo.s32",
            &[&points, &bytes_on_chip(self.chain, part.0).to_string(), &slot],
        );
        self.load_shared(part, &address, [place.row, 0])
    }
}
