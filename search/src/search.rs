//! Proposes candidates from one or more spaces, within a budget.

use std::collections::VecDeque;
use std::fmt;

use fastrand::Rng;
use pretune_schema::Params;

use crate::arm::Arm;
use crate::model::Forecast;
use crate::space::{Point, Space};

/// A space of up to this many points is listed, and a larger one sampled.
const MAX_LISTED: usize = 100_000;
const SAMPLED: usize = 16_384;

/// How candidates are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// By a model of the outcomes so far.
    #[default]
    Guided,
    /// In order.
    Exhaustive,
    /// At random.
    Random,
}

/// A candidate to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    /// The index of its space.
    pub space: usize,
    /// Its parameters.
    pub params: Params,
}

/// The space at this index cannot be listed, as an exhaustive search must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge(pub usize);

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there are over {} candidates, or they are too hard to find", Search::MAX_EXHAUSTIVE)
    }
}

impl std::error::Error for TooLarge {}

/// A search under way. What it proposes follows from its seed and from what it was told, in that order.
pub struct Search {
    arms: Vec<Arm>,
    strategy: Strategy,
    budget: usize,
    is_timed: bool,
    random: Rng,
    suggested: VecDeque<(usize, Point)>,
    /// How many more candidates may be compiled while compiled ones are left to try.
    allowance: usize,
    /// The least time so far.
    best: Option<f64>,
}

impl Search {
    /// How many candidates [`Search::propose`] gives at a time.
    pub const BATCH: usize = 4;
    /// The most candidates of a space that [`Strategy::Exhaustive`] takes.
    pub const MAX_EXHAUSTIVE: usize = 2_000_000;
    /// A newly compiled candidate earns more compiling if it takes under this share of the best time.
    pub const WORTH_COMPILING: f64 = 0.97;

    /// A search that ends after `budget` candidates, or when there are no more.
    ///
    /// # Errors
    /// If it is exhaustive, and a space is too large for that.
    pub fn new(spaces: Vec<Space>, strategy: Strategy, seed: u64, budget: usize) -> Result<Self, TooLarge> {
        let mut random = Rng::with_seed(seed);
        let arm = |(index, space): (usize, Space)| {
            let is_exhaustive = strategy == Strategy::Exhaustive;
            let listed = space.list(if is_exhaustive { Self::MAX_EXHAUSTIVE } else { MAX_LISTED });
            let is_whole = listed.is_some();
            let deck = match listed {
                Some(all) if is_exhaustive => all,
                None if is_exhaustive => return Err(TooLarge(index)),
                Some(mut all) => {
                    random.shuffle(&mut all);
                    all
                }
                None => space.sample(SAMPLED, &mut random),
            };
            Ok(Arm::new(space, deck, is_whole))
        };
        let arms = spaces.into_iter().enumerate().map(arm).collect::<Result<_, _>>()?;
        Ok(Self {
            arms,
            strategy,
            budget,
            is_timed: false,
            random,
            suggested: VecDeque::new(),
            allowance: usize::MAX,
            best: None,
        })
    }

    /// Says that a clock may end it before its budget is spent, so that the order matters in any space.
    pub fn race_the_clock(&mut self) {
        self.is_timed = true;
    }

    fn locate(&self, pick: &Pick) -> Option<(usize, Point)> {
        Some((pick.space, self.arms.get(pick.space)?.space.point(&pick.params)?))
    }

    /// Has a candidate proposed before any of the search's own choice, if its space has it.
    pub fn suggest(&mut self, pick: &Pick) {
        self.suggested.extend(self.locate(pick));
    }

    /// Notes a candidate that is compiled already, and so far cheaper to try than others.
    ///
    /// Once there are such, a guided search compiles an eighth of its budget, and more only while that pays.
    pub fn note_compiled(&mut self, pick: &Pick) {
        if let Some((arm, point)) = self.locate(pick) {
            self.arms[arm].compiled.insert(point);
            self.allowance = self.ration();
        }
    }

    /// Notes a space whose candidates need no compiling, such as a library's. No thrift holds it back.
    pub fn note_free(&mut self, space: usize) {
        self.arms.get_mut(space).into_iter().for_each(|arm| arm.is_free = true);
    }

    /// Has a guided search try all candidates that were noted as compiled before any other.
    pub fn keep_to_compiled(&mut self) {
        self.allowance = 0;
    }

    fn ration(&self) -> usize {
        (self.budget.min(self.arms.iter().map(|arm| arm.compiled.len()).sum()) / 8).max(2)
    }

    /// Counts a candidate as proposed, whatever the budget. Says whether its space has it and it is new.
    pub fn insist_on(&mut self, pick: &Pick) -> bool {
        self.locate(pick).is_some_and(|(arm, point)| self.take(arm, point))
    }

