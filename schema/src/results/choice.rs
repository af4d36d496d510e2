//! Resolves a saved plan to its source and kernels, and puts the defaults in order of preference.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use pretune::Code;
use pretune::cuda::Target;

use super::{Build, DeviceResults, KernelFormat, KernelNames, Restriction, SavedKernel, SavedSource};
use crate::{Expr, GuardExpr, LoweredPlan, Params, PlanLaunch, Scope, Signature};

/// A saved plan or default, together with its device's section and its source.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Choice<'a> {
    pub section: &'a DeviceResults,
    pub source: &'a SavedSource,
    pub params: &'a Params,
    /// The names of the plan's kernels. An imported plan and a library call have none.
    pub compiled: Option<&'a KernelNames>,
    /// For a conditional default, its condition.
    pub when: Option<&'a Expr>,
}

impl<'a> Choice<'a> {
    /// Returns the kernel of each launch that has one.
    pub fn kernels(&self) -> impl Iterator<Item = &'a SavedKernel> + use<'a> {
        let section = self.section;
        self.compiled.into_iter().flat_map(KernelNames::iter).filter_map(|name| section.kernels.get(name))
    }

    /// Returns the launches in order, each with its kernel unless it calls a library or was imported.
    pub fn launches(&self, signature: &'a Signature) -> Vec<(PlanLaunch<'a>, Option<&'a SavedKernel>)> {
        let (mut kernels, launches) = (self.kernels(), self.source.recipe.launches(signature, self.params));
        let with_kernel = |launch: PlanLaunch<'a>| {
            let kernel = if launch.recipe.has_kernel() { kernels.next() } else { None };
            (launch, kernel)
        };
        launches.into_iter().map(with_kernel).collect()
    }

    /// Returns the plan as the runtime launches it.
    ///
    /// # Errors
    /// If its kernels do not suit its recipe, which is so only in results that were edited.
    pub fn lower(&self, signature: &'a Signature) -> Result<LoweredPlan<'a>, String> {
        let conventions = self.launches(signature).into_iter().map(|(_, kernel)| kernel?.convention.as_ref());
        self.source.recipe.lower(signature, self.params, conventions)
    }

    /// Returns the bytes of workspace that the plan needs for a call, or 0 if that cannot be evaluated.
    pub fn workspace_bytes(&self, signature: &Signature, call: &Scope) -> usize {
        let supplied = self.lower(signature).and_then(|plan| plan.supplied(&(self.params, call)));
        pretune::workspace_bytes(supplied.into_iter().flatten().map(|(_, it)| Some(it))).unwrap_or(0)
    }

    /// Returns the guards that come from the spec. [`Catalogue::guards`](super::Catalogue::guards) adds those that the
    /// tuner learned.
    pub fn guards(&self) -> impl Iterator<Item = GuardExpr> {
        let when = self.when.and_then(|when| GuardExpr::new(when.root().specialise(&()), true));
        when.into_iter().chain(self.source.recipe.guards(self.params))
    }

    /// Returns the guards that come from the spec, and then those that the tuner learned on this device.
    pub fn all_guards(&self) -> impl Iterator<Item = GuardExpr> {
        let restrictions = self.section.restrictions_on(&self.source.recipe.name, self.params);
        self.guards().chain(restrictions.flat_map(Restriction::guards))
    }

    /// Returns whether a device can run all of the plan's kernels.
    pub fn runs_on(&self, device: &pretune::Device) -> bool {
        self.kernels().all(|kernel| kernel.format.runs_on(device))
    }

    /// Checks that the plan may serve a call, by the same tests as [`pretune::Plan::admit`].
    ///
    /// # Errors
    /// Returns the first condition that the call does not meet.
    pub fn admit(&self, signature: &Signature, call: &Scope) -> Result<(), String> {
        self.guards().find(|guard| !guard.holds(call)).map_or(Ok(()), |guard| Err(guard.node.to_string()))?;
        if self.kernels().any(|kernel| kernel.convention.is_some()) {
            return Ok(self.lower(signature)?.check_limits(&(self.params, call))?);
        }
        Ok(self.source.recipe.check_limits(signature, self.params, call)?)
    }

    /// Returns the key by which a source's defaults are sorted. They go in the order of their conditions, then with
    /// fewer temporaries first, then machine code before PTX, then newer architectures first, and then with more hints
    /// first.
    fn precedence(&self) -> impl Ord + use<> {
        let condition = self.source.recipe.defaults().position(|(when, _)| when == self.when);
        let condition = (condition, self.source.recipe.supplies(&Signature::default(), self.params).len());
        let (is_ptx, arch) = match self.kernels().next().map(|kernel| kernel.format) {
            Some(KernelFormat::Cuda(target)) => (matches!(target, Target::Ptx(_)), target.arch()),
            _ => (false, 0),
        };
        (condition, is_ptx, Reverse(arch), Reverse(self.source.recipe.hint_guards(self.params).len()))
    }
}

impl DeviceResults {
    /// Resolves a build of one of this device's plans.
    pub fn choice<'a>(&'a self, plan: &'a Build) -> Option<Choice<'a>> {
        let (source, compiled) = (self.source(&plan.source)?, plan.kernel.as_ref());
        Some(Choice { section: self, source, params: &plan.params, compiled, when: None })
    }

    /// Returns every build of a source's defaults.
    pub fn default_choices<'a>(&'a self, source: &'a SavedSource) -> impl Iterator<Item = Choice<'a>> {
        source.defaults.iter().flat_map(move |default| {
            let (params, when) = (&default.params, default.when.as_ref());
            let kernels = default.kernels.iter().map(Some);
            kernels
                .chain((self.is_imported() || !source.recipe.has_kernel()).then_some(None))
                .map(move |compiled| Choice { section: self, source, params, compiled, when })
        })
    }
}

/// Returns the defaults of all sections, in order of preference.
///
/// A default that proved faulty on any key of any device is left out, unless a learned guard excludes that key. A build
/// that could not be verified is left out too.
pub fn defaults<'a>(sections: &[&'a DeviceResults]) -> Vec<Choice<'a>> {
    let failed =
        BTreeSet::from_iter(sections.iter().flat_map(|section| section.unexplained_failed_defaults()));
    let mut choices = Vec::new();
    for section in sections {
        // A batch-invariant op has only the first source's default, since another would give a row different bits.
        let count =
            if section.library.as_ref().is_some_and(|it| it.batch_invariant) { 1 } else { usize::MAX };
        for (index, source) in section.sources.iter().take(count).enumerate() {
            if !failed.contains(&source.recipe.name) {
                choices.extend(section.default_choices(source).map(|choice| (index, choice)));
            }
        }
    }
    let unsound = Vec::from_iter(sections.iter().flat_map(|section| &section.unsound));
    choices.retain(|(_, it)| {
        let name = &it.source.recipe.name;
        unsound.iter().all(|plan| (&plan.source, &plan.params) != (name, it.params))
            && !sections.iter().any(|section| section.is_banned(name, it.params))
            && !it.section.is_unverified(it)
    });
    choices.sort_by_cached_key(|(index, choice)| (*index, choice.precedence()));
    choices.into_iter().map(|(_, choice)| choice).collect()
}
