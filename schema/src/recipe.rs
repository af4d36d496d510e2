//! How a source's candidates are called, and when they may be.

use pretune::Geometry;
use pretune::signature::Access;
use serde::{Deserialize, Serialize};

use crate::diagnostic::suggest;
use crate::document::{Checked, mistake, require_distinct};
use crate::expr::{Bindings, Node};
use crate::signature::{check_names, is_default};
use crate::{Arg, Expr, Map, Params, Scope, Signature, Text, Value};

/// All that selecting and launching need to know of a source. It goes into the results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The source's name within its op.
    pub name: Text,
    /// The parameters that run without tuning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Params,
    /// The conditions on parameters and calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require: Vec<Expr>,
    /// How its code is called.
    #[serde(default, skip_serializing_if = "is_default")]
    pub invocation: Invocation,
}

/// How code is called. The default passes every argument to one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Invocation {
    /// The arguments that it takes, if not all of the op's that are not `constants`.
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<Vec<Text>>,
    /// `__constant__` variables, each with the buffer that is copied into it.
    #[serde(skip_serializing_if = "is_default")]
    pub constants: Map<Text>,
    /// Threads of a block along x, y and z.
    #[serde(skip_serializing_if = "is_default")]
    pub block: Vec<Expr>,
    /// Blocks along x, y and z.
    #[serde(skip_serializing_if = "is_default")]
    pub grid: Vec<Expr>,
    /// Bytes of dynamic shared memory.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: Option<Expr>,
}

fn size(expr: &Expr, names: &impl Bindings) -> Result<i64, String> {
    expr.size(names).map_err(|error| format!("`{expr}` has no size: {error}"))
}

impl Invocation {
    /// For each of the code's parameters, the place of an argument of the op.
    pub fn parameters(&self, signature: &Signature) -> Vec<usize> {
        let is_constant =
            |place: &usize| self.constants.values().any(|name| name == signature.args[*place].name());
        match &self.args {
            Some(names) => names.iter().filter_map(|name| signature.place_of(name)).collect(),
            None => (0..signature.args.len()).filter(|place| !is_constant(place)).collect(),
        }
    }

    /// For each of `constants`, the place of its buffer.
    pub fn constant_places(&self, signature: &Signature) -> Vec<usize> {
        self.constants.values().filter_map(|name| signature.place_of(name)).collect()
    }

    /// For each scratch argument of the op, its element size and, if this code takes it, its length.
    pub fn scratch<'a>(&self, signature: &'a Signature) -> Vec<(usize, Option<&'a Expr>)> {
        let taken = self.parameters(signature);
        let sized = signature.args.iter().enumerate().filter_map(|(place, arg)| match arg {
            Arg::Scratch(scratch) => {
                Some((scratch.of.size(), taken.contains(&place).then_some(&scratch.len)))
            }
            _ => None,
        });
        sized.collect()
    }

    /// The size in bytes of each scratch argument of the op.
    ///
    /// # Errors
    /// Says which length has no value.
    pub fn scratch_bytes(&self, signature: &Signature, names: &impl Bindings) -> Result<Vec<usize>, String> {
        let bytes = |(element, len): (usize, Option<&Expr>)| {
            Ok((len.map_or(Ok(0), |len| size(len, names))? as usize).saturating_mul(element))
        };
        self.scratch(signature).into_iter().map(bytes).collect()
    }

    /// The geometry of a launch.
    ///
    /// # Errors
    /// Says which size has no value, or which limit is passed.
    pub fn geometry(&self, names: &impl Bindings) -> Result<Geometry, String> {
        let sizes = |exprs: &[Expr]| {
            let along = |axis: usize| exprs.get(axis).map_or(Ok(1), |expr| size(expr, names));
            Ok::<_, String>([along(0)?, along(1)?, along(2)?])
        };
        let (grid, block) = (sizes(&self.grid)?, sizes(&self.block)?);
        let shared = self.shared.as_ref().map_or(Ok(0), |expr| size(expr, names))?;
        Geometry::new(grid, block, shared)
            .ok_or_else(|| format!("grid {grid:?} with block {block:?}, but {}", Geometry::LIMITS))
    }

    fn validate(&self, signature: &Signature) -> Checked {
        if let Some(extra) = self.block.get(3).or(self.grid.get(3)) {
            return mistake(extra.text(), "a block or a grid has at most three sizes", "give x, y and z");
        }
        let known = || signature.args.iter().map(|arg| arg.name().as_str());
        for name in self.args.iter().flatten().chain(self.constants.values()) {
            if signature.place_of(name).is_none() {
                return mistake(name, format!("the op has no argument `{name}`"), suggest(name, known()));
            }
        }
        require_distinct("argument", self.args.iter().flatten())?;
        let is_input = |name: &Text| {
            signature.buffers().any(|buffer| buffer.name == *name && buffer.access == Access::Read)
        };
        match self.constants.values().find(|name| !is_input(name)) {
            Some(name) => {
                mistake(name, format!("`{name}` cannot be a constant"), "name a buffer with `access: Read`")
            }
            None => Ok(()),
        }
    }
}

impl Recipe {
    /// Its conditions and launch sizes.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let Invocation { block, grid, shared, .. } = &self.invocation;
        self.require.iter().chain(block).chain(grid).chain(shared)
    }

    /// The conditions that are left for the call, once the parameters are known.
    pub fn guards(&self, params: &Params) -> impl Iterator<Item = Node> {
        let specialised = self.require.iter().map(|condition| condition.root().specialise(params));
        specialised.filter(|guard| !matches!(guard, Node::Value(value) if value.is_true()))
    }

    /// Whether a candidate may serve a call, by the same tests as [`pretune::Plan::admit`].
    pub fn admits(&self, signature: &Signature, params: &Params, call: &Scope) -> bool {
        let names = (params, call);
        self.require.iter().all(|condition| condition.holds(&names))
            && self.invocation.scratch_bytes(signature, &names).is_ok()
            && self.invocation.geometry(&names).is_ok()
    }

    pub(crate) fn validate(&self, signature: &Signature) -> Checked {
        self.invocation.validate(signature)?;
        let mut names = signature.names();
        if let Some((name, _)) = self.default.iter().find(|(name, _)| names.contains(&name.as_str())) {
            return mistake(
                name,
                format!("`{name}` is both a parameter and a value of the call"),
                "rename the parameter",
            );
        }
        names.extend(self.default.names());
        let Invocation { block, grid, shared, .. } = &self.invocation;
        let scratch = self.invocation.scratch(signature).into_iter().filter_map(|(_, len)| len);
        let sizes: Vec<&Expr> = block.iter().chain(grid).chain(shared).chain(scratch).collect();
        sizes.iter().try_for_each(|size| check_names(size, &names))?;

        let alignments: Vec<String> =
            signature.buffers().map(|buffer| format!("alignment({})", buffer.name)).collect();
        names.extend(alignments.iter().map(String::as_str));
        self.require.iter().try_for_each(|condition| check_names(condition, &names))?;
        self.require.iter().chain(sizes).try_for_each(|expr| self.require_words_to_vanish(expr))
    }

    /// A table computes with numbers only, so words must be gone once the parameters are known.
    fn require_words_to_vanish(&self, expr: &Expr) -> Checked {
        let mut word_is_left = false;
        let rest = expr.root().specialise(&self.default);
        rest.walk(&mut |node| word_is_left |= matches!(node, Node::Value(Value::Word(_))));
        if word_is_left {
            return mistake(
                expr.text(),
                format!("`{expr}` computes with a word"),
                "only compare a word with a parameter, as in `T == 'half'`",
            );
        }
        Ok(())
    }
}
