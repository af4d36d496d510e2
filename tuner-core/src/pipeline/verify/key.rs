//! The hard checks of one key's plans: repetition, hostile data, misaligned buffers, debug builds and other calls.

use std::collections::BTreeMap;

use pretune::measure::{DataKind, Reason, Rejection};
use pretune_schema::results::Restriction;
use pretune_schema::{Expr, Key, ScalarSpec, Value};

use super::alignment::{self, AlignmentNeed};
use super::scalars::ScalarOutcomes;
use super::{Domain, Subject, Workbench, debug_builds};
use crate::Error;
use crate::error::Result;
use crate::problem::{Problem, Program};

/// What the hard checks found, by each plan's index among the subjects.
#[derive(Default)]
pub struct KeyFindings {
    pub faults: BTreeMap<usize, Rejection>,
    pub missing_guards: Vec<MissingGuards>,
}

/// Conditions on alignments or on a scalar that a plan needs, though its guards do not say so.
pub struct MissingGuards {
    pub plan: usize,
    pub guards: Vec<Expr>,
    /// How the plan failed on a call that does not meet them.
    pub failure: Rejection,
}

impl KeyFindings {
    /// Returns the missing guards as restrictions on the subjects that were checked on `key`.
    pub fn restrictions(&self, subjects: &[Subject], key: &Key) -> Vec<Restriction> {
        let restriction = |MissingGuards { plan, guards, failure }: &MissingGuards| {
            let Program { recipe, params, .. } = &subjects[*plan].program;
            Restriction::new(
                recipe.name.clone(),
                params.clone(),
                guards.clone(),
                format!("on {key}: {failure}"),
            )
        };
        self.missing_guards.iter().map(restriction).collect()
    }
}

struct KeyChecks<'r, W> {
    bench: &'r mut W,
    domain: &'r Domain,
    problem: &'r Problem,
    subjects: &'r mut [Subject],
    default: Option<usize>,
    findings: KeyFindings,
    alignments: BTreeMap<usize, AlignmentNeed>,
}

/// Runs the hard checks on `subjects`. `default` is the index of the plan that serves the problem without
/// tuning.
pub fn check_key<'a>(
    bench: &mut impl Workbench<'a>,
    domain: &Domain,
    problem: &Problem,
    subjects: &mut [Subject],
    default: Option<usize>,
) -> Result<KeyFindings> {
    bench.set_up(problem, None)?;
    let (findings, alignments) = Default::default();
    let mut checks = KeyChecks { bench, domain, problem, subjects, default, findings, alignments };
    checks.repeat()?;
    let baseline = checks.bench.runner().draw(None)?;
    let baseline = baseline.map_err(|rejection| Error::Reference { key: problem.key.clone(), rejection })?;
    checks.misalign(None)?;
    let outside_domain = checks.on_hostile_data()?;
    checks.in_debug_builds(&outside_domain)?;
    if checks.bench.runner().has_reference_kernel() {
        // A reduction such as a maximum can skip the unaligned head of its input unnoticed, unless an outlier
        // lies there.
        for data in DataKind::HOSTILE {
            let has_an_outlier = matches!(data, DataKind::Outliers { rows: 0, far: false, .. });
            if has_an_outlier && !outside_domain.contains(&data) && !domain.is_fatal(data) {
                checks.misalign(Some(data))?;
            }
        }
        checks.on_other_calls(baseline)?;
        problem
            .signature
            .passed_scalars()
            .try_for_each(|scalar| checks.with_other_values(scalar, baseline))?;
    }
    let KeyFindings { faults, mut missing_guards } = checks.findings;
    for (plan, need) in checks.alignments {
        missing_guards.push(MissingGuards { plan, guards: need.guards(), failure: need.failure });
    }
    missing_guards.retain(|it| !faults.contains_key(&it.plan));
    Ok(KeyFindings { faults, missing_guards })
}

