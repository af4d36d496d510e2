//! Declares the sources for the bundled kernels that multiply very few rows. Their code is in `few_rows.cu` and
//! `few_rows_swapped.cu`.

use pretune::Type;
use pretune::library::{Counts, Matmul, Order};

use super::bundled::{self, TunedParameter};
use crate::library::LibraryOp;
use crate::ops::terms::Terms;
use crate::syntax::Kernel;

/// Returns the kernels that suit an op. A batch-invariant op gets none, since they sum in a different order from the
/// library.
pub fn kernels(matmul: Matmul, groups: Option<usize>, library: &LibraryOp, terms: &Terms) -> Vec<Kernel> {
    if matmul.order != Order::RowMajor || library.batch_invariant {
        return Vec::new();
    }
    let along_k = bundled::along_k(matmul, terms);
    let along_n = bundled::vector_conditions(
        (matmul, terms),
        "not b_t and not a_t",
        "alignment(b)",
        "n",
        &["ldb", "stride_b"],
    );

    let kernel = |entry: &str,
                  layout: &Option<Vec<String>>,
                  params: &[TunedParameter],
                  require: &[&str],
                  block: [&str; 2],
                  grid: [&str; 3]| {
        Some(Kernel {
            require: terms
                .conditions(layout.as_ref()?.iter().map(String::as_str).chain(require.iter().copied())),
            block: block.map(|size| terms.expr(size)).into(),
            grid: grid.map(|size| terms.expr(size)).into(),
            ..bundled::whole_product(bundled::code!("few_rows.cu"), entry, params, matmul, groups)
        })
    };
    let mut params: Vec<TunedParameter> = vec![
        ("ROWS", 1, &[1, 2, 4]),
        ("WARPS", 4, &[1, 2, 4, 8]),
        ("COLUMNS", 2, &[1, 2, 4]),
        if matmul.is_scaled() { ("UNROLL", 1, &[1, 2]) } else { ("UNROLL", 2, &[1, 2, 4]) },
    ];
    // Widening FP8 takes so many instructions that several columns should share those for `a`.
    params.extend(matmul.is_scaled().then_some(("TOGETHER", 4, &[2, 4, 8][..])));
    let plain = kernel(
        "few_rows",
        &along_k,
        &params,
        &["ROWS // 2 < m <= ROWS"],
        ["32 * WARPS", "COLUMNS"],
        [
            if matmul.is_scaled() { "ceil_div(n, COLUMNS * TOGETHER)" } else { "ceil_div(n, COLUMNS)" },
            "1",
            "batch",
        ],
    );
    let is_routed = matmul.counts == Counts::Device;
    let (rows, blocks) = if matmul.grouped {
        // With no library before it, this kernel is the default, and so leaves larger groups to `many_rows`.
        let rows = if is_routed { "m <= 8 * ROW_TILES * batch" } else { "m <= 64 * batch" };
        (rows, bundled::row_blocks(matmul, "16 * ROW_TILES"))
    } else {
        ("ceil_div(m, 16) == ROW_TILES", ["1".into(), "batch".into()])
    };
    // Many experts make many blocks, which then need few warps each.
    let [tiles, warps, unroll] = match (is_routed, matmul.is_scaled()) {
        (false, _) => [2, 8, 2],
        (true, false) => [2, 2, 4],
        (true, true) => [4, 4, 2],
    };
    let on_tensor_cores = kernel(
        "few_rows_mma",
        &along_k,
        &[
            ("ROW_TILES", 1, &[1, 2, 3, 4]),
            ("TILES", tiles, &[1, 2, 4, 8]),
            ("WARPS", warps, &[2, 4, 8, 16]),
            ("UNROLL", unroll, &[1, 2, 4]),
        ],
        &[
            "device.arch >= 80",
            rows,
            "WARPS * ROW_TILES * TILES <= 64",
            "UNROLL * (TILES + 2 * ROW_TILES) <= 24",
        ],
        ["32 * WARPS", "1"],
        ["ceil_div(n, 8 * TILES)", &blocks[0], &blocks[1]],
    );
    // The library may have no kernel for FP8, so this one has a default for every number of rows that it takes.
    let taller = (2..=4).filter(|_| matmul.is_scaled() && !matmul.grouped).map(|tiles| {
        bundled::default_if(terms, &format!("ceil_div(m, 16) == {tiles}"), &[("ROW_TILES", tiles)])
    });
    let on_tensor_cores = on_tensor_cores.map(|kernel| Kernel { default_if: taller.collect(), ..kernel });
    let untransposed = kernel(
        "few_rows_nn",
        &along_n,
        &[
            ("ROWS", 1, &[1, 2, 4]),
            ("LANES", 8, &[2, 4, 8, 16]),
            ("WARPS", 4, &[1, 2, 4, 8, 16]),
            ("UNROLL", 4, &[2, 4, 8]),
        ],
        &["ROWS // 2 < m <= ROWS"],
        ["32 * WARPS", "1"],
        [&format!("ceil_div(n, {} * LANES)", 16 / matmul.b.size()), "1", "batch"],
    );
    [
        (!matmul.grouped, plain),
        (matmul.a != Type::F32, on_tensor_cores),
        (!matmul.grouped && !matmul.is_scaled(), untransposed),
        (matmul.a != Type::F32 && (matmul.grouped || matmul.is_scaled()), swapped(matmul, groups, terms)),
    ]
    .into_iter()
    .filter_map(|(suits, kernel)| kernel.filter(|_| suits))
    .collect()
}

/// Returns the kernel that loads whole cache lines, for up to 32 rows, or 16 a group on average.
fn swapped(matmul: Matmul, groups: Option<usize>, terms: &Terms) -> Option<Kernel> {
    const WIDTH: &str = "16 * TILES * TEAMS";
    let params: [TunedParameter<'_>; 5] = [
        ("ROW_TILES", 2, &[1, 2, 4]),
        ("TILES", 2, &[1, 2]),
        ("WARPS", 2, &[2, 4, 8, 16]),
        ("TEAMS", 1, &[1, 2]),
        ("UNROLL", 1, &[1, 2]),
    ];
    let (rows, [down, deep]) = match matmul.grouped {
        true => {
            ("m <= 8 * ROW_TILES * batch and ROW_TILES <= 2", bundled::row_blocks(matmul, "8 * ROW_TILES"))
        }
        false => ("ROW_TILES // 2 * 8 < m <= ROW_TILES * 8", ["1".into(), "batch".into()]),
    };
    let own = [
        "device.arch >= 80".into(),
        rows.into(),
        format!("n % ({WIDTH}) == 0 and k % ({} * UNROLL) == 0", 128 / matmul.b.size()),
        // These keep a block within its registers and its shared memory.
        "WARPS * TEAMS * max(ROW_TILES // 2, UNROLL) <= 16 and WARPS * TEAMS * TILES * ROW_TILES <= 64"
            .into(),
    ];
    Some(Kernel {
        require: terms.conditions(bundled::along_k(matmul, terms)?.into_iter().chain(own)),
        block: vec![terms.expr("32 * WARPS * TEAMS")],
        grid: [format!("n // ({WIDTH})"), down, deep].map(|size| terms.expr(&size)).into(),
        ..bundled::whole_product(
            bundled::code!("few_rows_swapped.cu"),
            "few_rows_swapped",
            &params,
            matmul,
            groups,
        )
    })
}
