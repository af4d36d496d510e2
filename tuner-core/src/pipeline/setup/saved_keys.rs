//! Looks after the keys that the results have and the spec does not list, such as those from a log of misses.

use std::collections::BTreeSet;
use std::path::Path;

use pretune_schema::results::DeviceResults;
use pretune_schema::{Diagnostic, Key, Results, Spec};

use crate::error::Result;

/// Returns the spec with the unlisted keys of each stale section added, so that the run tunes those again too.
///
/// `path` is that of the results. Only the sections for which `is_tuned_now` holds are looked at.
///
/// # Errors
/// If such a section has keys that the op no longer takes, since the run would have to drop those.
pub fn with_keys_to_redo(
    spec: &Spec,
    results: &Results,
    path: &Path,
    is_tuned_now: impl Fn(&DeviceResults) -> bool,
) -> Result<Spec> {
    let (mut extended, mut listed) = (spec.clone(), BTreeSet::from_iter(&spec.keys));
    // A run tunes the saved keys in its ranges anyway.
    let is_chosen = |key: &Key| spec.signature.fits(key) && spec.is_in_a_range(key);
    for section in results.devices.iter().filter(|section| !section.is_imported() && is_tuned_now(section)) {
        let unlisted =
            Vec::from_iter(section.known_keys().filter(|key| !listed.contains(key) && !is_chosen(key)));
        let unfit = Vec::from_iter(unlisted.iter().filter(|key| !spec.signature.fits(key)));
        if let Some(example) = unfit.first() {
            let keys = if unfit.len() == 1 { "a key".into() } else { format!("{} keys", unfit.len()) };
            let message = format!("has {keys} that the op no longer takes, such as {example}");
            return Err(Diagnostic::new(
                path,
                message,
                "pass `--prune` to drop them, or give `-o` another file",
            )
            .into());
        }
        // Staleness is judged against the spec that was tuned, so it says nothing of a renamed spec's edits.
        let is_doubtful =
            || !section.spec_path(path).exists() || !section.staleness(path, &results.op).is_empty();
        if !unlisted.is_empty() && is_doubtful() {
            for key in unlisted {
                listed.insert(key);
                extended.keys.push(key.clone());
                extended.frequencies.push(1.0);
            }
        }
    }
    Ok(extended)
}
