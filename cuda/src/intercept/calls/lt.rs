//! Reads a call of `cublasLtMatmul` out of its descriptors.

use std::ffi::c_void;

use libloading::Library;
use pretune::driver::RawStream;
use pretune::library::{Activation, Matmul, MatmulSizes, Order, Scales};

use super::{
    COMPUTE_32F, DEVICE_SCALARS, INVALID, InterceptedCall, OTHER_TYPES, Product, Reason, accumulates,
    element_type, is_tf32, require, transposition,
};
use crate::driver::handles::Raw;
use crate::intercept::memo::{Precedent, Summary};
use crate::intercept::real::Reader;
use crate::libraries::api::functions;
use crate::libraries::call::Workspace;
use crate::libraries::matmul::call::MatmulCall;
use crate::libraries::matmul::cublaslt::api::{
    Algo, HeuristicResult, REDUCTION_IN_F32, SCALE_TYPE, data_type, desc, epilogue, layout, scale_modes,
};

functions!(Api {
    fn cublasLtMatmulDescCreate(*mut Raw, u32, u32) -> u32;
    fn cublasLtMatmulDescDestroy(Raw) -> u32;
    fn cublasLtMatmulDescGetAttribute(Raw, u32, *mut c_void, usize, *mut usize) -> u32;
    fn cublasLtMatrixLayoutCreate(*mut Raw, u32, u64, u64, i64) -> u32;
    fn cublasLtMatrixLayoutDestroy(Raw) -> u32;
    fn cublasLtMatrixLayoutGetAttribute(Raw, u32, *mut c_void, usize, *mut usize) -> u32;
    fn cublasLtMatmulAlgoConfigGetAttribute(Raw, u32, *mut c_void, usize, *mut usize) -> u32;
    fn cublasLtMatmulAlgoCheck(Raw, Raw, Raw, Raw, Raw, Raw, *const Algo, *mut HeuristicResult) -> u32;
});

type Getter = unsafe extern "C" fn(Raw, u32, *mut c_void, usize, *mut usize) -> u32;

/// The attributes of the operation that [`LtCall`] understands.
const UNDERSTOOD: [u32; 12] = [
    desc::COMPUTE_TYPE,
    desc::SCALE_TYPE,
    desc::POINTER_MODE,
    desc::TRANSA,
    desc::TRANSB,
    desc::EPILOGUE,
    desc::BIAS_POINTER,
    desc::BIAS_TYPE,
    desc::A_SCALE_POINTER,
    desc::B_SCALE_POINTER,
    desc::SCALE_MODES[0],
    desc::SCALE_MODES[1],
];
/// `CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME`.
const ALGO_REDUCTION: u32 = 3;
/// A layout begins with its type, rows, columns, leading dimension and batch, as seen in cuBLASLt 12.4 and 13.1. Only speed
/// rests on that. The header gives a layout at least 8 words, but the last may be uninitialised.
const LAYOUT_WORDS: usize = 5;
/// Attributes are looked for below this number. cuBLASLt 13.1 has none above 38.
const MAX_ATTRIBUTES: u32 = 128;

/// The attributes of a kind of descriptor that pretune does not understand, with their default values.
///
/// They are learnt from the library, so that one which a newer version adds is noticed too.
struct Defaults {
    get: Getter,
    /// Each attribute's number, size and value.
    values: Vec<(u32, usize, [u64; 8])>,
}

impl Defaults {
    /// Reads a descriptor that was just created. Returns `None` if an attribute is too large to compare.
    fn of(get: Getter, fresh: Raw, is_understood: impl Fn(u32) -> bool) -> Option<Self> {
        let mut values = Vec::new();
        for attribute in (0..MAX_ATTRIBUTES).filter(|&it| !is_understood(it)) {
            let mut size = 0;
            // SAFETY: with no buffer, the library only reports the size.
            if unsafe { get(fresh, attribute, std::ptr::null_mut(), 0, &raw mut size) } == 0 {
                values.push((attribute, size, read(get, fresh, attribute, size).ok()?));
            }
        }
        Some(Self { get, values })
    }

    fn hold_for(&self, descriptor: Raw) -> bool {
        self.values
            .iter()
            .all(|&(attribute, size, value)| read(self.get, descriptor, attribute, size) == Ok(value))
    }
}

