//! An op's key and arguments.

use pretune::arith::Number;
use pretune::signature::{Access, MAX_ARGS};
use pretune::{Device, Type};
use serde::{Deserialize, Serialize};

use crate::diagnostic::suggest;
use crate::document::{Checked, mistake, require_distinct};
use crate::expr::Bindings;
use crate::mirror::{AccessDef, TypeDef};
use crate::{Expr, Key, Map, Text, Value};

const MAX_KEY_FIELDS: usize = 32;
const DEVICE_NAMES: [&str; 3] = ["device.arch", "device.multiprocessors", "device.cache_bytes"];

/// What all sources of an op have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The names of the key's fields.
    pub key: Vec<Text>,
    /// The arguments, in the order in which a kernel takes them unless it says otherwise.
    pub args: Vec<Arg>,
}

/// One argument of an op.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Arg {
    Buffer(Buffer),
    Scalar(Scalar),
    Scratch(Scratch),
}

/// An array that the caller passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Buffer {
    /// Its name.
    pub name: Text,
    /// The type of its elements.
    #[serde(with = "TypeDef")]
    pub of: Type,
    /// The number of elements.
    pub len: Expr,
    /// What the op does with it.
    #[serde(with = "AccessDef")]
    pub access: Access,
    /// What it holds while tuning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fill: Fill,
    /// Overrides of the type's tolerance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: Tolerance,
    /// Whether it stands for weights, which a real model does not find in the cache.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weights: bool,
}

/// What an input holds while tuning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fill {
    /// Seeded values.
    #[default]
    Random,
    /// One value throughout.
    Constant(Expr),
    /// Seeded values from the first bound up to, but not including, the second.
    Range(Expr, Expr),
    /// A `.npy` file. `{field}` in its path stands for that field of the key.
    Npy(Text),
}

/// The parts of a [`pretune::signature::Tolerance`] that a spec sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Tolerance {
    #[serde(skip_serializing_if = "is_default")]
    pub relative: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub absolute: Option<f64>,
}

/// A number that is passed by value. It has either a `value` or a `sample`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scalar {
    /// Its name.
    pub name: Text,
    /// Its type.
    #[serde(with = "TypeDef")]
    pub of: Type,
    /// How it follows from the key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Expr>,
    /// What it is while tuning, for one that the caller passes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sample: Option<Expr>,
}

/// Working memory of a plan, taken from the caller's workspace and never compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scratch {
    /// Its name.
    pub name: Text,
    /// The type of its elements.
    #[serde(with = "TypeDef")]
    pub of: Type,
    /// The number of elements, which may depend on parameters.
    pub len: Expr,
    /// Whether each launch zeroes it first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zeroed: bool,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Arg {
    /// Its name.
    pub fn name(&self) -> &Text {
        match self {
            Self::Buffer(Buffer { name, .. })
            | Self::Scalar(Scalar { name, .. })
            | Self::Scratch(Scratch { name, .. }) => name,
        }
    }
}

impl Buffer {
    /// The type's tolerance with this buffer's overrides.
    pub fn effective_tolerance(&self) -> pretune::signature::Tolerance {
        let usual = pretune::signature::Tolerance::of(self.of);
        pretune::signature::Tolerance {
            relative: self.tolerance.relative.unwrap_or(usual.relative),
            absolute: self.tolerance.absolute.unwrap_or(usual.absolute),
        }
    }

    fn validate(&self, names: &[&str]) -> Checked {
        let name = &self.name;
        check_names(&self.len, names)?;
        match &self.fill {
            Fill::Random => {}
            _ if self.access == Access::Write => {
                return mistake(
                    name,
                    format!("`{name}` is only written, so a fill has no effect"),
                    "remove `fill`, or make it `ReadWrite`",
                );
            }
            Fill::Constant(value) => check_names(value, names)?,
            Fill::Range(low, high) => check_names(low, names).and_then(|()| check_names(high, names))?,
            Fill::Npy(_) => {}
        }
        if [self.tolerance.relative, self.tolerance.absolute]
            .into_iter()
            .flatten()
            .any(|x| !(0.0..f64::MAX).contains(&x))
        {
            return mistake(
                name,
                format!("the tolerance of `{name}` is negative or not finite"),
                "use a number from 0 up",
            );
        }
        Ok(())
    }
}

impl Scalar {
    /// The expression that gives its value while tuning.
    pub fn expr(&self) -> Option<&Expr> {
        self.value.as_ref().or(self.sample.as_ref())
    }
}

/// The values of the names of one call, with buffers as well aligned as the tuner's own are.
#[derive(Clone, Debug)]
pub struct Scope(Map<Value>);

impl Bindings for Scope {
    fn lookup(&self, name: &str) -> Option<Value> {
        self.0.lookup(name).or_else(|| name.starts_with("alignment(").then_some(Value::Int(256)))
    }
}

