//! Evaluates an op for one key, which gives the lengths, fills and scalars that a bench needs.

use std::sync::Arc;

use pretune::arith::Number;
use pretune::measure::{self, Contents, Distribution, Method, Operand};
use pretune::signature::Fill;
use pretune::{Device, Geometry, Passed, Supplied, Type};
use pretune_schema::expr::Bindings;
use pretune_schema::results::KernelFormat;
use pretune_schema::{
    self as schema, ArgSpec, Expr, Key, LoweredPlan, Params, Recipe, Scope, Signature, Spread, Text,
    TypeSpec, Value,
};
use serde::{Deserialize, Serialize};

use crate::built::Built;

/// The values besides its sample with which a floating-point scalar is checked. Every type holds them exactly.
const OTHER_SCALARS: [f64; 5] = [0.625, 3.5, -1.75, 0.0, 1.0];

/// The most counts in a buffer that is filled with a split.
const MAX_COUNTS: usize = 1 << 20;

/// All that decides a key's buffers and how it is timed, except for the reference and the data set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub signature: Signature,
    pub key: Key,
    /// The values that do not follow from the key. See [`Signature::scope`].
    pub given: Params,
    pub device: Device,
    pub cold: Vec<Text>,
    pub method: Method,
    /// How the op's splits are divided, if not in the usual way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// An expression of the spec that has no valid value for a key.
pub struct InvalidOperand {
    pub at: Text,
    pub message: String,
}

/// A candidate that is ready to run, and how it is called.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The code of each launch.
    pub codes: Vec<Built>,
    pub recipe: Recipe,
    pub params: Params,
}

/// A candidate's launches, evaluated for one key.
#[derive(Debug)]
pub struct KeyLaunches {
    /// The geometry of each launch, and its arguments if they differ from the op's.
    pub steps: Vec<(Geometry, Vec<Passed>)>,
    /// The scratch and the scalars that the candidate supplies, by the index of their argument.
    pub supplied: Vec<(usize, Supplied)>,
}

impl Program {
    /// Returns the program as the runtime launches it.
    pub fn lower<'a>(&'a self, signature: &'a Signature) -> Result<LoweredPlan<'a>, String> {
        self.recipe.lower(signature, &self.params, self.codes.iter().map(|it| it.convention.as_ref()))
    }

    pub fn runs_on_host(&self) -> bool {
        self.codes.iter().any(|built| built.format == KernelFormat::Rust)
    }
}

impl KeyLaunches {
    /// Returns the largest workspace that the launches use, or `usize::MAX` if that overflows.
    pub fn workspace_bytes(&self) -> usize {
        let own = pretune::workspace_bytes(self.supplied.iter().map(|&(_, supplied)| Some(supplied)));
        own.unwrap_or(usize::MAX)
    }
}

impl Problem {
    pub fn scope(&self) -> Scope {
        self.signature.scope(&self.key, &self.given, &self.device)
    }

    /// Evaluates a candidate's launches. An error says which size is not legal.
    ///
    /// Before the candidate is built, `codes` is empty, and the result lacks whatever a compiler decides.
    pub fn launch(&self, recipe: &Recipe, params: &Params, codes: &[Built]) -> Result<KeyLaunches, String> {
        let plan = recipe.lower(&self.signature, params, codes.iter().map(|it| it.convention.as_ref()))?;
        self.evaluate(&plan, params)
    }

    /// Evaluates the launches of a candidate that is already lowered.
    pub fn evaluate(&self, plan: &LoweredPlan<'_>, params: &Params) -> Result<KeyLaunches, String> {
        let call = &self.scope();
        let step = |(launch, _): &(schema::PlanLaunch<'_>, _)| {
            let args = launch.args.iter().map(|arg| arg.eval(&(params, call))).collect::<Result<_, _>>();
            let sized =
                launch.invocation.geometry(&(params, call)).and_then(|geometry| Ok((geometry, args?)));
            sized.map_err(|why| {
                if launch.part.is_some() { format!("in `{}`, {why}", launch.recipe.name) } else { why }
            })
        };
        Ok(KeyLaunches {
            steps: plan.launches.iter().map(step).collect::<Result<_, _>>()?,
            supplied: plan.supplied(&(params, call))?,
        })
    }

    /// Returns the problem as the checker of an output sees it.
    pub fn for_checker(&self, output: &str) -> Self {
        Self { signature: self.signature.for_checker(output), ..self.clone() }
    }

