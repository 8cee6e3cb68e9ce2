//! Reads the expressions that may call something: operators, methods and paths.

use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, ReturnType};

use super::{Reader, records_in};
use crate::same_bits::operations::{differs, is_shared, returns_float, system_arguments};
use crate::same_bits::program::{Definition, FunctionId, segments};
use crate::same_bits::types::{Context, Ty};

impl Reader<'_> {
    pub(super) fn binary(&mut self, binary: &syn::ExprBinary) -> Ty {
        let left = self.expr(&binary.left);
        let right = self.expr(&binary.right);
        let Some(name) = operator(binary.op) else { return Ty::Unknown };
        if is_shared(name) && self.are_floats(name, &left, &right) {
            self.report(name, binary.op.span(), binary, !self.is_in_arguments_of_macro);
        }
        match (&left, &right) {
            (Ty::Float, Ty::Float) => Ty::Float,
            (Ty::Record(_), _) => self.call_on(&left, name, 2),
            _ => Ty::Unknown,
        }
    }

    /// Whether an operation that integers have too is evidently that of floats.
    fn are_floats(&self, name: &str, left: &Ty, right: &Ty) -> bool {
        match (left, right) {
            (Ty::Float, Ty::Float | Ty::Unknown) => true,
            (Ty::Unknown, Ty::Float) => !self.is_defined(name),
            _ => false,
        }
    }

    fn is_defined(&self, method: &str) -> bool {
        self.context.program.methods.contains_key(method)
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Ty {
        let receiver = self.expr(&call.receiver);
        let arguments: Vec<_> = call.args.iter().map(|argument| self.expr(argument)).collect();
        call.turbofish.iter().for_each(|list| self.visit_angle_bracketed_generic_arguments(list));
        let name = call.method.to_string();

        let is_own = self.context.program.method(&receiver, &name).is_some();
        let of_floats = match (&receiver, &arguments[..]) {
            (_, [other]) if is_shared(&name) => self.are_floats(&name, &receiver, other),
            _ if system_arguments(&name) != Some(arguments.len()) => false,
            (Ty::Unknown, _) => !self.is_defined(&name),
            _ => receiver == Ty::Float,
        };
        if of_floats && !is_own {
            self.report(&name, call.method.span(), call, true);
        }
        match (&receiver, name.as_str()) {
            _ if is_own => self.call_on(&receiver, &name, arguments.len() + 1),
            (Ty::Float, _) if returns_float(&name) => Ty::Float,
            (Ty::View(element), "center" | "at" | "along" | "laplacian" | "sum") => {
                (**element).clone()
            }
            (Ty::View(element), "array") => Ty::Sequence(element.clone()),
            (Ty::Sequence(_), "iter" | "iter_mut" | "into_iter" | "copied" | "rev") => receiver,
            (_, "clone") => receiver,
            _ => self.call_on(&receiver, &name, arguments.len() + 1),
        }
    }

    /// Notes a call of a type's function, and returns the type of its result.
    pub(super) fn call_on(&mut self, ty: &Ty, name: &str, arguments: usize) -> Ty {
        if *ty == Ty::Unknown && self.is_defined(name) {
            self.summary.open_calls.push((name.into(), arguments));
        }
        self.context
            .program
            .method(ty, name)
            .map(|function| self.call(function))
            .unwrap_or_default()
    }

    fn call(&mut self, function: FunctionId) -> Ty {
        self.summary.calls.push(function);
        let program = self.context.program;
        let ReturnType::Type(_, ty) = &program.functions[function].signature.output else {
            return Ty::Unknown;
        };
        let context = Context::of_function(program, function);
        self.summary.records.extend(records_in(&context, ty));
        context.ty(ty)
    }

    /// The struct that a path names, or the enum whose variant it names.
    pub(super) fn owner(&mut self, path: &[String]) -> Ty {
        for path in [path, &path[..path.len() - 1]] {
            if let Ty::Record(record) = self.context.named(path) {
                self.summary.records.push(record);
                return Ty::Record(record);
            }
        }
        Ty::Unknown
    }

    /// The type of a path's value or, if it has `arguments`, that of the call's result.
    pub(super) fn path(&mut self, expr: &syn::ExprPath, arguments: Option<usize>) -> Ty {
        visit::visit_expr_path(self, expr);
        let path = segments(&expr.path);
        let Some((name, prefix)) = path.split_last() else { return Ty::Unknown };
        let program = self.context.program;
        let if_called = |ty| if arguments.is_some() { ty } else { Ty::Unknown };

        if expr.qself.is_none() {
            let local = self.locals.iter().rfind(|(local, _)| prefix.is_empty() && local == name);
            if let Some((_, ty)) = local {
                return if arguments.is_none() { ty.clone() } else { Ty::Unknown };
            }
            let mut found = None;
            for definition in program.resolve(self.context.scope, &path) {
                found = match definition {
                    Definition::Function(function) => Some(if_called(self.call(*function))),
                    Definition::Record(_) => Some(self.owner(&path)),
                    Definition::Constant(ty, scope) => {
                        let context = Context::new(program, *scope);
                        self.summary.records.extend(records_in(&context, ty));
                        Some(context.ty(ty))
                    }
                    _ => found,
                };
            }
            if found.is_some() || prefix.is_empty() {
                return found.unwrap_or_default();
            }
        }

        let owner = match &expr.qself {
            Some(qualified) => self.context.ty(&qualified.ty),
            None => self.context.named(prefix),
        };
        self.owner(&path);
        let module = prefix.last().map(String::as_str);
        match owner {
            _ if self.context.program.method(&owner, name).is_some() => {
                if_called(self.call_on(&owner, name, 0))
            }
            Ty::Float if differs(name) => {
                let is_plain = expr.qself.is_none() && (prefix == ["f32"] || prefix == ["f64"]);
                self.report(name, expr.path.span(), expr, is_plain);
                if returns_float(name) { if_called(Ty::Float) } else { Ty::Unknown }
            }
            Ty::Float => match name.as_str() {
                "ZERO" | "ONE" | "EPSILON" | "MIN" | "MAX" | "INFINITY" | "NEG_INFINITY" => owner,
                "of" | "from" | "from_bits" => if_called(owner),
                _ => Ty::Unknown,
            },
            Ty::Unknown => self.call_on(&owner, name, arguments.unwrap_or(1)),
            _ if module == Some("math") && returns_float(name) => if_called(Ty::Float),
            _ => Ty::Unknown,
        }
    }
}

/// The method behind an arithmetic operator.
fn operator(operator: BinOp) -> Option<&'static str> {
    Some(match operator {
        BinOp::Add(_) => "add",
        BinOp::Sub(_) => "sub",
        BinOp::Mul(_) => "mul",
        BinOp::Div(_) => "div",
        BinOp::Rem(_) => "rem",
        BinOp::AddAssign(_) => "add_assign",
        BinOp::SubAssign(_) => "sub_assign",
        BinOp::MulAssign(_) => "mul_assign",
        BinOp::DivAssign(_) => "div_assign",
        BinOp::RemAssign(_) => "rem_assign",
        _ => return None,
    })
}
