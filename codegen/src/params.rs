//! The generated `Params`, which holds a plan's parameters.

use std::collections::BTreeMap;

use pretune_schema::{Params, Value};
use proc_macro2::{Ident, TokenStream};
use quote::quote;

use crate::formula::float;
use crate::model::Model;
use crate::names::Names;
use crate::page::doc;

fn literal(value: &Value) -> TokenStream {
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

/// The fields of a struct or a variant that holds parameters.
pub struct Fields {
    /// Each with its parameter's name.
    fields: Vec<(String, Ident, FieldType)>,
    unsigned: bool,
}

impl Fields {
    pub fn new(params: &Params, unsigned: bool) -> Self {
        let mut scope = Names::default();
        Self {
            fields: params
                .names()
                .map(|name| (name.into(), scope.lowercase(name), FieldType::Bool))
                .collect(),
            unsigned,
        }
    }

    /// Makes the types hold these values too.
    pub fn widen(&mut self, params: &Params) {
        for ((_, _, of), value) in self.fields.iter_mut().zip(params.values()) {
            *of = (*of).max(match value {
                Value::Bool(_) => FieldType::Bool,
                Value::Int(_) => FieldType::Int,
                Value::Float(_) => FieldType::Float,
                Value::Word(_) => FieldType::Word,
            });
        }
    }

    pub fn declaration(&self, public: bool) -> TokenStream {
        let fields = self.fields.iter().map(|(param, field, of)| {
            let of = match of {
                FieldType::Bool => quote!(bool),
                FieldType::Int if self.unsigned => quote!(usize),
                FieldType::Int => quote!(i64),
                FieldType::Float => quote!(f64),
                FieldType::Word => quote!(&'static str),
            };
            let (doc, visibility) = (doc(&format!("`{param}` in the kernel.")), public.then(|| quote!(pub)));
            quote!(#doc #visibility #field: #of)
        });
        quote!(#(#fields),*)
    }

    pub fn values(&self, params: &Params) -> TokenStream {
        let fields = self.fields.iter().zip(params.values()).map(|((_, field, of), value)| {
            let value = match (of, value.number()) {
                (FieldType::Word, _) => literal(&Value::Word(value.to_string())),
                (FieldType::Float, Some(number)) => float(number.to_f64()),
                (FieldType::Int, Some(number)) => literal(&number.into()),
                _ => literal(value),
            };
            quote!(#field: #value)
        });
        quote!(#(#fields),*)
    }
}

/// A struct for an op with one source, and otherwise an enum.
pub struct ParamsType {
    /// By a source's name and the names of its parameters.
    variants: BTreeMap<(String, Vec<String>), (Ident, Fields)>,
}

fn variant_key(source: &str, params: &Params) -> (String, Vec<String>) {
    (source.into(), params.names().map(Into::into).collect())
}

impl ParamsType {
    pub fn new(model: &Model<'_>) -> Self {
        let sources = model.sections.iter().flat_map(|section| &section.sources);
        let defaults =
            sources.flat_map(|source| source.defaults.iter().map(|it| (&source.recipe.name, &it.params)));
        let kept = model.catalogue.plans.iter().map(|plan| (&plan.source.recipe.name, plan.params));
        let (mut variants, mut names) = (BTreeMap::new(), Names::default());
        for (source, params) in defaults.chain(kept) {
            let new =
                || (names.camel_case(source), Fields::new(params, !(model.on_gpu || model.is_imported)));
            variants.entry(variant_key(source, params)).or_insert_with(new).1.widen(params);
        }
        Self { variants }
    }

    pub fn declaration(&self) -> TokenStream {
        let is_struct = self.variants.len() == 1;
        let variants = self.variants.iter().map(|((source, _), (name, fields))| {
            let (doc, fields) = (doc(&format!("Those of `{source}`.")), fields.declaration(is_struct));
            if is_struct { fields } else { quote!(#doc #name { #fields }) }
        });
        let keyword = if is_struct { quote!(struct) } else { quote!(enum) };
        quote! {
            /// The parameters of a plan.
            #[derive(Clone, Copy, Debug, PartialEq)]
            pub #keyword Params { #(#variants),* }
        }
    }

    pub fn value(&self, source: &str, params: &Params) -> TokenStream {
        let (name, fields) = &self.variants[&variant_key(source, params)];
        let (variant, fields) = ((self.variants.len() > 1).then(|| quote!(::#name)), fields.values(params));
        quote!(Params #variant { #fields })
    }
}
