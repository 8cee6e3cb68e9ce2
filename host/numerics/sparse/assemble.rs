//! Puts a source's rows onto this rank's shards: survey, agree, reserve, and only then allocate.

use std::rc::Rc;

use bytemuck::Pod;
use kernweave_device::Float;
use kernweave_device::abi::{self, LONG_ROW};
use rayon::prelude::*;

use super::Format;
use super::echoes::{self, Bands};
use super::format::{Arrays, Frame, Scheme};
use super::ghosts::{Traffic, rows_of};
use super::source::RowSource;
use super::survey::{Bounds, Extent, Survey};
use crate::api::field::Layout;
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Device, Space};
use crate::engine::store::{LongRows, Machine, MatrixPart, MatrixStore, Need, fresh_id};
use crate::error::{Error, Result};

/// Kernels count a shard's rows in 31 bits, and its columns and entries in 32.
pub(super) const MOST_ROWS: u64 = i32::MAX as u64;
const MOST_INDICES: u64 = u32::MAX as u64;

/// A matrix on its shards, with what the host knows of them.
pub(super) struct Assembled {
    pub store: Rc<MatrixStore>,
    pub format: Format,
    pub entries: u64,
    /// One for each of this rank's shards.
    pub frames: Vec<Frame>,
}

/// Refuses a layout that cannot hold a matrix, before any of its rows is looked at.
pub(super) fn check_layout(layout: &Layout) -> Result<()> {
    let partition = &layout.partition;
    if partition.dims != 1 || !partition.owners.iter().copied().eq(0..partition.shards()) {
        return Err(Error::Input(format!(
            "a matrix needs a layout of one dimension, from `World::layout`, not a grid of shape \
             {:?}; on a grid, write the operator as a kernel",
            partition.shape()
        )));
    }
    let rows = (0..partition.shards()).map(|shard| partition.box_of(shard).points());
    within("rows", rows.fold(0, u64::max), MOST_ROWS)
}

fn within(what: &str, count: u64, limit: u64) -> Result<()> {
    if count < limit {
        return Ok(());
    }
    Err(Error::Memory(format!(
        "a shard of a matrix holds fewer than {limit} {what}, not {count}; name a device several \
         times to give it more shards, as in --devices gpu0,gpu0"
    )))
}

/// Surveys this rank's shards. Messages count rows and columns from `base`.
fn survey<T: Float>(layout: &Layout, source: &dyn RowSource, base: u64) -> Result<Vec<Survey>> {
    let (machine, columns) = (layout.runtime.machine(), layout.points() as u64);
    let rows = machine.local.clone().map(|shard| rows_of(&layout.partition, shard));
    let survey = |rows| Survey::of::<T>(source, rows, Bounds { columns, base });
    rows.map(|rows| machine.cpu.pool().install(|| survey(rows))).collect()
}

/// Each shard's value, from those of this rank's shards.
fn of_all_shards<V>(machine: &Machine, call: Call, mine: Vec<V>) -> Result<Vec<V>>
where
    V: serde::Serialize + serde::de::DeserializeOwned,
{
    Ok(machine.comm.all_gather(call, &mine)?.into_iter().flatten().collect())
}

