//! Chooses the sources that compete in a matrix product. Their order is that in which their defaults are tried.

use pretune::library::{Activation, Generator, Matmul, Provider, Scales};
use serde::Deserialize;

use super::{MatmulSyntax, any_rows, few_rows, unaligned, widened};
use crate::Expr;
use crate::common::document::{Checked, mistake};
use crate::common::language::{Language, kernel_or, languages};
use crate::library::LibraryOp;
use crate::ops::terms::Terms;
use crate::syntax::Kernel;
use crate::syntax::chain::Chain;

/// The limit on a bundled chain's workspace where the policy sets none. It holds the logits of 2,048 tokens over a
/// vocabulary of 128,000.
const CHAIN_WORKSPACE_BYTES: usize = 512 << 20;

languages!(kernel_or! {
    /// An entry of `sources`.
    #[derive(Deserialize)]
    #[serde(rename = "Source")]
    pub enum MatmulSource {
        #[serde(alias = "Heuristics", alias = "HeuristicA")]
        Heuristic,
        #[serde(alias = "Knobs")]
        Search,
        Cublas,
        FewRows,
        AnyRows,
        Unaligned,
        Widened,
        Chain(Chain),
    }
});

pub struct Sources {
    pub libraries: Vec<(&'static str, Provider, Vec<Generator>)>,
    pub kernels: Vec<(Language, Kernel)>,
    pub chains: Vec<Chain>,
}

/// Returns the conditions under which cuBLASLt is worth calling.
///
/// With block scales it takes only a multiple of 4 rows. Any other number costs a second call, which reads the weights again.
pub fn library_conditions(matmul: Matmul, terms: &Terms) -> Vec<Expr> {
    terms.conditions(matmul.scales.has_blocks().then_some("m % 4 == 0 or m > 64"))
}

impl MatmulSyntax<'_> {
    pub(super) fn choose_sources(
        &self,
        matmul: Matmul,
        library: &LibraryOp,
        terms: &Terms,
    ) -> Checked<Sources> {
        let is_plain = !(matmul.bias
            || matmul.activation != Activation::None
            || matmul.is_scaled()
            || library.batch_invariant);
        let in_cuda = |kernels: Vec<Kernel>| kernels.into_iter().map(|it| (Language::Cuda, it));
        let few_rows = in_cuda(few_rows::kernels(matmul, self.groups, library, terms));
        let any_rows = in_cuda(any_rows::kernels(matmul, self.groups, library, terms));
        let workspace_bytes = self.policy.cap_bytes().unwrap_or(CHAIN_WORKSPACE_BYTES);
        let unaligned = unaligned::chain(matmul, library, workspace_bytes, terms);
        let widened = widened::chain(matmul, library, workspace_bytes, terms);
        let (mut generators, mut kernels, mut chains) = (Vec::new(), Vec::new(), Vec::new());
        let (mut has_cublas, mut names_a_built_in) = (false, false);
        for source in &self.sources {
            let refuse = |message: &str| mistake(&self.name, message, "take it out of `sources`");
            match source {
                MatmulSource::Heuristic | MatmulSource::Search | MatmulSource::Cublas
                    if !matmul.suits_the_library() =>
                {
                    return refuse(
                        "the libraries have no FP8 for `b` alone, and no groups with `counts: Device` or with scales for rows or blocks",
                    );
                }
                MatmulSource::Search if matmul.scales != Scales::Tensor => {
                    return refuse("`Search` has no candidates with scales for rows or blocks");
                }
                MatmulSource::Cublas if !is_plain => {
                    return refuse("`Cublas` has no bias, activation or FP8, and is not batch-invariant");
                }
                MatmulSource::FewRows if few_rows.len() == 0 => {
                    return refuse(
                        "`FewRows` needs a row-major `a`, rows of `b` that are a multiple of 16 bytes, and with `groups` or FP8 a transposed `b`; it is not batch-invariant",
                    );
                }
                MatmulSource::AnyRows if any_rows.len() == 0 => {
                    return refuse(
                        "`AnyRows` is for a row-major product with FP8 or `groups`, and is not batch-invariant",
                    );
                }
                MatmulSource::Unaligned if unaligned.is_none() => {
                    return refuse(
                        "`Unaligned` is for one product whose operands lie along `k` and whose rows may be odd, with no FP8, `accumulate` or batch-invariance",
                    );
                }
                MatmulSource::Widened if widened.is_none() => {
                    return refuse(
                        "`Widened` is for one packed product with FP8 for `b` alone, a 16-bit output and no `accumulate`",
                    );
                }
                MatmulSource::Heuristic => generators.push(Generator::Heuristic),
                MatmulSource::Search => generators.push(Generator::Search),
                MatmulSource::Cublas => has_cublas = true,
                MatmulSource::FewRows => kernels.extend(few_rows.clone()),
                MatmulSource::AnyRows => kernels.extend(any_rows.clone()),
                MatmulSource::Unaligned => chains.extend(unaligned.clone()),
                MatmulSource::Widened => chains.extend(widened.clone()),
                MatmulSource::Chain(chain) => chains.push(chain.clone()),
                kernel => kernels.push(kernel.kernel()),
            }
            names_a_built_in |= matches!(
                source,
                MatmulSource::FewRows
                    | MatmulSource::AnyRows
                    | MatmulSource::Unaligned
                    | MatmulSource::Widened
            );
        }
        // If `sources` names no built-in source, the op gets all of those that suit it.
        if generators.is_empty() && !has_cublas && !names_a_built_in {
            (generators, has_cublas) = (vec![Generator::Heuristic, Generator::Search], is_plain);
            kernels.splice(..0, few_rows.chain(any_rows));
            chains.splice(..0, unaligned.into_iter().chain(widened));
        }
        let cublas = has_cublas.then(|| ("cublas", Provider::Cublas, Vec::new()));
        let libraries = [("cublaslt", Provider::CublasLt, generators)].into_iter().chain(cublas);
        Ok(Sources { libraries: libraries.filter(|_| matmul.suits_the_library()).collect(), kernels, chains })
    }
}
