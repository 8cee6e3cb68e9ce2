//! One kernel of a statement, and its operands.

use std::rc::Rc;

use bytemuck::NoUninit;
use kernweave_device::abi::{Kind, Role};
use smallvec::{SmallVec, smallvec};

use super::Halo;
use crate::backend::device::{Code, Width};
use crate::engine::store::{Cells, FieldCell, MapStore, Slot};

/// One kernel with its operands. Without a kernel, the one argument is copied to the one output.
#[derive(Clone)]
pub(crate) struct Apply {
    pub code: Option<Code>,
    pub args: Args,
    pub outputs: Outputs,
    /// For some places among the operands, the components that the kernel gets in place of all.
    pub slices: Vec<(usize, Slice)>,
}

/// Consecutive components of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub first: usize,
    pub count: usize,
}

impl Slice {
    pub fn all(width: Width) -> Self {
        Self { first: 0, count: width.components }
    }

    /// The part of it that `inner` names, which counts from its start.
    pub fn within(self, inner: Self) -> Self {
        Self { first: self.first + inner.first, count: inner.count }
    }
}

/// What a call does with an operand that has a value.
#[derive(Clone, Copy)]
pub(crate) struct Portion {
    /// The components that the whole call has.
    pub slice: Slice,
    /// How many of them the kernel takes at once.
    pub taken: usize,
}

impl Portion {
    pub fn rounds(self) -> usize {
        self.slice.count / self.taken
    }

    /// The components for one of the call's [rounds](Apply::rounds).
    pub fn in_round(self, round: usize) -> Slice {
        let first = if self.rounds() == 1 { 0 } else { round * self.taken };
        self.slice.within(Slice { first, count: self.taken })
    }
}

/// An open loop records each statement on every trip, so the usual ones take no heap for these.
pub(crate) type Args = SmallVec<[Operand; 3]>;
pub(crate) type Outputs = SmallVec<[Operand; 1]>;

impl Apply {
    pub fn new(
        code: Code,
        args: impl IntoIterator<Item = Operand>,
        outputs: impl IntoIterator<Item = Operand>,
    ) -> Self {
        let (args, outputs) = (args.into_iter().collect(), outputs.into_iter().collect());
        Self { code: Some(code), args, outputs, slices: Vec::new() }
    }

    pub fn copy(from: Operand, to: Operand) -> Self {
        Self { code: None, args: smallvec![from], outputs: smallvec![to], slices: Vec::new() }
    }

