//! Keeps for an expression the values that its operands had when it was written.
//!
//! Most expressions are used at once, and cost nothing here. If one is still held when a statement
//! overwrites an operand, a copy is recorded first. That fuses like any scratch field.

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};

use super::Runtime;
use super::array::Handle;
use crate::engine::plan::{Domain, Operand, Pass, Statement};
use crate::engine::store::{FieldCell, Slot, fresh_id};
use crate::error::Site;

/// A field or a scalar, in the program's hands.
#[derive(Clone)]
pub(super) enum Value {
    Field(Rc<Handle>),
    Scalar(Slot, Rc<Runtime>),
}

impl Value {
    pub fn runtime(&self) -> &Rc<Runtime> {
        match self {
            Self::Field(handle) => &handle.layout.runtime,
            Self::Scalar(_, runtime) => runtime,
        }
    }

    pub fn operand(&self) -> Operand {
        match self {
            Self::Field(handle) => Operand::Field(handle.cell.clone()),
            Self::Scalar(slot, _) => Operand::Scalar(slot.clone()),
        }
    }

    fn id(&self) -> u64 {
        match self {
            Self::Field(handle) => handle.cell.id,
            Self::Scalar(slot, _) => slot.cells.id,
        }
    }

    /// Records a copy with the id `born`, as if that had been done when the id was given out.
    fn copied(&self, born: u64, site: Site) -> Self {
        let runtime = self.runtime();
        let (copy, domain) = match self {
            Self::Field(handle) => {
                let (cell, layout) = (&handle.cell, handle.layout.clone());
                let mut copy = FieldCell::new(cell.partition.clone(), cell.element, site);
                copy.id = born;
                copy.name.replace(Some(format!("the earlier values of {}", cell.label())));
                let handle = Handle { cell: copy.into(), layout };
                (Self::Field(handle.into()), Some(Domain::whole(&cell.partition)))
            }
            Self::Scalar(slot, _) => {
                let mut cells = runtime.new_scalar(slot.cells.element);
                cells.id = born;
                (Self::Scalar(Slot { cells: cells.into(), index: 0 }, runtime.clone()), None)
            }
        };
        let pass = Pass::copy(self.operand(), copy.operand(), domain, site);
        runtime.record_as_of(born, Statement::Pass(pass));
        copy
    }
}

/// An operand of an expression.
pub(super) struct Leaf {
    pub source: Value,
    born: u64,
    saved: OnceCell<Value>,
}

impl Leaf {
    pub fn new(source: Value) -> Rc<Self> {
        let leaf = Rc::new(Self { source, born: fresh_id(), saved: OnceCell::new() });
        let mut held = leaf.source.runtime().held.0.borrow_mut();
        if held.len() == held.capacity() {
            held.retain(|leaf| leaf.strong_count() > 0);
        }
        held.push(Rc::downgrade(&leaf));
        drop(held);
        leaf
    }

    /// Where the values are now. A body that is replayed may overwrite the source after this use.
    pub fn value(&self) -> &Value {
        if let Some(site) = self.source.runtime().recordings.entered_since(self.born) {
            self.save(None, site);
        }
        self.saved.get().unwrap_or(&self.source)
    }

    /// `like` is a copy of the same source that another leaf has just got.
    fn save(&self, like: Option<&Self>, site: Site) {
        if !self.source.runtime().recordings.is_planning_with(self.born) {
            let shared = like.and_then(|other| other.saved.get().cloned());
            self.saved
                .get_or_init(|| shared.unwrap_or_else(|| self.source.copied(self.born, site)));
        }
    }
}

/// The operands that expressions hold and have no copy of, oldest first.
#[derive(Default)]
pub(super) struct Held(RefCell<Vec<Weak<Leaf>>>);

impl Held {
    /// Saves the operands that are about to be overwritten at `site`.
    pub fn save_from(&self, site: Site, is_written: impl Fn(u64) -> bool) {
        let mut due = Vec::new();
        self.0.borrow_mut().retain(|leaf| {
            let Some(leaf) = leaf.upgrade().filter(|leaf| leaf.saved.get().is_none()) else {
                return false;
            };
            if is_written(leaf.source.id()) {
                due.push(leaf);
            }
            true
        });
        for (place, leaf) in due.iter().enumerate() {
            // A copy from before a closed loop does not serve its later trips.
            let is_same = |other: &&Rc<Leaf>| {
                matches!(other.source, Value::Field(_))
                    && other.source.id() == leaf.source.id()
                    && other.source.runtime().recordings.entered_since(other.born).is_none()
            };
            leaf.save(due[..place].iter().find(is_same).map(|other| &**other), site);
        }
    }
}
