//! Sums the long rows of a matrix on a GPU, ahead of the pass that takes their products.

use super::Executor;
use super::words::Target;
use crate::backend::device::{Launch, Shape};
use crate::engine::plan::Lowered;
use crate::error::Result;

impl Executor {
    pub(super) fn sum_long_rows(&self, lowered: &Lowered, target: &Target) -> Result<()> {
        for (number, (matrix, field)) in lowered.gathers.iter().enumerate() {
            let long = matrix.parts[target.local].long_rows.as_ref();
            let Some(long) = long.filter(|long| long.width == field.element.width) else {
                continue;
            };
            for (of_sums, tasks) in (0..).zip(&long.tasks) {
                let (mut words, count) =
                    (self.words.borrow_mut(), tasks.bytes() / size_of::<[u32; 3]>());
                words.clear();
                target.push_row(&self.machine, matrix, 0, &mut words);
                target.push_gather(&self.machine, lowered, number, &mut words)?;
                words.extend([tasks.address(), count as u64, of_sums]);
                let shape = Shape::Points([1, 1, 32 * count as u32]);
                let launch = Launch { routine: &long.routine, words: &words, shape, part: 0 };
                // SAFETY: these are the kernel's words, with a warp for each task.
                unsafe { self.submit(target.local, &launch)? };
            }
        }
        Ok(())
    }
}
