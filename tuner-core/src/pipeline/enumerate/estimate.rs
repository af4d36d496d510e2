//! Estimates what a run would try and how long that would take. It runs no kernel.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use pretune::Device;
use pretune_schema::results::DeviceResults;
use pretune_schema::{Key, Spec, Text};
use pretune_search::Space;

use super::listing::list_library_kernels;
use super::offer::in_order;
use super::resume::{open_keys, task_for};
use crate::builds::code_id;
use crate::error::Result;
use crate::pipeline::executor::Executor;
use crate::pipeline::save::section::intact_kernels;
use crate::pipeline::{Run, Task};
use crate::problem::total_bytes;
use crate::runner::Runner;

/// Spaces are counted up to this size.
const MOST_COUNTED: usize = 1_000_000;
/// The most keys that are estimated one by one. The others are assumed to cost the mean of these.
const SAMPLED_KEYS: usize = 200;

/// What trying a candidate costs on one kind of device, besides compiling it.
struct Costs {
    /// The fixed cost of a trial in seconds, apart from the kernel's own time.
    trial: f64,
    /// The fixed cost in seconds of a key's final round and of verifying its plans.
    confirming: f64,
    /// The bandwidth that is assumed for a kernel that was never timed.
    bytes_per_second: f64,
}

const ON_A_GPU: Costs = Costs { trial: 0.004, confirming: 0.4, bytes_per_second: 1e12 };
const ON_A_CPU: Costs = Costs { trial: 0.005, confirming: 0.8, bytes_per_second: 2e9 };
/// The number of launches in a trial. Restoring and comparing buffers count as a few more.
const TRIAL_LAUNCHES: f64 = 15.0;
/// The same for a key's final round and the verification of its plans.
const CONFIRMING_LAUNCHES: f64 = 700.0;
/// The probes on untuned sizes take about as long as confirming this many keys.
const PROBES: f64 = 3.0;

/// What a run has left to do on one kind of device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Estimate {
    /// The device's name.
    pub device: String,
    /// The number of keys with work left.
    pub open_keys: usize,
    /// Up to 200 of the open keys. Each comes with its number of candidates, unless there are too many to
    /// count, and the number that would be tried.
    pub keys: Vec<(Key, Option<usize>, usize)>,
    /// How many candidates would be tried on all open keys.
    pub trials: usize,
    /// About how many kernels would be compiled, by the name of their source.
    pub builds: BTreeMap<Text, usize>,
    /// About how many seconds the trials, the final rounds and verification would take, apart from compiling.
    running_seconds: f64,
    /// Whether compiling and timing overlap, as on a GPU. On a CPU they alternate.
    overlaps: bool,
    compilers: usize,
}

impl Estimate {
    /// Turns the estimate for a sample of the keys into one for `factor` times as many, which share their builds.
    pub fn scale(&mut self, factor: f64) {
        let scaled = |count: usize| (count as f64 * factor).round() as usize;
        (self.open_keys, self.trials) = (scaled(self.open_keys), scaled(self.trials));
        self.running_seconds *= factor;
    }

