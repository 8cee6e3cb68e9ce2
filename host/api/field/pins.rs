//! Keeps the faces on a wall at the wall's value.
//!
//! A statement that writes those faces, or the scalar that holds the value, is followed by one that
//! sets them again.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::engine::plan::{Boundaries, Domain, Operand, Pass, Statement};
use crate::engine::store::FieldCell;
use crate::error::Site;

struct Pinned {
    field: Weak<FieldCell>,
    boundaries: Rc<Boundaries>,
}

/// The fields of a world that have faces on a wall with a value.
#[derive(Default)]
pub(super) struct Pins(RefCell<Vec<Pinned>>);

impl Pins {
    /// Notes a field's new boundaries, or with `None` its end.
    pub fn set(&self, field: &Rc<FieldCell>, boundaries: Option<&Rc<Boundaries>>) {
        let mut all = self.0.borrow_mut();
        all.retain(|pinned| !std::ptr::eq(pinned.field.as_ptr(), &**field));
        let boundaries = boundaries.filter(|boundaries| !boundaries.pins.is_empty()).cloned();
        all.extend(boundaries.map(|boundaries| Pinned { field: Rc::downgrade(field), boundaries }));
    }

    /// The statements that must follow this one.
    pub fn after(&self, statement: &Statement) -> Vec<Statement> {
        let (all, mut pins) = (self.0.borrow(), Vec::new());
        if all.is_empty() {
            return pins;
        }
        let rule_of = |field: &Rc<FieldCell>| {
            let pinned = all.iter().find(|pinned| std::ptr::eq(pinned.field.as_ptr(), &**field));
            pinned.map(|pinned| pinned.boundaries.id)
        };
        if matches!(statement, Statement::Swap([a, b], _) if rule_of(a) == rule_of(b)) {
            return pins;
        }
        for Pinned { field, boundaries } in all.iter() {
            let field = field.upgrade().expect("a field is taken out when it is dropped");
            let is_undone = |(value, wall): &(Operand, Domain)| {
                value.id().is_some_and(|id| statement.writes(id))
                    || statement.writes(field.id) && reaches(statement, wall)
            };
            // A later wall owns the corners that it shares with an earlier one.
            let undone = walls(&field, boundaries).skip_while(|wall| !is_undone(wall));
            pins.extend(undone.map(|wall| pin(&field, wall, statement.site())));
        }
        pins
    }
}

/// The statements that set all of a field's pinned faces.
pub(super) fn pins_of(
    field: &Rc<FieldCell>,
    boundaries: &Boundaries,
    site: Site,
) -> Vec<Statement> {
    walls(field, boundaries).map(|wall| pin(field, wall, site)).collect()
}

/// The value and the faces of each pinned wall.
fn walls(field: &FieldCell, boundaries: &Boundaries) -> impl Iterator<Item = (Operand, Domain)> {
    boundaries.pins.iter().map(|&[axis, side]| {
        let kernel = boundaries.sides[axis][side].kernel.as_ref().expect("a wall has a kernel");
        let whole = Domain::whole(&field.partition);
        let place = [0, whole.cuboid.hi[axis] - 1][side];
        let faces = Domain { cuboid: whole.cuboid.with(axis, place, place + 1), ..whole };
        (kernel.args.last().expect("it has a value").clone(), faces)
    })
}

fn pin(field: &Rc<FieldCell>, (value, faces): (Operand, Domain), site: Site) -> Statement {
    Statement::Pass(Pass::copy(value, Operand::Field(field.clone()), Some(faces), site))
}

fn reaches(statement: &Statement, wall: &Domain) -> bool {
    match statement {
        Statement::Pass(Pass {
            domain: Some(domain @ Domain { line: None, .. }),
            raw: None,
            ..
        }) => !domain.cuboid.intersect(&wall.cuboid).is_empty(),
        _ => true,
    }
}
