//! Reads the declarations of a PTX module, and drops the kernels that a plan does not run.

use std::ops::Range;

use pretune::cuda::CudaVersion;

use super::is_identifier_part;

/// Returns the first word after a directive such as `.target`.
fn directive<'a>(ptx: &'a str, name: &str) -> Option<&'a str> {
    ptx.lines().find_map(|line| {
        line.trim_start().strip_prefix(name)?.split([' ', '\t', ',']).find(|it| !it.is_empty())
    })
}

/// Returns the architecture that a module is for, as 90 for `sm_90` or `sm_90a`.
pub fn arch(ptx: &str) -> Option<u32> {
    directive(ptx, ".target")?.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok()
}

/// Returns the first version of CUDA that knows a module's version of PTX.
pub fn cuda_version(ptx: &str) -> Option<CudaVersion> {
    let (major, minor) = directive(ptx, ".version")?.split_once('.')?;
    let (major, minor): (u32, u32) = (major.parse().ok()?, minor.parse().ok()?);
    // PTX 8.5 belongs to both CUDA 12.5 and 12.6, so the later minor versions are one apart.
    Some((major + 4, minor + u32::from(major == 8 && minor > 5)))
}

/// Returns the size in bytes of each parameter of a kernel.
pub fn parameter_sizes(ptx: &str, kernel: &str) -> Option<Vec<usize>> {
    let (list, _) = ptx.split_once(&format!(".entry {kernel}("))?.1.split_once(')')?;
    let size = |declaration: &str| {
        let bits =
            |word: &str| word.strip_prefix('.')?.strip_prefix(['b', 's', 'u', 'f'])?.parse::<usize>().ok();
        let count = declaration.split(['[', ']']).nth(1).map_or(Some(1), |count| count.parse().ok());
        Some(declaration.split_whitespace().find_map(bits)? / 8 * count?)
    };
    list.split(',').filter(|it| !it.trim().is_empty()).map(size).collect()
}

/// Returns the name and the lines of each kernel and each function that a module defines.
fn definitions(ptx: &str) -> Vec<(&str, Range<usize>)> {
    let (mut found, mut start, mut depth, mut offset) = (Vec::new(), None, 0_usize, 0);
    for line in ptx.split_inclusive('\n') {
        let code = line.split("//").next().unwrap_or("");
        if depth == 0 && code.split_whitespace().any(|word| word == ".entry" || word == ".func") {
            start = Some(offset);
        }
        offset += line.len();
        depth = (depth + code.matches('{').count()).saturating_sub(code.matches('}').count());
        if depth == 0 && code.contains(['}', ';']) {
            // A `;` ends a prototype, which defines nothing.
            let lines = start.take().filter(|_| code.contains('}')).map(|start| start..offset);
            found.extend(lines.map(|lines| (name(&ptx[lines.clone()]), lines)));
        }
    }
    found
}

/// Returns the name in a definition. A function's result comes before it, in parentheses.
fn name(definition: &str) -> &str {
    let after = |word| definition.split_once(word).filter(|(before, _)| !before.contains('(')).map(|it| it.1);
    let rest = after(".entry").or_else(|| after(".func")).unwrap_or("").trim_start();
    let rest = rest.strip_prefix('(').and_then(|it| it.split_once(')')).map_or(rest, |it| it.1);
    words(rest).next().unwrap_or("")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_identifier_part(c) && c != '$').filter(|word| !word.is_empty())
}

/// Returns a module without the kernels and functions that `kernel` does not need, or `None` if it has no such kernel.
///
/// Whatever the rest of the module names is kept, so a module with debug information stays whole.
pub fn with_only(ptx: &str, kernel: &str) -> Option<String> {
    let all = definitions(ptx);
    all.iter().find(|(name, _)| *name == kernel)?;
    let starts = all.iter().map(|(_, lines)| lines.start).chain([ptx.len()]);
    let between = Vec::from_iter([0].into_iter().chain(all.iter().map(|(_, lines)| lines.end)).zip(starts));
    let code = |lines: Range<usize>| {
        ptx[lines].lines().flat_map(|line| words(line.split("//").next().unwrap_or("")))
    };

    let mut unused = std::collections::HashMap::<_, _>::from_iter(all.iter().cloned());
    let mut named = Vec::from_iter(between.iter().flat_map(|&(start, end)| code(start..end)).chain([kernel]));
    while let Some(name) = named.pop() {
        named.extend(unused.remove(name).into_iter().flat_map(code));
    }
    let kept =
        all.iter().map(|(name, lines)| if unused.contains_key(name) { "" } else { &ptx[lines.clone()] });
    let pieces =
        between.iter().zip(kept.chain([""])).flat_map(|(&(start, end), kept)| [&ptx[start..end], kept]);
    let text = String::from_iter(pieces);
    // The compiler announces each kernel in a comment.
    let is_left_over = |line: &&str| {
        line.trim_start().starts_with("// .globl") && words(line).any(|it| unused.contains_key(it))
    };
    Some(text.split_inclusive('\n').filter(|line| !is_left_over(line)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "\
.version 8.7
.target sm_90a, debug
.extern .func (.param .b32 result) vprintf(.param .b64 a);
.global .align 4 .b8 table[4] = {1, 2, 3, 4};
.func (.param .b32 result) helper(.param .b32 x)
{
    ret;
}
.func idle() { ret; }
    // .globl first
.visible .entry first(
    .param .u64 .ptr .global .align 1 first_param_0,
    .param .align 64 .b8 first_param_1[128],
    .param .u8 first_param_2
)
.maxntid 128, 1, 1
{
    { // a brace in a comment: }
    call (r), helper, (x);
    }
}
    // .globl second
.visible .entry second()
{
    call idle;
}
";

    #[test]
    fn the_declarations_are_read() {
        assert_eq!(
            (arch(MODULE), cuda_version(MODULE), cuda_version(".version 9.1")),
            (Some(90), Some((12, 8)), Some((13, 1)))
        );
        assert_eq!(
            ["first", "second", "third"].map(|it| parameter_sizes(MODULE, it)),
            [Some(vec![8, 128, 1]), Some(vec![]), None]
        );
    }

    #[test]
    fn a_kernel_keeps_only_the_functions_that_it_calls() {
        let left = |kernel| {
            Vec::from_iter(definitions(&with_only(MODULE, kernel).unwrap()).iter().map(|it| it.0.to_owned()))
        };
        assert_eq!([left("first"), left("second")], [["helper", "first"], ["idle", "second"]]);
        let first = with_only(MODULE, "first").unwrap();
        assert!(first.contains("table[4]") && first.contains("vprintf") && !first.contains("second"));
        assert_eq!(with_only(MODULE, "firs"), None);
    }
}
