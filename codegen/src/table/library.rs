//! Writes a library op's operation and policy, and the routines of its plans.

use pretune::library::{Operation, Provider, Release, Version};
use pretune_schema::library::{LibraryOp, OwnedErratum};
use pretune_schema::{Map, Params};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::syntax::number;

/// Returns the name of a variant of one of the runtime's enums.
fn variant(value: impl std::fmt::Debug) -> proc_macro2::Ident {
    format_ident!("{value:?}")
}

fn version(Version(major, minor, patch): Version) -> TokenStream {
    let numbers = [major, minor, patch].map(number);
    quote!(library::Version(#(#numbers),*))
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, i64)>) -> TokenStream {
    let pairs = pairs
        .into_iter()
        .map(|(name, value)| (name, value.to_string().parse::<TokenStream>().unwrap_or_default()));
    let pairs = pairs.map(|(name, value)| quote!((#name, #value)));
    quote!(&[#(#pairs),*])
}

/// Returns an expression for an `Option<(Library, Version)>`.
pub fn release(release: Option<Release>) -> TokenStream {
    release.map_or(quote!(None), |release| {
        let (library, version) = (variant(release.library), version(release.version));
        quote!(Some((library::Library::#library, #version)))
    })
}

/// Returns an expression for the `Option<Library>` that an op calls.
pub fn library(op: Option<&LibraryOp>) -> TokenStream {
    op.and_then(LibraryOp::library)
        .map(variant)
        .map_or(quote!(None), |name| quote!(Some(library::Library::#name)))
}

fn operation(operation: Operation) -> TokenStream {
    let (name, arguments) = operation.constructor_call();
    let argument = |(of, value): (&str, String)| match value.parse::<bool>() {
        Ok(flag) => quote!(#flag),
        Err(_) => {
            let (of, variant) = (format_ident!("{of}"), format_ident!("{value}"));
            quote!(library::#of::#variant)
        }
    };
    let (name, arguments) = (format_ident!("{name}"), arguments.into_iter().map(argument));
    quote!(make::operation::#name(#(#arguments),*))
}

fn erratum(erratum: &OwnedErratum) -> TokenStream {
    let listed = |map: &Map<i64>| pairs(map.iter().map(|(name, &value)| (name.as_str(), value)));
    let (from, before) =
        (version(erratum.from), erratum.before.map_or(quote!(library::Version::MAX), version));
    let (settings, sizes) = (listed(&erratum.settings), listed(&erratum.sizes));
    quote!(make::erratum(#from, #before, #settings, #sizes))
}

fn policy(op: &LibraryOp) -> TokenStream {
    let (workspace_bytes, batch_invariant) = (number(op.workspace_bytes), op.batch_invariant);
    let (blocked, errata) = (op.blocked.iter().map(variant), op.errata.iter().map(erratum));
    quote!(make::policy(#workspace_bytes, &[#(library::Note::#blocked),*], #batch_invariant, const { &[#(#errata),*] }))
}

/// Returns the `Executable` of a chain's step, which has its own operation and policy.
pub fn routine_of_a_step(provider: Provider, op: &LibraryOp) -> TokenStream {
    let (provider, operation, policy) = (variant(provider), operation(op.operation), policy(op));
    quote!(Executable::Routine(make::routine(#operation, #policy, library::Provider::#provider, &[])))
}

/// Returns the constants that all of an op's routines share, and the function that makes a routine from them.
pub fn items(op: &LibraryOp) -> TokenStream {
    let (operation, policy) = (operation(op.operation), policy(op));
    quote! {
        /// What the op computes.
        pub const OPERATION: library::Operation = #operation;
        /// The limits on the op's plans. A library's kernel is checked against them when it is first built.
        pub const POLICY: library::Policy<'static> = #policy;
        const fn routine(provider: library::Provider, settings: &'static [(&'static str, i64)]) -> Executable<'static> {
            Executable::Routine(make::routine(OPERATION, POLICY, provider, settings))
        }
    }
}

/// Returns the `Executable` of a library op's plan.
pub fn routine(provider: Provider, params: &Params) -> TokenStream {
    let (provider, settings) =
        (variant(provider), pairs(pretune_schema::library::settings(params).unwrap_or_default()));
    quote!(routine(library::Provider::#provider, #settings))
}
