//! One key of an op, worked out: the lengths, fills and scalars that a bench needs.

use std::path::{Path, PathBuf};

use pretune::Device;
use pretune::arith::Number;
use pretune::measure::{self, Contents, Distribution, Method, Operand};
use pretune::signature::{Access, Fill};
use pretune_schema::results::Format;
use pretune_schema::{
    self as schema, Arg, Diagnostic, Expr, Key, Map, Params, Recipe, Scope, Signature, Text, digest, with,
};
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};
use crate::npy;
use crate::source::Built;

/// All that decides a key's data and how it is timed, the reference apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub signature: Signature,
    pub key: Key,
    #[serde(with = "with::DeviceDef")]
    pub device: Device,
    pub cold: Vec<Text>,
    #[serde(with = "with::MethodDef")]
    pub method: Method,
}

/// An expression that has no fit value for a key.
pub struct Unfit {
    pub at: Text,
    pub message: String,
}

/// A compiled candidate, bound to a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub built: Built,
    pub parameters: Vec<usize>,
    pub constant_places: Vec<usize>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub scratch_bytes: Vec<usize>,
}

impl Program {
    pub fn runs_on_host(&self) -> bool {
        self.built.format == Format::Rust
    }
}

impl Problem {
    pub fn scope(&self) -> Scope {
        self.signature.scope(&self.key, &self.device)
    }

    /// Binds a build to this key, or says which size of its launch is not legal.
    pub fn program(&self, recipe: &Recipe, params: &Params, built: &Built) -> Result<Program, String> {
        let (invocation, names) = (&recipe.invocation, (params, &self.scope()));
        let pretune::Geometry { grid, block, shared_bytes } = invocation.geometry(&names)?;
        Ok(Program {
            built: built.clone(),
            parameters: invocation.parameters(&self.signature),
            constant_places: invocation.constant_places(&self.signature),
            grid,
            block,
            shared_bytes,
            scratch_bytes: invocation.scratch_bytes(&self.signature, &names)?,
        })
    }

    /// The arguments. Those from files are empty until [`Problem::load_inputs`].
    pub fn operands(&self) -> Result<Vec<Operand>, Unfit> {
        let scope = self.scope();
        let operand = |arg: &Arg| match arg {
            Arg::Buffer(buffer) => self.buffer(buffer, &scope).map(Operand::Buffer),
            Arg::Scratch(scratch) => Ok(Operand::Scratch {
                name: scratch.name.to_string(),
                of: scratch.of,
                zeroed: scratch.zeroed,
            }),
            Arg::Scalar(scalar) => {
                let (name, of) = (&scalar.name, scalar.of);
                let value = scalar.expr().map_or(Ok(Number::Int(0)), |expr| self.number(expr, &scope))?;
                let bits = of.encode(value).ok_or_else(|| {
                    self.unfit(name, format!("`{name}` is {value}, which does not fit {of:?}"))
                })?;
                Ok(Operand::Scalar { of, bits })
            }
        };
        self.signature.args.iter().map(operand).collect()
    }

    fn buffer(&self, buffer: &schema::Buffer, scope: &Scope) -> Result<measure::Buffer, Unfit> {
        let schema::Buffer { name, of, len, access, .. } = buffer;
        let len = len
            .size(scope)
            .map_err(|error| self.unfit(len.text(), format!("`{len}` is no length: {error}")))?;
        let fill = match &buffer.fill {
            schema::Fill::Constant(value) => Some(Fill::Constant(self.number(value, scope)?)),
            schema::Fill::Range(low, high) => {
                Some(Fill::Range(self.number(low, scope)?, self.number(high, scope)?))
            }
            schema::Fill::Npy(_) => None,
            _ => Some(Fill::Random),
        };
        if let Some(fill) =
            fill.filter(|&fill| *access != Access::Write && Distribution::new(fill, *of).is_none())
        {
            return Err(
                self.unfit(name, format!("the fill of `{name}` is empty or does not fit {of:?}: {fill:?}"))
            );
        }
        Ok(measure::Buffer {
            name: name.to_string(),
            of: *of,
            len: len as usize,
            access: *access,
            contents: fill.map_or(Contents::Given(Vec::new()), Contents::Generated),
            tolerance: buffer.effective_tolerance(),
            cold: self.cold.contains(name),
        })
    }

    fn number(&self, expr: &Expr, scope: &Scope) -> Result<Number, Unfit> {
        let value = expr
            .eval(scope)
            .map_err(|error| self.unfit(expr.text(), format!("`{expr}` has no value: {error}")))?;
        value.number().ok_or_else(|| self.unfit(expr.text(), format!("`{expr}` is not a number")))
    }

    fn unfit(&self, at: &Text, message: String) -> Unfit {
        Unfit { at: at.clone(), message: format!("for {}, {message}", self.key) }
    }

    /// A path of the spec with each `{field}` filled in.
    fn data_path(&self, folder: &Path, pattern: &str) -> PathBuf {
        let fill_in = |path: String, (field, size): (&Text, &u64)| {
            path.replace(&format!("{{{field}}}"), &size.to_string())
        };
        folder.join(self.key.iter().fold(pattern.to_owned(), fill_in))
    }

    fn input_patterns(&self) -> impl Iterator<Item = Option<&Text>> {
        self.signature
            .buffers()
            .map(|buffer| if let schema::Fill::Npy(pattern) = &buffer.fill { Some(pattern) } else { None })
    }

    /// Reads the inputs that come from files, whose paths are relative to `folder`.
    pub fn load_inputs(&self, folder: &Path, operands: &mut [Operand]) -> Result<(), Diagnostic> {
        for (buffer, pattern) in buffers(operands).zip(self.input_patterns()) {
            if let Some(pattern) = pattern {
                buffer.contents =
                    Contents::Given(npy::read(&self.data_path(folder, pattern), buffer.of, buffer.len)?);
            }
        }
        Ok(())
    }

    /// Reads the right outputs from files.
    pub fn load_outputs(
        &self,
        folder: &Path,
        files: &Map<Text>,
        operands: &mut [Operand],
    ) -> Result<Vec<Vec<u8>>, Diagnostic> {
        let outputs = buffers(operands).filter_map(|buffer| Some((files.get(&buffer.name)?, buffer)));
        outputs
            .map(|(pattern, buffer)| npy::read(&self.data_path(folder, pattern), buffer.of, buffer.len))
            .collect()
    }

    /// A digest of the content of every file that this key reads.
    pub fn data_digest(&self, folder: &Path, outputs: Option<&Map<Text>>) -> Result<String> {
        let patterns = self.input_patterns().flatten().chain(outputs.into_iter().flat_map(Map::values));
        let of_file = |pattern: &Text| {
            let path = self.data_path(folder, pattern);
            std::fs::read(&path).at(&path).map(|content| digest([content]))
        };
        patterns.map(of_file).collect::<Result<Vec<_>>>().map(digest)
    }
}

fn buffers(operands: &mut [Operand]) -> impl Iterator<Item = &mut measure::Buffer> {
    operands
        .iter_mut()
        .filter_map(|operand| if let Operand::Buffer(buffer) = operand { Some(buffer) } else { None })
}

/// The size of all buffers of a problem.
pub fn total_bytes(operands: &mut [Operand]) -> usize {
    buffers(operands)
        .fold(0, |total, buffer| total.saturating_add(buffer.len.saturating_mul(buffer.of.size())))
}

/// A digest of anything that has a JSON form.
pub fn digest_of(value: &impl Serialize) -> String {
    digest([serde_json::to_string(value).unwrap_or_default()])
}
