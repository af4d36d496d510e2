//! Probes on sizes that were not tuned, and the guards that are learned from failures.

use crate::support::deploy::{add_crate, cargo};
use crate::support::project::{Project, Ran, TUNE};
use crate::support::shortcut::{DOUBLE, FLOATS, project, served};

const SIZES: &str = "[96, 192, 384]";
const DROPS_A_TAIL: &str = "out.chunks_exact_mut(24).flatten().zip(x).for_each(|(out, x)| *out = 2.0 * x)";

/// Returns the body `DOUBLE`, made wrong wherever a condition on `n` holds.
fn wrong_if(condition: &str) -> String {
    format!("{DOUBLE}; let n = x.len(); if {condition} {{ out[0] = 7.0 }}")
}

#[test]
fn a_dropped_tail_becomes_a_guard_and_a_line_to_paste() {
    let line = r#"require: ["not (FAST == 1) or n % 24 == 0"],"#;
    let project = project(SIZES, FLOATS, DOUBLE, DROPS_A_TAIL);
    project.run(TUNE).succeeds().says(line);
    assert_eq!(served(&project, ["96", "120", "128"]), ["fast", "fast", "default"]);

    project.edit("op.ron", "default:", &format!("{line} default:"));
    assert!(!project.run(TUNE).succeeds().stderr.contains("warning"));
    assert_eq!(served(&project, ["96", "120", "128"]), ["fast", "fast", "default"]);
}

#[test]
fn a_failure_on_a_tuned_key_is_explained_like_one_on_a_probe() {
    let project = project("[96, 100, 192, 384]", FLOATS, DOUBLE, DROPS_A_TAIL);
    project.run(TUNE).succeeds().says("n % 24 == 0");
    assert_eq!(served(&project, ["96", "100", "120"]), ["fast", "default", "fast"]);
}

#[test]
fn a_plan_whose_failure_has_no_simple_cause_serves_no_key_at_all() {
    let project = project("[96, 144, 192, 384]", FLOATS, DOUBLE, &wrong_if("n == 144"));
    project.run(TUNE).succeeds().says("FAST=1 serves no key");
    assert_eq!(served(&project, ["96", "144", "192", "120"]), ["default"; 4]);
    project.edit("k.rs", "n == 144", "n == 0");
    project.tune("");
    assert_eq!(served(&project, ["96", "144", "192", "120"]), ["fast"; 4]);
}

#[test]
fn a_plan_that_is_wrong_for_one_length_of_tail_is_never_predicted_for_it() {
    for tail in 1..8 {
        // Offsets from these sizes, which are not round, would miss some of the tails.
        let project =
            project("[98, 198, 394]", FLOATS, DOUBLE, &wrong_if(&format!("n > 8 && n % 8 == {tail}")));
        project.run(&format!("{TUNE} --predict log-ratio")).succeeds().says("FAST=1");
        assert_eq!(served(&project, [&(200 + tail).to_string()]), ["default"], "{tail}");
    }
}

#[test]
fn a_call_on_which_the_default_goes_wrong_gets_an_error_from_the_table() {
    let project = project(SIZES, FLOATS, DROPS_A_TAIL, DROPS_A_TAIL);
    project.write("plain.rs", format!("pub fn plain({FLOATS}) {{ {DOUBLE} }}"));
    project.run(TUNE).succeeds().says("not (FAST == 0) or n % 24 == 0");
    assert_eq!(served(&project, ["120", "128", "24000"]), ["fast", "none", "default"]);
    let main = r#"mod op { include!(concat!(env!("OUT_DIR"), "/op.rs")); }
        fn main() {
            let table = op::Table::for_host().unwrap();
            let run = |n| table.run(op::Key { n }, &mut [0.0; 128], &[1.0; 128]);
            println!("{} {}", run(120).unwrap(), run(128).unwrap_err());
        }"#;
    add_crate(&project, "guarded", 2024, main);
    Ran::of(&mut cargo(&project, "run")).succeeds().says("FAST=0 requires that n % 24 == 0");
}

#[test]
fn the_far_corner_is_probed_and_again_when_the_reach_widens() {
    let project = project(r#"[16, 32], "m": [16, 32]"#, FLOATS, DOUBLE, &wrong_if("n > 1 << 16"));
    project.edit("op.ron", r#"key: ["n"]"#, r#"key: ["m", "n"]"#);
    project.edit("op.ron", r#"len: "n""#, r#"len: "m * n""#);
    assert!(!project.run(TUNE).succeeds().stderr.contains("warning"));
    project.edit("op.ron", "[16, 32]", "[16, 32, 100]");
    project.run(TUNE).succeeds().says("unless m * n <= 65");
    assert_eq!(served(&project, ["m=120,n=120", "m=257,n=256"]), ["fast", "default"]);
}

#[test]
fn a_plan_is_not_predicted_for_keys_like_a_probe_on_which_it_lost() {
    let slow_on_tails =
        format!("{DOUBLE}; while x.len() % 16 != 0 && started.elapsed().as_micros() < 3000 {{}}");
    let project = project(SIZES, FLOATS, DOUBLE, &slow_on_tails);
    project.tune("");
    assert_eq!(served(&project, ["224", "225", "250"]), ["fast", "default", "default"]);
}

#[test]
fn a_data_program_makes_the_data_of_probes_and_fixed_files_leave_nothing_to_predict() {
    let project = project(SIZES, FLOATS, DOUBLE, DROPS_A_TAIL);
    let program = r#"Program(command: ["sh", "make.sh", "{n}", "{folder}"])"#;
    let bytes = |n: usize| Vec::from_iter(b"abcdefg".iter().copied().cycle().take(4 * n));
    project.write("all.bin", bytes(10_000));
    project.write("make.sh", r#"head -c $((4 * $1)) all.bin > "$2/x.bin""#);
    project.edit("op.ron", "access: Read", "access: Read, fill: Data");
    project.edit("op.ron", "args:", &format!("data: {program}, args:"));
    project.run(TUNE).succeeds().says("n % 24 == 0");
    assert_eq!(served(&project, ["96", "120", "128"]), ["fast", "fast", "default"]);

    project.edit("op.ron", program, r#"Folder("{n}")"#);
    [96, 192, 384].into_iter().for_each(|n| project.write(&format!("{n}/x.bin"), bytes(n)));
    project.tune("");
    assert_eq!(served(&project, ["96", "120", "128"]), ["fast", "default", "default"]);
}

#[test]
fn an_imported_plan_never_serves_a_key_on_which_it_failed() {
    let times =
        "n,FAST,time_us\n64,0,2\n64,1,1\n128,0,4\n128,1,2\n192,0,6\n192,1,wrong\n256,0,wrong\n256,1,wrong\n";
    let project = Project::new(&[("t.csv", times)]);
    project.run("import t.csv --key n -o op.tuned.ron").succeeds();
    assert_eq!(served(&project, ["128", "192", "256"]), ["fast", "default", "none"]);
}
