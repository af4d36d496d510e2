//! Writes the generated module that holds an op's types and static data.

mod args;
mod choices;
mod code;
mod library;
mod params;
mod plans;
mod shared;

use std::collections::BTreeSet;
use std::fmt::Write;

use pretune::Device;
use pretune::choices::Rank;
use pretune::cuda::Target;
use pretune_schema::results::{Catalogue, Choice, KernelFormat, SavedReference};
use pretune_schema::{Diagnostic, digest};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use self::args::arg;
use self::params::ParamsType;
use self::plans::PlanWriter;
use self::shared::SharedItems;
use crate::model::TableModel;
use crate::syntax::{Page, allowances, doc, number, one_line};
use crate::types::KindType;

/// Returns the table's module and its re-exports.
pub fn table(model: &TableModel<'_>, page: &mut Page) -> Result<TokenStream, Diagnostic> {
    let invalid =
        |error| Diagnostic::new(model.path, format!("cannot be made into Rust: {error}"), "tune again");
    module(model, page).map_err(invalid)
}

fn module(model: &TableModel<'_>, page: &mut Page) -> syn::Result<TokenStream> {
    let params = ParamsType::new(model);
    let (catalogue, mut writer) =
        (&model.catalogue, PlanWriter { model, page, shared: SharedItems::default() });
    let listing = listing(&mut writer, &params)?;
    let references =
        references(model).map(|choice| writer.reference(choice)).collect::<syn::Result<Vec<_>>>()?;
    let args: Vec<TokenStream> =
        model.signature.args.iter().map(|it| arg(model, it, &mut writer.shared)).collect();
    let shared = writer.shared.into_items();

    let (choices, kernels) = (choices::items(catalogue), model.kernels.keys().copied());
    let code_digest = format!("{:016x}", catalogue.code_digest());
    let whole_digest = digest([&*code_digest, &listing, &choices].into_iter().chain(kernels));
    let [mut code_digest, debug_digest, whole_digest] =
        [code_digest, format!("{:016x}", catalogue.debug_code_digest()), whole_digest]
            .map(|hex| format!("0x{hex}").parse::<TokenStream>().unwrap_or_default());
    if !model.on_gpu && !model.is_imported {
        code_digest = quote!(if cfg!(debug_assertions) { #debug_digest } else { #code_digest });
    }
    let [listing, choices] = [listing, choices].map(|text| page.items(text));
    let (types, params, allow) = (model.call.declarations(model.on_gpu), params.declaration(), allowances());
    let (code, code_imports) = if model.on_gpu {
        (quote!(Executable<'static>), quote!(cuda::{Executable, Parameter, Target}))
    } else if model.is_imported {
        (quote!(Imported), quote!(__private::Imported))
    } else {
        (quote!(Function), quote!(host::Function))
    };
    let devices = catalogue.choices.devices.iter().map(device);
    let name_of = |id: &Device| model.sections.iter().find(|it| it.device == *id).map(|it| &*it.name);
    let names = Vec::from_iter(catalogue.choices.devices.iter().filter_map(name_of));
    let devices_doc = doc(&format!("The devices that were tuned: `{}`.", names.join("`, `")));
    let plans = (0..catalogue.plans.len()).map(|index| format_ident!("PLAN_{index}"));
    let (needs, kinds) = (needs(model), model.call.kinds.iter().map(KindType::declaration));
    let (aligned, as_tuned) = (model.call.aligned(), model.call.as_tuned());
    let (op, batch_invariant) = (model.signature.library.as_ref(), model.signature.is_batch_invariant());
    let (library, routines) = (library::library(op), op.map(library::items));
    let interface = number(pretune::__private::INTERFACE);
    let has_kinds = !model.call.kinds.is_empty();
    let kinds_import = has_kinds.then(|| quote! { use super::pretune_kinds as kinds; });
    let kinds = has_kinds.then(|| {
        quote! {
            #[allow(unused_imports, unreachable_pub)]
            pub use self::pretune_kinds::*;

            #allow
            mod pretune_kinds { #(#kinds)* }
        }
    });
    Ok(quote! {
        #kinds

        #[allow(unused_imports, unreachable_pub)]
        pub use self::pretune_table::*;

        #allow
        mod pretune_table {
            use ::pretune::__private::{
                Access, Arg, Choices, Fill, Formula, Model, Nearest, Node, Number, Passed, ReferenceBuild, Region, Supplied, Supply, Written, arith, guards, make, phf,
                require_interface, vouched,
            };
            use ::pretune::{CpuArch, Device, Geometry, Guard, Type, library};
            use ::pretune::#code_imports;
            #kinds_import

            const _: () = require_interface(#interface);

            #types
            #params

            /// A marker type that ties the op's key, call, parameters and code together.
            #[derive(Clone, Copy, Debug)]
            pub enum Op {}

            impl ::pretune::Op for Op {
                type Key = Key;
                type Call = Call;
                type Params = Params;
                type Code = #code;

                #[inline]
                fn key(call: &Call) -> Key { call.key }

                #[inline]
                fn fields(key: Key) -> impl AsRef<[usize]> { key.fields() }

                #aligned
                #as_tuned
            }

            /// A way to run the op, with its parameters, guards and launch geometry.
            pub type Plan = ::pretune::Plan<Op>;

            /// Returns the fastest plan for a key on a device, if that key was tuned there. This works in
            /// a `const`.
            pub const fn lookup(device: &Device, key: Key) -> Option<&'static Plan> {
                TABLE.winner(device, &key.fields())
            }

            #devices_doc
            pub const DEVICES: &[Device] = &[#(#devices),*];

            #needs
            #routines

            /// The op's plans, and the data that selects among them.
            pub static TABLE: ::pretune::Table<Op> = {
                const ARGS: &[Arg<Call>] = &[#(#args),*];
                const PLANS: &[Plan] = &[#(#plans),*];
                const REFERENCES: &[ReferenceBuild<Op>] = &[#(#references),*];
                let (library, batch_invariant, digests) = (#library, #batch_invariant, [#code_digest, #whole_digest]);
                vouched!(make::table(CHOICES, library, batch_invariant, ARGS, PLANS, REFERENCES, digests))
            };

            #listing
            #choices
            #shared
        }
    })
}

/// Returns the constants that say what a deployment must provide.
fn needs(model: &TableModel<'_>) -> TokenStream {
    let workspace =
        number(model.sections.iter().map(|section| section.largest_workspace()).max().unwrap_or(0));
    let kernels = || model.sections.iter().flat_map(|section| section.kernels.values());
    let newest = |ptx: bool| {
        let of_that_form =
            kernels().filter(|kernel| matches!(kernel.format, KernelFormat::Cuda(Target::Ptx(_))) == ptx);
        of_that_form.filter_map(|kernel| kernel.oldest_driver).max()
    };
    let driver = newest(false).map(|(major, minor)| {
        let ptx = newest(true).map(|(major, minor)| {
            doc(&format!(
                "A GPU that has to compile the default's PTX needs a driver for CUDA {major}.{minor}."
            ))
        });
        let [major, minor] = [major, minor].map(number);
        quote! {
            /// The oldest CUDA version whose driver loads all the machine code in this table.
            #ptx
            pub const OLDEST_DRIVER: (u32, u32) = (#major, #minor);
        }
    });
    quote! {
        /// The bytes of workspace that are enough for every plan of every tuned key, given the spec's sample
        /// scalars.
        pub const MAX_WORKSPACE_BYTES: usize = #workspace;

        #driver
    }
}

/// Returns a doc comment for each plan, which says why the table has that plan.
fn plan_docs(Catalogue { plans, entries, choices, .. }: &Catalogue<'_>) -> Vec<String> {
    let (mut wins, mut predicts) = (vec![Vec::new(); plans.len()], vec![false; plans.len()]);
    for (row, entry) in choices.entries.iter().zip(entries) {
        wins[Rank::of(row[1 + choices.key.len()]).index].push(entry.gain());
    }
    choices.regions.iter().flatten().for_each(|region| region.for_each_index(|index| predicts[index] = true));
    for row in choices.intervals.iter().flat_map(|intervals| intervals.rows.iter()) {
        Rank::all(&row[1 + choices.key.len()..]).for_each(|rank| predicts[rank.index] = true);
    }
    choices.stand_ins.iter().for_each(|&index| predicts[index] = true);
    let doc = |(index, wins): (usize, &Vec<Option<f64>>)| {
        let keys = if wins.len() == 1 { "1 key".into() } else { format!("{} keys", wins.len()) };
        let also = if predicts[index] { " It also serves predictions." } else { "" };
        match (choices.defaults.contains(&index), wins.iter().flatten().copied().reduce(f64::max)) {
            (true, _) if wins.is_empty() => "The default.".into(),
            (true, _) => format!("The default, unbeaten on {keys}."),
            (false, Some(gain)) => {
                format!("Wins {keys}, at up to {gain:.2} times the default's speed.{also}")
            }
            (false, None) if wins.is_empty() && predicts[index] => "It serves predictions.".into(),
            (false, None) if wins.is_empty() => "A runner-up.".into(),
            (false, None) => format!("Wins {keys}.{also}"),
        }
    };
    wins.iter().enumerate().map(doc).collect()
}

/// Returns the plans' constants, each on one line. This text, with its comments, is part of the table's
/// digest.
fn listing(writer: &mut PlanWriter<'_>, params: &ParamsType) -> syn::Result<String> {
    let (catalogue, mut text) = (&writer.model.catalogue, String::new());
    for (index, doc) in plan_docs(catalogue).into_iter().enumerate() {
        let (name, plan) = (format_ident!("PLAN_{index}"), writer.plan(index, params)?);
        _ = writeln!(text, "/// {doc}\n{}", one_line(quote!(const #name: Plan = #plan;))?);
    }
    Ok(text)
}

/// Returns the distinct builds of the reference that run on the same kind of device as the plans.
fn references<'a>(model: &'a TableModel<'a>) -> impl Iterator<Item = Choice<'a>> {
    let kernels = model.sections.iter().filter_map(|section| match &section.reference {
        SavedReference::Kernel(source) => Some(section.default_choices(source)),
        _ => None,
    });
    let mut seen = BTreeSet::new();
    kernels.flatten().filter(move |choice| {
        let file = choice.kernels().next().map(|it| &it.file);
        choice.kernels().all(|it| (it.format != KernelFormat::Rust) == model.on_gpu)
            && seen.insert((file, choice.params))
    })
}

fn device(device: &Device) -> TokenStream {
    match *device {
        Device::Cuda(gpu) => {
            let [arch, multiprocessors, cache, memory] =
                [gpu.arch, gpu.multiprocessors, gpu.cache_kib, gpu.memory_class_gib].map(number);
            let library = library::release(gpu.library);
            quote!(make::gpu(#arch, #multiprocessors, #cache, #memory, #library))
        }
        Device::Cpu(cpu) => {
            let (arch, features) = (format_ident!("{}", format!("{:?}", cpu.arch)), number(cpu.features));
            quote!(make::cpu(CpuArch::#arch, #features))
        }
        Device::Named(digest) => {
            let digest = number(digest);
            quote!(Device::Named(#digest))
        }
        _ => quote!(compile_error!("this device needs a newer pretune-codegen")),
    }
}
