//! Groups one device's shards by the run that they belong to, and reports which shards each run lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pretune_schema::results::{DeviceResults, Shards};

use super::join::{PART_MARK, join};

/// The most shards that a message lists.
const NAMED: usize = 50;

/// Shards that split the same work in the same way.
struct ShardedRun<'a> {
    shards: Shards,
    sections: Vec<DeviceResults>,
    /// The file of one of the shards, which identifies the run in messages.
    example: &'a Path,
}

/// Drops the entries for which only a part of the key's candidates was tried.
fn forget_parts(section: &mut DeviceResults) {
    section.entries.retain(|entry| !entry.covers.contains(PART_MARK));
}

impl ShardedRun<'_> {
    /// Keeps candidates from being counted twice when a partial merge is merged with the shards that it was made
    /// from.
    fn count_each_part_once(&mut self) {
        let parts = |it: &DeviceResults| {
            let shards = it.shards.iter();
            BTreeSet::from_iter(shards.flat_map(|it| it.finished.iter().chain(&it.unfinished).copied()))
        };
        let mut order = Vec::from_iter(&mut self.sections);
        order.sort_by_key(|it| (parts(it).len(), it.shards.as_ref().map(|it| it.unfinished.len())));
        let mut seen = BTreeSet::new();
        for section in order {
            let mut own = parts(section);
            if own.is_subset(&seen) {
                forget_parts(section);
            }
            seen.append(&mut own);
        }
    }

    /// Describes the missing and unfinished shards. If the merge has other runs too, the message says which run is
    /// meant.
    fn shortfall(&self, has_other_runs: bool) -> String {
        let Shards { count, finished, unfinished, .. } = &self.shards;
        let missing = (0..*count).filter(|index| !(finished.contains(index) || unfinished.contains(index)));
        let list = |word: &str, indices: Vec<usize>| {
            let named = Vec::from_iter(indices.iter().take(NAMED).map(|index| format!("{index}/{count}")));
            let more = (indices.len() > NAMED).then(|| format!(" and {} more", indices.len() - NAMED));
            (!named.is_empty()).then(|| format!("{word}: {}{}", named.join(", "), more.unwrap_or_default()))
        };
        let lists =
            [list("missing", missing.collect()), list("unfinished", unfinished.iter().copied().collect())];
        let lists = Vec::from_iter(lists.into_iter().flatten()).join("; ");
        let example = self.example.display();
        let whose = has_other_runs.then(|| {
            format!(" (in the run of {example}, whose shapes, values or count differ from the others')")
        });
        format!("on {}, shards are {lists}{}", self.sections[0].name, whose.unwrap_or_default())
    }
}

/// Whether these sections include all shards of every run that they belong to.
pub fn are_whole<'a>(sections: impl Iterator<Item = &'a DeviceResults>) -> bool {
    let mut runs = BTreeMap::new();
    for (device, shards) in sections.filter_map(|it| Some((it.device, it.shards.as_ref()?))) {
        runs.entry((device, &shards.work, shards.count)).or_insert_with(|| shards.clone()).add(shards);
    }
    runs.values().all(Shards::are_all)
}

/// Joins one device's sections, each given with its file. Also returns a message for each incomplete run.
pub fn join_runs(sections: Vec<(&Path, DeviceResults)>) -> Option<(DeviceResults, Vec<String>)> {
    let (mut runs, mut wholes) = (BTreeMap::new(), Vec::new());
    for (example, section) in sections {
        let Some(shards) = &section.shards else {
            wholes.push(section);
            continue;
        };
        let begin = || ShardedRun { shards: shards.clone(), sections: Vec::new(), example };
        let run = runs.entry((shards.work.clone(), shards.count)).or_insert_with(begin);
        run.shards.add(shards);
        run.sections.push(section);
    }

    let done =
        BTreeSet::from_iter(runs.values().filter(|it| it.shards.are_all()).map(|it| it.shards.work.clone()));
    for run in runs.values_mut() {
        run.count_each_part_once();
        // The same work was finished with another number of shards, so this run was abandoned.
        if done.contains(&run.shards.work) && !run.shards.are_all() {
            run.sections.iter_mut().for_each(forget_parts);
        }
        wholes.extend(join(&Vec::from_iter(&run.sections), run.shards.are_all()));
    }
    let open = Vec::from_iter(runs.values().filter(|run| !done.contains(&run.shards.work)));
    let mut joined = join(&Vec::from_iter(&wholes), false)?;
    joined.shards = open.first().map(|run| run.shards.clone());
    Some((joined, open.iter().map(|run| run.shortfall(runs.len() > 1)).collect()))
}
