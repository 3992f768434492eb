//! The repositories that a subagent sees. No change to them outlasts the item.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::workspace::disk::remove_tree;
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::git::command::Git;
use crate::workspace::git::repository::Repository;
use crate::workspace::snapshot::SnapshotInfo;

pub const GIT_DIR: &str = ".git";
pub const INDEX: &str = "index";

/// The mode and bytes of everything in a repository but its index.
type Contents = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// A repository as it was made. Seeing that it is unchanged costs far less than making another.
pub struct Pristine {
    commit: String,
    contents: Contents,
}

impl Pristine {
    /// Makes the repository at `git_dir`, with no index. It ignores the `kept` paths.
    pub fn create(
        source: &SnapshotInfo,
        git_dir: &Path,
        commit: &str,
        kept: &BTreeSet<PathBuf>,
    ) -> Result<Option<Self>> {
        remove_tree(git_dir)?;
        let mut template = source.repository.template.reading_from(&source.store());
        template.excludes.extend(kept.iter().map(|path| format!("\n{}", ignore_pattern(path))));
        template.create(git_dir)?;
        source.repository.refs.write(git_dir, commit).map_err(WorkspaceError::at(git_dir))?;
        Ok(contents(git_dir, |_| true).map(|contents| Self { commit: commit.to_owned(), contents }))
    }

    pub fn matches(&self, git_dir: &Path, commit: &str) -> bool {
        let is_expected = |path: &Path| self.contents.contains_key(path);
        self.commit == commit && contents(git_dir, is_expected).as_ref() == Some(&self.contents)
    }
}

/// Makes a submodule's repository at `top`, so that git run among its files sees its history.
pub fn create_nested(
    source: &SnapshotInfo,
    nested: &Repository,
    top: &Path,
    tree: &str,
) -> Result<()> {
    let git_dir = top.join(GIT_DIR);
    remove_tree(&git_dir)?;
    let mut template = nested.template.reading_from(&source.store());
    template.alternates.extend(source.repository.template.alternates.clone());
    template.create(&git_dir)?;
    let commit = nested.commit_of(tree, Git::private(&git_dir, top)?)?;
    nested.refs.write(&git_dir, &commit).map_err(WorkspaceError::at(&git_dir))?;
    Git::private(&git_dir, top)?.run(&["reset", "--quiet"]).map(drop)
}

/// An ignore pattern for exactly this path from the root.
fn ignore_pattern(path: &Path) -> String {
    let escape = |c: char| if r"\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string() };
    let escaped: String = path.to_string_lossy().chars().map(escape).collect();
    format!("/{}", escaped.trim_end_matches('/'))
}

/// Returns `None` at the first entry that is unexpected, or is not a plain file or folder.
fn contents(git_dir: &Path, is_expected: impl Fn(&Path) -> bool) -> Option<Contents> {
    let mut found = Contents::new();
    let mut waiting = vec![git_dir.to_owned()];
    let index = git_dir.join(INDEX);
    while let Some(path) = waiting.pop() {
        let metadata = path.symlink_metadata().ok()?;
        if !is_expected(&path) || !(metadata.is_dir() || metadata.is_file()) {
            return None;
        }
        let mut bytes = Vec::new();
        if metadata.is_file() {
            bytes = fs::read(&path).ok()?;
        } else {
            for entry in fs::read_dir(&path).ok()? {
                let inner = entry.ok()?.path();
                if inner != index {
                    waiting.push(inner);
                }
            }
        }
        found.insert(path, (metadata.mode(), bytes));
    }
    Some(found)
}
