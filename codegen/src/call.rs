//! The generated `Key` and `Call`: a key as users write it, and all that expressions may name.

use std::collections::{BTreeMap, BTreeSet};

use pretune::Type;
use pretune_schema::Signature;
use pretune_schema::results::DeviceResults;
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::formula::{Fields, Kind};
use crate::names::{Names, rust_type, type_tag};
use crate::page::doc;

/// Names that generated functions use for their own parameters and locals.
const LOCALS: [&str; 9] = ["_loan", "key", "device", "call", "args", "stream", "workspace", "plan", "op"];

pub struct CallType {
    /// By a name of the expressions.
    pub fields: Fields,
    /// The fields of `Key`, in order.
    pub key: Vec<Ident>,
    /// By place, the parameter that each argument has in generated functions.
    pub parameters: Vec<Ident>,
    /// The scalars that the caller passes: name, parameter and type.
    passed: Vec<(String, Ident, Type)>,
    /// Each field of `Call` with its name in expressions and its first value.
    initial: Vec<(String, TokenStream)>,
    key_names: Vec<String>,
}

impl CallType {
    pub fn new(signature: &Signature, sections: &[&DeviceResults]) -> Self {
        let (mut key_scope, mut locals) = (Names::default(), Names::besides(&LOCALS));
        let key: Vec<Ident> = signature.key.iter().map(|name| key_scope.verbatim(name)).collect();
        let parameters: Vec<Ident> = signature.args.iter().map(|arg| locals.lowercase(arg.name())).collect();
        let passed: Vec<_> = (signature.passed_scalars())
            .filter_map(|scalar| {
                Some((
                    scalar.name.to_string(),
                    parameters[signature.place_of(&scalar.name)?].clone(),
                    scalar.of,
                ))
            })
            .collect();

        let mut values = Vec::new();
        values.extend(
            signature
                .key
                .iter()
                .zip(&key)
                .map(|(name, field)| (name.to_string(), Kind::Int, quote!(key.#field.try_into().ok()?))),
        );
        let used = names_used(signature, sections);
        for (name, parameter, of) in passed.iter().filter(|(name, ..)| used.contains(name)) {
            let tag = type_tag(*of);
            values.push(if of.is_float() {
                (
                    name.clone(),
                    Kind::Number,
                    quote!(Number::Float(#tag.to_f64(::pretune::Element::bits(#parameter)))),
                )
            } else {
                (name.clone(), Kind::Int, quote!(#parameter.try_into().ok()?))
            });
        }
        for name in used.iter().filter(|&name| !signature.key.iter().any(|field| **field == **name)) {
            if let Some(fact) =
                name.strip_prefix("device.").filter(|_| passed.iter().all(|(scalar, ..)| scalar != name))
            {
                let fact = format_ident!("{fact}");
                values.push((name.clone(), Kind::Int, quote!(device.#fact())));
            } else if name.starts_with("alignment(") {
                values.push((name.clone(), Kind::Int, quote!(256)));
            }
        }

        let (mut scope, mut fields, mut initial) = (Names::default(), BTreeMap::new(), Vec::new());
        for (name, kind, value) in values {
            fields.insert(name.clone(), (scope.lowercase(name.trim_end_matches(')')), kind));
            initial.push((name, value));
        }
        Self {
            fields,
            key,
            parameters,
            passed,
            initial,
            key_names: signature.key.iter().map(ToString::to_string).collect(),
        }
    }

    /// The passed scalars as a function declares them, and as it hands them on.
    pub fn passed(&self, on_gpu: bool) -> (Vec<TokenStream>, Vec<&Ident>) {
        let declare = |(_, parameter, of): &(_, Ident, Type)| {
            let of = rust_type(if on_gpu { *of } else { of.on_host() });
            quote!(#parameter: #of)
        };
        (
            self.passed.iter().map(declare).collect(),
            self.passed.iter().map(|(_, parameter, _)| parameter).collect(),
        )
    }

    pub fn declarations(&self, on_gpu: bool) -> TokenStream {
        let (key, (passed, _)) = (&self.key, self.passed(on_gpu));
        let key_docs = self.key_names.iter().map(|name| doc(&format!("The size `{name}`.")));
        let count = crate::page::number(key.len());
        let fields = self.initial.iter().map(|(name, _)| {
            let ((field, kind), doc) = (&self.fields[name], doc(&format!("`{name}` in the spec.")));
            let of = if *kind == Kind::Number { quote!(Number) } else { quote!(i64) };
            quote!(#doc pub #field: #of)
        });
        let values = self.initial.iter().map(|(name, value)| {
            let field = &self.fields[name].0;
            quote!(#field: #value)
        });
        quote! {
            /// One problem of the op.
            #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
            pub struct Key { #(#key_docs pub #key: usize),* }

            impl Key {
                /// The fields in the spec's order.
                pub const fn fields(self) -> [usize; #count] { [#(self.#key),*] }
            }

            /// All that guards and launch sizes depend on.
            #[derive(Clone, Copy, Debug)]
            #[non_exhaustive]
            pub struct Call { #(#fields),* }

            impl Call {
                /// A call with well-aligned buffers, unless a value needs over 63 bits.
                pub fn new(device: &Device, key: Key, #(#passed),*) -> Option<Self> {
                    Some(Self { #(#values),* })
                }
            }
        }
    }
}

fn names_used(signature: &Signature, sections: &[&DeviceResults]) -> BTreeSet<String> {
    let recipes =
        sections.iter().flat_map(|section| section.sources_and_reference()).map(|source| &source.recipe);
    let exprs = signature.expressions().chain(recipes.flat_map(pretune_schema::Recipe::expressions));
    exprs.flat_map(|expr| expr.root().names()).map(Into::into).collect()
}
