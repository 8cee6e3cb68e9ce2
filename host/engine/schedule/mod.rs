//! Turns a plan into all that the shards do for it, so that the executor only has to walk it.
//!
//! A [`Schedule`] holds the memory that it needs, and a [`Stage`] for each group with its halos,
//! its ghosts, its pass, its all-reduce and its tail. A stage is bound to the storage that its fields
//! have at the moment, which gives [`Commands`], and keeps those for the next time.

mod ahead;
mod bind;
mod boxes;
mod commands;
mod copies;
mod exchange;
mod fill;
mod lower;
mod packing;
mod rooms;
mod stage;
mod summary;
mod words;

use std::cell::Cell;
use std::rc::Rc;

pub(crate) use commands::{Command, Commands, Meeting, Relay};
pub(crate) use copies::Copies;
pub(crate) use exchange::Exchange;
use packing::Boxes;
pub(crate) use packing::copy_now;
pub(crate) use rooms::Room;
pub(crate) use stage::{Stage, Work};
pub use summary::Plan;

use crate::engine::plan::{self, After, Group, Loop, Stop, Watch};
use crate::engine::store::{FieldCell, Machine};

pub(crate) struct Schedule {
    /// What is allocated before the first step.
    pub rooms: Vec<Room>,
    pub steps: Vec<Step>,
    /// Whether its routines have been compiled ahead.
    is_foreseen: Cell<bool>,
}

pub(crate) enum Step {
    Stage(Box<Stage>),
    /// This and a stop follow the stage in whose tail they stand.
    Swap([Rc<FieldCell>; 2]),
    Stop(Stop),
    Loop(Loop<Step>),
    Watch(Watch),
    /// Statements that run one by one, and the groups that they would be fused into.
    Checked {
        fused: Vec<Group>,
        singles: Vec<Step>,
    },
}

impl Schedule {
    pub fn new(mut plan: Vec<plan::Step>, machine: &Machine) -> Self {
        let tails = plan.iter_mut().flat_map(|step| match step {
            plan::Step::Group(group) => &mut group.tail[..],
            _ => &mut [],
        });
        if let Some(After::Stop(last)) = tails.rev().find(|after| matches!(after, After::Stop(_))) {
            last.is_awaited = true;
        }
        let steps = steps(plan, machine.shards.len());
        Self { rooms: rooms::of(&steps), steps, is_foreseen: Cell::new(false) }
    }
}

fn steps(plan: Vec<plan::Step>, shards: usize) -> Vec<Step> {
    let mut all = Vec::with_capacity(2 * plan.len());
    for step in plan {
        match step {
            plan::Step::Group(group) => {
                let on_host = Vec::from_iter(group.tail.iter().filter_map(|after| match after {
                    After::Swap(pair) => Some(Step::Swap(pair.clone())),
                    After::Stop(stop) => Some(Step::Stop(stop.clone())),
                    After::Finish(_) | After::Scalars(_) => None,
                }));
                all.push(Step::Stage(Box::new(Stage::of_group(group, shards))));
                all.extend(on_host);
            }
            plan::Step::Transfer(transfer) => {
                all.push(Step::Stage(Box::new(Stage::of_transfer(transfer))));
            }
            plan::Step::Watch(watch) => all.push(Step::Watch(watch)),
            plan::Step::Loop(Loop { count, body, site, has_stops, ending, last_trips }) => {
                let body = steps(body, shards);
                all.push(Step::Loop(Loop { count, body, site, has_stops, ending, last_trips }));
            }
            plan::Step::Checked { fused, singles } => {
                let groups = fused.into_iter().filter_map(|step| match step {
                    plan::Step::Group(group) => Some(group),
                    _ => None,
                });
                all.push(Step::Checked {
                    fused: groups.collect(),
                    singles: steps(singles, shards),
                });
            }
        }
    }
    all
}
