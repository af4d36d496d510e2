//! Compiles candidates in parallel, each once however many keys use it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use pretune::Device;
use pretune::measure::{Reason, Rejection};
use pretune_schema::{Params, Scope, Signature, plan_id};
use rayon::prelude::*;

use crate::error::{At, Result};
use crate::options::heed;
use crate::problem::digest_of;
use crate::source::{Built, Source};
use crate::{Error, Options};

/// One way to run a key.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub source: &'a dyn Source,
    pub params: Params,
    /// A digest of its code, launch and parameters. Its place in any list plays no part.
    pub id: String,
    /// Whether it is what its source runs on the key without tuning.
    pub is_default: bool,
}

/// What a default is built for.
pub enum Platform {
    Native(Device),
    /// The first of these devices for which it compiles, and all later ones.
    Portable(Vec<Device>),
}

impl<'a> Candidate<'a> {
    pub fn new(source: &'a dyn Source, params: Params) -> Self {
        let recipe = source.recipe();
        let id = digest_of(&(&recipe.name, &source.provenance().hash, &recipe.invocation, &params));
        Self { source, params, id, is_default: false }
    }

    pub fn default_for(source: &'a dyn Source, call: &Scope) -> Option<Self> {
        Some(Self { is_default: true, ..Self::new(source, source.recipe().default_for(call)?) })
    }

    /// Its name for a person.
    pub fn name(&self) -> String {
        plan_id(&self.source.recipe().name, &self.params)
    }
}

/// The builds of one run. They lie on disk, where a run that was cut short finds them again.
pub struct Builds<'a> {
    folder: PathBuf,
    device: Device,
    signature: &'a Signature,
    options: &'a Options,
    pool: rayon::ThreadPool,
    done: HashMap<String, Result<Built, Rejection>>,
}

impl<'a> Builds<'a> {
    pub fn new(
        folder: PathBuf,
        device: Device,
        signature: &'a Signature,
        options: &'a Options,
    ) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(options.jobs.map_or(0, Into::into)).build();
        let pool = pool.map_err(|error| Error::Setup(error.to_string()))?;
        Ok(Self { folder, device, signature, options, pool, done: HashMap::new() })
    }

    /// How many candidates to compile in one go: enough that few compilers idle at its end.
    pub fn batch_size(&self) -> usize {
        8 * self.pool.current_num_threads()
    }

    /// Compiles those that are not compiled yet, and says how many that was.
    pub fn ensure(&mut self, candidates: &[&Candidate<'_>]) -> Result<usize> {
        let missing: Vec<_> =
            candidates.iter().filter(|candidate| !self.done.contains_key(&candidate.id)).collect();
        let build =
            |candidate: &&&Candidate<'_>| Ok((candidate.id.clone(), self.build(candidate, &self.device)?));
        let built: Vec<_> =
            self.pool.install(|| missing.par_iter().with_max_len(1).map(build).collect::<Result<_>>())?;
        self.done.extend(built);
        Ok(missing.len())
    }

    pub fn get(&mut self, candidate: &Candidate<'_>) -> Result<Result<Built, Rejection>> {
        self.ensure(&[candidate])?;
        Ok(self.done[&candidate.id].clone())
    }

    pub fn for_platforms(&self, jobs: &[(Candidate<'_>, Platform)]) -> Result<Vec<Result<Built, Rejection>>> {
        let build = |(candidate, platform): &(Candidate<'_>, Platform)| match platform {
            Platform::Native(device) => self.build(candidate, device),
            Platform::Portable(devices) => {
                let attempt = |device| {
                    candidate.source.build_portable(&candidate.params, device, &self.fresh_folder()?)
                };
                let built = devices.iter().map(attempt).find_map(Result::transpose).transpose()?;
                Ok(built.ok_or_else(|| Rejection::new(Reason::Compile, "it has no portable form")))
            }
        };
        self.pool.install(|| jobs.par_iter().with_max_len(1).map(build).collect())
    }

    fn fresh_folder(&self) -> Result<PathBuf> {
        fs::create_dir_all(&self.folder).at(&self.folder)?;
        Ok(tempfile::tempdir_in(&self.folder).at(&self.folder)?.keep())
    }

    fn build(&self, candidate: &Candidate<'_>, device: &Device) -> Result<Result<Built, Rejection>> {
        heed(&self.options.stop)?;
        let what = (&candidate.id, candidate.source.compiler(), self.signature, device.to_string());
        let receipt = self.folder.join(digest_of(&what));
        if let Some(built) = read_receipt(&receipt) {
            return Ok(Ok(built));
        }
        let outcome = candidate.source.build(&candidate.params, device, &self.fresh_folder()?)?;
        if let Ok(built) = &outcome {
            fs::write(&receipt, serde_json::to_string(built).unwrap_or_default()).at(&receipt)?;
        }
        Ok(outcome)
    }
}

/// A receipt is written after its build, so one that parses vouches for whole files.
fn read_receipt(path: &Path) -> Option<Built> {
    serde_json::from_slice(&fs::read(path).ok()?).ok().filter(|built: &Built| built.runnable.exists())
}
