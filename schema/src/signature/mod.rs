//! An op's key and arguments.

mod arg;
pub mod data;
mod scope;
mod split;
mod validate;

use pretune::Type;
use pretune::signature::Access;
use serde::{Deserialize, Serialize};

pub use self::arg::{
    ArgSpec, BufferSpec, FillSpec, ScalarSpec, ScratchSpec, StructSpec, ToleranceSpec, WrittenSpec,
};
pub use self::scope::Scope;
pub use self::split::{Split, Spread};
pub(crate) use self::validate::{check_names, require_known};
use crate::common::document::is_default;
use crate::expr::Bindings;
use crate::library::LibraryOp;
use crate::{Expr, Key, Map, Params, Text, TypeSpec, Value};

/// The key and the arguments of an op, which all of its sources share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Signature {
    /// The names of the key's fields.
    pub key: Vec<Text>,
    /// The allowed words of each field of the key that is a kind, such as a data type, and not a size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kinds: Map<Vec<Value>>,
    /// The values of each parameter that fixes a data layout. The first value is the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Map<Vec<Value>>,
    /// The arguments, in the order in which a kernel takes them unless it says otherwise.
    #[doc(hidden)]
    pub args: Vec<ArgSpec>,
    /// The operation and its policy, if the op is a `Matmul` or a `Conv`.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub library: Option<LibraryOp>,
}

/// Evaluates a size, with an error that quotes the expression.
pub(crate) fn size(expr: &Expr, names: &impl Bindings) -> Result<i64, String> {
    expr.size(names).map_err(|error| format!("`{expr}` has no size: {error}"))
}

#[doc(hidden)]
impl Signature {
    /// The names of the arguments that a checker takes after the op's own.
    pub const CHECKER_ARGS: [&str; 2] = ["expected", "wrong"];

    /// The most optional buffers that are tried both present and absent when the largest workspace is computed.
    pub const MAX_OPTIONAL_BUFFERS_TRIED: usize = 8;

    /// Returns whether every plan's output must be bit-identical to the default's.
    pub fn is_batch_invariant(&self) -> bool {
        self.library.as_ref().is_some_and(|library| library.batch_invariant)
    }

    /// Returns whether an argument divides a total into groups.
    pub fn has_a_split(&self) -> bool {
        self.args.iter().any(|arg| {
            matches!(arg, ArgSpec::Split(_) | ArgSpec::Buffer(BufferSpec { fill: FillSpec::Split(_), .. }))
        })
    }

    /// Returns the buffers that the caller passes.
    pub fn buffers(&self) -> impl Iterator<Item = &BufferSpec> {
        self.args.iter().filter_map(|arg| if let ArgSpec::Buffer(buffer) = arg { Some(buffer) } else { None })
    }

    /// Returns the buffers that the op writes.
    pub fn outputs(&self) -> impl Iterator<Item = &BufferSpec> {
        self.buffers().filter(|buffer| buffer.access.is_output())
    }

    /// Returns the scalars that the caller passes.
    pub fn passed_scalars(&self) -> impl Iterator<Item = &ScalarSpec> {
        self.args.iter().filter_map(|arg| match arg {
            ArgSpec::Scalar(scalar) if scalar.sample.is_some() => Some(scalar),
            _ => None,
        })
    }

