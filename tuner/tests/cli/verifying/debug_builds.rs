//! A Rust plan must be right however the program that embeds it is compiled.

use serde_json::json;

use crate::support::project::{TUNE, VERIFY};
use crate::support::shortcut::{DOUBLE, FLOATS, project, served};

#[test]
fn a_plan_that_goes_wrong_only_under_another_profile_or_edition_is_rejected() {
    // A boxed slice's `into_iter` gives references in edition 2021, and values in 2024.
    let item_bytes = "Box::<[u8]>::from([0]).into_iter().map(|it| size_of_val(&it)).sum::<usize>()";
    for (fault, why) in [
        ("std::hint::black_box(x.len() - 65 + 1)".into(), "attempt to subtract with overflow"),
        ("debug_assert!(x.is_empty(), \"planted\")".into(), "planted"),
        ("if cfg!(debug_assertions) { out[1] = 9.0 }".into(), "`out[1]` is 9.0"),
        (format!("if {item_bytes} == 1 {{ out[2] = 9.0 }}"), "`out[2]` is 9.0"),
    ] {
        let project = project("[64]", FLOATS, DOUBLE, &format!("{DOUBLE}; {fault}"));
        project.run(TUNE).succeeds().says("in a debug build").says(why);
        assert_eq!(project.show()[0]["plan"], json!({"FAST": 0}));
    }
}

#[test]
fn a_kernel_for_one_edition_is_still_checked_and_may_wrap_on_purpose() {
    let fast = format!("{DOUBLE}; let gen = x.len() - 65; std::hint::black_box(gen)");
    let project = project("[64]", FLOATS, DOUBLE, &fast);
    project.run(TUNE).succeeds().says("attempt to subtract with overflow");
    project.edit("k.rs", "x.len() - 65", "x.len().wrapping_sub(65)");
    assert_eq!(project.tune("")[0]["plan"], json!({"FAST": 1}));
}

#[test]
fn a_plan_may_overflow_only_on_data_that_overflows_the_default() {
    let each = |value: &str| format!("out.iter_mut().zip(x).for_each(|(out, &x)| *out = {value})");
    for (right, fast, winner) in [("x + x", "x * 2", 1), ("x", "x * 2 - x", 0)] {
        let project = project("[64]", "out: &mut [i32], x: &[i32]", &each(right), &each(fast));
        project.edit("op.ron", "F32", "I32");
        assert_eq!(project.tune("")[0]["plan"], json!({"FAST": winner}), "{fast}");
    }
}

#[test]
fn a_default_that_overflows_on_untuned_sizes_gets_a_guard() {
    let project = project("[64]", FLOATS, DOUBLE, DOUBLE);
    project.edit("k.rs", "else {", "else { std::hint::black_box(x.len() - 16);");
    project.run(TUNE).succeeds().says("in a debug build");
    assert_eq!(served(&project, ["3", "100"]), ["fast", "default"]);
    project.run(VERIFY).succeeds();
}
