//! Where each link of a chain works in a step of the sweep, and on how wide a rim.

use std::array::from_fn;

use super::Chain;

/// The points around a tile: for each axis, those below and those above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rim(pub [[i32; 2]; 3]);

impl Rim {
    pub fn max(self, other: Self) -> Self {
        Self(from_fn(|axis| from_fn(|side| self.0[axis][side].max(other.0[axis][side]))))
    }

    fn plus(self, other: Self) -> Self {
        Self(from_fn(|axis| from_fn(|side| self.0[axis][side] + other.0[axis][side])))
    }

    /// On both sides together.
    pub fn along(self, axis: usize) -> i32 {
        self.0[axis][0] + self.0[axis][1]
    }
}

/// What a link needs of a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub value: usize,
    /// Around the link's own points.
    pub rim: Rim,
    /// How many planes behind the link's own it reads, and how many the value must be ahead.
    pub planes: [i32; 2],
}

/// Where something is made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Station {
    /// How many planes ahead of the last link.
    pub lead: i32,
    pub rim: Rim,
}

/// All is made as late as it can be, so that little has to be kept.
pub(crate) struct Front {
    pub links: Vec<Station>,
    pub values: Vec<Station>,
}

impl Front {
    /// `needs` has a list for each link.
    pub fn new(chain: &Chain, needs: &[Vec<Need>]) -> Self {
        let mut links = vec![Station::default(); chain.links.len()];
        let mut values = vec![Station::default(); chain.values.len()];
        for ((link, own), needs) in chain.links.iter().zip(&mut links).zip(needs).rev() {
            let results = link.results();
            results.iter().for_each(|&value| own.cover(values[value]));
            results.iter().for_each(|&value| values[value] = *own);
            for need in needs {
                let lead = own.lead + need.planes[1];
                values[need.value].cover(Station { lead, rim: own.rim.plus(need.rim) });
            }
        }
        Self { links, values }
    }

    /// The widest of all.
    pub fn rim(&self) -> Rim {
        self.values.iter().fold(Rim::default(), |rim, value| rim.max(value.rim))
    }

    /// The steps that a sweep takes before its last link reaches the tile.
    pub fn run_up(&self) -> i32 {
        self.values.iter().map(|value| value.lead + value.rim.0[0][0]).max().unwrap_or(0)
    }
}

impl Station {
    fn cover(&mut self, other: Self) {
        *self = Self { lead: self.lead.max(other.lead), rim: self.rim.max(other.rim) };
    }
}
