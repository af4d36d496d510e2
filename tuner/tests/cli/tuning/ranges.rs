//! Ranges, in which the tuner chooses the sizes.
//!
//! The kernels here wait for a time that depends on the size, with gaps between the plans that no noise can close.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY, wait_until};

/// `WAY` 0 is the default. 1 wins up to 11 and loses above, and 2 wins above 20. 3 wins on 1 and 40, and loses between.
const KERNELS: &str = r#"
pub fn plain(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = 2.0 * x[i]) }
pub fn twice(out: &mut [f32], x: &[f32], m: usize) {
    let started = std::time::Instant::now();
    let is_fast = [false, m <= 11, m > 20, m == 1 || m == 40][WAY];
    let micros = if WAY == 0 { 60 } else if !is_fast { 200 } else if WAY == 3 { 5 } else { 20 };
    plain(out, x);
    FAULT
    while started.elapsed().as_micros() < micros {}
}"#;

const SPEC: &str = r#"Op(name: "ranged", key: ["m", "n"], shapes: Grid({"n": [8]}), ranges: {"m": [1, 40]},
    args: [
        Buffer(name: "out", of: F32, len: "m * n", access: Write),
        Buffer(name: "x", of: F32, len: "m * n", access: Read),
        Scalar(name: "m", of: Usize, value: "m"),
    ],
    sources: [Rust(file: "k.rs", entry: "twice", params: {"WAY": [0, 1, 2, 3]}, default: {"WAY": 0})],
    reference: Rust(file: "plain.rs", entry: "plain", args: ["out", "x"]))"#;

fn project(spec: &str, fault: &str) -> Project {
    let sizes = String::from_iter((1..=40).map(|m| format!("{m},8\n")));
    Project::new(&[
        ("op.ron", spec),
        ("k.rs", &KERNELS.replace("FAULT", fault)),
        ("plain.rs", KERNELS.lines().nth(1).unwrap()),
        ("sizes.csv", &format!("m,n\n{sizes}")),
    ])
}

/// Returns the `WAY` that serves each size from 1 to 40, as a digit. It is `-` where no plan does.
fn ways(project: &Project) -> String {
    let lines = project.run("explain op.tuned.ron --shapes sizes.csv --json").stdout;
    let way = |line: &str| serde_json::from_str::<Value>(line).unwrap()["plan"]["WAY"].as_u64();
    lines.lines().map(|line| way(line).map_or("-".into(), |way| way.to_string())).collect()
}

const BEST: &str = "3111111111100000000022222222222222222223";

