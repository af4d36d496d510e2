//! The spec, which describes an op and says what to tune.

pub mod chain;
mod fields;
pub(crate) mod kernel;
mod keys;
mod ranges;
#[doc(hidden)]
pub mod triton;
pub(crate) mod validate;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pretune::cuda::Target;
use pretune::library::{Generator, Provider};

#[doc(hidden)]
pub use self::ranges::RangeSpec;
use crate::common::document::{Document, Mistake, is_default};
pub use crate::common::language::{Language, Processor};
#[doc(hidden)]
pub use crate::syntax::Cold;
pub use crate::syntax::Compiler;
use crate::{DataSource, Diagnostic, Key, Map, Recipe, Signature, Text, Value, ops, syntax};

const MAX_MIB: u64 = 16;

/// A spec that has been read and validated. Of the files that it names, only shapes and errata have been read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spec {
    /// The op's name.
    pub name: Text,
    /// The op's key and arguments.
    pub signature: Signature,
    /// The distinct keys to tune, in the order written. Of a range, this has only the two ends.
    pub keys: Vec<Key>,
    /// How often each key occurs. This is the key's weight when a data layout is chosen.
    pub frequencies: Vec<f64>,
    /// The ranges, in which the tuner chooses further keys.
    #[doc(hidden)]
    pub ranges: Vec<RangeSpec>,
    /// The sources whose candidates compete. The first that has a legal default gives the op's default.
    pub sources: Vec<KernelSpec>,
    /// Where the correct outputs come from.
    #[doc(hidden)]
    pub reference: Reference,
    /// Kernels that judge an output in place of the usual comparison, by the output's name.
    #[doc(hidden)]
    pub checkers: Map<KernelSpec>,
    /// Where each key's data set comes from.
    #[doc(hidden)]
    pub data: Option<DataSource>,
    /// The architectures for which the default is built, besides that of the GPU being tuned.
    pub archs: Vec<u32>,
    /// Which buffers are timed out of cache.
    #[doc(hidden)]
    pub cold: Cold,
    declared: Declared,
    /// The file of shapes, if the spec names one.
    shapes_file: Option<Text>,
    /// The conditions that every key must meet.
    well_formed: Vec<crate::Expr>,
    document: Document,
}

/// What a spec's file says, where a flag or a program may go on to change the [`Spec`].
///
/// The results keep it, so that only an edit of the file makes them stale.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// The names of the sources.
    pub sources: Vec<Text>,
    /// The buffers that are timed out of cache.
    pub cold: Vec<Text>,
    /// The fields of the key whose fastest values a table tells its caller.
    #[serde(default, skip_serializing_if = "is_default")]
    pub choose: Vec<Text>,
}

/// The kind of a [`KernelSpec`].
#[derive(Clone, Debug)]
pub enum SourceKind {
    /// A kernel in this language.
    Kernel(Language),
    /// A call of a library, with the generators that list its candidates, in order.
    Library(Provider, Vec<Generator>),
    /// A chain of several steps.
    Chain,
}

/// A validated source of a spec: a kernel with its parameters, a call of a library, or a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelSpec {
    /// Whether the source is a kernel, a call of a library or a chain.
    pub kind: SourceKind,
    /// The text of a kernel that is bundled with pretune, which is used in place of `file`. It is empty for a library
    /// call or a bundled chain.
    #[doc(hidden)]
    pub built_in: Option<&'static str>,
    /// The kernel's file, relative to the spec.
    pub file: Text,
    /// The kernel's function, with any template arguments.
    pub entry: Text,
    /// Options for the compiler.
    pub options: Vec<Text>,
    /// The folders that hold the kernel's headers, relative to the spec.
    pub include: Vec<Text>,
    /// The compiler of a CUDA kernel.
    pub compiler: Compiler,
    /// The architectures that the kernel is limited to. An empty list allows all.
    pub archs: Vec<Target>,
    /// The values of each parameter.
    pub params: Map<Vec<Value>>,
    /// The source's name, default and conditions, and how its code is called.
    pub recipe: Recipe,
    /// For a chain, the source that builds each of [`ChainLayout::parts`](crate::ChainLayout::parts).
    #[doc(hidden)]
    pub launches: Vec<KernelSpec>,
    /// For a launch of a chain, the parameters that come from the chain. The launch's file need not use them.
    #[doc(hidden)]
    pub shared: Vec<Text>,
    /// For a Triton kernel, what each of its parameters is given. Only [`Spec::bind_triton`] sets this.
    #[doc(hidden)]
    pub triton: Option<triton::TritonBinding>,
    written: Written,
}

