//! Plans whose guards admit only evenly spaced sizes, such as the multiples of 3.
//!
//! The usual samples are round or odd, and may never be among those sizes. So such a plan gets samples of its own.

use super::samples::{LEAST_GAIN, TOLERATED_RISK};
use super::{Curve, Runnable};

/// A plan that takes fewer than one in this many sizes counts as having no stride.
const LONGEST_STEP: usize = 64;

/// The sizes that leave some remainder when they are divided by a step.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stride {
    step: usize,
    remainder: usize,
}

impl Stride {
    /// Returns the stride around a size that a plan takes. There is none if it also takes a size beside that one.
    pub fn around(size: usize, takes: impl Fn(usize) -> bool) -> Option<Self> {
        let step =
            (1..=LONGEST_STEP).find(|&step| takes(size + step) || (size > step && takes(size - step)))?;
        (step > 1).then_some(Self { step, remainder: size % step })
    }

    pub fn holds(self, size: usize) -> bool {
        size % self.step == self.remainder
    }

    /// Returns the less round of the first two of some consecutive sizes that are on the stride.
    pub fn least_round(self, sizes: impl Iterator<Item = usize>) -> Option<usize> {
        sizes.filter(|&size| self.holds(size)).take(2).min_by_key(|size| size.trailing_zeros())
    }
}

impl Curve {
    /// Returns the best column with each stride that each search kept. These are timed at every measured size that they take.
    pub(super) fn best_of_each_stride(&self) -> impl Iterator<Item = usize> {
        self.kept.values().flat_map(move |kept| {
            let is_best = move |column: &usize| {
                let stride = self.strides.get(column);
                let mut better =
                    kept.iter().take_while(|other| *other != column).map(|it| self.strides.get(it));
                stride.is_some() && better.all(|theirs| theirs.is_some() && theirs != stride)
            };
            kept.iter().copied().filter(is_best)
        })
    }

    /// Proposes the size in a gap that matters most to a plan with a stride, with its priority.
    pub(super) fn sample_for_a_stride(
        &self,
        low: usize,
        high: usize,
        runnable: Runnable<'_>,
    ) -> Option<(f64, Vec<usize>)> {
        let proposal = |(&column, stride): (&usize, &Stride)| {
            let middle = low.midpoint(high);
            let sides = [stride.least_round(middle..high), stride.least_round((low + 1..middle).rev())];
            let size = sides.into_iter().flatten().min_by_key(|size| size.trailing_zeros())?;
            let weight = self.weights.between(low, high) / stride.step as f64;

            // A plan that would serve the gap needs a sample only if it might lose there.
            let leads = self.gain_nearby(low, high, column, |_| true)? > -self.noise;
            let priority = if leads && self.is_safe_between(low, high, column) {
                let risk = self.risk(low, high, column);
                (risk > TOLERATED_RISK).then_some(LEAST_GAIN + risk * weight)?
            } else {
                let takes_the_size = |rival| self.strides.get(&rival).is_none_or(|it| it.holds(size));
                (self.gain_nearby(low, high, column, takes_the_size)? - self.noise) * weight
            };
            Some((priority, vec![runnable(&mut (size..=size))?]))
        };
        self.strides.iter().filter_map(proposal).max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Returns the share of the time that a column saves over its rivals, at the better of its nearest times on the two
    /// sides of a gap.
    fn gain_nearby(
        &self,
        low: usize,
        high: usize,
        column: usize,
        is_rival: impl Fn(usize) -> bool,
    ) -> Option<f64> {
        let gain = |(&size, _): (&usize, _)| {
            let cost = (self.cost)(column, self.cell(size, column).time()?);
            Some(1.0 - cost / self.least_cost(size, |other| other != column && is_rival(other)))
        };
        let nearest =
            [self.cells.range(..=low).rev().find_map(gain), self.cells.range(high..).find_map(gain)];
        nearest.into_iter().flatten().reduce(f64::max)
    }
}
