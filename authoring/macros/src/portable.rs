//! Points the operations that differ between devices to versions that agree.

use quote::{ToTokens, format_ident};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, Item, Macro, Token, Type, parse_quote, parse_quote_spanned};

const UNARY: [&str; 23] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "exp", "exp2", "exp_m1", "ln", "ln_1p", "log2", "log10", "cbrt", "round", "erf", "sin_cos",
];
const BINARY: [&str; 9] =
    ["max", "min", "powf", "powi", "atan2", "hypot", "log", "rem_euclid", "div_euclid"];

pub(crate) fn rewrite(body: &mut Block) {
    Rewriter { is_in_macro: false }.visit_block_mut(body);
    let traits = parse_quote! {
        #[allow(unused_imports)]
        use ::kernweave_device::{Float as _, abi::Portable as _};
    };
    body.stmts.insert(0, traits);
}

struct Rewriter {
    /// A macro may use its arguments in a constant, so their operators stay.
    is_in_macro: bool,
}

impl VisitMut for Rewriter {
    // Items, types and the lengths of arrays are constants, which cannot call a trait.
    fn visit_item_mut(&mut self, _: &mut Item) {}
    fn visit_type_mut(&mut self, _: &mut Type) {}

    /// The arguments of a macro, if they read as expressions.
    fn visit_macro_mut(&mut self, call: &mut Macro) {
        let parsed = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        let Ok(mut arguments) = parsed else { return };
        let before = arguments.to_token_stream().to_string();
        arguments
            .iter_mut()
            .for_each(|argument| Self { is_in_macro: true }.visit_expr_mut(argument));
        if arguments.to_token_stream().to_string() != before {
            call.tokens = arguments.into_token_stream();
        }
    }

    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Const(_) => return,
            Expr::Repeat(array) => return self.visit_expr_mut(&mut array.expr),
            _ => visit_mut::visit_expr_mut(self, expression),
        }
        match expression {
            Expr::MethodCall(call) => {
                let names: &[&str] = match call.args.len() {
                    0 => &UNARY,
                    1 => &BINARY,
                    _ => &[],
                };
                if names.iter().any(|name| call.method == name) {
                    call.method = format_ident!("kw_{}", call.method);
                }
            }
            Expr::Path(path) if path.path.segments.len() == 2 => {
                let [float, method] = [0, 1].map(|n| &path.path.segments[n].ident);
                let is_float = float == "f32" || float == "f64";
                if is_float && UNARY.iter().chain(&BINARY).any(|name| method == name) {
                    path.path.segments[1].ident =
                        format_ident!("kw_{method}", span = method.span());
                }
            }
            Expr::Binary(binary) if !self.is_in_macro => {
                let (left, right, span) = (&binary.left, &binary.right, binary.op.span());
                let rem = format_ident!("kw_rem", span = span);
                match binary.op {
                    BinOp::Rem(_) => {
                        *expression = parse_quote_spanned!(span=> (#left).#rem(#right))
                    }
                    BinOp::RemAssign(_) => {
                        *expression = parse_quote!({
                            let (divisor, place) = (#right, &mut #left);
                            *place = (*place).#rem(divisor);
                        });
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
}
