//! Ends a draft: finds memory for the values that are still needed, and writes the steps.
//!
//! A chain stores nothing where it loads, since the tiles overlap. Swaps then bring each field the
//! memory that has its values.

use std::rc::Rc;

use super::Spares;
use super::draft::{Draft, Hoisted, Holding};
use super::fate::{Ahead, Fate};
use crate::backend::device::chain::{Chain, Ends, Link};
use crate::backend::device::{Routine, forecast};
use crate::engine::plan::{self, Fusion, Operand, Pass, Statement};
use crate::engine::schedule::fill::Fill;
use crate::engine::schedule::lower::{Lowered, Source};
use crate::engine::schedule::{Stage, Step, steps_of};
use crate::engine::store::{Cells, Cuboid, FieldCell, Machine, Partition, Slot, Storage};

/// Where the results go, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// Into memory of the chain's own fields.
    Own,
    Spares,
    NewSpares,
}

pub(super) struct Outlook {
    /// Of the time of its passes, on the kind of device that gains least.
    pub share: f64,
    pub ending: Ending,
    /// The memory of a field with its deepest halo, over that with the usual one.
    pub growth: f64,
    pub tile: [u32; 2],
}

/// What a stage knows of its chain, besides the routine.
pub(crate) struct Sweep {
    partitions: Vec<Rc<Partition>>,
    pub passes: usize,
    /// That it loads and stores for a point.
    pub bytes: u64,
    /// The rows and the points of a row that a tile yields.
    pub tile: [u32; 2],
}

impl Sweep {
    pub fn on(&self, shard: usize) -> Cuboid {
        box_of(&self.partitions, shard)
    }
}

/// A shard's cells, with any faces beyond them.
fn box_of(partitions: &[Rc<Partition>], shard: usize) -> Cuboid {
    let boxes = partitions.iter().map(|partition| partition.box_of(shard));
    let both = |a: Cuboid, b: Cuboid| Cuboid { hi: [0, 1, 2].map(|n| a.hi[n].max(b.hi[n])), ..a };
    boxes.filter(|part| !part.is_empty()).reduce(both).unwrap_or_default()
}

/// Where a field's values lie after the chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    /// Nothing needs them.
    Nowhere,
    /// In the memory that the field with this track had at the start.
    With(usize),
    Spare,
}

impl Draft {
    /// With `guesses` every scratch field counts as spent unless a read is in sight, whatever this
    /// rank has dropped.
    fn homes(&self, ahead: Ahead, guesses: bool) -> Vec<Home> {
        let ahead = if self.has_ended() { Ahead::of(&[], &[]) } else { ahead };
        let fates = ahead.fates(self.tracks.iter().map(|track| track.field.id).collect());
        let is_needed = self.tracks.iter().zip(fates).map(|(track, fate)| match fate {
            Fate::Unknown => !(track.field.is_scratch.get() && (guesses || track.is_spent)),
            known => known == Fate::Read,
        });
        let homes = self.tracks.iter().zip(is_needed).map(|(track, is_needed)| match track.holds {
            _ if !is_needed => Home::Nowhere,
            Holding::Start(start) => Home::With(start),
            Holding::Made(_) => Home::Spare,
        });
        let mut homes = Vec::from_iter(homes);
        // A field's own memory needs no swap, and that of a scratch field may not exist yet.
        let is_scratch = |track: usize| self.tracks[track].field.is_scratch.get();
        let preferences: [&dyn Fn(usize, usize) -> bool; 3] =
            [&|own, other| own == other, &|_, other| !is_scratch(other), &|_, _| true];
        for is_preferred in preferences {
            for own in 0..homes.len() {
                let is_free = |&other: &usize| {
                    is_preferred(own, other)
                        && self.are_alike(own, other)
                        && self.tracks[other].loaded.is_none()
                        && !homes.contains(&Home::With(other))
                };
                if let (Home::Spare, Some(other)) = (homes[own], (0..homes.len()).find(is_free)) {
                    homes[own] = Home::With(other);
                }
            }
        }
        homes
    }

