//! Gives scratch fields their zeros in statements that run more than once.
//!
//! New memory is zeroed, but a replay finds what the run before has left there.

use std::rc::Rc;

use kernweave_device::abi::Role;

use super::{Apply, Beyond, Domain, Operand, Pass, Statement};
use crate::engine::store::FieldCell;

/// Writes zeros to each scratch field that `is_own`, unless its first use overwrites it.
pub(crate) fn with_zeros(
    statements: Vec<Statement>,
    is_own: impl Fn(&FieldCell) -> bool,
) -> Vec<Statement> {
    let mut all = Vec::with_capacity(statements.len());
    for statement in statements {
        each_use(&statement, &mut |field, overwrites| {
            if field.needs_zeros.get() && is_own(field) {
                field.needs_zeros.set(false);
                if !overwrites {
                    let zero = Operand::zeros(field.element.width);
                    let domain = Some(Domain::whole(&field.partition));
                    let to = Operand::Field(field.clone());
                    all.push(Statement::Pass(Pass::copy(zero, to, domain, field.made_at)));
                }
            }
        });
        all.push(statement);
    }
    all
}

/// Shows `visit` each use of a field in order, and whether that is sure to write all its points.
fn each_use(statement: &Statement, visit: &mut dyn FnMut(&Rc<FieldCell>, bool)) {
    match statement {
        Statement::Pass(pass) => {
            for (operand, role) in pass.calls.iter().flat_map(Apply::operands) {
                let Some(field) = operand.field() else { continue };
                if let Operand::Halo(halo) = operand {
                    let others = halo.boundaries.insides().filter_map(|(other, _)| other.field());
                    others.for_each(|other| visit(other, false));
                }
                let covers = |domain: &Domain| domain.cuboid == field.partition.whole();
                visit(field, role == Role::Write && pass.domain.as_ref().is_some_and(covers));
            }
        }
        Statement::Swap(pair, _) => pair.iter().for_each(|field| visit(field, false)),
        Statement::Transfer(transfer) => {
            let mut maps = transfer.maps.iter();
            visit(&transfer.from, false);
            visit(&transfer.to, maps.all(|map| map.shift == 0 || map.beyond == [Beyond::Wrap; 2]));
        }
        Statement::Loop(inner) => {
            for statement in &inner.body {
                each_use(statement, &mut |field, _| visit(field, false));
            }
        }
        Statement::Stop(_) | Statement::Watch(_) => {}
    }
}
