//! Compiles the results in.

fn main() {
    pretune_codegen::build("stencil.tuned.ron").unwrap();
}
