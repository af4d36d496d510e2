//! Selection straight from results. It climbs the runtime's ladder, as a compiled table does.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use pretune::cuda::Target;
use pretune::{Code, Origin};

use super::{DeviceResults, Format, Kernel, Plan, Source};
use crate::{Key, Params};

/// A plan with all that it refers to.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Choice<'a> {
    pub section: &'a DeviceResults,
    pub source: &'a Source,
    pub params: &'a Params,
    pub kernel: &'a Kernel,
}

impl DeviceResults {
    /// Resolves a plan of one of this device's entries.
    pub fn choice<'a>(&'a self, plan: &'a Plan) -> Option<Choice<'a>> {
        let (source, kernel) = (self.source(&plan.source)?, self.kernels.get(&plan.kernel)?);
        Some(Choice { section: self, source, params: &plan.params, kernel })
    }

    /// The builds of a source's default.
    pub fn default_choices<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = Choice<'a>> {
        let kernels = source.default_kernels.iter().filter_map(|id| self.kernels.get(id));
        kernels.map(move |kernel| Choice { section: self, source, params: &source.recipe.default, kernel })
    }
}

/// What may run without tuning, in order: by source, machine code before PTX, newer before older.
///
/// A default that proved defective on any key of any device is left out.
pub fn defaults<'a>(sections: &[&'a DeviceResults]) -> Vec<Choice<'a>> {
    let entries = sections.iter().flat_map(|section| &section.entries);
    let failures =
        sections.iter().flat_map(|section| &section.failures).map(|failure| &failure.failed_defaults);
    let failed: BTreeSet<_> = entries.map(|entry| &entry.failed_defaults).chain(failures).flatten().collect();
    let mut choices = Vec::new();
    for section in sections {
        let sound =
            section.sources.iter().enumerate().filter(|(_, source)| !failed.contains(&source.recipe.name));
        choices.extend(
            sound.flat_map(|(place, source)| {
                section.default_choices(source).map(move |choice| (place, choice))
            }),
        );
    }
    choices.sort_by_key(|(place, choice)| match choice.kernel.format {
        Format::Cuda(Target::Cubin(arch)) => (*place, 0, Reverse(arch)),
        Format::Cuda(Target::Ptx(arch)) => (*place, 1, Reverse(arch)),
        _ => (*place, 2, Reverse(0)),
    });
    choices.into_iter().map(|(_, choice)| choice).collect()
}

/// The plan that a table gives on a tuned device, for well-aligned buffers and the sample scalars.
pub fn choose<'a>(
    section: &'a DeviceResults,
    defaults: &[Choice<'a>],
    key: &Key,
) -> Option<(Choice<'a>, Origin)> {
    let signature = section.signature();
    let call = signature.scope(key, &section.device);
    let exact =
        section.entry(key).into_iter().flat_map(|entry| &entry.plans).filter_map(|plan| section.choice(plan));
    let defaults = defaults.iter().copied().filter(|choice| choice.kernel.format.runs_on(&section.device));
    pretune::ladder(exact, [], defaults)
        .find(|(choice, _)| choice.source.recipe.admits(&signature, choice.params, &call))
}
