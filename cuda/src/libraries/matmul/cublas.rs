//! Matrix products through plain cuBLAS, which chooses its kernel on each call.

use std::ffi::c_void;
use std::sync::LazyLock;

use pretune::Type;
use pretune::driver::{Argument, RawStream};
use pretune::library::{Activation, Matmul, MatmulSizes, Note, Policy};

use super::call::{MatmulCall, beta, op_size, products, queue_parts};
use super::cublaslt;
use super::cublaslt::api::{self as lt, compute_type, data_type};
use crate::driver::Gpu;
use crate::driver::api::{Result, unsupported};
use crate::driver::handles::{Raw, SharedObject};
use crate::libraries::api::functions;
use crate::libraries::call::{LibraryCall, Workspace};
use crate::libraries::rules::Rules;

functions!(Api {
    fn cublasCreate_v2(*mut Raw) -> u32;
    fn cublasDestroy_v2(Raw) -> u32;
    fn cublasSetStream_v2(Raw, *mut c_void) -> u32;
    fn cublasSetWorkspace_v2(Raw, u64, usize) -> u32;
    fn cublasSetMathMode(Raw, u32) -> u32;
    fn cublasGemmStridedBatchedEx(Raw, i32, i32, i32, i32, i32, *const f32, u64, u32, i32, i64, u64, u32, i32, i64, *const f32, u64, u32, i32, i64, i32, u32, i32) -> u32;
});

pub const MATH_DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;
pub const GEMM_DEFAULT: i32 = -1;

/// Opens the copy of cuBLAS that is in cuBLASLt's folder, so that the two libraries have the same version.
pub fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(|| {
        let path = lt::opened()?.1.with_file_name(format!("libcublas.so.{}", cublaslt::version()?.0));
        let missing = |_| unsupported(format!("cuBLAS was not found: {} cannot be loaded", path.display()));
        // SAFETY: loading NVIDIA's libraries has no preconditions.
        Api::bind(unsafe { libloading::Library::new(&path) }.map_err(missing)?)
    });
    API.as_ref().map_err(Clone::clone)
}

pub struct Gemm {
    api: &'static Api,
    lt: &'static lt::Api,
    matmul: Matmul,
    rules: Rules,
    handle: SharedObject,
}

impl Gemm {
    pub fn new(gpu: &Gpu, matmul: Matmul, policy: &Policy<'_>) -> Result<Self> {
        let has_epilogue = matmul.bias || matmul.activation != Activation::None;
        if has_epilogue || matmul.is_scaled() || policy.batch_invariant {
            return Err(unsupported(
                "plain cuBLAS has no bias, activation or scales, and is not batch-invariant",
            ));
        }
        let (api, lt, rules) = (api()?, &lt::opened()?.0, Rules::new(policy, cublaslt::version()?));
        // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
        let handle = unsafe {
            let make = |out| lt.check((api.cublasCreate_v2)(out), "starting cuBLAS");
            gpu.handles.get_or_make("cuBLAS", make, api.cublasDestroy_v2)?
        };
        Ok(Self { api, lt, matmul, rules, handle })
    }

    /// # Safety
    /// The buffers must have the lengths that the sizes imply.
    unsafe fn multiply(&self, handle: Raw, call: &MatmulCall) -> Result {
        let MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c } =
            call.sizes;
        // The op declares these sizes as 32-bit scalars, so the casts lose nothing.
        let [m, n, k, batch, a_t, b_t, lda, ldb, ldc] =
            [m, n, k, batch, a_t, b_t, lda.max(1), ldb.max(1), ldc].map(|it| it as i32);
        let (of, out) = (data_type(self.matmul.a)?, data_type(self.matmul.out)?);
        let compute = compute_type(self.matmul.a == Type::F32 && !self.rules.blocked.contains(Note::Tf32));
        // SAFETY: the caller guarantees the buffers' lengths. cuBLAS is column-major, so the operands are
        // swapped.
        let status = unsafe {
            (self.api.cublasGemmStridedBatchedEx)(
                handle,
                b_t,
                a_t,
                n,
                m,
                k,
                &1.0,
                call.b,
                of,
                ldb,
                stride_b,
                call.a,
                of,
                lda,
                stride_a,
                &beta(&self.matmul),
                call.out,
                out,
                ldc,
                stride_c,
                batch,
                compute,
                GEMM_DEFAULT,
            )
        };
        self.lt.check(status, "cuBLAS's product")
    }
}

impl LibraryCall for Gemm {
    fn ready(&self, args: &[Argument<'_>]) -> Result<usize> {
        // cuBLAS runs cuBLASLt's kernels without saying which, so it cannot be made to avoid a faulty kernel.
        let has_errata = |sizes| self.rules.has_errata(|name| op_size(&self.matmul, &sizes, name));
        if products(&self.matmul, args)?.any(|call| has_errata(call.sizes)) {
            return Err(unsupported("plain cuBLAS might run a kernel that an erratum names"));
        }
        Ok(self.rules.workspace_bytes)
    }

    unsafe fn launch(&self, args: &[Argument<'_>], workspace: Workspace, stream: RawStream<'_>) -> Result {
        if workspace.bytes < self.ready(args)? {
            return Err(unsupported(
                "with less than the policy's workspace, plain cuBLAS is not the plan that was timed",
            ));
        }
        let (calls, handle, api) = (products(&self.matmul, args)?, self.handle.lock(), self.api);
        let keeps_precision = self.rules.blocked.contains(Note::ReducedPrecision);
        let math = if keeps_precision { MATH_DISALLOW_REDUCED_PRECISION_REDUCTION } else { 0 };
        // SAFETY: the handle is locked, and the caller guarantees the buffers' lengths. The stream is set
        // first, since setting it resets the workspace.
        unsafe {
            let statuses = [
                (api.cublasSetStream_v2)(handle.raw, stream.as_ptr()),
                (api.cublasSetWorkspace_v2)(handle.raw, workspace.address, workspace.bytes),
                (api.cublasSetMathMode)(handle.raw, math),
            ];
            statuses.into_iter().try_for_each(|status| self.lt.check(status, "setting cuBLAS up"))?;
            queue_parts(&self.matmul, calls, |call| self.multiply(handle.raw, &call))
        }
    }
}
