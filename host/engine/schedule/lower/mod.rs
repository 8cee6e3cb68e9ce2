//! Turns a group into a routine for the devices, and a recipe for the words of its launches.

use std::collections::VecDeque;
use std::rc::Rc;

use kernweave_device::abi::{Codec, Role, Wall};
use rustc_hash::FxHashMap;

use crate::backend::device::{Call, Input, Point, Routine, Tail, Var, Width};
use crate::engine::plan::{After, Apply, Group, Halo, Mapped, Operand, Slice};
use crate::engine::store::{Cells, FieldCell, MapStore, Slot};

mod views;

/// Where some words of a launch come from. A number beside a field or a scalar is a component.
#[derive(Clone)]
pub(super) enum Source {
    Words(Rc<[u64]>),
    PerShard(Rc<[Vec<u64>]>),
    /// The address of the box's first point and two strides.
    Point(Rc<FieldCell>, usize),
    /// The address of the shard's first point.
    First(Rc<FieldCell>, usize),
    /// In points, along an axis or over the components.
    Stride(Rc<FieldCell>, usize),
    /// The bytes from one component to the next.
    Gap(Rc<FieldCell>),
    /// The global position along an axis.
    Position(usize),
    Scalar(Slot, usize),
    Table(Rc<Cells>),
    /// The address and the length of the shard's part of a field on one axis.
    Whole(Rc<FieldCell>),
    Row(Mapped),
    /// The group's gather with this number.
    Gather(usize),
    /// The point's number on its shard, and the shard's lists.
    List(Rc<MapStore>),
    /// A field through a map, and the number of its gather if it has one.
    Linked(Mapped, usize, Option<usize>),
    Across(Halo, usize),
    /// The address that position 0 would have, as a ramp that stays level.
    Origin(Rc<FieldCell>, usize),
    /// In bytes, along each axis and then over the components.
    Strides(Rc<FieldCell>),
    /// In a link of a chain, the planes in a field's ring and the place of the current one.
    Planes(Rc<FieldCell>),
    Plane(Rc<FieldCell>),
    /// Where the shards' shares of the reductions lie.
    Shares,
}

impl Source {
    /// The field whose storage it depends on, unless that is gathered.
    pub fn field(&self) -> Option<&Rc<FieldCell>> {
        match self {
            Self::Point(field, _) | Self::First(field, _) | Self::Stride(field, _) => Some(field),
            Self::Gap(field) | Self::Origin(field, _) | Self::Strides(field) => Some(field),
            Self::Whole(field) => Some(field),
            Self::Across(halo, _) => Some(&halo.field),
            Self::Row(mapped) | Self::Linked(mapped, ..) => Some(&mapped.field),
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
    /// The pass as a chain takes it, which decides for itself what is stored.
    Link,
}

#[derive(Default)]
pub(super) struct Lowered {
    pub routine: Rc<Routine>,
    pub sources: Vec<Source>,
    /// Each field that is read around the points, once, with the widest halo.
    /// Beside it stand the axes round which all kernels wrap for themselves.
    pub halos: Vec<(Halo, [bool; 3])>,
    /// Whether a halo is read on another grid, so that no point is known not to need it.
    pub reads_across: bool,
    pub gathers: Vec<Gathered>,
}

/// A field whose ghosts a pass needs.
pub(super) struct Gathered {
    pub map: Rc<MapStore>,
    pub field: Rc<FieldCell>,
    /// The values of a matrix that may multiply it.
    pub values: Option<Rc<FieldCell>>,
}

/// A number beside an id is a component.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Value(u64, usize),
    Place(u64, Slice),
    /// With an axis.
    Stride(u64, usize),
    Period(u64, usize),
    Ring(u64),
    Gap(u64),
    Fixed(u64),
    Position(usize),
    /// With its index too.
    Scalar(u64, usize, usize),
    Row(u64),
    Gather(usize),
    List(u64),
    /// The pass, the number within it, and the component.
    Temp(usize, usize, usize),
    /// What belongs to one operand of a call, whichever round that is in: the call, the operand's
    /// place, and the component.
    Operand(usize, usize, usize),
}

struct Lowering<'a> {
    group: &'a Group,
    is_link: bool,
    /// That of a boundary's kernels.
    wall: Option<Wall>,
    pass: usize,
    calls: usize,
    known: FxHashMap<Key, usize>,
    /// For each result that is reduced, the variable of each component and that one's number.
    reductions: VecDeque<Vec<[usize; 2]>>,
    routine: Routine,
    out: Lowered,
}

