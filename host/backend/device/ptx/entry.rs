//! The frame of an entry: its arguments, the gate, and the calls of kernels.
//!
//! An entry takes one array of words: the two addresses of its shard's gate, ten 32-bit
//! numbers of the tiling, and then the launch's own.

use super::text::{Text, Value, Word};
use super::{Variant, Walk};
use crate::backend::device::{Call, Routine};
use crate::error::Result;

/// The words before the launch's own.
const HEADER: usize = 7;

/// The GPUs that a module is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Volta,
    /// Here a launch can start while the one before it ends.
    Hopper,
}

pub(super) struct Entry<'a> {
    pub text: Text,
    pub routine: &'a Routine,
    pub variant: &'a Variant,
    pub target: Target,
    offsets: Vec<usize>,
    pub control: Word,
}

/// The module of a routine, and the name of its entry.
pub(crate) fn module(
    routine: &Routine,
    variant: &Variant,
    target: Target,
) -> Result<(String, String)> {
    let (mut text, offsets) = (Text::default(), routine.offsets());
    let bytes = 8 * (HEADER + offsets[routine.vars.len()]);
    let control = text.wide("ld.param.u64", &["[kw_words]"]);
    if target == Target::Hopper {
        text.line("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;");
    }
    let mut entry = Entry { text, routine, variant, target, offsets, control };
    if let (Some(chain), Walk::Chain(tile)) = (&routine.chain, variant.walk) {
        entry.chain(chain, tile)?;
    } else {
        let totals = entry.pass(variant.walk)?;
        entry.tail(variant.walk, &totals)?;
    }
    entry.text.line("$kw_end:\nret;");

    let name = routine.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = format!("kw_{}", &name[..name.len().min(100)]);
    let threads = match variant.walk {
        Walk::Threads => String::new(),
        _ => format!(".maxntid {} .minnctapersm {}", variant.threads, variant.blocks),
    };
    let head = format!(".visible .entry {name}(.param .align 8 .b8 kw_words[{bytes}]) {threads}");
    let version = match target {
        Target::Volta => ".version 7.0\n.target sm_70",
        Target::Hopper => ".version 7.8\n.target sm_90",
    };
    let symbols = ".visible .global .align 8 .u64 kw_fault[2];\n\
                   .extern .shared .align 16 .b8 kw_dynamic_shared[];";
    Ok((format!("{version}\n.address_size 64\n{symbols}\n{}", entry.text.finish(&head)), name))
}

/// The bytes of all local arrays that a module declares.
pub(crate) fn local_bytes(module: &str) -> u32 {
    let declarations = module.lines().filter(|line| line.trim_start().starts_with(".local"));
    let size = |line: &str| line.split_once('[')?.1.split_once(']')?.0.parse::<u32>().ok();
    declarations.filter_map(size).sum()
}

impl Entry<'_> {
    pub fn report(&mut self) -> Word {
        self.text.wide("ld.param.u64", &["[kw_words+8]"])
    }

    pub fn tiling(&mut self) -> [String; 10] {
        std::array::from_fn(|i| {
            self.text.narrow("ld.param.u32", &[&format!("[kw_words+{}]", 16 + 4 * i)])
        })
    }

    /// The launch's words for a variable.
    pub fn words(&mut self, var: usize) -> Value {
        let word = |place: usize| match self.variant.immediates.iter().find(|it| it.0 == place) {
            Some((_, word)) => self.text.wide("mov.b64", &[&format!("{word:#x}")]),
            None => {
                self.text.wide("ld.param.u64", &[&format!("[kw_words+{}]", 8 * (HEADER + place))])
            }
        };
        (self.offsets[var]..self.offsets[var + 1]).map(word).collect()
    }

    /// The same, in which those that are compiled in stand as numbers.
    pub fn operands(&mut self, var: usize) -> Value {
        let words = self.words(var).into_iter().zip(self.offsets[var]..);
        let number = |place| self.variant.immediates.iter().find(|known| known.0 == place);
        words.map(|(word, place)| number(place).map_or(word, |known| known.1.to_string())).collect()
    }

    pub fn load_scalar(&mut self, var: usize) -> Value {
        let address = self.words(var).remove(0);
        self.text.load(&address, self.routine.vars[var].width())
    }

    pub fn load_gate(&mut self) -> String {
        self.text.narrow("ld.global.u32", &[&format!("[{}]", self.control)])
    }

    pub fn end_if_closed(&mut self, gate: &str) {
        self.text.jump_if(gate, "ne", "0", "$kw_end");
    }

    /// Runs a kernel on the variables' values, and returns those that it changes.
    pub fn call(&mut self, call: &Call, values: &[Value]) -> Result<Vec<(usize, Value)>> {
        self.text.call(self.routine, call, values, None)
    }
}
