//! How the blocks of a long launch that reduces come by their tiles.
//!
//! They stay to its end. Left alone, their warps drift apart, and memory is read in scattered
//! pieces of a warp's width. So a block's warps end each tile together, and the block draws its next
//! one from a counter. The bits of a reduction do not depend on who takes which tile.

use kernweave_device::abi::fold::MOST_TERMS;

use super::entry::Entry;
use super::text::{Text, emit};
use crate::backend::device::Gate;

/// The registers of a block's draws.
pub(super) struct Draws {
    is_first_thread: String,
    is_drawing: String,
    /// In the first thread, the block's next turn less the number of blocks.
    drawn: String,
    last_tile: String,
    counter: String,
    /// Which of two shared words passes the turn on, in bytes. A slow warp may still read the other.
    slot: String,
}

impl Entry<'_> {
    /// For a launch in whose `tiles` a thread has this many `points` each.
    pub fn draws(&mut self, tiles: &str, points: u32) -> Draws {
        let text = &mut self.text;
        text.line(".shared .align 4 .b8 kw_turns[8];");
        let thread = text.narrow("mov.u32", &["%tid.x"]);
        let is_first_thread = text.test("eq", &thread, "0");
        // One block might draw all tiles. If its sums cannot take that, each keeps to its own.
        let most = (MOST_TERMS / points).to_string();
        let is_drawing = text.test("le", tiles, &most);
        emit!(text, "and.pred {is_drawing}, {is_drawing}, {is_first_thread};");
        Draws {
            is_first_thread,
            is_drawing,
            drawn: text.narrow("mov.u32", &["0"]),
            last_tile: text.narrow("sub.u32", &[tiles, "1"]),
            counter: text.wide("add.u64", &[&self.control, &Gate::DRAWS.to_string()]),
            slot: text.narrow("mov.u32", &["0"]),
        }
    }
}

impl Draws {
    /// Draws at the start of a tile, whose work hides the wait. Each tile draws once, so the counter
    /// is back at 0 when the launch ends.
    pub fn begin_tile(&self, text: &mut Text, turn: &str) {
        let Self { is_drawing, drawn, last_tile, counter, .. } = self;
        emit!(text, "mov.u32 {drawn}, {turn};");
        emit!(text, "@{is_drawing} atom.global.inc.u32 {drawn}, [{counter}], {last_tile};");
    }

    /// Waits for the block, and sets `turn` to its next one less the number of blocks.
    pub fn end_tile(&self, text: &mut Text, turn: &str) {
        let Self { is_first_thread, drawn, slot, .. } = self;
        let first = text.narrow("mov.u32", &["kw_turns"]);
        let word = text.narrow("add.u32", &[&first, slot]);
        emit!(text, "@{is_first_thread} st.shared.u32 [{word}], {drawn};\nbarrier.sync 0;");
        emit!(text, "ld.shared.u32 {turn}, [{word}];\nxor.b32 {slot}, {slot}, 4;");
    }
}
