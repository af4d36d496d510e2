//! The confirm phase: a key's final round, which gives the only times that are saved for its plans.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pretune::measure::race::{self, LaneFailure, RoundSamples};
use pretune::measure::{Reason, Rejection};
use pretune_schema::Text;
use pretune_schema::results::{Build, CHECKS, Entry, Failure, SavedPlan};

use super::enumerate::task::SearchEnd;
use super::executor::{Executor, program};
use super::save::{four_digits, stage_kernels};
use super::spreads::SpreadVerdicts;
use super::verify::{Finalists, check_finalists};
use super::{Run, Task};
use crate::builds::Artifact;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::problem::Program;
use crate::store::{KEPT, Trial};
use crate::worker::FinalRoundReport;

/// Saved plans change only if this many fresh workers agree. Where code and buffers happen to lie in memory
/// can favour one of two equal plans for the whole life of a process.
const AGREEING_WORKERS: usize = 3;

/// A call of a library takes the host about this many microseconds longer than a launch of one kernel.
const LIBRARY_CALL_US: f64 = 3.0;
/// The most time on the GPU that is given up to spare the host that call, as a share of the winner's.
const MAX_SACRIFICE: f64 = 0.1;

/// Returns how much longer than a call of a library one kernel may take on the GPU and still win, under `host_bound`.
pub fn host_cost(call_us: f64) -> f64 {
    LIBRARY_CALL_US.min(MAX_SACRIFICE * call_us)
}

/// Replaces [`race::CLEARLY_FASTER`] in a range. Among its hundreds of sizes, some would else surely lose on other buffers.
pub const CLEARLY_FASTER_IN_A_RANGE: f64 = 0.96;

/// The finalists of a key. A lane is an index in `lanes`, where the saved plans come first and in their
/// order.
struct FinalRound<'a> {
    lanes: Vec<Candidate<'a>>,
    /// The lanes that keep their rank unless they are clearly beaten, such as the saved plans and the
    /// default.
    standing: Vec<usize>,
    default: Option<usize>,
    /// If the default is a library's first pick, the share of its time within which a plan must stay to replace it.
    share_of_pick: Option<f64>,
    /// The lanes that are one kernel, if the op's policy is `host_bound`.
    cheap_to_launch: Vec<usize>,
    /// Each lane's [handicap](race::handicap_us).
    handicaps_us: Vec<f64>,
}

impl FinalRound<'_> {
    /// Returns the lanes to save, best first.
    fn kept(&self, samples: &[RoundSamples]) -> Vec<usize> {
        let samples = &Vec::from_iter(samples.iter().map(|it| it.with_handicaps(&self.handicaps_us)));
        let mut ranking = race::rank(samples, &self.standing, self.default);
        if let Some((pick, share)) = self.default.zip(self.share_of_pick) {
            race::favour(&mut ranking, samples, pick, share, Some(0));
        }
        self.favour_cheap_launch(&mut ranking, samples);
        let is_kept = |&(rank, lane): &(usize, usize)| rank < KEPT || Some(lane) == self.default;
        ranking.into_iter().enumerate().filter(is_kept).map(|(_, lane)| lane).collect()
    }

    /// Puts the best lane that is cheap to launch first, if it is close to the winner and no slower than the default.
    fn favour_cheap_launch(&self, ranking: &mut [usize], samples: &[RoundSamples]) {
        let Some(rank) = ranking.iter().position(|lane| self.cheap_to_launch.contains(lane)) else { return };
        let median = |lane| race::timing(samples, lane).median;
        let (time, best) = (median(ranking[rank]), median(ranking[0]));
        let is_close = time - best <= host_cost(best);
        if is_close && self.default.is_none_or(|default| time <= median(default)) {
            ranking[..=rank].rotate_right(1);
        }
    }
}

