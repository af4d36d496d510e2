//! Reads a buffer from a NumPy file.

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use pretune::Type;
use pretune::arith::Number;
use pretune_schema::Diagnostic;

fn unreadable(path: &Path, cause: std::io::Error) -> Diagnostic {
    let message = format!("cannot be read as a .npy file: {cause}");
    Diagnostic::new(path, message, "write the file with `numpy.save`")
}

/// A file whose header has been read.
struct NpyFile<R> {
    header: NpyHeader,
    /// Whether the type is `<f1`, which ml_dtypes writes for `float8_e5m2`.
    is_e5m2: bool,
    elements: R,
}

fn open(path: &Path) -> std::io::Result<NpyFile<impl Read>> {
    let (mut file, mut start) = (BufReader::new(File::open(path)?), Vec::new());
    // The type comes first in a header. Neither NumPy nor `npyz` accepts `<f1`, so it is read as bytes.
    file.by_ref().take(32).read_to_end(&mut start)?;
    let e5m2 = start.windows(15).position(|it| it == b"'descr': '<f1',");
    e5m2.into_iter().for_each(|at| start[at + 10..at + 13].copy_from_slice(b"|u1"));
    let mut elements = Cursor::new(start).chain(file);
    Ok(NpyFile { header: NpyHeader::from_reader(&mut elements)?, is_e5m2: e5m2.is_some(), elements })
}

/// Returns the number of elements in a file.
pub fn count(path: &Path) -> Result<u64, Diagnostic> {
    open(path).map(|file| file.header.len()).map_err(|cause| unreadable(path, cause))
}

