//! Validates a kernel of a spec, which is a source, a reference or a checker.

use pretune::cuda::Target;

use super::fields::{COMMAND_PLACEHOLDERS, require_fields_of};
use super::{KernelSpec, Language, Processor, SourceKind, Written, triton};
use crate::common::diagnostic::suggest;
use crate::common::document::{Checked, mistake};
use crate::common::names::{is_identifier, parameter};
use crate::signature::data::placeholders;
use crate::signature::require_known;
use crate::{ArgSpec, Expr, Invocation, Map, Params, Recipe, Signature, Text, Value, syntax};

const MAX_PARAMS: usize = 64;

/// Validates a kernel or a library call against its op, and turns it into a source.
pub fn source(language: Language, syntax: syntax::Kernel, signature: &Signature) -> Checked<KernelSpec> {
    let (kind, provider) = match syntax.library.clone() {
        Some((provider, generators)) => (SourceKind::Library(provider, generators), Some(provider)),
        None => {
            require_fields_of(language, &syntax, signature).map(|()| (SourceKind::Kernel(language), None))?
        }
    };
    let syntax::Kernel { entry, params, .. } = &syntax;
    if let Some(scalar) = syntax.scalars.first() {
        return mistake(
            &scalar.name,
            "`scalars` is for the launches of a chain",
            "list it in the op's `args`",
        );
    }
    if params.iter().len() + syntax.specialise.iter().len() > MAX_PARAMS {
        return mistake(
            entry,
            format!("`{entry}` has over {MAX_PARAMS} parameters"),
            "fix some of them in the file",
        );
    }
    params.iter().try_for_each(|(name, values)| parameter(language, name, values))?;
    syntax.specialise.iter().try_for_each(|(name, _)| parameter(language, name, &[Value::Int(0)]))?;
    signature.layout.iter().try_for_each(|(name, values)| parameter(language, name, values))?;
    let archs: Vec<Target> = syntax.archs.iter().map(architecture).collect::<Checked<_>>()?;

    let default = default_of(params, &syntax.default, entry)?;
    let conditional = |(condition, changes): (&Text, &Params)| {
        Ok((
            expression(condition)?,
            default_of(params, &changes.with(&default.only(|name| changes.get(name).is_none())), condition)?,
        ))
    };
    let mut recipe = Recipe {
        name: name_of(&syntax)?,
        provider,
        default_if: syntax.default_if.iter().map(conditional).collect::<Checked<_>>()?,
        default,
        require: [syntax.require.clone(), Vec::from_iter(arch_condition(&syntax.archs, &archs).transpose()?)]
            .concat(),
        specialise: syntax.specialise.clone(),
        tolerance: syntax.tolerance.clone(),
        invocation: Invocation {
            args: syntax.args.clone(),
            constants: syntax.constants.clone(),
            block: syntax.block.clone(),
            grid: syntax.grid.clone(),
            shared: syntax.shared.clone(),
            cluster: syntax.cluster.clone(),
            cooperative: syntax.cooperative,
            tensor_maps: syntax.tensor_maps.clone(),
            scalars: Vec::new(),
        },
        ..Recipe::default()
    };
    recipe.invocation.validate(signature)?;
    let binding = triton::bind(&syntax, &mut recipe, signature)?;
    add_tensor_map_conditions(&mut recipe, language, signature, syntax.triton.is_some())?;
    specialise_implicitly(&mut recipe, &syntax, language, signature)?;
    recipe.validate(signature)?;
    // An op's fixed sizes may rule out a bundled kernel's default, and another source's then runs.
    if syntax.built_in.is_none() {
        require_legal_defaults(&recipe)?;
    }
    for of in recipe.invocation.supplies(signature).filter_map(|(_, arg)| arg.of()) {
        let names = of.expr().map(|expr| expr.root().names()).unwrap_or_default();
        let (named, known) =
            (params.only(|name| names.contains(&name)), Vec::from_iter(params.names().map(String::from)));
        if named.count_combinations() <= 1024 && names.iter().all(|name| params.get(name).is_some()) {
            named.combinations().iter().try_for_each(|case| signature.validate_type(of, &known, case))?;
        }
    }
    let syntax::Kernel { built_in, file, entry, options, include, compiler, params, shared_params, .. } =
        syntax.clone();
    Ok(KernelSpec {
        built_in,
        file,
        options,
        include,
        compiler: compiler.unwrap_or_default(),
        archs,
        params,
        shared: shared_params,
        triton: binding,
        written: Written::Kernel(language, syntax.into()),
        ..KernelSpec::of(kind, &entry, recipe)
    })
}

