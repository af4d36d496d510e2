//! A temporary folder with a spec and kernels, in which a test runs the command.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use pretune_schema::Results;
use serde_json::Value;

pub const TUNE: &str = "tune op.ron -o op.tuned.ron";
/// Checks that the saved plans are right. Any slowdown passes, because other tests share the machine.
pub const VERIFY: &str = "verify op.tuned.ron --threshold 4000000000";

pub struct Project(tempfile::TempDir);

/// The exit code and the output of a command that has ended.
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails_with(self, text: &str) -> Self {
        assert!(!matches!(self.code, Some(0) | None), "{}{}", self.stdout, self.stderr);
        self.says(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Writes a spec over `probe.rs`. The first way is the default.
pub fn probe_spec(sizes: &[usize], ways: &[usize]) -> String {
    format!(
        r#"Op(
    name: "double",
    key: ["n"],
    shapes: Grid({{"n": {sizes:?}}}),
    args: [Buffer(name: "out", of: F32, len: "n", access: Write), Buffer(name: "x", of: F32, len: "n", access: Read)],
    sources: [Rust(file: "probe.rs", entry: "probe", params: {{"WAY": {ways:?}}}, default: {{"WAY": {}}})],
    reference: Rust(file: "plain.rs", entry: "plain"),
)"#,
        ways[0]
    )
}

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| project.write(name, text));
        project
    }

    /// Makes a project that tunes these ways of `probe.rs` on these sizes.
    pub fn probing(sizes: &[usize], ways: &[usize]) -> Self {
        let plain =
            "pub fn plain(out: &mut [f32], x: &[f32]) { (0..x.len()).for_each(|i| out[i] = x[i] + x[i]) }\n";
        Self::new(&[
            ("op.ron", &probe_spec(sizes, ways)),
            ("probe.rs", include_str!("../fixtures/probe.rs")),
            ("plain.rs", plain),
        ])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} has no {from:?}");
        self.write(name, self.read(name).replace(from, to));
    }

    /// Prepares a `pretune` command in this folder. `PRETUNE_BIN` lets the tests run on a machine that did not
    /// build them.
    pub fn command(&self, line: &str) -> Command {
        let mut command =
            Command::new(std::env::var_os("PRETUNE_BIN").unwrap_or(env!("CARGO_BIN_EXE_pretune").into()));
        command.args(line.split_whitespace()).current_dir(&self.0).env_remove("PRETUNE_ALLOW_STALE");
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Tunes with some extra flags, and returns the lines of `show --json`.
    #[track_caller]
    pub fn tune(&self, flags: &str) -> Vec<Value> {
        self.run(&format!("{TUNE} {flags}")).succeeds();
        self.show()
    }

    #[track_caller]
    pub fn show(&self) -> Vec<Value> {
        self.run("show op.tuned.ron --json").succeeds().json()
    }

    pub fn results(&self) -> Results {
        Results::load(&self.path("op.tuned.ron")).unwrap()
    }

    /// Returns the sizes and ways of `probe.rs` that ran since the last call.
    pub fn take_runs(&self) -> BTreeSet<(usize, usize)> {
        let log = self.read("ran.log");
        self.write("ran.log", "");
        log.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(n, way)| (n.parse().unwrap(), way.parse().unwrap()))
            .collect()
    }

    /// Returns what `take_runs` does, but only for some sizes, which leaves out the runs on probes.
    pub fn take_runs_on(&self, sizes: &[usize]) -> BTreeSet<(usize, usize)> {
        self.take_runs().into_iter().filter(|(n, _)| sizes.contains(n)).collect()
    }

    pub fn files(&self, folder: &str) -> BTreeSet<String> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Whether any process still has this folder as its working directory.
    pub fn has_processes(&self) -> bool {
        let home = self.0.path().canonicalize().unwrap();
        std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .any(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd == home))
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting");
        std::thread::sleep(Duration::from_millis(10));
    }
}
