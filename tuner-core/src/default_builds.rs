//! Compiles a spec's defaults, reference and checkers with no device, so that mistakes show before a run starts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pretune::measure::Rejection;
use pretune::{Device, Gpu};
use pretune_schema::expr::ExprNode;
use pretune_schema::results::Provenance;
use pretune_schema::spec::{KernelSpec, Reference};
use pretune_schema::{ChainLayout, Expr, Map, Params, Recipe, Scope, Signature, Spec, Text, Value, plan_id};

use crate::error::{At, Result};
use crate::sample::sample;
use crate::source::{self, triton::BoundSource};
use crate::{Error, Hardware, Options};

/// The device that stands in for the GPU on a machine that has none.
pub const AN_H100: Device = Device::Cuda(Gpu {
    arch: 90,
    multiprocessors: 132,
    cache_kib: 51200,
    memory_class_gib: 128,
    library: None,
});

/// With no GPU, a default that is not for an H100 is compiled for the first of these architectures that it is for.
const OTHER_ARCHS: [u32; 6] = [80, 75, 86, 89, 100, 120];
/// The most specialisations of one default that are compiled for one architecture.
const MOST_SPECIALISATIONS: usize = 8;
/// The most keys on which a chain's routes are planned, which is slow.
const MOST_ROUTED_KEYS: usize = 64;

/// What was learned by compiling a spec's defaults, all of which compiled or had no compiler.
#[derive(Debug, Default)]
pub struct DefaultBuilds {
    /// The number of launches that were compiled.
    pub count: usize,
    /// The mean time to compile a launch, by the name of its source.
    pub times: BTreeMap<Text, Duration>,
    /// The user's files that the kernels are made from, each with its digest. An edit to one makes results stale.
    pub files: Map<Text>,
    /// The message for each compiler or library that this machine lacks.
    pub missing: BTreeSet<String>,
}

/// The op and the machine that defaults are compiled for.
struct Context<'a> {
    spec: &'a Spec,
    hardware: Hardware,
    /// Whether `hardware` only stands in for a GPU.
    is_assumed: bool,
    options: &'a Options,
}

impl DefaultBuilds {
    /// Compiles each default, the reference and the checkers for `hardware`, or for an H100 if that is `None`.
    ///
    /// Every key of the spec is evaluated, so pass a sample of a very long list. Only temporary files are written.
    ///
    /// # Errors
    /// If a file is missing or a kernel does not compile. The error has the compiler's message.
    pub fn compile(spec: &Spec, hardware: Option<&Hardware>, options: &Options) -> Result<Self> {
        let assumed = Hardware { name: "H100".into(), device: AN_H100, cuda: None };
        let context = Context {
            spec,
            is_assumed: hardware.is_none(),
            hardware: hardware.cloned().unwrap_or(assumed),
            options,
        };
        let mut builds = Self::default();
        for kernel in &spec.sources {
            let time = builds.add(&context, "the default", kernel, &spec.signature, &spec.archs)?;
            builds.times.insert(kernel.recipe.name.clone(), time);
        }
        if let Reference::Kernel(kernel) = &spec.reference {
            builds.add(&context, "the reference", kernel, &spec.signature, &[])?;
        }
        for (output, kernel) in spec.checkers.iter() {
            builds.add(&context, "the checker", kernel, &spec.signature.for_checker(output), &[])?;
        }
        Ok(builds)
    }

