//! Scalars and scratch fields that the host has made after a stop that fired.
//!
//! The statements that would have given them values were skipped. One that outlives its trip, as in
//! `t = &t + dt`, must therefore not be read.

use std::any::Any;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

use kernweave_device::abi::Role;
use rustc_hash::FxHashMap;

use super::Runtime;
use crate::engine::plan::{Apply, Domain, Operand, Pass, Statement};
use crate::engine::store::FieldCell;
use crate::error::{Error, Site, line_of};

/// An object's id, and what tells whether it is still there.
pub(super) type Made = (u64, Weak<dyn Any>);

struct Void {
    object: Weak<dyn Any>,
    stop: Site,
}

/// By id.
#[derive(Default)]
pub(super) struct Skipped(RefCell<FxHashMap<u64, Void>>);

impl Skipped {
    pub fn add(&self, made: impl Iterator<Item = Made>, stop: Site) {
        let mut all = self.0.borrow_mut();
        for (id, object) in made.filter(|(_, object)| object.strong_count() > 0) {
            if all.len() == all.capacity() {
                all.retain(|_, void| void.object.strong_count() > 0);
            }
            all.insert(id, Void { object, stop });
        }
    }
}

impl Runtime {
    /// Fails the world if the object with this id has no value, and `site` reads it.
    pub(crate) fn require_value(&self, id: u64, site: Site) {
        let Some(stop) = self.skipped.0.borrow().get(&id).map(|void| void.stop) else { return };
        let cause = format!(
            "this reads a scalar or a field that has no value, because it was made after {} had \
             ended its loop; in a loop, write `t.set(..)` or `u.swap(..)` in place of `t = ..`",
            line_of(stop)
        );
        self.fail(Error::statement(site, cause));
    }

    /// The same for all that a statement reads. What it is sure to overwrite has a value again.
    pub(super) fn require_values(&self, statement: &Statement) {
        if self.skipped.0.borrow().is_empty() {
            return;
        }
        let site = statement.site();
        match statement {
            Statement::Pass(pass) => pass.calls.iter().for_each(|call| self.require_of(call, pass)),
            Statement::Swap(pair, _) => {
                pair.iter().for_each(|one| self.require_value(one.id, site))
            }
            Statement::Transfer(transfer) => self.require_value(transfer.from.id, site),
            Statement::Stop(stop) => self.require_value(stop.condition.cells.id, site),
            // A loop's statements have been seen one by one.
            Statement::Loop(_) | Statement::Watch(_) => {}
        }
    }

    fn require_of(&self, call: &Apply, pass: &Pass) {
        for (operand, role) in call.operands() {
            let Some(id) = operand.id() else { continue };
            let is_whole =
                |field: &Rc<FieldCell>| pass.domain == Some(Domain::whole(&field.partition));
            if matches!(role, Role::Write | Role::Reduce(_)) && operand.field().is_none_or(is_whole)
            {
                if !self.trips.has_stopped_or_may() {
                    self.skipped.0.borrow_mut().remove(&id);
                }
                continue;
            }
            self.require_value(id, pass.site);
            if let Operand::Halo(halo) = operand {
                halo.boundaries.kernels().for_each(|kernel| self.require_of(kernel, pass));
            }
        }
    }
}
