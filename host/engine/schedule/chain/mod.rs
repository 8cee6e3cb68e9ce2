//! Chooses the groups that run as chains.
//!
//! Ranks must choose alike, or their halos would differ. So a choice depends on the statements, the
//! partitions and the kinds of device, and never on when a rank has dropped a field.

mod draft;
mod fate;
mod finish;
mod link;
mod spares;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use draft::Draft;
pub(super) use fate::Ahead;
pub(crate) use finish::Sweep;
use finish::{Ending, Outlook};
pub(crate) use spares::Spares;

use super::{Step, steps_of};
use crate::engine::plan::{self, After, Group, Loop, Statement};
use crate::engine::store::Machine;

/// The passes that a chain may have, or the trips of a loop. All divide [`Depth::PERIOD`].
const LENGTHS: [usize; 6] = [2, 3, 4, 6, 8, 12];
/// The most that a chain may be thought to take of its passes' time.
const WORTHWHILE: f64 = 0.85;
/// The most that a chain's deeper halos may multiply the memory of a field by.
const MOST_GROWTH: f64 = 1.15;
/// On a smaller shard the fields stay in the caches anyway.
const FEWEST_POINTS: u64 = 1 << 21;
/// Below this a GPU runs a pass sooner than the host can plan its share of a chain.
const FEWEST_ON_A_GPU: u64 = 1 << 24;
/// Outside loops, a chain gets new memory only if this many passes are left to gain from it.
const WORTH_MEMORY: usize = 8;

/// How many passes become one chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    Off,
    /// As many as gain most, on shards of at least this many points.
    Best(u64),
    /// As many as can up to this, whether they gain or not.
    Forced(usize),
}

impl Depth {
    /// A count of trips that leaves no remainder to a chain of one of the [`LENGTHS`].
    pub const PERIOD: u64 = 24;
    pub const MOST: usize = 12;

    pub fn best_on(machine: &Machine) -> Self {
        let has_gpu = machine.shards.iter().any(|shard| shard.is_gpu());
        Self::Best(if has_gpu { FEWEST_ON_A_GPU } else { FEWEST_POINTS })
    }

    fn is_best(self) -> bool {
        matches!(self, Self::Best(_))
    }

    /// Whether a pass is a stencil for whose sake a chain would be tried.
    fn suits(self, pass: &plan::Pass) -> bool {
        let is_large = |plan::Domain { partition, .. }: &plan::Domain| match self {
            Self::Off => false,
            Self::Best(fewest) => {
                partition.whole().points() >= fewest * partition.owners.len() as u64
            }
            Self::Forced(_) => true,
        };
        pass.domain.as_ref().is_some_and(is_large) && link::is_stencil(pass) && link::admits(pass)
    }

    /// Whether some statements have such a stencil, and no pass that a chain could not take.
    pub fn suits_passes(self, statements: &[Statement]) -> bool {
        let passes = statements.iter().filter_map(|statement| match statement {
            Statement::Pass(pass) if pass.domain.is_some() => Some(pass),
            _ => None,
        });
        self.suits_all(passes)
    }

    fn suits_all<'a>(self, mut passes: impl Iterator<Item = &'a plan::Pass> + Clone) -> bool {
        passes.clone().any(|pass| self.suits(pass)) && passes.all(link::admits)
    }

    /// Whether a chain might run from one trip of these statements into the next. A watch does not
    /// count, since one rank may have it alone.
    pub fn suits_trip(self, trip: &[Statement]) -> bool {
        use Statement::{Pass, Swap, Watch};
        self.suits_passes(trip) && trip.iter().all(|it| matches!(it, Pass(_) | Swap(..) | Watch(_)))
    }
}

/// The first steps of a plan as a chain.
struct Choice {
    len: usize,
    draft: Draft,
    outlook: Outlook,
}

pub(crate) struct Chainer<'a> {
    machine: &'a Machine,
    depth: Depth,
    spares: &'a Spares,
    /// The best length for steps of a certain look, since a plain `for` brings the same many times.
    lengths: RefCell<FxHashMap<Vec<u64>, Option<usize>>>,
}

impl<'a> Chainer<'a> {
    pub fn new(machine: &'a Machine, depth: Depth, spares: &'a Spares) -> Option<Self> {
        (depth != Depth::Off).then(|| Self { machine, depth, spares, lengths: RefCell::default() })
    }

    /// The chain that starts with the first of these steps, if one is to, after how many it stands for.
    pub(super) fn find(&self, ahead: Ahead, is_in_loop: bool) -> Option<(usize, Vec<Step>)> {
        let choice = self.choose_in(ahead, is_in_loop)?;
        Some((choice.len, self.steps(choice, ahead)?))
    }

