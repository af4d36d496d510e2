//! How test data is drawn and outputs are judged, element by element.
//!
//! The GPU backend implements the same rules in kernels, and a test there compares the two.

use crate::Type;
use crate::arith::Number;
use crate::signature::{Fill, Tolerance};

/// Returns the word at `index` in the `SplitMix64` sequence of `seed`. Each word can be computed on its own.
#[inline]
pub fn mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Where a buffer's elements are drawn from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Distribution {
    /// One of the `count` bit patterns from `low` upwards.
    Bits { low: u64, count: u64 },
    /// A float from `low` to `low + width`, which is then moved towards the middle by up to `jitter` of its
    /// distance from there.
    Floats { low: f64, width: f64, jitter: f64 },
}

impl Distribution {
    /// Returns the distribution that a fill stands for, unless its range is empty or does not fit the type.
    pub fn new(fill: Fill, of: Type) -> Option<Self> {
        let (low, high) = match fill {
            Fill::Constant(value) => return Some(Self::Bits { low: of.encode(value)?, count: 1 }),
            Fill::Range(low, high) => (low, high),
            _ if of.is_float() => (Number::Int(-1), Number::Int(1)),
            _ if of.is_signed() => (Number::Int(-128), Number::Int(128)),
            _ => (Number::Int(0), Number::Int(256)),
        };
        of.encode(low).filter(|_| low < high)?;
        if of.is_float() {
            of.encode(high)?;
            let (low, high) = (low.to_f64(), high.to_f64());
            return Some(Self::Floats { low, width: high - low, jitter: 0.0 });
        }
        let (low, high) = (low.whole()?, high.whole()?);
        of.encode(Number::Int(high - 1))?;
        Some(Self::Bits { low: low as u64, count: high.abs_diff(low) })
    }

    pub(super) fn is_constant(self) -> bool {
        matches!(self, Self::Bits { count: ..=1, .. })
    }

    /// Returns the part of the range between the fractions `from` and `to` of it. The part is never empty.
    pub(super) fn part(self, from: f64, to: f64) -> Self {
        match self {
            Self::Bits { low, count } => {
                let skipped = ((from * count as f64) as u64).min(count - 1);
                let count = (((to - from) * count as f64) as u64).clamp(1, count - skipped);
                Self::Bits { low: low.wrapping_add(skipped), count }
            }
            Self::Floats { low, width, jitter } => {
                Self::Floats { low: low + from * width, width: (to - from) * width, jitter }
            }
        }
    }

    /// Returns a distribution that draws the same values, except that each float is moved a little.
    #[must_use]
    pub fn jittered(self, jitter: f64) -> Self {
        if let Self::Floats { low, width, .. } = self { Self::Floats { low, width, jitter } } else { self }
    }

    /// Returns the bits of the element at `index`. The caller must drop the bits beyond the type's size.
    #[inline]
    pub fn draw(self, of: Type, seed: u64, index: u64) -> u64 {
        let word = mix(seed, index);
        match self {
            Self::Bits { low, count } => {
                low.wrapping_add(((u128::from(word) * u128::from(count)) >> 64) as u64)
            }
            Self::Floats { low, width, jitter } => {
                let share = (word >> 11) as f64 / (1_u64 << 53) as f64;
                let moved = share + (0.5 - share) * (jitter * ((word & 0x7ff) as f64 / 2048.0));
                of.round(low + width * moved)
            }
        }
    }
}

/// The two ends of each row of a buffer, as the bits of elements. Every second row has them swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Outliers {
    pub row_len: usize,
    pub first: u64,
    pub last: u64,
}

/// Returns the bits of one element, given its bytes.
#[inline]
pub(super) fn bits(element: &[u8]) -> u64 {
    match *element {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => element.try_into().map_or(0, u64::from_le_bytes),
    }
}

