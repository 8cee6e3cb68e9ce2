//! Says what is wrong with a solve's input.

use std::cell::RefCell;

use crate::gpu_kernels::solvers::{FirstNotFinite1, FirstNotFinite2, FirstNotFinite3};
use crate::{Error, Field, Float, Result, launch};

/// Fails, naming `what` and the first such point, if a field has a value that is not finite.
#[track_caller]
pub(super) fn require_finite<T: Float>(what: &str, field: &Field<T>) -> Result<()> {
    let shape: Vec<_> = field.layout().partition.shape().iter().map(|&n| n as i64).collect();
    let mut first = field.layout().world().scalar(0);
    match shape[..] {
        [_, rows, row] => launch(FirstNotFinite3, &mut first, (field, rows, row)),
        [_, row] => launch(FirstNotFinite2, &mut first, (field, row)),
        _ => launch(FirstNotFinite1, &mut first, field),
    }
    let number = first.get()?;
    if number == i64::MAX {
        return Ok(());
    }
    let along = |axis: usize| number / shape[axis + 1..].iter().product::<i64>() % shape[axis];
    let place = match shape.len() {
        1 => format!("index {number} (row {} if counted from 1)", number + 1),
        dims => format!("{:?}", (0..dims).map(along).collect::<Vec<_>>()),
    };
    Err(Error::Input(format!("{what} is NaN or infinite at {place}")))
}

/// Writes a warning, unless it is the same as the one before. A preconditioner may be set up in
/// each of many steps.
pub(super) fn warn(text: String) {
    thread_local!(static LAST: RefCell<String> = const { RefCell::new(String::new()) });
    if LAST.replace(text.clone()) != text {
        crate::backend::disk::warn(&text);
    }
}