impl<'a> Task<'a> {
    /// Whether the kernels are to blame for a key having no plan. A compile error or trouble with the machine
    /// does not count, so that it removes no saved plan.
    pub fn has_only_faulty_plans(&self) -> bool {
        // If a candidate passed on this key, it was excluded for a fault on another.
        self.times().next().is_some()
            || self.rejections().any(|(_, it)| it.reason.is_defect() && it.reason != Reason::Compile)
    }

    /// Returns the record of a key with no plan.
    pub fn failure(&self) -> Failure {
        Failure { key: self.problem.key.clone(), failed_defaults: self.failed_defaults() }
    }

    /// Returns an entry with these plans and the statistics of the key's search.
    fn entry(&self, plans: Vec<SavedPlan>) -> Entry {
        let mut entry = Entry::new(self.problem.key.clone(), plans);
        (entry.data, entry.covers) = (self.data.clone(), self.inputs_digest.clone());
        entry.lens = self.problem.given.only(|name| self.problem.signature.layout.get(name).is_none());
        (entry.tried, entry.shared) = (self.tried.len(), self.shared());
        (entry.failed_defaults, entry.checks) = (self.failed_defaults(), CHECKS);
        for (_, rejection) in self.rejections() {
            *entry.rejected.entry(rejection.reason.name().into()).or_default() += 1;
        }
        if let Some(winner) = entry.plans.first().filter(|_| self.tried.len() > 1) {
            entry.search = self.trace(&winner.source);
        }
        entry
    }

    fn failed_defaults(&self) -> Vec<Text> {
        let has_failed = |default: &&Candidate<'_>| {
            self.rejections().any(|(it, rejection)| it.id == default.id && rejection.reason.is_defect())
        };
        self.defaults.iter().filter(has_failed).map(|default| default.source.recipe().name.clone()).collect()
    }

    /// If the leader is a chain, returns its fastest plan among those with the least workspace. A plan with
    /// more workspace has to be clearly faster.
    fn least_workspace_route<'t>(&self, leaders: &[&'t Candidate<'a>]) -> Option<&'t Candidate<'a>> {
        let leader = leaders.first().filter(|it| it.source.recipe().chain.is_some())?;
        let rivals = leaders.iter().filter(|it| it.source.recipe().name == leader.source.recipe().name);
        rivals.copied().min_by_key(|it| {
            self.problem
                .launch(it.source.recipe(), &it.params, &[])
                .map_or(usize::MAX, |it| it.workspace_bytes())
        })
    }

    /// Chooses the finalists among the candidates that passed on every spread, and that their learned guards admit.
    fn final_round(&self, run: &Run<'_, '_>, spreads: &SpreadVerdicts) -> FinalRound<'a> {
        let passed = |it: &&Candidate<'_>| {
            self.tried.get(&it.id).is_some_and(|(_, trial)| trial.time().is_some())
                && run.learned.admits(it, &self.call)
                && spreads.admits(self, it)
        };
        let leaders = Vec::from_iter(self.leaders().into_iter().map(|(it, _)| it).filter(passed));
        let default = self.defaults.iter().find(passed);
        let mut survivors = Vec::from_iter(self.incumbents.iter().filter(passed));
        survivors.extend(default.filter(|default| survivors.iter().all(|it| it.id != default.id)));
        survivors.extend(
            self.least_workspace_route(&leaders)
                .filter(|it| self.incumbents.is_empty() && survivors.iter().all(|other| other.id != it.id)),
        );
        let standing = Vec::from_iter(0..survivors.len());

        // Only one of the candidates with the same binary and launch needs to race.
        let identity =
            |it: &Candidate<'_>| self.tried[&it.id].1.binary.clone().unwrap_or_else(|| it.id.clone());
        let mut seen = BTreeSet::from_iter(survivors.iter().map(|it| identity(it)));
        let is_host_bound = self.problem.signature.library.as_ref().is_some_and(|it| it.host_bound);
        let is_cheap_to_launch = |it: &Candidate<'_>| is_host_bound && it.source.recipe().is_one_kernel();
        // The best such plan races even if many algorithms of the library are ahead of it.
        survivors
            .extend(leaders.iter().find(|it| is_cheap_to_launch(it)).filter(|it| seen.insert(identity(it))));
        let entered = Vec::from_iter(0..survivors.len());
        survivors.extend(leaders.into_iter().filter(|it| seen.insert(identity(it))));
        let time = |it: &Candidate<'_>| Some(self.tried[&it.id].1.time()? + self.handicap_us(it, default));
        let times = Vec::from_iter(survivors.iter().filter_map(|it| time(it)));
        let lanes = Vec::from_iter(
            race::finalists(&times, &entered).into_iter().map(|index| survivors[index].clone()),
        );
        let is_in_a_range = run.workload.spec.is_in_a_range(&self.problem.key);
        let share = if is_in_a_range { CLEARLY_FASTER_IN_A_RANGE } else { race::CLEARLY_FASTER };
        FinalRound {
            share_of_pick: default.filter(|it| it.source.recipe().names_kernels()).map(|_| share),
            default: lanes.iter().position(|it| Some(&it.id) == default.map(|it| &it.id)),
            cheap_to_launch: (0..lanes.len()).filter(|&lane| is_cheap_to_launch(&lanes[lane])).collect(),
            handicaps_us: lanes.iter().map(|it| self.handicap_us(it, default)).collect(),
            lanes,
            standing,
        }
    }
}

