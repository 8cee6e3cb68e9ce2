//! Reads one function, for what it calls and for the operations in it that differ.

mod calls;

use std::path::{Path, PathBuf};

use proc_macro2::{Span, TokenStream};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, FnArg, Lit, Pat, Stmt, Token, Type, UnOp};

use super::cfg::Targets;
use super::macros::expansions;
use super::program::{FunctionId, Macro, Mark, Program, RecordId, segments};
use super::types::{Context, Ty};

/// Macros whose arguments do not go into any result.
const DIAGNOSTICS: [&str; 4] = ["debug_assert", "debug_assert_eq", "debug_assert_ne", "panic"];

/// An operation that differs between machines.
pub(super) struct Operation {
    pub(super) file: PathBuf,
    pub(super) line: usize,
    pub(super) text: String,
    /// The name of the method, which is `rem` for `%`.
    pub(super) name: String,
    /// The macro in whose rules it stands.
    pub(super) in_macro: Option<String>,
    /// Whether an attribute would replace it as it is spelt.
    pub(super) is_plain: bool,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) operations: Vec<Operation>,
    pub(super) calls: Vec<FunctionId>,
    /// Methods called on a value of unknown type, with their numbers of arguments, `self` included.
    pub(super) open_calls: Vec<(String, usize)>,
    /// The structs and enums that it names.
    pub(super) records: Vec<RecordId>,
}

pub(super) fn summarise(program: &Program, id: FunctionId, cfg: &Targets) -> Summary {
    let function = &program.functions[id];
    let mut reader = Reader {
        context: Context::of_function(program, id),
        cfg,
        file: &function.file,
        is_marked: function.mark != Mark::None,
        is_in_arguments_of_macro: false,
        macros: Vec::new(),
        locals: Vec::new(),
        summary: Summary::default(),
    };
    for input in &function.signature.inputs {
        match input {
            FnArg::Receiver(_) => reader.locals.push(("self".into(), reader.context.self_type())),
            FnArg::Typed(typed) => {
                let ty = reader.declared(&typed.ty);
                reader.bind(&typed.pat, ty);
            }
        }
    }
    if function.signature.constness.is_none() {
        reader.block(&function.body.stmts);
    }
    reader.summary
}

/// The structs and enums that a type names.
pub(super) fn records_in(context: &Context, ty: &Type) -> Vec<RecordId> {
    struct Paths<'a>(&'a Context<'a>, Vec<RecordId>);
    impl Visit<'_> for Paths<'_> {
        fn visit_path(&mut self, path: &syn::Path) {
            if let Ty::Record(record) = self.0.named(&segments(path)) {
                self.1.push(record);
            }
            visit::visit_path(self, path);
        }
    }
    let mut paths = Paths(context, Vec::new());
    paths.visit_type(ty);
    paths.1
}

struct Reader<'a> {
    context: Context<'a>,
    cfg: &'a Targets,
    file: &'a Path,
    is_marked: bool,
    is_in_arguments_of_macro: bool,
    /// The macros whose rules are being read, innermost last.
    macros: Vec<&'a Macro>,
    /// The variables in scope, newest last.
    locals: Vec<(String, Ty)>,
    summary: Summary,
}

