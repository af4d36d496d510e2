//! Simple conditions on a key's sizes, and the search for conditions that separate two sets of keys.

use pretune_schema::expr::{Binary, Comparison, ExprNode};
use pretune_schema::{Expr, Key, Text, Value};

/// The largest number whose multiples are looked for.
const MOST_MULTIPLE: usize = 4096;

/// Returns the sizes of a key, without its kinds.
pub fn sizes(key: &Key) -> impl Iterator<Item = (&Text, usize)> {
    key.iter().filter_map(
        |(name, value)| if let Value::Int(size) = value { Some((name, *size as usize)) } else { None },
    )
}

/// Returns the size of this name, or 0 if the key has none.
pub fn size(key: &Key, field: &str) -> usize {
    if let Some(Value::Int(size)) = key.get(field) { *size as usize } else { 0 }
}

/// Returns a copy of a key with one size changed.
pub fn resized(key: &Key, field: &str, size: usize) -> Key {
    key.with(&Key::from_iter([(field, Value::Int(size.try_into().unwrap_or(i64::MAX)))]))
}

/// Returns the product of a key's sizes, as a measure of its work.
pub fn volume(key: &Key) -> usize {
    sizes(key).fold(1, |volume, (_, size)| volume.saturating_mul(size.max(1)))
}

/// The product of one or more sizes, by their names.
#[derive(Clone, Debug, PartialEq)]
pub struct Term(pub Vec<Text>);

impl Term {
    /// Returns a term for each size of a key, for each pair of sizes, and for all together.
    fn all(key: &Key) -> Vec<Self> {
        let names = Vec::from_iter(sizes(key).map(|(name, _)| name.clone()));
        let mut terms = Vec::from_iter(names.iter().map(|name| Self(vec![name.clone()])));
        for (index, first) in names.iter().enumerate() {
            terms.extend(names[index + 1..].iter().map(|second| Self(vec![first.clone(), second.clone()])));
        }
        terms.extend((names.len() > 2).then_some(Self(names)));
        terms
    }

    pub fn of(&self, key: &Key) -> usize {
        self.0.iter().fold(1, |product, name| product.saturating_mul(size(key, name)))
    }

    fn node(&self) -> ExprNode {
        let factors = self.0.iter().map(|name| ExprNode::Name(name.to_string()));
        factors.reduce(|a, b| ExprNode::Binary(Binary::Multiply, a.into(), b.into())).unwrap_or(number(1))
    }
}

fn number(value: usize) -> ExprNode {
    ExprNode::Value(Value::Int(value.try_into().unwrap_or(i64::MAX)))
}

/// A condition of the kind that kernels tend to assume.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Multiple(Term, usize),
    PowerOfTwo(Term),
    Equal(Text, Text),
    AtMost(Term, usize),
    AtLeast(Term, usize),
}

impl Condition {
    pub fn holds(&self, key: &Key) -> bool {
        match self {
            Self::Multiple(term, unit) => term.of(key).is_multiple_of(*unit),
            Self::PowerOfTwo(term) => term.of(key).count_ones() <= 1,
            Self::Equal(a, b) => size(key, a) == size(key, b),
            Self::AtMost(term, most) => term.of(key) <= *most,
            Self::AtLeast(term, least) => term.of(key) >= *least,
        }
    }

    pub fn expr(&self) -> Expr {
        let compare = |left: ExprNode, how, right| ExprNode::Compare(left.into(), vec![(how, right)]).into();
        let apply =
            |operator, left: ExprNode, right: ExprNode| ExprNode::Binary(operator, left.into(), right.into());
        match self {
            Self::Multiple(term, unit) => {
                compare(apply(Binary::Modulo, term.node(), number(*unit)), Comparison::Equal, number(0))
            }
            Self::PowerOfTwo(term) => {
                let less_one = apply(Binary::Subtract, term.node(), number(1));
                compare(apply(Binary::BitAnd, term.node(), less_one), Comparison::Equal, number(0))
            }
            Self::Equal(a, b) => {
                compare(ExprNode::Name(a.to_string()), Comparison::Equal, ExprNode::Name(b.to_string()))
            }
            Self::AtMost(term, most) => compare(term.node(), Comparison::LessOrEqual, number(*most)),
            Self::AtLeast(term, least) => compare(term.node(), Comparison::GreaterOrEqual, number(*least)),
        }
    }

