//! Copies of boxes between the storage of two fields, or from a field into its own halo.
//!
//! In one launch a shard writes straight into the fields of the shards that it reaches, itself among
//! them, and packs the messages to all others. A second launch unpacks what it was sent.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::boxes::{Piece, pieces};
use super::packing::Boxes;
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Device, Width};
use crate::engine::plan::{AxisMap, Beyond};
use crate::engine::store::{FieldCell, Machine, Message, Part, Route, Storage, Way};
use crate::error::Result;
use crate::gpu_kernels::transfer::BoxCopy;

/// Past this many kinds of copy, or sets of addresses for one, all are made again as needed.
const MOST_CACHED: usize = 1024;

/// Which points a copy takes to where.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Manner {
    pub maps: [AxisMap; 3],
    /// With a halo, the two fields are one.
    pub halo: i64,
    /// The axes beyond whose ends no pass reads the halo.
    pub wraps: [bool; 3],
    /// Copies that are under way together need inboxes of their own.
    pub slot: usize,
}

/// All that a copy depends on but addresses. It is the same on all ranks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    partitions: [u64; 2],
    /// What the strides depend on besides the partitions.
    geometries: [(i64, u64, Width); 2],
    manner: Manner,
}

impl Shape {
    pub fn new(fields: [&FieldCell; 2], ends: &[Rc<Storage>; 2], manner: Manner) -> Self {
        Self {
            partitions: fields.map(|field| field.partition.hash()),
            geometries: ends
                .each_ref()
                .map(|storage| (storage.pad, storage.borrowed, storage.width)),
            manner,
        }
    }
}

/// The kinds of copy that a machine has made.
#[derive(Default)]
pub(crate) struct Copies(RefCell<FxHashMap<Shape, Rc<Copy>>>);

impl Copies {
    pub(super) fn find(
        &self,
        shape: &Shape,
        make: Option<impl FnOnce() -> Result<Copy>>,
    ) -> Result<Option<Rc<Copy>>> {
        let mut known = self.0.borrow_mut();
        if let Some(copy) = known.get(shape) {
            return Ok(Some(copy.clone()));
        }
        let Some(make) = make else { return Ok(None) };
        if known.len() == MOST_CACHED {
            known.clear();
        }
        Ok(Some(known.entry(*shape).or_insert(Rc::new(make()?)).clone()))
    }
}

/// The offset of a box's first point, its strides, and the gap between components, in bytes.
type End = (i64, [i64; 3], i64);

#[derive(Clone, Default)]
struct List {
    boxes: Vec<BoxCopy>,
    points: u64,
}

impl List {
    fn push(
        &mut self,
        piece: &Piece,
        (from, from_strides, from_gap): End,
        (to, to_strides, to_gap): End,
    ) {
        let [_, rows, row] = piece.to.extents();
        let inner = [rows as u32, row as u32];
        let gaps = [from_gap, to_gap];
        self.boxes.push(BoxCopy {
            first: self.points,
            inner,
            from,
            from_strides,
            to,
            to_strides,
            gaps,
        });
        self.points += piece.to.points();
    }

    fn upload(&self, device: &Rc<dyn Device>) -> Result<Option<Table>> {
        let upload = || {
            let memory = Buffer::holding(device, &self.boxes)?;
            let count = self.boxes.len() as u64;
            let boxes = Boxes { address: memory.address(), count, points: self.points };
            Ok(Table { boxes, _memory: memory })
        };
        (self.points > 0).then(upload).transpose()
    }
}

/// A list on its device.
pub(super) struct Table {
    pub boxes: Boxes,
    _memory: Buffer,
}

/// One for each local shard that has any boxes.
pub(super) type Tables = Vec<Option<Table>>;

/// All that one kind of copy needs on this rank.
pub(super) struct Copy {
    pub route: Rc<Route>,
    /// That of the end which splits its elements, if only one does.
    pub width: Width,
    /// Whether any points pass between two shards of the job.
    pub crosses: bool,
    /// Whether a shard of this rank writes the field of another.
    pub writes_partners: bool,
    /// For each local shard its boxes, whose targets count from the start of a field or a message,
    /// and the shard to which each goes.
    outgoing: Vec<(List, Vec<usize>)>,
    /// Those boxes for each set of addresses.
    sends: RefCell<FxHashMap<Vec<u64>, Rc<Tables>>>,
    /// From the inbox to the field.
    pub receives: Tables,
}

