//! Names a library's kernel by its attributes, which stay valid when the library's lists are reordered.

use std::fmt;
use std::str::FromStr;

use super::Notes;

/// cuBLASLt's algorithm and its attributes, or cuDNN's engine and its knobs, sorted by name.
///
/// The text form is `engine=5 k2=1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Settings(Vec<(String, i64)>);

impl Settings {
    /// Returns the value of the setting that has this name.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Returns each setting's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }

    /// Whether there are no settings, which leaves the choice of kernel to the library.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns how many kernels the library is known to launch with these settings. Split-K needs a second one, to add up
    /// the partial sums or to clear their counters.
    #[doc(hidden)]
    pub fn kernels(&self) -> usize {
        1 + usize::from(self.get("split_k").is_some_and(|parts| parts > 1))
    }
}

impl<N: Into<String>> FromIterator<(N, i64)> for Settings {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs.into_iter().map(|(name, value)| (name.into(), value)));
        pairs.sort();
        Self(pairs)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter().map(|(name, value)| format!("{name}={value}"))).join(" "))
    }
}

impl FromStr for Settings {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = |word: &str| {
            word.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)))
        };
        text.split_whitespace().map(pair).collect::<Option<_>>().ok_or("write settings as in `engine=5 k2=1`")
    }
}

/// A kernel that a library offers for a problem.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Suggestion {
    pub settings: Settings,
    pub notes: Notes,
    pub workspace_bytes: usize,
}

impl Suggestion {
    /// Makes a suggestion from its fields.
    pub fn new(settings: Settings, notes: Notes, workspace_bytes: usize) -> Self {
        Self { settings, notes, workspace_bytes }
    }
}
