//! Turns a spec's shapes into keys.

use std::collections::BTreeSet;

use ron::value::RawValue;

use super::syntax::Shapes;
use crate::diagnostic::suggest;
use crate::document::{Checked, Document, mistake};
use crate::shapes::{self, MAX_KEYS};
use crate::{Diagnostic, Key, Map, Text};

pub fn expand(
    shapes: &Shapes<'_>,
    fields: &[Text],
    op: &Text,
    document: &Document,
) -> Result<Vec<Key>, Diagnostic> {
    let located = |checked: Checked<Vec<Key>>| checked.map_err(|mistake| document.locate(mistake));
    let (mut keys, at) = match shapes {
        Shapes::List(rows) => (located(rows.iter().map(|row| listed(row, fields)).collect())?, op),
        Shapes::Grid(axes) => (located(grid(axes, fields, op))?, op),
        Shapes::File(file) => {
            let path = document.path.with_file_name("").join(file.as_str());
            if !path.exists() {
                return located(mistake(
                    file,
                    format!("there is no file {}", path.display()),
                    "paths are relative to the spec",
                ));
            }
            (shapes::read(&path, fields)?, file)
        }
    };
    if keys.is_empty() {
        return located(mistake(at, "`shapes` holds no shape", "give at least one"));
    }
    let mut seen = BTreeSet::new();
    keys.retain(|key| seen.insert(key.values().copied().collect::<Vec<_>>()));
    Ok(keys)
}

fn listed(row: &RawValue, fields: &[Text]) -> Checked<Key> {
    let row = row.trim();
    match row.into_rust::<Vec<i64>>() {
        Ok(sizes) if sizes.len() == fields.len() && sizes.iter().all(|&size| size >= 0) => {
            Ok(fields.iter().cloned().zip(sizes.into_iter().map(i64::cast_unsigned)).collect())
        }
        _ => {
            let names = fields.iter().map(Text::as_str).collect::<Vec<_>>().join(", ");
            let help = format!("write [{names}], each a whole number from 0 up");
            mistake(&Text::lent(row.get_ron()), "this shape does not fit the key", help)
        }
    }
}

fn grid(axes: &Map<Vec<u64>>, fields: &[Text], op: &Text) -> Checked<Vec<Key>> {
    for (name, sizes) in axes.iter() {
        if !fields.contains(name) {
            return mistake(
                name,
                format!("the key has no field `{name}`"),
                suggest(name, fields.iter().map(Text::as_str)),
            );
        }
        if sizes.is_empty() || sizes.iter().any(|&size| i64::try_from(size).is_err()) {
            return mistake(
                name,
                format!("`{name}` has no sizes, or one that is too large"),
                "list sizes below 2^63",
            );
        }
    }
    let anchor = axes.iter().next().map_or(op, |(name, _)| name);
    if axes.values().fold(1_usize, |count, sizes| count.saturating_mul(sizes.len())) > MAX_KEYS {
        return mistake(anchor, format!("the grid has over {MAX_KEYS} shapes"), "list fewer sizes");
    }
    let mut rows = vec![Vec::new()];
    for field in fields {
        let Some(sizes) = axes.get(field) else {
            return mistake(anchor, format!("the grid lacks `{field}`"), format!("add `\"{field}\": […]`"));
        };
        rows = rows
            .iter()
            .flat_map(|row| sizes.iter().map(|&size| [row.as_slice(), &[size]].concat()))
            .collect();
    }
    Ok(rows.into_iter().map(|row| fields.iter().cloned().zip(row).collect()).collect())
}
