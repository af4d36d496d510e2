//! The plans of a table, and the kernels, guards and sizes that they share.

use std::collections::{BTreeMap, HashMap};

use pretune::cuda::Target;
use pretune::signature::Access;
use pretune_schema::expr::Node;
use pretune_schema::results::{Choice, Format, Kernel};
use pretune_schema::{Arg, Buffer, Expr, Guard, Packed, Params, Scalar, Scratch, Value, plan_id, rust_item};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::formula::Compiler;
use crate::model::{Embedded, Model};
use crate::names::{rust_type, type_tag};
use crate::page::{Page, doc, number};
use crate::params::ParamsType;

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
        self.model.call.compiler()
    }

    /// A `Plan { … }`.
    pub fn plan(&mut self, choice: Choice<'_>, params: &ParamsType) -> syn::Result<TokenStream> {
        let (id, launch) = (plan_id(&choice.source.recipe.name, choice.params), self.launch(choice)?);
        let guards = self.guards(choice);
        let params = params.value(&choice.source.recipe, choice.params);
        Ok(quote!(Plan { id: #id, params: #params, guards: #guards, launch: #launch }))
    }

    /// A `Reference { … }`.
    pub fn reference(&mut self, choice: Choice<'_>) -> syn::Result<TokenStream> {
        let (launch, guards) = (self.launch(choice)?, self.guards(choice));
        Ok(quote!(Reference { guards: #guards, launch: #launch }))
    }

    fn launch(&mut self, choice: Choice<'_>) -> syn::Result<TokenStream> {
        let code = match (choice.kernel, choice.source.recipe.provider) {
            (Some(kernel), _) if self.model.on_gpu => self.cuda_kernel(choice, kernel)?,
            (Some(kernel), _) => self.rust_kernel(choice, kernel)?,
            (None, Some(provider)) => {
                let value = crate::library::routine(provider, choice.params);
                self.shared.intern(
                    "ROUTINE",
                    value.to_string(),
                    |name| quote!(static #name: Executable<'static> = #value;),
                )
            }
            (None, None) => format_ident!("Elsewhere"),
        };
        let geometry = self.geometry(choice);
        let supplies = choice.source.recipe.invocation.supplies(&self.model.signature);
        let supplies: Vec<Ident> =
            supplies.map(|(place, arg)| self.supply(place, arg, choice.params)).collect();
        Ok(quote!(Launch { code: &#code, geometry: #geometry, supplies: &[#(#supplies),*] }))
    }

    fn guards(&mut self, choice: Choice<'_>) -> TokenStream {
        let names = choice.guards().map(|Guard { node, selects }| {
            let (text, holds) = (node.to_string(), self.compiler().condition(&node));
            let value = quote!(Guard { text: #text, holds: |call| Some(#holds), selects: #selects });
            self.shared.intern("GUARD", value.to_string(), |name| quote!(const #name: Guard<Call> = #value;))
        });
        quote!(&[#(#names),*])
    }

    fn geometry(&mut self, Choice { source, params, .. }: Choice<'_>) -> TokenStream {
        if !self.model.on_gpu || source.recipe.provider.is_some() {
            return quote!(Geometry::serial);
        }
        let invocation = &source.recipe.invocation;
        let size = |expr: Option<&Expr>, otherwise| {
            expr.map_or(Node::Value(Value::Int(otherwise)), |expr| expr.root().specialise(params))
        };
        let [grid, block, cluster] = [&invocation.grid, &invocation.block, &invocation.cluster]
            .map(|sizes| [0, 1, 2].map(|axis| size(sizes.get(axis), 1)));
        let [x, y, z] = &grid;
        let text = format!("A grid of `{x}` by `{y}` by `{z}`.");
        let [grid, block, cluster] =
            [grid, block, cluster].map(|sizes| sizes.map(|node| self.compiler().size(&node)));
        let shared = self.compiler().size(&size(invocation.shared.as_ref(), 0));
        let clusters = (!invocation.cluster.is_empty()).then(|| quote!(?.in_clusters([#(#cluster),*])));
        let cooperative = invocation.cooperative.then(|| quote!(.map(Geometry::cooperatively)));
        let body = quote! {
            let grid = [#(#grid),*];
            Geometry::new(grid, [#(#block),*], #shared) #clusters #cooperative
        };
        let name = self.shared.formula("geometry", &text, quote!(Geometry), body);
        quote!(#name)
    }

    fn supply(&mut self, place: usize, arg: &Arg, params: &Params) -> Ident {
        let compiler = self.compiler();
        let (text, value) = match arg {
            Arg::Scratch(Scratch { rest: true, .. }) => (
                "A library gets the rest of the workspace.".into(),
                quote!(Some(Supplied::Rest { most: POLICY.workspace_bytes })),
            ),
            Arg::Scratch(Scratch { name, of, len, zeroed, .. }) => {
                let len = len.root().specialise(params);
                let (of, size) = (compiler.typed(of, params, &type_tag), compiler.size(&len));
                (format!("`{name}` has `{len}` elements."), quote!(Supplied::scratch(#of, #size, #zeroed)))
            }
            Arg::Scalar(Scalar { name, of, value: Some(value), .. }) => {
                let value = value.root().specialise(params);
                let (of, number) = (compiler.typed(of, params, &type_tag), compiler.number(&value));
                (format!("`{name}` is `{value}`."), quote!(Supplied::scalar(#of, #number)))
            }
            _ => (String::new(), quote!(None)),
        };
        let (doc, place) = (doc(&text), number(place));
        let value = quote!(Supply { place: #place, value: |call| #value });
        self.shared.intern(
            "SUPPLY",
            value.to_string(),
            |name| quote!(#doc const #name: Supply<Call> = #value;),
        )
    }

    fn cuda_kernel(
        &mut self,
        Choice { source, params, .. }: Choice<'_>,
        kernel: &Kernel,
    ) -> syn::Result<Ident> {
        let (invocation, signature) = (&source.recipe.invocation, &self.model.signature);
        let Embedded::Path(path) = &self.model.kernels[kernel.file.as_str()] else {
            return Err(wrong_kind());
        };
        let (format, arch) = match kernel.format {
            Format::Cuda(Target::Cubin(arch)) => (quote!(Cubin), number(arch)),
            Format::Cuda(Target::Specific(arch)) => (quote!(Specific), number(arch)),
            Format::Cuda(Target::Ptx(arch)) => (quote!(Ptx), number(arch)),
            _ => return Err(wrong_kind()),
        };
        let symbol = &kernel.symbol;
        let parameters = invocation.packed(signature, params).map_err(invalid)?.into_iter().map(
            |Packed { bytes, fields, .. }| {
                let (bytes, (places, offsets)): (_, (Vec<_>, Vec<_>)) = (
                    number(bytes),
                    fields.into_iter().map(|(place, offset)| (number(place), number(offset))).unzip(),
                );
                quote!(Parameter { bytes: #bytes, fields: &[#((#places, #offsets)),*] })
            },
        );
        let parameters = quote!(&[#(#parameters),*]);
        let parameters = self.shared.intern(
            "PARAMETERS",
            parameters.to_string(),
            |name| quote!(const #name: &[Parameter<'static>] = #parameters;),
        );
        let [major, minor] = <[u32; 2]>::from(kernel.oldest_driver.unwrap_or_default()).map(number);
        let (constants, places) =
            (&kernel.constants, invocation.constant_places(signature).into_iter().map(number));
        let value = quote! {
            Executable::Kernel(Kernel {
                image: include_bytes!(#path),
                target: Target::#format(#arch),
                oldest_driver: (#major, #minor),
                symbol: #symbol,
                parameters: #parameters,
                constants: &[#((#constants, #places)),*],
            })
        };
        Ok(self.shared.intern(
            "KERNEL",
            value.to_string(),
            |name| quote!(static #name: Executable<'static> = #value;),
        ))
    }

    /// A copy of the kernel's file with the plan's constants in scope, and a function that calls it.
    fn rust_kernel(
        &mut self,
        Choice { source, params, .. }: Choice<'_>,
        kernel: &Kernel,
    ) -> syn::Result<Ident> {
        let Embedded::Text(text) = &self.model.kernels[kernel.file.as_str()] else {
            return Err(wrong_kind());
        };
        // With its brackets balanced, the text cannot reach outside its module.
        text.parse::<TokenStream>()?;
        let function: syn::Path = syn::parse_str(&kernel.symbol)?;
        let signature = &self.model.signature;
        let constants = signature
            .defined(params)
            .iter()
            .map(|(name, value)| rust_item(name, value).parse())
            .collect::<Result<Vec<TokenStream>, _>>()?;
        let module = self.shared.intern("kernel", format!("{} {params}", kernel.file), |name| {
            let text = self.page.verbatim(text.clone());
            quote! {
                #[rustfmt::skip]
                #[allow(warnings, unused, static_mut_refs, unsafe_op_in_unsafe_fn, clippy::all, clippy::restriction)]
                mod #name { #text #(#constants)* }
            }
        });

        let argument = |place: usize| {
            let arg = &signature.args[place];
            let take = match arg {
                Arg::Buffer(Buffer { access: Access::Read, .. }) => quote!(slice),
                Arg::Scalar(_) => quote!(scalar),
                _ => quote!(slice_mut),
            };
            let of = arg.of().ok_or_else(wrong_kind)?.resolve(params).map_err(invalid)?;
            let (of, place) = (rust_type(of.on_host()), number(place));
            let taken = quote!(args.#take::<#of>(#place)?);
            Ok(match arg {
                Arg::Buffer(Buffer { optional: true, .. }) => {
                    quote!(if args.is_present(#place) { Some(#taken) } else { None })
                }
                _ => taken,
            })
        };
        let args = source
            .recipe
            .invocation
            .leaves(signature)
            .into_iter()
            .map(argument)
            .collect::<syn::Result<Vec<_>>>()?;
        let value = quote!(Function(|mut args| { #module::#function(#(#args),*); Some(()) }));
        Ok(self.shared.intern("KERNEL", value.to_string(), |name| quote!(static #name: Function = #value;)))
    }
}

fn invalid(message: String) -> syn::Error {
    syn::Error::new(proc_macro2::Span::call_site(), message)
}

fn wrong_kind() -> syn::Error {
    invalid("a kernel is not for the kind of device that names it".into())
}
