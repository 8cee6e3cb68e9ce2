//! The words of the arguments that follow a map or a matrix.

use kernweave_device::abi::{Manner, Reached};

use super::lower::{Gathered, Lowered};
use super::words::Target;
use crate::engine::plan::{Mapped, Reach};
use crate::engine::store::{FieldCell, Machine, MapStore, Order, bits_for};
use crate::error::Result;

impl Target<'_> {
    /// A `Row` whose first point is this `row` of the shard.
    pub fn push_row(
        &self,
        machine: &Machine,
        map: &MapStore,
        values: &FieldCell,
        row: u64,
        words: &mut Vec<u64>,
    ) -> Result<()> {
        let (shard, part) = (machine.local.start + self.local, &map.parts[self.local]);
        let values = self.part(machine, values)?.address(map.links.box_of(shard).lo);
        let owned = map.targets.box_of(shard).points();
        let rows = if map.points == map.targets { owned } else { 0 };
        words.extend([row, 0, 0, 1]);
        part.push_row(values, rows, owned + self.ghosts.map_or(0, |_| part.ghosts as u64), words);
        Ok(())
    }

    /// Where the ghosts of a gather would begin if they were numbered from 0, if it has any now.
    fn ghosts_of(
        &self,
        map: &MapStore,
        field: &FieldCell,
        number: usize,
        owned: u64,
    ) -> Option<u64> {
        let (exchange, turn) = self.ghosts.filter(|_| map.parts[self.local].ghosts > 0)?;
        let gathering = exchange.gathers.iter().find(|gathering| gathering.number == number);
        let inbox = gathering.expect("the map has ghosts").route.inbox(self.local, turn);
        Some(inbox.wrapping_sub(owned * field.element.width.size as u64))
    }

    pub fn push_gather(
        &self,
        machine: &Machine,
        lowered: &Lowered,
        number: usize,
        words: &mut Vec<u64>,
    ) -> Result<()> {
        let Gathered { map, field, .. } = &lowered.gathers[number];
        let own = map.targets.box_of(machine.local.start + self.local);
        let ghosts = self.ghosts_of(map, field, number, own.points());
        let long = map.parts[self.local].long_rows.as_ref();
        let sums = long.map_or(Ok(0), |long| long.sums(number))?;
        words.extend([self.part(machine, field)?.address(own.lo), ghosts.unwrap_or(0)]);
        words.extend([own.points(), sums, ghosts.is_some().into()]);
        Ok(())
    }

    /// The number of the first point, its step along each axis, and the lists.
    pub fn push_list(&self, machine: &Machine, map: &MapStore, words: &mut Vec<u64>) {
        let (own, part) =
            (map.points.box_of(machine.local.start + self.local), &map.parts[self.local]);
        let Order::Lists(length) = part.order else {
            unreachable!("only a map stands for a `Linked`")
        };
        let [_, rows, row] = own.extents();
        let steps = [rows * row, row, 1];
        let first = (0..3).map(|axis| (self.points.lo[axis] - own.lo[axis]) * steps[axis]);
        words.push(first.sum::<i64>() as u64);
        words.extend(steps.map(i64::cast_unsigned));
        words.extend([length, part.starts.address(), part.links.address()]);
    }

    /// What follows those in a `Linked`, which starts at this `component` of each value.
    pub fn push_linked(
        &self,
        machine: &Machine,
        mapped: &Mapped,
        component: usize,
        gather: Option<usize>,
        words: &mut Vec<u64>,
    ) -> Result<()> {
        let Mapped { map, field, reach } = mapped;
        let own = field.partition.box_of(machine.local.start + self.local);
        let (part, whole) = (self.part(machine, field)?, field.element.width);
        let ghosts = gather.and_then(|number| self.ghosts_of(map, field, number, own.points()));
        let positions = if *reach == Reach::Link { 0 } else { map.positions };
        let manner = Manner {
            shift: bits_for(positions),
            has_positions: (positions > 0).into(),
            is_direct: (!mapped.gathers()).into(),
            has_ghosts: ghosts.is_some().into(),
            is_on_grid: (field.partition.dims > 1).into(),
        };
        let ghost_part = if let Reach::Part(width) = reach { width.size as u64 } else { 0 };
        let reached = Reached {
            own: part.address_of(own.lo, component),
            ghosts: ghosts.unwrap_or(0).wrapping_add((component * whole.align) as u64),
            owned: own.points() as u32,
            step: part.strides[2] as u32,
            ghost_size: whole.size as u32,
            ghost_part: ghost_part as u32,
            part: ghost_part / whole.align as u64 * part.gap as u64,
            gap: part.gap as u64,
            block: part.block(own),
        };
        words.push(bytemuck::cast(manner));
        words.extend(bytemuck::cast_slice(&[reached]));
        Ok(())
    }
}
