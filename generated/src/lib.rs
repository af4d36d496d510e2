//! Kernels and library ops that were tuned on real GPUs, ready to depend on.
//!
//! On a GPU that was not tuned, from `sm_75` on, each op runs its default.
//!
//! ```
//! use pretune_generated::transpose::{DEVICES, Key, Plan, lookup};
//!
//! const PLAN: &Plan = lookup(&DEVICES[0], Key { rows: 4096, cols: 4096 }).unwrap();
//! assert!(PLAN.id.starts_with("transpose"));
//! ```

#[cfg(feature = "cuda")]
pub use pretune_cuda as cuda;

/// A convolution of an f32 image with a 7 × 7 filter. The input is 6 larger than the output along each axis.
///
/// The filter is copied to constant memory, of which each `Table` has its own. So streams that run
/// different filters at the same time need a `Table` each.
pub mod conv2d {
    include!(concat!(env!("OUT_DIR"), "/conv2d.rs"));
}

/// A batch of forward complex FFTs in f32, each of 2^15 to 2^22 points. Its plans are chains.
pub mod fft {
    include!(concat!(env!("OUT_DIR"), "/fft.rs"));
}

/// The FFTs of [`fft`], computed in place.
pub mod fft_in_place {
    include!(concat!(env!("OUT_DIR"), "/fft_in_place.rs"));
}

/// `out[m, n] = a[m, k] · b[n, k]ᵀ` in bf16, through cuBLASLt, a bundled kernel or a chain of the two.
pub mod matmul_bf16 {
    include!(concat!(env!("OUT_DIR"), "/matmul_bf16.rs"));
}

/// The product of [`matmul_bf16`] plus `bias[n]`, tuned for output layers whose vocabularies are not
/// multiples of 8.
pub mod matmul_bias_bf16 {
    include!(concat!(env!("OUT_DIR"), "/matmul_bias_bf16.rs"));
}

/// The product of [`matmul_bf16`] in E4M3 with a bf16 output, and with [block scales](pretune::library::Scales::Blocks).
pub mod matmul_fp8_block {
    include!(concat!(env!("OUT_DIR"), "/matmul_fp8_block.rs"));
}

/// A forward convolution in f16 and NHWC through cuDNN, tuned for ResNet-50's layers at batch 1 and 32.
pub mod resnet50 {
    include!(concat!(env!("OUT_DIR"), "/resnet50.rs"));
}

/// RMS normalisation of each row, in bf16.
pub mod rms_norm {
    include!(concat!(env!("OUT_DIR"), "/rms_norm.rs"));
}

/// A transpose in f32.
pub mod transpose {
    include!(concat!(env!("OUT_DIR"), "/transpose.rs"));
}
