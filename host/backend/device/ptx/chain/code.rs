//! Writes instructions without side effects: each once, and before the loop if it does not change there.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::device::ptx::text::{Text, emit};

pub(super) struct Code<'a> {
    pub text: &'a mut Text,
    /// What runs before the loop.
    pub prologue: String,
    /// The registers that it sets.
    steady: FxHashSet<String>,
    /// The register of each instruction with its operands.
    known: FxHashMap<String, String>,
    /// Those of them that hold only until their scope ends.
    passing: Vec<String>,
    /// Code that seldom runs is not worth registers of its own.
    pub is_cold: bool,
}

impl<'a> Code<'a> {
    /// `steady` are the registers that have been set before.
    pub fn new(text: &'a mut Text, steady: impl IntoIterator<Item = String>) -> Self {
        let steady = steady.into_iter().collect();
        Self {
            text,
            prologue: String::new(),
            steady,
            known: FxHashMap::default(),
            passing: Vec::new(),
            is_cold: false,
        }
    }

    /// A register with the result, of the kind that the `prefix` of its name stands for.
    pub fn result(&mut self, prefix: &str, instruction: &str, operands: &[&str]) -> String {
        let key = format!("{instruction} {}", operands.join(","));
        if let Some(register) = self.known.get(&key) {
            return register.clone();
        }
        let is_steady = |operand: &&str| !operand.contains('%') || self.steady.contains(*operand);
        let register = if operands.iter().all(is_steady) && !self.is_cold {
            let (register, lines) =
                self.text.aside(|text| text.result(prefix, instruction, operands));
            self.prologue += &lines;
            self.steady.insert(register.clone());
            register
        } else {
            self.passing.push(key.clone());
            self.text.result(prefix, instruction, operands)
        };
        self.known.insert(key, register.clone());
        register
    }

    pub fn narrow(&mut self, instruction: &str, operands: &[&str]) -> String {
        self.result("%kn", instruction, operands)
    }

    pub fn wide(&mut self, instruction: &str, operands: &[&str]) -> String {
        self.result("%kw", instruction, operands)
    }

    pub fn truth(&mut self, instruction: &str, operands: &[&str]) -> String {
        self.result("%kp", instruction, operands)
    }

    /// `instruction` lacks its type, which is the bits of 4 or 8 `bytes`.
    pub fn sized(&mut self, bytes: u32, instruction: &str, operands: &[&str]) -> String {
        self.result(prefix(bytes), &format!("{instruction}.b{}", 8 * bytes), operands)
    }

    pub fn plus(&mut self, number: &str, more: i32) -> String {
        if more == 0 { number.into() } else { self.narrow("add.s32", &[number, &more.to_string()]) }
    }

    /// Joins predicates by `and` or `or`. Those that do not change should come first.
    pub fn join(&mut self, by: &str, all: impl IntoIterator<Item = String>) -> Option<String> {
        all.into_iter().reduce(|a, b| self.truth(&format!("{by}.pred"), &[&a, &b]))
    }

    /// Whether `first` ≤ `number` < `end`, of which the first is not above the last.
    pub fn is_within(&mut self, number: &str, [first, end]: &[String; 2]) -> String {
        let [count, len] = [number, end].map(|it| self.narrow("sub.s32", &[it, first]));
        self.truth("setp.lt.u32", &[&count, &len])
    }

    /// Where a scope starts.
    pub fn open(&self) -> usize {
        self.passing.len()
    }

    /// Forgets what has been computed in a scope, since later code may not have passed through it.
    pub fn close(&mut self, scope: usize) {
        for key in self.passing.drain(scope..) {
            self.known.remove(&key);
        }
    }

    /// Starts code that runs only if a predicate holds.
    pub fn begin_if(&mut self, holds: &str) -> (String, usize) {
        let label = self.text.label();
        emit!(self.text, "@!{holds} bra {label};");
        (label, self.open())
    }

    pub fn end_if(&mut self, (label, scope): (String, usize)) {
        emit!(self.text, "{label}:");
        self.close(scope);
    }

    /// A new register that may be assigned to.
    pub fn variable(&mut self, bytes: u32, first: &str) -> String {
        self.text.result(prefix(bytes), &format!("mov.b{}", 8 * bytes), &[first])
    }

    /// The same, which gets its first value before the loop.
    pub fn carried(&mut self, bytes: u32, first: &str) -> String {
        let (register, lines) = self
            .text
            .aside(|text| text.result(prefix(bytes), &format!("mov.b{}", 8 * bytes), &[first]));
        self.prologue += &lines;
        register
    }

    pub fn assign(&mut self, bytes: u32, to: &str, from: &str) {
        emit!(self.text, "mov.b{} {to}, {from};", 8 * bytes);
    }
}

pub(super) fn prefix(bytes: u32) -> &'static str {
    if bytes == 8 { "%kw" } else { "%kn" }
}
