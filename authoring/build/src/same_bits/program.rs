//! The functions, types and macros of the kernel modules, and what a path names among them.

use std::collections::HashMap;
use std::path::PathBuf;

use proc_macro2::TokenStream;
use syn::{Block, Fields, Generics, Signature, Type};

use super::types::Ty;

/// An index into [`Program::scopes`].
pub(super) type ScopeId = usize;
/// An index into [`Program::functions`].
pub(super) type FunctionId = usize;
/// An index into [`Program::records`].
pub(super) type RecordId = usize;

/// The top of the crate, where the named modules stand on the GPU.
pub(super) const CRATE: ScopeId = 0;

/// How many imports and aliases are followed. They may form a cycle.
pub(super) const DEPTH: u32 = 6;

#[derive(Default)]
pub(super) struct Program {
    pub(super) scopes: Vec<Scope>,
    pub(super) functions: Vec<Function>,
    pub(super) records: Vec<Record>,
    pub(super) impls: Vec<Impl>,
    pub(super) macros: Vec<Macro>,
    /// The functions in `impl` blocks and traits by name, each with its owner.
    pub(super) methods: HashMap<String, Vec<(FunctionId, usize)>>,
    /// The `Self` of each of `impls`, which is known only once all modules are loaded.
    pub(super) self_types: Vec<Ty>,
}

/// A module, or the items inside a function.
#[derive(Default)]
pub(super) struct Scope {
    pub(super) parent: Option<ScopeId>,
    /// Whether the parent's names are visible without an import.
    pub(super) is_body: bool,
    pub(super) names: HashMap<String, Vec<Definition>>,
    pub(super) imports: HashMap<String, Vec<String>>,
    pub(super) globs: Vec<Vec<String>>,
}

pub(super) enum Definition {
    Module(ScopeId),
    Function(FunctionId),
    Record(RecordId),
    Trait,
    Alias(Type, ScopeId),
    Constant(Type, ScopeId),
}

/// The attribute that a function has, or that an item around it has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    None,
    Kernel,
    RawKernel,
    Helper,
    /// It is nested in a function that has one.
    Nested,
}

pub(super) struct Function {
    pub(super) signature: Signature,
    pub(super) body: Block,
    pub(super) mark: Mark,
    pub(super) file: PathBuf,
    /// The scope of its body.
    pub(super) scope: ScopeId,
    /// An index into [`Program::impls`].
    pub(super) owner: Option<usize>,
}

/// A struct or an enum.
pub(super) struct Record {
    pub(super) generics: Generics,
    pub(super) variants: Vec<Fields>,
    pub(super) scope: ScopeId,
}

/// An `impl` block, or a trait with its provided methods, which has no `self_type`.
pub(super) struct Impl {
    pub(super) self_type: Option<Type>,
    pub(super) trait_name: Option<String>,
    pub(super) generics: Generics,
    pub(super) scope: ScopeId,
}

pub(super) struct Macro {
    pub(super) name: String,
    pub(super) rules: TokenStream,
    pub(super) file: PathBuf,
    pub(super) scope: ScopeId,
}

impl Program {
    /// What `path` names in `scope`, in any namespace. Nothing, if it leads to another crate.
    pub(super) fn resolve(&self, scope: ScopeId, path: &[String]) -> Vec<&Definition> {
        self.follow(scope, path, &mut Vec::new())
    }

    /// `asked` holds the look-ups under way, since modules may import from each other.
    fn follow<'a>(
        &'a self,
        mut scope: ScopeId,
        path: &[String],
        asked: &mut Vec<(ScopeId, String)>,
    ) -> Vec<&'a Definition> {
        let Some((last, modules)) = path.split_last() else { return Vec::new() };
        for name in modules {
            let next = match name.as_str() {
                "crate" => Some(CRATE),
                "self" => Some(self.module_of(scope)),
                "super" => self.scopes[self.module_of(scope)].parent.map(|up| self.module_of(up)),
                _ => self.look_up(scope, name, asked).into_iter().find_map(|found| match found {
                    Definition::Module(module) => Some(*module),
                    _ => None,
                }),
            };
            let Some(next) = next else { return Vec::new() };
            scope = next;
        }
        self.look_up(scope, last, asked)
    }

    fn look_up<'a>(
        &'a self,
        scope: ScopeId,
        name: &str,
        asked: &mut Vec<(ScopeId, String)>,
    ) -> Vec<&'a Definition> {
        let here = &self.scopes[scope];
        let mut found: Vec<_> = here.names.get(name).into_iter().flatten().collect();
        let question = (scope, name.to_owned());
        if asked.contains(&question) || asked.len() > DEPTH as usize {
            return found;
        }
        asked.push(question);
        if let Some(path) = here.imports.get(name) {
            found.extend(self.follow(scope, path, asked));
        } else if found.is_empty() {
            for glob in &here.globs {
                found.extend(self.follow(scope, &[glob, &[name.to_owned()][..]].concat(), asked));
            }
            if let Some(parent) = here.parent.filter(|_| here.is_body && found.is_empty()) {
                found = self.look_up(parent, name, asked);
            }
        }
        asked.pop();
        found
    }

    fn outwards(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent)
    }

    fn module_of(&self, scope: ScopeId) -> ScopeId {
        self.outwards(scope).find(|&scope| !self.scopes[scope].is_body).unwrap_or(CRATE)
    }

    /// The nearest macro of this name, or else the only one.
    pub(super) fn find_macro(&self, scope: ScopeId, path: &syn::Path) -> Option<&Macro> {
        let name = &path.segments.last()?.ident;
        let named: Vec<_> = self.macros.iter().filter(|rules| *name == rules.name).collect();
        let nearest = self.outwards(scope).find_map(|up| named.iter().rfind(|m| m.scope == up));
        nearest.or(named.first().filter(|_| named.len() == 1)).copied()
    }
}

pub(super) fn segments(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}