    /// Compiles the defaults of one entry of the spec, for `archs` too, and returns the mean time of a launch.
    fn add(
        &mut self,
        context: &Context<'_>,
        role: &str,
        kernel: &KernelSpec,
        signature: &Signature,
        archs: &[u32],
    ) -> Result<Duration> {
        let Context { spec, hardware, options, .. } = context;
        let bound = BoundSource::new(spec, kernel, signature, hardware, options);
        let Some(BoundSource { source: kernel, kernels }) = &mut self.unless_missing(bound)? else {
            return Ok(Duration::ZERO);
        };
        let (recipe, mut sources) = (&kernel.recipe, Vec::new());
        // A chain's launches are opened one by one, so that a missing library does not hide a mistake in a kernel.
        let parts = match &recipe.chain {
            Some(chain) => {
                Vec::from_iter(kernel.launches.iter().zip(chain.parts().map(|it| it.signature(signature))))
            }
            None => vec![(&*kernel, signature.clone())],
        };
        for ((launch, signature), triton) in parts.into_iter().zip(kernels.drain(..)) {
            let source = self.unless_missing(source::open_launch(
                spec,
                (launch, triton),
                &signature,
                hardware,
                options,
            ))?;
            for Provenance { files, installed, .. } in source.iter().map(|it| it.provenance()) {
                self.files = self.files.with(files).with(installed);
            }
            sources.push(source);
        }
        let (mut done, mut count, started) = (BTreeSet::new(), 0, Instant::now());
        for (device, plan) in context.plans(kernel, archs) {
            for (index, params) in launches(recipe, &plan) {
                let Some(source) = sources[index].as_ref().filter(|it| it.needs_compiler()) else { continue };
                if !done.insert((index, device, source.fingerprint(&params).ok_or(params.clone()))) {
                    continue;
                }
                let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
                match source.build(&params, &device, folder.path())? {
                    Ok(_) => count += 1,
                    Err(rejection) if context.is_assumed && is_unknown_architecture(&rejection) => {
                        self.missing.insert(format!(
                            "{} cannot compile for sm_{}",
                            source.compiler(),
                            device.arch()
                        ));
                    }
                    Err(rejection) => {
                        let step = recipe.chain.as_ref().map(|_| format!("`{}` in ", source.recipe().name));
                        let what =
                            format!("{}{role} {}", step.unwrap_or_default(), plan_id(&recipe.name, &plan));
                        return Err(context.failure(&recipe.name, &what, device, &rejection));
                    }
                }
            }
        }
        self.count += count;
        Ok(started.elapsed().div_f64(count.max(1) as f64))
    }

