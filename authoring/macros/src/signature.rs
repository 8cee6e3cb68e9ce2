//! Reads what a kernel touches from its signature.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::{ConstParam, Error, FnArg, GenericParam, Result, ReturnType, Type};

const MAX_ITEMS: usize = 16;
/// Known by name only so that a mistake with one gets a message of its own.
const VIEWS: [&str; 11] = [
    "Near", "Across", "Inside", "Line", "LineMut", "Row", "RowMut", "Gather", "Linked", "LinksMut",
    "Index",
];

pub(crate) struct Signature {
    /// The type parameter, if there is one.
    pub float: Option<Ident>,
    pub constants: Vec<ConstParam>,
    pub args: Vec<TokenStream>,
    pub outputs: Vec<TokenStream>,
    /// The traits that the compiler needs to find kinds. As bounds they give their own messages.
    pub bounds: Vec<TokenStream>,
    /// Whether the function returns a tuple, or nothing.
    pub is_tuple: bool,
}

impl Signature {
    pub fn of(signature: &syn::Signature) -> Result<Self> {
        if let Some(word) = signature.asyncness {
            return refuse(word, "a kernel cannot be async");
        }
        let raw = signature.unsafety.is_some();
        let (mut float, mut constants) = (None, Vec::new());
        for parameter in &signature.generics.params {
            match parameter {
                GenericParam::Const(constant) => constants.push(constant.clone()),
                GenericParam::Type(first) if float.is_none() => float = Some(first.ident.clone()),
                GenericParam::Type(_) => {
                    return refuse(parameter, "a kernel is generic over one `T: Float` at most");
                }
                GenericParam::Lifetime(_) => {
                    return refuse(parameter, "a kernel has no named lifetimes; leave them out");
                }
            }
        }
        // The compiler finds the kind of a value, and so sees through an alias. It could not do that
        // for `T`, while a launch has yet to infer it.
        let is_float = |written: &Type| match (bare(written), &float) {
            (Type::Path(path), Some(float)) => path.path.is_ident(float),
            _ => false,
        };
        let mut bounds = Vec::new();
        let mut kind_of = |name: &str, by: &str, written: &Type| {
            if is_float(written) {
                return kind(name, written);
            }
            let by = Ident::new(by, written.span());
            let by = quote_spanned!(written.span()=> ::kernweave_device::abi::#by);
            bounds.push(quote_spanned!(written.span()=> #written: #by));
            quote_spanned!(written.span()=> <#written as #by>::Kind)
        };
        let args = signature.inputs.iter().map(|input| match input {
            FnArg::Typed(input) => {
                argument(&input.ty, raw, |value| kind_of("Param", "Taken", value))
            }
            FnArg::Receiver(_) => refuse(input, "a kernel is a free function"),
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        let (results, is_tuple) = match &signature.output {
            ReturnType::Default => (Vec::new(), true),
            ReturnType::Type(_, result) => match bare(result) {
                Type::Tuple(tuple) => (tuple.elems.iter().collect(), true),
                single => (vec![single], false),
            },
        };
        if raw && !results.is_empty() {
            return refuse(
                &signature.output,
                "a raw kernel returns nothing; write through a `*mut T`",
            );
        }
        if args.len().max(results.len()) > MAX_ITEMS {
            let cause =
                "a kernel has at most 16 arguments and 16 results; put parameters in a struct";
            return refuse(&signature.ident, cause);
        }
        let outputs =
            results.into_iter().map(|result| kind_of("Write", "Returned", result)).collect();
        Ok(Self { float, constants, args, outputs, bounds, is_tuple })
    }
}

fn argument(
    written: &Type,
    raw: bool,
    by_value: impl FnOnce(&Type) -> TokenStream,
) -> Result<TokenStream> {
    let no_points = "a raw kernel has no point; take a field as `*const T` or `*mut T`";
    match bare(written) {
        Type::Reference(reference) => match (bare(&reference.elem), reference.mutability) {
            (Type::Slice(slice), None) => Ok(kind("Table", &slice.elem)),
            _ if raw => refuse(written, no_points),
            (Type::Slice(slice), Some(_)) => Ok(kind("TableMut", &slice.elem)),
            (view, _) if is_named(view, &VIEWS) => {
                refuse(written, "take this by value, without `&`")
            }
            (element, None) => Ok(kind("Read", element)),
            (element, Some(_)) => Ok(kind("Update", element)),
        },
        Type::Ptr(_) if !raw => refuse(written, "only an `unsafe` kernel takes pointers"),
        Type::Ptr(pointer) if pointer.mutability.is_some() => Ok(kind("AddressMut", &pointer.elem)),
        Type::Ptr(pointer) => Ok(kind("Address", &pointer.elem)),
        view if is_named(view, &VIEWS) && raw => refuse(written, no_points),
        Type::ImplTrait(_) => refuse(written, "a kernel is generic over one `T: Float` at most"),
        value => Ok(by_value(value)),
    }
}

fn kind(name: &str, element: &Type) -> TokenStream {
    let name = Ident::new(name, element.span());
    quote_spanned!(element.span()=> ::kernweave_device::abi::#name<#element>)
}

/// The type without the brackets that a person or a macro put around it.
fn bare(written: &Type) -> &Type {
    match written {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}

fn is_named(written: &Type, names: &[&str]) -> bool {
    let Type::Path(path) = bare(written) else { return false };
    path.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

fn refuse<T>(place: impl ToTokens, cause: &str) -> Result<T> {
    Err(Error::new_spanned(place, cause))
}
