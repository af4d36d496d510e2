//! `Matmul(…)`, a matrix product through cuBLASLt, cuBLAS and the bundled kernels.

mod any_rows;
mod arguments;
mod bundled;
mod few_rows;
mod sources;
mod unaligned;
mod widened;

use pretune::Type;
use pretune::library::{self as runtime, Activation, Counts, MatmulSizes, Operation, Order, Scales};
use ron::value::RawValue;
use serde::Deserialize;

use self::sources::{MatmulSource, Sources};
use super::errata::{ErrataDialect, ErratumSyntax, add_errata};
use super::outline::{Outline, require_own_arguments, require_type, scalars};
use super::step::{StepCall, under_policy};
use super::terms::Terms;
use crate::common::document::{Checked, Document, mistake};
use crate::library::LibraryOp;
use crate::signature::require_known;
use crate::syntax::chain::Call;
use crate::syntax::policy::PolicySyntax;
use crate::syntax::{Cold, OpSyntax, Shapes};
use crate::{ArgSpec, Diagnostic, Expr, Map, Split, Text, ToleranceSpec, TypeSpec, Value};

const WIDE: [Type; 3] = [Type::Bf16, Type::F16, Type::F32];
const FP8: [Type; 2] = [Type::F8E4m3, Type::F8E5m2];
/// The sizes that are booleans, and say whether `a` and `b` are transposed.
const SWITCHES: [&str; 2] = ["a_t", "b_t"];
/// The names of the settings of a cuBLASLt algorithm.
const ATTRIBUTES: [&str; 8] =
    ["tile", "stages", "cluster", "option", "split_k", "reduction", "swizzle", "inner"];
/// The default limit on the workspace, which is what cuBLAS's documentation recommends for Hopper.
const USUAL_WORKSPACE_MIB: usize = 32;

#[derive(Deserialize)]
#[serde(rename = "Matmul", deny_unknown_fields)]
struct MatmulSyntax<'a> {
    name: Text,
    of: TypeSpec,
    b_of: Option<TypeSpec>,
    out: Option<TypeSpec>,
    #[serde(borrow)]
    shapes: Shapes<'a>,
    #[serde(default)]
    ranges: Map<Vec<Value>>,
    #[serde(default = "usual_key")]
    key: Vec<Text>,
    #[serde(default)]
    fixed: Map<Expr>,
    #[serde(default)]
    order: Order,
    #[serde(default)]
    bias: bool,
    #[serde(default)]
    activation: Activation,
    #[serde(default)]
    accumulate: bool,
    scales: Option<Scales>,
    groups: Option<usize>,
    counts: Option<Counts>,
    #[serde(default)]
    sources: Vec<MatmulSource>,
    #[serde(default)]
    args: Vec<ArgSpec>,
    #[serde(default)]
    policy: PolicySyntax,
    #[serde(default)]
    errata: Vec<ErratumSyntax>,
    #[serde(default)]
    tolerance: ToleranceSpec,
    #[serde(default)]
    cold: Cold,
    #[serde(default)]
    archs: Vec<Text>,
    /// The sizes of a chain's step, which has no key.
    #[serde(skip)]
    sizes: Map<Expr>,
    #[serde(skip)]
    places: Places<'a>,
}

/// The text of the fields whose values do not remember where they stand in the file, so that errors can point at them.
#[derive(Default, Deserialize)]
#[serde(rename = "Matmul", default)]
struct Places<'a> {
    #[serde(borrow)]
    of: Option<&'a RawValue>,
    b_of: Option<&'a RawValue>,
    out: Option<&'a RawValue>,
    scales: Option<&'a RawValue>,
    groups: Option<&'a RawValue>,
    counts: Option<&'a RawValue>,
}

fn usual_key() -> Vec<Text> {
    ["m", "n", "k"].map(Text::from).into()
}

/// Parses a spec whose op is a `Matmul`, and expands that into an ordinary op.
pub fn expand(document: &Document) -> Result<OpSyntax<'_>, Diagnostic> {
    let (mut op, locate) = (document.parse::<MatmulSyntax<'_>>()?, |mistake| document.locate(mistake));
    op.places = document.parse().unwrap_or_default();
    let matmul = op.operation().map_err(locate)?;
    let library =
        op.policy.apply_to(Operation::Matmul(matmul), USUAL_WORKSPACE_MIB, &op.name).map_err(locate)?;
    let read_file = |file: &Text| {
        mistake(file, "cuDNN's errata name no kernel of cuBLASLt", "write `Rule(algo: …)`").map_err(locate)
    };
    let dialect = ErrataDialect {
        engine: "algo",
        sizes: MatmulSizes::NAMES,
        require_knob: |name| require_known(name, ATTRIBUTES, "cuBLASLt has no attribute"),
        read_file: &read_file,
    };
    let library = add_errata(library, &op.errata, &dialect, document)?;
    op.outline(matmul, library).map(Outline::into_op).map_err(locate)
}