/// A source as the spec wrote it.
#[derive(Clone, Debug)]
enum Written {
    Kernel(Language, Box<syntax::Kernel>),
    Chain(Box<chain::Chain>),
    /// A launch of a chain that calls a library.
    Call,
}

impl KernelSpec {
    /// Makes a source with no parameters or options, whose `file` and `entry` are both `name`.
    fn of(kind: SourceKind, name: &Text, recipe: Recipe) -> Self {
        let (built_in, options, include, compiler, archs, params, launches, shared) = Default::default();
        let (file, entry) = (name.clone(), name.clone());
        Self {
            kind,
            built_in,
            file,
            entry,
            options,
            include,
            compiler,
            archs,
            params,
            recipe,
            launches,
            shared,
            triton: None,
            written: Written::Call,
        }
    }

    /// Returns the fields of a kernel as the spec wrote them, or `None` for a chain.
    #[doc(hidden)]
    pub fn written(&self) -> Option<&chain::Kernel> {
        if let Written::Kernel(_, kernel) = &self.written { Some(kernel) } else { None }
    }

    /// Returns whether `file` is the path of a file of the user's. It may instead be a pattern, or lie in a package.
    #[doc(hidden)]
    pub fn has_one_file(&self) -> bool {
        let is_a_pattern = matches!(self.kind, SourceKind::Kernel(Language::Binary))
            && crate::placeholders(&self.file).next().is_some();
        self.built_in.is_none() && !is_a_pattern && self.written().is_some_and(|it| it.package.is_none())
    }

    /// Returns the kind of processor that the source runs on.
    pub(crate) fn processor(&self) -> Processor {
        match (&self.kind, self.launches.first()) {
            (SourceKind::Kernel(language), _) => language.processor(),
            (_, Some(launch)) => launch.processor(),
            _ => Processor::Gpu,
        }
    }

    /// Returns what to build for a GPU: the first of `archs` that names its architecture, or else the newest family
    /// that includes it, or else plain machine code.
    #[doc(hidden)]
    pub fn target_for(&self, arch: u32) -> Target {
        let families = self.archs.iter().filter(|it| matches!(it, Target::Family(_)) && it.supports(arch));
        let listed = self.archs.iter().find(|target| target.arch() == arch).or(families.max());
        listed.copied().unwrap_or(Target::Cubin(arch))
    }

    /// Returns the compiler's options, followed by the other settings that change what the files compile to.
    #[doc(hidden)]
    pub fn settings(&self) -> Vec<Text> {
        let compiler = (self.compiler != Compiler::Nvrtc).then(|| format!("{:?}", self.compiler));
        let suffixed = self.archs.iter().filter_map(|target| match target {
            Target::Specific(arch) => Some(format!("sm_{arch}a")),
            Target::Family(arch) => Some(format!("sm_{arch}f")),
            _ => None,
        });
        let mut others = Vec::from_iter(compiler.into_iter().chain(suffixed));
        if let Written::Kernel(language, kernel) = &self.written {
            let is_triton = *language == Language::Triton;
            let lists = [
                ("launch_only", &kernel.launch_only[..]),
                ("do_not_specialise", &kernel.do_not_specialise),
                ("package", kernel.package.as_slice()),
                ("command", &kernel.command),
                ("files", &kernel.files),
                ("include", if is_triton { &kernel.include } else { &[] }),
                ("args", kernel.args.as_deref().filter(|_| is_triton).unwrap_or_default()),
                (
                    "file",
                    if self.has_one_file() || self.built_in.is_some() {
                        &[]
                    } else {
                        std::slice::from_ref(&self.file)
                    },
                ),
            ];
            others.extend(
                lists
                    .iter()
                    .filter(|it| !it.1.is_empty())
                    .map(|(field, list)| format!("{field}: {}", list.join(" "))),
            );
            others.extend(kernel.pass.iter().map(|(name, value)| format!("{name}={}", value.root())));
        }
        self.options.iter().cloned().chain(others.into_iter().map(Text::from)).collect()
    }
}

/// Where an op's correct outputs come from.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reference {
    /// A kernel that is not tuned.
    Kernel(Box<KernelSpec>),
    /// A `.npy` file for each written buffer. `{field}` in a path stands for that field of the key.
    Npy(Map<Text>),
    /// The key's data set.
    Data,
}