/// Reads an attribute of `size` bytes into the start of a zeroed `T`, which must be made of integers.
#[inline]
fn read<T: Default>(get: Getter, descriptor: Raw, attribute: u32, size: usize) -> Result<T, Reason> {
    require(!descriptor.0.is_null() && size <= size_of::<T>(), INVALID)?;
    let (mut value, mut written) = (T::default(), 0);
    // SAFETY: the descriptor is live, and the value has room for `size` bytes.
    let status = unsafe { get(descriptor, attribute, (&raw mut value).cast(), size, &raw mut written) };
    require(status == 0, INVALID).map(|()| value)
}

/// One copy of cuBLASLt.
pub struct Lt {
    api: Api,
    operation: Defaults,
    layout: Defaults,
    has_scale_modes: bool,
}

impl Reader for Lt {
    const FILES: &[&str] = &["libcublasLt.so.13", "libcublasLt.so.12"];
    const PROBE: &str = "cublasLtMatmulDescGetAttribute";

    fn new(library: Library) -> Option<Self> {
        let api = Api::bind(library).ok()?;
        let mut fresh = Raw(std::ptr::null_mut());
        // SAFETY: the pointer is valid for the calls, and each descriptor is destroyed after its last use.
        unsafe {
            ((api.cublasLtMatmulDescCreate)(&raw mut fresh, COMPUTE_32F, SCALE_TYPE) == 0).then_some(())?;
            let operation =
                Defaults::of(api.cublasLtMatmulDescGetAttribute, fresh, |it| UNDERSTOOD.contains(&it));
            let has_scale_modes = read::<u32>(
                api.cublasLtMatmulDescGetAttribute,
                fresh,
                desc::SCALE_MODES[0],
                size_of::<u32>(),
            )
            .is_ok();
            (api.cublasLtMatmulDescDestroy)(fresh);
            ((api.cublasLtMatrixLayoutCreate)(&raw mut fresh, SCALE_TYPE, 1, 1, 1) == 0).then_some(())?;
            let layout =
                Defaults::of(api.cublasLtMatrixLayoutGetAttribute, fresh, |it| it <= layout::BATCH_OFFSET);
            (api.cublasLtMatrixLayoutDestroy)(fresh);
            Some(Self { api, operation: operation?, layout: layout?, has_scale_modes })
        }
    }
}

/// The attributes of a matrix's descriptor.
#[derive(PartialEq)]
struct Layout {
    of: u32,
    order: u32,
    rows: i64,
    columns: i64,
    leading: i64,
    batch: i32,
    stride: i64,
}

impl Layout {
    /// Returns the numbers of rows and columns after any transposition.
    fn shape(&self, is_transposed: i64) -> (i64, i64) {
        if is_transposed == 1 { (self.columns, self.rows) } else { (self.rows, self.columns) }
    }
}

/// The arguments of `cublasLtMatmul`. Whoever makes one guarantees that they are as that function requires.
pub struct LtCall<'a> {
    pub lt: &'a Lt,
    pub handle: Raw,
    pub operation: Raw,
    /// `alpha` and `beta`.
    pub factors: [*const f32; 2],
    /// The addresses of A, B, C and D.
    pub addresses: [u64; 4],
    /// The descriptors of A, B, C and D.
    pub layouts: [Raw; 4],
    pub algorithm: *const Algo,
    pub workspace: Workspace,
    pub stream: *mut c_void,
}

