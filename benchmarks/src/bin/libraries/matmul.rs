//! `matmul_bf16` against cudarc's `matmul`, which runs the first pick of cuBLASLt's heuristic.

use std::sync::Arc;
use std::time::Instant;

use cudarc::cublaslt::{CudaBlasLT, Matmul, MatmulConfig};
use cudarc::driver::{CudaSlice, CudaStream, CudaView};
use half::bf16;
use pretune::measure::Timing;
use pretune_benchmarks::{Result, random};
use pretune_cuda::Gpu;
use pretune_generated::matmul_bf16::{Key, MAX_WORKSPACE_BYTES, Table};

use crate::cold::Weights;

/// The most elements of `a` and of `out`.
const LEN: usize = 1 << 27;

pub fn read(file: &str) -> Result<Vec<Key>> {
    let key =
        |line: &str| match line.split(',').map(str::parse).collect::<std::result::Result<Vec<_>, _>>()?[..] {
            [m, n, k] => Ok(Key { m, n, k }),
            _ => Err(format!("{file}: `{line}` is not m,n,k").into()),
        };
    std::fs::read_to_string(file)?.lines().skip(1).map(key).collect()
}

/// 48 values of `m` from 2 to about 2,000 in even ratios, dealt out to the four layers that were tuned at other values.
pub fn untuned() -> Vec<Key> {
    let mut m = 1;
    let next = |(step, (n, k)): (i32, (usize, usize))| {
        m = (m + 1).max((2.0 * 1000_f64.powf(f64::from(step) / 47.0)) as usize);
        m += usize::from([16, 96, 384].contains(&m));
        Key { m, n, k }
    };
    (0..48)
        .zip([(6144, 4096), (4096, 4096), (4096, 14336), (2304, 768)].into_iter().cycle())
        .map(next)
        .collect()
}

/// cudarc's way, with an output of its own.
struct Theirs {
    blas: CudaBlasLT,
    out: CudaSlice<bf16>,
}

impl Theirs {
    fn run(&mut self, Key { m, n, k }: Key, a: &CudaView<'_, bf16>, b: &CudaView<'_, bf16>) -> Result {
        let (stride_a, stride_b, stride_c, stride_bias, batch_size) = Default::default();
        let config = MatmulConfig {
            transa: true,
            transb: false,
            transc: false,
            m: n as u64,
            n: m as u64,
            k: k as u64,
            alpha: 1.0,
            beta: 0.0,
            lda: k as i64,
            ldb: k as i64,
            ldc: n as i64,
            stride_a,
            stride_b,
            stride_c,
            stride_bias,
            batch_size,
        };
        // SAFETY: the table has checked the lengths for this key. The library is column-major, so the operands change places.
        Ok(unsafe { self.blas.matmul(config, b, a, &mut self.out, None, None) }?)
    }
}

pub struct Products {
    stream: Arc<CudaStream>,
    table: Table<Gpu>,
    theirs: Theirs,
    pub weights: Weights<bf16>,
    a: CudaSlice<bf16>,
    out: CudaSlice<bf16>,
    workspace: CudaSlice<u8>,
}

impl Products {
    pub fn new(gpu: &Gpu, stream: &Arc<CudaStream>) -> Result<Self> {
        Ok(Self {
            stream: stream.clone(),
            table: Table::new(gpu.clone())?,
            theirs: Theirs { blas: CudaBlasLT::new(stream.clone())?, out: stream.alloc_zeros(LEN)? },
            weights: Weights::new(stream, bf16::from_f32)?,
            a: random(stream, LEN / 4, bf16::from_f32)?,
            out: stream.alloc_zeros(LEN)?,
            workspace: stream.alloc_zeros(MAX_WORKSPACE_BYTES)?,
        })
    }

    /// Fails unless both ways give the last row alike.
    fn require_agreement(&mut self, key @ Key { m, n, k }: Key) -> Result {
        let (a, b) = (self.a.as_view(), self.weights.first(n * k));
        self.table.run(&self.stream, key, &mut self.out, &a, &b, &mut self.workspace)?;
        self.theirs.run(key, &a, &b)?;
        let [ours, theirs] =
            [&self.out, &self.theirs.out].map(|out| self.stream.clone_dtoh(&out.slice((m - 1) * n..m * n)));
        let is_close = |(x, y): (&bf16, &bf16)| (x.to_f32() - y.to_f32()).abs() <= 0.03 * (k as f32).sqrt();
        if ours?.iter().zip(&theirs?).all(is_close) {
            Ok(())
        } else {
            Err(format!("the outputs differ on {key:?}").into())
        }
    }

    /// Prints a row for each key, and gives the gains.
    pub fn compare(&mut self, keys: &[Key]) -> Result<Vec<f64>> {
        println!("    m      n      k   ours µs  theirs µs   gain  plan");
        let row = |&key: &Key| {
            self.require_agreement(key)?;
            let (Key { m, n, k }, answer, a) = (key, self.table.plan(key)?, self.a.as_view());
            let [ours, theirs] = self.weights.race(
                n * k,
                [
                    &mut |b| {
                        Ok(self
                            .table
                            .run(&self.stream, key, &mut self.out, &a, b, &mut self.workspace)
                            .map(drop)?)
                    },
                    &mut |b| self.theirs.run(key, &a, b),
                ],
            )?;
            let (gain, origin) = (theirs / ours, answer.origin().name());
            println!("{m:>5}{n:>7}{k:>7}{ours:>10.2}{theirs:>11.2}{gain:>7.3}  {origin} {}", answer.plan.id);
            Ok(gain)
        };
        keys.iter().map(row).collect()
    }

    /// Prints the host's time for a call: the median of 101 bursts of 100, taken in turns, each on an idle stream.
    pub fn host_time(&mut self) -> Result {
        for key in [1, 96, 100, 384].map(|m| Key { m, n: 2304, k: 768 }) {
            let answer = self.table.prepare(key.m..=key.m, |_| self.table.call(key))?[key.m];
            let (a, b) = (self.a.as_view(), self.weights.first(key.n * key.k));
            let burst = |call: &mut dyn FnMut() -> Result| -> Result<f64> {
                self.stream.synchronize()?;
                let started = Instant::now();
                (0..100).try_for_each(|_| call())?;
                Ok(started.elapsed().as_secs_f64() * 1e4)
            };
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..101 {
                ours.push(burst(&mut || {
                    Ok(self
                        .table
                        .run(&self.stream, answer, &mut self.out, &a, &b, &mut self.workspace)
                        .map(drop)?)
                })?);
                theirs.push(burst(&mut || self.theirs.run(key, &a, &b))?);
            }
            let [ours, theirs] = [ours, theirs].map(|it| Timing::of(it).median);
            println!("m={}: {ours:.2} µs on the host, and cudarc {theirs:.2} µs  {}", key.m, answer.plan.id);
        }
        Ok(())
    }
}
