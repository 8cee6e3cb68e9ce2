//! The boundaries of a correction.

use crate::backend::device::Code;
use crate::gpu_kernels::lines::Reflect;
use crate::{Field, Float, Result};

/// A field of zeros whose walls are of the same kinds as those of `like`, with the value 0.
///
/// A stencil on fields with other values there is not linear. The true residual sees them through
/// x, so a correction must not add them again.
#[track_caller]
pub(super) fn correction_for<T: Float>(like: &Field<T>) -> Result<Field<T>> {
    let (mut field, wall) = (like.zeros_like()?, Code::of::<_, T>(Reflect).source);
    let is_wall = |code: Code| (code.source.file, code.source.line) == (wall.file, wall.line);
    field.zero_the_walls(is_wall);
    Ok(field)
}
