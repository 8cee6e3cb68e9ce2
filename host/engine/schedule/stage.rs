//! What the shards do for one group, one chain or one transfer.

use std::cell::RefCell;
use std::rc::Rc;

use kernweave_device::abi::{Role, Type};

use super::chain::Sweep;
use super::fill::Fill;
use super::lower::{Gathered, Lowered, Part, Source, lower};
use super::{Commands, Exchange};
use crate::backend::comm::{Call, Detail};
use crate::engine::check::call_of;
use crate::engine::plan::{Access, After, Apply, Group, Operand, Raw, Transfer};
use crate::engine::store::{Cells, Cuboid, FieldCell, Machine};
use crate::error::Result;

/// Swaps hand a stage this many different sets of storage in all but rare programs.
const MOST_BINDINGS: usize = 24;

pub(crate) enum Work {
    Group(Group),
    Transfer(Transfer),
    Chain(Sweep),
}

/// Its parts run in the order in which they stand here.
pub(crate) struct Stage {
    pub work: Work,
    /// What reports call it.
    pub call: Call,
    /// The halos that are filled if they are stale.
    pub(super) fills: Vec<Fill>,
    /// On one shard alone it includes the tail.
    pub(super) pass: Option<Lowered>,
    /// Where the shards meet to add up the pass's reductions.
    pub(super) all_reduce: Option<Call>,
    pub(super) tail: Option<Lowered>,

    /// All whose memory it reaches.
    pub(super) fields: Vec<Rc<FieldCell>>,
    pub written: Vec<Rc<FieldCell>>,
    pub cells_written: Rc<[Rc<Cells>]>,
    /// The commands for each key of [`commands`](Self::commands).
    bindings: RefCell<Vec<(Vec<u64>, Rc<Commands>)>>,
}

impl Stage {
    fn new(work: Work, call: Call) -> Self {
        Self {
            work,
            call,
            fills: Vec::new(),
            pass: None,
            all_reduce: None,
            tail: None,
            fields: Vec::new(),
            written: Vec::new(),
            cells_written: Rc::default(),
            bindings: RefCell::default(),
        }
    }

    pub fn of_transfer(transfer: Transfer) -> Self {
        let fields = vec![transfer.from.clone(), transfer.to.clone()];
        let call = Call::new("transfer", transfer.site);
        Self { written: fields[1..].into(), fields, ..Self::new(Work::Transfer(transfer), call) }
    }

    pub(super) fn of_chain(
        sweep: Sweep,
        pass: Lowered,
        fills: Vec<Fill>,
        written: Vec<Rc<FieldCell>>,
        call: Call,
    ) -> Self {
        let mut fields = Vec::from_iter(pass.sources.iter().filter_map(Source::field).cloned());
        fields.dedup_by_key(|field| field.id);
        Self { fills, pass: Some(pass), fields, written, ..Self::new(Work::Chain(sweep), call) }
    }

    /// That of a group in a job with this many shards.
    pub fn of_group(group: Group, shards: usize) -> Self {
        let access = Access::of(&group.passes);
        let has_pass = group.domain().is_some();
        let part = if shards == 1 { Part::Whole } else { Part::Pass };
        let pass = has_pass.then(|| lower(&group, part, None));
        let tail = (!has_pass || shards > 1).then(|| lower(&group, Part::Tail, None));
        let tail = tail.filter(|tail| !tail.routine.tail.is_empty());
        let all_reduce = pass.as_ref().filter(|pass| pass.routine.shares.is_some());
        let all_reduce = all_reduce.map(|pass| all_reduce_of(&group, pass));

        let halos = pass.iter().flat_map(|pass| &pass.halos);
        let fills = halos.map(|(halo, wraps)| Fill::new(halo.clone(), *wraps, group.site));
        let fills = Vec::from_iter(fills);
        let sources = pass.iter().flat_map(|pass| &pass.sources);
        let gathered = pass.iter().flat_map(|pass| &pass.gathers).map(|gather| &gather.field);
        let lenders = fills.iter().flat_map(|fill| fill.lenders().chain(fill.others()));
        let mut fields = Vec::from_iter(
            sources.filter_map(Source::field).chain(gathered).chain(lenders).cloned(),
        );
        fields.sort_unstable_by_key(|field| field.id);
        fields.dedup_by_key(|field| field.id);
        let written = access.fields.into_iter().filter(|used| used.written).map(|used| used.field);
        let cells_written = cells_written(&group);
        let call = call_of(&group);
        Self {
            fills,
            pass,
            all_reduce,
            tail,
            fields,
            written: written.collect(),
            cells_written,
            ..Self::new(Work::Group(group), call)
        }
    }

