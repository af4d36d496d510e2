//! Opens the spec's kernels as sources, and skips the built-in ones that this machine cannot run.

use pretune_schema::spec::Reference;
use pretune_schema::{Map, Spec, Text};

use super::workload::SourceSet;
use crate::error::Result;
use crate::source::{self, Source};
use crate::{Error, Hardware, Options};

pub struct OpenSources<'a> {
    sources: Vec<Box<dyn Source>>,
    /// The sources that the caller added with `Tuner::source`.
    extra: &'a [&'a dyn Source],
    reference: Option<Box<dyn Source>>,
    checkers: Map<Box<dyn Source>>,
    /// The reason for each source that cannot run on this machine.
    pub skipped_sources: Vec<String>,
}

impl<'a> OpenSources<'a> {
    pub fn new(
        spec: &Spec,
        extra: &'a [&'a dyn Source],
        hardware: &Hardware,
        options: &Options,
    ) -> Result<Self> {
        let open = |kernel, signature: &_| source::open(spec, kernel, signature, hardware, options);
        let (mut sources, mut skipped_sources) = (Vec::new(), Vec::new());
        for kernel in &spec.sources {
            match open(kernel, &spec.signature) {
                Err(Error::Setup(why)) if kernel.built_in.is_some() => {
                    skipped_sources.push(format!("the source `{}` is left out: {why}", kernel.recipe.name));
                }
                source => sources.push(source?),
            }
        }
        if sources.is_empty() && extra.is_empty() && !skipped_sources.is_empty() {
            return Err(Error::Setup(format!("no source can run here\n{}", skipped_sources.join("\n"))));
        }
        let reference = match &spec.reference {
            Reference::Kernel(kernel) => Some(open(kernel, &spec.signature)?),
            _ => None,
        };
        let checker = |(output, kernel): (&Text, _)| {
            Ok((output.clone(), open(kernel, &spec.signature.for_checker(output))?))
        };
        let checkers = spec.checkers.iter().map(checker).collect::<Result<_>>()?;
        Ok(Self { sources, extra, reference, checkers, skipped_sources })
    }

    /// Borrows the sources, the reference and the checkers. The caller's sources come after the spec's.
    pub fn kernels(&self) -> SourceSet<'_> {
        let sources = Vec::from_iter(self.sources.iter().map(Box::as_ref).chain(self.extra.iter().copied()));
        let checkers =
            self.checkers.iter().map(|(output, source)| (output.clone(), source.as_ref())).collect();
        SourceSet { sources, reference: self.reference.as_deref(), checkers }
    }
}