/// Races the leaders, the default and the saved plans, and runs the hard checks on those that it keeps.
/// Returns `None` if no candidate survives.
///
/// `allowed` is the time that the search had.
pub fn confirm_key<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &mut Task<'a>,
    ending: SearchEnd,
    allowed: Option<Duration>,
) -> Result<Option<Entry>> {
    let (mut verified, mut has_seen_a_fault) = (BTreeSet::new(), false);
    let mut spreads = SpreadVerdicts::default();
    loop {
        spreads.extend(executor, task)?;
        let round = task.final_round(executor.run, &spreads);
        if round.lanes.is_empty() {
            return Ok(None);
        }
        match decide(executor, task, &round, &mut verified, has_seen_a_fault)? {
            Ok(mut entry) => {
                entry.exhausted = ending == SearchEnd::Exhausted;
                entry.seconds = allowed
                    .filter(|_| ending == SearchEnd::OutOfTime)
                    .map(|it| (it.as_secs_f64() * 100.0).ceil() / 100.0);
                return Ok(Some(entry));
            }
            Err(failures) => {
                has_seen_a_fault |= failures.iter().any(|it| it.rejection.is_fault());
                for LaneFailure { lane, rejection } in failures {
                    disqualify(executor, task, &round.lanes[lane], rejection)?;
                }
            }
        }
    }
}

/// Rejects a finalist, and every candidate with the same binary and launch.
fn disqualify<'a>(
    executor: &Executor<'_, 'a>,
    task: &mut Task<'a>,
    finalist: &Candidate<'a>,
    rejection: Rejection,
) -> Result {
    let binary = task.tried[&finalist.id].1.binary.clone();
    let is_identical =
        |id: &str, trial: &Trial| id == finalist.id || (binary.is_some() && trial.binary == binary);
    let identical = task.tried.values().filter(|(it, trial)| is_identical(&it.id, trial));
    let identical = Vec::from_iter(identical.map(|(it, _)| it.clone()));
    identical.iter().try_for_each(|it| executor.record_fault(task, it, binary.clone(), rejection.clone()))
}

