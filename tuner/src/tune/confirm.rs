//! The final round of a key, whose times alone are saved.

use std::collections::BTreeMap;
use std::time::Instant;

use pretune::measure::Reason;
use pretune::measure::race::{self, Casualty, Heat};
use pretune_schema::Text;
use pretune_schema::results::{Entry, Failure, Measured, Plan};

use super::{Event, Run, Task};
use crate::builds::Candidate;
use crate::error::Result;
use crate::worker::Final;

/// The winner and its runners-up. The default is kept too, wherever it ranks.
const KEPT: usize = 4;
/// Saved plans change only if that many workers agree. Where code and buffers happen to lie in
/// memory can favour one of two equal plans for the whole life of a process.
const WITNESSES: usize = 3;

/// The finalists, with the incumbents first and in their order.
struct Field<'a> {
    lanes: Vec<&'a Candidate<'a>>,
    standing: Vec<usize>,
    default: Option<usize>,
}

impl Field<'_> {
    /// The lanes to save, best first.
    fn kept(&self, heats: &[Heat]) -> Vec<usize> {
        let ranking = race::rank(heats, &self.standing, self.default).into_iter().enumerate();
        ranking
            .filter(|&(rank, lane)| rank < KEPT || Some(lane) == self.default)
            .map(|(_, lane)| lane)
            .collect()
    }
}

