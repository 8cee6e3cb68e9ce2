//! What the kernels of a link read, as the marks in their fragments tell, and how long they compute.

use std::iter::repeat_n;

use crate::backend::device::chain::{Kernels, Tie};
use crate::backend::device::{Call, Input, Var};

/// What each offset in a mark has added to it.
pub(super) const BIAS: i32 = 256;
/// The instructions that a loop or a call is thought to take, since nothing tells.
const UNKNOWN: f64 = 2000.0;

/// A component of a field, and the number by which marks name it.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub number: usize,
    pub field: usize,
    pub component: usize,
}

/// The load of a neighbour in a fragment. What is not known before the run is in a register.
pub(super) struct Mark<'a> {
    /// Several if LLVM has merged the loads in two branches, and then a register has the number.
    pub sources: Vec<Source>,
    pub number: &'a str,
    pub is_inside: bool,
    pub offset: Result<[i32; 3], &'a str>,
    /// The register that it loads, and the bytes.
    pub target: &'a str,
    pub bytes: usize,
}

impl<'a> Mark<'a> {
    /// That which starts on a `line` of a call's fragment, and ends on the `next`.
    pub fn on(
        line: &'a str,
        next: impl FnOnce() -> Option<&'a str>,
        kernels: &Kernels,
        call: &Call,
    ) -> Option<Self> {
        let (number, offset) = line.trim().strip_prefix("// mark ")?.split_once(' ')?;
        let (load, target) = next()?.trim().split_once(',')?.0.split_once([' ', '\t'])?;
        let bytes = load.strip_prefix("ld.global.")?[1..].parse::<usize>().ok()? / 8;
        let vars = &kernels.routine.vars;
        let words = |input: &Input| repeat_n(input.var(), vars[input.var()].width().words());
        let mut inputs = call.inputs.iter().flat_map(words).enumerate();
        let source = |word: usize, var: usize, more: usize| match kernels.ties[var] {
            Tie::Place { field, component } | Tie::Origin { field, component } => {
                Some(Source { number: word << 16 | more, field, component: component + more })
            }
            _ => None,
        };
        let is_inside =
            call.inputs.iter().any(|input| matches!(kernels.ties[input.var()], Tie::Origin { .. }));
        let steps = |bits: u64| [0, 16, 32].map(|low| i32::from((bits >> low) as u16) - BIAS);
        let offset = offset.parse().map(steps).map_err(|_| offset);
        let mut sources = match number.parse::<usize>() {
            Ok(number) => Vec::from_iter(
                inputs.nth(number >> 16).and_then(|(word, var)| source(word, var, number & 0xffff)),
            ),
            Err(_) => inputs
                .flat_map(|(word, var)| {
                    let count = match vars[var] {
                        Var::Place(width) if width.unit().size == bytes => width.components,
                        _ => 0,
                    };
                    (0..count).filter_map(move |more| source(word, var, more))
                })
                .collect(),
        };
        let reach =
            offset.ok().filter(|_| !is_inside).and_then(|at| at.map(i32::abs).into_iter().max());
        sources.retain(|source| kernels.fields[source.field].radius >= reach.unwrap_or(0));
        Some(Self { sources, number, is_inside, offset, target, bytes })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Read {
    pub field: usize,
    pub component: usize,
    /// None if it may be anywhere that the signature allows.
    pub offset: Option<[i32; 3]>,
}

pub(super) struct Scan {
    /// Each once.
    pub reads: Vec<Read>,
    /// Whether the kernels may run on any bits: they take the same way, and reach no memory.
    pub is_harmless: bool,
    /// About the issue slots that they take for a point.
    pub instructions: f64,
}

impl Scan {
    /// None unless all loads of neighbours can be served from the chip.
    pub fn of(kernels: &Kernels) -> Option<Self> {
        let mut this = Self { reads: Vec::new(), is_harmless: true, instructions: 0.0 };
        for var in &kernels.routine.vars {
            if let Var::Field(point) = *var
                && point.load
            {
                let [field, component] = kernels.component_at(point);
                this.reads.push(Read { field, component, offset: Some([0; 3]) });
            }
        }
        for call in &kernels.routine.calls {
            let Some(code) = call.code else { continue };
            let (helpers, body) = code.source.ptx?.split_once("// body\n")?;
            (!helpers.contains("// mark")).then_some(())?;
            this.add(body, kernels, call)?;
        }
        this.reads.sort_unstable();
        this.reads.dedup();
        Some(this)
    }

    fn add(&mut self, body: &str, kernels: &Kernels, call: &Call) -> Option<()> {
        let mut labels = Vec::new();
        let mut lines = body.lines().map(str::trim);
        while let Some(line) = lines.next() {
            if let Some(Mark { sources, is_inside, offset, .. }) =
                Mark::on(line, || lines.next(), kernels, call)
            {
                sources.first()?;
                self.is_harmless &= offset.is_ok();
                self.instructions += 3.0 * (sources.len() - 1) as f64;
                for Source { field, component, .. } in sources {
                    self.reads.push(Read {
                        field,
                        component,
                        offset: offset.ok().filter(|_| !is_inside),
                    });
                }
                continue;
            }
            labels.extend(line.strip_suffix(':'));
            let mut words = line.split([' ', '\t', ';']).filter(|word| !word.is_empty());
            let Some(opcode) = words.find(|word| !word.starts_with('@')) else { continue };
            let operand = words.next().unwrap_or_default();
            let is_wide = opcode.ends_with(".f64");
            let (slots, is_harmless) = match opcode.split('.').next()? {
                "" | "mov" | "{" | "}" | "//" => (0.0, true),
                "bra" if labels.contains(&operand) => (UNKNOWN, false),
                "bra" => (0.0, line == "bra $kw_done;"),
                // A panic does not return.
                "call" => {
                    let mut rest = lines.clone().take_while(|line| !line.ends_with(':'));
                    let is_panic =
                        rest.any(|line| line.starts_with("trap") || line.starts_with("exit"));
                    (if is_panic { 0.0 } else { UNKNOWN }, false)
                }
                "div" | "rem" | "sqrt" | "rcp" => {
                    (if opcode.ends_with("64") { 30.0 } else { 10.0 }, false)
                }
                "ld" | "st" | "brx" | "trap" | "exit" => (1.0, false),
                // Most of these are for addresses, which a chain does not need.
                "add" | "sub" | "shl" | "mul" | "mad" | "cvt"
                    if !opcode.contains(".f") && opcode.contains("64") =>
                {
                    (0.0, true)
                }
                _ => (if is_wide || opcode.ends_with("64") { 2.0 } else { 1.0 }, true),
            };
            self.instructions += slots;
            self.is_harmless &= is_harmless;
        }
        Some(())
    }
}
