//! How the runtime's types for libraries are written down.

use pretune::Type;
use pretune::library::{Activation, Conv, Generator, Layout, Matmul, Note, Operation, Order, Pass, Provider};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::TypeSpec;
use crate::mirror::{is_default, mirror};

mirror!(pub(crate) NoteDef of Note: NotDeterministic or "Nondeterministic", ReducedPrecision, DownConverted, Tf32 or "TF32" | "tf32", Winograd, Fft or "FFT", RuntimeCompiled);
mirror!(pub(crate) OrderDef of Order: RowMajor, ColumnMajor);
mirror!(pub(crate) ActivationDef of Activation: None, Relu or "relu" | "ReLU" | "RELU", Gelu or "gelu" | "GELU");
mirror!(pub(crate) PassDef of Pass: Forward, DataGradient, FilterGradient);
mirror!(pub(crate) LayoutDef of Layout: Nchw or "NCHW" | "nchw", Nhwc or "NHWC" | "nhwc");
mirror!(pub ProviderDef of Provider: CublasLt, Cublas, Cudnn, Reference);
mirror!(pub GeneratorDef of Generator: Heuristic, HeuristicB, Fallback, Search);

/// For a value that is written as its text, such as a version.
pub mod text {
    use std::fmt::Display;
    use std::str::FromStr;

    use super::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        parse(&String::deserialize(deserializer)?)
    }

    pub(super) fn parse<T: FromStr<Err: Display>, E: de::Error>(text: &str) -> Result<T, E> {
        text.parse().map_err(|help| E::custom(format!("`{text}` cannot be read\n{help}")))
    }
}

pub mod optional_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use super::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &Option<impl Display>, serializer: S) -> Result<S::Ok, S::Error> {
        value.as_ref().map(ToString::to_string).serialize(serializer)
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<T>, D::Error> {
        Option::<String>::deserialize(deserializer)?.as_deref().map(super::text::parse).transpose()
    }
}

pub mod optional_provider {
    use super::{Deserialize, Deserializer, Provider, ProviderDef, Serialize, Serializer};

    pub fn serialize<S: Serializer>(provider: &Option<Provider>, serializer: S) -> Result<S::Ok, S::Error> {
        provider.map(ProviderDef::new).transpose()?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Provider>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(ProviderDef::remote))
    }
}

/// For a set of notes.
#[allow(missing_docs)]
pub mod notes {
    use pretune::library::Notes;

    use super::{Deserialize, Deserializer, NoteDef, Serializer};

    pub fn serialize<S: Serializer>(notes: &Notes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(notes.iter().map(NoteDef::new).collect::<Result<Vec<_>, _>>()?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Notes, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(NoteDef::remote).collect())
    }
}

/// For an [`Operation`].
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum OperationDef {
    Matmul {
        a: TypeSpec,
        b: TypeSpec,
        out: TypeSpec,
        #[serde(default, skip_serializing_if = "is_default", with = "OrderDef")]
        order: Order,
        #[serde(default, skip_serializing_if = "is_default")]
        bias: bool,
        #[serde(default, skip_serializing_if = "is_default", with = "ActivationDef")]
        activation: Activation,
        #[serde(default, skip_serializing_if = "is_default")]
        grouped: bool,
    },
    Conv {
        of: TypeSpec,
        #[serde(with = "PassDef")]
        pass: Pass,
        #[serde(with = "LayoutDef")]
        layout: Layout,
        #[serde(default, skip_serializing_if = "is_default")]
        bias: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        relu: bool,
    },
}

impl OperationDef {
    pub fn serialize<S: Serializer>(operation: &Operation, serializer: S) -> Result<S::Ok, S::Error> {
        let mirrored = match *operation {
            Operation::Matmul(Matmul { a, b, out, order, bias, activation, grouped }) => {
                let [a, b, out] = [a, b, out].map(TypeSpec::Fixed);
                Self::Matmul { a, b, out, order, bias, activation, grouped }
            }
            Operation::Conv(Conv { of, pass, layout, bias, relu }) => {
                Self::Conv { of: TypeSpec::Fixed(of), pass, layout, bias, relu }
            }
            other => return Err(ser::Error::custom(format!("{other:?} cannot be written"))),
        };
        Serialize::serialize(&mirrored, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Operation, D::Error> {
        let fixed = |of: TypeSpec| -> Result<Type, D::Error> { of.resolve(&()).map_err(de::Error::custom) };
        Ok(match <Self as Deserialize>::deserialize(deserializer)? {
            Self::Matmul { a, b, out, order, bias, activation, grouped } => Operation::Matmul(Matmul {
                a: fixed(a)?,
                b: fixed(b)?,
                out: fixed(out)?,
                order,
                bias,
                activation,
                grouped,
            }),
            Self::Conv { of, pass, layout, bias, relu } => {
                Operation::Conv(Conv { of: fixed(of)?, pass, layout, bias, relu })
            }
        })
    }
}