    fn take(&mut self, arm: usize, point: Point) -> bool {
        let is_new = self.arms[arm].proposed.insert(point.clone());
        self.arms[arm].pending.extend(is_new.then_some(point));
        is_new
    }

    /// Reports a candidate's time, or with none its failure. It need not have been proposed.
    pub fn tell(&mut self, pick: &Pick, time: Option<f64>) {
        let Some((index, point)) = self.locate(pick) else { return };
        let time = time.filter(|time| time.is_normal() && *time > 0.0);
        let ration = self.ration();
        let arm = &mut self.arms[index];
        if time.zip(self.best).is_some_and(|(time, best)| time < Self::WORTH_COMPILING * best)
            && arm.needs_compiling(&point)
        {
            self.allowance = self.allowance.max(ration);
        }
        self.best = self.best.into_iter().chain(time).reduce(f64::min);
        arm.pending.retain(|pending| *pending != point);
        arm.proposed.insert(point.clone());
        arm.outcomes.push((point, time));
    }

    fn spent(&self) -> usize {
        self.arms.iter().map(|arm| arm.proposed.len()).sum()
    }

    /// The number of candidates, if all spaces could be listed.
    pub fn size(&self) -> Option<usize> {
        self.arms.iter().map(|arm| arm.is_whole.then_some(arm.deck.len())).sum()
    }

    /// How many candidates it has yet to propose.
    pub fn left(&self) -> usize {
        self.budget.min(self.size().unwrap_or(usize::MAX)).saturating_sub(self.spent())
    }

    /// Whether outcomes change what it proposes. They do not if it is to try everything anyway.
    pub fn learns(&self) -> bool {
        self.strategy == Strategy::Guided
            && (self.is_timed || self.size().is_none_or(|size| size > self.budget))
    }

    /// Whether another batch fits, if `waiting` candidates are on their way and `ahead` may be.
    pub fn has_room(&self, waiting: usize, ahead: usize) -> bool {
        waiting == 0 || waiting + Self::BATCH <= ahead
    }

    /// The next batch, which is empty at the end. Earlier batches need not have been told.
    pub fn propose(&mut self) -> Vec<Pick> {
        let (mut batch, mut forecasts) = (Vec::new(), Vec::new());
        while batch.len() < Self::BATCH && self.left() > 0 {
            let Some((arm, point)) = self.suggested.pop_front().or_else(|| self.choose(&mut forecasts))
            else {
                break;
            };
            if self.take(arm, point.clone()) {
                self.allowance = self.allowance.saturating_sub(self.arms[arm].needs_compiling(&point).into());
                batch.push(Pick { space: arm, params: self.arms[arm].space.params(&point) });
            }
        }
        batch
    }

    /// `forecasts` is filled on first need, and serves the rest of the batch.
    fn choose(&mut self, forecasts: &mut Vec<Option<Forecast>>) -> Option<(usize, Point)> {
        let Some(best) = self.best.filter(|_| self.learns()) else { return self.draw(|_| true) };
        if let Some(start) = self.draw(Arm::is_starting) {
            return Some(start);
        }
        let is_thrifty =
            self.allowance == 0 && self.arms.iter().any(|arm| arm.untried_compiled().next().is_some());
        if forecasts.is_empty() {
            forecasts.extend(
                self.arms
                    .iter_mut()
                    .map(|arm| arm.forecast(best, is_thrifty && !arm.is_free, &mut self.random)),
            );
        }
        let offers = forecasts.iter_mut().enumerate().filter_map(|(index, forecast)| {
            let forecast = forecast.as_mut()?;
            let offer = forecast.offer(|point| !is_thrifty || !self.arms[index].needs_compiling(point))?;
            Some((offer, index, forecast))
        });
        match offers.max_by(|(a, ..), (b, ..)| a.promise.total_cmp(&b.promise)) {
            Some((offer, index, forecast)) => Some((index, forecast.accept(&offer))),
            None => self.draw(|_| true),
        }
    }

    /// A point with no model's help, from the least tried of the arms that pass a test.
    fn draw(&mut self, test: impl Fn(&Arm) -> bool) -> Option<(usize, Point)> {
        let mut indices = Vec::from_iter((0..self.arms.len()).filter(|&index| test(&self.arms[index])));
        indices.sort_by_key(|&index| self.arms[index].proposed.len());
        let prefers_compiled = self.learns();
        indices.into_iter().find_map(|index| {
            let arm = &mut self.arms[index];
            let compiled = Vec::from_iter(arm.untried_compiled().take_while(|_| prefers_compiled));
            let point = self.random.choice(compiled).cloned().or_else(|| arm.next_in_deck());
            point.or_else(|| arm.deal_again(&mut self.random)).map(|point| (index, point))
        })
    }
}
