//! What a CUDA kernel's parameters can be given: tensor maps, null pointers, and one argument twice.

use crate::support::project::{Project, TUNE, VERIFY};
use crate::support::stand_in::StandIn;

const EXAMPLE: [(&str, &str); 3] = [
    ("op.ron", include_str!("../../../../examples/tensor-map/transpose.ron")),
    ("transpose.cu", include_str!("../../../../examples/tensor-map/transpose.cu")),
    ("plain.cu", include_str!("../../../../examples/tensor-map/plain.cu")),
];

#[test]
#[ignore = "needs NVRTC and cc"]
fn nvrtc_kernels_get_tensor_maps_null_pointers_and_an_argument_twice() {
    // As a macro, `threads` would break the kernel.
    let kernel = r#"struct alignas(64) Map { char bytes[128]; };
        extern "C" __global__ void k(float* out, const __grid_constant__ Map x, float* none, float* again, int n) {
            int threads = blockDim.x;
            out[threads] = x.bytes[0] + *again + n;
        }"#;
    let source = |params| {
        format!(
            r#"Cuda(file: "k.cu", entry: "k", args: ["out", "tiles", "None", "out", "n"], {params}, launch_only: ["threads"],
            tensor_maps: {{"tiles": (buffer: "x", shape: [3, "n"], strides: ["2 * n"], tile: [1, "threads"], swizzle_bytes: 128)}},
            block: ["threads"], grid: [1])"#
        )
    };
    let spec = format!(
        r#"Op(name: "k", key: ["n"], shapes: List([[100]]),
        args: [Buffer(name: "out", of: F32, len: "n", access: Write), Buffer(name: "x", of: F32, len: "5 * n", access: Read),
            Scalar(name: "n", of: I32, value: "n")],
        sources: [{}], reference: {})"#,
        source(r#"params: {"threads": [2, 16, 32, 64]}, default: {"threads": 16}"#),
        source(r#"params: {"threads": [4]}"#),
    );
    let project = StandIn::new(90, &[("k.cu", kernel), ("op.ron", &spec)]);
    project.run(&format!("{TUNE} --predict exact")).succeeds();
    // A row of 2 elements is no multiple of 16 bytes, and one of 64 is wider than the swizzle.
    assert_eq!(project.show()[0]["tried"], 2);

    let launches = project.take_launches();
    let words = Vec::from_iter(launches.iter().find(|it| it.contains("block=32,")).unwrap().split(' '));
    let [.., out, map, none, again, n] = words[..] else { unreachable!() };
    assert_eq!((again, none, n), (out, "0000000000000000", "00000064"));
    // The stand-in's map has, for each axis, its size with its tile, and then its stride in bytes.
    let word =
        |index: usize| u64::from_str_radix(&map[map.len() - 16 * (index + 1)..][..16], 16).unwrap() << 8 >> 8;
    assert_eq!([2, 4, 5].map(word), [100 | 32 << 40, 3 | 1 << 40, 800]);
    assert_eq!(word(15), 7 | 2 << 8 | 3 << 20 | 2 << 24);

    project.edit("op.ron", "5 * n", "5 * n - 1");
    project.run("tune op.ron -o short.tuned.ron").fails_with("<= 5 * n - 1`");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_example_with_a_tensor_map() {
    Project::new(&EXAMPLE).run("tune op.ron --dry-run").succeeds().says("Compiled 2 kernels");
}

#[test]
#[ignore = "needs a GPU of sm_90, and NVRTC"]
fn gpu_a_kernel_with_a_tensor_map_is_right_in_graphs() {
    let project = Project::new(&EXAMPLE);
    for line in project.tune("--budget 6") {
        assert_eq!(line["rejected"], serde_json::json!({}));
    }
    project.run(VERIFY).succeeds();
}
