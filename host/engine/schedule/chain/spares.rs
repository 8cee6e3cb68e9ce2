//! Memory for the results of a chain that reads all memory of its own fields, as one that updates
//! them in place does. Afterwards a field and its spare swap.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::engine::store::FieldCell;

/// Each stands beside the field that it serves, and stays for that one's next chain.
#[derive(Default)]
pub(crate) struct Spares(RefCell<Vec<(Weak<FieldCell>, Rc<FieldCell>)>>);

impl Spares {
    pub(super) fn find(&self, field: &Rc<FieldCell>) -> Option<Rc<FieldCell>> {
        let all = self.0.borrow();
        let pair = all.iter().find(|(owner, _)| std::ptr::eq(owner.as_ptr(), &**field));
        pair.map(|(_, spare)| spare.clone())
    }

    /// It has no memory until a schedule with it runs.
    pub(super) fn of(&self, field: &Rc<FieldCell>) -> Rc<FieldCell> {
        self.find(field).unwrap_or_else(|| {
            let spare = FieldCell::new(field.partition.clone(), field.element, field.made_at);
            spare.name.replace(Some(format!("the spare of {}", field.label())));
            self.0.borrow_mut().push_mut((Rc::downgrade(field), Rc::new(spare))).1.clone()
        })
    }

    /// Lets go of those whose fields the program has dropped.
    pub fn tidy(&self) {
        let is_wanted = |owner: Rc<FieldCell>| !owner.dropped.get();
        self.0.borrow_mut().retain(|(owner, _)| owner.upgrade().is_some_and(is_wanted));
    }

    /// Lets go of all, and returns whether there were any.
    pub fn clear(&self) -> bool {
        !self.0.take().is_empty()
    }
}
