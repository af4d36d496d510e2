//! Describes the op as it is being tuned, for the results.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use pretune_schema::Text;
use pretune_schema::results::{self, DeviceResults, Provenance, SavedLayout, SavedReference};

use super::defaults::{Portability, build_defaults};

use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::setup::workload::outputs_in_files;
use crate::source::Source;

/// Returns the names of the saved kernels whose files exist and are unchanged.
pub fn intact_kernels(run: &Run<'_, '_>) -> BTreeSet<Text> {
    let Some(saved) = &run.saved else { return BTreeSet::new() };
    let intact =
        saved.kernels.iter().filter(|(_, kernel)| saved.read_kernel(run.store.path(), kernel).is_ok());
    intact.map(|(name, _)| name.clone()).collect()
}

/// Returns this device's section, with the defaults built and no entries. `intact` is from
/// [`intact_kernels`].
pub fn with_defaults(
    run: &Run<'_, '_>,
    layout: Option<SavedLayout>,
    intact: &BTreeSet<Text>,
) -> Result<DeviceResults> {
    let (workload, mut section) = (run.workload, without_builds(run, layout)?);
    let (sources, chosen) =
        (workload.sources.iter().map(|&source| (source, Portability::Fleet)), section.chosen_layout());
    let reference = workload.reference.map(|source| (source, Portability::WherePossible));
    let checkers = workload.checkers.values().map(|&source| (source, Portability::Here));
    for (described, (source, portability)) in
        section.all_sources_mut().zip(sources.chain(reference).chain(checkers))
    {
        described.defaults = build_defaults(run, source, portability, &chosen, intact)?;
    }
    Ok(section)
}

/// Returns this device's section, with nothing built and no entries.
pub fn without_builds(run: &Run<'_, '_>, layout: Option<SavedLayout>) -> Result<DeviceResults> {
    let (workload, hardware) = (run.workload, run.hardware.clone());
    let reference = match workload.reference {
        Some(source) => SavedReference::Kernel(Box::new(describe(run, source)?)),
        None => outputs_in_files(workload.spec).unwrap_or(SavedReference::Data),
    };
    let checkers =
        workload.checkers.iter().map(|(output, &source)| Ok((output.clone(), describe(run, source)?)));
    let checkers = checkers.collect::<Result<_>>()?;
    let (spec, signature) = (run.store.relative(workload.spec.path())?, workload.spec.signature.clone());
    let mut section = DeviceResults::new(hardware.name.into(), hardware.device, spec, signature, reference);
    section.declared = Some(run.workload.spec.declared().clone());
    section.driver = hardware.cuda.map(|(major, minor)| format!("CUDA {major}.{minor}"));
    section.sources = workload.sources.iter().map(|&source| describe(run, source)).collect::<Result<_>>()?;
    (section.layout, section.checkers) = (layout, checkers);
    (section.data, section.archs) = (workload.spec.data.clone(), workload.spec.archs.clone());
    section.kernels = run.saved.as_ref().map(|saved| saved.kernels.clone()).unwrap_or_default();
    Ok(section)
}

/// Returns a path relative to the results. Symbolic links below the spec's folder are not resolved, since
/// they may have other targets on another machine.
fn relative_path(run: &Run<'_, '_>, path: &Path) -> Result<Text> {
    let spec = run.workload.spec;
    let below = path.strip_prefix(spec.resolve("")).ok();
    match below.filter(|rest| rest.components().all(|part| matches!(part, Component::Normal(_)))) {
        Some(rest) => {
            let folder = Path::new(run.store.relative(spec.path())?.as_str()).with_file_name("");
            Ok(folder.join(rest).to_string_lossy().as_ref().into())
        }
        None => run.store.relative(path),
    }
}

fn describe(run: &Run<'_, '_>, source: &dyn Source) -> Result<results::SavedSource> {
    let relative =
        |(path, hash): (&Text, &Text)| Ok((relative_path(run, Path::new(path.as_str()))?, hash.clone()));
    let files = source.provenance().files.iter().map(relative).collect::<Result<_>>()?;
    let built_from = Provenance { files, ..source.provenance().clone() };
    let declared = source.declared_recipe().filter(|&it| it != source.recipe()).cloned().map(Box::new);
    Ok(results::SavedSource { recipe: source.recipe().clone(), declared, built_from, defaults: Vec::new() })
}
