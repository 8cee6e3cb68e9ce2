//! Turns the rules of a `macro_rules!` into ordinary syntax, with a placeholder for each `$name`.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};

/// The bodies of the rules that a call with these arguments may take, judged by the fixed tokens
/// at the start of each pattern. Every token keeps its line.
pub(super) fn expansions(rules: &TokenStream, arguments: &TokenStream) -> Vec<TokenStream> {
    let groups: Vec<_> = rules.clone().into_iter().filter_map(contents).collect();
    let rules = groups.chunks_exact(2).filter(|rule| may_match(&rule[0], arguments));
    rules.map(|rule| fill(rule[1].clone(), &visibilities(rule[0].clone()))).collect()
}

fn contents(token: TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) => Some(group.stream()),
        _ => None,
    }
}

fn is_one_of(token: &TokenTree, marks: &str) -> bool {
    matches!(token, TokenTree::Punct(mark) if marks.contains(mark.as_char()))
}

fn may_match(pattern: &TokenStream, arguments: &TokenStream) -> bool {
    let mut arguments = arguments.clone().into_iter();
    for token in pattern.clone() {
        if is_one_of(&token, "$") || matches!(token, TokenTree::Group(_)) {
            return true;
        }
        if arguments.next().is_none_or(|argument| argument.to_string() != token.to_string()) {
            return false;
        }
    }
    arguments.next().is_none()
}

/// The names in each `$name:vis`, which no identifier can stand for.
fn visibilities(pattern: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = pattern.into_iter().collect();
    let is_visibility = |three: &&[TokenTree]| {
        is_one_of(&three[1], ":") && matches!(&three[2], TokenTree::Ident(kind) if kind == "vis")
    };
    let own = tokens.windows(3).filter(is_visibility).map(|three| three[0].to_string());
    own.chain(tokens.iter().cloned().filter_map(contents).flat_map(visibilities)).collect()
}

/// Writes each repetition once.
fn fill(body: TokenStream, omitted: &[String]) -> TokenStream {
    let mut filled = TokenStream::new();
    let mut tokens = body.into_iter();
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Group(group) => {
                let mut copy = Group::new(group.delimiter(), fill(group.stream(), omitted));
                copy.set_span(group.span());
                filled.extend([TokenTree::Group(copy)]);
            }
            _ if is_one_of(&token, "$") => match tokens.next() {
                Some(TokenTree::Group(repeated)) => {
                    filled.extend(fill(repeated.stream(), omitted));
                    // In `$(a)*+` the first mark is a separator.
                    tokens.find(|token| is_one_of(token, "*+?"));
                    if tokens.clone().next().is_some_and(|token| is_one_of(&token, "*+")) {
                        tokens.next();
                    }
                }
                Some(TokenTree::Ident(name)) if !omitted.contains(&name.to_string()) => {
                    let text = match name.to_string().trim_start_matches("r#") {
                        "crate" => "crate".into(),
                        other => format!("__{other}"),
                    };
                    let span = token.span().join(name.span()).unwrap_or(name.span());
                    filled.extend([TokenTree::Ident(Ident::new(&text, span))]);
                }
                _ => {}
            },
            _ => filled.extend([token]),
        }
    }
    filled
}
