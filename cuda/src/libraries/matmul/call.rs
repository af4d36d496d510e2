//! Reads a matrix product from an op's arguments, and splits it into plain row-major products.

use pretune::driver::Argument;
use pretune::library::{Counts, Matmul, MatmulSizes, Order};
use pretune::{DriverErrorKind, Type};

use crate::driver::api::Result;
use crate::libraries::call::{next_address, wrong_arguments};

/// One product. Each buffer is given by its address, which is 0 if the op lacks that buffer.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct MatmulCall {
    pub out: u64,
    pub a: u64,
    pub b: u64,
    pub bias: u64,
    pub a_scale: u64,
    pub b_scale: u64,
    pub sizes: MatmulSizes,
}

/// The number of rows in each group of a product.
#[derive(Clone, Copy)]
pub enum GroupRows<'a> {
    Ungrouped,
    Host(&'a [u32]),
    /// The address of the counts.
    #[cfg_attr(not(feature = "measure"), allow(dead_code))]
    Device(u64),
}

impl MatmulCall {
    /// Reads a call in row-major terms.
    ///
    /// The arguments are `out`, `a`, `b`, any `bias`, `a_scale`, `b_scale` and `rows`, and the sizes.
    #[inline]
    pub(super) fn read<'a>(matmul: &Matmul, args: &'a [Argument<'_>]) -> Result<(Self, GroupRows<'a>)> {
        let mut args = args.iter();
        let mut address = |is_present| next_address(&mut args, is_present);
        let (out, a, b, bias) = (address(true)?, address(true)?, address(true)?, address(matmul.bias)?);
        let (a_scale, b_scale) = (address(matmul.has_a_scale())?, address(matmul.is_scaled())?);
        let rows = match matmul.counts {
            _ if !matmul.grouped => GroupRows::Ungrouped,
            Counts::Host => {
                GroupRows::Host(args.next().and_then(Argument::counts).ok_or_else(wrong_arguments)?)
            }
            Counts::Device => GroupRows::Device(address(true)?),
        };
        let sizes = MatmulSizes::from_values(args.map_while(Argument::size)).ok_or_else(wrong_arguments)?;
        let call = Self { out, a, b, bias, a_scale, b_scale, sizes };
        Ok((if matmul.order == Order::ColumnMajor { call.transposed() } else { call }, rows))
    }

    /// Returns the product of `m` of this one's rows, from `first` on. Its scales are left as they are.
    #[inline]
    pub(super) fn rows(self, matmul: &Matmul, first: i64, m: i64) -> Self {
        Self {
            out: offset(self.out, first * self.sizes.ldc, matmul.out),
            a: offset(self.a, first * self.sizes.lda, matmul.a),
            sizes: MatmulSizes { m, batch: 1, stride_a: 0, stride_b: 0, stride_c: 0, ..self.sizes },
            ..self
        }
    }

    /// Returns the buffers' addresses, in the order of an op's arguments.
    #[cfg(feature = "intercept")]
    #[inline]
    pub fn addresses(&self) -> [u64; 6] {
        [self.out, self.a, self.b, self.bias, self.a_scale, self.b_scale]
    }

    /// Returns `outᵀ = op(b)ᵀ · op(a)ᵀ`, which is the same call in the other storage order.
    pub fn transposed(self) -> Self {
        let sizes = self.sizes.in_other_order();
        Self { a: self.b, b: self.a, a_scale: self.b_scale, b_scale: self.a_scale, sizes, ..self }
    }
}

/// Returns the address that lies some elements after another.
#[inline]
pub fn offset(address: u64, elements: i64, of: Type) -> u64 {
    address.wrapping_add(elements as u64 * of.size() as u64)
}

