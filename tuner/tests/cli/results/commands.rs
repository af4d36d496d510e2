//! `explain`, `check`, `gen` and `verify` on saved results.

use serde_json::json;

use crate::support::project::{Project, TUNE, VERIFY};

fn tuned() -> Project {
    let project = Project::probing(&[8, 16], &[400, 100]);
    project.edit("op.ron", "default:", r#"require: ["WAY == 400 or n > 8"], default:"#);
    project.tune("");
    project
}

/// Adds a copy of the results for another CPU, without the last key.
fn add_device(project: &Project) {
    let mut results = project.results();
    let mut other = results.devices[0].clone();
    (other.name, other.device) = (
        "Elsewhere 9000".into(),
        pretune::Device::Cpu(pretune::Cpu { arch: pretune::CpuArch::Other, features: 0 }),
    );
    other.entries.pop();
    results.devices.push(other);
    project.write("op.tuned.ron", results.to_ron().unwrap());
}

#[test]
fn explain_answers_each_row_in_order_for_the_chosen_device() {
    let project = tuned();
    project.write("shapes.csv", "N\n16\n17\n8\n16\n");
    let explain =
        |flags: &str| project.run(&format!("explain op.tuned.ron --shapes shapes.csv --json{flags}"));
    let answers = |flags| {
        let lines = explain(flags).succeeds().json();
        Vec::from_iter(
            lines.iter().map(|line| json!([line["key"]["n"], line["plan"]["WAY"], line["origin"]])),
        )
    };
    assert_eq!(
        answers(""),
        [
            json!([16, 100, "exact"]),
            json!([17, 400, "default"]),
            json!([8, 400, "exact"]),
            json!([16, 100, "exact"])
        ]
    );

    add_device(&project);
    explain("").fails_with("pass `--device`");
    assert_eq!(answers(" --device elsewhere")[0], json!([16, 400, "default"]));
}

#[test]
fn tuning_again_leaves_other_devices_as_they_are() {
    let project = tuned();
    add_device(&project);
    let other = project.results().devices[1].clone();
    project.edit("probe.rs", "planted panic", "another panic");
    project.tune("");
    assert_eq!(project.results().devices[1], other);
    assert_eq!(project.files("op.tuned.kernels").len(), 3);
    project.run("check op.tuned.ron").fails_with("on Elsewhere 9000, run");
}

#[test]
fn damaged_newer_or_foreign_results_are_named_and_never_overwritten() {
    let project = tuned();
    let good = project.read("op.tuned.ron");
    for (text, expected) in [
        (good[..good.find("entries").unwrap()].to_owned(), "truncated"),
        (good.replace("      entries", "<<<<<<< HEAD\n"), "merge conflict"),
        (good.replace("version: 1,", "version: 2, more: 1,"), "a newer pretune"),
        (good.replace("builds: [", "builds: [], more: ["), "unknown field `more`"),
        (good.replace("default_us: ", "default_us: -"), "not a positive number"),
        (good.replace(r#"{"n": 16}"#, r#"{"n": 8}"#), "repeated or out of order"),
    ] {
        project.write("op.tuned.ron", &text);
        for line in [TUNE, "check op.tuned.ron", "show op.tuned.ron", "gen op.tuned.ron -o table.rs"] {
            project.run(line).fails_with(expected).says("op.tuned.ron:");
        }
        assert_eq!(project.read("op.tuned.ron"), text);
    }
    project.write(
        "op.tuned.ron",
        good.replace(r#"op: "double""#, r#"op: "triple""#).replace("op.ron", "triple.ron"),
    );
    project.run(TUNE).fails_with("holds the results of `triple`");
    project.run("tune op.ron -o op.ron").fails_with("ends in `.tuned.ron`");
}

#[test]
fn gen_is_repeatable_and_refuses_stale_results_unless_told() {
    let project = tuned();
    for file in ["a.rs", "deep/b.rs"] {
        project.run(&format!("gen op.tuned.ron -o {file}")).succeeds();
    }
    assert!(
        project.read("a.rs") == project.read("deep/b.rs")
            && !project.read("a.rs").contains(project.path("").to_str().unwrap())
    );
    project.run("gen op.tuned.ron -o probe.rs").fails_with("one of the op's own files");

    let spec = project.read("op.ron");
    project.write("copy.rs", project.read("probe.rs"));
    for (from, to, expected) in [
        ("probe.rs", "copy.rs", "the file of `probe` changed"),
        (r#"entry: "probe""#, r#"entry: "other""#, "now has `other`"),
        (r#"{"WAY": 400}"#, r#"{"WAY": 100}"#, "the default of `probe` changed"),
        ("name:", "nome:", "did you mean `name`?"),
        ("require:", r#"options: ["-Copt-level=1"], require:"#, "would not be the code that was tuned"),
        ("require:", r#"options: ["--edition=2024"], require:"#, "the options of `probe` changed"),
    ] {
        project.write("op.ron", spec.replace(from, to));
        project.run("gen op.tuned.ron -o c.rs").fails_with(expected);
    }
    project.run("gen op.tuned.ron -o c.rs --allow-stale").succeeds().says("warning: op.tuned.ron: is stale");
    assert_eq!(project.read("a.rs"), project.read("c.rs"));
}

#[test]
fn verify_fails_on_a_slowdown_or_a_wrong_output() {
    let project = Project::probing(&[8], &[100]);
    project.edit(
        "probe.rs",
        "match WAY {",
        r#"match std::fs::read("way").map_or(WAY, |way| way[0].into()) {"#,
    );
    project.tune("");
    project.run(VERIFY).succeeds().says("ok");

    let mut results = project.results();
    results.devices[0].entries[0].plans[0].time_us = 10.0;
    project.write("op.tuned.ron", results.to_ron().unwrap());
    project.run("verify op.tuned.ron").fails_with("% slower");
    project.write("way", [1]);
    project.run(VERIFY).fails_with("`out[7]` is");
}

#[test]
fn mistakes_that_depend_on_a_key_are_found_before_anything_runs() {
    let project = Project::probing(&[8, 300], &[100]);
    project.edit(
        "op.ron",
        "access: Read)]",
        "access: Read),\n Scalar(name: \"count\", of: U8, value: \"n\")]",
    );
    project.run(TUNE).fails_with("op.ron:6:").says("for n=300, `count` is 300, which does not fit U8");
    project.edit("op.ron", "probe.rs", "gone.rs");
    project.run(TUNE).fails_with("op.ron:7:").says("gone.rs cannot be read");
    assert!(project.take_runs().is_empty());
}