impl LtCall<'_> {
    #[inline]
    fn attribute<T: Default>(&self, attribute: u32) -> Result<T, Reason> {
        read(self.lt.api.cublasLtMatmulDescGetAttribute, self.operation, attribute, size_of::<T>())
    }

    #[inline]
    fn of_matrix<T: Default>(&self, matrix: Raw, attribute: u32) -> Result<T, Reason> {
        read(self.lt.api.cublasLtMatrixLayoutGetAttribute, matrix, attribute, size_of::<T>())
    }

    fn layout(&self, matrix: Raw) -> Result<Layout, Reason> {
        Ok(Layout {
            of: self.of_matrix(matrix, layout::TYPE)?,
            order: self.of_matrix(matrix, layout::ORDER)?,
            rows: self.of_matrix(matrix, layout::ROWS)?,
            columns: self.of_matrix(matrix, layout::COLUMNS)?,
            leading: self.of_matrix(matrix, layout::LEADING)?,
            batch: self.of_matrix(matrix, layout::BATCH_COUNT)?,
            stride: self.of_matrix(matrix, layout::BATCH_OFFSET)?,
        })
    }

    /// Returns whether there is a bias, and the activation.
    #[inline]
    fn epilogue(&self) -> Result<(bool, Activation), Reason> {
        let code = self.attribute::<u32>(desc::EPILOGUE)?;
        let activations = [Activation::None, Activation::Relu, Activation::Gelu];
        let mut known =
            activations.into_iter().flat_map(|activation| [(false, activation), (true, activation)]);
        known
            .find(|&(bias, activation)| epilogue(bias, activation) == code)
            .ok_or("no table can have its epilogue")
    }

    fn scales(&self) -> Result<Scales, Reason> {
        if !self.lt.has_scale_modes {
            return Ok(Scales::Tensor);
        }
        let modes = [self.attribute(desc::SCALE_MODES[0])?, self.attribute(desc::SCALE_MODES[1])?];
        let mut known = [Scales::Tensor, Scales::Rows, Scales::PaddedBlocks].into_iter();
        known.find(|&scales| scale_modes(scales) == modes).ok_or("no table can have its scale modes")
    }

    /// Whether the caller accepts partial sums in the output's type: it chose an algorithm that has them, or it
    /// leaves the choice to the library.
    fn sums_may_narrow(&self) -> Result<bool, Reason> {
        if self.algorithm.is_null() {
            return Ok(true);
        }
        let (get, algorithm) =
            (self.lt.api.cublasLtMatmulAlgoConfigGetAttribute, Raw(self.algorithm.cast_mut().cast()));
        read::<u32>(get, algorithm, ALGO_REDUCTION, size_of::<u32>())
            .map(|scheme| scheme & !REDUCTION_IN_F32 != 0)
    }

    /// Whether the library would accept the caller's algorithm and workspace. Asking costs over a microsecond, so
    /// a yes is remembered.
    fn is_algorithm_valid(&self, Product { matmul, call, accepted }: &Product) -> bool {
        // SAFETY: the algorithm is the caller's.
        let Some(algorithm) = (unsafe { self.algorithm.as_ref() }) else { return true };
        let Matmul { a, b, out, bias, activation, scales, .. } = *matmul;
        let operation = [
            a as u64,
            b as u64,
            out as u64,
            scales as u64,
            epilogue(bias, activation).into(),
            accepted.iter().count() as u64,
        ];
        let sizes = call.sizes.values().map(i64::cast_unsigned);
        let question =
            Summary::default().and(algorithm.0).and(operation).and(sizes).and([self.workspace.bytes as u64]);
        if question.precedent() == Some(Precedent::ValidAlgorithm) {
            return true;
        }
        let ([a, b, c, d], mut result) = (self.layouts, HeuristicResult::default());
        let check = self.lt.api.cublasLtMatmulAlgoCheck;
        // SAFETY: the handle, the descriptors and the algorithm are the caller's, and none is null.
        let status = unsafe { check(self.handle, self.operation, a, b, c, d, algorithm, &raw mut result) };
        let is_valid = status == 0 && result.workspace_bytes <= self.workspace.bytes;
        if is_valid {
            question.set_precedent(Precedent::ValidAlgorithm);
        }
        is_valid
    }
}