/// Expands a `Matmul` that is a launch of a chain's step.
pub fn expand_step(call: &Call, step: &Text, within: Option<&LibraryOp>) -> Checked<StepCall> {
    if (call.pass, call.layout) != Default::default() {
        return mistake(step, "`pass` and `layout` are for `Conv`", "remove them");
    }
    let op = MatmulSyntax::for_step(call, step);
    let matmul = op.operation()?;
    if !matmul.suits_the_library() {
        return mistake(
            step,
            "cuBLASLt has no FP8 for `b` alone",
            "widen the weights in a step before this one",
        );
    }
    op.outline(matmul, under_policy(call, Operation::Matmul(matmul), USUAL_WORKSPACE_MIB, step, within)?)
        .map(StepCall::from)
}

impl<'a> MatmulSyntax<'a> {
    /// Makes the op that is equivalent to a call in a chain's step.
    fn for_step(call: &Call, step: &Text) -> Self {
        let Call { of, b_of, out, order, bias, activation, sizes, .. } = call.clone();
        let (key, fixed, groups, args, policy, errata, tolerance, cold, archs) = Default::default();
        let (name, shapes, sources) = (step.clone(), Shapes::List(Vec::new()), vec![MatmulSource::Heuristic]);
        Self {
            name,
            of,
            b_of,
            out,
            shapes,
            ranges: Map::default(),
            key,
            fixed,
            order,
            bias,
            activation,
            accumulate: false,
            scales: None,
            groups,
            counts: None,
            sources,
            args,
            policy,
            errata,
            tolerance,
            cold,
            archs,
            sizes,
            places: Places::default(),
        }
    }

    /// Returns where an error about a field should point.
    fn at(&self, field: Option<&RawValue>) -> Text {
        field.map_or_else(|| self.name.clone(), |value| Text::borrowed(value.trim().get_ron()))
    }

    fn operation(&self) -> Checked<runtime::Matmul> {
        let a = require_type(&self.at(self.places.of), "of", &self.of, &[&WIDE[..], &FP8].concat())?;
        // cuBLASLt cannot multiply two E5M2 matrices. If `a` is wider than FP8, the output is of its type or F32.
        let (partners, outputs) = match a {
            Type::F8E4m3 => (FP8.to_vec(), WIDE.to_vec()),
            Type::F8E5m2 => (vec![Type::F8E4m3], WIDE.to_vec()),
            Type::F32 => (vec![a], vec![a]),
            _ => ([&[a], &FP8[..]].concat(), vec![a, Type::F32]),
        };
        let chosen = |field, place, given: &Option<TypeSpec>, offered: &[Type]| {
            given.as_ref().map_or(Ok(offered[0]), |of| require_type(&self.at(place), field, of, offered))
        };
        let b = chosen("b_of", self.places.b_of, &self.b_of, &partners)?;
        let out = chosen("out", self.places.out, &self.out, &outputs)?;
        if self.scales.is_some() && !FP8.contains(&b) {
            let help = "write `of: F8E4m3`, or `b_of: F8E4m3` if only the weights are FP8";
            return mistake(&self.at(self.places.scales), "only a product in FP8 has `scales`", help);
        }
        if self.counts.is_some() && self.groups.is_none() {
            return mistake(
                &self.at(self.places.counts),
                "only a grouped product has `counts`",
                "give the number of `groups`",
            );
        }
        Ok(runtime::Matmul {
            a,
            b,
            out,
            order: self.order,
            bias: self.bias,
            activation: self.activation,
            grouped: self.groups.is_some(),
            accumulate: self.accumulate,
            scales: self.scales.unwrap_or_default(),
            counts: self.counts.unwrap_or_default(),
        })
    }

    /// Defines every size of the product. In addition, each matrix `x` is `x_outer` runs of `x_inner` contiguous
    /// elements.
    fn terms(&self, kinds: &Map<Vec<Value>>) -> Checked<Terms> {
        let mut terms = Terms::new(&self.key, kinds, &self.fixed, MatmulSizes::NAMES)?
            .given(&self.sizes, MatmulSizes::NAMES)?;
        terms.require(&self.name, &["m", "n", "k"])?;
        let is_row_major = self.order == Order::RowMajor;
        terms.define_default("a_t", "False");
        terms.define_default("b_t", if is_row_major { "True" } else { "False" });
        terms.define_default("batch", &self.groups.unwrap_or(1).to_string());
        for (matrix, rows, columns, is_transposed) in
            [("a", "m", "k", "a_t"), ("b", "k", "n", "b_t"), ("c", "m", "n", "False")]
        {
            let (outer, inner) = if is_row_major { (rows, columns) } else { (columns, rows) };
            terms.define_default(
                &format!("{matrix}_outer"),
                &format!("{inner} if {is_transposed} else {outer}"),
            );
            terms.define_default(
                &format!("{matrix}_inner"),
                &format!("{outer} if {is_transposed} else {inner}"),
            );
            terms.define_default(&format!("ld{matrix}"), &format!("{matrix}_inner"));
            let is_many = terms.is_given("batch") || (self.groups.is_some() && matrix == "b");
            terms.define_default(
                &format!("stride_{matrix}"),
                &if is_many { format!("{matrix}_outer * ld{matrix}") } else { "0".into() },
            );
        }
        Ok(terms)
    }

