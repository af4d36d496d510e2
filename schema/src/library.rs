//! What a library op computes and which of the library's kernels it may use, in the form that the results store.

use pretune::library::{self as runtime, Note, Operation, Provider, Routine, Version};
use serde::{Deserialize, Serialize};

use crate::common::document::is_default;
use crate::{Map, Params, Text, Value};

/// The operation, policy and errata of a `Matmul` or a `Conv`: all that its arguments do not state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LibraryOp {
    /// What the op computes.
    pub operation: Operation,
    /// The largest workspace that a plan may use.
    pub workspace_bytes: usize,
    /// A library kernel that has any of these notes is not used.
    pub blocked: runtime::Notes,
    /// Whether every plan's output must be bit-identical to the default's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch_invariant: bool,
    /// Whether the program waits for the host, so that a plan's cost there counts too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_bound: bool,
    /// The library's known faulty kernels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub errata: Vec<OwnedErratum>,
    /// The files from which errata were read, relative to the spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub errata_files: Vec<Text>,
}

/// The owned form of a [`pretune::library::Erratum`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Erratum", deny_unknown_fields)]
#[non_exhaustive]
pub struct OwnedErratum {
    pub from: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Option<Version>,
    pub settings: Map<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sizes: Map<i64>,
}

/// Converts the parameters of a library's plan to its settings. Returns `None` if any value is not an integer.
pub fn settings(params: &Params) -> Option<Vec<(&str, i64)>> {
    let setting = |value: &Value| if let Value::Int(number) = value { Some(*number) } else { None };
    params.iter().map(|(name, value)| Some((name.as_str(), setting(value)?))).collect()
}

/// Converts a library's settings to a plan's parameters. This is the inverse of [`settings`].
pub fn params(settings: &runtime::Settings) -> Params {
    settings.iter().map(|(name, value)| (name, Value::Int(value))).collect()
}

impl LibraryOp {
    /// Returns the library whose version the op's plans depend on, unless it has groups that no library takes.
    pub fn library(&self) -> Option<runtime::Library> {
        match self.operation {
            Operation::Matmul(matmul) if matmul.grouped && !matmul.suits_the_library() => None,
            operation => Some(operation.library()),
        }
    }

    /// Whether a plan must give the same bits on every run.
    pub fn is_deterministic(&self) -> bool {
        self.blocked.contains(Note::NotDeterministic)
    }

    /// Calls `borrower` with the routine that a table would hold for a plan. The routine borrows temporary lists, so it
    /// cannot be returned.
    pub fn with_routine<T>(
        &self,
        provider: Provider,
        settings: &[(&str, i64)],
        borrower: impl FnOnce(Routine<'_>) -> T,
    ) -> T {
        fn pairs(map: &Map<i64>) -> Vec<(&str, i64)> {
            map.iter().map(|(name, &value)| (name.as_str(), value)).collect()
        }
        let lists = Vec::from_iter(self.errata.iter().map(|it| (it, pairs(&it.settings), pairs(&it.sizes))));
        let errata = Vec::from_iter(lists.iter().map(|(it, settings, sizes)| runtime::Erratum {
            from: it.from,
            before: it.before.unwrap_or(Version::MAX),
            settings,
            sizes,
        }));
        let Self { operation, workspace_bytes, blocked, batch_invariant, .. } = *self;
        let policy = runtime::Policy { workspace_bytes, blocked, batch_invariant, errata: &errata };
        borrower(pretune::__private::make::routine(operation, policy, provider, settings))
    }
}
