//! The predict phase: choose the plans that cover the op, time each on every key, probe them, and fit the predictor.

mod more_keys;
mod round;
mod trials;

use std::time::Instant;

use pretune_schema::results::{DeviceResults, Restriction};

use self::round::PredictorUpdate;
pub use self::trials::time_plans;
use crate::error::Result;
use crate::pipeline::Run;
use crate::pipeline::recheck::enforce;
use crate::pipeline::state::PREDICTOR_TIME_DIVISOR;
use crate::runner::Runner;

/// A plan that still fails within its learned guards after this many rounds of probes is banned.
const MOST_GUARD_ROUNDS: usize = 4;

/// Verifies the plans that serve untuned keys on this device, and brings the predictor up to date.
///
/// A new guard can exclude a key's winner and change the cover, so another round follows each. Returns the saved section.
pub fn update<'a>(
    run: &Run<'_, 'a>,
    runners: &mut [Runner<'a>],
    mut before: DeviceResults,
) -> Result<DeviceResults> {
    let end = run
        .workload
        .options
        .time_limit
        .and_then(|limit| Instant::now().checked_add(limit / PREDICTOR_TIME_DIVISOR));
    let unfitted = run.workload.options.predicting.unfitted(before.prediction.as_ref());
    for round in 1.. {
        let mut builder = PredictorUpdate::new(run, before.clone())?;
        if builder.listed.is_empty() || (builder.is_current(&unfitted) && before.is_probed()) {
            break;
        }
        builder.recall()?;
        let cover = if builder.predicts(&unfitted) {
            builder.choose(runners, unfitted.cover, end)?
        } else {
            Vec::new()
        };
        let builds = builder.builds(&cover)?;
        builder.time_more_keys(runners, &unfitted, &builds, end)?;
        let mut findings = builder.verify(runners, &builds)?;
        for restriction in findings.restrictions.iter_mut().filter(|_| round > MOST_GUARD_ROUNDS) {
            let Restriction { source, params, case, key, .. } = restriction.clone();
            *restriction = Restriction::ban(source, params, case);
            restriction.key = key;
        }
        if findings.record(&mut builder.section) {
            before = enforce(run, runners, &before, builder.section)?;
            continue;
        }
        builder.limits = findings.limits;
        builder.fit(unfitted, &builds);
        builder.section.set_probed(findings.unverified, findings.stand_in);
        return run.save_changes(&before, builder.section);
    }
    Ok(before)
}
