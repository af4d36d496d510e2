//! Finds the user's own headers that a CUDA file reaches, so that they count towards its hash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pretune_schema::read_source;

use crate::error::{At, Result};

/// The file, then each header that it reaches beside its includer or in `folders`.
///
/// Conditionals are not evaluated: a header that any parameter could select is counted.
pub fn closure(path: PathBuf, text: String, folders: &[PathBuf]) -> Result<Vec<(PathBuf, String)>> {
    let mut seen = BTreeSet::from([path.canonicalize().at(&path)?]);
    let mut files = vec![(path, text)];
    let mut next = 0;
    while let Some((includer, text)) = files.get(next) {
        let beside = includer.with_file_name("");
        let find = |name| {
            [&beside].into_iter().chain(folders).map(|folder| folder.join(name)).find(|path| path.is_file())
        };
        for header in text.lines().filter_map(included).filter_map(find).collect::<Vec<_>>() {
            if seen.insert(header.canonicalize().at(&header)?) {
                let text = read_source(&header).at(&header)?;
                files.push((header, text));
            }
        }
        next += 1;
    }
    Ok(files)
}

/// Whether [`closure`] saw all there is: it cannot follow a macro, or an option that includes a file.
pub fn is_closed(files: &[(PathBuf, String)], options: &[String]) -> bool {
    let is_computed = |line: &str| operand(line).is_some() && included(line).is_none();
    let brings_files = |option: &String| {
        !option.starts_with("-I")
            && ["include", "isystem", "options-file", "-optf"].iter().any(|it| option.contains(it))
    };
    !files.iter().flat_map(|(_, text)| text.lines()).any(is_computed) && !options.iter().any(brings_files)
}

fn operand(line: &str) -> Option<&str> {
    Some(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start())
}

fn included(line: &str) -> Option<&Path> {
    Some(operand(line)?.strip_prefix(['"', '<'])?.split_once(['"', '>'])?.0.as_ref())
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
}
