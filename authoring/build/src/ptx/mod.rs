//! Splits a PTX module into one self-contained fragment a kernel.
//!
//! The host fuses kernels by pasting their bodies into an entry that it writes, so a fragment is
//! not a module. It has three parts:
//!
//! 1. the functions and variables that the kernel reaches, each renamed `<kernel>_<name>`, so that
//!    any two fragments can stand in one module;
//! 2. the line `// body`;
//! 3. the kernel's body, which leaves by `bra $kw_done;`, a label that the host puts after it.

mod registers;
mod syntax;
#[cfg(test)]
mod tests;
mod widen;

use std::collections::{HashMap, HashSet};

use crate::error::{Error, Result};
use syntax::{Item, tokens};

/// `#[kernel]` exports its functions under names that start with this.
const KERNEL_PREFIX: &str = "kw_";

/// The host declares these once for a whole module.
const HOST_SYMBOLS: [&str; 2] = ["kw_fault", "kw_dynamic_shared"];

pub(crate) struct Fragment {
    pub(crate) symbol: String,
    pub(crate) text: String,
}

pub(crate) fn split(ptx: &str) -> Result<Vec<Fragment>> {
    let ptx: String = syntax::clean(ptx).split_inclusive('\n').map(widen::line).collect();
    let mut items = syntax::items(&ptx)?;
    items.retain(|item| !HOST_SYMBOLS.contains(&item.name));
    let module = Module::new(&items);
    let kernels = items.iter().filter(|item| item.name.starts_with(KERNEL_PREFIX));
    kernels.filter_map(|item| Some(module.fragment(item.name, item.body?))).collect()
}

struct Module<'a> {
    items: &'a [Item<'a>],
    /// The last item of each name: a function's definition follows its prototype.
    definitions: HashMap<&'a str, &'a Item<'a>>,
}

impl<'a> Module<'a> {
    fn new(items: &'a [Item<'a>]) -> Self {
        Self { items, definitions: items.iter().map(|item| (item.name, item)).collect() }
    }

    fn fragment(&self, kernel: &str, body: &'a str) -> Result<Fragment> {
        let needed = self.reachable_from(kernel, body)?;
        let mut text = String::new();
        let push = |text: &mut String, token: &str| {
            if needed.contains(token) {
                text.extend([kernel, "_"]);
            }
            text.push_str(token);
        };
        // The module declares each symbol before its use, and so does any part of it kept in order.
        for item in self.items.iter().filter(|item| needed.contains(item.name)) {
            let commented = |token| if token == "mark" { "// mark" } else { token };
            tokens(item.text).for_each(|token| push(&mut text, commented(token)));
            text.push('\n');
        }
        text.push_str("// body\n");
        for token in tokens(&registers::numbered(body.trim_start_matches('\n'))?) {
            match token {
                "ret" | "ret.uni" => text.push_str("bra $kw_done"),
                _ => push(&mut text, token),
            }
        }
        Ok(Fragment { symbol: kernel.into(), text })
    }

    /// The symbols that a kernel's body names, those that they name, and so on.
    fn reachable_from(&self, kernel: &str, body: &'a str) -> Result<HashSet<&'a str>> {
        let mut reached = HashSet::new();
        let mut unread = vec![body];
        while let Some(text) = unread.pop() {
            for item in tokens(text).filter_map(|token| self.definitions.get(token)) {
                if item.is_external() {
                    let (kernel, symbol) = (kernel.into(), item.name.into());
                    return Err(Error::Unresolved { kernel, symbol });
                }
                if reached.insert(item.name) {
                    unread.push(item.text);
                }
            }
        }
        Ok(reached)
    }
}
