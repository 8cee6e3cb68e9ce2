//! A layout whose points stand in another order in files.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;

use super::{Post, sort};
use crate::api::field::Layout;
use crate::backend::comm::Call;
use crate::error::Result;

/// A permutation of fewer than 2³² points on one axis. Both orders have the same cuts.
pub(crate) struct Renumbering {
    /// Without the renumbering.
    layout: Layout,
    /// For each of this rank's points, its place in files.
    origins: Rc<[u32]>,
    /// For each of this rank's places in files, its point.
    numbers: Rc<[u32]>,
    /// Each point stands for this many consecutive values.
    parts: usize,
}

impl Renumbering {
    /// The layout whose points are those of `in_file`, in the order of this rank's `keys` and all
    /// others. All ranks call it together.
    #[track_caller]
    pub fn by_keys(call: Call, in_file: &Layout, keys: &[u64]) -> Result<Layout> {
        let mut origins = Vec::with_capacity(keys.len());
        sort(&mut in_file.holding(keys)?)?.for_each(|_, from| origins.push(from[0] as u32))?;
        let mut this = Self {
            layout: in_file.clone(),
            origins: origins.into(),
            numbers: Rc::default(),
            parts: 1,
        };
        this.numbers =
            this.to_file(call, &Vec::from_iter(this.own().map(|point| point as u32)))?.into();
        Ok(Layout { file_order: Some(Rc::new(this)), ..in_file.clone() })
    }

    /// That of a layout with `length` points for each of these.
    pub fn for_parts(&self, length: u64) -> Self {
        let (layout, origins, numbers) =
            (self.layout.clone(), self.origins.clone(), self.numbers.clone());
        Self { layout, origins, numbers, parts: self.parts * length as usize }
    }

    fn own(&self) -> Range<u64> {
        self.layout.own_rows()
    }

    /// This rank's values in the order of files, from those of its points. All ranks call it together.
    pub fn to_file<T: Pod>(&self, call: Call, values: &[T]) -> Result<Vec<T>> {
        self.moved(call, values, &self.origins)
    }

    /// The reverse.
    pub fn to_points<T: Pod>(&self, call: Call, values: &[T]) -> Result<Vec<T>> {
        self.moved(call, values, &self.numbers)
    }

    fn moved<T: Pod>(&self, call: Call, values: &[T], places: &[u32]) -> Result<Vec<T>> {
        let (own, size) = (self.own(), self.parts * size_of::<T>());
        let (mut post, words) = (Post::new(self.layout.runtime.machine()), size.div_ceil(8));
        let mut moved = vec![T::zeroed(); values.len()];
        let bytes = bytemuck::cast_slice_mut::<T, u8>(&mut moved);
        let mut put = |place: u64, value: &[u8]| {
            bytes[(place - own.start) as usize * size..][..size].copy_from_slice(&value[..size]);
        };
        let values = bytemuck::cast_slice(values).chunks(size.max(1));
        for (value, place) in values.zip(places.iter().map(|&place| u64::from(place))) {
            if own.contains(&place) {
                put(place, value);
            } else {
                let pile = post.for_shard(self.layout.partition.shard_at(place));
                pile.push(place);
                let start = pile.len();
                pile.resize(start + words, 0);
                bytemuck::cast_slice_mut(&mut pile[start..])[..size].copy_from_slice(value);
            }
        }
        for record in post.deliver(call)?.chunks(1 + words) {
            put(record[0], bytemuck::cast_slice(&record[1..]));
        }
        Ok(moved)
    }

    /// Replaces places in files by their points. All ranks call it together.
    pub fn renumber<'a>(
        &self,
        call: Call,
        places: impl Iterator<Item = &'a mut u32>,
    ) -> Result<()> {
        let (machine, own) = (self.layout.runtime.machine(), self.own());
        let number = |place: u32| self.numbers[(u64::from(place) - own.start) as usize];
        let mut questions = Post::new(machine);
        let mut waiting = Vec::from_iter((0..machine.comm.size()).map(|_| Vec::new()));
        for place in places {
            if own.contains(&u64::from(*place)) {
                *place = number(*place);
            } else {
                let owner = machine.shards[self.layout.partition.shard_at((*place).into())].rank;
                questions
                    .for_rank(owner)
                    .push((machine.comm.rank() as u64) << 32 | u64::from(*place));
                waiting[owner].push(place);
            }
        }
        let mut answers = Post::new(machine);
        for question in questions.deliver(call)? {
            answers.for_rank((question >> 32) as usize).push(number(question as u32).into());
        }
        let answers = waiting.into_iter().flatten().zip(answers.deliver(call)?);
        answers.for_each(|(place, point)| *place = point as u32);
        Ok(())
    }
}
