//! Kernels are loaded as they are written, and the files that they need are tracked.

use super::{TWICE, twice};
use crate::support::project::{Project, Ran, TUNE};
use crate::support::stand_in::StandIn;

const DRY_RUN: &str = "tune op.ron --dry-run";

/// Returns [`TWICE`] after some lines, with an expression in place of its factor.
fn with(lines: &str, factor: &str) -> String {
    TWICE
        .replace("@triton.jit", &format!("{lines}\n@triton.jit"))
        .replace("2 * tl.load", &format!("{factor} * tl.load"))
}

#[test]
#[ignore = "needs Triton"]
fn triton_files_run_only_the_statements_that_their_kernel_needs() {
    let lines = r#"
import os, sys, torch
from a_server.layers import Linear, register
from shared.constants import *
try:
    import a_server
    BASE = 100
except ImportError:
    BASE = 1
STEPS = []
for size in [1, 2]:
    STEPS.append(size * BASE)
EARLY = BASE
BASE = 10
if torch.version.hip is not None:
    from a_server.rocm import FACTOR
elif torch.cuda.get_device_capability() >= (9, 0):
    FACTOR = tl.constexpr(sum(STEPS) + EARLY + BASE + EXTRA)
open("ran", "w").close()
sys.exit("no GPU")

def call(x: torch.Tensor) -> Linear: ...

@register("twice")"#;
    let kernel = with(lines, "FACTOR").replace("    i = ", "    tl.static_assert(FACTOR == 1014)\n    i = ");
    let project = Project::new(&twice(&kernel));
    project.write("shared/__init__.py", "import a_server");
    project.write("shared/constants.py", "from .more import THOUSAND as EXTRA");
    project.write("shared/more.py", "THOUSAND = 1000");
    project.run(DRY_RUN).succeeds().says("Compiled").says("shared/more.py");
    assert!(!project.path("ran").exists());

    project.write("shared/more.py", "from a_server import THOUSAND");
    project.run(DRY_RUN).fails_with("more.py:1: ModuleNotFoundError").says("`a_server`");
}

#[test]
#[ignore = "needs Triton"]
fn triton_globals_have_the_values_that_an_import_would_give_them_or_none() {
    let lines = r#"
import json, pathlib
TABLE, BASE = {"first": 1}, 0
def register(name, value): TABLE[name] = TABLE.get(name, 0) * 10 + value
def set_up():
    global BASE
    BASE = json.loads(pathlib.Path(__file__).with_name("base.json").read_text())
    register("first", 3)
register("first", 2)
set_up()
FACTOR = tl.constexpr(BASE + TABLE["first"])
register("first", 4)"#;
    let kernel = with(lines, "FACTOR").replace("    i = ", "    tl.static_assert(FACTOR == 5123)\n    i = ");
    let project = Project::new(&twice(&kernel));
    project.write("base.json", "5000");
    project.run(DRY_RUN).succeeds().says("Compiled").says("base.json");

    let fallback = "import torch\ntry:\n    MOST = tl.constexpr(torch.finfo(torch.half).max)\nexcept Exception:\n    MOST = tl.constexpr(1)";
    project.write("k.py", with(fallback, "MOST"));
    project.run(DRY_RUN).fails_with("`torch.finfo` needs PyTorch");

    project.write(
        "k.py",
        with("import torch\n@torch.launcher", "2")
            .replace("constexpr)", "constexpr, FAST: tl.constexpr = False)"),
    );
    project.run(DRY_RUN).fails_with("`FAST` of `twice` may be set by a decorator");
}

#[test]
#[ignore = "needs Triton"]
fn triton_heuristics_that_cannot_be_followed_are_refused() {
    for test in [
        "a['n'] in {512, 1024}",
        "isinstance(a['n'], int)",
        "hasattr(a['x'], 'stride')",
        "type(a['n']) is int",
        "f\"{a['n']}\" == '8'",
    ] {
        let heuristic = format!("@triton.heuristics({{'num_stages': lambda a: 2 if {test} else 3}})");
        Project::new(&twice(&with(&heuristic, "2"))).run(DRY_RUN).fails_with("cannot be followed");
    }
}

#[test]
#[ignore = "needs Triton and cc"]
fn triton_results_go_stale_with_any_file_that_the_kernel_needs() {
    let project =
        StandIn::new(90, &twice(&with("from lib import two\nfrom installed import ONE", "two() * ONE")));
    let helper = "import triton\n@triton.jit\ndef two():\n    return 2\n";
    project.write("lib.py", helper);
    let elsewhere = tempfile::tempdir().unwrap();
    std::fs::write(
        elsewhere.path().join("installed.py"),
        "import triton.language as tl\nONE = tl.constexpr(1)",
    )
    .unwrap();
    let search_path =
        format!("{}:{}", elsewhere.path().display(), std::env::var("PYTHONPATH").unwrap_or_default());
    let tune = || project.execute(project.command(TUNE).env("PYTHONPATH", &search_path)).succeeds();
    let check = || Ran::of(project.command("check op.tuned.ron").env("PRETUNE_PYTHON", "/nowhere"));
    tune();
    check().succeeds();
    project.take_launches();
    tune();
    assert_eq!(project.take_launches(), [""; 0]);

    project.write("lib.py", helper.replace('2', "2.0"));
    check().fails_with("lib.py changed");
    project.write("lib.py", helper.replace('\n', "\r\n"));
    check().succeeds();
    project.edit(
        "op.ron",
        "grid: [\"ceil_div(n, BLOCK)\"],",
        "grid: [\"ceil_div(n, BLOCK)\"], do_not_specialise: [\"n\"],",
    );
    check().fails_with("the options of `twice` changed");
    tune();

    // An installed file counts where it exists, and a machine that only builds the table need not have it.
    std::fs::write(elsewhere.path().join("installed.py"), "").unwrap();
    check().fails_with("installed.py changed");
    drop(elsewhere);
    check().succeeds();
}

