//! A launch as the driver takes it: a function, its blocks and threads, and its argument.

use std::rc::Rc;

use kernweave_device::abi::fold::MOST_BLOCKS;

use super::card::{Card, Function};
use crate::backend::device::ptx::{Variant, Walk};
use crate::backend::device::{Launch, Shape};
use crate::error::Result;

pub(super) struct Compiled {
    pub function: Rc<Function>,
    /// Blocks, threads and bytes of shared memory, unless it has no threads.
    pub shape: Option<[u32; 7]>,
    pub forwards: Vec<u64>,
    /// A long pass that starts where the one before it ended finds those points in the cache. A
    /// stencil loses more by running backwards than it gains.
    pub backwards: Option<Vec<u64>>,
}

impl Compiled {
    /// That of a launch, which is made now if this is its first time.
    pub fn of<'a>(launch: &'a Launch, card: &Card) -> Result<&'a Self> {
        let compiled = match launch.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let new = Self::new(launch, card)?;
                launch.compiled.get_or_init(|| Box::new(new))
            }
        };
        Ok(compiled.downcast_ref().expect("a launch stays with one device"))
    }

    fn new(launch: &Launch, card: &Card) -> Result<Self> {
        let variant = Variant::of(launch);
        let (walk, function) = card.function(launch, &variant)?;
        let threads = function.usage.threads;
        let extents = if let Shape::Points(extents) = launch.shape { extents } else { [0; 3] };
        if let Walk::Chain(tile) = walk {
            let shared_bytes = tile.shared_bytes();
            let counts = tile.counts(extents, card.resident(&function, shared_bytes)?);
            let sizes = [0, 1, 2].map(|axis| extents[axis].div_ceil(counts[axis]));
            let tiling = [&extents[..], &sizes, &counts, &[0]].concat();
            let tiling: [u64; 5] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&tiling));
            let shape = Some([counts.iter().product(), 1, 1, threads, 1, 1, shared_bytes]);
            return Ok(Self {
                function,
                shape,
                forwards: argument(launch, tiling),
                backwards: None,
            });
        }
        let tiling = walk.tiling(extents, threads);
        let reductions = launch.routine.reductions().count() as u32;
        let blocks = |count: u32| Some([count, 1, 1, threads, 1, 1, variant.shared_bytes]);
        let shape = match walk {
            Walk::Alone => Some([1, 1, 1, (32 * reductions).max(1), 1, 1, 0]),
            Walk::Threads => raw_shape(card, &function, launch.shape)?,
            // The blocks meet at the end, which is paid for by the block.
            _ if reductions > 0 || !launch.routine.tail.is_empty() => {
                blocks(tiling.tiles().clamp(1, function.resident.min(MOST_BLOCKS)))
            }
            _ => blocks(tiling.tiles().max(1)),
        };
        let words = |backwards| argument(launch, bytemuck::cast(tiling.numbers(backwards)));
        let is_long = matches!(walk, Walk::Flat(_)) && tiling.tiles() > function.resident;
        Ok(Self {
            function,
            shape,
            forwards: words(false),
            backwards: is_long.then(|| words(true)),
        })
    }
}

fn argument(launch: &Launch, tiling: [u64; 5]) -> Vec<u64> {
    [&[launch.gate.control, launch.gate.report], &tiling[..], &launch.words].concat()
}

/// The dimensions of a raw launch, unless it has no threads.
pub(super) fn raw_shape(
    card: &Card,
    function: &Function,
    shape: Shape,
) -> Result<Option<[u32; 7]>> {
    let Shape::Threads { blocks: [bx, by, bz], threads: [tx, ty, tz], shared_bytes } = shape else {
        unreachable!("a raw launch has threads");
    };
    card.allow(function, shared_bytes)?;
    let shape = [bx, by, bz, tx, ty, tz, shared_bytes];
    Ok((!shape[..6].contains(&0)).then_some(shape))
}
