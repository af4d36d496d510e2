//! Builds whichever tables have been tuned, so that one family can be timed without the other.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=tables");
    let results = |op: &&str| format!("tables/{op}.tuned.ron");
    let mut ops = vec!["layers", "layers_alone", "attention", "attention_alone"];
    ops.retain(|op| Path::new(&results(op)).exists());
    pretune_codegen::Config::new()
        .c_api("tables/ranges.h")
        .build(&Vec::from_iter(ops.iter().map(results)))?;
    let modules = format!("tables!({});", ops.join(", "));
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("modules.rs"), modules)?)
}
