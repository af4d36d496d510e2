//! The fallback order: the order in which plans are offered to a call on one device. The first legal plan
//! wins.
//!
//! A handle and `pretune explain` both use this code, and differ only in how they test the guards.

use super::direct::DirectIndex;
use super::pins::{PinRule, Pins};
use crate::choices::{Choices, Interval, Model, Rank, Static, Storage};
use crate::{Device, FileError, Origin};

/// The condition that every plan requires, worded like a guard.
pub const IN_RANGE: &str = "the call's lengths and scalars fit their types";

/// What selection needs to know about a plan.
#[derive(Clone, Copy, Debug)]
pub struct ListedPlan<'a> {
    /// The plan's stable id.
    pub id: &'a str,
    /// Whether the plan's code was built for the device that plans are being selected for.
    pub runs_here: bool,
}

/// A plan that is offered for a key, and where the offer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selected {
    /// The plan's index.
    pub index: usize,
    /// The step of the fallback order that offers the plan.
    pub origin: Origin,
    /// The plan's percentage of the best speed, as in [`Rank::percent`], or 0 if that is not known.
    pub(crate) percent: u8,
    /// The live tuner's number for the library settings that replace the plan's own, or 0 if there are none.
    pub(crate) variant: u16,
}

impl Selected {
    pub(crate) fn unrated(index: usize, origin: Origin) -> Self {
        Self::rated(index, origin, 0)
    }

    pub(crate) const fn rated(index: usize, origin: Origin, percent: u8) -> Self {
        Self { index, origin, percent, variant: 0 }
    }

    /// Returns the share of the key's best speed that the plan reached or is expected to reach, if that is
    /// known.
    pub fn fitness(self) -> Option<f64> {
        (self.percent != 0).then(|| f64::from(self.percent) / 100.0)
    }
}

/// What the live tuner learnt about a key.
#[derive(Clone, Debug, Default)]
pub(crate) struct LiveResult {
    /// The plans that the live tuner ranked, best first.
    pub offers: Vec<Selected>,
    /// The indices of the plans that gave a wrong output on the key.
    pub wrong: Vec<usize>,
    /// The number and the id of each variant among the offers.
    pub variants: Vec<(u16, String)>,
}

/// Why a plan may not serve a key, whatever its guards say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    /// A line of the operator's file denies the plan.
    Denied { line: usize },
    /// The plan was not built for this device.
    OtherDevice,
    /// The live tuner found the plan to be wrong on this key.
    Wrong,
    /// The plan failed on some other key, and was not verified on this one.
    Unsound,
}

/// The fallback order of an op, for one device and an operator's pins.
pub struct FallbackOrder<'a, S: Storage = Static> {
    pub(super) choices: &'a Choices<S>,
    pub(super) plans: Box<[ListedPlan<'a>]>,
    /// The index of this device's entries, if the device was tuned.
    pub(super) own: Option<DirectIndex>,
    /// The index of the device whose predictor is used: this device, or else its closest tuned relative.
    pub(super) predictor: Option<usize>,
    pub(super) stand_ins: &'a [usize],
    pins: Vec<PinRule>,
    denials: Vec<PinRule>,
}

fn ranked(words: &[usize], origin: Origin) -> impl Iterator<Item = Selected> {
    Rank::all(words).map(move |Rank { index, percent }| Selected::rated(index, origin, percent))
}

impl<'a, S: Storage> FallbackOrder<'a, S> {
    /// Resolves the choices for a device. `plans` lists every plan that the choices name, in order of index.
    pub fn new(
        choices: &'a Choices<S>,
        plans: impl IntoIterator<Item = ListedPlan<'a>>,
        device: &Device,
    ) -> Self {
        let own = choices.devices.iter().position(|tuned| tuned == device);
        let predicts = |index: &usize| choices.regions.get(*index).is_some_and(|it| !it.is_empty());
        let relatives = choices.devices.iter().enumerate().filter(|(index, _)| Some(*index) != own);
        let closest = relatives
            .filter_map(|(index, tuned)| Some((!predicts(&index), device.distance_to(tuned)?, index)))
            .min();
        let predictor = own.filter(predicts).or(closest.map(|(.., index)| index));
        let own = own.map(|own| DirectIndex::new(choices, own));
        let plans = plans.into_iter().collect();
        Self {
            choices,
            plans,
            own,
            predictor,
            stand_ins: &choices.stand_ins,
            pins: Vec::new(),
            denials: Vec::new(),
        }
    }

