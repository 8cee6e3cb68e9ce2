//! A statement that runs alone, as checks and records see it: its name, its time, its results.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use kernweave_device::abi::Role;

use super::name_of;
use crate::backend::comm::Call;
use crate::engine::plan::{Access, After, Group, Operand, Transfer};
use crate::engine::store::{Cells, Cuboid, FieldCell, Machine, Slot};
use crate::error::{Result, Site, line_of};

/// How far a run has come.
pub(crate) struct Moment {
    /// The number of the statement in the run, from 1.
    pub number: u64,
    /// The loops around it and their iterations from 1, outermost first.
    pub loops: Vec<(Site, u64)>,
}

pub(crate) struct Subject {
    pub name: String,
    pub site: Site,
    /// The fields that it writes, with the points that it may change.
    pub fields: Vec<(Rc<FieldCell>, Cuboid)>,
    /// The scalars and tables that it writes.
    pub cells: Vec<(Rc<Cells>, Range<usize>)>,
    /// The fields that it only reads.
    pub inputs: Vec<Rc<FieldCell>>,
    pub only_copies: bool,
    pub is_transfer: bool,
    pub moment: Moment,
}

impl Subject {
    /// The statement of an unfused group, unless it computes nothing.
    pub fn of_group(group: &Group, moment: impl FnOnce() -> Moment) -> Option<Self> {
        let pass = group.passes.first().or(match group.tail.first() {
            Some(After::Scalars(pass)) => Some(pass),
            _ => None,
        })?;
        let part = pass.domain.as_ref().filter(|it| it.line.is_none() && pass.raw.is_none());
        let (mut fields, mut inputs) = (Vec::new(), Vec::new());
        for used in Access::of([pass]).fields {
            let points = part.map_or(used.field.partition.whole(), |part| part.cuboid);
            if used.written { fields.push((used.field, points)) } else { inputs.push(used.field) }
        }
        let operands = pass.calls.iter().flat_map(|call| call.operands());
        let cells = operands.filter_map(|operand| match operand {
            (
                Operand::Scalar(Slot { cells, index }),
                Role::Write | Role::Update | Role::Reduce(_),
            ) => Some((cells.clone(), *index..index + 1)),
            (Operand::Table(cells), Role::TableMut) => Some((cells.clone(), 0..cells.len)),
            _ => None,
        });
        Some(Self {
            name: name_of([pass]),
            site: pass.site,
            fields,
            cells: cells.collect(),
            inputs,
            only_copies: pass.calls.iter().all(|call| call.code.is_none()),
            is_transfer: false,
            moment: moment(),
        })
    }

    pub fn of_transfer(Transfer { from, to, site, .. }: &Transfer, moment: Moment) -> Self {
        Self {
            name: "copy".into(),
            site,
            fields: vec![(to.clone(), to.partition.whole())],
            cells: Vec::new(),
            inputs: vec![from.clone()],
            only_copies: true,
            is_transfer: true,
            moment,
        }
    }

    /// The collective call in which the ranks look at its results.
    pub fn call(&self) -> Call {
        Call::new("the check of the statement", self.site)
    }

    /// What to call the `n`th of its scalars and tables.
    pub(super) fn label_of_cells(&self, n: usize) -> String {
        match &self.cells[..] {
            all if all[n].1.len() != 1 => "the table".into(),
            [_] => "the scalar".into(),
            _ => format!("scalar {}", n + 1),
        }
    }
}

/// The bytes of some cells. The queued work must be done.
pub(super) fn bytes_of(machine: &Machine, cells: &Cells, range: &Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; range.len() * cells.width.size];
    cells.read(machine, range.start, &mut bytes).map(|()| bytes)
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}", self.name, line_of(self.site))?;
        let mut loops = self.moment.loops.iter().rev();
        if let Some((_, iteration)) = loops.next() {
            write!(f, ", iteration {iteration}")?;
        }
        for (site, iteration) in loops {
            write!(f, ", in iteration {iteration} of the loop at {}", line_of(site))?;
        }
        write!(f, " (statement {} of the run)", self.moment.number)
    }
}
