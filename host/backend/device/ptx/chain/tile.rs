//! Chooses the tile of a block by a model of one processor, in its clock cycles.
//!
//! The rates are an H100's. The rest is fitted to ptxas and to an H200. They decide only the speed.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::keep::{Keep, bytes_on_chip};
use super::reads::Scan;
use crate::backend::device::chain::{Chain, Forecast, Kernels, Link};
use crate::backend::device::ptx::walk::REGISTERS;

/// What a processor gets in a cycle: bytes from memory, from the second cache and from shared memory,
/// and instructions of one thread.
const MEMORY_BYTES: f64 = 13.0;
const CACHE_BYTES: f64 = 20.0;
const SHARED_BYTES: f64 = 128.0;
const ISSUED: f64 = 128.0;
/// Passes with no more bytes than this find most of them in the second cache.
const CACHED: f64 = 40e6;
/// The share of the lesser costs that does not hide behind the greatest.
const EXPOSED: f64 = 0.35;
/// The processors of a large GPU.
const PROCESSORS: u32 = 132;
/// The shared memory that the driver takes of each block.
const RESERVED: u32 = 1024;
/// The instructions of one trip of the loop, beyond which it outgrows the cache for code.
const MOST_CODE: f64 = 6000.0;
/// The choices that are remembered.
const MOST_KNOWN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    /// The rows and the points of a row, with the rim.
    pub extents: [u32; 2],
    /// The neighbouring rows that a thread takes.
    pub rows: u32,
    /// The steps by which loads come before their use.
    pub ahead: i32,
    /// The steps in a trip of the loop.
    pub unroll: u32,
    /// Those of the rim, on both sides together.
    rims: [u32; 2],
    /// The points between two planes in shared memory, which reads at the edge may reach.
    pub(super) padding: u32,
    /// The steps before the last link reaches the tile.
    pub(super) run_up: u32,
    /// The bytes of shared memory for a point.
    depth: u32,
}

impl Tile {
    pub fn threads(self) -> u32 {
        self.extents[0] / self.rows * self.extents[1]
    }

    /// The points of a plane in shared memory.
    pub(super) fn plane(self) -> u32 {
        self.extents[0] * self.extents[1] + self.padding
    }

    pub fn shared_bytes(self) -> u32 {
        self.plane() * self.depth + 8 * self.padding
    }

    /// The rows and the points of a row that it yields.
    pub(super) fn yields(self) -> [u32; 2] {
        [0, 1].map(|axis| self.extents[axis].saturating_sub(self.rims[axis]))
    }

    /// One with half the threads, each of which may then have more registers.
    pub fn halved(self) -> Option<Self> {
        let [rows, row] = self.extents;
        let extents =
            if rows.is_multiple_of(2 * self.rows) { [rows / 2, row] } else { [rows, row / 2] };
        Some(Self { extents, ..self })
            .filter(|half| half.extents[1] >= 32 && !half.yields().contains(&0))
    }

    /// The tiles of a box along each axis. The first is cut so that the `resident` blocks end together.
    pub fn counts(self, [planes, rows, row]: [u32; 3], resident: u32) -> [u32; 3] {
        let [down, across] = [rows.div_ceil(self.yields()[0]), row.div_ceil(self.yields()[1])];
        let steps = |&cuts: &u32| {
            let waves = (u64::from(down * across) * u64::from(cuts)).div_ceil(resident.into());
            // Blocks that end one by one leave the processors half a wave short of work.
            (4 * waves + 1) * u64::from(planes.div_ceil(cuts) + self.run_up + 2)
        };
        let cuts =
            (1..=planes.min(8 * resident.div_ceil(down * across))).min_by_key(steps).unwrap_or(1);
        [planes.div_ceil(planes.div_ceil(cuts)), down, across]
    }
}

/// What a thread does in a step for each of its rows, whatever the tile.
struct Model<'a> {
    chain: &'a Chain,
    keep: Keep,
    extents: [u32; 3],
    ahead: i32,
}

fn instructions(kernels: &Kernels, scan: &Scan, chain: &Chain) -> f64 {
    let is_guarded = !scan.is_harmless || !kernels.cover(chain);
    kernels.share(chain).min(1.0) * scan.instructions + if is_guarded { 4.0 } else { 0.0 }
}

impl<'a> Model<'a> {
    fn new(chain: &'a Chain, extents: [u32; 3]) -> Option<Self> {
        // Places in a plane have 32 bits.
        (u64::from(extents[1]) * u64::from(extents[2]) < 1 << 30).then_some(())?;
        let ahead = if chain.ends[1].is_some() { 1 } else { 2 };
        Some(Self { chain, keep: Keep::new(chain, ahead)?, extents, ahead })
    }