/// Reads a file's elements as the bytes of type `of`. The array's shape does not matter, only its length.
///
/// Other numeric types are converted. NumPy has no bf16 or FP8, so people save small floats viewed as integers or
/// voids of the same size, and those are taken as bits.
pub fn read(path: &Path, of: Type, len: usize) -> Result<Vec<u8>, Diagnostic> {
    let error = |message: String, help: &str| Diagnostic::new(path, message, help);
    let unreadable = |cause| unreadable(path, cause);
    let NpyFile { header, is_e5m2, elements } = open(path).map_err(unreadable)?;
    let element = if is_e5m2 {
        of.is_float().then_some((Type::F8E5m2, false))
    } else {
        element_type(&header.dtype(), of)
    };
    let Some((stored, big_endian)) = element else {
        let held = if is_e5m2 { "'<f1'".into() } else { header.dtype().descr() };
        let message = format!("holds {held}, which is not a plain number that can be read as {of:?}");
        return Err(error(message, "convert it with `astype`, or save its bits with `view`"));
    };
    let (count, shape) = (header.len(), header.shape());
    if count != len as u64 {
        let message = format!("has {count} elements, in the shape {shape:?}, but the buffer has {len}");
        return Err(error(message, "give each key its own data, or a scalar the sample `len(…)`"));
    }
    if header.order() == Order::Fortran && shape.iter().filter(|&&size| size > 1).count() > 1 {
        let message = "is in Fortran order, so the order of its elements is unclear";
        return Err(error(message.into(), "save `numpy.ravel(array, order)`"));
    }

    let (mut bytes, wanted) = (Vec::new(), len.saturating_mul(stored.size()));
    elements.take(wanted as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() < wanted {
        return Err(error("is truncated".into(), "write it again"));
    }
    if big_endian {
        bytes.chunks_exact_mut(stored.size()).for_each(<[u8]>::reverse);
    }
    if stored == of {
        return Ok(bytes);
    }
    let mut converted = Vec::with_capacity(len * of.size());
    for (index, element) in bytes.chunks_exact(stored.size()).enumerate() {
        let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unfit = || {
            let message = format!("element {index}, {}, does not fit {of:?}", stored.to_f64(bits));
            error(message, "change the buffer's type, or the file")
        };
        converted.extend(&convert(bits, stored, of).ok_or_else(unfit)?.to_le_bytes()[..of.size()]);
    }
    Ok(converted)
}

/// Returns the type of a file's elements, and whether they are big-endian.
fn element_type(dtype: &DType, wanted: Type) -> Option<(Type, bool)> {
    use Type::*;
    let DType::Plain(plain) = dtype else { return None };
    let size = usize::try_from(plain.size_field()).ok()?;
    let is_small_float = wanted.is_float() && wanted.size() <= 2;
    let family: &[Type] = match plain.type_char() {
        // ml_dtypes writes voids with a byte order, which NumPy's own lack. `<V2` is always `bfloat16`. Many types
        // share `<V1`, but `float8_e5m2` is not among them.
        TypeChar::RawData if plain.endianness() == Endianness::Little => match size {
            2 if wanted.is_float() => &[Bf16],
            1 if wanted == F8E4m3 => &[F8E4m3],
            _ => &[],
        },
        TypeChar::Int | TypeChar::Uint | TypeChar::RawData if is_small_float && size == wanted.size() => {
            &[wanted]
        }
        TypeChar::Float => &[F16, F32, F64],
        TypeChar::Int => &[I8, I16, I32, I64],
        TypeChar::Uint | TypeChar::Bool => &[U8, U16, U32, U64],
        _ => &[],
    };
    Some((*family.iter().find(|of| of.size() == size)?, plain.endianness() == Endianness::Big))
}

/// Converts an element's bits from one type to another, or returns `None` if the value does not fit.
fn convert(bits: u64, from: Type, to: Type) -> Option<u64> {
    match from.to_f64(bits) {
        x if !x.is_finite() => to.is_float().then(|| to.round(x)),
        x if from.is_float() => to.encode(Number::Float(x)),
        _ => to.encode(Number::Int(from.to_integer(bits).try_into().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(descr: &str, shape: &str, data: &[u8], of: Type, len: usize) -> Result<Vec<u8>, String> {
        let fortran = if shape == "(2, 2)" { "True" } else { "False" };
        let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let content = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), data].concat();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        read(file.path(), of, len).map_err(|error| error.to_string())
    }

    #[test]
    fn other_types_and_byte_orders_are_converted() {
        assert_eq!(load("<f8", "(1,)", &1.5_f64.to_le_bytes(), Type::Bf16, 1).unwrap(), [0xc0, 0x3f]);
        assert_eq!(load("|V2", "(1,)", &[0xc0, 0x3f], Type::Bf16, 1).unwrap(), [0xc0, 0x3f]);
        assert_eq!(load(">i8", "(1, 1)", &(-2_i64).to_be_bytes(), Type::I16, 1).unwrap(), [0xfe, 0xff]);
    }

    #[test]
    fn a_small_float_that_is_viewed_as_an_integer_keeps_its_bits() {
        for (descrs, of, one) in [
            (["|u1", "|i1", "|V1"], Type::F8E4m3, &[0x38][..]),
            (["|u1", "|i1", "|V1"], Type::F8E5m2, &[0x3c]),
            (["<u2", "<i2", "|V2"], Type::Bf16, &[0x80, 0x3f]),
            (["<u2", "<i2", "|V2"], Type::F16, &[0x00, 0x3c]),
        ] {
            descrs.iter().for_each(|descr| assert_eq!(load(descr, "(1,)", one, of, 1).unwrap(), one));
        }
        assert_eq!(load("|u1", "(1,)", &[1], Type::Bf16, 1).unwrap(), [0x80, 0x3f]);
        assert_eq!(load("|b1", "(1,)", &[1], Type::F8E4m3, 1).unwrap(), [0x38]);
    }

    #[test]
    fn the_files_of_ml_dtypes_are_read_as_the_types_that_wrote_them() {
        let (bf16, one) = ([0x80, 0x3f], 1_f32.to_le_bytes());
        assert_eq!(load("<V2", "(1,)", &bf16, Type::Bf16, 1).unwrap(), bf16);
        assert_eq!(load("<V2", "(1,)", &bf16, Type::F16, 1).unwrap(), [0x00, 0x3c]);
        assert_eq!(load("<V2", "(1,)", &bf16, Type::F32, 1).unwrap(), one);
        assert_eq!(load("<V1", "(1,)", &[0x38], Type::F8E4m3, 1).unwrap(), [0x38]);
        assert_eq!(load("<f1", "(1,)", &[0x3c], Type::F8E5m2, 1).unwrap(), [0x3c]);
        assert_eq!(load("<f1", "(1,)", &[0x3c], Type::F8E4m3, 1).unwrap(), [0x38]);
        assert_eq!(load("<f1", "(1,)", &[0x3c], Type::F32, 1).unwrap(), one);
        for (descr, of) in [("<V1", Type::F8E5m2), ("<V1", Type::F32), ("<f1", Type::U8)] {
            assert!(load(descr, "(1,)", &[0x38], of, 1).unwrap_err().contains(&format!("holds '{descr}'")));
        }
    }

    #[test]
    fn a_file_that_does_not_fit_says_why() {
        let error = load("<i4", "(1,)", &300_i32.to_le_bytes(), Type::U8, 1).unwrap_err();
        assert!(error.contains("300, does not fit U8"));
        assert!(load("|u1", "(3,)", &[0; 3], Type::U8, 2).unwrap_err().contains("has 3 elements"));
        assert!(load("|u1", "(3,)", &[0; 2], Type::U8, 3).unwrap_err().contains("truncated"));
        assert!(load("|u1", "(2, 2)", &[0; 4], Type::U8, 4).unwrap_err().contains("Fortran"));
        assert!(load("<c8", "(1,)", &[0; 8], Type::F32, 1).unwrap_err().contains("not a plain number"));
    }
}
