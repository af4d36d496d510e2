//! A table launches a Triton kernel just as Triton does.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{TWICE, twice};
use crate::support::deploy::{add_crate, cargo};
use crate::support::project::{Project, Ran, TUNE, VERIFY};
use crate::support::stand_in::StandIn;

const OPS: [&str; 3] = ["scale", "product", "copy"];
const FILES: [(&str, &str); 6] = [
    ("kernels.py", include_str!("../fixtures/triton/kernels.py")),
    ("helpers.py", include_str!("../fixtures/triton/helpers.py")),
    ("launch.py", include_str!("../fixtures/triton/launch.py")),
    ("scale.ron", include_str!("../fixtures/triton/scale.ron")),
    ("product.ron", include_str!("../fixtures/triton/product.ron")),
    ("copy.ron", include_str!("../fixtures/triton/copy.ron")),
];

/// Compares the machine code, the geometry and every byte of the parameters.
fn require_the_same_launches(arch: u32) {
    let (project, name) = (StandIn::new(arch, &FILES), format!("launches_{arch}"));
    for op in OPS {
        project.run(&format!("tune {op}.ron --predict exact")).succeeds();
    }
    add_crate(&project, &name, 2024, include_str!("../fixtures/triton/main.rs"));
    let cuda = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("cuda");
    project.edit(
        "Cargo.toml",
        "[dependencies]\n",
        &format!("[dependencies]\npretune-cuda = {{ path = {cuda:?} }}\n"),
    );
    let builds = OPS.map(|op| format!("pretune_codegen::build(\"{op}.tuned.ron\").unwrap();"));
    project.write("build.rs", format!("fn main() {{ {} }}", builds.join(" ")));
    Ran::of(cargo(&project, "build").env("PRETUNE_PYTHON", "/nowhere")).succeeds();

    project.take_launches();
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join("deployed/debug").join(name);
    project.execute(Command::new(binary).env_clear()).succeeds();
    let ours = project.take_launches();
    let mut python = Command::new("python3");
    python
        .arg("launch.py")
        .env("TRITON_LIBCUDA_PATH", project.path("driver"))
        .env("TRITON_CACHE_DIR", project.path("cache"));
    project.execute(&mut python).succeeds();
    let theirs = project.take_launches();
    assert_eq!((ours.len(), theirs.len()), (8, 8));
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

#[test]
#[ignore = "needs Triton, cc and Python's headers"]
fn triton_and_a_table_make_the_same_launches_with_tensor_maps() {
    require_the_same_launches(90);
}

#[test]
#[ignore = "needs Triton, cc and Python's headers"]
fn triton_and_a_table_make_the_same_launches_where_descriptors_are_pointers() {
    require_the_same_launches(80);
}

#[test]
#[ignore = "needs Triton and cc"]
fn triton_hints_are_guards_and_some_default_has_none() {
    let project = StandIn::new(90, &twice(TWICE));
    project.run(TUNE).succeeds();
    let plan = &project.show()[0]["plan"];
    assert_eq!(Vec::from_iter(plan.as_object().unwrap().keys()), ["BLOCK", "num_warps"]);

    let results = project.results();
    let guards = |plan: pretune_schema::results::Choice<'_>| {
        Vec::from_iter(plan.guards().map(|it| it.node.to_string())).join(", ")
    };
    let defaults =
        Vec::from_iter(pretune_schema::results::defaults(&[&results.devices[0]]).into_iter().map(guards));
    let aligned = "alignment(out) >= 16, alignment(x) >= 16";
    // The last is PTX, for other GPUs.
    assert_eq!(defaults, [&format!("{aligned}, n % 16 == 0"), aligned, "", ""]);
    project.run("explain op.tuned.ron --key n=77 --json").succeeds().says(r#""origin":"default""#);
    project.run("header op.tuned.ron --key n=1000").fails_with("`pretune gen --c-api`");
}

#[test]
#[ignore = "needs Triton and cc"]
fn triton_kernels_are_steps_of_a_chain() {
    let project = StandIn::new(90, &twice(TWICE));
    let step = |name| {
        format!(
            r#"(name: "{name}", run: [Triton(file: "k.py", entry: "twice", params: {{"BLOCK": [128, 256]}},
                default: {{"BLOCK": 128}}, grid: ["ceil_div(n, BLOCK)"])])"#
        )
    };
    let chain = format!(
        r#"Chain(name: "both", input: (buffer: "x"), output: (buffer: "out"), steps: [{}, {}]), "#,
        step("first"),
        step("second")
    );
    project.edit("op.ron", "sources: [", &format!("sources: [{chain}"));
    project.run(TUNE).succeeds();
    project.run("check op.tuned.ron").succeeds();
    project.run(VERIFY).succeeds();
    let plans = project.run("show op.tuned.ron --plans").succeeds().stdout;
    assert!(
        plans.contains("first.BLOCK=128 first.hints=yyny") && plans.contains("second.hints=yynn"),
        "{plans}"
    );
    project.edit("op.ron", r#"default: {"BLOCK": 128}"#, r#"default: {"BLOCK": 256}"#);
    project.run("check op.tuned.ron").fails_with("the steps of `both` changed");
}

const EXAMPLE: [(&str, &str); 2] = [
    ("op.ron", include_str!("../../../../examples/triton-product/product.ron")),
    ("product.py", include_str!("../../../../examples/triton-product/product.py")),
];

#[test]
#[ignore = "needs Triton"]
fn triton_compiles_the_example_that_competes_in_a_matmul() {
    Project::new(&EXAMPLE).run("tune op.ron --dry-run").succeeds().says("product.py").says("with no error");
}

#[test]
#[ignore = "needs a GPU of sm_90, Triton, NVRTC and cuBLAS"]
fn gpu_a_triton_product_with_descriptors_matches_the_reference() {
    let project = Project::new(&EXAMPLE);
    project.edit(
        "op.ron",
        "[128, 4096, 4096], [1024, 1024, 1024], [2048, 3072, 768], [4096, 4096, 4096]",
        "[200, 520, 1032]",
    );
    let listed = project.run("list op.ron --key m=200,n=520,k=1032 --time --budget 40").succeeds().stdout;
    assert!(listed.contains("product BLOCK_K") && !listed.contains("wrong output"), "{listed}");
    project.tune("--budget 20");
    assert!(project.results().devices[0].unsound.is_empty());
}

#[test]
#[ignore = "needs a GPU and Triton"]
fn gpu_a_triton_kernel_that_drops_its_tail_is_rejected() {
    let project = Project::new(&twice(&TWICE.replace("), mask=i < n)", "), mask=i < n - (BLOCK == 256))")));
    for line in project.tune("") {
        assert_eq!((&line["plan"]["BLOCK"], &line["rejected"]), (&json!(1024), &json!({"wrong_output": 2})));
    }
    project.run(VERIFY).succeeds();
}
