//! Predictions for keys that were not tuned, and how a deployed program's misses and findings get back to the
//! tuner.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::deploy::{add_crate, cargo};
use crate::support::project::{Project, Ran, TUNE};

/// Makes a project in which larger steps are faster. The step of 16 drops a tail, which no condition declares.
fn stepping(sizes: &str, steps: &str) -> Project {
    let spec = format!(
        r#"Op(name: "double", key: ["n"], shapes: Grid({{"n": {sizes}}}),
        args: [Buffer(name: "out", of: F32, len: "n", access: Write), Buffer(name: "x", of: F32, len: "n", access: Read)],
        sources: [Rust(file: "k.rs", entry: "double", params: {{"STEP": {steps}}}, require: ["STEP == 16 or n % STEP == 0"], default: {{"STEP": 1}})],
        reference: Rust(file: "plain.rs", entry: "plain"))"#
    );
    let kernel = r#"pub fn double(out: &mut [f32], x: &[f32]) {
        static FIRST: std::sync::Once = std::sync::Once::new();
        FIRST.call_once(|| {
            let mut log = std::fs::File::options().create(true).append(true).open("ran.log").unwrap();
            std::io::Write::write_all(&mut log, format!("{} {STEP}\n", x.len()).as_bytes()).unwrap();
        });
        let started = std::time::Instant::now();
        out.chunks_exact_mut(STEP).flatten().zip(x).for_each(|(out, x)| *out = 2.0 * x);
        while started.elapsed().as_micros() < 1600 / STEP as u128 {} }"#;
    let plain =
        "pub fn plain(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = x[i] + x[i]) }";
    Project::new(&[("op.ron", &spec), ("k.rs", kernel), ("plain.rs", plain)])
}

/// Returns the step and the origin that `explain` gives for each size.
fn answers<const N: usize>(project: &Project, sizes: [usize; N], flags: &str) -> [(u64, String); N] {
    project.write("asked.csv", format!("n\n{}", sizes.map(|n| n.to_string()).join("\n")));
    let lines =
        project.run(&format!("explain op.tuned.ron --shapes asked.csv --json {flags}")).succeeds().json();
    std::array::from_fn(|row| {
        (lines[row]["plan"]["STEP"].as_u64().unwrap(), lines[row]["origin"].as_str().unwrap().into())
    })
}

fn by(step: u64, origin: &str) -> (u64, String) {
    (step, origin.into())
}

#[test]
fn case_1_every_size_is_right_and_the_table_answers_as_explain_does() {
    let project = stepping("[16, 32, 48, 64, 128]", "[1, 4, 16, 32]");
    let ran = project.run(TUNE).succeeds().says("Untuned keys get one of 3 plans by the rule `tree`");
    ran.says("STEP=16 goes wrong unless n % 16 == 0");
    let expected =
        [by(16, "exact"), by(32, "predicted"), by(16, "predicted"), by(1, "predicted"), by(1, "default")];
    assert_eq!(answers(&project, [48, 96, 80, 33, 544], ""), expected);

    let main = r#"mod op { include!(concat!(env!("OUT_DIR"), "/double.rs")); }
        fn main() {
            let table = op::Table::for_host().unwrap();
            let layer = table.freeze(1..=200, |n| table.call(op::Key { n })).unwrap();
            for n in 1..=200 {
                let (x, mut outs) = (Vec::from_iter((1..=n).map(|i| i as f32)), [vec![0.0; n], vec![0.0; n]]);
                let origin = table.run(op::Key { n }, &mut outs[0], &x).unwrap();
                table.run(layer[n], &mut outs[1], &x).unwrap();
                assert!(outs.iter().all(|out| out.iter().zip(&x).all(|(out, x)| *out == 2.0 * x)), "{n}");
                println!("[{}, \"{origin}\"]", table.plan(op::Key { n }).unwrap().plan.params.step);
            }
        }"#;
    add_crate(&project, "sweep", 2024, main);
    let explained = answers::<200>(&project, std::array::from_fn(|row| row + 1), "").map(|it| json!(it));
    assert_eq!(Ran::of(&mut cargo(&project, "run")).succeeds().json(), explained);
}

