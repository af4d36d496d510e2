//! Lets a table's `run` take cudarc's buffers.

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};
use pretune::gpu::{DeviceSlice, DeviceSliceMut, Input, Output};
use pretune::{Bf16, Element, F8E4m3, F8E5m2, F16};

use crate::Gpu;

/// A buffer of `Self` can be passed where an op takes elements of type `E`.
///
/// 16-bit floats may come as `u16` bits or, with the `half` feature, as that crate's types. FP8 comes as `u8` bits.
///
/// # Safety
/// `Self` and `E` must have the same size, and any bits must be a valid `Self`.
pub unsafe trait Holds<E: Element> {}

macro_rules! holds {
    ($($held:ty => $element:ty),*) => {$(
        // SAFETY: both are plain numbers of one size.
        unsafe impl Holds<$element> for $held {}
    )*};
}

holds!(f64 => f64, f32 => f32, i64 => i64, i32 => i32, i16 => i16, i8 => i8, usize => usize);
holds!(u64 => u64, u32 => u32, u16 => u16, u8 => u8, u16 => F16, u16 => Bf16);
holds!(u8 => F8E4m3, u8 => F8E5m2);
#[cfg(feature = "half")]
holds!(half::f16 => F16, half::bf16 => Bf16);

macro_rules! inputs {
    ($($buffer:ty),*) => {$(
        impl<E: Element, T: Holds<E>> Input<Gpu, E> for $buffer {
            fn lend<'a>(&'a self, stream: &'a CudaStream) -> (DeviceSlice<'a, E>, impl Sized) {
                let (address, event) = self.device_ptr(stream);
                // SAFETY: cudarc orders later writes and the freeing after the event.
                (unsafe { DeviceSlice::from_raw_parts(address, self.len()) }, event)
            }
        }
    )*};
}

macro_rules! outputs {
    ($($buffer:ty),*) => {$(
        impl<E: Element, T: Holds<E>> Output<Gpu, E> for $buffer {
            fn lend_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (DeviceSliceMut<'a, E>, impl Sized) {
                let len = self.len();
                let (address, event) = self.device_ptr_mut(stream);
                // SAFETY: cudarc orders later uses and the freeing after the event.
                (unsafe { DeviceSliceMut::from_raw_parts(address, len) }, event)
            }
        }
    )*};
}

inputs!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
outputs!(CudaSlice<T>, CudaViewMut<'_, T>);
