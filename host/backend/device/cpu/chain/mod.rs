//! Runs a chain tile by tile, with a ring of planes for each value that stays in a core's cache.

mod link;
mod rings;
mod sweep;
mod traffic;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use kernweave_device::abi::Role;
use rayon::ThreadPool;

use super::recipe::{Recipe, with_scratch};
use super::{catch_panic, memory};
use crate::backend::device::Launch;
use crate::backend::device::chain::{Chain, Forecast, Kernels, Link, Region};
use crate::error::Result;
use link::Tied;
use rings::Rings;
use sweep::Sweep;

/// The bytes of all rings: about a core's second cache, and more for kernels that compute for so long
/// that only the rims matter.
const BUDGETS: [usize; 2] = [1400 << 10, 16 << 20];
/// What one core moves in a nanosecond, from memory and from its cache.
const MEMORY_BYTES: f64 = 14.0;
const CACHE_BYTES: f64 = 140.0;
/// The nanoseconds that a kernel is thought to take for a point, besides its reads.
const CALL: f64 = 0.05;
/// Those for starting a pass on a row, and a link with its walls on a plane.
const ROW: f64 = 40.0;
const PLANE: f64 = 160.0;
/// Those for filling a row's halo from its mirror image, which a pass apart does in memory.
const MIRROR: f64 = 120.0;
/// A chain that takes this many times as long as its passes would for their memory may be bound by
/// something else.
const SLOW: f64 = 2.5;

/// Nanoseconds for a point of the grid.
fn time_in_cache(kernels: &Kernels, chain: &Chain) -> f64 {
    let calls = &kernels.routine.calls;
    let kinds = calls
        .iter()
        .flat_map(|call| call.code)
        .flat_map(|code| code.args.iter().chain(code.outputs));
    let bytes = kinds.map(|kind| match kind.role {
        Role::Near { dims, radius } => {
            f64::from(kind.size) * (1.0 + 2.0 * f64::from(dims) * f64::from(radius))
        }
        Role::Read | Role::Write | Role::Update => kind.size.into(),
        _ => 0.0,
    });
    kernels.share(chain) * (CALL * calls.len() as f64 + bytes.sum::<f64>() / CACHE_BYTES)
}

fn time_apart(chain: &Chain, row: u32) -> f64 {
    let time = |pass: &Kernels| {
        let starts = pass.share(chain) * ROW / f64::from(row);
        (pass.bytes(chain) / MEMORY_BYTES).max(time_in_cache(pass, chain)) + starts
    };
    chain.passes().map(time).sum::<f64>() + mirrors(chain) * MIRROR / f64::from(row)
}

fn mirrors(chain: &Chain) -> f64 {
    chain.links.iter().filter(|link| matches!(link, Link::Fill(fill) if fill.mirrors)).count()
        as f64
}

pub(in crate::backend::device) fn forecast(chain: &Chain, extents: [u32; 3]) -> Forecast {
    let rings = Rings::new(chain, extents, BUDGETS[0]);
    let [loads, stores] = [&chain.loads, &chain.stores].map(|ports| chain.bytes_of(ports));
    let tile = rings.tile.map(|extent| extent as u32);
    let starts = (ROW + PLANE / f64::from(tile[0])) / f64::from(tile[1]);
    let time = |pass: &Kernels| time_in_cache(pass, chain) + pass.share(chain) * starts;
    let mirroring = mirrors(chain) * PLANE / (f64::from(tile[0]) * f64::from(tile[1]));
    let computing = chain.passes().map(time).sum::<f64>() + mirroring;
    // The first link has the whole rim, and the last none. Little of the wait for memory is hidden.
    let chained =
        computing * (1.0 + rings.waste) / 2.0 + (loads * rings.waste + stores) / MEMORY_BYTES;
    Forecast { chained, apart: time_apart(chain, extents[2]), tile }
}

/// Runs a launch of a chain, whose words must be valid for a box with these extents.
pub(super) unsafe fn run(
    pool: &ThreadPool,
    chain: &Chain,
    launch: &Launch,
    extents: [u32; 3],
) -> Result<()> {
    // Nothing tells beforehand how long a kernel computes. The tiles' size changes no result.
    let first_guess = || Cell::new([0.0, SLOW * time_apart(chain, extents[2])]);
    let times = launch.compiled.get_or_init(|| Box::new(first_guess()));
    let times: &Cell<[f64; 2]> = times.downcast_ref().expect("a launch stays with one device");
    let [tight, roomy] = times.get();
    let is_roomy = roomy < tight;
    let rings = Rings::new(chain, extents, BUDGETS[usize::from(is_roomy)]);
    let offsets = launch.routine.offsets();
    let given = Vec::from_iter(offsets.windows(2).map(|ends| &launch.words[ends[0]..ends[1]]));
    let origin = [0, 1, 2].map(|axis| given[axis][0] as i32);
    let tied = Tied::all(chain, &rings, &given);
    let recipes = Vec::from_iter(tied.iter().map(|tied| tied.recipe(&rings)));
    let scratch = rings.bytes + recipes.iter().map(Recipe::scratch_bytes).sum::<usize>();

    let tiles = tiles(&rings, origin, extents, pool.current_num_threads());
    let threads = pool.current_num_threads().min(tiles.len());
    let next = AtomicUsize::new(0);
    let failure = Mutex::new(Ok(()));
    let work = || {
        let outcome = catch_panic(|| {
            // SAFETY: the caller's promise. The tiles store different points, and load none of those.
            with_scratch(scratch, |memory| unsafe {
                let mut sweep = Sweep::new(chain, &rings, &given, &tied, &recipes, memory);
                while let Some(&tile) = tiles.get(next.fetch_add(1, Ordering::Relaxed)) {
                    sweep.run(tile);
                }
            })
        });
        memory::fence();
        if outcome.is_err() {
            *failure.lock().expect("assigning does not panic") = outcome;
        }
    };
    let start = Instant::now();
    pool.in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| work()));
        work();
    });
    let points = extents.map(f64::from).into_iter().product::<f64>();
    let each = start.elapsed().as_secs_f64() * 1e9 * threads as f64 / points;
    // The tight rings get another try now and then, since a first run also pays for new pages.
    times.set(if is_roomy { [0.95 * tight, each] } else { [each, roomy] });
    failure.into_inner().expect("assigning does not panic")
}

/// The tiles of a box. They are cut along the first axis too, until the threads have even shares.
fn tiles(rings: &Rings, origin: [i32; 3], extents: [u32; 3], threads: usize) -> Vec<Region> {
    let [planes, rows, row] = extents.map(|extent| extent as usize);
    let across = rows.div_ceil(rings.tile[0]) * row.div_ceil(rings.tile[1]);
    let time = |cuts: &usize| {
        (across * cuts).div_ceil(threads)
            * (planes.div_ceil(*cuts) + rings.front.run_up() as usize / 2)
    };
    let cuts = (1..=threads.min(planes)).min_by_key(time).unwrap_or(1);
    let sizes = [planes.div_ceil(cuts), rings.tile[0], rings.tile[1]];
    let along = |axis: usize| {
        let end = origin[axis] + extents[axis] as i32;
        let firsts = (origin[axis]..end).step_by(sizes[axis]);
        firsts.map(move |first| [first, end.min(first + sizes[axis] as i32)])
    };
    along(0).flat_map(|z| along(1).flat_map(move |y| along(2).map(move |x| [z, y, x]))).collect()
}
