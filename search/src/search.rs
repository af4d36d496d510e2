//! Proposes candidates from one or more spaces, within a budget.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use pretune_schema::Params;

use crate::model::Forecast;
use crate::one_space::SpaceSearch;
use crate::space::{Point, Space};

/// A space of up to this many points is listed in full, and a larger one is sampled.
const MAX_LISTED: usize = 100_000;
/// The number of points in the first sample of a large space.
const SAMPLED: usize = 16_384;
/// A search cannot stall before it has this many outcomes.
const MIN_OUTCOMES_TO_STALL: usize = 200;
/// A time counts as progress if it is under this fraction of the last one that did.
const PROGRESS: f64 = 0.99;

/// How candidates are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// A model of the outcomes so far chooses the candidates that are likeliest to be faster.
    #[default]
    Guided,
    /// The candidates are tried in order.
    Exhaustive,
    /// The candidates are tried in a random order.
    Random,
}

/// A candidate to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    /// The index of the candidate's space.
    pub space: usize,
    /// The candidate's parameters.
    pub params: Params,
}

/// The error that the space at this index is too large to list, which an exhaustive search must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge(pub usize);

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there are over {} candidates, or they are too hard to find", Search::MAX_EXHAUSTIVE)
    }
}

impl std::error::Error for TooLarge {}

/// A search in progress. Its proposals depend only on its seed, and on what it was told and in which order.
pub struct Search {
    searches: Vec<SpaceSearch>,
    strategy: Strategy,
    budget: usize,
    is_timed: bool,
    random: Rng,
    suggested: VecDeque<(usize, Point)>,
    /// The number of new candidates that may still be compiled while untried compiled ones remain.
    allowance: usize,
    /// The least time so far.
    best: Option<f64>,
    /// The last time that counted as progress, and the number of outcomes up to it.
    progress: Option<(f64, usize)>,
}

impl Search {
    /// The number of candidates that [`Search::propose`] returns at a time.
    pub const BATCH: usize = 4;
    /// The maximum number of candidates in a space for [`Strategy::Exhaustive`].
    pub const MAX_EXHAUSTIVE: usize = 2_000_000;
    /// If a newly compiled candidate takes less than this fraction of the best time, the search may compile
    /// more.
    pub const WORTH_COMPILING: f64 = 0.97;

    /// Creates a search that ends after `budget` candidates, or when there are no more.
    ///
    /// # Errors
    /// If the search is exhaustive, and a space is too large to list.
    pub fn new(spaces: Vec<Space>, strategy: Strategy, seed: u64, budget: usize) -> Result<Self, TooLarge> {
        let mut random = Rng::with_seed(seed);
        let (is_exhaustive, mut searches) = (strategy == Strategy::Exhaustive, Vec::new());
        for (index, space) in spaces.into_iter().enumerate() {
            let listed = space.list(if is_exhaustive { Self::MAX_EXHAUSTIVE } else { MAX_LISTED });
            let is_whole = listed.is_some();
            let points = match listed {
                Some(all) if is_exhaustive => all,
                None if is_exhaustive => return Err(TooLarge(index)),
                Some(mut all) => {
                    random.shuffle(&mut all);
                    all
                }
                None => space.sample(SAMPLED, &mut random),
            };
            searches.push(SpaceSearch::new(space, points, is_whole));
        }
        let (is_timed, suggested, best, progress) = Default::default();
        Ok(Self {
            searches,
            strategy,
            budget,
            is_timed,
            random,
            suggested,
            allowance: usize::MAX,
            best,
            progress,
        })
    }

    /// Tells the search that a time limit may end it early. It then tries the promising candidates first,
    /// even if its budget covers them all.
    pub fn note_time_limit(&mut self) {
        self.is_timed = true;
    }

    fn locate(&self, pick: &Pick) -> Option<(usize, Point)> {
        Some((pick.space, self.searches.get(pick.space)?.space.point(&pick.params)?))
    }

    /// Queues a candidate to be proposed before any that the search chooses. It is ignored if it is not in
    /// its space.
    pub fn suggest(&mut self, pick: &Pick) {
        self.suggested.extend(self.locate(pick));
    }

    /// Notes that a candidate is already compiled, which makes it much cheaper to try than others.
    ///
    /// A guided search then compiles only about an eighth of its budget, and more only while the new
    /// candidates are faster.
    pub fn note_compiled(&mut self, pick: &Pick) {
        if let Some((index, point)) = self.locate(pick) {
            self.searches[index].compiled.insert(point);
            self.allowance = self.compile_quota();
        }
    }

    /// Notes how long a candidate took to compile. Under a time limit, a guided search then prefers the candidates that promise
    /// the most for their time.
    pub fn note_compile_time(&mut self, pick: &Pick, time: Duration) {
        if let Some((index, point)) = self.locate(pick).filter(|_| self.is_timed) {
            self.searches[index].model.compile_times.push((point, time));
        }
    }

    /// Notes that a space's candidates need no compiling, as with a library's. The limit on compiling does
    /// not apply to them.
    pub fn note_free(&mut self, space: usize) {
        self.searches.get_mut(space).into_iter().for_each(|search| search.is_free = true);
    }

    /// Makes a guided search try all the candidates that were noted as compiled before any other.
    pub fn try_compiled_first(&mut self) {
        self.allowance = 0;
    }

    /// Returns the number of new candidates that the search may compile before they must prove faster.
    fn compile_quota(&self) -> usize {
        (self.budget.min(self.searches.iter().map(|search| search.compiled.len()).sum()) / 8).max(2)
    }

    /// Counts a candidate as proposed, even if the budget is spent. Returns whether it is in its space and
    /// was not proposed before.
    pub fn mark_proposed(&mut self, pick: &Pick) -> bool {
        self.locate(pick).is_some_and(|(index, point)| self.take(index, point))
    }

