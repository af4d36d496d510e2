//! Writes the launcher: the generated module with the typed `Table`, which wraps a handle.

use pretune::signature::Access;
use pretune_schema::{ArgSpec, BufferSpec, Expr, ScalarSpec, TypeSpec};
use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};

use crate::model::TableModel;
use crate::syntax::{allowances, doc, number, rust_type};

/// An argument that the caller passes.
struct CallerArg<'a> {
    name: &'a Ident,
    of: TokenStream,
    /// This is `None` for a scalar or a split.
    access: Option<Access>,
    optional: bool,
    is_split: bool,
}

/// Returns the distinct expressions that give the types of the caller's arguments. Each becomes a type
/// parameter of `run`.
fn type_expressions<'a>(model: &'a TableModel<'_>) -> Vec<&'a Expr> {
    let signature = &model.signature;
    let types = signature.buffers().map(|it| &it.of).chain(signature.passed_scalars().map(|it| &it.of));
    let mut distinct = Vec::new();
    for expr in types.filter_map(TypeSpec::expr) {
        distinct.extend(Some(expr).filter(|expr| !distinct.contains(expr)));
    }
    distinct
}

fn type_parameters(model: &TableModel<'_>) -> Option<TokenStream> {
    let names = Vec::from_iter((0..type_expressions(model).len()).map(|index| format_ident!("T{index}")));
    (!names.is_empty()).then(|| quote!(<#(#names: ::pretune::Element),*>))
}

/// Returns how the caller passes each of the op's arguments, or `None` where the handle supplies the
/// argument.
fn passed<'a>(model: &'a TableModel<'_>) -> Vec<Option<CallerArg<'a>>> {
    let describe = |(arg, name): (&ArgSpec, &'a Ident)| {
        let (of, access, optional) = match arg {
            ArgSpec::Buffer(BufferSpec { of, access, optional, .. }) => (of, Some(*access), *optional),
            ArgSpec::Scalar(ScalarSpec { of, sample: Some(_), .. }) => (of, None, false),
            ArgSpec::Split(_) => {
                let of = quote!(&[u32]);
                return Some(CallerArg { name, of, access: None, optional: false, is_split: true });
            }
            _ => return None,
        };
        let of = match of {
            TypeSpec::Fixed(of) => rust_type(if model.on_gpu { *of } else { of.on_host() }),
            TypeSpec::From(expr) => {
                format_ident!("T{}", type_expressions(model).iter().position(|it| *it == expr)?)
                    .into_token_stream()
            }
        };
        Some(CallerArg { name, of, access, optional, is_split: false })
    };
    model.signature.args.iter().zip(&model.call.parameters).map(describe).collect()
}

/// Returns the parameters of a `run` method. `read` and `written` turn an element type into the type of a
/// buffer.
fn parameters(
    args: &[Option<CallerArg<'_>>],
    read: fn(&TokenStream) -> TokenStream,
    written: fn(&TokenStream) -> TokenStream,
) -> TokenStream {
    let declare = |CallerArg { name, of, access, optional, .. }: &CallerArg<'_>| {
        let of = access
            .map_or_else(|| of.clone(), |access| if access == Access::Read { read(of) } else { written(of) });
        if *optional { quote!(#name: Option<#of>,) } else { quote!(#name: #of,) }
    };
    args.iter().flatten().map(declare).collect()
}

/// Returns the statements that copy the alignment and the presence of each of `args` into `call`.
pub fn observations(model: &TableModel<'_>) -> impl Iterator<Item = Option<TokenStream>> {
    model.signature.args.iter().enumerate().flat_map(|(index, arg)| {
        [("alignment", quote!(alignment)), ("present", quote!(is_present))].map(|(function, method)| {
            let ((field, _), index) =
                (model.call.fields.get(&format!("{function}({})", arg.name()))?, number(index));
            Some(quote!(call.#field = args[#index].#method();))
        })
    })
}

/// Returns the body of the `run` method that calls the handle.
fn dispatch(
    model: &TableModel<'_>,
    args: &[Option<CallerArg<'_>>],
    workspace: TokenStream,
    stream: TokenStream,
) -> TokenStream {
    let erased = args.iter().map(|arg| {
        let Some(CallerArg { name, access, optional, is_split, .. }) = arg else {
            return quote!(Argument::SUPPLIED);
        };
        let erase = match access {
            None if *is_split => quote!(Argument::slice),
            None => quote!(Argument::scalar),
            Some(_) if model.on_gpu => quote!(Argument::from),
            Some(Access::Read) => quote!(Argument::slice),
            Some(_) => quote!(Argument::slice_mut),
        };
        if *optional { quote!(#name.map_or(Argument::ABSENT, #erase)) } else { quote!(#erase(#name)) }
    });
    let observations = observations(model);
    let (_, scalars) = model.call.passed(model.on_gpu);
    quote! {
        let (key, chosen) = key.into_parts();
        let mut call = self.call(key, #(#scalars),*)?;
        let mut args = [#(#erased),*];
        #(#observations)*
        let (workspace, stream) = (#workspace, #stream);
        vouched!(self.0.run(&call, chosen, &mut args, workspace, stream))
    }
}

fn has_scratch(model: &TableModel<'_>) -> bool {
    model.sections.iter().any(|section| section.may_need_workspace())
}

fn host_methods(model: &TableModel<'_>) -> TokenStream {
    let (args, types) = (passed(model), type_parameters(model));
    let declared = parameters(&args, |of| quote!(&[#of]), |of| quote!(&mut [#of]));
    let (workspace_parameter, workspace) = if has_scratch(model) {
        (quote!(workspace: &mut [u8]), quote!(Argument::slice_mut(workspace)))
    } else {
        (quote!(), quote!(Argument::slice_mut::<u8>(&mut [])))
    };
    let body = dispatch(model, &args, workspace, quote!(RawStream::DEFAULT));
    quote! {
        /// Makes the table for the CPU that runs this program. This fails only if a file that a `PRETUNE_`
        /// environment variable names cannot be used.
        pub fn for_host() -> Result<Self, Error> {
            Handle::new(&TABLE, Host).map(Self)
        }

        /// Runs the op. This selects a plan for a `Key`, or takes the plan of an `Answer`, and first checks
        /// the plan's guards and the buffers' lengths.
        pub fn run #types (&self, key: impl Job<Op>, #declared #workspace_parameter) -> Result<Origin, Error> { #body }
    }
}

/// Returns the statements that check a binding's buffer, and shadow it with its raw slice.
fn loan(name: &Ident, lend: TokenStream) -> TokenStream {
    quote! {
        #name.check(self.0.driver(), stream)?;
        let (#name, _loan) = vouched!(#name.#lend(stream));
    }
}

fn gpu_methods(model: &TableModel<'_>) -> TokenStream {
    let (args, types) = (passed(model), type_parameters(model));
    let typed = parameters(&args, |of| quote!(&impl Input<D, #of>), |of| quote!(&mut impl Output<D, #of>));
    let raw = parameters(&args, |of| quote!(DeviceSlice<'_, #of>), |of| quote!(DeviceSliceMut<'_, #of>));
    // Each `_loan` lives to the end of the function, shadowed or not.
    let loans = args.iter().flatten().filter_map(|CallerArg { name, access, optional, .. }| {
        let lend = if (*access)? == Access::Read { quote!(lend) } else { quote!(lend_mut) };
        Some(if *optional {
            quote! {
                #name.as_ref().map(|it| it.check(self.0.driver(), stream)).transpose()?;
                let (#name, _loan) = #name.map(|it| vouched!(it.#lend(stream))).unzip();
            }
        } else {
            loan(name, lend)
        })
    });
    let (workspace_parameter, workspace) = if has_scratch(model) {
        (quote!(workspace: &mut impl Output<D, u8>), loan(&format_ident!("workspace"), quote!(lend_mut)))
    } else {
        (quote!(), quote!(let workspace = DeviceSliceMut::empty();))
    };
    let (names, body) = (
        args.iter().flatten().map(|arg| arg.name),
        dispatch(model, &args, quote!(workspace.into()), quote!(stream)),
    );
    quote! {
        /// Makes the table for a GPU. Kernels are loaded into the GPU's context on first use. This fails only
        /// if a file that a `PRETUNE_` environment variable names cannot be used.
        pub fn new(gpu: D) -> Result<Self, Error> {
            Handle::new(&TABLE, gpu).map(Self)
        }

        /// Queues the op on a stream. This selects a plan for a `Key`, or takes the plan of an `Answer`, and
        /// first checks the plan's guards and the buffers' lengths.
        pub fn run #types (&self, stream: &D::Stream, key: impl Job<Op>, #typed #workspace_parameter) -> Result<Origin, Error> {
            #(#loans)*
            #workspace
            self.run_raw(D::raw_stream(stream), key, #(#names,)* workspace)
        }

        /// Queues the op as `run` does, but takes the raw pointers and stream of any CUDA binding.
        pub fn run_raw #types (&self, stream: RawStream<'_>, key: impl Job<Op>, #raw workspace: DeviceSliceMut<'_, u8>) -> Result<Origin, Error> {
            #body
        }
    }
}

/// Returns the end of the method `workspace_bytes`, which finds the largest need over all combinations of
/// optional buffers.
fn most_needed(model: &TableModel<'_>) -> TokenStream {
    let named = model.signature.buffers().filter_map(|buffer| model.call.fields.get(&buffer.presence()));
    let fields = Vec::from_iter(
        named.map(|(field, _)| field).take(pretune_schema::Signature::MAX_OPTIONAL_BUFFERS_TRIED),
    );
    let (cases, bits) = (number(1_u64 << fields.len()), (0..fields.len()).map(number));
    if fields.is_empty() {
        return quote!(needed(&call));
    }
    quote! {
        let mut most = needed(&call)?;
        for case in 0..#cases {
            #(call.#fields = case >> #bits & 1 == 1;)*
            most = most.max(needed(&call).unwrap_or(0));
        }
        Ok(most)
    }
}

/// Returns the method `choose`, if the op has fields of its key that the table chooses.
fn choose(model: &TableModel<'_>) -> Option<TokenStream> {
    let (catalogue, chosen) = (&model.catalogue, model.sections.first()?.chosen_fields());
    let fields =
        model.call.key.iter().enumerate().filter(|(_, (name, _))| chosen.iter().any(|it| **it == **name));
    let (indices, fields): (Vec<_>, Vec<_>) =
        fields.map(|(index, (_, field))| (number(index), field)).unzip();
    let of_device = |device: &pretune::Device| {
        let entries =
            model.sections.iter().filter(|it| it.device == *device).flat_map(|it| it.fastest_choices());
        let keys = entries.map(|entry| Vec::from_iter(catalogue.fields(&entry.key).into_iter().map(number)));
        let keys = keys.map(|fields| quote!([#(#fields),*]));
        quote!(&[#(#keys),*])
    };
    let (devices, count) = (catalogue.choices.devices.iter().map(of_device), number(model.call.key.len()));
    let text = format!(
        "Returns the key with the `{}` that was fastest on the nearest tuned key. The inputs must then be made for that key.",
        chosen.join("` and `")
    );
    let doc = doc(&text);
    (!chosen.is_empty()).then(|| quote! {
        #doc
        pub fn choose(&self, mut key: Key) -> Key {
            const FASTEST: &[&[[usize; #count]]] = &[#(#devices),*];
            let device = ::pretune::__private::index_of(&TABLE, &self.0.device()).unwrap_or(0);
            if let Some(fastest) = ::pretune::__private::nearest_key(&TABLE, FASTEST[device], key.fields(), &[#(#indices),*]) {
                #(key.#fields = fastest[#indices];)*
            }
            key
        }
    })
}

/// Returns the launcher's module and its re-exports.
pub fn launcher(model: &TableModel<'_>) -> TokenStream {
    let (imports, driver, methods) = if model.on_gpu {
        (quote!(gpu::{DeviceSlice, DeviceSliceMut, GpuDriver, Input, Output}), quote!(D), gpu_methods(model))
    } else if model.is_imported {
        let methods = quote! {
            /// Makes the table for one of `DEVICES`, or for `Device::named`. The table has no code, so it
            /// only selects plans.
            pub fn new(device: ::pretune::Device) -> Result<Self, Error> { Handle::new(&TABLE, Codeless(device)).map(Self) }
        };
        (quote!(__private::Codeless), quote!(Codeless), methods)
    } else {
        (quote!(host::Host), quote!(Host), host_methods(model))
    };
    let (generics, table) =
        if model.on_gpu { (quote!(<D: GpuDriver>), quote!(Table<D>)) } else { (quote!(), quote!(Table)) };
    let ((declared, scalars), allow) = (model.call.passed(model.on_gpu), allowances());
    let (workspace, choose) = (most_needed(model), choose(model));
    let ranges = model.call.wide_scalars().map(|(name, parameter)| {
        let error = quote!(Error::OutOfRange { op, argument: #name, of: Type::I64 });
        quote!(i64::try_from(#parameter).map_err(|_| #error)?;)
    });
    let (ask, counted) = if model.is_imported {
        (
            quote!(select),
            Some(quote!(#[doc = " The program launches the plan itself, so this counts any miss."])),
        )
    } else {
        (quote!(best), None)
    };
    let layout = model.call.layouts.as_ref().map(|_| {
        quote! {
            /// Returns the layout that the caller's data must have on this device.
            pub fn layout(&self) -> super::pretune_table::Layout {
                super::pretune_table::layout(&self.0.device())
            }
        }
    });
    quote! {
        #[allow(unused_imports, unreachable_pub)]
        pub use self::pretune_launcher::{Table, answer};

        #allow
        mod pretune_launcher {
            use ::pretune::__private::vouched;
            use ::pretune::driver::{Argument, RawStream};
            use ::pretune::{Answer, Device, Error, Handle, Job, Origin, Type};
            use ::pretune::#imports;
            use super::pretune_table::{Call, Key, Op, Plan, TABLE};

            impl Job<Op> for Key {
                #[inline]
                fn into_parts(self) -> (Key, Option<Answer<Op>>) { (self, None) }
            }

            /// Looks a key up as `lookup` does, and returns the result in the form that `run` takes. A table
            /// on another device, or with a pin for the key, ignores the answer and selects again.
            pub const fn answer(device: &Device, key: Key) -> Option<Answer<Op>> {
                Answer::constant(&TABLE, device, key, &key.fields())
            }

            /// The table on one device. It is `Send` and `Sync`, and derefs to its handle.
            pub struct Table #generics (Handle<Op, #driver>);

            impl #generics #table {
                #methods
                #layout
                #choose

                /// Returns the plan that a call would get now, given well-aligned buffers and enough
                /// workspace.
                #counted
                #[inline]
                pub fn plan(&self, key: Key, #(#declared),*) -> Result<Answer<Op>, Error> {
                    self.0.#ask(&self.call(key, #(#scalars),*)?)
                }

                /// Returns the bytes of workspace that the key's plan needs, whichever optional buffers are
                /// passed. With less, `run` falls back to another plan.
                pub fn workspace_bytes(&self, key: Key, #(#declared),*) -> Result<usize, Error> {
                    let mut call = self.call(key, #(#scalars),*)?;
                    let needed = |call: &Call| self.0.workspace_for(call);
                    #workspace
                }

                /// Makes a call with well-aligned buffers, to pass to the handle's queries.
                #[inline]
                pub fn call(&self, key: Key, #(#declared),*) -> Result<Call, Error> {
                    let op = TABLE.name();
                    #(#ranges)*
                    Call::new(&self.0.device(), key, #(#scalars),*).ok_or_else(|| Error::OutOfRange { op, argument: "key", of: Type::I64 })
                }
            }

            impl #generics ::core::ops::Deref for #table {
                type Target = Handle<Op, #driver>;
                fn deref(&self) -> &Self::Target { &self.0 }
            }

            impl #generics ::core::ops::DerefMut for #table {
                fn deref_mut(&mut self) -> &mut Self::Target { &mut self.0 }
            }

            impl #generics ::core::fmt::Debug for #table {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    write!(f, "{} on {}", TABLE.name(), self.0.device())
                }
            }
        }
    }
}