impl Spec {
    /// Reads and validates a spec, along with its file of shapes if it names one.
    ///
    /// # Errors
    /// Returns the first mistake that is found, with its file and line.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        Self::read(path, true)
    }

    /// Reads a spec. Without `with_keys` its shapes are skipped, so their file need not exist.
    pub(crate) fn read(path: &Path, with_keys: bool) -> Result<Self, Diagnostic> {
        let document = Document::read_ron(path, MAX_MIB)?;
        let op = ops::parse(&document)?;
        let syntax::OpSyntax {
            name, key, kinds, layout, choose, args, cold, data, library, frequency, ..
        } = op;
        let signature = Signature { key, kinds, layout, args, library };
        let checked = || {
            crate::common::names::op_name(&name)?;
            signature.validate(&name)?;
            signature.validate_chosen(&choose)?;
            let kernels = validate::kernels(&name, &signature, op.sources, op.reference, &op.checkers)?;
            validate::data(&name, &signature, data.as_ref(), &kernels.reference)?;
            let archs = op.archs.iter().map(|name| kernel::architecture(name).map(Target::arch));
            let bounds = ranges::Bounds::read(&op.ranges, &signature, &choose)?;
            Ok((kernels, archs.collect::<Result<BTreeSet<_>, _>>()?, bounds.filter(|_| with_keys)))
        };
        let (validate::OpKernels { sources, reference, checkers }, archs, bounds) =
            checked().map_err(|it| document.locate(it))?;
        let mut keys = if with_keys {
            keys::expand(&op.shapes, bounds.as_ref(), &signature, &name, &document)?
        } else {
            Vec::new()
        };
        let counts = Vec::from_iter(keys.iter().map(|it| it.1));
        if let Some(frequency) = &frequency {
            keys::apply_frequency(&mut keys, frequency, &signature).map_err(|it| document.locate(it))?;
        }
        let shapes_file = if let syntax::Shapes::File(file) = op.shapes { Some(file) } else { None };
        let ((keys, frequencies), archs) = (keys.into_iter().unzip(), archs.into_iter().collect());
        let mut spec = Self {
            name,
            signature,
            keys,
            frequencies,
            ranges: Vec::new(),
            sources,
            reference,
            checkers,
            data,
            archs,
            cold,
            declared: Declared::default(),
            shapes_file,
            well_formed: op.well_formed,
            document,
        };
        let sources = spec.sources.iter().map(|source| source.recipe.name.clone()).collect();
        spec.declared = Declared { sources, cold: spec.cold_buffers()?, choose };
        if let Some(bounds) = bounds {
            spec.expand_ranges(bounds, counts, frequency.as_ref()).map_err(|it| spec.document.locate(it))?;
        }
        if let Some(frequency) = &frequency {
            keys::require_some_weight(&spec.frequencies, frequency).map_err(|it| spec.document.locate(it))?;
        }
        spec.validate_keys().map(|()| spec)
    }

    fn validate_keys(&self) -> Result<(), Diagnostic> {
        for key in &self.keys {
            if let Some(condition) = self.well_formed.iter().find(|condition| !condition.holds(key)) {
                return Err(self.error(
                    &self.name,
                    format!("the shape {key} does not meet `{condition}`"),
                    "mend it, or leave it out",
                ));
            }
        }
        Ok(())
    }

    /// Adds a source of several steps, as `Chain(…)` in the spec's `sources` would.
    ///
    /// # Errors
    /// Returns the first mistake in the chain, and leaves the spec unchanged.
    pub fn add_chain(&mut self, chain: &chain::Chain) -> Result<(), Diagnostic> {
        let added = || {
            let sources = [self.sources.clone(), vec![chain::source(chain, &self.signature)?]].concat();
            validate::require_compatible(&self.name, &sources).map(|_| sources)
        };
        self.sources = added().map_err(|mistake| self.document.locate(mistake))?;
        Ok(())
    }

    /// Returns the path of the spec's file.
    pub fn path(&self) -> &Path {
        &self.document.path
    }

    /// Returns what the file said when it was read.
    #[doc(hidden)]
    pub fn declared(&self) -> &Declared {
        &self.declared
    }

    /// Lists the kernels' files and the file of shapes.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let reference = if let Reference::Kernel(kernel) = &self.reference { Some(&**kernel) } else { None };
        let kernels = self
            .sources
            .iter()
            .flat_map(|source| source.launches.iter().chain([source]))
            .chain(reference)
            .chain(self.checkers.values());
        kernels.map(|kernel| &kernel.file).chain(&self.shapes_file).map(|file| self.resolve(file)).collect()
    }

    /// Turns a path that is relative to the spec into one that can be opened from the working directory.
    pub fn resolve(&self, path: &str) -> PathBuf {
        self.document.path.with_file_name("").join(path)
    }

    /// Makes an error that points at `at`, which is one of the spec's strings.
    pub fn error(&self, at: &Text, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        self.document.locate(Mistake { at: at.clone(), message: message.into(), help: help.into() })
    }
}