impl Reader<'_> {
    /// An attribute replaces the operation only if that `is_plain` to see, and not in a macro's rules.
    fn report(&mut self, name: &str, at: Span, whole: &dyn Spanned, is_plain: bool) {
        let rules = self.macros.last();
        if self.is_marked && is_plain && rules.is_none() {
            return;
        }
        let text = whole.span().source_text().filter(|text| !text.contains('\n'));
        self.summary.operations.push(Operation {
            file: rules.map_or(self.file, |rules| &rules.file).into(),
            line: at.start().line,
            text: text.or(at.source_text()).unwrap_or(name.into()),
            name: name.into(),
            in_macro: rules.map(|rules| rules.name.clone()),
            is_plain,
        });
    }

    fn declared(&mut self, ty: &Type) -> Ty {
        self.visit_type(ty);
        self.context.ty(ty)
    }

    fn bind(&mut self, pattern: &Pat, ty: Ty) {
        match (pattern, ty) {
            (Pat::Ident(name), ty) if name.subpat.is_none() => {
                self.locals.push((name.ident.to_string(), ty));
            }
            (Pat::Type(typed), inferred) => match self.declared(&typed.ty) {
                Ty::Unknown => self.bind(&typed.pat, inferred),
                declared => self.bind(&typed.pat, declared),
            },
            (Pat::Reference(reference), ty) => self.bind(&reference.pat, ty),
            (Pat::Tuple(tuple), Ty::Tuple(parts)) if tuple.elems.len() == parts.len() => {
                tuple.elems.iter().zip(parts).for_each(|(pattern, ty)| self.bind(pattern, ty));
            }
            (Pat::Slice(slice), Ty::Sequence(element)) => {
                slice.elems.iter().for_each(|pattern| self.bind(pattern, (*element).clone()));
            }
            (Pat::Struct(record), ty) => {
                for field in &record.fields {
                    self.bind(
                        &field.pat,
                        self.context.field(&ty, &field.member).unwrap_or_default(),
                    );
                }
            }
            _ => self.visit_pat(pattern),
        }
    }

    /// Forgets the variables that `read` declares.
    fn scoped(&mut self, read: impl FnOnce(&mut Self) -> Ty) -> Ty {
        let outer = self.locals.len();
        let ty = read(self);
        self.locals.truncate(outer);
        ty
    }

    fn block(&mut self, statements: &[Stmt]) -> Ty {
        self.scoped(|reader| statements.iter().fold(Ty::Unknown, |_, next| reader.statement(next)))
    }

    fn statement(&mut self, statement: &Stmt) -> Ty {
        match statement {
            Stmt::Local(local) if self.cfg.keep(&local.attrs) => {
                let ty = local.init.as_ref().map(|init| {
                    init.diverge.iter().for_each(|(_, otherwise)| self.visit_expr(otherwise));
                    self.expr(&init.expr)
                });
                self.bind(&local.pat, ty.unwrap_or_default());
            }
            Stmt::Expr(value, None) => return self.expr(value),
            Stmt::Expr(effect, Some(_)) => self.visit_expr(effect),
            Stmt::Macro(call) if self.cfg.keep(&call.attrs) => self.visit_macro(&call.mac),
            _ => {}
        }
        Ty::Unknown
    }

    /// Reads an expression, and returns its type.
    fn expr(&mut self, expr: &Expr) -> Ty {
        if !self.cfg.keep(attributes(expr)) {
            return Ty::Unknown;
        }
        match expr {
            Expr::Lit(literal) => match &literal.lit {
                Lit::Float(_) => Ty::Float,
                Lit::Int(number) if number.suffix().starts_with('f') => Ty::Float,
                _ => Ty::Unknown,
            },
            Expr::Cast(cast) => {
                self.expr(&cast.expr);
                self.declared(&cast.ty)
            }
            Expr::Paren(inner) => self.expr(&inner.expr),
            Expr::Reference(inner) => self.expr(&inner.expr),
            Expr::Unary(unary) => match (unary.op, self.expr(&unary.expr)) {
                (UnOp::Neg(_), ty @ Ty::Record(_)) => self.call_on(&ty, "neg", 1),
                (UnOp::Deref(_), Ty::Named(_)) => Ty::Unknown,
                (_, ty) => ty,
            },
            Expr::Binary(binary) => self.binary(binary),
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Path(path) => self.path(path, None),
            Expr::Call(call) => {
                call.args.iter().for_each(|argument| self.visit_expr(argument));
                match &*call.func {
                    Expr::Path(path) => self.path(path, Some(call.args.len())),
                    _ => self.children(&call.func),
                }
            }
            Expr::Field(field) => {
                let base = self.expr(&field.base);
                self.context.field(&base, &field.member).unwrap_or_default()
            }
            Expr::Index(index) => match (self.expr(&index.expr), self.expr(&index.index)) {
                (Ty::Sequence(_), Ty::Named(name)) if name.starts_with("Range") => Ty::Unknown,
                (Ty::Sequence(element), _) => *element,
                _ => Ty::Unknown,
            },
            Expr::Range(_) => {
                self.children(expr);
                Ty::Named("Range".into())
            }
            Expr::Tuple(tuple) => Ty::Tuple(tuple.elems.iter().map(|e| self.expr(e)).collect()),
            Expr::Array(array) => {
                Ty::Sequence(array.elems.iter().fold(Ty::Unknown, |_, e| self.expr(e)).into())
            }
            Expr::Repeat(array) => Ty::Sequence(self.expr(&array.expr).into()),
            Expr::Struct(value) => {
                self.children(expr);
                self.owner(&segments(&value.path))
            }
            Expr::Block(block) => self.block(&block.block.stmts),
            Expr::If(choice) => {
                let ty = self.scoped(|reader| {
                    reader.expr(&choice.cond);
                    reader.block(&choice.then_branch.stmts)
                });
                choice.else_branch.iter().for_each(|(_, otherwise)| self.visit_expr(otherwise));
                ty
            }
            Expr::Let(test) => {
                let ty = self.expr(&test.expr);
                self.bind(&test.pat, ty);
                Ty::Unknown
            }
            Expr::ForLoop(each) => self.scoped(|reader| {
                match reader.expr(&each.expr) {
                    Ty::Sequence(element) => reader.bind(&each.pat, *element),
                    _ => reader.visit_pat(&each.pat),
                }
                reader.block(&each.body.stmts)
            }),
            Expr::Closure(closure) => self.scoped(|reader| {
                closure.inputs.iter().for_each(|input| reader.bind(input, Ty::Unknown));
                reader.expr(&closure.body);
                Ty::Unknown
            }),
            Expr::Const(_) => Ty::Unknown,
            _ => self.children(expr),
        }
    }

    fn children(&mut self, expr: &Expr) -> Ty {
        self.scoped(|reader| {
            visit::visit_expr(reader, expr);
            Ty::Unknown
        })
    }

    /// Reads tokens that may be statements, or expressions between commas.
    fn tokens(&mut self, tokens: TokenStream) {
        let list = |input: ParseStream| Punctuated::<Expr, Token![,]>::parse_terminated(input);
        if let Ok(statements) = Block::parse_within.parse2(tokens.clone()) {
            self.block(&statements);
        } else if let Ok(list) = list.parse2(tokens) {
            list.iter().for_each(|expr| self.visit_expr(expr));
        }
    }
}