    /// Returns about how long the run would take, given the time of one build of each source.
    pub fn time(&self, build_times: &BTreeMap<Text, Duration>) -> Duration {
        let of_a_source =
            |(name, &count): (&Text, &usize)| Some(build_times.get(name)?.as_secs_f64() * count as f64);
        let compiling = self.builds.iter().filter_map(of_a_source).sum::<f64>() / self.compilers as f64;
        let seconds = if self.overlaps {
            self.running_seconds.max(compiling)
        } else {
            self.running_seconds + compiling
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

/// Counts the candidates that a spec's own kernels have on a key. Returns `None` if there are too many.
///
/// This needs no device and no compiler. A library lists its candidates only on a GPU, so they are not
/// counted.
pub fn count_candidates(spec: &Spec, key: &Key, device: &Device) -> Option<usize> {
    let call = spec.signature.scope(key, &spec.signature.default_layout(), device);
    let count = |source: &pretune_schema::spec::KernelSpec| {
        let (values, conditions) = source.recipe.space(&source.params, &call);
        Space::new(&values, conditions).count(MOST_COUNTED)
    };
    spec.sources.iter().map(count).sum()
}

fn seconds_per_launch(saved: Option<&DeviceResults>, task: &Task<'_>, costs: &Costs) -> f64 {
    let entry = saved.and_then(|it| it.entry(&task.problem.key));
    let saved = entry.map(|it| it.default_us.unwrap_or(it.plans[0].time_us));
    let bytes = task.problem.operands().map_or(0, |mut operands| total_bytes(&mut operands));
    saved.map_or(bytes as f64 / costs.bytes_per_second, |micros| micros / 1e6)
}

/// Returns about how many keys' worth of work the unfinished ranges have besides the `known` keys, and one such key.
fn keys_to_be_chosen(run: &Run<'_, '_>, known: &[Key]) -> (usize, Option<Key>) {
    let (spec, mut count, mut example) = (run.workload.spec, 0, None);
    for range in run.unfinished_ranges() {
        let known = Vec::from_iter(
            known.iter().filter(|key| range.keys.holds(key)).map(|key| range.keys.size_in(key)),
        );
        let others = range.keys.sample().into_iter().filter(|size| !known.contains(size));
        if let Some(size) = spec.runnable_size(&range.keys, others) {
            count += range.expected_keys().saturating_sub(known.len()).max(1);
            example.get_or_insert(range.keys.at(size));
        }
    }
    (count, example)
}

pub fn estimate_run<'a>(run: &Run<'_, 'a>, runners: &mut [Runner<'a>]) -> Result<Estimate> {
    let (options, signature) = (run.workload.options, &run.workload.spec.signature);
    let (layout, on_cpu) = (&signature.default_layout(), matches!(run.hardware.device, Device::Cpu(_)));
    let (keys, costs) = (run.keys(run.saved.as_ref()), if on_cpu { &ON_A_CPU } else { &ON_A_GPU });
    let mut open = open_keys(run, &keys, layout, &intact_kernels(run))?;
    let (mut unchosen, example) = keys_to_be_chosen(run, &keys);
    if let Some(example) = example.filter(|_| open.is_empty()) {
        open.push(example);
        unchosen -= 1;
    }
    let mut estimate = Estimate {
        device: run.hardware.name.clone(),
        open_keys: open.len() + unchosen,
        overlaps: !on_cpu,
        compilers: options.compilers(),
        ..Estimate::default()
    };
    let (mut builds, mut searching, mut confirming) = (HashSet::new(), 0.0, 0.0);
    let share = options.time_limit.map(|it| it.as_secs_f64() * runners.len() as f64 / open.len() as f64);
    let seconds_per_key =
        options.time_per_key.map(|it| it.as_secs_f64()).into_iter().chain(share).reduce(f64::min);
    for key in open.iter().step_by(open.len().div_ceil(SAMPLED_KEYS).max(1)) {
        let mut task = task_for(run, key, layout)?;
        list_library_kernels(&mut Executor::new(run, &mut runners[0]), &mut task)?;
        let sizes = Vec::from_iter(task.sources.iter().map(|&source| task.space(source).count(MOST_COUNTED)));
        let size = sizes.iter().copied().sum::<Option<usize>>();
        let launch = seconds_per_launch(run.saved.as_ref(), &task, costs);
        let trial = costs.trial + TRIAL_LAUNCHES * launch;
        let affordable = seconds_per_key.map_or(usize::MAX, |seconds| (seconds / trial).ceil() as usize);
        let left = size.unwrap_or(MOST_COUNTED).min(options.candidates()).saturating_sub(task.tried.len());
        let trials = left.min(affordable);
        for &source in task.sources.iter().filter(|it| it.needs_compiler()) {
            let untried =
                in_order(&task, source, options.candidates()).filter(|it| !task.tried.contains_key(&it.id));
            let launches = untried.take(trials.min(10_000)).flat_map(|it| source.launches(&it.params));
            *estimate.builds.entry(source.recipe().name.clone()).or_default() +=
                launches.filter(|params| builds.insert(code_id(source, params, 0))).count();
        }
        searching += trials as f64 * trial;
        confirming += costs.confirming + CONFIRMING_LAUNCHES * launch;
        estimate.keys.push((task.problem.key, size, trials));
    }
    let scale = (open.len() * signature.layout.count_combinations() + unchosen) as f64
        / estimate.keys.len().max(1) as f64;
    let probing = PROBES * confirming / estimate.keys.len().max(1) as f64;
    estimate.running_seconds = ((searching + confirming) * scale + probing) / runners.len() as f64;
    estimate.trials = (estimate.keys.iter().map(|it| it.2).sum::<usize>() as f64 * scale) as usize;
    Ok(estimate)
}
