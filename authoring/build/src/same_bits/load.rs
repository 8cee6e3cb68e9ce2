//! Parses the kernel modules and their submodules. What it cannot read it leaves to rustc.

use std::fs;
use std::path::{Path, PathBuf};

use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Ident, ImplItem, Item, Meta, Signature, TraitItem, UseTree};

use super::cfg::{Targets, string};
use super::macros::expansions;
use super::program::{
    CRATE, DEPTH, Definition, Function, Impl, Macro, Mark, Program, Record, Scope, ScopeId,
};
use super::types::self_type;

/// Returns the program and the files that it was looked for in. `library` is the crate's root.
pub(super) fn load(modules: &[PathBuf], library: &Path, cfg: &Targets) -> (Program, Vec<PathBuf>) {
    let mut loader = Loader { program: Program::default(), files: Vec::new(), cfg, macro_depth: 0 };
    loader.new_scope(None, false);
    let mut modules = Vec::from_iter(modules.iter().filter(|path| path.is_file()).cloned());
    let mut loaded = 0;
    while let Some(path) = &modules.get(loaded).cloned() {
        loaded += 1;
        let first_file = loader.files.len();
        let folder = path.parent().unwrap_or(path);
        if path == library {
            loader.file(path, folder.into(), CRATE);
            continue;
        }
        let folder = if path.ends_with("mod.rs") { folder.into() } else { path.with_extension("") };
        let scope = loader.new_scope(Some(CRATE), false);
        let name = folder.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
        loader.define(CRATE, name, Definition::Module(scope));
        loader.file(path, folder.clone(), scope);
        // Without a GPU, kernels can also call modules that the build script does not name.
        for sibling in loader.files[first_file..].iter().flat_map(|file| siblings(file, &folder)) {
            if !modules.contains(&sibling) {
                modules.push(sibling);
            }
        }
    }
    let mut program = loader.program;
    program.self_types = program.impls.iter().map(|block| self_type(&program, block)).collect();
    (program, loader.files)
}

/// The modules beside the one of `folder` that a file of that one names by `crate::` or `super::`.
fn siblings(file: &Path, folder: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let rests = ["crate::", "super::"].into_iter().flat_map(|root| text.split(root).skip(1));
    let names =
        rests.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
    let files = |name| [format!("{name}.rs"), format!("{name}/mod.rs")];
    let paths = names
        .filter(|name| !name.is_empty())
        .flat_map(files)
        .map(|file| folder.with_file_name(file));
    paths.filter(|path| path.is_file()).collect()
}

struct Loader<'a> {
    program: Program,
    files: Vec<PathBuf>,
    cfg: &'a Targets,
    macro_depth: u32,
}

/// Where an item stands.
#[derive(Clone)]
struct Place {
    file: PathBuf,
    /// Where `mod name;` looks.
    folder: PathBuf,
    /// Where `#[path]` starts.
    base: PathBuf,
    scope: ScopeId,
    mark: Mark,
}

