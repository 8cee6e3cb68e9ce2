//! Copies boxes between the storage of two fields, or from a field into its own halo.

use std::cell::RefCell;
use std::rc::Rc;

use kernweave_device::abi::Words;
use rustc_hash::FxHashMap;

use super::boxes::{Piece, pieces};
use super::{Executor, Flow};
use crate::backend::comm::{Call, Detail};
use crate::backend::device::{Buffer, Code, Descriptor, Launch, Routine, Shape, Var, Width};
use crate::engine::plan::{AxisMap, Transfer};
use crate::engine::store::{FieldCell, Machine, Message, Route, Storage};
use crate::error::{Result, Site};
use crate::gpu_kernels::transfer::{BoxCopy, CopyBoxes, CopyListed, copy_element};

/// Past this many kinds of copy, all are forgotten and made again as needed.
const MOST_CACHED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    partitions: [u64; 2],
    /// What the strides depend on besides the partitions, which is the same on all ranks.
    geometries: [(i64, u64); 2],
    maps: [AxisMap; 3],
    halo: i64,
    size: usize,
    /// Copies that are under way together need mailboxes of their own.
    slot: usize,
}

pub(super) struct Cache {
    copies: RefCell<FxHashMap<Key, Rc<Copy>>>,
    boxes: Rc<Routine>,
    listed: Rc<Routine>,
}

impl Default for Cache {
    fn default() -> Self {
        static BY_ROWS: Descriptor = Descriptor::with::<CopyBoxes, ()>(copy_rows);
        let words = Var::Const(Width::of::<[u64; 4]>());
        let routine = |code| {
            Routine::single(code, vec![Var::Ramp, Var::Fixed, words, Var::Fixed, Var::Fixed])
        };
        let (boxes, listed) =
            (routine(Code(&BY_ROWS)).into(), routine(Code::of(CopyListed)).into());
        Self { copies: RefCell::default(), boxes, listed }
    }
}

/// The kernel `copy_boxes` for a CPU, which copies what it can of a row at once.
unsafe fn copy_rows(words: *const u64, count: usize) {
    // SAFETY: the caller gives the kernel's words, whose boxes hold these points.
    unsafe {
        let [first, _, boxes, len, from, to, size, align]: [u64; 8] = Words::new(words).value();
        let boxes = std::slice::from_raw_parts(boxes as *const BoxCopy, len as usize);
        let (mut point, end) = (first, first + count as u64);
        while point < end {
            let part = BoxCopy::find(boxes, point);
            let position = part.position(point);
            let [source, target] = part.offsets(position);
            let (source, target) = (from.wrapping_add(source), to.wrapping_add(target));
            let run = u64::from(part.inner[1] - position[2]).min(end - point);
            let steps = [part.from_strides[2], part.to_strides[2]].map(|stride| stride as u64);
            if steps == [size; 2] {
                std::ptr::copy(source as *const u8, target as *mut u8, (run * size) as usize);
            } else {
                let at = |first: u64, step: u64, k: u64| first.wrapping_add(step.wrapping_mul(k));
                (0..run).for_each(|k| {
                    copy_element(at(source, steps[0], k), at(target, steps[1], k), size, align)
                });
            }
            point += run;
        }
    }
}

/// Boxes on a device, and their points.
#[derive(Default)]
struct List(Vec<BoxCopy>, u64);

impl List {
    /// Adds a box. An end that is `None` is a mailbox, in which the boxes follow each other.
    fn push(&mut self, to: &Piece, size: i64, ends: [Option<(i64, [i64; 3])>; 2]) {
        let [_, rows, row] = to.to.extents();
        let packed = (self.1 as i64 * size, [rows * row * size, row * size, size]);
        let [(from, from_strides), (target, to_strides)] = ends.map(|end| end.unwrap_or(packed));
        let inner = [rows as u32, row as u32];
        self.0.push(BoxCopy { first: self.1, inner, from, from_strides, to: target, to_strides });
        self.1 += to.to.points();
    }
}

/// A list on its device, with the number of its boxes and of their points.
type Uploaded = (Buffer, [u64; 2]);

const PACK: usize = 0;
const WITHIN: usize = 1;
const UNPACK: usize = 2;

/// All that one kind of copy needs on this rank.
pub(super) struct Copy {
    /// For each local shard and stage.
    lists: Vec<[Option<Uploaded>; 3]>,
    pub route: Route,
    width: Width,
}

/// A copy that has been started.
pub(super) struct Copying {
    pub copy: Rc<Copy>,
    pub call: Call,
    ends: [Rc<Storage>; 2],
}

