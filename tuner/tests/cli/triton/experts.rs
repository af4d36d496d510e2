//! `pretune experts`, with the servers' own packages.

use serde_json::Value;

use crate::support::project::Project;
use crate::support::stand_in::StandIn;

const CONFIG: &str = r#"{"model_type": "qwen3_moe", "hidden_size": 256, "intermediate_size": 1024,
    "moe_intermediate_size": 384, "num_experts": 16, "num_experts_per_tok": 2, "torch_dtype": "bfloat16"}"#;
const EXPERTS: &str = "experts config.json --server sglang --tokens 16,1 --tp 2 -o out -- --budget 2";

/// Returns the path of the one file that was written for SGLang.
fn written(project: &Project) -> String {
    let folder = format!("out/configs/{}", project.files("out/configs").first().unwrap());
    let name = project.files(&folder).pop_first().unwrap();
    assert!(
        folder.starts_with("out/configs/triton_3_") && name.starts_with("E=16,N=192,device_name="),
        "{folder}/{name}"
    );
    format!("{folder}/{name}")
}

#[test]
#[ignore = "needs Triton, SGLang's package, NVRTC and cc"]
fn triton_experts_are_tuned_into_the_file_that_the_server_loads() {
    let project = StandIn::new(90, &[("config.json", CONFIG)]);
    project.run(EXPERTS).succeeds().says("SGLANG_MOE_CONFIG_DIR=out");
    let (file, launches) = (written(&project), project.take_launches());
    let settings: Value = serde_json::from_str(&project.read(&file)).unwrap();
    let names = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned()).join(" ");
    assert_eq!(names(&settings), "1 16");
    assert!(
        ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages"]
            .iter()
            .all(|it| settings["16"][it].is_u64())
    );
    assert_eq!(names(&settings["16"]).split(' ').count(), 6);
    let kernels = Vec::from_iter(launches.iter().filter_map(|line| line.split(' ').next()));
    assert!(
        kernels.windows(4).any(|it| it == ["sort_rows", "fused_moe_kernel", "activate", "fused_moe_kernel"])
    );

    project.run(EXPERTS).succeeds();
    assert_eq!(project.take_launches(), [""; 0]);
    project.write(&file, "{}");
    project.run(EXPERTS).fails_with("has settings that pretune did not write");
    assert_eq!(project.read(&file), "{}");
}

#[test]
#[ignore = "needs a GPU, Triton, SGLang's package and NVRTC"]
fn gpu_experts_match_the_reference() {
    let project = Project::new(&[("config.json", CONFIG)]);
    let ran = project.run(&EXPERTS.replace("--budget 2", "--budget 12")).succeeds();
    assert!(
        !ran.stdout.contains("wrong output") && project.read(&written(&project)).contains("BLOCK_SIZE_M"),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_config_without_experts_in_half_precision_is_refused() {
    let cases = [
        (
            "\"num_experts\": 16",
            "\"num_experts\": null",
            "pass the config.json of a model with a mixture of experts",
        ),
        ("384", "385", "2 GPUs cannot share evenly"),
        ("\"num_experts_per_tok\": 2", "\"num_experts_per_tok\": [2]", "`num_experts_per_tok` is not a size"),
        ("bfloat16", "float32", "tuned only in bf16 or f16"),
        ("{", r#"{"quantization_config": {"quant_method": "fp8"}, "#, "is quantised"),
    ];
    for (from, to, message) in cases {
        let project = Project::new(&[("config.json", &CONFIG.replace(from, to))]);
        project.run(EXPERTS).fails_with(message).says("config.json");
        assert!(project.files("out").is_empty());
    }
}