    /// Applies the pins and denials for this op, replacing any earlier ones. Returns how many there are.
    ///
    /// # Errors
    /// If a line names a field, a word or a parameter that the op lacks, or pins a plan that it lacks.
    /// Nothing changes then.
    pub fn obey(&mut self, pins: &Pins) -> Result<usize, FileError> {
        (self.pins, self.denials) = pins.resolve(self.choices, self.plans.iter().map(|plan| plan.id))?;
        Ok(self.pins.len() + self.denials.len())
    }

    /// Drops the entries, the predictor and the operator's rules, so that only the default is offered.
    pub(crate) fn ignore_tuning(&mut self) {
        (self.own, self.predictor, self.stand_ins, self.pins, self.denials) = Default::default();
    }

    /// Returns, for hashing, everything that can make two fallback orders over the same choices answer
    /// differently.
    pub(crate) fn state(&self) -> impl Iterator<Item = usize> {
        let devices = [self.own(), self.predictor].map(|index| index.map_or(0, |index| index + 1));
        let rules = [&self.pins, &self.denials].into_iter();
        devices.into_iter().chain(rules.flat_map(|it| it.iter().flat_map(PinRule::state).chain([usize::MAX])))
    }

    /// Returns the offers for a key in order, without those to which there is an [`Objection`].
    pub(crate) fn offers(&self, key: &[usize], found: Option<&LiveResult>) -> impl Iterator<Item = Selected> {
        self.all_offers(key, found).filter(move |offer| self.objection(key, offer.index, found).is_none())
    }

    /// Returns all offers for a key in order, including those to which there is an [`Objection`].
    pub(super) fn all_offers(
        &self,
        key: &[usize],
        found: Option<&LiveResult>,
    ) -> impl Iterator<Item = Selected> {
        let known = self.pinned(key).chain(ranked(self.exact(key), Origin::Exact));
        known.chain(self.live(key, found)).chain(self.untuned_offers(key))
    }

    #[inline]
    pub(crate) fn has_no_rules(&self) -> bool {
        self.pins.is_empty() && self.denials.is_empty()
    }

    /// Returns the winner of a tuned key, ignoring the operator's rules.
    #[inline(always)]
    pub(crate) fn winner(&self, key: &[usize]) -> Option<Selected> {
        ranked(self.exact(key), Origin::Exact).next()
    }