pub(super) fn lower(group: &Group, part: Part, wall: Option<Wall>) -> Lowered {
    let mut this = Lowering {
        group,
        is_link: part == Part::Link,
        wall,
        pass: 0,
        calls: 0,
        known: FxHashMap::default(),
        reductions: VecDeque::new(),
        routine: Routine::default(),
        out: Lowered::default(),
    };
    match part {
        Part::Tail => this.terms(),
        Part::Whole | Part::Pass | Part::Link => this.passes(),
    }
    if part != Part::Whole && this.routine.reductions().next().is_some() {
        let count = if part == Part::Pass { 3 } else { 2 };
        this.routine.shares = Some(this.add(&[words(count)], Some(Source::Shares)));
    }
    if matches!(part, Part::Whole | Part::Tail) {
        this.tail();
    }
    Lowered { routine: Rc::new(this.routine), ..this.out }
}

fn words(count: usize) -> Var {
    Var::Const(Width::of_words(count))
}

/// The words of one component of a value.
fn component_of(words: &[u64], width: Width, number: usize) -> Vec<u64> {
    let (size, mut own) = (width.unit().size, vec![0; width.unit().words()]);
    let bytes = &bytemuck::cast_slice::<_, u8>(words)[number * size..][..size];
    bytemuck::cast_slice_mut(&mut own)[..size].copy_from_slice(bytes);
    own
}

