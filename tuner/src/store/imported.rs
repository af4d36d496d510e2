//! Saves imported timings. They have no kernels, journal or lock.

use std::path::Path;

use pretune::Device;
use pretune_schema::results::{self, DeviceResults};
use pretune_schema::{Diagnostic, Results, Text};

use super::{name_of, write_atomically};
use crate::Error;
use crate::error::{At, Result};

/// Any text as the name of an op.
pub fn op_name(text: &str) -> String {
    let name: String =
        text.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if name.is_empty() { "op".into() } else { name }
}

/// The op's name is `asked`, or else that of the results already there, `hint`, or that of the file.
///
/// `make` gives the section to save, from the one that the file has for that device already.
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
    let mut results =
        if path.try_exists().at(path)? { Results::load(path)? } else { Results::new(name.as_str().into()) };
    let clash = match results.devices.first() {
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
    };
    if let Some(clash) = clash {
        return Err(Diagnostic::new(path, clash, "give `-o` another file").into());
    }
    let section = make(results.on(&device))?;
    results.devices.retain(|other| other.device != section.device);
    results.devices.push(section.clone());
    results.devices.sort_by_key(|section| section.device);
    let text = results.to_ron().map_err(|error| Error::Setup(error.to_string()))?;
    Results::parse(path, text.clone())
        .map_err(|error| Error::Setup(format!("the timings would not make valid results\n{error}")))?;
    write_atomically(path, text.as_bytes()).map(|()| section)
}
