//! Checks the arguments that a caller passes, and fills in those that it does not.

use crate::driver::{Argument, ArgumentKind, Driver, RawStream};
use crate::signature::{Access, Arg, Buffer};
use crate::table::SCRATCH_ALIGNMENT;
use crate::{DriverError, Error, Formula, Launch, Op, Supplied, Table, Type};

// Errors are made out of line and only on failure, since making and dropping one would slow every call.
#[cold]
fn mismatch(op: &'static str) -> Error {
    Error::Mismatch { op }
}

#[cold]
fn out_of_range(op: &'static str, argument: &'static str, of: Type) -> Error {
    Error::OutOfRange { op, argument, of }
}

/// Checks the arguments, trims the buffers to the key's lengths and computes the derived scalars. Returns
/// whether any output has elements.
pub fn complete<O: Op>(table: &Table<O>, call: &O::Call, args: &mut [Argument<'_>]) -> Result<bool, Error> {
    let op = table.name();
    if args.len() != table.args.len() {
        return Err(Error::Mismatch { op });
    }
    let type_of = |of: Formula<O::Call, Type>| of(call).ok_or_else(|| mismatch(op));
    let require_type = |argument, of, given: &Argument<'_>| match type_of(of)? {
        // Narrow floats may be passed as their bits.
        needed if given.of == needed || given.of == needed.on_host() => Ok(()),
        needed => Err(Error::WrongType { op, argument, needed, given: given.of }),
    };
    let mut writes_anything = false;
    for (arg, given) in table.args.iter().zip(args) {
        match *arg {
            Arg::Buffer(Buffer { optional: true, .. }) if !given.is_present() => {}
            Arg::Buffer(Buffer { name, of, access, len, .. }) => {
                let written = access != Access::Read;
                if !given.is_present() || (written && !given.is_writable()) {
                    return Err(Error::Mismatch { op });
                }
                require_type(name, of, given)?;
                let needed = len(call).and_then(|len| len.try_into().ok());
                let needed = needed.ok_or_else(|| out_of_range(op, name, Type::Usize))?;
                if given.len < needed {
                    return Err(Error::BufferTooShort { op, buffer: name, needed, given: given.len });
                }
                given.len = needed;
                writes_anything |= access.is_output() && needed > 0;
            }
            Arg::Passed { name, of } => require_type(name, of, given)?,
            Arg::Derived { name, of, value } => {
                let of = type_of(of)?;
                let bits = value(call).and_then(|value| of.encode(value));
                *given = Argument::from_bits(of, bits.ok_or_else(|| out_of_range(op, name, of))?);
            }
            Arg::Split { name, parts, total } => {
                let total = total(call).ok_or_else(|| out_of_range(op, name, Type::I64))?;
                let adds_up = |counts: &[u32]| {
                    counts.len() == parts && counts.iter().copied().map(i64::from).sum::<i64>() == total
                };
                if !given.counts().is_some_and(adds_up) {
                    return Err(Error::WrongSplit { op, argument: name, parts, total });
                }
            }
            Arg::Supplied { .. } => {}
        }
    }
    Ok(writes_anything)
}

