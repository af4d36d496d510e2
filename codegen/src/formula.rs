//! Compiles an expression to Rust that computes what the tuner's evaluator does.
//!
//! The code runs within a function that returns an `Option`, where `?` stands for a Python error.
//! Integers and conditions become plain `i64` and `bool`. Only what may be a float is a `Number`.

use std::collections::BTreeMap;

use pretune::Type;
use pretune_schema::expr::{Binary, Bindings, Comparison, Function, Node, Unary};
use pretune_schema::{Params, TypeSpec, Value};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};

/// A field of `Call` to `match` on. Each arm has the values that its pattern stands for.
pub struct Cases {
    pub field: Ident,
    pub arms: Vec<(TokenStream, Params)>,
}

/// The type of a piece of code. Each can be widened to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Int,
    Number,
}

/// For each name, its field of `call`.
pub type Fields = BTreeMap<String, (Ident, Kind)>;

#[derive(Clone)]
struct Code {
    kind: Kind,
    tokens: TokenStream,
    /// Whether it needs parentheses to be an operand.
    compound: bool,
    literal: Option<i64>,
}

fn atom(kind: Kind, tokens: TokenStream) -> Code {
    Code { kind, tokens, compound: false, literal: None }
}

fn compound(kind: Kind, tokens: TokenStream) -> Code {
    Code { compound: true, ..atom(kind, tokens) }
}

impl Code {
    /// For a position whose type is known, where a literal needs no suffix.
    fn argument(&self) -> TokenStream {
        self.literal.map_or_else(|| self.tokens.clone(), |n| Literal::i64_unsuffixed(n).into_token_stream())
    }

