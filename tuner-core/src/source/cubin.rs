//! Reads which architecture and which kernels a cubin holds.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

/// The `e_machine` of a cubin.
const EM_CUDA: u16 = 190;
/// The flag in a symbol's `st_other` that marks a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;
/// From this version of NVIDIA's ABI on, the architecture is in the second byte of `e_flags`, and not in the first.
const SECOND_BYTE_ABI: u8 = 8;

pub struct Cubin {
    pub arch: u32,
    pub kernels: Vec<String>,
}

impl Cubin {
    /// Returns `None` if the bytes are not a cubin.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let file = ElfFile64::<Endianness>::parse(bytes).ok()?;
        let (header, endian) = (file.elf_header(), file.endian());
        (header.e_machine.get(endian) == EM_CUDA).then_some(())?;
        let shift = if header.e_ident.abi_version >= SECOND_BYTE_ABI { 8 } else { 0 };
        let kernels = file.symbols().filter(|symbol| symbol.elf_symbol().st_other & STO_CUDA_ENTRY != 0);
        Some(Self {
            arch: (header.e_flags.get(endian) >> shift) & 0xff,
            kernels: kernels.filter_map(|symbol| Some(symbol.name().ok()?.into())).collect(),
        })
    }
}
