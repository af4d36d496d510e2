//! Compiles the results in.

fn main() {
    pretune_codegen::build("attention.tuned.ron").unwrap();
}
