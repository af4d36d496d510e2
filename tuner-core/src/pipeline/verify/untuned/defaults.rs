//! Verifies the builds of defaults that no tuned key ran, such as a specialisation for a kind that was not tuned.

use pretune::cuda::Target;
use pretune::measure::Rejection;
use pretune_schema::results::{Choice, DeviceResults, KernelFormat, Restriction};
use pretune_schema::{Key, Map, Params, Value};

use super::conditions::{resized, sizes, volume};
use super::probe_keys::ProbeFamily;
use super::probing::{ProbedPlan, Prober, has_fixed_data, is_same_build};
use crate::Error;
use crate::default_builds::is_ruled_out;
use crate::error::Result;
use crate::pipeline::verify::{Subject, Workbench, check_key};

/// The number of tuned keys from which the search for a call starts.
const STARTS: usize = 4;

/// Returns the builds of the defaults that this device can verify. A library's own pick has no build.
pub fn defaults_to_verify(section: &DeviceResults) -> Vec<Choice<'_>> {
    let is_used = !section.signature().is_batch_invariant();
    let sources = section.sources.iter().filter(|source| is_used && source.recipe.has_kernel());
    let is_for_other_devices =
        |it: &Choice<'_>| is_ruled_out(&it.source.recipe, it.when, it.params, &section.device);
    let defaults = sources.flat_map(|source| section.default_choices(source));
    defaults.filter(|default| default.runs_on(&section.device) && !is_for_other_devices(default)).collect()
}

/// Whether a build is PTX, which serves only GPUs that have no cubin.
pub fn is_portable(plan: Choice<'_>) -> bool {
    plan.kernels().any(|kernel| matches!(kernel.format, KernelFormat::Cuda(Target::Ptx(_))))
}

/// Whether a build is among the plans of a tuned key, and so has had the hard checks.
pub fn is_kept(section: &DeviceResults, build: Choice<'_>) -> bool {
    let kept = section.entries.iter().flat_map(|entry| &entry.plans);
    kept.filter_map(|plan| section.choice(plan)).any(|plan| is_same_build(plan, build))
}

/// Returns keys that differ from `key` in one size, in each of the ways that tend to flip a condition.
fn neighbours(key: &Key) -> impl Iterator<Item = Key> {
    sizes(key).flat_map(move |(field, size)| {
        let near = [1, 2, 4, 8, 16, 32, 64].map(|more| size + more);
        let scaled = (1..12).flat_map(move |power| [size >> power, size.saturating_mul(1 << power)]);
        let others = near.into_iter().chain([size.next_power_of_two(), 1, 2, 3]).chain(scaled);
        others.filter(|&other| other > 0).map(move |other| resized(key, field, other))
    })
}

impl Prober<'_> {
    /// Returns the settings of optional buffers and scalars under which a call may get another build of a
    /// default.
    fn givens(&self, plan: &ProbedPlan<'_>, key: &Key) -> Vec<Params> {
        let guards = Vec::from_iter(plan.choice.guards());
        let is_named = |name: &str| guards.iter().any(|guard| guard.node.names().contains(&name));
        let (call, mut values) = (self.outline(key, &Params::default()).scope(), Map::default());
        for buffer in self.signature.buffers().filter(|buffer| is_named(&buffer.presence())) {
            let is_present = buffer.is_present(&call);
            values.set(buffer.presence(), vec![Value::Bool(is_present), Value::Bool(!is_present)]);
        }
        for scalar in self.signature.passed_scalars().filter(|scalar| is_named(&scalar.name)) {
            let sample = scalar.expr().and_then(|sample| sample.eval(&call).ok());
            values.set(scalar.name.clone(), sample.into_iter().chain([0, 1, 2].map(Value::Int)).collect());
        }
        let others = Some(values).filter(|it| !it.is_empty() && it.count_combinations() <= 1024);
        [Params::default()].into_iter().chain(others.iter().flat_map(Map::combinations)).collect()
    }

    /// Finds a call that a build of a default serves, and makes the build's probes start from that call.
    pub fn find_call(&self, plan: &mut ProbedPlan<'_>) -> Option<Key> {
        let mut tuned = Vec::from_iter(self.section.entries.iter().map(|entry| entry.key.clone()));
        tuned.sort_by_key(volume);
        if let Some(key) = tuned.iter().find(|key| self.admits(plan, key, &plan.given)) {
            return Some(key.clone());
        }
        let (givens, may_resize) = (self.givens(plan, tuned.first()?), !has_fixed_data(self.section));
        let kinds =
            self.signature.kinds.only(|_| may_resize && self.signature.kinds.count_combinations() <= 1024);
        let of_all_kinds = Vec::from_iter(
            tuned.iter().flat_map(|key| kinds.combinations().into_iter().map(|it| key.with(&it))),
        );
        let starts = Vec::from_iter(
            of_all_kinds.iter().take(STARTS * kinds.count_combinations()).filter(|_| may_resize),
        );
        let once = || starts.iter().flat_map(|key| neighbours(key));
        let twice = once().take(400).flat_map(|key| Vec::from_iter(neighbours(&key)));
        let serves = |key: Key| {
            let given = givens.iter().find(|given| self.admits(plan, &key, given))?;
            self.fits(&key).then(|| (key, given.clone()))
        };
        let in_ranges = self
            .section
            .ranges
            .iter()
            .flat_map(|it| it.keys.spread().into_iter().map(|size| it.keys.at(size)));
        let Some((key, given)) =
            of_all_kinds.iter().cloned().chain(once()).chain(in_ranges).chain(twice).find_map(serves)
        else {
            // The default's condition may name an alignment. That only decides when it is chosen, so any call
            // can verify it.
            return plan.choice.when.take().and_then(|_| self.find_call(plan));
        };
        (plan.given, plan.families) = (given, Some(vec![ProbeFamily::new(vec![key.clone()])]));
        Some(key)
    }

    /// Runs the hard checks on a build for one call. Returns `None` if that call cannot be verified here.
    ///
    /// For a build that passes, the result has the restrictions to the guards that it lacks.
    pub fn check_build<'a>(
        &self,
        bench: &mut impl Workbench<'a>,
        plan: &ProbedPlan<'_>,
        key: &Key,
    ) -> Result<Option<Result<Vec<Restriction>, Rejection>>> {
        let mut check = || {
            let problem = bench.problem(key, &plan.given)?;
            let program = match bench.saved_program(&problem, plan.choice)? {
                Ok(program) => program,
                Err(rejection) => return Ok(Err(rejection)),
            };
            let mut subjects = [Subject::new(program, plan.learned.clone())];
            let mut found = check_key(bench, self.domain, &problem, &mut subjects, Some(0))?;
            let needs = found.restrictions(&subjects, key);
            Ok(found.faults.remove(&0).map_or(Ok(needs), Err))
        };
        match check() {
            Err(Error::Reference { .. } | Error::NoEvidence { .. } | Error::Setup(_) | Error::Input(_)) => {
                Ok(None)
            }
            checked => checked.map(Some),
        }
    }
}