#[test]
fn where_the_keys_are_too_few_for_a_verdict_more_are_timed() {
    // Each key has a winner of its own, so neither says anything of the other.
    let project = stepping("[64, 4096]", "[1, 2, 4]");
    project.edit("op.ron", "STEP == 16 or n % STEP == 0", "n % STEP == 0");
    project.edit(
        "k.rs",
        "1600 / STEP as u128",
        "if STEP == 1 { 200 } else if (STEP == 4) == (x.len() > 512) { 40 } else { 205 }",
    );
    project.run(TUNE).succeeds().says("too few for a verdict").says("get one of 3 plans");
    assert_eq!(answers(&project, [96, 4064], ""), [by(2, "predicted"), by(4, "predicted")]);
    assert_eq!(project.show().len(), 2);
    project.take_runs();
    project.run(TUNE).succeeds();
    assert_eq!(project.take_runs(), [].into());
}

#[test]
fn a_plan_that_wins_on_two_keys_is_not_trusted_between_them_untimed() {
    let project = stepping("[16, 1024]", "[1, 2]");
    let wait = "if STEP == 1 { 200 } else if (100..700).contains(&x.len()) { 600 } else { 100 }";
    project.edit("k.rs", "1600 / STEP as u128", wait);
    project.run(TUNE).succeeds().says("too few for a verdict");
    assert_eq!(answers(&project, [256], "")[0].0, 1);
}

#[test]
fn a_learned_guard_stays_until_the_kernel_changes() {
    let project = stepping("[32, 64, 128]", "[1, 8, 32]");
    let stop = ".take(if STEP == 32 { 200 } else { usize::MAX })";
    project.edit("k.rs", ".zip(x)", &format!(".zip(x){stop}"));
    project.run(TUNE).succeeds().says("STEP=32 goes wrong unless n <= 192");
    project.tune("--predict exact");
    project.tune("--predict tree --refresh");
    assert!(answers(&project, [96, 224], "").map(|(step, _)| step == 32) == [true, false]);
    project.edit("k.rs", stop, "");
    project.tune("");
    assert_eq!(answers(&project, [224], ""), [by(32, "predicted")]);
}

#[test]
fn the_predictor_is_kept_up_to_date_with_no_more_work_than_it_needs() {
    let project = stepping("[32, 64]", "[1, 8, 32]");
    project.tune("");
    let saved = project.read("op.tuned.ron");
    std::fs::remove_dir_all(project.path(".pretune")).unwrap();
    project.take_runs();
    project.tune("");
    assert_eq!((project.take_runs(), project.read("op.tuned.ron")), (BTreeSet::new(), saved));

    project.tune("--predict Log-Ratio");
    assert_eq!((project.take_runs(), answers(&project, [96], "")), (BTreeSet::new(), [by(32, "predicted")]));
    project.edit("op.ron", "[32, 64]", "[32, 64, 256]");
    project.run(TUNE).succeeds().says("by the rule `log-ratio`. On 3 keys");
    assert_eq!(project.take_runs_on(&[32, 64]), BTreeSet::new());

    project.edit("op.ron", "[1, 8, 32]", "[1, 8]");
    project.tune("");
    assert_eq!(answers(&project, [96], ""), [by(8, "predicted")]);
    for flags in ["--cover 1", "--cover 16 --predict exact"] {
        project.tune(flags);
        assert_eq!(answers(&project, [64, 96], ""), [by(8, "exact"), by(1, "default")]);
    }
}

