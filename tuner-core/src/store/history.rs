//! Records which of a results file's shards were already merged. Shards stay on disk, and merging them again must
//! not undo later work.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pretune_schema::digest;
use pretune_schema::results::Shard;

use super::inputs::MergeInput;
use crate::error::{At, Result};

/// The name of the record in the shards' folder. It has the digest of one merged shard on each line.
const FILE: &str = ".merged";

pub struct MergeHistory {
    folder: PathBuf,
    digests: BTreeSet<String>,
}

impl MergeHistory {
    pub fn of(results: &Path) -> Result<Self> {
        let folder = Shard::folder(results);
        let file = folder.join(FILE);
        let exists = results.exists() && file.exists();
        let text = if exists { std::fs::read_to_string(&file).at(&file)? } else { String::new() };
        let digests = text.lines().map(Into::into).collect();
        Ok(Self { folder: folder.canonicalize().unwrap_or(folder), digests })
    }

    /// Returns an input's digest, or `None` if the input is not in the shards' folder.
    fn digest(&self, input: &MergeInput) -> Option<String> {
        let is_ours = input.path.canonicalize().is_ok_and(|it| it.parent() == Some(&self.folder));
        is_ours.then(|| digest([&input.text]))
    }

    pub fn has(&self, input: &MergeInput) -> bool {
        self.digest(input).is_some_and(|it| self.digests.contains(&it))
    }

    pub fn add(self, inputs: &[MergeInput]) -> Result {
        let new = BTreeSet::from_iter(inputs.iter().filter_map(|it| self.digest(it)));
        if new.is_empty() {
            return Ok(());
        }
        let text = Vec::from_iter(&self.digests | &new).join("\n");
        super::write_atomically(&self.folder.join(FILE), text.as_bytes())
    }
}
