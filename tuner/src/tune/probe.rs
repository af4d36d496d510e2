//! Checks a plan on sizes that were not tuned, before it may be predicted for any.
//!
//! Tuned sizes are mostly round, and a kernel that drops the tail of any other is common. Its guards
//! ought to say so, but nothing has needed them to until now.

use std::collections::{BTreeMap, BTreeSet};

use pretune::measure::Reason;
use pretune_predict::reach;
use pretune_schema::{Key, Params, Value};

use super::aside::is_damning;
use super::station::Station;
use super::{Run, Task};
use crate::Error;
use crate::candidate::Candidate;
use crate::error::Result;

/// What a key said of some plans.
pub enum Probed<T> {
    /// Those that failed, each by its tag and with what happened.
    Failures(Vec<(T, String)>),
    /// Nothing, since the reference or the default fails there too. A rounder key may say more.
    NotForTheOp,
}

fn sizes(key: &Key) -> impl Iterator<Item = (&str, usize)> {
    let size = |value: &Value| if let Value::Int(size) = value { Some(*size as usize) } else { None };
    key.iter().filter_map(move |(name, value)| Some((name.as_str(), size(value)?)))
}

fn resized(key: &Key, field: &str, size: usize) -> Key {
    key.with(&Key::from_iter([(field, Value::Int(size.try_into().unwrap_or(i64::MAX)))]))
}

/// Around the smallest of some keys of one kind: each size a little larger, each as large as predictions
/// reach, and all as small. A small size is the least round one that the plan admits.
fn awkward_keys(tuned: &[&Key], admits: impl Fn(&Key) -> bool) -> Vec<Key> {
    let volume =
        |key: &&&Key| sizes(key).fold(1_usize, |volume, (_, size)| volume.saturating_mul(size.max(1)));
    let mut by_volume = Vec::from_iter(tuned);
    by_volume.sort_by_key(volume);
    let Some(&&base) = by_volume.iter().find(|key| admits(key)) else { return Vec::new() };
    // From a size on, the first odd multiple of the least power of two that is admitted.
    let from = |key: &Key, field: &str, least: usize| {
        let steps = (0..20).map(|power| (least.div_ceil(1 << power) | 1).saturating_mul(1 << power));
        steps
            .take_while(|&size| size <= reach(0, least).1)
            .map(|size| resized(key, field, size))
            .find(&admits)
    };
    let larger = sizes(base).filter_map(|(field, size)| from(base, field, size + 1));
    let largest = sizes(base).filter_map(|(field, _)| {
        let most = tuned
            .iter()
            .flat_map(|key| sizes(key))
            .filter(|(name, _)| *name == field)
            .map(|it| it.1)
            .max()?;
        Some(resized(base, field, reach(0, most).1)).filter(&admits)
    });
    let shrink = |key: Key, (field, size)| from(&key, field, reach(size, 0).0.max(1)).unwrap_or(key);
    larger
        .chain(largest)
        .chain([sizes(base).fold(base.clone(), shrink)])
        .filter(|key| !tuned.contains(&key))
        .collect()
}

impl Run<'_, '_> {
    /// The keys to check a plan on. There are none for an op whose data exists only for its own keys.
    pub(super) fn probe_keys<'k>(
        &self,
        tuned: impl Iterator<Item = &'k Key>,
        admits: impl Fn(&Key) -> bool,
    ) -> BTreeSet<Key> {
        let signature = &self.agenda.spec.signature;
        let has_files = self.agenda.reference.is_none() || signature.buffers().any(|it| it.is_from_a_file());
        let mut by_kinds = BTreeMap::<_, Vec<_>>::new();
        for key in tuned.filter(|_| !has_files) {
            by_kinds.entry(key.only(|name| signature.kinds.get(name).is_some())).or_default().push(key);
        }
        by_kinds.values().flat_map(|keys| awkward_keys(keys, &admits)).collect()
    }
}

impl<'a> Station<'_, 'a> {
    /// Checks some plans on a key.
    pub(super) fn probe<T: Copy>(
        &mut self,
        key: &Key,
        layout: &Params,
        plans: &[(T, Candidate<'a>)],
    ) -> Result<Probed<T>> {
        let Ok(task) = self.run.agenda.task(key, layout, None) else { return Ok(Probed::NotForTheOp) };
        let mut task = self.run.side_task(task);
        let damned = |task: &Task<'_>, candidate: &Candidate<'_>| {
            let rejection = task.tried.get(&candidate.id)?.1.result().err().filter(|it| is_damning(it))?;
            Some(format!("on {key}: {rejection}"))
        };
        match self.screen_all(&mut task, &Vec::from_iter(plans.iter().map(|(_, it)| it.clone())), 0.0) {
            // Waiting for it again on key after key would cost too much.
            Err(Error::Reference { rejection, .. }) if rejection.reason == Reason::Timeout => {
                return Ok(Probed::Failures(Vec::new()));
            }
            Err(Error::Reference { .. }) => return Ok(Probed::NotForTheOp),
            screened => screened?,
        }
        let failures = Vec::from_iter(plans.iter().filter_map(|(tag, it)| Some((*tag, damned(&task, it)?))));
        let default = Vec::from_iter(task.defaults.first().filter(|_| !failures.is_empty()).cloned());
        self.screen_all(&mut task, &default, 0.0)?;
        Ok(if default.iter().any(|it| damned(&task, it).is_some()) {
            Probed::NotForTheOp
        } else {
            Probed::Failures(failures)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_as_awkward_as_the_guards_allow() {
        let key = |[m, n]: [i64; 2]| Key::from_iter([("m", Value::Int(m)), ("n", Value::Int(n))]);
        let probes = |unit: usize| {
            let admits = |key: &Key| sizes(key).all(|(name, size)| name == "m" || size % unit == 0);
            awkward_keys(&[&key([512, 512]), &key([64, 128])], admits)
        };
        assert_eq!(probes(1), [[65, 128], [64, 129], [2048, 128], [64, 2048], [33, 65]].map(key));
        assert_eq!(probes(8), [[65, 128], [64, 136], [2048, 128], [64, 2048], [33, 72]].map(key));
        assert_eq!(probes(512), [[513, 512], [512, 1536], [2048, 512], [512, 2048], [257, 512]].map(key));
        assert_eq!(probes(1000), []);
    }
}
