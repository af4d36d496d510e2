//! Writes the data that selection reads: the entries, their index, and each device's intervals and predictor.
//!
//! There may be a great many rows, so this module writes text and not tokens. That text, with its comments,
//! is part of the table's digest.

use std::fmt::Write;

use pretune::choices::{Choices, Field, Intervals, Model, Node, Owned, Rank, Region, Rows, fingerprint};
use pretune_schema::results::Catalogue;

/// Appends numbers, each with a comma. From the column `ranks_from` on they are ranks, which are written as
/// `<plan index>_<percent>`.
fn write_row(text: &mut String, row: &[usize], ranks_from: usize) {
    for (column, &word) in row.iter().enumerate() {
        let Rank { index, percent } = Rank::of(word);
        _ = if column < ranks_from || word == 0 {
            write!(text, "{word}, ")
        } else {
            write!(text, "{index}_{percent:03}, ")
        };
    }
}

fn node(node: &Node<Vec<usize>>) -> String {
    match node {
        Node::Tiles { of, at_most, otherwise } => format!("make::tiles(&{of:?}, {at_most}, {otherwise})"),
        Node::Multiple { field, of, otherwise } => format!("make::multiple({field}, {of}, {otherwise})"),
        Node::Leaf(ranks) => {
            let mut listed = String::new();
            write_row(&mut listed, ranks, 0);
            format!("make::leaf(&[{}])", listed.trim_end_matches(", "))
        }
    }
}

/// Returns an expression for a region. Its tree or its rows are appended to `statics`, as a static called
/// `name`.
fn region(region: &Region<Owned>, name: &str, statics: &mut String) -> String {
    let Region { bounds, default_percent, model } = region;
    let model = match model {
        Model::ExactOnly => "ExactOnly".into(),
        Model::Inconclusive => "Inconclusive".into(),
        Model::NoPlans => "NoPlans".into(),
        Model::Tree(nodes) => {
            _ = writeln!(statics, "\n#[rustfmt::skip]\nstatic {name}: [Node<&[usize]>; {}] = [", nodes.len());
            for (index, it) in nodes.iter().enumerate() {
                _ = writeln!(statics, "    /* {index} */ {},", node(it));
            }
            *statics += "];\n";
            format!("Tree(&{name})")
        }
        Model::Nearest(rule, rows) => {
            let array = array(name, rows, bounds.len(), |_| String::new());
            _ = writeln!(statics, "\n/// A key, then its ranks.\n{array}");
            format!("Nearest(Nearest::{rule:?}, make::rows({}, &{name}))", rows.width)
        }
        _ => "Unproven".into(),
    };
    format!("make::region(&{bounds:?}, {default_percent}, <Model>::{model})")
}

/// Returns a `static` with one row on each line. `remark` returns the comment for the row at an index.
fn array(name: &str, rows: &Rows<Owned>, ranks_from: usize, remark: impl Fn(usize) -> String) -> String {
    let mut text = format!("#[rustfmt::skip]\nstatic {name}: [usize; {}] = [\n", rows.words.len());
    for (index, row) in rows.iter().enumerate() {
        text += "    ";
        write_row(&mut text, row, ranks_from);
        text.pop();
        text.extend([&remark(index), "\n"]);
    }
    text + "];"
}

/// Returns the first salt under which all fingerprints differ, and the static map from fingerprints to rows.
/// Equal fingerprints would make `phf` hang.
fn index(choices: &Choices<Owned>) -> (u64, String) {
    let prints =
        |salt| choices.entries.iter().map(move |row| fingerprint(salt, row[0], &row[1..=choices.key.len()]));
    let are_distinct = |&salt: &u64| {
        let mut sorted = Vec::from_iter(prints(salt));
        sorted.sort_unstable();
        sorted.windows(2).all(|pair| pair[0] != pair[1])
    };
    let (salt, mut map) = ((1..).find(are_distinct).unwrap_or(1), phf_codegen::Map::new());
    map.phf_path("phf");
    for (row, print) in prints(salt).enumerate() {
        map.entry(print, row.to_string());
    }
    (salt, format!("static INDEX: phf::Map<u64, u32> = {};", map.build()))
}

/// Returns an expression that adds the intervals to `bare`, an expression for the choices. Their rows are appended to
/// `statics`.
fn with_intervals(bare: String, choices: &Choices<Owned>, statics: &mut String) -> String {
    let mut listed = Vec::new();
    for (device, Intervals { field, rows }) in choices.intervals.iter().enumerate() {
        let name = format!("INTERVALS_{device}");
        let array = array(&name, rows, choices.key.len() + 1, |_| String::new());
        _ = writeln!(statics, "\n/// An interval's last key and its first size, then its ranks.\n{array}");
        listed.push(format!("make::intervals({field}, make::rows({}, &{name}))", rows.width));
    }
    match listed.is_empty() {
        true => bare,
        false => format!("make::with_intervals({bare},\n        const {{ &[{}] }})", listed.join(", ")),
    }
}

/// Returns the constant `CHOICES`, and the statics that it refers to.
pub fn items(Catalogue { choices, entries, .. }: &Catalogue<'_>) -> String {
    let field = |Field { name, words }: &Field<Owned>| format!("make::field({name:?}, &{words:?})");
    let (mut regions, mut predictors) = (String::new(), String::new());
    for (device, of_the_device) in choices.regions.iter().enumerate() {
        let one = |(position, it)| region(it, &format!("PREDICTOR_{device}_{position}"), &mut predictors);
        let listed = Vec::from_iter(of_the_device.iter().enumerate().map(one));
        _ = writeln!(regions, "        &[{}],", listed.join(",\n          "));
    }
    let remark = |row: usize| {
        let gain = entries[row].gain().map_or(String::new(), |gain| format!(", {gain:.2}x"));
        format!(" // {} us{gain}", entries[row].plans[0].time_us)
    };
    let (Choices { op, defaults, confined, .. }, width) = (choices, choices.entries.width);
    let key = Vec::from_iter(choices.key.iter().map(field)).join(", ");
    let (rows, (salt, index)) =
        (array("ENTRIES", &choices.entries, 1 + choices.key.len(), remark), index(choices));
    let bare = format!(
        "make::choices({op:?}, const {{ &[{key}] }}, DEVICES, entries, Some(index), REGIONS, defaults, confined)"
    );
    let mut whole = with_intervals(bare, choices, &mut predictors);
    if !choices.stand_ins.is_empty() {
        whole = format!("make::with_stand_ins({whole}, &{:?})", choices.stand_ins);
    }
    format!(
        "#[rustfmt::skip]
const CHOICES: Choices = {{
    const REGIONS: &[&[Region]] = &[
{regions}    ];
    let (entries, index) = (make::rows({width}, &ENTRIES), make::index({salt}, &INDEX));
    let (defaults, confined) = (&{defaults:?}, &{confined:?});
    {whole}
}};

/// A device's place and a key, then the ranks: `7_098` is `PLAN_7`, at 98% of the winner's speed.
{rows}
{predictors}
{index}"
    )
}