    fn are_alike(&self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|track| &self.tracks[track].field);
        a.partition == b.partition && a.element == b.element
    }

    /// Adds the stores, with a field from `spare` for those that need one. Then forgets the values
    /// that never leave their pass.
    fn close(&mut self, homes: &[Home], spare: impl Fn(&Rc<FieldCell>) -> Rc<FieldCell>) {
        for (track, home) in self.tracks.clone().iter().zip(homes) {
            let (value, target) = match (track.holds, *home) {
                (Holding::Made(value), Home::With(other)) => {
                    (value, self.tracks[other].field.clone())
                }
                (Holding::Made(value), Home::Spare) => (value, spare(&track.field)),
                _ => continue,
            };
            let port = self.port(value, &target);
            self.chain.stores.push(port);
        }
        let chain = &mut self.chain;
        let mut is_read = vec![false; chain.values.len()];
        let needs = chain.links.iter().flat_map(|link| chain.needs_of(link)).map(|need| need.value);
        needs
            .chain(chain.stores.iter().map(|port| port.value))
            .for_each(|value| is_read[value] = true);
        for link in &mut chain.links {
            let Link::Pass(kernels) = link else { continue };
            for field in kernels.fields.iter_mut().filter(|field| field.before.is_none()) {
                field.after = field.after.filter(|&value| is_read[value]);
            }
        }
    }

    /// None if some device cannot run it.
    pub fn outlook(&self, ahead: Ahead, machine: &Machine, spares: &Spares) -> Option<Outlook> {
        if self.chain.ends == [None; 3] {
            return None;
        }
        let homes = self.homes(ahead, machine.comm.size() > 1);
        let mut closed = self.clone();
        closed.close(&homes, Rc::clone);
        let endings = self.tracks.iter().zip(homes).map(|(track, home)| match home {
            Home::Spare if spares.find(&track.field).is_none() => Ending::NewSpares,
            Home::Spare => Ending::Spares,
            Home::Nowhere | Home::With(_) => Ending::Own,
        });
        let partition = &self.partitions[0];
        let deepest = halos(&closed.chain, partition).map(|(_, width)| width).fold(1, i64::max);
        let points = |pad| Storage::bytes(partition, 1, pad).into_iter().sum::<u64>() as f64;
        let growth = points(deepest) / points(1);
        let mut outlook = Outlook { share: 0.0, ending: endings.max()?, growth, tile: [0; 2] };
        for is_gpu in [false, true] {
            let shards =
                (0..machine.shards.len()).filter(|&n| machine.shards[n].is_gpu() == is_gpu);
            let largest =
                shards.map(|shard| box_of(&self.partitions, shard)).max_by_key(Cuboid::points);
            let Some(largest) = largest.filter(|largest| !largest.is_empty()) else { continue };
            let forecast = forecast(&closed.chain, largest.extents().map(|n| n as u32), is_gpu)?;
            outlook.share = outlook.share.max(forecast.chained / forecast.apart);
            outlook.tile = forecast.tile;
        }
        Some(outlook)
    }

    /// The scalar work, the chain, its swaps, and a last tail.
    pub fn finish(
        mut self,
        ahead: Ahead,
        tile: [u32; 2],
        machine: &Machine,
        spares: &Spares,
    ) -> Option<Vec<Step>> {
        let homes = self.homes(ahead, false);
        self.close(&homes, |field| spares.of(field));
        let scalars = plan::plan(self.scalar_work(machine)?, Fusion::On, |_| false);
        let mut steps = steps_of(scalars, &[], 0, machine, None);
        let swaps = self.swaps(&homes, spares);
        let last_tail = Vec::from_iter(self.last_tail.take().map(plan::Step::Group));
        steps.push(Step::Stage(Box::new(self.into_stage(tile))));
        steps.extend(swaps.into_iter().map(Step::Swap));
        steps.extend(steps_of(last_tail, &[], 0, machine, None));
        Some(steps)
    }

    fn scalar_work(&mut self, machine: &Machine) -> Option<Vec<Statement>> {
        let passes = std::mem::take(&mut self.hoisted).into_iter().map(|hoisted| match hoisted {
            Hoisted::Pass(pass) => Some(pass),
            Hoisted::Snapshot(slot, readers) => {
                let cells = Cells::holding(machine, slot.cells.element, 1).ok()?;
                let copy = Slot { cells: Rc::new(cells), index: 0 };
                for var in readers {
                    if let Source::Scalar(read, _) = &mut self.sources[var] {
                        *read = copy.clone();
                    }
                }
                Some(Pass::copy(Operand::Scalar(slot), Operand::Scalar(copy), None, self.call.site))
            }
        });
        passes.map(|pass| pass.map(Statement::Pass)).collect()
    }

    fn swaps(&self, homes: &[Home], spares: &Spares) -> Vec<[Rc<FieldCell>; 2]> {
        let field = |track: usize| self.tracks[track].field.clone();
        // For each field, the track whose first memory it has.
        let mut has = Vec::from_iter(0..homes.len());
        let mut swaps = Vec::new();
        for (own, home) in homes.iter().enumerate() {
            let holder = has.iter().position(|&memory| *home == Home::With(memory));
            if let Some(holder) = holder.filter(|&holder| holder != own) {
                has.swap(own, holder);
                swaps.push([field(own), field(holder)]);
            }
        }
        let in_spares = (0..homes.len()).filter(|&own| homes[own] == Home::Spare);
        swaps.extend(in_spares.map(|own| [field(own), spares.of(&field(own))]));
        swaps
    }

    fn into_stage(self, tile: [u32; 2]) -> Stage {
        let Self { chain, vars, sources, partitions, call, .. } = self;
        let field_at = |place: usize| sources[place].field().expect("a place has one").clone();
        let fills = halos(&chain, &partitions[0]).map(|(place, width)| {
            let wraps = chain.ends.map(|ends| ends == Some(Ends::InHalo));
            Fill::between_shards(field_at(place), width, wraps, call.site)
        });
        let fills = fills.collect();
        let written = chain.stores.iter().map(|port| field_at(port.place)).collect();
        let bytes = (chain.bytes_of(&chain.loads) + chain.bytes_of(&chain.stores)) as u64;
        let sweep = Sweep { partitions, passes: chain.passes().count(), bytes, tile };
        let routine = Rc::new(Routine { vars, chain: Some(Box::new(chain)), ..Routine::default() });
        Stage::of_chain(
            sweep,
            Lowered { routine, sources, ..Lowered::default() },
            fills,
            written,
            call,
        )
    }
}

/// The places from which it loads points of other shards, each with the width of that halo.
fn halos(chain: &Chain, partition: &Partition) -> impl Iterator<Item = (usize, i64)> {
    let front = chain.front();
    let cut = Vec::from_iter((0..3).filter(|&axis| partition.counts()[axis] > 1));
    chain.loads.iter().filter_map(move |port| {
        let rim = front.values[port.value].rim;
        let width = cut.iter().flat_map(|&axis| rim.0[axis]).max().filter(|&width| width > 0)?;
        Some((port.place, width.into()))
    })
}