    /// Validates `groups` and `batch_invariant`. Both work on the rows of `a`, so each row must be contiguous.
    fn require_plain_rows(&self, terms: &Terms) -> Checked {
        let refuse = |message: &str, help: &str| mistake(&self.at(self.places.groups), message, help);
        if self.groups.is_some_and(|groups| !(1..=Split::MAX_PARTS).contains(&groups)) {
            return refuse(
                "there are too few or too many `groups`",
                &format!("give 1 to {}", Split::MAX_PARTS),
            );
        }
        if self.groups.is_some() && ["batch", "stride_a", "stride_c"].iter().any(|name| terms.is_given(name))
        {
            return refuse(
                "a grouped product has no `batch`, `stride_a` or `stride_c`",
                "remove those, or `groups`",
            );
        }
        if (self.groups.is_some() || self.policy.batch_invariant)
            && (self.order != Order::RowMajor || terms.constant_value("a_t") != Some(false))
        {
            return refuse(
                "`groups` and `batch_invariant` need each row of `a` to be contiguous",
                "remove `a_t` and `order`",
            );
        }
        Ok(())
    }

    /// Validates an op that rests on the bundled kernels for some of its calls or for all.
    fn require_linear_layer(&self, matmul: runtime::Matmul, terms: &Terms) -> Checked {
        let feature = match () {
            () if matmul.scales != Scales::Tensor => format!("`scales: {:?}`", matmul.scales),
            () if matmul.counts == Counts::Device => "`counts: Device`".into(),
            () if !matmul.suits_the_library() => "FP8 for `b` alone".into(),
            () => return Ok(()),
        };
        let refuse =
            |fault: &str, help: &str| mistake(&self.name, format!("a product with {feature} {fault}"), help);
        if self.order != Order::RowMajor || terms.constant_value("b_t and not a_t") != Some(true) {
            return refuse(
                "must be a linear layer, with `a` stored `m` by `k` and `b` stored `n` by `k`",
                "remove `order`, `a_t` and `b_t`",
            );
        }
        if matmul.scales != Scales::Tensor && terms.is_given("batch") {
            return refuse("has no `batch`", "remove that, or use `groups`");
        }
        if self.policy.batch_invariant {
            return refuse("cannot be `batch_invariant`", "remove that from the policy");
        }
        Ok(())
    }

    fn outline(self, matmul: runtime::Matmul, library: LibraryOp) -> Checked<Outline<'a>> {
        let words = Vec::from(["false", "true"].map(|word| Value::Word(word.into())));
        let switches = self.key.iter().filter(|it| SWITCHES.contains(&it.as_str()));
        let kinds: Map<_> = switches.map(|it| (it.clone(), words.clone())).collect();
        let terms = self.terms(&kinds)?;
        self.require_plain_rows(&terms)?;
        self.require_linear_layer(matmul, &terms)?;
        require_own_arguments(&self.args)?;

        let Sources { libraries, kernels, chains } = self.choose_sources(matmul, &library, &terms)?;
        let (matrices, is_fixed) = (["a", "b", "c"], |name: &str| self.fixed.get(name).is_some());
        let leading =
            matrices.map(|x| terms.is_given(&format!("ld{x}")).then(|| format!("ld{x} >= {x}_inner")));
        let switches = SWITCHES.map(|it| is_fixed(it).then(|| format!("0 <= {it} <= 1")));
        let strides = matrices.map(|x| is_fixed(&format!("stride_{x}")).then(|| format!("stride_{x} >= 0")));
        Ok(Outline {
            passed: self.passed(matmul, &library, &terms),
            sizes: scalars(&terms, MatmulSizes::NAMES),
            conditions: terms.conditions(leading.into_iter().chain(switches).chain(strides).flatten()),
            library_conditions: sources::library_conditions(matmul, &terms),
            libraries,
            name: self.name,
            key: self.key,
            shapes: self.shapes,
            ranges: self.ranges,
            cold: self.cold,
            archs: self.archs,
            extra: self.args,
            kinds,
            library,
            kernels,
            chains,
        })
    }
}
