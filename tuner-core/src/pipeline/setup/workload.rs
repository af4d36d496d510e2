//! The work of a run: each key's problem, and the digests that identify finished work.

use std::collections::BTreeSet;
use std::path::PathBuf;

use pretune::Device;
use pretune_schema::results::{self, DeviceResults};
use pretune_schema::spec::Reference;
use pretune_schema::{Key, Map, Params, Recipe, Spec, Text, digest};

use crate::data::DataSets;
use crate::digest::digest_of;
use crate::error::Result;
use crate::pipeline::{Filter, Task};
use crate::problem::Problem;
use crate::source::Source;
use crate::store::PART_MARK;
use crate::{Error, Options};

/// Ends the id of a problem on a card with half its twin's tensor rate, so that the two share no trials in the journal.
///
/// The rate is not in the digests that entries save. Each twin has its own entries anyway, and those that version 0.1
/// saved must still count as done.
const HALF_RATE_MARK: &str = "-half-rate";

/// The sources that compete, and the reference and checkers that verify them.
pub struct SourceSet<'a> {
    pub sources: Vec<&'a dyn Source>,
    pub reference: Option<&'a dyn Source>,
    pub checkers: Map<&'a dyn Source>,
}

/// An op as it is tuned on one kind of device.
pub struct Workload<'a> {
    pub spec: &'a Spec,
    pub sources: &'a [&'a dyn Source],
    pub reference: Option<&'a dyn Source>,
    pub checkers: &'a Map<&'a dyn Source>,
    pub filter: Option<Filter<'a>>,
    pub options: &'a Options,
    pub data: DataSets,
    device: Device,
    cold: Vec<Text>,
    /// A digest of all parameters' values, regardless of their order, and of the generators and whether there
    /// is a filter.
    values: String,
}

impl<'a> Workload<'a> {
    /// Evaluates every key, so that a mistake in the last is found before the first is tuned.
    pub fn new(
        spec: &'a Spec,
        &SourceSet { ref sources, reference, ref checkers }: &'a SourceSet<'a>,
        filter: Option<Filter<'a>>,
        device: Device,
        work: PathBuf,
        options: &'a Options,
    ) -> Result<Self> {
        let (cold, mut names, mut values) = (spec.cold_buffers()?, BTreeSet::new(), BTreeSet::new());
        for source in sources {
            let name = &source.recipe().name;
            if !names.insert(name) {
                return Err(Error::Setup(format!("two sources are called `{name}`")));
            }
            spec.check_recipe(source.recipe())?;
            for (param, listed) in source.params().iter() {
                values.extend(listed.iter().map(|value| (name, param, value)));
            }
        }
        let mut values = digest_of(&values);
        let generators = Vec::from_iter(sources.iter().flat_map(|source| source.generators()));
        if !generators.is_empty() || filter.is_some() {
            values = digest_of(&(values, format!("{generators:?}"), filter.is_some()));
        }
        let data = DataSets::new(spec.resolve(""), spec.data.clone(), outputs_in_files(spec), work, options);
        let workload =
            Self { spec, sources, reference, checkers, filter, options, data, device, cold, values };
        for layout in spec.signature.layout.combinations() {
            for key in &spec.keys {
                let problem = workload.outline(key, &layout);
                workload.data.origins(&problem)?;
                // A buffer whose length comes from a data file can be checked only once that file is written.
                if spec.signature.measured_buffers().next().is_none() {
                    workload.require_operands(&problem)?;
                }
            }
        }
        sources.iter().try_for_each(|source| workload.require_a_route(source.recipe()))?;
        Ok(workload)
    }

    /// Fails if a chain has no route on any key that its conditions admit, which means a mistake in the spec.
    fn require_a_route(&self, recipe: &Recipe) -> Result {
        let Some(chain) = recipe.chain.as_ref().filter(|_| self.spec.signature.library.is_none()) else {
            return Ok(());
        };
        let (layout, mut first) = (self.spec.signature.default_layout(), None);
        for (key, call) in self.spec.keys.iter().map(|key| (key, self.outline(key, &layout).scope())) {
            if recipe.require.iter().all(|it| it.eval(&call).map_or(true, |value| value.is_true())) {
                let Some(refusal) = chain.refusal(recipe, &call) else { return Ok(()) };
                first.get_or_insert(format!("`{}` has no route for {key}: {refusal}", recipe.name));
            }
        }
        let help = "change that step's `placement` or `forms`, or what the chain's buffers may hold";
        first.map_or(Ok(()), |message| Err(self.spec.error(&recipe.name, message, help).into()))
    }

    /// Returns a key's problem without the lengths of its data files.
    fn outline(&self, key: &Key, layout: &Params) -> Problem {
        let (signature, cold) = (self.spec.signature.without_value_lists(), self.cold.clone());
        let (device, method) = (self.device, self.options.method);
        Problem { signature, key: key.clone(), given: layout.clone(), device, cold, method, spread: None }
    }

    fn require_operands(&self, problem: &Problem) -> Result {
        let unfit = problem.operands().err();
        unfit.map_or(Ok(()), |it| {
            Err(self.spec.error(&it.at, it.message, "change it, or leave this shape out").into())
        })
    }