/// A summary of a buffer's elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    /// The number of elements.
    pub count: u64,
    /// The least and the greatest finite element.
    pub range: Option<(f64, f64)>,
    /// For each `f64` exponent, the number of nonzero elements that have it.
    pub exponents: Box<[u64; Self::EXPONENTS]>,
}

impl Default for Survey {
    fn default() -> Self {
        Self { count: 0, range: None, exponents: Box::new([0; Self::EXPONENTS]) }
    }
}

impl Survey {
    /// The number of biased exponents. The last is that of NaN and infinity.
    pub const EXPONENTS: usize = 2048;
    /// A run of this many unused exponents separates ordinary values from those far above them.
    const GAP: usize = 6;

    /// Counts one more element.
    #[inline]
    pub fn add(&mut self, value: f64) {
        self.count += 1;
        self.exponents[(value.abs().to_bits() >> 52) as usize] += u64::from(value != 0.0);
        // Few elements widen the range, so this test spares each from waiting for the last one's result.
        if value.is_finite() && self.range.is_none_or(|(least, most)| value < least || value > most) {
            self.range =
                Some(self.range.map_or((value, value), |(least, most)| (least.min(value), most.max(value))));
        }
    }

    /// Returns the number of elements that are NaN or infinite.
    fn non_finite(&self) -> u64 {
        self.exponents[Self::EXPONENTS - 1]
    }

    /// Returns roughly the geometric mean of the ordinary magnitudes.
    ///
    /// Values far above the rest, such as a mask's -1e9, are left out however many they are. A few values far
    /// below the rest are taken for sums that happened to cancel, and do not make the rest count as far above
    /// them.
    pub fn typical(&self) -> f64 {
        let finite = &self.exponents[..Self::EXPONENTS - 1];
        let enough = (finite.iter().sum::<u64>() / 200).max(3);
        let (mut count, mut exponents, mut unused) = (0, 0.0, 0);
        for (exponent, &elements) in finite.iter().enumerate() {
            unused = if elements == 0 { unused + 1 } else { 0 };
            if unused >= Self::GAP && count >= enough {
                break;
            }
            count += elements;
            exponents += exponent as f64 * elements as f64;
        }
        // An exponent alone understates a value by half a binade on average.
        if count == 0 { 0.0 } else { (exponents / count as f64 - 1022.5).exp2() }
    }
}

/// The statistics of an output that verification uses, taken from a [`Survey`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Profile {
    /// How many elements the reference wrote.
    pub count: u64,
    pub non_finite: u64,
    /// The least and the greatest finite element.
    pub range: Option<(f64, f64)>,
    /// The typical magnitude, from [`Survey::typical`].
    pub typical: f64,
}

impl Profile {
    pub fn of(survey: &Survey) -> Self {
        let Survey { count, range, .. } = *survey;
        Self { count, range, non_finite: survey.non_finite(), typical: survey.typical() }
    }

    pub fn largest(&self) -> f64 {
        self.range.map_or(0.0, |(least, most)| least.abs().max(most.abs()))
    }
}

/// A [`Tolerance`] applied to one expected output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    /// The spec's tolerance.
    pub tolerance: Tolerance,
    /// The typical magnitude of the expected output, from [`Survey::typical`].
    pub typical: f64,
}

impl Allowance {
    /// No difference at all.
    pub const EXACT: Self = Self { tolerance: Tolerance::EXACT, typical: 0.0 };

    /// Returns the largest error that is allowed for an element with this expected value.
    #[inline]
    pub fn around(&self, expected: f64) -> f64 {
        self.tolerance.absolute + self.tolerance.relative * expected.abs().max(self.typical)
    }

    /// An element that a sampled reference skipped may be up to this many times the typical magnitude. The
    /// poison that fills an unwritten output is far larger.
    pub(super) const PLAUSIBLE: f64 = 4096.0;