    fn choose_in(&self, ahead: Ahead, is_in_loop: bool) -> Option<Choice> {
        let groups = || ahead.groups().take(Depth::MOST);
        let mut passes = groups().flat_map(|group| &group.passes);
        let first = groups().next()?;
        if !first.passes.iter().all(link::admits) || !passes.any(|pass| self.depth.suits(pass)) {
            return None;
        }
        let left =
            ahead.groups().filter(|group| !group.passes.is_empty()).take(2 * Depth::MOST).count();
        let may_allocate = is_in_loop || left >= WORTH_MEMORY;
        let look = groups().flat_map(|group| {
            let grid = group.domain().map_or(0, |domain| domain.partition.hash());
            [std::ptr::from_ref(group.site) as u64, grid]
        });
        let look = Vec::from_iter(look.chain([left as u64, may_allocate.into()]));
        let known = self.lengths.borrow().get(&look).copied();
        let is_tried = |len: usize, passes: usize| match (known, self.depth) {
            (Some(known), _) => known == Some(len),
            (None, Depth::Forced(most)) => passes <= most,
            (None, _) => LENGTHS.contains(&passes),
        };
        let choice = known.is_none_or(|len| len.is_some());
        let choice = choice.then(|| self.choose(ahead, may_allocate, is_tried)).flatten();
        self.lengths.borrow_mut().entry(look).or_insert(choice.as_ref().map(|choice| choice.len));
        choice
    }

    /// The best among the chains whose steps and passes are to be tried.
    fn choose(
        &self,
        ahead: Ahead,
        may_allocate: bool,
        is_tried: impl Fn(usize, usize) -> bool,
    ) -> Option<Choice> {
        let mut draft = Draft::new(ahead.groups().find(|it| !it.passes.is_empty())?, self.machine)?;
        let mut best: Option<Choice> = None;
        for (len, group) in (1..).zip(ahead.groups()) {
            if draft.add(group).is_none() || draft.passes() > Depth::MOST {
                break;
            }
            let outlook = (draft.passes() > 1 && is_tried(len, draft.passes()))
                .then(|| draft.outlook(ahead.after(len), self.machine, self.spares))
                .flatten();
            if let Some(outlook) = outlook
                && self.prefers(&outlook, best.as_ref().map(|best| &best.outlook), may_allocate)
            {
                best = Some(Choice { len, draft: draft.clone(), outlook });
            }
            if draft.has_ended() {
                break;
            }
        }
        best
    }

    fn prefers(&self, longer: &Outlook, best: Option<&Outlook>, may_allocate: bool) -> bool {
        let rank = |outlook: &Outlook| (outlook.ending > Ending::Own, outlook.share);
        !self.depth.is_best()
            || longer.share <= WORTHWHILE
                && longer.growth <= MOST_GROWTH
                && (may_allocate || longer.ending != Ending::NewSpares)
                && best.is_none_or(|best| rank(longer) < rank(best))
    }

    fn steps(&self, Choice { len, draft, outlook }: Choice, ahead: Ahead) -> Option<Vec<Step>> {
        draft.finish(ahead.after(len), outlook.tile, self.machine, self.spares)
    }

    /// A loop as one of whole chains, which may span several trips, and then the trips that are left.
    /// A trip must follow each chain, so that the chain knows what it need not store.
    pub(super) fn unroll(&self, the_loop: &Loop<plan::Step>) -> Option<Vec<Step>> {
        let body = Ahead::of(&the_loop.body, &[]);
        let has_stop = |group: &Group| group.tail.iter().any(|it| matches!(it, After::Stop(_)));
        if body.groups().filter(|group| !has_stop(group)).count() < body.steps.len()
            || !self.depth.suits_all(body.groups().flat_map(|group| &group.passes))
        {
            return None;
        }
        let trips = |count: usize| {
            let groups = (0..count).flat_map(|_| body.groups().cloned());
            Vec::from_iter(groups.map(plan::Step::Group))
        };
        let followed = the_loop.count.checked_sub(u64::from(!the_loop.goes_on))?;
        let many = trips(followed.min(Depth::MOST as u64) as usize);
        let ahead = Ahead::of_trips(&many, body.steps);
        let each = body.steps.len();
        let is_tried = |len: usize, passes: usize| match self.depth {
            Depth::Forced(most) => len.is_multiple_of(each) && passes <= most,
            _ => len == each || len.is_multiple_of(each) && LENGTHS.contains(&(len / each)),
        };
        let whole = self.choose(ahead, true, is_tried);
        let (period, steps) = match whole.filter(|whole| self.is_best_whole(whole, body.steps)) {
            Some(whole) => (whole.len / each, self.steps(whole, ahead)?),
            None if followed == 0 => return None,
            None => (1, steps_of(trips(1), body.steps, 1, self.machine, Some(self))),
        };
        if period == 1 && steps.iter().all(|step| step.chains().is_empty()) {
            return None;
        }
        let count = followed / period as u64;
        let left = trips((the_loop.count - count * period as u64) as usize);
        let then = if the_loop.goes_on { body.steps } else { &[] };
        let mut all = vec![Step::Loop(Loop::plain(count, steps, the_loop.site))];
        all.extend(steps_of(left, then, 0, self.machine, Some(self)));
        Some(all)
    }

    /// Whether a chain of whole trips gains more than one that starts a trip and ends within it.
    fn is_best_whole(&self, whole: &Choice, body: &[plan::Step]) -> bool {
        let part = self.depth.is_best().then(|| self.choose_in(Ahead::of(body, body), true));
        part.flatten().is_none_or(|part| {
            let gain = (1.0 - part.outlook.share) * (body.len() / part.len * part.len) as f64;
            gain <= (1.0 - whole.outlook.share) * body.len() as f64
        })
    }
}
