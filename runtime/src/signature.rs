//! An op's arguments, as a table states them.

use crate::arith::Number;
use crate::{Formula, Type};

/// The most arguments that an op may have.
pub const MAX_ARGS: usize = 64;

/// What an op does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reads it.
    Read,
    /// Writes all of it, whatever it held.
    Write,
    /// Updates it in place.
    ReadWrite,
}

/// What a buffer holds while candidates are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Fill {
    /// Seeded values: floats from -1 to 1, integers over a byte's range.
    Random,
    /// One value throughout.
    Constant(Number),
    /// Seeded values from the first bound up to, but not including, the second.
    Range(Number, Number),
}

/// How far an output may lie from the reference's.
///
/// An element passes if `|got - expected| <= absolute + relative * max(|expected|, typical)`, where
/// `typical` is the geometric mean of the ordinary expected magnitudes. So a sum that cancels to
/// almost nothing is not held to its own size, and tiny outputs are not waved through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The share of the expected value.
    pub relative: f64,
    /// The fixed part.
    pub absolute: f64,
}

impl Tolerance {
    /// No difference at all.
    pub const EXACT: Self = Self { relative: 0.0, absolute: 0.0 };

    /// The default for a type: room for another order of summation, and for flushed subnormals.
    pub const fn of(of: Type) -> Self {
        let (relative, absolute) = match of {
            Type::F64 => (1e-10, 1e-307),
            Type::F32 => (1e-4, 1.2e-38),
            Type::F16 => (2e-3, 6e-8),
            Type::Bf16 => (1.6e-2, 1.2e-38),
            _ => return Self::EXACT,
        };
        Self { relative, absolute }
    }
}

/// A buffer that the caller passes. `C` is the op's [`Call`](crate::Op::Call).
#[derive(Debug)]
pub struct Buffer<C> {
    /// Its name in the spec.
    pub name: &'static str,
    /// The type of its elements.
    pub of: Type,
    /// What the op does with it.
    pub access: Access,
    /// The number of elements.
    pub len: Formula<C, i64>,
    /// What the live tuner fills its stand-in with; `None` where tuning read a file.
    pub fill: Option<Formula<C, Fill>>,
    /// How closely the live tuner compares it.
    pub tolerance: Tolerance,
    /// Whether it is timed out of cache.
    pub cold: bool,
}

/// One argument of an op. `C` is the op's [`Call`](crate::Op::Call).
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Arg<C> {
    /// A buffer that the caller passes.
    Buffer(Buffer<C>),
    /// A scalar that the caller passes.
    Passed { name: &'static str, of: Type },
    /// A scalar that follows from the call.
    Derived { name: &'static str, of: Type, value: Formula<C, Number> },
    /// A part of the workspace. Each plan has its own length for it.
    Scratch { name: &'static str, of: Type, zeroed: bool },
}
