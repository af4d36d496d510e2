//! Launches that only a GPU can test: structs, null pointers, clusters, cooperative grids and very large buffers.

use serde_json::json;

use crate::support::project::{Project, TUNE, VERIFY};

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_structs_null_pointers_and_a_plans_own_scalars_reach_the_kernel() {
    let kernel = r#"#include <cuda_fp16.h>
        template <class T> struct Args { bool on; T* out; int2 size; T scale; const float* bias; short tail; };
        template <class T> __global__ void fill(Args<T> a, int threads) {
            if (threads != blockDim.x || !a.on || a.size.y != 7 || a.tail != -3) __trap();
            for (int i = threadIdx.x; i < a.size.x; i += threads) a.out[i] = float(a.scale) + (a.bias ? a.bias[i] : 0.0f);
        }
        template <class T> __global__ void plain(T* out, T scale, const float* bias) {
            out[threadIdx.x] = float(scale) + (bias ? bias[threadIdx.x] : 0.0f);
        }"#;
    let spec = r#"Op(name: "fill", key: ["n", "dtype"], kinds: {"dtype": ["f16", "f64"]}, shapes: Grid({"n": [100]}),
        args: [
            Struct(name: "args", fields: ["on", "out", "size", "scale", "bias", "tail"]),
            Struct(name: "size", fields: ["x", "y"], align: 8),
            Buffer(name: "out", of: From("dtype"), len: "n", access: Write),
            Buffer(name: "bias", of: F32, len: "n", access: Read, optional: true),
            Scalar(name: "on", of: U8, value: 1), Scalar(name: "tail", of: I16, value: -3),
            Scalar(name: "x", of: I32, value: "n"), Scalar(name: "y", of: I32, value: 7),
            Scalar(name: "scale", of: From("dtype"), sample: 1.5),
            Scalar(name: "threads", of: I32, value: "THREADS"),
        ],
        sources: [Cuda(file: "k.cu", entry: "fill<dtype>", params: {"THREADS": [1, 128]}, default: {"THREADS": 1}, block: ["THREADS"], grid: [1])],
        reference: Cuda(file: "k.cu", entry: "plain<dtype>", args: ["out", "scale", "bias"], block: ["n"], grid: [1]))"#;
    let project = Project::new(&[("op.ron", spec), ("k.cu", kernel)]);
    for line in project.tune("") {
        assert_eq!((&line["plan"]["THREADS"], &line["rejected"]), (&json!(128), &json!({})));
    }
    project.edit("op.ron", r#""bias", "tail"]"#, r#""bias"]"#);
    project.run(TUNE).fails_with("takes parameters of [48, 4] bytes, but the spec's `args` have [40, 2, 4]");
}

#[test]
#[ignore = "needs a GPU of sm_90, NVRTC and nvcc"]
fn gpu_clusters_and_cooperative_grids_run_under_both_compilers() {
    // Each block reads its neighbour's index, either from that block's shared memory or after a grid-wide barrier.
    let kernel = r#"#include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        __global__ void clustered(int* out, int* mail) {
            __shared__ int own;
            own = blockIdx.x;
            asm volatile("wgmma.fence.sync.aligned;");  // Only sm_90a has this.
            auto cluster = cg::this_cluster();
            cluster.sync();
            int theirs = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
            cluster.sync();
            out[blockIdx.x] = cluster.num_blocks() == SIZE ? theirs : -1;
        }
        __global__ void together(int* out, int* mail) {
            mail[blockIdx.x] = blockIdx.x;
            cg::this_grid().sync();
            if (blockIdx.x < 48) out[blockIdx.x] = mail[blockIdx.x ^ 1];
        }"#;
    let spec = r#"Op(name: "swap", key: ["n"], shapes: List([[48]]), archs: ["sm_80"],
        args: [Buffer(name: "out", of: I32, len: "n", access: Write), Scratch(name: "mail", of: I32, len: "n * SIZE")],
        sources: [
            Cuda(file: "k.cu", entry: "clustered", compiler: Nvrtc, archs: ["sm_90a"], params: {"SIZE": [2, 5, 16]}, default: {"SIZE": 2},
                 block: [128], grid: ["n"], cluster: ["SIZE"]),
            Cuda(file: "grid.cu", entry: "together", compiler: Nvrtc, params: {"SIZE": [1, 1000]}, default: {"SIZE": 1},
                 block: [128], grid: ["n * SIZE"], cooperative: true),
        ],
        reference: Cuda(file: "plain.cu", entry: "plain", block: ["n"], grid: [1]))"#;
    let (head, together) = kernel.split_once("__global__ void together").unwrap();
    let grid = format!("{}__global__ void together{together}", head.split_once("__global__").unwrap().0);
    let plain = "__global__ void plain(int* out) { out[threadIdx.x] = threadIdx.x ^ 1; }";
    for compiler in ["Nvrtc", "Nvcc"] {
        let spec = spec.replace("Nvrtc", compiler);
        let project =
            Project::new(&[("op.ron", &spec), ("k.cu", head), ("grid.cu", &grid), ("plain.cu", plain)]);
        project.run(&format!("{TUNE} -v")).succeeds().says("can run at once").says("divide the grid");
        assert_eq!(project.show()[0]["rejected"], json!({"launch_refused": 2}));
        project
            .run("show op.tuned.ron")
            .says("sm_75 and later, as PTX")
            .says("sm_80 (CUDA")
            .says("sm_90a (CUDA");
        project.run("header op.tuned.ron").succeeds().says("#define LAUNCH_BLOCK_X 128");
    }
}

