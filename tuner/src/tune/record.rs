//! Describes the op as it is being tuned, for the results.

use std::collections::BTreeSet;
use std::path::Path;

use pretune_schema::Text;
use pretune_schema::results::{self, DeviceResults, Provenance, Reference};

use super::Run;
use crate::builds::Candidate;
use crate::error::Result;
use crate::source::Source;

impl Run<'_> {
    /// The saved kernels whose files are there and unchanged.
    pub(super) fn sound_kernels(&self) -> BTreeSet<Text> {
        let Some(saved) = &self.saved else { return BTreeSet::new() };
        let sound =
            saved.kernels.iter().filter(|(_, kernel)| saved.read_kernel(self.store.path(), kernel).is_ok());
        sound.map(|(name, _)| name.clone()).collect()
    }

    /// This device's section, with no entries. `sound` is from [`Run::sound_kernels`].
    pub(super) fn heading(&mut self, sound: &BTreeSet<Text>) -> Result<DeviceResults> {
        let (agenda, hardware) = (self.agenda, self.runner.hardware.clone());
        let reference = match agenda.reference {
            Some(source) => Reference::Kernel(Box::new(self.describe(source, sound)?)),
            None => Reference::Npy(agenda.reference_files().cloned().unwrap_or_default()),
        };
        Ok(DeviceResults {
            name: hardware.name.into(),
            device: hardware.device,
            driver: hardware.cuda.map(|(major, minor)| format!("CUDA {major}.{minor}")),
            spec: self.store.relative(agenda.spec.path())?,
            key: agenda.spec.signature.key.clone(),
            args: agenda.spec.signature.args.clone(),
            sources: agenda
                .sources
                .iter()
                .map(|&source| self.describe(source, sound))
                .collect::<Result<_>>()?,
            reference,
            entries: Vec::new(),
            failures: Vec::new(),
            outdated: Vec::new(),
            kernels: self.saved.as_ref().map(|saved| saved.kernels.clone()).unwrap_or_default(),
        })
    }

    fn describe(&mut self, source: &dyn Source, sound: &BTreeSet<Text>) -> Result<results::Source> {
        let relative =
            |(path, hash): (&Text, &Text)| Ok((self.store.relative(Path::new(path.as_str()))?, hash.clone()));
        let files = source.provenance().files.iter().map(relative).collect::<Result<_>>()?;
        let built_from = Provenance { files, ..source.provenance().clone() };
        let default_kernels = match self.saved_default_kernels(source, sound) {
            Some(names) => names,
            None => self.build_default(source)?,
        };
        Ok(results::Source { recipe: source.recipe().clone(), built_from, default_kernels })
    }

    fn saved_default_kernels(&self, source: &dyn Source, sound: &BTreeSet<Text>) -> Option<Vec<Text>> {
        let is_same = |saved: &&results::Source| {
            saved.recipe == *source.recipe() && saved.built_from.hash == source.provenance().hash
        };
        let names = &self.saved.as_ref()?.sources_and_reference().find(is_same)?.default_kernels;
        (!self.agenda.options.refresh && names.iter().all(|name| sound.contains(name))).then(|| names.clone())
    }

    fn build_default(&mut self, source: &dyn Source) -> Result<Vec<Text>> {
        let Ok(own) = self.builds.get(&Candidate::default_of(source))? else { return Ok(Vec::new()) };
        let builds = [own].into_iter().chain(self.builds.portable(source)?);
        builds.map(|built| self.store.stage(&built, source.compiler())).collect()
    }
}
