//! `Conv(…)`, a convolution through cuDNN.

mod errata;

use pretune::Type;
use pretune::library::{
    self as runtime, Activation, ConvSizes, Generator, Layout, Operation, Pass, Provider,
};
use pretune::signature::Access;
use serde::Deserialize;

use super::errata::{ErrataDialect, ErratumSyntax, add_errata};
use super::outline::{
    Outline, balancing_fill, buffer, relative_tolerance, require_own_arguments, require_type, scalars,
    tolerance,
};
use super::step::{StepCall, under_policy};
use super::terms::Terms;
use crate::common::document::{Checked, Document, mistake};
use crate::common::language::{kernel_or, languages};
use crate::library::LibraryOp;
use crate::syntax::chain::{Call, Chain};
use crate::syntax::policy::PolicySyntax;
use crate::syntax::{Cold, Kernel, OpSyntax, Shapes};
use crate::{ArgSpec, BufferSpec, Diagnostic, Expr, Map, Text, ToleranceSpec, TypeSpec, Value};

/// The sizes that are computed from the others, so that a spec cannot give them.
const DERIVED: [&str; 3] = ["filter_c", "out_h", "out_w"];
/// The default limit on the workspace. It is large because cuDNN may copy a whole tensor into another layout.
const USUAL_WORKSPACE_MIB: usize = 256;

languages!(kernel_or! {
    /// An entry of `sources`.
    #[derive(Deserialize)]
    #[serde(rename = "Source")]
    pub enum ConvSource {
        #[serde(alias = "Heuristics", alias = "HeuristicA")]
        Heuristic,
        HeuristicB,
        Fallback,
        #[serde(alias = "Knobs")]
        Search,
        Chain(Chain),
    }
});

#[derive(Deserialize)]
#[serde(rename = "Conv", deny_unknown_fields)]
struct ConvSyntax<'a> {
    name: Text,
    of: TypeSpec,
    #[serde(borrow)]
    shapes: Shapes<'a>,
    #[serde(default)]
    ranges: Map<Vec<Value>>,
    #[serde(default = "usual_key")]
    key: Vec<Text>,
    #[serde(default)]
    fixed: Map<Expr>,
    #[serde(default)]
    pass: Pass,
    #[serde(default)]
    layout: Layout,
    #[serde(default)]
    bias: bool,
    #[serde(default)]
    activation: Activation,
    #[serde(default)]
    sources: Vec<ConvSource>,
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
}

fn usual_key() -> Vec<Text> {
    ["n", "c", "h", "w", "k", "filter_h", "filter_w", "pad_h", "pad_w", "stride_h", "stride_w"]
        .map(Text::from)
        .into()
}

/// Parses a spec whose op is a `Conv`, and expands that into an ordinary op.
pub fn expand(document: &Document) -> Result<OpSyntax<'_>, Diagnostic> {
    let (op, locate) = (document.parse::<ConvSyntax<'_>>()?, |mistake| document.locate(mistake));
    let conv = op.operation().map_err(locate)?;
    let library = op.policy.apply_to(Operation::Conv(conv), USUAL_WORKSPACE_MIB, &op.name).map_err(locate)?;
    let read_file = |file: &Text| errata::read_file(document, file, conv);
    let dialect = ErrataDialect {
        engine: "engine",
        sizes: ConvSizes::NAMES,
        require_knob: errata::require_knob,
        read_file: &read_file,
    };
    let library = add_errata(library, &op.errata, &dialect, document)?;
    op.outline(conv, library).map(Outline::into_op).map_err(locate)
}

/// Expands a `Conv` that is a launch of a chain's step.
pub fn expand_step(call: &Call, step: &Text, within: Option<&LibraryOp>) -> Checked<StepCall> {
    if call.b_of.is_some() || call.out.is_some() || call.order != Default::default() {
        return mistake(step, "`b_of`, `out` and `order` are for `Matmul`", "remove them");
    }
    let op = ConvSyntax::for_step(call, step);
    let conv = op.operation()?;
    op.outline(conv, under_policy(call, Operation::Conv(conv), USUAL_WORKSPACE_MIB, step, within)?)
        .map(StepCall::from)
}

impl<'a> ConvSyntax<'a> {
    /// Makes the op that is equivalent to a call in a chain's step.
    fn for_step(call: &Call, step: &Text) -> Self {
        let Call { of, pass, layout, bias, activation, sizes, .. } = call.clone();
        let (key, fixed, sources, args, policy, errata, tolerance, cold, archs) = Default::default();
        let (name, shapes) = (step.clone(), Shapes::List(Vec::new()));
        Self {
            name,
            of,
            shapes,
            ranges: Map::default(),
            key,
            fixed,
            pass,
            layout,
            bias,
            activation,
            sources,
            args,
            policy,
            errata,
            tolerance,
            cold,
            archs,
            sizes,
        }
    }