#[test]
#[ignore = "needs a GPU with 16 GB, and NVRTC"]
fn gpu_buffers_past_2_to_the_31_elements_are_checked_to_their_end() {
    // The second way skips one element, whose index does not fit 32 bits.
    let kernel = "__global__ void flip(unsigned char* out, const unsigned char* x, size_t n) {
        for (size_t i = blockIdx.x * 1024ull + threadIdx.x; i < n; i += gridDim.x * 1024ull) if (i != n - WAY) out[i] = x[i] | 128; }";
    let spec = r#"Op(name: "flip", key: ["n"], shapes: List([[4300000000]]),
        args: [
            Buffer(name: "out", of: U8, len: "n", access: Write, tolerance: (absolute: 0)),
            Buffer(name: "x", of: U8, len: "n", access: Read, fill: Range(0, 8)),
            Scalar(name: "n", of: Usize, value: "n"),
        ],
        sources: [Cuda(file: "k.cu", entry: "flip", params: {"WAY": [0, 1]}, default: {"WAY": 0}, block: [1024], grid: [4096])],
        reference: Cuda(file: "k.cu", entry: "flip", params: {"WAY": [0]}, block: [1024], grid: [1000]))"#;
    Project::new(&[("op.ron", spec), ("k.cu", kernel)]).run(TUNE).succeeds().says("`out[4299999999]` is 165");
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn gpu_a_checker_accepts_a_list_in_any_order() {
    let kernel = "__global__ void compact(int* ids, const int* x, unsigned* count) {
            int i = WAY == 1 ? blockDim.x - 1 - threadIdx.x : threadIdx.x;
            if (i % 2 == 0) ids[atomicAdd(count, 1)] = x[i] + (WAY == 2); }
        __global__ void same_set(const int* ids, const int* x, const int* expected, unsigned* wrong) {
            int surplus = 0;
            for (int i = 0; i < blockDim.x; i++) surplus += (ids[i] == ids[threadIdx.x]) - (expected[i] == ids[threadIdx.x]);
            if (surplus) atomicAdd(wrong, 1); }";
    let spec = r#"Op(name: "compact", key: ["n"], shapes: List([[512]]),
        args: [
            Buffer(name: "ids", of: I32, len: "n // 2", access: Write),
            Buffer(name: "x", of: I32, len: "n", access: Read),
            Scratch(name: "count", of: U32, len: 1, zeroed: true),
        ],
        sources: [Cuda(file: "k.cu", entry: "compact", params: {"WAY": [0, 1, 2]}, default: {"WAY": 0}, block: ["n"], grid: [1])],
        reference: Cuda(file: "k.cu", entry: "compact", params: {"WAY": [0]}, args: ["ids", "x", "count"], block: ["n"], grid: [1]),
        checkers: {"ids": Cuda(file: "k.cu", entry: "same_set", params: {"WAY": [0]}, block: ["n // 2"], grid: [1])})"#;
    let project = Project::new(&[("op.ron", spec), ("k.cu", kernel)]);
    assert_eq!(project.tune("")[0]["rejected"], json!({"wrong_output": 1}));
    project.run(VERIFY).succeeds();
}
