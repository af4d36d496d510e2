//! Declares the bundled chain for a product whose output rows are not a whole number of 16-byte vectors.
//!
//! cuBLASLt has only slow kernels for such a product. So the chain has it compute just the aligned columns, into a
//! temporary with aligned rows. `unaligned.cu` has the kernels that compute the last few columns and copy to the
//! output.

use pretune::library::{Matmul, Order};
use pretune_route::Placement;

use super::bundled;
use crate::library::LibraryOp;
use crate::ops::terms::Terms;
use crate::syntax::Kernel;
use crate::syntax::chain::{Call, Chain, End, Launch, Step, Writes};
use crate::{Expr, Map, ScalarSpec, Text, TypeSpec, Value};

/// The role of each operand when the op is seen as row-major, so that `out[row, column]` is the dot product of a row of
/// activations and a row of weights.
struct OperandRoles {
    activations: &'static str,
    weights: &'static str,
    /// The name of the size that counts the output's columns.
    columns: &'static str,
}

struct ChainWriter<'a> {
    matmul: Matmul,
    terms: &'a Terms,
    roles: OperandRoles,
}

/// Returns the chain if it suits an op. `workspace_bytes` limits its temporary.
pub fn chain(matmul: Matmul, library: &LibraryOp, workspace_bytes: usize, terms: &Terms) -> Option<Chain> {
    let (roles, along_k) = match matmul.order {
        Order::RowMajor => (OperandRoles { activations: "a", weights: "b", columns: "n" }, "b_t and not a_t"),
        Order::ColumnMajor => {
            (OperandRoles { activations: "b", weights: "a", columns: "m" }, "a_t and not b_t")
        }
    };
    let (vector, conditions) =
        (16 / matmul.a.size(), [along_k, "batch == 1", "min(alignment(a), alignment(b)) >= 16"]);
    let spacings = ["lda", "ldb"].into_iter().filter(|name| terms.is_given(name)).chain(["k"]);
    let odd = if terms.is_given("ldc") {
        format!("c_inner % {vector} or ldc % {vector}")
    } else {
        format!("c_inner % {vector} != 0")
    };
    let sizes =
        spacings.map(|name| format!("{name} % {vector} == 0")).chain([odd, format!("c_inner > {vector}")]);
    let conditions = Vec::from_iter(conditions.map(String::from).into_iter().chain(sizes));
    if matmul.is_scaled()
        || matmul.grouped
        || matmul.accumulate
        || library.batch_invariant
        || conditions.iter().any(|it| terms.constant_value(it) == Some(false))
    {
        return None;
    }

    let writer = ChainWriter { matmul, terms, roles };
    let activations = writer.roles.activations;
    let mut chain =
        Chain::new("unaligned", writer.end(activations, activations), writer.steps(), writer.end("out", "c"));
    // The output's rows are unaligned, so it must not hold the columns that the library computes.
    chain.output.holds = Some(Vec::new());
    chain.require = terms.conditions(conditions);
    chain.workspace_bytes = Some(Value::Int(workspace_bytes as i64).into());
    (chain.pad_to_bytes, chain.is_built_in) = (Some(128), true);
    Some(chain)
}

impl ChainWriter<'_> {
    /// Parses an expression in which `TAIL` is the number of columns after the last whole vector.
    fn expr(&self, text: &str) -> Expr {
        self.terms.expr(&text.replace("TAIL", &format!("(c_inner % {})", 16 / self.matmul.a.size())))
    }

    fn end(&self, buffer: &str, matrix: &str) -> End {
        let leading = format!("ld{matrix}");
        End {
            rows: Some(self.expr(&format!("{matrix}_outer"))),
            len: Some(self.expr(&format!("{matrix}_inner"))),
            pitch: self.terms.is_given(&leading).then(|| self.expr(&leading)),
            ..End::new(buffer)
        }
    }

    fn steps(&self) -> [Step; 3] {
        let (of, rows, len) =
            (Some(TypeSpec::Fixed(self.matmul.out)), Some(self.expr("c_outer")), Some(self.expr("c_inner")));
        let aligned = Step::new("aligned", [Launch::Matmul(self.aligned())], Placement::OutOfPlace);
        let [tail, copy, both] = [
            ("tail", Placement::InPlace),
            ("copy", Placement::OutOfPlace),
            ("tail_and_copy", Placement::OutOfPlace),
        ]
        .map(|(name, placement)| Step::new(name, [Launch::Cuda(self.kernel(name))], placement));
        [
            Step { writes: Writes { of, rows, len }, ..aligned },
            Step { fused: Some(both.into()), ..tail },
            copy,
        ]
    }

    /// Returns the call of cuBLASLt that computes the aligned columns.
    fn aligned(&self) -> Call {
        let OperandRoles { activations, weights, columns } = self.roles;
        let mut sizes =
            Map::from_iter(["m", "n", "k", "a_t", "b_t", "lda", "ldb"].map(|name| (name, self.expr(name))));
        sizes.set(columns, self.expr("c_inner - TAIL"));
        sizes.set(format!("ld{activations}"), self.expr("from_pitch"));
        sizes.set("ldc", self.expr("to_pitch"));
        let buffers = [("out", "to"), (activations, "from"), (weights, weights)]
            .into_iter()
            .chain(self.matmul.bias.then_some(("bias", "bias")));
        let Matmul { a, out, order, bias, activation, .. } = self.matmul;
        let call = Call::new(a, sizes, buffers.map(|(own, whole)| (own, self.expr(whole))).collect());
        Call { out: Some(TypeSpec::Fixed(out)), order, bias, activation, ..call }
    }

    /// Declares one kernel of `unaligned.cu`. Each row of its grid has a block for each column of the tail, followed by
    /// the blocks that copy.
    fn kernel(&self, entry: &str) -> Kernel {
        let (has_tail, copies) = (entry.contains("tail"), entry.contains("copy"));
        let OperandRoles { activations, weights, .. } = self.roles;
        let scalar =
            |name: &str, value: &str| ScalarSpec::derived(name, pretune::Type::I32, self.expr(value));
        let sizes = [
            scalar("columns", "c_inner"),
            scalar("activations_pitch", &format!("ld{activations}")),
            scalar("weights_pitch", &format!("ld{weights}")),
        ];
        let of_the_tail = [activations, weights, "bias", "k", "activations_pitch", "weights_pitch"];
        let args = ["to", "to_pitch", "columns"]
            .into_iter()
            .chain(["from", "from_pitch"].into_iter().filter(|_| copies));
        let args = args
            .chain(of_the_tail.into_iter().filter(|&name| has_tail && (name != "bias" || self.matmul.bias)));
        let copiers = format!("ceil_div(c_inner, {} * THREADS * VECTORS)", 16 / self.matmul.out.size());
        let blocks = match (has_tail, copies) {
            (true, true) => format!("TAIL + {copiers}"),
            (true, false) => "max(TAIL, 1)".into(),
            _ => copiers,
        };
        let params = [("THREADS", 256, &[128, 256, 512][..]), ("VECTORS", 2, &[1, 2, 4])];
        let params = &params[..1 + usize::from(copies)];
        Kernel {
            built_in: Some(concat!(include_str!("elements.cuh"), include_str!("unaligned.cu"))),
            args: Some(args.map(Text::from).collect()),
            scalars: sizes.into(),
            block: vec![self.expr("THREADS")],
            grid: vec![self.expr(&blocks), self.expr("c_outer")],
            ..bundled::kernel("unaligned.cu", entry, params, self.matmul, None)
        }
    }
}