    /// Returns the buffers that are passed for this key.
    pub fn present_buffers(&self) -> impl Iterator<Item = &schema::BufferSpec> {
        let scope = self.scope();
        self.signature.buffers().filter(move |buffer| buffer.is_present(&scope))
    }

    /// Returns a variant of the problem for each optional buffer, in which that buffer's presence is reversed. Each
    /// comes with a description for messages.
    pub fn with_optional_buffers_flipped(&self) -> impl Iterator<Item = (Self, String)> {
        // A key that leaves a buffer out may have no file to fill it from.
        let can_flip = |buffer: &&schema::BufferSpec| {
            buffer.optional && (!buffer.is_from_a_file() || buffer.is_present(&self.scope()))
        };
        self.signature.buffers().filter(can_flip).map(|buffer| {
            let (mut variant, was_present) = (self.clone(), buffer.is_present(&self.scope()));
            variant.given.set(buffer.presence(), Value::Bool(!was_present));
            (variant, format!("with `{}` {}", buffer.name, if was_present { "left out" } else { "passed" }))
        })
    }

    /// Returns the variants of the problem in which its splits are divided in other ways, each with that way.
    pub fn with_other_spreads(&self) -> impl Iterator<Item = (Self, Spread)> {
        let others = Spread::OTHERS.into_iter().filter(|_| self.signature.has_a_split());
        others.map(|spread| (Self { spread: Some(spread), ..self.clone() }, spread))
    }

    /// Returns how many groups a split has for each that is not empty, or 1 if the op has no split.
    pub fn groups_for_each_in_use(&self) -> usize {
        let scope = self.scope();
        let counts = self.signature.args.iter().find_map(|arg| match arg {
            ArgSpec::Split(split) => self.counts(&split.name, split.parts, &split.total, &scope).ok(),
            ArgSpec::Buffer(schema::BufferSpec {
                name, len, fill: schema::FillSpec::Split(total), ..
            }) => self.counts(name, len.size(&scope).ok()? as usize, total, &scope).ok(),
            _ => None,
        });
        counts.map_or(1, |all| all.len().div_ceil(all.iter().filter(|&&count| count > 0).count().max(1)))
    }

    /// Returns variants of the problem with other values of a scalar that the caller passes, each with that value.
    /// There are none unless the scalar is a float.
    pub fn with_other_values(&self, scalar: &schema::ScalarSpec) -> Vec<(Self, f64)> {
        let (call, name) = (self.scope(), &scalar.name);
        let variant = |value| {
            let mut variant = self.clone();
            variant.given.set(name.clone(), Number::Float(value).into());
            let is_new = variant.scope().lookup(name) != call.lookup(name);
            (is_new && variant.operands().is_ok()).then_some((variant, value))
        };
        let is_float = scalar.of.resolve(&call).is_ok_and(Type::is_float);
        OTHER_SCALARS.into_iter().filter(|_| is_float).filter_map(variant).collect()
    }

    /// Evaluates the op's arguments. A buffer that a file fills is empty until it is loaded.
    pub fn operands(&self) -> Result<Vec<Operand>, InvalidOperand> {
        let scope = self.scope();
        let operand = |arg: &ArgSpec| match arg {
            ArgSpec::Buffer(buffer) if !buffer.is_present(&scope) => Ok(Operand::Absent),
            ArgSpec::Buffer(buffer) => self.buffer(buffer, &scope).map(Operand::Buffer),
            ArgSpec::Split(split) => {
                Ok(Operand::Counts(self.counts(&split.name, split.parts, &split.total, &scope)?.into()))
            }
            ArgSpec::Scalar(scalar) if !self.signature.is_supplied(arg) => {
                let (name, of) = (&scalar.name, self.type_of(&scalar.name, &scalar.of, &scope)?);
                let value = match (self.given.get(name).and_then(Value::number), scalar.expr()) {
                    (Some(given), _) => given,
                    (None, Some(expr)) => self.number(expr, &scope)?,
                    (None, None) => Number::Int(0),
                };
                let invalid =
                    || self.invalid(name, format!("`{name}` is {value}, which does not fit {of:?}"));
                Ok(Operand::Scalar { of, bits: of.encode(value).ok_or_else(invalid)? })
            }
            _ => Ok(Operand::Supplied { name: arg.name().to_string() }),
        };
        // Scalars go first, since a sample that does not fit its type also breaks every length that depends on it.
        for scalar in self.signature.args.iter().filter(|arg| matches!(arg, ArgSpec::Scalar(_))) {
            operand(scalar)?;
        }
        self.signature.args.iter().map(operand).collect()
    }

