//! Why a chain has no route.

use std::fmt;

use crate::{Chain, Place};

/// Why a kernel may not write to a place. A kernel that breaks a later rule has met the earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rule {
    /// It has no form that reads the data's layout, which is this.
    CannotRead(String),
    /// It would not run in place.
    MustBeInPlace,
    /// It would.
    CannotBeInPlace,
    /// The place is the input, which is protected.
    InputIsProtected,
    /// It is the last, and would not leave the data in the output.
    MustEndInOutput,
    /// It is the last, and would not write this layout.
    MustEndAs(String),
    /// The place may not hold this layout.
    CannotHold(String),
    /// What it writes is too large for the place.
    DoesNotFit,
    /// It would read or write a buffer with gaps, and takes no pitch.
    NeedsPitch,
    /// In place, its rows would move within a buffer that has gaps.
    PitchWouldChange,
    /// The temporaries would take at least this many bytes, which is over the cap.
    Workspace(usize),
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CannotRead(layout) => write!(f, "it does not read the layout `{layout}`"),
            Self::MustBeInPlace => f.write_str("it must run in place"),
            Self::CannotBeInPlace => f.write_str("it cannot run in place"),
            Self::InputIsProtected => f.write_str("the op does not let its input be written"),
            Self::MustEndInOutput => f.write_str("the chain must end in the output"),
            Self::MustEndAs(layout) => write!(f, "the chain must end in the layout `{layout}`"),
            Self::CannotHold(layout) => write!(f, "that may not hold the layout `{layout}`"),
            Self::DoesNotFit => f.write_str("what it writes does not fit there"),
            Self::NeedsPitch => f.write_str("a buffer has gaps between its rows, and it takes no pitch"),
            Self::PitchWouldChange => f.write_str("it would change the pitch in place"),
            Self::Workspace(bytes) => {
                write!(f, "the temporaries would take {bytes} bytes, which is over the cap")
            }
        }
    }
}

/// Why a chain has no route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The chain is past a limit or makes no sense, in this way.
    Invalid(String),
    /// No route gets past a step.
    Stuck {
        /// Its place in the chain.
        step: usize,
        /// Its kernel's name.
        name: String,
        /// For each place, the rule that stopped the attempt which came nearest to writing it.
        rules: Vec<(Place, Rule)>,
    },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(why) => f.write_str(why),
            Self::Stuck { step, name, rules } => {
                write!(f, "step {}, `{name}`, has nowhere to write", step + 1)?;
                rules.iter().try_for_each(|(place, rule)| write!(f, "\n  {place}: {rule}"))
            }
        }
    }
}

impl std::error::Error for Refusal {}

impl Chain {
    pub(crate) fn validate(&self, routes: usize) -> Result<(), Refusal> {
        let kernels = || self.steps.iter().flat_map(|step| step.fused.iter().chain([&step.kernel]));
        let overlaps = |end: &crate::End| end.extent.rows > 1 && end.pitch_bytes < end.extent.row_bytes;
        let why = if !(1..=Self::MAX_STEPS).contains(&self.steps.len()) {
            format!("a chain has 1 to {} steps, and this one has {}", Self::MAX_STEPS, self.steps.len())
        } else if let Some(kernel) = kernels().find(|it| !(1..=Self::MAX_FORMS).contains(&it.forms.len())) {
            format!("`{}` must have 1 to {} forms", kernel.name, Self::MAX_FORMS)
        } else if let Some(kernel) = self.steps.last().and_then(|step| step.fused.as_ref()) {
            format!("`{}` has no next step to fuse; give it to the step before", kernel.name)
        } else if self.temporaries.len() > Self::MAX_TEMPORARIES {
            format!("a chain has at most {} temporaries", Self::MAX_TEMPORARIES)
        } else if overlaps(&self.input) || overlaps(&self.output) {
            "the rows of the input or the output overlap; make the pitch at least a row's bytes".into()
        } else if !(1..=Self::MAX_ROUTES).contains(&routes) {
            format!("ask for 1 to {} routes", Self::MAX_ROUTES)
        } else {
            return Ok(());
        };
        Err(Refusal::Invalid(why))
    }
}
