//! The arguments of an op.

use pretune::Type;
use pretune::signature::{Access, Tolerance};
use serde::{Deserialize, Serialize};

use super::{Split, size};
use crate::common::document::is_default;
use crate::expr::Bindings;
use crate::{Expr, Text, TypeSpec};

/// One argument of an op.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, clippy::large_enum_variant)]
#[non_exhaustive]
#[serde(rename = "Arg")]
pub enum ArgSpec {
    Buffer(BufferSpec),
    Scalar(ScalarSpec),
    Scratch(ScratchSpec),
    Struct(StructSpec),
    Split(Split),
}

/// An array that the caller passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Buffer", deny_unknown_fields)]
#[non_exhaustive]
pub struct BufferSpec {
    /// The argument's name.
    pub name: Text,
    /// The type of the elements.
    pub of: TypeSpec,
    /// The number of elements.
    pub len: Expr,
    /// Whether the op reads the buffer, writes it, or both.
    pub access: Access,
    /// What the buffer holds while tuning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fill: FillSpec,
    /// Overrides of the type's tolerance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: ToleranceSpec,
    /// Whether the buffer holds weights, which a real model does not find in the cache.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weights: bool,
    /// The part of the buffer that the op writes. By default it writes all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written: Option<WrittenSpec>,
    /// Whether the caller may leave the buffer out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The keys for which an optional buffer is passed while timing. By default it is passed for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub present: Option<Expr>,
    /// The keys for which this output is expected to be one value throughout, or mostly NaN and infinity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constant: Option<Expr>,
}

/// The part of an output that an op writes. The rest must keep what it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Written", deny_unknown_fields)]
#[non_exhaustive]
pub enum WrittenSpec {
    /// A box within the buffer, seen as an array whose last axis is contiguous.
    Box {
        /// The array's size along each axis.
        shape: Vec<Expr>,
        /// The first index that is written, along each axis.
        from: Vec<Expr>,
        /// The index after the last that is written, along each axis.
        to: Vec<Expr>,
    },
    /// The elements that the reference changes.
    AsReference,
}

/// A C struct that a CUDA kernel takes by value. The caller passes its fields one by one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Struct", deny_unknown_fields)]
#[non_exhaustive]
pub struct StructSpec {
    /// The argument's name.
    pub name: Text,
    /// The names of the arguments that are the struct's members, in order. A buffer is a pointer.
    pub fields: Vec<Text>,
    /// The struct's `alignas`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub align: Option<usize>,
}

/// What an input holds while tuning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename = "Fill")]
pub enum FillSpec {
    /// Seeded values.
    #[default]
    Random,
    /// One value throughout.
    Constant(Expr),
    /// Seeded values from the first bound up to, but not including, the second.
    Range(Expr, Expr),
    /// Counts that add up to this total. Plans are tried on [several ways](crate::Spread) to divide it.
    Split(Expr),
    /// A `.npy` file. `{field}` in its path stands for that field of the key.
    Npy(Text),
    /// The key's [data set](crate::DataSource).
    Data,
}

/// The fields of a [`Tolerance`] that a spec overrides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Tolerance", default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct ToleranceSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub relative: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub absolute: Option<f64>,
    /// See [`Tolerance::sampled`].
    #[serde(skip_serializing_if = "is_default")]
    pub sampled: bool,
}

/// A number that is passed by value. It has either a `value` or a `sample`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Scalar", deny_unknown_fields)]
#[non_exhaustive]
pub struct ScalarSpec {
    /// The argument's name.
    pub name: Text,
    /// The type of the number.
    pub of: TypeSpec,
    /// The scalar's value, if it is computed from the call or from a plan's parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Expr>,
    /// The scalar's value while tuning, if the caller passes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sample: Option<Expr>,
}

/// Working memory of a plan, taken from the caller's workspace and never compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Scratch", deny_unknown_fields)]
#[non_exhaustive]
pub struct ScratchSpec {
    /// The argument's name.
    pub name: Text,
    /// The type of the elements.
    pub of: TypeSpec,
    /// The number of elements, which may depend on parameters.
    pub len: Expr,
    /// Whether the memory is zeroed before each launch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zeroed: bool,
    /// Whether this is a library's workspace, which gets what is left of the caller's, up to `len` bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rest: bool,
}

impl ArgSpec {
    /// Returns the argument's name.
    pub fn name(&self) -> &Text {
        match self {
            Self::Buffer(BufferSpec { name, .. })
            | Self::Scalar(ScalarSpec { name, .. })
            | Self::Scratch(ScratchSpec { name, .. })
            | Self::Split(Split { name, .. })
            | Self::Struct(StructSpec { name, .. }) => name,
        }
    }

