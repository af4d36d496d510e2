//! What the declarations of the bundled kernels for a matrix product have in common.

use pretune::library::{Activation, Counts, Matmul};

use crate::ops::terms::Terms;
use crate::syntax::Kernel;
use crate::{Map, Text, Value};

/// A parameter's name, its default and its values.
pub type TunedParameter<'a> = (&'a str, i64, &'a [i64]);

/// Declares a kernel with its parameters, and with the macros that tell it the op's types, epilogue and groups.
pub fn kernel(
    file: &str,
    entry: &str,
    params: &[TunedParameter<'_>],
    matmul: Matmul,
    groups: Option<usize>,
) -> Kernel {
    let macros = [
        ("IN", format!("{:?}", matmul.a)),
        ("OUT", format!("{:?}", matmul.out)),
        ("BIAS", u8::from(matmul.bias).to_string()),
        ("RELU", u8::from(matmul.activation == Activation::Relu).to_string()),
        ("GELU", u8::from(matmul.activation == Activation::Gelu).to_string()),
        ("GROUPS", groups.unwrap_or(0).to_string()),
    ];
    let optional = [
        (matmul.accumulate, "ACCUMULATE", "1".into()),
        (matmul.is_scaled(), "WEIGHT", format!("{:?}", matmul.b)),
        (matmul.is_scaled(), "BIAS_TYPE", format!("{:?}", matmul.bias_type())),
        (matmul.is_scaled(), "SCALES", format!("{:?}", matmul.scales)),
        (matmul.has_a_scale(), "A_SCALE", "1".into()),
        (matmul.counts == Counts::Device, "DEVICE_COUNTS", "1".into()),
    ];
    let optional = optional.into_iter().filter_map(|(applies, name, value)| applies.then_some((name, value)));
    let macros = macros.into_iter().chain(optional);
    let integers = |values: &[i64]| values.iter().copied().map(Value::Int).collect();
    Kernel {
        options: macros.map(|(name, value)| format!("-DOP_{name}={value}").into()).collect(),
        params: params.iter().map(|&(name, _, values)| (name, integers(values))).collect(),
        default: params.iter().map(|&(name, default, _)| (name, Value::Int(default))).collect(),
        ..Kernel::new(file, entry)
    }
}

/// The name of a bundled file of kernels, and its text after the headers that all of them share.
pub type Code = (&'static str, &'static str);

/// Makes the [`Code`] of a file in this folder.
macro_rules! code {
    ($file:literal) => {
        ($file, concat!(include_str!("elements.cuh"), include_str!("product.cuh"), include_str!($file)))
    };
}
pub(super) use code;

/// Declares a [`kernel`] that computes a whole product.
pub fn whole_product(
    (file, text): Code,
    entry: &str,
    params: &[TunedParameter<'_>],
    matmul: Matmul,
    groups: Option<usize>,
) -> Kernel {
    Kernel {
        built_in: Some(text),
        args: Some(arguments(matmul)),
        ..kernel(file, entry, params, matmul, groups)
    }
}

/// Returns the arguments of a kernel that computes a whole product, as `PARAMETERS` in `product.cuh` lists them.
fn arguments(matmul: Matmul) -> Vec<Text> {
    let optional = [
        (matmul.bias, "bias"),
        (matmul.has_a_scale(), "a_scale"),
        (matmul.is_scaled(), "b_scale"),
        (matmul.grouped, "rows"),
    ];
    let optional = optional.into_iter().filter_map(|(is_present, name)| is_present.then_some(name));
    let sizes = ["m", "n", "k", "lda", "ldb", "ldc", "stride_a", "stride_b", "stride_c"];
    ["out", "a", "b"].into_iter().chain(optional).chain(sizes).map(Text::from).collect()
}

/// Returns the conditions of a kernel that reads some matrices in whole vectors, which run along the size `along`.
/// Returns `None` if no call of the op can meet them.
pub fn vector_conditions(
    (matmul, terms): (Matmul, &Terms),
    transposes: &str,
    alignment: &str,
    along: &str,
    spacings: &[&str],
) -> Option<Vec<String>> {
    let vector = 16 / matmul.b.size();
    let sizes = [along].into_iter().chain(spacings.iter().copied().filter(|name| terms.is_given(name)));
    let conditions = [transposes.into(), format!("{alignment} >= 16")].into_iter();
    let conditions = Vec::from_iter(conditions.chain(sizes.map(|name| format!("{name} % {vector} == 0"))));
    conditions.iter().all(|it| terms.constant_value(it) != Some(false)).then_some(conditions)
}

/// Returns the [`vector_conditions`] of a kernel that reads both operands along `k`.
pub fn along_k(matmul: Matmul, terms: &Terms) -> Option<Vec<String>> {
    let spacings = ["lda", "ldb", "stride_a", "stride_b"];
    vector_conditions((matmul, terms), "b_t and not a_t", "min(alignment(a), alignment(b))", "k", &spacings)
}

/// Returns the last two sizes of a grid whose blocks have `height` rows each.
pub fn row_blocks(matmul: Matmul, height: &str) -> [String; 2] {
    match matmul.grouped {
        // The last block of each group may be partly empty, so the grid has one extra block for each group.
        true => [format!("m // ({height}) + min(m, batch)"), "1".into()],
        false => [format!("ceil_div(m, {height})"), "batch".into()],
    }
}

/// Returns an entry of a kernel's `default_if`.
pub fn default_if(terms: &Terms, condition: &str, params: &[(&str, i64)]) -> (String, Map<Value>) {
    (
        terms.expr(condition).to_string(),
        params.iter().map(|&(name, value)| (name, Value::Int(value))).collect(),
    )
}
