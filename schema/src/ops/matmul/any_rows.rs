//! Declares the sources for the bundled kernels that take any number of rows. Their code is in `any_rows.cu`.

use pretune::Type;
use pretune::library::{Matmul, Order};

use super::bundled::{self, TunedParameter};
use crate::library::LibraryOp;
use crate::ops::terms::Terms;
use crate::syntax::Kernel;

/// The rows and the columns of a block of `many_rows`.
const HEIGHT: &str = "16 * ROW_TILES * WARPS_DOWN";
const WIDTH: &str = "8 * TILES * WARPS_ACROSS";

/// Returns the kernels that suit an op. Only an op with FP8 or groups gets any, since the library is faster at every other.
pub fn kernels(matmul: Matmul, groups: Option<usize>, library: &LibraryOp, terms: &Terms) -> Vec<Kernel> {
    if !(matmul.is_scaled() || matmul.grouped) || matmul.order != Order::RowMajor || library.batch_invariant {
        return Vec::new();
    }
    let kernel = |entry, params: &[TunedParameter<'_>], threads: &str, [height, width]: [&str; 2]| {
        let [down, deep] = bundled::row_blocks(matmul, height);
        Kernel {
            block: vec![terms.expr(threads)],
            grid: [format!("ceil_div(n, {width})"), down, deep].map(|size| terms.expr(&size)).into(),
            ..bundled::whole_product(bundled::code!("any_rows.cu"), entry, params, matmul, groups)
        }
    };
    let tiled = bundled::along_k(matmul, terms).filter(|_| matmul.a != Type::F32).map(|layout| {
        let params: [TunedParameter<'_>; 6] = [
            ("ROW_TILES", 4, &[1, 2, 4]),
            ("TILES", 4, &[2, 4, 8]),
            ("WARPS_DOWN", 1, &[1, 2]),
            ("WARPS_ACROSS", 4, &[2, 4]),
            ("DEPTH", 8, &[8, 16]),
            ("STAGES", 3, &[3, 4]),
        ];
        let shared =
            format!("STAGES * DEPTH * 16 * ({} * {HEIGHT} + {WIDTH})", matmul.a.size() / matmul.b.size());
        let own = [
            "device.arch >= 80".into(),
            format!("{shared} <= 160 * 1024"),
            // Warps are stacked only once each has as many rows as it can hold.
            "WARPS_DOWN == 1 or ROW_TILES == 4".into(),
        ];
        let short = bundled::default_if(terms, "m <= 24 * batch", &[("ROW_TILES", 2)]);
        Kernel {
            default_if: matmul.grouped.then_some(short).into_iter().collect(),
            require: terms.conditions(layout.into_iter().chain(own)),
            shared: Some(terms.expr(&shared)),
            ..kernel("many_rows", &params, "32 * WARPS_DOWN * WARPS_ACROSS", [HEIGHT, WIDTH])
        }
    });
    // The library takes every call of a product that has neither FP8 nor counts on the device.
    let last_resort = (matmul.is_scaled() || !matmul.suits_the_library()).then(|| {
        let mut it =
            kernel("any_layout", &[("ROWS", 8, &[8]), ("WARPS", 4, &[4])], "32 * WARPS", ["ROWS", "WARPS"]);
        it.args.iter_mut().for_each(|args| args.extend(["a_t".into(), "b_t".into()]));
        it
    });
    tiled.into_iter().chain(last_resort).collect()
}
