//! A layer that serves any number of rows: prepared ahead, frozen for graphs, and tuned in the background.
//!
//! It leaves `rms_norm.misses.csv` for `pretune tune --shapes`, and `rms_norm.live` for its next start
//! and for `pretune merge`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use example_support::{on_the_gpu, to_bf16, values};
use pretune::LiveTuner;
use pretune::live::Mode;
use pretune_generated::rms_norm::{Key, Table};

const MOST_ROWS: usize = 512;
const COLS: usize = 5120;
const EPS: f32 = 1e-6;

fn main() -> ExitCode {
    on_the_gpu(|gpu, stream| {
        let mut table = Table::new(gpu.clone())?;
        table.log_misses("rms_norm.misses.csv")?;
        let mut settings = LiveTuner::new(Mode::Background);
        settings.file = Some("rms_norm.live".into());
        table.enable_live_tuner(settings)?;

        let x = stream.clone_htod(&to_bf16(&values(MOST_ROWS * COLS)))?;
        let (weight, mut out) =
            (stream.clone_htod(&to_bf16(&values(COLS)))?, stream.alloc_zeros::<u16>(x.len())?);
        let call = |rows| table.call(Key { rows, cols: COLS }, EPS);

        // At load time: a ready plan for each size, and one plan for all the sizes of a graph.
        let (layer, frozen) = (table.prepare(1..=MOST_ROWS, call)?, table.freeze(1..=MOST_ROWS, call)?);
        for rows in [1, 64, MOST_ROWS] {
            table.run(stream, layer[rows], &mut out, &x, &weight, EPS)?;
            println!("prepared: {:?}", layer[rows]);
        }
        println!("frozen:   {}\n\n{}", frozen[1].plan.id, table.explain(&call(48)?));

        // A call by its key hands a miss to the live tuner, and goes on without waiting.
        let (started, mut waits) = (Instant::now(), Vec::new());
        for rows in
            [48, 48, 48, 200, 200, 333].into_iter().cycle().take_while(|_| started.elapsed().as_secs() < 2)
        {
            let asked = Instant::now();
            table.run(stream, Key { rows, cols: COLS }, &mut out, &x, &weight, EPS)?;
            stream.synchronize()?;
            waits.push(asked.elapsed());
        }
        waits.sort();
        let [median, slow, slowest]: [Duration; 3] =
            [500, 999, 1000].map(|rank| waits[(waits.len() - 1) * rank / 1000]);
        println!(
            "{} calls: median {median:.0?}, 99.9th percentile {slow:.0?}, slowest {slowest:.0?}",
            waits.len()
        );
        table.live().inspect(|live| println!("{:?}\n", live.stats()));
        println!("{}fingerprint {:016x}", table.explain(&call(48)?), table.fingerprint());
        Ok(())
    })
}
