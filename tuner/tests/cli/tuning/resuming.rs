//! A second run does only what is new.

use serde_json::json;

use crate::support::project::{Project, TUNE, probe_spec, wait_until};

#[test]
fn with_nothing_left_no_kernel_runs_even_without_the_journal() {
    let project = Project::probing(&[8, 16], &[300, 100, 1]);
    project.tune("");
    let before = project.read("op.tuned.ron");
    project.take_runs();
    for flags in ["", "--budget 2", "--seed 5"] {
        project.tune(flags);
    }
    // Neither the order of the values nor the line ends of a checkout matter.
    project.edit("op.ron", "[300, 100, 1]", "[1, 100, 300]");
    project.edit("probe.rs", "\n", "\r\n");
    std::fs::remove_dir_all(project.path(".pretune")).unwrap();
    project.tune("");
    assert_eq!((project.take_runs(), project.read("op.tuned.ron")), ([].into(), before));
}

#[test]
fn case_16_a_new_value_or_shape_measures_only_what_is_new() {
    let project = Project::probing(&[8], &[300, 200, 1, 2]);
    let first = project.tune("");
    project.take_runs();
    project.write("op.ron", probe_spec(&[8, 16], &[300, 200, 1, 2]));
    assert_eq!(project.tune("")[0], first[0]);
    assert_eq!(project.take_runs_on(&[8, 16]), [(16, 1), (16, 2), (16, 200), (16, 300)].into());

    // The new candidate races the saved plans in a final round, and the rejected ones are not run again.
    project.write("op.ron", probe_spec(&[8], &[300, 200, 1, 2, 100]));
    let lines = project.tune("");
    assert_eq!(project.take_runs_on(&[8, 16]), [(8, 100), (8, 200), (8, 300)].into());
    assert_eq!((&lines[0]["plan"], &lines[0]["tried"], lines.len()), (&json!({"WAY": 100}), &json!(5), 2));
}

#[test]
fn case_16_an_edited_kernel_redoes_only_its_own_candidates_and_leaves_no_orphan() {
    let project = Project::probing(&[8], &[300, 1]);
    project.write("second.rs", "include!(\"probe.rs\");\ninclude!(\"extra.rs\");\n");
    project.write("extra.rs", "// One.\n");
    let second = r#"Rust(name: "second", file: "second.rs", entry: "probe", params: {"WAY": [100, 2]}, default: {"WAY": 100})],
    reference"#;
    project.edit("op.ron", "],\n    reference", &format!(", {second}"));
    assert_eq!(project.tune("")[0]["source"], "second");
    let kernels = project.files("op.tuned.kernels");

    project.write("extra.rs", "// Two.\n");
    project
        .run("check op.tuned.ron")
        .fails_with("extra.rs changed since tuning")
        .says("`pretune tune op.ron -o op.tuned.ron`");
    project.take_runs();
    project.tune("");
    assert_eq!(project.take_runs_on(&[8]), [(8, 100), (8, 2), (8, 300)].into());
    project.run("check op.tuned.ron").succeeds();
    let now = project.files("op.tuned.kernels");
    assert_eq!((now.len(), now.difference(&kernels).count()), (3, 1));
}

#[test]
fn a_budget_counts_the_default_and_a_larger_one_goes_on_from_there() {
    let project = Project::probing(&[8], &[107, 101, 102, 103, 104, 105, 106]);
    assert_eq!(project.tune("--budget 3")[0]["tried"], 3);
    let first = project.take_runs_on(&[8]);
    assert!(first.len() == 3 && first.contains(&(8, 107)));
    assert_eq!(project.tune("--budget 5")[0]["tried"], 5);
    assert_eq!(project.take_runs_on(&[8]).difference(&first).count(), 2);
}

#[test]
fn a_lost_kernel_file_is_reported_and_mended() {
    let project = Project::probing(&[8], &[100]);
    project.tune("");
    std::fs::remove_dir_all(project.path("op.tuned.kernels")).unwrap();
    project.run("check op.tuned.ron").fails_with("cannot be read");
    project.run(TUNE).succeeds();
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn keys_that_the_spec_drops_stay_until_they_are_pruned() {
    let project = Project::probing(&[8, 16], &[100]);
    project.tune("");
    project.write("op.ron", probe_spec(&[8], &[100]));
    project.run(TUNE).succeeds().says("`--prune` drops them");
    assert_eq!((project.show().len(), project.tune("--prune").len()), (2, 1));
}

#[test]
fn a_typo_in_a_kernel_costs_no_saved_plan_and_the_remedy_keeps_the_flags() {
    let project = Project::probing(&[8], &[100, 200]);
    let before = project.tune("--budget 1 --cold x");
    project.edit("probe.rs", "let written", "lett written");
    project.run(TUNE).fails_with("every candidate failed");
    assert_eq!(project.show(), before);
    project.run("check op.tuned.ron").fails_with("-o op.tuned.ron --budget 1 --cold x`");
    project.edit("probe.rs", "lett written", "let written");
    project.run(TUNE).succeeds().says("was timed in another mode before");
}

#[test]
fn results_are_stale_until_tuning_an_edited_kernel_has_finished() {
    let project = Project::probing(&[8, 9], &[100]);
    project.tune("");
    project.edit(
        "probe.rs",
        "match WAY {",
        r#"match if n == 9 && std::fs::exists("hang").unwrap() { 7 } else { WAY } {"#,
    );
    project.write("hang", "");
    project.take_runs();
    let before = project.read("op.tuned.ron");
    let mut tuner = project.spawn(&format!("{TUNE} --timeout 1000"));
    // The first key is saved on another thread, while the second hangs.
    wait_until(|| project.read("ran.log").contains("9 100") && project.read("op.tuned.ron") != before);
    tuner.kill().and_then(|()| tuner.wait()).unwrap();
    project.run("check op.tuned.ron").fails_with("did not finish").says("n=9");
    std::fs::remove_file(project.path("hang")).unwrap();
    assert_eq!(project.tune("").len(), 2);
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn a_kernel_behind_a_link_is_named_by_the_link() {
    let project = Project::probing(&[8], &[100]);
    project.write("registry/crate-1.0/probe.rs", project.read("probe.rs"));
    std::os::unix::fs::symlink(project.path("registry/crate-1.0"), project.path("vendor")).unwrap();
    project.edit("op.ron", "\"probe.rs\"", "\"vendor/probe.rs\"");
    project.tune("");
    assert!(!project.read("op.tuned.ron").contains("registry"));
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn a_link_to_results_stands_for_the_file_itself() {
    let project = Project::probing(&[8], &[100]);
    project.run("tune op.ron -o deep/er/real.tuned.ron").succeeds();
    std::os::unix::fs::symlink("deep/er/real.tuned.ron", project.path("op.tuned.ron")).unwrap();
    project.write("op.ron", probe_spec(&[8, 9], &[100]));
    assert!(project.tune("").len() == 2 && project.path("op.tuned.ron").is_symlink());
    project.run("check op.tuned.ron deep/er/real.tuned.ron").succeeds();
}