#[doc(hidden)]
impl Spec {
    /// Adds up to `most` new keys from a CSV file, starting with those that have the highest `count`.
    ///
    /// # Errors
    /// As for [`shapes::read`](crate::shapes::read).
    pub fn add_shapes(&mut self, path: &Path, most: usize) -> Result<(), Diagnostic> {
        let mut counted = keys::tally(crate::shapes::read_counted(path, &self.signature)?);
        counted.sort_by(|a, b| b.1.total_cmp(&a.1));
        let listed = BTreeSet::from_iter(&self.keys);
        counted.retain(|(key, _)| !listed.contains(key));
        for (key, count) in counted.into_iter().take(most) {
            self.keys.push(key);
            self.frequencies.push(count);
        }
        self.validate_keys()
    }

    /// Returns a copy of the spec that has only this key.
    ///
    /// # Errors
    /// If the key does not fit the op.
    pub fn only(&self, key: &Key) -> Result<Self, Diagnostic> {
        let field = |name: &Text| Some((name.clone(), key.get(name)?.clone()));
        let ordered: Option<Key> = self.signature.key.iter().map(field).collect();
        let Some(key) = ordered.filter(|it| it.iter().len() == key.iter().len() && self.signature.fits(it))
        else {
            return Err(self.error(
                &self.name,
                format!("{key} is not a key of `{}`", self.name),
                "give a value to each field of `key`",
            ));
        };
        let spec = Self { keys: vec![key], frequencies: vec![1.0], ranges: Vec::new(), ..self.clone() };
        spec.validate_keys().map(|()| spec)
    }

    /// Returns whether the sources run on a GPU. Either all of them do or none does.
    pub fn needs_a_gpu(&self) -> bool {
        self.sources.iter().any(|source| source.processor() == Processor::Gpu)
    }

    /// Checks that the spec can be tuned in shards. A layout is chosen over all keys at once, which shards cannot do.
    ///
    /// # Errors
    /// If a parameter of the layout has several values.
    pub fn require_no_choice_of_layout(&self) -> Result<(), Diagnostic> {
        self.signature.layout.iter().find(|(_, values)| values.len() > 1).map_or(Ok(()), |(name, _)| {
            let help = "tune a few keys with no shards, and then list only the value that was chosen";
            Err(self.error(name, format!("shards cannot choose `{name}`, which all keys must share"), help))
        })
    }

    /// Validates the recipe of a source that is not in the spec against this op.
    ///
    /// # Errors
    /// If the recipe names an argument or a value that the op lacks.
    pub fn check_recipe(&self, recipe: &Recipe) -> Result<(), Diagnostic> {
        recipe.validate(&self.signature).map_err(|mistake| self.document.locate(mistake))
    }

    /// Returns the names of the buffers that are timed out of cache, in the op's order.
    ///
    /// # Errors
    /// If `cold` names something that is not a buffer.
    pub fn cold_buffers(&self) -> Result<Vec<Text>, Diagnostic> {
        let buffers = || self.signature.buffers();
        if let Cold::Named(names) = &self.cold
            && let Some(name) = names.iter().find(|name| buffers().all(|buffer| buffer.name != **name))
        {
            let help = crate::common::diagnostic::suggest(name, buffers().map(|buffer| buffer.name.as_str()));
            return Err(self.error(name, format!("the op has no buffer `{name}` to keep cold"), help));
        }
        let is_cold = |buffer: &&crate::BufferSpec| match &self.cold {
            Cold::None => false,
            Cold::Weights => buffer.weights,
            Cold::All => true,
            Cold::Named(names) => names.contains(&buffer.name),
        };
        Ok(buffers().filter(is_cold).map(|buffer| buffer.name.clone()).collect())
    }
}
