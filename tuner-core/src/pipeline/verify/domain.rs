//! Runs plans on hostile data, and remembers which data the op cannot take.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use pretune::measure::{DataChecks, DataKind, Findings, Reason, Rejection, check_on_hostile_data};
use pretune_schema::Map;

use super::learned::lock;
use crate::Error;
use crate::error::Result;
use crate::problem::{Problem, Program};
use crate::runner::Runner;

/// The data that has been found to lie outside an op's domain. All workers share it.
#[derive(Default)]
pub struct Domain(Mutex<Outside>);

#[derive(Default)]
struct Outside {
    /// The first failure on each kind of data, by the data's description.
    cases: Map<String>,
    /// The kinds that crashed or hung a worker. They are not generated again.
    fatal: BTreeSet<DataKind>,
}

struct OnWorker<'r, 'a> {
    runner: &'r mut Runner<'a>,
    programs: &'r [&'r Program],
    data: DataKind,
    has_time_for: &'r dyn Fn(DataKind) -> bool,
}

impl DataChecks for OnWorker<'_, '_> {
    type Error = Error;

    fn draw(&mut self, data: DataKind) -> Result<Result<(), Rejection>> {
        self.data = data;
        Ok(self.runner.draw(Some(data))?.map(drop))
    }

    fn check(&mut self, plan: usize) -> Result<Result<(), Rejection>> {
        self.runner.check(self.programs[plan], Some(self.data), &[])
    }

    fn has_time_for(&self, data: DataKind) -> bool {
        (self.has_time_for)(data)
    }
}

impl Domain {
    fn lock(&self) -> MutexGuard<'_, Outside> {
        lock(&self.0)
    }

    /// Adds the cases that saved results record.
    pub fn include(&self, cases: &Map<String>) {
        let known = &mut self.lock().cases;
        *known = known.with(cases);
    }

    /// Whether a kind of data has crashed or hung a worker.
    pub fn is_fatal(&self, data: DataKind) -> bool {
        self.lock().fatal.contains(&data)
    }

    /// Returns the first failure on each kind of data outside the domain, by the data's description.
    pub fn outside(&self) -> Map<String> {
        self.lock().cases.clone()
    }

    /// Whether the reference or the default failed on a kind of data, for any key.
    pub fn excludes(&self, data: DataKind) -> bool {
        self.lock().cases.get(&data.to_string()).is_some()
    }

    pub fn exclude(&self, what: String, problem: &Problem, why: &Rejection) {
        let cases = &mut self.lock().cases;
        if cases.get(&what).is_none() {
            cases.set(what, format!("on {}, {}", problem.key, why.detail.lines().next().unwrap_or_default()));
        }
    }

    /// Checks programs on each kind of hostile data that is `wanted`. The runner must already have the
    /// problem.
    pub fn check(
        &self,
        runner: &mut Runner<'_>,
        problem: &Problem,
        (programs, default): (&[&Program], Option<usize>),
        wanted: &dyn Fn(DataKind) -> bool,
    ) -> Result<Findings> {
        let mut kinds =
            problem.operands().map(|operands| DataKind::hostile_for(&operands)).unwrap_or_default();
        kinds.retain(|data| runner.has_reference_kernel() && !self.is_fatal(*data));
        let mut checks = OnWorker { runner, programs, data: DataKind::Usual, has_time_for: wanted };
        let findings = check_on_hostile_data(&mut checks, &kinds, programs.len(), default)?;
        for (data, why) in &findings.outside_domain {
            let is_alike = |it: &DataKind| it == data || (it.has_wide_integers() && data.has_wide_integers());
            if why.is_fault() && why.reason != Reason::WrongOutput {
                for data in DataKind::HOSTILE.into_iter().filter(is_alike) {
                    self.exclude(data.to_string(), problem, why);
                    self.lock().fatal.insert(data);
                }
            }
            self.exclude(data.to_string(), problem, why);
        }
        Ok(findings)
    }
}