    /// Returns the conditions that exclude `bad`, simplest first. Each bound lies at the nearest of the
    /// `good` keys.
    fn excluding(bad: &Key, good: &[&Key]) -> Vec<Self> {
        let (terms, mut conditions) = (Term::all(bad), Vec::new());
        for term in &terms {
            let has_multiples = |&unit: &usize| good.iter().any(|key| term.of(key).is_multiple_of(unit));
            let units = (2..=MOST_MULTIPLE).filter(has_multiples);
            conditions.extend(units.map(|unit| Self::Multiple(term.clone(), unit)));
        }
        for term in &terms {
            conditions.push(match &term.0[..] {
                [a, b] => Self::Equal(a.clone(), b.clone()),
                _ => Self::PowerOfTwo(term.clone()),
            });
        }
        for term in terms {
            let (values, limit) = (good.iter().map(|key| term.of(key)), term.of(bad));
            let most = values.clone().filter(|&it| it < limit).max();
            conditions.extend(most.map(|most| Self::AtMost(term.clone(), most)));
            conditions.extend(values.filter(|&it| it > limit).min().map(|least| Self::AtLeast(term, least)));
        }
        conditions.retain(|condition| !condition.holds(bad));
        conditions
    }

    fn count(&self, keys: &[&Key]) -> usize {
        keys.iter().filter(|key| self.holds(key)).count()
    }
}

/// Looks for a few conditions that all `passes` meet, and of which every failure breaks at least one.
///
/// A kernel that drops a tail is often right on a size below one tile, so such a pass counts only if it is `tuned`.
pub fn separate(passes: &[&Key], tuned: impl Fn(&Key) -> bool, failures: &[&Key]) -> Option<Vec<Condition>> {
    let spares = |condition: &Condition, key: &Key| {
        let is_below_a_tile = matches!(condition, Condition::Multiple(term, unit) if term.of(key) < *unit);
        condition.holds(key) || (is_below_a_tile && !tuned(key))
    };
    let (mut chosen, mut left) = (Vec::new(), failures.to_vec());
    while let Some(failure) = left.first() {
        let mut fitting = Condition::excluding(failure, passes);
        fitting.retain(|it| it.count(passes) > 0 && passes.iter().all(|key| spares(it, key)));
        let best = fitting.into_iter().min_by_key(|condition| condition.count(&left))?;
        left.retain(|key| best.holds(key));
        chosen.push(best);
    }
    // A later condition may make an earlier one needless, as a multiple of 16 does one of 2.
    for index in (0..chosen.len()).rev() {
        let others = || chosen.iter().enumerate().filter(|(other, _)| *other != index);
        if failures.iter().all(|key| others().any(|(_, condition)| !condition.holds(key))) {
            chosen.remove(index);
        }
    }
    Some(chosen)
}

/// Returns conditions that exclude every `bad` key and as few `good` keys as possible, or `None` if they
/// exclude all.
///
/// No probe confirms these conditions, so among equally good ones the strictest multiple is taken.
pub fn avoid(good: &[&Key], bad: &[&Key]) -> Option<Vec<Condition>> {
    let (mut chosen, mut good, mut bad) = (Vec::new(), good.to_vec(), bad.to_vec());
    while let Some(key) = bad.first() {
        let merit = |it: &Condition| {
            let unit = if let Condition::Multiple(Term(factors), unit) = it {
                (factors.len() == 1, *unit)
            } else {
                (true, 0)
            };
            (it.count(&good), std::cmp::Reverse(it.count(&bad)), unit)
        };
        let best = Condition::excluding(key, &good).into_iter().rev().max_by_key(merit)?;
        good.retain(|key| best.holds(key));
        bad.retain(|key| best.holds(key));
        chosen.push(best);
    }
    (!good.is_empty()).then_some(chosen)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn key([m, n]: [usize; 2]) -> Key {
        Key::from_iter([("m", Value::Int(m as i64)), ("n", Value::Int(n as i64))])
    }

    pub fn text(conditions: Option<Vec<Condition>>) -> Option<String> {
        conditions.map(|all| Vec::from_iter(all.iter().map(|it| it.expr().to_string())).join(" and "))
    }

    #[test]
    fn a_condition_and_its_guard_agree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = || key([(); 2].map(|()| random.usize(0..40)));
        for _ in 0..50 {
            let (bad, good, asked) = (any(), any(), any());
            for condition in Condition::excluding(&bad, &[&good]).into_iter().step_by(7) {
                let guard: Expr = condition.expr().to_string().parse().unwrap();
                assert_eq!(guard.holds(&asked), condition.holds(&asked), "{guard} on {asked}");
            }
        }
    }

    #[test]
    fn slow_keys_are_avoided_at_the_least_cost_to_fast_ones() {
        let avoided = |good: &[[usize; 2]], bad: &[[usize; 2]]| {
            let [good, bad] = [good, bad].map(|keys| Vec::from_iter(keys.iter().copied().map(key)));
            text(avoid(&Vec::from_iter(&good), &Vec::from_iter(&bad)))
        };
        assert_eq!(avoided(&[[3, 64], [8, 80], [9, 256]], &[[8, 65], [8, 68]]).unwrap(), "n % 16 == 0");
        assert_eq!(avoided(&[[64, 3], [3, 64], [17, 17]], &[[64, 64]]).unwrap(), "m * n <= 289");
        assert_eq!(avoided(&[], &[[64, 64]]), None);
    }
}
