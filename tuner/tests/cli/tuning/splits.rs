//! Ops whose work is divided into groups at run time.

use serde_json::json;

use crate::support::project::Project;

/// Writes each row's group. Way 1 is slow if one group has all rows, and way 3 is wrong if a group is empty.
const KERNEL: &str = "use std::time::{Duration, Instant};
pub fn label(out: &mut [f32], counts: &[u32]) {
    let started = Instant::now();
    let groups = counts.iter().filter(|&&count| WAY != 3 || count > 0).enumerate();
    let labels = groups.flat_map(|(group, &count)| (0..count).map(move |row| (1000 * group as u32 + row) as f32));
    out.iter_mut().zip(labels).for_each(|(out, label)| *out = label);
    let is_in_one = counts.contains(&(out.len() as u32));
    while started.elapsed() < Duration::from_micros([400, if is_in_one { 900 } else { 100 }, 200, 50][WAY]) {}
}";

const SPEC: &str = r#"Op(name: "label", key: ["m"], shapes: List([[200]]),
    args: [
        Buffer(name: "out", of: F32, len: "m", access: Write),
        Buffer(name: "counts", of: U32, len: 4, access: Read, fill: Split("m")),
    ],
    sources: [Rust(file: "k.rs", entry: "label", params: {"WAY": [0, 1, 2, 3]}, default: {"WAY": 0})],
    reference: Rust(file: "k.rs", entry: "label", params: {"WAY": [0]}))"#;

#[test]
fn a_winner_is_right_and_no_slower_than_the_default_on_every_split() {
    let project = Project::new(&[("op.ron", SPEC), ("k.rs", KERNEL)]);
    let line = &project.tune("")[0];
    assert_eq!((&line["plan"], &line["rejected"]), (&json!({"WAY": 2}), &json!({"wrong_output": 1})));
    let plans = project.run("show op.tuned.ron --plans").succeeds().stdout;
    assert!(plans.contains("WAY=2") && !plans.contains("WAY=1"), "{plans}");
}

#[test]
fn only_counts_can_hold_a_split() {
    let project = Project::new(&[("op.ron", &SPEC.replace("U32", "F32")), ("k.rs", KERNEL)]);
    project.run("tune op.ron --dry-run").fails_with("make it `U32` or `I32`").says("op.ron:4");
}
