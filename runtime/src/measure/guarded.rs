//! A buffer between two red zones.

use super::{Allocation, Allowance, Backend, Reason, Region, Rejection};
use crate::{DriverError, Type};

/// The size of each zone. A multiple of the alignment, so that the buffer keeps it.
pub const ZONE: usize = 16 << 10;

/// One allocation: the zone before, the buffer, the zone after, and a pristine zone to compare.
pub struct Guarded<B> {
    memory: Allocation<B>,
    bytes: usize,
    pattern: u8,
}

impl<B: Backend> Guarded<B> {
    /// What a buffer of this size takes in all.
    pub fn footprint(bytes: usize) -> usize {
        bytes.saturating_add(3 * ZONE)
    }

    /// Zones of different buffers should differ in `pattern`: a copy that overruns both its source
    /// and its target would otherwise write what was already there.
    pub fn new(memory: Allocation<B>, bytes: usize, pattern: u8) -> Self {
        Self { memory, bytes, pattern }
    }

    pub fn data(&self) -> Region<'_, B> {
        self.memory.all().part(2 * ZONE, self.bytes)
    }

    /// Restores the zones.
    pub fn arm(&self, backend: &B) -> Result<(), DriverError> {
        backend.set(self.memory.all().part(0, 2 * ZONE), self.pattern)?;
        backend.set(self.memory.all().part(2 * ZONE + self.bytes, ZONE), self.pattern)
    }

    /// Checks that nothing wrote to the zones.
    pub fn inspect(&self, backend: &B, name: &str, of: Type) -> Result<(), Rejection> {
        let zone = |offset| self.memory.all().part(offset, ZONE);
        for (offset, side) in [(2 * ZONE + self.bytes, "past the end"), (ZONE, "before the start")] {
            if let Some(written) = backend.compare(zone(offset), zone(0), Type::U8, Allowance::EXACT)? {
                let byte = (offset + written.first) as isize - 2 * ZONE as isize;
                let (element, len) = (byte.div_euclid(of.size() as isize), self.bytes / of.size());
                let detail = format!("wrote `{name}[{element}]`, {side} of its {len} elements");
                return Err(Rejection::new(Reason::StrayWrite, detail));
            }
        }
        Ok(())
    }
}
