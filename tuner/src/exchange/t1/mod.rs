//! Drafts a spec from a T1 problem, interpreting the problem as Kernel Tuner does.

mod arguments;
mod format;
mod macros;

use std::path::{Path, PathBuf};

use pretune_schema::expr::values;
use pretune_schema::{Diagnostic, Expr, Map, Params, Value, is_identifier, read_source};
use pretune_search::{Search, Space};

pub use self::format::T1Problem;
use self::format::{Budget, T1Kernel, T1Parameter, text_of};
use super::json;
use super::kernel_tuner::SIZES;
use crate::draft::{one_line, string_list};

/// A drafted spec, with notes on the parts of the problem that it leaves out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The text of the spec, with the notes as comments at its top.
    pub text: String,
    /// What could not be translated, or needs a person's review.
    pub notes: Vec<String>,
    /// The number of candidates, unless there are too many to count.
    pub candidates: Option<usize>,
}

/// The state of a draft while it is being written.
struct T1Drafter<'a> {
    kernel: &'a T1Kernel,
    params: Map<Vec<Value>>,
    /// The problem's size, by the key's fields.
    key: Params,
    notes: Vec<String>,
}

/// The sizes of a launch along each axis, as expressions.
struct Launch {
    block: Vec<String>,
    grid: Vec<String>,
}

/// Writes a value as a RON literal.
fn literal(value: &Value) -> String {
    if let Value::Word(word) = value { format!("{word:?}") } else { value.to_string() }
}

fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, write: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(write)).join(separator)
}

/// Returns a parameter's distinct values, which a file gives as an array or as a Python expression.
fn list(T1Parameter { name, values: listed, .. }: &T1Parameter) -> Result<Vec<Value>, String> {
    let mut all = match listed.as_array() {
        Some(items) => items.iter().map(json::value).collect(),
        None => values(&text_of(listed))
            .map_err(|error| format!("the values of `{name}` cannot be read: {error}"))?,
    };
    let mut seen = std::collections::BTreeSet::new();
    all.retain(|value| seen.insert(value.clone()));
    if all.is_empty() || !is_identifier(name) {
        return Err(format!("`{name}` has no values, or cannot name a macro"));
    }
    Ok(all)
}

/// Returns a parameter's default, which a file gives as a value, as a list of one value, or as Python text.
fn default_of(parameter: &T1Parameter) -> Option<Value> {
    let given = parameter.default.as_ref()?;
    let given = json::value(given.get(0).unwrap_or(given));
    let Value::Word(text) = &given else { return Some(given) };
    let is_listed = list(parameter).is_ok_and(|all| all.contains(&given));
    values(&format!("[{text}]")).ok().filter(|_| !is_listed).and_then(|mut one| one.pop()).or(Some(given))
}

