//! Faults, timing and workers on a real GPU.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::project::{Project, TUNE, VERIFY, wait_until};

const SPIN: &str = r#"__device__ inline void spin(unsigned long long ns) {
    // A multiprocessor's clock runs at 2 GHz at most.
    for (long long start = clock64(); clock64() - start < 2 * ns;) {}
}"#;

/// Makes a project over `probe.cu`. A way of 100 or more is correct, and spins for about that many nanoseconds.
/// The first way is the default.
fn probing(ways: &[u32]) -> Project {
    let spec = format!(
        r#"Op(name: "scale", key: ["n"], shapes: List([[100]]),
        args: [
            Buffer(name: "out", of: Bf16, len: "n", access: Write),
            Buffer(name: "x", of: Bf16, len: "n", access: Read),
            Buffer(name: "factor", of: F32, len: 1, access: Read, fill: Constant(2)),
            Scratch(name: "counter", of: U32, len: 1, zeroed: true),
            Scalar(name: "n", of: I32, value: "n"),
        ],
        sources: [Cuda(file: "probe.cu", entry: "ops::probe<TYPE, WAY>", include: ["inc"], options: ["--use_fast_math", "-O3"],
            constants: {{"ops::factor": "factor"}}, params: {{"WAY": {ways:?}, "TYPE": ["__nv_bfloat16"]}}, default: {{"WAY": {}}},
            block: ["2048 if WAY == 6 else 128"], grid: [1], shared: "1 << 20 if WAY == 8 else 90000")],
        reference: Cuda(file: "probe.cu", entry: "plain", include: ["inc"], block: [128], grid: [1]))"#,
        ways[0]
    );
    let kernel = include_str!("../fixtures/probe.cu");
    Project::new(&[("op.ron", &spec), ("probe.cu", kernel), ("inc/spin.cuh", SPIN)])
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_case_6_13_and_14_each_fault_costs_only_the_guilty_candidate() {
    let project = probing(&[9000, 2, 3, 4, 5, 6, 7, 8, 13, 3000, 6000]);
    project
        .run(&format!("{TUNE} -v --timeout 0.5"))
        .succeeds()
        .says("illegal memory access")
        .says("wrote `out[100]`")
        .says("probe.cu(");
    let line = &project.show()[0];
    let rejected = json!({"wrong_output": 1, "stray_write": 2, "crash": 1, "launch_refused": 2, "timeout": 1, "compile_error": 1});
    assert_eq!((&line["plan"]["WAY"], &line["rejected"]), (&json!(3000), &rejected));
    wait_until(|| !project.has_processes());

    project.run(TUNE).succeeds().says("Nothing is left");
    project.run(VERIFY).succeeds();
    let kernels = project.files("op.tuned.kernels");
    let ptx = kernels.iter().filter(|file| file.ends_with(".ptx")).count();
    assert_eq!((kernels.len() - ptx, ptx), (4, 2));
    project.edit("inc/spin.cuh", "at most", "or less");
    project.run("check op.tuned.ron").fails_with("spin.cuh changed");
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_case_9_small_kernels_are_ranked_right_while_the_cpus_are_busy() {
    let (project, done) = (probing(&[7000, 5000]), AtomicBool::new(false));
    let ran = std::thread::scope(|scope| {
        for _ in 0..2 * std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let ran = project.run(TUNE);
        done.store(true, Ordering::Relaxed);
        ran
    });
    ran.succeeds();
    assert_eq!(project.show()[0]["plan"]["WAY"], 5000);
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_case_10_and_12_a_cold_mode_is_recorded_and_refreshes_change_no_plan() {
    let project = probing(&[30_000, 20_000, 20_020, 20_040]);
    let first = project.tune("--cold x");
    assert_eq!(first[0]["cold"], json!(["x"]));
    for _ in 0..5 {
        assert_eq!(project.tune("--cold x --refresh")[0]["plan"], first[0]["plan"]);
    }
}

#[test]
#[ignore = "needs a GPU with NVML, and NVRTC"]
fn gpu_clocks_are_recorded_and_another_process_is_flagged() {
    let project = probing(&[1000]);
    let _ours = pretune_cuda::open_context(0).unwrap();
    project.tune("");
    let measured = &project.results().devices[0].entries[0].measured;
    assert!(measured.core_mhz > Some(0) && measured.power_limit_watts > Some(0));
    assert!(measured.flags.contains(&pretune::measure::Disturbance::OtherProcess));
}

#[test]
#[ignore = "needs a GPU, NVRTC and rustc"]
fn gpu_kernels_can_be_checked_against_a_rust_reference() {
    let project = probing(&[1000, 2]);
    let plain = "pub fn plain(out: &mut [u16], x: &[u16], factor: &[f32], _: i32) {
        (0..x.len()).for_each(|i| out[i] = ((f32::from_bits(u32::from(x[i]) << 16) * factor[0]).to_bits() >> 16) as u16) }";
    project.write("plain.rs", plain);
    let cuda = r#"Cuda(file: "probe.cu", entry: "plain", include: ["inc"], block: [128], grid: [1])"#;
    project.edit("op.ron", cuda, r#"Rust(file: "plain.rs", entry: "plain")"#);
    assert_eq!(project.tune("")[0]["rejected"], json!({"wrong_output": 1}));
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_workers_share_the_keys_and_a_launch_parameter_costs_no_build() {
    let project = probing(&[3000, 1000, 2]);
    project.edit("op.ron", "[[100]]", "[[100], [101], [102], [103]]");
    project.edit("op.ron", "]}, default: {", r#"], "EXTRA": [0, 1024, 2048]}, default: {"EXTRA": 0, "#);
    project.edit("op.ron", "else 90000", "else 90000 + EXTRA");
    for flags in ["--gpu 0,0", "--gpu all --refresh --in-order"] {
        let lines = project.tune(flags);
        assert!(
            lines.len() == 4 && lines.iter().all(|line| line["plan"]["WAY"] == 1000 && line["tried"] == 9)
        );
    }
    // Three ways and the reference, and PTX of the default and of the reference.
    assert_eq!(project.files(".pretune/cache").len(), 6);
    project.run(&format!("{TUNE} --gpu 0,99")).fails_with("opening GPU 99");
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_a_race_that_warps_in_step_never_lose_is_found() {
    let spec = r#"Op(name: "rotate", key: ["n"], shapes: List([[256]]),
        args: [Buffer(name: "out", of: F32, len: 256, access: Write), Buffer(name: "x", of: F32, len: 256, access: Read)],
        sources: [Cuda(file: "k.cu", entry: "rotate<WAITS>", params: {"WAITS": [1, 0]}, default: {"WAITS": 1},
            require: ["n == 256"], block: [256], grid: [1])],
        reference: Cuda(file: "k.cu", entry: "rotate<1>", block: [256], grid: [1]))"#;
    let kernel = "template <int WAITS> __global__ void rotate(float* out, const float* x) {
        __shared__ float ring[256];
        float value = x[threadIdx.x];
        for (int step = 0; step < 7; step++) {
            ring[threadIdx.x] = value;
            __syncthreads();
            value = 0.5f * value + ring[(threadIdx.x + 32) % 256];
            if (WAITS) __syncthreads();
        }
        out[threadIdx.x] = value;
    }";
    let project = Project::new(&[("op.ron", spec), ("k.cu", kernel)]);
    assert_eq!(project.tune("")[0]["rejected"], json!({"wrong_output": 1}));
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_plans_that_read_shared_or_local_memory_before_writing_it_are_rejected() {
    let spec = r#"Op(name: "copy", key: ["n"], shapes: List([[64]]),
        args: [
            Buffer(name: "out", of: F32, len: "n", access: Write),
            Buffer(name: "x", of: F32, len: "n", access: Read),
            Scalar(name: "n", of: I32, value: "n"),
        ],
        sources: [Cuda(file: "k.cu", entry: "copy<WAY>", params: {"WAY": [0, 1, 2, 3]}, default: {"WAY": 0},
            block: [32], grid: ["ceil_div(n, 32)"], shared: 200000)],
        reference: Cuda(file: "k.cu", entry: "copy<0>", block: [32], grid: ["ceil_div(n, 32)"]))"#;
    let kernel = "template <int WAY> __global__ void copy(float* out, const float* x, int n) {
        __shared__ volatile float fixed[32];
        extern __shared__ volatile float dynamic[];
        volatile float local[100];
        const int i = blockIdx.x * 32 + threadIdx.x;
        local[n % 50] = 0;
        const float unwritten = WAY == 1 ? fixed[i % 32] : WAY == 2 ? dynamic[49000] : WAY == 3 ? local[50 + i % 50] : 0;
        if (i < n) out[i] = x[i] + unwritten;
    }";
    let line = &Project::new(&[("op.ron", spec), ("k.cu", kernel)]).tune("")[0];
    assert_eq!((&line["plan"], &line["rejected"]), (&json!({"WAY": 0}), &json!({"wrong_output": 3})));
}