impl Copy {
    pub fn new(
        machine: &Machine,
        call: Call,
        shape: &Shape,
        fields: [&FieldCell; 2],
        ends: &[Rc<Storage>; 2],
    ) -> Result<Self> {
        let Manner { maps, halo, wraps, .. } = shape.manner;
        let mut pieces = pieces(&fields[0].partition, &fields[1].partition, maps, halo);
        let whole = fields[1].partition.whole();
        pieces.retain(|Piece { to, .. }| {
            let mut beyond = (0..3).filter(|&axis| !(0..whole.hi[axis]).contains(&to.lo[axis]));
            // A boundary's kernel may update any mirrored point.
            let is_mirrored = |axis: usize| maps[axis].beyond.contains(&Beyond::Mirror);
            !beyond.clone().any(|axis| wraps[axis]) || beyond.any(is_mirrored)
        });
        let is_within = |piece: &Piece| piece.shards[0] == piece.shards[1];
        let crosses = !pieces.iter().all(is_within);
        pieces.retain(|piece| piece.shards.iter().any(|shard| machine.local.contains(shard)));
        pieces.retain(|piece| halo == 0 || !is_within(piece) || piece.from != piece.to.lo);
        pieces.sort_by_key(|piece| piece.shards);

        let mut outgoing = vec![(List::default(), Vec::new()); machine.devices.len()];
        let mut incoming = vec![List::default(); machine.devices.len()];
        let mut messages = Vec::new();
        let width = ends[usize::from(ends[0].width.components == 1)].width;
        let (size, unit) = (width.size as i64, width.unit().size as i64);
        let offset = |at: [i64; 3], strides: [i64; 3]| (0..3).map(|a| at[a] * strides[a]).sum();
        for pieces in pieces.chunk_by(|a, b| a.shards == b.shards) {
            let [from, to] = pieces[0].shards;
            let is_packed = machine.way(from, to) != Way::Direct;
            let mut points = 0;
            for piece in pieces {
                let [_, rows, row] = piece.to.extents();
                let gap = piece.to.points() as i64 * unit;
                let packed =
                    |at: u64| (at as i64 * size, [rows * row * unit, row * unit, unit], gap);
                let target = |local: usize| {
                    let Part { strides, gap, .. } = ends[1].parts[local];
                    (offset(piece.to.lo, strides), strides, gap)
                };
                if let Some(local) = machine.local_of(from) {
                    let Part { strides, gap, .. } = ends[0].parts[local];
                    let steps = [0, 1, 2].map(|a| strides[maps[a].axis] * piece.steps[a]);
                    let end =
                        if is_packed { packed(points) } else { target(to - machine.local.start) };
                    outgoing[local].0.push(piece, (offset(piece.from, strides), steps, gap), end);
                    outgoing[local].1.push(to);
                }
                if let Some(local) = machine.local_of(to).filter(|_| is_packed) {
                    let list = &mut incoming[local];
                    list.push(piece, packed(list.points), target(local));
                }
                points += if is_packed { piece.to.points() } else { 0 };
            }
            messages.extend((from != to).then_some(Message { from, to, points: points as usize }));
        }
        Route::describe(machine, call, &messages);
        let receives = incoming.iter().zip(&machine.devices).map(|(list, on)| list.upload(on));
        Ok(Self {
            route: Rc::new(Route::new(machine, call, &messages, width.size)?),
            width,
            crosses,
            writes_partners: messages.iter().any(|message| message.points == 0),
            outgoing,
            sends: RefCell::default(),
            receives: receives.collect::<Result<_>>()?,
        })
    }

    /// The boxes that each shard writes in this turn, as seen from its own part of `target`.
    pub fn sends(&self, machine: &Machine, target: &Storage, turn: usize) -> Result<Rc<Tables>> {
        let zero = |local: usize| target.parts[local].address([0; 3]);
        let mut key = Vec::new();
        if self.crosses {
            key.extend((0..target.parts.len()).map(zero).chain([turn as u64]));
        }
        let mut known = self.sends.borrow_mut();
        if let Some(tables) = known.get(&key) {
            return Ok(tables.clone());
        }
        let table = |(local, (list, receivers)): (usize, &(List, Vec<usize>))| {
            let landings = self.route.landings(machine.local.start + local, turn);
            let landings = FxHashMap::from_iter(landings.map(|(message, at)| (message.to, at)));
            let mut list = list.clone();
            for (part, receiver) in list.boxes.iter_mut().zip(receivers) {
                let landing = landings.get(receiver).copied();
                let start = landing.unwrap_or_else(|| zero(receiver - machine.local.start));
                part.to = part.to.wrapping_add_unsigned(start.wrapping_sub(zero(local)));
            }
            list.upload(&machine.devices[local])
        };
        let tables = self.outgoing.iter().enumerate().map(table).collect::<Result<Tables>>()?;
        if known.len() == MOST_CACHED {
            known.clear();
        }
        Ok(known.entry(key).or_insert(Rc::new(tables)).clone())
    }
}