#[test]
fn a_plan_of_the_cover_is_timed_on_every_key_and_may_win_there_at_no_cost_to_the_budget() {
    let project = stepping("[64]", "[1, 2, 32]");
    project.tune("");
    project.edit("op.ron", "[64]", "[64, 96, 128]");
    let lines = project.tune("--budget 1");
    let found =
        Vec::from_iter(lines.iter().map(|line| (line["plan"]["STEP"].clone(), line["tried"].clone())));
    assert_eq!(found, [3, 1, 1].map(|tried| (json!(32), json!(tried))));
    project.take_runs();
    assert_eq!((project.tune("--budget 1"), project.take_runs()), (lines, BTreeSet::new()));
}

#[test]
fn misses_pins_and_live_findings_make_their_way_back_with_no_rebuild() {
    let project = stepping("[32, 64]", "[1, 8, 32]");
    project.tune("");
    let main = r#"mod op { include!(concat!(env!("OUT_DIR"), "/double.rs")); }
        fn main() -> Result<(), Box<dyn std::error::Error>> {
            let mut table = op::Table::for_host().map_err(|error| error.to_string())?;
            if std::env::var_os("LIVE").is_some() {
                let mut settings = pretune::LiveTuner::default();
                (settings.file, settings.time_per_key) = (Some("found.live".into()), std::time::Duration::MAX);
                table.enable_live_tuner(settings)?;
            }
            for n in [32, 9, 40, 40, 96, 96, 96] {
                let origin = table.run(op::Key { n }, &mut [0.0; 96], &[1.0; 96]).map_err(|error| error.to_string())?;
                print!("{origin} ");
            }
            Ok(())
        }"#;
    add_crate(&project, "serve", 2024, main);
    let serve = |name: &str, value: &str| Ran::of(cargo(&project, "run").env(name, value));
    serve("PRETUNE_MISSES", "logs").succeeds();
    assert_eq!(project.read("logs/double.misses.csv"), "n,count\n96,3\n40,2\n9,1\n");
    serve("PRETUNE_STRICT", "1").fails_with("double: no tuned plan serves n=9 on this device");

    project.write("pins.txt", "pin double n=96 STEP=8\ndeny double STEP=32\n");
    serve("PRETUNE_PINS", "pins.txt").succeeds().says("pinned pinned pinned");
    assert_eq!(answers(&project, [32, 96], "--pins pins.txt"), [by(8, "exact"), by(8, "pinned")]);
    project
        .run("explain op.tuned.ron --key n=32 --pins pins.txt")
        .succeeds()
        .says("STEP=32 is denied by line 2");
    assert_eq!(
        project.run("show op.tuned.ron --plans").stdout,
        "double STEP=1\ndouble STEP=32\ndouble STEP=8\n"
    );
    project.write("pins.txt", "deny double STEP=7\npin double STEP=7\n");
    serve("PRETUNE_PINS", "pins.txt")
        .fails_with("pins.txt:2: the table of `double` has no plan with `STEP=7`");

    serve("LIVE", "1").succeeds().says("exact live live live live live live");
    let before = project.show();
    project.run("merge found.live -o op.tuned.ron").fails_with("from a debug build");
    assert_eq!(project.show(), before);
    project.write(
        "Cargo.toml",
        project.read("Cargo.toml") + "[profile.dev.package.serve]\ndebug-assertions = false\n",
    );
    serve("LIVE", "1").succeeds();
    // The debug build's findings did not spare this build any tuning.
    assert_eq!(project.read("found.live").lines().count(), 6);
    project.write("found.live", Vec::from_iter(project.read("found.live").lines().skip(3)).join("\n"));
    let sizes =
        |lines: Vec<Value>| Vec::from_iter(lines.iter().map(|line| line["key"]["n"].as_u64().unwrap()));
    assert_eq!(sizes(project.tune("--shapes logs/double.misses.csv --most 1")), [32, 64, 96]);
    let findings = project.read("found.live");
    project.write("other.live", findings.replace(findings.split(" | ").nth(3).unwrap(), "cpu/0"));
    project
        .run("merge found.live -o op.tuned.ron")
        .succeeds()
        .says("Added 2 keys")
        .says("have already, passed over: 1");
    project.run("check op.tuned.ron").succeeds();
    assert_eq!(answers(&project, [9, 40], ""), [by(1, "exact"), by(8, "exact")]);
    assert_eq!(sizes(project.tune("")), [9, 32, 40, 64, 96]);
    serve("PRETUNE_STRICT", "1").succeeds();

    project.run("merge other.live found.live -o op.tuned.ron").succeeds().says("Added 3 keys");
    assert_eq!(answers(&project, [40, 32], "--device cpu"), [by(8, "exact"), by(1, "default")]);
    let (head, _) = findings.lines().find(|line| line.contains("n=40")).unwrap().split_once("n=40").unwrap();
    project.write(
        "wrong.live",
        format!("{head}n=160 | 9 9 9 double STEP=8 | wrong double STEP=32 | wrong double STEP=1"),
    );
    project.run("merge wrong.live -o op.tuned.ron").succeeds().says("STEP=32 was wrong on n=160");
    let explain =
        |n| project.run(&format!("explain op.tuned.ron --key n={n} --device {}", std::env::consts::ARCH));
    explain(128).says("STEP=32 is unsound");
    explain(11).fails_with("the default failed verification");
    project.edit("k.rs", "2.0 * x", "x * 2.0");
    project.tune("");
    project.run("merge found.live -o op.tuned.ron").fails_with("from other kernels");
}

