//! Compares intercepted calls with the real library's on a GPU.

use std::ptr::null_mut;
use std::sync::Arc;

use fastrand::Rng;
use pretune::Type;
use pretune_cuda::cudarc::driver::{CudaContext, result, sys};

use crate::api::{BF16, Call, F16, F32, FP8, Function, GELU_AND_BIAS, Handles, Matrix};
use crate::child::in_child;

const REPORT: (&str, &str) = ("PRETUNE_INTERCEPT_REPORT", "1");
const INPUT_ELEMENTS: usize = 6 << 20;
const OUTPUT_BYTES: usize = 4 << 20;
const WORKSPACE_BYTES: usize = 4 << 20;

fn element_type(of: u32) -> Type {
    [(F32, Type::F32), (F16, Type::F16), (BF16, Type::Bf16), (FP8, Type::F8E4m3)]
        .iter()
        .find(|it| it.0 == of)
        .unwrap()
        .1
}

fn upload(bytes: &[u8]) -> u64 {
    // SAFETY: the allocation is as long as the slice. It is never freed.
    unsafe {
        let address = result::malloc_sync(bytes.len()).unwrap();
        result::memcpy_htod_sync(address, bytes).unwrap();
        address
    }
}

/// Random values of each type on the GPU, which serve as every input.
struct Inputs {
    context: Arc<CudaContext>,
    values: [(u32, u64); 4],
    /// The `f32` values 1, 0 and then 0.5, the last at an offset of 16 bytes.
    factors: u64,
}

impl Inputs {
    fn new() -> Self {
        let (context, mut rng) = (pretune_cuda::open_context(0).unwrap(), Rng::with_seed(1));
        let values = [F32, F16, BF16, FP8].map(|code| {
            let of = element_type(code);
            let value = |_| of.round(rng.f64() - 0.5).to_le_bytes().into_iter().take(of.size());
            // The period is odd, so that no two rows are equal.
            let period = Vec::from_iter((0..100_003).flat_map(value));
            (code, upload(&period.repeat(INPUT_ELEMENTS / 100_000)))
        });
        let factors = upload(&[1.0, 0.0, 0.0, 0.0, 0.5_f32].map(f32::to_le_bytes).concat());
        context.synchronize().unwrap();
        Self { context, values, factors }
    }

    fn of(&self, of: u32) -> u64 {
        self.values.iter().find(|it| it.0 == of).unwrap().1
    }

