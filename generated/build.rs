//! Makes a table of each results file.

fn main() -> Result<(), pretune_codegen::Diagnostic> {
    pretune_codegen::Config::new().build(&[
        "conv2d.tuned.ron",
        "fft.tuned.ron",
        "fft_in_place.tuned.ron",
        "matmul_bf16.tuned.ron",
        "matmul_bias_bf16.tuned.ron",
        "matmul_fp8_block.tuned.ron",
        "resnet50.tuned.ron",
        "rms_norm.tuned.ron",
        "transpose.tuned.ron",
    ])
}