impl Assembled {
    /// All ranks call it together, and get the same error if any has one. The needs `beside` it
    /// must fit too.
    pub fn new<T: Float>(
        layout: &Layout,
        call: Call,
        (source, base): (&dyn RowSource, u64),
        format: Format,
        beside: &[Need],
    ) -> Result<Self> {
        let (runtime, partition) = (&layout.runtime, &layout.partition);
        let machine = runtime.machine();
        let surveys = machine.comm.agree(call, survey::<T>(layout, source, base))?;
        let extents = surveys.iter().map(|survey| survey.pattern.extent.clone()).collect();
        let extents: Vec<Extent> = of_all_shards(machine, call, extents)?;
        let format = format.resolve::<T>(&extents)?;
        let scheme = format.scheme::<T>();

        let number = |survey: &Survey| scheme.number(&survey.pattern, &survey.outside);
        let numberings: Vec<_> = surveys.iter().map(number).collect();
        let Traffic { messages, exported } = Traffic::agree(machine, call, partition, &numberings)?;
        let counts = numberings.iter().zip(&exported).map(|(n, e)| [n.ghosts(), e.len() as u64]);
        let counts = of_all_shards(machine, call, counts.collect())?;

        let (mut bytes, mut held) = (0, Vec::new());
        let echoes = |extent: &Extent, is_gpu: bool| match format {
            Format::Banded if !is_gpu => echoes::table_len::<T>(extent),
            _ => 0,
        };
        for ((extent, &[ghosts, exported]), shard) in
            extents.iter().zip(&counts).zip(&machine.shards)
        {
            let lengths = scheme.lengths(extent);
            within("entries", lengths.last_start, MOST_INDICES)?;
            within("columns", extent.rows + ghosts, MOST_INDICES)?;
            let mailboxes = (ghosts + exported) * size_of::<T>() as u64;
            bytes += lengths.bytes::<T>();
            let has_long_rows = extent.longest_row > LONG_ROW as u64;
            let long = if has_long_rows { LongRows::bytes::<T>(extent.entries) } else { 0 };
            let indices = exported + echoes(extent, shard.is_gpu());
            held.push(lengths.bytes::<T>() + 4 * indices + mailboxes + long);
        }
        let need = || Need { name: "the matrix".into(), bytes: held.clone() };
        let reservation = runtime.allocate("a new matrix", call.site, || {
            machine.ledger.check(&[&[need()], beside].concat())?;
            machine.ledger.reserve(need())
        })?;

        let shards = surveys.into_iter().zip(numberings).zip(exported).zip(&machine.devices);
        let built = shards.map(|(((survey, numbering), exported), device)| {
            let Survey { pattern, outside, interior } = survey;
            let (lengths, frame) = (scheme.lengths(&pattern.extent), Frame { pattern, numbering });
            let starts = lengths.starts + echoes(&frame.pattern.extent, device.gpu().is_some());
            let mut part = MatrixPart {
                format: scheme.tag(),
                bands: scheme.bands(&frame, &outside),
                values: array::<T>(machine, device, lengths.values)?,
                stride: lengths.stride as usize,
                starts: array::<u32>(machine, device, starts)?,
                columns: array::<u32>(machine, device, lengths.columns)?,
                long_rows: None,
                ghosts: frame.numbering.ghosts() as usize,
                interior: interior.start as i64..interior.end as i64,
                exported: Buffer::holding(device, &exported)?,
            };
            let mut long = Vec::new();
            lay_out(machine, scheme, &frame, source, |arrays| {
                long.extend_from_slice(&arrays.long_rows);
                write(&part.values, &arrays.values)?;
                write(&part.columns, &arrays.columns)?;
                write(&part.starts, &arrays.starts)
            })?;
            note_echoes::<T>(machine, &frame, &part)?;
            part.long_rows = LongRows::new::<T>(device, &long)?;
            if part.long_rows.is_some() {
                // All long rows are summed at once, so no row can run before the ghosts are here.
                part.interior = 0..0;
            }
            Ok((part, frame))
        });
        let (parts, frames) = machine.comm.agree(call, built.collect())?;
        let store = MatrixStore {
            id: fresh_id(),
            partition: partition.clone(),
            parts,
            messages,
            has_ghosts: counts.iter().any(|&[ghosts, _]| ghosts > 0),
            bytes,
            routes: Default::default(),
            _reservation: reservation,
        };
        let entries = extents.iter().map(|extent| extent.entries).sum();
        Ok(Self { store: Rc::new(store), format, entries, frames })
    }

