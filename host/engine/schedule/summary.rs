//! A plan as a user sees it: its passes, and the bytes that each moves.

use std::fmt::{self, Write};
use std::hash::BuildHasher;

use kernweave_device::abi::Role;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::chain::Sweep;
use super::{Room, Schedule, Stage, Step, Work};
use crate::backend::device::{Shape, Usage};
use crate::engine::plan::{
    Access, After, Apply, Group, Mapped, Operand, Slice, Transfer, Use, writes,
};
use crate::engine::store::{FieldCell, Machine};
use crate::error::line_of;

/// How some statements would run. Print it to see each pass.
///
/// The figures count the body of a loop once, and each pass as it would run outside a chain.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    passes: usize,
    launches: usize,
    bytes: u64,
    /// The hashes of its routines.
    kernels: FxHashSet<u64>,
    usage: Vec<Usage>,
    chains: Vec<usize>,
    text: String,
}

/// What a pass needs on a GPU, if there is one and the pass has code for it.
type UsageOf<'a> = &'a dyn Fn(&Stage) -> Option<Usage>;

impl Plan {
    pub(crate) fn of(schedule: &Schedule, machine: &Machine) -> Self {
        schedule.compile_ahead(machine);
        let mut plan = Self::default();
        let usage = |stage: &Stage| stage.usage(machine, &schedule.rooms);
        plan.add(&schedule.steps, 0, &usage).expect("a string takes any text");
        plan
    }

    /// The passes over fields.
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// The passes, and the groups of scalar arithmetic that stand alone. Between several shards, the
    /// scalar work after a pass is launched apart but not counted apart.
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

    /// What each pass of kernels needs on this rank's first GPU that has points of it. For this the
    /// passes are compiled. It is empty without a GPU.
    pub fn usage(&self) -> &[Usage] {
        &self.usage
    }

    /// For each chain, the passes that it runs in one launch. They may come from several trips of a loop.
    pub fn chains(&self) -> &[usize] {
        &self.chains
    }

    fn add(&mut self, steps: &[Step], depth: usize, usage: UsageOf) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in steps {
            match step {
                Step::Stage(stage) => {
                    self.text += &indent;
                    match &stage.work {
                        Work::Group(group) => self.add_group(group, stage, usage(stage))?,
                        Work::Transfer(transfer) => self.add_transfer(transfer)?,
                        Work::Chain(_) => unreachable!("a chain stands beside its passes"),
                    }
                }
                Step::Chained { apart, .. } => {
                    self.add(apart, depth, usage)?;
                    for (stage, count) in step.chains() {
                        self.text += &indent;
                        self.add_chain(stage, count, usage(stage))?;
                    }
                }
                Step::Loop(inner) => {
                    writeln!(
                        self.text,
                        "{indent}repeat {}  ({})",
                        inner.count,
                        line_of(inner.site)
                    )?;
                    self.add(&inner.body, depth + 1, usage)?;
                }
                Step::Watch(watch) => {
                    let every = counted(watch.every as usize, "trip");
                    let line = line_of(watch.site);
                    writeln!(self.text, "{indent}the host waits, once in {every}  ({line})")?;
                }
                Step::Checked { singles, .. } => self.add(singles, depth, usage)?,
                // They are counted with their stage.
                Step::Swap(_) | Step::Stop(_) => {}
            }
        }
        Ok(())
    }

    fn add_transfer(&mut self, Transfer { from, to, site, .. }: &Transfer) -> fmt::Result {
        self.passes += 1;
        self.launches += 1;
        self.bytes += 2 * to.partition.whole().points() * to.element.width.size as u64;
        writeln!(self.text, "copy {} to {}  ({})", from.label(), to.label(), line_of(site))
    }

    fn add_chain(&mut self, stage: &Stage, count: u64, usage: Option<Usage>) -> fmt::Result {
        let Work::Chain(Sweep { passes, bytes, tile: [rows, row], .. }) = stage.work else {
            unreachable!("it is a chain")
        };
        self.chains.push(passes);
        let times = if count == 1 { "once".into() } else { format!("{count} times") };
        let mut parts = vec![format!(
            "as a chain of {passes} passes, {times}: {bytes} bytes a point, tiles of {rows} by {row}"
        )];
        parts.extend(usage.map(words_for));
        let halos = stage.fills.iter().map(|fill| &fill.halo);
        parts.extend(
            halos.map(|halo| format!("halo of {}, {} deep", halo.field.label(), halo.width)),
        );
        writeln!(self.text, "{}  ({})", parts.join("; "), line_of(stage.call.site))
    }

    fn add_group(&mut self, group: &Group, stage: &Stage, usage: Option<Usage>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some((domain, pass)) = group.domain().zip(stage.pass.as_ref()) {
            self.passes += 1;
            self.bytes += group.bytes();
            let each = group.bytes() as f64 / domain.cuboid.points().max(1) as f64;
            let name = pass.routine.name();
            let statements = counted(group.passes.len(), "statement");
            parts.push(format!(
                "pass {}: {name}, {statements}, {each:.0} bytes a point",
                self.passes
            ));
        }
        self.usage.extend(usage);
        parts.extend(usage.map(words_for));
        parts.extend(stage.exchanged().map(|field| format!("halo of {}", field.label())));
        let count = |is: fn(&After) -> bool| group.tail.iter().filter(|after| is(after)).count();
        let tail = [
            (count(|after| matches!(after, After::Finish(_))), "reduction"),
            (count(|after| matches!(after, After::Scalars(_))), "scalar operation"),
            (count(|after| matches!(after, After::Swap(_))), "swap"),
            (count(|after| matches!(after, After::Stop(_))), "stop"),
        ];
        parts.extend(tail.iter().filter(|part| part.0 > 0).map(|&(n, what)| counted(n, what)));
        parts.extend(stage.all_reduce.map(|_| "the shards meet".into()));
        if !stage.is_empty() {
            let routines =
                [&stage.pass, &stage.tail].map(|part| part.as_ref().map(|of| &of.routine));
            self.launches += 1;
            self.kernels.insert(FxBuildHasher.hash_one(routines));
        }
        writeln!(self.text, "{}  ({})", parts.join("; "), line_of(group.site))
    }
}

