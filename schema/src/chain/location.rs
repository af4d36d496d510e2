//! Where a chain's data lies and how much room it takes, as expressions of the call.

use super::{End, Extent};
use crate::expr::{Function, Node};
use crate::{Expr, Text, TypeSpec, Value};

/// Where the data lies between two hops.
#[derive(Clone)]
pub(super) struct Location {
    pub buffer: Text,
    /// In elements of the data.
    pub pitch: Node,
    pub len: Node,
    pub alignment: Node,
}

/// One of our own expressions, over these operands.
pub(super) fn formula<const N: usize>(text: &str, operands: [(&str, &Node); N]) -> Node {
    let parsed: Expr = text.parse().unwrap_or_else(|_| unreachable!("`{text}` is an expression"));
    parsed
        .root()
        .replace(&|name| operands.iter().find(|it| it.0 == name).map(|it| it.1.clone()))
        .specialise(&())
}

pub(super) fn int(number: usize) -> Node {
    Node::Value(Value::Int(number as i64))
}

pub(super) fn times(a: &Node, b: &Node) -> Node {
    match (*a == int(1), *b == int(1)) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => formula("a * b", [("a", a), ("b", b)]),
    }
}

pub(super) fn largest(nodes: impl Iterator<Item = Node>) -> Node {
    let mut distinct = Vec::new();
    for node in nodes {
        if !distinct.contains(&node) {
            distinct.push(node);
        }
    }
    if distinct.len() == 1 { distinct.remove(0) } else { Node::Call(Function::Max, distinct).specialise(&()) }
}

impl Extent {
    pub(super) fn element_bytes(&self) -> Node {
        match &self.of {
            TypeSpec::Fixed(of) => int(of.size()),
            TypeSpec::From(expr) => Node::Call(Function::SizeOf, vec![expr.root().clone()]),
        }
    }

    pub(super) fn row_bytes(&self) -> Node {
        times(self.len.root(), &self.element_bytes())
    }

    pub(super) fn bytes(&self) -> Node {
        times(self.rows.root(), &self.row_bytes())
    }

    /// The data in a buffer, with its rows so many elements apart.
    pub(super) fn at(&self, buffer: Text, pitch: Node, alignment: Node) -> Location {
        let (rows, len) = (self.rows.root(), self.len.root());
        let len = match pitch == *len {
            true => times(rows, len),
            false => formula(
                "(rows - 1) * pitch + len if rows else 0",
                [("rows", rows), ("pitch", &pitch), ("len", len)],
            ),
        };
        Location { buffer, pitch, len, alignment }
    }
}

impl End {
    /// What must hold for its rows to lie apart, and within a buffer of this length.
    pub(crate) fn bounds(&self, room: &Expr) -> impl Iterator<Item = Node> + use<> {
        let Extent { rows, len, .. } = &self.extent;
        let apart = self.pitch.as_ref().map(|pitch| {
            formula(
                "rows <= 1 or pitch >= len",
                [("rows", rows.root()), ("pitch", pitch.root()), ("len", len.root())],
            )
        });
        let span = self.location(&self.extent).len;
        apart.into_iter().chain(
            (span != *room.root()).then(|| formula("span <= room", [("span", &span), ("room", room.root())])),
        )
    }

    pub(super) fn has_gaps(&self) -> Node {
        let pitch = self.pitch.as_ref().map(Expr::root);
        let Extent { rows, len, .. } = &self.extent;
        pitch.map_or(Node::Value(Value::Bool(false)), |pitch| {
            formula(
                "rows > 1 and pitch > len",
                [("rows", rows.root()), ("pitch", pitch), ("len", len.root())],
            )
        })
    }

    pub(super) fn pitch_bytes(&self) -> Node {
        times(self.pitch.as_ref().unwrap_or(&self.extent.len).root(), &self.extent.element_bytes())
    }

    pub(super) fn location(&self, data: &Extent) -> Location {
        let pitch = match &self.pitch {
            Some(pitch) if *data == self.extent => pitch.root().clone(),
            _ => formula(
                "pitch // size if gaps else len",
                [
                    ("pitch", &self.pitch_bytes()),
                    ("size", &data.element_bytes()),
                    ("gaps", &self.has_gaps()),
                    ("len", data.len.root()),
                ],
            ),
        };
        data.at(self.buffer.clone(), pitch, Node::Name(format!("alignment({})", self.buffer)))
    }

    /// What must hold for it to take data other than its own.
    pub(super) fn room_for(&self, data: &Extent) -> Vec<Node> {
        let (own, gaps, size) = (&self.extent, &self.has_gaps(), &data.element_bytes());
        let is_within = |a: &Node, b: &Node| {
            if a == b { Node::Value(Value::Bool(true)) } else { formula("a <= b", [("a", a), ("b", b)]) }
        };
        let by_rows =
            [is_within(data.rows.root(), own.rows.root()), is_within(&data.row_bytes(), &own.row_bytes())];
        let in_all = is_within(&data.bytes(), &own.bytes());
        let fits = formula(
            "(rows and len) if gaps else all",
            [("rows", &by_rows[0]), ("len", &by_rows[1]), ("gaps", gaps), ("all", &in_all)],
        );
        let is_aligned = formula(
            "size <= own or (start >= size and (not gaps or pitch % size == 0))",
            [
                ("size", size),
                ("own", &own.element_bytes()),
                ("start", &self.location(data).alignment),
                ("gaps", gaps),
                ("pitch", &self.pitch_bytes()),
            ],
        );
        [(data != own).then_some(fits), (data.of != own.of).then_some(is_aligned)]
            .into_iter()
            .flatten()
            .collect()
    }
}
