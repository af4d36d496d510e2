fn main() {
    pretune_codegen::Config::new()
        .build(&["tables/imported.tuned.ron", "tables/transpose.tuned.ron"])
        .unwrap();
}
