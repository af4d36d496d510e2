//! A GPU, seen through the caller's context.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream};
use pretune::cuda::Executable;
use pretune::driver::{Argument, Driver, RawStream};
use pretune::gpu::GpuDriver;
#[cfg(feature = "libraries")]
use pretune::library::{Generator, Library, Release, Settings};
use pretune::{Device, DriverError, DriverErrorKind, Geometry};

use crate::Loaded;
use crate::library::{self, Result, check, query};
#[cfg(feature = "libraries")]
use crate::{LoadedRoutine, library::unsupported, routine::Handles};

/// `CudaContext::new`, but with an error where that panics for want of a driver.
///
/// It is for programs that have no context yet. Nothing in pretune calls it behind their back.
///
/// # Errors
/// Of the kind [`DriverErrorKind::Unavailable`], if there is no driver or no such GPU.
pub fn open_context(ordinal: usize) -> Result<Arc<CudaContext>> {
    library::driver()?;
    CudaContext::new(ordinal).map_err(|error| library::error(error.0, &format!("opening GPU {ordinal}")))
}

/// The number of GPUs that this process may use.
///
/// # Errors
/// Of the kind [`DriverErrorKind::Unavailable`], if there is no driver.
pub fn count_gpus() -> Result<usize> {
    library::driver()?;
    CudaContext::device_count()
        .map(|count| count as usize)
        .map_err(|error| library::error(error.0, "counting GPUs"))
}

/// The driver for a table on one GPU.
///
/// It never creates a context or makes one current. A thread must have the context current before
/// it runs a call, as after `CudaContext::bind_to_thread`.
#[derive(Clone, Debug)]
pub struct Gpu {
    context: usize,
    ordinal: sys::CUdevice,
    identity: pretune::Gpu,
    pub(crate) max_shared_bytes: u32,
    #[cfg(feature = "libraries")]
    pub(crate) handles: Arc<Handles>,
    /// Last, since the handles must go before their context.
    _owner: Option<Arc<CudaContext>>,
}

fn current_context() -> Result<usize> {
    // SAFETY: the pointer is valid for the call.
    query(null_mut(), "finding the current context", |out| unsafe { sys::cuCtxGetCurrent(out) })
        .map(|c| c.addr())
}

impl Gpu {
    /// The GPU of a context, which it keeps alive.
    ///
    /// # Errors
    /// If the device cannot be queried.
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        Self::identify(context.cu_ctx().addr(), context.cu_device(), Some(context.clone()))
    }

    /// The GPU of this thread's current context, whichever library made that.
    ///
    /// # Safety
    /// The context must outlive the result, and every table made from it.
    ///
    /// # Errors
    /// If there is no driver or no current context.
    pub unsafe fn from_current_context() -> Result<Self> {
        library::driver()?;
        // SAFETY: the pointer is valid for the call.
        let ordinal =
            query(0, "finding the current context's GPU", |out| unsafe { sys::cuCtxGetDevice(out) })?;
        Self::identify(current_context()?, ordinal, None)
    }

    fn identify(context: usize, ordinal: sys::CUdevice, owner: Option<Arc<CudaContext>>) -> Result<Self> {
        const DOING: &str = "identifying the GPU";
        let attribute = |which| {
            // SAFETY: the pointer is valid for the call.
            query(0, DOING, |out| unsafe { sys::cuDeviceGetAttribute(out, which, ordinal) })
                .map(i32::cast_unsigned)
        };
        // SAFETY: the pointer is valid for the call.
        let memory = query(0, DOING, |out| unsafe { sys::cuDeviceTotalMem_v2(out, ordinal) })?;
        let identity = pretune::Gpu {
            arch: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            cache_kib: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? / 1024,
            memory_class_gib: pretune::Gpu::memory_class(memory as u64),
            library: None,
        };
        let max_shared_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        Ok(Self {
            context,
            ordinal,
            identity,
            max_shared_bytes,
            #[cfg(feature = "libraries")]
            handles: Arc::default(),
            _owner: owner,
        })
    }

    /// What tuning knows this GPU by.
    pub fn identity(&self) -> pretune::Gpu {
        self.identity
    }

    /// The product's name.
    ///
    /// # Errors
    /// The driver's own.
    pub fn name(&self) -> Result<String> {
        // SAFETY: the buffer has the stated length.
        text(|buffer, len| unsafe { sys::cuDeviceGetName(buffer, len, self.ordinal) })
    }

    /// The card's address on the PCI bus.
    ///
    /// # Errors
    /// The driver's own.
    pub fn bus_id(&self) -> Result<String> {
        // SAFETY: the buffer has the stated length.
        text(|buffer, len| unsafe { sys::cuDeviceGetPCIBusId(buffer, len, self.ordinal) })
    }

    /// The newest CUDA that the driver supports, as major and minor version.
    ///
    /// # Errors
    /// The driver's own.
    pub fn cuda_version(&self) -> Result<(u32, u32)> {
        // SAFETY: the pointer is valid for the call.
        let version =
            query(0, "asking for the driver's version", |out| unsafe { sys::cuDriverGetVersion(out) })?;
        Ok((version.cast_unsigned() / 1000, version.cast_unsigned() % 1000 / 10))
    }

    /// Only for a thread of our own: the caller's threads keep the context that they have.
    #[cfg(feature = "measure")]
    pub(crate) fn make_current(&self) -> Result {
        // SAFETY: the context lives for as long as this `Gpu`.
        let code = unsafe { sys::cuCtxSetCurrent(std::ptr::with_exposed_provenance_mut(self.context)) };
        library::check(code, "binding the context to the live tuner's thread")
    }

    #[inline]
    pub(crate) fn require_current(&self) -> Result {
        if current_context()? == self.context {
            return Ok(());
        }
        let message = "the table's context is not current on this thread; call `bind_to_thread` on it first";
        Err(DriverError::new(DriverErrorKind::Other, message))
    }
}

