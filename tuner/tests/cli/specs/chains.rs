//! Sources of several steps, on the CPU.

use serde_json::json;

use crate::support::deploy::deploy;
use crate::support::project::{Project, TUNE, VERIFY};

/// `out[i]` sums the running sums of `x * weights` over a window. `COST` adds that many microseconds to `weigh`.
const WINDOWS: &str = "
fn spin(us: u128) { let started = std::time::Instant::now(); while started.elapsed().as_micros() < us {} }
pub fn weigh(to: &mut [i64], from: &[i32], weights: &[i32]) {
    (0..to.len()).for_each(|i| to[i] = i64::from(from[i]) * i64::from(weights[i]));
    spin(COST as u128);
}
pub fn accumulate(to: &mut [i64], from: Option<&[i64]>) {
    from.into_iter().for_each(|from| to.copy_from_slice(from));
    (1..to.len()).for_each(|i| to[i] += to[i - 1]);
}
pub fn both(to: &mut [i64], from: &[i32], weights: &[i32]) { weigh(to, from, weights); accumulate(to, None) }
pub fn windows(to: &mut [i64], from: &[i64]) {
    (0..to.len()).for_each(|i| to[i] = from.iter().skip(i).step_by(to.len()).sum());
}
pub fn plain(out: &mut [i64], x: &[i32], weights: &[i32]) {
    let mut sums = vec![0; x.len()];
    both(&mut sums, x, weights);
    windows(out, &sums);
}";

const WINDOWS_SPEC: &str = r#"Op(name: "windows", key: ["n", "m"], shapes: List([[8, 16], [16, 16]]),
    args: [
        Buffer(name: "out", of: I64, len: "m", access: Write),
        Buffer(name: "x", of: I32, len: "n", access: Read),
        Buffer(name: "weights", of: I32, len: "n", access: Read),
    ],
    sources: [Chain(name: "steps", input: (buffer: "x"), output: (buffer: "out"), strategy: Thorough, routes: 16, steps: [
        (name: "weigh", writes: (of: I64), run: [Rust(file: "k.rs", entry: "weigh", params: {"COST": [0, 400]}, default: {"COST": 400})],
         fused: (name: "both", run: [Rust(file: "k.rs", entry: "both", params: {"COST": [200]})])),
        (name: "accumulate", placement: Either, run: [Rust(file: "k.rs", entry: "accumulate", args: ["to", "from"], params: {"COST": [0]})]),
        (name: "windows", run: [Rust(file: "k.rs", entry: "windows", args: ["to", "from"], params: {"COST": [0]})]),
    ])],
    reference: Rust(file: "k.rs", entry: "plain", params: {"COST": [0]}))"#;

fn windows() -> Project {
    Project::new(&[("op.ron", WINDOWS_SPEC), ("k.rs", WINDOWS)])
}

