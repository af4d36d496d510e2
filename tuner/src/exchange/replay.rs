//! Runs the real search on recorded timings instead of a device.

use std::collections::{BTreeMap, VecDeque};

use pretune_search::{Search, Space, TooLarge};
use pretune_tuner_core::Options;

use super::TimingRow;

/// Returns the rows in the order in which a search with these options tries them. The search sees a row's time
/// only after trying it.
///
/// Up to `ahead` candidates are proposed before the first of them is tried, as when compilers work ahead.
///
/// # Errors
/// If the search is exhaustive, and there are too many rows for that.
pub fn replay<'a>(
    rows: &'a [TimingRow],
    options: &Options,
    ahead: usize,
) -> Result<Vec<&'a TimingRow>, TooLarge> {
    let recorded = BTreeMap::from_iter(rows.iter().map(|row| (&row.params, row)));
    let spaces = vec![Space::of(recorded.keys().copied())];
    let mut search = Search::new(spaces, options.strategy, options.seed, options.candidates())?;
    let (mut queue, mut tried) = (VecDeque::new(), Vec::new());
    loop {
        while search.has_room(queue.len(), ahead)
            && let batch @ [_, ..] = &search.propose()[..]
        {
            queue.extend(batch.iter().cloned());
        }
        let Some(pick) = queue.pop_front() else { return Ok(tried) };
        let row = recorded.get(&pick.params).copied();
        search.tell(&pick, row.and_then(|row| row.time.ok()));
        tried.extend(row);
    }
}
