//! What passes read and write, and which of them may run as one.

use std::rc::Rc;

use kernweave_device::abi::{Reached, Role};

use super::{After, Apply, Operand, Pass, Side, writes};
use crate::engine::store::FieldCell;
use crate::gpu_kernels::total::MAX_REDUCTIONS;

/// More fields, components or kernels than these in one pass would overfill a GPU thread's registers.
const MOST_FIELDS: usize = 24;
const MOST_COMPONENTS: usize = 160;
const MOST_CALLS: usize = 64;
/// A launch carries 4 KiB of arguments.
pub(crate) const MOST_WORDS: usize = 480;
/// The words of a matrix's row, which are more than those of any field or table.
const ROW_WORDS: usize = 44;
const LINKED_WORDS: usize = 8 + size_of::<Reached>() / 8;

/// How a field is used.
#[derive(Clone)]
pub(crate) struct Use {
    pub field: Rc<FieldCell>,
    /// Whether a value from before is read.
    pub loaded: bool,
    pub written: bool,
    /// Whether it is reached at other points than the kernel's own.
    pub wide: bool,
    /// Whether it is written there.
    scattered: bool,
    /// The boundaries that its halo is filled from.
    boundaries: Option<u64>,
    /// A bit for each side: those that are not periodic in that halo, and those beyond which another
    /// field's boundary has it filled as if they were.
    walls: u8,
    overwritten: u8,
}

/// A scalar, or with no index a whole table.
type CellKey = (u64, Option<usize>);

#[derive(Clone, Default)]
pub(crate) struct Access {
    pub fields: Vec<Use>,
    cells_read: Vec<CellKey>,
    cells_written: Vec<CellKey>,
    reductions: usize,
    calls: usize,
    /// At least the words that are needed besides those of the fields.
    words: usize,
}

fn meet(some: &[CellKey], others: &[CellKey]) -> bool {
    let overlap = |a: &CellKey, b: &CellKey| a.0 == b.0 && a.1.zip(b.1).is_none_or(|(i, j)| i == j);
    some.iter().any(|a| others.iter().any(|b| overlap(a, b)))
}

