//! The buffers that a matrix product's caller passes, with their lengths and what they hold while tuning.

use pretune::Type;
use pretune::library::{Activation, Counts, Matmul, Scales};
use pretune::signature::Access;

use super::MatmulSyntax;
use crate::library::LibraryOp;
use crate::ops::outline::{balancing_fill, buffer, relative_tolerance, tolerance};
use crate::ops::terms::Terms;
use crate::{ArgSpec, BufferSpec, FillSpec, Split, WrittenSpec};

impl MatmulSyntax<'_> {
    /// Returns the arguments that the caller passes, with the output first.
    pub(super) fn passed(&self, matmul: Matmul, library: &LibraryOp, terms: &Terms) -> Vec<ArgSpec> {
        let is_spaced = |x: &str| terms.is_given(&format!("ld{x}")) || terms.is_given(&format!("stride_{x}"));
        let matrix = |name, x: &str, of, access| {
            let len = match (is_spaced(x), terms.constant_value(&format!("stride_{x} == 0"))) {
                (true, _) => format!(
                    "(batch - 1) * stride_{x} + ({x}_outer - 1) * ld{x} + {x}_inner if min(batch, {x}_outer, {x}_inner) else 0"
                ),
                (false, Some(true)) => format!("{x}_outer * {x}_inner"),
                (false, _) => format!("batch * {x}_outer * {x}_inner"),
            };
            buffer(name, of, terms.expr(&len), access)
        };
        // The library's GELU has an approximate `tanh`, whose error does not shrink with the output.
        let absolute = (matmul.activation == Activation::Gelu).then_some(2e-3);
        let tolerance =
            tolerance(&self.tolerance, relative_tolerance(library, matmul.a, matmul.out), absolute);
        let fill = if matmul.is_scaled() { FillSpec::Random } else { balancing_fill(terms, "k") };
        // A sum may round to the value that was there, so the reference's changes do not show which elements an
        // accumulating op writes. The gaps between its rows are compared like any other element.
        let written = (is_spaced("c") && !matmul.accumulate).then_some(WrittenSpec::AsReference);
        let access = if matmul.accumulate { Access::ReadWrite } else { Access::Write };
        let mut buffers = vec![
            BufferSpec { tolerance, written, ..matrix("out", "c", matmul.out, access) },
            matrix("a", "a", matmul.a, Access::Read),
            BufferSpec { weights: true, fill, ..matrix("b", "b", matmul.b, Access::Read) },
        ];
        let bias = terms.expr(if matmul.grouped { "batch * c_inner" } else { "c_inner" });
        buffers.extend(matmul.bias.then(|| buffer("bias", matmul.bias_type(), bias, Access::Read)));
        buffers.extend(scales(matmul, terms));

        let total = || terms.expr("m");
        let rows = self.groups.map(|parts| match matmul.counts {
            Counts::Host => ArgSpec::Split(Split { name: "rows".into(), parts, total: total() }),
            Counts::Device => {
                let counts = buffer("rows", Type::U32, terms.expr("batch"), Access::Read);
                ArgSpec::Buffer(BufferSpec { fill: FillSpec::Split(total()), ..counts })
            }
        });
        buffers.into_iter().map(ArgSpec::Buffer).chain(rows).collect()
    }
}

/// Returns the buffers of those scales that the op has.
///
/// Their values make an output about 1. Where there are many they span a factor of 32, so that a plan which takes the wrong one fails.
fn scales(matmul: Matmul, terms: &Terms) -> impl Iterator<Item = BufferSpec> {
    let (a_len, b_len) = match matmul.scales {
        Scales::Rows => ("m", "batch * n"),
        Scales::Blocks => ("m * ceil_div(k, 128)", "batch * ceil_div(n, 128) * ceil_div(k, 128)"),
        Scales::PaddedBlocks => ("m * ceil_div(k, 128)", "batch * ceil_div(n, 128) * 4 * ceil_div(k, 512)"),
        _ => ("1", "1"),
    };
    let are_many = matmul.scales != Scales::Tensor;
    let (a_range, b_range) =
        if are_many { (["0.03125", "1"], ["0.25", "8"]) } else { (["0.25", "0.5"], ["6", "9"]) };
    let scale = |name, len, [low, high]: [String; 2]| BufferSpec {
        fill: FillSpec::Range(terms.expr(&low), terms.expr(&high)),
        ..buffer(name, Type::F32, terms.expr(len), Access::Read)
    };
    let of_a = scale("a_scale", a_len, a_range.map(String::from));
    let of_b = scale("b_scale", b_len, b_range.map(|bound| format!("{bound} / sqrt(max(k, 1))")));
    [(matmul.has_a_scale(), of_a), (matmul.is_scaled(), BufferSpec { weights: are_many, ..of_b })]
        .into_iter()
        .filter_map(|(is_present, buffer)| is_present.then_some(buffer))
}
