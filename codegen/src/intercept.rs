//! Writes the list of tables that `pretune_cuda::intercept!` includes.

use std::path::{Path, PathBuf};

use pretune::library::{MatmulSizes, Operation};
use pretune_schema::{Diagnostic, Results};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::model::{ResultsFile, TableModel};
use crate::output::OutputFile;
use crate::syntax::{Names, allowances};

/// The name of the file in `OUT_DIR`. An op's name has no dot, so no table has this one.
pub const FILE: &str = "pretune.intercept.rs";
/// The functions that the macro defines.
pub const FUNCTIONS: [&str; 5] = [
    "cublasGemmEx",
    "cublasGemmStridedBatchedEx",
    "cublasSgemm_v2",
    "cublasSgemmStridedBatched",
    "cublasLtMatmul",
];
const BUFFERS: [&str; 6] = ["out", "a", "b", "bias", "a_scale", "b_scale"];

/// Returns the results files in a folder, or the path itself if it is a file.
pub fn results_in(path: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let help = "give the folder that `pretune record` wrote and `pretune tune` tuned";
    let entries =
        path.read_dir().map_err(|error| Diagnostic::new(path, format!("cannot be read: {error}"), help))?;
    let is_results = |file: &PathBuf| file.to_string_lossy().ends_with(".tuned.ron");
    let files = Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_results));
    if files.is_empty() {
        let help = format!("run `pretune tune {}` on the GPU", path.display());
        return Err(Diagnostic::new(path, "has no results, whose names would end in `.tuned.ron`", help));
    }
    Ok(files)
}

/// Whether a call of cuBLAS can be a call of this op, and the op has a plan to offer.
pub fn can_answer(results: &Results) -> bool {
    results.devices.iter().any(|section| {
        let operation = section.library.as_ref().map(|it| it.operation);
        matches!(operation, Some(Operation::Matmul(it)) if !it.grouped && it.suits_the_library())
            && !section.entries.is_empty()
    })
}

/// Returns the `MatmulTable` of the table in `module`.
fn entry(model: &TableModel<'_>, module: &Ident) -> TokenStream {
    let sizes =
        MatmulSizes::NAMES.iter().filter(|name| model.signature.key.iter().any(|it| it.as_str() == **name));
    let key = sizes.map(|&name| {
        let size = format_ident!("{name}");
        let index = quote!(usize::try_from(product.sizes.#size).ok()?);
        match model.call.kinds.iter().find(|kind| kind.field == name) {
            // The words of a transposition are `false` and `true`, in that order.
            Some(kind) => {
                let kind = &kind.name;
                quote!(#size: *#module::#kind::ALL.get(#index)?)
            }
            None => quote!(#size: #index),
        }
    });
    let alignments = BUFFERS.into_iter().filter_map(|name| {
        let ((field, _), buffer) =
            (model.call.fields.get(&format!("alignment({name})"))?, format_ident!("{name}"));
        Some(quote!(call.#field = ::pretune::__private::arith::alignment(product.#buffer);))
    });
    quote! {
        &::pretune_cuda::intercept::MatmulTable {
            table: &#module::TABLE,
            operation: #module::OPERATION,
            policy: #module::POLICY,
            call: |device, product| {
                let mut call = #module::Call::new(device, #module::Key { #(#key),* })?;
                #(#alignments)*
                Some(call)
            },
        }
    }
}

/// Writes a module for each op's table, and the `static` that lists them.
pub fn write<'a>(
    ops: impl Iterator<Item = &'a Vec<&'a ResultsFile>>,
    mut file: OutputFile<'a>,
) -> Result<(), Diagnostic> {
    let (mut names, mut modules, mut entries) = (Names::default(), Vec::new(), Vec::new());
    for inputs in ops {
        let (model, items) = file.table(inputs)?;
        let name = names.lowercase(&format!("table_{}", model.op));
        entries.push(entry(&model, &name));
        modules.push(quote!(mod #name { #items }));
    }
    let allow = allowances();
    file.write(quote! {
        #(#modules)*

        #allow
        static TABLES: &[&dyn ::pretune_cuda::intercept::AnyTable] = &[#(#entries),*];
    })
}
