//! Writes a spec's arguments, parameters and launch from what Python found out about a Triton kernel.

use std::collections::BTreeSet;

use pretune::Type;
use pretune_schema::spec::triton::TritonParam;
use pretune_schema::{Expr, Map, Params, Value, type_named};
use pretune_tuner_core::Description;

use super::roles::{Role, axes, holds_indices, is_a_block_size, role};
use crate::draft::kernel::guess::has_any;
use crate::draft::string_list;

/// The field of the key that counts the rows, if no parameter does.
const ROWS: &str = "rows";

pub struct TritonDrafter<'a> {
    description: &'a Description,
    roles: Vec<(&'a TritonParam, Role)>,
    pub key: Vec<&'a str>,
    values: Map<Vec<Value>>,
    default: Params,
}

/// Writes a value as RON does.
fn literal(value: &Value) -> String {
    if let Value::Word(word) = value { format!("{word:?}") } else { value.to_string() }
}

/// Returns the configurations with `None` for each option that only others set, such as `maxnreg`.
fn completed(configs: &[Params]) -> Vec<Params> {
    let mut unset = Params::default();
    configs.iter().flat_map(Params::names).for_each(|name| unset.set(name, Value::Word("None".into())));
    configs.iter().map(|config| unset.with(config)).collect()
}

impl<'a> TritonDrafter<'a> {
    pub fn new(description: &'a Description) -> Self {
        let kernel = &description.kernel;
        let roles = Vec::from_iter(kernel.params.iter().map(|param| (param, role(param, description))));
        let named = |role| roles.iter().filter(move |it| it.1 == role).map(|it| it.0.name.as_str());
        let mut key = Vec::from_iter(named(Role::Size));
        key.extend(key.is_empty().then_some("elements"));
        // A kernel with a program for each row is not told how many rows there are.
        let has_tiles = named(Role::Tuned).any(is_a_block_size);
        if key.len() == 1 && (named(Role::Stride).next().is_some() || !has_tiles) && key[0] != ROWS {
            key.insert(0, ROWS);
        }

        let configs = completed(&kernel.configs);
        let (mut values, mut default) =
            (Map::<Vec<Value>>::default(), configs.first().cloned().unwrap_or_default());
        for (name, _) in default.iter() {
            let mut listed =
                Vec::from_iter(BTreeSet::from_iter(configs.iter().filter_map(|it| it.get(name).cloned())));
            listed.sort_by(Value::by_size);
            values.set(name.clone(), listed);
        }
        let guessed = Vec::from_iter(named(Role::Tuned).filter(|name| values.get(name).is_none()));
        let side =
            if named(Role::Tuned).filter(|name| is_a_block_size(name)).count() > 1 { 64 } else { 1024 };
        let usual = |name| (name, if is_a_block_size(name) { side } else { 4 });
        let warps = (kernel.configs.is_empty() && kernel.heuristics.get("num_warps").is_none())
            .then_some(("num_warps", 4));
        for (name, usual) in guessed.into_iter().map(usual).chain(warps) {
            values.set(name, [usual / 2, usual, 2 * usual].map(Value::Int).into());
            default.set(name, Value::Int(usual));
        }
        Self { description, roles, key, values, default }
    }

