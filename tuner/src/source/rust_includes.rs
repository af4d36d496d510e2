//! Makes a Rust kernel one text, since a table embeds it far from its neighbours.

use std::ops::Range;
use std::path::{Path, PathBuf};

use pretune_schema::{Diagnostic, read_source};
use proc_macro2::{Literal, TokenStream, TokenTree};

use crate::error::Result;

const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 32;

/// The text with each `mod x;`, `include!` and `include_str!` inlined, and all the files read.
pub fn flatten(path: PathBuf, text: String) -> Result<(String, Vec<(PathBuf, String)>)> {
    let mut files = vec![(path.clone(), text.clone())];
    let flat = inline(&path, &text, &path.with_file_name(""), 0, &mut files)?;
    let mut seen = std::collections::BTreeSet::new();
    files.retain(|(path, _)| seen.insert(path.clone()));
    Ok((flat, files))
}

enum Mention {
    /// The range is that of the semicolon.
    Module(String),
    Code(String),
    Text(String),
    Bytes,
}

fn inline(
    path: &Path,
    text: &str,
    modules: &Path,
    depth: usize,
    files: &mut Vec<(PathBuf, String)>,
) -> Result<String> {
    let mut found = Vec::new();
    // What does not even lex is left for rustc to explain.
    mentions(text.parse().unwrap_or_default(), &mut found);
    let (mut flat, mut copied) = (String::new(), 0);
    for (range, mention) in found {
        let error = |message: String, help| Diagnostic::new(path, message, help).at(text, range.start);
        if depth == MAX_DEPTH || files.len() == MAX_FILES {
            return Err(error(
                format!("this nests over {MAX_DEPTH} deep or reads over {MAX_FILES} files"),
                "break the cycle",
            )
            .into());
        }
        let file = match &mention {
            Mention::Bytes => {
                return Err(error(
                    "a table cannot embed this file".into(),
                    "pass the data as a buffer, or use `include_str!`",
                )
                .into());
            }
            Mention::Module(name) if modules.join(name).join("mod.rs").is_file() => {
                modules.join(name).join("mod.rs")
            }
            Mention::Module(name) => modules.join(format!("{name}.rs")),
            Mention::Code(name) | Mention::Text(name) => path.with_file_name("").join(name),
        };
        let content = read_source(&file).map_err(|cause| {
            error(format!("{} cannot be read: {cause}", file.display()), "check the path")
        })?;
        files.push((file.clone(), content.clone()));
        flat += &text[copied..range.start];
        copied = range.end;
        match mention {
            Mention::Module(name) => {
                flat +=
                    &format!(" {{ {}\n}}", inline(&file, &content, &modules.join(name), depth + 1, files)?)
            }
            Mention::Text(_) | Mention::Bytes => flat += &Literal::string(&content).to_string(),
            Mention::Code(_) => {
                let code = inline(&file, &content, modules, depth + 1, files)?;
                if syn::parse_str::<syn::Expr>(&code).is_ok() {
                    flat += &format!("({code}\n)");
                } else {
                    flat += &format!("{code}\n");
                    copied = text.len() - text[copied..].trim_start().trim_start_matches(';').len();
                }
            }
        }
    }
    Ok(flat + &text[copied..])
}

fn mentions(tokens: TokenStream, found: &mut Vec<(Range<usize>, Mention)>) {
    use TokenTree::{Group, Ident, Punct};
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    for index in 0..tokens.len() {
        match &tokens[index..] {
            [Ident(keyword), Ident(name), Punct(end), ..] if keyword == "mod" && end.as_char() == ';' => {
                found.push((end.span().byte_range(), Mention::Module(name.to_string())));
            }
            [Ident(name), Punct(bang), Group(group), ..]
                if bang.as_char() == '!' && (name == "include" || name == "include_str") =>
            {
                let Ok(file) = syn::parse2::<syn::LitStr>(group.stream()) else { continue };
                let mention = if name == "include" { Mention::Code } else { Mention::Text };
                found.push((
                    name.span().byte_range().start..group.span().byte_range().end,
                    mention(file.value()),
                ));
            }
            [Ident(name), Punct(bang), ..] if bang.as_char() == '!' && name == "include_bytes" => {
                found.push((name.span().byte_range(), Mention::Bytes))
            }
            [Group(group), ..] => mentions(group.stream(), found),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_and_includes_are_inlined_and_cycles_refused() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for (name, text) in [
            ("a.rs", "fn a() {}"),
            ("b.rs", "fn b() {}"),
            ("n.in", "1 + 2"),
            ("loop.rs", "include!(\"loop.rs\");"),
        ] {
            std::fs::write(path(name), text).unwrap();
        }
        let text = "// é mod c;\nmod a;\ninclude!(\"b.rs\");\nconst N: u8 = include!(\"n.in\") * 2;";
        let (flat, files) = flatten(path("k.rs"), text.into()).unwrap();
        assert_eq!(flat, "// é mod c;\nmod a { fn a() {}\n}\nfn b() {}\n\nconst N: u8 = (1 + 2\n) * 2;");
        assert_eq!(files.len(), 4);
        assert!(
            flatten(path("k.rs"), "include!(\"loop.rs\");".into()).unwrap_err().to_string().contains("cycle")
        );
    }
}
