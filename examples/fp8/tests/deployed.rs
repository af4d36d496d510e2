//! Scaled and routed products from their tables, on a real GPU, against arithmetic on the host.

use std::sync::Arc;

use example_support::{capture, from_bf16, require_close, to_bf16};
use fastrand::Rng;
use fp8::{experts_bf16, experts_fp8, matmul_fp8_block};
use pretune::Type;
use pretune_cuda::Gpu;
use pretune_cuda::cudarc::driver::CudaStream;

const EXPERTS: usize = 128;
/// The bits of a bf16 that no output has.
const UNWRITTEN: u16 = 0x7fc1;

fn open() -> (Gpu, Arc<CudaStream>) {
    let context = pretune_cuda::open_context(0).unwrap();
    // SAFETY: each buffer stays on one stream.
    unsafe { context.disable_event_tracking() };
    (Gpu::new(&context).unwrap(), context.new_stream().unwrap())
}

/// Operands whose values both E4M3 and bf16 hold exactly, with block scales that span a factor of 64.
struct Operands {
    sizes: [usize; 3],
    a: Vec<f32>,
    /// The weights repeat with this slice's length, which is odd.
    b_period: Vec<f32>,
    b_len: usize,
    a_scale: Vec<f32>,
    b_scale: Vec<f32>,
}

impl Operands {
    fn new([m, n, k]: [usize; 3], groups: usize, rng: &mut Rng) -> Self {
        let mut values = |len| Vec::from_iter((0..len).map(|_| f32::from(rng.i8(-8..=8)) / 16.0));
        let (a, b_period) = (values(m * k), values(100_003));
        let mut scales = |len| Vec::from_iter((0..len).map(|_| (1.0 - 6.0 * rng.f32()).exp2()));
        let blocks = k.div_ceil(128);
        let (a_scale, b_scale) = (scales(m * blocks), scales(groups * n.div_ceil(128) * blocks));
        Self { sizes: [m, n, k], a, b_period, b_len: groups * n * k, a_scale, b_scale }
    }

    /// Returns `a` and `b` in some type.
    fn encoded<T: Copy>(&self, encode: impl Fn(&[f32]) -> Vec<T>) -> [Vec<T>; 2] {
        [encode(&self.a), encode(&self.b_period).repeat(self.b_len.div_ceil(self.b_period.len()))]
    }

    /// Checks a few columns of every row. The groups have these counts, and any further rows must be unwritten.
    #[track_caller]
    fn require_right(&self, out: &[u16], counts: &[u32], is_scaled: bool) {
        let ([m, n, k], mut groups) = (
            self.sizes,
            counts.iter().enumerate().flat_map(|(group, &count)| (0..count).map(move |_| group)),
        );
        for (row, got) in out.chunks(n).enumerate() {
            let Some(group) = groups.next() else {
                assert!(got.iter().all(|&bits| bits == UNWRITTEN), "row {row} of {counts:?} was written");
                continue;
            };
            let term = |column: usize, t: usize| {
                let b_block = (group * n.div_ceil(128) + column / 128) * k.div_ceil(128) + t / 128;
                let scale =
                    if is_scaled { self.a_scale[t / 128 * m + row] * self.b_scale[b_block] } else { 1.0 };
                scale
                    * self.a[row * k + t]
                    * self.b_period[((group * n + column) * k + t) % self.b_period.len()]
            };
            let columns = [0, (37 * row + 131) % n, n - 1];
            let expected = columns.map(|column| (0..k).map(|t| term(column, t)).sum::<f32>());
            let verdict = require_close(&from_bf16(&columns.map(|column| got[column])), &expected, 0.02);
            assert!(
                verdict.is_ok() && !got.contains(&UNWRITTEN),
                "row {row} of {:?}, {counts:?}: {verdict:?}",
                self.sizes
            );
        }
    }
}

fn to_e4m3(values: &[f32]) -> Vec<u8> {
    values.iter().map(|&value| Type::F8E4m3.round(value.into()) as u8).collect()
}

/// Sends `m` rows to experts that are drawn from a random number of them.
fn routing(m: usize, rng: &mut Rng) -> Vec<u32> {
    let in_use = Vec::from_iter((0..1 << rng.u32(..10)).map(|_| rng.usize(..EXPERTS)));
    let mut counts = vec![0; EXPERTS];
    (0..m).for_each(|_| counts[in_use[rng.usize(..in_use.len())]] += 1);
    counts
}

