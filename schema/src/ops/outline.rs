//! What all library ops have in common, and how that is turned into an ordinary op.

use pretune::Type;
use pretune::library::{Generator, Note, Provider};
use pretune::signature::Access;

use super::terms::Terms;
use crate::common::document::{Checked, mistake};
use crate::common::language::Language;
use crate::library::LibraryOp;
use crate::syntax::chain::Chain;
use crate::syntax::{self, Cold, Kernel, Shapes};
use crate::{
    ArgSpec, BufferSpec, Expr, FillSpec, Map, ScalarSpec, ScratchSpec, Text, ToleranceSpec, TypeSpec, Value,
};

/// The name of the scratch that a library gets.
const WORKSPACE: &str = "workspace";

/// A library op in a form that is the same for a matrix product and a convolution.
pub struct Outline<'a> {
    pub name: Text,
    pub key: Vec<Text>,
    pub kinds: Map<Vec<Value>>,
    pub shapes: Shapes<'a>,
    pub ranges: Map<Vec<Value>>,
    pub cold: Cold,
    pub archs: Vec<Text>,
    pub library: LibraryOp,
    /// The arguments that the caller passes.
    pub passed: Vec<ArgSpec>,
    /// A scalar for each size that the library takes.
    pub sizes: Vec<ArgSpec>,
    /// Scratch and scalars for the user's kernels.
    pub extra: Vec<ArgSpec>,
    /// The conditions under which the sizes are well formed. Every source is guarded by them.
    pub conditions: Vec<Expr>,
    /// What a library needs of a call besides.
    pub library_conditions: Vec<Expr>,
    /// The sources that call a library, each with its name and its generators in order. The first gives the op's
    /// default.
    pub libraries: Vec<(&'static str, Provider, Vec<Generator>)>,
    pub kernels: Vec<(Language, Kernel)>,
    pub chains: Vec<Chain>,
}

impl<'a> Outline<'a> {
    pub fn into_op(self) -> syntax::OpSyntax<'a> {
        let Self { name, key, kinds, shapes, cold, archs, library, passed, sizes, extra, conditions, .. } =
            self;
        let names = |args: &[ArgSpec]| Vec::from_iter(args.iter().map(|arg| arg.name().clone()));
        let of_the_key = key.iter().filter(|field| sizes.iter().any(|size| size.name() == *field)).cloned();
        let usual = [names(&passed), of_the_key.collect(), names(&extra)].concat();
        let routine = |entry: &str, provider, generators| {
            let workspace = (provider != Provider::Reference).then(|| WORKSPACE.into());
            Kernel {
                entry: name.reworded(entry),
                args: Some([names(&passed), names(&sizes), Vec::from_iter(workspace)].concat()),
                built_in: Some(""),
                library: Some((provider, generators)),
                ..Kernel::default()
            }
        };
        let routines = self.libraries.into_iter().map(|(name, provider, generators)| {
            let require = self.library_conditions.clone();
            (Language::Cuda, Kernel { require, ..routine(name, provider, generators) })
        });
        let guarded = |(language, kernel): (Language, Kernel)| {
            let (args, require) =
                (kernel.args.or(Some(usual.clone())), [conditions.clone(), kernel.require].concat());
            syntax::SourceSyntax::of(language, Kernel { args, require, ..kernel })
        };
        let chains = self.chains.into_iter().map(|chain| {
            syntax::SourceSyntax::Chain(Chain {
                require: [conditions.clone(), chain.require].concat(),
                ..chain
            })
        });
        let sources = routines.chain(self.kernels).map(guarded).chain(chains).collect();
        let reference = syntax::ReferenceSyntax::Cuda(routine("reference", Provider::Reference, Vec::new()));

        let args = [passed, sizes, extra, vec![workspace(&library)]].concat();
        let (layout, choose, frequency, data, checkers) = Default::default();
        syntax::OpSyntax {
            name,
            key,
            shapes,
            ranges: self.ranges,
            args,
            sources,
            reference,
            cold,
            kinds,
            layout,
            choose,
            frequency,
            data,
            checkers,
            archs,
            library: Some(library),
            well_formed: conditions,
        }
    }
}

