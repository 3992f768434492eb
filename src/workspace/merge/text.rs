//! Merging the text of one file, with git.

use std::fs;
use std::path::Path;

use super::additions::MergeInput;
use crate::workspace::disk::temp_dir;
use crate::workspace::error::{Result, WorkspaceError};
use crate::workspace::git::command::Git;
use crate::workspace::git::repository::Template;

/// Whether the attributes give `path` git's `union` driver.
pub fn is_union(root: &Path, path: &str) -> Result<bool> {
    let args = ["check-attr", "-z", "merge", "--", path];
    let answer = Git::users(root)?.run(&args).or_else(|_| {
        // Git reads attributes only in a repository, so it is lent an empty one.
        let store = temp_dir()?;
        Template::default().create(store.path())?;
        Git::users(root)?.env("GIT_DIR", store.path()).env("GIT_WORK_TREE", root).run(&args)
    })?;
    Ok(answer.ends_with(b"\0merge\0union\0"))
}

/// Returns `None` on a conflict, which any two changes to a binary file are.
pub fn three_way([current, old, new]: [&[u8]; 3], is_union: bool) -> Result<Option<Vec<u8>>> {
    if new == old || new == current {
        return Ok(Some(current.to_vec()));
    }
    let folder = temp_dir()?;
    for (name, text) in [("current", current), ("old", old), ("new", new)] {
        fs::write(folder.path().join(name), text).map_err(WorkspaceError::at(folder.path()))?;
    }
    // In the diff3 style, git leaves the lines that both sides share in each side.
    let style: &[&str] = if is_union { &["--union", "--diff3"] } else { &[] };
    let args = [&["merge-file", "--stdout", "--quiet"], style, &["current", "old", "new"]].concat();
    let output = Git::isolated(folder.path())?.checked(&args, &[], |_| true)?;
    Ok(output.status.success().then_some(output.stdout))
}

/// Merges what `additions` left to merge.
pub fn merge_rest(rest: &MergeInput, is_union: bool) -> Result<Option<Vec<u8>>> {
    let merged = three_way([&rest.current, &rest.old, &rest.new], is_union)?;
    Ok(merged.map(|merged| rest.finish(merged)))
}