    fn passes(&self) -> impl Iterator<Item = (&Kernels, &Scan)> {
        self.chain.links.iter().zip(&self.keep.scans).filter_map(|(link, scans)| match link {
            Link::Pass(kernels) => Some((kernels, &scans[0])),
            Link::Fill(_) => None,
        })
    }

    /// For a point.
    fn apart(&self) -> f64 {
        let points = self.extents.map(f64::from).into_iter().product::<f64>();
        let time = |(kernels, scan): (&Kernels, &Scan)| {
            let bytes = kernels.bytes(self.chain);
            let memory = bytes / if bytes * points <= CACHED { CACHE_BYTES } else { MEMORY_BYTES };
            memory.max(
                (instructions(kernels, scan, self.chain) + 2.0 * scan.reads.len() as f64) / ISSUED,
            )
        };
        self.passes().map(time).sum()
    }

    /// The bytes that a thread with this many rows moves in shared memory in a step, and the instructions
    /// for them.
    fn shared(&self, rows: u32) -> [f64; 2] {
        let bytes = |value| f64::from(bytes_on_chip(self.chain, value));
        let stored = self.keep.parts.iter().filter(|(_, kept)| kept.shared.is_some());
        let mut accesses = Vec::from_iter(stored.map(|(part, _)| (bytes(part.0), f64::from(rows))));
        for (kernels, scan) in self.passes() {
            let mut loads = Vec::new();
            for (number, read) in scan.reads.iter().enumerate() {
                let [plane, down, across] = read.offset.unwrap_or([i32::MIN + number as i32, 0, 1]);
                let own = 0..rows as i32;
                let others = own
                    .clone()
                    .map(|row| row + down)
                    .filter(|row| across != 0 || !own.contains(row));
                loads.extend(others.map(|row| (read.field, read.component, [plane, row, across])));
            }
            loads.sort_unstable();
            loads.dedup();
            accesses.extend(
                loads.iter().filter_map(|load| Some((bytes(kernels.fields[load.0].before?), 1.0))),
            );
        }
        accesses
            .into_iter()
            .fold([0.0; 2], |[all, count], (bytes, times)| [all + bytes * times, count + times])
    }

    /// Those for a point, without the accesses of shared memory.
    fn instructions(&self) -> f64 {
        let chain = self.chain;
        let fills = chain.links.iter().map(|link| match link {
            Link::Fill(fill) => {
                (chain.values[fill.to].width.size / 4 + 1 + 4 * usize::from(fill.mirrors)) as f64
            }
            Link::Pass(_) => 0.0,
        });
        let ports = chain
            .loads
            .iter()
            .chain(&chain.stores)
            .map(|port| chain.values[port.value].width.components);
        let passes = self.passes().map(|(kernels, scan)| instructions(kernels, scan, chain));
        passes.chain(fills).sum::<f64>() + 3.0 * ports.sum::<usize>() as f64
    }

    fn registers(&self, rows: u32) -> u32 {
        let words = |value| bytes_on_chip(self.chain, value) / 4;
        let windows = self.keep.parts.iter().map(|(part, kept)| kept.oldest as u32 * words(part.0));
        let working = self.passes().map(|(kernels, scan)| {
            let values = scan.reads.iter().filter_map(|read| kernels.fields[read.field].before);
            let results = kernels.fields.iter().filter_map(|field| field.after);
            let results =
                results.map(|value| self.chain.values[value].width.size.div_ceil(4) as u32);
            values.map(words).sum::<u32>().min(64) + (rows + 1) * results.sum::<u32>()
        });
        let ports = self.chain.loads.iter().chain(&self.chain.stores).map(|port| words(port.value));
        // Each row has its places, its tests for walls, and neighbours that are loaded early.
        let each_row = 3 + 2 * ports.clone().max().unwrap_or(1) + windows.sum::<u32>();
        let further_ports = ports.skip(2).map(|words| 4 + 2 * words).sum::<u32>();
        14 + rows * each_row + further_ports + working.max().unwrap_or(0)
    }

    fn tile(&self, extents: [u32; 2], rows: u32) -> Tile {
        let (rim, reach) = (self.keep.front.rim(), Keep::reach(self.chain));
        let rings = self
            .keep
            .parts
            .iter()
            .map(|(part, kept)| kept.slots() as u32 * bytes_on_chip(self.chain, part.0));
        let down = if extents[0] > 1 { extents[1] } else { 0 };
        let is_short = self.instructions() * f64::from(2 * rows) <= MOST_CODE;
        let unroll = if is_short { 2 } else { 1 };
        Tile {
            extents,
            rows,
            ahead: self.ahead,
            unroll,
            rims: [1, 2].map(|axis| rim.along(axis) as u32),
            padding: (reach * (down + 1)).next_multiple_of(32),
            run_up: self.keep.front.run_up() as u32,
            depth: rings.sum(),
        }
    }

