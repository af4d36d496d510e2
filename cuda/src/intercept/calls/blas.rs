//! Reads a call of plain cuBLAS, and the settings of its handle.

use std::ffi::c_void;

use libloading::Library;
use pretune::Type;
use pretune::driver::RawStream;
use pretune::library::{Matmul, MatmulSizes, Order};

use super::{
    COMPUTE_32F, COMPUTE_32F_FAST_TF32, DEVICE_SCALARS, INVALID, InterceptedCall, OTHER_TYPES, Product,
    Reason, accumulates, element_type, is_tf32, require, transposition,
};
use crate::driver::handles::Raw;
use crate::intercept::memo::Summary;
use crate::intercept::real::Reader;
use crate::libraries::api::functions;
use crate::libraries::call::Workspace;
use crate::libraries::matmul::call::MatmulCall;
use crate::libraries::matmul::cublas::{GEMM_DEFAULT, MATH_DISALLOW_REDUCED_PRECISION_REDUCTION};

functions!(Blas {
    fn cublasGetMathMode(Raw, *mut u32) -> u32;
    fn cublasGetPointerMode_v2(Raw, *mut u32) -> u32;
    fn cublasGetSmCountTarget(Raw, *mut u32) -> u32;
    fn cublasGetStream_v2(Raw, *mut *mut c_void) -> u32;
});

const GEMM_DEFAULT_TENSOR_OP: i32 = 99;
const COMPUTE_32F_FAST_16BF: u32 = 75;
const DEFAULT_MATH: u32 = 0;
const TF32_TENSOR_OP_MATH: u32 = 3;

impl Reader for Blas {
    const FILES: &[&str] = &["libcublas.so.13", "libcublas.so.12"];
    const PROBE: &str = "cublasGetPointerMode_v2";

    fn new(library: Library) -> Option<Self> {
        Self::bind(library).ok()
    }
}

/// A matrix as cuBLAS takes it.
#[derive(Clone, Copy)]
pub struct Operand {
    pub address: u64,
    /// A `cudaDataType_t`.
    pub of: u32,
    pub leading: i32,
    pub stride: i64,
}

/// The arguments of `cublasGemmStridedBatchedEx`, of which the other functions' are special cases.
///
/// Whoever makes one guarantees that the arguments are as that function requires.
pub struct GemmCall<'a> {
    pub blas: &'a Blas,
    pub handle: Raw,
    pub operations: [u32; 2],
    /// `m`, `n`, `k` and the size of the batch.
    pub sizes: [i32; 4],
    /// `alpha` and `beta`.
    pub factors: [*const f32; 2],
    /// A, B and C.
    pub operands: [Operand; 3],
    pub compute: u32,
    pub algorithm: i32,
}

impl GemmCall<'_> {
    #[inline]
    fn setting<T>(&self, get: unsafe extern "C" fn(Raw, *mut T) -> u32, mut value: T) -> Result<T, Reason> {
        // SAFETY: the handle is the caller's, and the pointer is valid for the call.
        require(unsafe { get(self.handle, &raw mut value) } == 0, INVALID).map(|()| value)
    }

    #[inline]
    fn accumulates(&self) -> Result<bool, Reason> {
        require(
            matches!(self.compute, COMPUTE_32F | COMPUTE_32F_FAST_16BF | COMPUTE_32F_FAST_TF32),
            OTHER_TYPES,
        )?;
        require(self.setting(self.blas.cublasGetPointerMode_v2, 0)? == 0, DEVICE_SCALARS)?;
        // SAFETY: under this compute type and pointer mode, the factors are `f32`s on the host.
        unsafe { accumulates(self.factors[0], self.factors[1]) }
    }
}

impl InterceptedCall for GemmCall<'_> {
    #[inline]
    fn summary(&self) -> Result<Summary, Reason> {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let ([m, n, k, batch], [a_t, b_t]) = (self.sizes.map(i32::cast_unsigned), self.operations);
        let summary = Summary::default().and([
            self.handle.0.addr() as u64,
            pair(m, n),
            pair(k, batch),
            pair(a_t, b_t),
            self.compute.into(),
        ]);
        let operand = |it: Operand| [pair(it.of, it.leading.cast_unsigned()), it.stride.cast_unsigned()];
        Ok(summary.and(self.operands.into_iter().flat_map(operand)))
    }

    fn product(&self) -> Result<Product, Reason> {
        let ([a, b, c], [m, n, k, batch]) = (self.operands, self.sizes.map(i64::from));
        let (of, out) = (element_type(a.of)?, element_type(c.of)?);
        require(a.of == b.of && of.size() > 1 && (out == of || out == Type::F32), OTHER_TYPES)?;
        require(matches!(self.algorithm, GEMM_DEFAULT | GEMM_DEFAULT_TENSOR_OP), "it names an algorithm")?;
        let math = self.setting(self.blas.cublasGetMathMode, 0)?;
        let mode = math & !MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        require(
            matches!(mode, DEFAULT_MATH | TF32_TENSOR_OP_MATH),
            "the math mode is neither the default nor TF32",
        )?;

        let matmul = Matmul {
            order: Order::ColumnMajor,
            accumulate: self.accumulates()?,
            ..Matmul::plain(of, of, out)
        };
        let (a_t, b_t) = (transposition(self.operations[0])?, transposition(self.operations[1])?);
        let [(lda, stride_a), (ldb, stride_b), (ldc, stride_c)] =
            self.operands.map(|it| (it.leading.into(), it.stride));
        let sizes = MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c };
        let call =
            MatmulCall { out: c.address, a: a.address, b: b.address, bias: 0, a_scale: 0, b_scale: 0, sizes };
        // Permission to round the inputs to bf16 changes nothing for those that are bf16.
        let compute = if (self.compute, of) == (COMPUTE_32F_FAST_16BF, Type::Bf16) {
            COMPUTE_32F
        } else {
            self.compute
        };
        let as_tf32 = is_tf32(compute, of)? || (of == Type::F32 && mode == TF32_TENSOR_OP_MATH);
        Product::new(matmul, call, as_tf32, mode == math)
    }

    fn confirm(&self, _: &Product) -> Result<(RawStream<'_>, Workspace), Reason> {
        require(self.setting(self.blas.cublasGetSmCountTarget, 0)? == 0, "it limits the multiprocessors")?;
        let stream = self.setting(self.blas.cublasGetStream_v2, std::ptr::null_mut())?;
        // SAFETY: a handle's stream is live during a call.
        Ok((unsafe { RawStream::new(stream) }, Workspace::NONE))
    }
}