    /// Returns a call for each tuned key, some for keys that were not tuned, and some of kinds with no table.
    fn calls(&self) -> Vec<Call> {
        let linear = |of, shapes: &[[i32; 3]]| {
            Vec::from_iter(shapes.iter().map(|&[m, n, k]| Call::linear(of, m, n, k)))
        };
        let changed = |calls: Vec<Call>, change: &dyn Fn(&mut Call)| {
            Vec::from_iter(calls.into_iter().map(|it| it.with(change)))
        };
        let by_column = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|[a_t, b_t]| {
            Call::linear(F16, 72, 640, 2048).with(|it| {
                (it.operations, it.a.leading, it.b.leading) =
                    ([a_t, b_t], [640, 2048][a_t as usize], [2048, 72][b_t as usize]);
            })
        });
        let batched = [(1, 16), (8, 4), (3, 5)].map(|(rows, batch)| {
            Call::linear(F16, rows, 256, 128).with(|it| {
                (it.function, it.batch) = (Function::GemmStridedBatchedEx, batch);
                (it.b.leading, it.b.stride) = (136, 136 * i64::from(rows));
            })
        });
        let broadcast = Call::linear(BF16, 1, 1024, 1024)
            .with(|it| (it.function, it.batch, it.a.stride) = (Function::GemmStridedBatchedEx, 8, 0));
        // The table for blocks is for unpadded scales, so it must leave a `k` of 768 to the library.
        let with_scale_modes = |[a, b]: [u64; 2]| {
            changed(linear(FP8, &[[4, 1024, 1024], [8, 1024, 768], [128, 2048, 2048]]), &|it| {
                (it.function, it.out.of) = (Function::LtMatmul, BF16);
                it.attributes.extend([
                    (17, self.of(F32), 8),
                    (18, self.of(F32) + 4096, 8),
                    (31, a, 4),
                    (32, b, 4),
                ]);
            })
        };
        let all = [
            linear(
                BF16,
                &[[1, 1024, 1024], [8, 1024, 1024], [24, 2048, 1024], [64, 5007, 512], [64, 64, 16384]],
            ),
            linear(BF16, &[[2, 1024, 1024], [5, 1000, 1024], [40, 4999, 512], [7, 33, 65]]),
            changed(linear(BF16, &[[1, 1024, 512], [16, 1024, 512], [64, 5007, 512]]), &|it| {
                it.set_epilogue(GELU_AND_BIAS, self.of(BF16))
            }),
            changed(linear(BF16, &[[1, 1024, 1024], [8, 1024, 2048], [128, 512, 4096]]), &|it| it.beta = 1.0),
            linear(F32, &[[1, 512, 1024], [2, 512, 1024], [96, 640, 384]]),
            changed(
                linear(FP8, &[[16, 1024, 4096], [32, 2048, 1024], [64, 512, 8192], [128, 2048, 2048]]),
                &|it| {
                    it.set_epilogue(4, self.of(BF16));
                    it.out.of = BF16;
                    it.attributes.extend([(17, self.factors, 8), (18, self.factors + 16, 8)]);
                },
            ),
            with_scale_modes([3, 3]),
            with_scale_modes([5, 4]),
            [&by_column[..], &batched, &[broadcast]].concat(),
        ];
        changed(all.concat(), &|it| {
            (it.a.address, it.b.address) = (self.of(it.a.of), self.of(it.b.of) + 4096)
        })
    }

    /// Changes one thing about a call. The call may become invalid, but stays within the buffers.
    fn vary(&self, call: &mut Call, rng: &mut Rng) {
        let pad = |matrix: &mut Matrix, rng: &mut Rng| matrix.leading += rng.choice([-1, 1, 8]).unwrap();
        let is_plain = call.attributes.is_empty();
        match rng.u32(..24) {
            // cuBLASLt crashes on some empty and negative sizes.
            9 | 10 if call.function == Function::LtMatmul => {}
            0 => call.alpha = rng.choice([0.0, -1.0, 0.5]).unwrap(),
            1 => call.beta = rng.choice([0.0, 1.0, -0.0, 0.5]).unwrap(),
            2 => (call.factors_on_device, call.alpha, call.beta) = (Some(self.factors), 1.0, 0.0),
            3 => call.math_mode = rng.choice([2, 3, 16, 19]).unwrap(),
            4 => call.compute = rng.choice([69, 70, 72, 75, 77]).unwrap(),
            5 => call.algorithm = rng.choice([0, 99, 100]).unwrap(),
            6 => pad(&mut call.a, rng),
            7 => pad(&mut call.b, rng),
            8 if call.batch == 1 => pad(&mut call.out, rng),
            9 => {
                *rng.choice([&mut call.m, &mut call.n, &mut call.k]).unwrap() =
                    rng.choice([0, -1, 1]).unwrap()
            }
            10 => call.batch = rng.choice([0, -1, 1]).unwrap(),
            11 => call.operations[rng.usize(..2)] *= rng.choice([2, 7]).unwrap(),
            12 => call.b.address += 16,
            // cuBLASLt trusts its caller's word on alignment, so only plain cuBLAS gets a misaligned buffer.
            13 if call.function != Function::LtMatmul => call.b.address += 4,
            14 if is_plain => call.out.of = F32,
            15 => call.addend = Some(self.of(call.out.of)),
            16 => call
                .attributes
                .push(rng.choice([(15, 16, 4), (7, 2, 4), (25, 1, 1), (26, 0, 4), (5, 1, 4)]).unwrap()),
            17 => call.workspace.1 = 0,
            _ => {}
        }
    }
}

/// One thread's stream, handles and outputs.
struct Caller<'a> {
    inputs: &'a Inputs,
    handles: Handles,
    stream: sys::CUstream,
    output: u64,
    workspace: u64,
}

