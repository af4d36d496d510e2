//! Checks that results are consistent, since they may have been edited or merged by hand.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use pretune::choices::{Node, Rank};
use pretune::{Code, Device};

use super::{
    Build, Choice, DeviceResults, Entry, KernelFormat, KernelNames, Prediction, Results, SavedKernel,
    SavedRegion, SavedSource,
};
use crate::common::document::{Checked, mistake, require_distinct};
use crate::common::language::Language;
use crate::common::names::parameter;
use crate::signature::check_names;
use crate::{Params, Signature, Text};

/// The help for every mistake in a results file.
pub(super) const MEND: &str = "restore the file from version control, or remove this part and tune again";

fn require(holds: bool, at: &Text, message: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { mistake(at, message(), MEND) }
}

impl Results {
    pub(super) fn validate(&self) -> Checked {
        crate::common::names::op_name(&self.op)?;
        let mut seen = BTreeSet::new();
        self.devices.iter().try_for_each(|section| {
            require(seen.insert(section.device), &section.name, || {
                format!("the device `{}` appears twice", section.name)
            })?;
            section.validate()
        })
    }
}

impl DeviceResults {
    fn validate(&self) -> Checked {
        let signature = self.signature();
        signature.validate(&self.name)?;
        signature.validate_chosen(self.chosen_fields())?;
        let is_bare =
            self.args.is_empty() && self.kernels.is_empty() && matches!(self.device, Device::Named(_));
        require(is_bare == self.is_imported(), &self.name, || {
            "these are neither tuned nor imported results".into()
        })?;
        require_distinct("source", self.sources.iter().map(|source| &source.recipe.name))?;
        for (id, kernel) in self.kernels.iter() {
            let is_plain = kernel.file.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
                && !kernel.file.starts_with('.');
            require(is_plain, id, || format!("`{}` is not the name of a kernel's file", kernel.file))?;
        }
        self.sources_and_reference().try_for_each(|source| self.validate_source(&signature, source))?;
        for (output, checker) in self.checkers.iter() {
            self.validate_source(&signature.validated_for_checker(output)?, checker)?;
        }
        let mut seen = HashSet::new();
        self.builds()
            .filter(|build| seen.insert(Arc::as_ptr(build)))
            .try_for_each(|it| self.validate_build(&signature, it))?;
        self.prediction.iter().try_for_each(|prediction| self.validate_prediction(&signature, prediction))?;
        for (index, range) in self.ranges.iter().enumerate() {
            let is_apart = self.ranges[..index].iter().all(|it| !it.keys.clashes_with(&range.keys));
            require(range.is_sound(&signature) && is_apart, &range.keys.field, || {
                "this range does not fit its op, its plans or the other ranges".into()
            })?;
        }
        let limits = self.prediction.iter().flat_map(|prediction| &prediction.limits);
        for condition in self.restrictions.iter().chain(limits).flat_map(|it| &it.require) {
            check_names(condition, &signature.guard_names())?;
            signature.require_numbers(condition, condition.root(), &())?;
        }
        for (index, entry) in self.entries.iter().enumerate() {
            let at = entry.key.iter().next().map_or(&self.name, |(name, _)| name);
            require(signature.fits(&entry.key), at, || format!("the key {} does not fit the op", entry.key))?;
            let follows = index == 0 || self.entries[index - 1].key < entry.key;
            require(follows, at, || format!("the key {} is repeated or out of order", entry.key))?;
            require(!entry.plans.is_empty(), at, || format!("the key {} has no plan", entry.key))?;
            require(entry.default_us.is_none_or(is_time), at, || {
                "the default's time is not a positive number".into()
            })?;
            self.validate_plans(&signature, entry, at)?;
        }
        Ok(())
    }

    fn validate_source(&self, signature: &Signature, source: &SavedSource) -> Checked {
        source.recipe.validate(signature)?;
        for default in &source.defaults {
            let (at, when) = (&source.recipe.name, default.when.as_ref());
            self.validate_params(signature, source, &default.params, at)?;
            require(source.recipe.defaults().any(|(known, _)| known == when), at, || {
                "a default has an unknown condition".into()
            })?;
            for names in &default.kernels {
                let is_whole = self.kernels_of(signature, source, &default.params, Some(names)).is_some();
                require(is_whole, &names.0, || format!("there is no kernel `{}`", names.0))?;
            }
        }
        Ok(())
    }

