//! The constructors of a table's parts. Each parameter sets the field of the same name, and is documented
//! there.

#![allow(missing_docs, clippy::too_many_arguments)]

use crate::arith::Number;
use crate::choices::{Choices, Field, Index, Intervals, Model, Node, Region, Rows, Static};
use crate::cuda::{Kernel, Parameter, Target, TensorMap};
pub use crate::library::constructors as operation;
use crate::library::{Erratum, Library, Note, Notes, Operation, Policy, Provider, Release, Routine, Version};
use crate::signature::{Access, Arg, Buffer, Fill, StandIn, Tolerance, Written};
use crate::{
    Cpu, CpuArch, Device, Formula, Geometry, Gpu, Guard, Launch, Op, Passed, Plan, ReferenceBuild, Step,
    Supplied, Supply, Table, Type,
};

/// Makes a table, whose plans safe code can then launch.
///
/// # Safety
/// On every call that meets its guards, each plan and each reference must stay within the buffer lengths that
/// `args` state, and within its own scratch. It must not write to a buffer whose access is `Read`. Every
/// index of an argument or a plan must be valid for this table.
///
/// Generated code vouches for that on the strength of the tuner's checks. So whoever builds a table trusts
/// its results and their kernels, as they would trust a crate with `unsafe` code in it.
pub const unsafe fn table<O: Op>(
    choices: Choices,
    library: Option<Library>,
    batch_invariant: bool,
    args: &'static [Arg<O::Call>],
    plans: &'static [Plan<O>],
    references: &'static [ReferenceBuild<O>],
    [code_digest, digest]: [u64; 2],
) -> Table<O> {
    Table { choices, library, batch_invariant, args, plans, references, code_digest, digest }
}

/// Some guards, and a function that returns the index of the first that a call does not meet. [`guards!`](super::guards) makes this.
pub type Guards<C> = (&'static [Guard<C>], fn(&C) -> Option<usize>);

pub const fn plan<O: Op>(
    id: &'static str,
    params: O::Params,
    (guards, first_unmet): Guards<O::Call>,
    launch: Launch<O>,
) -> Plan<O> {
    Plan { id, params, guards, first_unmet, launch }
}

pub const fn reference<O: Op>((guards, _): Guards<O::Call>, launch: Launch<O>) -> ReferenceBuild<O> {
    ReferenceBuild { guards, launch }
}

pub const fn guard<C>(text: &'static str, holds: Formula<C, bool>) -> Guard<C> {
    Guard { text, holds, selects: false }
}

/// Makes a guard that only says which calls this build of a plan was specialised for.
pub const fn selector<C>(text: &'static str, holds: Formula<C, bool>) -> Guard<C> {
    Guard { text, holds, selects: true }
}

pub const fn launch<O: Op>(steps: &'static [Step<O>], supplies: &'static [Supply<O::Call>]) -> Launch<O> {
    Launch { steps, supplies, tolerance: Tolerance::EXACT }
}

/// Gives a launch the tolerance of its source.
pub const fn tolerating<O: Op>(launch: Launch<O>, tolerance: Tolerance) -> Launch<O> {
    Launch { tolerance, ..launch }
}

pub const fn step<O: Op>(
    code: &'static O::Code,
    geometry: Formula<O::Call, Geometry>,
    args: &'static [Formula<O::Call, Passed>],
) -> Step<O> {
    Step { code, geometry, args }
}

pub const fn supply<C>(index: usize, value: Formula<C, Supplied>) -> Supply<C> {
    Supply { index, value }
}

pub const fn buffer<C>(
    name: &'static str,
    of: Formula<C, Type>,
    access: Access,
    len: Formula<C, i64>,
    optional: bool,
    stand_in: Option<Formula<C, StandIn>>,
) -> Arg<C> {
    Arg::Buffer(Buffer { name, of, access, len, optional, stand_in })
}

pub const fn passed_scalar<C>(name: &'static str, of: Formula<C, Type>) -> Arg<C> {
    Arg::Passed { name, of }
}

pub const fn derived_scalar<C>(
    name: &'static str,
    of: Formula<C, Type>,
    value: Formula<C, Number>,
) -> Arg<C> {
    Arg::Derived { name, of, value }
}

pub const fn split<C>(name: &'static str, parts: usize, total: Formula<C, i64>) -> Arg<C> {
    Arg::Split { name, parts, total }
}

pub const fn supplied<C>(name: &'static str) -> Arg<C> {
    Arg::Supplied { name }
}

pub const fn stand_in(fill: Fill, tolerance: Tolerance, written: Option<Written>, cold: bool) -> StandIn {
    StandIn { fill, tolerance, written, cold }
}

pub const fn tolerance(relative: f64, absolute: f64, sampled: bool) -> Tolerance {
    Tolerance { relative, absolute, sampled }
}

pub const fn choices(
    op: &'static str,
    key: &'static [Field],
    devices: &'static [Device],
    entries: Rows,
    index: Option<Index>,
    regions: &'static [&'static [Region]],
    defaults: &'static [usize],
    confined: &'static [usize],
) -> Choices {
    Choices { op, key, devices, entries, index, intervals: &[], regions, defaults, stand_ins: &[], confined }
}

