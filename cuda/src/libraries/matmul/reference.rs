//! Prepares the launches of `reference.cu`, which computes a matrix product in double precision.

use pretune::driver::Argument;
use pretune::library::{Activation, Matmul, MatmulSizes, Scales};

use super::call::{GroupRows, MatmulCall, row_major_types};
use crate::driver::Gpu;
use crate::driver::api::Result;
use crate::libraries::reference::{ReferenceKernel, ReferenceLaunch, sampling};
use crate::measure::kind_of;

pub fn load(gpu: &Gpu, matmul: Matmul) -> Result<ReferenceKernel<Matmul>> {
    ReferenceKernel::new(gpu, include_bytes!("reference.ptx"), 36, matmul, launches)
}

/// Returns the kernel's parameters from `a_scale_row` to `b_scale_step`.
fn scale_strides(scales: Scales, MatmulSizes { m, n, k, .. }: MatmulSizes) -> [i64; 6] {
    match scales {
        Scales::Tensor => [0, 0, 1, 0, 0, 0],
        Scales::Rows => [1, 0, 1, n, 1, 0],
        _ => [1, m, Scales::BLOCK, Scales::blocks(n) * scales.pitch(k), scales.pitch(k), 1],
    }
}

fn launches(matmul: Matmul, args: &[Argument<'_>]) -> Result<Vec<ReferenceLaunch>> {
    let ((call, rows), [a, b]) = (MatmulCall::read(&matmul, args)?, row_major_types(&matmul));
    let MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c } = call.sizes;
    let (groups, batch) = if matmul.grouped { (batch, 1) } else { (1, batch) };
    let (heights, counts) = match rows {
        GroupRows::Ungrouped => (vec![m], 0),
        GroupRows::Host(rows) => (rows.iter().map(|&it| it.into()).collect(), 0),
        GroupRows::Device(address) => (vec![m], address),
    };
    let addresses = [call.out, call.a, call.b, call.bias, call.a_scale, call.b_scale, counts];
    let kinds = [matmul.out, a, b, matmul.bias_type()].map(kind_of);
    let ((a_row, a_step), (b_column, b_step)) =
        (if a_t == 0 { (lda, 1) } else { (1, lda) }, if b_t == 0 { (1, ldb) } else { (ldb, 1) });
    let strides = [a_row, a_step, b_column, b_step, ldc, stride_a, stride_b, stride_c];
    let [relu, gelu] = [Activation::Relu, Activation::Gelu].map(|it| i64::from(it == matmul.activation));
    let every = sampling(batch * m * n, k);

    let (mut launches, mut first_row) = (Vec::new(), 0);
    for (group, height) in (0..).zip(heights).filter(|&(_, height)| batch * height * n > 0) {
        let sizes = [first_row, group, groups, height, n, k, batch].into_iter().chain(strides);
        let sizes = sizes.chain(scale_strides(matmul.scales, call.sizes));
        let sizes = sizes.chain([relu, gelu, matmul.accumulate.into(), every]).map(i64::cast_unsigned);
        launches
            .push((addresses.into_iter().chain(kinds).chain(sizes).collect(), batch * height * n / every));
        first_row += height;
    }
    Ok(launches)
}