    fn operation(&self) -> Checked<runtime::Conv> {
        let of = require_type(&self.name, "of", &self.of, &[Type::Bf16, Type::F16, Type::F32])?;
        let relu = self.activation == Activation::Relu;
        let (message, help) = if self.activation == Activation::Gelu {
            ("a convolution has no GELU", "write `activation: Relu`, or leave it out")
        } else if self.pass != Pass::Forward && (self.bias || relu) {
            ("a gradient has no bias or activation", "remove them, or `pass`")
        } else if self.policy.batch_invariant {
            ("`batch_invariant` is for `Matmul`", "remove it; `deterministic` holds for both")
        } else {
            return Ok(runtime::Conv { of, pass: self.pass, layout: self.layout, bias: self.bias, relu });
        };
        mistake(&self.name, message, help)
    }

    /// Defines every size of the convolution. `span_h` and `span_w` are the extent of the dilated filter.
    fn terms(&self) -> Checked<Terms> {
        let offered = Vec::from_iter(ConvSizes::NAMES.iter().copied().filter(|name| !DERIVED.contains(name)));
        let mut terms =
            Terms::new(&self.key, &Map::default(), &self.fixed, &offered)?.given(&self.sizes, &offered)?;
        terms.require(&self.name, &["n", "c", "h", "w", "k", "filter_h", "filter_w"])?;
        terms.define_default("groups", "1");
        terms.define_default("filter_c", if terms.is_given("groups") { "c // groups" } else { "c" });
        for x in ["h", "w"] {
            for (name, usual) in [("pad", "0"), ("stride", "1"), ("dilation", "1")] {
                terms.define_default(&format!("{name}_{x}"), usual);
            }
            let span = if terms.is_given(&format!("dilation_{x}")) {
                format!("dilation_{x} * (filter_{x} - 1) + 1")
            } else {
                format!("filter_{x}")
            };
            terms.define_default(&format!("span_{x}"), &span);
            terms.define_default(
                &format!("out_{x}"),
                &format!("({x} + 2 * pad_{x} - span_{x}) // stride_{x} + 1"),
            );
        }
        Ok(terms)
    }

    /// Returns the buffers that the caller passes, with the output first.
    fn passed(&self, conv: runtime::Conv, library: &LibraryOp, terms: &Terms) -> Vec<ArgSpec> {
        let [x, filter, y] = ["n * c * h * w", "k * filter_c * filter_h * filter_w", "n * k * out_h * out_w"];
        let ([out, first, second], products) = match conv.pass {
            Pass::Forward => ([("y", y), ("x", x), ("filter", filter)], "filter_c * filter_h * filter_w"),
            Pass::DataGradient => {
                ([("dx", x), ("dy", y), ("filter", filter)], "k // groups * filter_h * filter_w")
            }
            Pass::FilterGradient => ([("dfilter", filter), ("x", x), ("dy", y)], "n * out_h * out_w"),
        };
        let tensor = |(name, len), access| buffer(name, conv.of, terms.expr(len), access);
        let tolerance = tolerance(&self.tolerance, relative_tolerance(library, conv.of, conv.of), None);
        let buffers = [
            BufferSpec { tolerance, ..tensor(out, Access::Write) },
            tensor(first, Access::Read),
            BufferSpec {
                weights: second.0 == "filter",
                fill: balancing_fill(terms, products),
                ..tensor(second, Access::Read)
            },
        ];
        let bias = conv.bias.then(|| tensor(("bias", "k"), Access::Read));
        buffers.into_iter().chain(bias).map(ArgSpec::Buffer).collect()
    }

    fn outline(self, conv: runtime::Conv, library: LibraryOp) -> Checked<Outline<'a>> {
        let terms = self.terms()?;
        require_own_arguments(&self.args)?;
        let (mut generators, mut kernels, mut chains) = (Vec::new(), Vec::new(), Vec::new());
        for source in &self.sources {
            match source {
                ConvSource::Heuristic => generators.push(Generator::Heuristic),
                ConvSource::HeuristicB => generators.push(Generator::HeuristicB),
                ConvSource::Fallback => generators.push(Generator::Fallback),
                ConvSource::Search => generators.push(Generator::Search),
                ConvSource::Chain(chain) => chains.push(chain.clone()),
                kernel => kernels.push(kernel.kernel()),
            }
        }
        if generators.is_empty() {
            generators =
                vec![Generator::Heuristic, Generator::HeuristicB, Generator::Fallback, Generator::Search];
        }
        let along = |x| {
            [
                format!("min(filter_{x}, stride_{x}, dilation_{x}) >= 1"),
                format!("{x} + 2 * pad_{x} >= span_{x}"),
            ]
        };
        let grouping =
            terms.is_given("groups").then(|| "groups >= 1 and c % groups == 0 and k % groups == 0".into());
        Ok(Outline {
            passed: self.passed(conv, &library, &terms),
            sizes: scalars(&terms, ConvSizes::NAMES),
            conditions: terms.conditions(["h", "w"].into_iter().flat_map(along).chain(grouping)),
            library_conditions: Vec::new(),
            libraries: vec![("cudnn", Provider::Cudnn, generators)],
            kernels,
            chains,
            name: self.name,
            key: self.key,
            kinds: Map::default(),
            shapes: self.shapes,
            ranges: self.ranges,
            cold: self.cold,
            archs: self.archs,
            extra: self.args,
            library,
        })
    }
}
