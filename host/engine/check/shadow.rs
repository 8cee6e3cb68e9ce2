//! A statement with copies of its operands on the CPU, and the comparison of the two runs.
//!
//! The copies are cut like the originals, so the CPU also makes its own halos and reductions. They
//! are made anew for each statement, so a difference within a tolerance never adds up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use kernweave_device::abi::Role;

use super::Subject;
use super::finding::{Likeness, Search, show};
use super::subject::bytes_of;
use crate::engine::plan::{After, Apply, Boundaries, Group, Halo, Operand, Pass, Step, Transfer};
use crate::engine::store::{Cells, FieldCell, Machine, MatrixStore, Slot, Storage};
use crate::error::{Error, Result, Site, line_of};

pub(crate) struct Shadow<'a> {
    real: &'a Machine,
    cpu: &'a Machine,
    /// Each copy with its original's id.
    fields: Vec<(u64, Rc<FieldCell>)>,
    matrices: Vec<(u64, Rc<MatrixStore>)>,
    /// Where the CPU's reductions go.
    results: Vec<Slot>,
    likeness: Likeness,
}

impl<'a> Shadow<'a> {
    pub fn new(real: &'a Machine, cpu: &'a Machine) -> Self {
        let (fields, matrices, results) = Default::default();
        Self { real, cpu, fields, matrices, results, likeness: Likeness::Bits }
    }

    /// The step for the CPU, unless it has none to compare. The queued work must be done.
    pub fn of(&mut self, step: &Step) -> Result<Option<Step>> {
        let pass = match step {
            Step::Transfer(transfer) => {
                let (from, to) = (self.field(&transfer.from)?, self.field(&transfer.to)?);
                return Ok(Some(Step::Transfer(Transfer { from, to, ..*transfer })));
            }
            Step::Group(Group { passes, .. }) if !passes.is_empty() => &passes[0],
            _ => return Ok(None),
        };
        if let Some(raw) = &pass.raw {
            if raw.twin.is_none() {
                warn_of_missing_twin(self.real, pass);
                return Ok(None);
            } else if raw.tolerance > 0.0 {
                self.likeness = Likeness::Within { relative: raw.tolerance, absolute: 0.0 };
            }
        }
        let calls = pass.calls.iter().map(|call| self.call(call)).collect::<Result<_>>()?;
        let tail = self.results.iter().cloned().map(After::Finish).collect();
        let passes = vec![Pass { calls, ..pass.clone() }];
        Ok(Some(Step::Group(Group { passes, tail, ..Group::new(pass.site) })))
    }

    fn call(&mut self, call: &Apply) -> Result<Apply> {
        let operands = call.operands().map(|(operand, role)| self.operand(operand, role));
        let mut args = operands.collect::<Result<Vec<_>>>()?;
        Ok(Apply { code: call.code, outputs: args.split_off(call.args.len()), args })
    }

    fn operand(&mut self, operand: &Operand, role: Role) -> Result<Operand> {
        Ok(match operand {
            Operand::Field(field) => Operand::Field(self.field(field)?),
            Operand::Stride(field, axis) => Operand::Stride(self.field(field)?, *axis),
            Operand::Halo(halo) => {
                let mut boundaries = Boundaries::clone(&halo.boundaries);
                for kernel in boundaries.sides.iter_mut().flatten().flat_map(|it| &mut it.kernel) {
                    *kernel = self.call(kernel)?;
                }
                let (field, boundaries) = (self.field(&halo.field)?, Rc::new(boundaries));
                Operand::Halo(Halo { field, boundaries, ..halo.clone() })
            }
            Operand::Matrix(matrix) => {
                if !self.matrices.iter().any(|(id, _)| *id == matrix.id) {
                    self.matrices.push((matrix.id, Rc::new(matrix.copied(self.real, self.cpu)?)));
                }
                Operand::Matrix(copy_of(&self.matrices, matrix.id))
            }
            Operand::Scalar(slot) if matches!(role, Role::Reduce(_)) => {
                let result =
                    Slot { cells: Rc::new(Cells::hosting(slot.cells.element, 1)), index: 0 };
                self.results.push(result.clone());
                Operand::Scalar(result)
            }
            // Under a check, scalars and tables are on the host.
            Operand::Scalar(_) | Operand::Table(_) => operand.clone(),
            Operand::Const(..) | Operand::PerShard(..) | Operand::Temp(..) => operand.clone(),
            Operand::Own | Operand::Index => operand.clone(),
        })
    }

    fn field(&mut self, field: &FieldCell) -> Result<Rc<FieldCell>> {
        if !self.fields.iter().any(|(id, _)| *id == field.id) {
            let copy = FieldCell::new(field.partition.clone(), field.element, field.made_at);
            let original = field.stored(self.real)?;
            let storage = Storage::zeros(self.cpu, &copy, original.pad.max(1))?;
            if original.borrowed == 0 {
                storage.write(self.cpu, &field.partition, |within, bytes| {
                    Search { machine: self.real, field, within }.fetch(bytes)
                })?;
            } else {
                // Nothing but the array says what the application has put beyond the walls.
                storage.take_with_halo(self.cpu, &field.partition, &original, self.real)?;
            }
            copy.storage.replace(Some(Rc::new(storage)));
            self.fields.push((field.id, Rc::new(copy)));
        }
        Ok(copy_of(&self.fields, field.id))
    }

    /// A collective call, once both have run.
    pub fn compare(&self, subject: &Subject) -> Result<()> {
        let differ =
            |what| Err(Error::Check(format!("the CPU disagrees with {subject}\n  {what}")));
        for (field, _) in &subject.fields {
            let (copy, whole) = (copy_of(&self.fields, field.id), field.partition.whole());
            let theirs = |within, bytes: &mut [u8]| {
                Search { machine: self.cpu, field: &copy, within }.fetch(bytes)
            };
            let search = Search { machine: self.real, field, within: whole };
            if let Some(found) = search.unlike(subject.call(), self.likeness, theirs)? {
                let (point, [ours, theirs]) = (found.point_of(field), &found.values);
                let (place, share) =
                    (&found.place, found.share(whole.points(), ["differs", "differ"]));
                return differ(format!(
                    "{point} is {ours} on {place} and {theirs} on the CPU\n  {share}"
                ));
            }
        }
        for (n, ((cells, range), result)) in subject.cells.iter().zip(&self.results).enumerate() {
            let values =
                [bytes_of(self.real, cells, range)?, bytes_of(self.cpu, &result.cells, &(0..1))?];
            if !self.likeness.holds(cells.element, &values[0], &values[1]) {
                let [ours, theirs] = values.map(|value| show(cells.element, &value));
                return differ(format!(
                    "{} is {ours}, and {theirs} on the CPU",
                    subject.label_of_cells(n)
                ));
            }
        }
        Ok(())
    }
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

fn copy_of<T>(copies: &[(u64, Rc<T>)], original: u64) -> Rc<T> {
    copies.iter().find(|(id, _)| *id == original).expect("every operand has a copy").1.clone()
}