    /// The blocks that a processor holds, and the cycles for a point. None if it does not fit.
    fn time(&self, tile: Tile, shared: [f64; 2]) -> Option<(u32, f64)> {
        let (chain, threads) = (self.chain, tile.threads());
        (tile.shared_bytes() <= chain.shared_bytes && !tile.yields().contains(&0)).then_some(())?;
        let registers = self.registers(tile.rows).next_multiple_of(8);
        let by_memory = (chain.shared_bytes + RESERVED) / (tile.shared_bytes() + RESERVED);
        let blocks = (REGISTERS / threads / registers).min(by_memory).min(2048 / threads);
        (blocks > 0 && registers <= 256).then_some(())?;

        let resident = blocks * PROCESSORS;
        let counts = tile.counts(self.extents, resident);
        let tiles = counts.map(f64::from).into_iter().product::<f64>();
        let steps = f64::from(self.extents[0].div_ceil(counts[0]) + tile.run_up);
        let points = self.extents.map(f64::from).into_iter().product::<f64>();
        // Those of one thread, for a point of the box.
        let turns =
            (tiles / f64::from(resident)).ceil() * f64::from(resident * threads) * steps / points;
        let rows = f64::from(tile.rows);

        let [loads, stores] = [&chain.loads, &chain.stores].map(|ports| chain.bytes_of(ports));
        // Most of a rim is found in the second cache.
        let memory = (loads * (0.8 + 0.2 * turns * rows) + stores) / MEMORY_BYTES;
        let issue = turns * (rows * self.instructions() + shared[1] + 16.0) / ISSUED;
        let costs = [memory, turns * shared[0] / SHARED_BYTES, issue];
        let greatest = costs.into_iter().fold(0.0, f64::max);
        let time = greatest + EXPOSED * (costs.iter().sum::<f64>() - greatest);
        // Too few points in flight cannot cover the way to memory.
        let in_flight = f64::from(blocks * threads) * rows * loads * f64::from(self.ahead);
        let starved = (16384.0 / in_flight.max(1.0)).clamp(1.0, 4.0)
            * (512.0 / f64::from(blocks * threads)).max(1.0);
        Some((blocks, time * starved.sqrt()))
    }

    /// The best tile, with its blocks and its time.
    fn best(&self) -> Option<(Tile, u32, f64)> {
        let is_flat = self.chain.ends[1].is_none();
        let all_rows: &[u32] = if is_flat { &[1] } else { &[1, 2, 3, 4, 6, 8] };
        let tiles = all_rows.iter().flat_map(|&rows| {
            let shared = self.shared(rows);
            let shapes = [128, 256, 384, 512, 768, 1024].into_iter().flat_map(move |threads| {
                let widths = if is_flat { vec![threads] } else { vec![32, 64, 128] };
                widths.into_iter().map(move |width| [threads / width * rows, width])
            });
            shapes.filter_map(move |extents| {
                let tile = self.tile(extents, rows);
                self.time(tile, shared).map(|(blocks, time)| (tile, blocks, time))
            })
        });
        tiles.min_by(|a, b| a.2.total_cmp(&b.2))
    }
}

/// The best tile for a chain on a box, with the blocks that a processor is to hold. None if none fits.
pub(in crate::backend::device::ptx) fn choose(chain: &Chain, extents: [u32; 3]) -> Option<Choice> {
    type Known = FxHashMap<(Chain, [u32; 3]), Option<Choice>>;
    // The search takes longer than a pass, and trips with new constants are planned again and again.
    thread_local!(static KNOWN: RefCell<Known> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        if known.len() == MOST_KNOWN {
            known.clear();
        }
        *known.entry((chain.clone(), extents)).or_insert_with(|| {
            let model = Model::new(chain, extents)?;
            let (tile, blocks, chained) = model.best()?;
            let forecast = Forecast { chained, apart: model.apart(), tile: tile.yields() };
            Some(Choice { tile, blocks, forecast })
        })
    })
}

#[derive(Clone, Copy)]
pub(in crate::backend::device::ptx) struct Choice {
    pub tile: Tile,
    pub blocks: u32,
    forecast: Forecast,
}

pub(crate) fn forecast(chain: &Chain, extents: [u32; 3]) -> Option<Forecast> {
    choose(chain, extents).map(|choice| choice.forecast)
}
