//! Launches candle's `affine` kernels as tuned, against the launch that candle makes.

use std::process::ExitCode;

use example_support::{from_bf16, on_the_gpu, report, require_close, to_bf16, tuned_and_default, values};
use pretune::Bf16;
use pretune_cuda::Gpu;

mod affine {
    include!(concat!(env!("OUT_DIR"), "/affine.rs"));
}

use affine::{Dtype, Key};

fn main() -> ExitCode {
    on_the_gpu(|gpu, stream| {
        let tables = tuned_and_default!(affine, gpu);
        for n in [1 << 16, 1 << 22, 1 << 26] {
            let host = values(n);
            let expected = Vec::from_iter(host.iter().map(|x| 2.0 * x + 0.5));

            let (key, input, mut out) =
                (Key { n, dtype: Dtype::F32 }, stream.clone_htod(&host)?, stream.alloc_zeros::<f32>(n)?);
            let mut run = |table: &affine::Table<Gpu>| table.run(stream, key, &input, &mut out, 2.0_f32, 0.5);
            report(key, &tables, stream, &mut run)?;
            run(&tables[0])?;
            require_close(&stream.clone_dtoh(&out)?, &expected, 0.0)?;

            let (key, input, mut out) = (
                Key { n, dtype: Dtype::Bf16 },
                stream.clone_htod(&to_bf16(&host))?,
                stream.alloc_zeros::<u16>(n)?,
            );
            let factors = to_bf16(&[2.0, 0.5]);
            let mut run = |table: &affine::Table<Gpu>| {
                table.run(stream, key, &input, &mut out, Bf16(factors[0]), Bf16(factors[1]))
            };
            report(key, &tables, stream, &mut run)?;
            run(&tables[0])?;
            require_close(&from_bf16(&stream.clone_dtoh(&out)?), &expected, 1e-2)?;
        }
        Ok(())
    })
}
