//! Decides whether `#[cfg]` keeps a piece of code, on the host or on the GPU.

use std::collections::HashMap;
use std::env;

use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Lit, Meta, MetaList, Token};

/// The options of one target, each with its values.
type Options = HashMap<String, Vec<String>>;

/// The two targets that kernels are compiled for.
pub(crate) struct Targets {
    host: Options,
    gpu: Options,
}

impl Targets {
    pub(crate) fn from_env() -> Self {
        let options = env::vars_os().filter_map(|(key, values)| {
            let name = key.to_str()?.strip_prefix("CARGO_CFG_")?.to_lowercase();
            Some((name, values.to_str()?.split(',').map(String::from).collect()))
        });
        Self::new(options.collect())
    }

    pub(super) fn new(mut host: Options) -> Self {
        for name in ["test", "doc", "doctest", "feature", "debug_assertions", "unix", "windows"] {
            host.entry(name.into()).or_default();
        }
        let mut gpu = host.clone();
        gpu.retain(|name, _| !name.starts_with("target_"));
        gpu.iter_mut().filter(|(name, _)| *name != "feature").for_each(|(_, set)| set.clear());
        gpu.insert("target_arch".into(), vec!["nvptx64".into()]);
        gpu.insert("target_os".into(), vec!["cuda".into()]);
        Self { host, gpu }
    }

    /// Whether code with these attributes is sure to be compiled for one of the targets.
    pub(super) fn keep(&self, attributes: &[Attribute]) -> bool {
        let conditions = || attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        [&self.host, &self.gpu].into_iter().any(|options| {
            conditions().all(|cfg| cfg.parse_args().is_ok_and(|c| holds(&c, options) == Some(true)))
        })
    }

    /// The attributes, with each `cfg_attr` replaced by those that it may add on the host.
    pub(super) fn expand(&self, attributes: &[Attribute]) -> Vec<Meta> {
        let expand = |attribute: &Attribute| match &attribute.meta {
            Meta::List(list) if list.path.is_ident("cfg_attr") => {
                let mut parts = parts(list).unwrap_or_default().into_iter();
                let is_off = parts.next().is_none_or(|c| holds(&c, &self.host) == Some(false));
                if is_off { Vec::new() } else { parts.collect() }
            }
            meta => vec![meta.clone()],
        };
        attributes.iter().filter(|it| !it.path().is_ident("doc")).flat_map(expand).collect()
    }
}

/// `None` if it depends on an option that cargo does not report, such as a build script's own.
fn holds(condition: &Meta, options: &Options) -> Option<bool> {
    let name = condition.path().get_ident()?.to_string();
    match condition {
        Meta::Path(_) => Some(!options.get(&name)?.is_empty()),
        Meta::NameValue(pair) => Some(options.get(&name)?.contains(&string(&pair.value)?)),
        Meta::List(list) => {
            let parts: Vec<_> = parts(list)?.iter().map(|part| holds(part, options)).collect();
            let any = |value| match parts.contains(&Some(value)) {
                true => Some(true),
                false => (!parts.contains(&None)).then_some(false),
            };
            match name.as_str() {
                "any" => any(true),
                "all" => any(false).map(|fails| !fails),
                "not" => any(false),
                _ => None,
            }
        }
    }
}

fn parts(list: &MetaList) -> Option<Vec<Meta>> {
    let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
    Some(parts.ok()?.into_iter().collect())
}

/// The text of a string literal.
pub(super) fn string(value: &Expr) -> Option<String> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}
