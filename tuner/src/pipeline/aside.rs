//! Trials outside a key's search: those of the cover's plans on the tuned keys.

use pretune_schema::results::Entry;

use super::station::Station;
use super::{Run, Task};
use crate::candidate::Candidate;
use crate::error::Result;

/// A plan that takes less than this share of a key's winner's time gets a final round there.
const UPSET: f64 = 0.95;

impl<'a> Run<'_, 'a> {
    /// A key's work for the cover. It has a journal of its own, so it spends nothing of the search's budget.
    pub(super) fn side_task(&self, mut task: Task<'a>) -> Task<'a> {
        task.problem_id += "-cover";
        self.recall(&mut task);
        task
    }
}

impl<'a> Station<'_, 'a> {
    /// Screens whichever of some candidates the task has not tried.
    pub(super) fn screen_all(
        &mut self,
        task: &mut Task<'a>,
        candidates: &[Candidate<'a>],
        best_us: f64,
    ) -> Result {
        let new = candidates
            .iter()
            .filter(|it| !task.tried.contains_key(&it.id) && !task.is_blocked(it.source, &it.params));
        let tickets = Vec::from_iter(new.map(|candidate| (candidate, self.order(&task.problem, candidate))));
        // On a CPU a compiler that is still at work would disturb the times.
        tickets.iter().try_for_each(|(_, ticket)| self.collect(ticket).map(drop))?;
        tickets
            .iter()
            .try_for_each(|(candidate, ticket)| self.screen(task, candidate, ticket, Some(best_us)).map(drop))
    }

    /// Times plans that the search never came to on this key. Gives a new entry if one of them may be better.
    pub(super) fn challenge(
        &mut self,
        task: &mut Task<'a>,
        candidates: &[Candidate<'a>],
        entry: &Entry,
    ) -> Result<Option<Entry>> {
        let winner_us = task.times().map(|(_, time)| time).fold(entry.plans[0].time_us, f64::min);
        self.screen_all(task, candidates, winner_us)?;
        if task.times().all(|(_, time)| time >= UPSET * winner_us) {
            return Ok(None);
        }
        self.reconfirm(task, entry)
    }
}
