//! `Matmul` and `Conv` on a real GPU.

use pretune::cuda::Target;
use pretune_cuda::nvrtc::{Nvrtc, Unit};
use pretune_schema::Spec;
use pretune_schema::results::Catalogue;

use crate::support::project::{Project, Ran, TUNE, VERIFY};

fn project(spec: &str) -> Project {
    Project::new(&[("op.ron", spec)])
}

/// Tunes several ops in parallel, and fails if a default or any other candidate is wrong.
fn require_all_right(head: &str, ops: &[String]) {
    let tune = |fields: &String| {
        let project = project(&format!("{head}(name: \"op\", {fields})"));
        let ran = project.run(&format!("{TUNE} --budget 8 --predict exact"));
        let is_right = ran.code == Some(0)
            && !ran.stderr.contains("warning")
            && project.show().iter().all(|line| {
                ["wrong_output", "stray_write", "crash"]
                    .iter()
                    .all(|defect| line["rejected"].get(defect).is_none())
            });
        (!is_right).then(|| format!("{fields}\n{}", ran.stderr))
    };
    let failures = ops.chunks(8).flat_map(|ops| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(ops.iter().map(|fields| scope.spawn(|| tune(fields))));
            Vec::from_iter(threads.into_iter().filter_map(|thread| thread.join().unwrap()))
        })
    });
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a GPU, NVRTC and cuBLAS"]
fn gpu_every_kind_of_product_is_right() {
    let usual = "shapes: List([[3, 256, 512], [200, 144, 1040]])";
    let ops = [
        format!("of: F16, bias: true, activation: Gelu, {usual}"),
        format!("of: Bf16, out: F32, bias: true, activation: Relu, {usual}"),
        "of: F32, shapes: List([[2, 256, 512], [33, 77, 129], [8, 8, 0]])".into(),
        format!("of: F32, policy: (allow: [Tf32]), {usual}"),
        format!("of: F8E4m3, out: Bf16, bias: true, {usual}"),
        format!("of: F8E5m2, out: F32, {usual}"),
        format!(r#"of: Bf16, fixed: {{"batch": 3, "lda": "k + 8", "ldc": "n + 16", "stride_b": 0}}, {usual}"#),
        r#"of: F16, order: ColumnMajor, bias: true, key: ["m", "n", "k", "a_t", "b_t"],
           shapes: Grid({"m": [48], "n": [35], "k": [72], "a_t": ["false", "true"], "b_t": ["false", "true"]})"#.into(),
        format!("of: Bf16, groups: 8, bias: true, {usual}"),
        format!("of: F32, accumulate: true, {usual}"),
        format!(r#"of: Bf16, accumulate: true, bias: true, activation: Relu, fixed: {{"ldc": "n + 16"}}, {usual}"#),
        r#"of: F16, bias: true, sources: [FewRows], fixed: {"b_t": 0, "batch": 3}, shapes: List([[1, 72, 61], [3, 264, 1000]])"#.into(),
        r#"of: F32, accumulate: true, sources: [FewRows], fixed: {"b_t": 0, "ldb": "n + 4"}, shapes: List([[2, 68, 333]])"#.into(),
        "of: F16, accumulate: true, shapes: List([[512, 2048, 1024]])".into(),
        format!("of: Bf16, policy: (batch_invariant: true, workspace_mib: 0), {usual}"),
    ];
    require_all_right("Matmul", &ops);
}

#[test]
#[ignore = "needs a GPU with FP8, NVRTC and cuBLASLt 12.9"]
fn gpu_every_kind_of_scale_and_of_routing_is_right() {
    // The library refuses the last shape outright, and with block scales takes the second only in two calls.
    let usual = "shapes: List([[3, 264, 784], [70, 392, 1040], [5, 131, 77]])";
    let ops = [
        "of: F8E4m3",
        "of: F8E4m3, scales: Rows, bias: true, activation: Gelu",
        "of: F8E5m2, scales: Blocks, out: F32, bias: true, activation: Relu",
        r#"of: F8E4m3, scales: PaddedBlocks, accumulate: true, fixed: {"lda": "k + 16", "ldc": "n + 8"}"#,
        r#"of: F8E4m3, out: F16, fixed: {"a_t": 1, "b_t": 0, "batch": 2}"#,
        "of: Bf16, b_of: F8E4m3, scales: Blocks, bias: true",
        "of: F16, b_of: F8E5m2, scales: Rows, activation: Relu",
        "of: Bf16, b_of: F8E4m3, out: F32",
        "of: Bf16, groups: 40, counts: Device, bias: true",
        "of: F8E4m3, scales: Blocks, groups: 7, counts: Device",
        "of: F16, b_of: F8E4m3, scales: Rows, groups: 3",
        "of: F8E4m3, scales: Blocks, groups: 3, bias: true",
        "of: Bf16, groups: 3, accumulate: true",
    ];
    require_all_right("Matmul", &ops.map(|fields| format!("{fields}, {usual}")));
}

#[test]
#[ignore = "needs a GPU with FP8, NVRTC and cuBLASLt 12.9"]
fn gpu_every_kind_of_product_that_loads_whole_cache_lines_is_right() {
    let ops = [
        ("of: F8E5m2, scales: Rows, bias: true, activation: Gelu", "3"),
        (
            r#"of: F8E4m3, scales: PaddedBlocks, accumulate: true, fixed: {"lda": "k + 16", "ldb": "k + 32"}"#,
            "27",
        ),
        (r#"of: F8E4m3, out: F32, fixed: {"batch": 3}"#, "16"),
        ("of: Bf16, b_of: F8E4m3, scales: Blocks", "11"),
        ("of: F16, groups: 40, counts: Device, bias: true", "200"),
        ("of: F8E4m3, scales: Blocks, groups: 3, bias: true", "23"),
    ];
    for (fields, m) in ops {
        let spec =
            format!(r#"Matmul(name: "op", sources: [FewRows], {fields}, shapes: List([[{m}, 320, 1280]]))"#);
        let project = project(&spec);
        let listed = |flags| {
            let ran = project.run(&format!("list op.ron --search exhaustive {flags}")).succeeds();
            ran.stdout.matches("few_rows_swapped").count()
        };
        // Only the correct candidates get a time.
        let (all, correct) = (listed(""), listed("--time"));
        assert!(all >= 12 && correct == all, "{correct} of {all} are right with {fields}");
    }
}

#[test]
#[ignore = "needs a GPU, NVRTC and cuBLAS"]
fn gpu_every_plan_for_an_unaligned_product_is_right() {
    let usual = "shapes: List([[3, 9, 64], [70, 5007, 1040]])";
    let ops = [
        format!("of: F16, bias: true, activation: Gelu, {usual}"),
        format!("of: Bf16, out: F32, bias: true, activation: Relu, {usual}"),
        format!("of: F32, {usual}"),
        r#"of: Bf16, fixed: {"lda": "k + 8", "ldb": "k + 16", "ldc": "n + 3"}, shapes: List([[33, 128, 64], [33, 125, 64]])"#.into(),
        r#"of: Bf16, order: ColumnMajor, bias: true, fixed: {"a_t": 1}, shapes: List([[77, 35, 72]])"#.into(),
    ];
    for fields in ops {
        let project = project(&format!(r#"Matmul(name: "op", sources: [Heuristic, Unaligned], {fields})"#));
        let log = project.run(&format!("{TUNE} -v --predict exact")).succeeds().stderr;
        let failed =
            Vec::from_iter(log.lines().filter(|line| line.contains("] unaligned") && !line.ends_with("µs")));
        assert!(
            failed.is_empty() && log.contains("/tail_and_copy:output") && log.contains("/copy:output"),
            "{fields}\n{failed:#?}"
        );
    }
}

#[test]
#[ignore = "needs a GPU and cuDNN"]
fn gpu_every_kind_of_convolution_is_right() {
    let usual = "shapes: List([[2, 16, 15, 18, 32, 3, 3, 1, 0, 1, 2]])";
    let mut ops = Vec::new();
    for pass in ["Forward", "DataGradient", "FilterGradient"] {
        ops.push(format!("of: F16, layout: Nhwc, pass: {pass}, {usual}"));
        ops.push(format!(r#"of: F32, pass: {pass}, fixed: {{"groups": 2, "dilation_h": 2}}, policy: (deterministic: true), {usual}"#));
        ops.push(format!("of: Bf16, pass: {pass}, {usual}"));
    }
    ops.extend(
        ["of: Bf16, layout: Nhwc", "of: F16", "of: F32"]
            .map(|it| format!("{it}, bias: true, activation: Relu, {usual}")),
    );
    require_all_right("Conv", &ops);
}

#[test]
#[ignore = "needs a GPU, NVRTC and cuBLAS"]
fn gpu_case_8_sums_in_a_narrow_type_are_left_out_unless_asked_for() {
    let list = |policy: &str| {
        let spec =
            format!(r#"Matmul(name: "op", of: Bf16, shapes: List([[64, 64, 65536]]), policy: ({policy}))"#);
        project(&spec).run("list op.ron --budget 100000").succeeds().stdout
    };
    let usual = list("");
    assert!(usual.contains("split_k=") && !usual.contains("ReducedPrecision"));
    assert!(list("allow: [ReducedPrecision]").contains("ReducedPrecision"));
    assert!(!list("workspace_mib: 0").contains("workspace"));
}

#[test]
#[ignore = "needs a GPU and cuDNN"]
fn gpu_an_erratum_takes_the_first_pick_from_the_list_and_from_the_default() {
    let project = project(
        r#"Conv(name: "op", of: F16, layout: Nhwc, shapes: List([[1, 64, 28, 28, 64, 3, 3, 1, 1, 1, 1]]), errata: [])"#,
    );
    let listed = project.run("list op.ron").succeeds().stdout;
    let engine = listed.split_whitespace().nth(1).and_then(|it| it.strip_prefix("engine=")).unwrap();
    let is_named = |listed: &str| listed.split_whitespace().any(|word| word == format!("engine={engine}"));

    project.edit("op.ron", "[]", r#"[File("errata.json")]"#);
    let rule = |end| {
        format!(
            r#"{{"rules": [{{"operation": "ConvFwd", "engine": {engine}, "cudnn_version_end": {end}}}]}}"#
        )
    };
    project.write("errata.json", rule(90_000));
    assert!(is_named(&project.run("list op.ron --budget 1").succeeds().stdout));
    project.write("errata.json", rule(-1));
    assert!(!is_named(&project.run("list op.ron").succeeds().says("default").stdout));

    let timed = project.run("list op.ron --time --budget 6").succeeds().stdout;
    let times = Vec::from_iter(
        timed.lines().map(|line| line.split_whitespace().next().unwrap().parse::<f64>().unwrap()),
    );
    assert!(times.len() > 1 && times.is_sorted() && !is_named(&timed), "{timed}");
}

#[test]
#[ignore = "needs a GPU, NVRTC and cuBLAS"]
fn gpu_a_kernel_of_ones_own_competes_under_the_policy_and_a_missing_library_costs_only_its_source() {
    let project = project(
        r#"Matmul(name: "op", of: F32, shapes: List([[3, 5, 7]]), policy: (workspace_mib: 1),
            args: [Scratch(name: "spare", of: U8, len: "SPARE")],
            sources: [Heuristic, Cublas, Cuda(file: "own.cu", entry: "own", block: ["n", "m"], grid: [1],
                params: {"SPARE": [0, 2000000]}, default: {"SPARE": 0})])"#,
    );
    project.write(
        "own.cu",
        r#"extern "C" __global__ void own(float* out, const float* a, const float* b, int m, int n, int k, char* spare) {
            float sum = 0;
            for (int i = 0; i < k; i++) sum += a[threadIdx.y * k + i] * b[threadIdx.x * k + i];
            out[threadIdx.y * n + threadIdx.x] = sum;
        }"#,
    );
    project.run(&format!("{TUNE} -v")).succeeds().says("own SPARE=0").says("may have 1048576");
    project.run(TUNE).succeeds().says("Nothing is left");
    project.run(VERIFY).succeeds();

    let mut without = project.command(TUNE);
    Ran::of(without.env("PRETUNE_CUBLAS", "/nowhere")).succeeds().says("the source `cublaslt` is left out");
    let libraries = Vec::from_iter(project.results().devices.iter().map(|it| it.device.library().is_some()));
    assert_eq!(libraries, [false, true]);
    project.run("check op.tuned.ron").succeeds();
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_bundled_kernels_for_every_kind_of_product() {
    let (nvrtc, mut compiled) = (Nvrtc::find(u32::MAX).unwrap(), 0);
    for fields in [
        "of: F32, bias: true",
        "of: F16, out: F32, activation: Gelu",
        "of: Bf16, groups: 4, bias: true, activation: Relu",
        r#"of: Bf16, accumulate: true, bias: true, fixed: {"b_t": 0}"#,
        "of: F8E5m2, scales: Rows, out: F32, bias: true",
        "of: F8E4m3, scales: Blocks, groups: 128, counts: Device",
        "of: F16, b_of: F8E4m3, scales: PaddedBlocks",
    ] {
        let project = project(&format!(r#"Matmul(name: "op", shapes: List([[1, 8, 8]]), {fields})"#));
        let sources = Spec::load(&project.path("op.ron")).unwrap().sources;
        for kernel in sources.iter().chain(sources.iter().flat_map(|source| &source.launches)) {
            let Some(text) = kernel.built_in.filter(|text| !text.is_empty()) else { continue };
            let defines = String::from_iter(
                kernel.recipe.default.iter().map(|(name, value)| format!("#define {name} {value}\n")),
            );
            let (text, options) =
                (&(defines + text), &Vec::from_iter(kernel.options.iter().map(ToString::to_string)));
            let target = Target::Cubin(
                if ["few_rows_mma", "few_rows_swapped", "many_rows"].contains(&kernel.entry.as_str()) {
                    80
                } else {
                    75
                },
            );
            let unit =
                Unit { name: "few_rows.cu", text, options, symbols: &[kernel.entry.to_string()], target };
            compiled += nvrtc.compile(&unit).unwrap().symbols.len();
        }
    }
    assert_eq!(compiled, 28);
}

/// Makes a project with real results of an FP8 product, and a copy of them for a newer cuBLASLt with a different
/// key.
fn with_two_versions() -> Project {
    let results = include_str!("../fixtures/scaled.tuned.ron");
    let (start, end) = (results.find("    Device(").unwrap(), results.find("  ],\n  builds").unwrap());
    let newer = results[start..end].replace("13.1.0", "13.2.0").replace(r#""m": 64"#, r#""m": 32"#);
    Project::new(&[
        ("op.tuned.ron", &[&results[..end], &newer, &results[end..]].concat()),
        ("served.csv", "m,n,k\n64,1024,1024\n"),
    ])
}

#[test]
fn check_fails_with_no_gpu_where_shapes_are_not_covered_for_a_device_and_version() {
    let project = with_two_versions();
    let check = |flags: &str| project.run(&format!("check op.tuned.ron --shapes served.csv {flags}"));
    check("--device h100 --library 13.1").succeeds().says("covers the shapes");
    check("--device h100 --library 13.2.0").fails_with("lacks 1 of the shapes").says("m=64 n=1024 k=1024");
    check("").fails_with("cuBLASLt 13.2.0");
    check("--library 12.9").fails_with("has no such device").says("cuBLASLt 13.1.0");
    check("--device a100").fails_with("has no such device");
    project.run("explain op.tuned.ron --key m=32 --library 13.2").succeeds().says("exact");
    project.run("header op.tuned.ron --library 13.1").fails_with("takes no macros");
}

#[test]
fn a_live_finding_of_a_librarys_kernel_is_merged_under_its_version() {
    let project = with_two_versions();
    let results = project.results();
    let digest = Catalogue::new(&results.op, &results.devices).code_digest();
    let line = format!(
        "v1 | scaled | {digest:016x} | sm_90/132/51200/128 cuBLASLt 13.2.0 | m=7 n=1024 k=1024 | 3 2.9 3.1 cublaslt algo=66 tile=9 | 4 3.9 4.1 cublaslt\n"
    );
    project.write("found.live", line);
    project.run("merge found.live -o op.tuned.ron").succeeds();
    project
        .run("explain op.tuned.ron --key m=7 --library 13.2 --json")
        .succeeds()
        .says(r#""id":"cublaslt algo=66 tile=9""#)
        .says("exact");
    project.write("served.csv", "m,n,k\n7,1024,1024\n");
    project.run("check op.tuned.ron --shapes served.csv --library 13.1").fails_with("lacks 1");
}

#[test]
#[ignore = "needs an H100 and cuDNN 9.14 or later, whose first pick this is"]
fn gpu_case_8_a_first_pick_that_is_left_out_is_named() {
    let project = project(
        r#"Conv(name: "op", of: F16, layout: Nhwc, shapes: List([[32, 3, 224, 224, 64, 7, 7, 3, 3, 2, 2]]))"#,
    );
    // A dry run finds that pick too, but has no journal to record it in.
    project.run(&format!("{TUNE} --budget 4 --dry-run")).succeeds().says(": 1 key, ");
    assert!(!project.path(".pretune").exists());
    project.run(&format!("{TUNE} --budget 4")).succeeds().says("allow: [ReducedPrecision]");
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn gpu_a_range_learns_where_the_librarys_pick_changes() {
    let spec = r#"Matmul(name: "op", of: Bf16, sources: [Heuristic], shapes: List([[1, 4096, 1024]]), ranges: {"m": [1, 96]})"#;
    let log = project(spec).run(&format!("{TUNE} -v --predict exact")).succeeds().stderr;
    let kernels =
        log.split("cuBLASLt picks ").nth(1).and_then(|it| it.split(' ').next()?.parse::<usize>().ok());
    assert!(kernels.is_some_and(|it| (2..48).contains(&it)), "{log}");
}
