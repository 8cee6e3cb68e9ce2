//! The check that a statement makes no NaN and no infinity.

use super::Subject;
use super::finding::{Search, floats, show};
use super::subject::bytes_of;
use crate::engine::store::Machine;
use crate::error::{Error, Result};

/// A collective call, once the statement has run.
pub(crate) fn require_finite(machine: &Machine, subject: &Subject) -> Result<()> {
    // A copy makes nothing, and a program may well start a minimum from an infinity.
    let is_bad: fn(f64) -> bool = if subject.only_copies { f64::is_nan } else { is_not_finite };
    let Some(what) = first_bad(machine, subject, is_bad)? else { return Ok(()) };
    let mut text = format!("a value is not finite after {subject}\n  {what}");
    for field in &subject.inputs {
        let search = Search { machine, field, within: field.partition.whole() };
        if let Some(found) = search.floats(subject.call(), is_not_finite)? {
            text +=
                &format!("\n  among its inputs, {} was {}", found.point_of(field), found.values[0]);
        }
    }
    Err(Error::Check(text))
}

fn is_not_finite(value: f64) -> bool {
    !value.is_finite()
}

fn first_bad(
    machine: &Machine,
    subject: &Subject,
    is_bad: fn(f64) -> bool,
) -> Result<Option<String>> {
    for (field, within) in &subject.fields {
        let search = Search { machine, field, within: *within };
        if let Some(found) = search.floats(subject.call(), is_bad)? {
            let (point, value) = (found.point_of(field), &found.values[0]);
            let share = found.share(within.points(), ["is not finite", "are not finite"]);
            return Ok(Some(format!("{point} is {value} on {}\n  {share}", found.place)));
        }
    }
    for (n, (cells, range)) in subject.cells.iter().enumerate() {
        let Some(size) = cells.element.float_size() else { continue };
        let bytes = bytes_of(machine, cells, range)?;
        let mut values = bytes.chunks(cells.width.size).enumerate();
        if let Some((i, value)) = values.find(|(_, value)| floats(size, value).any(is_bad)) {
            let within = if range.len() == 1 { String::new() } else { format!("element {i} of ") };
            let (label, value) = (subject.label_of_cells(n), show(cells.element, value));
            return Ok(Some(format!("{within}{label} is {value}")));
        }
    }
    Ok(None)
}
