//! Keeps other programs' turns on a CPU out of a kernel's time.
//!
//! A turn lasts milliseconds, and a sample a fraction of one. On a busy machine so many samples contain a turn
//! that even their median can be that of a much slower kernel.

use std::time::Duration;

/// The most times that one sample is taken.
const ATTEMPTS: usize = 8;
/// A sample that runs for longer than this would be preempted again, so it is not taken again.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// One attempt at a sample.
pub(super) struct Attempt {
    pub time: Duration,
    /// How much of that time the thread was ready to run, but had no CPU.
    pub waited: Duration,
}

/// Takes a sample again while over a hundredth of it was spent waiting for a CPU, and returns its least time.
///
/// The wait is not subtracted, since a kernel that starts threads may wait for its own work.
pub(super) fn retake_if_preempted<E>(mut take: impl FnMut() -> Result<Attempt, E>) -> Result<Duration, E> {
    let mut least = Duration::MAX;
    for _ in 0..ATTEMPTS {
        let Attempt { time, waited } = take()?;
        least = least.min(time);
        if waited <= time / 100 || time.saturating_sub(waited) > TIME_SLICE {
            break;
        }
    }
    Ok(least)
}

/// Returns how long this thread has waited for a CPU since it started, if the system says so. Linux does.
pub(super) fn time_in_run_queue() -> Option<Duration> {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    statistics.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a sample's microseconds and its number of attempts, given each attempt's time and wait.
    fn sample(attempts: &[(u64, u64)]) -> (u128, usize) {
        let mut taken = 0;
        let time = retake_if_preempted(|| {
            let (time, waited) = attempts[taken % attempts.len()];
            taken += 1;
            Ok::<_, ()>(Attempt { time: Duration::from_micros(time), waited: Duration::from_micros(waited) })
        });
        (time.unwrap().as_micros(), taken)
    }

    #[test]
    fn a_sample_is_taken_until_it_is_not_preempted() {
        assert_eq!(sample(&[(500, 0)]), (500, 1));
        assert_eq!(sample(&[(9500, 9000), (3500, 3000), (502, 2)]), (502, 3));
    }

    #[test]
    fn a_sample_that_is_always_preempted_has_a_bounded_cost_and_keeps_its_wait() {
        assert_eq!(sample(&[(9500, 9000), (3500, 3000)]), (3500, ATTEMPTS));
        assert_eq!(sample(&[(90_000, 40_000)]), (90_000, 1));
    }
}
