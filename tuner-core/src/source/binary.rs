//! The source for PTX or cubins from any other compiler: a file for each candidate, or a command that makes one.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pretune::Device;
use pretune::cuda::Target;
use pretune::measure::Rejection;
use pretune_schema::results::Provenance;
use pretune_schema::spec::KernelSpec;
use pretune_schema::{Map, Params, Recipe, Spec, Text, Value, decode, digest_source, fill_in, placeholders};

use super::cubin::Cubin;
use super::{Built, Source, abridge, ptx, reject};
use crate::error::{At, Result};
use crate::{Error, Options, child};

pub struct BinarySource {
    kernel: KernelSpec,
    /// The spec's folder.
    home: PathBuf,
    /// The words of the command. There are none if each candidate has a file.
    command: Vec<Text>,
    provenance: Provenance,
    stop: Arc<AtomicBool>,
}

impl BinarySource {
    pub fn new(spec: &Spec, kernel: &KernelSpec, options: &Options) -> Result<Self> {
        let written = kernel.written().cloned().unwrap_or_default();
        let mut paths = matching_files(&spec.resolve(&kernel.file));
        if paths.is_empty() {
            let message = format!("no file is called {}", spec.resolve(&kernel.file).display());
            return Err(spec.error(&kernel.file, message, "paths are relative to the spec").into());
        }
        // A word of the command may name a script.
        let named = written.command.iter().filter(|word| Path::new(word.as_str()).is_relative());
        paths.extend(named.map(|word| spec.resolve(word)).filter(|path| path.is_file()));
        paths.extend(written.files.iter().map(|file| spec.resolve(file)));
        let mut files = Map::default();
        for path in paths {
            files.set(&*path.to_string_lossy(), digest_source(&path).at(&path)?.into());
        }
        // A file's name says which candidate it is, so renaming one is an edit too.
        let names = files.names().filter(|_| !kernel.has_one_file()).filter_map(|it| it.rsplit('/').next());
        let named = Vec::from_iter(kernel.settings().into_iter().chain(names.map(Text::from)));
        let provenance = Provenance::of_digests(kernel.entry.clone(), named, files, Map::default());
        Ok(Self {
            kernel: kernel.clone(),
            home: absolute(spec.resolve(".")).at(spec.path())?,
            command: written.command,
            provenance: Provenance { options: kernel.settings(), ..provenance },
            stop: options.stop.clone(),
        })
    }

    /// Returns a candidate's code, or why it has none.
    fn image(&self, params: &Params, arch: u32, output: &Path) -> Result<Result<Vec<u8>, String>> {
        let own = [
            ("arch", arch.to_string()),
            ("file", self.kernel.file.to_string()),
            ("output", output.to_string_lossy().into()),
        ];
        let names = params.with(&own.into_iter().map(|(name, text)| (name, Value::Word(text))).collect());
        let words = Vec::from_iter(self.command.iter().map(|word| fill_in(word, &names)));
        let Some((program, arguments)) = words.split_first() else {
            let file = fill_in(&self.kernel.file, &names);
            return Ok(
                fs::read(self.home.join(&file)).map_err(|error| format!("{file} cannot be read: {error}"))
            );
        };
        let mut command =
            Command::new(if program.contains('/') { self.home.join(program) } else { program.into() });
        match child::finish(
            command.args(arguments).current_dir(&self.home),
            Options::COMPILE_TIMEOUT,
            &self.stop,
        ) {
            Ok((Some(status), _)) if status.success() => {
                Ok(fs::read(output).map_err(|_| format!("`{program}` did not write its {{output}}")))
            }
            Ok((Some(status), log)) => Ok(Err(format!("`{program}` ended with {status}\n{}", abridge(&log)))),
            Ok((None, _)) => Ok(Err(format!("`{program}` was killed after {:?}", Options::COMPILE_TIMEOUT))),
            Err(Error::Io { source, .. }) => Err(Error::Setup(format!(
                "`{program}` cannot be started: {source}\n  help: each word of `command` is a string of its own"
            ))),
            Err(other) => Err(other),
        }
    }
}

/// An image's target, the image as it is shipped, and the oldest driver that loads it if that is known.
type Inspected = (Target, Vec<u8>, Option<pretune::cuda::CudaVersion>);

/// Checks that a cubin or PTX has a kernel and runs on an architecture. PTX loses its other kernels.
fn inspect(image: Vec<u8>, symbol: &str, arch: u32) -> Result<Inspected, String> {
    let lacks = || format!("it has no kernel `{symbol}`; `entry` is the name after any mangling");
    let found = if let Some(Cubin { arch: own, kernels }) = Cubin::read(&image) {
        kernels.iter().find(|it| *it == symbol).ok_or_else(|| format!("{}, such as {kernels:?}", lacks()))?;
        (if own == arch { Target::of_foreign_cubin(own) } else { Target::Cubin(own) }, image, None)
    } else {
        let text = decode(image);
        let own = ptx::arch(&text)
            .ok_or("it is neither a cubin nor PTX; `cuobjdump` extracts those from a fatbin")?;
        (Target::Ptx(own), ptx::with_only(&text, symbol).ok_or_else(lacks)?.into(), ptx::cuda_version(&text))
    };
    if !found.0.supports(arch) {
        return Err(format!("it is built for sm_{}, which does not run on sm_{arch}", found.0.arch()));
    }
    Ok(found)
}

/// Returns the files whose names fit that of `pattern`, in which each `{name}` stands for any text. They are sorted.
fn matching_files(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    // No file's name has a slash, so one marks each gap.
    let marked =
        placeholders(&name).fold(name.to_string(), |text, it| text.replace(&format!("{{{it}}}"), "/"));
    let pieces = Vec::from_iter(marked.split('/'));
    let fits = |name: &str| match pieces[..] {
        [first, ref middle @ .., last] => {
            let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
            inner
                .and_then(|inner| {
                    middle.iter().try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1))
                })
                .is_some()
        }
        _ => name == marked,
    };
    let names =
        fs::read_dir(pattern.with_file_name(".")).into_iter().flatten().flatten().map(|it| it.file_name());
    let mut paths =
        Vec::from_iter(names.filter(|it| fits(&it.to_string_lossy())).map(|it| pattern.with_file_name(it)));
    paths.retain(|path| path.is_file());
    paths.sort();
    paths
}

impl Source for BinarySource {
    fn recipe(&self) -> &Recipe {
        &self.kernel.recipe
    }

    fn params(&self) -> &Map<Vec<Value>> {
        &self.kernel.params
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn compiler(&self) -> &str {
        self.command.first().map_or("an unknown compiler", |program| program.as_str())
    }

    fn build(&self, params: &Params, device: &Device, folder: &Path) -> Result<Result<Built, Rejection>> {
        let arch = device.arch() as u32;
        let (output, symbol) =
            (absolute(folder.join("kernel")).at(folder)?, fill_in(&self.kernel.entry, params));
        let (target, image, oldest_driver) =
            match self.image(params, arch, &output)?.and_then(|it| inspect(it, &symbol, arch)) {
                Ok(found) => found,
                Err(why) => return reject(why),
            };
        fs::write(&output, image).at(&output)?;
        let constants = self.kernel.recipe.invocation.constants.names().map(String::from).collect();
        Ok(Ok(Built { constants, oldest_driver, ..Built::for_gpu(target, output, symbol) }))
    }
}
