//! Saves imported timings. They have no kernels or journal.

use std::path::Path;

use pretune::Device;
use pretune_schema::results::{self, DeviceResults};
use pretune_schema::{Diagnostic, Results, Text};

use super::{Store, name_of, serialise, take_section};
use crate::Error;
use crate::error::Result;

/// Turns any text into a valid name for an op.
pub fn op_name(text: &str) -> String {
    let name: String =
        text.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if name.is_empty() { "op".into() } else { name }
}

/// Saves one device's imported section into the results at `path`, and returns that section.
///
/// The op's name is the first that exists of `asked`, the name in the existing results, `hint` and the file's
/// name.
///
/// `make` builds the section. It gets the one that the file already has for the device, if any.
pub fn save_imported(
    path: &Path,
    asked: Option<&str>,
    hint: Option<&str>,
    (device, key): (Device, &[Text]),
    make: impl FnOnce(Option<&DeviceResults>) -> Result<DeviceResults, Diagnostic>,
) -> Result<DeviceResults> {
    let path = &results::follow_link(path);
    let stem = name_of(path, "op")?.trim_end_matches(results::SUFFIX);
    let name = asked.map_or_else(|| op_name(hint.unwrap_or(stem)), Into::into);
    let mut saved = Store::open(path, &name.as_str().into())?.commit(|results| {
        if let Some(clash) = clash(results, asked, key) {
            return Err(Diagnostic::new(path, clash, "give `-o` another file").into());
        }
        let section = make(take_section(results, &device).as_ref())?;
        results.devices.push(section);
        let checked = Results::parse(path, serialise(results)?).map(drop);
        checked.map_err(|error| Error::Setup(format!("the timings would not make valid results\n{error}")))
    })?;
    take_section(&mut saved, &device).ok_or_else(|| Error::Setup("the timings are for another device".into()))
}

/// Says why timings with this key, and for the op that was `asked` for, cannot join some results.
fn clash(results: &Results, asked: Option<&str>, key: &[Text]) -> Option<String> {
    match results.devices.first() {
        _ if asked.is_some_and(|asked| asked != results.op.as_str()) => {
            Some(format!("holds the results of `{}`", results.op))
        }
        Some(other) if !other.is_imported() => {
            Some("holds results that were tuned, which imported ones cannot join".into())
        }
        Some(other) if other.key != key => {
            Some(format!("has the key {:?}, and these timings {key:?}", other.key))
        }
        _ => None,
    }
}