impl Copy {
    fn new(
        machine: &Machine,
        call: Call,
        key: &Key,
        fields: [&FieldCell; 2],
        ends: &[Rc<Storage>; 2],
    ) -> Result<Self> {
        let mut pieces = pieces(&fields[0].partition, &fields[1].partition, key.maps, key.halo);
        let is_itself =
            |piece: &Piece| piece.shards[0] == piece.shards[1] && piece.from == piece.to.lo;
        pieces.retain(|piece| piece.shards.iter().any(|shard| machine.local.contains(shard)));
        pieces.retain(|piece| key.halo == 0 || !is_itself(piece));
        pieces.sort_by_key(|piece| piece.shards);

        let mut lists: Vec<[List; 3]> =
            machine.devices.iter().map(|_| Default::default()).collect();
        let (mut messages, size) = (Vec::<Message>::new(), key.size as i64);
        for piece in &pieces {
            let local =
                |shard: usize| machine.local.contains(&shard).then(|| shard - machine.local.start);
            let [source, target] = piece.shards.map(local);
            let offset = |at: [i64; 3], strides: [i64; 3]| (0..3).map(|a| at[a] * strides[a]).sum();
            let from = source.map(|local| {
                let strides = ends[0].parts[local].strides;
                (
                    offset(piece.from, strides),
                    [0, 1, 2].map(|a| strides[key.maps[a].axis] * piece.steps[a]),
                )
            });
            let to = target
                .map(|local| ends[1].parts[local].strides)
                .map(|s| (offset(piece.to.lo, s), s));
            if let Some(local) = source.filter(|_| source == target) {
                lists[local][WITHIN].push(piece, size, [from, to]);
                continue;
            }
            source.into_iter().for_each(|local| lists[local][PACK].push(piece, size, [from, None]));
            target.into_iter().for_each(|local| lists[local][UNPACK].push(piece, size, [None, to]));
            let ([from, to], points) = (piece.shards, piece.to.points() as usize);
            match messages.last_mut() {
                Some(last) if (last.from, last.to) == (from, to) => last.points += points,
                _ => messages.push(Message { from, to, points }),
            }
        }
        let mut uploaded = Vec::new();
        for (lists, device) in lists.iter().zip(&machine.devices) {
            let upload = |List(boxes, points): &List| -> Result<_> {
                let counts = [boxes.len() as u64, *points];
                Ok(if *points == 0 {
                    None
                } else {
                    Some((Buffer::holding(device, boxes)?, counts))
                })
            };
            uploaded.push([upload(&lists[0])?, upload(&lists[1])?, upload(&lists[2])?]);
        }
        let route = Route::new(machine, call, &messages, key.size)?;
        Ok(Self { lists: uploaded, route, width: fields[0].element.width })
    }
}

impl Executor {
    /// Packs and starts a copy into a field and a halo of width `halo`. With a halo, the two fields
    /// are one.
    pub(super) fn start_copy(
        &self,
        fields: [&FieldCell; 2],
        maps: [AxisMap; 3],
        (halo, slot): (i64, usize),
        site: Site,
    ) -> Result<Copying> {
        let machine = &self.machine;
        let ends = [fields[0].stored(machine)?, fields[1].stored(machine)?];
        let (partitions, element) = (fields.map(|field| field.partition.hash()), fields[0].element);
        let detail = Detail { layout: partitions[0], count: 0, element: element.name };
        let call = Call::new(if halo > 0 { "halo exchange" } else { "copy" }, site).with(detail);
        let geometries = ends.each_ref().map(|storage| (storage.pad, storage.borrowed));
        let key = Key { partitions, geometries, maps, halo, size: element.width.size, slot };
        let mut copies = self.copies.copies.borrow_mut();
        if !copies.contains_key(&key) {
            if copies.len() == MOST_CACHED {
                copies.clear();
            }
            copies.insert(key, Rc::new(Copy::new(machine, call, &key, fields, &ends)?));
        }
        let copying = Copying { copy: copies[&key].clone(), call, ends };
        self.copy_stage(&copying, PACK)?;
        copying.copy.route.start(machine)?;
        self.copy_stage(&copying, WITHIN)?;
        Ok(copying)
    }

    pub(super) fn finish_copy(&self, copying: &Copying) -> Result<()> {
        copying.copy.route.finish(&self.machine, copying.call)?;
        self.copy_stage(copying, UNPACK)
    }

    fn copy_stage(&self, Copying { copy, ends, .. }: &Copying, stage: usize) -> Result<()> {
        for (local, lists) in copy.lists.iter().enumerate() {
            let Some((boxes, [count, points])) = &lists[stage] else { continue };
            let [from, to] = ends.each_ref().map(|storage| storage.parts[local].address([0; 3]));
            let from = if stage == UNPACK { copy.route.inbox(local) } else { from };
            let to = if stage == PACK { copy.route.outbox(local) } else { to };
            let words = [boxes.address(), *count, from, to];
            // SAFETY: the boxes were made for storage with these strides, and for this route.
            unsafe { self.copy_points(&self.copies.boxes, local, words, *points, copy.width)? };
        }
        Ok(())
    }

    /// Copies the points in `list`, which must be those of the memory at `from`, one after another
    /// to `to`.
    pub(super) unsafe fn copy_listed(
        &self,
        local: usize,
        list: &Buffer,
        [from, to]: [u64; 2],
        width: Width,
    ) -> Result<()> {
        let points = (list.bytes() / size_of::<u32>()) as u64;
        // SAFETY: the caller's promise.
        unsafe {
            self.copy_points(
                &self.copies.listed,
                local,
                [list.address(), points, from, to],
                points,
                width,
            )
        }
    }

    unsafe fn copy_points(
        &self,
        routine: &Rc<Routine>,
        local: usize,
        [table, len, from, to]: [u64; 4],
        points: u64,
        width: Width,
    ) -> Result<()> {
        if points == 0 {
            return Ok(());
        }
        let words = &[0, 0, 0, 1, 1, table, len, from, to, width.size as u64, width.align as u64];
        let shape = Shape::Points([1, 1, points as u32]);
        // SAFETY: the caller vouches for the table and the addresses.
        unsafe { self.submit(local, &Launch { routine, words, shape, part: 0 }) }
    }

    pub(super) fn transfer(&self, Transfer { from, to, maps, site }: &Transfer) -> Flow {
        let copying = self.start_copy([from, to], *maps, (0, 0), site)?;
        copying.copy.route.post(&self.machine, copying.call)?;
        self.finish_copy(&copying)?;
        copying.ends[1].touch();
        Ok(())
    }
}
