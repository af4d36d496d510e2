//! Runs a plan on buffers as badly aligned as its guards admit, and learns the alignments that it needs.

use std::collections::BTreeSet;

use pretune::measure::{DataKind, Operand, Reason, Rejection};
use pretune_schema::expr::{Comparison, ExprNode};
use pretune_schema::{Expr, Map, Value};

use super::Subject;
use crate::error::Result;
use crate::problem::Problem;
use crate::runner::Runner;

/// The alignment of the tuner's own buffers, and the most that a guard can ask for.
const FULL: usize = 256;

/// An alignment in bytes for each buffer that is passed.
type Alignments = Vec<usize>;

/// The alignments that a plan needs in order to be correct.
#[derive(Clone)]
pub struct AlignmentNeed {
    /// The least alignments in bytes, by their names in guards.
    least: Map<usize>,
    /// How the plan failed with less alignment.
    pub failure: Rejection,
}

impl AlignmentNeed {
    pub fn include(&mut self, other: &Self) {
        self.least = self.least.with(&other.least);
    }

    /// Returns the names that the alignments have in guards.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.least.iter().map(|(name, _)| name.to_string())
    }

    pub fn guards(&self) -> Vec<Expr> {
        let guard = |(name, &bytes): (&pretune_schema::Text, &usize)| {
            let bound = (Comparison::GreaterOrEqual, ExprNode::Value(Value::Int(bytes as i64)));
            ExprNode::Compare(ExprNode::Name(name.to_string()).into(), vec![bound]).into()
        };
        self.least.iter().map(guard).collect()
    }
}

struct AlignmentTrials<'r, 'a> {
    runner: &'r mut Runner<'a>,
    problem: &'r Problem,
    data: Option<DataKind>,
    /// The name of each buffer that is passed, with the size of its elements.
    buffers: Vec<(String, usize)>,
}

/// Checks on misaligned buffers a plan that is correct on aligned ones. Any alignment that it needs is added
/// to its learned guards.
///
/// With hostile `data`, only the worst case is tried. The inner error is a failure that alignment does not
/// explain.
pub fn check(
    runner: &mut Runner<'_>,
    problem: &Problem,
    subject: &mut Subject,
    data: Option<DataKind>,
) -> Result<Result<Option<AlignmentNeed>, Rejection>> {
    let buffer =
        |operand| if let Operand::Buffer(it) = operand { Some((it.name, it.of.size())) } else { None };
    let buffers = problem.operands().unwrap_or_default().into_iter().filter_map(buffer).collect();
    let mut trials = AlignmentTrials { runner, problem, data, buffers };
    let mut need = trials.lower_together(subject)?;
    subject.learned.extend(need.iter().flat_map(AlignmentNeed::guards));
    while let Some((failing, failure)) = trials.first_failure(subject)? {
        let is_explained = trials.run(subject, &failing)?.is_some() && trials.run(subject, &[])?.is_none();
        if !is_explained {
            return Ok(Err(failure));
        }
        let more = AlignmentNeed { least: trials.least_that_passes(subject, &failing)?, failure };
        subject.learned.extend(more.guards());
        need.get_or_insert_with(|| more.clone()).include(&more);
    }
    Ok(Ok(need))
}

impl AlignmentTrials<'_, '_> {
    fn name(&self, buffer: usize) -> String {
        format!("alignment({})", self.buffers[buffer].0)
    }

    fn admits(&self, subject: &Subject, alignments: &[usize]) -> bool {
        let mut problem = self.problem.clone();
        for (buffer, &bytes) in alignments.iter().enumerate() {
            problem.given.set(self.name(buffer), Value::Int(bytes as i64));
        }
        subject.admits(&problem)
    }

