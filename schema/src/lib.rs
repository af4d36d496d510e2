//! The two file formats of pretune, and the expression language that both use.
//!
//! A [`Spec`] says what to tune, and the [`results`] hold what tuning found. Both are RON files, and both are validated
//! as they load. A mistake comes back as a [`Diagnostic`] with its file, its line and a suggested fix.

mod common;
#[doc(hidden)]
pub mod expr;
#[doc(hidden)]
pub mod library;
mod ops;
mod recipe;
pub mod results;
mod sheet;
mod signature;
pub mod spec;
mod syntax;

pub use common::diagnostic::Diagnostic;
pub use common::map::Map;
pub use common::text::Text;
pub use common::types::TypeSpec;
pub use common::value::{Key, Params, Value};
#[doc(inline)]
pub use expr::Expr;
pub use recipe::chain::Part;
pub use recipe::{Convention, Invocation, KernelParameter, Recipe, TensorMapSpec};
pub use signature::{ScalarSpec, Signature};
pub use spec::Spec;
// These are only for pretune's own crates.
#[doc(hidden)]
pub use {
    common::digest::{digest, digest_source, read_source},
    common::document::decode,
    common::key_range::KeyRange,
    common::names::{is_identifier, is_one_macro},
    common::output::write_file,
    common::types::{in_cpp, in_rust, rust_item, type_named},
    common::value::plan_id,
    recipe::chain::ChainLayout,
    recipe::{GuardExpr, LoweredPlan, Packed, Passing, PlanLaunch},
    results::Results,
    sheet::{shapes, timings},
    signature::data::{DataSource, digest_file, fill_in, placeholders},
    signature::{
        ArgSpec, BufferSpec, FillSpec, Scope, ScratchSpec, Split, Spread, StructSpec, ToleranceSpec,
        WrittenSpec,
    },
};