    /// Calls `take` on the pinned plans and then on the plans of the key's entry, until it returns something.
    ///
    /// `live_result` is called only if there are pins or denials, which keeps it off the fast path.
    #[inline]
    pub(crate) fn find_known<'f, T>(
        &self,
        key: &[usize],
        live_result: impl FnOnce() -> Option<&'f LiveResult>,
        take: impl FnMut(Selected) -> Option<T>,
    ) -> Option<T> {
        let mut exact = ranked(self.exact(key), Origin::Exact);
        if self.has_no_rules() {
            return exact.find_map(take);
        }
        let (offers, found) = (self.pinned(key).chain(exact), live_result());
        offers.filter(|offer| self.objection(key, offer.index, found).is_none()).find_map(take)
    }

    /// Returns the index of this device among the tuned devices.
    #[inline]
    pub(crate) fn own(&self) -> Option<usize> {
        self.own.as_ref().map(DirectIndex::device)
    }

    pub(crate) fn pinned(&self, key: &[usize]) -> impl Iterator<Item = Selected> {
        let pins = self.pins.iter().filter(|pin| pin.applies_to(key));
        pins.flat_map(|pin| &pin.indices).map(|&index| Selected::unrated(index, Origin::Pinned))
    }

    /// Returns the ranks of the key's entry, which are empty if the key was not tuned on this device.
    #[inline(always)]
    fn exact(&self, key: &[usize]) -> &'a [usize] {
        let Some(own) = &self.own else { return &[] };
        own.entry(self.choices, key).unwrap_or(&[])
    }

    /// Returns the live tuner's offers, without the variants that are denied. A variant has the default's index, so
    /// an [`Objection`] would not find those.
    pub(crate) fn live(&self, key: &[usize], found: Option<&LiveResult>) -> impl Iterator<Item = Selected> {
        let (offers, variants) = found.map_or((&[][..], &[][..]), |found| (&found.offers, &found.variants));
        offers.iter().copied().filter(move |offer| {
            let is_denied = |id| self.denials.iter().any(|rule| rule.applies_to(key) && rule.names(id));
            !variants.iter().any(|(variant, id)| *variant == offer.variant && is_denied(id))
        })
    }

    /// Returns the interval of a device's ranges that a key lies in.
    #[inline]
    pub(super) fn interval(&self, device: Option<usize>, key: &[usize]) -> Option<Interval<'a>> {
        self.choices.intervals.get(device?)?.find(key)
    }

    /// Returns the offers for a miss: a close relative's entry, the ranking of the key's interval or else of the
    /// predictor, the defaults, and last any stand-in for those.
    ///
    /// Inside a range only measurements count, so the predictor has no say there.
    #[inline]
    pub(crate) fn untuned_offers(&self, key: &[usize]) -> impl Iterator<Item = Selected> {
        let own = self.interval(self.own(), key);
        let predictor = self.predictor.filter(|_| own.is_none());
        let region = predictor.and_then(|predictor| self.choices.region(predictor, key));
        let lends = !region.is_some_and(|region| matches!(region.model, Model::ExactOnly));
        let lender = predictor.filter(|_| lends && predictor != self.own());
        let borrowed = lender.and_then(|lender| self.choices.entry(lender, key)).unwrap_or(&[]);
        let interval = own.or_else(|| self.interval(lender, key));
        let region = region.filter(|_| interval.is_none());
        let measured = interval.map_or(&[][..], |interval| interval.ranks);
        let predicted = region.map_or(&[][..], |region| region.ranks(&self.choices.key, key));
        let percent = region.map_or(0, |region| region.default_percent);
        let default = move |&index: &usize| Selected::rated(index, Origin::Default, percent);
        let founded = move |offer| if percent == 0 { Selected { percent, ..offer } } else { offer };
        ranked(borrowed, Origin::Predicted)
            .chain(ranked(measured, Origin::Predicted))
            .chain(ranked(predicted, Origin::Predicted).map(founded))
            .chain(self.choices.defaults.iter().map(default))
            .chain(self.stand_ins.iter().map(|&index| Selected::unrated(index, Origin::Predicted)))
    }

    #[inline]
    pub(crate) fn objection(
        &self,
        key: &[usize],
        index: usize,
        found: Option<&LiveResult>,
    ) -> Option<Objection> {
        if !self.plans.get(index).is_some_and(|plan| plan.runs_here) {
            return Some(Objection::OtherDevice);
        }
        if found.is_some_and(|found| found.wrong.contains(&index)) {
            return Some(Objection::Wrong);
        }
        if self.choices.confined.contains(&index) && !self.is_verified(key, index, found) {
            return Some(Objection::Unsound);
        }
        self.denial(key, index).map(|line| Objection::Denied { line })
    }

    /// Returns the number of the line that denies a plan on a key.
    #[inline]
    pub(crate) fn denial(&self, key: &[usize], index: usize) -> Option<usize> {
        let denies = |rule: &&PinRule| rule.applies_to(key) && rule.indices.contains(&index);
        self.denials.iter().find(denies).map(|rule| rule.line)
    }

    pub(crate) fn denial_of_the_default(&self, key: &[usize]) -> Option<usize> {
        self.choices.defaults.iter().find_map(|&index| self.denial(key, index))
    }

    /// Returns the indices of a plan's builds for this device.
    pub(crate) fn indices_of(&self, id: &str) -> impl Iterator<Item = usize> {
        (0..self.plans.len()).filter(move |&index| self.plans[index].runs_here && self.plans[index].id == id)
    }

    fn is_verified(&self, key: &[usize], index: usize, found: Option<&LiveResult>) -> bool {
        ranked(self.exact(key), Origin::Exact).chain(self.live(key, found)).any(|offer| offer.index == index)
    }

    /// Returns, for each plan's index, whether the plan was checked for use on keys that were not tuned.
    pub(crate) fn general_plans(&self) -> Vec<bool> {
        let mut is_general = vec![false; self.plans.len()];
        let mut mark = |index: usize| is_general.get_mut(index).into_iter().for_each(|it| *it = true);
        self.choices.defaults.iter().chain(self.stand_ins).for_each(|&index| mark(index));
        let regions = self.predictor.and_then(|predictor| self.choices.regions.get(predictor));
        regions.into_iter().flat_map(|it| it.iter()).for_each(|region| region.for_each_index(&mut mark));
        is_general
    }
}