/// Returns the row-major products that a library makes of a call: a single product, or one for each group. Empty
/// products are skipped.
#[inline]
pub fn products(matmul: &Matmul, args: &[Argument<'_>]) -> Result<impl Iterator<Item = MatmulCall>> {
    let (whole, rows) = MatmulCall::read(matmul, args)?;
    let rows = match rows {
        GroupRows::Ungrouped => None,
        GroupRows::Host(rows) => Some(rows),
        GroupRows::Device(_) => return Err(wrong_arguments()),
    };
    let MatmulSizes { n, stride_b, .. } = whole.sizes;
    let groups = (0..).zip(rows.unwrap_or(&[])).scan(0, move |start, (group, &rows)| {
        let first = std::mem::replace(start, *start + i64::from(rows));
        Some(MatmulCall {
            b: offset(whole.b, group * stride_b, matmul.b),
            bias: offset(whole.bias, group * n * i64::from(matmul.bias), matmul.bias_type()),
            ..whole.rows(matmul, first, rows.into())
        })
    });
    let all = groups.chain(rows.is_none().then_some(whole));
    Ok(all.filter(|it| it.sizes.m.min(it.sizes.n).min(it.sizes.batch) > 0))
}

/// Queues the parts of a call in order.
///
/// A table answers a refusal by running its next plan, which would add an earlier part to the output again. So for an op that
/// accumulates, only the first part can be refused, and a later one fails outright.
#[inline]
pub fn queue_parts<T>(
    matmul: &Matmul,
    parts: impl Iterator<Item = T>,
    mut queue: impl FnMut(T) -> Result,
) -> Result {
    parts.enumerate().try_for_each(|(index, part)| {
        queue(part).map_err(|mut error| {
            if index > 0 && matmul.accumulate && error.kind == DriverErrorKind::Unsupported {
                error.kind = DriverErrorKind::Other;
            }
            error
        })
    })
}

/// Returns a size of one of the [`products`] by the name that the op gives it. A column-major op's operands
/// are swapped in its products, so its `m` is their `n`, for example.
pub fn op_size(matmul: &Matmul, sizes: &MatmulSizes, name: &str) -> Option<i64> {
    let pairs = [["m", "n"], ["a_t", "b_t"], ["lda", "ldb"], ["stride_a", "stride_b"]];
    let pair = pairs.into_iter().find(|pair| matmul.order == Order::ColumnMajor && pair.contains(&name));
    sizes.get(pair.map_or(name, |[first, second]| if name == first { second } else { first }))
}

/// Returns the types that `a` and `b` have in the op's [`products`].
pub fn row_major_types(matmul: &Matmul) -> [Type; 2] {
    if matmul.order == Order::ColumnMajor { [matmul.b, matmul.a] } else { [matmul.a, matmul.b] }
}

/// Returns the factor that the libraries apply to the output's earlier values.
pub fn beta(matmul: &Matmul) -> f32 {
    if matmul.accumulate { 1.0 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Matmul = Matmul { bias: true, ..Matmul::plain(Type::Bf16, Type::Bf16, Type::F32) };

    fn products_of(matmul: Matmul, rows: Option<&[u32]>, sizes: [i64; 12]) -> Vec<MatmulCall> {
        let buffers =
            [1000_u64, 2000, 3000, 4000].map(Argument::scalar).into_iter().chain(rows.map(Argument::slice));
        let args = Vec::from_iter(buffers.chain(sizes.map(Argument::scalar)));
        products(&matmul, &args).unwrap().collect()
    }

    #[test]
    fn each_group_with_rows_is_a_product_of_its_own() {
        let grouped = Matmul { grouped: true, ..PLAIN };
        let found = products_of(grouped, Some(&[2, 0, 3]), [5, 4, 8, 3, 0, 1, 8, 8, 4, 0, 32, 0]);
        let outline = Vec::from_iter(found.iter().map(|it| (it.sizes.m, it.out, it.a, it.b, it.bias)));
        assert_eq!(outline, [(2, 1000, 2000, 3000, 4000), (3, 1032, 2032, 3128, 4032)]);
    }

    #[test]
    fn no_other_plan_may_run_once_a_group_was_added_to_the_output() {
        let kind = |accumulate, refused| {
            let queue =
                |group| if group == refused { Err(crate::driver::api::unsupported("no")) } else { Ok(()) };
            queue_parts(&Matmul { accumulate, ..PLAIN }, 0..3, queue).unwrap_err().kind
        };
        assert_eq!([kind(true, 0), kind(false, 2)], [DriverErrorKind::Unsupported; 2]);
        assert_eq!(kind(true, 1), DriverErrorKind::Other);
    }

    #[test]
    fn a_column_major_product_swaps_its_operands() {
        let matmul = Matmul { order: Order::ColumnMajor, ..PLAIN };
        let [it] = products_of(matmul, None, [5, 4, 8, 1, 1, 0, 9, 10, 5, 0, 0, 0])[..] else { panic!() };
        let MatmulSizes { m, n, a_t, b_t, lda, ldb, ldc, .. } = it.sizes;
        assert_eq!((it.a, it.b, [m, n, a_t, b_t, lda, ldb, ldc]), (3000, 2000, [4, 5, 0, 1, 10, 9, 5]));
    }
}
