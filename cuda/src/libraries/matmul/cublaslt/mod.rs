//! Matrix products through cuBLASLt.

mod algorithm;
pub mod api;
mod pieces;
mod problem;
mod space;
mod tiling;

use pretune::driver::{Argument, RawStream};
use pretune::library::{Generator, Matmul, Note, Policy, Scales, Settings, Suggestion, Version};
use pretune::{DriverError, DriverErrorKind, Type};

use self::api::{ALL_REDUCTIONS, Api, HeuristicResult, REDUCTION_IN_F32, compute_type, data_type};
use self::pieces::pieces;
use self::problem::{MatmulDescriptors, MatmulShape};
use super::call::{op_size, queue_parts, row_major_types};
use crate::driver::Gpu;
use crate::driver::api::{Result, unsupported};
use crate::driver::handles::Raw;
use crate::libraries::call::{LibraryCall, Workspace};
use crate::libraries::chooser::{Chooser, ListedKernel, Vendor};
use crate::libraries::realign::{as_if_realigned, realign};
use crate::libraries::rules::Rules;

/// By default, a batch-invariant op runs the kernel that the heuristic picks for this many rows, whatever the
/// call's `m`.
const INVARIANT_ROWS: i64 = 128;

pub fn version() -> Result<Version> {
    // SAFETY: this has no preconditions.
    api::opened().map(|(api, _)| Version::from_number(unsafe { (api.cublasLtGetVersion)() } as u32))
}

pub struct CublasLt {
    api: &'static Api,
    /// Any number of threads may use a handle of cuBLASLt at once.
    handle: Raw,
    matmul: Matmul,
    /// The data types of the library's A, B and D.
    types: [u32; 3],
    compute: u32,
    /// A mask of the split-K reduction schemes that the policy allows.
    reductions: u32,
    is_batch_invariant: bool,
    /// The GPU owns `handle`, so this field keeps the handle alive.
    gpu: Gpu,
}

pub fn load(gpu: &Gpu, matmul: Matmul, policy: &Policy<'_>, settings: Settings) -> Result<Chooser<CublasLt>> {
    let ((api, _), [a, b]) = (api::opened()?, row_major_types(&matmul));
    // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
    let handle = unsafe {
        let make = |out| api.check((api.cublasLtCreate)(out), "starting cuBLASLt");
        gpu.handles.get_or_make(CublasLt::NAME, make, api.cublasLtDestroy)?
    };
    let sums_may_narrow = matmul.out == Type::F32 || !policy.blocked.contains(Note::ReducedPrecision);
    let vendor = CublasLt {
        api,
        handle: handle.lock().raw,
        matmul,
        types: [data_type(b)?, data_type(a)?, data_type(matmul.out)?],
        compute: compute_type(a == Type::F32 && !policy.blocked.contains(Note::Tf32)),
        reductions: if sums_may_narrow { ALL_REDUCTIONS } else { REDUCTION_IN_F32 },
        is_batch_invariant: policy.batch_invariant,
        gpu: gpu.clone(),
    };
    Ok(Chooser::new(vendor, Rules::new(policy, version()?), settings))
}

impl CublasLt {
    /// Returns the heuristic's list for [`INVARIANT_ROWS`] rows, without the kernels that use split-K. The
    /// list does not depend on `m`.
    fn invariant_defaults(&self, problem: &MatmulDescriptors) -> Result<Vec<HeuristicResult>> {
        let mut shape = problem.shape;
        (shape.sizes.m, shape.sizes.batch) = (INVARIANT_ROWS, 1);
        let listed = self.heuristic(&self.problem(&shape)?, 0, 0)?;
        Ok(listed.into_iter().filter(|it| !self.splits_k(&it.algo)).collect())
    }
}

impl Vendor for CublasLt {
    const NAME: &str = "cuBLASLt";
    type Shape = MatmulShape;
    type Problem = MatmulDescriptors;
    type Config = HeuristicResult;
    type Kernel = HeuristicResult;

    fn size(&self, shape: &MatmulShape, name: &str) -> Option<i64> {
        op_size(&self.matmul, &shape.sizes, name)
    }

    fn describe(&self, shape: &MatmulShape) -> Result<MatmulDescriptors> {
        // cuBLASLt 12.4 divides by zero on such a product, which ends the process.
        if shape.sizes.k == 0 && version()?.0 < 13 {
            return Err(unsupported("cuBLASLt 12 cannot take a product whose `k` is 0"));
        }
        self.problem(shape)
    }

    fn generate(
        &self,
        problem: &MatmulDescriptors,
        generator: Generator,
        workspace_bytes: usize,
    ) -> Result<Vec<ListedKernel<Self>>> {
        let mut found = match generator {
            Generator::Heuristic if self.is_batch_invariant => self.heuristic(problem, 0, 0)?,
            Generator::Heuristic => self.heuristic(problem, workspace_bytes, self.reductions)?,
            // With scales for rows or blocks, the library's check accepts settings that its kernels do not have. Those
            // leave tiles unwritten on some shapes, so a pass on one shape or GPU says nothing of another.
            Generator::Search if self.matmul.scales == Scales::Tensor => self.wider_space(problem),
            _ => Vec::new(),
        };
        found.retain(|it| !(self.is_batch_invariant && self.splits_k(&it.algo)));
        Ok(found.into_iter().map(|result| self.listed_kernel(result)).collect())
    }

