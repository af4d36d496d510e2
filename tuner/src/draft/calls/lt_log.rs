//! Parses the lines that cuBLASLt logs. Plain cuBLAS runs its products through cuBLASLt, so they are there too.
//!
//! A call is one record of the level `Trace`. Attributes that have their default value are left out of it:
//!
//! ```text
//! [2026-01-31 10:32:57][cublasLt][637][Trace][cublasLtTSTMatmul] A=0X7F5F Adesc=[type=R_16BF rows=768 cols=2304 ld=768]
//!     B=… Bdesc=[…] C=… Cdesc=[…] D=… Ddesc=[…] computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T]
//!     algo=[algoId=66 …] workSpace=0X0 workSpaceSizeInBytes=0 beta=0 outOfPlace=0 stream=0X0
//! ```

use pretune::Type;
use pretune::library::{Activation, Matmul, MatmulSizes, Order, Scales};

use super::product::{Call, Unusable, unsupported};

/// What every record has after its time, whatever its level.
pub const MARK: &str = "[cublasLt][";

/// Returns the calls in a line. There can be several where processes share a file, and any text may precede them.
pub fn calls(line: &str) -> impl Iterator<Item = Result<Call, Unusable>> {
    line.split(MARK).skip(1).filter_map(|record| {
        let (process, rest) = record.split_once("][")?;
        // The level `Api` reports the same calls again, and the heuristic's queries describe products too.
        let (function, body) = rest.strip_prefix("Trace][")?.split_once(']')?;
        function.ends_with("Matmul").then(|| call(process.parse().unwrap_or(0), function, body))
    })
}

/// The `name=value` pairs of a record, or of one of its descriptors.
struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    /// A value in brackets is kept whole, without the brackets. A word with no `=` is skipped.
    fn parse(mut text: &'a str) -> Result<Self, Unusable> {
        let mut fields = Vec::with_capacity(16);
        while let Some((before, rest)) = text.split_once('=') {
            let name = before.rsplit([' ', '\t']).next().unwrap_or(before);
            let value;
            (value, text) = match rest.strip_prefix('[') {
                Some(inside) => split_at_closing_bracket(inside).ok_or(Unusable::Damaged)?,
                None => rest.split_once([' ', '\t']).unwrap_or((rest, "")),
            };
            if fields.iter().any(|&(known, _)| known == name) {
                return Err(Unusable::Damaged);
            }
            fields.push((name, value));
            // What follows a record's last field is another writer's text.
            if name == "outOfPlace" {
                break;
            }
        }
        Ok(Self(fields))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(known, _)| *known == name).map(|&(_, value)| value)
    }

    fn required(&self, name: &str) -> Result<&'a str, Unusable> {
        self.get(name).ok_or(Unusable::Damaged)
    }

    fn number(&self, name: &str, default: Option<i64>) -> Result<i64, Unusable> {
        self.get(name).map_or(default, |value| value.parse().ok()).ok_or(Unusable::Damaged)
    }

    /// Fails on the first field that `is_understood` does not accept, since it may change what the call computes.
    fn require_understood(&self, is_understood: impl Fn(&str, &str) -> bool) -> Result<(), Unusable> {
        match self.0.iter().find(|(name, value)| !is_understood(name, value)) {
            None => Ok(()),
            // An address or a size would make each such call a reason of its own.
            Some((name, value)) if !value.starts_with(char::is_uppercase) => unsupported(*name),
            Some((name, value)) => unsupported(format!("{name}={value}")),
        }
    }
}