impl Stage {
    /// Compiles its pass as it would run on the first GPU with points, and allocates nothing.
    fn usage(&self, machine: &Machine, rooms: &[Room]) -> Option<Usage> {
        let foresee = |(local, gpu)| Some((gpu, self.foreseen_pass(machine, local, rooms)?));
        let (gpu, launch) = machine.gpus().find_map(foresee)?;
        let usage = gpu.usage(&launch).ok()?;
        match launch.shape {
            Shape::Threads { threads, .. } => {
                Some(Usage { threads: threads.iter().product(), ..usage })
            }
            Shape::Points(_) => Some(usage),
        }
    }
}

fn words_for(Usage { registers, spilled_bytes, local_bytes, threads }: Usage) -> String {
    format!(
        "{registers} registers, {spilled_bytes} bytes spilled, {local_bytes} bytes local, \
         {threads} threads a block"
    )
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
        let of_field = |used: &Use| {
            let whole = used.field.partition.whole().points();
            let is_elsewhere = used.wide && used.field.partition != domain.partition;
            let points =
                if is_elsewhere || domain.line.is_some() { whole } else { domain.cuboid.points() };
            let [loaded, written] = self.components_used(&used.field);
            let stored = if self.dead.contains(&used.field.id) { 0 } else { written };
            (loaded + stored) * points * used.field.element.width.unit().size as u64
        };
        let args = self.passes.iter().flat_map(|pass| &pass.calls).flat_map(|call| &call.args);
        let mut maps = Vec::from_iter(args.filter_map(|arg| match arg {
            Operand::Mapped(Mapped { map, .. }) => Some((map.id, map.bytes)),
            _ => None,
        }));
        maps.sort_unstable();
        maps.dedup();
        let maps = maps.into_iter().map(|(_, bytes)| bytes);
        Access::of(&self.passes).fields.iter().map(of_field).chain(maps).sum()
    }

    /// How many components of a field it loads, and how many it writes. A kernel that takes a whole
    /// array counts as using all of it.
    fn components_used(&self, field: &FieldCell) -> [u64; 2] {
        let mut uses = vec![[false; 2]; field.element.width.components];
        let portions = self.passes.iter().flat_map(|pass| &pass.calls).flat_map(Apply::portions);
        let is_it = |operand: &Operand| operand.id() == Some(field.id);
        for (operand, role, portion) in portions.filter(|(operand, ..)| is_it(operand)) {
            let slice = match operand {
                Operand::Mapped(_) => Slice::all(field.element.width),
                _ => portion.slice,
            };
            for [loaded, written] in &mut uses[slice.first..][..slice.count] {
                *loaded |= role != Role::Write && !*written;
                *written |= writes(role);
            }
        }
        [0, 1].map(|kind| uses.iter().filter(|used| used[kind]).count() as u64)
    }
}
