//! Plans that call cuBLASLt, cuBLAS or cuDNN, as plain data. Nothing here needs those libraries.
//!
//! A [`Routine`] holds an [`Operation`], a [`Policy`], and the settings that name one of the library's
//! kernels. The sizes are not part of it: the driver reads them from the op's arguments on each call.

mod conv;
mod matmul;
mod operation;
mod policy;
mod release;
#[cfg(feature = "std")]
mod settings;

pub use self::conv::{Conv, Layout, Pass};
pub use self::matmul::{Activation, Counts, Matmul, Order, Scales};
pub use self::policy::{Erratum, Note, Notes, Policy};
pub use self::release::{Library, Release, Version};
#[cfg(feature = "std")]
pub use self::settings::Settings;

// The hidden exports are only for generated code and pretune's other crates.
#[cfg(feature = "std")]
#[doc(hidden)]
pub use self::settings::Suggestion;
#[doc(hidden)]
pub use {
    self::{conv::ConvSizes, matmul::MatmulSizes, policy::Exclusion},
    crate::Type,
};

// The fields after the semicolon are left out of stored files while they have their default values. Stored
// digests depend on that, so a new field must go there.
operation::operations! {
    Matmul by CublasLt { a: Type, b: Type, out: Type; order: Order, bias: bool, activation: Activation, grouped: bool, accumulate: bool, scales: Scales, counts: Counts }
    Conv by Cudnn { of: Type, pass: Pass, layout: Layout; bias: bool, relu: bool }
}

/// The implementation that computes an [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Provider {
    /// cuBLASLt, with an algorithm.
    CublasLt,
    /// Plain cuBLAS, which chooses its own kernel.
    Cublas,
    /// cuDNN's graph API, with an engine and its knobs.
    Cudnn,
    /// pretune's own simple kernel, in double precision. For a large problem it computes only a sample of the
    /// output.
    Reference,
}

/// A way to ask a library for candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Generator {
    /// The list that the library's heuristic returns. For cuDNN this is heuristic mode A.
    Heuristic,
    /// The list of cuDNN's heuristic mode B.
    HeuristicB,
    /// cuDNN's fallback list.
    Fallback,
    /// The space beyond the heuristics: cuBLASLt's algorithms and their attributes, or cuDNN's engines and
    /// their knobs.
    Search,
}

/// A call of a library.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Routine<'a> {
    /// What the call computes.
    pub operation: Operation,
    /// The limits on the kernels that the call may use.
    pub policy: Policy<'a>,
    /// The implementation that is called.
    pub provider: Provider,
    /// The settings that name the kernel. If they are empty, the library's first choice that the policy
    /// allows is used.
    pub settings: &'a [(&'a str, i64)],
}
