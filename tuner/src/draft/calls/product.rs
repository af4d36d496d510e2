//! A call of a matrix product, in the terms of a row-major `Matmul`.

use pretune::Type;
use pretune::library::{Matmul, MatmulSizes, Order, Scales};

/// The least time that a call takes, since the host has to launch it.
pub const LAUNCH_US: f64 = 5.0;
/// The rough speeds of a current GPU. They only rank shapes, so their ratios matter more than their values.
const BYTES_PER_US: f64 = 2.5e6;
const FLOPS_PER_US_IN_16_BITS: f64 = 6e8;
const FLOPS_PER_US_IN_F32: f64 = 4e7;

/// What a call computes, apart from its sizes.
#[derive(Clone, Copy, PartialEq)]
pub struct Arithmetic {
    pub matmul: Matmul,
    /// Whether the call lets `f32` inputs be rounded to TF32.
    pub allows_tf32: bool,
}

/// A call that a `Matmul` can express.
pub struct Call {
    pub arithmetic: Arithmetic,
    /// The sizes, in their [simplest form](MatmulSizes::simplified).
    pub sizes: MatmulSizes,
    /// Whether the library's algorithm kept partial sums in a 16-bit output.
    pub has_reduced_precision: bool,
    /// Whether this stands for any number of calls, as a row of TunableOp does.
    pub is_uncounted: bool,
    /// The process that made the call, and the address of its `b`, if the input says.
    pub weights: Option<(u64, u64)>,
}

/// Why a line that reports a call gives no [`Call`].
#[derive(Debug, PartialEq)]
pub enum Unusable {
    /// The line is cut short, or mixed with another.
    Damaged,
    /// No `Matmul` can express the call. The text names what the call has, such as "the type R_64F".
    Unsupported(String),
}

pub fn unsupported<T>(what: impl Into<String>) -> Result<T, Unusable> {
    Err(Unusable::Unsupported(what.into()))
}

/// Returns the number and the length of the contiguous runs of `a`, `b` and `out` in a row-major product.
pub fn extents(sizes: MatmulSizes) -> [(i64, i64); 3] {
    let MatmulSizes { m, n, k, a_t, b_t, .. } = sizes;
    [if a_t == 1 { (k, m) } else { (m, k) }, if b_t == 1 { (n, k) } else { (k, n) }, (m, n)]
}

impl Call {
    /// Makes a call from a product as a library was given it, in any order. A column-major product is the row-major
    /// one with its operands swapped.
    pub fn new(mut matmul: Matmul, mut sizes: MatmulSizes, allows_tf32: bool) -> Result<Self, Unusable> {
        if matmul.order == Order::ColumnMajor {
            matmul = Matmul { a: matmul.b, b: matmul.a, order: Order::RowMajor, ..matmul };
            sizes = sizes.in_other_order();
        }
        require_types(matmul)?;
        if [sizes.m, sizes.n, sizes.k, sizes.batch].iter().any(|&size| size < 1) {
            return unsupported("an empty matrix");
        }
        if matmul.scales != Scales::Tensor
            && (!matmul.is_scaled() || (sizes.a_t, sizes.b_t, sizes.batch) != (0, 1, 1))
        {
            return unsupported("scales for rows or blocks on anything but one linear layer in FP8");
        }
        let sizes = sizes.simplified();
        require_sizes(sizes)?;
        let arithmetic = Arithmetic { matmul, allows_tf32: allows_tf32 && matmul.a == Type::F32 };
        Ok(Self { arithmetic, sizes, has_reduced_precision: false, is_uncounted: false, weights: None })
    }
}

fn require_types(matmul: Matmul) -> Result<(), Unusable> {
    let Matmul { a, b, out, .. } = matmul;
    let is_offered = match (a, b) {
        (Type::F8E4m3, Type::F8E4m3 | Type::F8E5m2) | (Type::F8E5m2, Type::F8E4m3) => out.size() > 1,
        _ => a == b && !matmul.is_scaled() && (out == a || out == Type::F32),
    };
    if is_offered { Ok(()) } else { unsupported(format!("the types {a:?} × {b:?} → {out:?}")) }
}

fn require_sizes(sizes: MatmulSizes) -> Result<(), Unusable> {
    let MatmulSizes { m, n, k, batch, lda, ldb, ldc, stride_a, stride_b, stride_c, .. } = sizes;
    let strides = [stride_a, stride_b, stride_c];
    let is_too_large = [m, n, k, batch, lda, ldb, ldc].iter().any(|&size| size > i32::MAX.into())
        || strides.iter().any(|&stride| stride > 1 << 40);
    let has_short_rows = [lda, ldb, ldc].into_iter().zip(extents(sizes)).any(|(ld, (_, run))| ld < run);
    match () {
        () if is_too_large => unsupported("a size that is too large"),
        () if strides.iter().any(|&stride| stride < 0) => unsupported("a negative stride"),
        () if has_short_rows || (batch > 1 && stride_c < n) => unsupported("rows that overlap"),
        () => Ok(()),
    }
}

impl Arithmetic {
    /// Estimates the time of one call in microseconds, as the largest of its launch, its traffic and its arithmetic.
    pub fn estimated_us(self, sizes: MatmulSizes) -> f64 {
        let [m, n, k, batch] = [sizes.m, sizes.n, sizes.k, sizes.batch].map(|size| size as f64);
        let [input, output] = [self.matmul.a, self.matmul.out].map(|of| of.size() as f64);
        let bytes = batch * ((m + n) * k * input + m * n * output);
        let flops_per_us = match self.matmul.a {
            Type::F32 if !self.allows_tf32 => FLOPS_PER_US_IN_F32,
            _ => FLOPS_PER_US_IN_16_BITS * 2.0 / input,
        };
        LAUNCH_US.max(bytes / BYTES_PER_US).max(2.0 * batch * m * n * k / flops_per_us)
    }
}