    fn buffer(
        &self,
        buffer: &schema::BufferSpec,
        scope: &Scope,
    ) -> Result<measure::BufferOperand, InvalidOperand> {
        let schema::BufferSpec { name, len, access, .. } = buffer;
        let of = self.type_of(name, &buffer.of, scope)?;
        let no_length = |error| self.invalid(len.text(), format!("`{len}` is no length: {error}"));
        let len = len.size(scope).map_err(no_length)? as usize;
        let fill = match &buffer.fill {
            _ if buffer.is_from_a_file() => None,
            schema::FillSpec::Split(_) => None,
            schema::FillSpec::Constant(value) => Some(Fill::Constant(self.number(value, scope)?)),
            schema::FillSpec::Range(low, high) => {
                Some(Fill::Range(self.number(low, scope)?, self.number(high, scope)?))
            }
            _ => Some(Fill::Unbounded),
        };
        if let Some(fill) = fill.filter(|&fill| buffer.is_filled() && Distribution::new(fill, of).is_none()) {
            return Err(
                self.invalid(name, format!("the fill of `{name}` is empty or does not fit {of:?}: {fill:?}"))
            );
        }
        let given = match &buffer.fill {
            schema::FillSpec::Split(total) => self.counts(name, len, total, scope)?,
            _ => Vec::new(),
        };
        let given = Arc::new(given.into_iter().flat_map(u32::to_ne_bytes).collect());
        let written = buffer.written.as_ref().map(|written| written.resolve(len, scope)).transpose();
        Ok(measure::BufferOperand {
            name: name.to_string(),
            of,
            len,
            row_lens: measure::BufferOperand::likely_row_lens(len, self.sizes(scope).into_iter()),
            access: *access,
            contents: fill.map_or(Contents::Given(given), Contents::Generated),
            tolerance: buffer.effective_tolerance(of),
            written: written
                .map_err(|why| self.invalid(name, format!("`{name}` has no written region: {why}")))?,
            may_be_constant: buffer.constant.as_ref().is_some_and(|it| it.holds(scope)),
            cold: self.cold.contains(name),
        })
    }

    /// Divides a split's total.
    fn counts(
        &self,
        name: &Text,
        parts: usize,
        total: &Expr,
        scope: &Scope,
    ) -> Result<Vec<u32>, InvalidOperand> {
        let sum = total.size(scope).ok().and_then(|sum| i32::try_from(sum).ok());
        let sum = sum.ok_or_else(|| self.invalid(name, format!("`{total}` is no total of `{name}`")))?;
        if parts > MAX_COUNTS {
            return Err(
                self.invalid(name, format!("`{name}` has {parts} counts, and a split may have {MAX_COUNTS}"))
            );
        }
        Ok(self.spread.unwrap_or_default().counts(parts, sum.cast_unsigned()))
    }

    /// Returns the integer scalars of the call, followed by the sizes of its key.
    fn sizes(&self, scope: &Scope) -> Vec<usize> {
        let scalar =
            |arg: &ArgSpec| if let ArgSpec::Scalar(it) = arg { it.expr()?.eval(scope).ok() } else { None };
        let values = self.signature.args.iter().filter_map(scalar).chain(self.key.values().cloned());
        values
            .filter_map(|value| if let Value::Int(size) = value { size.try_into().ok() } else { None })
            .collect()
    }

    fn type_of(&self, name: &Text, of: &TypeSpec, scope: &Scope) -> Result<Type, InvalidOperand> {
        of.resolve(scope).map_err(|why| self.invalid(name, why))
    }

    fn number(&self, expr: &Expr, scope: &Scope) -> Result<Number, InvalidOperand> {
        let value = expr
            .eval(scope)
            .map_err(|error| self.invalid(expr.text(), format!("`{expr}` has no value: {error}")))?;
        value.number().ok_or_else(|| self.invalid(expr.text(), format!("`{expr}` is not a number")))
    }

    fn invalid(&self, at: &Text, message: String) -> InvalidOperand {
        InvalidOperand { at: at.clone(), message: format!("for {}, {message}", self.key) }
    }
}

pub fn buffers(operands: &mut [Operand]) -> impl Iterator<Item = &mut measure::BufferOperand> {
    operands
        .iter_mut()
        .filter_map(|operand| if let Operand::Buffer(buffer) = operand { Some(buffer) } else { None })
}

/// Returns the total size of the buffers among some operands.
pub fn total_bytes(operands: &mut [Operand]) -> usize {
    buffers(operands)
        .fold(0, |total, buffer| total.saturating_add(buffer.len.saturating_mul(buffer.of.size())))
}
