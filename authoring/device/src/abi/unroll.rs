//! What `#[kernel]` turns a `for` with constant bounds into: its body as a closure, called once for
//! each step. No stable attribute makes the compiler unroll a loop.

use core::ops::ControlFlow;

/// The most steps of a loop that is unrolled, and the most copies of any body within it.
const MOST_STEPS: i128 = 64;
const MOST_COPIES: i128 = 256;
/// Without the optimiser, each copy takes its own room on the stack.
const MOST_COPIES_FOR_DEBUGGING: i128 = 32;

/// The copies that unrolling makes of the innermost bodies, if those within make `inner` in all.
pub const fn copies(steps: i128, inner: i128, is_debug: bool) -> i128 {
    let inner = if inner < 1 { 1 } else { inner };
    if unrolled_steps(steps, inner, is_debug) > 0 { steps * inner } else { inner }
}

/// All steps if the loop is to be unrolled, and otherwise 0.
pub const fn unrolled_steps(steps: i128, inner: i128, is_debug: bool) -> i128 {
    let most = if is_debug { MOST_COPIES_FOR_DEBUGGING } else { MOST_COPIES };
    if steps > 0 && steps <= MOST_STEPS && steps <= most && steps * inner <= most {
        steps
    } else {
        0
    }
}

pub struct Loop<I, F> {
    items: I,
    body: F,
    is_over: bool,
}

macro_rules! doubling {
    ($($name:ident $half:ident)*) => {$(
        #[inline(always)]
        pub fn $name(&mut self) {
            self.$half();
            self.$half();
        }
    )*};
}

impl<I: Iterator, F: FnMut(I::Item) -> ControlFlow<()>> Loop<I, F> {
    #[inline(always)]
    pub fn new(items: I, body: F) -> Self {
        Self { items, body, is_over: false }
    }

    #[inline(always)]
    pub fn take_1(&mut self) {
        if !self.is_over {
            self.is_over = match self.items.next() {
                Some(item) => (self.body)(item).is_break(),
                None => true,
            };
        }
    }

    doubling!(take_2 take_1 take_4 take_2 take_8 take_4 take_16 take_8 take_32 take_16 take_64 take_32);

    /// Takes all steps, as a loop.
    #[inline(always)]
    pub fn roll(&mut self) {
        for item in &mut self.items {
            if (self.body)(item).is_break() {
                break;
            }
        }
    }
}