/// Makes a buffer of a fixed type.
pub fn buffer(name: &str, of: Type, len: Expr, access: Access) -> BufferSpec {
    BufferSpec::new(name, TypeSpec::Fixed(of), len, access)
}

/// Returns the scratch argument that a library uses as its workspace.
pub fn workspace(library: &LibraryOp) -> ArgSpec {
    let len = Value::Int(library.workspace_bytes as i64).into();
    ArgSpec::Scratch(ScratchSpec {
        name: WORKSPACE.into(),
        of: TypeSpec::Fixed(Type::U8),
        len,
        zeroed: false,
        rest: true,
    })
}

/// Returns a fill under which a sum of `products` products with random values is about 1, which every type represents
/// well.
pub fn balancing_fill(terms: &Terms, products: &str) -> FillSpec {
    let bound = |sign| terms.expr(&format!("{sign}3 / sqrt(max({products}, 1))"));
    FillSpec::Range(bound("-"), bound(""))
}

/// Returns a scalar for each size. Batch strides have 64 bits, and the other sizes the 32 that the libraries take.
pub fn scalars(terms: &Terms, names: &[&str]) -> Vec<ArgSpec> {
    let scalar = |&name: &&str| {
        let of = if matches!(name, "stride_a" | "stride_b" | "stride_c") { Type::I64 } else { Type::I32 };
        ArgSpec::Scalar(ScalarSpec::derived(name, of, terms.expr(name)))
    };
    names.iter().map(scalar).collect()
}

/// Applies the spec's overrides to an op's default tolerance. The reference computes only a sample of the output.
pub fn tolerance(given: &ToleranceSpec, relative: f64, absolute: Option<f64>) -> ToleranceSpec {
    ToleranceSpec {
        relative: given.relative.or(Some(relative)),
        absolute: given.absolute.or(absolute),
        sampled: true,
    }
}

pub fn require_type(at: &Text, field: &str, of: &TypeSpec, offered: &[Type]) -> Checked<Type> {
    match of {
        TypeSpec::Fixed(of) if offered.contains(of) => Ok(*of),
        _ => mistake(
            at,
            format!("`{field}` is not a type that this op offers"),
            format!("write one of {offered:?}"),
        ),
    }
}

/// Fails if a library op's `args` has one that the caller would pass, since the library could not take it.
pub fn require_own_arguments(extra: &[ArgSpec]) -> Checked {
    let is_passed = |arg: &&ArgSpec| {
        matches!(
            arg,
            ArgSpec::Buffer(_) | ArgSpec::Split(_) | ArgSpec::Scalar(ScalarSpec { sample: Some(_), .. })
        )
    };
    extra.iter().find(is_passed).map_or(Ok(()), |arg| {
        mistake(
            arg.name(),
            format!("the libraries would not take `{}`", arg.name()),
            "list only `Scratch`, `Struct`, and `Scalar` with a `value`",
        )
    })
}

/// Returns the relative error that a correct output may have, given the lossy kernels that the policy allows.
pub fn relative_tolerance(library: &LibraryOp, input: Type, output: Type) -> f64 {
    let allows = |note| !library.blocked.contains(note);
    let of_the_sum: f64 = match input {
        Type::F32 if allows(Note::DownConverted) => 4e-2,
        Type::F32 if allows(Note::Tf32) => 1e-2,
        Type::F32 => 5e-4,
        // Tensor cores truncate their partial sums, and those for FP8 keep fewer bits still.
        Type::F16 | Type::Bf16 => 4e-3,
        _ => 1e-2,
    };
    let roundings = if allows(Note::ReducedPrecision) { 8.0 } else { 1.0 };
    of_the_sum.max(roundings * pretune::signature::Tolerance::of(output).relative)
}
