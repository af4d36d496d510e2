//! The source for a call of cuBLASLt, cuBLAS or cuDNN, or of a library op's built-in reference.

use std::path::Path;

use pretune::Device;
use pretune::library::{Generator, Provider};
use pretune::measure::Rejection;
use pretune_schema::results::Provenance;
use pretune_schema::spec::KernelSpec;
use pretune_schema::{Map, Params, Recipe, Value};

use super::{Built, Source, provenance};
use crate::Error;
use crate::error::Result;

/// A source that calls a library. It has no parameters, since the library lists the candidates for each key.
pub struct LibrarySource {
    kernel: KernelSpec,
    provenance: Provenance,
    generators: Vec<Generator>,
}

impl LibrarySource {
    /// Fails if the library is not installed.
    pub fn new(kernel: &KernelSpec, provider: Provider, generators: &[Generator]) -> Result<Self> {
        pretune_cuda::require(provider).map_err(|error| Error::Setup(error.message))?;
        Ok(Self {
            kernel: kernel.clone(),
            provenance: provenance(kernel, &[]),
            generators: generators.into(),
        })
    }
}

impl Source for LibrarySource {
    fn recipe(&self) -> &Recipe {
        &self.kernel.recipe
    }

    fn params(&self) -> &Map<Vec<Value>> {
        &self.kernel.params
    }

    fn generators(&self) -> &[Generator] {
        &self.generators
    }

    fn needs_compiler(&self) -> bool {
        false
    }

    /// The library is told the policy's limit, and offers no kernel that needs more.
    fn limits_its_workspace(&self) -> bool {
        true
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn compiler(&self) -> &str {
        ""
    }

    fn build(&self, _: &Params, _: &Device, _: &Path) -> Result<Result<Built, Rejection>> {
        Ok(Ok(Built::library_call()))
    }

    fn build_portable(&self, _: &Params, _: &Device, _: &Path) -> Result<Option<Built>> {
        Ok(Some(Built::library_call()))
    }
}
