//! Bindings for the parts of `cublasLt.h` that pretune uses.

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;

use pretune::library::{Activation, Scales};
use pretune::{DriverError, DriverErrorKind, Type};

use crate::driver::api::{Result, unsupported};
use crate::driver::handles::Raw;
use crate::libraries::api::functions;
use crate::libraries::search::{LibrarySearch, version_number};

/// `cublasLtMatmulAlgo_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Algo(pub [u64; 8]);

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct HeuristicResult {
    pub algo: Algo,
    pub workspace_bytes: usize,
    pub status: u32,
    waves: f32,
    reserved: [i32; 4],
}

// Device pointers are declared as `u64`, which is how pretune holds their addresses.
functions!(Api {
    fn cublasLtGetVersion() -> usize;
    fn cublasLtGetStatusString(u32) -> *const c_char;
    fn cublasLtCreate(*mut Raw) -> u32;
    fn cublasLtDestroy(Raw) -> u32;
    fn cublasLtMatmulDescCreate(*mut Raw, u32, u32) -> u32;
    fn cublasLtMatmulDescDestroy(Raw) -> u32;
    fn cublasLtMatmulDescSetAttribute(Raw, u32, *const c_void, usize) -> u32;
    fn cublasLtMatrixLayoutCreate(*mut Raw, u32, u64, u64, i64) -> u32;
    fn cublasLtMatrixLayoutDestroy(Raw) -> u32;
    fn cublasLtMatrixLayoutSetAttribute(Raw, u32, *const c_void, usize) -> u32;
    fn cublasLtMatmulPreferenceCreate(*mut Raw) -> u32;
    fn cublasLtMatmulPreferenceDestroy(Raw) -> u32;
    fn cublasLtMatmulPreferenceSetAttribute(Raw, u32, *const c_void, usize) -> u32;
    fn cublasLtMatmulAlgoGetHeuristic(Raw, Raw, Raw, Raw, Raw, Raw, Raw, i32, *mut HeuristicResult, *mut i32) -> u32;
    fn cublasLtMatmulAlgoGetIds(Raw, u32, u32, u32, u32, u32, u32, i32, *mut i32, *mut i32) -> u32;
    fn cublasLtMatmulAlgoInit(Raw, u32, u32, u32, u32, u32, u32, i32, *mut Algo) -> u32;
    fn cublasLtMatmulAlgoCheck(Raw, Raw, Raw, Raw, Raw, Raw, *const Algo, *mut HeuristicResult) -> u32;
    fn cublasLtMatmulAlgoCapGetAttribute(*const Algo, u32, *mut c_void, usize, *mut usize) -> u32;
    fn cublasLtMatmulAlgoConfigGetAttribute(*const Algo, u32, *mut c_void, usize, *mut usize) -> u32;
    fn cublasLtMatmulAlgoConfigSetAttribute(*mut Algo, u32, *const c_void, usize) -> u32;
    fn cublasLtMatmul(Raw, Raw, *const f32, u64, Raw, u64, Raw, *const f32, u64, Raw, u64, Raw, *const Algo, u64, usize, *mut c_void) -> u32;
});

pub const SEARCH: LibrarySearch<'_> = LibrarySearch {
    name: "cuBLASLt",
    variable: "PRETUNE_CUBLAS",
    files: &["libcublasLt.so.13", "libcublasLt.so.12"],
    function: "cublasLtGetVersion",
    is_exclusive: false,
    // SAFETY: the signature is that of `cublasLt.h`. The library's major version is that of its CUDA.
    built_for: |library, _| Ok(unsafe { version_number(library, "cublasLtGetVersion") }? / 10_000),
    packages: ["nvidia-cublas-cu12", "nvidia-cublas"],
};

/// Returns the library's functions, and the path of its file.
pub fn opened() -> Result<&'static (Api, PathBuf)> {
    static OPENED: LazyLock<Result<(Api, PathBuf)>> =
        LazyLock::new(|| SEARCH.open().and_then(|(library, path)| Ok((Api::bind(library)?, path))));
    OPENED.as_ref().map_err(Clone::clone)
}

impl Api {
    /// Turns a `cublasStatus_t` into an error that says what was being done.
    #[inline]
    pub fn check(&self, status: u32, doing: &str) -> Result {
        let kind = match status {
            0 => return Ok(()),
            3 => DriverErrorKind::OutOfMemory,
            7 | 8 | 15 => DriverErrorKind::Unsupported,
            _ => DriverErrorKind::Other,
        };
        // SAFETY: the function returns a static string for any status.
        let text = unsafe { CStr::from_ptr((self.cublasLtGetStatusString)(status)) };
        Err(DriverError::new(kind, format!("{doing}: {}", text.to_string_lossy())))
    }
}

/// `CUDA_R_32F`, the type of `alpha` and `beta`.
pub const SCALE_TYPE: u32 = 0;

/// The reduction scheme that keeps partial sums in `f32`. The other schemes keep them in the output's type.
pub const REDUCTION_IN_F32: u32 = 2;
pub const ALL_REDUCTIONS: u32 = 7;

/// `cublasLtMatmulDescAttributes_t`.
#[cfg_attr(not(feature = "intercept"), allow(dead_code))]
pub mod desc {
    pub const COMPUTE_TYPE: u32 = 0;
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const TRANSA: u32 = 3;
    pub const TRANSB: u32 = 4;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS_POINTER: u32 = 8;
    pub const A_SCALE_POINTER: u32 = 17;
    pub const B_SCALE_POINTER: u32 = 18;
    pub const BIAS_TYPE: u32 = 26;
    /// The library has these two from version 12.8 on.
    pub const SCALE_MODES: [u32; 2] = [31, 32];
}

/// `cublasLtMatrixLayoutAttribute_t`.
#[cfg_attr(not(feature = "intercept"), allow(dead_code))]
pub mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCH_COUNT: u32 = 5;
    pub const BATCH_OFFSET: u32 = 6;
}

/// Returns the `cublasLtEpilogue_t` of a bias and an activation.
pub fn epilogue(bias: bool, activation: Activation) -> u32 {
    let activation = match activation {
        Activation::Relu => 2,
        Activation::Gelu => 32,
        _ => 0,
    };
    (activation | (4 * u32::from(bias))).max(1)
}

/// Returns the `cublasLtMatmulMatrixScale_t` of the library's A and B, which are the weights and the activations.
pub fn scale_modes(scales: Scales) -> [u32; 2] {
    match scales {
        Scales::Tensor => [0, 0],
        Scales::Rows => [3, 3],
        _ => [5, 4],
    }
}

/// Returns the `cudaDataType_t` of an element type.
pub fn data_type(of: Type) -> Result<u32> {
    match of {
        Type::F32 => Ok(0),
        Type::F16 => Ok(2),
        Type::Bf16 => Ok(14),
        Type::F8E4m3 => Ok(28),
        Type::F8E5m2 => Ok(29),
        other => Err(unsupported(format!("a product of {other:?} is not offered"))),
    }
}

/// Returns `CUBLAS_COMPUTE_32F_FAST_TF32` or `CUBLAS_COMPUTE_32F`.
pub fn compute_type(as_tf32: bool) -> u32 {
    if as_tf32 { 77 } else { 68 }
}
