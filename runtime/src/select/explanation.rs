//! Explains to a person which step of the fallback order answers a key, and why the earlier steps do not.

use std::fmt;

use super::fallback::{FallbackOrder, LiveResult, Objection, Selected};
use crate::Origin;
use crate::choices::{Interval, Model, Storage};

/// An account of how the plan for one key was selected. It prints as one line for each remark.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation {
    /// The remarks, in the order in which plans were tried.
    pub remarks: Vec<Remark>,
    /// The plan that answers, if any does.
    pub answer: Option<Selected>,
}

/// What happened to a plan at one step of the fallback order, or why that step offered no plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Remark {
    pub origin: Origin,
    pub text: String,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remarks.iter().try_for_each(|Remark { origin, text }| writeln!(f, "{origin:<10} {text}"))
    }
}

impl<S: Storage> FallbackOrder<'_, S> {
    /// Finds the first legal plan for a key, and records why each earlier plan was skipped.
    ///
    /// `admit` tests the plan with a given index, and returns the condition that fails.
    pub fn explain(&self, key: &[usize], admit: impl Fn(usize) -> Result<(), String>) -> Explanation {
        self.explain_with(key, None, admit)
    }

    pub(crate) fn explain_with(
        &self,
        key: &[usize],
        found: Option<&LiveResult>,
        admit: impl Fn(usize) -> Result<(), String>,
    ) -> Explanation {
        let offers = Vec::from_iter(self.all_offers(key, found));
        let (offers, stand_ins) = offers.split_at(offers.len() - self.stand_ins.len());
        let mut remarks = Vec::new();
        // Adds a remark on an offer, and returns whether it answers.
        let consider = |remarks: &mut Vec<Remark>, offer: Selected, answers: &dyn Fn() -> String| {
            let verdict = match self.objection(key, offer.index, found) {
                // A plan has a build for each architecture, and remarks on the other builds would only be noise.
                Some(Objection::OtherDevice) => return false,
                Some(Objection::Denied { line }) => Err(format!("is denied by line {line} of the pins")),
                Some(Objection::Wrong) => Err("was wrong on this key in live tuning".into()),
                Some(Objection::Unsound) => Err("is unsound, and was not verified on this key".into()),
                None => admit(offer.index).map_err(|guard| format!("requires that {guard}")),
            };
            let (is_legal, text) = (verdict.is_ok(), verdict.err().unwrap_or_else(answers));
            let remark =
                Remark { origin: offer.origin, text: format!("{} {text}", self.plans[offer.index].id) };
            remarks.extend(Some(remark).filter(|remark| !remarks.contains(remark)));
            is_legal
        };
        for origin in [Origin::Pinned, Origin::Exact, Origin::Live, Origin::Predicted, Origin::Default] {
            let before = remarks.len();
            for &offer in offers.iter().filter(|offer| offer.origin == origin) {
                if consider(&mut remarks, offer, &|| self.describe_answer(offer, key)) {
                    return Explanation { remarks, answer: Some(offer) };
                }
            }
            if remarks.len() == before {
                let was_offered = offers.iter().any(|offer| offer.origin == origin);
                let unbuilt = was_offered.then(|| "no plan was built for this device".into());
                remarks.push(Remark { origin, text: unbuilt.unwrap_or_else(|| self.why_empty(origin, key)) });
            }
        }
        let answer = stand_ins
            .iter()
            .copied()
            .find(|&offer| consider(&mut remarks, offer, &|| "stands in for the default".into()));
        Explanation { remarks, answer }
    }

    /// Names the sizes of the interval that a key lies in, as in `from m=65 to 128`.
    fn describe_interval(&self, device: Option<usize>, key: &[usize]) -> Option<String> {
        let Interval { field, sizes: (first, last), .. } = self.interval(device, key)?;
        Some(format!("from {}={first} to {last}", &*self.choices.key[field].name))
    }

    fn describe_answer(&self, offer: Selected, key: &[usize]) -> String {
        let about = if offer.origin.is_miss() { "about " } else { "" };
        let speed = (offer.percent != 0).then(|| format!(", at {about}{}% of the best speed", offer.percent));
        if let Some(sizes) =
            self.describe_interval(self.own(), key).filter(|_| offer.origin == Origin::Predicted)
        {
            return format!("answers {sizes}{}", speed.unwrap_or_default());
        }
        let relative =
            self.predictor.filter(|_| offer.origin == Origin::Predicted && self.predictor != self.own());
        let lender =
            relative.map(|index| format!(", going by a close relative ({})", self.choices.devices[index]));
        format!("answers{}{}", speed.unwrap_or_default(), lender.unwrap_or_default())
    }

    fn why_empty(&self, origin: Origin, key: &[usize]) -> String {
        match origin {
            Origin::Pinned => "no pin is for this key".into(),
            Origin::Exact if self.own.is_none() => "this device was not tuned".into(),
            Origin::Exact => "this key was not tuned".into(),
            Origin::Live => "no finding of the live tuner is known for this key".into(),
            Origin::Predicted => self.why_unpredicted(key),
            _ => "the default failed verification".into(),
        }
    }

    fn why_unpredicted(&self, key: &[usize]) -> String {
        if let Some(sizes) =
            [self.own(), self.predictor].iter().find_map(|&it| self.describe_interval(it, key))
        {
            return format!("{sizes}, no plan that passed its checks was measured to beat the default");
        }
        let regions = self.predictor.and_then(|it| self.choices.regions.get(it)).map_or(&[][..], |it| it);
        let fields = || self.choices.key.iter().zip(key).enumerate();
        let is_outside = |bounds: &[(usize, usize)], index: usize| {
            bounds.get(index).is_some_and(|&(least, most)| !(least..=most).contains(&key[index]))
        };
        let of_its_kinds = regions.iter().find(|region| {
            fields().all(|(index, (field, _))| field.is_size() || !is_outside(&region.bounds, index))
        });
        let Some(region) = of_its_kinds else {
            return match (self.own().or(self.predictor), regions) {
                (None, _) => "no close relative of this device was tuned",
                (_, []) => "there is no predictor; it takes two tuned keys and a run that finishes",
                _ => "no key of these kinds was tuned",
            }
            .into();
        };
        match (fields().find(|(index, _)| is_outside(&region.bounds, *index)), &region.model) {
            (_, Model::ExactOnly) => "the rule is `exact`".into(),
            (_, Model::NoPlans) => "no plan that may serve untuned keys beat the default on the tuned ones, or `--cover` is 1".into(),
            (_, Model::Inconclusive) => {
                "on keys that it had not seen, the predictor gained in the mean, but too unevenly to rule out chance".into()
            }
            (_, Model::Unproven) if region.default_percent == 0 => {
                "the times do not compare the default with other plans on every key, so they show no gain"
                    .into()
            }
            (_, Model::Unproven) => {
                "on keys that it had not seen, the predictor did not beat the default".into()
            }
            (Some((index, (field, value))), _) => {
                let ((least, most), name) = (region.bounds[index], &*field.name);
                format!("{name}={value} is far from the tuned keys; predictions reach from {least} to {most}")
            }
            _ => "no plan is expected to beat the default here".into(),
        }
    }
}
