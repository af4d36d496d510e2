fn main() -> Result<(), pretune_codegen::Diagnostic> {
    let ops = ["layers", "layers_alone", "attention", "attention_alone"];
    pretune_codegen::Config::new()
        .c_api("tables/ranges.h")
        .build(&ops.map(|op| format!("tables/{op}.tuned.ron")))
}
