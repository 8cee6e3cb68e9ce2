//! Follows calls from the kernels and helpers, and collects the operations that differ.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::body::{Operation, records_in, summarise};
use super::cfg::Targets;
use super::program::{FunctionId, Mark, Program, RecordId};
use super::types::{Context, Ty};

/// An operation, with the function that holds it and the kernel or helper that gets there.
pub(super) struct Reached {
    pub(super) operation: Operation,
    pub(super) function: FunctionId,
    pub(super) root: FunctionId,
}

pub(super) fn operations(program: &Program, cfg: &Targets) -> Vec<Reached> {
    let marked =
        |mark| (0..program.functions.len()).filter(move |&f| program.functions[f].mark == mark);
    let roots = marked(Mark::Kernel).chain(marked(Mark::Helper));
    let mut unread: VecDeque<_> = roots.map(|root| (root, root)).collect();
    let mut read = BTreeSet::new();
    let mut records = BTreeSet::new();
    let mut open_calls = BTreeMap::new();
    let mut found = Vec::new();

    while !unread.is_empty() {
        while let Some((function, root)) = unread.pop_front() {
            if !read.insert(function) {
                continue;
            }
            let summary = summarise(program, function, cfg);
            unread.extend(summary.calls.into_iter().map(|callee| (callee, root)));
            summary.records.into_iter().for_each(|record| add(program, record, &mut records));
            for call in summary.open_calls {
                open_calls.entry(call).or_insert(root);
            }
            let operations = summary.operations.into_iter();
            found.extend(operations.map(|operation| Reached { operation, function, root }));
        }
        // These wait until as many types as possible are known.
        for ((name, arguments), &root) in &open_calls {
            let callees = callees(program, name, *arguments, &records).into_iter();
            unread.extend(callees.filter(|f| !read.contains(f)).map(|callee| (callee, root)));
        }
    }
    found
}

/// Adds a struct or enum, and those in its fields.
fn add(program: &Program, record: RecordId, records: &mut BTreeSet<RecordId>) {
    if records.insert(record) {
        let context = Context::of_record(program, record);
        for field in program.records[record].variants.iter().flatten() {
            records_in(&context, &field.ty)
                .into_iter()
                .for_each(|part| add(program, part, records));
        }
    }
}

/// What a call on a value of unknown type may run, among the methods of floats and of the types
/// that kernels use. A choice between unrelated methods is not guessed: one may be for the host.
fn callees(
    program: &Program,
    name: &str,
    arguments: usize,
    records: &BTreeSet<RecordId>,
) -> Vec<FunctionId> {
    let types = records.iter().map(|&record| Ty::Record(record)).chain([Ty::Float]);
    let mut callees: Vec<_> = types.filter_map(|ty| program.method(&ty, name)).collect();
    callees.retain(|&callee| program.functions[callee].signature.inputs.len() == arguments);

    let trait_of = |&f: &FunctionId| program.impls[program.functions[f].owner?].trait_name.as_ref();
    let related = |pair: &[_]| trait_of(&pair[0]).is_some_and(|t| trait_of(&pair[1]) == Some(t));
    if callees.windows(2).all(related) { callees } else { Vec::new() }
}
