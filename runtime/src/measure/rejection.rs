//! The reasons why a candidate is rejected. Being slow is not one of them.

use std::fmt;

use crate::{DriverError, DriverErrorKind};

/// The kinds of rejection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Reason {
    /// The candidate did not compile.
    Compile,
    /// The device refused to load or launch the candidate.
    Launch,
    /// The candidate's output differs from the reference's.
    WrongOutput,
    /// The candidate wrote outside its outputs.
    StrayWrite,
    /// The candidate faulted, panicked or aborted.
    Crash,
    /// The candidate ran past the time-out.
    Timeout,
    /// Memory ran out.
    OutOfMemory,
    /// The candidate is right, but breaks the op's policy.
    Policy,
}

impl Reason {
    /// Returns the name that results and JSON use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Compile => "compile_error",
            Self::Launch => "launch_refused",
            Self::WrongOutput => "wrong_output",
            Self::StrayWrite => "stray_write",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Policy => "against_policy",
        }
    }

    /// Whether the code itself is at fault, so that it cannot be trusted on other keys either.
    pub const fn is_defect(self) -> bool {
        matches!(self, Self::Compile | Self::WrongOutput | Self::StrayWrite | Self::Crash)
    }
}

/// The reason why a candidate was rejected, with details for a person to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Rejection {
    pub reason: Reason,
    pub detail: String,
    /// Whether a wrong output misses the tolerance by so little that rounding may be the cause.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::serde::is_default"))]
    pub marginal: bool,
}

impl Rejection {
    /// Makes a rejection with a reason and its details.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), marginal: false }
    }
}

#[doc(hidden)]
impl Rejection {
    /// Puts the circumstances of the failure in front of its details.
    #[must_use]
    pub fn under(self, circumstances: impl fmt::Display) -> Self {
        Self { detail: format!("{circumstances}, {}", self.detail), ..self }
    }

    /// Rewords the rejection as the reason why some data is outside an op's domain. `who` names the code that
    /// failed on the data, which is the reference or the default.
    #[must_use]
    pub fn blaming(self, who: &str) -> Self {
        Self { detail: format!("{who} cannot take it: {}", self.detail), ..self }
    }

    /// Whether a real call like the rejected one would go wrong or hang. A plan that is merely refused does
    /// no harm.
    pub fn is_fault(&self) -> bool {
        self.reason.is_defect() || self.reason == Reason::Timeout
    }

    /// Whether this is a fault that showed when the plan ran. A failure to compile may only be the machine's.
    pub fn is_fault_at_run_time(&self) -> bool {
        self.is_fault() && self.reason != Reason::Compile
    }

    /// Whether the kernel may be right after all: a time-out may be mere slowness, and a near miss mere rounding.
    pub fn is_in_doubt(&self) -> bool {
        self.marginal || self.reason == Reason::Timeout
    }
}

impl From<DriverError> for Rejection {
    fn from(error: DriverError) -> Self {
        let reason = match error.kind {
            DriverErrorKind::OutOfMemory => Reason::OutOfMemory,
            DriverErrorKind::Fault => Reason::Crash,
            _ => Reason::Launch,
        };
        Self::new(reason, error.message)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.name().replace('_', " "), self.detail)
    }
}

impl std::error::Error for Rejection {}
