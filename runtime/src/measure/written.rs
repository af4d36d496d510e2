//! Outputs of which only a region is written.

use super::backend::download;
use super::host::bits;
use super::{Backend, Region, Survey};
use crate::signature::Written;
use crate::{DriverError, Type};

/// How many bytes visit the host at a time.
const CHUNK: usize = 16 << 20;

/// Makes `expected` hold `initial` outside the region, and surveys what the reference wrote within.
///
/// What is only kept must stay out of the survey, or it would set the scale of the tolerance.
pub fn confine<B: Backend>(
    backend: &B,
    region: Written,
    of: Type,
    initial: Region<'_, B>,
    expected: Region<'_, B>,
) -> Result<Survey, DriverError> {
    let (mut survey, mut cursor) = (Survey::default(), Cursor::new(region));
    for start in (0..expected.bytes()).step_by(CHUNK) {
        let before = download(backend, initial.part(start, CHUNK))?;
        let mut after = download(backend, expected.part(start, CHUNK))?;
        if confine_chunk(&mut cursor, start / of.size(), of, &before, &mut after, &mut survey) {
            backend.write(expected.part(start, CHUNK), &after)?;
        }
    }
    Ok(survey)
}

/// The same for the elements from `first` on. Says whether it changed any.
fn confine_chunk(
    cursor: &mut Cursor,
    first: usize,
    of: Type,
    before: &[u8],
    after: &mut [u8],
    survey: &mut Survey,
) -> bool {
    let mut restored = false;
    let pairs = before.chunks_exact(of.size()).zip(after.chunks_exact_mut(of.size()));
    for (index, (before, after)) in
        (first..).zip(pairs).filter(|(_, (before, after))| bits(before) != bits(after))
    {
        if cursor.holds(index) {
            survey.add(of.to_f64(bits(after)));
        } else {
            after.copy_from_slice(before);
            restored = true;
        }
    }
    restored
}

/// Answers [`Written::may_hold`] for rising indices, with its divisions done once a row.
struct Cursor {
    region: Written,
    row_end: usize,
    inside: std::ops::Range<usize>,
}

impl Cursor {
    fn new(region: Written) -> Self {
        Self { region, row_end: 0, inside: 0..0 }
    }

    fn holds(&mut self, index: usize) -> bool {
        let Written::Box([.., row]) = self.region else { return true };
        if index >= self.row_end {
            let start = index - index % row.size.max(1);
            self.row_end = start + row.size;
            let is_crossed = self.region.may_hold(start + row.from);
            self.inside = if is_crossed { start + row.from..start + row.to } else { 0..0 };
        }
        self.inside.contains(&index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_holds_the_elements_within_every_axis() {
        let region = Written::within(&[[3, 1, 3], [4, 1, 3], [5, 0, 2]]).unwrap();
        let (inside, mut cursor) = ([25, 26, 30, 31, 45, 46, 50, 51], Cursor::new(region));
        assert_eq!(Vec::from_iter((0..200).filter(|&index| region.may_hold(index))), inside);
        assert_eq!(Vec::from_iter((7..200).filter(|&index| cursor.holds(index))), inside);
        assert_eq!(Written::within(&[[3, 1, 4]]), None);
    }
}