impl T1Problem {
    /// Drafts a spec that will be saved at `spec`. `path` is the problem's own file.
    ///
    /// # Errors
    /// If a list of values cannot be read, or no candidate meets the conditions.
    pub fn draft(&self, path: &Path, spec: &Path) -> Result<Draft, Diagnostic> {
        let (space, kernel) = (&self.configuration_space, &self.kernel_specification);
        let invalid = |message: String| Diagnostic::new(path, message, "mend it in this file");
        let params =
            space.tuning_parameters.iter().map(|it| Ok((it.name.as_str(), list(it).map_err(invalid)?)));
        let params = params.collect::<Result<_, Diagnostic>>()?;
        let mut drafter = T1Drafter { kernel, params, key: kernel.key(), notes: Vec::new() };

        let require = Vec::from_iter(
            space.conditions.iter().filter_map(|it| drafter.expression("the condition", &it.expression)),
        );
        let candidates =
            Space::new(&drafter.params, require.iter().map(|it| it.root().specialise(&drafter.key)));
        let wanted = Params::from_iter(
            space.tuning_parameters.iter().filter_map(|it| Some((it.name.as_str(), default_of(it)?))),
        );
        let default = candidates.nearest(&wanted).ok_or_else(|| {
            invalid(candidates.emptied_by().map_or("no candidate was found".into(), |last| {
                format!("no candidate meets `{}`", require[last])
            }))
        })?;
        let changed = default.only(|name| {
            wanted.get(name).is_some_and(|it| {
                it.number() != default.get(name).and_then(Value::number)
                    || (it.number().is_none() && Some(it) != default.get(name))
            })
        });
        if !changed.is_empty() {
            drafter.notes.push(format!(
                "the problem's default is not one of its candidates, so the spec's has {changed}"
            ));
        }

        let found = kernel.find_file(path);
        let file = drafter.file(found.as_deref(), spec);
        let (args, launch) = (drafter.arguments(), drafter.launch());
        drafter.note_omissions(self);
        let source = found.and_then(|path| read_source(&path).ok());
        let dynamic =
            kernel.shared_memory.filter(|&bytes| bytes > 0).map(|bytes| format!("\nshared: {bytes},"));
        let shared = format!(
            "file: {file:?},\nentry: {:?},\n{}{}block: {},\ngrid: {},{}",
            kernel.kernel_name,
            drafter.macros(&launch, source.as_deref()),
            args.kernel_fields,
            string_list(&launch.block),
            string_list(&launch.grid),
            dynamic.unwrap_or_default()
        );
        let indented = |text: &str, depth: usize| {
            joined(text.lines(), "\n", |line| format!("{}{line}", " ".repeat(depth)))
        };
        let pairs = |write: fn(String) -> String| {
            joined(default.iter(), ", ", |(name, value)| format!("{name:?}: {}", write(literal(value))))
        };
        let lists = joined(drafter.params.iter(), "\n", |(name, values)| {
            format!("{name:?}: [{}],", joined(values, ", ", literal))
        });
        let body = format!(
            "Op(
    name: {name:?},
    key: {key},
    shapes: List([[{sizes}]]),
    args: [\n{args}\n    ],
    sources: [
        Cuda(\n{source}
            params: {{\n{lists}\n            }},
            require: [\n{require}\n            ],
            default: {{{default}}},
        ),
    ],
    reference: Cuda(\n{reference}
        params: {{{fixed}}},
    ),
)\n",
            name = pretune_tuner_core::op_name(
                self.general.benchmark_name.as_ref().unwrap_or(&kernel.kernel_name)
            ),
            key = string_list(drafter.key.names()),
            sizes = joined(drafter.key.values(), ", ", literal),
            args = indented(&args.declarations, 8),
            source = indented(&shared, 12),
            lists = indented(&lists, 16),
            require = indented(&joined(&require, "\n", |it| format!("{:?},", it.to_string())), 16),
            default = pairs(|value| value),
            reference = indented(&shared, 8),
            fixed = pairs(|value| format!("[{value}]")),
        );
        let comments = joined(&drafter.notes, "", |note| format!("// To do: {}.\n", one_line(note)));
        let candidates = candidates.count(Search::MAX_EXHAUSTIVE);
        Ok(Draft { text: comments + &body, notes: drafter.notes, candidates })
    }
}

impl T1Kernel {
    /// Returns the problem's size along each axis.
    fn sizes(&self) -> &[serde_json::Value] {
        json::items(&self.problem_size)
    }

    /// Finds the kernel's file beside the problem's or, as Kernel Tuner does, in the folder above.
    fn find_file(&self, problem: &Path) -> Option<PathBuf> {
        let folders = [problem.with_file_name(""), problem.with_file_name("..")];
        folders.iter().find_map(|it| it.join(&self.kernel_file).canonicalize().ok()).filter(|it| it.is_file())
    }

    /// Returns the sizes that are constants, as a key.
    fn key(&self) -> Params {
        let constant = |size| text_of(size).parse::<Expr>().ok()?.size(&()).ok().map(Value::Int);
        let sizes = SIZES.into_iter().zip(self.sizes());
        sizes.filter_map(|(field, size)| Some((field, constant(size)?))).collect()
    }
}

