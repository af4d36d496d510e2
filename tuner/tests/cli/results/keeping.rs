//! Nothing that was tuned is lost unasked, and no output replaces a file that it should not.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Command;

use crate::support::project::{Project, Ran, TUNE, VERIFY, probe_spec};

fn sizes(project: &Project) -> Vec<u64> {
    project.show().iter().map(|line| line["key"]["n"].as_u64().unwrap()).collect()
}

/// A project whose results have one key of the spec, and two from a log of misses.
fn with_missed_keys() -> Project {
    let project = Project::probing(&[64], &[0]);
    project.write("misses.csv", "n,count\n100,9\n200,8\n");
    project.tune("--shapes misses.csv --predict exact");
    project
}

#[test]
fn keys_from_a_log_of_misses_are_tuned_again_after_an_edit() {
    let project = with_missed_keys();
    project.write("probe.rs", project.read("probe.rs") + "// edited\n");
    project.run(TUNE).succeeds();
    assert_eq!(sizes(&project), [64, 100, 200]);
    project.run("check op.tuned.ron").succeeds();

    project.edit("plain.rs", "x[i] + x[i]", "2.0 * x[i]");
    (0..2).for_each(|shard| _ = project.run(&format!("{TUNE} --shard {shard}/2")).succeeds());
    project.run("merge -o op.tuned.ron").succeeds();
    assert_eq!(sizes(&project), [64, 100, 200]);
    project.run("check op.tuned.ron").succeeds();

    project.write("probe.rs", project.read("probe.rs") + "// edited again\n");
    project.run(&format!("{TUNE} --prune")).succeeds();
    assert_eq!(sizes(&project), [64]);
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn keys_that_the_op_no_longer_takes_go_only_with_prune() {
    let project = with_missed_keys();
    let before = project.read("op.tuned.ron");
    project.write("op.ron", project.read("op.ron").replace("\"n\"", "\"len\""));
    project.run(TUNE).fails_with("has 3 keys that the op no longer takes, such as n=64").says("--prune");
    assert_eq!(project.read("op.tuned.ron"), before);
    assert_eq!(project.tune("--prune")[0]["key"]["len"], 64);
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn another_spec_may_add_keys_but_not_replace_plans() {
    let project = Project::probing(&[64], &[0]);
    project.tune("--predict exact");
    let before = project.read("op.tuned.ron");
    project.write(
        "other.ron",
        probe_spec(&[77], &[0]).replace("access: Write", "access: Write, tolerance: (relative: 0.001)"),
    );
    for flags in ["", "--shard 0/1"] {
        project
            .run(&format!("tune other.ron -o op.tuned.ron {flags}"))
            .fails_with("op.ron, whose plans do not hold");
        assert_eq!(project.read("op.tuned.ron"), before);
    }

    project.write("more.ron", probe_spec(&[77], &[0]));
    project.run("tune more.ron -o op.tuned.ron").succeeds();
    assert_eq!(sizes(&project), [64, 77]);

    // A spec that is gone was renamed, so the new one counts as an edit of it.
    fs::remove_file(project.path("more.ron")).unwrap();
    project.run("tune other.ron -o op.tuned.ron").succeeds();
    assert_eq!(sizes(&project), [64, 77]);
    project.run("check op.tuned.ron").succeeds();
}

#[test]
fn no_output_replaces_a_file_that_the_op_needs() {
    let project = Project::probing(&[64], &[0]);
    project.write("shapes.csv", "n\n64\n");
    project.edit("op.ron", r#"Grid({"n": [64]})"#, r#"File("shapes.csv")"#);
    project.tune("");
    symlink("op.tuned.ron", project.path("link.txt")).unwrap();
    let kernel = format!("op.tuned.kernels/{}", project.files("op.tuned.kernels").first().unwrap());
    for file in ["shapes.csv", "./probe.rs", "op.ron", "link.txt", &kernel] {
        let before = project.read(file);
        for command in ["export", "report", "header", "gen"] {
            assert_eq!(
                project.run(&format!("{command} op.tuned.ron -o {file}")).code,
                Some(1),
                "{command} {file}"
            );
            assert_eq!(project.read(file), before);
        }
    }
}

#[test]
fn links_and_pipes_are_written_through() {
    let project = Project::probing(&[64], &[0]);
    project.write("real/tuned.h", "old");
    fs::set_permissions(project.path("real/tuned.h"), fs::Permissions::from_mode(0o640)).unwrap();
    let links = ["op.tuned.ron", "tuned.h", "table.rs"];
    links.iter().for_each(|name| symlink(format!("real/{name}"), project.path(name)).unwrap());
    project.tune("");
    project.run("header op.tuned.ron -o tuned.h").succeeds();
    project.run("gen op.tuned.ron -o table.rs").succeeds();
    let mode = |name: &str| fs::metadata(project.path(name)).unwrap().permissions().mode() & 0o777;
    assert!(links.iter().all(|name| project.path(name).is_symlink() && project.read(name).contains("WAY")));
    assert_eq!([mode("tuned.h"), mode("table.rs")], [0o640, mode("op.ron")]);

    let pipe = project.path("pipe");
    Ran::of(Command::new("mkfifo").arg(&pipe)).succeeds();
    let reader = std::thread::spawn(|| fs::read_to_string(pipe).unwrap());
    project.run("export op.tuned.ron -o pipe").succeeds();
    assert_eq!(reader.join().unwrap(), project.run("export op.tuned.ron -o /dev/stdout").succeeds().stdout);
    assert!(fs::metadata(project.path("pipe")).unwrap().file_type().is_fifo());
}

#[test]
fn a_write_that_fails_leaves_the_old_table_whole() {
    let project = Project::probing(&[64], &[0]);
    project.tune("");
    project.write("table.rs", "the old table");
    // A limit on the size of files stands in for a full disk.
    let pretune = project.command("");
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$0\" gen op.tuned.ron -o table.rs"]);
    Ran::of(limited.arg(pretune.get_program()).current_dir(project.path(""))).fails_with("cannot be written");
    assert_eq!(project.read("table.rs"), "the old table");
}

#[test]
fn a_folder_may_have_any_name() {
    let project = Project::probing(&[64], &[0]);
    let folder = project.path("-my%20 ü,=#$'\"[*]");
    fs::create_dir(&folder).unwrap();
    ["op.ron", "probe.rs", "plain.rs"]
        .iter()
        .for_each(|name| fs::rename(project.path(name), folder.join(name)).unwrap());
    fs::write(folder.join("plain.rs"), "mod imp; pub use imp::plain;").unwrap();
    fs::write(
        folder.join("imp.rs"),
        "pub fn plain(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = x[i] + x[i]) }",
    )
    .unwrap();
    Ran::of(project.command("tune").arg(folder.join("op.ron"))).succeeds();
    for command in ["check op.tuned.ron", "gen op.tuned.ron -o table.rs", VERIFY] {
        Ran::of(project.command(command).current_dir(&folder)).succeeds();
    }
}
