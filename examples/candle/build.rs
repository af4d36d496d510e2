//! Compiles the results in.

fn main() {
    pretune_codegen::build("affine.tuned.ron").unwrap();
}
