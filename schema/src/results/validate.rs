//! Checks that results are consistent, since they may have been edited or merged by hand.

use std::collections::BTreeSet;

use pretune::{Code, Device};

use super::{DeviceResults, Entry, Plan, Results, Source};
use crate::document::{Checked, mistake, require_distinct};
use crate::spec::Language;
use crate::spec::kernel::parameter;
use crate::spec::validate::checker_signature;
use crate::{Params, Signature, Text};

const MEND: &str = "restore the file from version control, or remove this part and tune again";

fn require(holds: bool, at: &Text, message: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { mistake(at, message(), MEND) }
}

impl Results {
    pub(super) fn validate(&self) -> Checked {
        crate::spec::validate::op_name(&self.op)?;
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
            self.validate_source(&checker_signature(output, &signature)?, checker)?;
        }
        for (place, entry) in self.entries.iter().enumerate() {
            let at = entry.key.iter().next().map_or(&self.name, |(name, _)| name);
            require(signature.fits(&entry.key), at, || format!("the key {} does not fit the op", entry.key))?;
            let follows = place == 0 || self.entries[place - 1].key < entry.key;
            require(follows, at, || format!("the key {} is repeated or out of order", entry.key))?;
            require(!entry.plans.is_empty(), at, || format!("the key {} has no plan", entry.key))?;
            require(entry.default_us.is_none_or(is_time), at, || {
                "the default's time is not a positive number".into()
            })?;
            entry.plans.iter().try_for_each(|plan| self.validate_plan(&signature, entry, plan))?;
        }
        Ok(())
    }

    fn validate_source(&self, signature: &Signature, source: &Source) -> Checked {
        source.recipe.validate(signature)?;
        for default in &source.defaults {
            let (at, when) = (&source.recipe.name, default.when.as_ref());
            self.validate_params(source, &default.params, at)?;
            require(source.recipe.defaults().any(|(known, _)| known == when), at, || {
                "a default has an unknown condition".into()
            })?;
            for id in &default.kernels {
                require(self.kernels.get(id).is_some(), id, || format!("there is no kernel `{id}`"))?;
            }
        }
        Ok(())
    }

    fn validate_params(&self, source: &Source, params: &Params, at: &Text) -> Checked {
        require(source.recipe.takes(params), at, || format!("these are not the parameters of `{at}`"))?;
        if self.is_imported() {
            return Ok(());
        }
        let language = if matches!(self.device, Device::Cpu(_)) { Language::Rust } else { Language::Cuda };
        params.iter().try_for_each(|(name, value)| parameter(language, name, std::slice::from_ref(value)))
    }

    fn validate_plan(&self, signature: &Signature, entry: &Entry, plan: &Plan) -> Checked {
        let at = &plan.source;
        let Some(source) = self.source(at) else {
            return mistake(at, format!("there is no source `{at}`"), MEND);
        };
        self.validate_params(source, &plan.params, at)?;
        let times = [plan.time_us, plan.interval_us.0, plan.interval_us.1];
        require(times.into_iter().all(is_time), at, || "a time is not a positive number".into())?;
        let kernel = plan.kernel.as_ref().and_then(|id| self.kernels.get(id));
        let runs_here = kernel.map_or(self.is_imported(), |kernel| kernel.format.runs_on(&self.device));
        require(runs_here, plan.kernel.as_ref().unwrap_or(at), || {
            format!("there is no kernel `{}` for this device", plan.kernel.clone().unwrap_or_default())
        })?;
        let legal = source.recipe.admits(signature, &plan.params, &self.scope(signature, &entry.key));
        require(legal, at, || format!("the plan {} is not legal for its key, {}", plan.params, entry.key))
    }
}

fn is_time(us: f64) -> bool {
    us > 0.0 && us.is_finite()
}
