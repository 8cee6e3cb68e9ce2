//! A plan as a user sees it: its passes, and the bytes that each moves.

use std::fmt::{self, Write};
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Access, After, Group, Operand, Step, lower};
use crate::error::line_of;

/// How some statements would run. Print it to see each pass.
///
/// The figures count the body of a loop once.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    passes: usize,
    launches: usize,
    bytes: u64,
    /// The hashes of its routines.
    kernels: FxHashSet<u64>,
    text: String,
}

impl Plan {
    pub(crate) fn of(steps: &[Step]) -> Self {
        let mut plan = Self::default();
        plan.add(steps, 0).expect("a string takes any text");
        plan
    }

    /// The passes over fields.
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// The passes, and the groups of scalar arithmetic that stand alone.
    pub fn launches(&self) -> usize {
        self.launches
    }

    /// The different kernels among the launches. A GPU compiles each when it first runs.
    pub fn kernels(&self) -> usize {
        self.kernels.len()
    }

    /// The bytes that all passes load and store, over all shards.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn add(&mut self, steps: &[Step], depth: usize) -> fmt::Result {
        for step in steps {
            write!(self.text, "{:1$}", "", 2 * depth)?;
            match step {
                Step::Group(group) => self.add_group(group)?,
                Step::Loop(it) => {
                    writeln!(self.text, "repeat {}  ({})", it.count, line_of(it.site))?;
                    self.add(&it.body, depth + 1)?;
                }
                Step::Transfer(transfer) => {
                    let (from, to) = (&transfer.from, &transfer.to);
                    self.passes += 1;
                    self.launches += 1;
                    self.bytes += 2 * to.partition.whole().points() * to.element.width.size as u64;
                    let line = line_of(transfer.site);
                    writeln!(self.text, "copy {} to {}  ({line})", from.label(), to.label())?;
                }
                Step::Watch(watch) => {
                    let every = counted(watch.every as usize, "trip");
                    writeln!(
                        self.text,
                        "the host waits, once in {every}  ({})",
                        line_of(watch.site)
                    )?;
                }
            }
        }
        Ok(())
    }

    fn add_group(&mut self, group: &Group) -> fmt::Result {
        let (lowered, mut parts) = (lower(group, true), Vec::new());
        if let Some(domain) = group.domain() {
            self.passes += 1;
            self.bytes += group.bytes();
            let each = group.bytes() as f64 / domain.cuboid.points().max(1) as f64;
            let (name, statements) =
                (lowered.routine.name(), counted(group.passes.len(), "statement"));
            parts.push(format!(
                "pass {}: {name}, {statements}, {each:.0} bytes a point",
                self.passes
            ));
        }
        let halos = lowered.halos.iter().map(|halo| &halo.field);
        let exchanged = halos.chain(lowered.gathers.iter().map(|gather| &gather.1));
        parts.extend(exchanged.map(|field| format!("halo of {}", field.label())));
        let count = |is: fn(&After) -> bool| group.tail.iter().filter(|after| is(after)).count();
        let tail = [
            (count(|after| matches!(after, After::Finish(_))), "reduction"),
            (count(|after| matches!(after, After::Scalars(_))), "scalar operation"),
            (count(|after| matches!(after, After::Swap(_))), "swap"),
            (count(|after| matches!(after, After::Stop(_))), "stop"),
        ];
        parts.extend(tail.iter().filter(|part| part.0 > 0).map(|&(n, what)| counted(n, what)));
        if group.domain().is_some() || !lowered.routine.tail.is_empty() {
            self.launches += 1;
            self.kernels.insert(FxBuildHasher.hash_one(&lowered.routine));
        }
        writeln!(self.text, "{}  ({})", parts.join("; "), line_of(group.site))
    }
}

fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.trim_end())
    }
}

impl Group {
    /// The bytes that the group moves over all shards, with each field loaded at most once.
    pub fn bytes(&self) -> u64 {
        let Some(domain) = self.domain() else { return 0 };
        let of_field = |used: &super::access::Use| {
            let whole = used.field.partition.whole().points();
            let is_elsewhere = used.wide && used.field.partition != domain.partition;
            let points =
                if is_elsewhere || domain.line.is_some() { whole } else { domain.cuboid.points() };
            let stored = used.written && !self.dead.contains(&used.field.id);
            (u64::from(used.loaded) + u64::from(stored))
                * points
                * used.field.element.width.size as u64
        };
        let args = self.passes.iter().flat_map(|pass| &pass.calls).flat_map(|call| &call.args);
        let matrices =
            args.map(|arg| if let Operand::Matrix(matrix) = arg { matrix.bytes } else { 0 });
        Access::of(&self.passes).fields.iter().map(of_field).chain(matrices).sum()
    }
}
