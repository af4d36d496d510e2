//! Convolutions through cuDNN 9's graph API.

mod api;
mod call;
mod descriptor;
mod engines;
mod graph;
mod install;
#[cfg(feature = "measure")]
mod reference;

use std::sync::Arc;

use pretune::driver::{Argument, RawStream};
use pretune::library::{Conv, Generator, Policy, Provider, Settings, Suggestion, Version};

use self::api::{Api, DescriptorKind, Name, api};
use self::call::ConvCall;
use self::descriptor::Descriptor;
use self::engines::{FALLBACK, MODE_A, MODE_B};
use self::graph::ConvShape;
use super::call::{LibraryCall, Workspace, cannot_compute};
use super::chooser::{Chooser, ListedKernel, Vendor};
use super::realign::{Extent, as_if_realigned, realign};
use super::rules::Rules;
use crate::driver::Gpu;
use crate::driver::api::Result;
use crate::driver::handles::SharedObject;

pub fn version() -> Result<Version> {
    // SAFETY: this has no preconditions.
    api().map(|api| Version::from_number(unsafe { (api.cudnnGetVersion)() } as u32))
}

pub struct Cudnn {
    api: &'static Api,
    conv: Conv,
    handle: SharedObject,
}

pub fn load(
    gpu: &Gpu,
    conv: Conv,
    provider: Provider,
    policy: &Policy<'_>,
    settings: Settings,
) -> Result<Box<dyn LibraryCall>> {
    Ok(match provider {
        Provider::Cudnn => {
            Box::new(Chooser::new(Cudnn::new(gpu, conv)?, Rules::new(policy, version()?), settings))
        }
        #[cfg(feature = "measure")]
        Provider::Reference => Box::new(reference::load(gpu, conv)?),
        other => return Err(cannot_compute(other)),
    })
}

impl Cudnn {
    fn new(gpu: &Gpu, conv: Conv) -> Result<Self> {
        let api = api()?;
        // SAFETY: the pointer is valid for the call, and the destructor matches the constructor.
        let handle = unsafe {
            let make = |out| api.check((api.cudnnCreate)(out), "starting cuDNN");
            gpu.handles.get_or_make(Self::NAME, make, api.cudnnDestroy)?
        };
        Ok(Self { api, conv, handle })
    }
}

impl Vendor for Cudnn {
    const NAME: &str = "cuDNN";
    type Shape = ConvShape;
    type Problem = Arc<Descriptor>;
    type Config = Arc<Descriptor>;
    type Kernel = Arc<Descriptor>;

    fn size(&self, shape: &ConvShape, name: &str) -> Option<i64> {
        shape.sizes.get(name)
    }

    fn describe(&self, shape: &ConvShape) -> Result<Arc<Descriptor>> {
        self.graph(shape)
    }

    fn generate(
        &self,
        graph: &Arc<Descriptor>,
        generator: Generator,
        _: usize,
    ) -> Result<Vec<ListedKernel<Self>>> {
        match generator {
            Generator::Heuristic => self.heuristic(graph, MODE_A),
            Generator::HeuristicB => self.heuristic(graph, MODE_B),
            Generator::Fallback => self.heuristic(graph, FALLBACK),
            Generator::Search => self.wider_space(graph),
            _ => Ok(Vec::new()),
        }
    }

    fn configure(&self, graph: &Arc<Descriptor>, settings: &Settings) -> Result<ListedKernel<Self>> {
        self.named(graph, settings)
    }

    fn build(&self, _: &Arc<Descriptor>, config: Arc<Descriptor>) -> Result<(Arc<Descriptor>, usize)> {
        let plan = self.descriptor(DescriptorKind::Plan)?.with_parts(Name::PlanConfig, &[&config])?;
        let plan = self.finish_with_handle(plan, Name::PlanHandle, "building a plan of cuDNN")?;
        let workspace_bytes = plan.get::<i64>(Name::PlanWorkspace)?;
        Ok((plan, workspace_bytes as usize))
    }

    fn defaults(&self, graph: &Arc<Descriptor>, _: usize) -> impl Iterator<Item = ListedKernel<Self>> {
        [MODE_A, FALLBACK].into_iter().flat_map(|mode| self.heuristic(graph, mode).unwrap_or_default())
    }
}

impl Chooser<Cudnn> {
    fn shape(&self, args: &[Argument<'_>]) -> Result<ConvShape> {
        ConvCall::read(&self.vendor.conv, args).map(|call| ConvShape::of(&call))
    }
}

fn bias_extent(conv: &Conv, channels: i64) -> Extent {
    Extent::contiguous(if conv.bias { channels as usize * conv.of.size() } else { 0 })
}

impl LibraryCall for Chooser<Cudnn> {
    fn ready(&self, args: &[Argument<'_>]) -> Result<usize> {
        let shape = self.shape(args)?;
        let used = self.kernel_for(&shape)?.details.workspace_bytes
            + bias_extent(&self.vendor.conv, shape.sizes.k).room();
        Ok(used.min(self.rules.workspace_bytes))
    }

    fn accept(&self, args: &[Argument<'_>], workspace: Workspace, stream: RawStream<'_>) -> Result {
        let mut call = ConvCall::read(&self.vendor.conv, args)?;
        let bias = (&mut call.addresses[3], bias_extent(&self.vendor.conv, call.sizes.k));
        let workspace = as_if_realigned([bias], workspace)?;
        self.kernel_within(&ConvShape::of(&call), workspace.bytes, stream).map(drop)
    }

    unsafe fn launch(&self, args: &[Argument<'_>], workspace: Workspace, stream: RawStream<'_>) -> Result {
        let mut call = ConvCall::read(&self.vendor.conv, args)?;
        // cuDNN's fused engines read the bias in vectors, and fault, whatever alignment they are told that it has.
        let bias = (&mut call.addresses[3], bias_extent(&self.vendor.conv, call.sizes.k));
        // SAFETY: the caller guarantees the bias's length.
        let workspace = unsafe { realign([bias], workspace, stream) }?;
        let chosen = self.kernel_within(&ConvShape::of(&call), workspace.bytes, stream)?;
        // SAFETY: the kernel was chosen for the call's shape, and the caller guarantees the buffers' lengths.
        unsafe { self.vendor.execute(&chosen.kernel, &call, workspace, stream) }
    }

    fn generate(&self, generator: Generator, args: &[Argument<'_>]) -> Result<Vec<Suggestion>> {
        self.generate(&self.shape(args)?, generator)
    }

    fn pick(&self, args: &[Argument<'_>]) -> Result<Option<Suggestion>> {
        Ok(Some(self.kernel_for(&self.shape(args)?)?.details.clone()))
    }
}
