//! Compiles the code of many launches side by side.

use std::cmp::Reverse;
use std::ffi::CString;
use std::ptr::null_mut;
use std::rc::Rc;

use rayon::ThreadPool;
use rayon::iter::{ParallelBridge, ParallelIterator};
use rustc_hash::FxHashSet;

use super::{Card, Function};
use crate::backend::device::cuda::driver::{Current, get};
use crate::backend::device::cuda::sys;
use crate::backend::device::ptx::{self, Target, Variant};
use crate::backend::device::{Launch, Routine};

/// A variant of a routine, written out.
struct Draft<'a> {
    routine: &'a Routine,
    variant: Variant,
    /// The module's text and its entry.
    key: (String, String),
}

impl<'a> Draft<'a> {
    fn new(routine: &'a Routine, variant: Variant, target: Target) -> Option<Self> {
        let key = ptx::module(routine, &variant, target).ok()?;
        Some(Self { routine, variant, key })
    }
}

impl Card {
    pub fn knows(&self, routine: &Routine) -> bool {
        self.by_routine.borrow().contains_key(routine)
    }

    /// Leaves each launch's code where [`load`](Self::load) finds it, and also the roomier variants
    /// of those that spill. `load` compiles what has failed here, as all does before CUDA 12.
    pub fn compile_ahead(&self, launches: &[Launch], pool: &ThreadPool) {
        let mut drafts = first_drafts(launches, self.target());
        while !drafts.is_empty() {
            self.load_all(&drafts, pool);
            drafts = drafts.iter().filter_map(|draft| self.roomier(draft)).collect();
        }
    }

    fn roomier<'a>(&self, draft: &Draft<'a>) -> Option<Draft<'a>> {
        let usage = self.by_text.borrow().get(&draft.key)?.usage;
        Draft::new(draft.routine, draft.variant.roomier(draft.routine, usage)?, self.target())
    }

    fn load_all(&self, drafts: &[Draft], pool: &ThreadPool) {
        let missing = in_order(drafts, |draft| !self.by_text.borrow().contains_key(&draft.key));
        let texts = Vec::from_iter(missing.iter().map(|draft| &*draft.key.0));
        // The driver's handles serve any thread, but Rust sends no pointer to one.
        let context = self.context as usize;
        let compile = |(place, text)| {
            let _current = Current::enter(context as _);
            Some((place, compile_as_library(text)? as usize))
        };
        let texts = texts.into_iter().enumerate();
        let modules: Vec<(usize, usize)> =
            pool.install(|| texts.par_bridge().filter_map(compile).collect());

        let _current = self.enter();
        for (place, module) in modules {
            if let Some(function) = self.function_of(missing[place], module as _) {
                self.by_text.borrow_mut().insert(missing[place].key.clone(), Rc::new(function));
            }
        }
    }

    fn function_of(&self, draft: &Draft, module: sys::CUmodule) -> Option<Function> {
        let (text, entry) = &draft.key;
        let handle = self.entry_of(module, &CString::new(&**entry).ok()?).ok()?;
        let declared = ptx::local_bytes(text);
        self.describe(handle, &draft.routine.name(), draft.variant.threads, declared).ok()
    }
}

fn first_drafts(launches: &[Launch], target: Target) -> Vec<Draft<'_>> {
    let mut seen = FxHashSet::default();
    let variants = launches.iter().map(|launch| (&*launch.routine, Variant::of(launch)));
    let distinct = variants.filter(|pair| seen.insert(pair.clone()));
    distinct.filter_map(|(routine, variant)| Draft::new(routine, variant, target)).collect()
}

/// Those that are wanted, the longest first so that the threads end together. Routines that differ
/// may have the same text, which comes once.
fn in_order<'a>(drafts: &'a [Draft], is_wanted: impl Fn(&Draft) -> bool) -> Vec<&'a Draft<'a>> {
    let mut wanted = Vec::from_iter(drafts.iter().filter(|draft| is_wanted(draft)));
    wanted.sort_by_key(|&draft| (Reverse(draft.key.0.len()), &draft.key));
    wanted.dedup_by_key(|draft| &draft.key);
    wanted
}

/// The driver compiles one module of a context at a time, but any number of libraries.
fn compile_as_library(text: &str) -> Option<sys::CUmodule> {
    let text = CString::new(text).ok()?;
    let code = text.as_ptr().cast();
    // SAFETY: the text ends in 0, the driver copies it, and both lists of options are empty.
    unsafe {
        let library =
            get!(cuLibraryLoadData(code, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0));
        get!(cuLibraryGetModule(library.ok()?)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::device::{Code, Gate, Shape, Var, Width};
    use crate::gpu_kernels::fold::Finish;

    #[test]
    fn each_missing_text_is_compiled_once_and_the_longest_first() {
        let launch = |last: Var, extents| {
            let vars = vec![Var::Const(Width::of_words(4)), last];
            let routine = Rc::new(Routine::single(Code::of(Finish), vars));
            Launch::new(routine, vec![0; 5], Shape::Points(extents), Gate { control: 0, report: 0 })
        };
        let (word, half) = (Var::Const(Width::WORD), Var::Const(Width::of::<u32>()));
        let launches = [
            launch(word, [1, 1, 10]),
            launch(word, [1, 1, 20]),
            launch(half, [1, 1, 10]),
            launch(word, [1, 1, 1 << 20]),
        ];
        let drafts = first_drafts(&launches, Target::Hopper);
        assert_eq!(drafts.len(), 3);
        let are_small = |drafts: Vec<&Draft>| -> Vec<bool> {
            drafts.iter().map(|draft| draft.variant.is_small).collect()
        };
        assert_eq!(are_small(in_order(&drafts, |_| true)), [false, true]);
        assert_eq!(are_small(in_order(&drafts, |draft| draft.variant.is_small)), [true]);
    }
}
