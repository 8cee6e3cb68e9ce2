//! Says what is wrong with a solve's input.

use std::cell::RefCell;

use crate::gpu_kernels::solvers::{FirstNotFinite1, FirstNotFinite2, FirstNotFinite3};
use crate::{Error, Field, Float, Layout, Result, launch};

/// The first point whose value is NaN or infinite, counted with the last axis running fastest.
#[track_caller]
pub(crate) fn first_not_finite<T: Float>(field: &Field<T>) -> Result<Option<i64>> {
    let mut first = field.layout().world().scalar(0);
    match extents(field)[..] {
        [_, rows, row] => launch(FirstNotFinite3, &mut first, (field, rows, row)),
        [_, row] => launch(FirstNotFinite2, &mut first, (field, row)),
        _ => launch(FirstNotFinite1, &mut first, field),
    }
    Ok(Some(first.get()?).filter(|&number| number != i64::MAX))
}

fn extents<T: Float>(field: &Field<T>) -> Vec<i64> {
    field.layout().partition.shape().iter().map(|&n| n as i64).collect()
}

/// Fails, naming `what` and the first such point, if a field has a value that is not finite.
#[track_caller]
pub(super) fn require_finite<T: Float>(what: &str, field: &Field<T>) -> Result<()> {
    let Some(number) = first_not_finite(field)? else {
        return Ok(());
    };
    let shape = extents(field);
    let along = |axis: usize| number / shape[axis + 1..].iter().product::<i64>() % shape[axis];
    let place = match shape.len() {
        1 => format!("index {number} (row {} if counted from 1)", number + 1),
        dims => format!("{:?}", (0..dims).map(along).collect::<Vec<_>>()),
    };
    Err(Error::Input(format!("{what} is NaN or infinite at {place}")))
}

/// Fails, naming `what`, unless it lies on the solver's `own` layout.
pub(super) fn require_layout(what: &str, layout: &Layout, own: &Layout) -> Result<()> {
    if layout == own {
        return Ok(());
    }
    let (theirs, own) = (layout.partition.shape(), own.partition.shape());
    let cause = if theirs == own { ": its world or its cut into shards is another" } else { "" };
    Err(Error::Input(format!(
        "{what}, of shape {theirs:?}, is not on the solver's layout, of shape {own:?}{cause}"
    )))
}

/// Writes a warning, unless it is the same as the one before. A preconditioner may be set up in
/// each of many steps.
pub(super) fn warn(text: String) {
    thread_local!(static LAST: RefCell<String> = const { RefCell::new(String::new()) });
    if LAST.replace(text.clone()) != text {
        crate::backend::disk::warn(&text);
    }
}
