//! Writes a tree back as Python, with no more parentheses than it needs.

use std::fmt;

use super::tree::{Binary, Node, Unary, level};
use crate::Value;

/// A node in a place where only operators of this level or above may stand bare.
struct Operand<'a>(&'a Node, u8);

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if level_of(self.0) < self.1 { write!(f, "({})", self.0) } else { self.0.fmt(f) }
    }
}

fn level_of(node: &Node) -> u8 {
    match node {
        Node::Value(value) if value.to_string().starts_with('-') => level::SIGN,
        Node::Value(_) | Node::Name(_) | Node::Call(..) => level::ATOM,
        Node::Unary(Unary::Not, _) => level::NOT,
        Node::Unary(..) => level::SIGN,
        Node::Binary(operator, ..) => operator.symbol_and_level().1,
        Node::Compare(..) | Node::In(..) => level::COMPARE,
        Node::And(..) => level::AND,
        Node::Or(..) => level::OR,
        Node::If { .. } => level::IF,
    }
}

fn list(items: &[Node]) -> String {
    items.iter().map(Node::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = level_of(self);
        match self {
            Self::Value(Value::Bool(flag)) => f.write_str(if *flag { "True" } else { "False" }),
            Self::Value(Value::Word(word)) => write!(f, "'{word}'"),
            Self::Value(value) => value.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Unary(operator, a) => {
                write!(f, "{}{}", ["+", "-", "~", "not "][*operator as usize], Operand(a, own))
            }
            Self::Binary(Binary::Power, a, b) => {
                write!(f, "{} ** {}", Operand(a, level::ATOM), Operand(b, level::SIGN))
            }
            Self::Binary(operator, a, b) => {
                write!(f, "{} {} {}", Operand(a, own), operator.symbol_and_level().0, Operand(b, own + 1))
            }
            Self::Compare(first, links) => {
                Operand(first, own + 1).fmt(f)?;
                links
                    .iter()
                    .try_for_each(|(link, node)| write!(f, " {} {}", link.symbol(), Operand(node, own + 1)))
            }
            Self::In(needle, items) => write!(f, "{} in [{}]", Operand(needle, own + 1), list(items)),
            Self::And(a, b) => write!(f, "{} and {}", Operand(a, own), Operand(b, own + 1)),
            Self::Or(a, b) => write!(f, "{} or {}", Operand(a, own), Operand(b, own + 1)),
            Self::If { condition, then, otherwise } => {
                write!(
                    f,
                    "{} if {} else {otherwise}",
                    Operand(then, level::OR),
                    Operand(condition, level::OR)
                )
            }
            Self::Call(function, args) => write!(f, "{}({})", function.name(), list(args)),
        }
    }
}
