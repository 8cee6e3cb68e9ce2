//! A field for values that are used at once.

use std::cell::RefCell;

use crate::{Field, Float};

/// It is stored only if what writes it does not fuse with what reads it, and then always in the
/// same memory.
pub(super) struct Scratch<T>(RefCell<Field<T>>);

impl<T: Float> Scratch<T> {
    #[track_caller]
    pub fn like(field: &Field<T>, name: &str) -> Self {
        Self(RefCell::new(field.scratch_for_changes().named(name)))
    }

    /// The values mean nothing after `statements`.
    pub fn lend(&self, statements: impl FnOnce(&mut Field<T>)) {
        let mut field = self.0.borrow_mut();
        field.cell().dropped.set(false);
        statements(&mut field);
        field.cell().dropped.set(true);
    }
}