#[test]
fn timing_overrules_the_ranking_and_a_table_runs_the_steps_with_no_allocation() {
    let project = windows();
    for line in project.tune("") {
        assert_eq!((&line["plan"]["weigh.COST"], line["plan"].get("both.COST")), (&json!(0), None));
        assert!(line["default_us"].as_f64() > Some(200.0) && line["rejected"] == json!({}), "{line}");
    }
    project.run(TUNE).succeeds().says("Nothing is left to tune");
    project.run(VERIFY).succeeds();
    project
        .run("explain op.tuned.ron --key n=16,m=16")
        .succeeds()
        .says("    x\n      | weigh\n")
        .says("      | windows\n    out\n");
    project.run("header op.tuned.ron --key n=16").fails_with("several steps");

    let main = "
        use std::alloc::{GlobalAlloc, Layout, System};
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        struct Counting(AtomicUsize);
        unsafe impl GlobalAlloc for Counting {
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 { self.0.fetch_add(1, Relaxed); unsafe { System.alloc(layout) } }
            unsafe fn dealloc(&self, at: *mut u8, layout: Layout) { unsafe { System.dealloc(at, layout) } }
        }
        #[global_allocator] static HEAP: Counting = Counting(AtomicUsize::new(0));
        let mut table = op::Table::for_host().unwrap();
        table.load_all().unwrap();
        let run = |table: &op::Table, n: usize, m: usize| {
            let (key, x, mut out) = (op::Key { n, m }, vec![2; n], vec![-1; m + 1]);
            let mut workspace = vec![0xff; table.workspace_bytes(key).unwrap()];
            let before = HEAP.0.load(Relaxed);
            let origin = table.run(key, &mut out, &x, &x, &mut workspace).unwrap();
            assert!(origin == pretune::Origin::Live || HEAP.0.load(Relaxed) == before);
            let due = |i| (i..n).step_by(m).map(|j| 4 * (j as i64 + 1)).sum::<i64>();
            assert!((0..m).all(|i| out[i] == due(i)) && out[m] == -1, \"{key:?}\");
            origin
        };
        (0..40).for_each(|n| [1, 16, 50].into_iter().for_each(|m| _ = run(&table, n, m)));
        assert_eq!(run(&table, 8, 16), pretune::Origin::Exact);
        let error = table.run(op::Key { n: 99, m: 1 }, &mut [0], &[0; 99], &[0; 99], &mut []).unwrap_err();
        assert!(error.to_string().contains(\"requires that\"), \"{error}\");
        let mut bounds = pretune::LiveTuner::default();
        bounds.time_per_key = std::time::Duration::MAX;
        table.enable_live_tuner(bounds).unwrap();
        assert_eq!(run(&table, 70, 3), pretune::Origin::Live);";
    deploy(&project, "windows", main);

    project.edit("op.ron", "placement: Either", "placement: OutOfPlace");
    project.run("check op.tuned.ron").fails_with("the steps of `steps` changed");
    project.edit("op.ron", "placement: OutOfPlace", "placement: Either");
    project.edit("k.rs", "to[i - 1]", "to[i - 1] + 0");
    project.run("check op.tuned.ron").fails_with("k.rs changed since tuning");
}

#[test]
fn a_wrong_step_costs_the_routes_that_run_it() {
    let project = windows();
    project.edit("k.rs", "pub fn plain", "pub fn hasty(to: &mut [i64], from: &[i32], weights: &[i32]) { weigh(to, from, weights) }\npub fn plain");
    project.edit(
        "op.ron",
        r#"entry: "both", params: {"COST": [200]}"#,
        r#"entry: "hasty", params: {"COST": [0]}"#,
    );
    project.run(TUNE).succeeds().says("the default was rejected");
    for line in project.show() {
        assert!(
            line["rejected"]["wrong_output"].as_u64() > Some(0) && line["plan"].get("weigh.COST").is_some()
        );
    }
}

#[test]
fn a_chain_with_no_route_names_the_step_and_the_rule() {
    let project = windows();
    project.edit("op.ron", "strategy: Thorough", "workspace_bytes: 8");
    project
        .run(TUNE)
        .fails_with("op.ron:7")
        .says("has nowhere to write")
        .says("the temporaries would take 64 bytes");
}

/// Doubles each of some rows of pairs, swaps the two halves of a row, and splits the pairs.
const PAIRS: &str = "
pub fn double(to: &mut [f32], to_pitch: usize, rows: usize, len: usize) {
    (0..rows).for_each(|row| to[row * to_pitch..][..len].iter_mut().for_each(|x| *x *= 2.0));
}
pub fn half(to: &mut [f32], from: &[f32], to_pitch: usize, from_pitch: usize, rows: usize, len: usize, start: usize) {
    for row in 0..rows {
        to[row * to_pitch + start..][..len / 2].copy_from_slice(&from[row * from_pitch + len / 2 - start..][..len / 2]);
    }
}
pub fn split(to: &mut [f32], from: &[f32], to_pitch: usize, from_pitch: usize, rows: usize, len: usize) {
    for (row, i) in (0..rows).flat_map(|row| (0..len).map(move |i| (row, i))) {
        to[row * to_pitch + if TO_LAYOUT == \"planar\" { i % 2 * (len / 2) + i / 2 } else { i }] = from[row * from_pitch + i];
    }
}
pub fn plain(out: &mut [f32], x: &mut [f32], rows: usize, len: usize) {
    let mut swapped = vec![0.0; x.len()];
    double(x, len, rows, len);
    [0, len / 2].into_iter().for_each(|start| half(&mut swapped, x, len, len, rows, len, start));
    split(out, &swapped, len + 3, len, rows, len);
}";

const PAIRS_SPEC: &str = r#"Op(name: "pairs", key: ["rows", "len", "form"], kinds: {"form": ["interleaved", "planar"]},
    shapes: List([[3, 12, "planar"]]),
    args: [
        Buffer(name: "out", of: F32, len: "rows * (len + 3)", access: Write, written: AsReference),
        Buffer(name: "x", of: F32, len: "rows * len", access: Consume),
        Scalar(name: "rows", of: Usize, value: "rows"), Scalar(name: "len", of: Usize, value: "len"),
    ],
    sources: [Chain(name: "steps", require: ["len % 4 == 0"], equivalent: [("real", "interleaved")], pad_to_bytes: 64,
        input: (buffer: "x", layout: "real", rows: "rows", holds: ["real"]),
        output: (buffer: "out", layout: "form", rows: "rows", len: "len", pitch: "len + 3"),
        steps: [
            (name: "double", placement: InPlace, forms: [("real", "real")], run: [Rust(file: "k.rs", entry: "double", args: ["to", "to_pitch", "rows", "len"])]),
            (name: "swap", forms: [("interleaved", "interleaved")], run: [
                Rust(name: "low", file: "k.rs", entry: "half", args: ["to", "from", "to_pitch", "from_pitch", "rows", "len", "start"],
                     scalars: [Scalar(name: "start", of: Usize, value: 0)]),
                Rust(name: "high", file: "k.rs", entry: "half", args: ["to", "from", "to_pitch", "from_pitch", "rows", "len", "start"],
                     scalars: [Scalar(name: "start", of: Usize, value: "len // 2")]),
            ]),
            (name: "split", forms: [("interleaved", "interleaved"), ("interleaved", "planar")],
             run: [Rust(file: "k.rs", entry: "split", args: ["to", "from", "to_pitch", "from_pitch", "rows", "len"])]),
        ],
    )],
    reference: Rust(file: "k.rs", entry: "plain", specialise: {"TO_LAYOUT": "form"}))"#;

#[test]
fn steps_use_a_consumed_input_a_padded_temporary_several_launches_and_layouts() {
    let project = Project::new(&[("op.ron", PAIRS_SPEC), ("k.rs", PAIRS)]);
    let line = project.tune("").remove(0);
    assert_eq!(line["plan"]["route"], "double:input/swap:padded1/split:interleaved-planar:output");
    project
        .run("explain op.tuned.ron --key rows=3,len=12")
        .succeeds()
        .says("447 bytes")
        .says("temporary 1, padded")
        .says("out, as planar");
    let main = "
        let (table, mut workspace) = (op::Table::for_host().unwrap(), [0; 512]);
        for (form, row) in [(op::Form::Interleaved, [6.0, 8.0, 2.0, 4.0]), (op::Form::Planar, [6.0, 2.0, 8.0, 4.0])] {
            let (mut x, mut out) = ([1.0, 2.0, 3.0, 4.0].repeat(2), [-1.0; 14]);
            table.run(op::Key { rows: 2, len: 4, form }, &mut out, &mut x, &mut workspace).unwrap();
            assert_eq!(out[..], [&row[..], &[-1.0; 3]].concat().repeat(2));
        }";
    deploy(&project, "pairs", main);

    project.edit("op.ron", "Consume", "Read");
    project.run(TUNE).fails_with("step 1, `double`").says("the op does not let its input be written");
}

#[test]
fn a_step_that_shrinks_its_data_in_place_sees_all_that_it_reads() {
    let kernels = "
        pub fn copy(to: &mut [u8], from: &[u8]) { to.copy_from_slice(&from[..to.len()]) }
        pub fn pairs(to: &mut [u8]) { (0..to.len() / 2).for_each(|i| to[i] = to[2 * i] ^ to[2 * i + 1]) }
        pub fn plain(out: &mut [u8], x: &mut [u8]) { (0..out.len()).for_each(|i| out[i] = x[2 * i] ^ x[2 * i + 1]) }";
    let spec = r#"Op(name: "op", key: ["n"], shapes: List([[50]]),
        args: [Buffer(name: "out", of: U8, len: "n", access: Write), Buffer(name: "x", of: U8, len: "2 * n", access: Consume)],
        sources: [Chain(name: "c", input: (buffer: "x"), output: (buffer: "out"), steps: [
            (name: "pairs", placement: InPlace, writes: (len: "n"), run: [Rust(file: "k.rs", entry: "pairs")]),
            (name: "copy", run: [Rust(file: "k.rs", entry: "copy")]),
        ])], reference: Rust(file: "k.rs", entry: "plain"))"#;
    let project = Project::new(&[("op.ron", spec), ("k.rs", kernels)]);
    assert_eq!(project.tune("")[0]["plan"]["route"], "pairs:input/copy:output");
}

#[test]
fn several_chains_compete_on_an_op_that_is_in_place() {
    let kernels = "
        pub fn reverse(to: &mut [u8], from: &[u8]) { to.iter_mut().zip(from.iter().rev()).for_each(|(to, from)| *to = *from) }
        pub fn negate(to: &mut [u8], from: Option<&[u8]>) { (0..to.len()).for_each(|i| to[i] = !from.unwrap_or(to)[i]) }
        pub fn plain(x: &mut [u8]) { x.reverse(); negate(x, None) }";
    let [reverse, negate] = [("reverse", "OutOfPlace"), ("negate", "Either")].map(|(name, placement)| {
        format!(r#"(name: "{name}", placement: {placement}, run: [Rust(file: "k.rs", entry: "{name}")])"#)
    });
    let chain = |name, steps| {
        format!(r#"Chain(name: "{name}", input: (buffer: "x"), output: (buffer: "x"), steps: [{steps}])"#)
    };
    let spec = format!(
        r#"Op(name: "flip", key: ["n"], shapes: List([[100]]), args: [Buffer(name: "x", of: U8, len: "n", access: ReadWrite)],
           sources: [{}, {}], reference: Rust(file: "k.rs", entry: "plain"))"#,
        chain("early", format!("{negate}, {reverse}")),
        chain("late", format!("{reverse}, {negate}"))
    );
    let project = Project::new(&[("op.ron", &spec), ("k.rs", kernels)]);
    assert_eq!(project.tune("")[0]["rejected"], json!({}));
    let ids = project.run("show op.tuned.ron --plans").succeeds().stdout;
    assert_eq!(ids, "early route=negate:temp1/reverse:output\nlate route=reverse:temp1/negate:output\n");
}

#[test]
#[ignore = "needs a GPU, NVRTC, cuBLAS and cuDNN"]
fn gpu_steps_call_the_libraries_between_kernels() {
    let kernels = r#"
        extern "C" __global__ void square(float* to, const float* from) { to[blockIdx.x] = from[blockIdx.x] * from[blockIdx.x]; }
        extern "C" __global__ void plain(float* out, const float* x, const float* w) {
            float sum = 0;
            for (int i = 0; i < 32; i++) sum += x[blockIdx.x * 32 + i] * x[blockIdx.x * 32 + i] * w[threadIdx.x * 32 + i];
            out[blockIdx.x * 16 + threadIdx.x] = sum;
        }"#;
    let half = |name, first| {
        format!(
            r#"Matmul(name: "{name}", of: F32, sizes: {{"m": "rows", "n": 8, "k": 32, "lda": "from_pitch", "ldc": "to_pitch"}},
                      buffers: {{"out": "to + {first}", "a": "from", "b": "w + {first} * 32"}})"#
        )
    };
    let pointwise = r#"Conv(of: F32, layout: Nhwc, sizes: {"n": "rows", "c": 32, "h": 1, "w": 1, "k": 16, "filter_h": 1, "filter_w": 1},
                            buffers: {"y": "to", "x": "from", "filter": "w"})"#;
    for calls in [format!("{}, {}", half("left", 0), half("right", 8)), pointwise.into()] {
        let spec = format!(
            r#"Op(name: "op", key: ["rows"], shapes: List([[5], [64]]), args: [
                Buffer(name: "out", of: F32, len: "rows * 16", access: Write),
                Buffer(name: "x", of: F32, len: "rows * 32", access: Read), Buffer(name: "w", of: F32, len: 512, access: Read),
            ], sources: [Chain(name: "steps", input: (buffer: "x", rows: "rows"), output: (buffer: "out", rows: "rows"), steps: [
                (name: "square", placement: Either, run: [Cuda(file: "k.cu", entry: "square", args: ["to", "from"], block: [1], grid: ["rows * 32"])]),
                (name: "product", run: [{calls}]),
            ])], reference: Cuda(file: "k.cu", entry: "plain", block: [16], grid: ["rows"]))"#
        );
        let project = Project::new(&[("op.ron", &spec), ("k.cu", kernels)]);
        for line in project.tune("") {
            assert_eq!(
                (&line["plan"]["route"], &line["rejected"]),
                (&json!("square:temp1/product:output"), &json!({}))
            );
        }
        project.run(VERIFY).succeeds();
        project.run("gen op.tuned.ron -o table.rs").succeeds();
    }
}
