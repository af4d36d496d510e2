//! Keys with kinds, and code that is specialised on the key.

use serde_json::json;

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY};

const SPEC: &str = r#"Op(name: "axpy", key: ["n", "type"], kinds: {"type": ["f32", "f64", "i32"]},
    shapes: List([[8, "f64"], [8, "f32"], [12, "f32"]]),
    args: [
        Buffer(name: "y", of: From("type"), len: "n", access: ReadWrite),
        Buffer(name: "x", of: From("type"), len: "n", access: Read),
        Scalar(name: "a", of: From("type"), sample: 3),
        Scratch(name: "staged", of: From("type"), len: "STEP"),
    ],
    sources: [Rust(file: "k.rs", entry: "axpy<type>", params: {"STEP": [1, 4, 8], "MODE": ["plain"]},
        specialise: {"EVEN": "n % 4 == 0"}, default: {"STEP": 1},
        require: ["n % STEP == 0", "STEP * sizeof(type) <= 32", "a < 100"])],
    reference: Rust(file: "k.rs", entry: "plain<type>", params: {"STEP": [1], "MODE": ["plain"], "EVEN": [false]}))"#;

const KERNEL: &str = "use std::ops::{AddAssign, Mul};
    pub fn plain<T: Copy + AddAssign + Mul<Output = T>>(y: &mut [T], x: &[T], a: T) { (0..x.len()).for_each(|i| y[i] += a * x[i]) }
    pub fn axpy<T: Copy + AddAssign + Mul<Output = T>>(y: &mut [T], x: &[T], a: T, staged: &mut [T]) {
        let started = std::time::Instant::now();
        assert!(MODE == \"plain\" && EVEN == (x.len() % 4 == 0) && staged.len() == STEP);
        plain(y, x, a);
        while started.elapsed().as_micros() < 800 / STEP as u128 {} }";

#[test]
fn one_table_serves_each_type_with_code_that_was_built_for_it() {
    let project = Project::new(&[("op.ron", SPEC), ("k.rs", KERNEL)]);
    let lines = project.tune("");
    let winners =
        Vec::from_iter(lines.iter().map(|line| (line["key"].clone(), line["plan"]["STEP"].clone())));
    let expected = [(8, "f32", 8), (8, "f64", 4), (12, "f32", 4)];
    assert_eq!(winners, expected.map(|(n, of, step)| (json!({"n": n, "type": of}), json!(step))));
    project.run(VERIFY).succeeds();

    project.write("ask.csv", "TYPE,n\nF64,8\ni32,7\n");
    let answers = project.run("explain op.tuned.ron --shapes ask.csv --json").succeeds().json();
    assert_eq!([&answers[0]["origin"], &answers[1]["origin"]], ["exact", "default"]);
    assert_eq!(answers[1]["plan"], json!({"EVEN": false, "MODE": "plain", "STEP": 1, "type": "i32"}));
}

#[test]
fn a_table_checks_types_and_has_a_default_for_words_that_were_not_tuned() {
    let project = Project::new(&[("op.ron", SPEC), ("k.rs", KERNEL)]);
    project.tune("");
    let main = r#"use op::{Key, Type}; use pretune::Origin;
        const _: () = assert!(op::lookup(&op::DEVICES[0], Key { n: 8, r#type: Type::F64 }).unwrap().params.step == 4);
        let (mut table, mut workspace) = (op::Table::for_host().unwrap(), [0; op::MAX_WORKSPACE_BYTES]);
        assert_eq!((workspace.len(), Type::ALL.map(Type::word)), (32 + 255, ["f32", "f64", "i32"]));
        let (mut y, mut z) = ([1.0_f64; 16], [1_i32; 7]);
        assert_eq!(table.run(Key { n: 8, r#type: Type::F64 }, &mut y, &[2.0; 8], 0.5, &mut workspace), Ok(Origin::Exact));
        assert_eq!(table.run(Key { n: 7, r#type: Type::I32 }, &mut z, &[2; 7], 4, &mut workspace), Ok(Origin::Default));
        assert_eq!((y[7], y[8], z), (2.0, 1.0, [9; 7]));
        let mut refusal = |of, a| table.run(Key { n: 8, r#type: of }, &mut y, &[2.0; 8], a, &mut workspace).unwrap_err().to_string();
        assert_eq!(refusal(Type::F32, 1.0), "axpy: `y` is of F64, but this key needs F32");
        assert!(refusal(Type::F64, 100.0).ends_with("requires that a < 100"));
        table.enable_live_tuner(Default::default()).unwrap();
        assert_eq!(table.run(Key { n: 16, r#type: Type::F64 }, &mut y, &[2.0; 16], 0.5, &mut workspace), Ok(Origin::Live));
        assert_eq!(table.plan(Key { n: 16, r#type: Type::F64 }, 0.5).unwrap().plan.params.r#type, "f64");"#;
    deploy(&project, "axpy", main);
}

#[test]
fn a_new_word_measures_nothing_again_and_a_dropped_one_takes_its_keys_along_only_with_prune() {
    let project = Project::new(&[("op.ron", SPEC), ("k.rs", KERNEL)]);
    let before = project.tune("--budget 1");
    project.edit("op.ron", r#""i32"]"#, r#""i64", "i32"]"#);
    project.run("check op.tuned.ron").succeeds();
    project.run(&format!("{TUNE} --budget 1")).succeeds().says("Nothing is left");
    assert!(project.show() == before && project.read("op.tuned.ron").contains(r#""type": "i64""#));
    project.edit("op.ron", r#"[8, "f64"], "#, "");
    project.edit("op.ron", r#""f64", "#, "");
    project.run(TUNE).fails_with("a key that the op no longer takes");
    assert_eq!(project.tune("--budget 1 --prune").len(), 2);
}

#[test]
fn a_winner_is_exported_as_macros() {
    let project = Project::new(&[("op.ron", SPEC), ("k.rs", KERNEL)]);
    project.tune("");
    project.run("header op.tuned.ron --key n=8,type=f64 --prefix AXPY_ -o tuned.h").succeeds();
    let header = project.read("tuned.h");
    let macros = Vec::from_iter(header.lines().filter(|line| !line.starts_with("/* ")));
    let expected = [
        "EVEN 1",
        "MODE plain",
        "STEP 4",
        "LAUNCH_SOURCE_AXPY 1",
        "LAUNCH_STAGED_BYTES 32",
        "LAUNCH_STAGED_ZEROED 0",
        "LAUNCH_IS_LEGAL(n_, y_, x_, a_) (((long long)(n_) == 8LL) && ((double)(a_) < 100LL))",
    ];
    assert_eq!(macros, expected.map(|text| format!("#define AXPY_{text}")));
    assert!(header.contains("/* It requires that n % 4 == 0. */"));
    project
        .run("header op.tuned.ron --key n=4000,type=f32")
        .succeeds()
        .says("was not tuned")
        .says("#define STEP 1");
    project.run("header op.tuned.ron --key n=8").fails_with("`--key` lacks `type`");
    project.run("header op.tuned.ron --key n=8,type=f16").fails_with("type=f32|f64|i32");
    project.run("header op.tuned.ron --key n=8,type=f32 -o op.ron").fails_with("would be replaced");
}
