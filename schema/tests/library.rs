//! Tests of valid and invalid specs of library ops.

use pretune::library::{Note, Provider, Settings, Suggestion, Version};
use pretune_schema::library::LibraryOp;
use pretune_schema::{Diagnostic, Spec};

const PRODUCT: &str = r#"Matmul(name: "op", of: Bf16, shapes: List([[1, 64, 32]]), "#;
const FP8: &str = r#"Matmul(name: "op", of: F8E4m3, shapes: List([[3, 130, 656]]), "#;
const CONVOLUTION: &str = r#"Conv(name: "op", of: F16, shapes: List([[1, 8, 9, 9, 4, 3, 3, 1, 1, 2, 2]]), "#;

fn load_with(head: &str, fields: &str, errata: &str) -> Result<Spec, Diagnostic> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("op.ron"), format!("{head}{fields})")).unwrap();
    std::fs::write(folder.path().join("errata.json"), errata).unwrap();
    Spec::load(&folder.path().join("op.ron"))
}

fn load(head: &str, fields: &str) -> Spec {
    load_with(head, fields, "").unwrap()
}

/// Returns whether a kernel with these settings may run under a version of cuDNN, on a problem whose sizes are all 8.
fn admits(op: &LibraryOp, settings: &str, version: Version) -> bool {
    let kernel = Suggestion::new(settings.parse::<Settings>().unwrap(), Default::default(), 0);
    op.with_routine(Provider::Cudnn, &[], |routine| {
        routine.policy.admit(&kernel, version, |_| Some(8)).is_ok()
    })
}

