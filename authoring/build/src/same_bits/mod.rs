//! Finds the operations in kernels that would give other bits on another machine.
//!
//! `#[kernel]` and `#[helper]` replace such operations, but not in the unmarked functions and the
//! macros that they use. Every build therefore reads the kernels' source. The source does not show
//! every type, and where in doubt it passes. A build for the GPU also reads the [optimised
//! code](ir), which has all types and all dependencies.

mod body;
mod cfg;
pub(crate) mod ir;
mod load;
mod macros;
mod operations;
mod program;
mod reach;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use syn::ext::IdentExt;

pub(crate) use cfg::Targets;
use program::Mark;

/// What the source of the kernel modules shows.
pub(crate) struct Scan {
    /// The files that it depends on.
    pub(crate) files: Vec<PathBuf>,
    /// In the order of their files and lines.
    pub(crate) findings: Vec<Finding>,
    pub(crate) kernels: Vec<Kernel>,
}

pub(crate) struct Kernel {
    name: String,
    is_raw: bool,
}

/// An operation that differs between machines, and that a kernel or a helper reaches.
#[derive(Debug)]
pub(crate) struct Finding {
    file: PathBuf,
    line: usize,
    text: String,
    method: String,
    function: String,
    in_macro: Option<String>,
    is_plain: bool,
    root: String,
}

/// Reads `modules`, which are relative to the package's `folder`.
pub(crate) fn scan(folder: &Path, library: &Path, modules: &[PathBuf], cfg: &Targets) -> Scan {
    let modules: Vec<_> = modules.iter().map(|path| folder.join(path)).collect();
    let (program, files) = load::load(&modules, library, cfg);
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let name = |function: usize| program.functions[function].signature.ident.unraw().to_string();

    // A macro is read once for each of its uses.
    let mut findings = BTreeMap::new();
    for reach::Reached { operation, function, root } in reach::operations(&program, cfg) {
        let place = (operation.file.clone(), operation.line, operation.text.clone());
        findings.entry(place).or_insert(Finding {
            file: operation.file.strip_prefix(&folder).unwrap_or(&operation.file).into(),
            line: operation.line,
            text: operation.text,
            method: operation.name,
            function: name(function),
            in_macro: operation.in_macro,
            is_plain: operation.is_plain,
            root: name(root),
        });
    }
    let kernels = program.functions.iter().enumerate().filter_map(|(id, function)| {
        let is_raw = function.mark == Mark::RawKernel;
        (is_raw || function.mark == Mark::Kernel).then(|| Kernel { name: name(id), is_raw })
    });
    Scan { files, findings: findings.into_values().collect(), kernels: kernels.collect() }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { line, text, method, function, root, .. } = self;
        let replacement = format!("`kernweave_device::math::{}`", operations::replacement(method));
        write!(f, "{}:{line}: `{text}` in ", self.file.display())?;
        match &self.in_macro {
            Some(name) => write!(
                f,
                "the macro `{name}!`, which `{root}` reaches\n    \
                 no attribute rewrites a macro's rules: call {replacement} or a `#[helper]`"
            )?,
            None if !self.is_plain => write!(
                f,
                "`{function}`, which `{root}` reaches\n    \
                 no attribute replaces it through an alias or in a macro: call {replacement}"
            )?,
            None => write!(
                f,
                "`{function}`, which `{root}` reaches\n    \
                 mark `{function}` with `#[kernweave_device::helper]`, or call {replacement}"
            )?,
        }
        if operations::system_arguments(method).is_some() {
            write!(f, "; call another type's method by its path, as in `Complex::{method}(z)`")?;
        }
        Ok(())
    }
}