#[test]
fn each_size_gets_its_best_plan_from_few_searches() {
    let project = project(SPEC, "");
    project.run(TUNE).succeeds().says("m=1..40 n=8 has 5 intervals");
    assert_eq!(ways(&project), BEST);
    assert!(project.show().len() <= 5);
    project.run("check op.tuned.ron --shapes sizes.csv").succeeds();
    project
        .run("explain op.tuned.ron --key m=14,n=8")
        .succeeds()
        .says("from m=12 to 20, no plan that passed its checks was measured to beat");
    project.run("explain op.tuned.ron --key m=39,n=8").succeeds().says("twice WAY=2 answers from m=21 to 39");
    project.run("report op.tuned.ron").succeeds();
    assert!(project.read("op.html").contains("<title>2 to 11: WAY=1</title>"));
    project.run(VERIFY).succeeds();
    deploy(
        &project,
        "ranged",
        &format!(
            "let table = op::Table::for_host().unwrap();
            let way = |m| table.plan(op::Key {{ m, n: 8 }}).unwrap().plan.params.way.to_string();
            assert_eq!(String::from_iter((1..=40).map(way)), {BEST:?});
            let mut out = [0.0; 312];
            assert_eq!(table.run(op::Key {{ m: 39, n: 8 }}, &mut out, &[1.0; 312]).unwrap(), pretune::Origin::Predicted);
            assert_eq!(out, [2.0; 312]);"
        ),
    );

    // Nothing is left to do, even with no journal and with `--prune`.
    let saved = project.read("op.tuned.ron");
    std::fs::remove_dir_all(project.path(".pretune")).unwrap();
    let again = project.run(&format!("{TUNE} --prune")).succeeds();
    assert!(!again.stderr.contains("Finding where"), "{}", again.stderr);
    assert_eq!(project.read("op.tuned.ron"), saved);

    project.edit("k.rs", "m <= 11", "m <= 13");
    project.run("check op.tuned.ron").fails_with("k.rs");
    project.run(TUNE).succeeds();
    assert_eq!(ways(&project), BEST.replacen("00", "11", 1));

    // Like a key, a size that leaves the spec stays until it is pruned.
    project.edit("op.ron", "[1, 40]", "[1, 10]");
    project.run(TUNE).succeeds();
    assert_eq!(ways(&project), BEST.replacen("00", "11", 1));
    project.edit("op.ron", r#"Grid({"n": [8]}), ranges: {"m": [1, 10]}"#, "List([[1, 8]])");
    project.run(TUNE).succeeds();
    assert_eq!(project.results().devices[0].ranges.len(), 2);
    project.run(&format!("{TUNE} --prune")).succeeds();
    assert_eq!((project.results().devices[0].ranges.len(), project.show().len()), (0, 1));
}

#[test]
fn a_plan_that_goes_wrong_inside_a_range_serves_none_of_those_sizes() {
    // This spoils the last output where the size is 2 more than a multiple of 4, or the input is extreme and the size 3 more.
    for fault in ["m % 4 == 2", "m % 4 == 3 && x.iter().any(|it| it.abs() > 1.5)"] {
        let project = project(SPEC, &format!("if WAY == 2 && {fault} {{ out[x.len() - 1] += 1e9 }}"));
        project.run(&format!("{TUNE} --predict exact")).succeeds().says("WAY=2");
        let ways = ways(&project);
        let remainder = if fault.contains("== 2") { 2 } else { 3 };
        assert!((1..).zip(ways.chars()).all(|(m, way)| way != '2' || m % 4 != remainder), "{ways}");
        assert!(ways.starts_with(&BEST[..20]), "{ways}");
    }
}

#[test]
fn a_plan_that_is_wrong_or_slow_at_one_remainder_serves_no_size_with_it() {
    let sleep = "std::thread::sleep(std::time::Duration::from_micros(300))";
    for (period, remainder, fault) in [(16, 13, "out[0] += 1e9"), (4, 3, sleep)] {
        let fault = format!("if WAY == 1 && m > 16 && m % {period} == {remainder} {{ {fault} }}");
        let project = project(&SPEC.replace("[0, 1, 2, 3]", "[0, 1]").replace("40]", "100]"), &fault);
        project.edit("k.rs", "m <= 11", "true");
        project.write("sizes.csv", (17..=100).fold("m,n\n".to_owned(), |text, m| text + &format!("{m},8\n")));
        project.run(&format!("{TUNE} --predict exact")).succeeds();
        let ways = ways(&project);
        assert!((17..).zip(ways.chars()).all(|(m, way)| way == '0' || m % period != remainder), "{ways}");
    }
}

#[test]
fn sizes_on_which_the_reference_fails_are_reported_and_left_to_the_default() {
    let project = project(SPEC, "");
    project.edit("plain.rs", "{ (0..", "{ assert!(!(25..=30).contains(&(x.len() / 8))); (0..");
    project
        .run(&format!("{TUNE} --predict exact"))
        .succeeds()
        .says("is skipped")
        .says("the reference failed");
    assert_eq!(&ways(&project)[24..30], "000000");
}

#[test]
fn a_default_that_goes_wrong_inside_a_range_leaves_its_sizes_to_slower_plans() {
    let project = project(
        &SPEC.replace("[0, 1, 2, 3]", "[0, 1]"),
        "if WAY == 0 && (13..=18).contains(&m) { out[0] += 1e9 }",
    );
    project.edit("k.rs", "m <= 11", "false");
    project.run(TUNE).succeeds();
    let ways = ways(&project);
    assert!(!ways.contains('-') && !ways[12..18].contains('0'), "{ways}");
    // The predictor does not count on that default either.
    project.run("explain op.tuned.ron --key m=50,n=8").succeeds();
}

#[test]
fn builds_and_defaults_that_depend_on_the_size_each_serve_their_own_sizes() {
    for (fields, expected) in [
        (r#"specialise: {"ROWS": "m"}"#, None),
        (r#"specialise: {"WHOLE": "m % 4 == 0"}"#, Some("1111111111".repeat(4))),
        (r#"default_if: {"m % 10 == 7": {"WAY": 3}}"#, Some("1111113111".repeat(4))),
    ] {
        let spec = SPEC.replace("[0, 1, 2, 3]", if fields.contains("WAY") { "[0, 1, 3]" } else { "[0, 1]" });
        let spec = spec.replace("default:", &format!("{fields}, default:"));
        let project =
            project(&spec.replace("[1, 40]", if expected.is_some() { "[1, 40]" } else { "[11, 24]" }), "");
        project.edit("k.rs", "m <= 11, m > 20, m == 1 || m == 40", "true, true, m % 10 == 7");
        project.run(&format!("{TUNE} --predict exact")).succeeds();
        let ways = ways(&project);
        assert!(expected.map_or(!ways[10..24].contains('-'), |it| it == ways), "{fields}: {ways}");
    }
}

#[test]
fn a_chosen_size_that_the_data_program_refuses_is_skipped() {
    let program = r#"data: Program(command: ["sh", "make.sh", "{m}", "{folder}"]), ranges:"#;
    let project =
        project(&SPEC.replace("ranges:", program).replace("access: Read", "access: Read, fill: Data"), "");
    project.write(
        "make.sh",
        "[ $1 -le 4 -o $1 -ge 36 ] && yes 'abc?def>' | tr -d '\\n' | head -c $((32 * $1)) > $2/x.bin",
    );
    project.run(&format!("{TUNE} --predict exact")).succeeds();
    assert!(ways(&project).starts_with(&BEST[..4]), "{}", ways(&project));
}

#[test]
fn a_candidate_that_takes_no_round_size_is_found_and_credited_only_with_its_own_sizes() {
    let spec = SPEC
        .replace("[0, 1, 2, 3]", "[0, 1]")
        .replace("default:", r#"require: ["WAY == 0 or m % 7 == 0"], default:"#);
    let project = project(&spec, "");
    project.edit("k.rs", "m <= 11", "true");
    project.run(TUNE).succeeds();
    assert_eq!(ways(&project), "0000001".repeat(6)[..40]);

    let mut section = project.results().devices.remove(0);
    section.ranges[0].gains.iter_mut().for_each(|(m, gain)| *gain = if *m % 7 == 0 { 256.0 } else { 1.0 });
    assert!((section.mean_gain(&section.ranges[0]).unwrap() - 2.0).abs() < 1e-9);
}

#[test]
fn sizes_that_the_op_does_not_take_do_not_count_in_a_ranges_gain() {
    let spec =
        SPEC.replace("[0, 1, 2, 3]", "[0, 1]").replace("default:", r#"require: ["m % 4 == 0"], default:"#);
    let project = project(&spec, "");
    project.run(&format!("{TUNE} --predict exact")).succeeds();
    let mut section = project.results().devices.remove(0);
    section.ranges[0].gains.iter_mut().for_each(|(_, gain)| *gain = 2.0);
    assert!((section.mean_gain(&section.ranges[0]).unwrap() - 2.0).abs() < 1e-9);
}

#[test]
fn the_predictor_serves_no_size_of_a_range_whose_run_was_stopped() {
    // Every launch stalls once the predictor is saved.
    let stall = r#"while std::fs::read_to_string("op.tuned.ron").is_ok_and(|it| it.contains("probed:")) && std::fs::exists("hold").unwrap() {}"#;
    let project = project(&SPEC.replace("[0, 1, 2, 3]", "[0, 1]"), stall);
    project.edit("k.rs", "m <= 11", "true");
    project.write("hold", "");
    let mut tuner = project.spawn(&format!("{TUNE} --timeout 1000"));
    wait_until(|| project.read("op.tuned.ron").contains("probed:"));
    tuner.kill().and_then(|()| tuner.wait()).unwrap();
    std::fs::remove_file(project.path("hold")).unwrap();

    assert_eq!(ways(&project).matches('1').count(), project.show().len());
    project.run("check op.tuned.ron").succeeds().says("m=1..40 n=8 is not finished");
    assert!(!project.run(&format!("{TUNE} --dry-run")).succeeds().stderr.contains(" 0 trials"));
    assert!(!project.run(TUNE).succeeds().stderr.contains("Nothing is left"));
    assert_eq!(ways(&project), "1".repeat(40));
}

#[test]
fn only_pruning_replaces_ranges_with_those_of_another_field() {
    let project = project(&SPEC.replace("[1, 40]", "[1, 3]"), "");
    project.run(&format!("{TUNE} --dry-run")).succeeds().says("3 keys");
    project.tune("--predict exact");
    project.edit("op.ron", r#"{"n": [8]}), ranges: {"m""#, r#"{"m": [9]}), ranges: {"n""#);
    project.run(TUNE).fails_with("has ranges of `m`").says("--prune");
    project.run(&format!("{TUNE} --prune")).succeeds().says("m=9 n=1..3 has");
}

#[test]
fn shards_split_a_range_and_their_merge_serves_all_of_it() {
    let project = project(SPEC, "");
    for shard in ["0/2", "1/2"] {
        project.run(&format!("{TUNE} --shard {shard}")).succeeds();
    }
    project.run("merge -o op.tuned.ron").succeeds();
    let parts = |project: &Project| {
        Vec::from_iter(project.results().devices[0].ranges.iter().map(|it| it.keys.to_string()))
    };
    assert_eq!(
        (parts(&project), ways(&project)),
        (vec!["m=1..5 n=8".into(), "m=6..40 n=8".into()], BEST.into())
    );
    project.run(TUNE).succeeds();
    assert_eq!((parts(&project), ways(&project)), (vec!["m=1..40 n=8".into()], BEST.into()));

    // The sizes of a missing shard keep their intervals.
    std::fs::remove_dir_all(project.path("op.tuned.shards")).unwrap();
    project.run(&format!("{TUNE} --shard 0/2")).succeeds();
    project.run("merge -o op.tuned.ron --partial").succeeds();
    assert_eq!(ways(&project), BEST);
}

#[test]
fn a_plan_that_one_shard_bans_leaves_the_intervals_of_the_others() {
    let spec = SPEC.replace("[8]}", "[8, 4]}").replace("[0, 1, 2, 3]", "[0, 1]");
    let project =
        project(&spec, "if WAY == 1 && x.len() == 4 * m && (20..=23).contains(&m) { out[0] += 1e9 }");
    project.edit("k.rs", "m <= 11", "true");
    for shard in ["0/2", "1/2"] {
        project.run(&format!("{TUNE} --shard {shard}")).succeeds();
    }
    project.run("merge -o op.tuned.ron").succeeds();
    let section = project.results().devices.remove(0);
    assert_eq!((section.ranges.len(), section.ranges.iter().flat_map(|it| &it.plans).count()), (2, 0));
}

#[test]
fn every_size_that_the_op_admits_has_a_build_and_counted_sizes_are_searched() {
    let spec = SPEC.replace(r#"Grid({"n": [8]})"#, r#"File("seen.csv")"#).replace(
        r#"default: {"WAY": 0}"#,
        r#"default: {"WAY": 0}, require: ["m % 2 == 0"], specialise: {"WIDTH": "2 ** ceil(log2(m))"}"#,
    );
    let project = project(&spec, "assert!(m <= WIDTH && WIDTH < 2 * m);");
    project.write("seen.csv", "m,n,count\n26,8,5000\n10,8,1\n64,8,1\n");
    project.run(TUNE).succeeds();
    let tuned = BTreeSet::from_iter(project.show().iter().filter_map(|line| line["key"]["m"].as_u64()));
    assert!(tuned.is_superset(&[2, 26, 40, 64].into()), "{tuned:?}");
    let ways = ways(&project);
    assert!((1..).zip(ways.chars()).all(|(m, way)| (way == '-') == (m % 2 == 1)), "{ways}");
}

#[test]
fn the_sizes_beside_an_end_with_no_plan_are_tuned() {
    let project = project(SPEC, "if m > 37 { out[0] += 1e9 }");
    project.run(&format!("{TUNE} --predict exact")).fails_with("m=40 n=8 has no plan");
    let ways = ways(&project);
    assert!(ways.starts_with(&BEST[..30]) && ways.ends_with("---"), "{ways}");
}

#[test]
fn a_table_chooses_only_among_values_that_met_at_one_size() {
    let spec = SPEC.replace(r#"Grid({"n": [8]})"#, r#"File("seen.csv"), choose: ["n"]"#);
    let project = project(&spec, "if x.len() == 8 * m { while started.elapsed().as_micros() < 300 {} }");
    project.write("seen.csv", "m,n,count\n13,8,5000\n30,16,5000\n");
    let lines = project.tune("--predict exact");
    let chosen = Vec::from_iter(lines.iter().filter(|line| line["chosen"] == true).map(|line| &line["key"]));
    assert!(chosen.iter().all(|key| key["n"] == 16) && chosen.iter().any(|key| key["m"] == 13), "{chosen:?}");
}

#[test]
fn a_ranges_keys_and_weights_follow_from_its_conditions_and_counts() {
    let load = |edits: &[(&str, &str)]| {
        let project =
            project(&edits.iter().fold(SPEC.into(), |spec: String, (from, to)| spec.replace(from, to)), "");
        project.write("seen.csv", "m,n,count\n2,8,900\n7,8,100\n");
        let spec = pretune_schema::Spec::load(&project.path("op.ron")).unwrap();
        let keys = spec.keys.iter().zip(&spec.frequencies).map(|(key, weight)| format!("{key}: {weight}"));
        (Vec::from_iter(keys).join(", "), spec.ranges[0].counts.values().sum::<f64>())
    };
    let bounded = [
        ("[1, 40]", "[1, 100000]"),
        ("default:", r#"require: ["9000 < m <= 20000", "m % 8 == 0"], default:"#),
    ];
    assert_eq!(load(&bounded).0, "m=9008 n=8: 0.5, m=20000 n=8: 0.5");
    assert_eq!(
        load(&[("ranges:", r#"frequency: "100", ranges:"#)]),
        ("m=1 n=8: 50, m=40 n=8: 50".into(), 1.0)
    );
    assert_eq!(
        load(&[("ranges:", r#"frequency: "10 if m > 8 else 0", ranges:"#)]).0,
        "m=1 n=8: 4, m=40 n=8: 4"
    );
    let with_layouts = [(r#"Grid({"n": [8]})"#, r#"File("seen.csv"), layout: {"PAGE": [1, 2]}"#)];
    assert_eq!(load(&with_layouts).0, "m=1 n=8: 0, m=2 n=8: 1000, m=40 n=8: 0");
}

#[test]
fn a_faulty_range_is_refused_with_its_place() {
    for (range, message) in [
        (r#"{"rows": [1, 40]}"#, "rows"),
        (r#"{"m": [40, 1]}"#, "this is no range of `m`"),
        ("[1, 40]", r#"write it as `{"name": value}`"#),
        (r#"{"m": [1, 2, 4]}"#, "write the first and the last size"),
        (r#"{"m": [1, 1e30]}"#, "this is no range of `m`"),
        (r#"{"m": [1, 40], "n": [1, 8]}"#, "only one field can have a range"),
    ] {
        let project = project(&SPEC.replace(r#"{"m": [1, 40]}"#, range), "");
        project.run(TUNE).fails_with(message).says("op.ron:1");
    }
    let with_files = project(&SPEC.replace("access: Read", r#"access: Read, fill: Npy("x.npy")"#), "");
    with_files.run(TUNE).fails_with("the data files exist only for the listed keys");
}
