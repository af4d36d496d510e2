//! Builds cuBLASLt's descriptors of one product, and makes the calls that take them.
//!
//! The library is column-major, so it computes `outᵀ`: its A is the op's `b`, and its B is the op's `a`.

use std::ffi::c_void;

use pretune::driver::RawStream;
use pretune::library::MatmulSizes;

use super::CublasLt;
use super::api::{Algo, HeuristicResult, SCALE_TYPE, desc, epilogue, layout, scale_modes};
use crate::driver::api::Result;
use crate::driver::handles::{Destructor, LibraryObject, Raw, SharedObject};
use crate::libraries::call::{Workspace, alignment};
use crate::libraries::matmul::call::{MatmulCall, beta};

const DESCRIBING: &str = "describing a product to cuBLASLt";
const PREF_WORKSPACE_BYTES: u32 = 1;
const PREF_REDUCTION_MASK: u32 = 3;
/// The attributes for the alignments of B, C and D have the next three numbers.
const PREF_ALIGNMENT_A: u32 = 5;
/// The room for the heuristic's results. In practice the library returns at most eight.
const MAX_HEURISTICS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MatmulShape {
    pub sizes: MatmulSizes,
    /// The alignments of the library's A, B, C and D. Kernels access the bias with the alignment of D, and
    /// the library has no attribute for the bias, so the bias counts towards C and D.
    pub alignments: [u32; 4],
}

impl MatmulShape {
    #[inline]
    pub fn of(call: &MatmulCall) -> Self {
        let output = call.out | call.bias;
        Self { sizes: call.sizes, alignments: [call.b, call.a, output, output].map(alignment) }
    }
}

pub struct MatmulDescriptors {
    pub shape: MatmulShape,
    /// The matmul descriptor. It is locked, since each launch sets the addresses of the bias and the scales
    /// in it.
    operation: SharedObject,
    /// The layouts of A, B and D.
    layouts: [LibraryObject; 3],
}

type Setter = unsafe extern "C" fn(Raw, u32, *const c_void, usize) -> u32;

impl CublasLt {
    #[inline]
    fn set<T>(&self, setter: Setter, on: &LibraryObject, attribute: u32, value: T) -> Result {
        // SAFETY: the value has the stated size, which the library checks against the attribute's.
        let status = unsafe { setter(on.raw, attribute, (&raw const value).cast(), size_of::<T>()) };
        self.api.check(status, DESCRIBING)
    }

    /// Creates one of the library's descriptors.
    ///
    /// # Safety
    /// As for [`LibraryObject::new`].
    unsafe fn create(
        &self,
        make: impl FnOnce(*mut Raw) -> u32,
        destroy: Destructor,
    ) -> Result<LibraryObject> {
        // SAFETY: the caller guarantees that the destructor matches the constructor.
        unsafe { LibraryObject::new(|out| self.api.check(make(out), DESCRIBING), destroy) }
    }

    fn layout(
        &self,
        of: u32,
        [rows, columns, leading]: [i64; 3],
        batch: i64,
        stride: i64,
    ) -> Result<LibraryObject> {
        let (api, rows, columns) = (self.api, rows as u64, columns as u64);
        // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
        let layout = unsafe {
            let make = |out| (api.cublasLtMatrixLayoutCreate)(out, of, rows, columns, leading.max(1));
            self.create(make, api.cublasLtMatrixLayoutDestroy)?
        };
        if batch > 1 {
            self.set(api.cublasLtMatrixLayoutSetAttribute, &layout, layout::BATCH_COUNT, batch as i32)?;
            self.set(api.cublasLtMatrixLayoutSetAttribute, &layout, layout::BATCH_OFFSET, stride)?;
        }
        Ok(layout)
    }