impl Run<'_> {
    /// Races the leaders, the default and the saved plans. Gives `None` if no candidate survives.
    pub(super) fn confirm(&mut self, task: &Task<'_>) -> Result<Option<Entry>> {
        let started = Instant::now();
        let entry = loop {
            let field = self.field(task);
            if field.lanes.is_empty() {
                break None;
            }
            match self.hold_rounds(task, &field)? {
                Ok(rounds) => break Some(self.entry(task, &field, &rounds)?),
                Err(Casualty { lane, rejection }) => self.note(task, field.lanes[lane], Err(rejection))?,
            }
        };
        (self.observer)(Event::Confirmed {
            key: &task.problem.key,
            entry: entry.as_ref(),
            took: started.elapsed(),
        });
        Ok(entry)
    }

    /// What to save of a key with no plan. A typo or the machine's own trouble costs no saved plan.
    pub(super) fn failure(&self, task: &Task<'_>) -> Option<Failure> {
        let is_proven =
            self.rejections(task).any(|(_, it)| it.reason.is_defect() && it.reason != Reason::Compile);
        is_proven
            .then(|| Failure { key: task.problem.key.clone(), failed_defaults: self.failed_defaults(task) })
    }

    fn failed_defaults(&self, task: &Task<'_>) -> Vec<Text> {
        let failed =
            self.rejections(task).filter(|(it, rejection)| it.is_default && rejection.reason.is_defect());
        failed.map(|(default, _)| default.source.recipe().name.clone()).collect()
    }

    fn field<'t>(&self, task: &'t Task<'t>) -> Field<'t> {
        let (survivors, times): (Vec<_>, Vec<_>) = self.times(task).unzip();
        let place = |wanted: &Candidate<'_>| survivors.iter().position(|survivor| survivor.id == wanted.id);
        let default = survivors.iter().position(|survivor| survivor.is_default);
        let mut standing: Vec<usize> = task.incumbents.iter().filter_map(place).collect();
        standing.extend(default.filter(|default| !standing.contains(default)));

        let finalists = race::finalists(&times, &standing);
        Field {
            lanes: finalists.iter().map(|&place| survivors[place]).collect(),
            standing: (0..standing.len()).collect(),
            default: finalists.iter().position(|&place| Some(place) == default),
        }
    }

    /// Checks the finalists with each optional buffer the other way, since a caller may pass it so.
    fn check_variants(&mut self, task: &Task<'_>, field: &Field<'_>) -> Result<Option<Casualty>> {
        for (problem, how) in task.problem.variants().filter(|_| self.agenda.reference.is_some()) {
            let admits = |it: &Candidate<'_>| {
                it.source.recipe().admits(&problem.signature, &it.params, &problem.scope())
            };
            let lanes = Vec::from_iter(field.lanes.iter().enumerate().filter(|(_, it)| admits(it)));
            if !lanes.is_empty() {
                self.lay_out(&problem)?;
            }
            for (lane, candidate) in lanes {
                if let Err(mut rejection) = self.trial(&problem, candidate, Some(0.0))? {
                    rejection.detail = format!("{how}, {}", rejection.detail);
                    return Ok(Some(Casualty { lane, rejection }));
                }
            }
        }
        Ok(None)
    }

    fn hold_rounds(&mut self, task: &Task<'_>, field: &Field<'_>) -> Result<Result<Vec<Final>, Casualty>> {
        self.builds.ensure(&field.lanes)?;
        if let Some(casualty) = self.check_variants(task, field)? {
            return Ok(Err(casualty));
        }
        self.lay_out(&task.problem)?;
        let mut programs = Vec::new();
        for (lane, candidate) in field.lanes.iter().enumerate() {
            match self.program(&task.problem, candidate)? {
                Ok(program) => programs.push(program),
                Err(rejection) => return Ok(Err(Casualty { lane, rejection })),
            }
        }
        let mut rounds = Vec::new();
        loop {
            match self.runner.race(&programs)? {
                Ok(round) => rounds.push(round),
                Err(casualty) => return Ok(Err(casualty)),
            }
            let unchanged = field.kept(&heats(&rounds)).starts_with(&field.standing);
            if task.incumbents.is_empty() || unchanged || rounds.len() == WITNESSES {
                return Ok(Ok(rounds));
            }
            self.runner.restart();
        }
    }

    fn entry(&mut self, task: &Task<'_>, field: &Field<'_>, rounds: &[Final]) -> Result<Entry> {
        let heats = heats(rounds);
        let mut plans = Vec::new();
        for lane in field.kept(&heats) {
            let (candidate, time) = (field.lanes[lane], race::timing(&heats, lane));
            let Ok(built) = self.builds.get(candidate)? else { continue };
            plans.push(Plan {
                source: candidate.source.recipe().name.clone(),
                params: candidate.params.clone(),
                time_us: four_digits(time.median),
                interval_us: (four_digits(time.low), four_digits(time.high)),
                repeatable: rounds.iter().all(|round| round.repeatable[lane]),
                kernel: self.store.stage(&built, candidate.source.compiler())?,
            });
        }

        let mut rejected = BTreeMap::new();
        for (_, rejection) in self.rejections(task) {
            *rejected.entry(rejection.reason.name().into()).or_default() += 1;
        }
        let flags: std::collections::BTreeSet<_> =
            heats.iter().flat_map(|heat| &heat.flags).copied().collect();
        let Final { core_mhz, memory_mhz, power_limit_watts, .. } = rounds[0];
        Ok(Entry {
            key: task.problem.key.clone(),
            data: task.data.clone(),
            lens: task.problem.given.only(|name| self.layout.get(name).is_none()),
            plans,
            default_us: field.default.map(|lane| four_digits(race::timing(&heats, lane).median)),
            failed_defaults: self.failed_defaults(task),
            budget: self.agenda.options.budget.map(usize::from),
            tried: self.outcomes(task).count(),
            rejected,
            measured: Measured {
                method: task.problem.method,
                cold: task.problem.cold.clone(),
                samples: heats.iter().map(|heat| heat.samples[0].len()).sum(),
                core_mhz,
                memory_mhz,
                power_limit_watts,
                flags: flags.into_iter().collect(),
            },
            covers: task.covers.clone(),
        })
    }
}

fn heats(rounds: &[Final]) -> Vec<Heat> {
    rounds.iter().map(Final::heat).collect()
}

/// More would be noise, and would only clutter a diff.
pub(super) fn four_digits(time: f64) -> f64 {
    format!("{time:.3e}").parse().unwrap_or(time)
}