    /// Whether the devices have no part in it, as in a swap.
    pub fn is_empty(&self) -> bool {
        self.pass.is_none() && self.tail.is_none() && self.group().is_some()
    }

    pub fn group(&self) -> Option<&Group> {
        if let Work::Group(group) = &self.work { Some(group) } else { None }
    }

    /// A shard's points of its pass, if it has one.
    pub fn points_on(&self, shard: usize) -> Option<Cuboid> {
        match &self.work {
            Work::Group(group) => Some(group.domain()?.on(shard)),
            Work::Chain(sweep) => Some(sweep.on(shard)),
            Work::Transfer(_) => None,
        }
    }

    pub(super) fn raw(&self) -> Option<&Raw> {
        self.group()?.passes.first()?.raw.as_deref()
    }

    /// Whether it runs PTX from elsewhere, which does not look at the gate, and takes its scalars
    /// from the host.
    pub fn is_foreign(&self) -> bool {
        self.raw().is_some_and(|raw| raw.foreign.is_some())
    }

    pub(super) fn gathers(&self) -> &[Gathered] {
        self.pass.as_ref().map_or(&[], |pass| &pass.gathers)
    }

    /// The fields of which it may need points from other shards.
    pub fn exchanged(&self) -> impl Iterator<Item = &Rc<FieldCell>> {
        let gathered = self.gathers().iter().map(|gather| &gather.field);
        self.fills.iter().map(|fill| &fill.halo.field).chain(gathered)
    }

    /// The commands for the storage that its fields have now. `key` is room to work in.
    pub fn commands(
        &self,
        machine: &Machine,
        exchange: &Exchange,
        key: &mut Vec<u64>,
    ) -> Result<Rc<Commands>> {
        let id_of = |field: &Rc<FieldCell>| field.storage.borrow().as_ref().map_or(0, |has| has.id);
        let meets = self.all_reduce.is_some() || exchange.crosses();
        key.clear();
        key.push(if meets { machine.meetings.turn.get() as u64 } else { 0 });
        key.extend(self.fields.iter().map(id_of));
        exchange.spell(key);
        let mut bindings = self.bindings.borrow_mut();
        if let Some((_, commands)) = bindings.iter().find(|(known, _)| known == key) {
            return Ok(commands.clone());
        }
        // The compiler cannot be polled, so the watch thread keeps the deadline for it.
        let is_compiled = machine.queue().is_some() && machine.comm.is_watched();
        let _watched = is_compiled.then(|| machine.comm.run(self.call));
        let commands = Rc::new(super::bind::bind(self, machine, exchange)?);
        if bindings.len() == MOST_BINDINGS {
            bindings.remove(0);
        }
        if !self.is_foreign() {
            bindings.push((key.clone(), commands.clone()));
        }
        Ok(commands)
    }
}

fn all_reduce_of(group: &Group, pass: &Lowered) -> Call {
    let site = group.passes.iter().find(|pass| pass.reduces()).map_or(group.site, |pass| pass.site);
    let name = |of: Type| ["f32", "f64", "i32", "i64", "u32", "u64"][of as usize];
    Call::new("reduction", site).with(Detail {
        layout: group.domain().map_or(0, |domain| domain.partition.hash()),
        count: pass.routine.reductions().count() as u64,
        element: pass.routine.reductions().next().map_or("", |(_, codec)| name(codec.1)),
    })
}

fn cells_written(group: &Group) -> Rc<[Rc<Cells>]> {
    let mut written = Vec::new();
    for after in &group.tail {
        match after {
            After::Finish(slot) => written.push(slot.cells.clone()),
            After::Scalars(pass) => {
                let operands = pass.calls.iter().flat_map(Apply::operands);
                written.extend(operands.filter_map(|operand| match operand {
                    (Operand::Scalar(slot), Role::Write | Role::Update) => Some(slot.cells.clone()),
                    (Operand::Table(cells), Role::TableMut) => Some(cells.clone()),
                    _ => None,
                }));
            }
            After::Swap(_) | After::Stop(_) => {}
        }
    }
    written.into()
}