/// The walk through all syntax that tells nothing about a type.
impl Visit<'_> for Reader<'_> {
    fn visit_expr(&mut self, expr: &Expr) {
        self.expr(expr);
    }

    fn visit_block(&mut self, block: &Block) {
        self.block(&block.stmts);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        if self.cfg.keep(&arm.attrs) {
            let outer = self.locals.len();
            visit::visit_arm(self, arm);
            self.locals.truncate(outer);
        }
    }

    fn visit_field_value(&mut self, field: &syn::FieldValue) {
        if self.cfg.keep(&field.attrs) {
            self.expr(&field.expr);
        }
    }

    fn visit_pat_ident(&mut self, name: &syn::PatIdent) {
        self.locals.push((name.ident.to_string(), Ty::Unknown));
        visit::visit_pat_ident(self, name);
    }

    fn visit_type(&mut self, ty: &Type) {
        self.summary.records.extend(records_in(&self.context, ty));
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if DIAGNOSTICS.iter().any(|name| call.path.is_ident(name)) {
            return;
        }
        let before = std::mem::replace(&mut self.is_in_arguments_of_macro, true);
        self.tokens(call.tokens.clone());
        self.is_in_arguments_of_macro = before;
        let Some(found) = self.context.program.find_macro(self.context.scope, &call.path) else {
            return;
        };
        // A macro may call another of its own rules, but is not followed for ever.
        if self.macros.iter().filter(|open| std::ptr::eq(**open, found)).count() < 2 {
            let locals = std::mem::take(&mut self.locals);
            self.macros.push(found);
            expansions(&found.rules, &call.tokens).into_iter().for_each(|body| self.tokens(body));
            self.macros.pop();
            self.locals = locals;
        }
    }
}

fn attributes(expr: &Expr) -> &[Attribute] {
    macro_rules! of {
        ($($Kind:ident)*) => {
            match expr {
                $(Expr::$Kind(expr) => &expr.attrs,)*
                _ => &[],
            }
        };
    }
    match expr {
        // The attributes of such a statement are parsed as those of its first operand.
        Expr::Assign(assignment) => attributes(&assignment.left),
        Expr::Binary(binary) => attributes(&binary.left),
        _ => of!(Block Call Field ForLoop If Index Loop Macro Match MethodCall Paren Path Return
            Tuple Unary Unsafe While),
    }
}
