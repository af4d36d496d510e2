//! Inlines the files that a Rust kernel names, since a table embeds the kernel far from its neighbours.
//!
//! Only rustc knows for certain which files it reads, so [`InlinedKernel::require_complete`] holds the result against its list.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pretune_schema::{Diagnostic, read_source};
use proc_macro2::{Delimiter, Literal, TokenStream, TokenTree};

const MAX_FILES: usize = 1000;
const MAX_FILE_DEPTH: usize = 32;
/// rustc itself runs out of stack at a few times this many nested brackets.
const MAX_BRACKET_DEPTH: usize = 256;

/// A kernel as one text.
pub struct InlinedKernel {
    /// The kernel, with each `mod x;`, `include!` and `include_str!` replaced by its file.
    pub text: String,
    /// The path and the text of the kernel's own file, and then of each other file once.
    pub files: Vec<(PathBuf, String)>,
}

/// The place where one file names another.
struct Mention {
    /// The bytes that the other file replaces. For a module that is only the semicolon.
    range: Range<usize>,
    file: PathBuf,
    kind: MentionKind,
}

enum MentionKind {
    /// `mod x;`, with the folder of the module's own children. Under a `cfg`, its file need not exist.
    Module {
        children: PathBuf,
        is_conditional: bool,
    },
    /// `include!`. If it stands alone as an item or a statement, this has the end of its semicolon.
    Code {
        statement_end: Option<usize>,
    },
    Text,
}

/// The folders in which rustc looks for the file of a module that is declared at some place.
struct ModuleFolders {
    by_name: PathBuf,
    by_path_attribute: PathBuf,
}

impl InlinedKernel {
    pub fn new(path: PathBuf, text: String) -> Result<Self, Diagnostic> {
        let mut files = vec![(path.clone(), text.clone())];
        let text = inline(&path, &text, path.with_file_name(""), 0, &mut files)?;
        let mut seen = BTreeSet::new();
        files.retain(|(path, _)| seen.insert(path.clone()));
        Ok(Self { text, files })
    }

    /// Whether rustc could be made to read another file. That takes one of these words, even from a macro.
    pub fn may_read_files(&self) -> bool {
        self.files.iter().any(|(_, text)| text.contains("mod") || text.contains("include"))
    }

    /// Fails if rustc `read` a file that was not inlined, since a table would then compile code that was never verified.
    pub fn require_complete(&self, read: &[PathBuf]) -> Result<(), Diagnostic> {
        let inlined = BTreeSet::from_iter(self.files.iter().filter_map(|(path, _)| path.canonicalize().ok()));
        let Some(other) =
            read.iter().find(|path| path.canonicalize().is_ok_and(|path| !inlined.contains(&path)))
        else {
            return Ok(());
        };
        let help = "name it by a literal path in `include!`, `include_str!` or `#[path]`, or pass its data as a buffer";
        Err(Diagnostic::new(
            &self.files[0].0,
            format!("reads {} in a way that a table cannot embed", other.display()),
            help,
        ))
    }
}

/// Returns a file's text with all that it names inlined, and adds those files to `files`.
fn inline(
    path: &Path,
    text: &str,
    children: PathBuf,
    depth: usize,
    files: &mut Vec<(PathBuf, String)>,
) -> Result<String, Diagnostic> {
    let error = |offset, message: String, help| Diagnostic::new(path, message, help).at(text, offset);
    let (mut mentions, folder) = (Vec::new(), path.with_file_name(""));
    let folders = ModuleFolders { by_name: children, by_path_attribute: folder.clone() };
    // What does not even lex is left for rustc to explain.
    find_mentions(text.parse().unwrap_or_default(), &folder, &folders, 0, &mut mentions).map_err(
        |offset| error(offset, format!("brackets nest over {MAX_BRACKET_DEPTH} deep"), "flatten the code"),
    )?;

    let (mut flat, mut copied) = (String::new(), 0);
    for Mention { range, file, kind } in mentions {
        if depth == MAX_FILE_DEPTH || files.len() == MAX_FILES {
            let message = format!("this nests over {MAX_FILE_DEPTH} deep or reads over {MAX_FILES} files");
            return Err(error(range.start, message, "break the cycle"));
        }
        let content = match (read_source(&file), &kind) {
            (Ok(content), _) => content,
            (Err(_), MentionKind::Module { is_conditional: true, .. }) => continue,
            (Err(cause), _) => {
                return Err(error(
                    range.start,
                    format!("{} cannot be read: {cause}", file.display()),
                    "check the path",
                ));
            }
        };
        files.push((file.clone(), content.clone()));
        flat += &text[copied..range.start];
        copied = range.end;
        flat += &match kind {
            MentionKind::Module { children, .. } => {
                format!(" {{ {}\n}}", inline(&file, &content, children, depth + 1, files)?)
            }
            MentionKind::Text => Literal::string(&content).to_string(),
            MentionKind::Code { statement_end } => {
                let code = inline(&file, &content, file.with_file_name(""), depth + 1, files)?;
                match statement_end.filter(|_| ends_as_items_do(&code)) {
                    Some(end) => {
                        copied = end;
                        format!("{code}\n")
                    }
                    None => format!("({code}\n)"),
                }
            }
        };
    }
    Ok(flat + &text[copied..])
}

