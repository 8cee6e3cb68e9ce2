//! Entries that are sent to the ranks that own their rows, and summed there in an order of their own.

use rayon::prelude::*;

use super::triplets::LocalRows;
use crate::api::field::Layout;
use crate::api::maps::Post;
use crate::backend::comm::Call;
use crate::error::Result;

pub(super) struct Mail<'a> {
    layout: &'a Layout,
    post: Post<'a>,
}

impl<'a> Mail<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, post: Post::new(layout.runtime.machine()) }
    }

    #[inline]
    pub fn add(&mut self, row: u64, column: u64, value: f64) {
        // With the sign as the lowest bit, values ascend by magnitude.
        let key = value.to_bits().rotate_left(1);
        self.post.for_shard(self.layout.partition.shard_at(row)).extend([row, column, key]);
    }

    /// This rank's rows. All ranks call it together.
    pub fn summed(self, call: Call) -> Result<LocalRows> {
        let machine = self.layout.runtime.machine();
        let mut builder = LocalRows::builder(self.layout.own_rows());
        let mut words = self.post.deliver(call)?;
        let rows = machine.cpu.pool().install(move || {
            let entries = words.as_chunks_mut::<3>().0;
            entries.par_sort_unstable();
            for &[row, column, key] in &*entries {
                builder.push(row, column, f64::from_bits(key.rotate_right(1)));
            }
            drop(words);
            builder.finish()
        });
        machine.comm.agree(call, rows)
    }
}
