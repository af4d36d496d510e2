//! `pretune init` on the CSV files of PyTorch's TunableOp.

use super::lines::{draft, drafted};

const RESULTS: &str = "\
Validator,PT_VERSION,2.8.0
GemmTunableOp_BFloat16_TN,tn_96_8_32_ld_32_32_96,Default,0.0102
GemmTunableOp_BFloat16_TN,tn_96_4_32_ld_32_128_96,Gemm_Hipblaslt_1,0.01
GemmTunableOp_tf32_NT,nt_96_8_32,Default,0.01
GemmAndBiasTunableOp_Half_TN,tn_96_8_32_ld_32_32_96,Default,0.01
GemmStridedBatchedTunableOp_float_NN,nn_64_40_48_B_12_ld_64_48_64,Default,0.01
ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_64_32_128_ld_128_128_64_rw_0_bias_BFloat16,Default,0.01
ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_64_32_128_ld_128_128_64_rw_1_bias_None,Default,0.01
GemmTunableOp_double_NN,nn_8_8_8_ld_8_8_8,Default,0.01
";

#[test]
fn results_and_untuned_products_are_read_as_shapes() {
    let untuned = RESULTS.lines().skip(1).map(|row| Vec::from_iter(row.split(',').take(2)).join(",") + "\n");
    let quoted = RESULTS.lines().map(|row| format!("\"{}\"\r\n", row.replace(',', "\";\"")));
    for text in [RESULTS.into(), String::from_iter(untuned), String::from_iter(quoted)] {
        let (project, ran) = draft(&text, "");
        ran.succeeds().says("Read 8 calls").says("the type double");
        let expected = [
            "gemm_bf16 8,96,32,1,0",
            "gemm_bf16_strided 4,96,32,128,32,96,1,0",
            "gemm_f16_bias 8,96,32,1,0",
            "gemm_f32_nn_batched 40,64,48,12,1,0",
            "gemm_f32_tf32_tn 8,96,32,1,0",
            "gemm_f8e4m3_to_bf16_rows 32,64,128,1,0",
            "gemm_f8e5m2_f8e4m3_to_bf16_bias 32,64,128,1,0",
        ];
        assert_eq!(drafted(&project), expected, "{text}");
    }
}

#[test]
fn a_row_that_is_cut_short_or_a_file_with_no_rows_gives_no_shape() {
    for row in ["tn_96_8_32_ld_32_32_9", "tn_96_8_32_ld_32", "tn_96_8", ""] {
        draft(format!("GemmTunableOp_BFloat16_TN,{row}"), "").1.fails_with("cut short");
    }
    draft("Validator,PT_VERSION,2.8.0\n", "").1.fails_with("no call of a matrix product");
}

#[test]
fn a_small_batch_stays_since_it_may_have_run_often() {
    let rows = "GemmTunableOp_Half_TN,tn_8192_8192_8192\nGemmStridedBatchedTunableOp_Half_TN,tn_8_8_8_B_2\n";
    assert_eq!(drafted(&draft(rows, "").0), ["gemm_f16 8192,8192,8192,1,0", "gemm_f16_batched 8,8,8,2,1,0"]);
}
