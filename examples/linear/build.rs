//! Compiles the results in.

fn main() -> Result<(), pretune_codegen::Diagnostic> {
    pretune_codegen::Config::new().build(&[
        "experts.tuned.ron",
        "invariant.tuned.ron",
        "linear.tuned.ron",
        "scaled.tuned.ron",
    ])
}
