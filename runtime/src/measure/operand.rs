//! A problem's arguments as plain data, before they are laid out on a device.

use crate::Type;
use crate::signature::{Access, Fill, Tolerance};

/// One argument of a problem.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Operand {
    Buffer(Buffer),
    Scalar { of: Type, bits: u64 },
    Scratch { name: String, of: Type, zeroed: bool },
}

/// A buffer of a problem.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Buffer {
    pub name: String,
    pub of: Type,
    pub len: usize,
    pub access: Access,
    pub contents: Contents,
    pub tolerance: Tolerance,
    pub cold: bool,
}

/// What an input holds.
#[derive(Clone, Debug)]
pub enum Contents {
    /// Values drawn on the device.
    Generated(Fill),
    /// These bytes.
    Given(Vec<u8>),
}