impl<'a> Caller<'a> {
    fn new(inputs: &'a Inputs) -> Self {
        inputs.context.bind_to_thread().unwrap();
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        // SAFETY: nothing is read before it is written.
        let [output, workspace] =
            [OUTPUT_BYTES, WORKSPACE_BYTES].map(|bytes| unsafe { result::malloc_sync(bytes) }.unwrap());
        Self { inputs, handles: Handles::new(), stream, output, workspace }
    }

    fn own(&self, call: &Call) -> Call {
        call.clone().with(|it| (it.stream, it.out.address) = (self.stream.addr(), self.output))
    }

    /// Fills the output with random values, runs `work`, and returns its status and the output with a margin.
    fn outcome(&self, call: &Call, work: impl FnOnce() -> u32) -> (u32, Vec<f64>) {
        let (Call { n, batch, out, .. }, of) = (call, element_type(call.out.of));
        let len = i64::from(*batch - 1).max(0) * out.stride + i64::from((*n).max(1) * out.leading) + 64;
        let mut bytes = vec![0_u8; len as usize * of.size()];
        assert!(bytes.len() <= OUTPUT_BYTES);
        // SAFETY: the output and the inputs are at least as long as `bytes`.
        let status = unsafe {
            result::memcpy_dtod_async(self.output, self.inputs.of(out.of), bytes.len(), self.stream).unwrap();
            let status = work();
            result::memcpy_dtoh_async(&mut bytes, self.output, self.stream).unwrap();
            result::stream::synchronize(self.stream).unwrap_or_else(|error| panic!("{error}: {call:?}"));
            status
        };
        let bits = |element: &[u8]| element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        (status, bytes.chunks(of.size()).map(|element| of.to_f64(bits(element))).collect())
    }

    /// Asserts that `work` has the status and the output that the library gives for a call. Returns the status.
    fn require_like_library(&self, call: &Call, work: impl FnOnce() -> u32) -> u32 {
        let (got, expected) = (self.outcome(call, work), self.outcome(call, || self.handles.direct(call)));
        assert_eq!(got.0, expected.0, "{call:?}");
        let typical = (expected.1.iter().map(|it| it * it).sum::<f64>() / expected.1.len() as f64).sqrt();
        let is_tf32 = call.math_mode & 3 == 3 || call.compute == 77;
        let relative = if call.a.of == F32 && !is_tf32 { 2e-5 } else { 0.04 };
        for (index, (got, expected)) in got.1.iter().zip(&expected.1).enumerate() {
            let is_close = got.to_bits() == expected.to_bits()
                || (got - expected).abs() <= relative * expected.abs().max(typical);
            assert!(is_close, "element {index} is {got}, not {expected}: {call:?}");
        }
        got.0
    }

    fn capture(&self, work: impl FnOnce()) -> sys::CUgraphExec {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the stream is live, and the pointers are valid for the calls.
        unsafe {
            sys::cuStreamBeginCapture_v2(
                self.stream,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            )
            .result()
            .unwrap();
            work();
            sys::cuStreamEndCapture(self.stream, &raw mut graph).result().unwrap();
            sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0).result().unwrap();
            sys::cuGraphDestroy(graph).result().unwrap();
        }
        executable
    }

    fn replay(&self, graph: sys::CUgraphExec) -> u32 {
        // SAFETY: the graph and the stream are live.
        unsafe { sys::cuGraphLaunch(graph, self.stream) as u32 }
    }
}