    /// Returns what was opened, or records what the machine lacks for it.
    fn unless_missing<T>(&mut self, opened: Result<T>) -> Result<Option<T>> {
        match opened {
            Err(Error::Setup(why)) => {
                self.missing.insert(why);
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }
}

impl Context<'_> {
    /// Lists the plans to compile, each with its device.
    fn plans(&self, kernel: &KernelSpec, archs: &[u32]) -> Vec<(Device, Params)> {
        let (recipe, own) = (&kernel.recipe, self.hardware.device);
        let mut devices =
            Vec::from_iter([own].into_iter().chain(archs.iter().map(|&arch| with_arch(own, arch))));
        let mut spares = Vec::new();
        if self.is_assumed {
            let named = [kernel].into_iter().chain(&kernel.launches).flat_map(|it| &it.archs);
            devices.extend(named.map(|target| with_arch(own, target.arch())));
            spares.extend(OTHER_ARCHS.map(|arch| with_arch(own, arch)));
        }
        let mut plans = Vec::new();
        for (when, searched) in recipe.defaults() {
            let on = |&device: &Device| {
                let plans = self.specialisations(kernel, searched, &device).into_iter();
                Vec::from_iter(
                    plans.filter(|it| !is_ruled_out(recipe, when, it, &device)).map(|it| (device, it)),
                )
            };
            let found = Vec::from_iter(devices.iter().flat_map(on));
            let spare = || spares.iter().map(on).find(|plans| !plans.is_empty()).unwrap_or_default();
            plans.extend(if found.is_empty() { spare() } else { found });
        }
        plans
    }

    /// Returns the first few plans that a default becomes on the keys. For a chain, further routes follow, as far as
    /// they run a launch that the default does not.
    fn specialisations(&self, kernel: &KernelSpec, searched: &Params, device: &Device) -> Vec<Params> {
        let (recipe, signature) = (&kernel.recipe, &self.spec.signature);
        let layout = signature.default_layout();
        let calls = || self.spec.keys.iter().map(|key| signature.scope(key, &layout, device));
        let is_legal = |plan: &Params, call: &Scope| recipe.takes(plan) && recipe.allows(plan, call);
        let legal = |searched: &Params, call: Scope| {
            recipe.complete(searched, &call).ok().filter(|it| is_legal(it, &call))
        };
        if recipe.chain.is_none() {
            let plans = first_few(calls().filter_map(|call| legal(searched, call)));
            // A default that suits no listed key still serves other calls.
            let any = || calls().find_map(|call| recipe.complete(searched, &call).ok());
            return if plans.is_empty() { Vec::from_iter(any()) } else { plans };
        }
        let keys = sample(&self.spec.keys, MOST_ROUTED_KEYS);
        let calls = Vec::from_iter(keys.iter().map(|key| signature.scope(key, &layout, device)));
        let mut plans = first_few(calls.iter().flat_map(|call| recipe.defaults_for(call)));
        let parts = |plan: &Params| recipe.parts(plan).into_iter().map(|(index, _)| index);
        let mut covered = BTreeSet::from_iter(plans.iter().flat_map(parts));
        for call in calls {
            let (values, _) = recipe.space(&kernel.params, &call);
            for route in values.get(ChainLayout::ROUTE).into_iter().flatten() {
                let routed = searched.with(&Map::from_iter([(ChainLayout::ROUTE, route.clone())]));
                if let Some(plan) = legal(&routed, call.clone())
                    && parts(&plan).any(|index| !covered.contains(&index))
                {
                    covered.extend(parts(&plan));
                    plans.push(plan);
                }
            }
        }
        plans
    }

    /// Returns the error for a kernel that does not compile, which points at its entry in the spec.
    fn failure(&self, at: &Text, what: &str, device: Device, rejection: &Rejection) -> Error {
        let (target, help) = match device {
            Device::Cuda(gpu) => (
                format!(" for sm_{}", gpu.arch),
                "mend the kernel or the spec; if the kernel is only for other GPUs, list them in its `archs`",
            ),
            _ => (String::new(), "mend the kernel or the spec"),
        };
        self.spec.error(at, format!("{what} does not compile{target}\n{}", rejection.detail), help).into()
    }
}

/// Returns the first distinct plans, up to [`MOST_SPECIALISATIONS`].
fn first_few(plans: impl Iterator<Item = Params>) -> Vec<Params> {
    let mut seen = BTreeSet::new();
    plans.filter(|plan| seen.insert(plan.clone())).take(MOST_SPECIALISATIONS).collect()
}

/// Returns each launch of a plan: its index among the chain's launches, or 0, and its own parameters.
fn launches(recipe: &Recipe, plan: &Params) -> Vec<(usize, Params)> {
    if recipe.chain.is_some() { recipe.parts(plan) } else { vec![(0, plan.clone())] }
}

pub fn with_arch(device: Device, arch: u32) -> Device {
    if let Device::Cuda(gpu) = device { Device::Cuda(Gpu { arch, ..gpu }) } else { device }
}

/// Whether no call on this architecture could meet a default's conditions.
pub fn is_ruled_out(recipe: &Recipe, when: Option<&Expr>, params: &Params, device: &Device) -> bool {
    let known = params.with(&Map::from_iter([("device.arch", Value::Int(device.arch()))]));
    let is_false =
        |node: &ExprNode| matches!(node.specialise(&known), ExprNode::Value(value) if !value.is_true());
    when.is_some_and(|when| is_false(when.root())) || recipe.guards(params).any(|guard| is_false(&guard.node))
}

/// Whether NVRTC or nvcc refused the architecture itself, being too old or too new for it.
fn is_unknown_architecture(rejection: &Rejection) -> bool {
    [
        "invalid value for --gpu-architecture",
        "Unsupported gpu architecture",
        "not defined for option 'gpu-architecture'",
    ]
    .iter()
    .any(|phrase| rejection.detail.contains(phrase))
}
