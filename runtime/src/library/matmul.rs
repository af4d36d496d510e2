//! Describes a matrix product and its sizes.

use crate::Type;

/// The matrix product `out = activation(op(a) · op(b) + bias)`, accumulated in `f32`. An operand in FP8 is first
/// multiplied by its scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(deny_unknown_fields))]
pub struct Matmul {
    /// The type of `a`.
    pub a: Type,
    /// The type of `b`.
    pub b: Type,
    /// The type of `out`.
    pub out: Type,
    /// How the matrices are stored.
    #[cfg_attr(feature = "serde", serde(default))]
    pub order: Order,
    /// Whether there is a bias. It runs along the contiguous axis of `out`.
    #[cfg_attr(feature = "serde", serde(default))]
    pub bias: bool,
    /// The function that is applied after the bias.
    #[cfg_attr(feature = "serde", serde(default))]
    pub activation: Activation,
    /// Whether the rows of `a` and `out` fall into groups, each with a `b` and a bias of its own.
    #[cfg_attr(feature = "serde", serde(default))]
    pub grouped: bool,
    /// Whether the values that `out` held are added to the product, before the activation.
    #[cfg_attr(feature = "serde", serde(default))]
    pub accumulate: bool,
    /// Which elements of an operand in FP8 share a scale.
    #[cfg_attr(feature = "serde", serde(default))]
    pub scales: Scales,
    /// Where a grouped product's counts of rows are.
    #[cfg_attr(feature = "serde", serde(default))]
    pub counts: Counts,
}

/// Which elements of an operand in FP8 share an `f32` scale. All but `Tensor` are for a linear layer, in which `a` is `m`
/// by `k` and `b` is stored `n` by `k`. Each group's scales of `b` then follow those of the group before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Scales {
    /// Each operand has one scale.
    #[default]
    Tensor,
    /// `a` has `m` scales, and `b` has `n`.
    #[cfg_attr(feature = "serde", serde(alias = "Row"))]
    Rows,
    /// `a` has a scale for each block of 1 by 128, stored as `[⌈k / 128⌉][m]`. `b` has one for each block of 128 by 128,
    /// stored as `[⌈n / 128⌉][⌈k / 128⌉]`, as in a checkpoint.
    #[cfg_attr(feature = "serde", serde(alias = "Block"))]
    Blocks,
    /// As `Blocks`, but each row of the scales of `b` is padded to a multiple of 4, as in a call of cuBLASLt.
    PaddedBlocks,
}

/// Where a grouped product's counts of rows are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Counts {
    /// In a slice, which is read when the product is queued.
    #[default]
    Host,
    /// In device memory, which is read when the product runs.
    Device,
}

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Order {
    /// A row is contiguous, as in C and PyTorch.
    #[default]
    RowMajor,
    /// A column is contiguous, as in BLAS.
    ColumnMajor,
}

/// A function that is applied to each element of an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Activation {
    /// The identity.
    #[default]
    None,
    /// `max(x, 0)`.
    #[cfg_attr(feature = "serde", serde(alias = "relu", alias = "ReLU", alias = "RELU"))]
    Relu,
    /// GELU by the `tanh` approximation.
    #[cfg_attr(feature = "serde", serde(alias = "gelu", alias = "GELU"))]
    Gelu,
}

super::operation::sizes! {
    /// The sizes of a matrix product. `op(a)` is `m` by `k`, and `op(b)` is `k` by `n`. `a_t` and `b_t` are 1
    /// if that operand is transposed.
    ///
    /// The leading dimensions and the strides count elements. In a grouped product `batch` is the number of
    /// groups.
    MatmulSizes: m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c
}

#[doc(hidden)]
impl Matmul {
    /// Returns the row-major product of these types, with no epilogue and no groups.
    pub const fn plain(a: Type, b: Type, out: Type) -> Self {
        Self {
            a,
            b,
            out,
            order: Order::RowMajor,
            bias: false,
            activation: Activation::None,
            grouped: false,
            accumulate: false,
            scales: Scales::Tensor,
            counts: Counts::Host,
        }
    }

    /// Whether the op takes `b_scale`, which it does if `b` is FP8.
    pub const fn is_scaled(&self) -> bool {
        self.b.size() == 1
    }

    /// Whether the op takes `a_scale`, which it does if `a` is FP8.
    pub const fn has_a_scale(&self) -> bool {
        self.a.size() == 1
    }

    /// Whether cuBLASLt can compute the op. It has no FP8 weights for wider activations, and takes groups only one by
    /// one, with counts from the host.
    pub const fn suits_the_library(&self) -> bool {
        let has_plain_groups = matches!((self.counts, self.scales), (Counts::Host, Scales::Tensor));
        self.a.size() == self.b.size() && (!self.grouped || has_plain_groups)
    }