#[test]
fn an_op_gets_every_source_that_suits_it_unless_it_lists_some() {
    let own = r#"Cuda(file: "k.cu", entry: "own", block: [1], grid: [1])"#;
    for (head, fields, expected) in [
        (PRODUCT, "", "cublaslt cublas few_rows few_rows_mma unaligned"),
        (PRODUCT, "bias: true", "cublaslt few_rows few_rows_mma unaligned"),
        (PRODUCT, "groups: 4", "cublaslt cublas few_rows_mma few_rows_swapped many_rows"),
        (PRODUCT, "groups: 4, counts: Device", "few_rows_mma few_rows_swapped many_rows any_layout"),
        (PRODUCT, "b_of: F8E4m3", "few_rows few_rows_mma few_rows_swapped many_rows any_layout widened"),
        (FP8, "scales: Blocks", "cublaslt few_rows few_rows_mma few_rows_swapped many_rows any_layout"),
        (FP8, "scales: Rows, groups: 2", "few_rows_mma few_rows_swapped many_rows any_layout"),
        (FP8, r#"fixed: {"b_t": 0}"#, "cublaslt any_layout"),
        (PRODUCT, "order: ColumnMajor", "cublaslt cublas"),
        (PRODUCT, "policy: (batch_invariant: true)", "cublaslt"),
        (PRODUCT, &format!("bias: true, sources: [{own}]"), "cublaslt few_rows few_rows_mma own unaligned"),
        (PRODUCT, &format!("sources: [Heuristic, {own}]"), "cublaslt own"),
        (CONVOLUTION, "", "cudnn"),
    ] {
        let names = Vec::from_iter(load(head, fields).sources.iter().map(|it| it.recipe.name.to_string()));
        assert_eq!(names.join(" "), expected, "{fields}");
    }
}

#[test]
fn a_fixed_size_that_rules_out_a_bundled_kernel_leaves_the_other_sources() {
    for types in [
        "of: Bf16",
        "of: F8E4m3, scales: Blocks",
        "of: F16, b_of: F8E4m3",
        "of: F16, groups: 2, counts: Device",
    ] {
        for (name, key) in [("m", r#""n", "k""#), ("k", r#""m", "n""#), ("n", r#""m", "k""#)] {
            for size in [2, 40, 77] {
                let fields = format!(r#"{types}, key: [{key}], fixed: {{"{name}": {size}}}"#);
                assert!(
                    !load(r#"Matmul(name: "op", shapes: List([[64, 32]]), "#, &fields).sources.is_empty()
                );
            }
        }
    }
}

#[test]
fn buffers_are_as_long_as_their_layout_makes_them() {
    for (head, fields, expected) in [
        (PRODUCT, "bias: true", &[64, 32, 2048, 64][..]),
        (PRODUCT, r#"fixed: {"batch": 3, "ldc": "n + 8", "stride_b": 0}"#, &[208, 96, 2048]),
        (PRODUCT, "groups: 4, bias: true", &[64, 32, 8192, 256]),
        (PRODUCT, "b_of: F8E4m3, scales: Rows, groups: 4, counts: Device", &[64, 32, 8192, 256, 4]),
        (FP8, "", &[390, 1968, 85280, 1, 1]),
        (FP8, "scales: Rows", &[390, 1968, 85280, 3, 130]),
        (FP8, "scales: Blocks, groups: 2", &[390, 1968, 170_560, 18, 24]),
        (FP8, "scales: PaddedBlocks", &[390, 1968, 85280, 18, 16]),
        (CONVOLUTION, "bias: true", &[100, 648, 288, 4]),
        (CONVOLUTION, r#"pass: FilterGradient, fixed: {"groups": 2, "dilation_h": 2}"#, &[144, 648, 80]),
    ] {
        let spec = load(head, fields);
        let lens =
            Vec::from_iter(spec.signature.buffers().map(|buffer| buffer.len.size(&spec.keys[0]).unwrap()));
        assert_eq!(lens, expected, "{fields}");
    }
}

#[test]
fn case_8_what_costs_precision_is_blocked_unless_it_is_allowed() {
    let blocked = |fields| Vec::from_iter(load(PRODUCT, fields).signature.library.unwrap().blocked.iter());
    assert_eq!(blocked(""), [Note::ReducedPrecision, Note::DownConverted, Note::Tf32]);
    assert_eq!(
        blocked("policy: (allow: [TF32, ReducedPrecision], block: [FFT], deterministic: true)"),
        [Note::NotDeterministic, Note::DownConverted, Note::Fft]
    );
}

#[test]
fn cudnns_errata_name_an_operation_an_engine_whole_knobs_shapes_and_versions() {
    let json = r#"{"version": 1, "rules": [
        {"rule_id": "a", "operation": "ConvFwd", "engine": 5, "knob": ["k2=1"], "cudnn_version_start": 90100, "cudnn_version_end": 90500},
        {"operation": "ConvBwdData", "engine": 6, "cudnn_version_start": 8000, "cudnn_version_end": -1},
        {"operation": "ConvFwd", "engine": 7, "shape_format": "NCHW", "input_shape": [8, -1, 8, 8]},
        {"operation": "ConvFwd", "engine": 8, "filter_shape": [8, 8, 3, 3]}]}"#;
    let fields =
        r#"errata: [File("errata.json"), Rule(engine: 9, knobs: {"k3": 0}, shape: {"n": 8}, from: "9.2")]"#;
    let op = load_with(CONVOLUTION, fields, json).unwrap().signature.library.unwrap();
    let blocked = |minor| {
        let all = [
            "engine=5 k2=1 k3=0",
            "engine=5 k2=10",
            "engine=6",
            "engine=7",
            "engine=8",
            "engine=9 k3=0",
            "engine=9 k3=1",
        ];
        Vec::from_iter(all.into_iter().filter(|it| !admits(&op, it, Version(9, minor, 0))))
    };
    assert_eq!(blocked(1), ["engine=5 k2=1 k3=0", "engine=7"]);
    assert_eq!(blocked(5), ["engine=7", "engine=9 k3=0"]);
}

#[test]
fn cudnns_errata_may_have_knobs_by_name_and_rules_for_three_dimensions() {
    let json = r#"{"rules": [
        {"operation": "ConvFwd", "engine": 1, "knob": {"k2": "2", "k10": 0}, "comment": "as in XLA"},
        {"operation": "ConvFwd", "engine": "eng2", "knob": {}},
        {"operation": "ConvFwd", "engine": 3, "shape_format": "NCDHW", "input_shape": [8, 8, 8, 8, 8]},
        {"operation": "ConvFwd", "engine": 4, "filter_shape": [8, 8, 8, 8, 8]}]}"#;
    let op =
        load_with(CONVOLUTION, r#"errata: [File("errata.json")]"#, json).unwrap().signature.library.unwrap();
    let all = [
        "engine=1 k2=2 k3=1 k10=0",
        "engine=1 k2=0 k10=2",
        "engine=1 k2=2",
        "engine=2 k2=1",
        "engine=3",
        "engine=4",
    ];
    let blocked = Vec::from_iter(all.into_iter().filter(|it| !admits(&op, it, Version(9, 1, 0))));
    assert_eq!(blocked, ["engine=1 k2=2 k3=1 k10=0", "engine=2 k2=1"]);

    for (fields, expected) in [
        (r#""engine": 1, "knob": {"k2": "two"}"#, "rule 1 has the knob `k2=two`"),
        (r#""engine": "first""#, "rule 1 has the engine `first`"),
        (r#""engine": 1, "filter_shape": [3, 3]"#, "rule 1 has a shape of 2 sizes"),
    ] {
        let json = format!(r#"{{"rules": [{{"operation": "ConvFwd", {fields}}}]}}"#);
        let error =
            load_with(CONVOLUTION, r#"errata: [File("errata.json")]"#, &json).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_its_fix() {
    let file = r#"errata: [File("errata.json")]"#;
    for (head, fields, errata, expected) in [
        (PRODUCT, "out: F16", "", "write one of [Bf16, F32]"),
        (PRODUCT, r#"fixed: {"ldx": 8}"#, "", "no size `ldx`"),
        (PRODUCT, r#"fixed: {"lda": 8}"#, "", "m=1 n=64 k=32 does not meet"),
        (PRODUCT, "bias: true, sources: [Cublas]", "", "`Cublas` has no bias"),
        (PRODUCT, "scales: Rows", "", "only a product in FP8 has `scales`"),
        (PRODUCT, "counts: Device", "", "give the number of `groups`"),
        (PRODUCT, "b_of: F8E4m3, sources: [Heuristic]", "", "no FP8 for `b` alone"),
        (PRODUCT, r#"b_of: F8E4m3, fixed: {"lda": 8}"#, "", "m=1 n=64 k=32 does not meet"),
        (FP8, "scales: Blocks, order: ColumnMajor", "", "`scales: Blocks` must be a linear layer"),
        (FP8, r#"scales: Rows, fixed: {"batch": 2}"#, "", "has no `batch`"),
        (FP8, "scales: Rows, sources: [Search]", "", "no candidates with scales for rows"),
        (PRODUCT, "policy: (allow: [Fft], block: [Fft])", "", "both allows and blocks"),
        (PRODUCT, r#"errata: [Rule(algo: 1, knobs: {"tiles": 2})]"#, "", "`tile`"),
        (PRODUCT, r#"errata: [Rule(algo: 1, from: "new")]"#, "", "as in 13.1.0"),
        (CONVOLUTION, r#"fixed: {"groups": 3}"#, "", "does not meet"),
        (CONVOLUTION, "pass: DataGradient, bias: true", "", "a gradient has no bias"),
        (CONVOLUTION, file, "{\n\"rules\": [{}]}", "errata.json:2"),
        (
            CONVOLUTION,
            file,
            r#"{"rules": [{"operation": "ConvFwd", "engine": 1, "knob": ["2"]}]}"#,
            "rule 1 has the knob `2`",
        ),
    ] {
        let error = load_with(head, fields, errata).unwrap_err().to_string();
        assert!(
            error.contains(expected) && (error.contains("op.ron:1") || error.contains("errata.json")),
            "{fields}: {error}"
        );
    }
}

#[test]
fn a_mistake_in_a_products_types_or_groups_points_at_its_field() {
    for field in ["b_of: F32", "out: F16", "scales: Rows", "groups: 0", "counts: Device"] {
        let fields =
            format!("sources: [Heuristic], policy: (allow: [Tf32]), ranges: {{\"m\": [1, 4]}},\n\n{field}");
        let error = load_with(PRODUCT, &fields, "").unwrap_err().to_string();
        assert!(error.contains("op.ron:3:"), "{error}");
    }
}