/// Calls `ask` with placeholder arguments for a call. They have the call's derived scalars, well-aligned
/// buffers with no memory behind them, and an even division for any split.
pub fn with_outline<O: Op, T>(table: &Table<O>, call: &O::Call, ask: impl FnOnce(&[Argument<'_>]) -> T) -> T {
    let even = |arg: &Arg<O::Call>| match *arg {
        Arg::Split { parts, total, .. } => {
            let total = total(call).unwrap_or(0) as usize;
            Vec::from_iter((0..parts).map(|part| (total / parts + usize::from(part < total % parts)) as u32))
        }
        _ => Vec::new(),
    };
    let counts = Vec::from_iter(table.args.iter().map(even));
    let kind = ArgumentKind::Device { writable: false };
    let outline = |index: usize| match table.args[index] {
        Arg::Buffer(_) => Some(Argument::new(kind, Type::U8, SCRATCH_ALIGNMENT as u64, 0)),
        Arg::Derived { of, value, .. } => {
            of(call).and_then(|of| Some(Argument::from_bits(of, of.encode(value(call)?)?)))
        }
        Arg::Split { .. } => Some(Argument::slice(&counts[index])),
        _ => None,
    };
    ask(&Vec::from_iter((0..counts.len()).map(|index| outline(index).unwrap_or(Argument::SUPPLIED))))
}

/// Whether no output of a call has elements.
pub fn is_empty<O: Op>(table: &Table<O>, call: &O::Call) -> bool {
    table.args.iter().all(|arg| match *arg {
        Arg::Buffer(Buffer { access, len, .. }) if access.is_output() => len(call) == Some(0),
        _ => true,
    })
}

/// Fails as [`complete`] would for a call whose lengths or derived scalars overflow.
pub fn require_in_range<O: Op>(table: &Table<O>, call: &O::Call) -> Result<(), Error> {
    let overflow = |arg: &Arg<O::Call>| match *arg {
        Arg::Buffer(Buffer { name, len, optional: false, .. }) => {
            len(call).is_none_or(|len| len < 0).then_some((name, Type::Usize))
        }
        Arg::Derived { name, of, value } => {
            of(call).filter(|of| value(call).and_then(|it| of.encode(it)).is_none()).map(|of| (name, of))
        }
        _ => None,
    };
    table
        .args
        .iter()
        .find_map(overflow)
        .map_or(Ok(()), |(name, of)| Err(out_of_range(table.name(), name, of)))
}

/// Whether a call has any element of output. An imported op declares no arguments, so it is assumed to have
/// some.
pub fn writes_anything<O: Op>(table: &Table<O>, call: &O::Call) -> bool {
    let is_output = |arg: &Arg<O::Call>| matches!(arg, Arg::Buffer(it) if it.access.is_output() && (it.len)(call) != Some(0));
    table.args.is_empty() || table.args.iter().any(is_output)
}

/// Fills in a plan's own scalars and scratch buffers. The workspace must be aligned, and of a size that the
/// plan has admitted.
pub fn supply<O: Op>(
    driver: &impl Driver,
    launch: &Launch<O>,
    call: &O::Call,
    args: &mut [Argument<'_>],
    workspace: &Argument<'_>,
    stream: RawStream<'_>,
) -> Result<(), DriverError> {
    let mut offset = 0;
    for supply in launch.supplies {
        let given = &mut args[supply.index];
        match (supply.value)(call) {
            Some(Supplied::Scalar { of, bits }) => *given = Argument::from_bits(of, bits),
            Some(Supplied::Scratch { of, len, zeroed }) => {
                let address = if len == 0 { of.size() as u64 } else { workspace.bits + offset as u64 };
                *given = Argument::new(workspace.kind, of, address, len);
                offset = (offset + given.bytes()).next_multiple_of(SCRATCH_ALIGNMENT);
                if zeroed && len > 0 {
                    // SAFETY: this is a part of the caller's workspace.
                    unsafe { driver.zero(given, stream) }?;
                }
            }
            Some(Supplied::Rest { most }) => {
                let len = workspace.len.saturating_sub(offset).min(most);
                *given = Argument::new(workspace.kind, Type::U8, workspace.bits + offset as u64, len);
            }
            None => {}
        }
    }
    Ok(())
}

/// Returns the part of a workspace that starts at an aligned address.
pub fn aligned(workspace: Argument<'_>) -> Argument<'_> {
    let skipped = workspace.bits.wrapping_neg() as usize % SCRATCH_ALIGNMENT;
    let bytes = if workspace.is_writable() { workspace.bytes().saturating_sub(skipped) } else { 0 };
    Argument::new(workspace.kind, Type::U8, workspace.bits.wrapping_add(skipped as u64), bytes)
}
