//! One launch of a plan, and the arguments that it gets where the plan has several.

use crate::arith::Number;
use crate::{Formula, Geometry, Op, Type};

/// One launch of a plan.
#[non_exhaustive]
pub struct Step<O: Op> {
    /// What runs.
    pub code: &'static O::Code,
    /// Its geometry for a call.
    pub geometry: Formula<O::Call, Geometry>,
    /// What it takes. With none listed, it takes the op's arguments as they are.
    pub args: &'static [Formula<O::Call, Passed>],
}

/// An argument of a step. Indices past the op's own arguments are those of the plan's temporaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Passed {
    /// The argument at this index.
    Same(usize),
    /// Some of the buffer at an index, seen as elements of a type.
    Part { index: usize, of: Type, start: usize, len: usize, writable: bool },
    /// A scalar of the step's own.
    Scalar { of: Type, bits: u64 },
    /// No buffer, as a Rust function that runs in place gets for the one that it would read.
    Absent,
}

impl Passed {
    /// A part that the step reads, if memory could hold it.
    #[inline]
    pub fn read(index: usize, of: Type, start: i64, len: i64) -> Option<Self> {
        Self::part(index, of, [start, len], false)
    }

    /// A part that it writes.
    #[inline]
    pub fn written(index: usize, of: Type, start: i64, len: i64) -> Option<Self> {
        Self::part(index, of, [start, len], true)
    }

    #[inline]
    fn part(index: usize, of: Type, [start, len]: [i64; 2], writable: bool) -> Option<Self> {
        let (start, len): (usize, usize) = (start.try_into().ok()?, len.try_into().ok()?);
        start.checked_add(len)?.checked_mul(of.size()).map(|_| Self::Part { index, of, start, len, writable })
    }

    /// A scalar whose value fits its type.
    #[inline]
    pub fn scalar(of: Type, value: Number) -> Option<Self> {
        of.encode(value).map(|bits| Self::Scalar { of, bits })
    }
}