#[test]
#[ignore = "needs Triton and cc"]
fn triton_compilers_that_crash_or_print_pages_cost_one_candidate_and_one_line() {
    let lines = r#"
@triton.constexpr_function
def two(block, warps):
    if block == 256:
        print("a page of IR\n" * 10000, file=__import__("sys").stderr, flush=True)
        __import__("os").abort() if warps == 2 else 1 / 0
    return 2"#;
    let kernel =
        with(lines, "two(BLOCK, num_warps)").replace("constexpr)", "constexpr, num_warps: tl.constexpr)");
    let project = StandIn::new(90, &twice(&kernel));
    let said =
        project.run(&format!("{TUNE} --verbose")).succeeds().says("SIGABRT").says("ZeroDivisionError").stderr;
    assert!(said.lines().count() < 25 && said.lines().all(|line| line.len() < 600), "{said}");
    for line in project.show() {
        assert_eq!((&line["tried"], &line["rejected"]["compile_error"]), (&4.into(), &2.into()));
    }
}

#[test]
#[ignore = "needs Triton"]
fn triton_specs_that_do_not_match_their_kernel_say_how() {
    let cases = [
        ("op.ron", "num_warps", "num_warp", "did you mean `num_warps`?"),
        ("op.ron", r#""k.py", entry: "twice""#, r#""k.py", entry: "thrice""#, "its kernels are `twice`"),
        ("op.ron", r#""k.py","#, r#""k.py", pass: {"m": 1},"#, "the kernel has no parameter `m`"),
        ("op.ron", r#""k.py","#, r#""k.py", pass: {"BLOCK": 64},"#, "gives the kernel another value"),
        ("op.ron", r#""k.py","#, r#""k.py", pass: {"n": "relu"},"#, r#"a string is written "'relu'""#),
        ("op.ron", r#""k.py","#, r#""k.py", include: ["absent"],"#, "there is no folder"),
        ("op.ron", r#""k.py","#, r#""k.py", block: [128],"#, "Triton decides it"),
        ("op.ron", r#""k.py","#, r#""k.py", package: "absent","#, "the package `absent` is not installed"),
        ("k.py", "x, n, ", "x, y, n, ", "takes 4 (out, x, y, n) arguments, but is given 3 (out, x, n)"),
        (
            "k.py",
            "constexpr)",
            "constexpr, MODE: tl.constexpr)",
            "the parameter `MODE` of `twice` has no value",
        ),
        ("k.py", "x, n, ", "x: tl.int32, n, ", "`x` of `twice` is a number"),
        ("k.py", "def twice(out", "def twice((out", "k.py, line 5"),
        ("k.py", "@triton.jit\n", "", "is not under `@triton.jit`"),
        ("k.py", "tl.arange", "tl.range_of", "k.py, line 6, at `i = tl.program_id(0)"),
        ("k.py", "2 * tl.load", "tl.sum(i, 3) * tl.load", "k.py, line 7, at `tl.store("),
        (
            "k.py",
            "@triton.jit",
            "@triton.heuristics({'num_stages': lambda args: args['x'].shape[0]})\n@triton.jit",
            "cannot be followed: it reads `x.shape`",
        ),
    ];
    for (file, from, to, message) in cases {
        let project = Project::new(&twice(TWICE));
        project.edit(file, from, to);
        project.run(DRY_RUN).fails_with(message).says("op.ron:");
    }
    let project = Project::new(&twice(&with("from helpers import two", "two()")));
    project.write(
        "helpers.py",
        "import triton\n@triton.jit(\n    noinline=False)\ndef two():\n    return absent\n",
    );
    project.run(DRY_RUN).fails_with("helpers.py, line 5, at `return absent`");

    let project = Project::new(&twice(TWICE));
    project.edit("op.ron", r#""k.py","#, r#""k.py", pass: {"n": "n - 1"},"#);
    project.run(DRY_RUN).succeeds().says("Compiled");
}

#[test]
#[ignore = "needs Triton"]
fn triton_is_reported_and_an_unknown_version_is_refused() {
    let project = Project::new(&twice(TWICE));
    project.run("doctor").succeeds().says("found    Triton: 3.");
    project.write("future/triton.py", "__version__ = '4.0.0'");
    let run = |line| Ran::of(project.command(line).env("PYTHONPATH", project.path("future")));
    run("doctor").succeeds().says("has Triton 4.0.0, whose calling convention this pretune does not know");
    run(DRY_RUN).succeeds().says("pip install 'triton>=3.6,<3.10'");
}

#[test]
fn without_python_a_dry_run_says_what_is_missing() {
    let project = Project::new(&twice(TWICE));
    Ran::of(project.command(DRY_RUN).env("PRETUNE_PYTHON", "/nowhere"))
        .succeeds()
        .says("`/nowhere` cannot be started");
    std::fs::remove_file(project.path("k.py")).unwrap();
    Ran::of(project.command(DRY_RUN).env("PRETUNE_PYTHON", "/nowhere")).fails_with("k.py cannot be read");
}
