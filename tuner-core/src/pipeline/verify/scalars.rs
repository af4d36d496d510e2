//! Finds the guard that keeps a plan from the values of a scalar on which it fails, as the default does.

use pretune::measure::Rejection;
use pretune_schema::expr::{Bindings, Comparison, ExprNode};
use pretune_schema::{Expr, Map, ScalarSpec, Scope, Value};

/// The conditions on a scalar `x` that are tried, the weakest first.
const CONDITIONS: [&str; 9] = [
    "x != 0",
    "x >= 0",
    "x > 0",
    "x <= 1",
    "-1 <= x <= 1",
    "0 <= x <= 1",
    "0 < x <= 1",
    "0 <= x < 1",
    "0 < x < 1",
];

/// How a plan did on values of one scalar other than its sample.
#[derive(Default)]
pub struct ScalarOutcomes {
    pub passed: Vec<Value>,
    pub failed: Vec<(Value, Rejection)>,
}

impl ScalarOutcomes {
    /// Returns a condition that holds on the sample in `call`, and on none of the values that failed.
    ///
    /// If no simple one fits, the scalar must equal its sample. That cannot be said of a sample that depends on the
    /// key, and then there is no guard.
    pub fn guard(&self, scalar: &ScalarSpec, call: &Scope) -> Option<Expr> {
        let (name, sample) = (ExprNode::Name(scalar.name.to_string()), call.lookup(&scalar.name)?);
        let separates = |condition: &Expr| {
            let holds = |value: &Value| condition.holds(&Map::from_iter([("x", value.clone())]));
            holds(&sample) && self.passed.iter().all(holds) && !self.failed.iter().any(|(it, _)| holds(it))
        };
        // A pass on the sample alone says nothing of the values around it.
        let simple = CONDITIONS.iter().filter(|_| !self.passed.is_empty()).flat_map(|text| text.parse());
        if let Some(condition) = simple.into_iter().find(separates) {
            return Some(condition.root().replace(&|_| Some(name.clone())).into());
        }
        let is_constant = scalar.sample.as_ref()?.root().names().is_empty();
        let equality = ExprNode::Compare(name.into(), vec![(Comparison::Equal, ExprNode::Value(sample))]);
        is_constant.then(|| equality.into())
    }
}
