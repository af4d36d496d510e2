//! Distributes keys and time among the workers of one kind of device.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use super::Run;
use super::executor::Executor;
use crate::Error;
use crate::error::Result;
use crate::runner::Runner;

/// Collects outcomes, or returns the first error. An interruption comes last, since another error may have
/// caused it.
pub fn first_cause<T>(outcomes: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut outcomes = Vec::from_iter(outcomes);
    outcomes.sort_by_key(|outcome| matches!(outcome, Ok(_) | Err(Error::Interrupted)));
    outcomes.into_iter().collect()
}

/// Returns a thread's result, or resumes its panic on this thread.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `work` on every item across the workers, with no time limit. The results are in the items' order.
pub fn on_each<'a, I: Sync, T: Send>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    items: &[I],
    work: impl Fn(&mut Executor<'_, 'a>, &I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let indices = Vec::from_iter(0..items.len());
    let numbered =
        |executor: &mut Executor<'_, 'a>, &index: &usize, _| Ok((index, work(executor, &items[index])?));
    let results = distribute(run, runners, (&indices, 0, None), numbered, |it| Ok(BTreeMap::from_iter(it)))?;
    Ok(results.into_values().collect())
}

/// Has each worker take the next item whenever it is free, while `gather` receives the results on this
/// thread.
///
/// `work` gets the item's deadline, which is an even share of the time until `end`. `later` is the number of
/// further items that the caller needs time for. No item is begun after `end`.
pub fn distribute<'a, I: Sync, T: Send, R>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    (items, later, end): (&[I], usize, Option<Instant>),
    work: impl Fn(&mut Executor<'_, 'a>, &I, Option<Instant>) -> Result<T> + Sync,
    gather: impl FnOnce(Receiver<T>) -> Result<R>,
) -> Result<R> {
    let (options, workers, next) = (run.workload.options, runners.len(), AtomicUsize::new(0));
    let deadline = |turn: usize| {
        let (now, rounds) = (Instant::now(), (items.len() - turn + later).div_ceil(workers));
        let share = end.map(|end| end.saturating_duration_since(now).div_f64(rounds as f64));
        share.into_iter().chain(options.time_per_key).min().and_then(|time| now.checked_add(time))
    };
    let halt_on_error = |_: &Error| options.stop.store(true, Ordering::Relaxed);
    let (sender, receiver) = mpsc::channel();
    let serve = |runner: &mut Runner<'a>, sender: mpsc::Sender<T>| {
        let mut executor = Executor::new(run, runner);
        loop {
            let turn = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(turn).filter(|_| end.is_none_or(|end| Instant::now() < end)) else {
                return Ok(());
            };
            _ = sender.send(work(&mut executor, item, deadline(turn)).inspect_err(halt_on_error)?);
        }
    };
    std::thread::scope(|scope| {
        let start = |(runner, sender)| scope.spawn(|| serve(runner, sender));
        let threads = Vec::from_iter(runners.iter_mut().zip(std::iter::repeat_n(sender, workers)).map(start));
        let gathered = gather(receiver).inspect_err(halt_on_error).map(Some);
        let worked = threads.into_iter().map(|thread| join(thread).map(|()| None));
        first_cause(worked.chain([gathered]))?.into_iter().flatten().next().ok_or(Error::Interrupted)
    })
}
