//! Outputs that are written in part, or have more than one right value.

use serde_json::json;

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY};

const BOX: &str = r#"Box(shape: ["n + 2", "n + 2"], from: [1, 1], to: ["n + 1", "n + 1"])"#;

/// Way 1 writes into the halo, and way 2 skips a row. Way 3 has an error that is far smaller than the values in
/// the halo.
fn stencil(written: &str, reference_way: usize) -> Project {
    let spec = format!(
        r#"Op(name: "inner", key: ["n"], shapes: List([[6]]),
        args: [
            Buffer(name: "out", of: F32, len: "(n + 2) ** 2", access: Write, written: {written}),
            Buffer(name: "x", of: F32, len: "(n + 2) ** 2", access: Read),
            Scalar(name: "n", of: Usize, value: "n"),
        ],
        sources: [Rust(file: "k.rs", entry: "inner", params: {{"WAY": [0, 1, 2, 3]}}, default: {{"WAY": 0}})],
        reference: Rust(file: "k.rs", entry: "inner", params: {{"WAY": [{reference_way}]}}))"#
    );
    let kernel = "pub fn inner(out: &mut [f32], x: &[f32], n: usize) {
        for row in 1..=n - usize::from(WAY == 2) { for i in (1..=n + usize::from(WAY == 1)).map(|col| row * (n + 2) + col) {
            out[i] = x[i] * if WAY == 3 { 1.01e-6 } else { 1e-6 }; } } }";
    Project::new(&[("op.ron", &spec), ("k.rs", kernel)])
}

#[test]
fn a_box_must_be_written_in_full_and_its_halo_kept_whatever_the_reference_does_there() {
    let project = stencil(BOX, 1);
    project.run(TUNE).succeeds().says("wrote `out[15]`, outside its `written` region");
    assert_eq!(project.show()[0]["rejected"], json!({"stray_write": 1, "wrong_output": 2}));
    let main = "let (mut table, mut out) = (op::Table::for_host().unwrap(), [7.0; 9]);
        table.enable_live_tuner(Default::default()).unwrap();
        assert_eq!(table.run(op::Key { n: 1 }, &mut out, &[0.0; 9]), Ok(pretune::Origin::Live));
        assert_eq!(out, [7.0, 7.0, 7.0, 7.0, 0.0, 7.0, 7.0, 7.0, 7.0]);";
    deploy(&project, "inner", main);
}

#[test]
fn the_region_may_be_whatever_the_reference_writes() {
    assert_eq!(
        stencil("AsReference", 0).tune("")[0]["rejected"],
        json!({"stray_write": 1, "wrong_output": 2})
    );
}

#[test]
fn what_is_kept_is_kept_to_the_bit_whatever_the_tolerance_or_the_checker() {
    for written in [BOX, "AsReference"] {
        let project = stencil(&format!("{written}, tolerance: (absolute: 1e9), constant: true"), 0);
        assert_eq!(project.tune("")[0]["rejected"], json!({"stray_write": 1}));
        project.write("any.rs", "pub fn any(_: &[f32], _: &[f32], _: usize, _: &[f32], _: &mut [u32]) {}");
        project.edit(
            "op.ron",
            "reference:",
            r#"checkers: {"out": Rust(file: "any.rs", entry: "any")}, reference:"#,
        );
        assert_eq!(project.tune("")[0]["rejected"], json!({"stray_write": 1}));
    }
}

#[test]
fn a_region_that_is_all_nan_is_refused_though_its_halo_is_finite() {
    let project = stencil(BOX, 0);
    project.edit("k.rs", "{ 1e-6 }", "{ f32::NAN }");
    project.run(TUNE).fails_with("most of `out` is NaN");
}

#[test]
fn a_box_that_leaves_its_array_is_refused() {
    stencil(&BOX.replace("to: [\"n + 1\"", "to: [\"n + 3\""), 0)
        .run(TUNE)
        .fails_with("op.ron:3:")
        .says("leaves its array");
}

#[test]
fn a_checker_accepts_another_right_answer_and_is_itself_checked() {
    let spec = r#"Op(name: "order", key: ["n"], shapes: List([[50]]),
        args: [Buffer(name: "ids", of: U32, len: "n", access: Write), Buffer(name: "x", of: U8, len: "n", access: Read, fill: Range(0, 4))],
        sources: [Rust(file: "k.rs", entry: "order", params: {"WAY": [0, 1, 2]}, default: {"WAY": 0})],
        reference: Rust(file: "k.rs", entry: "order", params: {"WAY": [0]}),
        checkers: {"ids": Rust(file: "check.rs", entry: "same_keys")})"#;
    // Way 1 breaks ties the other way, and way 2 sorts the wrong way.
    let kernel = "pub fn order(ids: &mut [u32], x: &[u8]) {
        (0..x.len()).for_each(|i| ids[i] = if WAY == 1 { x.len() - 1 - i } else { i } as u32);
        ids.sort_by_key(|&id| if WAY == 2 { !x[id as usize] } else { x[id as usize] }); }";
    let checker = "pub fn same_keys(ids: &[u32], x: &[u8], expected: &[u32], wrong: &mut [u32]) {
        wrong[0] = ids.iter().zip(expected).filter(|&(&a, &b)| x[a as usize] != x[b as usize]).count() as u32; }";
    let project = Project::new(&[("op.ron", spec), ("k.rs", kernel), ("check.rs", checker)]);
    project.run(TUNE).succeeds().says("WAY=2 on n=50: wrong output: the checker of `ids` counts");
    assert_eq!(project.show()[0]["rejected"], json!({"wrong_output": 1}));
    project.run(VERIFY).succeeds();

    project.edit("check.rs", "!=", "==");
    project.run("check op.tuned.ron").fails_with("check.rs changed since tuning");
    project
        .run(TUNE)
        .fails_with("the reference failed on n=50: wrong output: the checker of `ids` counts 50 wrong");
}
