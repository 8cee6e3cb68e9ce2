//! What reports, timelines and profilers call a statement or a fused group.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use crate::backend::comm::Call;
use crate::backend::device::Code;
use crate::engine::plan::{After, Group, Pass};

/// The kernels of some passes, each once.
pub(crate) fn name_of<'a>(passes: impl IntoIterator<Item = &'a Pass>) -> String {
    let mut names = Vec::new();
    for pass in passes {
        for call in &pass.calls {
            let name = foreign(pass).unwrap_or(call.code.map_or("copy", |code| code.0.source.name));
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names.join("+")
}

fn foreign(pass: &Pass) -> Option<&str> {
    Some(&pass.raw.as_ref()?.foreign.as_ref()?.entry)
}

/// A group as the ring of latest operations shows it.
#[inline]
pub(crate) fn call_of(group: &Group) -> Call {
    Call::new(lasting_name(group), group.site)
}

/// Its kernels, and those of its tail that the program wrote. Each name is made once.
fn lasting_name(group: &Group) -> &'static str {
    thread_local!(static NAMES: RefCell<FxHashMap<u64, &'static str>> = RefCell::default());
    let tail = group.tail.iter().filter_map(|after| match after {
        After::Scalars(pass) => Some(pass),
        _ => None,
    });
    let mut key = FxHasher::with_seed(1 + group.passes.len());
    for pass in group.passes.iter().chain(tail.clone()) {
        pass.calls.iter().for_each(|call| call.code.hash(&mut key));
        foreign(pass).hash(&mut key);
    }
    let make = || {
        let is_own = |code: Code| !code.source.file.contains("gpu-kernels");
        let tail = tail.filter(|pass| pass.calls.iter().any(|call| call.code.is_some_and(is_own)));
        let name = name_of(group.passes.iter().chain(tail));
        if name.is_empty() { "scalars" } else { &*name.leak() }
    };
    NAMES.with_borrow_mut(|names| *names.entry(key.finish()).or_insert_with(make))
}
