//! Turns a spec's shapes into keys.

use std::collections::BTreeMap;

use ron::value::RawValue;

use super::ranges::Bounds;
use crate::common::document::{Checked, Document, mistake};
use crate::shapes::{self, MAX_KEYS};
use crate::signature::check_names;
use crate::syntax::Shapes;
use crate::{Diagnostic, Expr, Key, Map, Signature, Text, Value};

/// Returns the distinct keys in the order written, each with the number of times that it occurs.
pub fn expand(
    shapes: &Shapes<'_>,
    range: Option<&Bounds>,
    signature: &Signature,
    op: &Text,
    document: &Document,
) -> Result<Vec<(Key, f64)>, Diagnostic> {
    let locate = |mistake| document.locate(mistake);
    let once = |keys: Vec<Key>| Vec::from_iter(keys.into_iter().map(|key| (key, 1)));
    let (rows, at) = match shapes {
        Shapes::List(rows) => {
            let keys: Checked<_> = rows.iter().map(|row| listed(row, signature)).collect();
            (once(keys.map_err(locate)?), op)
        }
        Shapes::Grid(axes) => {
            // A grid may leave out the field that has a range.
            let ranged =
                Map::from_iter(range.map(|it| (it.field.clone(), vec![Value::Int(it.first as i64)])));
            (
                once(
                    grid(&axes.with(&ranged.only(|it| axes.get(it).is_none())), signature, op)
                        .map_err(locate)?,
                ),
                op,
            )
        }
        Shapes::File(file) => match document.path.with_file_name("").join(file.as_str()) {
            path if !path.exists() => {
                let message = format!("there is no file {}", path.display());
                return mistake(file, message, "paths are relative to the spec").map_err(locate);
            }
            // Frequencies matter only to layouts and ranges, so an op with neither ignores a `count` column.
            path if signature.layout.is_empty() && range.is_none() => {
                (once(shapes::read(&path, signature)?), file)
            }
            path => (shapes::read_counted(&path, signature)?, file),
        },
    };
    if rows.is_empty() {
        return mistake(at, "`shapes` holds no shape", "give at least one").map_err(locate);
    }
    Ok(tally(rows))
}

/// Merges the rows that have the same key by adding their counts. Keys stay in the order in which they first appear.
pub fn tally(rows: Vec<(Key, u64)>) -> Vec<(Key, f64)> {
    let (mut keys, mut indices) = (Vec::new(), BTreeMap::new());
    for (key, count) in rows {
        let index = *indices.entry(Vec::from_iter(key.values().cloned())).or_insert(keys.len());
        if index == keys.len() {
            keys.push((key, 0.0));
        }
        keys[index].1 += count as f64;
    }
    keys
}

/// Multiplies each key's occurrences by the spec's `frequency`.
pub fn apply_frequency(keys: &mut [(Key, f64)], frequency: &Expr, signature: &Signature) -> Checked {
    check_names(frequency, &Vec::from_iter(signature.key.iter().map(Text::to_string)))?;
    signature.require_known_words(frequency)?;
    for (key, weight) in &mut *keys {
        match frequency.eval(key).ok().and_then(|value| value.number()).map(|number| number.to_f64()) {
            Some(factor @ 0.0..) => *weight *= factor,
            _ => {
                return mistake(
                    frequency.text(),
                    format!("`{frequency}` is no frequency for {key}"),
                    "make it a number from 0 up",
                );
            }
        }
    }
    Ok(())
}

/// Fails if the spec's `frequency` leaves every key with no weight.
pub fn require_some_weight(weights: &[f64], frequency: &Expr) -> Checked {
    if !weights.is_empty() && weights.iter().all(|weight| *weight == 0.0) {
        return mistake(frequency.text(), "no key ever occurs", "make it above 0 for some");
    }
    Ok(())
}

/// Describes the values that a field of the key may have, for a help message.
fn expectation(field: &str, signature: &Signature) -> String {
    match signature.kinds.get(field) {
        Some(words) => {
            format!("one of \"{}\"", Vec::from_iter(words.iter().map(Value::to_string)).join("\", \""))
        }
        None => "a whole number from 0 up, unless `kinds` lists its words".into(),
    }
}

/// Parses one row of `List(…)`.
fn listed(row: &RawValue, signature: &Signature) -> Checked<Key> {
    let (row, fields) = (row.trim(), &signature.key);
    let values = row.into_rust::<Vec<Value>>().ok().filter(|values| values.len() == fields.len());
    let key: Option<Key> = values.map(|values| fields.iter().cloned().zip(values).collect());
    let help =
        match key.as_ref().map(|key| key.iter().find(|(field, value)| !signature.may_hold(field, value))) {
            Some(None) => return Ok(key.unwrap_or_default()),
            Some(Some((field, _))) => format!("`{field}` is {}", expectation(field, signature)),
            None => format!("write [{}]", Vec::from_iter(fields.iter().map(Text::as_str)).join(", ")),
        };
    mistake(&Text::borrowed(row.get_ron()), "this shape does not fit the key", help)
}

/// Returns every key of `Grid(…)`. A kind that the grid leaves out takes all of its words.
fn grid(axes: &Map<Vec<Value>>, signature: &Signature, op: &Text) -> Checked<Vec<Key>> {
    let fields = &signature.key;
    for (name, values) in axes.iter() {
        signature.require_key_field(name)?;
        if values.is_empty() || !values.iter().all(|value| signature.may_hold(name, value)) {
            let help = format!("each is {}", expectation(name, signature));
            return mistake(name, format!("`{name}` has no values, or one that does not fit"), help);
        }
    }
    let at = axes.iter().next().map_or(op, |(name, _)| name);
    let axis = |field: &Text| match axes.get(field).or(signature.kinds.get(field)) {
        Some(values) => Ok((field.clone(), values.clone())),
        None => mistake(at, format!("the grid lacks `{field}`"), format!("add `\"{field}\": […]`")),
    };
    let axes: Map<Vec<Value>> = fields.iter().map(axis).collect::<Checked<_>>()?;
    if axes.count_combinations() > MAX_KEYS {
        return mistake(at, format!("the grid has over {MAX_KEYS} shapes"), "list fewer sizes");
    }
    Ok(axes.combinations())
}
