//! The findings of a tuning run's checks that concern more than one key. All workers share them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pretune_schema::results::{DeviceResults, Restriction};
use pretune_schema::{Expr, Key, Params, Scope};

use super::debug_builds::DebugBuilds;
use super::{Domain, KeyFindings, Subject};
use crate::candidate::Candidate;
use crate::problem::Program;

#[derive(Default)]
pub struct Learned {
    pub domain: Domain,
    pub debug_builds: DebugBuilds,
    restrictions: Mutex<Vec<Restriction>>,
    /// The ids of the candidates that have passed all of their repeated launches.
    repeated: Mutex<BTreeSet<String>>,
    /// For each key whose reference outputs cannot verify a plan, the reason.
    unverifiable: Mutex<BTreeMap<Key, String>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Learned {
    /// Adds the findings that a section records.
    pub fn read(&self, section: &DeviceResults) {
        self.domain.include(&section.outside_domain);
        let mut restrictions = lock(&self.restrictions);
        let new =
            Vec::from_iter(section.restrictions.iter().filter(|it| !restrictions.contains(it)).cloned());
        restrictions.extend(new);
    }

    /// Records the restrictions and the op's domain in a section.
    pub fn write(&self, section: &mut DeviceResults) {
        section.outside_domain = self.domain.outside().with(&section.outside_domain);
        lock(&self.restrictions).iter().for_each(|restriction| section.restrict(restriction.clone()));
    }

    fn guards(&self, source: &str, params: &Params) -> Vec<Expr> {
        let restrictions = lock(&self.restrictions);
        restrictions.iter().filter(|it| it.is_for(source, params)).flat_map(|it| it.require.clone()).collect()
    }

    /// Whether a candidate's learned guards let it serve a call.
    pub fn admits(&self, candidate: &Candidate<'_>, call: &Scope) -> bool {
        self.guards(&candidate.source.recipe().name, &candidate.params).iter().all(|guard| guard.holds(call))
    }

    /// Returns a program as a subject for the hard checks, with its learned guards.
    pub fn subject(&self, program: Program) -> Subject {
        let learned = self.guards(&program.recipe.name, &program.params);
        let restrictions = lock(&self.restrictions);
        let of_the_source = restrictions.iter().filter(|it| it.source == program.recipe.name);
        let names = of_the_source.flat_map(|it| &it.require).flat_map(|guard| guard.root().names());
        Subject { suspect_alignments: names.map(String::from).collect(), ..Subject::new(program, learned) }
    }

    /// Whether a candidate has passed all of its repeated launches on some key.
    pub fn was_repeated(&self, candidate: &Candidate<'_>) -> bool {
        lock(&self.repeated).contains(&candidate.id)
    }

    pub fn note_repeated(&self, candidate: &Candidate<'_>) {
        lock(&self.repeated).insert(candidate.id.clone());
    }

    /// Adds restrictions for the guards that plans were found to need on a key.
    pub fn note_guards(&self, found: &KeyFindings, subjects: &[Subject], key: &Key) {
        lock(&self.restrictions).extend(found.restrictions(subjects, key));
    }

    pub fn note_unverifiable(&self, key: Key, why: String) {
        lock(&self.unverifiable).insert(key, why);
    }

    /// Returns the reason why no plan can be verified on a key, if there is one.
    pub fn why_unverifiable(&self, key: &Key) -> Option<String> {
        lock(&self.unverifiable).get(key).cloned()
    }
}
