//! `pretune init` on files as projects have them: with macros, host code and absent fields, or of another kind.

use pretune::library::Operation;
use pretune_schema::Spec;

use crate::support::project::Project;

const TWICE: &str = "__global__ void twice(float* out, int n) { out[threadIdx.x] = BODY; }";

/// Drafts a spec that loads from the first of some files, and returns its text.
#[track_caller]
fn draft(files: &[(&str, &str)], flags: &str) -> String {
    let project = Project::new(files);
    project.run(&format!("init {} -o op.ron {flags}", files[0].0)).succeeds();
    Spec::load(&project.path("op.ron")).unwrap();
    project.read("op.ron")
}

#[track_caller]
fn assert_has(draft: &str, parts: &[&str]) {
    for part in parts {
        assert!(draft.contains(part), "no {part} in:\n{draft}");
    }
}

#[test]
fn only_the_macros_that_a_tuner_can_set_are_parameters() {
    for (head, body, params) in [
        ("#include <stdio.h>\nFILE* to; int size = OPTION;\nvoid dump(FILE* to) { f(FLAG); }", "1", ""),
        ("#define UP(A, B) (((A) + (B) - 1) / (B))", "UP(n, 2) + RAND_MAX + M_PI + INT32_MAX", ""),
        ("#define UP(A) ((A) * STEP)", "UP(n)", r#""STEP": [2, 4, 8]"#),
        ("#ifndef depth\n#define depth 8\n#endif", "depth", r#""depth": [4, 8, 16]"#),
        ("#if !defined(Depth)\n#define Depth (1 << 3)\n#endif", "Depth", r#""Depth": [4, 8, 16]"#),
        ("#ifndef kernel_tuner\n#define depth 8\n#endif", "depth", r#""depth": [4, 8, 16]"#),
        ("#ifndef depth\n#error\n#endif", "depth", r#""depth": [2, 4, 8]"#),
        ("#ifndef U\n#define U 8\n#endif", "1;\n#pragma unroll U\nfor (;;)", r#""U": [4, 8, 16]"#),
        ("#ifndef K_H\n#define K_H 1\n#define DEPTH 2\n#endif", "DEPTH", ""),
        ("#ifndef RUNS\n#define RUNS 9\n#endif\nint runs() { return RUNS; }", "1", ""),
        ("#ifndef EPS\n#define EPS 1e-5f\n#endif\n#if 0\n__device__ int x = DEAD;\n#endif", "EPS", ""),
        ("#if DEPTH > 4\n#error\n#endif", "DEPTH", r#""DEPTH": [2, 4]"#),
        ("#if WAY == 1\n#define X 5\n#elif WAY == 3\n#define X 6\n#endif", "X", r#""WAY": [1, 3]"#),
        ("#if FAST\n#define X STEP\n#else\n#define X 1\n#endif", "X", r#""FAST": [0, 1], "STEP": [2, 4, 8]"#),
        ("__global__ void other(int* x) { *x = STEP; }", "1", r#""STEP": [4]"#),
    ] {
        let kernel = format!("{head}\n{}", TWICE.replace("BODY", body));
        assert_has(
            &draft(&[("k.cu", &kernel)], "--entry twice"),
            &[&format!("params: {{{params}}},\n            //")],
        );
    }
}

#[test]
fn all_that_one_guard_hides_is_defined() {
    let kernel = "#ifndef ROWS\n#define ROWS 4\n#define COLS 8\n#define REAL double\n#endif
        __global__ void k(REAL* out, int n) { out[0] = ROWS * COLS; }";
    let parts = [r#"{"COLS": [4, 8, 16], "ROWS": [2, 4, 8]}"#, r#"options: ["-DREAL=double"]"#, "of: F64"];
    assert_has(&draft(&[("k.cu", kernel)], ""), &parts);
}

const WIDE: &str = "__global__ void k(\n#if WIDE == 1\nfloat4* out,\n#else\nfloat* out,\n#endif
    #ifdef BIAS\nconst float* bias,\n#endif\nint n) { out[0] = {}; }";
const TAGGED: &str = "#include <type_traits>\nstruct Fast {};\ntemplate <bool Clear = true>
    __global__ void k(float* out, int n, int, std::bool_constant<Clear>, Fast) { out[0] = Clear; }";
const BY_MACRO: &str = r#"#include "cuda_bf16.h"
    #include <ops/define.cuh>
    #if __CUDA_ARCH__ >= 800
    FILL(__nv_bfloat16, bf16)
    #endif
    FILL(float, f32)"#;
const DEFINE: &str = r#"#pragma once
    #define FILL(TYPE, NAME) extern "C" __global__ void fill_##NAME(TYPE* out, const size_t n) { out[0] = TYPE(); }"#;

#[test]
fn a_signature_is_the_one_that_the_compiler_sees() {
    let narrow = draft(&[("k.cu", WIDE)], "");
    assert_has(
        &narrow,
        &[r#"len: "n", access: Write"#, r#"{"WIDE": [0]}"#, "CHECK: WIDE changes", "CHECK: BIAS changes"],
    );
    assert_eq!(narrow.matches("Buffer(").count(), 1);
    let wide = draft(&[("k.cu", WIDE)], "-D WIDE=1 -DBIAS");
    assert_has(&wide, &[r#"len: "4 * n""#, r#"name: "bias""#, r#"{"BIAS": [1], "WIDE": [1]}"#]);

    let parts = [
        r#"key: ["n"]"#,
        r#"Scalar(name: "arg2", of: I32, sample: 1)"#,
        r#"Scalar(name: "arg3", of: U8, value: 0), // `bool_constant`"#,
        r#"Scalar(name: "arg4", of: U8, value: 0), // CHECK"#,
        r#"entry: "k<Clear>", compiler: Nvcc"#,
    ];
    assert_has(&draft(&[("k.cu", TAGGED)], ""), &parts);
}

#[test]
fn a_macro_may_define_the_kernel() {
    let files = [("src/k.cu", BY_MACRO), ("inc/ops/define.cuh", DEFINE)];
    let project = Project::new(&files);
    project.run("init src/k.cu").fails_with("`-I FOLDER`");
    project.run("init src/k.cu -I inc").fails_with("one of: fill_bf16, fill_f32");
    project.run("init src/k.cu -I inc -D __CUDA_ARCH__=750").succeeds();
    assert_has(&project.read("src/k.ron"), &["entry: \"fill_f32\", include: [\"../inc\"],\n"]);
    let parts = [r#""out", of: Bf16, len: "n", access: Write"#, "params: {}"];
    assert_has(&draft(&files, "-I inc --entry fill_bf16"), &parts);
}

#[test]
fn what_the_preprocessor_lacks_or_refuses_is_named() {
    let kernel = format!("#include \"../common/sizes.h\"\n#include <mma.h>\n{TWICE}");
    assert_has(&draft(&[("k.cu", &kernel)], ""), &["may pass for parameters: ../common/sizes.h.\n"]);

    let doubling = String::from_iter((0..60).map(|it| format!("#define M{it} M{0} M{0}\n", it + 1)));
    let project = Project::new(&[
        ("choice.cu", &format!("#if !defined(A) && !defined(B)\n#error define A or B\n#endif\n{TWICE}")),
        ("cycle.cu", &format!("#include \"cycle.cu\"\n{TWICE}")),
        ("endless.cu", &format!("{doubling}#define M60 {}\nM0\n{TWICE}", "x".repeat(4000))),
    ]);
    project.run("init choice.cu").fails_with("choice.cu:2").says("define A or B").says("`-D NAME=VALUE`");
    project.run("init choice.cu -D A").succeeds();
    project.run("init cycle.cu").fails_with("cannot be preprocessed");
    project.run("init endless.cu").fails_with("16 MiB of output");
}

/// Returns the `n` and `k` of each product in a draft with one number of tokens.
fn products(config: &str, flags: &str) -> String {
    let draft = draft(&[("config.json", config)], &format!("--tokens 1 {flags}"));
    Vec::from_iter(draft.lines().filter_map(|line| line.trim().strip_prefix("[1, ")?.strip_suffix("],")))
        .join("; ")
}

#[test]
fn absent_sizes_are_those_of_transformers() {
    for (fields, expected) in [
        (r#""mistral""#, "6144, 4096; 4096, 4096; 28672, 4096; 4096, 14336; 32000, 4096"),
        (
            r#""mistral", "num_key_value_heads": null"#,
            "12288, 4096; 4096, 4096; 28672, 4096; 4096, 14336; 32000, 4096",
        ),
        (
            r#""qwen3", "hidden_size": 1024"#,
            "12288, 1024; 1024, 4096; 44032, 1024; 1024, 22016; 151936, 1024",
        ),
        (
            r#""qwen2", "num_attention_heads": 64"#,
            "8192, 4096; 4096, 4096; 44032, 4096; 4096, 22016; 151936, 4096",
        ),
        (
            r#""llava", "text_config": {"model_type": "llama"}"#,
            "12288, 4096; 4096, 4096; 22016, 4096; 4096, 11008; 32000, 4096",
        ),
        (r#""gpt2", "hidden_size": 1200"#, "3600, 1200; 1200, 1200; 4800, 1200; 1200, 4800; 50257, 1200"),
        (
            r#""roberta", "architectures": ["RobertaForMaskedLM"]"#,
            "2304, 768; 768, 768; 3072, 768; 768, 3072; 50265, 768",
        ),
    ] {
        assert_eq!(products(&format!(r#"{{"model_type": {fields}}}"#), ""), expected, "{fields}");
    }
    assert_has(&draft(&[("config.json", r#"{"model_type": "mistral"}"#)], ""), &["num_key_value_heads = 8"]);
    let project = Project::new(&[("config.json", r#"{"model_type": "qwen2", "num_attention_heads": 14}"#)]);
    project.run("init config.json").fails_with("is 32 by default, which does not divide 14 heads");
}

/// The shapes are those of the weights that transformers makes for these configs, which `benchmarks/drafts.py` checks.
#[test]
fn each_family_has_its_own_layers() {
    let gemma3 = r#""gemma3", "vision_config": {"hidden_size": 1152}, "text_config": {"hidden_size": 2560, "intermediate_size": 10240}"#;
    for (fields, flags, expected) in [
        (gemma3, "", "4096, 2560; 2560, 2048; 20480, 2560; 2560, 10240; 262208, 2560"),
        (r#""phi""#, "", "6144, 2048; 2048, 2048; 8192, 2048; 2048, 8192; 51200, 2048"),
        (r#""phi3""#, "--unfused", "9216, 3072; 3072, 3072; 16384, 3072; 3072, 8192; 32064, 3072"),
        (r#""mixtral""#, "", "6144, 4096; 4096, 4096; 8, 4096; 32000, 4096"),
        (r#""qwen3_moe", "head_dim": 128"#, "", "5120, 2048; 2048, 4096; 128, 2048; 151936, 2048"),
        (
            r#""qwen3_moe", "mlp_only_layers": [0], "num_local_experts": 64"#,
            "",
            "2560, 2048; 2048, 2048; 12288, 2048; 2048, 6144; 64, 2048; 151936, 2048",
        ),
        (
            r#""deepseek_v3""#,
            "--tp 8",
            "2112, 7168; 3072, 1536; 4096, 512; 7168, 2048; 4608, 7168; 7168, 2304; 256, 7168; 512, 7168; 7168, 256; 16160, 7168",
        ),
        (
            r#""deepseek_v3", "q_lora_rank": null, "first_k_dense_replace": 0, "n_shared_experts": null"#,
            "",
            "576, 7168; 24576, 7168; 32768, 512; 7168, 16384; 256, 7168; 129280, 7168",
        ),
    ] {
        assert_eq!(products(&format!(r#"{{"model_type": {fields}}}"#), flags), expected, "{fields}");
    }
    let project = Project::new(&[("config.json", r#"{"model_type": "mamba"}"#)]);
    project.run("init config.json").fails_with("`mamba` are not known").says("pretune record");
}

#[test]
fn experts_get_a_spec_of_their_own_and_neither_spec_replaces_a_file() {
    let project =
        Project::new(&[("config.json", r#"{"model_type": "qwen3_moe"}"#), ("old_experts.ron", "mine")]);
    project.run("init config.json --tokens 1,16 --tp 2 -o new.ron").succeeds().says("tune new_experts.ron");
    let parts = [
        r#"name: "new_experts""#,
        "groups: 128,\n    counts: Device,",
        "[8, 768, 2048], [128, 768, 2048],",
        "[8, 2048, 384],",
    ];
    assert_has(&project.read("new_experts.ron"), &parts);

    project.run("init config.json -o old.ron").fails_with("old_experts.ron");
    assert_eq!((project.read("old_experts.ron").as_str(), project.path("old.ron").exists()), ("mine", false));
}

#[test]
fn a_draft_has_a_range_of_tokens_unless_they_are_listed() {
    let files = [("config.json", r#"{"model_type": "gpt2"}"#)];
    assert_has(&draft(&files, ""), &[r#"ranges: {"m": [1, 256]}"#]);
    assert_has(
        &draft(&files, "--tokens 4-64,2048"),
        &[r#"ranges: {"m": [4, 64]}"#, "[4, 768, 768], [2048, 768, 768],"],
    );
    assert!(!draft(&files, "--tokens 1,256").contains("ranges"));
    Project::new(&files).run("init config.json --tokens 1-8,16-32").fails_with("several ranges");
}

#[test]
fn a_draft_says_how_the_vocabulary_is_padded() {
    let files = [("config.json", r#"{"model_type": "gpt2"}"#)];
    assert_has(&draft(&files, "--tp 4"), &["50257 is padded to 50260", "[1, 12565, 768]"]);
    assert_has(&draft(&files, "--tp 4 --pad-vocab 64"), &["50257 is padded to 50304", "[1, 12576, 768]"]);
}

#[test]
fn a_checkpoint_in_fp8_gets_its_scales_and_a_spec_for_the_layers_that_are_not_quantised() {
    let compressed = |weights: &str, inputs: &str| {
        let fp8 = |strategy: &str| format!(r#"{{"type": "float", "num_bits": 8, "strategy": {strategy}}}"#);
        let inputs = if inputs.is_empty() { "null".into() } else { fp8(inputs) };
        let group = format!(r#"{{"weights": {}, "input_activations": {inputs}}}"#, fp8(weights));
        format!(r#"{{"quant_method": "compressed-tensors", "config_groups": {{"group_0": {group}}}}}"#)
    };
    let (both, weights) = ("F8E4m3 F8E4m3 F16", "F16 F8E4m3 F16");
    for (quantisation, types, dense, experts) in [
        (
            r#"{"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}"#.into(),
            both,
            "Blocks",
            "Blocks",
        ),
        (r#"{"quant_method": "fp8", "activation_scheme": "static"}"#.into(), both, "Tensor", "Rows"),
        (r#"{"quant_method": "fp8", "activation_scheme": "dynamic"}"#.into(), both, "Rows", "Rows"),
        (r#"{"quant_method": "fbgemm_fp8"}"#.into(), both, "Rows", "Rows"),
        (compressed(r#""channel""#, r#""token""#), both, "Rows", "Rows"),
        (compressed(r#""block", "block_structure": [128, 128]"#, ""), weights, "Blocks", "Blocks"),
        ("null".into(), both, "Tensor", "Rows"),
    ] {
        let config = format!(
            r#"{{"model_type": "qwen3_moe", "dtype": "float16", "quantization_config": {quantisation}}}"#
        );
        let beside = r#"{"quantization": {"quant_algo": "FP8"}}"#;
        let project = Project::new(&[("config.json", &config), ("hf_quant_config.json", beside)]);
        project.run("init config.json --tokens 1 -o m.ron").succeeds();
        let outline = |name: &str| {
            let spec = Spec::load(&project.path(name)).unwrap();
            let Operation::Matmul(it) = spec.signature.library.unwrap().operation else { panic!() };
            format!("{:?} {:?} {:?} {:?} {}", it.a, it.b, it.out, it.scales, spec.keys.len())
        };
        let expected =
            [format!("{types} {dense} 2"), format!("{types} {experts} 2"), "F16 F16 F16 Tensor 2".into()];
        assert_eq!(["m.ron", "m_experts.ron", "m_unquantised.ron"].map(outline), expected, "{quantisation}");
        assert_has(&project.read("m_unquantised.ron"), &["// router", "// logits"]);
    }
}

#[test]
fn the_layers_that_a_checkpoint_lists_as_not_quantised_are_drafted_in_16_bits() {
    let init = |list: &str| {
        let config = format!(
            r#"{{"model_type": "qwen3_moe", "num_hidden_layers": 2, "dtype": "float8_e4m3fn",
                "quantization_config": {{"quant_method": "fbgemm_fp8", "modules_to_not_convert": [{list}]}}}}"#
        );
        let project = Project::new(&[("config.json", &config)]);
        project.run("init config.json -o m.ron").succeeds();
        ["m.ron", "m_unquantised.ron", "m_experts.ron"].map(|name| {
            let text = project.read(name);
            let found = [
                ("of: F8", "FP8"),
                ("// queries", "in"),
                ("attention's output", "out"),
                ("// logits", "logits"),
            ];
            Vec::from_iter(found.iter().filter(|it| text.contains(it.0)).map(|it| it.1)).join(" ")
        })
    };
    assert_eq!(init(r#""lm_head", "model.layers.0.mlp.gate""#), ["FP8 in out", "logits", "FP8"]);
    assert_eq!(init(r#""o_proj", "model.layers.1.self_attn.q_proj""#), ["FP8 in", "in out logits", "FP8"]);
    assert_eq!(init(r#""re:.*self_attn""#), ["in out logits", "", "FP8"]);
    assert_eq!(init(r#""*.experts.*""#), ["FP8 in out", "logits", ""]);
}

#[test]
fn each_projection_is_drafted_in_its_own_precision() {
    let init = |model: &str, list: &str, targets: &str, flags: &str| {
        let fp8 = r#"{"type": "float", "num_bits": 8, "strategy": "tensor"}"#;
        let config = format!(
            r#"{{"model_type": "{model}", "num_hidden_layers": 2, "quantization_config": {{"quant_method": "compressed-tensors",
                "ignore": [{list}], "config_groups": {{"group_0": {{"targets": ["{targets}"], "weights": {fp8}}}}}}}}}"#
        );
        let project = Project::new(&[("config.json", &config)]);
        project.run(&format!("init config.json --tokens 1 -o m.ron {flags}")).succeeds();
        project
    };
    let in_16_bits = |project: Project| {
        let drafts = ["m", "m_unquantised", "m_experts", "m_experts_unquantised"]
            .map(|it| project.read(&format!("{it}.ron")));
        let lines = drafts.iter().filter(|draft| !draft.contains("F8E4m3")).flat_map(|draft| draft.lines());
        Vec::from_iter(lines.filter_map(|line| line.strip_prefix("        // "))).join(" | ")
    };
    for (model, list, targets, flags, expected) in [
        ("gemma3", r#""re:.*fc1$", "re:.*fc2$""#, "Linear", "", "logits"),
        ("phi", r#""re:.*fc1$""#, "Linear", "", "up | logits"),
        ("mistral", r#""re:.*v_proj", "up_proj""#, "Linear", "--unfused", "values | up | logits"),
        (
            "deepseek_v3",
            r#""kv_a_proj_with_mqa""#,
            "Linear",
            "",
            "compressed keys and values | router | logits",
        ),
        ("qwen3_moe", r#""re:.*down_proj$""#, "Linear", "", "router | logits | down"),
        (
            "mixtral",
            r#""re:.*layers.0.block_sparse_moe""#,
            "Linear",
            "",
            "router | logits | gate and up | down",
        ),
        (
            "mixtral",
            "",
            "re:.*experts.*",
            "",
            "queries, keys and values | attention's output | router | logits",
        ),
    ] {
        assert_eq!(in_16_bits(init(model, list, targets, flags)), expected, "{model} {list} {targets}");
    }
    let unread = init("llama", r#""re:^(?!.*mlp)\n""#, "Linear", "");
    assert_has(
        &unread.read("m.ron"),
        &["CHECK: `re:^(?!.*mlp)", "Each projection of a fused layer has a scale"],
    );
}

#[test]
fn gpus_may_not_share_a_block_of_scales() {
    let config = r#"{"model_type": "qwen3_moe", "head_dim": 128,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}"#;
    let project = Project::new(&[("config.json", config)]);
    project
        .run("init config.json --tp 4 -o m.ron")
        .fails_with("a layer 192 wide")
        .says("moe_intermediate_size");
    project.run("init config.json --tp 2 -o m.ron").succeeds();
    project.run("init config.json --tp 4 --dtype bf16 -o wide.ron").succeeds();
}

#[test]
fn any_other_quantised_checkpoint_needs_its_type_named() {
    let awq = r#""quantization_config": {"quant_method": "awq", "bits": 4}"#;
    for (fields, beside, cause) in [
        (awq.to_owned(), "notes", "quantised with awq"),
        (format!(r#""text_config": {{"model_type": "llama", {awq}}}"#), "notes", "`quantization_config`"),
        (
            r#""quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]}"#.into(),
            "notes",
            "with fp8",
        ),
        (r#""quantization": {"bits": 4}"#.into(), "notes", "`quantization`"),
        (r#""dtype": "float8_e4m3fn""#.into(), "notes", "`float8_e4m3fn`"),
        (r#""dtype": "bfloat16""#.into(), "hf_quant_config.json", "`hf_quant_config.json`"),
    ] {
        let config = format!(r#"{{"model_type": "llama", {fields}}}"#);
        let project = Project::new(&[("m/config.json", &config), (&format!("m/{beside}"), "{}")]);
        project.run("init m/config.json").fails_with(cause).says("`--dtype`");
        assert!(!project.path("model.ron").exists());
        project.run("init m/config.json --dtype f16").succeeds();
        assert_eq!(project.read("model.ron").contains("F16, // CHECK"), !cause.contains("float8"));
    }
    for none in [
        "null",
        r#"{"quant_method": "compressed-tensors", "config_groups": {}, "kv_cache_scheme": {"num_bits": 8}}"#,
    ] {
        let config = format!(r#"{{"model_type": "llama", "quantization_config": {none}}}"#);
        let dense = draft(&[("config.json", &config)], "");
        assert!(!dense.contains("CHECK"), "{dense}");
    }
    let only_the_cache = r#"{"quantization": {"quant_algo": null, "kv_cache_quant_algo": "FP8"}}"#;
    let files = [("config.json", r#"{"model_type": "llama"}"#), ("hf_quant_config.json", only_the_cache)];
    assert_has(&draft(&files, ""), &["of: Bf16"]);
    assert_has(&draft(&files, "--dtype FP16"), &["of: F16,\n"]);
}

#[test]
fn a_file_of_another_kind_is_told_what_it_seems_to_be() {
    let hip = format!("#include <hip/hip_runtime.h>\n{TWICE}");
    let pycuda = format!("import pycuda\nsource = \"\"\"\n{TWICE}\n\"\"\"");
    let files: [(&str, &[u8], &str); 17] = [
        ("cuda.py", pycuda.as_bytes(), "Python"),
        ("opencl.cu", b"__kernel void k(__global float* x) {}", "OpenCL"),
        ("hip.cpp", hip.as_bytes(), "HIP"),
        ("ptx.txt", b".version 8.0\n.target sm_90\n.visible .entry k() {}", "PTX"),
        ("k.rs", b"pub fn k() {}", "Rust"),
        ("blob", b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        ("model.bin", b"GGUF\x03\0\0\0", "GGUF"),
        ("export", b"\x08\x07\x12\x07pytorch", "ONNX"),
        ("archive", b"\x1f\x8b\x08\0\0\0", "a binary gz file"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("words.json", br#"{"version": "1.0", "added_tokens": []}"#, "a tokenizer's"),
        ("t1.json", br#"{"ConfigurationSpace": {}}"#, "T1"),
        ("other.json", b"[1, 2]", "JSON other than a model's config"),
        ("op.ron", b"Op(name: \"x\")", "a spec"),
        ("shapes.txt", b"m;n;k\n1;2;3\n", "CSV"),
        ("page.cu", b"<!DOCTYPE html>", "HTML"),
        ("empty.cu", b"", "empty"),
    ];
    let project = Project::new(&[("llama/config.json", "{}")]);
    for (name, bytes, what) in files {
        project.write(name, bytes);
        let said = project.run(&format!("init {name} -o new.ron")).fails_with(name).stderr;
        assert!(said.split_once("seems to be").is_some_and(|(_, rest)| rest.contains(what)), "{said}");
    }
    project.run("init llama").fails_with("is a folder").says("pass llama/config.json");
    assert!(!project.path("new.ron").exists());

    // A file for both makers' GPUs is CUDA.
    draft(&[("k.cu", &format!("#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#endif\n{TWICE}"))], "");
}
