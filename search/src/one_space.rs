//! The state of a search within one space: what it has tried, and which points its model should score next.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use crate::model::{Forecast, Observation, Surrogate};
use crate::space::{Point, Space};

/// The number of random points that the model scores for each batch.
const POOL: usize = 2048;
/// The model also scores the neighbours of this many of the fastest points.
const LEADERS: usize = 6;
/// The model also scores up to this many points that are already compiled.
const MAX_COMPILED: usize = 4096;
/// The number of points that are tried before the model takes over.
const STARTS: usize = 6;
/// Each of those is chosen from this many random points.
const START_POOL: usize = 512;
/// The number of points that are tried first if all of them fail.
const MAX_STARTS: usize = 36;
/// The number of outcomes that the model needs before it is used.
const MIN_OUTCOMES: usize = 4;

/// The search within one space.
pub struct SpaceSearch {
    pub space: Space,
    /// The points to try when the model does not choose: the whole space, or a sample of it. They are
    /// shuffled unless the search is exhaustive.
    pub points: Vec<Point>,
    /// Whether `points` has every point of the space.
    pub is_whole: bool,
    /// The points that are already compiled.
    pub compiled: BTreeSet<Point>,
    /// Whether no point of the space needs compiling, as with a library's candidates.
    pub is_free: bool,
    pub proposed: HashSet<Point>,
    /// The points that were proposed and have no outcome yet.
    pub pending: Vec<Point>,
    /// Each point that was tried, with its time, or `None` if it failed.
    pub outcomes: Vec<(Point, Option<f64>)>,
    pub model: Surrogate,
    /// Every point of `points` before this index has been proposed.
    cursor: usize,
}

impl SpaceSearch {
    pub fn new(space: Space, points: Vec<Point>, is_whole: bool) -> Self {
        let (compiled, is_free, proposed, pending, outcomes, cursor) = Default::default();
        let model = Surrogate::new(&space);
        Self { space, points, is_whole, compiled, is_free, proposed, pending, outcomes, model, cursor }
    }

    /// Returns the next point of `points` that has not been proposed.
    pub fn next_untried(&mut self) -> Option<Point> {
        self.cursor +=
            self.points[self.cursor..].iter().take_while(|&point| self.proposed.contains(point)).count();
        self.points.get(self.cursor).cloned()
    }

    /// Returns a point to try before there are outcomes to go by. While many compilers work on the first proposals, much of a
    /// small budget is spent on such points.
    pub fn next_start(&mut self) -> Option<Point> {
        // If the usual sizes all fail, any others are as likely to work.
        if self.outcomes.len() >= STARTS && self.outcomes.iter().all(|(_, time)| time.is_none()) {
            return self.next_untried();
        }
        let untried = self.points[self.cursor..].iter().filter(|&point| !self.proposed.contains(point));
        let tried = self.outcomes.iter().map(|(point, _)| point).chain(&self.pending).cloned().collect();
        self.model.most_informative(&self.space, tried, untried.take(START_POOL)).cloned()
    }

    /// Adds a fresh sample to `points`, unless that has the whole space already, and returns the next point
    /// that has not been proposed.
    pub fn resample(&mut self, random: &mut Rng) -> Option<Point> {
        let more = if self.is_whole { 0 } else { POOL };
        self.points.extend(self.space.sample(more, random));
        self.next_untried()
    }

    pub fn needs_compiling(&self, point: &Point) -> bool {
        !self.is_free && !self.compiled.contains(point)
    }

    pub fn untried_compiled(&self) -> impl Iterator<Item = &Point> {
        self.compiled.iter().filter(|&point| !self.proposed.contains(point))
    }

    /// Returns whether there are too few outcomes to use the model, so that [`Self::next_start`] should choose.
    pub fn is_starting(&self) -> bool {
        let has_succeeded = self.outcomes.iter().any(|(_, time)| time.is_some());
        let starts = if has_succeeded || self.outcomes.len() < STARTS { STARTS } else { MAX_STARTS };
        self.proposed.len() < starts || self.outcomes.len() < MIN_OUTCOMES
    }

    /// Returns the model's forecast for a pool of untried points, taking the pending points into account.
    /// `best` is the least time in any space.
    pub fn forecast(&mut self, best: f64, compiled_only: bool, random: &mut Rng) -> Option<Forecast> {
        let speed = |time: &Option<f64>| time.map_or(0.0, |time| best / time);
        let outcomes = self.outcomes.iter().map(|(point, time)| Observation { point, speed: speed(time) });
        let mut ranked = Vec::from_iter(outcomes);
        ranked.sort_by(|a, b| b.speed.total_cmp(&a.speed));

        let (leaders, drawn) = if compiled_only { (0, 0) } else { (LEADERS, POOL.min(self.points.len())) };
        let near =
            ranked.iter().take(leaders).flat_map(|leader| neighbours(&self.space, leader.point, random));
        let near = Vec::from_iter(near);
        let (before, after) = self.points.split_at(random.usize(..=self.points.len()));
        let is_untried = |point: &&Point| !self.proposed.contains(*point);
        let compiled = self.compiled.iter().filter(is_untried).take(MAX_COMPILED);
        let pool =
            near.iter().chain(after.iter().chain(before).take(drawn)).filter(is_untried).chain(compiled);
        let mut seen = HashSet::new();
        let pool = Vec::from_iter(pool.filter(|&point| seen.insert(point)));
        self.model.forecast(&self.space, &ranked, &self.pending, &pool, |point| self.compiled.contains(point))
    }
}

/// Returns the legal points that differ from `point` in one parameter, and some that differ in a few
/// parameters chosen at random.
fn neighbours(space: &Space, point: &Point, random: &mut Rng) -> Vec<Point> {
    /// The furthest that a single parameter moves along its sorted values.
    const MAX_STEP: u32 = 32;
    const MUTANTS: usize = 200;
    let length = |axis: usize| space.axes[axis].values.len() as u32;
    let varied = Vec::from_iter((0..point.len()).filter(|&axis| length(axis) > 1));
    let mut near = Vec::new();
    for &axis in &varied {
        for index in point[axis].saturating_sub(MAX_STEP)..length(axis).min(point[axis] + MAX_STEP + 1) {
            let mut moved = point.clone();
            moved[axis] = index;
            near.push(moved);
        }
    }
    for _ in 0..MUTANTS {
        let mut mutant = point.clone();
        for _ in 0..random.usize(2..=4) {
            if let Some(&axis) = random.choice(&varied) {
                mutant[axis] = random.u32(..length(axis));
            }
        }
        near.push(mutant);
    }
    near.retain(|point| space.admits(point));
    near
}
