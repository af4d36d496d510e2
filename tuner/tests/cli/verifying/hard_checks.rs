//! The harder checks of finalists, which look for faults that ordinary data does not show.

use serde_json::json;

use crate::support::project::{Project, TUNE, VERIFY};
use crate::support::shortcut::{DOUBLE, FLOATS, project, served};

const MAXIMUM: &str = "out[0] = x.iter().fold(f32::MIN, |a, &b| a.max(b))";
const SOFTMAX: &str = "let most = x.iter().fold(f32::MIN, |a, &b| a.max(b));
    let sum: f32 = x.iter().map(|x| (x - most).exp()).sum();
    out.iter_mut().zip(x).for_each(|(out, x)| *out = (x - most).exp() / sum)";

/// Makes a project whose op has one output element.
fn reduction(shapes: &str, parameters: &str, right: &str, fast: &str) -> Project {
    let project = project(shapes, parameters, right, fast);
    project.edit("op.ron", r#"len: "n", access: Write"#, "len: 1, access: Write");
    project
}

#[track_caller]
fn require_rejected(project: &Project, why: &str) {
    project.run(&format!("{TUNE} -v")).succeeds().says(why);
    let line = &project.show()[0];
    assert_eq!((&line["plan"], &line["rejected"]), (&json!({"FAST": 0}), &json!({"wrong_output": 1})));
}

#[track_caller]
fn require_kept(project: &Project) {
    let line = &project.tune("")[0];
    assert_eq!((&line["plan"], &line["rejected"]), (&json!({"FAST": 1}), &json!({})));
}

#[test]
fn a_maximum_that_skips_either_end_or_starts_from_zero_is_rejected() {
    for (from, to, why) in [
        ("x.iter()", "x[1..].iter()", "outliers at the ends of each input"),
        ("x.iter()", "x[..x.len() - 1].iter()", "outliers at the ends of each input"),
        ("f32::MIN", "0.0f32", "is 0.0 and should be -"),
    ] {
        require_rejected(&reduction("[5000]", FLOATS, MAXIMUM, &MAXIMUM.replace(from, to)), why);
    }
}

#[test]
fn a_maximum_that_skips_the_tail_of_an_inner_row_is_rejected() {
    let rows = "x.chunks(500).enumerate().for_each(|(row, x)| out[row] = x[..END].iter().fold(-1e9, |a, &b| b.max(a)))";
    let project = project("[3]", FLOATS, &rows.replace("END", "500"), &rows.replace("END", "500 - row % 2"));
    project.edit("op.ron", r#"["n"], shapes: Grid({"#, r#"["n", "cols"], shapes: Grid({"cols": [500], "#);
    project.edit("op.ron", r#""n", access: Read"#, r#""n * cols", access: Read"#);
    require_rejected(&project, "outliers at the ends of each row");
}

#[test]
fn a_softmax_needs_its_maximum_unless_the_spec_bounds_its_data() {
    let project = project("[500]", FLOATS, SOFTMAX, &SOFTMAX.replace("x - most", "x - 0.0 * most"));
    require_rejected(&project, "with large outliers");
    project.edit("op.ron", "access: Read", "access: Read, fill: Range(-4, 4)");
    require_kept(&project);
}

#[test]
fn integers_overflow_a_narrow_accumulator() {
    let sum =
        |of: &str| format!("out[0] = x.iter().fold(0{of}, |sum, &x| sum.wrapping_add(x as {of})).into()");
    let project = reduction("[100]", "out: &mut [i64], x: &[i32]", &sum("i64"), &sum("i32"));
    project.edit("op.ron", r#""out", of: F32"#, r#""out", of: I64"#);
    project.edit("op.ron", "F32", "I32");
    require_rejected(&project, " integers ");
}

#[test]
fn a_plan_that_ignores_a_scalar_is_rejected_unless_a_guard_says_so() {
    let parameters = format!("{FLOATS}, factor: f32");
    let project = project("[64]", &parameters, &DOUBLE.replace("2.0", "factor"), DOUBLE);
    project.edit("op.ron", "access: Read)", r#"access: Read), Scalar(name: "factor", of: F32, sample: 2.0)"#);
    require_rejected(&project, "with `factor` = ");
    project.edit("op.ron", "default:", r#"require: ["not FAST or factor == 2.0"], default:"#);
    require_kept(&project);
}

#[test]
fn a_plan_that_is_wrong_once_in_200_launches_is_rejected() {
    let flaky = format!(
        "{DOUBLE}; static RUNS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        if RUNS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 200 == 199 {{ out[3] = 9.0 }}"
    );
    require_rejected(&project("[64]", FLOATS, DOUBLE, &flaky), "`out[3]` is 9.0");
}

#[test]
fn what_lies_around_an_input_spoils_a_plan_that_reads_it() {
    for offset in ["-1", "x.len() as isize"] {
        let fast =
            format!("{DOUBLE}; out[0] += 0.0 * unsafe {{ x.as_ptr().offset({offset}).read_volatile() }}");
        require_rejected(&project("[64]", FLOATS, DOUBLE, &fast), "`out[0]` is NaN");
    }
}

#[test]
fn a_plan_that_needs_aligned_buffers_gets_a_guard() {
    let fast = format!("let x = &x[x.as_ptr().align_offset(32)..]; {DOUBLE}");
    let project = project("[64]", FLOATS, DOUBLE, &fast);
    project.run(TUNE).succeeds().says(r#"require: ["not (FAST == 1) or alignment(x) >= 32"],"#);
    assert_eq!(served(&project, ["64"]), ["fast"]);
    project.run("gen op.tuned.ron -o table.rs").succeeds();
    assert!(project.read("table.rs").contains("alignment(x) >= 32"));
}

#[test]
fn nobody_is_held_to_data_that_the_default_cannot_take_and_that_is_said_once() {
    let unshifted = SOFTMAX.replace("x - most", "x - 0.0 * most");
    let project = project("[300, 500]", FLOATS, &unshifted, &unshifted);
    project.write("plain.rs", format!("pub fn plain({FLOATS}) {{ {SOFTMAX} }}"));
    assert_eq!(project.run(TUNE).succeeds().stderr.matches("data that the op cannot take").count(), 1);
    require_kept(&project);
}

#[test]
fn data_is_found_that_makes_a_constant_output_vary() {
    let filter = "out.iter_mut().zip(x).for_each(|(out, &x)| *out = if x > 6.0 { x } else { 0.0 })";
    require_rejected(&project("[64]", FLOATS, filter, "out.fill(0.0)"), "is 0.0 and should be");
}

#[test]
fn a_key_whose_output_proves_nothing_is_refused_unless_the_op_says_that_it_is_constant() {
    let filter = "out.iter_mut().zip(x).for_each(|(out, &x)| *out = if x > 1e6 { x } else { 0.0 })";
    let project = project("[64]", FLOATS, filter, "out.fill(0.0)");
    project
        .run(TUNE)
        .fails_with("all of `out` is within its tolerance of 0")
        .says("set a `fill` that suits the op on `x`");
    project.edit("op.ron", "access: Write", "access: Write, constant: true");
    require_kept(&project);
    project.edit("op.ron", ", constant: true", "");
    project.edit("op.ron", "access: Read", "access: Read, fill: Range(0, 2e6)");
    require_rejected(&project, "is 0.0 and should be");
}

#[test]
fn a_default_for_a_kind_that_was_not_tuned_is_verified_too() {
    let wrong_if_odd = format!("{DOUBLE}; if PARITY == \"odd\" {{ out[0] = 7.0 }}");
    let project = project("[64], \"parity\": [\"even\"]", FLOATS, DOUBLE, DOUBLE);
    project.edit(
        "op.ron",
        r#"key: ["n"]"#,
        r#"key: ["n", "parity"], kinds: {"parity": ["even", "odd", "any"]}"#,
    );
    project.edit("op.ron", "default:", r#"specialise: {"PARITY": "parity"}, default:"#);
    project.edit("k.rs", &format!("{DOUBLE}; while"), &format!("{wrong_if_odd}; while"));
    project.tune("");
    assert_eq!(served(&project, ["n=64,parity=odd", "n=64,parity=any"]), ["none", "default"]);
}

#[test]
fn a_winner_that_had_weaker_checks_keeps_its_times_if_it_passes_and_is_replaced_if_not() {
    let lapses =
        format!("{MAXIMUM}; if out[0] < 0.0 && std::fs::exists(\"lapse\").unwrap() {{ out[0] = 0.0 }}");
    let project = reduction("[500]", FLOATS, MAXIMUM, &lapses);
    require_kept(&project);
    let (before, forget_the_checks) = (project.show(), || project.edit("op.tuned.ron", "checks: 1,", ""));
    forget_the_checks();
    project.run("check op.tuned.ron").succeeds().says("the plans of 1 key had weaker checks");
    assert_eq!(project.tune(""), before);
    assert!(!project.run("check op.tuned.ron").succeeds().stderr.contains("warning"));

    forget_the_checks();
    project.write("lapse", "");
    project.run(VERIFY).fails_with("is 0.0 and should be -");
    require_rejected(&project, "is 0.0 and should be -");
}

#[test]
fn neither_narrow_inputs_nor_an_ill_conditioned_op_pass_a_fault_off_as_rounding() {
    for (of, right) in [("f64", "factor * x"), ("f32", "factor * (50.0 * x).sin()")] {
        let parameters = format!("out: &mut [{of}], x: &[f32], factor: f32");
        let right = format!("out.iter_mut().zip(x).for_each(|(out, x)| *out = ({right}).into())");
        let project = project("[64]", &parameters, &right, &right.replace("factor", "2.0"));
        project.edit("op.ron", r#""out", of: F32"#, &format!(r#""out", of: {}"#, of.to_uppercase()));
        project.edit(
            "op.ron",
            "access: Read)",
            r#"access: Read), Scalar(name: "factor", of: F32, sample: 2.0)"#,
        );
        require_rejected(&project, "with `factor` = ");
    }
}

#[test]
fn a_right_plan_may_round_otherwise_where_hostile_data_makes_the_op_ill_conditioned() {
    let wave = |angle: &str| format!("out.iter_mut().zip(x).for_each(|(out, &x)| *out = ({angle}).sin())");
    require_kept(&project("[500]", FLOATS, &wave("30.0 * x"), &wave("x / 0.1 * 3.0")));
}

#[test]
fn plans_that_crash_on_misaligned_buffers_each_get_the_guard_that_they_need() {
    let fast = format!("if x.as_ptr().align_offset(NEED) != 0 {{ std::process::abort() }} {DOUBLE}");
    let project = project("[64]", FLOATS, DOUBLE, &fast);
    project.edit("op.ron", "[0, 1]}, default: {", r#"[0, 1], "NEED": [4, 8, 32]}, default: {"NEED": 4, "#);
    project.tune("");
    let restrictions = &project.results().devices[0].restrictions;
    let mut learned =
        Vec::from_iter(restrictions.iter().map(|it| format!("{}: {}", it.params, it.condition())));
    learned.sort();
    assert_eq!(learned, ["FAST=1 NEED=32: alignment(x) >= 32", "FAST=1 NEED=8: alignment(x) >= 8"]);
}