    /// The arguments and then the outputs, each with what the call does to it as a whole. So the
    /// writing of a slice counts as an update.
    pub fn operands(&self) -> impl Iterator<Item = (&Operand, Role)> {
        let operands = self.args.iter().chain(&self.outputs).enumerate();
        operands.map(|(place, operand)| (operand, role_of_whole(self.code, &self.slices, place)))
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = (&mut Operand, Role)> {
        let operands = self.args.iter_mut().chain(&mut self.outputs).enumerate();
        operands.map(|(place, operand)| (operand, role_of_whole(self.code, &self.slices, place)))
    }

    /// The operands, each with what the kernel does to its portion of it.
    pub fn portions(&self) -> impl Iterator<Item = (&Operand, Role, Portion)> {
        self.args.iter().chain(&self.outputs).enumerate().map(|(place, operand)| {
            let portion = match operand.width().filter(|width| width.components > 1) {
                None => Portion { slice: Slice { first: 0, count: 1 }, taken: 1 },
                Some(width) => Portion {
                    slice: self.slice(place).unwrap_or(Slice::all(width)),
                    taken: self
                        .code
                        .map_or(1, |code| usize::from(kind_at(code, place).size) / width.align),
                },
            };
            (operand, role_at(self.code, place), portion)
        })
    }

    /// The matrix whose row the kernel takes, and how.
    pub fn matrix(&self) -> Option<(&Mapped, Role)> {
        self.operands().find_map(|operand| match operand {
            (Operand::Mapped(matrix), role @ (Role::Row | Role::RowMut)) => Some((matrix, role)),
            _ => None,
        })
    }

    pub fn slice(&self, place: usize) -> Option<Slice> {
        self.slices.iter().find(|(known, _)| *known == place).map(|(_, slice)| *slice)
    }

    /// A kernel of one number runs once for each component of the arrays that it is given.
    pub fn rounds(&self) -> usize {
        self.portions().map(|(.., portion)| portion.rounds()).max().unwrap_or(1)
    }
}

#[inline]
fn kind_at(Code(code): Code, place: usize) -> Kind {
    *code.args.get(place).unwrap_or_else(|| &code.outputs[place - code.args.len()])
}

#[inline]
fn role_at(code: Option<Code>, place: usize) -> Role {
    code.map_or_else(|| [Role::Read, Role::Write][place], |code| kind_at(code, place).role)
}

#[inline]
fn role_of_whole(code: Option<Code>, slices: &[(usize, Slice)], place: usize) -> Role {
    match role_at(code, place) {
        Role::Write if slices.iter().any(|(sliced, _)| *sliced == place) => Role::Update,
        role => role,
    }
}

#[derive(Clone)]
pub(crate) enum Operand {
    Field(Rc<FieldCell>),
    /// A field that is read around the point.
    Halo(Halo),
    /// In a boundary kernel, the field whose halo it fills.
    Own,
    Scalar(Slot),
    Table(Rc<Cells>),
    Const(Width, Rc<[u64]>),
    /// The words of a value for each of this rank's shards.
    PerShard(Width, Rc<[Vec<u64>]>),
    /// A value that lives within one pass, by its number there.
    Temp(Width, usize),
    /// The elements from one point of a field to the next along an internal axis, as they are when
    /// the launch runs. The axis may be `OVER_COMPONENTS`.
    Stride(Rc<FieldCell>, usize),
    Mapped(Mapped),
    Index,
}

/// A field that is reached through the links of each point. A matrix is its values, on its pattern.
#[derive(Clone)]
pub(crate) struct Mapped {
    pub map: Rc<MapStore>,
    pub field: Rc<FieldCell>,
    pub reach: Reach,
}

/// Where the value for a link is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    Link,
    Target,
    /// At the target, in the part of this width that has the link's position.
    Part(Width),
}

impl Mapped {
    /// That of the value for a link.
    pub fn width(&self) -> Width {
        if let Reach::Part(width) = self.reach { width } else { self.field.element.width }
    }

    /// Whether the values may lie on other shards.
    pub fn gathers(&self) -> bool {
        self.reach != Reach::Link && !self.map.is_direct
    }
}

impl Operand {
    pub fn constant<T: NoUninit>(value: T) -> Self {
        Self::Const(Width::of::<T>(), words_of(&value).into())
    }

    pub fn zeros(width: Width) -> Self {
        Self::Const(width, vec![0; width.words()].into())
    }

    /// That of its values, unless a kernel takes it in one piece whatever they are.
    pub fn width(&self) -> Option<Width> {
        match self {
            Self::Const(width, _) | Self::PerShard(width, _) | Self::Temp(width, _) => Some(*width),
            Self::Scalar(slot) => Some(slot.cells.width),
            Self::Mapped(mapped) => Some(mapped.width()),
            _ => self.field().map(|field| field.element.width),
        }
    }

    /// That of its field, scalar or table.
    pub fn id(&self) -> Option<u64> {
        match self {
            Self::Scalar(Slot { cells, .. }) | Self::Table(cells) => Some(cells.id),
            _ => self.field().map(|field| field.id),
        }
    }

    pub fn field(&self) -> Option<&Rc<FieldCell>> {
        match self {
            Self::Field(field) | Self::Halo(Halo { field, .. }) => Some(field),
            Self::Mapped(mapped) => Some(&mapped.field),
            _ => None,
        }
    }
}

/// A value as a kernel takes it.
pub(crate) fn words_of<T: NoUninit>(value: &T) -> Vec<u64> {
    let mut words = vec![0; Width::of::<T>().words()];
    bytemuck::cast_slice_mut(&mut words)[..size_of::<T>()]
        .copy_from_slice(bytemuck::bytes_of(value));
    words
}
