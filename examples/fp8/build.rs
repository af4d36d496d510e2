//! Compiles the results in, with functions for C.

fn main() -> Result<(), pretune_codegen::Diagnostic> {
    let header = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("fp8.h");
    pretune_codegen::Config::new().c_api(header).build(&[
        "../../generated/matmul_fp8_block.tuned.ron",
        "experts_bf16.tuned.ron",
        "experts_fp8.tuned.ron",
        "matmul_fp8_row.tuned.ron",
        "matmul_fp8_tensor.tuned.ron",
    ])
}
