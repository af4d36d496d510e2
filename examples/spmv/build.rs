//! Compiles the results in.

fn main() {
    pretune_codegen::build("spmv.tuned.ron").unwrap();
}