impl T1Drafter<'_> {
    /// Translates an expression for the spec, or adds a note and returns `None`. In T1, `max(x)` is the
    /// largest value of the parameter `x`.
    fn expression(&mut self, what: &str, text: &str) -> Option<Expr> {
        let mut plain = text.to_owned();
        for (axis, (field, size)) in SIZES.into_iter().zip(self.kernel.sizes()).enumerate() {
            let size = self.key.get(field).map_or_else(|| format!("({})", text_of(size)), |_| field.into());
            plain = plain.replace(&format!("ProblemSize[{axis}]"), &size);
        }
        for (name, values) in self.params.iter() {
            let extremes = [
                ("min", values.iter().min_by(|a, b| a.by_size(b))),
                ("max", values.iter().max_by(|a, b| a.by_size(b))),
            ];
            for (function, value) in extremes {
                plain =
                    plain.replace(&format!("{function}({name})"), &value.map(literal).unwrap_or_default());
            }
        }
        let is_unknown = |name: &&str| self.params.get(name).is_none() && self.key.get(name).is_none();
        let cause = match plain.parse::<Expr>() {
            Ok(expr) => match expr.root().names().into_iter().find(is_unknown) {
                None => return Some(expr),
                Some(name) => format!("`{name}` is not a parameter"),
            },
            Err(error) => format!("specs have only part of Python ({error})"),
        };
        self.notes.push(format!("{what} `{text}` is left out: {cause}"));
        None
    }

    /// Returns the path of the kernel's file relative to the spec.
    fn file(&mut self, found: Option<&Path>, spec: &Path) -> String {
        let name = &self.kernel.kernel_file;
        let relative =
            found.and_then(|path| pathdiff::diff_paths(path, spec.with_file_name(".").canonicalize().ok()?));
        relative.map(|path| path.to_string_lossy().into_owned()).unwrap_or_else(|| {
            self.notes.push(format!("the kernel `{name}` was not found; put it beside the spec"));
            name.clone()
        })
    }

    fn launch(&mut self) -> Launch {
        let (kernel, mut block, mut grid) = (self.kernel, Vec::new(), Vec::new());
        let divisors = [&kernel.grid_div_x, &kernel.grid_div_y, &kernel.grid_div_z];
        for (axis, name) in ["X", "Y", "Z"].into_iter().enumerate() {
            let mut size = |what: &str, size: Option<&serde_json::Value>| {
                let expr = size
                    .and_then(|size| self.expression(&format!("the {what} along {name}"), &text_of(size)));
                expr.map_or("1".into(), |expr| expr.to_string())
            };
            let threads = size("block's size", kernel.local_size.get(name));
            grid.push(match kernel.sizes().get(axis).filter(|size| !size.is_null()) {
                Some(given) => {
                    let factors = Vec::from_iter(
                        divisors[axis].iter().flatten().map(|it| size("grid's divisor", Some(it))),
                    );
                    let factor =
                        |text: &String| if is_identifier(text) { text.clone() } else { format!("({text})") };
                    let divisor =
                        if factors.is_empty() { threads.clone() } else { joined(&factors, " * ", factor) };
                    let whole = if self.key.get(SIZES[axis]).is_none() {
                        self.expression("the problem's size", &text_of(given))
                            .map_or("1".into(), |it| it.to_string())
                    } else {
                        SIZES[axis].into()
                    };
                    format!("ceil_div({whole}, {divisor})")
                }
                None if !kernel.problem_size.is_null() => "1".into(),
                None if kernel.global_size_type.as_deref() == Some("OpenCL") => {
                    format!("ceil_div({}, {threads})", size("grid's size", kernel.global_size.get(name)))
                }
                None => size("grid's size", kernel.global_size.get(name)),
            });
            block.push(threads);
        }
        Launch { block, grid }
    }

    /// Adds a note for each remaining part of the problem that a spec cannot express.
    fn note_omissions(&mut self, problem: &T1Problem) {
        let kernel = self.kernel;
        let mut note = |text: String| self.notes.push(text);
        if kernel.language != "CUDA" {
            note(format!("the kernel is in {}, and pretune compiles CUDA", kernel.language));
        }
        for name in self.params.names().filter(|name| name.contains("loop_unroll_factor")) {
            note(format!(
                "`{name}` is a macro here, so `#pragma unroll {name}` is not dropped where it is 0"
            ));
        }
        for name in self.params.names().filter(|name| name.starts_with("nvml_")) {
            note(format!("`{name}` is only a macro here, since pretune changes no setting of a GPU"));
        }
        if !kernel.reference_arguments.is_empty() {
            note(
                "`ReferenceArguments` are left out; `reference: Data` and `tolerance` can stand for them"
                    .into(),
            );
        }
        note("the reference is the kernel under its default, which cannot show a fault that all candidates share; write a plain one".into());
        for Budget { r#type: kind, budget_value } in &problem.budget {
            let flag = match kind.as_str() {
                "ConfigurationCount" => "`--budget`",
                "TuningDuration" => "`--time-limit`",
                _ => "a `--budget` of that share",
            };
            note(format!("a spec has no budget; for {kind} {budget_value}, pass {flag} to `pretune tune`"));
        }
        let others = problem.others.keys().chain(kernel.others.keys());
        for name in others.filter(|name| !["BenchmarkName", "Stream"].contains(&name.as_str())) {
            note(format!("`{name}` has no counterpart, and is left out"));
        }
    }
}