    fn named(&self, role: Role) -> impl Iterator<Item = &'a str> {
        self.roles.iter().filter(move |it| it.1 == role).map(|it| it.0.name.as_str())
    }

    /// Writes the op's arguments, in the order of the kernel's parameters.
    pub fn arguments(&self) -> Vec<String> {
        let Description { kernel, usage, .. } = self.description;
        let (len, row) = (self.key.join(" * "), self.key[self.key.len() - 1]);
        let axes_of = |buffer| axes(buffer, self.named(Role::Stride), &self.key);
        let product = |axes: &[(&str, &str)]| Vec::from_iter(axes.iter().map(|it| it.1)).join(" * ");
        let argument = |(index, &(param, role)): (usize, &(&'a TritonParam, Role))| {
            let name = param.name.as_str();
            let of = |usual| param.of.as_deref().map_or(usual, |word| type_named(word).unwrap_or(Type::U8));
            Some(match role {
                _ if param.is_constexpr => return None,
                Role::Buffer => {
                    let access = match [&usage.reads, &usage.writes]
                        .map(|names| names.iter().any(|it| it == name))
                    {
                        _ if kernel.reset_to_zero.contains(&param.name) => "ReadWrite, fill: Constant(0)),",
                        [true, false] => "Read),",
                        [false, true] => "Write),",
                        [true, true] => "ReadWrite),",
                        [false, false] => "ReadWrite), // CHECK: if it is only read or only written, say so.",
                    };
                    let presence = format!("present({name})");
                    let is_optional = usage.optional.iter().any(|it| it == name)
                        || kernel.heuristics.values().flatten().any(|it| it.contains(&presence));
                    let optional = if is_optional { " optional: true," } else { "" };
                    let len =
                        Some(product(&axes_of(name))).filter(|it| !it.is_empty()).unwrap_or(len.clone());
                    match holds_indices(name) {
                        true => format!(
                            "Buffer(name: {name:?}, of: I32, len: {len:?},{optional} fill: Constant(0), access: {} \
                             // CHECK: fill it with real positions.",
                            access.replace(", fill: Constant(0)", "")
                        ),
                        false => format!(
                            "Buffer(name: {name:?}, of: F32, len: {len:?},{optional} access: {access}"
                        ),
                    }
                }
                Role::Size => format!("Scalar(name: {name:?}, of: {:?}, value: {name:?}),", of(Type::I32)),
                Role::Stride => {
                    // Of a tensor's strides, such as `stride_am` and `stride_ak`, the last is that of the contiguous axis.
                    let is_sibling = |other: Option<&(&TritonParam, Role)>| {
                        let stem = |name: &str| {
                            name.rsplit_once(|c: char| c.is_alphanumeric()).map(|it| it.0.to_owned())
                        };
                        other.is_some_and(|(other, role)| {
                            *role == Role::Stride && stem(&other.name) == stem(name)
                        })
                    };
                    let is_last = is_sibling(self.roles.get(index.wrapping_sub(1)))
                        && !is_sibling(self.roles.get(index + 1));
                    let by_axes = self.named(Role::Buffer).map(axes_of).find_map(|axes| {
                        Some(product(&axes[axes.iter().position(|it| it.0 == name)? + 1..]))
                            .filter(|it| !it.is_empty())
                    });
                    let value = by_axes.unwrap_or(if is_last { "1" } else { row }.into());
                    format!(
                        "Scalar(name: {name:?}, of: {:?}, value: {value:?}), // CHECK: this stride.",
                        of(Type::I32)
                    )
                }
                Role::Number => {
                    let sample = param.default.as_ref().map_or("1".into(), |it| it.root().to_string());
                    format!("Scalar(name: {name:?}, of: {:?}, sample: {sample:?}),", of(Type::F32))
                }
                Role::Tuned | Role::Width | Role::Fixed | Role::Known => return None,
            })
        };
        self.roles.iter().enumerate().filter_map(argument).collect()
    }

    /// Writes a map of the parameters. `write` gets a parameter's values and its default.
    pub fn params(&self, write: impl Fn(&[String], &str) -> String) -> String {
        let pairs = self.values.iter().zip(self.default.values()).map(|((name, values), default)| {
            format!(
                "{:?}: {}",
                name.as_str(),
                write(&Vec::from_iter(values.iter().map(literal)), &literal(default))
            )
        });
        format!("{{{}}}", Vec::from_iter(pairs).join(", "))
    }

    /// Returns a condition that admits only the kernel's own configurations, unless they are all combinations of their
    /// values, or too many for an expression.
    pub fn only_the_configs(&self) -> Option<String> {
        let configs = &completed(&self.description.kernel.configs);
        let varied = self.values.only(|name| configs.iter().any(|it| it.get(name) != configs[0].get(name)));
        let of_config = |config: &Params| {
            let value = |name| {
                Expr::from(config.get(name).or(self.default.get(name)).cloned().unwrap_or(Value::Int(0)))
            };
            Vec::from_iter(varied.names().map(|name| format!("{name} == {}", value(name)))).join(" and ")
        };
        let mut seen = BTreeSet::new();
        let cases = Vec::from_iter(configs.iter().map(of_config).filter(|case| seen.insert(case.clone())));
        let condition = cases.join(" or ");
        (cases.len() < varied.count_combinations() && condition.parse::<Expr>().is_ok()).then_some(condition)
    }

    /// Pairs each block size with the size that it seems to divide, as `BLOCK_M` with `M`.
    fn tiled_sizes(&self) -> Vec<(&str, &str)> {
        let blocks = || self.values.names().filter(|name| is_a_block_size(name));
        let divides = |block: &str, size: &str| {
            let (block, size) = (block.to_uppercase(), size.to_uppercase());
            block.ends_with(&format!("_{size}")) || block == format!("B{size}")
        };
        let pairs =
            self.key.iter().filter_map(|&size| Some((size, blocks().find(|block| divides(block, size))?)));
        match Vec::from_iter(pairs) {
            none if none.is_empty() => self.named(Role::Size).zip(blocks()).collect(),
            pairs => pairs,
        }
    }

    /// Writes the grid, the tensor maps and the constexprs that are not tuned.
    pub fn launch(&self) -> String {
        let (usage, tiled) = (&self.description.usage, self.tiled_sizes());
        // A product's kernel loops over `K`, and has a program for each tile of the other sizes.
        let spread = tiled.iter().filter(|(size, _)| tiled.len() < 3 || !size.eq_ignore_ascii_case("k"));
        let mut grid = Vec::from_iter(spread.map(|(size, block)| format!("ceil_div({size}, {block})")));
        if grid.is_empty() || self.named(Role::Size).all(|size| size != self.key[0]) {
            grid.insert(0, self.key[0].into());
            grid.truncate(usage.axes);
        }
        if grid.len() > usage.axes {
            let rest = grid.split_off(usage.axes - 1).join(" * ");
            grid.push(rest);
        }
        grid.resize(usage.axes, "1".into());
        let mut fields = format!("grid: {},", string_list(grid));

        let (sizes, blocks): (Vec<_>, Vec<_>) = tiled.iter().copied().take(2).unzip();
        let map = format!("(shape: {}, tile: {})", string_list(sizes), string_list(blocks));
        let maps = usage.descriptors.iter().map(|name| format!("{name:?}: {map}"));
        let fixed = self.named(Role::Fixed).map(|name| match usage.words.get(name) {
            Some(word) => format!("{name:?}: {:?}", Expr::from(Value::Word(word.clone())).to_string()),
            None => {
                format!("{name:?}: {}", if has_any(name, &["TYPE"]) { "\"tl.float32\"" } else { "false" })
            }
        });
        let row = self.key[self.key.len() - 1];
        let widths = self.named(Role::Width).map(|name| format!("{name:?}: \"2 ** ceil(log2({row}))\""));
        for (field, items) in [("tensor_maps", Vec::from_iter(maps)), ("pass", fixed.chain(widths).collect())]
        {
            fields.extend((!items.is_empty()).then(|| format!(" {field}: {{{}}},", items.join(", "))));
        }
        fields
    }
}
