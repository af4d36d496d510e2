//! Queries about one call. They assume that the workspace is large enough, and never load, launch or tune.

use std::collections::HashSet;

use super::Handle;
use super::arguments::{is_empty, require_in_range};
use super::refusal::PlanRefusal;
use crate::driver::Driver;
use crate::fallback::Selected;
use crate::select::Basis;
use crate::{Answer, Error, Explanation, Op, Origin, Plan, Top};

impl<O: Op, D: Driver<Code = O::Code>> Handle<O, D> {
    #[inline]
    pub(super) fn answer(&self, call: &O::Call, offer: Selected) -> Answer<O> {
        let plan = &self.table.plans[offer.index];
        Answer { key: O::key(call), plan, offer, device: self.order.own(), basis: Basis::Chosen }
    }

    /// Returns the plan that a call would get now.
    ///
    /// # Errors
    /// If no plan is legal for the call.
    #[inline(always)]
    pub fn best(&self, call: &O::Call) -> Result<Answer<O>, Error> {
        let key = O::fields(O::key(call));
        // The guards are skipped where they are known to hold. They differ from plan to plan, so testing them
        // costs a branch that the CPU cannot predict.
        let known = if O::is_as_tuned(call) && self.order.has_no_rules() {
            self.order.winner(key.as_ref())
        } else {
            self.best_known(key.as_ref(), call)
        };
        Ok(self.answer(call, known.map_or_else(|| self.best_untuned(call), Ok)?))
    }

    fn best_known(&self, key: &[usize], call: &O::Call) -> Option<Selected> {
        let legal =
            |offer: Selected| self.table.plans[offer.index].admit(call, usize::MAX).ok().map(|_| offer);
        self.order.find_known(key, || self.live_result(key), legal)
    }

    #[inline(never)]
    fn best_untuned(&self, call: &O::Call) -> Result<Selected, Error> {
        let fields = O::fields(O::key(call));
        let key = fields.as_ref();
        require_in_range(self.table, call)?;
        let (found, mut refusal) = (self.live_result(key), PlanRefusal::default());
        let is_legal = |offer: &Selected| {
            let plan = &self.table.plans[offer.index];
            self.order.objection(key, offer.index, found).is_none()
                && plan.admit(call, usize::MAX).map_err(|unmet| refusal.note(plan, unmet)).is_ok()
        };
        let best = self.order.live(key, found).chain(self.order.untuned_offers(key)).find(is_legal);
        best.ok_or_else(|| self.refuse(key, refusal))
    }

    /// Returns the workspace of the plan that a call would get now. An empty call that has no plan launches nothing.
    ///
    /// # Errors
    /// As for [`Handle::best`].
    #[doc(hidden)]
    pub fn workspace_for(&self, call: &O::Call) -> Result<usize, Error> {
        match self.best(call) {
            Err(_) if is_empty(self.table, call) => Ok(0),
            best => Ok(best?.plan.workspace_bytes(call).unwrap_or(usize::MAX)),
        }
    }

    /// Returns the best plan for a program that launches it by itself. Unlike [`Handle::best`], this counts a
    /// miss.
    ///
    /// # Errors
    /// If no plan is legal for the call, or it misses in strict mode.
    #[inline(always)]
    pub fn select(&self, call: &O::Call) -> Result<Answer<O>, Error> {
        let answer = self.best(call)?;
        if answer.origin().is_miss() {
            self.note_miss(O::fields(answer.key).as_ref())?;
        }
        Ok(answer)
    }

    /// Returns the first `count` answers of [`Handle::legal`], the best first.
    ///
    /// # Errors
    /// As for [`Handle::best`].
    pub fn top(&self, call: &O::Call, count: usize) -> Result<Top<Answer<O>>, Error> {
        self.best(call)?;
        let mut answers = self.legal(call);
        let is_all = answers.len() <= count;
        answers.truncate(count);
        Ok(Top { answers, is_all })
    }

    /// Returns every plan that may serve a call, each once. Those of the fallback order come first, and then
    /// the [unranked](Origin::Unranked) ones.
    pub fn legal(&self, call: &O::Call) -> Vec<Answer<O>> {
        let fields = O::fields(O::key(call));
        let (key, mut seen) = (fields.as_ref(), HashSet::new());
        let found = self.live_result(key);
        let others = (0..self.table.plans.len())
            .filter(|&index| self.order.objection(key, index, found).is_none())
            .map(|index| Selected::unrated(index, Origin::Unranked));
        let answers = self.order.offers(key, found).chain(others).map(|offer| self.answer(call, offer));
        let is_in_range = require_in_range(self.table, call).is_ok();
        let legal = answers.filter(|it| is_in_range && it.plan.admit(call, usize::MAX).is_ok());
        legal.filter(|it| seen.insert((it.plan.id, it.offer.variant))).collect()
    }

    /// Returns the plan with this stable id, if the table has it for this device.
    pub fn by_id(&self, id: &str) -> Option<&'static Plan<O>> {
        self.order.indices_of(id).next().map(|index| &self.table.plans[index])
    }

    /// Returns the plan with this stable id as an answer for a call, which `run` accepts.
    ///
    /// # Errors
    /// If there is no such plan, it is denied, or it is not legal for the call.
    pub fn with_plan(&self, id: &str, call: &O::Call) -> Result<Answer<O>, Error> {
        require_in_range(self.table, call)?;
        let (op, key) = (self.table.name(), O::fields(O::key(call)));
        let mut error = Error::UnknownPlan { op, id: id.into() };
        for index in self.order.indices_of(id) {
            let plan = &self.table.plans[index];
            error = match (self.order.denial(key.as_ref(), index), plan.admit(call, usize::MAX)) {
                (Some(line), _) => Error::Denied { op, line },
                (None, Err(unmet)) => Error::NoLegalPlan { op, plan: plan.id, guard: unmet.text },
                (None, Ok(_)) => return Ok(self.answer(call, Selected::unrated(index, Origin::Pinned))),
            };
        }
        Err(error)
    }

    /// Explains which step of the fallback order answers a call, and why the earlier steps do not.
    pub fn explain(&self, call: &O::Call) -> Explanation {
        let (key, is_in_range) = (O::fields(O::key(call)), require_in_range(self.table, call).is_ok());
        self.order.explain_with(key.as_ref(), self.live_result(key.as_ref()), |index| {
            is_in_range.then_some(()).ok_or(crate::fallback::IN_RANGE)?;
            self.table.plans[index].admit(call, usize::MAX).map(drop).map_err(|unmet| unmet.text.into())
        })
    }
}
