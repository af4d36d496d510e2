//! The search on one key. It keeps the compilers working ahead of the device, and tells the model each
//! outcome.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pretune::Device;
use pretune_search::{Pick, Search};

use crate::builds::Builds;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::pipeline::enumerate::listing::list_library_kernels;
use crate::pipeline::enumerate::resume::required_candidates;
use crate::pipeline::enumerate::task::SearchEnd;
use crate::pipeline::executor::{Executor, StartedBuild};
use crate::pipeline::{Event, Run, Task};

/// A proposed candidate whose outcome the search has not been told yet.
struct QueuedCandidate<'a> {
    pick: Pick,
    candidate: Candidate<'a>,
    build: StartedBuild,
    /// Set once the candidate was tried, to its time or to `None` for a failure.
    outcome: Option<Option<f64>>,
}

impl<'a> QueuedCandidate<'a> {
    fn start(executor: &Executor<'_, 'a>, task: &Task<'a>, pick: Pick, candidate: Candidate<'a>) -> Self {
        Self { build: executor.start_build(&task.problem, &candidate), pick, candidate, outcome: None }
    }

    fn is_compiled(&self) -> bool {
        self.build.as_ref().map_or(true, |pending| pending.is_done())
    }

    fn compile_time(&self) -> Option<Duration> {
        self.build.as_ref().ok()?.outcome()?.ok()?.compile_time
    }
}

/// Tries candidates until the budget or the time is spent. Defaults and saved plans are tried in any case.
///
/// A search with a time limit and no budget gives up the second half of its time once it has stalled.
pub fn search_key<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    deadline: Option<Instant>,
) -> Result<SearchEnd> {
    let _reference_builds = executor.start_reference_builds(&task.problem);
    let started = Instant::now();
    list_library_kernels(executor, task)?;
    // Listing can take seconds, as for `f32` products, and must not leave the search with no time.
    let mut deadline = deadline.map(|it| it.max(Instant::now() + it.saturating_duration_since(started) / 2));
    let mut search = start_search(executor.run, task)?;
    let options = executor.run.workload.options;
    let halfway = deadline.filter(|_| options.budget.is_none()).map(|it| started + (it - started) / 2);
    let mut queue = VecDeque::new();
    for candidate in required_candidates(options, task) {
        let pick = task.pick(&candidate);
        search.mark_proposed(&pick);
        queue.push_back(QueuedCandidate::start(executor, task, pick, candidate));
    }
    let mut required = Vec::from_iter(queue.iter().map(|it| it.candidate.id.clone()));
    let on_cpu = matches!(task.problem.device, Device::Cpu(_));
    let (lookahead, in_order) = (options.lookahead(search.learns(), on_cpu), on_cpu || options.in_order);
    let (mut best_us, mut is_cut_short) = (task.times().map(|(_, time)| time).reduce(f64::min), false);

    loop {
        if halfway.is_some_and(|it| Instant::now() >= it) && search.has_stalled() {
            deadline = halfway;
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            is_cut_short |= search.left() > 0
                || queue.iter().any(|it| it.outcome.is_none() && !required.contains(&it.candidate.id));
            queue.retain(|it| it.outcome.is_none() && required.contains(&it.candidate.id));
        } else if !on_cpu || queue.iter().all(|it| it.outcome.is_none()) && (queue.len() == required.len()) {
            fill_queue(executor, task, &mut search, &mut queue, lookahead);
        }
        if queue.is_empty() {
            break;
        }
        let Some(index) = next_compiled(executor.run.builds, &queue, on_cpu, deadline)? else { continue };

        let QueuedCandidate { candidate, build, .. } = &queue[index];
        let outcome = executor.screen(task, candidate, build, best_us)?;
        let (key, plan) = (&task.problem.key, &candidate.name());
        (executor.run.observer)(Event::Screened { key, plan, outcome: &outcome });
        required.retain(|id| *id != candidate.id);
        best_us = best_us.into_iter().chain(outcome.as_ref().ok().copied()).reduce(f64::min);
        queue[index].outcome = Some(outcome.ok());

        while let Some(index) =
            queue.iter().take(if in_order { 1 } else { usize::MAX }).position(|it| it.outcome.is_some())
        {
            if let Some(tried) = queue.remove(index) {
                search.tell(&tried.pick, tried.outcome.flatten());
                tried.compile_time().inspect(|&time| search.note_compile_time(&tried.pick, time));
            }
            // The queue is refilled after each outcome, so that proposals do not depend on when builds
            // finish.
            if !on_cpu && deadline.is_none_or(|deadline| Instant::now() < deadline) {
                fill_queue(executor, task, &mut search, &mut queue, lookahead);
            }
        }
    }
    executor.run.hints().learn(task);
    Ok(match search.size() {
        _ if is_cut_short => SearchEnd::OutOfTime,
        Some(size) if task.tried.len() - task.outside_this_part() >= size => SearchEnd::Exhausted,
        _ => SearchEnd::BudgetSpent,
    })
}

/// Waits until a queued candidate can be tried, and returns its index, or `None` at the deadline.
fn next_compiled(
    builds: &Builds<'_>,
    queue: &VecDeque<QueuedCandidate<'_>>,
    on_cpu: bool,
    deadline: Option<Instant>,
) -> Result<Option<usize>> {
    // Running compilers would disturb a CPU's times, so there the whole queue is compiled first.
    let is_quiet = || !on_cpu || queue.iter().all(QueuedCandidate::is_compiled);
    let ready =
        || queue.iter().position(|it| it.outcome.is_none() && it.is_compiled()).filter(|_| is_quiet());
    builds.wait_for(deadline.filter(|&it| it > Instant::now()), ready)
}

/// Creates a key's search, and tells it the known outcomes, the library's ranking and the hints.
fn start_search(run: &Run<'_, '_>, task: &Task<'_>) -> Result<Search> {
    let (spec, options) = (run.workload.spec, run.workload.options);
    let spaces = task.sources.iter().map(|&source| task.space(source)).collect();
    let mut search =
        Search::new(spaces, options.strategy, options.seed, options.candidates()).map_err(|error| {
            let name = &task.sources[error.0].recipe().name;
            let message = format!("`{name}` cannot be searched in full: {error}");
            spec.error(name, message, "use another search, or list fewer values")
        })?;
    if options.is_timed() {
        search.note_time_limit();
    }
    for (candidate, trial) in
        task.tried.values().filter(|(_, trial)| !trial.needs_longer_timeout(options.timeout))
    {
        search.tell(&task.pick(candidate), trial.time());
    }
    for (space, source) in task.sources.iter().enumerate().filter(|(_, it)| !it.needs_compiler()) {
        search.note_free(space);
        if let Some(listing) = task.listings.get(&source.recipe().name) {
            for params in &listing.ranked {
                search.suggest(&Pick { space, params: listing.point(params) });
            }
        }
    }
    if search.learns() {
        run.hints().advise(task, &mut search);
    }
    Ok(search)
}

/// Starts building further batches of proposals for as long as the queue has room for one.
fn fill_queue<'a>(
    executor: &Executor<'_, 'a>,
    task: &Task<'a>,
    search: &mut Search,
    queue: &mut VecDeque<QueuedCandidate<'a>>,
    lookahead: usize,
) {
    while search.has_room(queue.len(), lookahead) {
        let batch = search.propose();
        if batch.is_empty() {
            return;
        }
        for pick in batch {
            match task.candidate(&pick) {
                Some(candidate) => queue.push_back(QueuedCandidate::start(executor, task, pick, candidate)),
                None => search.tell(&pick, None),
            }
        }
    }
}