impl<'a, W: Workbench<'a>> KeyChecks<'_, W> {
    /// Returns the plans with no fault so far, the default first.
    fn survivors(&self) -> Vec<usize> {
        let mut survivors =
            Vec::from_iter((0..self.subjects.len()).filter(|it| !self.findings.faults.contains_key(it)));
        survivors.sort_by_key(|&plan| Some(plan) != self.default);
        survivors
    }

    fn repeat(&mut self) -> Result {
        for plan in self.survivors() {
            let Subject { program, repeat_time, .. } = &self.subjects[plan];
            let outcome = self.bench.runner().repeat(program, *repeat_time)?;
            self.findings.faults.extend(outcome.err().map(|why| (plan, why)));
        }
        Ok(())
    }

    /// Checks the plans on hostile data, and returns the kinds of data that the op cannot take on this key.
    fn on_hostile_data(&mut self) -> Result<Vec<DataKind>> {
        let survivors = self.survivors();
        let programs = Vec::from_iter(survivors.iter().map(|&plan| &self.subjects[plan].program));
        let default = survivors.iter().position(|&plan| Some(plan) == self.default);
        let found = self
            .domain
            .check(self.bench.runner(), self.problem, (&programs, default), &|_| !programs.is_empty())?;
        self.findings.faults.extend(found.faults.into_iter().map(|(index, why)| (survivors[index], why)));
        Ok(found.outside_domain.into_iter().map(|(data, _)| data).collect())
    }

    /// Checks the plans' debug builds on the usual data, and on the hostile data that the default's debug build takes.
    fn in_debug_builds(&mut self, outside_domain: &[DataKind]) -> Result {
        let mut builds = Vec::new();
        for plan in self.survivors() {
            let program = &self.subjects[plan].program;
            match debug_builds::find_fault(self.bench, self.problem, program)? {
                Some(why) => _ = self.findings.faults.insert(plan, why),
                None => builds.extend(self.bench.debug_program(self.problem, program)?.map(|it| (plan, it))),
            }
        }
        let programs = Vec::from_iter(builds.iter().map(|(_, program)| program));
        let default = builds.iter().position(|(plan, _)| Some(*plan) == self.default);
        let wanted = |data: DataKind| {
            // Only the default can tell whether such integers overflow the op itself.
            let can_be_judged = default.is_some() || !data.has_wide_integers();
            !programs.is_empty()
                && can_be_judged
                && !outside_domain.contains(&data)
                && !self.domain.is_fatal(data)
        };
        // An overflow in a debug build says nothing of the data that the timed builds must take, so it is not recorded.
        let found =
            Domain::default().check(self.bench.runner(), self.problem, (&programs, default), &wanted)?;
        let fault = |(index, why): (usize, _)| Some((builds[index].0, debug_builds::as_fault(why)?));
        self.findings.faults.extend(found.faults.into_iter().filter_map(fault));
        Ok(())
    }

    fn misalign(&mut self, data: Option<DataKind>) -> Result {
        for plan in self.survivors() {
            match alignment::check(self.bench.runner(), self.problem, &mut self.subjects[plan], data)? {
                Ok(None) => {}
                Ok(Some(need)) => {
                    let known = self.alignments.entry(plan).or_insert_with(|| need.clone());
                    known.include(&need);
                    let source = self.subjects[plan].program.recipe.name.clone();
                    for sibling in self.subjects.iter_mut().filter(|it| it.program.recipe.name == source) {
                        sibling.suspect_alignments.extend(need.names());
                    }
                }
                Err(why) => _ = self.findings.faults.insert(plan, why),
            }
        }
        Ok(())
    }

    /// Returns the surviving plans that would serve a variant of the call. A specialised default may use
    /// another build there.
    fn serving(&mut self, variant: &Problem) -> Result<Vec<(usize, Result<Program, Rejection>)>> {
        let mut serving = Vec::new();
        for plan in self.survivors() {
            let subject = &self.subjects[plan];
            if subject.admits(variant) {
                serving.push((plan, Ok(subject.program.clone())));
            } else if Some(plan) == self.default {
                let other = self.bench.default_program(variant, &subject.program.recipe.name)?;
                serving.extend(other.map(|program| (plan, program)));
            }
        }
        Ok(serving)
    }

    fn check_once(&mut self, program: Result<Program, Rejection>) -> Result<Option<Rejection>> {
        let outcome = match program {
            Ok(program) => self.bench.runner().check(&program, None, &[])?,
            Err(rejection) => Err(rejection),
        };
        Ok(outcome.err().filter(|why| why.is_fault() || why.reason == Reason::Policy))
    }

    /// Checks the plans with each optional buffer's presence reversed, and with the splits divided in other ways.
    fn on_other_calls(&mut self, baseline: DataKind) -> Result {
        let spreads =
            self.problem.with_other_spreads().map(|(variant, how)| (variant, format!("with {how}")));
        for (variant, how) in self.problem.with_optional_buffers_flipped().chain(spreads) {
            for (plan, program) in self.serving(&variant)? {
                self.bench.set_up(&variant, Some(baseline))?;
                let fault = self.check_once(program)?;
                self.findings.faults.extend(fault.map(|why| (plan, why.under(&how))));
            }
        }
        Ok(())
    }

    /// Checks the plans on other values of a scalar.
    ///
    /// A value on which the default fails is outside the op's domain, so it rejects no plan. A table can see a scalar,
    /// though, so each plan that fails on it gets a guard.
    fn with_other_values(&mut self, scalar: &ScalarSpec, baseline: DataKind) -> Result {
        let mut outcomes = BTreeMap::<usize, ScalarOutcomes>::new();
        for (variant, value) in self.problem.with_other_values(scalar) {
            let (serving, what) = (self.serving(&variant)?, format!("`{}` = {value}", scalar.name));
            if serving.is_empty() {
                continue;
            }
            let drawn = match self.bench.set_up(&variant, Some(baseline)) {
                // The reference is not for this call, or the data's files are named after the scalar.
                Err(Error::Reference { .. } | Error::Input(_)) => continue,
                set_up => set_up.and_then(|()| self.bench.runner().draw(None))?,
            };
            if let Err(why) = drawn {
                self.domain.exclude(what, self.problem, &why.blaming("the reference"));
                continue;
            }
            let mut is_in_domain = true;
            for (plan, program) in serving {
                let failure = self.check_once(program)?;
                if let Some(why) = failure.as_ref().filter(|_| Some(plan) == self.default) {
                    self.domain.exclude(what.clone(), self.problem, &why.clone().blaming("the default"));
                    is_in_domain = false;
                }
                match failure.map(|why| why.under(format_args!("with {what}"))) {
                    Some(why) if is_in_domain => _ = self.findings.faults.insert(plan, why),
                    // That was another build of the default, which is verified by itself.
                    _ if !self.subjects[plan].admits(&variant) => {}
                    Some(why) if !why.is_fault() => {}
                    Some(why) => outcomes.entry(plan).or_default().failed.push((Value::Float(value), why)),
                    None => outcomes.entry(plan).or_default().passed.push(Value::Float(value)),
                }
            }
        }
        for (plan, outcomes) in outcomes {
            let Some((_, failure)) = outcomes.failed.first().cloned() else { continue };
            match outcomes.guard(scalar, &self.problem.scope()) {
                Some(guard) => {
                    self.findings.missing_guards.push(MissingGuards { plan, guards: vec![guard], failure })
                }
                None => _ = self.findings.faults.entry(plan).or_insert(failure),
            }
        }
        Ok(())
    }
}
