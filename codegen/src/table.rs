//! The module that holds an op's types and static data.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use pretune::Device;
use pretune::cuda::Target;
use pretune_schema::Diagnostic;
use pretune_schema::results::{self, Choice, Format, Reference};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::args::arg;
use crate::cases::KindType;
use crate::model::Model;
use crate::page::{Page, doc, number, one_line, printable};
use crate::params::ParamsType;
use crate::plans::{Shared, Writer};

/// Lints that a program's use of a table, or a spec's names and expressions, could set off.
pub fn allowances() -> TokenStream {
    quote! {
        #[allow(unused, non_snake_case, non_camel_case_types, unreachable_pub)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
    }
}

pub fn table(model: &Model<'_>, page: &mut Page) -> Result<TokenStream, Diagnostic> {
    let invalid =
        |error| Diagnostic::new(model.path, format!("cannot be made into Rust: {error}"), "tune again");
    module(model, page).map_err(invalid)
}

fn module(model: &Model<'_>, page: &mut Page) -> syn::Result<TokenStream> {
    let params = ParamsType::new(model);
    let mut plans = Plans {
        writer: Writer { model, page, shared: Shared::default() },
        params: &params,
        places: HashMap::new(),
        rows: Vec::new(),
    };
    let mut defaults = Vec::new();
    for choice in results::defaults(&model.sections) {
        let place = plans.place(choice)?;
        plans.rows[place].is_default = true;
        defaults.extend(Some(place).filter(|place| !defaults.contains(place)));
    }
    let entries = entries(model, &mut plans)?;
    let (listing, count) = (plans.listing()?, plans.rows.len());
    let mut writer = plans.writer;
    let references =
        references(model).map(|choice| writer.reference(choice)).collect::<syn::Result<Vec<_>>>()?;
    let args: Vec<TokenStream> =
        model.signature.args.iter().map(|it| arg(model, it, &mut writer.shared)).collect();
    let shared = writer.shared.into_items();

    let (salt, index) = index(model);
    let [listing, entries, index] = [listing, entries, index].map(|text| page.items(text));
    let (name, types, params, allow) =
        (model.op, model.call.declarations(model.on_gpu), params.declaration(), allowances());
    let (code, code_imports) = if model.on_gpu {
        (
            quote!(Kernel<'static>),
            quote!(
                use ::pretune::cuda::{Kernel, Parameter, Target};
            ),
        )
    } else if model.is_imported {
        (
            quote!(Elsewhere),
            quote!(
                use ::pretune::Elsewhere;
            ),
        )
    } else {
        (
            quote!(Function),
            quote!(
                use ::pretune::host::Function;
            ),
        )
    };
    let devices = model.devices.iter().map(device);
    let names: Vec<&str> = model
        .devices
        .iter()
        .filter_map(|id| model.sections.iter().find(|it| it.device == *id))
        .map(|it| &*it.name)
        .collect();
    let devices_doc = doc(&format!("The devices that were tuned: `{}`.", names.join("`, `")));
    let (defaults, salt) = (defaults.into_iter().map(number), number(salt));
    let plans = (0..count).map(|place| format_ident!("PLAN_{place}"));
    let (needs, kinds) = (needs(model), model.call.kinds.iter().map(KindType::declaration));
    let has_kinds = !model.call.kinds.is_empty();
    let kinds_import = has_kinds.then(|| {
        quote!(
            use super::pretune_kinds as kinds;
        )
    });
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
            use ::pretune::arith::{self, Number};
            use ::pretune::signature::{Access, Arg, Buffer, Fill, StandIn, Tolerance, Written};
            use ::pretune::{Cpu, CpuArch, Device, Entry, Geometry, Gpu, Guard, Launch, Reference, Supplied, Supply, Type, phf};
            #code_imports
            #kinds_import

            #types
            #params

            /// Ties the op's types together.
            #[derive(Clone, Copy, Debug)]
            pub enum Op {}

            impl ::pretune::Op for Op {
                type Call = Call;
                type Params = Params;
                type Code = #code;
            }

            /// A way to run the op, with its parameters, guards and launch geometry.
            pub type Plan = ::pretune::Plan<Op>;

            /// The winner for a device and a key, if that was tuned. It works in a `const`.
            pub const fn lookup(device: &Device, key: Key) -> Option<&'static Plan> {
                TABLE.winner(device, &key.fields())
            }

            #devices_doc
            pub const DEVICES: &[Device] = &[#(#devices),*];

            #needs

            /// All that is known of the op.
            pub static TABLE: ::pretune::Table<Op> = ::pretune::Table {
                name: #name,
                args: &[#(#args),*],
                devices: DEVICES,
                plans: &[#(#plans),*],
                defaults: &[#(#defaults),*],
                references: &[#(#references),*],
                entries: ENTRIES,
                index: &INDEX,
                salt: #salt,
            };

            #listing
            #entries
            #index
            #shared
        }
    })
}

/// The constants that say what a deployment must provide.
fn needs(model: &Model<'_>) -> TokenStream {
    let workspace =
        number(model.sections.iter().map(|section| section.largest_workspace()).max().unwrap_or(0));
    let kernels = || model.sections.iter().flat_map(|section| section.kernels.values());
    let newest = |ptx: bool| {
        let of_that_form =
            kernels().filter(|kernel| matches!(kernel.format, Format::Cuda(Target::Ptx(_))) == ptx);
        of_that_form.filter_map(|kernel| kernel.oldest_driver).max()
    };
    let driver = newest(false).map(|(major, minor)| {
        let ptx = newest(true).map(|(major, minor)| {
            doc(&format!("A GPU that has to compile the default's PTX needs {major}.{minor}."))
        });
        let [major, minor] = [major, minor].map(number);
        quote! {
            /// The oldest CUDA whose driver loads all the machine code here.
            #ptx
            pub const OLDEST_DRIVER: (u32, u32) = (#major, #minor);
        }
    });
    quote! {
        /// A workspace that serves every plan of every tuned key, given the sample scalars.
        pub const MAX_WORKSPACE_BYTES: usize = #workspace;

        #driver
    }
}

struct Row {
    tokens: TokenStream,
    is_default: bool,
    /// For each key that it wins, its gain over the default, if that ran.
    wins: Vec<Option<f64>>,
}

/// The distinct plans, in the order of their first use.
struct Plans<'a> {
    writer: Writer<'a>,
    params: &'a ParamsType,
    /// By a source's record, a kernel's record and parameters, which spares writing a plan again.
    places: HashMap<(usize, usize, String), usize>,
    rows: Vec<Row>,
}

impl Plans<'_> {
    fn place(&mut self, choice: Choice<'_>) -> syn::Result<usize> {
        let identity = (
            std::ptr::from_ref(choice.source).addr(),
            choice.kernel.map_or(0, |kernel| std::ptr::from_ref(kernel).addr()),
            format!("{} {:?}", choice.params, choice.when.map(pretune_schema::Expr::text)),
        );
        if let Some(&place) = self.places.get(&identity) {
            return Ok(place);
        }
        let tokens = self.writer.plan(choice, self.params)?;
        let text = tokens.to_string();
        // Devices of one architecture may share a plan.
        let twin = (self.writer.model.sections.len() > 1)
            .then(|| self.rows.iter().position(|row| row.tokens.to_string() == text));
        let place = twin.flatten().unwrap_or_else(|| {
            self.rows.push(Row { tokens, is_default: false, wins: Vec::new() });
            self.rows.len() - 1
        });
        self.places.insert(identity, place);
        Ok(place)
    }

    fn listing(&self) -> syn::Result<String> {
        let mut text = String::new();
        for (place, Row { tokens, is_default, wins }) in self.rows.iter().enumerate() {
            let keys = if wins.len() == 1 { "1 key".into() } else { format!("{} keys", wins.len()) };
            let merit = match (is_default, wins.iter().flatten().copied().reduce(f64::max)) {
                (true, _) if wins.is_empty() => "The default.".into(),
                (true, _) => format!("The default, unbeaten on {keys}."),
                (false, Some(gain)) => format!("Wins {keys}, at up to {gain:.2} times the default's speed."),
                (false, None) if wins.is_empty() => "A runner-up.".into(),
                (false, None) => format!("Wins {keys}."),
            };
            let name = format_ident!("PLAN_{place}");
            _ = writeln!(text, "/// {merit}\n{}", one_line(quote!(const #name: Plan = #tokens;))?);
        }
        Ok(text)
    }
}

fn entries(model: &Model<'_>, plans: &mut Plans<'_>) -> syn::Result<String> {
    let mut text = String::from("#[rustfmt::skip]\nstatic ENTRIES: &[Entry] = &[\n");
    for ((device, key), (section, entry)) in &model.entries {
        let choices = entry.plans.iter().filter_map(|plan| section.choice(plan));
        let places = choices.map(|choice| plans.place(choice)).collect::<syn::Result<Vec<_>>>()?;
        plans.rows[places[0]].wins.push(entry.gain());
        let gain = entry.gain().map_or(String::new(), |gain| format!(", {gain:.2}x"));
        let remark = printable(&format!("{} us{gain}", entry.plans[0].time_us));
        _ = writeln!(
            text,
            "    Entry {{ device: {device}, key: &{key:?}, plans: &{places:?} }}, // {remark}"
        );
    }
    Ok(text + "];")
}

/// The first salt under which all fingerprints differ, and the map. Equal ones would hang `phf`.
fn index(model: &Model<'_>) -> (u64, String) {
    let prints = |salt| {
        model
            .entries
            .keys()
            .map(move |(device, key)| pretune::fingerprint(salt, *device, key.iter().copied()))
    };
    let salt =
        (1..).find(|&salt| prints(salt).collect::<BTreeSet<_>>().len() == model.entries.len()).unwrap_or(1);
    let mut map = phf_codegen::Map::new();
    map.phf_path("phf");
    for (place, print) in prints(salt).enumerate() {
        map.entry(print, place.to_string());
    }
    (salt, format!("static INDEX: phf::Map<u64, u32> = {};", map.build()))
}

/// The builds of the reference that run where the plans do.
fn references<'a>(model: &'a Model<'a>) -> impl Iterator<Item = Choice<'a>> {
    let kernels = model.sections.iter().filter_map(|section| match &section.reference {
        Reference::Kernel(source) => Some(section.default_choices(source)),
        _ => None,
    });
    let mut seen = BTreeSet::new();
    kernels.flatten().filter(move |choice| {
        choice.kernel.is_some_and(|it| {
            (it.format != Format::Rust) == model.on_gpu && seen.insert((&it.file, choice.params))
        })
    })
}

fn device(device: &Device) -> TokenStream {
    match *device {
        Device::Cuda(gpu) => {
            let [arch, multiprocessors, cache, memory] =
                [gpu.arch, gpu.multiprocessors, gpu.cache_kib, gpu.memory_class_gib].map(number);
            quote!(Device::Cuda(Gpu { arch: #arch, multiprocessors: #multiprocessors, cache_kib: #cache, memory_class_gib: #memory }))
        }
        Device::Cpu(cpu) => {
            let (arch, features) = (format_ident!("{}", format!("{:?}", cpu.arch)), number(cpu.features));
            quote!(Device::Cpu(Cpu { arch: CpuArch::#arch, features: #features }))
        }
        Device::Named(digest) => {
            Some(number(digest)).map(|digest| quote!(Device::Named(#digest))).unwrap_or_default()
        }
        _ => quote!(compile_error!("this device needs a newer pretune-codegen")),
    }
}