fn ends_as_items_do(code: &str) -> bool {
    code.parse::<TokenStream>().unwrap_or_default().into_iter().last().as_ref().is_none_or(ends_an_item)
}

fn ends_an_item(token: &TokenTree) -> bool {
    is_punct(token, ';') || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Finds the mentions of other files, in order. `folder` is that of this file. An error has the offset of a bracket that is too deep.
fn find_mentions(
    tokens: TokenStream,
    folder: &Path,
    modules: &ModuleFolders,
    depth: usize,
    found: &mut Vec<Mention>,
) -> Result<(), usize> {
    use TokenTree::{Group, Ident};
    let (tokens, mut item_start) = (Vec::from_iter(tokens), 0);
    for (index, token) in tokens.iter().enumerate() {
        // These are the tokens of the current item so far, such as its attributes.
        let before = &tokens[item_start..index];
        match (before, &tokens[index..]) {
            ([attributes @ .., Ident(keyword), Ident(name)], _) if keyword == "mod" => {
                let name = name.to_string().replace("r#", "");
                let given = attribute(attributes, "path").and_then(|value| literal_text(&value[1..]));
                let given = given.map(|path| modules.by_path_attribute.join(path));
                if let Group(body) = token {
                    let inner = given.unwrap_or_else(|| modules.by_name.join(name));
                    let inner = ModuleFolders { by_name: inner.clone(), by_path_attribute: inner };
                    find_mentions(within_limit(body, depth)?, folder, &inner, depth + 1, found)?;
                } else if is_punct(token, ';') {
                    let own = modules.by_name.join(&name);
                    let (file, children) = match given {
                        Some(file) => (file.clone(), file.with_file_name("")),
                        None if own.join("mod.rs").is_file() => (own.join("mod.rs"), own),
                        None => (own.with_extension("rs"), own),
                    };
                    let kind = MentionKind::Module {
                        children,
                        is_conditional: attribute(attributes, "cfg").is_some(),
                    };
                    found.push(Mention { range: token.span().byte_range(), file, kind });
                }
            }
            ([.., Ident(name), bang], [Group(group), after @ ..])
                if is_punct(bang, '!') && (name == "include" || name == "include_str") =>
            {
                let end = group.span().byte_range().end;
                let statement_end = match after.first() {
                    _ if before.len() > 2 && !is_punct(&before[0], '#') => None,
                    Some(next) if is_punct(next, ';') => Some(next.span().byte_range().end),
                    _ => ends_an_item(token).then_some(end),
                };
                let kind =
                    if name == "include" { MentionKind::Code { statement_end } } else { MentionKind::Text };
                let file =
                    literal_text(&Vec::from_iter(within_limit(group, depth)?)).map(|name| folder.join(name));
                found.extend(file.map(|file| Mention {
                    range: name.span().byte_range().start..end,
                    file,
                    kind,
                }));
            }
            (_, [Group(group), ..]) => {
                find_mentions(within_limit(group, depth)?, folder, modules, depth + 1, found)?
            }
            _ => {}
        }
        if ends_an_item(token) {
            item_start = index + 1;
        }
    }
    Ok(())
}

fn within_limit(group: &proc_macro2::Group, depth: usize) -> Result<TokenStream, usize> {
    if depth < MAX_BRACKET_DEPTH { Ok(group.stream()) } else { Err(group.span().byte_range().start) }
}

/// Returns what follows an attribute's name within its brackets, if some tokens have that attribute and anything does.
fn attribute(tokens: &[TokenTree], name: &str) -> Option<Vec<TokenTree>> {
    tokens.iter().find_map(|token| {
        let TokenTree::Group(group) = token else { return None };
        let mut inner = group.stream().into_iter();
        let is_it = matches!(inner.next()?, TokenTree::Ident(first) if first == name);
        Some(Vec::from_iter(inner)).filter(|rest| is_it && !rest.is_empty())
    })
}

/// Returns the value of a string literal, or of a `concat!` of such.
fn literal_text(tokens: &[TokenTree]) -> Option<String> {
    let value = |token: &TokenTree| {
        Some(syn::parse2::<syn::LitStr>(TokenTree::Literal(literal(token)?).into()).ok()?.value())
    };
    match tokens {
        [TokenTree::Ident(name), _, TokenTree::Group(parts), ..] if name == "concat" => parts
            .stream()
            .into_iter()
            .filter(|token| !is_punct(token, ','))
            .map(|token| value(&token))
            .collect(),
        [only] | [only, TokenTree::Punct(_)] => value(only),
        _ => None,
    }
}

fn literal(token: &TokenTree) -> Option<Literal> {
    if let TokenTree::Literal(literal) = token { Some(literal.clone()) } else { None }
}

/// Returns the files in a compiler's dependency output, from its empty rule for each.
pub fn dependencies(makefile: &str) -> Vec<PathBuf> {
    let targets =
        makefile.lines().filter(|line| !line.starts_with("# ")).filter_map(|line| line.strip_suffix(':'));
    targets.map(|target| target.replace("\\ ", " ").into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inlines the first of some files, and returns the text or the error.
    fn inlined(files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::create_dir_all(root.path().join(name).with_file_name("")).unwrap();
            std::fs::write(root.path().join(name), text).unwrap();
        }
        InlinedKernel::new(root.path().join(files[0].0), files[0].1.into())
            .map_or_else(|error| error.to_string(), |kernel| kernel.text)
    }

    #[test]
    fn an_include_is_inlined_as_items_or_as_an_expression() {
        let kernel = "// é mod c;\ninclude!(\"b.rs\");\nconst N: u8 = include!(concat!(\"n\", \".in\")) * 2; fn f() { include!(\"n.in\"); }";
        let text = inlined(&[("k.rs", kernel), ("b.rs", "fn b() {}"), ("n.in", "1 + 2")]);
        assert_eq!(text, "// é mod c;\nfn b() {}\n\nconst N: u8 = (1 + 2\n) * 2; fn f() { (1 + 2\n); }");
    }

    #[test]
    fn a_module_is_the_file_that_rustc_would_read() {
        let text = inlined(&[
            (
                "k.rs",
                r#"#[path = "v2/imp.rs"] pub mod imp; mod outer { mod a; #[path = "x.rs"] mod b; } #[cfg(test)] mod tests;"#,
            ),
            ("imp.rs", "WRONG"),
            ("a.rs", "WRONG"),
            ("v2/imp.rs", "mod r#child;"),
            ("v2/child.rs", r#"#[path = "beside.rs"] mod c; mod d;"#),
            ("v2/beside.rs", "ONE"),
            ("v2/child/d/mod.rs", "TWO"),
            ("outer/a.rs", "THREE"),
            ("outer/x.rs", "FOUR"),
        ]);
        let words = text.split(|c: char| !c.is_uppercase()).filter(|word| !word.is_empty());
        assert_eq!(Vec::from_iter(words), ["ONE", "TWO", "THREE", "FOUR"], "{text}");
        assert!(text.ends_with("#[cfg(test)] mod tests;"));
    }

    #[test]
    fn cycles_and_deep_brackets_are_refused() {
        assert!(inlined(&[("k.rs", "include!(\"k.rs\");")]).contains("cycle"));
        let deep = format!("{}1{}", "(".repeat(100_000), ")".repeat(100_000));
        assert!(
            inlined(&[("k.rs", "const X: u8 = include!(\"n.in\");"), ("n.in", &deep)])
                .contains("n.in:1:257: brackets nest over 256 deep")
        );
    }
}
