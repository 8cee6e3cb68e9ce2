//! Statements with copies of their operands, and the comparison of the two runs.
//!
//! The copies are cut like the originals, so their run makes its own halos and reductions. They are
//! made anew for each statement, so a difference within a tolerance never adds up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::finding::{Finding, Likeness, Search, show};
use super::subject::bytes_of;
use super::{Subject, call_of};
use crate::backend::comm::Call;
use crate::engine::plan::{
    After, Apply, Boundaries, Group, Halo, Mapped, Operand, Pass, Stop, Transfer,
};
use crate::engine::store::{Cells, FieldCell, Machine, MapStore, Slot, Storage};
use crate::error::{Error, Result, Site, line_of};

/// Originals and their copies.
type Pairs<T> = Vec<[Rc<T>; 2]>;

pub(crate) struct Shadow<'a> {
    real: &'a Machine,
    /// Where the copies are: on the CPU, or on the same machine.
    other: &'a Machine,
    fields: Pairs<FieldCell>,
    cells: Pairs<Cells>,
    maps: Pairs<MapStore>,
    likeness: Likeness,
}

impl<'a> Shadow<'a> {
    /// The queued work must be done whenever it makes or compares copies.
    pub fn new(real: &'a Machine, other: &'a Machine) -> Self {
        let likeness = Likeness::Bits;
        Self { real, other, fields: Vec::new(), cells: Vec::new(), maps: Vec::new(), likeness }
    }

    pub fn transfer(&mut self, transfer: &Transfer) -> Result<Transfer> {
        Ok(Transfer {
            from: self.field(&transfer.from)?,
            to: self.field(&transfer.to)?,
            ..*transfer
        })
    }

    /// The group of one statement, unless the CPU cannot run it.
    pub fn for_the_cpu(&mut self, group: &Group) -> Result<Option<Group>> {
        if let Some(pass @ Pass { raw: Some(raw), .. }) = group.passes.first() {
            if raw.twin.is_none() {
                warn_of_missing_twin(self.real, pass);
                return Ok(None);
            } else if raw.tolerance > 0.0 {
                self.likeness = Likeness::Within { relative: raw.tolerance, absolute: 0.0 };
            }
        }
        self.group(group).map(Some)
    }

    pub fn group(&mut self, group: &Group) -> Result<Group> {
        let passes = group.passes.iter().map(|pass| self.pass(pass)).collect::<Result<_>>()?;
        let tail = group.tail.iter().map(|after| self.after(after)).collect::<Result<_>>()?;
        let dead = self.fields.iter().filter(|[original, _]| group.dead.contains(&original.id));
        let dead = dead.map(|[_, copy]| copy.id).collect();
        Ok(Group { passes, tail, dead, ..Group::new(group.site) })
    }

    fn after(&mut self, after: &After) -> Result<After> {
        Ok(match after {
            After::Finish(slot) => After::Finish(self.slot(slot)?),
            After::Scalars(pass) => After::Scalars(self.pass(pass)?),
            After::Swap([a, b]) => After::Swap([self.field(a)?, self.field(b)?]),
            After::Stop(stop) => {
                After::Stop(Stop { condition: self.slot(&stop.condition)?, ..*stop })
            }
        })
    }

    fn pass(&mut self, pass: &Pass) -> Result<Pass> {
        let calls = pass.calls.iter().map(|call| self.call(call)).collect::<Result<_>>()?;
        Ok(Pass { calls, ..pass.clone() })
    }

    fn call(&mut self, call: &Apply) -> Result<Apply> {
        let mut copy = call.clone();
        for (operand, _) in copy.operands_mut() {
            *operand = self.operand(operand)?;
        }
        Ok(copy)
    }

    fn operand(&mut self, operand: &Operand) -> Result<Operand> {
        Ok(match operand {
            Operand::Field(field) => Operand::Field(self.field(field)?),
            Operand::Stride(field, axis) => Operand::Stride(self.field(field)?, *axis),
            Operand::Halo(halo) => {
                let mut boundaries = Boundaries::clone(&halo.boundaries);
                for kernel in boundaries.kernels_mut() {
                    *kernel = self.call(kernel)?;
                }
                let (field, boundaries) = (self.field(&halo.field)?, Rc::new(boundaries));
                Operand::Halo(Halo { field, boundaries, ..halo.clone() })
            }
            Operand::Mapped(Mapped { map, field, reach }) => {
                let map = match std::ptr::eq(self.real, self.other) {
                    true => map.clone(),
                    false => copy_of(&mut self.maps, map, || map.copied(self.other))?,
                };
                Operand::Mapped(Mapped { map, field: self.field(field)?, reach: *reach })
            }
            Operand::Scalar(slot) => Operand::Scalar(self.slot(slot)?),
            Operand::Table(cells) => Operand::Table(self.cells(cells)?),
            Operand::Const(..) | Operand::PerShard(..) | Operand::Temp(..) => operand.clone(),
            Operand::Own | Operand::Index => operand.clone(),
        })
    }

    fn slot(&mut self, slot: &Slot) -> Result<Slot> {
        Ok(Slot { cells: self.cells(&slot.cells)?, index: slot.index })
    }

    fn cells(&mut self, cells: &Rc<Cells>) -> Result<Rc<Cells>> {
        copy_of(&mut self.cells, cells, || {
            let copy = Cells::holding(self.other, cells.element, cells.len)?;
            copy.write(self.other, &bytes_of(self.real, cells, &(0..cells.len))?).map(|()| copy)
        })
    }

