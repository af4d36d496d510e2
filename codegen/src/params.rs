//! The generated `Params`, which holds a plan's parameters.

use std::collections::BTreeMap;

use pretune_schema::{Params, Value};
use proc_macro2::{Ident, TokenStream};
use quote::quote;

use crate::formula::float;
use crate::model::Model;
use crate::names::Names;
use crate::page::doc;

pub fn literal(value: &Value) -> TokenStream {
    match value {
        Value::Word(word) => quote!(#word),
        other => other.to_string().parse().unwrap_or_default(),
    }
}

/// The Rust type that holds every value of a parameter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FieldType {
    Bool,
    Int,
    Float,
    Word,
}

struct Variant {
    name: Ident,
    fields: Vec<(Ident, FieldType)>,
}

/// A struct for an op with one source, and otherwise an enum.
pub struct ParamsType {
    /// By a source's name and the names of its parameters.
    variants: BTreeMap<(String, Vec<String>), Variant>,
    on_gpu: bool,
}

fn variant_key(source: &str, params: &Params) -> (String, Vec<String>) {
    (source.into(), params.names().map(Into::into).collect())
}

impl ParamsType {
    pub fn new(model: &Model<'_>) -> Self {
        let sources = model.sections.iter().flat_map(|section| &section.sources);
        let defaults = sources.map(|source| (&source.recipe.name, &source.recipe.default));
        let kept = model
            .entries
            .values()
            .flat_map(|(_, entry)| &entry.plans)
            .map(|plan| (&plan.source, &plan.params));
        let (mut variants, mut names) = (BTreeMap::new(), Names::default());
        for (source, params) in defaults.chain(kept) {
            let variant = variants.entry(variant_key(source, params)).or_insert_with(|| {
                let mut scope = Names::default();
                Variant {
                    name: names.camel_case(source),
                    fields: params.names().map(|name| (scope.lowercase(name), FieldType::Bool)).collect(),
                }
            });
            for ((_, of), value) in variant.fields.iter_mut().zip(params.values()) {
                *of = (*of).max(match value {
                    Value::Bool(_) => FieldType::Bool,
                    Value::Int(_) => FieldType::Int,
                    Value::Float(_) => FieldType::Float,
                    Value::Word(_) => FieldType::Word,
                });
            }
        }
        Self { variants, on_gpu: model.on_gpu }
    }

    pub fn declaration(&self) -> TokenStream {
        let is_struct = self.variants.len() == 1;
        let variants = self.variants.iter().map(|((source, params), Variant { name, fields })| {
            let fields = params.iter().zip(fields).map(|(param, (field, of))| {
                let of = match of {
                    FieldType::Bool => quote!(bool),
                    FieldType::Int if self.on_gpu => quote!(i64),
                    FieldType::Int => quote!(usize),
                    FieldType::Float => quote!(f64),
                    FieldType::Word => quote!(&'static str),
                };
                let (doc, visibility) =
                    (doc(&format!("`{param}` in the kernel.")), is_struct.then(|| quote!(pub)));
                quote!(#doc #visibility #field: #of)
            });
            let doc = doc(&format!("Those of `{source}`."));
            if is_struct { quote!(#(#fields),*) } else { quote!(#doc #name { #(#fields),* }) }
        });
        let keyword = if is_struct { quote!(struct) } else { quote!(enum) };
        quote! {
            /// The parameters of a plan.
            #[derive(Clone, Copy, Debug, PartialEq)]
            pub #keyword Params { #(#variants),* }
        }
    }

    pub fn value(&self, source: &str, params: &Params) -> TokenStream {
        let Variant { name, fields } = &self.variants[&variant_key(source, params)];
        let fields = fields.iter().zip(params.values()).map(|((field, of), value)| {
            let value = match (of, value.number()) {
                (FieldType::Word, _) => literal(&Value::Word(value.to_string())),
                (FieldType::Float, Some(number)) => float(number.to_f64()),
                (FieldType::Int, Some(number)) => literal(&number.into()),
                _ => literal(value),
            };
            quote!(#field: #value)
        });
        let variant = (self.variants.len() > 1).then(|| quote!(::#name));
        quote!(Params #variant { #(#fields),* })
    }
}
