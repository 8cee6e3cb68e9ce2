//! An operation as the flight record and the lockstep check see it.

use std::fmt;

use crate::error::{Site, line_of};

/// An operation and the line of the user's program that asked for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub name: &'static str,
    pub site: Site,
    pub detail: Detail,
}

/// What all ranks of a collective must agree on, besides the call itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Detail {
    /// A hash of the layout, or 0 for none.
    pub layout: u64,
    pub count: u64,
    pub element: &'static str,
}

impl Call {
    pub fn new(name: &'static str, site: Site) -> Self {
        Self { name, site, detail: Detail::default() }
    }

    pub fn with(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    /// A hash of what is asked for, wherever it is asked.
    #[inline]
    pub fn signature(&self) -> u64 {
        let Detail { layout, count, element } = self.detail;
        mix_text(mix_text(mix(mix(1, layout), count), self.name), element)
    }

    /// The signature with the source line, which alone tells a skipped reduction from the next.
    /// Folders are left out, since ranks may run builds from different ones.
    #[inline]
    pub fn signature_here(&self) -> u64 {
        let file = self.site.file().bytes().rev().take_while(|&byte| byte != b'/').take(8);
        let file = file.fold(0, |word, byte| word << 8 | u64::from(byte));
        mix(mix(self.signature(), file), self.site.line().into())
    }
}

/// Adds `word` to a hash. For one `hash`, different words give different results.
#[inline]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

#[inline]
pub(super) fn mix_text(hash: u64, text: &str) -> u64 {
    let (words, rest) = text.as_bytes().as_chunks();
    let hash = words.iter().fold(hash, |hash, &word| mix(hash, u64::from_le_bytes(word)));
    mix(hash, rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)))
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Detail { layout, count, element } = self.detail;
        let mut parts = Vec::new();
        match (count, element) {
            (0, "") => {}
            (0, _) => parts.push(element.to_owned()),
            (_, "") => parts.push(format!("count {count}")),
            _ => parts.push(format!("{count} × {element}")),
        }
        if layout != 0 {
            parts.push(format!("layout {:x}", (layout ^ layout >> 32) as u32));
        }
        write!(f, "{}", self.name)?;
        if !parts.is_empty() {
            write!(f, " ({})", parts.join(", "))?;
        }
        write!(f, " at {}", line_of(self.site))
    }
}
