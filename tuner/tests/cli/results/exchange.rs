//! The files of other tools: `replay`, `import` and `export`.

use std::collections::BTreeSet;
use std::io::Write;

use pretune_schema::Spec;
use serde_json::{Value, json};

use crate::support::deploy::deploy;
use crate::support::project::Project;

/// A cache of 400 entries as Kernel Tuner leaves it when interrupted. `x=12, y=5` is best, and `y` over 17 fails.
fn open_cache(time: impl Fn(i32, i32) -> f64) -> String {
    let entry = |(x, y): (i32, i32)| {
        let time = if y > 17 { json!("RuntimeFailedConfig") } else { json!(time(x, y)) };
        format!("\n\"{x},{y}\": {},", json!({"x": x, "y": y, "mode": "a", "time": time, "times": [1.0]}))
    };
    let header = r#"{"device_name": "A card", "kernel_name": "blur<float>", "problem_size": [64, 32], "tune_params_keys": ["x", "y", "mode"], "cache": {"#;
    header.to_owned() + &String::from_iter((1..=20).flat_map(|x| (1..=20).map(move |y| (x, y))).map(entry))
}

fn bowl(x: i32, y: i32) -> f64 {
    f64::from(100 + (x - 12).pow(2) + (y - 5).pow(2)) / 100.0
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(text.as_bytes()).unwrap();
    zipped.finish().unwrap()
}

fn plans(project: &Project, line: &str) -> Vec<Value> {
    let lines = project.run(&format!("replay {line} --json")).succeeds().json();
    lines.iter().map(|line| line["plan"].clone()).collect()
}

#[test]
fn a_replay_finds_the_best_and_is_the_same_for_an_open_a_closed_and_a_gzipped_cache() {
    let open = open_cache(bowl);
    let project = Project::new(&[
        ("open.json", &open),
        ("closed.json", &(open.trim_end_matches(',').to_owned() + "}\n}")),
    ]);
    project.write("cut.json.gz", gzipped(&(open + "\n\"21,1\": {\"x\": 2")));

    let tried = plans(&project, "closed.json --budget 50 --seed 7");
    assert!(
        BTreeSet::from_iter(tried.iter().map(Value::to_string)).len() == 50
            && tried.contains(&json!({"mode": "a", "x": 12, "y": 5}))
    );
    for file in ["open.json", "cut.json.gz"] {
        assert_eq!(plans(&project, &format!("{file} --budget 50 --seed 7")), tried);
    }
    assert_ne!(plans(&project, "closed.json --budget 50 --seed 8"), tried);
    assert_eq!(plans(&project, "open.json --budget 1000").len(), 400);

    // Changing the times of candidates that were not tried must not change the search.
    let was_tried = |x, y| tried.contains(&json!({"mode": "a", "x": x, "y": y}));
    project.write("other.json", open_cache(|x, y| if was_tried(x, y) { bowl(x, y) } else { 0.01 }));
    assert_eq!(plans(&project, "other.json --budget 50 --seed 7"), tried);
}

#[test]
fn a_file_that_is_no_cache_says_so() {
    let project = Project::new(&[
        ("a.json", "{\"cache\": {\n\"1\": [}}"),
        ("b.json", "{}"),
        ("c.json.gz", "{} is no gzip"),
        ("d.json", "{\"results\": ["),
    ]);
    for (file, expected) in [
        ("a.json", "a.json:2:"),
        ("b.json", "none of the known formats"),
        ("c.json.gz", "cannot be read"),
        ("d.json", "ends early"),
    ] {
        project.run(&format!("replay {file}")).fails_with(expected);
    }
}