impl Access {
    pub fn of<'a>(passes: impl IntoIterator<Item = &'a Pass>) -> Self {
        let mut access = Self::default();
        passes.into_iter().for_each(|pass| access.add(pass));
        access
    }

    pub(super) fn of_tail<'a>(tail: impl IntoIterator<Item = &'a After>) -> Self {
        let mut access = Self::default();
        tail.into_iter().for_each(|after| access.add_after(after));
        access
    }

    pub(super) fn add(&mut self, pass: &Pass) {
        if pass.domain.is_some() {
            self.calls += pass.calls.len();
        }
        pass.calls.iter().for_each(|call| self.add_call(call));
    }

    pub(super) fn add_after(&mut self, after: &After) {
        self.words += 1;
        match after {
            After::Finish(slot) => self.cells_written.push((slot.cells.id, Some(slot.index))),
            After::Scalars(pass) => self.add(pass),
            After::Swap(pair) => pair.iter().for_each(|field| self.entry(field).written = true),
            After::Stop(stop) => {
                self.cells_read.push((stop.condition.cells.id, Some(stop.condition.index)));
            }
        }
    }

    fn entry(&mut self, field: &Rc<FieldCell>) -> &mut Use {
        let place = self.fields.iter().position(|known| known.field.id == field.id);
        let place = place.unwrap_or_else(|| {
            self.fields.push(Use {
                field: field.clone(),
                loaded: false,
                written: false,
                wide: false,
                scattered: false,
                boundaries: None,
                walls: 0,
                overwritten: 0,
            });
            self.fields.len() - 1
        });
        &mut self.fields[place]
    }

    fn add_call(&mut self, call: &Apply) {
        for ((operand, role), (.., portion)) in call.operands().zip(call.portions()) {
            let reads = !matches!(role, Role::Write | Role::Reduce(_));
            // A reduction is written by the tail.
            let writes = writes(role) && !matches!(role, Role::Reduce(_));
            let components = portion.slice.count;
            let of_arrays = if portion.taken > 1 { 16 } else { 0 };
            self.words += match (operand, role) {
                (_, Role::Row | Role::RowMut) => ROW_WORDS,
                (_, Role::Linked | Role::LinksMut) => LINKED_WORDS * portion.rounds(),
                (_, Role::Index { dims }) => 5 * usize::from(dims),
                (_, Role::Across { .. }) => (10 + of_arrays) * portion.rounds(),
                (_, Role::Near { .. } | Role::Gather | Role::Line | Role::LineMut) => {
                    (7 + of_arrays) * portion.rounds()
                }
                (Operand::Const(width, _) | Operand::PerShard(width, _), _) => {
                    width.unit().words() * components
                }
                (Operand::Scalar(_), _) => components,
                (Operand::Table(_), _) | (_, Role::Table | Role::TableMut) => 2,
                (Operand::Field(field), _) => usize::from(field.element.width.components > 1),
                _ => 0,
            };
            let key = match operand {
                Operand::Scalar(slot) => Some((slot.cells.id, Some(slot.index))),
                Operand::Table(cells) => Some((cells.id, None)),
                _ => None,
            };
            self.cells_read.extend(key.filter(|_| reads));
            self.cells_written.extend(key.filter(|_| writes));
            self.reductions += if matches!(role, Role::Reduce(_)) { components } else { 0 };
            if let Some(field) = operand.field() {
                let entry = self.entry(field);
                entry.loaded |= reads && !entry.written;
                entry.written |= writes;
                let wide = !matches!(role, Role::Read | Role::Update | Role::Write);
                entry.wide |= wide;
                entry.scattered |= wide && writes;
            }
            if let Operand::Halo(halo) = operand {
                let wraps = halo.boundaries.wraps().into_iter().flatten();
                let wraps = wraps.fold(0, |bits, wraps| 2 * bits + u8::from(wraps));
                let entry = self.entry(&halo.field);
                entry.boundaries = Some(halo.boundaries.id);
                entry.walls |= !wraps;
                for other in halo.boundaries.insides().filter_map(|(operand, _)| operand.field()) {
                    self.entry(other).overwritten |= wraps;
                }
                // No statement writes the ghosts of a borrowed field.
                let sides = halo.boundaries.sides.iter().flatten();
                for kernel in sides.filter(|side| side.lender().is_none()).flat_map(Side::kernels) {
                    let words = self.words;
                    self.add_call(kernel);
                    self.words = words;
                }
            }
        }
    }

    fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Use, &'a Use)> {
        let theirs = |mine: &Use| other.fields.iter().find(|known| known.field.id == mine.field.id);
        self.fields.iter().filter_map(move |mine| Some((mine, theirs(mine)?)))
    }

    /// Whether running the two point by point could differ from running them in turn.
    pub(super) fn races_with(&self, later: &Self) -> bool {
        self.shared(later).any(|(a, b)| {
            let differ = a.boundaries.zip(b.boundaries).is_some_and(|(a, b)| a != b);
            let spoil = a.walls & b.overwritten != 0 || b.walls & a.overwritten != 0;
            let cross = a.written && b.wide || a.wide && b.written || a.scattered || b.scattered;
            cross || differ || spoil
        })
    }

    /// Whether the order of the two matters.
    pub(super) fn depends_on(&self, other: &Self) -> bool {
        self.shared(other).any(|(a, b)| a.written || b.written)
            || meet(&self.cells_written, &other.cells_read)
            || meet(&self.cells_read, &other.cells_written)
            || meet(&self.cells_written, &other.cells_written)
    }

    /// Whether it writes a scratch field that `later` reads.
    pub(super) fn hands_scratch_to(&self, later: &Self) -> bool {
        self.shared(later).any(|(a, b)| a.written && b.loaded && a.field.is_scratch.get())
    }

    /// The bytes that it moves for a point, if of the scratch fields only `later` reads any.
    pub(super) fn traffic_before(&self, later: &Self) -> usize {
        let bytes = |used: &Use| {
            let is_read =
                later.fields.iter().any(|next| next.field.id == used.field.id && next.loaded);
            let is_stored = used.written && (is_read || !used.field.is_scratch.get());
            (usize::from(used.loaded) + usize::from(is_stored)) * used.field.element.width.size
        };
        self.fields.iter().map(bytes).sum()
    }

    /// Whether one launch has room for all of these.
    pub(super) fn fit(all: &[&Self]) -> bool {
        let fields = all.iter().flat_map(|access| &access.fields).map(|used| &used.field);
        let mut fields =
            Vec::from_iter(fields.map(|field| (field.id, field.element.width.components)));
        fields.sort_unstable();
        fields.dedup();
        let total =
            |count: fn(&Self) -> usize| all.iter().map(|access| count(access)).sum::<usize>();
        fields.len() <= MOST_FIELDS
            && fields.iter().map(|(_, components)| components).sum::<usize>() <= MOST_COMPONENTS
            && total(|access| access.calls) <= MOST_CALLS
            && total(|access| access.reductions) <= MAX_REDUCTIONS
            && total(|access| access.words) + 3 * fields.len() <= MOST_WORDS
    }

    /// Why a statement alone is too much for a launch, if it is.
    pub fn excess(pass: &Pass) -> Option<String> {
        let is_plain = |operand: &Operand| {
            operand.width().is_none_or(|width| width.components == 1 && width.words() <= ROW_WORDS)
        };
        // Most statements have too few operands for a closer look.
        let mut operands = pass.calls.iter().flat_map(|call| call.args.iter().chain(&call.outputs));
        let few = MAX_REDUCTIONS.min(MOST_WORDS / ROW_WORDS);
        if operands.by_ref().take(few).all(is_plain) && operands.next().is_none() {
            return None;
        }
        let Self { reductions, words, fields, .. } = Self::of([pass]);
        if reductions > MAX_REDUCTIONS {
            return Some(format!(
                "a kernel reduces at most {MAX_REDUCTIONS} numbers, not {reductions}; return them \
                 into a scratch field, and take its `sum`, `max` or `min`"
            ));
        }
        let cause = "this statement has too many operands for one launch; split it, or pass large \
                     parameters as a table";
        (words + 3 * fields.len() > MOST_WORDS).then(|| cause.into())
    }
}
