// `out = 2 * x`, in one of many good or bad ways. It notes each time it is loaded and run.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

static RUNS: AtomicUsize = AtomicUsize::new(0);

pub fn probe(out: &mut [f32], x: &[f32]) {
    let (started, n, runs) = (Instant::now(), x.len(), RUNS.fetch_add(1, Ordering::Relaxed));
    if runs == 0 {
        let mut log = std::fs::File::options().create(true).append(true).open("ran.log").unwrap();
        log.write_all(format!("{n} {WAY}\n").as_bytes()).unwrap();
    }
    let written = if WAY == 2 { n / 2 } else { n };
    (0..written).for_each(|i| out[i] = 2.0 * x[i]);
    match WAY {
        1 => out[n - 1] *= 1.01,
        3 => unsafe { out.as_mut_ptr().add(n).write_volatile(1.0) },
        4 => unsafe { (x.as_ptr() as *mut f32).add(5).write_volatile(9.0) },
        5 => unsafe { (8 as *mut u64).write_volatile(0) },
        6 => panic!("planted panic"),
        7 => loop {
            std::thread::sleep(Duration::from_secs(1));
        },
        8 => drop(std::hint::black_box(vec![1_u8; 1 << 60])),
        9 if runs > 20 => out[0] = f32::NAN,
        10 if runs > 20 => std::process::abort(),
        11 => println!("chatter on standard output"),
        12 => out[0] = f32::from_bits(out[0].to_bits() ^ (runs as u32 & 1)),
        _ => {}
    }
    // From 100 up, a way is right, and takes that many microseconds however busy the machine is.
    while WAY >= 100 && started.elapsed() < Duration::from_micros(WAY as u64) {}
}

const _: () = assert!(WAY != 13, "planted compile error");
