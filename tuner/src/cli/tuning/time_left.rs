//! Estimates the time that a run has left, from its pace so far. All times count from the start of the first search.

use std::time::Duration;

/// How much of the work is done, on all devices together.
#[derive(Default)]
pub struct Work {
    pub keys_done: usize,
    pub keys_planned: usize,
    /// How many keys' worth of work the ranges have besides the planned keys.
    pub keys_expected: usize,
    pub trials_done: usize,
    pub trials_planned: usize,
    /// When the first key was finished, and the number of trials done by then.
    first_key: Option<(Duration, usize)>,
    /// When the latest key was finished.
    latest_key: Duration,
}

impl Work {
    pub fn finish_a_key(&mut self, now: Duration) {
        self.keys_done += 1;
        self.first_key.get_or_insert((now, self.trials_done));
        self.latest_key = now;
    }

    /// Returns the time for the planned trials. The first key pays for most of the compiling, so its pace is ignored
    /// once later trials have run.
    fn time_for_trials(&self, now: Duration) -> Option<Duration> {
        let (since, before) = self.first_key.filter(|&(_, it)| self.trials_done > it).unwrap_or_default();
        let left = self.trials_planned.saturating_sub(self.trials_done) as f64;
        let each = now.saturating_sub(since).as_secs_f64() / (self.trials_done - before) as f64;
        Duration::try_from_secs_f64(each * left).ok()
    }

    /// Returns the mean time of the keys after the first, with their checks.
    fn time_per_key(&self) -> Option<Duration> {
        let (first, _) = self.first_key?;
        (self.latest_key - first).checked_div(self.keys_done as u32 - 1)
    }

    /// Returns the time left, if there is anything to go by. `limit` is that on the search of one key.
    pub fn time_left(&self, now: Duration, limit: Option<Duration>) -> Option<Duration> {
        let each = self.time_per_key().or(limit).or(self.first_key.map(|(first, _)| first));
        let time_for = |keys: usize| each.map(|each| each.saturating_mul(keys as u32));
        // Under a limit, most of the planned trials may never run.
        let by_keys = limit.and(time_for(self.keys_planned - self.keys_done));
        let planned = self.time_for_trials(now).into_iter().chain(by_keys).min()?;
        match self.keys_expected {
            0 => Some(planned),
            keys => Some(planned.saturating_add(time_for(keys)?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds left after some of ten keys, of which the first takes 30 s and each other 2 s.
    fn seconds_left(mut work: Work, keys_done: u64, limit: Option<u64>) -> Option<u64> {
        let mut now = Duration::ZERO;
        work.keys_planned = 10;
        for key in 0..keys_done {
            (now, work.trials_done) = (Duration::from_secs(30 + 2 * key), work.trials_done + 4);
            work.finish_a_key(now);
        }
        work.time_left(now, limit.map(Duration::from_secs)).map(|left| left.as_secs())
    }

    #[test]
    fn the_first_key_does_not_set_the_pace() {
        let work = || Work { trials_planned: 40, ..Work::default() };
        assert_eq!(
            [0, 1, 3, 10].map(|done| seconds_left(work(), done, None)),
            [None, Some(270), Some(14), Some(0)]
        );
    }

    #[test]
    fn a_limit_on_each_search_gives_way_to_the_time_that_keys_really_take() {
        let work = || Work { trials_planned: usize::MAX, ..Work::default() };
        assert_eq!([0, 3].map(|done| seconds_left(work(), done, Some(1))), [Some(10), Some(14)]);
    }

    #[test]
    fn the_sizes_that_ranges_will_add_are_counted() {
        let work = || Work { trials_planned: 40, keys_expected: 100, ..Work::default() };
        assert_eq!([3, 10].map(|done| seconds_left(work(), done, None)), [Some(214), Some(200)]);
    }
}