pub const fn with_stand_ins(choices: Choices, stand_ins: &'static [usize]) -> Choices {
    Choices { stand_ins, ..choices }
}

pub const fn with_intervals(choices: Choices, intervals: &'static [Intervals]) -> Choices {
    Choices { intervals, ..choices }
}

pub const fn intervals(field: usize, rows: Rows) -> Intervals {
    Intervals { field, rows }
}

pub const fn field(name: &'static str, words: &'static [&'static str]) -> Field {
    Field { name, words }
}

pub const fn rows(width: usize, words: &'static [usize]) -> Rows {
    Rows { width, words }
}

pub const fn index(salt: u64, map: &'static phf::Map<u64, u32>) -> Index {
    Index { salt, map }
}

pub const fn region(bounds: &'static [(usize, usize)], default_percent: u8, model: Model<Static>) -> Region {
    Region { bounds, default_percent, model }
}

pub const fn tiles(of: &'static [usize], at_most: u64, otherwise: usize) -> Node<&'static [usize]> {
    Node::Tiles { of, at_most, otherwise }
}

pub const fn multiple(field: usize, of: usize, otherwise: usize) -> Node<&'static [usize]> {
    Node::Multiple { field, of, otherwise }
}

pub const fn leaf(ranks: &'static [usize]) -> Node<&'static [usize]> {
    Node::Leaf(ranks)
}

pub const fn gpu(
    arch: u32,
    multiprocessors: u32,
    cache_kib: u32,
    memory_class_gib: u32,
    library: Option<(Library, Version)>,
) -> Device {
    let library =
        if let Some((library, version)) = library { Some(Release { library, version }) } else { None };
    Device::Cuda(Gpu { arch, multiprocessors, cache_kib, memory_class_gib, library })
}

pub const fn cpu(arch: CpuArch, features: u32) -> Device {
    Device::Cpu(Cpu { arch, features })
}

pub const fn kernel<'a>(
    image: &'a [u8],
    target: Target,
    oldest_driver: (u32, u32),
    symbol: &'a str,
    parameters: &'a [Parameter<'a>],
    constants: &'a [(&'a str, usize)],
) -> Kernel<'a> {
    Kernel { image, target, oldest_driver, symbol, parameters, constants }
}

pub const fn parameter(bytes: usize, fields: &[(usize, usize)]) -> Parameter<'_> {
    Parameter::new(bytes, fields)
}

pub const fn tensor_map(
    buffer: usize,
    of: Type,
    axes: &[(usize, usize, u32)],
    swizzle_bytes: u32,
    nan_padding: bool,
) -> Parameter<'static> {
    Parameter::of_tensor_map(TensorMap::new(buffer, of, axes, swizzle_bytes, nan_padding))
}

pub const fn routine<'a>(
    operation: Operation,
    policy: Policy<'a>,
    provider: Provider,
    settings: &'a [(&'a str, i64)],
) -> Routine<'a> {
    Routine { operation, policy, provider, settings }
}

pub const fn policy<'a>(
    workspace_bytes: usize,
    blocked: &[Note],
    batch_invariant: bool,
    errata: &'a [Erratum<'a>],
) -> Policy<'a> {
    Policy { workspace_bytes, blocked: Notes::of(blocked), batch_invariant, errata }
}

pub const fn erratum<'a>(
    from: Version,
    before: Version,
    settings: &'a [(&'a str, i64)],
    sizes: &'a [(&'a str, i64)],
) -> Erratum<'a> {
    Erratum { from, before, settings, sizes }
}
