//! Turns a group into a routine for the devices, and a recipe for the words of its launches.

use std::rc::Rc;

use kernweave_device::abi::{MAX_BANDS, Role};
use rustc_hash::FxHashMap;

use crate::backend::device::{Call, Input, Routine, Tail, Var, Width};
use crate::engine::plan::{Access, After, Apply, Group, Halo, Operand};
use crate::engine::store::{Cells, FieldCell, MatrixStore, Slot, axes_of};

/// Where some words of a launch come from.
pub(super) enum Source {
    Words(Rc<[u64]>),
    PerShard(Rc<[Vec<u64>]>),
    /// The address of the box's first point and two strides.
    Point(Rc<FieldCell>),
    /// The address of the shard's first point.
    First(Rc<FieldCell>),
    /// In elements, along an axis.
    Stride(Rc<FieldCell>, usize),
    /// The global position along an axis.
    Position(usize),
    Scalar(Slot),
    Table(Rc<Cells>),
    Row(Rc<MatrixStore>),
    /// The group's gather with this number.
    Gather(usize),
    Across(Halo),
    /// Where the shards' shares of the reductions lie.
    Shares,
}

impl Source {
    /// The field whose storage it depends on, unless that is gathered.
    pub fn field(&self) -> Option<&Rc<FieldCell>> {
        match self {
            Self::Point(field) | Self::First(field) | Self::Stride(field, _) => Some(field),
            Self::Across(halo) => Some(&halo.field),
            _ => None,
        }
    }
}

/// What a routine holds of its group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// It publishes its reductions.
    Pass,
    /// It gathers those.
    Tail,
}

#[derive(Default)]
pub(super) struct Lowered {
    pub routine: Rc<Routine>,
    pub sources: Vec<Source>,
    /// Each field that is read around the points, once, with the widest halo.
    pub halos: Vec<Halo>,
    /// Whether a halo is read on another grid, so that no point is known not to need it.
    pub reads_across: bool,
    pub gathers: Vec<(Rc<MatrixStore>, Rc<FieldCell>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Value(u64),
    Place(u64),
    Stride(u64, usize),
    Position(usize),
    Scalar(u64, usize),
    Row(u64),
    Gather(usize),
    /// The pass, and the number within it.
    Temp(usize, usize),
}

struct Lowering<'a> {
    group: &'a Group,
    access: &'a Access,
    pass: usize,
    known: FxHashMap<Key, usize>,
    routine: Routine,
    out: Lowered,
}

/// `access` is that of the group's passes.
pub(super) fn lower(group: &Group, access: &Access, part: Part) -> Lowered {
    let mut this = Lowering {
        group,
        access,
        pass: 0,
        known: FxHashMap::default(),
        routine: Routine::default(),
        out: Lowered::default(),
    };
    match part {
        Part::Tail => this.terms(),
        Part::Whole | Part::Pass => this.passes(),
    }
    if part != Part::Whole && this.routine.reductions().next().is_some() {
        let count = if part == Part::Pass { 3 } else { 2 };
        this.routine.shares = Some(this.add(&[words(count)], Some(Source::Shares)));
    }
    if part != Part::Pass {
        this.tail();
    }
    Lowered { routine: Rc::new(this.routine), ..this.out }
}

fn words(count: usize) -> Var {
    Var::Const(Width { size: 8 * count, align: 8 })
}

