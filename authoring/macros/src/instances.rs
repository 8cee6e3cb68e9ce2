//! The instances of a generic kernel, each of which gets its own PTX.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{ConstParam, Error, Expr, MetaNameValue, Result, Token};

/// A kernel has at most this many, since each is compiled for the GPU.
const MOST: usize = 64;

/// One choice of all generic parameters.
#[derive(Clone)]
pub(crate) struct Instance {
    /// What its symbol ends in.
    pub suffix: String,
    /// `f32`, `f64` or `()`.
    pub float: TokenStream,
    /// The value of each constant.
    pub constants: Vec<Expr>,
    /// A constant expression that holds for this choice.
    pub condition: TokenStream,
}

/// `options` list each constant's values, as in `D = [2, 3]`.
pub(crate) fn of(
    float: Option<&Ident>,
    constants: &[ConstParam],
    options: TokenStream,
) -> Result<Vec<Instance>> {
    let usage =
        "#[kernel] takes only the values of its const generics, as in `#[kernel(D = [2, 3])]`";
    let lists = Punctuated::<MetaNameValue, Token![,]>::parse_terminated.parse2(options.clone());
    let lists = lists.map_err(|_| Error::new_spanned(&options, usage))?;
    let is_known =
        |list: &&MetaNameValue| constants.iter().any(|one| list.path.is_ident(&one.ident));
    if let Some(unknown) = lists.iter().find(|list| !is_known(list)) {
        return Err(Error::new_spanned(unknown, usage));
    }

    let instance = |suffix: &str, float, condition| Instance {
        suffix: suffix.into(),
        float,
        constants: Vec::new(),
        condition,
    };
    let mut all = match float {
        None => vec![instance("", quote!(()), quote!(true))],
        Some(float) => vec![
            instance("_f32", quote!(f32), quote!(size_of::<#float>() == 4)),
            instance("_f64", quote!(f64), quote!(size_of::<#float>() == 8)),
        ],
    };
    for constant in constants {
        let name = &constant.ident;
        let values = match lists.iter().find(|list| list.path.is_ident(name)) {
            Some(MetaNameValue { value: Expr::Array(array), .. }) => Vec::from_iter(&array.elems),
            Some(only) => vec![&only.value],
            None if constant.ty.to_token_stream().to_string() == "bool" => {
                return Err(unlisted(constant, "[false, true]"));
            }
            None => return Err(unlisted(constant, "[2, 3]")),
        };
        let with = |before: &Instance, (number, &value): (usize, &&Expr)| {
            let Instance { suffix, float, constants, condition } = before.clone();
            Instance {
                suffix: format!("{suffix}_{number}"),
                float,
                constants: constants.into_iter().chain([value.clone()]).collect(),
                condition: quote!(#condition && #name == (#value)),
            }
        };
        let each = |before| values.iter().enumerate().map(move |value| with(before, value));
        all = all.iter().flat_map(each).collect();
        if all.len() > MOST {
            let cause = format!("a kernel has at most {MOST} instances; make some parameters");
            return Err(Error::new_spanned(&options, cause));
        }
    }
    Ok(all)
}

fn unlisted(constant: &ConstParam, example: &str) -> Error {
    let name = &constant.ident;
    let cause = format!(
        "the GPU's code is compiled ahead, so list the values of `{name}`: `#[kernel({name} = {example})]`"
    );
    Error::new_spanned(constant, cause)
}
