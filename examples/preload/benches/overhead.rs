//! Measures what interception adds to the host's time for a call that is passed on, and what it saves on one that
//! is answered. It needs a GPU and cuBLAS: `cargo bench -p preload`.

#[path = "../tests/calls/api.rs"]
mod api;

use std::hint::black_box;
use std::time::Instant;

use pretune_cuda::cudarc::driver::result;

use self::api::{BF16, Call, F16, Function, GELU_AND_BIAS, Handles, global, real};

pretune_cuda::intercept!();

/// A round is short enough that the driver's queue never fills.
const CALLS: u32 = 100;
const ROUNDS: usize = 611;
/// The library's time depends on where its stack lies, by more than is to be measured. So the rounds use this many depths.
const DEPTHS: usize = 61;

/// Calls a function with more of the stack in use.
#[inline(never)]
fn at_depth(depth: usize, function: &dyn Fn() -> f64) -> f64 {
    let padding = black_box([0_u8; 48]);
    let value = if depth == 0 { function() } else { at_depth(depth - 1, function) };
    black_box(&padding);
    value
}

fn main() {
    let context = pretune_cuda::open_context(0).unwrap();
    // SAFETY: the buffers' values do not matter.
    let [a, b, out] = [(); 3].map(|()| unsafe { result::malloc_sync(8 << 20) }.unwrap());
    let (handles, stream) = (Handles::new(), context.new_stream().unwrap());
    let with_bias = |call: Call| {
        call.with(|it| {
            it.set_epilogue(GELU_AND_BIAS, b);
            it.asks_heuristic = true;
        })
    };
    let cases = [
        ("no table", Call::linear(F16, 64, 64, 64).with(|it| it.beta = 1.0)),
        ("a miss", Call::linear(BF16, 1024, 64, 16).with(|it| it.function = Function::GemmStridedBatchedEx)),
        ("another alpha", Call::linear(BF16, 1, 1024, 1024).with(|it| it.alpha = 0.5)),
        ("no table", with_bias(Call::linear(F16, 64, 64, 64))),
        ("a miss", with_bias(Call::linear(BF16, 1024, 64, 16))),
        ("another alpha", with_bias(Call::linear(BF16, 1, 1024, 512)).with(|it| it.alpha = 0.5)),
        ("answered", Call::linear(BF16, 1, 1024, 1024)),
        ("answered", with_bias(Call::linear(BF16, 1, 1024, 512))),
    ];
    for (name, call) in cases {
        let call = call.with(|it| {
            (it.a.address, it.b.address, it.out.address, it.stream) = (a, b, out, stream.cu_stream().addr());
        });
        let (ready, function) = (handles.prepare(&call), call.function.name());
        let nanos = |function| {
            stream.synchronize().unwrap();
            let started = Instant::now();
            (0..CALLS).for_each(|_| assert_eq!(ready.make(function), 0));
            started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
        };
        let (direct, intercepted) = (real(function), global(function));
        let round = |index: usize| {
            let (first, second) =
                if index.is_multiple_of(2) { (direct, intercepted) } else { (intercepted, direct) };
            let (early, late) =
                (at_depth(index % DEPTHS, &|| nanos(first)), at_depth(index % DEPTHS, &|| nanos(second)));
            if first == direct { (early, late - early) } else { (late, early - late) }
        };
        let (times, differences): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        let [time, added] = [times, differences].map(|mut values| {
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        });
        println!("{function:<27} {name:<14} {time:6.0} ns in the library, {added:+6.0} ns with pretune");
    }
}
