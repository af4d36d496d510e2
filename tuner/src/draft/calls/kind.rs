//! A kind of product, which is what one `Matmul` spec covers, and the text of that spec.

use std::fmt::Write;

use pretune::Type;
use pretune::library::{Activation, Matmul, MatmulSizes, Scales};

use super::product::{Arithmetic, extents};
use crate::draft::string_list;

/// All that a spec fixes. Shapes that are not packed are a kind of their own, so that plain layers keep the key
/// `m`, `n`, `k`.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub arithmetic: Arithmetic,
    a_t: bool,
    b_t: bool,
    pub is_batched: bool,
    /// Whether a leading dimension or a stride differs from that of packed matrices.
    pub is_strided: bool,
}

impl Kind {
    pub fn of(arithmetic: Arithmetic, sizes: MatmulSizes) -> Self {
        let is_batched = sizes.batch > 1;
        let spacings =
            [(sizes.lda, sizes.stride_a), (sizes.ldb, sizes.stride_b), (sizes.ldc, sizes.stride_c)];
        let is_strided = (spacings.into_iter().zip(extents(sizes)))
            .any(|((leading, stride), (runs, run))| leading != run || (is_batched && stride != runs * run));
        Self { arithmetic, a_t: sizes.a_t == 1, b_t: sizes.b_t == 1, is_batched, is_strided }
    }

    /// Whether the transposes are those of a linear layer, which a `Matmul` has unless it says otherwise.
    fn has_usual_transposes(self) -> bool {
        !self.a_t && self.b_t
    }

    /// Returns a name that says all that sets this kind apart from a plain linear layer.
    pub fn name(self) -> String {
        let Matmul { a, b, out, bias, activation, accumulate, scales, .. } = self.arithmetic.matmul;
        let [a_t, b_t] = [self.a_t, self.b_t].map(|is_transposed| if is_transposed { 't' } else { 'n' });
        let parts = [
            (true, format!("gemm_{a:?}")),
            (b != a, format!("{b:?}")),
            (out != a, format!("to_{out:?}")),
            (scales == Scales::Rows, "rows".into()),
            (scales.has_blocks(), "blocks".into()),
            (self.arithmetic.allows_tf32, "tf32".into()),
            (!self.has_usual_transposes(), format!("{a_t}{b_t}")),
            (bias, "bias".into()),
            (activation != Activation::None, format!("{activation:?}")),
            (accumulate, "accumulate".into()),
            (self.is_batched, "batched".into()),
            (self.is_strided, "strided".into()),
        ];
        let parts = parts.into_iter().filter_map(|(applies, part)| applies.then_some(part));
        Vec::from_iter(parts).join("_").to_lowercase()
    }

    /// Returns the fields of the key.
    pub fn key(self) -> Vec<&'static str> {
        let groups: [(bool, &[&str]); 4] = [
            (true, &["m", "n", "k"]),
            (self.is_batched, &["batch"]),
            (self.is_strided, &["lda", "ldb", "ldc"]),
            (self.is_strided && self.is_batched, &["stride_a", "stride_b", "stride_c"]),
        ];
        groups.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, fields)| fields).copied().collect()
    }

    /// Writes the spec of an op called `name`, whose shapes are in `<name>.csv`.
    pub fn spec(self, name: &str, allows_reduced_precision: bool, rows: Option<[i64; 2]>) -> String {
        let matmul @ Matmul { a, b, out, bias, activation, accumulate, scales, .. } = self.arithmetic.matmul;
        let allowed = [(self.arithmetic.allows_tf32, "Tf32"), (allows_reduced_precision, "ReducedPrecision")];
        let allowed =
            Vec::from_iter(allowed.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
        let allow =
            if allowed.is_empty() { String::new() } else { format!("allow: [{}], ", allowed.join(", ")) };
        let fixed = format!(r#"{{"a_t": {}, "b_t": {}}}"#, u8::from(self.a_t), u8::from(self.b_t));
        let fields = [
            (true, "name", format!("{name:?}")),
            (true, "of", format!("{a:?}")),
            (matmul.is_scaled() && b != Type::F8E4m3, "b_of", format!("{b:?}")),
            (out != a, "out", format!("{out:?}")),
            (scales != Scales::Tensor, "scales", format!("{scales:?}")),
            (bias, "bias", "true".into()),
            (activation != Activation::None, "activation", format!("{activation:?}")),
            (accumulate, "accumulate", "true".into()),
            (self.is_batched || self.is_strided, "key", string_list(self.key())),
            (!self.has_usual_transposes(), "fixed", fixed),
            (true, "shapes", format!("File(\"{name}.csv\")")),
            (rows.is_some(), "ranges", format!(r#"{{"m": {:?}}}"#, rows.unwrap_or_default())),
            (true, "policy", format!("({allow}block: [NotDeterministic], host_bound: true)")),
        ];

        let (left, right) =
            (if self.a_t { "a[k, m]ᵀ" } else { "a[m, k]" }, if self.b_t { "b[n, k]ᵀ" } else { "b[k, n]" });
        let assign = if accumulate { "+=" } else { "=" };
        let mut text = format!(
            "// Drafted from a program's calls of cuBLAS. The product is out[m, n] {assign} {left} · {right}, row-major.\n\
             // cuBLAS gives the same bits on every run, so the policy blocks algorithms that do not.\n\
             // If the program replays CUDA graphs, remove `host_bound`, which favours plans that are quick to launch.\n"
        );
        if allows_reduced_precision {
            text += "// The library's own algorithm kept partial sums in the output's type, so the policy allows that.\n";
        }
        text += "Matmul(\n";
        for (_, field, value) in fields.iter().filter(|(applies, ..)| *applies) {
            _ = writeln!(text, "    {field}: {value},");
        }
        text + ")\n"
    }
}
