//! Reads and parses a user's file, and turns errors in it into diagnostics that have a position.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ron::extensions::Extensions;
use serde::Deserialize;

use crate::common::diagnostic::suggest;
use crate::{Diagnostic, Text};

/// An error about one string of a file. [`Document::locate`] turns it into a diagnostic.
#[derive(Debug)]
pub(crate) struct Mistake {
    pub at: Text,
    pub message: String,
    pub help: String,
}

pub(crate) type Checked<T = ()> = Result<T, Mistake>;

pub(crate) fn mistake<T>(at: &Text, message: impl Into<String>, help: impl Into<String>) -> Checked<T> {
    Err(Mistake { at: at.clone(), message: message.into(), help: help.into() })
}

/// Returns an error at the second of any two equal names.
pub(crate) fn require_distinct<'a>(what: &str, names: impl IntoIterator<Item = &'a Text>) -> Checked {
    let mut seen = std::collections::BTreeSet::new();
    match names.into_iter().find(|&name| !seen.insert(name)) {
        Some(name) => {
            mistake(name, format!("the {what} `{name}` is given twice"), "remove or rename one of the two")
        }
        None => Ok(()),
    }
}

/// Returns the RON options of specs and results, which allow `Cuda(file: …)` with single parentheses, and no
/// `Some(…)`.
pub(crate) fn dialect() -> ron::Options {
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES)
        .with_recursion_limit(64)
}

/// Turns the bytes of a user's file into text. They are UTF-8, unless a byte-order mark says UTF-16. The mark is
/// dropped, and a byte that is not valid becomes U+FFFD.
pub fn decode(bytes: Vec<u8>) -> String {
    let mut text = match encoding_rs::UTF_8.decode(&bytes).0 {
        Cow::Owned(text) => text,
        // The bytes are valid UTF-8 as they are, so a large file need not be copied.
        Cow::Borrowed(_) => String::from_utf8(bytes).unwrap_or_default(),
    };
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    text
}

/// The path and the text of a user's file.
#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub path: PathBuf,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path, limit_mib: u64) -> Result<Self, Diagnostic> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take((limit_mib << 20) + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::new(path, format!("cannot be read: {error}"), "check the path"))?;
        if bytes.len() as u64 > limit_mib << 20 {
            return Err(Diagnostic::new(path, format!("is over the limit of {limit_mib} MiB"), "split it"));
        }
        Ok(Self { path: path.into(), text: decode(bytes) })
    }

    /// Reads a file of RON, whose parser ends a comment only at a line feed. So each carriage return that ends a line
    /// by itself becomes one.
    pub fn read_ron(path: &Path, limit_mib: u64) -> Result<Self, Diagnostic> {
        let mut document = Self::read(path, limit_mib)?;
        if document.text.contains('\r') {
            let lines = document.text.split("\r\n").map(|line| line.replace('\r', "\n"));
            document.text = Vec::from_iter(lines).join("\r\n");
        }
        Ok(document)
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Diagnostic> {
        dialect().from_str(&self.text).map_err(|error| self.explain(&error))
    }

    /// Returns the name before the file's first parenthesis, such as `Op`.
    pub fn head(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Unnamed {}
        match dialect().from_str::<Unnamed>(&self.text).err()?.code {
            ron::Error::ExpectedDifferentStructName { found, .. } => Some(found),
            _ => None,
        }
    }

    pub fn error_at(&self, offset: usize, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic::new(&self.path, message, help).at(&self.text, offset)
    }

    /// Turns a mistake into a diagnostic that points at its string in this file.
    pub fn locate(&self, Mistake { at, message, help }: Mistake) -> Diagnostic {
        let borrowed =
            at.address.checked_sub(self.text.as_ptr().addr()).filter(|&offset| offset < self.text.len());
        // RON copies a string that has escapes, so its address says nothing. Search for its quoted form.
        let offset = borrowed.or_else(|| self.text.find(&format!("{at:?}")));
        self.error_at(offset.unwrap_or(usize::MAX), message, help)
    }

    /// Converts a line and a column, both counted from 1, to a byte offset.
    pub fn offset_of(&self, ron::error::Position { line, col }: ron::error::Position) -> usize {
        let start: usize = self.text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        start + self.text[start..].chars().take(col.saturating_sub(1)).map(char::len_utf8).sum::<usize>()
    }

    /// Rewords an error of RON's parser as a diagnostic that says how to fix it.
    fn explain(&self, error: &ron::error::SpannedError) -> Diagnostic {
        use ron::Error;
        let starts_a_line = |&offset: &usize| offset == 0 || self.text[..offset].ends_with('\n');
        if let Some(offset) = self.text.match_indices("<<<<<<< ").map(|(at, _)| at).find(starts_a_line) {
            let help = "keep one side of each conflict";
            return self.error_at(offset, "has an unresolved merge conflict", help);
        }
        let end = self.offset_of(error.span.end);
        let start = self.offset_of(error.span.start).min(end);
        // A span may begin with the white space before its token.
        let offset = (end - self.text[start..end].trim_start().len()).min(self.text.trim_end().len());
        // A file that is cut off inside a name or a string gives an error about that token. Only the
        // parentheses that never close show that it was truncated.
        let (before, after) = self.text.split_at(end);
        let ends_early = match error.code {
            Error::TrailingCharacters => false,
            Error::Eof => true,
            Error::ExpectedStringEnd => !after.trim_end().contains('\n'),
            Error::MissingStructField { .. } | Error::Message(_) if before.ends_with(')') => false,
            _ => !after.contains(')') && (before.contains('(') || after.trim().is_empty()),
        };
        let (message, help) = match &error.code {
            _ if self.text.trim().is_empty() => ("is empty".into(), "restore the file".into()),
            _ if ends_early => (
                "ends early: it is truncated, or a bracket is not closed".into(),
                "close what is open, or restore the file".into(),
            ),
            Error::NoSuchStructField { expected, found, .. } => {
                (format!("unknown field `{found}`"), suggest(found, expected.iter().copied()))
            }
            Error::NoSuchEnumVariant { expected, found, .. } => {
                (format!("unknown name `{found}`"), suggest(found, expected.iter().copied()))
            }
            Error::MissingStructField { field, outer } => (
                format!("`{}` lacks the field `{field}`", outer.as_deref().unwrap_or("this")),
                format!("add `{field}: …` before this closing parenthesis"),
            ),
            Error::DuplicateStructField { field, .. } => {
                (format!("the field `{field}` is given twice"), "keep one of the two".into())
            }
            Error::Message(text) => {
                let (message, help) = text.split_once('\n').unwrap_or((text, ""));
                (message.into(), help.into())
            }
            Error::ExpectedDifferentStructName { expected, found } => (
                format!("expected `{expected}(…)` but found `{found}(…)`"),
                "check that this is the right file".into(),
            ),
            Error::ExpectedString => ("expected a string".into(), "put it in double quotes".into()),
            Error::ExpectedMap => ("expected a map".into(), r#"write it as `{"name": value}`"#.into()),
            Error::ExpectedArray => ("expected a list".into(), "put it in square brackets".into()),
            other => (
                other.to_string(),
                "check the commas, colons, quotes and brackets here and just before".into(),
            ),
        };
        self.error_at(offset, message, help)
    }
}

/// Returns whether a value is its type's default, for serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