/// Adds the conditions of the tensor maps, all of which the kernel must take. For a Triton kernel that is known only
/// once it `is_bound`.
fn add_tensor_map_conditions(
    recipe: &mut Recipe,
    language: Language,
    signature: &Signature,
    is_bound: bool,
) -> Checked {
    let (is_triton, taken) = (language == Language::Triton, recipe.invocation.names(signature));
    for (name, map) in recipe.invocation.tensor_maps.iter() {
        if !taken.contains(name) && (is_bound || !is_triton) {
            return mistake(
                name,
                format!("the kernel does not take the tensor map `{name}`"),
                "list it in `args`",
            );
        }
        for condition in map.conditions(name, signature, !is_triton) {
            if !recipe.require.contains(&condition) {
                recipe.require.push(condition);
            }
        }
    }
    Ok(())
}

/// Validates a kernel that is not tuned. `role` is "reference" or "checker", for messages.
pub fn untuned(
    role: &str,
    language: Language,
    mut syntax: syntax::Kernel,
    signature: &Signature,
) -> Checked<KernelSpec> {
    syntax.is_untuned = true;
    if syntax.params.count_combinations() != 1 || !syntax.require.is_empty() || !syntax.default_if.is_empty()
    {
        return mistake(
            &syntax.entry,
            format!("a {role} is not tuned"),
            "remove `require`, and give each parameter one value",
        );
    }
    // Scratch, and scalars that depend on parameters, exist for the tuned kernels. So this kernel takes them only if it
    // lists them in `args`.
    if syntax.args.is_none() && signature.args.iter().any(|arg| signature.is_supplied(arg)) {
        let usual = Invocation { constants: syntax.constants.clone(), ..Invocation::default() };
        let indices = if language.processor() == Processor::Cpu {
            usual.leaves(signature)
        } else {
            usual.parameters(signature)
        };
        let args = indices.into_iter().map(|index| &signature.args[index]);
        syntax.args =
            Some(args.filter(|arg| !signature.is_supplied(arg)).map(ArgSpec::name).cloned().collect());
    }
    source(language, syntax, signature)
}

/// Validates a kernel's `entry`, and returns the source's name, which is by default that of the function.
fn name_of(syntax::Kernel { entry, name, .. }: &syntax::Kernel) -> Checked<Text> {
    let function = entry.split('<').next().unwrap_or("").trim();
    let without = |text: &str, stand_in| {
        placeholders(entry).fold(text.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), stand_in))
    };
    if !without(function, "_").split("::").all(is_identifier)
        || without(entry, "").contains(|c: char| c.is_control() || matches!(c, ';' | '{' | '}'))
    {
        let help = "write it as the file does, without its parameter list";
        return mistake(entry, format!("`{entry}` is not the name of a function"), help);
    }
    let unfilled = without(function, "");
    let name = name.clone().unwrap_or_else(|| {
        entry.reworded(if unfilled == function { function } else { unfilled.trim_matches('_') })
    });
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return mistake(
            &name,
            "a source's name cannot be empty or hold a space",
            "give it a `name` of letters, digits and `_`",
        );
    }
    Ok(name)
}

fn expression(text: &Text) -> Checked<Expr> {
    Expr::parse(text.clone()).or_else(|error| mistake(text, error.message, error.help))
}

/// Parses an architecture such as `sm_90`, `sm_90a` for code that runs on no later one, or `sm_100f` for code that runs
/// on the later ones of its family.
pub fn architecture(name: &Text) -> Checked<Target> {
    let lowercase = name.to_lowercase();
    let rest = lowercase.trim_start_matches("sm_");
    let digits = rest.trim_end_matches(['a', 'f']);
    match (digits.parse(), &rest[digits.len()..]) {
        (Ok(arch @ 30..1000), "") => Ok(Target::Cubin(arch)),
        (Ok(arch @ 30..1000), "a") => Ok(Target::Specific(arch)),
        (Ok(arch @ 100..1000), "f") => Ok(Target::Family(arch)),
        (Ok(arch @ 30..100), "f") => mistake(
            name,
            format!("`{name}` is not a family, since those begin with `sm_100f`"),
            format!("write `sm_{arch}`"),
        ),
        _ => mistake(
            name,
            format!("`{name}` is not an architecture"),
            "write it as in `sm_80`, `sm_90a` or `sm_100f`",
        ),
    }
}