    fn identify(&self, outline: &Problem, data: &Map<Text>) -> String {
        let references = self.reference.iter().chain(self.checkers.values());
        let references =
            Vec::from_iter(references.map(|source| (source.recipe(), &source.provenance().hash)));
        problem_id(outline, |outline| {
            digest_of(&(outline, references, Vec::from_iter(self.checkers.names()), &self.spec.data, data))
        })
    }

    /// Returns a digest of everything that a plan's outcome on a problem depends on, except the plan.
    pub fn id_of(&self, problem: &Problem) -> Result<String> {
        Ok(self.identify(problem, &self.data.origins(problem)?))
    }

    /// Returns the source of this name.
    pub fn source(&self, name: &str) -> Option<&'a dyn Source> {
        self.sources.iter().copied().find(|source| source.recipe().name.as_str() == name)
    }

    /// Returns the source of a saved plan, if the plan is still one of the spec's and may serve keys other than its own.
    ///
    /// No plan of a batch-invariant op may, since its output was compared bit for bit only on its own key.
    pub fn source_for_other_keys(&self, name: &str, params: &Params) -> Option<&'a dyn Source> {
        let source = self.source(name).filter(|it| it.recipe().still_has(it.params(), params));
        source.filter(|_| !self.spec.signature.is_batch_invariant())
    }

    /// Returns a digest of a problem and the sources.
    fn context(&self, problem_id: &str) -> String {
        let sources = self.sources.iter().map(|source| (source.recipe(), &source.provenance().hash));
        digest_of(&(problem_id.trim_end_matches(HALF_RATE_MARK), Vec::from_iter(sources)))
    }

    /// Returns a key's problem, its id and its data files. Saved lengths are reused, to avoid running a data
    /// program.
    pub fn problem(
        &self,
        key: &Key,
        layout: &Params,
        saved: Option<&DeviceResults>,
    ) -> Result<(Problem, String, Map<Text>)> {
        let mut problem = self.outline(key, layout);
        let data = self.data.origins(&problem)?;
        let id = self.identify(&problem, &data);
        let entry = saved
            .and_then(|saved| saved.entry(key))
            .filter(|entry| entry.covers.starts_with(&self.context(&id)));
        let lens = entry.map_or_else(|| self.data.lens(&problem), |entry| Ok(entry.lens.clone()))?;
        problem.given = problem.given.with(&lens);
        self.require_operands(&problem).map(|()| (problem, id, data))
    }

    /// Notes that these keys are about to be run, in this order.
    pub fn expect<'k>(&self, keys: impl IntoIterator<Item = &'k Key>, layout: &Params) {
        self.data.expect(keys.into_iter().map(|key| self.outline(key, layout)));
    }

    /// Returns a digest of everything that the choice of a layout depends on.
    pub fn layout_digest(&self) -> Result<String> {
        let limits = (self.options.candidates(), self.options.time_per_key);
        let mut parts = vec![digest_of(&(&self.spec.frequencies, limits, &self.values))];
        for layout in self.spec.signature.layout.combinations() {
            for outline in self.spec.keys.iter().map(|key| self.outline(key, &layout)) {
                parts.push(self.context(&self.identify(&outline, &self.data.origins(&outline)?)));
            }
        }
        Ok(digest(parts))
    }

    /// Returns a key's task, with nothing tried yet.
    pub fn task(&self, key: &Key, layout: &Params, saved: Option<&DeviceResults>) -> Result<Task<'a>> {
        let (problem, id, data) = self.problem(key, layout, saved)?;
        let (plans, context) =
            (saved.and_then(|saved| saved.entry(&problem.key)).map(|entry| &entry.plans), self.context(&id));
        let mut task = Task::new(problem, id, data, context, &self.values, self.sources);
        (task.filter, task.part) = (self.filter, self.options.part);
        task.inputs_digest.extend(task.part.map(|part| format!("{PART_MARK}{part}")));
        let still = |plan: &results::SavedPlan| {
            task.find(&plan.source, &plan.params).filter(|it| it.params == plan.params)
        };
        task.incumbents = plans.into_iter().flatten().filter_map(still).collect();
        Ok(task)
    }
}

/// Returns the `digest` of a problem without its tensor rate, followed by [`HALF_RATE_MARK`] if that applies.
fn problem_id(problem: &Problem, digest: impl FnOnce(&Problem) -> String) -> String {
    match problem.device {
        Device::Cuda(gpu) if gpu.has_half_tensor_rate() => {
            let device = Device::Cuda(gpu.with_half_tensor_rate(false));
            digest(&Problem { device, ..problem.clone() }) + HALF_RATE_MARK
        }
        _ => digest(problem),
    }
}

/// Returns the reference if its outputs come from files, and `None` if it is a kernel.
pub fn outputs_in_files(spec: &Spec) -> Option<results::SavedReference> {
    match &spec.reference {
        Reference::Npy(files) => Some(results::SavedReference::Npy(files.clone())),
        Reference::Data => Some(results::SavedReference::Data),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twins_have_their_own_problems_and_the_same_digest() {
        let Device::Cuda(gpu) = crate::AN_H100 else { unreachable!() };
        let [full, half] = [false, true].map(|is_half| {
            let (signature, key, given, cold, method) = Default::default();
            let device = Device::Cuda(gpu.with_half_tensor_rate(is_half));
            problem_id(&Problem { signature, key, given, device, cold, method, spread: None }, digest_of)
        });
        assert_eq!(half, full + HALF_RATE_MARK);
    }
}