#[test]
fn a_file_that_would_take_too_much_memory_is_refused() {
    let list = "1,".repeat(3 << 20);
    let project = Project::new(&[
        ("header.json", &format!(r#"{{"tune_params_keys": [], "cache": {{}}, "problem_size": [{list}1]}}"#)),
        ("entry.json", &format!(r#"{{"results": [{{"configuration": {{"a": [{list}1]}}}}]}}"#)),
        ("problem.json", &format!(r#"{{"ConfigurationSpace": [{list}1]}}"#)),
    ]);
    for file in ["header.json", "entry.json", "problem.json"] {
        project.run(&format!("import {file} -o op.tuned.ron")).fails_with("over the limit of 4 MiB");
    }
    project.write("bomb.json.gz", gzipped(&" ".repeat(1 << 20)).repeat(40));
    project.run("replay bomb.json.gz").fails_with("the limit of 100 times its size");
}

#[test]
fn a_cache_becomes_results_that_survive_a_trip_through_t4() {
    let project = Project::new(&[("cache.json", &open_cache(bowl))]);
    project
        .run("import cache.json -o op.tuned.ron")
        .succeeds()
        .says("never closed")
        .says("400 rows, 60 of them failures");
    let line = project.show().remove(0);
    let fields =
        |line: &Value| json!([line["op"], line["device"], line["key"], line["plan"], line["time_us"]]);
    assert_eq!(
        fields(&line),
        json!(["blur_float_", "A card", {"size_x": 64, "size_y": 32}, {"mode": "a", "x": 12, "y": 5}, 1000.0])
    );
    assert_eq!((&line["tried"], &line["rejected"]), (&json!(400), &json!({"launch_refused": 60})));
    project.run("check op.tuned.ron").succeeds();
    project.run("verify op.tuned.ron").fails_with("no kernels to run");

    project.run("export op.tuned.ron -o t4.json").succeeds();
    project.run("import t4.json -o again.tuned.ron").succeeds();
    assert_eq!(fields(&project.run("show again.tuned.ron --json").json()[0]), fields(&line));
    project.run("import cache.json --key x,mode -o keyed.tuned.ron").succeeds().says("on 20 keys");

    project.edit("cache.json", "[64,", "[128,");
    project.run("import cache.json -o op.tuned.ron").succeeds().says("on 2 keys");
    assert_eq!(project.show()[0], line);
    project.run("export op.tuned.ron -o cache.json").fails_with("holds the timings");
}

const TIMES: &str = "m,dtype,tile size,order,time_ms
16,f32,8,=row,1\n16,f32,64,col,4\n16,f32,32,col,2\n16,f32,32,col,2.5\n16,f32,32,col,90
512,f32,8,=row,9\n512,f32,64,col,1\n512,f32,32,col,1.5\n512,bf16,64,col,\n512,bf16,32,col,3\n";

#[test]
fn a_csv_becomes_a_table_whose_default_is_the_best_single_plan() {
    let project = Project::new(&[("times.csv", TIMES), ("ask.csv", "m,dtype\n16,f32\n99,bf16\n")]);
    project.run("import times.csv --key m,dtype --time time_ms -o op.tuned.ron").succeeds();
    let lines = Vec::from_iter(project.show().iter().map(|line| {
        json!([line["plan"]["tile size"], line["time_us"], line["default_us"], line["rejected"]])
    }));
    assert_eq!(
        lines,
        [
            json!([8, 1000.0, 2500.0, {}]),
            json!([32, 3000.0, 3000.0, {"failed": 1}]),
            json!([64, 1000.0, 1500.0, {}])
        ]
    );
    let answers = project.run("explain op.tuned.ron --shapes ask.csv --json").succeeds().json();
    assert_eq!([&answers[0]["plan"]["order"], &answers[1]["origin"]], ["=row", "default"]);
    let main = r#"let table = op::Table::new(pretune::Device::named("imported")).unwrap();
        let plan = |m| table.plan(op::Key { m, dtype: op::Dtype::F32 }).map(|it| (it.plan.params.tile_size, it.origin())).unwrap();
        assert_eq!([plan(16), plan(1 << 40)], [(8, pretune::Origin::Exact), (32, pretune::Origin::Default)]);"#;
    deploy(&project, "op", main);

    project.run("export op.tuned.ron -o out.csv").succeeds();
    assert!(project.read("out.csv").starts_with("m,dtype,order,tile size,time_us\n16,f32,'=row,8,1000\n"));
    project.run("import out.csv --key m,dtype --device other -o op.tuned.ron").succeeds();
    let plans = Vec::from_iter(project.show().iter().map(|line| line["plan"].clone()));
    assert_eq!(plans[..3], plans[3..]);
    project.run("import out.csv --key m --device third -o op.tuned.ron").fails_with("has the key");
}

#[test]
fn imported_and_tuned_results_never_replace_each_other() {
    let project = Project::probing(&[8], &[100]);
    project.write("times.csv", TIMES);
    let before = project.tune("");
    project.run("import times.csv --key m,dtype --time time_ms -o op.tuned.ron").fails_with("were tuned");
    project.run("import times.csv --key m,dtype --time time_ms -o op.ron").fails_with("ends in `.tuned.ron`");
    assert_eq!(project.show(), before);
    project.run("export op.tuned.ron").succeeds().says("n,WAY,time_us\n8,100,");
    project.run("import times.csv --key m,dtype --time time_ms --name double -o other.tuned.ron").succeeds();
    project.run("tune op.ron -o other.tuned.ron").fails_with("holds imported timings");
}

const PROBLEM: &str = r#"{
    "General": {"BenchmarkName": "scale it"},
    "Budget": [{"Type": "ConfigurationCount", "BudgetValue": 40}],
    "ConfigurationSpace": {
        "TuningParameters": [
            {"Name": "threads", "Type": "int", "Values": "[2**i for i in range(5, 8)] + [96]", "Default": 1024},
            {"Name": "taps", "Type": "int", "Values": "[1, 3]", "Default": 3}
        ],
        "Conditions": [{"Expression": "threads * taps <= 300", "Parameters": []}, {"Expression": "odd(taps)", "Parameters": []}]
    },
    "KernelSpecification": {
        "Language": "CUDA", "KernelName": "scale", "KernelFile": "scale.cu", "Profiling": true,
        "LocalSize": {"X": "threads"}, "GlobalSize": {"X": "1"}, "ProblemSize": [1000], "GridDivX": ["threads", "taps + 1"],
        "Arguments": [
            {"Name": "out", "Type": "float2", "MemoryType": "Vector", "AccessType": "WriteOnly", "Size": "ProblemSize[0]"},
            {"Name": "weights", "Type": "int16", "MemoryType": "Vector", "MemType": "Constant", "AccessType": "ReadOnly",
             "FillType": "Constant", "FillValue": 2, "Size": "max(taps) + 1"},
            {"Name": "gain", "Type": "double", "MemoryType": "Scalar", "FillValue": 0.5},
            {"Name": "tile", "Type": "float", "MemoryType": "Local", "Size": 64}
        ]
    }
}"#;

#[test]
fn a_t1_problem_becomes_a_spec_and_a_list_of_what_it_leaves_out() {
    let project = Project::new(&[("t1/problem.json", PROBLEM), ("t1/scale.cu", "")]);
    let ran = project
        .run("import t1/problem.json -o op.ron")
        .succeeds()
        .says("with 7 candidates")
        .says("the spec's has taps=1 threads=128");
    ran.says("`odd(taps)` is left out")
        .says("`tile`, a Local")
        .says("`Profiling`")
        .says("pass `--budget`")
        .says("write a plain one");
    let spec = Spec::load(&project.path("op.ron")).unwrap();
    let (source, text) = (&spec.sources[0], project.read("op.ron"));
    assert_eq!(
        (spec.name.as_str(), source.file.as_str(), spec.keys[0].to_string().as_str()),
        ("scale_it", "t1/scale.cu", "size_x=1000")
    );
    assert_eq!(source.recipe.invocation.grid[0].to_string(), "ceil_div(size_x, threads * (taps + 1))");
    for line in [
        r#"of: F32, len: "2 * (size_x)", access: Write)"#,
        r#"of: I16, len: "4", access: Read, fill: Constant("2"))"#,
        r#"constants: {"weights": "weights"}"#,
    ] {
        assert!(text.contains(line), "{text}");
    }
    project.run("import t1/problem.json -o op.ron").fails_with("would be replaced");
    project.run("import t1/problem.json -o t1/problem.json").fails_with("would be replaced");

    project.edit("t1/problem.json", "[1000]", r#"[1000, "taps * 8"]"#);
    project.edit("t1/problem.json", r#""ProblemSize[0]""#, r#""ProblemSize[0] // taps""#);
    project.edit("t1/problem.json", r#""Default": 1024"#, r#""Default": ["64"]"#);
    project.run("import t1/problem.json -o other.ron").succeeds();
    let text = project.read("other.ron");
    for part in ["2 * (size_x // 1)", "ceil_div(taps * 8, 1)", r#""threads": 64"#] {
        assert!(text.contains(part), "{text}");
    }
    project.edit("t1/problem.json", "<= 300", "> 9000");
    project.run("import t1/problem.json -o new.ron").fails_with("no candidate meets `threads * taps > 9000`");
}

#[test]
fn a_t1_problem_keeps_its_random_range_and_gets_the_macros_of_kernel_tuner() {
    let project = Project::new(&[("problem.json", PROBLEM)]);
    project.edit("problem.json", r#"[{"Type": "Conf"#, r#"{"Type": "Conf"#);
    project.edit("problem.json", "40}]", "40}");
    project.edit("problem.json", r#""Profiling": true"#, r#""CompilerOptions": ["", " ", "-std=c++17"]"#);
    project.edit("problem.json", r#""Constant", "FillValue": 2"#, r#""Random", "FillValue": 20"#);
    let drafted = |name: &str, kernel: &str| {
        project.write("scale.cu", kernel);
        project.run(&format!("import problem.json -o {name}")).succeeds().says("ConfigurationCount 40");
        assert!(project.read(name).contains("access: Read, fill: Range(0, 20.0))"));
        Spec::load(&project.path(name)).unwrap().sources.remove(0)
    };
    let plain = drafted("plain.ron", "");
    assert_eq!(
        plain.options.join(" "),
        "-std=c++17 -Dkernel_tuner=1 -Dblock_size_y=1 -Dblock_size_z=1 -Dgrid_size_y=1 -Dgrid_size_z=1"
    );
    assert!(plain.recipe.specialise.is_empty());
    for (name, kernel) in
        [("own.ron", "int a[block_size_x][grid_size_x];"), ("header.ron", "#include \"a.h\"")]
    {
        assert_eq!(
            drafted(name, kernel).recipe.specialise.to_string(),
            "block_size_x=threads grid_size_x=ceil_div(size_x, threads * (taps + 1))"
        );
    }
    // The reference is the same kernel, and needs the same macros.
    assert_eq!(
        ["-Dkernel_tuner=1", "specialise"].map(|it| project.read("own.ron").matches(it).count()),
        [2, 2]
    );
}