    fn field(&mut self, field: &Rc<FieldCell>) -> Result<Rc<FieldCell>> {
        copy_of(&mut self.fields, field, || {
            let copy = FieldCell::new(field.partition.clone(), field.element, field.made_at);
            let original = field.stored(self.real)?;
            let storage = Storage::of_any_size(self.other, &copy, original.pad.max(1))?;
            if original.borrowed == 0 {
                storage.write(self.other, &field.partition, |within, bytes| {
                    Search { machine: self.real, field, within }.fetch(bytes)
                })?;
            } else {
                // Nothing but the array says what the application has put beyond the walls.
                storage.take_with_halo(self.other, &field.partition, &original, self.real)?;
            }
            copy.storage.replace(Some(Rc::new(storage)));
            Ok(copy)
        })
    }

    /// Where an original differs from its copy. A collective call.
    fn unlike(&self, field: &Rc<FieldCell>, call: Call) -> Result<Option<Finding>> {
        let copy = known_copy(&self.fields, field).expect("every operand has a copy");
        let theirs = |within, bytes: &mut [u8]| {
            Search { machine: self.other, field: copy, within }.fetch(bytes)
        };
        let search = Search { machine: self.real, field, within: field.partition.whole() };
        search.unlike(call, self.likeness, theirs)
    }

    /// The first value on any shard of this rank that differs from its copy, and the copy's.
    fn unlike_cells(&self, cells: &Rc<Cells>, range: &Range<usize>) -> Result<Option<[String; 2]>> {
        let copy = known_copy(&self.cells, cells).expect("every operand has a copy");
        let size = cells.width.size;
        let mut ours = vec![0; range.len() * size];
        let mut theirs = ours.clone();
        for local in 0..self.real.devices.len() {
            cells.read_on(self.real, local, range.start, &mut ours)?;
            copy.read_on(self.other, local, range.start, &mut theirs)?;
            let mut pairs = ours.chunks(size.max(1)).zip(theirs.chunks(size.max(1)));
            if let Some((a, b)) = pairs.find(|(a, b)| !self.likeness.holds(cells.element, a, b)) {
                return Ok(Some([a, b].map(|value| show(cells.element, value))));
            }
        }
        Ok(None)
    }

    /// Compares a statement with its run on the CPU. A collective call.
    pub fn compare(&self, subject: &Subject) -> Result<()> {
        let differ =
            |what| Err(Error::Check(format!("the CPU disagrees with {subject}\n  {what}")));
        for (field, _) in &subject.fields {
            if let Some(found) = self.unlike(field, subject.call())? {
                return differ(difference(&found, field, "on the CPU"));
            }
        }
        for (n, (cells, range)) in subject.cells.iter().enumerate() {
            if let Some([ours, theirs]) = self.unlike_cells(cells, range)? {
                let label = subject.label_of_cells(n);
                return differ(format!("{label} is {ours}, and {theirs} on the CPU"));
            }
        }
        Ok(())
    }

    /// Compares single statements with the run of their `fused` groups. A collective call.
    pub fn compare_fused(&self, fused: &[Group], call: Call) -> Result<()> {
        let main = fused.iter().find(|group| group.domain().is_some()).or(fused.first());
        let Call { name, site, .. } = call_of(main.expect("statements make a group"));
        let differ = |what| {
            let at = line_of(site);
            let cause = "disagrees with its statements run one by one; KERNWEAVE_FUSE=0 avoids it";
            Err(Error::Check(format!("the fused pass `{name}` at {at} {cause}\n  {what}")))
        };
        let is_stored =
            |field: &FieldCell| !fused.iter().any(|group| group.dead.contains(&field.id));
        for [field, _] in self.fields.iter().filter(|[field, _]| is_stored(field)) {
            if let Some(found) = self.unlike(field, call)? {
                return differ(difference(&found, field, "when fused"));
            }
        }
        for [cells, _] in &self.cells {
            if let Some([ours, theirs]) = self.unlike_cells(cells, &(0..cells.len))? {
                return differ(format!("a scalar is {ours}, and {theirs} when fused"));
            }
        }
        Ok(())
    }
}

fn difference(found: &Finding, field: &FieldCell, elsewhere: &str) -> String {
    let Finding { values: [ours, theirs], place, .. } = found;
    let share = found.share(field.partition.whole().points(), ["differs", "differ"]);
    format!("{} is {ours} on {place} and {theirs} {elsewhere}\n  {share}", found.point_of(field))
}

/// Once for each line, so that nobody takes the kernel for checked.
fn warn_of_missing_twin(machine: &Machine, pass: &Pass) {
    thread_local!(static WARNED: RefCell<BTreeSet<Site>> = RefCell::default());
    if machine.comm.rank() == 0 && WARNED.with_borrow_mut(|warned| warned.insert(pass.site)) {
        let (name, at) = (super::name_of([pass]), line_of(pass.site));
        crate::backend::disk::warn(&format!(
            "`{name}` at {at} has no twin, so it is not compared with the CPU"
        ));
    }
}

fn known_copy<'a, T>(pairs: &'a Pairs<T>, original: &Rc<T>) -> Option<&'a Rc<T>> {
    pairs.iter().find(|[known, _]| Rc::ptr_eq(known, original)).map(|[_, copy]| copy)
}

/// The one copy of `original`, which is made now if it has none.
fn copy_of<T>(
    pairs: &mut Pairs<T>,
    original: &Rc<T>,
    make: impl FnOnce() -> Result<T>,
) -> Result<Rc<T>> {
    if let Some(copy) = known_copy(pairs, original) {
        return Ok(copy.clone());
    }
    Ok(pairs.push_mut([original.clone(), Rc::new(make()?)])[1].clone())
}