    /// Marks a point as proposed and pending. Returns whether it was not proposed before.
    fn take(&mut self, index: usize, point: Point) -> bool {
        let is_new = self.searches[index].proposed.insert(point.clone());
        self.searches[index].pending.extend(is_new.then_some(point));
        is_new
    }

    /// Reports a candidate's time, or `None` if it failed. The candidate need not have been proposed.
    pub fn tell(&mut self, pick: &Pick, time: Option<f64>) {
        let Some((index, point)) = self.locate(pick) else { return };
        let time = time.filter(|time| time.is_normal() && *time > 0.0);
        let compile_quota = self.compile_quota();
        let search = &mut self.searches[index];
        if time.zip(self.best).is_some_and(|(time, best)| time < Self::WORTH_COMPILING * best)
            && search.needs_compiling(&point)
        {
            self.allowance = self.allowance.max(compile_quota);
        }
        self.best = self.best.into_iter().chain(time).reduce(f64::min);
        search.pending.retain(|pending| *pending != point);
        search.proposed.insert(point.clone());
        search.outcomes.push((point, time));
        if let Some(time) = time.filter(|&time| self.progress.is_none_or(|(last, _)| time < PROGRESS * last))
        {
            self.progress = Some((time, self.outcomes()));
        }
    }

    fn outcomes(&self) -> usize {
        self.searches.iter().map(|search| search.outcomes.len()).sum()
    }

    /// Returns whether a guided search is unlikely to gain more, since the last two thirds of its many outcomes gained under 1%.
    pub fn has_stalled(&self) -> bool {
        let needed = |(_, outcomes): (f64, usize)| MIN_OUTCOMES_TO_STALL.max(3 * outcomes);
        self.learns() && self.progress.is_some_and(|progress| self.outcomes() >= needed(progress))
    }

    /// Returns the total number of candidates, if all the spaces could be listed.
    pub fn size(&self) -> Option<usize> {
        self.searches.iter().map(|search| search.is_whole.then_some(search.points.len())).sum()
    }

    /// Returns the number of candidates that the search has yet to propose.
    pub fn left(&self) -> usize {
        let spent = self.searches.iter().map(|search| search.proposed.len()).sum();
        self.budget.min(self.size().unwrap_or(usize::MAX)).saturating_sub(spent)
    }

    /// Returns whether outcomes affect the proposals. They do not if the search will try everything anyway.
    pub fn learns(&self) -> bool {
        self.strategy == Strategy::Guided
            && (self.is_timed || self.size().is_none_or(|size| size > self.budget))
    }

    /// Returns whether to propose another batch, when `waiting` candidates have no outcome yet and the caller
    /// allows `ahead` of them.
    pub fn has_room(&self, waiting: usize, ahead: usize) -> bool {
        waiting == 0 || waiting + Self::BATCH <= ahead
    }

    /// Returns the next batch, which is empty when the search is over. The outcomes of earlier batches may
    /// still be pending.
    pub fn propose(&mut self) -> Vec<Pick> {
        let (mut batch, mut forecasts) = (Vec::new(), Vec::new());
        while batch.len() < Self::BATCH && self.left() > 0 {
            let Some((index, point)) = self.suggested.pop_front().or_else(|| self.choose(&mut forecasts))
            else {
                break;
            };
            if self.take(index, point.clone()) {
                self.allowance =
                    self.allowance.saturating_sub(self.searches[index].needs_compiling(&point).into());
                batch.push(Pick { space: index, params: self.searches[index].space.params(&point) });
            }
        }
        batch
    }

    /// Chooses the next point, and returns it with the index of its space. `forecasts` is computed when it is
    /// first needed, and reused for the rest of the batch.
    fn choose(&mut self, forecasts: &mut Vec<Option<Forecast>>) -> Option<(usize, Point)> {
        let Some(best) = self.best.filter(|_| self.learns()) else { return self.draw(|_| true) };
        if let Some(start) = self.draw(SpaceSearch::is_starting) {
            return Some(start);
        }
        let compiled_only = self.allowance == 0
            && self.searches.iter().any(|search| search.untried_compiled().next().is_some());
        if forecasts.is_empty() {
            for search in &mut self.searches {
                forecasts.push(search.forecast(best, compiled_only && !search.is_free, &mut self.random));
            }
        }
        let proposals = forecasts.iter_mut().enumerate().filter_map(|(index, forecast)| {
            let forecast = forecast.as_mut()?;
            let proposal =
                forecast.propose(|point| !compiled_only || !self.searches[index].needs_compiling(point))?;
            Some((proposal, index, forecast))
        });
        match proposals.max_by(|(a, ..), (b, ..)| a.acquisition.total_cmp(&b.acquisition)) {
            Some((proposal, index, forecast)) => Some((index, forecast.accept(&proposal))),
            None => self.draw(|_| true),
        }
    }

    /// Draws a point without the model, from the least tried of the spaces that pass `test`.
    fn draw(&mut self, test: impl Fn(&SpaceSearch) -> bool) -> Option<(usize, Point)> {
        let mut indices =
            Vec::from_iter((0..self.searches.len()).filter(|&index| test(&self.searches[index])));
        indices.sort_by_key(|&index| self.searches[index].proposed.len());
        let learns = self.learns();
        indices.into_iter().find_map(|index| {
            let search = &mut self.searches[index];
            let compiled = Vec::from_iter(search.untried_compiled().take_while(|_| learns));
            let point =
                self.random.choice(compiled).cloned().or_else(|| match learns && search.is_starting() {
                    true => search.next_start(),
                    false => search.next_untried(),
                });
            point.or_else(|| search.resample(&mut self.random)).map(|point| (index, point))
        })
    }
}