    /// Returns the bound on the magnitude of an element that the reference skipped, or 0 if the reference
    /// skips none.
    pub fn unsampled_bound(&self) -> f64 {
        if self.tolerance.sampled { Self::PLAUSIBLE * self.typical.max(self.tolerance.absolute) } else { 0.0 }
    }

    /// Whether an element passes. Unless the reference is sampled, NaN matches only NaN, and an infinity only itself.
    #[inline]
    pub fn admits(&self, of: Type, got: u64, expected: u64) -> bool {
        if got == expected {
            return true;
        }
        if !of.is_float() {
            let error = of.to_integer(got).abs_diff(of.to_integer(expected));
            return error as f64 <= self.around(of.to_f64(expected));
        }
        let (got, expected) = (of.to_f64(got), of.to_f64(expected));
        if expected.is_finite() {
            (got - expected).abs() <= self.around(expected)
        } else if self.unsampled_bound() > 0.0 {
            expected.is_nan() && got.abs() < self.unsampled_bound()
        } else {
            got.is_nan() && expected.is_nan()
        }
    }
}

/// The elements that failed a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatches {
    /// The index of the first element that failed.
    pub first: usize,
    /// The number of elements that failed.
    pub count: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(expected: &[f64], got: f64, index: usize) -> bool {
        let mut survey = Survey::default();
        expected.iter().for_each(|&value| survey.add(value));
        let allowance = Allowance { tolerance: Tolerance::of(Type::F32), typical: survey.typical() };
        allowance.admits(Type::F32, Type::F32.round(got), Type::F32.round(expected[index]))
    }

    #[test]
    fn a_sum_that_cancels_is_judged_by_its_neighbours() {
        let mut sums = vec![20.0; 100];
        sums[0] = 1e-6;
        assert!(passes(&sums, 3e-5, 0));
        assert!(!passes(&sums, 0.1, 0));
    }

    #[test]
    fn tiny_outputs_and_one_huge_value_do_not_loosen_the_check() {
        assert!(!passes(&[1e-9; 100], 0.0, 0));
        let mut values = vec![1.0; 1000];
        values[1] = 1e30;
        assert!(!passes(&values, 1.001, 0));
    }

    #[test]
    fn a_mask_over_most_of_an_output_does_not_loosen_the_check() {
        for mask in [-1e4, -1e9, f32::MIN.into()] {
            let scores = Vec::from_iter((0..1000).map(|i| if i < 20 { 0.5 } else { mask }));
            assert!(!passes(&scores, 0.501, 0) && passes(&scores, 0.50001, 0));
        }
    }

    #[test]
    fn nan_and_infinity_match_only_their_own_kind() {
        let expected = [f64::NAN, f64::INFINITY, 1.0];
        assert!(passes(&expected, -f64::NAN, 0) && passes(&expected, f64::INFINITY, 1));
        assert!(!passes(&expected, 0.0, 0) && !passes(&expected, f64::NEG_INFINITY, 1));
        assert!(!passes(&expected, f64::NAN, 2) && !passes(&expected, f64::INFINITY, 2));
    }

    #[test]
    fn large_integers_are_compared_exactly() {
        assert!(!Allowance::EXACT.admits(Type::U64, u64::MAX, u64::MAX - 1));
    }

    #[test]
    fn a_range_reaches_its_first_and_last_value_and_no_other() {
        let range = Distribution::new(Fill::Range(Number::Int(-2), Number::Int(3)), Type::I8).unwrap();
        let drawn: std::collections::BTreeSet<i8> =
            (0..500).map(|i| range.draw(Type::I8, 7, i) as i8).collect();
        assert_eq!(Vec::from_iter(drawn), [-2, -1, 0, 1, 2]);
        assert_eq!(Distribution::new(Fill::Range(Number::Int(0), Number::Int(257)), Type::U8), None);
        assert_eq!(Distribution::new(Fill::Range(Number::Int(4), Number::Int(4)), Type::U8), None);
    }
}
