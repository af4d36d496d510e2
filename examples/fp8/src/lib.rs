//! The products that a server runs on a checkpoint in FP8. The scripts in `benchmarks/servers` call them through C.

macro_rules! tables {
    ($($name:ident),*) => {$(
        #[doc = concat!("The table of `", stringify!($name), ".ron`.")]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}
tables!(experts_bf16, experts_fp8, matmul_fp8_block, matmul_fp8_row, matmul_fp8_tensor);
