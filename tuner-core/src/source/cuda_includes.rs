//! Reads the preprocessor directives of a CUDA file, to find the user's headers in every branch of every `#if`.
//!
//! A compiler knows exactly what it read, but only for one candidate on one architecture. So its list completes the
//! one that is made here, and does not replace it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use pretune_schema::read_source;

use super::is_identifier_part;
use crate::error::{At, Result};

/// The file, then each header that it reaches beside its includer or in `folders`.
///
/// Conditionals are not evaluated: a header that any parameter could select is counted.
pub fn closure(path: PathBuf, text: String, folders: &[PathBuf]) -> Result<Vec<(PathBuf, String)>> {
    let mut files = vec![(path, text)];
    extend(&mut files, [], folders)?;
    Ok(files)
}

/// Adds to `files` those of `headers` that it lacks, and then each header that any of the files reaches.
pub fn extend(
    files: &mut Vec<(PathBuf, String)>,
    headers: impl IntoIterator<Item = PathBuf>,
    folders: &[PathBuf],
) -> Result {
    let mut seen = real_paths(files)?;
    let (mut found, mut next) = (Vec::from_iter(headers), 0);
    loop {
        for header in found {
            if seen.insert(header.canonicalize().at(&header)?) {
                let text = read_source(&header).at(&header)?;
                files.push((header, text));
            }
        }
        let Some((includer, text)) = files.get(next) else { return Ok(()) };
        found = text.lines().filter_map(included).filter_map(|name| find(name, includer, folders)).collect();
        next += 1;
    }
}

/// Returns the files' paths with all links resolved, by which one file is told from another.
pub fn real_paths(files: &[(PathBuf, String)]) -> Result<BTreeSet<PathBuf>> {
    files.iter().map(|(path, _)| path.canonicalize().at(path)).collect()
}

fn find(name: &Path, includer: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    let beside = includer.with_file_name("");
    [&beside].into_iter().chain(folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Returns the headers that an `#include` of a macro stands for, under any definition of that macro as a file's name.
pub fn named_by_macros(files: &[(PathBuf, String)], folders: &[PathBuf]) -> Vec<PathBuf> {
    let macros = names_behind(files, &[], &["include"]);
    let mut headers = Vec::new();
    for (definer, text) in files {
        for (_, body) in text.lines().filter_map(definition).filter(|(name, _)| macros.contains(*name)) {
            headers.extend(file_name(body.trim_start()).and_then(|name| find(name, definer, folders)));
        }
    }
    headers
}

/// Returns the names that can decide which headers are read: those in an `#include` or in a condition, and those in
/// the definitions of such names.
pub fn deciding_names(files: &[(PathBuf, String)], options: &[String]) -> BTreeSet<String> {
    names_behind(files, options, &["include", "if", "elif"])
}

/// Returns the names in the directives that start with one of `keywords`, and all that they may expand to.
fn names_behind(files: &[(PathBuf, String)], options: &[String], keywords: &[&str]) -> BTreeSet<String> {
    let texts = Vec::from_iter(files.iter().map(|(_, text)| text.replace("\\\n", "")));
    let lines = || texts.iter().flat_map(|text| text.lines());
    let of_options = options.iter().filter_map(|option| option.trim_start_matches("-D").split_once('='));
    let mut bodies = HashMap::<_, Vec<_>>::new();
    for (name, body) in lines().filter_map(definition).chain(of_options) {
        bodies.entry(name).or_default().push(body);
    }
    let operands = lines().filter_map(|line| keywords.iter().find_map(|keyword| operand(line, keyword)));
    let (mut unread, mut names) =
        (Vec::from_iter(operands.filter(|it| file_name(it).is_none())), BTreeSet::new());
    while let Some(text) = unread.pop() {
        for name in text.split(|c| !is_identifier_part(c)) {
            names.insert(name.to_owned());
            unread.extend(bodies.remove(name).unwrap_or_default());
        }
    }
    names
}

/// Whether [`closure`] saw all there is: it cannot follow a macro, or an option that includes a file.
pub fn is_closed(files: &[(PathBuf, String)], options: &[String]) -> bool {
    let is_computed = |line: &str| operand(line, "include").is_some() && included(line).is_none();
    let brings_files = |option: &String| {
        !option.starts_with("-I")
            && ["include", "isystem", "options-file", "-optf"].iter().any(|it| option.contains(it))
    };
    !files.iter().flat_map(|(_, text)| text.lines()).any(is_computed) && !options.iter().any(brings_files)
}

/// Returns what follows `keyword` in a line that is such a directive.
fn operand<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    Some(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix(keyword)?.trim_start())
}

/// Splits a `#define` into the macro's name and the rest.
fn definition(line: &str) -> Option<(&str, &str)> {
    let rest = operand(line, "define")?;
    Some(rest.split_at(rest.find(|c| !is_identifier_part(c))?))
}

fn file_name(operand: &str) -> Option<&Path> {
    Some(operand.strip_prefix(['"', '<'])?.split_once(['"', '>'])?.0.as_ref())
}

fn included(line: &str) -> Option<&Path> {
    file_name(operand(line, "include")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_headers_are_found_once_through_cycles_and_folders() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        std::fs::create_dir(path("inc")).unwrap();
        std::fs::write(path("k.cu"), "").unwrap();
        std::fs::write(path("a.h"), "#include <b.h>\n").unwrap();
        std::fs::write(path("inc/b.h"), "#include \"../a.h\"\n").unwrap();
        let text = "  # include \"a.h\" // why\n#include <cuda_bf16.h>\n";
        let files = closure(path("k.cu"), text.into(), &[path("inc")]).unwrap();
        assert_eq!(
            Vec::from_iter(files.into_iter().map(|(path, _)| path)),
            ["k.cu", "a.h", "inc/b.h"].map(path)
        );
    }

    #[test]
    fn every_definition_of_an_included_macro_names_a_header() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        ["a.h", "b.h", "log.txt"].iter().for_each(|name| std::fs::write(path(name), "").unwrap());
        let text = "#if N > 9\n#define IMPL \"a.h\"\n#else\n#define IMPL <b.h>\n#endif\n\
            #define LOG \"log.txt\"\n#define HEADER IMPL\n#include HEADER\n";
        assert_eq!(named_by_macros(&[(path("k.cu"), text.into())], &[]), ["a.h", "b.h"].map(path));
    }

    #[test]
    fn names_decide_on_headers_through_conditions_definitions_and_options() {
        let text = "#define AREA (TILE * TILE)\n#define WIDE \\\n  (VEC > 1)\n#if WIDE\n#elif OUTER\n#endif\n\
            #include NAME(WAY)\n#include \"ROWS.h\"\n";
        let names = deciding_names(&[("k.cu".into(), text.into())], &["-DOUTER=INNER".into()]);
        let decides = ["VEC", "INNER", "WAY", "TILE", "ROWS"].map(|name| names.contains(name));
        assert_eq!(decides, [true, true, true, false, false]);
    }
}