/// Returns the condition that limits a source to its architectures, if it lists any. A family stands for its members.
fn arch_condition(names: &[Text], archs: &[Target]) -> Option<Checked<Expr>> {
    let members = |&target: &Target| {
        let count = if matches!(target, Target::Family(_)) { 10 } else { 1 };
        (target.arch()..).take(count).filter(move |&arch| target.supports(arch))
    };
    let numbers = Vec::from_iter(archs.iter().flat_map(members));
    Some(expression(&names.first()?.reworded(format!("device.arch in {numbers:?}"))))
}

/// Specialises a recipe on the values of the call that choose its code or shape a tile, and on those that its code must
/// depend on.
fn specialise_implicitly(
    recipe: &mut Recipe,
    kernel: &syntax::Kernel,
    language: Language,
    signature: &Signature,
) -> Checked {
    let (of_the_call, entry) = (signature.names(), &kernel.entry);
    let mut patterns = vec![(entry, &[][..])];
    if language == Language::Binary {
        patterns.push((&kernel.file, &["arch"]));
        patterns.extend(kernel.command.iter().map(|word| (word, &COMMAND_PLACEHOLDERS[..])));
    }
    let arguments = entry.split_once('<').map_or("", |(_, arguments)| arguments);
    let mut named = Vec::from_iter(arguments.split(|c: char| !(c.is_alphanumeric() || c == '_')));
    for (pattern, others) in patterns {
        let own = recipe.default.names().chain(recipe.specialise.names());
        let known = of_the_call.iter().map(String::as_str).chain(own).chain(others.iter().copied());
        if let Some(name) = placeholders(pattern).find(|name| known.clone().all(|known| known != *name)) {
            return mistake(pattern, format!("unknown name `{name}` in `{pattern}`"), suggest(name, known));
        }
        named.extend(placeholders(pattern).filter(|name| !others.contains(name)));
    }
    named
        .extend(kernel.tensor_maps.values().flat_map(|map| map.constants()).flat_map(|it| it.root().names()));
    let named = named.into_iter().filter(|name| of_the_call.iter().any(|known| known == name));
    let named = named.map(|name| entry.reworded(name));
    for name in Vec::from_iter(named.chain(recipe.required_specialisations(signature))) {
        if !is_identifier(&name) {
            return mistake(
                &name,
                format!("code cannot be specialised on `{name}`"),
                "rename it with ASCII letters, digits and `_`",
            );
        }
        if recipe.specialise.get(&name).is_none() && recipe.default.get(&name).is_none() {
            recipe.specialise.set(name.clone(), Expr::name(&name));
        }
    }
    Ok(())
}

/// Fails if a default breaks a condition that depends on the parameters alone.
pub fn require_legal_defaults(recipe: &Recipe) -> Checked {
    for ((_, default), condition) in
        recipe.defaults().flat_map(|it| recipe.require.iter().map(move |condition| (it, condition)))
    {
        if condition.root().specialise(default).names().is_empty() && !condition.holds(default) {
            let message = format!("the default ({default}) does not meet `{condition}`");
            return mistake(condition.text(), message, "choose a default that does");
        }
    }
    Ok(())
}

/// Validates a default and completes it. A parameter that has only one value may be left out of `given`.
pub fn default_of(params: &Map<Vec<Value>>, given: &Map<Value>, entry: &Text) -> Checked<Params> {
    for (name, value) in given.iter() {
        require_known(name, params.names(), "there is no parameter")?;
        if params.get(name).is_some_and(|values| !values.contains(value)) {
            let message = format!("the default of `{name}`, {value}, is not among its values");
            return mistake(name, message, "add it to `params`, or choose a listed value");
        }
    }
    let at = given.iter().next().map_or(entry, |(name, _)| name);
    let choose = |(name, values): (&Text, &Vec<Value>)| match (given.get(name), values.as_slice()) {
        (Some(value), _) | (None, [value]) => Ok((name.clone(), value.clone())),
        _ => mistake(
            at,
            format!("`default` lacks the parameter `{name}`"),
            format!("add `\"{name}\": {}` to `default: {{…}}`", values[0]),
        ),
    };
    params.iter().map(choose).collect::<Checked<Params>>().map(Map::sorted)
}