    /// Runs a plan and returns its fault, if any. A refusal by the device or a library is no fault, since a
    /// table then tries the next plan.
    fn run(&mut self, subject: &Subject, alignments: &[usize]) -> Result<Option<Rejection>> {
        let failure =
            self.runner.check(&subject.program, self.data, alignments)?.err().filter(Rejection::is_fault);
        let misaligned = self.buffers.iter().zip(alignments).filter(|(_, bytes)| **bytes < FULL);
        let listed =
            Vec::from_iter(misaligned.map(|((name, _), bytes)| format!("`{name}` aligned to {bytes}")));
        Ok(failure.map(|failure| failure.under(format_args!("with {} bytes", listed.join(" and ")))))
    }

    /// Returns the case in which `buffers` are aligned to `bytes`, and the others fully.
    fn lowered(&self, buffers: &[usize], bytes: usize) -> Alignments {
        (0..self.buffers.len()).map(|it| if buffers.contains(&it) { bytes } else { FULL }).collect()
    }

    /// Returns the cases to try: all buffers at their worst admitted alignment, each buffer alone at its
    /// worst, and all buffers at each better alignment.
    fn cases(&self, subject: &Subject) -> Vec<Alignments> {
        let mut worst = vec![FULL; self.buffers.len()];
        for (buffer, &(_, element)) in self.buffers.iter().enumerate() {
            worst[buffer] = element;
            while worst[buffer] < FULL && !self.admits(subject, &worst) {
                worst[buffer] *= 2;
            }
        }
        let mut cases = vec![worst.clone()];
        if self.data.is_none() {
            cases.extend(worst.iter().enumerate().map(|(buffer, &bytes)| self.lowered(&[buffer], bytes)));
            cases.extend(
                [2, 4, 8, 16, 32, 64].map(|least| Vec::from_iter(worst.iter().map(|&it| it.max(least)))),
            );
        }
        let mut seen = BTreeSet::from([vec![FULL; worst.len()]]);
        cases.retain(|case| seen.insert(case.clone()) && self.admits(subject, case));
        cases
    }

    fn first_failure(&mut self, subject: &Subject) -> Result<Option<(Alignments, Rejection)>> {
        for case in self.cases(subject) {
            if let Some(failure) = self.run(subject, &case)? {
                return Ok(Some((case, failure)));
            }
        }
        Ok(None)
    }

    /// Lowers all suspect alignments together until the plan fails. This takes only one crash, and each crash
    /// costs a new worker.
    fn lower_together(&mut self, subject: &Subject) -> Result<Option<AlignmentNeed>> {
        let is_suspect =
            |&it: &usize| self.data.is_none() && subject.suspect_alignments.contains(&self.name(it));
        let mut lowered = Vec::from_iter((0..self.buffers.len()).filter(is_suspect));
        for bytes in (0..FULL.ilog2()).rev().map(|power| 1 << power) {
            lowered.retain(|&buffer| self.buffers[buffer].1 <= bytes);
            let case = self.lowered(&lowered, bytes);
            if lowered.is_empty() || !self.admits(subject, &case) {
                break;
            }
            if let Some(failure) = self.run(subject, &case)? {
                let least = lowered.iter().map(|&buffer| (self.name(buffer), 2 * bytes)).collect();
                // Any other failure has to be confirmed first.
                return Ok((failure.reason == Reason::Crash).then_some(AlignmentNeed { least, failure }));
            }
        }
        Ok(None)
    }

    /// Finds each buffer's least alignment by lowering it alone, which costs at most one crash a buffer. The
    /// result always excludes the case `failing`.
    fn least_that_passes(&mut self, subject: &Subject, failing: &[usize]) -> Result<Map<usize>> {
        let mut least = Map::default();
        for (buffer, &worst) in failing.iter().enumerate() {
            let mut bytes = FULL;
            while bytes > worst && self.run(subject, &self.lowered(&[buffer], bytes / 2))?.is_none() {
                bytes /= 2;
            }
            if bytes > worst {
                least.set(self.name(buffer), bytes);
            }
        }
        if least.is_empty() {
            // The plan fails only when several buffers are misaligned together.
            let misaligned = failing.iter().enumerate().filter(|(_, bytes)| **bytes < FULL);
            least = misaligned.map(|(buffer, bytes)| (self.name(buffer), 2 * bytes)).collect();
        }
        Ok(least)
    }
}