impl Loader<'_> {
    fn new_scope(&mut self, parent: Option<ScopeId>, is_body: bool) -> ScopeId {
        self.program.scopes.push(Scope { parent, is_body, ..Scope::default() });
        self.program.scopes.len() - 1
    }

    fn define(&mut self, scope: ScopeId, name: impl ToString, definition: Definition) {
        self.program.scopes[scope].names.entry(name.to_string()).or_default().push(definition);
    }

    fn file(&mut self, path: &Path, folder: PathBuf, scope: ScopeId) {
        // `#[path]` can make a module its own submodule.
        let file = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.files.contains(&file) {
            return;
        }
        self.files.push(file.clone());
        let parsed = fs::read_to_string(path).ok().and_then(|text| syn::parse_file(&text).ok());
        if let Some(parsed) = parsed.filter(|parsed| self.cfg.keep(&parsed.attrs)) {
            let base = path.parent().unwrap_or(path).into();
            self.items(parsed.items, &Place { file, folder, base, scope, mark: Mark::None });
        }
    }

    fn items(&mut self, mut items: Vec<Item>, place: &Place) {
        items.retain(|item| self.cfg.keep(attributes(item)));
        // An import may rename an attribute that stands above it.
        items.sort_by_key(|item| !matches!(item, Item::Use(_)));
        items.into_iter().for_each(|item| self.item(item, place));
    }

    fn item(&mut self, item: Item, place: &Place) {
        let scope = place.scope;
        let place = &self.marked(place, attributes(&item));
        match item {
            Item::Fn(item) => {
                let name = item.sig.ident.clone();
                self.define(scope, name, Definition::Function(self.program.functions.len()));
                self.function(item.sig, *item.block, None, place);
            }
            Item::Impl(item) => {
                let last = item.trait_.as_ref().and_then(|(_, path, _)| path.segments.last());
                let owner = self.owner(Impl {
                    self_type: Some(*item.self_ty),
                    trait_name: last.map(|segment| segment.ident.to_string()),
                    generics: item.generics,
                    scope,
                });
                for member in item.items {
                    if let ImplItem::Fn(method) = member {
                        self.method(&method.attrs, method.sig, method.block, owner, place);
                    }
                }
            }
            Item::Trait(item) => {
                self.define(scope, &item.ident, Definition::Trait);
                let trait_name = Some(item.ident.to_string());
                let generics = item.generics;
                let owner = self.owner(Impl { self_type: None, trait_name, generics, scope });
                for member in item.items {
                    if let TraitItem::Fn(method) = member {
                        let empty = Block { brace_token: Default::default(), stmts: Vec::new() };
                        let body = method.default.unwrap_or(empty);
                        self.method(&method.attrs, method.sig, body, owner, place);
                    }
                }
            }
            Item::Struct(item) => {
                let variants = vec![item.fields];
                self.record(&item.ident, Record { generics: item.generics, variants, scope });
            }
            Item::Enum(item) => {
                let variants = item.variants.into_iter().map(|variant| variant.fields).collect();
                self.record(&item.ident, Record { generics: item.generics, variants, scope });
            }
            Item::Type(item) => self.define(scope, item.ident, Definition::Alias(*item.ty, scope)),
            Item::Const(c) => self.define(scope, c.ident, Definition::Constant(*c.ty, scope)),
            Item::Static(s) => self.define(scope, s.ident, Definition::Constant(*s.ty, scope)),
            Item::Use(item) => import(&mut self.program.scopes[scope], &item.tree, Vec::new()),
            Item::Mod(item) => self.module(item, place),
            Item::Macro(syn::ItemMacro { ident: Some(name), mac, .. }) => {
                let (name, file) = (name.to_string(), place.file.clone());
                self.program.macros.push(Macro { name, rules: mac.tokens, file, scope });
            }
            Item::Macro(item) => self.macro_call(&item.mac, place),
            _ => {}
        }
    }

    /// The place inside an item with these attributes.
    fn marked(&self, place: &Place, attributes: &[Attribute]) -> Place {
        let imports = &self.program.scopes[place.scope].imports;
        let mark = |meta: &Meta| {
            let name = meta.path().segments.last()?.ident.to_string();
            match imports.get(&name).and_then(|path| path.last()).unwrap_or(&name).as_str() {
                "kernel" => Some(Mark::Kernel),
                "helper" => Some(Mark::Helper),
                _ => None,
            }
        };
        let own = self.cfg.expand(attributes).iter().find_map(mark);
        Place { mark: own.unwrap_or(place.mark), ..place.clone() }
    }

    fn record(&mut self, name: &Ident, record: Record) {
        self.define(record.scope, name, Definition::Record(self.program.records.len()));
        self.program.records.push(record);
    }

    fn owner(&mut self, owner: Impl) -> usize {
        self.program.impls.push(owner);
        self.program.impls.len() - 1
    }

    fn method(&mut self, attrs: &[Attribute], sig: Signature, body: Block, of: usize, at: &Place) {
        if self.cfg.keep(attrs) {
            let named = self.program.methods.entry(sig.ident.to_string()).or_default();
            named.push((self.program.functions.len(), of));
            self.function(sig, body, Some(of), &self.marked(at, attrs));
        }
    }

    fn function(&mut self, signature: Signature, body: Block, owner: Option<usize>, at: &Place) {
        let mut nested = NestedItems(Vec::new());
        nested.visit_block(&body);
        let scope = self.new_scope(Some(at.scope), true);
        let is_raw = at.mark == Mark::Kernel && signature.unsafety.is_some();
        let mark = if is_raw { Mark::RawKernel } else { at.mark };
        let file = at.file.clone();
        self.program.functions.push(Function { signature, body, mark, file, scope, owner });

        let mark = if mark == Mark::None { Mark::None } else { Mark::Nested };
        self.items(nested.0, &Place { scope, mark, ..at.clone() });
    }

    fn module(&mut self, module: syn::ItemMod, place: &Place) {
        let scope = self.new_scope(Some(place.scope), false);
        self.define(place.scope, &module.ident, Definition::Module(scope));
        let path = self.cfg.expand(&module.attrs).iter().find_map(|meta| match meta {
            Meta::NameValue(pair) if pair.path.is_ident("path") => string(&pair.value),
            _ => None,
        });
        let path = path.map(|path| place.base.join(path));
        let folder = place.folder.join(module.ident.unraw().to_string());
        match (module.content, path) {
            (Some((_, items)), path) => {
                let folder = path.unwrap_or(folder);
                self.items(items, &Place { base: folder.clone(), folder, scope, ..place.clone() });
            }
            (None, Some(path)) => self.file(&path, path.parent().unwrap_or(&path).into(), scope),
            (None, None) => {
                let inside = Some(folder.join("mod.rs")).filter(|path| path.is_file());
                self.file(&inside.unwrap_or(folder.with_extension("rs")), folder, scope);
            }
        }
    }

    /// Takes in the items that a macro of these modules writes.
    fn macro_call(&mut self, call: &syn::Macro, place: &Place) {
        let found = self.program.find_macro(place.scope, &call.path);
        let Some(found) = found.filter(|_| self.macro_depth < DEPTH / 2) else { return };
        let place = Place { file: found.file.clone(), ..place.clone() };
        self.macro_depth += 1;
        for tokens in expansions(&found.rules, &call.tokens) {
            let mut items = syn::parse2::<syn::File>(tokens).map_or(Vec::new(), |file| file.items);
            // The file of `mod $name;` is unknown, and must not be watched for.
            items.retain(|item| !matches!(item, Item::Mod(module) if module.content.is_none()));
            self.items(items, &place);
        }
        self.macro_depth -= 1;
    }
}

struct NestedItems(Vec<Item>);

impl Visit<'_> for NestedItems {
    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        match statement {
            syn::Stmt::Item(item) => self.0.push(item.clone()),
            _ => visit::visit_stmt(self, statement),
        }
    }
}

fn import(scope: &mut Scope, tree: &UseTree, mut path: Vec<String>) {
    let (original, name) = match tree {
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            return import(scope, &step.tree, path);
        }
        UseTree::Group(group) => {
            return group.items.iter().for_each(|tree| import(scope, tree, path.clone()));
        }
        UseTree::Glob(_) => return scope.globs.push(path),
        UseTree::Name(name) => (&name.ident, None),
        UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
    };
    if original != "self" {
        path.push(original.to_string());
    }
    if let Some(name) = name.or_else(|| path.last().cloned()) {
        scope.imports.insert(name, path);
    }
}

fn attributes(item: &Item) -> &[Attribute] {
    macro_rules! of {
        ($($Kind:ident)*) => {
            match item {
                $(Item::$Kind(item) => &item.attrs,)*
                _ => &[],
            }
        };
    }
    of!(Const Enum Fn Impl Macro Mod Static Struct Trait Type Use)
}
