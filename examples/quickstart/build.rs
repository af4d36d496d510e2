fn main() {
    let device = if cfg!(feature = "gpu") { "gpu" } else { "cpu" };
    pretune_codegen::build(format!("{device}/transpose.tuned.ron")).unwrap();
}
