//! The source for a chain, which passes the build of each launch on to another source.

use std::collections::BTreeSet;
use std::path::Path;

use pretune::Device;
use pretune::measure::Rejection;
use pretune_schema::results::Provenance;
use pretune_schema::spec::KernelSpec;
use pretune_schema::{Map, Params, Recipe, Value, digest};

use super::{Built, Source};
use crate::error::Result;

/// The parameter that says which of a chain's launches is to be built. No spec can use a name with a space.
const LAUNCH: &str = "launch index";

/// A source of several steps. Its candidates are the best-ranked routes, each with every setting of the steps that it
/// runs.
pub struct ChainSource {
    chain: KernelSpec,
    /// The recipe before any Triton kernel was bound.
    declared: Option<Recipe>,
    launches: Vec<Box<dyn Source>>,
    provenance: Provenance,
    compiler: String,
}

impl ChainSource {
    /// Makes the source for a chain of a spec.
    ///
    /// `open` is called for each of the chain's launches, and returns the source that builds it, which may be one of
    /// your own. [`Part::signature`](pretune_schema::Part::signature) gives the arguments that the launch takes.
    ///
    /// # Errors
    /// Returns the first error from `open`.
    pub fn new(
        chain: &KernelSpec,
        open: impl FnMut((&KernelSpec, &pretune_schema::Part)) -> Result<Box<dyn Source>>,
    ) -> Result<Self> {
        let parts = chain.recipe.chain.iter().flat_map(|chain| chain.parts());
        let launches: Vec<_> = chain.launches.iter().zip(parts).map(open).collect::<Result<_>>()?;
        let of_each = || launches.iter().map(|launch| launch.provenance());
        let provenance = Provenance {
            hash: digest(of_each().map(|it| it.hash.as_str())).into(),
            entry: chain.entry.clone(),
            files: of_each().fold(Map::default(), |files, it| files.with(&it.files)),
            installed: of_each().fold(Map::default(), |files, it| files.with(&it.installed)),
            ..Provenance::default()
        };
        let compilers =
            BTreeSet::from_iter(launches.iter().map(|it| it.compiler()).filter(|it| !it.is_empty()));
        Ok(Self {
            chain: chain.clone(),
            declared: None,
            provenance,
            compiler: Vec::from_iter(compilers).join(", "),
            launches,
        })
    }

    pub(super) fn declared_as(self, recipe: &Recipe) -> Self {
        Self { declared: Some(recipe.clone()), ..self }
    }

    /// Takes an item of [`Source::launches`], and returns the source that builds it and that source's own parameters.
    fn launch(&self, params: &Params) -> (&dyn Source, Params) {
        let index = if let Some(&Value::Int(index)) = params.get(LAUNCH) { index as usize } else { 0 };
        (self.launches[index].as_ref(), params.only(|name| name != LAUNCH))
    }
}

impl Source for ChainSource {
    fn recipe(&self) -> &Recipe {
        &self.chain.recipe
    }

    fn declared_recipe(&self) -> Option<&Recipe> {
        self.declared.as_ref()
    }

    fn params(&self) -> &Map<Vec<Value>> {
        &self.chain.params
    }

    fn launches(&self, params: &Params) -> Vec<Params> {
        let mark = |(index, mut own): (usize, Params)| {
            own.set(LAUNCH, Value::Int(index as i64));
            own
        };
        self.chain.recipe.parts(params).into_iter().map(mark).collect()
    }

    /// A chain's guards keep it within its own `workspace_bytes`.
    fn limits_its_workspace(&self) -> bool {
        true
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn compiler(&self) -> &str {
        &self.compiler
    }

    fn fingerprint(&self, params: &Params) -> Option<String> {
        let (source, params) = self.launch(params);
        source.fingerprint(&params)
    }

    fn build(&self, params: &Params, device: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        let (source, params) = self.launch(params);
        let in_step = |it: Rejection| {
            Rejection::new(it.reason, format!("in `{}`, {}", source.recipe().name, it.detail))
        };
        Ok(source.build(&params, device, folder)?.map_err(in_step))
    }

    fn build_portable(&self, params: &Params, device: &Device, folder: &Path) -> Result<Option<Built>> {
        let (source, params) = self.launch(params);
        source.build_portable(&params, device, folder)
    }
}