    fn operand(&self) -> TokenStream {
        let tokens = &self.tokens;
        if self.compound { quote!((#tokens)) } else { tokens.clone() }
    }

    fn right_operand(&self) -> TokenStream {
        if self.literal.is_some() { self.argument() } else { self.operand() }
    }

    fn widen(self, to: Kind) -> Self {
        let value = self.argument();
        match self.kind {
            kind if kind >= to => self,
            Kind::Bool => atom(Kind::Int, quote!(i64::from(#value))).widen(to),
            _ => atom(Kind::Number, quote!(Number::Int(#value))),
        }
    }

    /// As an `i64`, by a method of `Number` if it is one.
    fn narrow(self, method: &str) -> Self {
        let (value, method) = (self.operand(), format_ident!("{method}"));
        if self.kind == Kind::Number {
            atom(Kind::Int, quote!(#value.#method()?))
        } else {
            self.widen(Kind::Int)
        }
    }

    fn truth(self) -> Self {
        let value = self.operand();
        match self.kind {
            Kind::Bool => self,
            Kind::Int => compound(Kind::Bool, quote!(#value != 0)),
            Kind::Number => atom(Kind::Bool, quote!(#value.is_true())),
        }
    }

    /// Calls a method that may fail.
    fn checked(&self, method: &str, args: &[&Self]) -> Self {
        let (receiver, method, args) =
            (self.operand(), format_ident!("{method}"), args.iter().map(|arg| arg.argument()));
        atom(self.kind, quote!(#receiver.#method(#(#args),*)?))
    }
}

/// The same values, all of one kind and at least of this one.
fn unify(codes: Vec<Code>, least: Kind) -> Vec<Code> {
    let kind = codes.iter().map(|code| code.kind).fold(least, Kind::max);
    codes.into_iter().map(|code| code.widen(kind)).collect()
}

fn pair(a: Code, b: Code, least: Kind) -> (Code, Code) {
    let kind = a.kind.max(b.kind).max(least);
    (a.widen(kind), b.widen(kind))
}

/// An operation that `arith` has as a function for integers, and `Number` as a method.
fn arith(name: &str, a: &Code, b: &Code) -> Code {
    let (function, left, right) = (format_ident!("{name}"), a.argument(), b.argument());
    if a.kind == Kind::Int {
        atom(Kind::Int, quote!(arith::#function(#left, #right)?))
    } else {
        a.checked(name, &[b])
    }
}

/// What evaluates to an error: a word in arithmetic, or a name that validation would have refused.
fn failure() -> Code {
    atom(Kind::Int, quote!(None::<i64>?))
}

/// Compiles the expressions of one op.
pub struct Compiler<'a> {
    pub fields: &'a Fields,
    pub cases: &'a [Cases],
}

impl Compiler<'_> {
    /// A `bool`.
    pub fn condition(&self, node: &Node) -> TokenStream {
        self.by_case(node, &|node| self.truth(node).tokens)
    }

    /// An `i64`, from a whole number of either type.
    pub fn size(&self, node: &Node) -> TokenStream {
        self.by_case(node, &|node| self.value(node).narrow("whole").argument())
    }

    /// A `Number`.
    pub fn number(&self, node: &Node) -> TokenStream {
        self.by_case(node, &|node| self.value(node).widen(Kind::Number).tokens)
    }

    /// What `write` makes of the type that an argument has under some parameters.
    pub fn typed(
        &self,
        of: &TypeSpec,
        params: &impl Bindings,
        write: &dyn Fn(Type) -> TokenStream,
    ) -> TokenStream {
        match of {
            TypeSpec::Fixed(of) => write(*of),
            TypeSpec::From(expr) => self.by_case(&expr.root().specialise(params), &|node| {
                let of = node.eval(&()).ok().and_then(|word| pretune_schema::type_named(&word.to_string()));
                of.map_or(quote!(None?), write)
            }),
        }
    }

    /// Works an expression out for each word that it could see, so that only numbers are left.
    fn by_case(&self, node: &Node, compile: &dyn Fn(&Node) -> TokenStream) -> TokenStream {
        let names = node.names();
        let is_named = |cases: &&Cases| {
            cases.arms.iter().take(1).flat_map(|(_, it)| it.names()).any(|name| names.contains(&name))
        };
        let Some(Cases { field, arms }) = self.cases.iter().find(is_named) else { return compile(node) };
        let (patterns, values): (Vec<_>, Vec<_>) = arms
            .iter()
            .map(|(pattern, values)| (pattern, self.by_case(&node.specialise(values), compile)))
            .unzip();
        let texts = Vec::from_iter(values.iter().map(ToString::to_string));
        let only = |text: &str| {
            Vec::from_iter(
                patterns.iter().zip(&texts).filter(|(_, it)| *it == text).map(|(pattern, _)| pattern),
            )
        };
        match only("true") {
            _ if only(&texts[0]).len() == texts.len() => values[0].clone(),
            holds
                if holds.len() + only("false").len() == texts.len()
                    && holds.iter().all(|it| it.to_string() != "_") =>
            {
                quote!(matches!(call.#field, #(#holds)|*))
            }
            _ => quote!(match call.#field { #(#patterns => #values),* }),
        }
    }

    fn truth(&self, node: &Node) -> Code {
        // Comparisons bind more tightly than `&&` and `||` in Rust too.
        let side = |node: &Node| match self.truth(node) {
            code if matches!(node, Node::Compare(_, links) if links.len() == 1) => code.tokens,
            code => code.operand(),
        };
        let logic = |a, symbol, b| {
            let (a, b) = (side(a), side(b));
            compound(Kind::Bool, quote!(#a #symbol #b))
        };
        match node {
            Node::And(a, b) => logic(a, quote!(&&), b),
            Node::Or(a, b) => logic(a, quote!(||), b),
            _ => self.value(node).truth(),
        }
    }

    fn value(&self, node: &Node) -> Code {
        match node {
            Node::Value(Value::Bool(flag)) => atom(Kind::Bool, quote!(#flag)),
            Node::Value(Value::Int(n)) => {
                let suffixed = format!("{n}_i64").parse().unwrap_or_default();
                Code { kind: Kind::Int, tokens: suffixed, compound: *n < 0, literal: Some(*n) }
            }
            Node::Value(Value::Float(x)) => {
                let x = float(*x);
                atom(Kind::Number, quote!(Number::Float(#x)))
            }
            Node::Name(name) => {
                self.fields.get(name).map_or_else(failure, |(field, kind)| atom(*kind, quote!(call.#field)))
            }
            Node::Unary(operator, a) => self.unary(*operator, a),
            Node::Binary(operator, a, b) => binary(*operator, self.value(a), self.value(b)),
            Node::Compare(first, links) => self.chain(self.value(first), links),
            Node::In(needle, items) => {
                let codes = unify(
                    [&**needle].into_iter().chain(items).map(|node| self.value(node)).collect(),
                    Kind::Int,
                );
                let (needle, items) = (codes[0].operand(), codes[1..].iter().map(Code::argument));
                atom(Kind::Bool, quote!([#(#items),*].contains(&#needle)))
            }
            Node::And(a, b) | Node::Or(a, b) => {
                // Python gives back one of the operands, and not a `bool`.
                let (a, b) = pair(self.value(a), self.value(b), Kind::Bool);
                let (kind, a, b) = (a.kind, a.tokens, b.tokens);
                let is_true = atom(kind, quote!(left)).truth().tokens;
                let (then, otherwise) =
                    if matches!(node, Node::And(..)) { (b, quote!(left)) } else { (quote!(left), b) };
                compound(kind, quote!({ let left = #a; if #is_true { #then } else { #otherwise } }))
            }
            Node::If { condition, then, otherwise } => {
                let (then, otherwise) = pair(self.value(then), self.value(otherwise), Kind::Bool);
                let (kind, condition, then, otherwise) =
                    (then.kind, self.condition(condition), then.tokens, otherwise.tokens);
                compound(kind, quote!(if #condition { #then } else { #otherwise }))
            }
            Node::Call(function, args) => call(*function, args.iter().map(|arg| self.value(arg)).collect()),
            _ => failure(),
        }
    }

    fn unary(&self, operator: Unary, node: &Node) -> Code {
        let inverted = |code: Code| {
            let value = code.operand();
            compound(code.kind, quote!(!#value))
        };
        match operator {
            Unary::Not => inverted(self.truth(node)),
            Unary::Invert => inverted(self.value(node).narrow("int")),
            Unary::Plus => self.value(node).widen(Kind::Int),
            Unary::Minus => self.value(node).widen(Kind::Int).checked("checked_neg", &[]),
        }
    }

    fn chain(&self, left: Code, links: &[(Comparison, Node)]) -> Code {
        let compare = |link: Comparison, a, b| {
            let (a, b) = pair(a, b, Kind::Int);
            let (a, symbol, b) =
                (a.operand(), link.symbol().parse::<TokenStream>().unwrap_or_default(), b.right_operand());
            quote!(#a #symbol #b)
        };
        match links {
            [] => atom(Kind::Bool, quote!(true)),
            [(link, node)] => compound(Kind::Bool, compare(*link, left, self.value(node))),
            [(link, node), rest @ ..] => {
                // An operand in the middle is used twice, and must not be written out twice.
                let (name, value) = (format_ident!("middle_{}", rest.len()), self.value(node));
                let (middle, value) = (atom(value.kind, quote!(#name)), value.tokens);
                let (first, rest) = (compare(*link, left, middle.clone()), self.chain(middle, rest).tokens);
                compound(Kind::Bool, quote!({ let #name = #value; #first && #rest }))
            }
        }
    }
}

/// The shortest literal that reads back as this value.
pub fn float(x: f64) -> TokenStream {
    format!("{x:?}").parse().unwrap_or_default()
}

fn binary(operator: Binary, a: Code, b: Code) -> Code {
    use Binary::*;
    let (a, b) = match operator {
        ShiftLeft | ShiftRight | BitAnd | BitXor | BitOr => (a.narrow("int"), b.narrow("int")),
        // An exponent that may be negative may give a float.
        Power if b.literal.is_none_or(|exponent| exponent < 0) => pair(a, b, Kind::Number),
        Divide => pair(a, b, Kind::Number),
        _ => pair(a, b, Kind::Int),
    };
    let (left, right) = (a.operand(), b.right_operand());
    // By a positive divisor, Python's division is Euclid's, and cannot fail.
    let is_euclidean = b.literal.is_some_and(|divisor| divisor > 0);
    match operator {
        Add => a.checked("checked_add", &[&b]),
        Subtract => a.checked("checked_sub", &[&b]),
        Multiply => a.checked("checked_mul", &[&b]),
        Divide => a.checked("divide", &[&b]),
        FloorDivide if is_euclidean => atom(Kind::Int, quote!(#left.div_euclid(#right))),
        Modulo if is_euclidean => atom(Kind::Int, quote!(#left.rem_euclid(#right))),
        FloorDivide => arith("floor_div", &a, &b),
        Modulo => arith("modulo", &a, &b),
        Power => arith("power", &a, &b),
        ShiftLeft => arith("shift_left", &a, &b),
        ShiftRight => arith("shift_right", &a, &b),
        BitAnd => compound(Kind::Int, quote!(#left & #right)),
        BitXor => compound(Kind::Int, quote!(#left ^ #right)),
        BitOr => compound(Kind::Int, quote!(#left | #right)),
    }
}

fn call(function: Function, args: Vec<Code>) -> Code {
    let fold = |method: TokenStream| {
        move |a: Code, b: Code| {
            let (left, right) = (a.operand(), b.argument());
            atom(a.kind, quote!(#left.#method(#right)))
        }
    };
    let args = unify(args, Kind::Int);
    match (function, args.as_slice()) {
        (Function::Min, _) => args.into_iter().reduce(fold(quote!(min))).unwrap_or_else(failure),
        (Function::Max, _) => args.into_iter().reduce(fold(quote!(max))).unwrap_or_else(failure),
        (Function::CeilDiv, [a, b]) => arith("ceil_div", a, b),
        (Function::Abs, [x]) => x.checked("checked_abs", &[]),
        (Function::Ceil, [x]) => x.clone().narrow("ceil"),
        (Function::Floor, [x]) => x.clone().narrow("floor"),
        (Function::Round, [x]) => x.clone().narrow("round"),
        (Function::Int, [x]) => x.clone().narrow("trunc"),
        (Function::Bool, [x]) => x.clone().truth(),
        (Function::Sqrt, [x]) => x.clone().widen(Kind::Number).checked("sqrt", &[]),
        (Function::Log2, [x]) => x.clone().widen(Kind::Number).checked("log2", &[]),
        (Function::Float, [x]) => {
            let x = x.clone().widen(Kind::Number).operand();
            atom(Kind::Number, quote!(Number::Float(#x.to_f64())))
        }
        _ => failure(),
    }
}

#[cfg(test)]
mod tests;