impl Signature {
    /// The buffers that the caller passes.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.args.iter().filter_map(|arg| if let Arg::Buffer(buffer) = arg { Some(buffer) } else { None })
    }

    /// The buffers that the op writes.
    pub fn outputs(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers().filter(|buffer| buffer.access != Access::Read)
    }

    /// The scalars that the caller passes.
    pub fn passed_scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.args.iter().filter_map(|arg| match arg {
            Arg::Scalar(scalar) if scalar.sample.is_some() => Some(scalar),
            _ => None,
        })
    }

    /// Every expression that a table evaluates for the arguments.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().flat_map(|arg| match arg {
            Arg::Buffer(Buffer { len, fill: Fill::Constant(value), .. }) => vec![len, value],
            Arg::Buffer(Buffer { len, fill: Fill::Range(low, high), .. }) => vec![len, low, high],
            Arg::Buffer(Buffer { len, .. }) | Arg::Scratch(Scratch { len, .. }) => vec![len],
            Arg::Scalar(scalar) => scalar.value.iter().collect(),
        })
    }

    /// The place of an argument.
    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.args.iter().position(|arg| arg.name().as_str() == name)
    }

    /// The call that stands for a key while tuning: the caller's scalars have their samples.
    pub fn scope(&self, key: &Key, device: &Device) -> Scope {
        let fields = key.iter().map(|(name, &size)| (name.as_str(), Value::Int(size.cast_signed())));
        let facts = [device.arch(), device.multiprocessors(), device.cache_bytes()].map(Value::Int);
        let known = fields.chain(DEVICE_NAMES.into_iter().zip(facts));
        let base: Map<Value> = known.clone().collect();
        let samples = self.passed_scalars().filter_map(|scalar| {
            // Guards see the value after rounding to the scalar's type, so the tuner must too.
            let bits = scalar.of.encode(scalar.sample.as_ref()?.eval(&base).ok()?.number()?)?;
            let value = if scalar.of.is_float() {
                Number::Float(scalar.of.to_f64(bits))
            } else {
                Number::Int(scalar.of.to_integer(bits).try_into().ok()?)
            };
            Some((scalar.name.as_str(), value.into()))
        });
        Scope(known.chain(samples).collect())
    }

    fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(Text::as_str).chain(DEVICE_NAMES).collect()
    }

    /// The names that every expression may use.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.key_names().into_iter().chain(self.passed_scalars().map(|scalar| scalar.name.as_str())).collect()
    }

    /// `op` is where mistakes go that have no string of their own.
    pub(crate) fn validate(&self, op: &Text) -> Checked {
        if self.key.len() > MAX_KEY_FIELDS || self.args.len() > MAX_ARGS {
            let help = format!("keep to {MAX_KEY_FIELDS} key fields and {MAX_ARGS} arguments");
            return mistake(op, "the op has too many key fields or arguments", help);
        }
        let arg_names = self.args.iter().map(Arg::name);
        if let Some(name) = self
            .key
            .iter()
            .chain(arg_names.clone())
            .find(|name| name.trim().is_empty() || name.contains(char::is_control))
        {
            return mistake(
                name,
                "this name is empty or has a control character",
                "use letters, digits and `_`",
            );
        }
        require_distinct("key field", &self.key)?;
        require_distinct("argument", arg_names)?;
        if self.outputs().next().is_none() {
            return mistake(
                op,
                "the op writes no buffer, so nothing can be verified",
                "give its output `access: Write`",
            );
        }
        self.args.iter().try_for_each(|arg| match arg {
            Arg::Buffer(buffer) => buffer.validate(&self.names()),
            Arg::Scalar(scalar) => self.validate_scalar(scalar),
            Arg::Scratch(_) => Ok(()),
        })
    }

    fn validate_scalar(&self, Scalar { name, value, sample, .. }: &Scalar) -> Checked {
        match (value, sample) {
            (Some(value), None) => check_names(value, &self.names()),
            (None, Some(_)) if self.key.contains(name) => mistake(
                name,
                format!("`{name}` is in the key, so the caller does not pass it"),
                format!("write `value: \"{name}\"`"),
            ),
            (None, Some(sample)) => check_names(sample, &self.key_names()),
            _ => mistake(
                name,
                format!("the scalar `{name}` needs either `value` or `sample`"),
                "use `value` if it follows from the key, and `sample` if the caller passes it",
            ),
        }
    }
}

/// Refuses an expression that uses a name other than these.
pub(crate) fn check_names(expr: &Expr, known: &[&str]) -> Checked {
    let Some(name) = expr.root().names().into_iter().find(|name| !known.contains(name)) else {
        return Ok(());
    };
    let booleans = ["True", "False"].into_iter().filter(|literal| literal.eq_ignore_ascii_case(name));
    mistake(
        expr.text(),
        format!("unknown name `{name}` in `{expr}`"),
        suggest(name, known.iter().copied().chain(booleans)),
    )
}