    /// Returns the index of the argument with this name.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.args.iter().position(|arg| arg.name().as_str() == name)
    }

    /// Returns whether the plan supplies an argument. That is so for scratch, and for a scalar that depends on
    /// parameters.
    pub fn is_supplied(&self, arg: &ArgSpec) -> bool {
        match arg {
            ArgSpec::Scratch(_) => true,
            ArgSpec::Scalar(ScalarSpec { value: Some(value), of, .. }) => {
                let mut names = [value].into_iter().chain(of.expr()).flat_map(|expr| expr.root().names());
                names.any(|name| !self.is_call_name(name))
            }
            _ => false,
        }
    }

    /// Returns `index` itself or, for a struct, the indices of all arguments that it holds at any depth.
    pub fn leaves(&self, index: usize) -> Vec<usize> {
        match &self.args[index] {
            ArgSpec::Struct(StructSpec { fields, .. }) => {
                let indices = fields.iter().filter_map(|field| self.index_of(field));
                indices.flat_map(|field| self.leaves(field)).collect()
            }
            _ => vec![index],
        }
    }

    /// Returns whether all lengths and computed scalars of a call fit their types.
    pub fn is_in_range(&self, call: &Scope) -> bool {
        self.args.iter().all(|arg| match arg {
            ArgSpec::Buffer(buffer) => buffer.optional || buffer.len.size(call).is_ok(),
            ArgSpec::Scalar(ScalarSpec { of, value: Some(value), .. }) if !self.is_supplied(arg) => {
                let number = value.eval(call).ok().and_then(|value| value.number());
                of.resolve(call).ok().zip(number).is_some_and(|(of, number)| of.encode(number).is_some())
            }
            _ => true,
        })
    }

    /// Returns the kinds and layout parameters that are among `names`, each with all of its values.
    pub(crate) fn enumerated(&self, names: &[&str]) -> Map<Vec<Value>> {
        self.kinds.with(&self.layout).only(|name| names.contains(&name))
    }

    /// Returns the parameters that are defined as macros or constants in a kernel's text.
    ///
    /// Values of the call are left out, since the kernel's own arguments often have the same names.
    pub fn defined(&self, params: &Params) -> Params {
        params.only(|name| !self.is_call_name(name) || self.layout.get(name).is_some())
    }

    /// Returns the first value of each layout parameter.
    pub fn default_layout(&self) -> Params {
        self.layout
            .iter()
            .filter_map(|(name, values)| Some((name.clone(), values.first()?.clone())))
            .collect()
    }

    /// Returns whether a field of the key may have a value. A kind must be one of its words, and a size must not be
    /// negative.
    pub fn may_hold(&self, field: &str, value: &Value) -> bool {
        self.kinds.get(field).map_or(matches!(value, Value::Int(0..)), |words| words.contains(value))
    }

    /// Returns whether a key has the op's fields in order, each with an allowed value.
    pub fn fits(&self, key: &Key) -> bool {
        key.names().eq(self.key.iter().map(Text::as_str))
            && key.iter().all(|(field, value)| self.may_hold(field, value))
    }

    /// Returns a copy without the lists of words and layouts, for comparing signatures. Adding to those lists does not
    /// invalidate any measurement.
    #[must_use]
    pub fn without_value_lists(&self) -> Self {
        let emptied = |lists: &Map<_>| Map::from_iter(lists.names().map(|name| (name, Vec::new()))).sorted();
        Self { kinds: emptied(&self.kinds), layout: emptied(&self.layout), ..self.clone() }
    }

    /// Returns the signature of an output's checker: the op's arguments, all read-only, followed by
    /// [`Self::CHECKER_ARGS`].
    #[must_use]
    pub fn for_checker(&self, output: &str) -> Self {
        let mut all = self.clone();
        for arg in &mut all.args {
            if let ArgSpec::Buffer(buffer) = arg {
                (buffer.access, buffer.constant) = (Access::Read, None);
            }
        }
        if let Some(judged) = self.buffers().find(|buffer| buffer.name.as_str() == output) {
            let [expected, wrong] = Self::CHECKER_ARGS.map(Text::from);
            let expected = BufferSpec {
                name: expected,
                access: Access::Read,
                optional: false,
                constant: None,
                ..judged.clone()
            };
            let (of, len) = (TypeSpec::Fixed(Type::U32), Value::Int(1).into());
            let wrong = BufferSpec { name: wrong, of, len, access: Access::ReadWrite, ..expected.clone() };
            all.args.extend([expected, wrong].map(ArgSpec::Buffer));
        }
        all
    }
}
