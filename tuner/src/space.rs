//! The candidates of a source: the combinations of its parameters that meet its conditions.

use std::collections::BTreeSet;

use pretune::measure::mix;
use pretune_schema::expr::Bindings;
use pretune_schema::{Expr, Map, Params, Recipe, Text, Value};

/// The most candidates of a source that are listed in full, and the most steps that may take.
pub const MAX_LISTED: usize = 200_000;
const MAX_STEPS: usize = 50_000_000;

/// Parameters in the order in which they are chosen. Each condition waits at the first place where
/// it can be decided, so that a bad prefix is dropped with all that would follow it.
pub struct Space<'a> {
    axes: Vec<(&'a Text, &'a [Value])>,
    checks: Vec<Vec<&'a Expr>>,
}

/// The values chosen so far, by their places.
struct Prefix<'a>(&'a Space<'a>, &'a [usize]);

impl Bindings for Prefix<'_> {
    fn lookup(&self, name: &str) -> Option<Value> {
        let mut chosen = self.0.axes.iter().zip(self.1);
        chosen.find(|((axis, _), _)| axis.as_str() == name).map(|((_, values), &place)| values[place].clone())
    }
}

/// Whether a condition names something other than parameters, and so depends on the call.
pub fn is_guard(condition: &Expr, params: &Map<Vec<Value>>) -> bool {
    condition.root().names().into_iter().any(|name| params.get(name).is_none())
}

impl<'a> Space<'a> {
    pub fn new(params: &'a Map<Vec<Value>>, recipe: &'a Recipe) -> Self {
        let axes: Vec<_> = params.iter().map(|(name, values)| (name, values.as_slice())).collect();
        let mut checks = vec![Vec::new(); axes.len() + 1];
        for condition in recipe.require.iter().filter(|condition| !is_guard(condition, params)) {
            let names = condition.root().names();
            let last = axes.iter().rposition(|(axis, _)| names.contains(&axis.as_str()));
            checks[last.map_or(0, |axis| axis + 1)].push(condition);
        }
        Self { axes, checks }
    }

    fn allows(&self, places: &[usize]) -> bool {
        self.checks[places.len()].iter().all(|condition| condition.holds(&Prefix(self, places)))
    }

    fn params(&self, places: &[usize]) -> Params {
        let chosen = self
            .axes
            .iter()
            .zip(places)
            .map(|(&(name, values), &place)| (name.clone(), values[place].clone()));
        chosen.collect::<Params>().sorted()
    }

    /// Every candidate, unless there are too many to list.
    pub fn list(&self) -> Option<Vec<Params>> {
        let (mut found, mut steps) = (Vec::new(), 0);
        self.extend(&mut Vec::new(), &mut found, &mut steps)?;
        Some(found.iter().map(|places| self.params(places)).collect())
    }

    fn extend(&self, places: &mut Vec<usize>, found: &mut Vec<Vec<usize>>, steps: &mut usize) -> Option<()> {
        *steps += 1;
        match self.axes.get(places.len()) {
            _ if !self.allows(places) => {}
            None => found.push(places.clone()),
            Some((_, values)) => {
                for place in 0..values.len() {
                    places.push(place);
                    self.extend(places, found, steps)?;
                    places.pop();
                }
            }
        }
        (found.len() <= MAX_LISTED && *steps <= MAX_STEPS).then_some(())
    }

    /// Up to `count` distinct candidates, drawn without listing the space.
    pub fn sample(&self, count: usize, seed: u64) -> Vec<Params> {
        let draw = |attempt: u64| {
            let mut places = Vec::new();
            for (_, values) in &self.axes {
                places.push((mix(mix(seed, attempt), places.len() as u64) % values.len() as u64) as usize);
                self.allows(&places).then_some(())?;
            }
            Some(places)
        };
        let mut seen = BTreeSet::new();
        let distinct =
            (0..MAX_STEPS as u64 / 10).filter_map(draw).filter(|places| seen.insert(places.clone()));
        distinct.take(count).map(|places| self.params(&places)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(axes: &[&str], values: i64, require: &[&str]) -> (Map<Vec<Value>>, Recipe) {
        let params = axes.iter().map(|&name| (name, (1..=values).map(Value::Int).collect())).collect();
        (params, {
            let mut recipe = Recipe::default();
            recipe.require = require.iter().map(|text| text.parse().unwrap()).collect();
            recipe
        })
    }

    #[test]
    fn conditions_on_parameters_prune_and_guards_do_not() {
        let (params, recipe) = source(&["B", "A"], 3, &["A * B <= 2", "n % A == 0"]);
        let listed: Vec<String> =
            Space::new(&params, &recipe).list().unwrap().iter().map(ToString::to_string).collect();
        assert_eq!(listed, ["A=1 B=1", "A=2 B=1", "A=1 B=2"]);
    }

    #[test]
    fn a_vast_space_is_sampled_and_not_listed() {
        let (params, recipe) = source(&["A", "B", "C", "D", "E", "F"], 100, &["A < B"]);
        let space = Space::new(&params, &recipe);
        assert!(space.list().is_none());
        let sample = space.sample(50, 1);
        assert_eq!(
            sample.iter().filter(|params| params.get("A") < params.get("B")).collect::<BTreeSet<_>>().len(),
            50
        );
        assert_eq!(sample, space.sample(50, 1));
    }
}