#[test]
#[ignore = "needs a GPU of sm_80 or later"]
fn gpu_one_graph_serves_every_routing_even_one_whose_counts_do_not_add_up() {
    let ((gpu, stream), mut rng) = (open(), Rng::with_seed(1));
    let (plain, scaled) =
        (experts_bf16::Table::new(gpu.clone()).unwrap(), experts_fp8::Table::new(gpu).unwrap());
    // The first two were tuned, and the last has more rows than the kernel for few rows takes.
    for sizes @ [m, n, k] in [[8, 2048, 768], [128, 2048, 768], [1100, 200, 144]] {
        let host = Operands::new(sizes, EXPERTS, &mut rng);
        let [a, b] = host.encoded(to_bf16).map(|it| stream.clone_htod(&it).unwrap());
        let [a8, b8] = host.encoded(to_e4m3).map(|it| stream.clone_htod(&it).unwrap());
        let [a_scale, b_scale] = [&host.a_scale, &host.b_scale].map(|it| stream.clone_htod(it).unwrap());
        let [mut out, mut out8] = [(); 2].map(|()| stream.alloc_zeros::<u16>(m * n).unwrap());
        let mut rows = stream.alloc_zeros::<u32>(EXPERTS).unwrap();
        let mut workspace = stream.null::<u8>().unwrap();
        let graph = capture(&stream, || {
            plain.run(&stream, experts_bf16::Key { m, n, k }, &mut out, &a, &b, &rows, &mut workspace)?;
            scaled.run(
                &stream,
                experts_fp8::Key { m, n, k },
                &mut out8,
                &a8,
                &b8,
                &a_scale,
                &b_scale,
                &rows,
                &mut workspace,
            )?;
            Ok(())
        })
        .unwrap();

        for total in [m; 100].into_iter().chain([0, m / 2, 3 * m]) {
            let counts = routing(total, &mut rng);
            stream.memcpy_htod(&counts, &mut rows).unwrap();
            for buffer in [&mut out, &mut out8] {
                stream.memcpy_htod(&vec![UNWRITTEN; m * n], buffer).unwrap();
            }
            graph.launch().unwrap();
            host.require_right(&stream.clone_dtoh(&out).unwrap(), &counts, false);
            host.require_right(&stream.clone_dtoh(&out8).unwrap(), &counts, true);
        }
    }
}

#[test]
#[ignore = "needs a GPU of sm_80 or later"]
fn gpu_block_scales_take_any_size_and_alignment_with_or_without_workspace() {
    let ((gpu, stream), mut rng) = (open(), Rng::with_seed(2));
    let table = matmul_fp8_block::Table::new(gpu).unwrap();
    let shapes = [1, 2, 3, 8, 17, 63, 65, 130, 256].map(|m| [[m, 2048, 1024], [m, 264, 784], [m, 131, 77]]);
    for sizes @ [m, n, k] in shapes.into_iter().flatten() {
        let host = Operands::new(sizes, 1, &mut rng);
        let [a_scale, b_scale] = [&host.a_scale, &host.b_scale].map(|it| stream.clone_htod(it).unwrap());
        for (offset, workspace_bytes) in [(0, matmul_fp8_block::MAX_WORKSPACE_BYTES), (0, 1), (1, 1)] {
            let [a, b] =
                host.encoded(to_e4m3).map(|it| stream.clone_htod(&[vec![0; offset], it].concat()).unwrap());
            let (a, b, key) = (a.slice(offset..), b.slice(offset..), matmul_fp8_block::Key { m, n, k });
            let mut out = stream.clone_htod(&vec![UNWRITTEN; m * n]).unwrap();
            let mut workspace = stream.alloc_zeros::<u8>(workspace_bytes).unwrap();
            let graph = capture(&stream, || {
                Ok(table.run(&stream, key, &mut out, &a, &b, &a_scale, &b_scale, &mut workspace).map(drop)?)
            });
            graph.unwrap().launch().unwrap();
            host.require_right(&stream.clone_dtoh(&out).unwrap(), &[m as u32], true);
        }
    }
}