impl Lowering<'_> {
    fn passes(&mut self) {
        for pass in &self.group.passes {
            for apply in &pass.calls {
                self.add_terms(apply);
                for round in 0..apply.rounds() {
                    let call = self.call(apply, round);
                    self.routine.calls.push(call);
                }
                self.calls += 1;
            }
            self.pass += 1;
        }
    }

    /// Adds the reductions of the passes, without the passes.
    fn terms(&mut self) {
        for apply in self.group.passes.iter().flat_map(|pass| &pass.calls) {
            self.add_terms(apply);
            self.calls += 1;
        }
    }

    fn add_terms(&mut self, apply: &Apply) {
        for (place, (operand, role, portion)) in apply.portions().enumerate() {
            let (Operand::Scalar(slot), Role::Reduce(codec)) = (operand, role) else { continue };
            let Slice { first, count } = portion.slice;
            let terms = |number| [self.term(place, number, codec, slot), number];
            let terms = (first..first + count).map(terms).collect();
            self.reductions.push_back(terms);
        }
    }

    fn term(&mut self, place: usize, component: usize, codec: Codec, slot: &Slot) -> usize {
        let var = Var::Terms(codec, slot.cells.width.unit());
        self.once(Key::Operand(self.calls, place, component), &[var], None)
    }

    fn tail(&mut self) {
        for after in &self.group.tail {
            match after {
                After::Finish(slot) => {
                    for [terms, component] in self.reductions.pop_front().expect("one for each") {
                        let scalar = self.scalar(slot, component);
                        self.routine.tail.push(Tail::Finish { terms, scalar });
                    }
                }
                After::Scalars(pass) => {
                    for apply in &pass.calls {
                        for round in 0..apply.rounds() {
                            let call = self.call(apply, round);
                            self.routine.tail.push(Tail::Call(call));
                        }
                        self.calls += 1;
                    }
                }
                After::Stop(stop) => {
                    let condition = self.scalar(&stop.condition, 0);
                    self.routine.tail.push(Tail::Stop { condition, is_awaited: stop.is_awaited });
                }
                After::Swap(_) => {}
            }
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
        self.once(Key::Fixed(word), &[Var::Fixed], Some(Source::Words([word].into())))
    }

    fn scalar(&mut self, slot: &Slot, component: usize) -> usize {
        let key = Key::Scalar(slot.cells.id, slot.index, component);
        let source = Source::Scalar(slot.clone(), component);
        self.once(key, &[Var::Scalar(slot.cells.width.unit())], Some(source))
    }

    fn place(&mut self, field: &Rc<FieldCell>, slice: Slice) -> usize {
        let var = Var::Place(field.element.width.with_components(slice.count));
        let source = Source::Point(field.clone(), slice.first);
        self.once(Key::Place(field.id, slice), &[var], Some(source))
    }

    fn stride(&mut self, field: &Rc<FieldCell>, axis: usize) -> usize {
        let source = Source::Stride(field.clone(), axis);
        self.once(Key::Stride(field.id, axis), &[Var::Stride], Some(source))
    }

    fn gap(&mut self, field: &Rc<FieldCell>) -> usize {
        self.once(Key::Gap(field.id), &[Var::Stride], Some(Source::Gap(field.clone())))
    }

    /// One component of a field at the point. It is loaded only if it is read before it is written,
    /// and stored only if it is written.
    fn point(&mut self, field: &Rc<FieldCell>, number: usize, role: Role) -> usize {
        let (key, width) = (Key::Value(field.id, number), field.element.width);
        let load = role != Role::Write;
        let store = role != Role::Read && (self.is_link || !self.group.dead.contains(&field.id));
        let var = match self.known.get(&key).copied() {
            Some(var) => var,
            None if !load && !store => self.once(key, &[Var::Temp(width.unit())], None),
            None => {
                let place = self.place(field, Slice::all(width));
                let component = (width.components > 1).then(|| [self.gap(field), number]);
                let point = Point { width: width.unit(), place, component, load, store };
                self.once(key, &[Var::Field(point)], None)
            }
        };
        if let Var::Field(point) = &mut self.routine.vars[var] {
            point.store |= store;
        }
        var
    }

    /// The variable of one component of an operand that is one value at each point.
    fn value(&mut self, place: usize, operand: &Operand, component: usize, role: Role) -> usize {
        let own = Key::Operand(self.calls, place, component);
        match (operand, role) {
            (Operand::Field(field), _) => self.point(field, component, role),
            (Operand::Scalar(slot), Role::Reduce(codec)) => {
                self.term(place, component, codec, slot)
            }
            (Operand::Scalar(slot), _) => self.scalar(slot, component),
            (Operand::Stride(field, axis), _) => self.stride(field, *axis),
            (Operand::Const(width, words), _) => {
                let words = match width.components {
                    1 => words.clone(),
                    _ => component_of(words, *width, component).into(),
                };
                self.once(own, &[Var::Const(width.unit())], Some(Source::Words(words)))
            }
            (Operand::PerShard(width, all), _) => {
                let words =
                    all.iter().map(|words| component_of(words, *width, component)).collect();
                self.once(own, &[Var::Const(width.unit())], Some(Source::PerShard(words)))
            }
            (Operand::Temp(width, number), _) => self.once(
                Key::Temp(self.pass, *number, component),
                &[Var::Temp(width.unit())],
                None,
            ),
            _ => unreachable!("a launch binds each kind of argument to its own kind of operand"),
        }
    }

    fn call(&mut self, apply: &Apply, round: usize) -> Call {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (place, (operand, role, portion)) in apply.portions().enumerate() {
            let slice = portion.in_round(round);
            let components = slice.first..slice.first + slice.count;
            let values = components.map(|number| self.value(place, operand, number, role));
            match role {
                Role::Read => inputs.extend(values.map(Input::Read)),
                Role::Update => inputs.extend(values.map(Input::Update)),
                Role::Param => inputs.extend(values.map(Input::Words)),
                Role::Write | Role::Reduce(_) => outputs.extend(values),
                _ => {
                    let vars = self.view(apply, place, operand, role, slice);
                    inputs.extend(vars.into_iter().map(Input::Words));
                }
            }
        }
        Call { code: apply.code, inputs, outputs }
    }
}