    /// Returns the type of the bias. That is the output's type, except that cuBLASLt has no `f32` bias for
    /// FP8.
    pub const fn bias_type(&self) -> Type {
        if self.has_a_scale() && self.out.size() == 4 { Type::Bf16 } else { self.out }
    }
}

#[doc(hidden)]
impl Scales {
    /// The side of a block.
    pub const BLOCK: i64 = 128;

    /// Whether there is a scale for each block.
    pub const fn has_blocks(self) -> bool {
        matches!(self, Self::Blocks | Self::PaddedBlocks)
    }

    /// Returns the number of blocks along a side of this size.
    pub const fn blocks(size: i64) -> i64 {
        (size + Self::BLOCK - 1) / Self::BLOCK
    }

    /// Returns how far apart the rows of the block scales of `b` are.
    pub const fn pitch(self, k: i64) -> i64 {
        if matches!(self, Self::PaddedBlocks) { (Self::blocks(k) + 3) / 4 * 4 } else { Self::blocks(k) }
    }
}

impl MatmulSizes {
    /// Returns the same product as it reads in the other [`Order`]: `outᵀ = op(b)ᵀ · op(a)ᵀ`, in which the
    /// operands change places.
    #[must_use]
    pub const fn in_other_order(self) -> Self {
        let Self { m, n, a_t, b_t, lda, ldb, stride_a, stride_b, .. } = self;
        Self {
            m: n,
            n: m,
            a_t: b_t,
            b_t: a_t,
            lda: ldb,
            ldb: lda,
            stride_a: stride_b,
            stride_b: stride_a,
            ..self
        }
    }

    /// Returns the simplest sizes of a row-major product that address the same elements, so that all ways to
    /// write one product compare equal.
    ///
    /// A batch that shares `b` becomes more rows if its rows are evenly spaced. A single product has strides
    /// of 0. A matrix that is one contiguous row is packed, and an `a` that is one row is not transposed.
    #[must_use]
    pub fn simplified(mut self) -> Self {
        if self.m == 1 && self.a_t == 1 && (self.lda == 1 || self.k == 1) {
            self.a_t = 0;
        }
        if self.batch > 1 && self.stride_b == 0 && self.a_t == 0 {
            if self.m == 1 && self.stride_a >= self.k && self.stride_c >= self.n {
                (self.lda, self.ldc) = (self.stride_a, self.stride_c);
            }
            let follows = |stride, leading: i64| leading.checked_mul(self.m) == Some(stride);
            if follows(self.stride_a, self.lda)
                && follows(self.stride_c, self.ldc)
                && let Some(rows) = self.m.checked_mul(self.batch)
            {
                (self.m, self.batch) = (rows, 1);
            }
        }
        if self.batch == 1 {
            (self.stride_a, self.stride_b, self.stride_c) = (0, 0, 0);
        }
        let pack = |leading: &mut i64, is_transposed, rows, columns| {
            let (outer, inner) = if is_transposed == 1 { (columns, rows) } else { (rows, columns) };
            if outer == 1 {
                *leading = inner;
            }
        };
        pack(&mut self.lda, self.a_t, self.m, self.k);
        pack(&mut self.ldb, self.b_t, self.k, self.n);
        pack(&mut self.ldc, 0, self.m, self.n);
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Lists the offsets in `out`, `a` and `b` of every term of a row-major product.
    fn terms(it: MatmulSizes) -> Vec<[i64; 3]> {
        let offset = |is_transposed, leading: i64, row: i64, column: i64| {
            if is_transposed == 1 { column * leading + row } else { row * leading + column }
        };
        let mut terms = Vec::new();
        for (z, i) in (0..it.batch).flat_map(|z| (0..it.m).map(move |i| (z, i))) {
            for (j, l) in (0..it.n).flat_map(|j| (0..it.k).map(move |l| (j, l))) {
                terms.push([
                    z * it.stride_c + offset(0, it.ldc, i, j),
                    z * it.stride_a + offset(it.a_t, it.lda, i, l),
                    z * it.stride_b + offset(it.b_t, it.ldb, l, j),
                ]);
            }
        }
        terms
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn simplified_sizes_address_the_same_elements(
            sizes in [1..3i64, 1..3, 1..3, 1..3, 0..2, 0..2, 1..4, 1..4, 1..4, 0..5, 0..2, 0..5],
        ) {
            let sizes = MatmulSizes::from_values(sizes.into_iter()).unwrap();
            let simple = sizes.simplified();
            prop_assert_eq!(terms(simple), terms(sizes));
            prop_assert!(simple.simplified() == simple);
        }
    }

    #[test]
    fn a_batch_that_shares_its_weights_is_one_product() {
        let of = |values: [i64; 12]| MatmulSizes::from_values(values.into_iter()).unwrap();
        let broadcast = of([1, 6, 4, 8, 0, 1, 4, 4, 6, 4, 0, 6]);
        assert!(broadcast.simplified() == of([8, 6, 4, 1, 0, 1, 4, 4, 6, 0, 0, 0]));
    }
}
