//! Runs the transpose that `../run` has just tuned, on a tuned key and on another.

mod transpose {
    include!(concat!(env!("OUT_DIR"), "/transpose.rs"));
}

use transpose::{Key, Table};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[cfg(not(feature = "gpu"))]
fn run(key: Key, input: &[f32]) -> Result<(Vec<f32>, &'static str, pretune::Origin)> {
    let table = Table::for_host()?;
    let mut out = vec![0.0; input.len()];
    let origin = table.run(key, &mut out, input)?;
    Ok((out, table.plan(key)?.plan.id, origin))
}

#[cfg(feature = "gpu")]
fn run(key: Key, input: &[f32]) -> Result<(Vec<f32>, &'static str, pretune::Origin)> {
    let context = pretune_cuda::open_context(0)?;
    let table = Table::new(pretune_cuda::Gpu::new(&context)?)?;
    let stream = context.default_stream();
    let (input, mut out) = (stream.clone_htod(input)?, stream.alloc_zeros::<f32>(input.len())?);
    let origin = table.run(&stream, key, &mut out, &input)?;
    Ok((stream.clone_dtoh(&out)?, table.plan(key)?.plan.id, origin))
}

fn main() -> Result<()> {
    for key @ Key { rows, cols } in [Key { rows: 1024, cols: 1024 }, Key { rows: 300, cols: 700 }] {
        let input: Vec<f32> = (0..rows * cols).map(|i| i as f32).collect();
        let (out, plan, origin) = run(key, &input)?;
        assert!((0..rows * cols).all(|i| out[i % cols * rows + i / cols] == input[i]));
        println!("{rows} x {cols} is right, by {plan} ({})", origin.name());
    }
    Ok(())
}