/// Races and checks the finalists once, and returns an entry or the lanes that failed. `verified` has the ids
/// of the candidates that passed the hard checks.
///
/// Similar candidates tend to share a fault. So once one is seen, all finalists are checked before they race,
/// and not only the best of them afterwards.
fn decide<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &Task<'a>,
    round: &FinalRound<'a>,
    verified: &mut BTreeSet<String>,
    has_seen_a_fault: bool,
) -> Result<Result<Entry, Vec<LaneFailure>>> {
    let builds =
        Vec::from_iter(round.lanes.iter().map(|candidate| executor.start_build(&task.problem, candidate)));
    let (mut artifacts, mut programs) = (Vec::new(), Vec::new());
    for (lane, build) in builds.iter().enumerate() {
        match executor.wait_for_build(build)? {
            Ok(artifact) => {
                programs.push(program(&round.lanes[lane], &artifact));
                artifacts.push(artifact);
            }
            Err(rejection) => return Ok(Err(vec![LaneFailure { lane, rejection }])),
        }
    }
    let finalists = Finalists { candidates: &round.lanes, programs: &programs, default: round.default };
    if has_seen_a_fault {
        let all = Vec::from_iter(0..programs.len());
        let failures = check_finalists(executor, task, &finalists, (&all, &[]), verified)?;
        if !failures.is_empty() {
            return Ok(Err(failures));
        }
    }
    let races = match run_races(executor, task, round, &programs)? {
        Ok(races) => races,
        Err(failure) => return Ok(Err(vec![failure])),
    };
    let kept = round.kept(&samples(&races));
    let failures = check_finalists(executor, task, &finalists, kept.split_at(1), verified)?;
    if failures.is_empty() {
        make_entry(executor.run, task, round, &races, &artifacts).map(Ok)
    } else {
        Ok(Err(failures))
    }
}

/// Races the finalists. If that would change the saved plans, races them again in fresh workers.
fn run_races<'a>(
    executor: &mut Executor<'_, 'a>,
    task: &Task<'_>,
    round: &FinalRound<'a>,
    programs: &[Program],
) -> Result<Result<Vec<FinalRoundReport>, LaneFailure>> {
    executor.set_up(&task.problem)?;
    let mut races = Vec::new();
    loop {
        match executor.runner.race(programs)?.and_then(|raced| require_repeatable(task, raced)) {
            Ok(raced) => races.push(raced),
            Err(failure) => return Ok(Err(failure)),
        }
        let unchanged = round.kept(&samples(&races)).starts_with(&round.standing);
        if task.incumbents.is_empty() || unchanged || races.len() == AGREEING_WORKERS {
            return Ok(Ok(races));
        }
        executor.runner.restart();
    }
}

fn make_entry(
    run: &Run<'_, '_>,
    task: &Task<'_>,
    round: &FinalRound<'_>,
    races: &[FinalRoundReport],
    artifacts: &[Arc<Artifact>],
) -> Result<Entry> {
    let samples = samples(races);
    let mut plans = Vec::new();
    for lane in round.kept(&samples) {
        let (candidate, time) = (&round.lanes[lane], race::timing(&samples, lane));
        let (source, params) = (candidate.source.recipe().name.clone(), candidate.params.clone());
        let kernel = stage_kernels(run.store, &artifacts[lane], candidate.source)?;
        plans.push(SavedPlan {
            build: Arc::new(Build { source, params, kernel }),
            time_us: four_digits(time.median),
            interval_us: (four_digits(time.low), four_digits(time.high)),
            repeatable: races.iter().all(|it| it.repeatable[lane]),
        });
    }

    let mut entry = task.entry(plans);
    entry.default_us = round.default.map(|lane| four_digits(race::timing(&samples, lane).median));
    entry.budget = run.workload.options.budget.map(usize::from);

    let measured = &mut entry.measured;
    (measured.method, measured.cold) = (task.problem.method, task.problem.cold.clone());
    measured.samples = samples.iter().map(|it| it.samples[0].len()).sum();
    measured.flags.extend(BTreeSet::from_iter(samples.iter().flat_map(|it| &it.flags)));
    let FinalRoundReport { core_mhz, memory_mhz, power_limit_watts, .. } = races[0];
    (measured.core_mhz, measured.memory_mhz) = (core_mhz, memory_mhz);
    measured.power_limit_watts = power_limit_watts;
    Ok(entry)
}

