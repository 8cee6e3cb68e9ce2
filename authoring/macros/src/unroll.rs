//! Unrolls each `for` whose bounds are constants, so that the arrays it indexes stay in registers.
//!
//! The body becomes a closure. A loop is left as it is wherever that could change its meaning.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, ExprForLoop, Ident, Item, Label, Lifetime, Lit, Local, Macro, Pat};
use syn::{RangeLimits, Signature, Type, parse_quote};

/// Methods that give at most as many items as they are called on.
const ADAPTERS: [&str; 8] =
    ["rev", "enumerate", "zip", "step_by", "skip", "take", "copied", "into_iter"];
/// Macros that are known to hold no jump.
const PLAIN_MACROS: [&str; 8] =
    ["assert", "assert_eq", "assert_ne", "debug_assert", "panic", "unreachable", "matches", "cfg"];

pub(crate) fn rewrite(signature: &mut Signature, body: &mut Block) {
    let mut names = Names::default();
    names.visit_signature_mut(signature);
    names.visit_block_mut(body);
    Unroller { names, copies: Vec::new() }.visit_block_mut(body);
}

/// The variables of a function.
#[derive(Default)]
struct Names {
    all: HashSet<Ident>,
    /// Those that are declared without a value, which a closure cannot give them.
    late: HashSet<Ident>,
    /// Those that seem to hold a `&mut`, which a closure cannot give them either.
    borrowers: HashSet<Ident>,
}

fn mentions_mut(code: &impl ToTokens) -> bool {
    code.to_token_stream().to_string().contains("mut ")
}

impl Names {
    fn declared_by(pattern: &mut Pat) -> HashSet<Ident> {
        let mut declared = Self::default();
        declared.visit_pat_mut(pattern);
        declared.all
    }
}

