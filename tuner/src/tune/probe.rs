//! Checks a plan on sizes that were not tuned, before it may be predicted for any.
//!
//! Tuned sizes are mostly round, and a kernel that drops the tail of any other is common. Its guards
//! ought to say so, but nothing has needed them to until now.

use pretune_predict::reach;
use pretune_schema::{Key, Params, Value};

use super::Run;
use super::cover::is_damning;
use super::station::Station;
use crate::Error;
use crate::candidate::Candidate;
use crate::error::Result;

fn sizes(key: &Key) -> impl Iterator<Item = (&str, i64)> {
    key.iter().filter_map(
        |(name, value)| if let Value::Int(size) = value { Some((name.as_str(), *size)) } else { None },
    )
}

/// Around the smallest key that a plan admits: each size a little larger, and all as small as predictions reach.
///
/// Each size takes the least round step that the plan admits.
fn awkward_keys<'k>(tuned: impl Iterator<Item = &'k Key>, admits: impl Fn(&Key) -> bool) -> Vec<Key> {
    let volume = |key: &&Key| sizes(key).fold(1_i64, |volume, (_, size)| volume.saturating_mul(size.max(1)));
    let mut tuned = Vec::from_iter(tuned);
    tuned.sort_by_key(volume);
    let Some(&base) = tuned.iter().find(|key| admits(key)) else { return Vec::new() };
    // From a size on, the first odd multiple of the least power of two that is admitted.
    let from = |key: &Key, field: &str, least: i64| {
        let steps = (0..20).map(|power| ((((least - 1) >> power) + 1) | 1).saturating_mul(1 << power));
        let within_reach = steps.take_while(|&size| size as usize <= reach(0, least as usize).1);
        within_reach.map(|size| key.with(&Key::from_iter([(field, Value::Int(size))]))).find(&admits)
    };
    let least = |size: i64| reach(size as usize, 0).0.max(1) as i64;
    let smallest =
        sizes(base).fold(base.clone(), |key, (field, size)| from(&key, field, least(size)).unwrap_or(key));
    let larger = sizes(base).filter_map(|(field, size)| from(base, field, size.saturating_add(1)));
    larger.chain([smallest]).filter(|key| !tuned.contains(&key)).collect()
}

impl Run<'_, '_> {
    /// The keys to check a plan on. There are none for an op whose data exists only for its own keys.
    pub(super) fn probe_keys<'k>(
        &self,
        tuned: impl Iterator<Item = &'k Key>,
        admits: impl Fn(&Key) -> bool,
    ) -> Vec<Key> {
        let spec = self.agenda.spec;
        let has_files =
            self.agenda.reference.is_none() || spec.signature.buffers().any(|it| it.is_from_a_file());
        if has_files { Vec::new() } else { awkward_keys(tuned, admits) }
    }
}

impl<'a> Station<'_, 'a> {
    /// Those of some plans that fail on a key, each by its tag and with what happened.
    ///
    /// A key on which the reference or the default fails is not one that the op is for, and says nothing.
    pub(super) fn probe<T: Copy>(
        &mut self,
        key: &Key,
        layout: &Params,
        plans: &[(T, Candidate<'a>)],
    ) -> Result<Vec<(T, String)>> {
        let Ok(task) = self.run.agenda.task(key, layout, None) else { return Ok(Vec::new()) };
        let mut task = self.run.side_task(task);
        let damned = |task: &super::Task<'_>, candidate: &Candidate<'_>| {
            let rejection = task.tried.get(&candidate.id)?.1.result().err().filter(|it| is_damning(it))?;
            Some(format!("on {key}: {rejection}"))
        };
        match self.screen_all(&mut task, &Vec::from_iter(plans.iter().map(|(_, it)| it.clone())), 0.0) {
            Err(Error::Reference { .. }) => return Ok(Vec::new()),
            screened => screened?,
        }
        let failures = Vec::from_iter(plans.iter().filter_map(|(tag, it)| Some((*tag, damned(&task, it)?))));
        let default = Vec::from_iter(task.defaults.first().filter(|_| !failures.is_empty()).cloned());
        self.screen_all(&mut task, &default, 0.0)?;
        Ok(if default.iter().any(|it| damned(&task, it).is_some()) { Vec::new() } else { failures })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_as_awkward_as_the_guards_allow() {
        let key = |m, n| Key::from_iter([("m", Value::Int(m)), ("n", Value::Int(n))]);
        let probes = |unit: i64| {
            let admits = |key: &Key| sizes(key).all(|(name, size)| name == "m" || size % unit == 0);
            awkward_keys([key(512, 512), key(64, 128)].iter(), admits)
        };
        assert_eq!(probes(1), [key(65, 128), key(64, 129), key(33, 65)]);
        assert_eq!(probes(8), [key(65, 128), key(64, 136), key(33, 72)]);
        assert_eq!(probes(512), [key(513, 512), key(512, 1536), key(257, 512)]);
        assert_eq!(probes(1000), []);
    }
}