    /// Overwrites the values, once all ranks have found theirs valid and in the old places. The
    /// devices must be idle.
    pub fn refill<T: Float>(
        &self,
        layout: &Layout,
        call: Call,
        (source, base): (&dyn RowSource, u64),
    ) -> Result<()> {
        let machine = layout.runtime.machine();
        let checked = survey::<T>(layout, source, base).and_then(|surveys| {
            let mut patterns = surveys.iter().map(|survey| &survey.pattern).zip(&self.frames);
            let Some((new, _)) = patterns.find(|(new, old)| new.hash != old.pattern.hash) else {
                return Ok(());
            };
            Err(Error::Input(format!(
                "new values must have the places of the old entries, and those in rows {} to {} \
                 have not; give zeros as entries, or make a new matrix",
                new.rows.start + base,
                new.rows.end + base - 1
            )))
        });
        machine.comm.agree(call, checked)?;
        let written = self.frames.iter().zip(&self.store.parts).try_for_each(|(frame, part)| {
            let scheme = self.format.scheme::<T>();
            lay_out(machine, scheme, frame, source, |arrays| write(&part.values, &arrays.values))?;
            note_echoes::<T>(machine, frame, part)
        });
        machine.comm.agree(call, written)
    }
}

/// On the CPU all threads touch the new pages, which takes longer than filling them afterwards.
fn array<V>(machine: &Machine, device: &Rc<dyn Device>, len: u64) -> Result<Buffer> {
    const PAGE: usize = 4096;
    let buffer = Buffer::zeros(device, Space::Own, len as usize * size_of::<V>())?;
    if device.gpu().is_none() {
        let first = buffer.address() as usize;
        let pages = (first..first + buffer.bytes()).into_par_iter().step_by(PAGE).with_min_len(512);
        // SAFETY: each address lies in the buffer, which is host memory that nothing else uses yet.
        let touch = |address| unsafe { (address as *mut u8).write_volatile(0) };
        machine.cpu.pool().install(|| pages.for_each(touch));
    }
    Ok(buffer)
}

/// Fills in the table of echoes for the values that a part has now, if it has such a table.
fn note_echoes<T: Float>(machine: &Machine, frame: &Frame, part: &MatrixPart) -> Result<()> {
    let extent = &frame.pattern.extent;
    let has_table = part.format == abi::Format::Banded && part.starts.bytes() > 0;
    let Some(offsets) = extent.offsets.as_deref().filter(|_| has_table) else { return Ok(()) };
    let len = part.values.bytes() / size_of::<T>();
    // SAFETY: only a part on the CPU has a table, and nothing writes its values meanwhile.
    let values = unsafe { std::slice::from_raw_parts(part.values.address() as *const T, len) };
    let bands = Bands { values, stride: part.stride, rows: extent.rows as usize, offsets };
    part.starts.write(0, &machine.cpu.pool().install(|| bands.echoes()))
}

fn write<V: Pod>(buffer: &Buffer, runs: &[(u64, Vec<V>)]) -> Result<()> {
    let mut filled = runs.iter().filter(|(_, run)| !run.is_empty());
    filled.try_for_each(|(first, run)| buffer.write(*first as usize, run))
}

/// Has the threads lay out a few pieces each, while this one stores the pieces before.
fn lay_out<T: Float>(
    machine: &Machine,
    scheme: &dyn Scheme<T>,
    frame: &Frame,
    source: &dyn RowSource,
    mut store: impl FnMut(&Arrays<T>) -> Result<()>,
) -> Result<()> {
    let (pool, mut ready) = (machine.cpu.pool(), Vec::new());
    for wave in frame.pattern.pieces.chunks(4 * pool.current_num_threads()) {
        let mut next = Vec::new();
        pool.in_place_scope(|scope| {
            let laid_out = wave.par_iter().map(|piece| scheme.lay_out(frame, piece, source));
            scope.spawn(|_| next = laid_out.collect());
            ready.iter().try_for_each(&mut store)
        })?;
        ready = next;
    }
    ready.iter().try_for_each(store)
}
