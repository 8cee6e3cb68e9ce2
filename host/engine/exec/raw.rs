//! Launches a kernel of the raw layer on one shard: itself, its PTX from elsewhere, or its twin.

use std::rc::Rc;

use super::Executor;
use super::words::Target;
use crate::backend::comm::Call;
use crate::backend::device::{Launch, Shape};
use crate::engine::check::Kind;
use crate::engine::plan::{Lowered, Operand, Pass, Raw};
use crate::error::Result;

impl Executor {
    pub(super) fn launch_raw(
        &self,
        pass: &Pass,
        raw: &Raw,
        lowered: &Lowered,
        target: &Target,
    ) -> Result<()> {
        let (mut words, local) = (self.words.borrow_mut(), target.local);
        target.words(&self.machine, lowered, &mut words)?;
        let (mut routine, mut shape) = (lowered.routine.clone(), raw.shapes[local]);
        match (self.machine.devices[local].gpu(), &raw.foreign) {
            (Some(gpu), Some(foreign)) => {
                let args = self.foreign_args(pass, lowered, &words)?;
                // SAFETY: whoever recorded the launch vouched for the kernel and its arguments.
                let launch = || unsafe { gpu.launch_foreign(foreign, &args, shape) };
                return match self.timeline() {
                    Some(timeline) => {
                        timeline.work(local, (Kind::Kernel, &foreign.entry, 0), launch)
                    }
                    None => launch(),
                };
            }
            _ if self.machine.shards[self.machine.local.start + local].is_gpu() => {}
            _ => {
                Rc::make_mut(&mut routine).calls[0].code = raw.twin;
                shape = Shape::Points([1; 3]);
            }
        }
        // SAFETY: whoever recorded the launch vouched for the kernel and its arguments.
        unsafe { self.submit(local, &Launch { routine: &routine, words: &words, shape, part: 0 }) }
    }

    /// The words of each parameter of a foreign entry, which takes scalars by value.
    fn foreign_args(&self, pass: &Pass, lowered: &Lowered, words: &[u64]) -> Result<Vec<Vec<u64>>> {
        let (offsets, mut args) = (lowered.routine.offsets(), Vec::new());
        for (operand, input) in pass.calls[0].args.iter().zip(&lowered.routine.calls[0].inputs) {
            let words = &words[offsets[input.var()]..offsets[input.var() + 1]];
            match operand {
                Operand::Table(_) => args.extend(words.iter().map(|&word| vec![word])),
                Operand::Scalar(slot) if self.machine.is_resident() => {
                    let mut value = Vec::new();
                    self.machine.drain(Call::new("a scalar for foreign PTX", pass.site))?;
                    slot.push_words(&self.machine, &mut value)?;
                    args.push(value);
                }
                _ => args.push(words.to_vec()),
            }
        }
        Ok(args)
    }
}
