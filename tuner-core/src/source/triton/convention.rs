//! Triton's calling convention, as its own launcher applies it in `backends/nvidia/driver.py`.

use pretune::Type;
use pretune::cuda::TensorMap;
use pretune_schema::spec::triton::TritonArgument;
use pretune_schema::{Convention, KernelParameter, Text};
use serde::Deserialize;

use super::python::PythonFile;
use super::version::TritonVersion;
use crate::source::ptx;

const WARP_THREADS: u32 = 32;
/// The alignment of every part of a workspace.
const SCRATCH_ALIGNMENT: u32 = 256;

/// What Triton reports of a compiled kernel.
#[derive(Debug, Default, Deserialize)]
pub struct Metadata {
    pub symbol: String,
    /// The kernel's PTX, up to the end of its parameters.
    pub declaration: String,
    /// The number of warps, which is more than `num_warps` if some are specialised.
    warps: u32,
    /// The number of blocks that run each program.
    blocks: u32,
    shared_bytes: u32,
    cooperative: bool,
    scratch_bytes: u32,
    scratch_alignment: u32,
    profile_bytes: u32,
    /// How each descriptor is encoded. The list is empty if the architecture has no tensor maps.
    descriptors: Vec<Descriptor>,
    pub files: Vec<PythonFile>,
}

#[derive(Debug, Deserialize)]
struct Descriptor {
    /// A `CUtensorMapSwizzle`.
    swizzle: u32,
    block_size: Vec<u32>,
    fp4_padded: bool,
}

impl Metadata {
    /// Returns how to launch the kernel, given the arguments that it was compiled for. `pads_with_nan` says that of a
    /// tensor map.
    ///
    /// # Errors
    /// If the kernel needs something that a table cannot give it, or its real parameters are not those expected.
    pub fn convention(
        &self,
        version: &TritonVersion,
        arguments: &[TritonArgument],
        pads_with_nan: impl Fn(&Text) -> bool,
    ) -> Result<Convention, String> {
        if self.profile_bytes > 0 || self.scratch_alignment > SCRATCH_ALIGNMENT {
            return Err(
                "it needs scratch that only Triton's launcher has; turn off any instrumentation".into()
            );
        }
        // Each parameter comes with its size in bytes.
        let (mut parameters, mut descriptors) = (Vec::new(), self.descriptors.iter());
        for argument in arguments {
            match argument {
                TritonArgument::Pointer { arg, .. } => {
                    parameters.push((KernelParameter::Arg(arg.clone()), 8))
                }
                TritonArgument::Scalar { arg, of, .. } => {
                    parameters.push((KernelParameter::Arg(arg.clone()), of.map_or(1, Type::size)));
                }
                TritonArgument::Descriptor { map, tile, .. } => {
                    let sizes = |of: Type| {
                        (0..tile.len()).map(move |axis| {
                            (KernelParameter::Size { map: map.clone(), axis, of }, of.size())
                        })
                    };
                    let strides = || {
                        (0..tile.len()).map(|axis| (KernelParameter::Stride { map: map.clone(), axis }, 8))
                    };
                    match descriptors.next() {
                        Some(Descriptor { fp4_padded: true, .. }) => {
                            return Err(format!("`{map}` holds padded FP4"));
                        }
                        Some(Descriptor { swizzle, block_size, .. }) => {
                            let swizzle_bytes = if *swizzle == 0 { 0 } else { 16 << swizzle.min(&3) };
                            let encoded = KernelParameter::TensorMap {
                                map: map.clone(),
                                tile: block_size.clone(),
                                swizzle_bytes,
                            };
                            parameters.push((encoded, TensorMap::BYTES));
                        }
                        None => {
                            parameters.push((KernelParameter::Address { map: map.clone() }, 8));
                            parameters.extend(sizes(Type::I64).chain(strides()));
                            parameters.push((KernelParameter::Flag(pads_with_nan(map)), 1));
                            // Since 3.7, a second flag says whether f32 is rounded to TF32.
                            parameters
                                .extend((version.minor >= 7).then_some((KernelParameter::Flag(false), 1)));
                        }
                    }
                    parameters.extend(sizes(Type::I32).chain(strides()));
                }
                _ => {}
            }
        }
        parameters.extend([(KernelParameter::Scratch, 8), (KernelParameter::Null, 8)]);

        let (parameters, expected): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        let real = ptx::parameter_sizes(&self.declaration, &self.symbol).unwrap_or_default();
        if real != expected {
            return Err(format!(
                "{version} gave it parameters of {real:?} bytes, but {expected:?} were expected"
            ));
        }
        let mut convention = Convention::default();
        (convention.threads, convention.shared_bytes) = (WARP_THREADS * self.warps, self.shared_bytes);
        (convention.cluster, convention.cooperative) =
            ((self.blocks > 1).then_some(self.blocks), self.cooperative);
        (convention.scratch_bytes, convention.parameters) = (self.scratch_bytes, parameters);
        Ok(convention)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_with_other_parameters_than_expected_is_refused() {
        let arguments =
            [TritonArgument::Scalar { arg: "n".into(), of: Some(Type::I32), is_divisible: false }];
        let convention = |parameters: &str| {
            let metadata = Metadata {
                symbol: "k".into(),
                declaration: format!(".entry k({parameters})"),
                ..Metadata::default()
            };
            metadata.convention(&TritonVersion::default(), &arguments, |_| false)
        };
        assert_eq!(convention(".param .u32 a, .param .u64 b, .param .u64 c").unwrap().parameters.len(), 3);
        assert!(
            convention(".param .u32 a, .param .u64 b").unwrap_err().contains("[4, 8] bytes, but [4, 8, 8]")
        );
    }
}
