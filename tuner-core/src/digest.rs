//! Digests of the tuner's own values.

use pretune_schema::digest;
use serde::Serialize;

/// Returns a digest of a value's JSON form.
pub fn digest_of(value: &impl Serialize) -> String {
    digest([serde_json::to_string(value).unwrap_or_default()])
}