/// Makes random calls, and returns how many of them the library refused.
fn make_random_calls(inputs: &Inputs, seed: u64, count: usize) -> usize {
    let (caller, calls, mut rng) = (Caller::new(inputs), inputs.calls(), Rng::with_seed(seed));
    let mut is_refused = || {
        let mut call = caller.own(rng.choice(&calls).unwrap());
        let offered: &[_] = match (call.function, call.a.of, call.batch) {
            (Function::LtMatmul, ..) => &[Function::LtMatmul],
            (_, F32, _) => {
                &[Function::Sgemm, Function::SgemmStridedBatched, Function::GemmEx, Function::LtMatmul]
            }
            (.., 1) => &[Function::GemmEx, Function::GemmStridedBatchedEx, Function::LtMatmul],
            _ => &[Function::GemmStridedBatchedEx, Function::LtMatmul],
        };
        (call.function, call.asks_heuristic) = (*rng.choice(offered).unwrap(), rng.bool());
        call.workspace = (caller.workspace, WORKSPACE_BYTES);
        (0..rng.u32(..3)).for_each(|_| inputs.vary(&mut call, &mut rng));
        caller.require_like_library(&call, || caller.handles.intercepted(&call)) != 0
    };
    (0..count).filter(|_| is_refused()).count()
}

#[test]
#[ignore = "needs an H100 or H200, and cuBLAS"]
fn gpu_random_calls_on_many_threads_give_the_librarys_outputs_and_statuses() {
    let work = || {
        let inputs = &Inputs::new();
        let refused: usize = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3, 4, 5, 6, 7]
                .map(|seed| scope.spawn(move || make_random_calls(inputs, seed, 750)));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        println!("the library refused {refused} calls");
        assert!(refused > 100);
    };
    let reported = in_child("reported", &[REPORT], work);
    // Only a process that reports nothing repeats launches, and passes calls on by precedent.
    in_child("silent", &[], work);
    println!("{}{}", reported.stdout, reported.stderr);
    let [answered, missed, passed_on] = reported.totals();
    assert!(answered > 1000 && missed > 10 && passed_on > 1000 && answered + missed + passed_on == 6000);
}

#[test]
#[ignore = "needs an H100 or H200, and cuBLAS"]
fn gpu_a_capture_survives_the_first_call_of_every_shape_and_its_graph_replays_beside_others() {
    let printed = in_child("", &[REPORT], || {
        let inputs = Inputs::new();
        let callers = [Caller::new(&inputs), Caller::new(&inputs)];
        for call in inputs.calls().iter().filter(|call| call.beta == 0.0) {
            let calls = callers.each_ref().map(|caller| caller.own(call));
            // Both graphs are captured on one stream, and replayed on two.
            let graphs = calls.each_ref().map(|call| {
                let call = call.clone().with(|it| it.stream = callers[0].stream.addr());
                callers[0]
                    .capture(|| (0..20).for_each(|_| assert_eq!(callers[0].handles.intercepted(&call), 0)))
            });
            callers[1].require_like_library(&calls[1], || {
                callers[0].require_like_library(&calls[0], || {
                    callers[1].replay(graphs[1]) | callers[0].replay(graphs[0])
                })
            });
            // SAFETY: the graphs are live.
            graphs.into_iter().for_each(|graph| unsafe { sys::cuGraphExecDestroy(graph) }.result().unwrap());
        }
    });
    assert!(printed.totals()[0] >= 400 && printed.stderr.contains("unaligned"), "{}", printed.stderr);
    assert!(
        !printed.stderr.contains("CUDA_ERROR") && !printed.stderr.contains("another context"),
        "{}",
        printed.stderr
    );
}

#[test]
#[ignore = "needs an H100 or H200, and cuBLAS"]
fn gpu_checked_plans_agree_with_the_library_also_after_a_reset_of_the_device() {
    let printed = in_child("", &[("PRETUNE_INTERCEPT_CHECK", "1")], || {
        // Dropping the inputs releases the device's primary context, which destroys it.
        for _ in 0..2 {
            let inputs = Inputs::new();
            let caller = Caller::new(&inputs);
            for call in inputs.calls().iter().flat_map(|call| [caller.own(call), caller.own(call)]) {
                caller.require_like_library(&call, || caller.handles.intercepted(&call));
            }
        }
    });
    assert!(
        printed.totals()[0] >= 40 && printed.stderr.contains(" agreed, 0 differed"),
        "{}",
        printed.stderr
    );
    assert!(
        !printed.stderr.contains("CUDA_ERROR") && !printed.stderr.contains("could not"),
        "{}",
        printed.stderr
    );
}