    pub(super) fn problem(&self, shape: &MatmulShape) -> Result<MatmulDescriptors> {
        let (api, [a, b, d]) = (self.api, self.types);
        let MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c } =
            shape.sizes;
        // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
        let operation = unsafe {
            let make = |out| (api.cublasLtMatmulDescCreate)(out, self.compute, SCALE_TYPE);
            self.create(make, api.cublasLtMatmulDescDestroy)?
        };
        let epilogue = epilogue(self.matmul.bias, self.matmul.activation).into();
        for (attribute, value) in [(desc::TRANSA, b_t), (desc::TRANSB, a_t), (desc::EPILOGUE, epilogue)] {
            self.set(api.cublasLtMatmulDescSetAttribute, &operation, attribute, value as i32)?;
        }
        // A library that is too old for these modes refuses the attribute, and with it the product.
        let modes = desc::SCALE_MODES.into_iter().zip(scale_modes(self.matmul.scales));
        for (attribute, mode) in modes.filter(|&(_, mode)| mode != 0) {
            self.set(api.cublasLtMatmulDescSetAttribute, &operation, attribute, mode)?;
        }
        // The heuristic looks only at whether these pointers are set and how they are aligned, so
        // placeholders will do.
        self.set_pointers(&operation, [shape.alignments[3].into(), 16, 16])?;
        let layouts = [
            self.layout(a, if b_t == 0 { [n, k, ldb] } else { [k, n, ldb] }, batch, stride_b)?,
            self.layout(b, if a_t == 0 { [k, m, lda] } else { [m, k, lda] }, batch, stride_a)?,
            self.layout(d, [n, m, ldc], batch, stride_c)?,
        ];
        Ok(MatmulDescriptors { shape: *shape, operation: operation.into(), layouts })
    }

    /// Sets the pointers to the bias and the scales, if the op has them.
    #[inline]
    fn set_pointers(&self, operation: &LibraryObject, [bias, a_scale, b_scale]: [u64; 3]) -> Result {
        let (setter, is_scaled) = (self.api.cublasLtMatmulDescSetAttribute, self.matmul.is_scaled());
        let pointers = [
            (self.matmul.bias, desc::BIAS_POINTER, bias),
            (is_scaled, desc::A_SCALE_POINTER, b_scale),
            (is_scaled, desc::B_SCALE_POINTER, a_scale),
        ];
        pointers
            .into_iter()
            .filter(|it| it.0)
            .try_for_each(|(_, attribute, address)| self.set(setter, operation, attribute, address))
    }

    /// Returns the heuristic's list, limited to kernels whose reduction scheme is in the mask `reductions`.
    pub(super) fn heuristic(
        &self,
        problem: &MatmulDescriptors,
        workspace_bytes: usize,
        reductions: u32,
    ) -> Result<Vec<HeuristicResult>> {
        let (api, [a, b, d]) = (self.api, problem.layouts.each_ref().map(|it| it.raw));
        // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
        let preference = unsafe {
            self.create(|out| (api.cublasLtMatmulPreferenceCreate)(out), api.cublasLtMatmulPreferenceDestroy)?
        };
        let setter = api.cublasLtMatmulPreferenceSetAttribute;
        self.set(setter, &preference, PREF_WORKSPACE_BYTES, workspace_bytes as u64)?;
        self.set(setter, &preference, PREF_REDUCTION_MASK, reductions)?;
        (PREF_ALIGNMENT_A..)
            .zip(problem.shape.alignments)
            .try_for_each(|(attribute, bytes)| self.set(setter, &preference, attribute, bytes))?;
        let (mut found, mut count, operation) =
            ([HeuristicResult::default(); MAX_HEURISTICS], 0, problem.operation.lock());
        // SAFETY: the descriptors are live, and the array has the stated length.
        let status = unsafe {
            (api.cublasLtMatmulAlgoGetHeuristic)(
                self.handle,
                operation.raw,
                a,
                b,
                d,
                d,
                preference.raw,
                MAX_HEURISTICS as i32,
                found.as_mut_ptr(),
                &raw mut count,
            )
        };
        api.check(status, "asking cuBLASLt's heuristic")?;
        Ok(found.into_iter().take(count as usize).filter(|it| it.status == 0).collect())
    }

    /// Asks the library whether an algorithm can run a problem. This does not check the alignment of the
    /// buffers.
    pub(super) fn check(&self, problem: &MatmulDescriptors, algo: &Algo) -> Option<HeuristicResult> {
        let ([a, b, d], mut result) =
            (problem.layouts.each_ref().map(|it| it.raw), HeuristicResult::default());
        let operation = problem.operation.lock();
        // SAFETY: the descriptors are live, and the pointers are valid for the call.
        let status = unsafe {
            (self.api.cublasLtMatmulAlgoCheck)(self.handle, operation.raw, a, b, d, d, algo, &raw mut result)
        };
        result.algo = *algo;
        (status == 0).then_some(result)
    }

    /// Queues one product on a stream.
    ///
    /// # Safety
    /// The call must have the problem's shape, and buffers of the lengths that this implies.
    #[inline]
    pub(super) unsafe fn multiply(
        &self,
        problem: &MatmulDescriptors,
        algo: &Algo,
        call: &MatmulCall,
        workspace: Workspace,
        stream: RawStream<'_>,
    ) -> Result {
        let ([a, b, d], operation) = (problem.layouts.each_ref().map(|it| it.raw), problem.operation.lock());
        self.set_pointers(&operation, [call.bias, call.a_scale, call.b_scale])?;
        let Workspace { address, bytes } = workspace;
        // SAFETY: the descriptors are live, and the caller guarantees the call's shape and buffers.
        let status = unsafe {
            (self.api.cublasLtMatmul)(
                self.handle,
                operation.raw,
                &1.0,
                call.b,
                a,
                call.a,
                b,
                &beta(&self.matmul),
                call.out,
                d,
                call.out,
                d,
                algo,
                address,
                bytes,
                stream.as_ptr(),
            )
        };
        self.api.check(status, "cuBLASLt's product")
    }
}