    /// Returns the kernels that a plan names, or `None` if one is missing or they do not suit the launches.
    fn kernels_of(
        &self,
        signature: &Signature,
        source: &SavedSource,
        params: &Params,
        names: Option<&KernelNames>,
    ) -> Option<Vec<&SavedKernel>> {
        let plan = Choice { section: self, source, params, compiled: names, when: None };
        let launches = source.recipe.launches(signature, params);
        let needed = launches.iter().filter(|it| it.recipe.has_kernel() && !self.is_imported()).count();
        let kernels: Vec<_> = names
            .into_iter()
            .flat_map(KernelNames::iter)
            .map(|name| self.kernels.get(name).filter(|kernel| kernel.format != KernelFormat::LibraryCall))
            .collect::<Option<_>>()?;
        (kernels.len() == needed && plan.lower(signature).is_ok()).then_some(kernels)
    }

    fn validate_params(
        &self,
        signature: &Signature,
        source: &SavedSource,
        params: &Params,
        at: &Text,
    ) -> Checked {
        require(source.recipe.takes(params), at, || format!("these are not the parameters of `{at}`"))?;
        if self.is_imported() {
            return Ok(());
        }
        let language = if matches!(self.device, Device::Cpu(_)) { Language::Rust } else { Language::Cuda };
        let launches = source.recipe.launches(signature, params);
        let mut compiled_in = launches.iter().flat_map(|launch| launch.params.iter());
        compiled_in.try_for_each(|(name, value)| parameter(language, name, std::slice::from_ref(value)))
    }

    fn validate_build(&self, signature: &Signature, plan: &Build) -> Checked {
        let at = &plan.source;
        let Some(source) = self.source(at) else {
            return mistake(at, format!("there is no source `{at}`"), MEND);
        };
        self.validate_params(signature, source, &plan.params, at)?;
        let kernels = self.kernels_of(signature, source, &plan.params, plan.kernel.as_ref());
        let runs_here =
            kernels.is_some_and(|kernels| kernels.iter().all(|it| it.format.runs_on(&self.device)));
        let names = plan.kernel.as_ref().map(|names| &names.0);
        require(runs_here, names.unwrap_or(at), || {
            format!("there is no kernel `{}` for this device", names.cloned().unwrap_or_default())
        })
    }

    fn validate_plans(&self, signature: &Signature, entry: &Entry, at: &Text) -> Checked {
        let call = (!self.is_imported()).then(|| self.scope(signature, &entry.key));
        for plan in &entry.plans {
            let is_timed =
                is_time(plan.time_us) && is_time(plan.interval_us.0) && is_time(plan.interval_us.1);
            require(is_timed, at, || format!("a time of {} is not a positive number", entry.key))?;
            let legal = call.as_ref().zip(self.source(&plan.source));
            let legal = legal.is_none_or(|(call, source)| {
                source.recipe.admits(signature, &plan.params, call)
                    && self.restrictions_on(&plan.source, &plan.params).all(|it| it.admits(call))
            });
            require(legal, at, || {
                format!("the plan {} is not legal for its key, {}", plan.params, entry.key)
            })?;
        }
        let columns = self.prediction.as_ref().map(|prediction| 1 + prediction.plans.len());
        let fits =
            entry.cover_us.read().is_some_and(|cells| cells.is_empty() || Some(cells.len()) == columns);
        require(fits, &entry.cover_us.0, || "these are not the times of the prediction's plans".into())
    }

    fn validate_prediction(&self, signature: &Signature, prediction: &Prediction) -> Checked {
        let (fields, columns) = (self.key.len(), 1 + prediction.plans.len());
        let is_sound = |SavedRegion { kinds, reach, expected, tree, .. }: &SavedRegion| {
            let is_node = |(index, node): (usize, &Node<Vec<usize>>)| {
                let is_ahead = |otherwise: &usize| (index + 2..tree.len()).contains(otherwise);
                match node {
                    Node::Tiles { of, otherwise, .. } => of.len() == fields && is_ahead(otherwise),
                    Node::Multiple { field, of, otherwise } => {
                        *field < fields && of.is_power_of_two() && is_ahead(otherwise)
                    }
                    Node::Leaf(ranks) => Rank::all(ranks).all(|rank| rank.index < columns),
                }
            };
            let shares = [expected.share, expected.low_share, expected.default_share];
            kinds.names().eq(self.key.iter().map(Text::as_str).filter(|name| self.kinds.get(name).is_some()))
                && kinds.names().len() + reach.len() == fields
                && kinds.iter().all(|(name, word)| signature.may_hold(name, word))
                && shares.iter().all(|share| (0.0..=1.0).contains(share))
                && tree.iter().enumerate().all(is_node)
        };
        let is_sound = (1..=Prediction::MAX_COVER).contains(&prediction.cover)
            && prediction.regions.iter().all(is_sound);
        require(is_sound, &self.name, || {
            format!("the prediction of `{}` does not fit its op or its plans", self.name)
        })
    }
}

/// Returns whether a number of microseconds is positive and finite.
pub(super) fn is_time(us: f64) -> bool {
    us > 0.0 && us.is_finite()
}
