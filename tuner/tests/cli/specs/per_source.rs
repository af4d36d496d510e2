//! A tolerance for one source, and inputs that depend on what a table chooses.

use serde_json::json;

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY};

#[test]
fn a_sources_own_tolerance_excuses_only_that_source() {
    let kernels = "
        pub fn plain(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = 2.0 * x[i]) }
        pub fn rough(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = 2.004 * x[i]) }
        pub fn slow(out: &mut [f32], x: &[f32]) { std::thread::sleep(std::time::Duration::from_millis(2)); plain(out, x) }";
    let spec = r#"Op(name: "tolerant", key: ["n"], shapes: List([[64]]),
        args: [Buffer(name: "out", of: F32, len: "n", access: Write), Buffer(name: "x", of: F32, len: "n", access: Read)],
        sources: [
            Rust(file: "k.rs", entry: "slow"),
            Rust(file: "k.rs", entry: "rough", name: "strict"),
            Rust(file: "k.rs", entry: "rough", tolerance: (relative: 0.003)),
        ],
        reference: Rust(file: "k.rs", entry: "plain"))"#;
    let project = Project::new(&[("op.ron", spec), ("k.rs", kernels)]);
    let line = project.tune("").remove(0);
    assert_eq!((&line["source"], &line["rejected"]), (&json!("rough"), &json!({"wrong_output": 1})));
    project.run(VERIFY).succeeds();
    deploy(
        &project,
        "tolerant",
        r#"let mut table = op::Table::for_host().unwrap();
        let mut settings = pretune::LiveTuner::new(pretune::live::Mode::Blocking);
        (settings.time_per_key, settings.total_time) = (std::time::Duration::MAX, std::time::Duration::MAX);
        table.enable_live_tuner(settings).unwrap();
        let mut out = [0.0; 100];
        assert_eq!(table.run(op::Key { n: 100 }, &mut out, &[1.0; 100]).unwrap(), pretune::Origin::Live);
        assert_eq!(out[0], 2.004);"#,
    );

    project.edit("op.ron", "0.003", "0.001");
    project.run("check op.tuned.ron").fails_with("the tolerance of `rough` changed");
    assert_eq!(project.tune("")[0]["source"], "slow");
    project.edit("op.ron", "0.001", "-1");
    project.run(TUNE).fails_with("out of range");
}

#[test]
fn a_table_chooses_the_value_that_the_inputs_are_made_for() {
    // Rows are padded to `height`. Tall blocks are quick on many rows, and slow on few.
    let kernels = "
        pub fn plain(out: &mut [f32], padded: &[f32]) { out.copy_from_slice(&padded[..out.len()]) }
        pub fn blocks(out: &mut [f32], padded: &[f32]) {
            let (started, micros) = (std::time::Instant::now(), if (HEIGHT == 64) == (out.len() > 100) { 50 } else { 500 });
            assert_eq!(padded.len() % HEIGHT, 0);
            plain(out, padded);
            while started.elapsed().as_micros() < micros {}
        }";
    let spec = r#"Op(name: "chosen", key: ["rows", "height"], choose: ["height"],
        shapes: Grid({"rows": [10, 1000], "height": [16, 64]}),
        args: [
            Buffer(name: "out", of: F32, len: "rows", access: Write),
            Buffer(name: "padded", of: F32, len: "ceil_div(rows, height) * height", access: Read),
        ],
        sources: [Rust(file: "k.rs", entry: "blocks", specialise: {"HEIGHT": "height"})],
        reference: Rust(file: "plain.rs", entry: "plain"))"#;
    let project =
        Project::new(&[("op.ron", spec), ("k.rs", kernels), ("plain.rs", kernels.lines().nth(1).unwrap())]);
    let chosen = Vec::from_iter(project.tune("").iter().map(|line| line["chosen"] == true));
    assert_eq!(chosen, [true, false, false, true]);
    project.run("show op.tuned.ron").succeeds().says("A table chooses rows=1000 height=64.");
    deploy(
        &project,
        "chosen",
        "let table = op::Table::for_host().unwrap();
        let choose = |rows| table.choose(op::Key { rows, height: 0 });
        assert_eq!([0, 10, 50, 300, 1000, 1 << 40].map(|rows| choose(rows).height), [16, 16, 16, 64, 64, 64]);
        table.run(choose(300), &mut [0.0; 300], &[0.0; 320]).unwrap();",
    );

    project.edit("op.ron", r#"choose: ["height"],"#, "");
    project.run("check op.tuned.ron").fails_with("the list of chosen fields changed");
    assert_eq!(project.tune("")[0].get("chosen"), None);
    project.run("check op.tuned.ron").succeeds();
}
