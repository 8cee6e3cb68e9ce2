//! Where reductions are merged: those of a launch's blocks, and those of the shards. Warp n takes
//! the nth of them.

use kernweave_device::abi::fold::{Bins, WARPS};
use kernweave_device::abi::{Accumulator, Codec};

use super::Target;
use super::entry::Entry;
use super::pass::Total;
use super::text::{Word, emit};
use crate::backend::device::{Code, Gate};
use crate::error::Result;
use crate::gpu_kernels::fold::{Finish, FoldWarp, FoldWarpByShuffles, Meet, MeetByShuffles};
use crate::gpu_kernels::total::{Gather, MAX_REDUCTIONS, Publish};

const OF_WARPS: usize = WARPS as usize * size_of::<Accumulator>();
const _: () = assert!(MAX_REDUCTIONS <= WARPS as usize);

impl Entry<'_> {
    /// Leaves the first thread of the last block, and returns each reduction's rounded value,
    /// unless the routine publishes them.
    pub fn meet(&mut self, totals: &[Total]) -> Result<Vec<Word>> {
        let (fold_warp, meet) = match self.target {
            Target::Volta => (Code::of(FoldWarpByShuffles), Code::of(MeetByShuffles)),
            Target::Hopper => (Code::of(FoldWarp), Code::of(Meet)),
        };
        let count = totals.len();
        emit!(self.text, ".shared .align 16 .b8 kw_warps[{}];", count * OF_WARPS);
        let of_warps = self.text.wide("cvta.shared.u64", &["kw_warps"]);
        for (i, total) in totals.iter().enumerate() {
            let place = self.text.wide("add.u64", &[&of_warps, &(i * OF_WARPS).to_string()]);
            self.fold_step(fold_warp, total, &[&place], 0)?;
            // In a block of half the size, each warp also stands in for one that has no terms.
            if self.variant.threads < 32 * WARPS {
                let place = self.text.wide("add.u64", &[&place, &(OF_WARPS / 2).to_string()]);
                let empty = self.total(total.var, total.codec);
                self.fold_step(fold_warp, &empty, &[&place], 0)?;
            }
        }

        let text = &mut self.text;
        text.line("barrier.sync 0;");
        let [lane, block, blocks] =
            ["%laneid", "%ctaid.x", "%nctaid.x"].map(|name| text.narrow("mov.u32", &[name]));
        let last = text.narrow("sub.u32", &[&blocks, "1"]);
        let codecs = Vec::from_iter(totals.iter().map(|total| total.codec));
        self.by_warps(&codecs, |entry, warp, codec, done| {
            let targets = entry.routine.shares.map(|var| entry.words(var));
            let text = &mut entry.text;
            let bins = text.wide("add.u64", &[&entry.control, &Gate::BINS.to_string()]);
            let bins = text.nth(warp, size_of::<Bins>(), &bins);
            let of_warps = text.nth(warp, OF_WARPS, &of_warps);
            let sum = text.paste(meet, &[&of_warps, codec, &bins], 4)?;
            text.jump_if(&block, "ne", &last, "$kw_end");
            text.jump_if(&lane, "ne", "0", done);
            let mut inputs = Vec::from_iter(sum.iter().map(String::as_str).chain([codec]));
            let Some(targets) = targets else {
                return Ok(text.paste(Code::of(Finish), &inputs, 1)?.pop());
            };
            let offset = text.nth(warp, size_of::<Accumulator>(), "0");
            inputs.extend([&offset].into_iter().chain(&targets).map(String::as_str));
            text.paste(Code::of(Publish), &inputs, 0).map(|_| None)
        })
    }

    /// In a tail of its own, leaves the first thread, and returns the reductions over all shards.
    pub fn gather(&mut self) -> Result<Vec<Word>> {
        let Some(shares) = self.routine.shares else { return Ok(Vec::new()) };
        let shares = self.words(shares);
        let codecs = Vec::from_iter(self.routine.reductions().map(|(_, codec)| codec));
        self.by_warps(&codecs, |entry, warp, codec, done| {
            let lane = entry.text.narrow("mov.u32", &["%laneid"]);
            entry.text.jump_if(&lane, "ne", "0", done);
            let first = entry.text.nth(warp, size_of::<Accumulator>(), &shares[0]);
            Ok(entry.text.paste(Code::of(Gather), &[&first, &shares[1], codec], 1)?.pop())
        })
    }

    /// Has warp n do `work` for the nth codec, and the first thread go on with their results. The
    /// work is given the warp's number, the codec's word, and a label for lanes that have no result.
    fn by_warps(
        &mut self,
        codecs: &[Codec],
        mut work: impl FnMut(&mut Self, &str, &str, &str) -> Result<Option<Word>>,
    ) -> Result<Vec<Word>> {
        let count = codecs.len();
        let text = &mut self.text;
        emit!(text, ".shared .align 16 .b8 kw_rounded[{}];", 8 * count);
        let thread = text.narrow("mov.u32", &["%tid.x"]);
        let warp = text.narrow("shr.u32", &[&thread, "5"]);
        text.jump_if(&warp, "ge", &count.to_string(), "$kw_end");
        let results = text.wide("cvta.shared.u64", &["kw_rounded"]);
        let result = text.nth(&warp, 8, &results);
        let done = text.label();
        for (n, codec) in codecs.iter().enumerate() {
            if codecs[..n].contains(codec) {
                continue;
            }
            let warps = codecs.iter().rev().fold(0, |warps, of| 2 * warps + u32::from(of == codec));
            let other = self.text.label();
            let is_mine = self.text.narrow("bfe.u32", &[&warps.to_string(), &warp, "1"]);
            self.text.jump_if(&is_mine, "eq", "0", &other);
            if let Some(value) = work(self, &warp, &codec.word().to_string(), &done)? {
                emit!(self.text, "st.u64 [{result}], {value};");
            }
            emit!(self.text, "bra {done};\n{other}:");
        }
        let text = &mut self.text;
        emit!(text, "{done}:");
        if count > 1 && !self.routine.tail.is_empty() {
            emit!(text, "barrier.sync 1, {};", 32 * count);
        }
        text.jump_if(&thread, "ne", "0", "$kw_end");
        let load = |n| text.wide("ld.shared.u64", &[&format!("[kw_rounded+{}]", 8 * n)]);
        Ok((0..count).map(load).collect())
    }
}
