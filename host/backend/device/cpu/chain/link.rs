//! The routines of a chain's passes and boundaries, with words that point into the rings.

use super::rings::Rings;
use crate::backend::device::chain::{Chain, Kernels, Link, Tie};
use crate::backend::device::cpu::recipe::Recipe;
use crate::backend::device::{Routine, Var};

/// The points of a row that fused kernels take in turn.
const CHUNK: usize = 256;

/// All addresses and positions among its words are 0. A sweep adds those of its row.
pub(super) struct Tied<'a> {
    pub kernels: &'a Kernels,
    /// For each of their fields, the value at its point.
    pub values: Vec<Option<usize>>,
    /// Whether it matters to them where a periodic axis ends.
    pub knows_position: bool,
    routine: Routine,
    words: Vec<u64>,
}

impl<'a> Tied<'a> {
    /// One for each pass and wall, in their order. `given` has the words of the chain's variables.
    pub fn all(chain: &'a Chain, rings: &Rings, given: &[&[u64]]) -> Vec<Self> {
        let all = chain.links.iter().flat_map(|link| match link {
            Link::Pass(kernels) => vec![(kernels, None)],
            Link::Fill(fill) => {
                fill.walls.iter().map(|wall| (&wall.kernels, Some(fill.to))).collect()
            }
        });
        all.map(|(kernels, filled)| Self::new(chain, kernels, filled, rings, given)).collect()
    }

    fn new(
        chain: &Chain,
        kernels: &'a Kernels,
        filled: Option<usize>,
        rings: &Rings,
        given: &[&[u64]],
    ) -> Self {
        let mut values =
            Vec::from_iter(kernels.fields.iter().map(|field| field.after.or(field.before)));
        if filled.is_some() {
            values[0] = filled;
        }
        let mut routine = kernels.routine.clone();
        for var in &mut routine.vars {
            if let Var::Field(point) = *var
                && values[kernels.component_at(point)[0]].is_none()
            {
                *var = Var::Temp(point.width);
            }
        }
        let ring = |value: Option<usize>| value.map(|value| rings.of(value));
        let [plane, row] = rings.strides.map(|stride| stride as u64);
        let mut words = Vec::new();
        for tie in &kernels.ties {
            match *tie {
                Tie::Nothing => {}
                Tie::Given(var) => words.extend(given[var]),
                Tie::Position(axis) => {
                    words.extend([3, 0, 1, 2].map(|along| u64::from(along == axis)))
                }
                Tie::Place { field, .. } => {
                    let unit = ring(values[field]).map_or(0, |ring| ring.unit as u64);
                    words.extend([0, plane * unit, row * unit]);
                }
                Tie::Stride { axis, .. } => words.push([plane, row][axis]),
                Tie::Gap { field } => {
                    words.push(ring(values[field]).map_or(0, |ring| ring.gap as u64))
                }
                Tie::Planes { field } => {
                    words.extend(ring(values[field]).map(|ring| ring.planes as u64))
                }
                Tie::Plane { .. } | Tie::Origin { .. } => words.extend([0; 4]),
                Tie::Strides { field } => {
                    let ring = ring(kernels.fields[field].before).expect("an `Inside` has a value");
                    words.extend([plane, row, 1].map(|stride| stride * ring.unit as u64));
                    words.push(ring.gap as u64);
                }
            }
        }
        let has_position = kernels.ties.iter().any(|tie| matches!(tie, Tie::Position(_)));
        Self {
            kernels,
            values,
            knows_position: has_position || !kernels.cover(chain),
            routine,
            words,
        }
    }

    pub fn recipe(&self, rings: &Rings) -> Recipe<'_> {
        let chunk = if self.routine.calls.len() > 1 { CHUNK } else { usize::MAX };
        Recipe::new(&self.routine, &self.words, [1, 1, rings.strides[1]], chunk, false)
    }
}