fn split_at_closing_bracket(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = memchr::memchr2_iter(b'[', b']', text.as_bytes()).find(|&index| {
        depth += if text.as_bytes()[index] == b'[' { 1 } else { -1 };
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

fn element_type(name: &str) -> Result<Type, Unusable> {
    Ok(match name {
        "R_16BF" => Type::Bf16,
        "R_16F" => Type::F16,
        "R_32F" => Type::F32,
        "R_8F_E4M3" => Type::F8E4m3,
        "R_8F_E5M2" => Type::F8E5m2,
        _ => return unsupported(format!("the type {name}")),
    })
}

/// The layout of a matrix.
struct Layout {
    of: Type,
    order: Order,
    rows: i64,
    columns: i64,
    leading: i64,
    batch: i64,
    stride: i64,
}

impl Layout {
    fn parse(text: &str) -> Result<Self, Unusable> {
        let fields = Fields::parse(text)?;
        let layout = Self {
            rows: fields.number("rows", None)?,
            columns: fields.number("cols", None)?,
            leading: fields.number("ld", None)?,
            batch: fields.number("batchCount", Some(1))?,
            stride: fields.number("stridedBatchOffset", Some(0))?,
            order: if fields.get("order") == Some("ORDER_ROW") {
                Order::RowMajor
            } else {
                Order::ColumnMajor
            },
            of: element_type(fields.required("type")?)?,
        };
        fields.require_understood(|name, value| match name {
            "order" => matches!(value, "ORDER_ROW" | "ORDER_COL"),
            _ => matches!(name, "type" | "rows" | "cols" | "ld" | "batchCount" | "stridedBatchOffset"),
        })?;
        Ok(layout)
    }

    /// Returns the rows and the columns that the product sees.
    fn shape(&self, is_transposed: bool) -> (i64, i64) {
        if is_transposed { (self.columns, self.rows) } else { (self.rows, self.columns) }
    }
}

/// Returns the sizes of a product, in the order in which `d` is stored.
fn sizes(a: &Layout, b: &Layout, d: &Layout, compute: &Fields<'_>) -> Result<MatmulSizes, Unusable> {
    let [a_t, b_t] = ["transa", "transb"].map(|name| matches!(compute.get(name), Some("OP_T" | "OP_C")));
    let ((m, k), (inner, n)) = (a.shape(a_t), b.shape(b_t));
    if (m, n, k) != (d.rows, d.columns, inner) {
        return Err(Unusable::Damaged);
    }
    if [a.batch, b.batch] != [d.batch; 2] {
        return unsupported("batches of different sizes");
    }
    // A matrix in the other order has the bytes of its transpose.
    Ok(MatmulSizes {
        m,
        n,
        k,
        batch: d.batch,
        a_t: (a_t != (a.order != d.order)).into(),
        b_t: (b_t != (b.order != d.order)).into(),
        lda: a.leading,
        ldb: b.leading,
        ldc: d.leading,
        stride_a: a.stride,
        stride_b: b.stride,
        stride_c: d.stride,
    })
}

/// Returns whether there is a bias, and the activation.
fn epilogue(compute: &Fields<'_>) -> Result<(bool, Activation), Unusable> {
    Ok(match compute.get("epilogue").unwrap_or("EPILOGUE_DEFAULT") {
        "EPILOGUE_DEFAULT" => (false, Activation::None),
        "EPILOGUE_RELU" => (false, Activation::Relu),
        "EPILOGUE_GELU" => (false, Activation::Gelu),
        "EPILOGUE_BIAS" => (true, Activation::None),
        "EPILOGUE_RELU_BIAS" => (true, Activation::Relu),
        "EPILOGUE_GELU_BIAS" => (true, Activation::Gelu),
        other => return unsupported(format!("epilogue={other}")),
    })
}

/// Returns which elements share a scale. In a column-major call, A is the weights.
fn scales(compute: &Fields<'_>, order: Order) -> Result<Scales, Unusable> {
    Ok(match (["aScaleMode", "bScaleMode"].map(|name| compute.get(name).unwrap_or("SCALAR_32F")), order) {
        (["SCALAR_32F", "SCALAR_32F"], _) => Scales::Tensor,
        (["OUTER_VEC_32F", "OUTER_VEC_32F"], Order::ColumnMajor) => Scales::Rows,
        (["BLK128x128_32F", "VEC128_32F"], Order::ColumnMajor) => Scales::PaddedBlocks,
        ([a, b], _) => return unsupported(format!("aScaleMode={a} with bScaleMode={b}")),
    })
}

/// Whether `matmul` does all that an attribute of the operation's descriptor asks for.
fn honours(matmul: Matmul, attribute: &str, value: &str) -> bool {
    match (attribute, value) {
        ("computeType", "COMPUTE_32F" | "COMPUTE_32F_FAST_TF32") => true,
        // These let the library round `f32` inputs, and so change nothing for narrower ones.
        ("computeType", "COMPUTE_32F_FAST_16F" | "COMPUTE_32F_FAST_16BF") => matmul.a != Type::F32,
        ("biasDataType", _) => !matmul.bias || element_type(value) == Ok(matmul.bias_type()),
        ("aScalePointer" | "bScalePointer", _) => matmul.is_scaled(),
        ("scaleType", "R_32F")
        | ("transa" | "transb", "OP_N" | "OP_T" | "OP_C")
        | ("pointerMode", "MODE_HOST")
        | ("fastAccumulationFlag" | "biasBatchStride", "0")
        | ("epilogue" | "aScaleMode" | "bScaleMode" | "biasPointer" | "smCountTarget", _) => true,
        _ => false,
    }
}

fn call(process: u64, function: &str, body: &str) -> Result<Call, Unusable> {
    let fields = Fields::parse(body)?;
    let is_in_place = match fields.required("outOfPlace")?.bytes().next() {
        Some(digit @ (b'0' | b'1')) => digit == b'0',
        _ => return Err(Unusable::Damaged),
    };
    // The library logs `?` for a `beta` that it does not name.
    let accumulate = fields.required("beta")?.parse() != Ok(0.0);
    let [a, b, d] = ["Adesc", "Bdesc", "Ddesc"].map(|name| Layout::parse(fields.required(name)?));
    let (a, b, d, compute) = (a?, b?, d?, Fields::parse(fields.required("computeDesc")?)?);

    let ((bias, activation), scales) = (epilogue(&compute)?, scales(&compute, d.order)?);
    let matmul =
        Matmul { order: d.order, bias, activation, accumulate, scales, ..Matmul::plain(a.of, b.of, d.of) };
    compute.require_understood(|attribute, value| honours(matmul, attribute, value))?;
    if accumulate && !is_in_place {
        return unsupported("a matrix C that is added and is not the output");
    }
    if bias && d.order == Order::RowMajor {
        return unsupported("a bias on an output in ORDER_ROW");
    }
    let allows_tf32 = compute.required("computeType")? == "COMPUTE_32F_FAST_TF32";
    let call = Call::new(matmul, sizes(&a, &b, &d, &compute)?, allows_tf32)?;

    // Plain cuBLAS follows its handle's math mode, so one such algorithm speaks for all its calls. A caller of
    // cuBLASLt chooses for each call, and its other calls could not use a table that allows the loss.
    let algorithm = fields.get("algo").filter(|_| function != "cublasLtMatmul").unwrap_or_default();
    let sums_in_the_output =
        ["REDUCTION_SCHEME_INPLACE", "REDUCTION_SCHEME_OUTPUT_TYPE"].iter().any(|it| algorithm.contains(it));
    let weights = fields.get(if d.order == Order::RowMajor { "B" } else { "A" });
    let address = weights.and_then(|text| u64::from_str_radix(text.get(2..)?, 16).ok());
    Ok(Call {
        has_reduced_precision: sums_in_the_output && d.of.size() == 2,
        weights: address.map(|address| (process, address)),
        ..call
    })
}