fn text(call: impl FnOnce(*mut c_char, i32) -> sys::CUresult) -> Result<String> {
    let bytes = query([0_u8; 256], "naming the GPU", |buffer| call(buffer.cast(), 255))?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into())
}

impl Driver for Gpu {
    type Code = Executable<'static>;
    type Loaded = Loaded;

    fn device(&self) -> Device {
        Device::Cuda(self.identity)
    }

    fn load(&self, code: &Executable<'static>) -> Result<Loaded> {
        Loaded::new(self, code)
    }

    fn admit(&self, code: &Loaded, geometry: Geometry) -> Result {
        match code {
            Loaded::Kernel(kernel) => kernel.admit(geometry),
            #[cfg(feature = "libraries")]
            Loaded::Routine(_) => Ok(()),
        }
    }

    #[cfg(feature = "libraries")]
    fn release(&self, library: Library) -> Result<Release> {
        crate::release(library)
    }

    #[cfg(feature = "libraries")]
    fn ready(&self, code: &Loaded, args: &[Argument<'_>]) -> Result<usize> {
        code.ready(args)
    }

    #[cfg(feature = "libraries")]
    fn alternatives(&self, code: &Loaded, args: &[Argument<'_>]) -> Vec<Settings> {
        let Loaded::Routine(routine) = code else { return Vec::new() };
        let (listed, first) = (
            routine.generate(Generator::Heuristic, args).unwrap_or_default(),
            routine.pick(args).ok().flatten(),
        );
        listed
            .into_iter()
            .map(|it| it.settings)
            .filter(|it| first.as_ref().is_none_or(|first| first.settings != *it))
            .collect()
    }

    #[cfg(feature = "libraries")]
    fn load_with(&self, code: &Executable<'static>, settings: &Settings) -> Result<Loaded> {
        let Executable::Routine(routine) = code else {
            return Err(unsupported("a kernel takes no settings"));
        };
        LoadedRoutine::with(self, routine, settings.clone()).map(Loaded::Routine)
    }

    #[inline]
    unsafe fn launch(
        &self,
        code: &Loaded,
        geometry: Geometry,
        args: &[Argument<'_>],
        stream: RawStream<'_>,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe { code.launch(geometry, args, stream) }
    }

    unsafe fn zero(&self, buffer: &Argument<'_>, stream: RawStream<'_>) -> Result {
        self.require_current()?;
        // SAFETY: the caller's promise.
        check(
            unsafe { sys::cuMemsetD8Async(*buffer.bits(), 0, buffer.bytes(), stream.as_ptr().cast()) },
            "zeroing scratch",
        )
    }
}

impl GpuDriver for Gpu {
    type Stream = CudaStream;

    fn raw_stream(stream: &CudaStream) -> RawStream<'_> {
        // SAFETY: the borrow keeps the stream alive, and the driver refuses one of another context.
        unsafe { RawStream::new(stream.cu_stream().cast()) }
    }
}