/// Under a deterministic policy, rejects a lane whose output differed between runs, whatever its library
/// claims.
fn require_repeatable(task: &Task<'_>, raced: FinalRoundReport) -> Result<FinalRoundReport, LaneFailure> {
    let is_asked = task.problem.signature.library.as_ref().is_some_and(|it| it.is_deterministic());
    let rejection =
        Rejection::new(Reason::Policy, "its bits differ from run to run, and the policy is deterministic");
    let unrepeatable = raced.repeatable.iter().position(|&same| is_asked && !same);
    unrepeatable.map_or(Ok(raced), |lane| Err(LaneFailure { lane, rejection }))
}

fn samples(races: &[FinalRoundReport]) -> Vec<RoundSamples> {
    races.iter().map(FinalRoundReport::round_samples).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a round whose default is the last of the `standing` lanes.
    fn round(standing: &[usize], share_of_pick: Option<f64>) -> FinalRound<'static> {
        FinalRound {
            lanes: Vec::new(),
            standing: standing.into(),
            default: standing.last().copied(),
            share_of_pick,
            cheap_to_launch: Vec::new(),
            handicaps_us: Vec::new(),
        }
    }

    /// Returns the samples of a race in which each lane always takes the same time.
    fn steady<const LANES: usize>(times: [f64; LANES]) -> [RoundSamples; 1] {
        [RoundSamples { samples: times.map(|time| vec![time; 30]).into(), flags: BTreeSet::new() }]
    }

    #[test]
    fn a_librarys_pick_yields_only_to_a_clear_gain_or_a_saved_winner() {
        let kept = |times: [f64; 3], standing: &[usize], share| round(standing, share).kept(&steady(times));
        assert_eq!(kept([100.0, 98.0, 90.0], &[0], None), [2, 1, 0]);
        assert_eq!(kept([100.0, 98.0, 90.0], &[0], Some(0.97)), [2, 0, 1]);
        assert_eq!(kept([100.0, 96.0, 90.0], &[0], Some(0.95)), [2, 0, 1]);
        assert_eq!(kept([98.0, 100.0, 110.0], &[0, 1], Some(0.97)), [0, 1, 2]);
        assert_eq!(kept([105.0, 100.0, 110.0], &[0, 1], Some(0.97)), [1, 0, 2]);
    }

    #[test]
    fn a_plan_with_more_kernels_than_the_default_must_also_win_when_launches_are_delayed() {
        let winner = |times: [f64; 2], kernels: [usize; 2]| {
            let handicaps_us = kernels.map(|it| race::handicap_us(it, kernels[0])).into();
            FinalRound { handicaps_us, ..round(&[0], Some(CLEARLY_FASTER_IN_A_RANGE)) }.kept(&steady(times))
                [0]
        };
        assert_eq!([[1, 1], [1, 2], [2, 2]].map(|kernels| winner([7.35, 6.85], kernels)), [1, 0, 1]);
        assert_eq!([winner([7.35, 6.3], [1, 2]), winner([73.5, 68.5], [1, 2])], [1, 1]);
        // Having fewer kernels never makes up for being slower.
        assert_eq!(winner([7.35, 7.3], [3, 1]), 0);
    }

    #[test]
    fn for_a_host_bound_program_one_kernel_wins_a_close_race_unless_the_default_is_faster() {
        let round = FinalRound { cheap_to_launch: vec![2], ..round(&[0], Some(0.97)) };
        let winner = |times: [f64; 3]| round.kept(&steady(times))[0];
        assert_eq!([winner([13.0, 11.0, 12.0]), winner([13.0, 14.0, 12.9])], [2, 2]);
        assert_eq!(
            [winner([13.0, 11.0, 12.5]), winner([300.0, 280.0, 284.0]), winner([11.5, 11.0, 11.6])],
            [1, 1, 1]
        );
    }
}