impl InterceptedCall for LtCall<'_> {
    #[inline]
    fn summary(&self) -> Result<Summary, Reason> {
        let [a, .., d] = self.layouts;
        require(!a.0.is_null() && !d.0.is_null(), INVALID)?;
        // Hashing a layout's bytes takes a fraction of the time that asking for its attributes does.
        // SAFETY: the header declares a layout as at least this many words, and the caller guarantees the descriptors.
        let layouts = [a, d].map(|layout| unsafe { layout.0.cast::<[u64; LAYOUT_WORDS]>().read_volatile() });
        let operation =
            [self.attribute::<u32>(desc::EPILOGUE)?, self.attribute(desc::TRANSA)?].map(u64::from);
        Ok(Summary::default()
            .and([self.handle.0.addr() as u64])
            .and(operation)
            .and(layouts.into_iter().flatten()))
    }

    fn product(&self) -> Result<Product, Reason> {
        let (bias, activation) = self.epilogue()?;
        require(self.attribute::<u32>(desc::POINTER_MODE)? == 0, DEVICE_SCALARS)?;
        require(self.attribute::<u32>(desc::SCALE_TYPE)? == SCALE_TYPE, OTHER_TYPES)?;
        // SAFETY: under this pointer mode and scale type, the factors are `f32`s on the host.
        let accumulate = unsafe { accumulates(self.factors[0], self.factors[1]) }?;
        let ([a_at, b_at, c_at, d_at], [a, b, _, d]) = (self.addresses, self.layouts);
        require(!accumulate || c_at == d_at, "it adds a matrix other than its output")?;

        let (a, b, d) = (self.layout(a)?, self.layout(b)?, self.layout(d)?);
        let (a_of, b_of, out) = (element_type(a.of)?, element_type(b.of)?, element_type(d.of)?);
        // The library has neither epilogues nor FP8 for row-major matrices.
        let order = match (a.order, b.order, d.order) {
            (0, 0, 0) => Order::ColumnMajor,
            (1, 1, 1) if !bias && activation == Activation::None && a_of.size() > 1 => Order::RowMajor,
            _ => return Err("no table can have its orders of storage"),
        };
        let scales = self.scales()?;
        let matmul = Matmul { order, bias, activation, accumulate, scales, ..Matmul::plain(a_of, b_of, out) };
        let (a_t, b_t) =
            (transposition(self.attribute(desc::TRANSA)?)?, transposition(self.attribute(desc::TRANSB)?)?);
        let ((m, k), n) = (a.shape(a_t), d.columns);
        require(d.rows == m && b.shape(b_t) == (k, n) && [a.batch, b.batch] == [d.batch; 2], INVALID)?;

        let [(lda, stride_a), (ldb, stride_b), (ldc, stride_c)] =
            [&a, &b, &d].map(|it| (it.leading, it.stride));
        let batch = d.batch.into();
        let call = MatmulCall {
            out: d_at,
            a: a_at,
            b: b_at,
            bias: if bias { self.attribute(desc::BIAS_POINTER)? } else { 0 },
            a_scale: self.attribute(desc::A_SCALE_POINTER)?,
            b_scale: self.attribute(desc::B_SCALE_POINTER)?,
            sizes: MatmulSizes { m, n, k, batch, a_t, b_t, lda, ldb, ldc, stride_a, stride_b, stride_c },
        };
        Product::new(
            matmul,
            call,
            is_tf32(self.attribute(desc::COMPUTE_TYPE)?, a_of)?,
            self.sums_may_narrow()?,
        )
    }

    fn confirm(&self, product: &Product) -> Result<(RawStream<'_>, Workspace), Reason> {
        let ([a, b, c, d], [.., c_at, d_at]) = (self.layouts, self.addresses);
        let bias_type = self.attribute::<u32>(desc::BIAS_TYPE)?;
        require(
            bias_type == u32::MAX || data_type(product.matmul.bias_type()) == Ok(bias_type),
            OTHER_TYPES,
        )?;
        // The library checks C's descriptor even where it does not read C.
        let is_c_like_d = c.0 == d.0 || (self.layout(c)? == self.layout(d)? && self.lt.layout.hold_for(c));
        require(
            is_c_like_d && c_at.is_multiple_of(16) && (c.0 == d.0 || c_at != d_at),
            "C is not laid out as D is",
        )?;
        let is_plain = self.lt.operation.hold_for(self.operation)
            && [a, b, d].iter().all(|&it| self.lt.layout.hold_for(it));
        require(is_plain, "a descriptor has an attribute that no table can have")?;
        let Workspace { address, bytes } = self.workspace;
        let is_workspace_valid = address.is_multiple_of(256) && (address != 0 || bytes == 0);
        require(!self.handle.0.is_null() && is_workspace_valid && self.is_algorithm_valid(product), INVALID)?;
        // SAFETY: the caller's stream is live during the call.
        Ok((unsafe { RawStream::new(self.stream) }, self.workspace))
    }
}
