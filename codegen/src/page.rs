//! Lays tokens out as a file.
//!
//! `prettyplease` formats the code. Rows of data and embedded kernels go round it: it would spread
//! a row over many lines, and drop a kernel's comments.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

#[derive(Default)]
pub struct Page {
    /// Each with whether it may be indented, which would change a kernel's multi-line strings.
    splices: Vec<(String, bool)>,
}

/// Text on one line, with nothing in it that could end or reorder a comment.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if matches!(c, '"' | '\'' | '\\') { c.into() } else { c.escape_debug().to_string() })
        .collect()
}

pub fn doc(text: &str) -> TokenStream {
    let text = format!(" {}", printable(text));
    quote!(#[doc = #text])
}

/// An integer with no suffix.
pub fn number(n: impl TryInto<u64>) -> Literal {
    Literal::u64_unsuffixed(n.try_into().unwrap_or(u64::MAX))
}

/// An item on one line.
pub fn one_line(item: TokenStream) -> syn::Result<String> {
    let mut joined = String::new();
    for line in prettyplease::unparse(&syn::parse2(item)?).lines().map(str::trim) {
        if line.starts_with([')', ']', '}']) && joined.ends_with(',') {
            joined.pop();
        }
        if !(joined.is_empty() || joined.ends_with(['(', '[']) || line.starts_with([')', ']', '.'])) {
            joined.push(' ');
        }
        joined += line;
    }
    Ok(joined)
}

impl Page {
    /// Stands for items that are already laid out.
    pub fn items(&mut self, text: String) -> TokenStream {
        self.splice(text, true)
    }

    /// Stands for a user's items, which are left exactly as they are.
    pub fn verbatim(&mut self, text: String) -> TokenStream {
        self.splice(text, false)
    }

    fn splice(&mut self, text: String, indent: bool) -> TokenStream {
        let index = number(self.splices.len());
        self.splices.push((text, indent));
        quote!(splice!(#index);)
    }

    pub fn render(&self, header: &str, tokens: TokenStream) -> syn::Result<String> {
        let mut text = format!("// {}\n\n", printable(header));
        let formatted = prettyplease::unparse(&syn::parse2(tokens)?);
        let mut lines = formatted.lines().peekable();
        while let Some(line) = lines.next() {
            let code = line.trim_start();
            let margin = &line[..line.len() - code.len()];
            let index =
                code.strip_prefix("splice!(").and_then(|rest| rest.strip_suffix(");")?.parse::<usize>().ok());
            match index.and_then(|index| self.splices.get(index)) {
                Some((spliced, indent)) => {
                    let margin = |line: &str| if *indent && !line.is_empty() { margin } else { "" };
                    text.extend(spliced.lines().flat_map(|line| [margin(line), line, "\n"]));
                }
                None => text.extend([line, "\n"]),
            }
            let starts_item = |next: &&str| {
                ["///", "#[", "pub ", "impl", "fn ", "static ", "const ", "splice!"]
                    .iter()
                    .any(|start| next.trim_start().starts_with(start))
            };
            if code.ends_with([';', '}']) && lines.peek().is_some_and(starts_item) {
                text.push('\n');
            }
        }
        Ok(text)
    }
}