impl VisitMut for Names {
    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.all.insert(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_pat_type_mut(&mut self, typed: &mut syn::PatType) {
        if mentions_mut(&typed.ty) {
            self.borrowers.extend(Self::declared_by(&mut typed.pat));
        }
        visit_mut::visit_pat_type_mut(self, typed);
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        let is_borrower = |value: &Expr| match value {
            Expr::Path(path) => {
                path.path.get_ident().is_some_and(|name| self.borrowers.contains(name))
            }
            other => mentions_mut(other),
        };
        match &local.init {
            None => self.late.extend(Self::declared_by(&mut local.pat)),
            Some(init) if is_borrower(&init.expr) => {
                self.borrowers.extend(Self::declared_by(&mut local.pat))
            }
            Some(_) => {}
        }
        visit_mut::visit_local_mut(self, local);
    }
}

struct Unroller {
    names: Names,
    /// For each loop so far at this depth, a constant expression for the copies that it makes.
    copies: Vec<TokenStream>,
}

impl Unroller {
    /// Constants are known by their capitals.
    fn is_constant(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Lit(literal) => matches!(literal.lit, Lit::Int(_)),
            Expr::Path(path) => path.path.segments.last().is_some_and(|last| {
                let name = last.ident.to_string();
                name == name.to_uppercase() && !self.names.all.contains(&last.ident)
            }),
            Expr::Binary(both) => self.is_constant(&both.left) && self.is_constant(&both.right),
            Expr::MethodCall(call) => call.method == "len" && self.is_constant(&call.receiver),
            Expr::Unary(syn::ExprUnary { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Cast(syn::ExprCast { expr, .. }) => self.is_constant(expr),
            _ => false,
        }
    }

    /// A constant expression for the most steps that a loop over `items` takes.
    fn steps(&self, items: &Expr) -> Option<TokenStream> {
        match items {
            Expr::Range(range) => {
                let (start, end) = range.start.as_ref().zip(range.end.as_ref())?;
                let last = i128::from(matches!(range.limits, RangeLimits::Closed(_)));
                let is_constant = self.is_constant(start) && self.is_constant(end);
                let [start, end] = [start, end].map(|bound| widened(bound));
                is_constant.then(|| quote!(#end - #start + #last))
            }
            Expr::MethodCall(call) if call.method == "iter" => {
                let array = &call.receiver;
                self.is_constant(array).then(|| quote!(<[_]>::len(&#array) as i128))
            }
            Expr::MethodCall(call) if ADAPTERS.iter().any(|name| call.method == name) => {
                self.steps(&call.receiver)
            }
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.steps(expr)
            }
            _ => None,
        }
    }

    /// `inner` counts the copies that the loops within it make.
    fn unrolled(
        &self,
        rolled: &ExprForLoop,
        steps: &TokenStream,
        inner: &TokenStream,
    ) -> Option<Expr> {
        let ExprForLoop { attrs, pat, expr: items, .. } = rolled;
        let mut body = rolled.body.clone();
        let label = rolled.label.as_ref().map(|label| &label.name);
        let mut jumps = Jumps { label, names: &self.names, within: Vec::new(), is_free: true };
        jumps.visit_block_mut(&mut body);
        if !jumps.is_free || !attrs.is_empty() || matches!(**pat, Pat::Wild(_) | Pat::Or(_)) {
            return None;
        }
        let unroll = quote!(::kernweave_device::abi::unroll);
        let steps = quote!(#unroll::unrolled_steps(#steps, #inner, cfg!(debug_assertions)));
        let this = Ident::new("unrolled", Span::mixed_site());
        let takes = (0..=6).map(|bit| {
            let take = format_ident!("take_{}", 1_u32 << bit);
            quote!(if const { (#steps >> #bit) & 1 == 1 } { #this.#take(); })
        });
        Some(parse_quote!({
            #[allow(unreachable_code, unused_parens, clippy::all)]
            {
                let mut #this = #unroll::Loop::new(#items, #[inline(always)] |#pat| {
                    #body
                    ::core::ops::ControlFlow::Continue(())
                });
                if const { #steps == 0 } { #this.roll(); }
                #(#takes)*
            }
        }))
    }
}

/// A constant as an `i128`. `D - 2` must not overflow, since the loop may stand behind `if D >= 2`.
fn widened(constant: &Expr) -> TokenStream {
    match constant {
        Expr::Binary(syn::ExprBinary {
            left,
            op: op @ (BinOp::Add(_) | BinOp::Sub(_) | BinOp::Mul(_)),
            right,
            ..
        }) => {
            let [left, right] = [left, right].map(|side| widened(side));
            quote!((#left #op #right))
        }
        Expr::Paren(inner) => widened(&inner.expr),
        other => quote!(((#other) as i128)),
    }
}

impl VisitMut for Unroller {
    fn visit_item_mut(&mut self, _: &mut Item) {}
    fn visit_type_mut(&mut self, _: &mut Type) {}

    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        let rolled = match expression {
            Expr::Const(_) => return,
            Expr::ForLoop(rolled) => rolled,
            _ => return visit_mut::visit_expr_mut(self, expression),
        };
        let before = self.copies.len();
        self.visit_block_mut(&mut rolled.body);
        let within = &self.copies[before..];
        let inner = quote!(0 #(+ #within)*);
        let Some(steps) = self.steps(&rolled.expr) else { return };
        let Some(unrolled) = self.unrolled(rolled, &steps, &inner) else { return };
        *expression = unrolled;
        self.copies.truncate(before);
        self.copies.push(
            quote!(::kernweave_device::abi::unroll::copies(#steps, #inner, cfg!(debug_assertions))),
        );
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let before = self.copies.len();
        visit_mut::visit_block_mut(self, block);
        // The constants that a block declares or imports are not known outside it.
        if block.stmts.iter().any(|statement| matches!(statement, syn::Stmt::Item(_))) {
            self.copies.truncate(before);
        }
    }
}

/// Turns a loop's own `break` and `continue` into returns, and finds what a closure cannot do.
struct Jumps<'a> {
    label: Option<&'a Lifetime>,
    names: &'a Names,
    /// The loops and labelled blocks between the loop and the expression that is visited.
    within: Vec<Target>,
    is_free: bool,
}

struct Target {
    label: Option<Lifetime>,
    is_loop: bool,
}

impl Jumps<'_> {
    /// Whether a jump ends this loop's step. One to an outer loop makes it not free.
    fn is_own(&mut self, label: Option<&Lifetime>) -> bool {
        let is_inner = |target: &Target| match label {
            Some(_) => target.label.as_ref() == label,
            None => target.is_loop,
        };
        let leaves = !self.within.iter().any(is_inner);
        self.is_free &= !leaves || label.is_none() || label == self.label;
        leaves
    }

    fn rebinds_a_borrower(&self, place: &Expr) -> bool {
        match place {
            Expr::Path(path) => {
                path.path.get_ident().is_some_and(|name| self.names.borrowers.contains(name))
            }
            Expr::Tuple(places) => places.elems.iter().any(|place| self.rebinds_a_borrower(place)),
            _ => false,
        }
    }

    fn enter(&mut self, label: Option<Label>, is_loop: bool, expression: &mut Expr) {
        self.within.push(Target { label: label.map(|label| label.name), is_loop });
        visit_mut::visit_expr_mut(self, expression);
        self.within.pop();
    }
}

impl VisitMut for Jumps<'_> {
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        self.is_free &= PLAIN_MACROS.iter().any(|name| call.path.is_ident(name));
    }

    fn visit_ident_mut(&mut self, name: &mut Ident) {
        self.is_free &= !self.names.late.contains(name);
    }

    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Closure(_) => {}
            Expr::Assign(assignment) if self.rebinds_a_borrower(&assignment.left) => {
                self.is_free = false
            }
            Expr::Return(_) | Expr::Try(_) => self.is_free = false,
            Expr::Break(jump) if self.is_own(jump.label.as_ref()) => {
                *expression = parse_quote!(return ::core::ops::ControlFlow::Break(()));
            }
            Expr::Continue(jump) if self.is_own(jump.label.as_ref()) => {
                *expression = parse_quote!(return ::core::ops::ControlFlow::Continue(()));
            }
            Expr::ForLoop(ExprForLoop { label, .. })
            | Expr::While(syn::ExprWhile { label, .. })
            | Expr::Loop(syn::ExprLoop { label, .. }) => {
                self.enter(label.clone(), true, expression)
            }
            Expr::Block(block) => self.enter(block.label.clone(), false, expression),
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loops_unrolled(body: &str) -> usize {
        let mut function: syn::ItemFn =
            syn::parse_str(&format!("fn f(n: usize) {{ {body} }}")).unwrap();
        rewrite(&mut function.sig, &mut function.block);
        function.to_token_stream().to_string().matches("Loop :: new").count()
    }

    #[test]
    fn nested_loops_with_constant_bounds_are_all_unrolled() {
        let nested = "for (q, c) in C.iter().enumerate() { for a in 0..D - 1 { assert!(q > a); } }";
        assert_eq!(loops_unrolled(nested), 2);
        assert_eq!(loops_unrolled("for i in (1..=Q).rev() { if i == n { break; } x[i] = 0; }"), 1);
    }

    #[test]
    fn other_loops_stay() {
        for body in [
            "for i in 0..n {}",
            "let N = n; for i in 0..N {}",
            "for i in 0..3 { return; }",
            "for i in 0..3 { mine!(i); }",
            "'outer: loop { for i in 0..3 { break 'outer; } }",
            "let mut last = &mut x[0]; for i in 0..3 { last = pick(i); }",
        ] {
            assert_eq!(loops_unrolled(body), 0, "{body}");
        }
    }
}
