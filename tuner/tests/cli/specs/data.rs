//! Data sets, from a program of the user's or from files.

use serde_json::json;

use crate::support::project::{Project, TUNE, VERIFY};

const PROGRAM: &str = r#"Program(command: ["sh", "make.sh", "{skew}", "{folder}"])"#;

const SPEC: &str = r#"Op(name: "peak", key: ["skew"], kinds: {"skew": ["flat", "steep"]}, shapes: Grid({}),
    data: Program(command: ["sh", "make.sh", "{skew}", "{folder}"]),
    args: [
        Buffer(name: "top", of: U8, len: 1, access: Write),
        Buffer(name: "loads", of: U8, len: "count", access: Read, fill: Data),
        Scalar(name: "count", of: Usize, sample: "len(loads)"),
    ],
    sources: [Rust(file: "k.rs", entry: "peak", params: {"WAY": [0, 1, 2]}, default: {"WAY": 0}, require: ["count < 10"])],
    reference: Data)"#;

const MAKE: &str = r#"echo "$1" >> made.log
if [ "$1" = flat ]; then printf abba > "$2/loads.bin"; printf b > "$2/top.expected.bin"
else printf aaaaaz > "$2/loads.bin"; printf z > "$2/top.expected.bin"; fi
"#;

/// Way 0 is quick on even loads and way 1 on skewed ones. Way 2 is wrong.
const KERNEL: &str = "pub fn peak(top: &mut [u8], loads: &[u8], count: usize) {
    let started = std::time::Instant::now();
    top[0] = loads[..count].iter().max().unwrap() + u8::from(WAY == 2);
    while started.elapsed().as_micros() < if (top[0] == b'z') == (WAY == 1) { 100 } else { 400 } {} }";

fn project() -> Project {
    Project::new(&[("op.ron", SPEC), ("make.sh", MAKE), ("k.rs", KERNEL)])
}

fn winners(project: &Project) -> Vec<serde_json::Value> {
    let lines = project.tune("");
    lines.iter().map(|line| json!([line["key"]["skew"], line["plan"]["WAY"], line["rejected"]])).collect()
}

#[test]
fn a_program_writes_each_data_set_once_and_counts_towards_staleness() {
    let project = project();
    assert_eq!(
        winners(&project),
        [json!(["flat", 0, {"wrong_output": 1}]), json!(["steep", 1, {"wrong_output": 1}])]
    );
    assert_eq!(project.results().devices[0].entries[1].lens.to_string(), "len(loads)=6");
    project.run(TUNE).succeeds().says("Nothing is left");
    assert_eq!(project.read("made.log"), "flat\nsteep\n");
    project.run(VERIFY).succeeds();

    project.write("make.sh", MAKE.replace('\n', "\r\n"));
    project.run("check op.tuned.ron").succeeds();
    project.write("make.sh", MAKE.replace("abba", "abbaa"));
    project.run("gen op.tuned.ron -o table.rs").fails_with("make.sh changed since tuning");
    project.run(TUNE).succeeds();
    assert_eq!(project.results().devices[0].entries[0].lens.to_string(), "len(loads)=5");
    project.edit("op.ron", r#""sh", "#, r#""sh", "-e", "#);
    project.run("check op.tuned.ron").fails_with("the data set changed");
}

#[test]
fn a_changed_file_makes_only_its_own_key_stale_and_a_missing_one_none() {
    let project = project();
    project.edit("op.ron", PROGRAM, r#"Folder("sets/{skew}")"#);
    project.run(TUNE).fails_with("sets/flat: has no `top.expected.npy` for skew=flat");
    for (file, content) in
        [("flat/loads", "ab"), ("flat/top.expected", "b"), ("steep/loads", "az"), ("steep/top.expected", "z")]
    {
        project.write(&format!("sets/{file}.bin"), content);
    }
    let before = project.tune("");
    project.write("sets/steep/loads.bin", "zaa");
    project.run("check op.tuned.ron").fails_with("steep/loads.bin changed since tuning");
    project.run(TUNE).succeeds().says(": 1 key,");
    assert_eq!(project.show()[0], before[0]);
    std::fs::remove_dir_all(project.path("sets")).unwrap();
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn a_program_that_fails_or_writes_the_wrong_thing_is_named() {
    let project = project();
    for (script, expected) in [
        (
            "echo no such matrix >&2; exit 3",
            "`sh make.sh flat {folder}` ended with exit status: 3\nno such matrix",
        ),
        ("true", "wrote neither `top.expected.npy` nor `top.expected.bin`"),
        (&MAKE.replace("printf b ", "printf bb "), "has 2 bytes, but the buffer has 1 elements of U8"),
    ] {
        project.write("make.sh", script);
        project.run(TUNE).fails_with(expected);
    }
    project.edit("op.ron", r#""sh", "make.sh""#, r#""sh make.sh""#);
    project.run(TUNE).fails_with("each word of `command` is a string of its own");
}
