//! Reads the libraries' calls into one form, and turns away those that a table could not compute exactly as asked.

mod blas;
mod lt;

use pretune::Type;
use pretune::driver::RawStream;
use pretune::library::{Matmul, MatmulSizes, Note, Notes, Order, Scales};

pub use self::blas::{Blas, GemmCall, Operand};
pub use self::lt::{Lt, LtCall};
use super::memo::Summary;
use crate::libraries::call::Workspace;
use crate::libraries::matmul::call::MatmulCall;
use crate::libraries::matmul::cublaslt::api::data_type;

/// Why a call goes to the real library, in the words of the report.
pub type Reason = &'static str;

const INVALID: Reason = "the product is empty, or an argument is not valid";
const OTHER_TYPES: Reason = "no table can have these types, or this compute type";
const DEVICE_SCALARS: Reason = "alpha and beta are in device memory";

pub const COMPUTE_32F: u32 = 68;
const COMPUTE_32F_FAST_TF32: u32 = 77;

/// A call of one of the libraries' functions. Each method reads more of it than the one before.
pub trait InterceptedCall {
    /// Hashes a part of the call. That includes its handle, which stands for its GPU.
    fn summary(&self) -> Result<Summary, Reason>;

    /// Reads what the call computes.
    fn product(&self) -> Result<Product, Reason>;

    /// Checks that nothing else about the call matters. Returns its stream, and any workspace that it lends.
    fn confirm(&self, product: &Product) -> Result<(RawStream<'_>, Workspace), Reason>;
}

/// A valid product, in row-major terms and with its simplest sizes.
#[derive(Clone, Copy)]
pub struct Product {
    pub matmul: Matmul,
    pub call: MatmulCall,
    /// The losses of precision that the caller accepts.
    pub accepted: Notes,
}

/// Restates an operation and a call of it in the other order of storage.
pub fn in_other_order(matmul: Matmul, call: MatmulCall) -> (Matmul, MatmulCall) {
    let order = if matmul.order == Order::RowMajor { Order::ColumnMajor } else { Order::RowMajor };
    (Matmul { a: matmul.b, b: matmul.a, order, ..matmul }, call.transposed())
}

impl Product {
    fn new(matmul: Matmul, call: MatmulCall, as_tf32: bool, sums_may_narrow: bool) -> Result<Self, Reason> {
        let (matmul, call) =
            if matmul.order == Order::RowMajor { (matmul, call) } else { in_other_order(matmul, call) };
        let MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c } =
            call.sizes;
        let rows_fit = lda >= if a_t == 1 { m } else { k } && ldb >= if b_t == 1 { k } else { n } && ldc >= n;
        let strides_fit = batch == 1 || (stride_a >= 0 && stride_b >= 0 && stride_c > 0);
        require(matmul.suits_the_library(), OTHER_TYPES)?;
        let is_scaled = matmul.is_scaled();
        // A bundled kernel could compute some calls in FP8 that the library refuses.
        let is_in_vectors = [k, lda, ldb, ldc * matmul.out.size() as i64].iter().all(|bytes| bytes % 16 == 0);
        let is_one_layer =
            is_scaled && (a_t, b_t, batch) == (0, 1, 1) && (m % 4 == 0 || !matmul.scales.has_blocks());
        require((!is_scaled || is_in_vectors) && (matmul.scales == Scales::Tensor || is_one_layer), INVALID)?;
        let buffers = [(true, call.out), (true, call.a), (true, call.b), (matmul.bias, call.bias)];
        let buffers = buffers.into_iter().chain([(is_scaled, call.a_scale), (is_scaled, call.b_scale)]);
        require(m.min(n).min(k).min(batch) > 0 && rows_fit && strides_fit, INVALID)?;
        for (is_needed, address) in buffers {
            require(is_needed == (address != 0), "a buffer or a scale is missing, or is not expected")?;
            // Plans are timed on aligned buffers, and the libraries refuse some others.
            require(address.is_multiple_of(16), "a buffer is not aligned to 16 bytes")?;
        }
        let accepted = [(as_tf32, Note::Tf32), (sums_may_narrow, Note::ReducedPrecision)];
        let accepted = accepted.into_iter().filter_map(|(is_accepted, note)| is_accepted.then_some(note));
        let call = MatmulCall { sizes: call.sizes.simplified(), ..call };
        Ok(Self { matmul, call, accepted: accepted.collect() })
    }
}

fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Returns the element type of a `cudaDataType_t`.
fn element_type(code: u32) -> Result<Type, Reason> {
    let types = [Type::Bf16, Type::F16, Type::F32, Type::F8E4m3, Type::F8E5m2];
    types.into_iter().find(|&of| data_type(of) == Ok(code)).ok_or(OTHER_TYPES)
}

/// Returns whether a `cublasComputeType_t` multiplies as TF32.
fn is_tf32(compute: u32, input: Type) -> Result<bool, Reason> {
    match compute {
        COMPUTE_32F => Ok(false),
        COMPUTE_32F_FAST_TF32 if input == Type::F32 => Ok(true),
        _ => Err(OTHER_TYPES),
    }
}

/// Returns 1 for a `cublasOperation_t` that transposes a real matrix, and 0 for one that does not.
fn transposition(operation: u32) -> Result<i64, Reason> {
    require(operation <= 2, INVALID).map(|()| i64::from(operation != 0))
}

/// Returns whether a call adds to its output.
///
/// # Safety
/// The pointers must be null, or point to an `f32` in host memory.
unsafe fn accumulates(alpha: *const f32, beta: *const f32) -> Result<bool, Reason> {
    require(!alpha.is_null() && !beta.is_null(), INVALID)?;
    // SAFETY: the caller guarantees the pointers.
    match unsafe { (alpha.read_unaligned(), beta.read_unaligned()) } {
        (1.0, 0.0) => Ok(false),
        (1.0, 1.0) => Ok(true),
        _ => Err("alpha is not 1, or beta is neither 0 nor 1"),
    }
}
