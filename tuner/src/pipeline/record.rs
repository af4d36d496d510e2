//! Describes the op as it is being tuned, for the results.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use pretune_schema::Text;
use pretune_schema::results::{self, DeviceResults, KernelNames, Layout, Provenance, Reference};

use super::Run;
use super::defaults::Reach;
use crate::builds::Artifact;
use crate::error::Result;
use crate::problem::Code;
use crate::source::Source;

impl<'a> Run<'_, 'a> {
    /// The saved kernels whose files are there and unchanged.
    pub(super) fn sound_kernels(&self) -> BTreeSet<Text> {
        let Some(saved) = &self.saved else { return BTreeSet::new() };
        let sound =
            saved.kernels.iter().filter(|(_, kernel)| saved.read_kernel(self.store.path(), kernel).is_ok());
        sound.map(|(name, _)| name.clone()).collect()
    }

    /// This device's section, with the defaults built and no entries. `sound` is from [`Run::sound_kernels`].
    pub(super) fn heading(&self, layout: Option<Layout>, sound: &BTreeSet<Text>) -> Result<DeviceResults> {
        let (agenda, mut section) = (self.agenda, self.outline(layout)?);
        let (sources, chosen) =
            (agenda.sources.iter().map(|&source| (source, Reach::Fleet)), section.chosen_layout());
        let reference = agenda.reference.map(|source| (source, Reach::WherePossible));
        let checkers = agenda.checkers.values().map(|&source| (source, Reach::Here));
        for (described, (source, reach)) in
            section.all_sources_mut().zip(sources.chain(reference).chain(checkers))
        {
            described.defaults = self.build_defaults(source, reach, &chosen, sound)?;
        }
        Ok(section)
    }

    /// This device's section, with nothing built.
    pub(super) fn outline(&self, layout: Option<Layout>) -> Result<DeviceResults> {
        let (agenda, hardware) = (self.agenda, self.hardware.clone());
        let reference = match agenda.reference {
            Some(source) => Reference::Kernel(Box::new(self.describe(source)?)),
            None => super::agenda::outputs_in_files(agenda.spec).unwrap_or(Reference::Data),
        };
        let checkers =
            agenda.checkers.iter().map(|(output, &source)| Ok((output.clone(), self.describe(source)?)));
        let checkers = checkers.collect::<Result<_>>()?;
        let (spec, signature) = (self.store.relative(agenda.spec.path())?, agenda.spec.signature.clone());
        let mut section =
            DeviceResults::new(hardware.name.into(), hardware.device, spec, signature, reference);
        section.driver = hardware.cuda.map(|(major, minor)| format!("CUDA {major}.{minor}"));
        section.sources =
            agenda.sources.iter().map(|&source| self.describe(source)).collect::<Result<_>>()?;
        (section.layout, section.checkers) = (layout, checkers);
        (section.data, section.archs) = (agenda.spec.data.clone(), agenda.spec.archs.clone());
        section.kernels = self.saved.as_ref().map(|saved| saved.kernels.clone()).unwrap_or_default();
        Ok(section)
    }

    /// Has a build's files saved with the results, and gives their names. A call of a library has none.
    pub(super) fn stage(&self, artifact: &Artifact, source: &dyn Source) -> Result<Option<KernelNames>> {
        let built = artifact
            .codes
            .iter()
            .filter_map(|code| if let Code::Built(built) = code { Some(built) } else { None });
        let names = built.map(|built| self.store.stage(built, source.compiler())).collect::<Result<_>>()?;
        Ok(source.recipe().provider.is_none().then_some(names))
    }

    /// A file below the spec's folder keeps any link on its way, since that may lead elsewhere on another machine.
    fn relative(&self, path: &Path) -> Result<Text> {
        let spec = self.agenda.spec;
        let below = path.strip_prefix(spec.resolve("")).ok();
        match below.filter(|rest| rest.components().all(|part| matches!(part, Component::Normal(_)))) {
            Some(rest) => Ok(Path::new(self.store.relative(spec.path())?.as_str())
                .with_file_name("")
                .join(rest)
                .to_string_lossy()
                .as_ref()
                .into()),
            None => self.store.relative(path),
        }
    }

    fn describe(&self, source: &dyn Source) -> Result<results::Source> {
        let relative =
            |(path, hash): (&Text, &Text)| Ok((self.relative(Path::new(path.as_str()))?, hash.clone()));
        let files = source.provenance().files.iter().map(relative).collect::<Result<_>>()?;
        let built_from = Provenance { files, ..source.provenance().clone() };
        Ok(results::Source { recipe: source.recipe().clone(), built_from, defaults: Vec::new() })
    }
}
