//! The versions of Triton that are supported.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The minor versions of Triton 3 whose convention is known.
const KNOWN: RangeInclusive<u32> = 6..=9;

/// A version of Triton whose convention is known.
#[derive(Clone, Debug, Default)]
pub struct TritonVersion {
    text: String,
    pub minor: u32,
}

impl TritonVersion {
    /// Returns the version as `triton.__version__` has it.
    pub fn number(&self) -> &str {
        &self.text
    }

    /// Returns the known versions as pip takes them.
    pub fn requirement() -> String {
        format!("triton>=3.{},<3.{}", KNOWN.start(), KNOWN.end() + 1)
    }
}

impl FromStr for TritonVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minor = text.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse().ok());
        match minor.filter(|minor| KNOWN.contains(minor)) {
            Some(minor) => Ok(Self { text: text.into(), minor }),
            None => Err(format!("has Triton {text}, whose calling convention this pretune does not know")),
        }
    }
}

impl fmt::Display for TritonVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Triton {}", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_with_a_known_convention_are_accepted() {
        let is_known = |text: &str| text.parse::<TritonVersion>().is_ok();
        assert_eq!(["3.6.0", "3.9.1+git12ab"].map(is_known), [true; 2]);
        assert_eq!(["3.5.1", "3.10.0", "3.60.0", "4.6.0", "nightly"].map(is_known), [false; 5]);
    }
}
