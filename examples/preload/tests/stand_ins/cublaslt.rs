//! A stand-in for cuBLASLt 13.1, which keeps descriptors and prints each product.

use std::collections::BTreeMap;
use std::ffi::c_char;

include!("export.rs");

#[derive(Default)]
#[repr(C)]
pub struct Descriptor {
    /// The values of a layout's type, rows, columns, leading dimension and batch, with which the library's own begins.
    head: [u64; 5],
    /// Each attribute's size and value.
    attributes: BTreeMap<u32, (usize, u64)>,
}

impl Descriptor {
    fn insert(&mut self, attribute: u32, size: usize, value: u64) {
        self.attributes.insert(attribute, (size, value));
        self.head = [0, 2, 3, 4, 5].map(|id| self.attributes.get(&id).map_or(0, |it| it.1));
    }
}

/// An attribute that pretune has never heard of.
const NEW_ATTRIBUTE: u32 = 90;
/// The workspace that every algorithm needs.
const WORKSPACE_BYTES: u64 = 4096;

unsafe fn create(out: *mut *mut Descriptor, attributes: &[(u32, usize, u64)]) {
    *out = Box::leak(Box::default());
    attributes.iter().for_each(|&(id, size, value)| (**out).insert(id, size, value));
}

unsafe fn set(descriptor: &mut Descriptor, attribute: u32, from: *const u8, size: usize) {
    let mut value = 0_u64;
    (&raw mut value).cast::<u8>().copy_from(from, size);
    descriptor.insert(attribute, size, value);
}

unsafe fn get(descriptor: &Descriptor, attribute: u32, to: *mut u8, size: usize, written: *mut usize) -> u32 {
    match descriptor.attributes.get(&attribute) {
        Some(&(own, value)) if size == 0 || size == own => {
            *written = own;
            to.copy_from(value.to_le_bytes().as_ptr(), size);
            0
        }
        _ => 7,
    }
}

#[no_mangle]
pub extern "C" fn cublasLtGetVersion() -> usize {
    130_100
}

#[no_mangle]
pub extern "C" fn cublasLtGetStatusString() -> *const c_char {
    c"a failure of the stand-in".as_ptr()
}

export! {
    cublasLtCreate(out: *mut *mut Descriptor) { create(out, &[(0, 0, 0)]) }
    cublasLtDestroy() {}

    cublasLtMatmulDescCreate(out: *mut *mut Descriptor, compute: u32, scale: u32) {
        let given = [(0, 4, compute.into()), (1, 4, scale.into()), (7, 4, 1), (26, 4, u32::MAX.into())];
        let zeros = [(2, 4), (3, 4), (4, 4), (8, 8), (15, 4), (17, 8), (18, 8), (31, 4), (32, 4), (NEW_ATTRIBUTE, 4)];
        create(out, &[&given[..], &zeros.map(|(id, size)| (id, size, 0))].concat());
    }
    cublasLtMatmulDescDestroy() {}
    cublasLtMatmulDescSetAttribute(it: &mut Descriptor, id: u32, from: *const u8, size: usize) { set(it, id, from, size) }
    cublasLtMatmulDescGetAttribute(it: &Descriptor, id: u32, to: *mut u8, size: usize, written: *mut usize) {
        return get(it, id, to, size, written);
    }

    cublasLtMatrixLayoutCreate(out: *mut *mut Descriptor, of: u32, rows: u64, columns: u64, leading: u64) {
        let given = [(0, 4, of.into()), (2, 8, rows), (3, 8, columns), (4, 8, leading)];
        create(out, &[given, [(1, 4, 0), (5, 4, 1), (6, 8, 0), (8, 4, 0)]].concat());
    }
    cublasLtMatrixLayoutDestroy() {}
    cublasLtMatrixLayoutSetAttribute(it: &mut Descriptor, id: u32, from: *const u8, size: usize) { set(it, id, from, size) }
    cublasLtMatrixLayoutGetAttribute(it: &Descriptor, id: u32, to: *mut u8, size: usize, written: *mut usize) {
        return get(it, id, to, size, written);
    }

    cublasLtMatmulPreferenceCreate(out: *mut *mut Descriptor) { create(out, &[]) }
    cublasLtMatmulPreferenceDestroy() {}
    cublasLtMatmulPreferenceSetAttribute() {}
    cublasLtMatmulAlgoGetHeuristic(
        _handle: usize, _operation: usize, _a: usize, _b: usize, _c: usize, _d: usize, _preference: usize, _room: u32,
        result: &mut [u64; 12], count: *mut u32
    ) {
        (result[8], *count) = (WORKSPACE_BYTES, 1);
    }
    cublasLtMatmulAlgoCheck(
        _handle: usize, _operation: usize, _a: usize, _b: usize, _c: usize, _d: usize, _algorithm: usize,
        result: &mut [u64; 12]
    ) {
        result[8] = WORKSPACE_BYTES;
    }
    cublasLtMatmulAlgoGetIds() {}
    cublasLtMatmulAlgoInit() {}
    cublasLtMatmulAlgoCapGetAttribute() {}
    cublasLtMatmulAlgoConfigGetAttribute() {}
    cublasLtMatmulAlgoConfigSetAttribute() {}

    cublasLtMatmul(
        _handle: usize, _operation: usize, _alpha: usize, a: usize, _a: usize, b: usize, _b: usize, _beta: usize,
        c: usize, _c: usize, d: usize, _d: usize, _algorithm: usize, workspace: usize, _bytes: usize, stream: usize
    ) {
        if std::env::var_os("LAUNCHES_FAIL").is_some() {
            return 13;
        }
        // pretune loads a plan by capturing it on a stream of its own, and those have large numbers.
        if stream < 1000 {
            println!("> real Lt stream={stream} {:x?} workspace={workspace:x}", [a, b, c, d]);
        }
    }
}
