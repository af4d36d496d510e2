//! The plans of a table, and the kernels, guards and sizes that they share.

use std::collections::{BTreeMap, HashMap};

use pretune::cuda::Target;
use pretune::signature::Access;
use pretune_schema::expr::{Binary, Node};
use pretune_schema::results::{Choice, Format};
use pretune_schema::{Arg, Buffer, Expr, Params, Scalar, Scratch, Value, plan_id};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::formula::Compiler;
use crate::model::{Embedded, Model};
use crate::names::{Names, rust_type};
use crate::page::{Page, doc, number};
use crate::params::{ParamsType, literal};

/// Items that are written once however many plans use them.
#[derive(Default)]
pub struct Shared {
    names: HashMap<String, Ident>,
    /// By the prefix of their names, so that items of a kind stand together.
    items: BTreeMap<&'static str, Vec<TokenStream>>,
}

impl Shared {
    /// The name of the item that `identity` stands for. `define` is called if there is none yet.
    fn intern(
        &mut self,
        prefix: &'static str,
        identity: String,
        define: impl FnOnce(&Ident) -> TokenStream,
    ) -> Ident {
        let items = self.items.entry(prefix).or_default();
        let name = self.names.entry(format!("{prefix} {identity}")).or_insert_with(|| {
            let name = format_ident!("{prefix}_{}", items.len());
            items.push(define(&name));
            name
        });
        name.clone()
    }

    /// A function of the call that computes `value`, which `text` describes.
    pub fn formula(&mut self, prefix: &'static str, text: &str, of: TokenStream, body: TokenStream) -> Ident {
        let doc = doc(text);
        self.intern(
            prefix,
            body.to_string(),
            |name| quote!(#doc fn #name(call: &Call) -> Option<#of> { #body }),
        )
    }

    pub fn into_items(self) -> TokenStream {
        self.items.into_values().flatten().collect()
    }
}

/// Writes the parts of plans.
pub struct Writer<'a> {
    pub model: &'a Model<'a>,
    pub page: &'a mut Page,
    pub shared: Shared,
}

