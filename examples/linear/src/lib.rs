//! Four library ops as tables, and plain arithmetic to check them with.

use example_support::{Result, from_bf16, require_close};

macro_rules! tables {
    ($($name:ident),*) => {$(
        #[doc = concat!("The table of `", stringify!($name), ".ron`.")]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}
tables!(experts, invariant, linear, scaled);

/// GELU by the `tanh` approximation.
pub fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh())
}

/// Checks some 40 columns of `out = finish(a · bᵀ, column)`, where each row of `a` and `b` has `k` elements.
pub fn require_product(
    out: &[u16],
    [a, b]: [&[f32]; 2],
    k: usize,
    finish: impl Fn(f32, usize) -> f32,
) -> Result {
    let (out, n) = (from_bf16(out), b.len() / k);
    let (mut got, mut expected) = (Vec::new(), Vec::new());
    for (row, x) in a.chunks(k).enumerate() {
        for column in (0..n).step_by((n / 40) | 1).chain([n - 1]) {
            got.push(out[row * n + column]);
            expected.push(finish(x.iter().zip(&b[column * k..]).map(|(x, w)| x * w).sum(), column));
        }
    }
    require_close(&got, &expected, 0.02)
}