#[test]
fn imported_timings_get_a_predictor_with_words_among_their_parameters() {
    let mut times = String::from("m,type,order,time_us\n");
    for m in (1..=40).map(|step| step * step) {
        for (order, f32_us, f16_us) in
            [("rows", 10 + m, 50), ("cols", 200 + m / 4, 60), ("both", 150 + m, 70)]
        {
            times += &format!("{m},f32,{order},{f32_us}\n{m},f16,{order},{f16_us}\n");
        }
    }
    let project =
        Project::new(&[("t.csv", &times), ("asked.csv", "m,type\n50,f32\n1000,f32\n1000,f16\n9000,f32\n")]);
    let import =
        |flags: &str| project.run(&format!("import t.csv --key m,type -o op.tuned.ron {flags}")).succeeds();
    let answers = || {
        let lines = project.run("explain op.tuned.ron --shapes asked.csv --json").succeeds().json();
        Vec::from_iter(
            lines.iter().map(|it| format!("{} {}", it["plan"]["order"], it["origin"]).replace('"', "")),
        )
    };
    import("").says("Untuned keys with type=f16 get the default");
    let expected = ["rows predicted", "cols predicted", "rows default", "rows default"];
    assert_eq!(answers(), expected);
    for rule in ["euclidean", "manhattan", "log-ratio", "ranges", "grid"] {
        import(&format!("--predict {rule}"));
        assert_eq!(answers(), expected, "{rule}");
    }
    project.write("t.csv", "m,type,order,time_us\n2,f32,rows,12\n2,f32,cols,200\n");
    import("").says("by the rule `grid`. On 41 keys");
    assert_eq!(answers(), expected);
    let main = r#"mod op { include!(concat!(env!("OUT_DIR"), "/op.rs")); }
        fn main() {
            let table = op::Table::new(op::DEVICES[0]).unwrap();
            let order = |m| table.plan(op::Key { m, r#type: op::Type::F32 }).unwrap().plan.params.order;
            assert_eq!(([49, 50, 1000].map(order), table.misses()), (["rows", "rows", "cols"], 2));
        }"#;
    add_crate(&project, "by-grid", 2024, main);
    Ran::of(&mut cargo(&project, "run")).succeeds();

    let sound = project.read("op.tuned.ron");
    for (from, to, expected) in [
        ("cover_us: \"", "cover_us: \"1 ", "these are not the times of the prediction's plans"),
        ("reach: [", "reach: [(1, 2), ", "does not fit its op or its plans"),
        ("(\"imported order=rows", "(\"imported order=none", "`builds` has no such plan"),
    ] {
        project.write("op.tuned.ron", sound.replacen(from, to, 1));
        project.run("check op.tuned.ron").fails_with(expected);
    }
}
