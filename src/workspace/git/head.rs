//! Whether the user's checkout has moved in a way that a three-way merge does not cover.

use std::fs;
use std::path::{Path, PathBuf};

use super::command::ask;
use super::repository::is_part_of;
use crate::domain::changes::FileChange;
use crate::domain::git_head::GitHead;

/// The file that git keeps while an operation is under way, and the name of that operation.
const OPERATIONS: [(&str, &str); 7] = [
    ("rebase-apply/applying", "git am"),
    ("rebase-apply", "rebase"),
    ("rebase-merge", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

pub fn read(project: &Path) -> GitHead {
    let exists = project.is_dir();
    let Some((top, git_dir)) = project.ancestors().find_map(|top| Some((top, git_dir_at(top)?)))
    else {
        return GitHead { exists, ..GitHead::default() };
    };
    let branch = ask(top, &["symbolic-ref", "--quiet", "HEAD"]);
    let commit = ask(top, &["rev-parse", "--quiet", "--verify", "HEAD"]);
    let operation = OPERATIONS.iter().find(|(file, _)| git_dir.join(file).exists());
    GitHead {
        exists,
        repository: Some(top.to_owned()).filter(|top| top.to_str().is_some()),
        branch: branch.map(|name| name.strip_prefix("refs/heads/").unwrap_or(&name).to_owned()),
        commit,
        operation: operation.map(|(_, name)| (*name).to_owned()),
    }
}

/// How HEAD has changed, as part of a sentence, if that makes a merge unsafe.
pub fn change_since(project: &Path, since: &GitHead) -> Option<String> {
    if !since.exists {
        return None;
    }
    let now = read(project);
    if !now.exists {
        return Some(format!("the project's folder {} is gone", project.display()));
    }
    if now.repository != since.repository {
        return None;
    }
    let top = now.repository.as_deref()?;
    let cause = cause(top, since, &now)?;
    is_part_of(top, project).then_some(cause)
}

/// Like `change_since`, for the submodules and nested repositories that hold `files`.
pub fn nested_change(project: &Path, files: &[FileChange]) -> Option<String> {
    let mut starts: Vec<_> = files.iter().filter_map(|file| file.nested.as_deref()).collect();
    starts.dedup();
    starts.into_iter().find_map(|since| {
        let top = since.repository.as_deref()?;
        let name = top.strip_prefix(project).ok()?.display();
        Some(format!("in the repository {name}, {}", change_since(top, since)?))
    })
}

fn cause(top: &Path, since: &GitHead, now: &GitHead) -> Option<String> {
    if let Some(operation) = &now.operation
        && now.operation != since.operation
    {
        return Some(format!("a {operation} is now under way in the project"));
    }
    if now.commit == since.commit {
        return None;
    }
    let resolve = |name: String| ask(top, &["rev-parse", "--quiet", "--verify", &name]);
    // A repository that lacks the starting commit is a new one, and says nothing about the files.
    let start = since.commit.as_ref()?;
    let start_tree = resolve(format!("{start}^{{tree}}"))?;
    let was_renamed = || match (&since.branch, &now.branch) {
        (Some(old), Some(_)) => resolve(format!("refs/heads/{old}")).is_none(),
        _ => false,
    };
    let switched = || {
        let kind = if since.branch.is_some() { "branch " } else { "" };
        format!("the run started on {kind}{}, and the project is now on {}", name(since), name(now))
    };
    if now.branch != since.branch && !was_renamed() {
        return Some(switched());
    }
    let Some(commit) = &now.commit else { return Some(switched()) };
    let follows = ask(top, &["merge-base", "--is-ancestor", start, commit]).is_some()
        || resolve(format!("{commit}^{{tree}}")) == Some(start_tree)
        || now.branch.as_ref().is_some_and(|branch| was_amended(top, branch, start));
    if follows {
        return None;
    }
    Some(match &now.branch {
        Some(branch) if now.branch == since.branch => format!(
            "branch {branch} was reset or rewritten: the run started at commit {}, and it is now at {}",
            short(start),
            short(commit)
        ),
        _ => switched(),
    })
}

/// Whether only commits have moved the branch since `start`. Only the reflog tells an amend
/// from a reset to a commit with the same parents.
fn was_amended(top: &Path, branch: &str, start: &str) -> bool {
    let branch = format!("refs/heads/{branch}");
    let args = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", &branch, "--"];
    let log = ask(top, &args).unwrap_or_default();
    let mut entries = log.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
    entries
        .find(|(commit, action)| *commit == start || !action.starts_with("commit"))
        .is_some_and(|(commit, _)| commit == start)
}

fn name(git_head: &GitHead) -> String {
    let commit = short(git_head.commit.as_deref().unwrap_or_default());
    git_head.branch.clone().unwrap_or_else(|| format!("the detached commit {commit}"))
}

fn short(commit: &str) -> &str {
    commit.get(..12).unwrap_or(commit)
}

/// In a linked worktree or a submodule, `.git` is a file that names the folder.
fn git_dir_at(top: &Path) -> Option<PathBuf> {
    let dir = match fs::read_to_string(top.join(".git")) {
        Ok(text) => top.join(text.trim_end().strip_prefix("gitdir: ")?),
        Err(_) => top.join(".git"),
    };
    dir.join("HEAD").exists().then_some(dir)
}
