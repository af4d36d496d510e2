//! Validates an op's key and arguments, and the names that expressions use.

use std::collections::BTreeSet;

use pretune::signature::{Access, MAX_ARGS};

use super::{ArgSpec, BufferSpec, FillSpec, ScalarSpec, Signature, Split, StructSpec, WrittenSpec};
use crate::common::diagnostic::suggest;
use crate::common::document::{Checked, mistake, require_distinct};
use crate::common::language::Language;
use crate::common::names::parameter;
use crate::expr::{Bindings, ExprNode};
use crate::{Expr, Text, TypeSpec, Value};

const MAX_KEY_FIELDS: usize = 32;
const MAX_WORDS: usize = 1024;
const MAX_LAYOUTS: usize = 256;

impl Signature {
    /// Validates the key and the arguments. A mistake that has no location of its own is reported at `op`.
    pub(crate) fn validate(&self, op: &Text) -> Checked {
        if self.key.len() > MAX_KEY_FIELDS || self.args.len() > MAX_ARGS {
            let help = format!("keep to {MAX_KEY_FIELDS} key fields and {MAX_ARGS} arguments");
            return mistake(op, "the op has too many key fields or arguments", help);
        }
        let arg_names = self.args.iter().map(ArgSpec::name);
        let is_unfit = |name: &&Text| name.trim().is_empty() || name.contains(char::is_control);
        if let Some(name) = self.key.iter().chain(arg_names.clone()).find(is_unfit) {
            return mistake(
                name,
                "this name is empty or has a control character",
                "use letters, digits and `_`",
            );
        }
        require_distinct("key field", &self.key)?;
        require_distinct("argument", arg_names)?;
        self.kinds.iter().try_for_each(|(name, words)| self.validate_kind(name, words))?;
        self.validate_layout()?;
        for arg in &self.args {
            match arg {
                ArgSpec::Buffer(buffer) => self.validate_buffer(buffer)?,
                ArgSpec::Scalar(scalar) => self.validate_scalar(scalar)?,
                ArgSpec::Struct(it) => self.validate_struct(it)?,
                ArgSpec::Split(Split { name, parts, .. })
                    if self.library.is_none() || !(1..=Split::MAX_PARTS).contains(parts) =>
                {
                    return mistake(
                        name,
                        "only a grouped `Matmul` has a split",
                        "pass the counts as a `Buffer`",
                    );
                }
                ArgSpec::Scratch(scratch)
                    if scratch.rest && (self.library.is_none() || self.args.last() != Some(arg)) =>
                {
                    return mistake(
                        &scratch.name,
                        "only a library takes the `rest` of the workspace",
                        "remove `rest`",
                    );
                }
                ArgSpec::Scratch(_) | ArgSpec::Split(_) => {}
            }
            // An argument that the plan supplies depends on parameters, so it is checked with each source that takes
            // it.
            if !self.is_supplied(arg) {
                arg.of().into_iter().try_for_each(|of| self.validate_type(of, &[], &()))?;
                for expr in arg.expressions() {
                    check_names(expr, &self.names())?;
                    self.require_numbers(expr, expr.root(), &())?;
                }
            }
        }
        Ok(())
    }

