//! The types of buffer elements and scalars, and their bits.

use crate::arith::Number;

/// The type of a buffer's elements or of a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Type {
    F64,
    F32,
    F16,
    Bf16,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
    /// Rust's `usize` and C's `size_t`.
    Usize,
}

impl Type {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 | Self::U64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 => 1,
            Self::Usize => size_of::<usize>(),
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::Bf16)
    }

    /// Whether this is an integer type with a sign.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I64 | Self::I32 | Self::I16 | Self::I8)
    }

    /// The type that a Rust kernel sees. Stable Rust has no 16-bit floats, so it gets their bits.
    pub const fn on_host(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::U16,
            other => other,
        }
    }

    /// The bits of `value`, or `None` if this type cannot hold it. A float type rounds.
    #[inline]
    pub fn encode(self, value: Number) -> Option<u64> {
        if self.is_float() {
            let bits = self.round(value.to_f64());
            return self.to_f64(bits).is_finite().then_some(bits);
        }
        let whole = value.whole()?;
        let bits = whole as u64 & (u64::MAX >> (64 - 8 * self.size()));
        (self.to_integer(bits) == i128::from(whole)).then_some(bits)
    }

    /// The inverse of [`Type::encode`], unless the value needs over 63 bits.
    #[inline]
    pub fn decode(self, bits: u64) -> Option<Number> {
        if self.is_float() {
            return Some(Number::Float(self.to_f64(bits)));
        }
        self.to_integer(bits).try_into().ok().map(Number::Int)
    }

    /// The bits of the float nearest to `x`, for a floating-point type.
    #[inline]
    pub fn round(self, x: f64) -> u64 {
        match self {
            Self::F32 => (x as f32).to_bits().into(),
            Self::F16 => narrow(x, 10),
            Self::Bf16 => narrow(x, 7),
            _ => x.to_bits(),
        }
    }

    /// The value of an element, given its bits.
    #[inline]
    pub fn to_f64(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Self::F16 => widen_f16(bits as u32),
            _ => self.to_integer(bits) as f64,
        }
    }

    /// The exact value of an element of an integer type, given its bits.
    #[inline]
    pub fn to_integer(self, bits: u64) -> i128 {
        let unused = 64 - 8 * self.size();
        if self.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
    }
}

/// Rounds to the nearest 16-bit float with this many bits of fraction, ties to even.
fn narrow(x: f64, fraction_bits: u64) -> u64 {
    let sign = x.to_bits() >> 63 << 15;
    let infinity = 0x7fff >> fraction_bits << fraction_bits;
    if x.is_nan() {
        return 0x7fff;
    }
    // In the wide format's bias. Below this exponent the narrow format is subnormal.
    let lowest = 1024 - (infinity >> fraction_bits >> 1);
    let exponent = (x.abs().to_bits() >> 52).clamp(lowest, 1200);
    // Adding a number whose last place is the narrow format's makes the hardware do the rounding.
    let anchor = f64::from_bits((exponent + 52 - fraction_bits) << 52);
    let steps = (x.abs() + anchor).to_bits() - anchor.to_bits();
    sign | (((exponent - lowest) << fraction_bits) + steps).min(infinity)
}

fn widen_f16(bits: u32) -> f64 {
    const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
    let (sign, rest) = ((bits & 0x8000) << 16, (bits & 0x7fff) << 13);
    let special = if bits & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
    (f32::from_bits(sign | rest | special) * REBIAS).into()
}

/// The bits of an IEEE half-precision float.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a `bfloat16`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that stands for a [`Type`]. Any bits are a valid value of it.
pub trait Element: Copy + sealed::Sealed + 'static {
    /// The type that it stands for.
    const TYPE: Type;
    /// Its bits, in the low end of a word.
    fn bits(self) -> u64;
    /// The inverse of [`Element::bits`].
    fn with_bits(bits: u64) -> Self;
}

macro_rules! elements {
    ($($rust:ty: $of:ident, $to:expr, $from:expr;)*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: Type = Type::$of;
            #[inline]
            fn bits(self) -> u64 {
                $to(self) as u64
            }
            #[inline]
            fn with_bits(bits: u64) -> Self {
                $from(bits as _)
            }
        }
    )*};
}

elements! {
    f64: F64, f64::to_bits, f64::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    F16: F16, |x: F16| x.0, F16;
    Bf16: Bf16, |x: Bf16| x.0, Bf16;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    u64: U64, core::convert::identity, core::convert::identity;
    u32: U32, core::convert::identity, core::convert::identity;
    u16: U16, core::convert::identity, core::convert::identity;
    u8: U8, core::convert::identity, core::convert::identity;
    usize: Usize, core::convert::identity, core::convert::identity;
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    #[test]
    fn every_16_bit_float_widens_as_the_half_crate_has_it() {
        let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
        for bits in 0..=u16::MAX {
            assert!(same(Type::F16.to_f64(bits.into()), f16::from_bits(bits).to_f64()));
            assert!(same(Type::Bf16.to_f64(bits.into()), bf16::from_bits(bits).to_f64()));
        }
    }

    #[test]
    fn narrowing_rounds_as_the_half_crate_does() {
        // A step of 2^11 lands on every tie, and one above it just past them.
        let floats = (0..=u32::MAX).step_by(1 << 11).flat_map(|bits| [bits, bits + 1]);
        for x in floats.map(f32::from_bits).filter(|x| !x.is_nan()) {
            assert_eq!(Type::F16.round(x.into()), f16::from_f32(x).to_bits().into(), "{x}");
            assert_eq!(Type::Bf16.round(x.into()), bf16::from_f32(x).to_bits().into(), "{x}");
        }
    }

    #[test]
    fn a_value_that_does_not_fit_has_no_bits() {
        assert_eq!(Type::I8.encode(Number::Int(-128)), Some(0x80));
        assert_eq!(Type::I32.encode(Number::Int(1 << 31)), None);
        assert_eq!(Type::U64.encode(Number::Int(-1)), None);
        assert_eq!(Type::I32.encode(Number::Float(1.5)), None);
        assert_eq!(Type::F16.encode(Number::Float(70000.0)), None);
    }
}
