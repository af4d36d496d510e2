//! A deployed binary: it runs each op on a tuned key, on a miss, and on a miss that it tunes live.
//!
//! It builds with no GPU or toolkit, and needs only the driver.

mod expected;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use pretune::{LiveTuner, Origin};
use pretune_cuda::Gpu;
use pretune_cuda::cudarc::driver::{CudaStream, sys};
use pretune_generated::{conv2d, rms_norm, transpose};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A table as the case asks for it, and one that always runs the default.
macro_rules! tables {
    ($op:ident, $gpu:expr, $live:expr) => {{
        let [mut tuned, mut untuned] = [(); 2].map(|()| $op::Table::new($gpu.clone()));
        if $live {
            tuned.enable_live_tuner(LiveTuner::default());
        }
        untuned.ignore_tuning();
        [tuned, untuned]
    }};
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result {
    let context = pretune_cuda::open_context(0)?;
    // SAFETY: there is one stream. cudarc's events between streams cannot be captured in a graph.
    unsafe { context.disable_event_tracking() };
    let (gpu, stream) = (Gpu::new(&context)?, context.new_stream()?);
    println!("{}", gpu.name()?);

    for (rows, cols, live) in [(4096, 1000, false), (3000, 2000, false), (3000, 2000, true)] {
        let (tables, key) = (tables!(transpose, gpu, live), transpose::Key { rows, cols });
        let host = values(rows * cols);
        let (input, mut out) = (stream.clone_htod(&host)?, stream.alloc_zeros::<f32>(rows * cols)?);
        let origin = tables[0].run(&stream, key, &mut out, &input)?;
        require_close(&stream.clone_dtoh(&out)?, &expected::transpose(&host, rows, cols), 0.0)?;
        report("transpose", key, origin, &stream, |table| tables[table].run(&stream, key, &mut out, &input))?;
    }

    for (rows, cols, live) in [(2048, 4096, false), (1000, 5120, false), (1000, 5120, true)] {
        let (tables, key, eps) = (tables!(rms_norm, gpu, live), rms_norm::Key { rows, cols }, 1e-6);
        let upload = |values: &[f32]| {
            stream.clone_htod(&Vec::from_iter(values.iter().map(|x| (x.to_bits() >> 16) as u16)))
        };
        let (host_x, host_weight) = (values(rows * cols), values(cols));
        let (x, weight, mut out) =
            (upload(&host_x)?, upload(&host_weight)?, stream.alloc_zeros::<u16>(rows * cols)?);
        let origin = tables[0].run(&stream, key, &mut out, &x, &weight, eps)?;
        let got = Vec::from_iter(
            stream.clone_dtoh(&out)?.into_iter().map(|bits| f32::from_bits(u32::from(bits) << 16)),
        );
        require_close(&got, &expected::rms_norm(&host_x, &host_weight, eps), 1e-2)?;
        report("rms_norm", key, origin, &stream, |table| {
            tables[table].run(&stream, key, &mut out, &x, &weight, eps)
        })?;
    }

    for (height, width, live) in [(1080, 1920, false), (1203, 1601, false), (1203, 1601, true)] {
        let (tables, key) = (tables!(conv2d, gpu, live), conv2d::Key { height, width });
        let (image, taps) = (values((height + 6) * (width + 6)), values(49));
        let (input, filter, mut out) = (
            stream.clone_htod(&image)?,
            stream.clone_htod(&taps)?,
            stream.alloc_zeros::<f32>(height * width)?,
        );
        let origin = tables[0].run(&stream, key, &mut out, &input, &filter)?;
        require_close(&stream.clone_dtoh(&out)?, &expected::conv2d(&image, &taps, height, width), 1e-4)?;
        report("conv2d", key, origin, &stream, |table| {
            tables[table].run(&stream, key, &mut out, &input, &filter)
        })?;
    }
    Ok(())
}

/// Scattered multiples of 1/128 from -1 to 1, which bf16 holds exactly.
fn values(len: usize) -> Vec<f32> {
    (0..len as u32).map(|i| f32::from((i.wrapping_mul(0x9e37_79b9) >> 24) as i8) / 128.0).collect()
}

fn require_close(got: &[f32], expected: &[f32], tolerance: f32) -> Result {
    let is_close = |i: &usize| (got[*i] - expected[*i]).abs() <= tolerance;
    match (0..expected.len()).find(|i| !is_close(i)) {
        Some(i) => Err(format!("element {i} is {} and should be {}", got[i], expected[i]).into()),
        None => Ok(()),
    }
}

/// Prints the time of `run(0)`, the tuned table, against that of `run(1)`, the default.
fn report(
    op: &str,
    key: impl std::fmt::Debug,
    origin: Origin,
    stream: &Arc<CudaStream>,
    mut run: impl FnMut(usize) -> std::result::Result<Origin, pretune::Error>,
) -> Result {
    const LAUNCHES: usize = 500;
    let mut micros = |table| -> Result<f64> {
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        (0..LAUNCHES).try_for_each(|_| run(table).map(drop))?;
        let graph = stream
            .end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
        let (graph, mut best) = (graph.ok_or("nothing was captured")?, f64::INFINITY);
        for _ in 0..5 {
            let started = Instant::now();
            graph.launch()?;
            stream.synchronize()?;
            best = best.min(started.elapsed().as_secs_f64() * 1e6 / LAUNCHES as f64);
        }
        Ok(best)
    };
    let (tuned, default, key) = (micros(0)?, micros(1)?, format!("{key:?}"));
    println!(
        "{op:<10}{key:<36}{:<8} right  {tuned:6.2} µs, default {default:6.2} µs, {:.2}x",
        origin.name(),
        default / tuned
    );
    Ok(())
}
