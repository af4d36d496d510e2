//! The verify phase: hard checks of the plans that are kept, and probes of those that serve untuned keys.
//!
//! The search checks each candidate once, on ordinary data. It favours whatever is fast, and skipping work is
//! fast, so its winners get the hard checks: repeated launches, hostile data, misaligned buffers, other
//! calls and [`debug_builds`].
//!
//! | step | takes | gives |
//! |---|---|---|
//! | [`check_key`] | a key and its [`finalists`] | their faults, and the guards that they need on [`alignment`] and [`scalars`] |
//! | [`untuned`] | a device's results | restrictions on its plans, and limits on the predictor |
//!
//! Each step runs on a [`Workbench`]. A tuning run uses the one in [`executor_bench`]. `pretune verify` uses
//! the one in [`command`], which needs only the [`saved`] kernels.

mod alignment;
mod command;
mod debug_builds;
mod domain;
mod executor_bench;
mod finalists;
mod key;
mod learned;
mod saved;
mod scalars;
pub mod untuned;

use std::collections::BTreeSet;
use std::time::Duration;

use pretune::measure::{DataKind, REPEAT_TIME, Rejection};
use pretune_schema::results::Choice;
use pretune_schema::{Expr, Key, Params};

pub use self::command::{Finding, Verdict, verify};
use self::domain::Domain;
pub use self::finalists::{Finalists, check_finalists};
pub use self::key::{KeyFindings, check_key};
pub use self::learned::Learned;

use crate::error::Result;
use crate::problem::{Problem, Program};
use crate::runner::Runner;

/// A worker, with the means to give it the op's problems and programs.
pub trait Workbench<'a> {
    /// Returns a key's problem. `given` has the optional buffers and the scalars that differ from the spec's.
    fn problem(&self, key: &Key, given: &Params) -> Result<Problem>;

    /// Sets the problem for the runner's next requests. With a `baseline`, the worker uses that kind of data
    /// instead of choosing one.
    fn set_up(&mut self, problem: &Problem, baseline: Option<DataKind>) -> Result;

    fn runner(&mut self) -> &mut Runner<'a>;

    /// Returns a saved plan's program for a problem.
    fn saved_program(&mut self, problem: &Problem, plan: Choice<'_>) -> Result<Result<Program, Rejection>>;

    /// Returns the program of a source's default for a problem, if it has one.
    fn default_program(
        &mut self,
        problem: &Problem,
        source: &str,
    ) -> Result<Option<Result<Program, Rejection>>>;

    /// Returns a program's [debug build](debug_builds), if it has one.
    fn debug_program(&mut self, problem: &Problem, program: &Program) -> Result<Option<Program>>;

    /// Returns the time or the failure from an earlier probe of a plan on a problem.
    fn recall_probe(&self, _: &Problem, _: Choice<'_>) -> Option<Result<f64, Rejection>> {
        None
    }

    fn record_probe(&self, _: &Problem, _: Choice<'_>, _: &Result<f64, Rejection>) -> Result {
        Ok(())
    }
}

/// A plan under test.
pub struct Subject {
    pub program: Program,
    /// The guards that were learned for it.
    pub learned: Vec<Expr>,
    /// The names in the guards that were learned for its source's plans. This plan is likely to need the same
    /// alignments, so those are tested first.
    pub suspect_alignments: BTreeSet<String>,
    /// How long its repeated launches may take.
    pub repeat_time: Duration,
}

impl Subject {
    fn new(program: Program, learned: Vec<Expr>) -> Self {
        Self { program, learned, suspect_alignments: BTreeSet::new(), repeat_time: REPEAT_TIME }
    }

    /// Whether a table would let this plan serve a problem.
    fn admits(&self, problem: &Problem) -> bool {
        let (Program { recipe, params, .. }, call) = (&self.program, problem.scope());
        recipe.admits(&problem.signature, params, &call)
            && self.learned.iter().all(|guard| guard.holds(&call))
    }
}
