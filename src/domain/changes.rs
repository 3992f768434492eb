//! Edits to files, described by content so that they outlive the workspace they were made in.

use serde::{Deserialize, Serialize};

use super::git_head::GitHead;

pub const LINK_MODE: u32 = 0o120_000;

/// One state of a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The name, among the run's blobs, of the file's bytes or the link's target.
    pub blob: String,
    /// Permission bits, or `LINK_MODE`.
    pub mode: u32,
    /// User and group, where they are not ours, so that undoing a deletion can restore them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<(u32, u32)>,
}

impl Version {
    pub fn new(blob: String, mode: u32) -> Self {
        Self { blob, mode, owner: None }
    }

    pub fn is_link(&self) -> bool {
        self.mode == LINK_MODE
    }

    pub fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }

    pub fn git_mode(&self) -> &'static str {
        if self.is_link() {
            "120000"
        } else if self.is_executable() {
            "100755"
        } else {
            "100644"
        }
    }
}

/// Whether two versions are equal in all that git tracks.
pub fn is_same(a: Option<&Version>, b: Option<&Version>) -> bool {
    let tracked =
        |version: &Version| (version.blob.clone(), version.is_link(), version.is_executable());
    a.map(tracked) == b.map(tracked)
}

/// The mode and owner with which to put a removed folder back. A new folder has neither.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Folder {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<(u32, u32)>,
}

/// A rename is a deletion and an addition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    /// Relative to the project.
    pub path: String,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// The folders that come or go with the file, nearest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folders: Option<Vec<Folder>>,
    /// Where the submodule or nested repository that holds the file stood when the item started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nested: Option<Box<GitHead>>,
}

impl FileChange {
    pub fn reversed(&self) -> Self {
        Self { old: self.new.clone(), new: self.old.clone(), ..self.clone() }
    }

    /// How many folders may go with the file. Where that was not recorded, all that are left empty.
    pub fn folder_count(&self) -> usize {
        self.folders.as_ref().map_or(usize::MAX, Vec::len)
    }
}

/// What one attempt changed in its workspace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Every changed path, mergeable or not.
    pub paths: Vec<String>,
    /// The changes that could be merged. None are kept if any holds a credential.
    pub files: Vec<FileChange>,
    /// The patch's file name in the run's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// Copies, in the run's folder, of new files that git ignores.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// The added lines that silence a checker. They are counted only where findings are fixed.
    #[serde(skip_serializing_if = "super::is_default")]
    pub suppressions: usize,
}

impl Changes {
    /// Each changed path once, in the order of its first change.
    pub fn paths_of(turns: &[Self]) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let paths = turns.iter().flat_map(|turn| &turn.paths);
        paths.filter(|path| seen.insert(*path)).cloned().collect()
    }
}

/// What became of an item's edits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edits {
    Unchanged,
    Applied,
    /// On one of the run's branches.
    Committed,
    Held,
    Undone,
    /// The item did not complete. Its patch is kept.
    NotApplied,
    Discarded,
}
