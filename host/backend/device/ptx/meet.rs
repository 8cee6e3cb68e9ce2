//! Where the blocks of a launch meet, to merge their reductions. Warp n takes the nth of them.

use kernweave_device::abi::fold::{Bins, WARPS};
use kernweave_device::abi::{Accumulator, Codec};

use super::Target;
use super::entry::{BINS, Entry};
use super::pass::Total;
use super::text::{Word, emit};
use crate::backend::device::{Code, MAX_REDUCTIONS, Width};
use crate::error::Result;
use crate::gpu_kernels::fold::{Finish, FoldWarp, FoldWarpByShuffles, Meet, MeetByShuffles};

const OF_WARPS: usize = WARPS as usize * size_of::<Accumulator>();
const _: () = assert!(MAX_REDUCTIONS <= WARPS as usize);

impl Entry<'_> {
    /// Leaves the first thread of the last block, and returns each reduction's rounded value.
    /// Without a tail, the accumulators go to the mailbox instead.
    pub fn meet(&mut self, totals: &[Total]) -> Result<Vec<Word>> {
        let (fold_warp, meet) = match self.target {
            Target::Volta => (Code::of(FoldWarpByShuffles), Code::of(MeetByShuffles)),
            Target::Hopper => (Code::of(FoldWarp), Code::of(Meet)),
        };
        let (count, mailbox, text) = (totals.len(), self.mailbox(), &mut self.text);
        emit!(
            text,
            ".shared .align 16 .b8 kw_warps[{}], kw_rounded[{}];",
            count * OF_WARPS,
            count * 8
        );
        let [of_warps, rounded] =
            ["kw_warps", "kw_rounded"].map(|it| text.wide("cvta.shared.u64", &[it]));
        for (i, total) in totals.iter().enumerate() {
            let place = self.text.wide("add.u64", &[&of_warps, &(i * OF_WARPS).to_string()]);
            self.fold_step(fold_warp, total, &[&place], 0)?;
        }

        let text = &mut self.text;
        text.line("barrier.sync 0;");
        let [thread, lane, block, blocks] =
            ["%tid.x", "%laneid", "%ctaid.x", "%nctaid.x"].map(|it| text.narrow("mov.u32", &[it]));
        let (warp, last) =
            (text.narrow("shr.u32", &[&thread, "5"]), text.narrow("sub.u32", &[&blocks, "1"]));
        text.jump_if(&warp, "ge", &count.to_string(), "$kw_end");
        let bins = text.wide("add.u64", &[&self.control, &BINS.to_string()]);
        let [of_warps, bins, mailbox, rounded] = [
            (of_warps, OF_WARPS),
            (bins, size_of::<Bins>()),
            (mailbox, size_of::<Accumulator>()),
            (rounded, 8),
        ]
        .map(|(first, size)| text.wide("mad.wide.u32", &[&warp, &size.to_string(), &first]));

        let (met, mut codecs) = (text.label(), Vec::<Codec>::new());
        for &Total { codec, .. } in totals {
            if codecs.contains(&codec) {
                continue;
            }
            codecs.push(codec);
            let warps =
                totals.iter().rev().fold(0, |warps, it| 2 * warps + u32::from(it.codec == codec));
            let (other, codec) = (text.label(), codec.word().to_string());
            let is_mine = text.narrow("bfe.u32", &[&warps.to_string(), &warp, "1"]);
            text.jump_if(&is_mine, "eq", "0", &other);
            let all = text.paste(meet, &[&of_warps, &codec, &bins], 4)?;
            text.jump_if(&block, "ne", &last, "$kw_end");
            text.jump_if(&lane, "ne", "0", &met);
            if self.routine.tail.is_empty() {
                text.store(&mailbox, Width::of::<Accumulator>(), &all);
            } else {
                let inputs: Vec<_> = all.iter().chain([&codec]).map(String::as_str).collect();
                let value = text.paste(Code::of(Finish), &inputs, 1)?;
                emit!(text, "st.u64 [{rounded}], {};", value[0]);
            }
            emit!(text, "bra {met};\n{other}:");
        }
        emit!(text, "{met}:");
        if count > 1 && !self.routine.tail.is_empty() {
            emit!(text, "barrier.sync 1, {};", 32 * count);
        }
        text.jump_if(&thread, "ne", "0", "$kw_end");
        Ok((0..count)
            .map(|i| text.wide("ld.shared.u64", &[&format!("[kw_rounded+{}]", 8 * i)]))
            .collect())
    }
}
