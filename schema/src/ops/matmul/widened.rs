//! Declares the bundled chain for many rows of 16-bit activations on FP8 weights.
//!
//! cuBLASLt has no kernel for those types, but beats the bundled ones once the arithmetic outweighs reading the weights. So
//! `widened.cu` writes the weights to a temporary in the activations' type, and the library multiplies that.

use pretune::library::Matmul;
use pretune_route::Placement;

use super::bundled;
use crate::library::LibraryOp;
use crate::ops::outline::relative_tolerance;
use crate::ops::terms::Terms;
use crate::syntax::Kernel;
use crate::syntax::chain::{Call, Chain, End, Launch, Step, Writes};
use crate::{Map, Text, ToleranceSpec, TypeSpec, Value};

/// Returns the chain if it suits an op. `workspace_bytes` limits its temporary.
///
/// The scaled weights are rounded to 16 bits, so an op with a wider output does not get it.
pub fn chain(matmul: Matmul, library: &LibraryOp, workspace_bytes: usize, terms: &Terms) -> Option<Chain> {
    let is_packed = !["batch", "lda", "ldb", "ldc"].iter().any(|name| terms.is_given(name));
    let is_weight_only = matmul.is_scaled() && !matmul.has_a_scale();
    let conditions = ["m > 64", "k % 16 == 0 and k > 0", "alignment(b) >= 16"];
    let may_hold = conditions.iter().all(|it| terms.constant_value(it) != Some(false));
    if !(is_weight_only && is_packed && may_hold && matmul.out == matmul.a)
        || matmul.grouped
        || matmul.accumulate
    {
        return None;
    }
    // Rounding the weights adds about as much error as rounding the output does.
    let relative = 2.0 * relative_tolerance(library, matmul.a, matmul.out);
    let (file, text) = bundled::code!("widened.cu");
    let widen = Kernel {
        tolerance: ToleranceSpec { relative: Some(relative), ..ToleranceSpec::default() },
        built_in: Some(text),
        args: Some(["to", "from", "b_scale", "n", "k"].map(Text::from).into()),
        block: vec![terms.expr("THREADS")],
        grid: vec![terms.expr("ceil_div(n * k // 16, THREADS)")],
        ..bundled::kernel(file, "widen", &[("THREADS", 256, &[128, 256])], matmul, None)
    };
    let sizes = Map::from_iter(["m", "n", "k"].map(|name| (name, terms.expr(name))));
    let buffers =
        [("out", "to"), ("a", "a"), ("b", "from")].into_iter().chain(matmul.bias.then_some(("bias", "bias")));
    let call = Call::new(matmul.a, sizes, buffers.map(|(own, whole)| (own, terms.expr(whole))).collect());
    let call = Call { bias: matmul.bias, activation: matmul.activation, ..call };
    let steps = [
        Step {
            writes: Writes { of: Some(TypeSpec::Fixed(matmul.a)), ..Writes::default() },
            ..Step::new("widen", [Launch::Cuda(widen)], Placement::OutOfPlace)
        },
        Step::new("product", [Launch::Matmul(call)], Placement::OutOfPlace),
    ];

    let mut chain =
        Chain::new("widened", End::new("b"), steps, End { holds: Some(Vec::new()), ..End::new("out") });
    chain.require = terms.conditions(conditions);
    (chain.workspace_bytes, chain.is_built_in) = (Some(Value::Int(workspace_bytes as i64).into()), true);
    Some(chain)
}