impl Lowering<'_> {
    fn passes(&mut self) {
        for pass in &self.group.passes {
            for apply in &pass.calls {
                let call = self.call(apply);
                self.routine.calls.push(call);
            }
            self.pass += 1;
        }
    }

    /// Adds the reductions of the passes, without the passes.
    fn terms(&mut self) {
        let calls = self.group.passes.iter().flat_map(|pass| &pass.calls);
        for operand in calls.flat_map(Apply::operands) {
            if let (Operand::Scalar(slot), Role::Reduce(codec)) = operand {
                self.add(&[Var::Terms(codec, slot.cells.width)], None);
            }
        }
    }

    fn tail(&mut self) {
        let mut reductions = Vec::from_iter(self.routine.reductions()).into_iter();
        for after in &self.group.tail {
            let steps = match after {
                After::Finish(slot) => {
                    let (terms, _) = reductions.next().expect("one for each reduction");
                    vec![Tail::Finish { terms, scalar: self.scalar(slot) }]
                }
                After::Scalars(pass) => {
                    pass.calls.iter().map(|apply| Tail::Call(self.call(apply))).collect()
                }
                After::Stop(stop) => {
                    let condition = self.scalar(&stop.condition);
                    vec![Tail::Stop { condition, is_awaited: stop.is_awaited }]
                }
                After::Swap(_) => Vec::new(),
            };
            self.routine.tail.extend(steps);
        }
    }

    /// Adds variables that take their words from one source, and returns the first one's number.
    fn add(&mut self, vars: &[Var], source: Option<Source>) -> usize {
        self.routine.vars.extend(vars);
        self.out.sources.extend(source);
        self.routine.vars.len() - vars.len()
    }

    fn once(&mut self, key: Key, vars: &[Var], source: Option<Source>) -> usize {
        let var = self.known.get(&key).copied().unwrap_or_else(|| self.add(vars, source));
        self.known.insert(key, var);
        var
    }

    fn fixed(&mut self, word: u64) -> usize {
        self.add(&[Var::Fixed], Some(Source::Words([word].into())))
    }

    fn scalar(&mut self, slot: &Slot) -> usize {
        let var = Var::Scalar(slot.cells.width);
        self.once(
            Key::Scalar(slot.cells.id, slot.index),
            &[var],
            Some(Source::Scalar(slot.clone())),
        )
    }

    fn place(&mut self, field: &Rc<FieldCell>) -> usize {
        let var = Var::Place(field.element.width);
        self.once(Key::Place(field.id), &[var], Some(Source::Point(field.clone())))
    }

    fn stride(&mut self, field: &Rc<FieldCell>, axis: usize) -> usize {
        let source = Source::Stride(field.clone(), axis);
        self.once(Key::Stride(field.id, axis), &[Var::Stride], Some(source))
    }

    /// The variable of an operand that is one value at each point.
    fn value(&mut self, operand: &Operand) -> usize {
        match operand {
            Operand::Field(field) => {
                let used = self.access.fields.iter().find(|used| used.field.id == field.id);
                let used = used.expect("the access lists all fields");
                let (key, width, load) = (Key::Value(field.id), field.element.width, used.loaded);
                let store = used.written && !self.group.dead.contains(&field.id);
                if load || store {
                    let source = Source::Point(field.clone());
                    self.once(key, &[Var::Field { width, load, store }], Some(source))
                } else {
                    self.once(key, &[Var::Temp(width)], None)
                }
            }
            Operand::Scalar(slot) => self.scalar(slot),
            Operand::Stride(field, axis) => self.stride(field, *axis),
            Operand::Const(width, words) => {
                self.add(&[Var::Const(*width)], Some(Source::Words(words.clone())))
            }
            Operand::PerShard(width, words) => {
                self.add(&[Var::Const(*width)], Some(Source::PerShard(words.clone())))
            }
            Operand::Temp(width, number) => {
                self.once(Key::Temp(self.pass, *number), &[Var::Temp(*width)], None)
            }
            _ => unreachable!("a launch binds each kind of argument to its own kind of operand"),
        }
    }

    fn need_halo(&mut self, halo: &Halo) {
        match self.out.halos.iter_mut().find(|known| known.field.id == halo.field.id) {
            Some(known) => known.width = known.width.max(halo.width),
            None => self.out.halos.push(halo.clone()),
        }
    }

    /// The variables whose words make up an argument that is not a point's value.
    fn view(&mut self, apply: &Apply, operand: &Operand, role: Role) -> Vec<usize> {
        match (operand, role) {
            (Operand::Index, Role::Index { dims }) => {
                let order = self.group.domain().map_or([0, 1, 2], |it| it.partition.order);
                let axes: Vec<_> = axes_of(dims.into()).iter().map(|&axis| order[axis]).collect();
                let position = |&axis: &usize| {
                    self.once(Key::Position(axis), &[Var::Ramp], Some(Source::Position(axis)))
                };
                let mut vars: Vec<_> = axes.iter().map(position).collect();
                vars.extend(axes.iter().map(|&axis| self.fixed(u64::from(axis == 2))));
                vars
            }
            (Operand::Halo(halo), Role::Near { dims, .. }) => {
                self.need_halo(halo);
                let mut vars = vec![self.place(&halo.field)];
                let outer = &axes_of(dims.into())[..usize::from(dims) - 1];
                vars.extend(outer.iter().map(|&axis| self.stride(&halo.field, axis)));
                vars
            }
            (Operand::Halo(halo), Role::Across { dims }) => {
                if halo.width > 0 {
                    self.need_halo(halo);
                    self.out.reads_across = true;
                }
                let var = words(1 + 3 * usize::from(dims));
                vec![self.add(&[var], Some(Source::Across(halo.clone())))]
            }
            (Operand::Field(field), Role::Line | Role::LineMut) => {
                let axis =
                    self.group.domain().and_then(|domain| domain.line).expect("a line's axis");
                let len = Source::Words([field.partition.whole().hi[axis] as u64].into());
                let (place, stride) = (self.place(field), self.stride(field, axis));
                vec![place, stride, self.add(&[words(1)], Some(len)), self.fixed(1)]
            }
            (Operand::Field(field), Role::Address | Role::AddressMut) => {
                vec![self.add(&[words(1)], Some(Source::First(field.clone())))]
            }
            (Operand::Matrix(matrix), _) => {
                let vars = [Var::Ramp, Var::Format, Var::Fixed, words(6), words(MAX_BANDS)];
                let first =
                    self.once(Key::Row(matrix.id), &vars, Some(Source::Row(matrix.clone())));
                (first..first + vars.len()).collect()
            }
            (Operand::Field(field), Role::Gather) => {
                let matrix = apply.args.iter().find_map(|arg| match arg {
                    Operand::Matrix(matrix) => Some(matrix),
                    _ => None,
                });
                let (matrix, gathers) =
                    (matrix.expect("a gather has a row"), &mut self.out.gathers);
                let place = gathers.iter().position(|(a, x)| (a.id, x.id) == (matrix.id, field.id));
                let place = place.unwrap_or_else(|| {
                    gathers.push((matrix.clone(), field.clone()));
                    gathers.len() - 1
                });
                let vars = [words(4), Var::Fixed];
                let first = self.once(Key::Gather(place), &vars, Some(Source::Gather(place)));
                vec![first, first + 1]
            }
            (Operand::Table(cells), _) => {
                vec![self.add(&[words(2)], Some(Source::Table(cells.clone())))]
            }
            _ => vec![self.value(operand)],
        }
    }

    fn call(&mut self, apply: &Apply) -> Call {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (operand, role) in apply.operands() {
            match (operand, role) {
                (_, Role::Read) => inputs.push(Input::Read(self.value(operand))),
                (_, Role::Update) => inputs.push(Input::Update(self.value(operand))),
                (_, Role::Write) => outputs.push(self.value(operand)),
                (Operand::Scalar(slot), Role::Reduce(codec)) => {
                    outputs.push(self.add(&[Var::Terms(codec, slot.cells.width)], None));
                }
                _ => inputs.extend(self.view(apply, operand, role).into_iter().map(Input::Words)),
            }
        }
        Call { code: apply.code, inputs, outputs }
    }
}
