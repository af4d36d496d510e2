//! Wrong candidates are rejected, and right ones are not.

use serde_json::json;

use crate::support::project::{Project, TUNE};

#[test]
fn case_6_a_fast_candidate_that_writes_half_of_the_output_is_rejected() {
    let project = Project::probing(&[64], &[200, 2]);
    project
        .run(TUNE)
        .succeeds()
        .says("`out[32]` is NaN")
        .says("perhaps never written")
        .says("32 of 64 elements differ");
    assert_eq!(project.show()[0]["plan"], json!({"WAY": 200}));
    assert_eq!(project.show()[0]["rejected"], json!({"wrong_output": 1}));
}

#[test]
fn case_7_a_first_candidate_that_is_wrong_and_fastest_is_rejected_and_never_serves_a_miss() {
    let project = Project::probing(&[64], &[1, 100, 900]);
    project
        .run(TUNE)
        .succeeds()
        .says("the default was rejected")
        .says("`out[63]` is")
        .says("with a tolerance of");
    let line = &project.show()[0];
    assert_eq!(
        (&line["plan"], &line["tried"], &line["rejected"]),
        (&json!({"WAY": 100}), &json!(3), &json!({"wrong_output": 1}))
    );
    project.write("miss.csv", "n\n65\n");
    project
        .run("explain op.tuned.ron --shapes miss.csv")
        .succeeds()
        .says("WAY=100 stands in for the default");
}

#[test]
fn writes_past_a_buffer_or_into_an_input_are_rejected() {
    let project = Project::probing(&[63], &[100, 3, 4]);
    project
        .run(&format!("{TUNE} -v"))
        .succeeds()
        .says("wrote `out[63]`, past the end")
        .says("wrote `x[5]`, but that buffer is `Read`");
    assert_eq!(project.show()[0]["rejected"], json!({"stray_write": 2}));
}

#[test]
fn a_candidate_that_goes_wrong_or_dies_only_in_the_final_round_is_still_caught() {
    let line = &Project::probing(&[64], &[300, 9, 10, 100]).tune("")[0];
    assert_eq!(
        (&line["plan"], &line["rejected"]),
        (&json!({"WAY": 100}), &json!({"wrong_output": 1, "crash": 1}))
    );
}

#[test]
fn whether_a_plans_bits_repeat_is_recorded() {
    let project = Project::probing(&[64], &[100, 12]);
    project.tune("");
    let plans = &project.results().devices[0].entries[0].plans;
    assert_eq!(
        Vec::from_iter(plans.iter().map(|plan| (plan.params.to_string(), plan.repeatable))),
        [("WAY=12".into(), false), ("WAY=100".into(), true)]
    );
}

#[test]
fn if_every_candidate_or_the_reference_fails_the_run_says_why() {
    let project = Project::probing(&[64], &[1, 13]);
    project.run(TUNE).fails_with("every candidate failed").says("planted compile error").says("probe.rs:");
    project.run(TUNE).fails_with("every candidate failed");
    for (from, to, why) in [
        ("= x[i] + x[i]", "+= 2.0 * x[i]", "must be written in full"),
        ("+= 2.0 * x[i]", "= x[i + 1]", "out of bounds"),
    ] {
        project.edit("plain.rs", from, to);
        project.run(TUNE).fails_with("the reference failed on n=64").says(why);
    }
}

#[test]
fn sums_in_another_order_in_place_updates_and_indices_pass() {
    let spec = r#"Op(name: "scatter", key: ["n", "bins"], shapes: List([[50000, 7]]),
        args: [
            Buffer(name: "sums", of: F32, len: "bins", access: ReadWrite, fill: Constant(1)),
            Buffer(name: "counts", of: U32, len: "bins", access: Write),
            Buffer(name: "bin", of: U16, len: "n", access: Read, fill: Range(0, "bins")),
            Buffer(name: "x", of: F32, len: "n", access: Read),
        ],
        sources: [Rust(file: "k.rs", entry: "scatter<STEP>", params: {"STEP": [1, 2, 8]}, default: {"STEP": 1})],
        reference: Rust(file: "k.rs", entry: "scatter<1>"))"#;
    let kernel = "pub fn scatter<const S: usize>(sums: &mut [f32], counts: &mut [u32], bin: &[u16], x: &[f32]) {
        assert!(sums.iter().all(|&sum| sum == 1.0), \"every launch starts from the initial values\");
        counts.fill(0);
        for i in (0..S).flat_map(|first| (first..x.len()).step_by(S)) { sums[bin[i] as usize] += x[i]; counts[bin[i] as usize] += 1; } }";
    let line = &Project::new(&[("op.ron", spec), ("k.rs", kernel)]).tune("")[0];
    assert_eq!((&line["tried"], &line["rejected"]), (&json!(3), &json!({})));
}

#[test]
fn inputs_and_outputs_may_come_from_npy_files() {
    let npy = |values: [f64; 2]| {
        let header = "{'descr': '<f8', 'fortran_order': False, 'shape': (2,), }\n";
        [
            b"\x93NUMPY\x01\x00",
            &[header.len() as u8, 0][..],
            header.as_bytes(),
            values.map(f64::to_le_bytes).as_flattened(),
        ]
        .concat()
    };
    let project = Project::probing(&[2], &[100, 1]);
    project.edit("op.ron", "access: Read)", r#"access: Read, fill: Npy("x_{n}.npy"))"#);
    project.edit("op.ron", r#"Rust(file: "plain.rs", entry: "plain")"#, r#"Npy({"out": "out.npy"})"#);
    project.run(TUNE).fails_with("x_2.npy");
    project.write("x_2.npy", npy([1.5, -4.0]));
    project.write("out.npy", npy([3.0, -8.0]));
    assert_eq!(project.tune("")[0]["plan"], json!({"WAY": 100}));
    project.write("out.npy", npy([3.0, -8.08]));
    assert_eq!(project.tune("")[0]["plan"], json!({"WAY": 1}));
}

#[test]
fn a_key_on_which_everything_fails_loses_its_plan_and_gets_no_default() {
    let project = Project::probing(&[8, 9], &[100]);
    project.edit(
        "probe.rs",
        "match WAY {",
        r#"match if n % 2 == 1 && std::fs::exists("fail").unwrap() { 1 } else { WAY } {"#,
    );
    assert_eq!(project.tune("").len(), 2);
    project.write("fail", "");
    project.run(&format!("{TUNE} --refresh")).fails_with("n=9 has no plan");
    assert_eq!(project.show().len(), 1);
    project.run("check op.tuned.ron").fails_with("every candidate failed on n=9");
    project.write("miss.csv", "n\n9\n");
    project.run("explain op.tuned.ron --shapes miss.csv").fails_with("no plan is legal for n=9");
}

#[test]
fn a_tiny_in_place_kernel_never_meets_its_own_output() {
    let spec = r#"Op(name: "lookup", key: ["n"], shapes: List([[4]]),
        args: [Buffer(name: "x", of: U32, len: "n", access: ReadWrite, fill: Range(0, 2))],
        sources: [Rust(file: "k.rs", entry: "lookup")], reference: Rust(file: "k.rs", entry: "lookup"))"#;
    let kernel = "pub fn lookup(x: &mut [u32]) { x.iter_mut().for_each(|x| *x = [5, 6][*x as usize]) }";
    let project = Project::new(&[("op.ron", spec), ("k.rs", kernel)]);
    for flags in ["", "--cold all", "--cold all --cold-copies 1 --refresh"] {
        assert_eq!(project.tune(flags)[0]["rejected"], json!({}));
    }
}
