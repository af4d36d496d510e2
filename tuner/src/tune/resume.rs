//! What the results and the journal already answer, and what is left to do.

use std::collections::BTreeSet;

use pretune::measure::Rejection;
use pretune_schema::Text;

use super::{Event, Run, Task};
use crate::builds::Candidate;
use crate::error::Result;
use crate::options::heed;
use crate::store::Outcome;

impl Run<'_> {
    /// Finds the keys with work left, and announces how much there is.
    pub(super) fn survey(&self, sound_kernels: &BTreeSet<Text>) -> Result<Vec<usize>> {
        let (mut open, mut to_compile, mut trials) = (Vec::new(), BTreeSet::new(), 0);
        for place in 0..self.agenda.spec.keys.len() {
            heed(&self.agenda.options.stop)?;
            let task = self.agenda.task(place, &self.layout, self.saved.as_ref())?;
            if !self.is_done(&task, sound_kernels) {
                let untried = self.untried(&task);
                trials += untried.len();
                to_compile.extend(untried.into_iter().map(|candidate| candidate.id.clone()));
                open.push(place);
            }
        }
        (self.observer)(Event::Planned {
            hardware: &self.runner.hardware,
            keys: open.len(),
            builds: to_compile.len(),
            trials,
        });
        Ok(open)
    }

    fn is_done(&self, task: &Task<'_>, sound_kernels: &BTreeSet<Text>) -> bool {
        let Some(entry) = self.saved.as_ref().and_then(|saved| saved.entry(&task.problem.key)) else {
            return false;
        };
        // A smaller budget, or another seed, may ask for nothing that the entry has not seen.
        let has_seen_all = || {
            entry.covers.starts_with(&task.context)
                && entry.tried == self.outcomes(task).count()
                && self.untried(task).is_empty()
        };
        (entry.covers == task.covers || has_seen_all())
            && entry.plans.len() == task.incumbents.len()
            && !self.journal.awaits_refresh(&task.problem_id)
            && !task.legal.iter().any(|candidate| self.deserves_more_time(task, candidate))
            && entry.plans.iter().all(|plan| sound_kernels.contains(&plan.kernel))
    }

    /// Whether a candidate ran into a shorter time-out than the one that this run asks for.
    fn deserves_more_time(&self, task: &Task<'_>, candidate: &Candidate<'_>) -> bool {
        let limit = self.journal.exceeded_timeout(&task.problem_id, &candidate.id);
        limit.is_some() && self.agenda.options.timeout.map(|timeout| timeout.as_secs_f64()) > limit
    }

    /// Every legal candidate of the key that has an outcome, within this run's budget or not.
    pub(super) fn outcomes<'t>(
        &self,
        task: &'t Task<'t>,
    ) -> impl Iterator<Item = (&'t Candidate<'t>, &Outcome)> {
        task.legal
            .iter()
            .filter_map(|candidate| Some((candidate, self.journal.outcome(&task.problem_id, &candidate.id)?)))
    }

    pub(super) fn untried<'t>(&self, task: &'t Task<'t>) -> Vec<&'t Candidate<'t>> {
        let is_new = task.picks.iter().filter(|it| self.journal.outcome(&task.problem_id, &it.id).is_none());
        let is_owed = task.legal.iter().filter(|it| self.deserves_more_time(task, it));
        is_new.chain(is_owed).collect()
    }

    /// The candidates that passed, with their first estimates.
    pub(super) fn times<'t>(&self, task: &'t Task<'t>) -> impl Iterator<Item = (&'t Candidate<'t>, f64)> {
        self.outcomes(task).filter_map(|(candidate, outcome)| match outcome {
            Outcome::TimeUs(time) => Some((candidate, *time)),
            Outcome::Rejected(_) => None,
        })
    }

    pub(super) fn rejections<'t>(
        &self,
        task: &'t Task<'t>,
    ) -> impl Iterator<Item = (&'t Candidate<'t>, &Rejection)> {
        self.outcomes(task).filter_map(|(candidate, outcome)| match outcome {
            Outcome::Rejected(rejection) => Some((candidate, rejection)),
            Outcome::TimeUs(_) => None,
        })
    }
}
