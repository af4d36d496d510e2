//! Runs a linear layer and a layer of experts from their tables, checks them, and times each against the default.

use std::process::ExitCode;
use std::sync::Arc;

use example_support::{Result, on_the_gpu, report, to_bf16, tuned_and_default, values};
use linear::{experts, gelu, linear as layer, require_product};
use pretune_cuda::Gpu;
use pretune_cuda::cudarc::driver::CudaStream;

fn dense(gpu: &Gpu, stream: &Arc<CudaStream>) -> Result {
    let (tables, n, k) = (tuned_and_default!(layer, gpu), 3072, 768);
    let (x, weights, bias) = (values(256 * k), values(n * k), values(n));
    let upload = |values: &[f32]| stream.clone_htod(&to_bf16(values));
    let (a, b, c) = (upload(&x)?, upload(&weights)?, upload(&bias)?);
    let mut out = stream.alloc_zeros::<u16>(256 * n)?;
    let mut workspace = stream.alloc_zeros::<u8>(layer::MAX_WORKSPACE_BYTES)?;
    for m in [1, 5, 8, 100, 256] {
        let key = layer::Key { m, n, k };
        tables[0].run(stream, key, &mut out, &a, &b, &c, &mut workspace)?;
        require_product(&stream.clone_dtoh(&out)?, [&x[..m * k], &weights], k, |sum, column| {
            gelu(sum + bias[column])
        })?;
        report(key, &tables, stream, |table| table.run(stream, key, &mut out, &a, &b, &c, &mut workspace))?;
    }
    Ok(())
}

fn mixture(gpu: &Gpu, stream: &Arc<CudaStream>) -> Result {
    let (tables, n, k) = (tuned_and_default!(experts, gpu), 1024, 2048);
    let (x, weights) = (values(1024 * k), values(8 * n * k));
    let (a, b) = (stream.clone_htod(&to_bf16(&x))?, stream.clone_htod(&to_bf16(&weights))?);
    let mut out = stream.alloc_zeros::<u16>(1024 * n)?;
    let mut workspace = stream.alloc_zeros::<u8>(experts::MAX_WORKSPACE_BYTES)?;
    // The key has only the total. How the rows fall among the experts may change from call to call.
    for rows in
        [[2; 8], [0, 0, 64, 0, 0, 0, 0, 0], [1, 17, 0, 3, 9, 0, 5, 5], [700, 0, 1, 23, 100, 100, 50, 50]]
    {
        let key = experts::Key { m: rows.iter().sum::<u32>() as usize, n, k };
        tables[0].run(stream, key, &mut out, &a, &b, &rows, &mut workspace)?;
        let (got, mut first) = (stream.clone_dtoh(&out)?, 0);
        for (weights, rows) in weights.chunks(n * k).zip(rows.map(|it| it as usize)) {
            require_product(&got[first * n..], [&x[first * k..][..rows * k], weights], k, |sum, _| sum)?;
            first += rows;
        }
        report(key, &tables, stream, |table| {
            table.run(stream, key, &mut out, &a, &b, &rows, &mut workspace)
        })?;
    }
    Ok(())
}

fn main() -> ExitCode {
    on_the_gpu(|gpu, stream| dense(gpu, stream).and_then(|()| mixture(gpu, stream)))
}
