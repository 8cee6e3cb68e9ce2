//! Makes the bodies of functions fit for all devices: portable, unrolled and inlined.

use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, ImplItemFn, ItemFn, Signature, TraitItemFn, parse_quote};

use crate::{portable, unroll};

/// Rewrites each function that it visits, and those within it.
pub(crate) struct Helpers;

/// Whether an attribute of one of these names is among them, under any path.
fn has(attributes: &[Attribute], names: &[&str]) -> bool {
    let mut last = attributes.iter().filter_map(|attribute| attribute.path().segments.last());
    last.any(|segment| names.iter().any(|name| segment.ident == name))
}

fn rewrite(attributes: &mut Vec<Attribute>, signature: &mut Signature, body: &mut Block) {
    // A constant function cannot call a trait, and a marked one has its turn later.
    if signature.constness.is_some() || has(attributes, &["kernel", "helper"]) {
        return;
    }
    unroll::rewrite(signature, body);
    portable::rewrite(body);
    if !has(attributes, &["inline"]) {
        attributes.push(parse_quote!(#[inline(always)]));
    }
}

impl VisitMut for Helpers {
    fn visit_item_fn_mut(&mut self, function: &mut ItemFn) {
        visit_mut::visit_item_fn_mut(self, function);
        rewrite(&mut function.attrs, &mut function.sig, &mut function.block);
    }

    fn visit_impl_item_fn_mut(&mut self, function: &mut ImplItemFn) {
        visit_mut::visit_impl_item_fn_mut(self, function);
        rewrite(&mut function.attrs, &mut function.sig, &mut function.block);
    }

    fn visit_trait_item_fn_mut(&mut self, function: &mut TraitItemFn) {
        visit_mut::visit_trait_item_fn_mut(self, function);
        if let Some(body) = &mut function.default {
            rewrite(&mut function.attrs, &mut function.sig, body);
        }
    }
}
