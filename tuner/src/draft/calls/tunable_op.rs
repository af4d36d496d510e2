//! Parses the rows of PyTorch's TunableOp, in its files of results and of untuned products alike.
//!
//! A row begins with an operator and its sizes, in BLAS's column-major terms:
//!
//! ```text
//! GemmTunableOp_BFloat16_TN,tn_2304_16_768_ld_768_768_2304,Default,0.0102
//! GemmStridedBatchedTunableOp_Half_NN,nn_64_40_40_B_12_ld_64_40_64
//! ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_64_32_128_ld_128_128_64_rw_0_bias_None
//! ```
//!
//! Older releases write no `ld`. No release writes strides, `beta` or an activation, so a batch is taken to be
//! consecutive, and a product to have neither.

use pretune::Type;
use pretune::library::{Matmul, MatmulSizes, Order, Scales};

use super::product::{Call, Unusable, unsupported};

/// What the name of every operator has.
pub const MARK: &str = "TunableOp_";

/// Returns the call in a line, if it is a row of an operator.
pub fn call(line: &str) -> Option<Result<Call, Unusable>> {
    // No cell that matters has a separator, a quote or a space in it.
    let mut cells = line.split([',', ';', '|', '"', '\'']).flat_map(str::split_whitespace);
    let (operator, types) = cells.find_map(|cell| cell.split_once(MARK))?;
    // TunableOp's messages name an operator too, with its sizes in parentheses.
    (!types.contains('(')).then(|| parse(operator, types, cells.next().unwrap_or_default()))
}

fn element_type(name: &str) -> Result<Type, Unusable> {
    Ok(match name {
        "BFloat16" => Type::Bf16,
        "Half" => Type::F16,
        "float" | "Float" | "tf32" => Type::F32,
        "e4m3fn" => Type::F8E4m3,
        "e5m2" => Type::F8E5m2,
        _ => return unsupported(format!("the type {name}")),
    })
}

/// Parses the sizes at the start of a signature's words, and returns the words that follow them.
fn sizes<'a>(words: &'a [&'a str], is_batched: bool) -> Option<(MatmulSizes, &'a [&'a str])> {
    let number = |word: &str| word.parse::<i64>().ok();
    let [transposes, m, n, k, rest @ ..] = words else { return None };
    let [a_t @ (b'n' | b't' | b'c'), b_t @ (b'n' | b't' | b'c')] = *transposes.to_lowercase().as_bytes()
    else {
        return None;
    };
    let (a_t, b_t, m, n, k) = (a_t != b'n', b_t != b'n', number(m)?, number(n)?, number(k)?);
    let (batch, rest) = match rest {
        ["B", batch, rest @ ..] => (number(batch)?, rest),
        _ if is_batched => return None,
        _ => (1, rest),
    };
    let ((a_rows, a_columns), (b_rows, b_columns)) =
        (if a_t { (k, m) } else { (m, k) }, if b_t { (n, k) } else { (k, n) });
    let ([lda, ldb, ldc], rest) = match rest {
        ["ld", a, b, c, rest @ ..] => ([number(a)?, number(b)?, number(c)?], rest),
        [] => ([a_rows, b_rows, m], rest),
        _ => return None,
    };
    // The last number of a row that was cut short is too small.
    if n > 1 && ldc < m {
        return None;
    }
    let [stride_a, stride_b, stride_c] =
        [(lda, a_columns), (ldb, b_columns), (ldc, n)].map(|(ld, columns)| ld.saturating_mul(columns));
    let (a_t, b_t) = (a_t.into(), b_t.into());
    Some((MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c }, rest))
}

fn parse(operator: &str, types: &str, signature: &str) -> Result<Call, Unusable> {
    if !matches!(operator, "Gemm" | "GemmAndBias" | "GemmStridedBatched" | "ScaledGemm") {
        return unsupported(format!("the operator {operator}TunableOp"));
    }
    let words = Vec::from_iter(signature.split('_'));
    let (sizes, options) = sizes(&words, operator == "GemmStridedBatched").ok_or(Unusable::Damaged)?;
    let types = Vec::from_iter(types.split('_').filter(|&word| word != "Float8"));
    let (a, b, out) = match types[..] {
        [of, _transposes] => (of, of, of),
        [a, b, out, _transposes] => (a, b, out),
        _ => return unsupported(format!("the types {}", types.join("_"))),
    };
    let plain = Matmul::plain(element_type(a)?, element_type(b)?, element_type(out)?);
    let bias = match options {
        [] => operator == "GemmAndBias",
        ["rw", "0" | "1", "bias", "None"] => false,
        ["rw", "0" | "1", "bias", of] if element_type(of)? == plain.bias_type() => true,
        ["rw", "0" | "1", "bias", of] => return unsupported(format!("a bias of the type {of}")),
        _ => return unsupported(format!("the options {}", options.join("_"))),
    };
    let scales = if options.starts_with(&["rw", "1"]) { Scales::Rows } else { Scales::Tensor };
    let call = Call::new(Matmul { order: Order::ColumnMajor, bias, scales, ..plain }, sizes, a == "tf32")?;
    Ok(Call { is_uncounted: true, ..call })
}
