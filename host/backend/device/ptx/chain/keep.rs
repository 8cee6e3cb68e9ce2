//! What a block keeps of each value, and for how many steps.
//!
//! A thread holds the last planes of its own points in registers. What other threads read passes through
//! a ring of planes in shared memory, and gets there one step after it is made.

use std::collections::BTreeMap;

use super::reads::{Read, Scan};
use crate::backend::device::chain::{Chain, Fill, Front, Kernels, Link, Need, Rim};

/// A value and one of its components.
pub(super) type Part = (usize, usize);

/// An age counts the steps since a plane was made.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    /// The oldest in registers.
    pub oldest: i32,
    /// The youngest and the oldest that are read from shared memory.
    pub shared: Option<[i32; 2]>,
}

impl Kept {
    /// One more than are read, so that a step needs only one barrier.
    pub fn slots(self) -> usize {
        self.shared.map_or(0, |[youngest, oldest]| (oldest - youngest + 2) as usize)
    }
}

/// A read of a link, for the planes from the first to the last.
struct Use {
    part: Part,
    planes: [i32; 2],
    rim: Rim,
    is_shared: bool,
}

pub(super) struct Keep {
    pub front: Front,
    /// For each link, that of its pass or those of its walls.
    pub scans: Vec<Vec<Scan>>,
    pub parts: BTreeMap<Part, Kept>,
}

impl Keep {
    /// Loads are issued `ahead` steps before their first use. None if a GPU cannot run the chain.
    pub fn new(chain: &Chain, ahead: i32) -> Option<Self> {
        let scans = chain.links.iter().map(|link| match link {
            Link::Pass(kernels) => Some(vec![Scan::of(kernels)?]),
            Link::Fill(fill) => fill.walls.iter().map(|wall| Scan::of(&wall.kernels)).collect(),
        });
        let scans: Vec<Vec<Scan>> = scans.collect::<Option<_>>()?;
        let uses = chain.links.iter().zip(&scans).map(|(link, scans)| match link {
            Link::Pass(kernels) => uses_of_pass(chain, kernels, &scans[0]),
            Link::Fill(fill) => uses_of_fill(chain, fill, scans),
        });
        let uses = Vec::from_iter(uses);
        let need = |&Use { part: (value, _), planes: [first, last], rim, is_shared }: &Use| Need {
            value,
            rim,
            planes: [-first, last + i32::from(is_shared)],
        };
        let needs = Vec::from_iter(uses.iter().map(|uses| uses.iter().map(need).collect()));
        let mut front = Front::new(chain, &needs);
        chain.loads.iter().for_each(|port| front.values[port.value].lead += ahead);

        let mut parts = BTreeMap::<Part, Kept>::new();
        for port in &chain.stores {
            parts.extend(components(chain, port.value).map(|part| (part, Kept::default())));
        }
        for (uses, station) in uses.iter().zip(&front.links) {
            for &Use { part, planes, is_shared, .. } in uses {
                let [oldest, youngest] =
                    planes.map(|plane| front.values[part.0].lead - station.lead - plane);
                let kept = parts.entry(part).or_default();
                if is_shared {
                    let [first, last] = kept.shared.unwrap_or([youngest, oldest]);
                    kept.shared = Some([first.min(youngest), last.max(oldest)]);
                } else {
                    kept.oldest = kept.oldest.max(oldest);
                }
            }
        }
        for kept in parts.values_mut() {
            kept.oldest = kept.oldest.max(kept.shared.map_or(0, |[youngest, _]| youngest - 1));
        }
        Some(Self { front, scans, parts })
    }

    /// How far from its own point any thread reads, along the last two axes.
    pub fn reach(chain: &Chain) -> u32 {
        let fields = chain.passes().flat_map(|pass| &pass.fields);
        fields.map(|field| field.radius as u32).max().unwrap_or(0)
    }
}

pub(super) fn components(chain: &Chain, value: usize) -> impl Iterator<Item = Part> + use<> {
    (0..chain.values[value].width.components).map(move |component| (value, component))
}

/// The bytes of a component in a register or in shared memory.
pub(super) fn bytes_on_chip(chain: &Chain, value: usize) -> u32 {
    chain.values[value].width.unit().size.max(4) as u32
}

fn own(part: Part) -> Use {
    Use { part, planes: [0; 2], rim: Rim::default(), is_shared: false }
}

fn uses_of_pass(chain: &Chain, kernels: &Kernels, scan: &Scan) -> Vec<Use> {
    let reads = scan.reads.iter().filter_map(|&Read { field, component, offset }| {
        let (value, radius) = (kernels.fields[field].before?, kernels.fields[field].radius);
        let read = offset
            .map_or(chain.rim(radius), |at| Rim(at.map(|steps| [(-steps).max(0), steps.max(0)])));
        Some(Use {
            part: (value, component),
            planes: offset.map_or([-read.0[0][0], read.0[0][1]], |at| [at[0]; 2]),
            rim: if radius > 0 { chain.rim_to_read(value, read) } else { read },
            is_shared: offset.is_none_or(|at| at[1..] != [0; 2]),
        })
    });
    let updated = kernels.fields.iter().filter_map(|field| field.after.and(field.before));
    reads.chain(updated.flat_map(|value| components(chain, value)).map(own)).collect()
}

fn uses_of_fill(chain: &Chain, fill: &Fill, scans: &[Scan]) -> Vec<Use> {
    let planes = chain.planes_of(fill);
    let far = |part| Use { planes: [-planes, planes], is_shared: true, ..own(part) };
    let insides = fill.walls.iter().zip(scans).flat_map(|(wall, scan)| {
        let reads = scan.reads.iter().filter(|read| read.offset.is_none());
        reads.filter_map(|read| Some((wall.kernels.fields[read.field].before?, read.component)))
    });
    let images = components(chain, fill.from).filter(|_| fill.mirrors);
    components(chain, fill.from).map(own).chain(images.chain(insides).map(far)).collect()
}