impl Writer<'_> {
    fn compiler(&self) -> Compiler<'_> {
        Compiler(&self.model.call.fields)
    }

    /// A `Plan { … }`.
    pub fn plan(&mut self, choice: Choice<'_>, params: &ParamsType) -> syn::Result<TokenStream> {
        let (id, launch) = (plan_id(&choice.source.recipe.name, choice.params), self.launch(choice)?);
        let guards: Vec<Ident> =
            choice.source.recipe.guards(choice.params).map(|guard| self.guard(&guard)).collect();
        let params = params.value(&choice.source.recipe.name, choice.params);
        Ok(quote!(Plan { id: #id, params: #params, guards: &[#(#guards),*], launch: #launch }))
    }

    /// A `Launch { … }`.
    pub fn launch(&mut self, choice: Choice<'_>) -> syn::Result<TokenStream> {
        let code = if self.model.on_gpu { self.cuda_kernel(choice)? } else { self.rust_kernel(choice)? };
        let geometry = self.geometry(choice);
        let sizes = choice.source.recipe.invocation.scratch(&self.model.signature);
        let scratch: Vec<Ident> =
            sizes.into_iter().map(|(element, len)| self.scratch(element, len, choice.params)).collect();
        Ok(quote!(Launch { code: &#code, geometry: #geometry, scratch: &[#(#scratch),*] }))
    }

    fn guard(&mut self, guard: &Node) -> Ident {
        let (text, holds) = (guard.to_string(), self.compiler().condition(guard));
        let definition = |name: &Ident| quote!(const #name: Guard<Call> = Guard { text: #text, holds: |call| Some(#holds) };);
        self.shared.intern("GUARD", text.clone(), definition)
    }

    fn geometry(&mut self, Choice { source, params, .. }: Choice<'_>) -> TokenStream {
        if !self.model.on_gpu {
            return quote!(Geometry::serial);
        }
        let invocation = &source.recipe.invocation;
        let size = |expr: Option<&Expr>, otherwise| {
            expr.map_or(Node::Value(Value::Int(otherwise)), |expr| expr.root().specialise(params))
        };
        let [grid, block] =
            [&invocation.grid, &invocation.block].map(|sizes| [0, 1, 2].map(|axis| size(sizes.get(axis), 1)));
        let [x, y, z] = &grid;
        let text = format!("A grid of `{x}` by `{y}` by `{z}`.");
        let [grid, block] = [grid, block].map(|sizes| sizes.map(|node| self.compiler().size(&node)));
        let shared = self.compiler().size(&size(invocation.shared.as_ref(), 0));
        let body = quote! {
            let grid = [#(#grid),*];
            Geometry::new(grid, [#(#block),*], #shared)
        };
        let name = self.shared.formula("geometry", &text, quote!(Geometry), body);
        quote!(#name)
    }

    fn scratch(&mut self, element: usize, len: Option<&Expr>, params: &Params) -> Ident {
        let len = len.map_or(Node::Value(Value::Int(0)), |len| len.root().clone());
        let bytes =
            Node::Binary(Binary::Multiply, len.into(), Node::Value(Value::Int(element as i64)).into())
                .specialise(params);
        let value = self.compiler().size(&bytes);
        self.shared.formula("scratch", &format!("`{bytes}` bytes."), quote!(i64), quote!(Some(#value)))
    }

    fn cuda_kernel(&mut self, Choice { source, kernel, .. }: Choice<'_>) -> syn::Result<Ident> {
        let (invocation, signature) = (&source.recipe.invocation, &self.model.signature);
        let Embedded::Path(path) = &self.model.kernels[kernel.file.as_str()] else {
            return Err(wrong_kind());
        };
        let (format, arch) = match kernel.format {
            Format::Cuda(Target::Cubin(arch)) => (quote!(Cubin), number(arch)),
            Format::Cuda(Target::Ptx(arch)) => (quote!(Ptx), number(arch)),
            _ => return Err(wrong_kind()),
        };
        let symbol = &kernel.symbol;
        let parameters = invocation.parameters(signature).into_iter().map(number);
        let (constants, places) =
            (&kernel.constants, invocation.constant_places(signature).into_iter().map(number));
        let value = quote! {
            Kernel {
                image: include_bytes!(#path),
                target: Target::#format(#arch),
                symbol: #symbol,
                parameters: &[#(#parameters),*],
                constants: &[#((#constants, #places)),*],
            }
        };
        Ok(self.shared.intern(
            "KERNEL",
            value.to_string(),
            |name| quote!(static #name: Kernel<'static> = #value;),
        ))
    }

    /// A copy of the kernel's file with the plan's constants in scope, and a function that calls it.
    fn rust_kernel(&mut self, Choice { source, params, kernel, .. }: Choice<'_>) -> syn::Result<Ident> {
        let Embedded::Text(text) = &self.model.kernels[kernel.file.as_str()] else {
            return Err(wrong_kind());
        };
        // With its brackets balanced, the text cannot reach outside its module.
        text.parse::<TokenStream>()?;
        let function: syn::Path = syn::parse_str(&kernel.symbol)?;
        let constants = params.iter().map(|(name, value)| {
            let (name, value) = (Names::default().verbatim(name), literal(value));
            quote!(const #name: usize = #value;)
        });
        let module = self.shared.intern("kernel", format!("{} {params}", kernel.file), |name| {
            let text = self.page.verbatim(text.clone());
            quote! {
                #[rustfmt::skip]
                #[allow(warnings, unused, static_mut_refs, unsafe_op_in_unsafe_fn, clippy::all, clippy::restriction)]
                mod #name { #text #(#constants)* }
            }
        });

        let args = source.recipe.invocation.parameters(&self.model.signature).into_iter().map(|place| {
            let (take, of) = match self.model.signature.args[place] {
                Arg::Buffer(Buffer { of, access: Access::Read, .. }) => (quote!(slice), of),
                Arg::Buffer(Buffer { of, .. }) | Arg::Scratch(Scratch { of, .. }) => (quote!(slice_mut), of),
                Arg::Scalar(Scalar { of, .. }) => (quote!(scalar), of),
            };
            let (of, place) = (rust_type(of.on_host()), number(place));
            quote!(args.#take::<#of>(#place)?)
        });
        let value = quote!(Function(|mut args| { #module::#function(#(#args),*); Some(()) }));
        Ok(self.shared.intern("KERNEL", value.to_string(), |name| quote!(static #name: Function = #value;)))
    }
}

fn wrong_kind() -> syn::Error {
    syn::Error::new(proc_macro2::Span::call_site(), "a kernel is not for the kind of device that names it")
}
