//! What the source alone shows of a type, and which methods a value of it has.

use syn::{GenericArgument, Generics, Member, PathArguments, Type, TypeParamBound, WherePredicate};

use super::program::{DEPTH, Definition, FunctionId, Impl, Program, RecordId, ScopeId, segments};

/// A type, without its references.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Ty {
    #[default]
    Unknown,
    /// `f32`, `f64` or a `T: Float`.
    Float,
    /// A struct or enum of the kernel modules.
    Record(RecordId),
    /// An integer, or a type from elsewhere.
    Named(String),
    /// An array, a slice or an iterator over one.
    Sequence(Box<Ty>),
    /// A `Near` or its like, through which a kernel reads other points.
    View(Box<Ty>),
    Tuple(Vec<Ty>),
}

/// What gives the names in a type their meaning.
#[derive(Clone)]
pub(super) struct Context<'a> {
    pub(super) program: &'a Program,
    pub(super) scope: ScopeId,
    generics: Vec<&'a Generics>,
    self_type: Ty,
}

impl<'a> Context<'a> {
    pub(super) fn new(program: &'a Program, scope: ScopeId) -> Self {
        Self { program, scope, generics: Vec::new(), self_type: Ty::Unknown }
    }

    pub(super) fn of_function(program: &'a Program, function: FunctionId) -> Self {
        let function = &program.functions[function];
        let outer = function.owner.map(|owner| &program.impls[owner].generics);
        let generics = outer.into_iter().chain([&function.signature.generics]).collect();
        let self_type = function.owner.map(|owner| program.self_types[owner].clone());
        Self { program, scope: function.scope, generics, self_type: self_type.unwrap_or_default() }
    }

    pub(super) fn of_record(program: &'a Program, record: RecordId) -> Self {
        let record = &program.records[record];
        Self { generics: vec![&record.generics], ..Self::new(program, record.scope) }
    }

    pub(super) fn self_type(&self) -> Ty {
        self.self_type.clone()
    }

    pub(super) fn ty(&self, ty: &Type) -> Ty {
        self.within(ty, DEPTH)
    }

    /// The type that a path without arguments names.
    pub(super) fn named(&self, path: &[String]) -> Ty {
        self.path(path, None, DEPTH)
    }

    fn within(&self, ty: &Type, depth: u32) -> Ty {
        match ty {
            Type::Reference(reference) => self.within(&reference.elem, depth),
            Type::Paren(inner) => self.within(&inner.elem, depth),
            Type::Array(array) => Ty::Sequence(self.within(&array.elem, depth).into()),
            Type::Slice(slice) => Ty::Sequence(self.within(&slice.elem, depth).into()),
            Type::Tuple(t) => Ty::Tuple(t.elems.iter().map(|ty| self.within(ty, depth)).collect()),
            Type::ImplTrait(ty) if ty.bounds.iter().any(is_float) => Ty::Float,
            Type::Path(ty) if ty.qself.is_none() => {
                self.path(&segments(&ty.path), first_argument(&ty.path), depth)
            }
            _ => Ty::Unknown,
        }
    }

    fn path(&self, path: &[String], argument: Option<&Type>, depth: u32) -> Ty {
        let Some(last) = path.last().filter(|_| depth > 0) else { return Ty::Unknown };
        let mut parameters = self.generics.iter().flat_map(|generics| generics.type_params());
        if path[0] == "Self" || parameters.any(|parameter| parameter.ident == path[0]) {
            return match path {
                [name] if name == "Self" => self.self_type(),
                [name] if self.generics.iter().any(|g| bounds_by_float(g, name)) => Ty::Float,
                _ => Ty::Unknown,
            };
        }
        for definition in self.program.resolve(self.scope, path) {
            match definition {
                Definition::Record(record) => return Ty::Record(*record),
                Definition::Alias(ty, scope) => {
                    return Self::new(self.program, *scope).within(ty, depth - 1);
                }
                Definition::Trait => return Ty::Unknown,
                _ => {}
            }
        }
        let element = || argument.map(|ty| self.within(ty, depth)).unwrap_or_default().into();
        match last.as_str() {
            "f32" | "f64" => Ty::Float,
            "Near" | "Gather" | "Across" | "Linked" | "LinksMut" => Ty::View(element()),
            _ => Ty::Named(last.clone()),
        }
    }

    pub(super) fn field(&self, of: &Ty, member: &Member) -> Option<Ty> {
        match (of, member) {
            (Ty::Tuple(parts), Member::Unnamed(at)) => parts.get(at.index as usize).cloned(),
            (Ty::Record(record), _) => {
                let [fields] = &self.program.records[*record].variants[..] else { return None };
                let (_, field) =
                    fields.members().zip(fields).find(|(name, _)| same(name, member))?;
                Some(Self::of_record(self.program, *record).ty(&field.ty))
            }
            _ => None,
        }
    }
}

/// The type that an `impl` block is for.
pub(super) fn self_type(program: &Program, block: &Impl) -> Ty {
    let context = Context { generics: vec![&block.generics], ..Context::new(program, block.scope) };
    block.self_type.as_ref().map(|ty| context.ty(ty)).unwrap_or_default()
}

impl Program {
    /// The function that `name` is for a known type: its own, or else one that a trait provides.
    /// Nothing, if that is a choice between several `impl` blocks.
    pub(super) fn method(&self, of: &Ty, name: &str) -> Option<FunctionId> {
        let named = self.methods.get(name).filter(|_| *of != Ty::Unknown)?;
        let rank = |owner: usize| {
            let block = &self.impls[owner];
            if block.self_type.is_some() {
                let is_for_type = self.self_types[owner] == *of;
                return is_for_type.then_some(u8::from(block.trait_name.is_some()));
            }
            let mut impls = self.impls.iter().zip(&self.self_types);
            impls.any(|(other, ty)| ty == of && other.trait_name == block.trait_name).then_some(2)
        };
        let ranked = named.iter().filter_map(|&(function, owner)| Some((rank(owner)?, function)));
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort();
        match ranked[..] {
            [(best, _), (next, _), ..] if best == next => None,
            _ => ranked.first().map(|&(_, function)| function),
        }
    }
}

fn same(a: &Member, b: &Member) -> bool {
    match (a, b) {
        (Member::Named(a), Member::Named(b)) => a == b,
        (Member::Unnamed(a), Member::Unnamed(b)) => a.index == b.index,
        _ => false,
    }
}

fn first_argument(path: &syn::Path) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &path.segments.last()?.arguments else { return None };
    list.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

fn is_float(bound: &TypeParamBound) -> bool {
    let TypeParamBound::Trait(bound) = bound else { return false };
    bound.path.segments.last().is_some_and(|segment| segment.ident == "Float")
}

fn bounds_by_float(generics: &Generics, name: &str) -> bool {
    let direct = generics.type_params().filter(|p| p.ident == name).flat_map(|p| &p.bounds);
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let in_clause = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(predicate) => match &predicate.bounded_ty {
            Type::Path(ty) if ty.path.is_ident(name) => Some(&predicate.bounds),
            _ => None,
        },
        _ => None,
    });
    direct.chain(in_clause.flatten()).any(is_float)
}
