//! How the runtime's types are written down. The runtime itself has no serde.

use pretune::cuda::Target;
use pretune::measure::{Disturbance, Load, Method, Reason, Rejection, Sampling};
use pretune::signature::Access;
use pretune::{Cpu, CpuArch, Device, Gpu};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// Mirrors a `non_exhaustive` enum of unit variants, which `#[serde(remote)]` cannot.
macro_rules! mirror {
    ($visibility:vis $mirror:ident of $remote:ident: $($variant:ident $(or $($alias:literal)|+)?),*) => {
        #[derive(Serialize, Deserialize)]
        #[allow(missing_docs)]
        $visibility enum $mirror {
            $($(#[serde($(alias = $alias),+)])? $variant),*
        }

        #[allow(dead_code, missing_docs, unreachable_patterns)]
        impl $mirror {
            pub(crate) fn new<E: ser::Error>(remote: $remote) -> Result<Self, E> {
                match remote {
                    $($remote::$variant => Ok(Self::$variant),)*
                    other => Err(E::custom(format!("{other:?} cannot be written"))),
                }
            }

            pub(crate) fn remote(self) -> $remote {
                match self { $(Self::$variant => $remote::$variant),* }
            }

            $visibility fn serialize<S: Serializer>(remote: &$remote, serializer: S) -> Result<S::Ok, S::Error> {
                Serialize::serialize(&Self::new(*remote)?, serializer)
            }

            $visibility fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$remote, D::Error> {
                <Self as Deserialize>::deserialize(deserializer).map(Self::remote)
            }
        }
    };
}

pub(crate) use mirror;

mirror!(pub(crate) AccessDef of Access: Read or "read", Write or "write", ReadWrite or "readwrite" | "read_write", Consume or "consume");
mirror!(pub(crate) SamplingDef of Sampling: Race, Once, MedianOfThree, UntilStable);
mirror!(pub(crate) LoadDef of Load: Burst, Sustained);
mirror!(pub(crate) DisturbanceDef of Disturbance: PowerCap, Throttled, OtherProcess);
mirror!(pub(crate) ReasonDef of Reason: Compile, Launch, WrongOutput, StrayWrite, Crash, Timeout, OutOfMemory, Policy);
mirror!(pub(crate) CpuArchDef of CpuArch: X86_64, Aarch64, Other);

/// For a [`Method`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "Method", rename = "Method", deny_unknown_fields)]
pub struct MethodDef {
    #[serde(with = "SamplingDef")]
    sampling: Sampling,
    #[serde(with = "LoadDef")]
    load: Load,
}

/// For a [`Rejection`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "Rejection")]
pub struct RejectionDef {
    #[serde(with = "ReasonDef")]
    reason: Reason,
    detail: String,
    #[serde(default, skip_serializing_if = "is_default")]
    marginal: bool,
}

/// For a list of [`Disturbance`]s.
#[allow(missing_docs)]
pub mod disturbances {
    use super::{Deserialize, Deserializer, Disturbance, DisturbanceDef, Serializer};

    pub fn serialize<S: Serializer>(list: &[Disturbance], serializer: S) -> Result<S::Ok, S::Error> {
        let mirrored: Result<Vec<_>, _> = list.iter().copied().map(DisturbanceDef::new).collect();
        serializer.collect_seq(mirrored?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Disturbance>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(DisturbanceDef::remote).collect())
    }
}

/// For a [`Target`].
#[derive(Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum TargetDef {
    Cubin(u32),
    Specific(u32),
    Ptx(u32),
}

#[allow(missing_docs)]
impl TargetDef {
    pub fn serialize<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
        match *target {
            Target::Cubin(arch) => Self::Cubin(arch).serialize(serializer),
            Target::Specific(arch) => Self::Specific(arch).serialize(serializer),
            Target::Ptx(arch) => Self::Ptx(arch).serialize(serializer),
            other => Err(ser::Error::custom(format!("{other:?} cannot be written"))),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Target, D::Error> {
        Ok(match <Self as Deserialize>::deserialize(deserializer)? {
            Self::Cubin(arch) => Target::Cubin(arch),
            Self::Specific(arch) => Target::Specific(arch),
            Self::Ptx(arch) => Target::Ptx(arch),
        })
    }
}

/// For a [`Device`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub enum DeviceDef {
    Cuda {
        arch: u32,
        multiprocessors: u32,
        cache_kib: u32,
        memory_class_gib: u32,
        #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::library::optional_text")]
        library: Option<pretune::library::Release>,
    },
    Cpu {
        #[serde(with = "CpuArchDef")]
        arch: CpuArch,
        features: Vec<String>,
    },
    Named(u64),
}

#[allow(missing_docs)]
impl DeviceDef {
    pub fn serialize<S: Serializer>(device: &Device, serializer: S) -> Result<S::Ok, S::Error> {
        let mirrored = match *device {
            Device::Cuda(Gpu { arch, multiprocessors, cache_kib, memory_class_gib, library }) => {
                Self::Cuda { arch, multiprocessors, cache_kib, memory_class_gib, library }
            }
            Device::Named(digest) => Self::Named(digest),
            Device::Cpu(cpu) => {
                Self::Cpu { arch: cpu.arch, features: cpu.feature_names().map(Into::into).collect() }
            }
            other => return Err(ser::Error::custom(format!("{other:?} cannot be written"))),
        };
        Serialize::serialize(&mirrored, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Device, D::Error> {
        Ok(match <Self as Deserialize>::deserialize(deserializer)? {
            Self::Cuda { arch, multiprocessors, cache_kib, memory_class_gib, library } => {
                Device::Cuda(Gpu { arch, multiprocessors, cache_kib, memory_class_gib, library })
            }
            Self::Named(digest) => Device::Named(digest),
            Self::Cpu { arch, features } => {
                let features = features.iter().try_fold(0, |bits, name| {
                    let bit = Cpu::FEATURES.iter().position(|known| known == name);
                    bit.map(|bit| bits | 1 << bit)
                        .ok_or_else(|| de::Error::unknown_variant(name, &Cpu::FEATURES))
                })?;
                Device::Cpu(Cpu { arch, features })
            }
        })
    }
}

/// Whether a field is left out when it is written.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
