//! `pretune init` on logs of cuBLASLt.

use std::io::Write;

use pretune::library::{MatmulSizes, Note};
use pretune_schema::{ArgSpec, Spec};

use super::lines::{batched, call, draft, drafted, linear};
use crate::support::project::Project;

fn only_spec(log: &str) -> Spec {
    let (project, ran) = draft(log, "");
    ran.succeeds();
    let name = project.files("products").into_iter().find(|name| name.ends_with(".ron")).unwrap();
    assert_eq!(project.files("products").len(), 2);
    Spec::load(&project.path("products").join(name)).unwrap()
}

/// Evaluates the twelve sizes of a spec's first key, which are what a call must have to be answered from its table.
fn sizes(spec: &Spec) -> Vec<i64> {
    let scalars = spec.signature.args.iter().filter_map(|arg| match arg {
        ArgSpec::Scalar(it) if MatmulSizes::NAMES.contains(&it.name.as_str()) => it.value.as_ref(),
        _ => None,
    });
    scalars.map(|value| value.size(&spec.keys[0]).unwrap()).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_layout_becomes_the_row_major_product_on_the_same_elements() {
    let many = |layout: &str, stride: usize| format!("{layout} batchCount=4 stridedBatchOffset={stride}");
    let (weights, tokens, out) = ("rows=16 cols=24 ld=16", "rows=16 cols=8 ld=16", "rows=24 cols=8 ld=24");
    let cases = [
        (linear(1, 24, 16), "gemm_bf16", [1, 24, 16, 1, 0, 1, 16, 16, 24, 0, 0, 0]),
        (
            call(["rows=24 cols=16 ld=24", tokens, out], ""),
            "gemm_bf16_nn",
            [8, 24, 16, 1, 0, 0, 16, 24, 24, 0, 0, 0],
        ),
        (
            call([weights, "rows=8 cols=16 ld=8", out], "transa=OP_C transb=OP_T "),
            "gemm_bf16_tt",
            [8, 24, 16, 1, 1, 1, 8, 16, 24, 0, 0, 0],
        ),
        (
            call([weights, "rows=16 cols=8 ld=4096", out], "transa=OP_T "),
            "gemm_bf16_strided",
            [8, 24, 16, 1, 0, 1, 4096, 16, 24, 0, 0, 0],
        ),
        (batched(8, 24, 16, 4), "gemm_bf16_batched", [8, 24, 16, 4, 0, 1, 16, 16, 24, 128, 384, 192]),
        (
            call([&many(weights, 384), &many(tokens, 0), &many(out, 192)], "transa=OP_T "),
            "gemm_bf16_batched_strided",
            [8, 24, 16, 4, 0, 1, 16, 16, 24, 0, 384, 192],
        ),
        // A batch on one matrix of weights is a linear layer.
        (
            call([&many(weights, 0), &many(tokens, 128), &many(out, 192)], "transa=OP_T "),
            "gemm_bf16",
            [32, 24, 16, 1, 0, 1, 16, 16, 24, 0, 0, 0],
        ),
        (
            call(
                [
                    "rows=8 cols=16 ld=16 order=ORDER_ROW",
                    "rows=24 cols=16 ld=16 order=ORDER_ROW",
                    "rows=8 cols=24 ld=24 order=ORDER_ROW",
                ],
                "transb=OP_T ",
            ),
            "gemm_bf16",
            [8, 24, 16, 1, 0, 1, 16, 16, 24, 0, 0, 0],
        ),
        (
            call(["rows=24 cols=16 ld=16 order=ORDER_ROW", tokens, out], ""),
            "gemm_bf16",
            [8, 24, 16, 1, 0, 1, 16, 16, 24, 0, 0, 0],
        ),
    ];
    for (log, name, expected) in cases {
        let spec = only_spec(&log);
        assert_eq!((spec.name.as_str(), sizes(&spec)), (name, expected.into()), "{log}");
    }
}

#[test]
fn types_epilogues_and_beta_each_make_a_kind() {
    let plain = linear(8, 32, 16);
    let with = |attributes: &str| plain.replace("smCount", &format!("{attributes} smCount"));
    let fp8 = with("aScalePointer=0x10 bScalePointer=0x20")
        .replace("Adesc=[type=R_16BF", "Adesc=[type=R_8F_E5M2")
        .replace("Bdesc=[type=R_16BF", "Bdesc=[type=R_8F_E4M3")
        .replace("outOfPlace=0", "outOfPlace=1");
    let scaled = |a: &str, b: &str| fp8.replace("smCount", &format!("aScaleMode={a} bScaleMode={b} smCount"));
    let cases = [
        (
            with("epilogue=EPILOGUE_RELU_BIAS biasPointer=0x10"),
            "gemm_bf16_bias_relu",
            "bias: true, activation: Relu",
        ),
        (with("epilogue=EPILOGUE_GELU"), "gemm_bf16_gelu", "bias: false, activation: Gelu"),
        (plain.replace("beta=0", "beta=?"), "gemm_bf16_accumulate", "accumulate: true"),
        (plain.replace("beta=0", "beta=0.5"), "gemm_bf16_accumulate", "accumulate: true"),
        (plain.replace("R_16BF", "R_16F"), "gemm_f16", "a: F16, b: F16, out: F16"),
        (plain.replace("R_16BF rows=32", "R_32F rows=32"), "gemm_bf16_to_f32", "a: Bf16, b: Bf16, out: F32"),
        (scaled("OUTER_VEC_32F", "OUTER_VEC_32F"), "gemm_f8e4m3_f8e5m2_to_bf16_rows", "scales: Rows"),
        (scaled("BLK128x128_32F", "VEC128_32F"), "gemm_f8e4m3_f8e5m2_to_bf16_blocks", "scales: PaddedBlocks"),
        (fp8, "gemm_f8e4m3_f8e5m2_to_bf16", "a: F8E4m3, b: F8E5m2, out: Bf16"),
    ];
    for (log, name, fields) in cases {
        let spec = only_spec(&log);
        let operation = format!("{:?}", spec.signature.library.unwrap().operation);
        assert!(spec.name.as_str() == name && operation.contains(fields), "{}: {operation}", spec.name);
    }
}

#[test]
fn a_spec_allows_only_the_loss_of_precision_that_the_calls_had() {
    let (bf16, f32) = (linear(8, 32, 16), linear(8, 32, 16).replace("R_16BF", "R_32F"));
    let summed =
        |log: &str, how: &str| log.replace("64x8]", &format!("64x8 reductionScheme=REDUCTION_SCHEME_{how}]"));
    let fast = |log: &str| log.replace("COMPUTE_32F", "COMPUTE_32F_FAST_TF32");
    for (log, expected) in [
        (f32.clone(), None),
        (fast(&f32), Some(Note::Tf32)),
        (fast(&bf16), None),
        (summed(&bf16, "INPLACE"), Some(Note::ReducedPrecision)),
        (summed(&bf16, "OUTPUT_TYPE"), Some(Note::ReducedPrecision)),
        (summed(&bf16, "COMPUTE_TYPE"), None),
        (summed(&bf16, "INPLACE").replace("cublasLtTSTMatmul", "cublasLtMatmul"), None),
        (summed(&f32, "INPLACE"), None),
    ] {
        let blocked = only_spec(&log).signature.library.unwrap().blocked;
        let notes = [Note::Tf32, Note::ReducedPrecision, Note::DownConverted, Note::NotDeterministic];
        let allowed = Vec::from_iter(notes.into_iter().filter(|&note| !blocked.contains(note)));
        assert_eq!(allowed, Vec::from_iter(expected), "{log}");
    }
}

#[test]
fn a_call_that_no_matmul_expresses_is_left_out_with_its_count_and_reason() {
    let odd = linear(8, 32, 16);
    let with = |attributes: &str| odd.replace("smCount", &format!("{attributes} smCount"));
    let cases = [
        (with("epilogue=EPILOGUE_DGELU"), "epilogue=EPILOGUE_DGELU"),
        (with("aScaleMode=VEC128_32F"), "aScaleMode=VEC128_32F"),
        (with("pointerMode=MODE_DEVICE"), "pointerMode=MODE_DEVICE"),
        (with("amaxDPointer=0x10"), "amaxDPointer"),
        (with("emulationDesc=[strategy=STRATEGY_EAGER]"), "emulationDesc"),
        (with("epilogue=EPILOGUE_BIAS biasDataType=R_32F"), "biasDataType=R_32F"),
        (odd.replace("COMPUTE_32F", "COMPUTE_16F"), "computeType=COMPUTE_16F"),
        (odd.replace("R_16BF", "R_64F"), "the type R_64F"),
        (odd.replace("R_16BF rows=32", "R_16F rows=32"), "the types Bf16 × Bf16 → F16"),
        (odd.replace("ld=32", "ld=32 order=ORDER_COL32"), "order=ORDER_COL32"),
        (odd.replace("ld=32", "ld=32 batchMode=POINTER_ARRAY"), "batchMode=POINTER_ARRAY"),
        (odd.replace("beta=0 outOfPlace=0", "beta=? outOfPlace=1"), "a matrix C that is added"),
        (odd.replace("ld=16", "ld=0"), "rows that overlap"),
        (odd.replace("ld=16", "ld=9223372036854775807"), "a size that is too large"),
        (batched(8, 32, 16, 2).replace("Offset=128", "Offset=-128"), "a negative stride"),
        (linear(0, 32, 16), "an empty matrix"),
    ];
    let log = String::from_iter(cases.iter().map(|(line, _)| line.repeat(3)));
    let (project, ran) = draft(log + &linear(1, 2, 4), "");
    cases.iter().fold(ran.succeeds(), |ran, (_, what)| {
        ran.says(&format!("3 calls: a `Matmul` cannot express {what}"))
    });
    assert_eq!(drafted(&project), ["gemm_bf16 1,2,4,1,1"]);

    let (project, ran) = draft(&cases[0].0, "");
    ran.fails_with("nothing to tune");
    assert!(!project.path("products").exists());
}

#[test]
fn a_log_gives_the_same_counts_however_it_was_kept() {
    let (first, second) = (linear(1, 64, 32), linear(8, 64, 32));
    let clean = [first.as_str(), &second, &first].concat();
    let each = |change: &dyn Fn(&str) -> String| String::from_iter(clean.lines().map(change)).into_bytes();
    let other_levels = |line: &str| {
        let query = line.replace("[Trace][cublasLtTSTMatmul", "[Trace][cublasLtTSTMatmulAlgoGetHeuristic");
        format!(
            "{}\n{query}\n[t][cublasLt][41][Info][x] heuristicResults=[1]\n{line}\n",
            line.replace("Trace", "Api")
        )
    };
    let forms = [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.trim_end().into(),
        clean.replace('\n', "").into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [gzip(&first), gzip(&(second.clone() + &first))].concat(),
        each(&|line| format!("[rank0]: 3: a=[b {line} x=1 x=2\nloss=0.5 __global__\n")),
        each(&|line| format!("{{\"log\":\"{line}\\n\",\"stream\":\"stdout\"}}\n")),
        each(&|line| format!(" 40%|██\r{}{line}\n", &line[..200])),
        each(&other_levels),
        [&[0xff, 0, 0][..], "x".repeat(300_000).as_bytes(), clean.as_bytes()].concat(),
    ];
    for (index, form) in forms.iter().enumerate() {
        let (project, ran) = draft(form, "");
        ran.succeeds().says("Read 3 calls");
        assert_eq!(drafted(&project), ["gemm_bf16 1,64,32,2,1", "gemm_bf16 8,64,32,1,1"], "form {index}");
    }
}

#[test]
fn a_line_that_is_cut_anywhere_gives_its_own_call_or_none() {
    let line = linear(128, 256, 512).replace("beta=0", "beta=0.5");
    let whole = line.len() - line.find(" stream").unwrap();
    let (project, ran) =
        draft(String::from_iter((0..line.len()).map(|end| format!("{}\n", &line[..end]))), "");
    ran.succeeds().says("cut short or garbled");
    assert_eq!(drafted(&project), [format!("gemm_bf16_accumulate 128,256,512,{whole},1")]);

    let compressed = gzip(&linear(1, 64, 32).repeat(10));
    let (project, ran) = draft(&compressed[..compressed.len() - 200], "");
    ran.succeeds().says("calls.txt is cut short");
    assert_eq!(drafted(&project), ["gemm_bf16 1,64,32,9,1"]);
}

#[test]
fn several_logs_add_their_calls_but_not_their_layers() {
    let layers = |process: &str, addresses: [&str; 2]| {
        addresses
            .map(|it| linear(1, 64, 32).replace("0XA000", it).replace("[41]", process))
            .concat()
            .repeat(5)
    };
    let shared = layers("[1]", ["0X10", "0X20"]) + &layers("[2]", ["0X30", "0X40"]);
    let project =
        Project::new(&[("a.log", &shared), ("b.out", &layers("[1]", ["0X50", "0X60"])), ("idle", "")]);
    project.run("init a.log b.out idle").succeeds();
    assert_eq!(drafted(&project), ["gemm_bf16 1,64,32,30,2"]);
}

#[test]
fn mistakes_name_their_fix() {
    let api = linear(1, 2, 4).replace("Trace", "Api");
    let kernel = format!("// {}__global__ void k() {{}}", linear(1, 2, 4));
    let project = Project::new(&[
        ("a.log", &linear(1, 2, 4)),
        ("api.log", &api),
        ("none.log", "hello"),
        ("k.cu", &kernel),
    ]);
    for (line, said) in [
        ("init api.log", "the level Trace"),
        ("init none.log", "no call of a matrix product in none.log"),
        ("init a.log absent.log", "absent.log"),
        ("init a.log k.cu", "k.cu has no calls"),
        ("init a.log -o one.ron", "give `-o` a folder"),
        ("init a.log -o k.cu", "k.cu is no folder"),
        ("init a.log --tokens 1", "a flag does not apply"),
        ("init k.cu --most 1", "a flag does not apply"),
    ] {
        project.run(line).fails_with(said);
    }
    assert_eq!(project.files("").len(), 4);
}

#[test]
fn drafting_again_keeps_edits_and_results() {
    let (project, _) = draft([linear(1, 64, 32), linear(2, 64, 32), linear(3, 64, 32)].concat(), "");
    project.edit("products/gemm_bf16.ron", "policy: (", "policy: (workspace_mib: 4, ");
    let rows =
        "m,n,k,count,layers,note\n1,64,32,1,1,decoding\n# 2,64,32,1,1\n3,64,32,1,1\n# Mine.\n9,9,9,7\n";
    project.write("products/gemm_bf16.csv", rows);
    project.write("products/gemm_bf16.tuned.ron", "results");
    let spec = project.read("products/gemm_bf16.ron");

    project.write("more.log", [linear(1, 64, 32).repeat(5), linear(2, 64, 32), linear(4, 64, 32)].concat());
    for _ in 0..2 {
        project.run("init more.log").succeeds().says("kept as it was");
        assert_eq!(
            project.read("products/gemm_bf16.csv"),
            rows.replace("1,1,dec", "5,1,dec") + "4,64,32,1,1\n"
        );
    }
    assert_eq!(project.read("products/gemm_bf16.ron"), spec);
    assert_eq!(project.read("products/gemm_bf16.tuned.ron"), "results");

    // A spec that is now another product gets none of these shapes.
    project.edit("products/gemm_bf16.ron", "of: Bf16", "of: F16");
    let before = project.read("products/gemm_bf16.csv");
    project.run("init calls.txt").succeeds().says("gemm_bf16_2.ron");
    assert_eq!(project.read("products/gemm_bf16.csv"), before);
    assert_eq!(Spec::load(&project.path("products/gemm_bf16_2.ron")).unwrap().keys.len(), 3);
}

#[test]
fn a_layer_that_ran_with_many_numbers_of_rows_gets_a_range() {
    let log = |rows: &[usize]| String::from_iter(rows.iter().map(|&m| linear(m, 24, 16)));
    let ranges = only_spec(&log(&[3, 4, 4, 4, 9, 17, 40, 200])).ranges;
    assert_eq!((ranges[0].keys.to_string(), ranges[0].counts[&4]), ("m=3..200 n=24 k=16".into(), 3.0));
    assert!(only_spec(&log(&[1, 8, 512])).ranges.is_empty());
}