    fn validate_kind(&self, name: &Text, words: &[Value]) -> Checked {
        self.require_key_field(name)?;
        if !(1..=MAX_WORDS).contains(&words.len()) {
            return mistake(
                name,
                format!("the kind `{name}` has {} words", words.len()),
                format!("list 1 to {MAX_WORDS}"),
            );
        }
        // Words are put into paths, commands and kernels, so they may have only harmless characters.
        let is_plain = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.+".contains(c))
        };
        let mut seen = BTreeSet::new();
        match words
            .iter()
            .find(|&value| !(matches!(value, Value::Word(word) if is_plain(word)) && seen.insert(value)))
        {
            Some(value) => mistake(
                name,
                format!("`{value}` cannot be a word of `{name}`"),
                "list each once, in double quotes, with letters, digits, `_`, and after the first also `-`, `.` and `+`",
            ),
            None => Ok(()),
        }
    }

    fn validate_layout(&self) -> Checked {
        for (name, values) in self.layout.iter() {
            parameter(Language::Cuda, name, values)?;
            if self.key.contains(name) || self.passed_scalars().any(|scalar| scalar.name == *name) {
                return mistake(
                    name,
                    format!("`{name}` is both a layout parameter and a value of the call"),
                    "rename one",
                );
            }
            if self.layout.count_combinations() > MAX_LAYOUTS {
                return mistake(
                    name,
                    format!("there are over {MAX_LAYOUTS} layouts"),
                    "list fewer values: every key is tuned under each",
                );
            }
        }
        Ok(())
    }

    fn validate_buffer(&self, buffer: &BufferSpec) -> Checked {
        let BufferSpec { name, tolerance, .. } = buffer;
        let refuse = |message: &str, help: &str| mistake(name, format!("`{name}` {message}"), help);
        if buffer.fill != FillSpec::Random && !buffer.is_filled() {
            return refuse(
                "is only written, so a fill has no effect",
                "remove `fill`, or make it `ReadWrite`",
            );
        }
        if matches!(buffer.fill, FillSpec::Split(_))
            && !matches!(buffer.of, crate::TypeSpec::Fixed(pretune::Type::U32 | pretune::Type::I32))
        {
            return refuse("is filled with counts, but has another type", "make it `U32` or `I32`");
        }
        if !tolerance.is_valid() {
            return refuse("has a tolerance that is negative or not finite", "use a number from 0 up");
        }
        match &buffer.present {
            Some(_) if !buffer.optional => {
                return refuse("has `present`, but is always there", "add `optional: true`");
            }
            Some(present) => check_names(present, &self.key_names())?,
            None => {}
        }
        match &buffer.constant {
            Some(_) if !buffer.access.is_output() => {
                return refuse("is no output", "remove `constant`; an input takes `fill: Constant(…)`");
            }
            Some(constant) => check_names(constant, &self.key_names())?,
            None => {}
        }
        let most = pretune::signature::Written::MAX_AXES;
        match &buffer.written {
            Some(_) if !buffer.access.is_output() => refuse("is no output", "remove `written`"),
            Some(WrittenSpec::Box { shape, from, to })
                if !(1..=most).contains(&shape.len()) || [from.len(), to.len()] != [shape.len(); 2] =>
            {
                refuse(
                    "has a box whose lists do not agree",
                    &format!("give `shape`, `from` and `to` the same 1 to {most} axes"),
                )
            }
            _ => Ok(()),
        }
    }

    fn validate_scalar(&self, ScalarSpec { name, value, sample, .. }: &ScalarSpec) -> Checked {
        match (value, sample) {
            (Some(_), None) => Ok(()),
            (None, Some(_)) if self.key.contains(name) => mistake(
                name,
                format!("`{name}` is in the key, so the caller does not pass it"),
                format!("write `value: \"{name}\"`"),
            ),
            (None, Some(sample)) => {
                let lens = self.buffers().filter(|buffer| buffer.is_from_a_file()).map(BufferSpec::file_len);
                check_names(sample, &Vec::from_iter(self.key_names().into_iter().chain(lens)))
            }
            _ => mistake(
                name,
                format!("the scalar `{name}` needs either `value` or `sample`"),
                "use `value` if it follows from the key, and `sample` if the caller passes it",
            ),
        }
    }

    pub(crate) fn validate_struct(&self, StructSpec { name, fields, align }: &StructSpec) -> Checked {
        if fields.is_empty() || align.is_some_and(|align| !align.is_power_of_two() || align > 256) {
            return mistake(
                name,
                format!("`{name}` has no fields, or a wrong `align`"),
                "list its fields, and align it to a power of two up to 256",
            );
        }
        let (mut left, mut seen) = (Vec::from_iter(fields), 0);
        while let Some(field) = left.pop() {
            seen += 1;
            self.require_argument(field)?;
            if field == name || seen > 2 * MAX_ARGS {
                let message = format!("`{name}` holds itself, or over {} fields", 2 * MAX_ARGS);
                return mistake(name, message, "check its `fields`");
            }
            if let Some(ArgSpec::Struct(inner)) = self.index_of(field).map(|index| &self.args[index]) {
                left.extend(&inner.fields);
            }
        }
        Ok(())
    }

    /// Checks the fields of the key that an op's `choose` lists.
    pub(crate) fn validate_chosen(&self, fields: &[Text]) -> Checked {
        fields.iter().try_for_each(|field| self.require_key_field(field))?;
        match fields.iter().find(|field| self.kinds.get(field).is_some()) {
            Some(kind) => mistake(
                kind,
                format!("`{kind}` is a kind, and only sizes can be chosen"),
                "remove it from `choose`",
            ),
            None => require_distinct("chosen field", fields),
        }
    }

    pub(crate) fn require_key_field(&self, name: &Text) -> Checked {
        require_known(name, self.key.iter().map(Text::as_str), "the key has no field")
    }

    /// Fails if the op has no argument with this name.
    pub(crate) fn require_argument(&self, name: &Text) -> Checked {
        require_known(name, self.args.iter().map(|arg| arg.name().as_str()), "the op has no argument")
    }

    pub(crate) fn require_output(&self, name: &Text) -> Checked {
        require_known(name, self.outputs().map(|buffer| buffer.name.as_str()), "the op writes no buffer")
    }

    /// Checks that an output can have a checker, and returns the checker's signature.
    pub(crate) fn validated_for_checker(&self, output: &Text) -> Checked<Self> {
        self.require_output(output)?;
        if let Some(BufferSpec { name, .. }) = self.buffers().find(|it| it.access == Access::Consume) {
            let message = format!("a checker would not see what `{name}` held");
            return mistake(output, message, "make that buffer `Read`");
        }
        let mut names = self.args.iter().map(ArgSpec::name);
        if let Some(name) = names.find(|name| Self::CHECKER_ARGS.contains(&name.as_str())) {
            return mistake(
                name,
                format!("a checker has an argument `{name}` of its own"),
                "rename this one",
            );
        }
        Ok(self.for_checker(output))
    }

    /// Returns every combination of the kinds and layout parameters that an expression names.
    fn cases(&self, at: &Expr, node: &ExprNode) -> Checked<Vec<crate::Params>> {
        let enumerated = self.enumerated(&node.names());
        if enumerated.count_combinations() > MAX_WORDS {
            return mistake(
                at.text(),
                format!("`{at}` has over {MAX_WORDS} combinations of kinds"),
                "split it",
            );
        }
        Ok(enumerated.combinations())
    }

    /// Checks that a type resolves under every kind and layout. It may also name `params`, whose values are in
    /// `values`.
    pub(crate) fn validate_type(&self, of: &TypeSpec, params: &[String], values: &impl Bindings) -> Checked {
        let Some(expr) = of.expr() else { return Ok(()) };
        let known =
            self.kinds.names().chain(self.layout.names()).map(String::from).chain(params.iter().cloned());
        if let Err(mut unknown) = check_names(expr, &Vec::from_iter(known)) {
            unknown.help = "the type of what a caller passes follows from `kinds` or `layout`; \
                that of scratch may also follow from `params`"
                .into();
            return Err(unknown);
        }
        match self.cases(expr, expr.root())?.iter().find_map(|case| of.resolve(&(case, values)).err()) {
            Some(message) => {
                mistake(expr.text(), message, "use words such as `f32`, `bf16`, `u8` or `float`")
            }
            None => Ok(()),
        }
    }

    /// Fails if an expression compares a kind with a word that is not one of its own, since the two could never be
    /// equal.
    pub(crate) fn require_known_words(&self, expr: &Expr) -> Checked {
        let mut pairs = Vec::new();
        expr.root().walk(&mut |node| match node {
            ExprNode::Compare(first, links) => pairs.extend(
                links.first().into_iter().flat_map(|(_, other)| [(&**first, other), (other, &**first)]),
            ),
            ExprNode::In(needle, items) => pairs.extend(items.iter().map(|item| (&**needle, item))),
            _ => {}
        });
        for pair in pairs {
            if let (ExprNode::Name(kind), ExprNode::Value(word)) = pair
                && let Some(words) = self.kinds.get(kind).filter(|words| !words.contains(word))
            {
                let known = Vec::from_iter(words.iter().map(Value::to_string));
                return mistake(
                    expr.text(),
                    format!("`{word}` is not a word of `{kind}`"),
                    suggest(&word.to_string(), known.iter().map(String::as_str)),
                );
            }
        }
        Ok(())
    }

    /// Fails if a word is left in an expression once the parameters and kinds are known. A table computes only with
    /// numbers.
    pub(crate) fn require_numbers(&self, at: &Expr, node: &ExprNode, params: &impl Bindings) -> Checked {
        self.require_known_words(at)?;
        let mut word_is_left = false;
        for case in self.cases(at, node)? {
            node.specialise(&(&case, params))
                .walk(&mut |node| word_is_left |= matches!(node, ExprNode::Value(Value::Word(_))));
        }
        if word_is_left {
            let help =
                "only compare a word with a parameter or a kind, as in `T == 'half'`, or take its `sizeof`";
            return mistake(at.text(), format!("`{at}` computes with a word"), help);
        }
        Ok(())
    }
}

/// Fails unless `name` is among `known`. The message is `lacks` followed by the name, and the help suggests another.
pub(crate) fn require_known<'a>(
    name: &Text,
    known: impl IntoIterator<Item = &'a str>,
    lacks: &str,
) -> Checked {
    let known = Vec::from_iter(known);
    if known.contains(&name.as_str()) {
        return Ok(());
    }
    mistake(name, format!("{lacks} `{name}`"), suggest(name, known))
}

/// Fails if an expression uses a name that is not among `known`.
pub(crate) fn check_names(expr: &Expr, known: &[String]) -> Checked {
    let Some(name) = expr.root().names().into_iter().find(|name| known.iter().all(|known| known != name))
    else {
        return Ok(());
    };
    let booleans = ["True", "False"].into_iter().filter(|literal| literal.eq_ignore_ascii_case(name));
    let help = match name.split_once('(') {
        Some(("len", _)) => {
            "`len(…)` belongs in a scalar's `sample`, and names a buffer that a file fills".into()
        }
        Some(("present", _)) => "`present(…)` names a buffer with `optional: true`".into(),
        _ => suggest(name, known.iter().map(String::as_str).chain(booleans)),
    };
    mistake(expr.text(), format!("unknown name `{name}` in `{expr}`"), help)
}
