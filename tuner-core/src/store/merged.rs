//! The summary that a merge returns.

use std::collections::BTreeMap;

/// What a merge did, and what it skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The number of keys that the output did not have before.
    pub added: usize,
    /// The number of keys whose plans were replaced.
    pub replaced: usize,
    /// The number of the output's shards that were skipped because an earlier merge had included them.
    pub repeats: usize,
    /// A message for each incomplete run, which names its missing and unfinished shards.
    pub shortfalls: Vec<String>,
    /// The number of findings for keys that the results already had. The existing entries are kept.
    pub known: usize,
    /// The number of findings for another op.
    pub foreign: usize,
    /// The number of findings from a table with other code, or for plans that the results no longer hold.
    pub stale: usize,
    /// The number of findings from a debug build of Rust kernels, whose times are not used.
    pub unoptimised: usize,
    /// The plans that were wrong on a key that their guards admit, each with such a key. They are no longer
    /// predicted.
    pub wrong: BTreeMap<String, String>,
}