    fn configure(&self, problem: &MatmulDescriptors, settings: &Settings) -> Result<ListedKernel<Self>> {
        let refused = |why: &str| unsupported(format!("cuBLASLt's {settings} {why}"));
        let algo = self.named(settings).ok_or_else(|| refused("is not in this version"))?;
        // Tuning showed that a batch-invariant plan gives the same bits as the default, but only for aligned
        // buffers. A misaligned call has a different default.
        if !self.is_aligned_for(&algo, &problem.shape)
            || (self.is_batch_invariant && problem.shape.alignments != [16; 4])
        {
            return Err(refused("needs better aligned buffers"));
        }
        let result = self.check(problem, &algo).ok_or_else(|| refused("cannot run this product"))?;
        Ok(self.listed_kernel(result))
    }

    fn build(
        &self,
        problem: &MatmulDescriptors,
        config: HeuristicResult,
    ) -> Result<(HeuristicResult, usize)> {
        if !self.is_batch_invariant {
            return Ok((config, config.workspace_bytes));
        }
        // The error is not `Unsupported`, since the chooser would then fall back to another kernel for this
        // `m` alone, and break batch invariance.
        let message = "cuBLASLt's batch-invariant kernel cannot run this product";
        let result = self.check(problem, &config.algo);
        result
            .map(|it| (it, it.workspace_bytes))
            .ok_or_else(|| DriverError::new(DriverErrorKind::Other, message))
    }

    fn defaults(
        &self,
        problem: &MatmulDescriptors,
        workspace_bytes: usize,
    ) -> impl Iterator<Item = ListedKernel<Self>> {
        let listed = if self.is_batch_invariant {
            self.invariant_defaults(problem)
        } else {
            self.heuristic(problem, workspace_bytes, self.reductions)
        };
        listed.into_iter().flatten().map(|result| self.listed_kernel(result))
    }
}

impl Chooser<CublasLt> {
    /// Returns the shape of each product in a call.
    fn shapes(&self, args: &[Argument<'_>]) -> Result<impl Iterator<Item = MatmulShape>> {
        Ok(pieces(&self.vendor.matmul, args)?.map(|piece| MatmulShape::of(&piece.call)))
    }
}

impl LibraryCall for Chooser<CublasLt> {
    fn ready(&self, args: &[Argument<'_>]) -> Result<usize> {
        let mut used = 0;
        for piece in pieces(&self.vendor.matmul, args)? {
            let copies: usize = piece.extents.iter().map(|extent| extent.room()).sum();
            used = used.max(self.kernel_for(&MatmulShape::of(&piece.call))?.details.workspace_bytes + copies);
        }
        // A grouped product may need more workspace when its rows are divided differently among the groups.
        Ok(if self.vendor.matmul.grouped {
            self.rules.workspace_bytes
        } else {
            used.min(self.rules.workspace_bytes)
        })
    }

    fn accept(&self, args: &[Argument<'_>], workspace: Workspace, stream: RawStream<'_>) -> Result {
        pieces(&self.vendor.matmul, args)?.try_for_each(|mut piece| {
            let workspace = as_if_realigned(piece.small_operands(), workspace)?;
            self.kernel_within(&MatmulShape::of(&piece.call), workspace.bytes, stream).map(drop)
        })
    }

    unsafe fn launch(&self, args: &[Argument<'_>], workspace: Workspace, stream: RawStream<'_>) -> Result {
        let matmul = &self.vendor.matmul;
        // Another plan can take over only while no group has been added to the output.
        if matmul.grouped && matmul.accumulate {
            self.accept(args, workspace, stream)?;
        }
        queue_parts(matmul, pieces(matmul, args)?, |mut piece| {
            // SAFETY: the caller guarantees the buffers' lengths.
            let workspace = unsafe { realign(piece.small_operands(), workspace, stream) }?;
            let call = piece.call;
            let chosen = self.kernel_within(&MatmulShape::of(&call), workspace.bytes, stream)?;
            let workspace = Workspace { bytes: chosen.details.workspace_bytes, ..workspace };
            // SAFETY: the kernel was chosen for the call's shape, and the caller guarantees the buffers'
            // lengths.
            unsafe { self.vendor.multiply(&chosen.problem, &chosen.kernel.algo, &call, workspace, stream) }
        })
    }

    /// For a grouped product, returns the candidates of the largest group and of the median group.
    fn generate(&self, generator: Generator, args: &[Argument<'_>]) -> Result<Vec<Suggestion>> {
        let mut shapes = Vec::from_iter(self.shapes(args)?);
        shapes.sort_by_key(|shape| -shape.sizes.m);
        let mut asked = Vec::from_iter(shapes.first().into_iter().chain(shapes.get(shapes.len() / 2)));
        asked.dedup();
        let lists = asked.into_iter().map(|shape| self.generate(shape, generator));
        Ok(lists.collect::<Result<Vec<_>>>()?.concat())
    }

    fn pick(&self, args: &[Argument<'_>]) -> Result<Option<Suggestion>> {
        let picks: Vec<_> = self.shapes(args)?.map(|shape| self.kernel_for(&shape)).collect::<Result<_>>()?;
        Ok(picks.first().filter(|_| !self.vendor.matmul.grouped).map(|it| it.details.clone()))
    }
}