    /// Returns the type of a scalar, or of the elements of an array. A struct and a split have none.
    pub fn of(&self) -> Option<&TypeSpec> {
        match self {
            Self::Buffer(BufferSpec { of, .. })
            | Self::Scalar(ScalarSpec { of, .. })
            | Self::Scratch(ScratchSpec { of, .. }) => Some(of),
            Self::Struct(_) | Self::Split(_) => None,
        }
    }

    /// Returns the argument's expressions that a table may have to evaluate.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Buffer(buffer) => {
                let mut all = vec![&buffer.len];
                match &buffer.fill {
                    FillSpec::Constant(value) | FillSpec::Split(value) => all.push(value),
                    FillSpec::Range(low, high) => all.extend([low, high]),
                    _ => {}
                }
                if let Some(WrittenSpec::Box { shape, from, to }) = &buffer.written {
                    all.extend([shape, from, to].into_iter().flatten());
                }
                all.into_iter().chain(&buffer.present).collect()
            }
            Self::Scalar(scalar) => scalar.value.iter().collect(),
            Self::Scratch(scratch) => vec![&scratch.len],
            Self::Split(split) => vec![&split.total],
            Self::Struct(_) => Vec::new(),
        }
    }
}

impl ToleranceSpec {
    /// Returns a tolerance with these overrides applied.
    pub(crate) fn over(&self, usual: Tolerance) -> Tolerance {
        Tolerance {
            relative: self.relative.unwrap_or(usual.relative),
            absolute: self.absolute.unwrap_or(usual.absolute),
            sampled: self.sampled,
        }
    }

    /// Returns whether no bound is negative or infinite.
    pub(crate) fn is_valid(&self) -> bool {
        [self.relative, self.absolute].into_iter().flatten().all(|bound| (0.0..f64::MAX).contains(&bound))
    }
}

impl BufferSpec {
    /// Makes a buffer that is always passed, with the default fill and tolerance.
    pub(crate) fn new(name: &str, of: TypeSpec, len: Expr, access: Access) -> Self {
        let (fill, tolerance, weights, written, optional, present, constant) = Default::default();
        Self {
            name: name.into(),
            of,
            len,
            access,
            fill,
            tolerance,
            weights,
            written,
            optional,
            present,
            constant,
        }
    }

    /// Returns the tolerance of a type, with this buffer's overrides applied.
    pub fn effective_tolerance(&self, of: Type) -> Tolerance {
        self.tolerance.over(Tolerance::of(of))
    }

    /// Returns whether the buffer's contents before a run matter.
    pub fn is_filled(&self) -> bool {
        self.access != Access::Write || self.written.is_some()
    }

    /// Returns whether the buffer is filled from a file.
    pub fn is_from_a_file(&self) -> bool {
        matches!(self.fill, FillSpec::Npy(_) | FillSpec::Data)
    }
}

impl WrittenSpec {
    /// Evaluates the written region for a call.
    ///
    /// # Errors
    /// If the region cannot be evaluated, or does not lie within `len` elements.
    pub fn resolve(&self, len: usize, call: &impl Bindings) -> Result<pretune::signature::Written, String> {
        let Self::Box { shape, from, to } = self else { return Ok(pretune::signature::Written::AsReference) };
        let axis = |((whole, from), to)| Ok([size(whole, call)?, size(from, call)?, size(to, call)?]);
        let axes: Vec<[i64; 3]> = shape.iter().zip(from).zip(to).map(axis).collect::<Result<_, String>>()?;
        let elements = axes.iter().fold(1_usize, |count, &[size, ..]| count.saturating_mul(size as usize));
        let region = pretune::signature::Written::within(&axes).filter(|_| elements <= len);
        region.ok_or_else(|| {
            format!("the box leaves its array or the buffer's {len} elements: [size, from, to] is {axes:?}")
        })
    }
}

impl ScalarSpec {
    /// Makes a scalar whose value is computed from the call or from a plan's parameters.
    pub fn derived(name: &str, of: Type, value: Expr) -> Self {
        Self { name: name.into(), of: TypeSpec::Fixed(of), value: Some(value), sample: None }
    }

    /// Returns the expression that gives the scalar's value while tuning.
    #[doc(hidden)]
    pub fn expr(&self) -> Option<&Expr> {
        self.value.as_ref().or(self.sample.as_ref())
    }
}
