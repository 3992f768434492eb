//! One slot's private copy of the project, reset between items.
//!
//! It has two repositories. Ours, outside the tree, finds what changed. The subagent gets a
//! new one for each item, so nothing that it does with git can reach anyone else.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::git::{Git, pattern_for};
use super::snapshot::{SLOT_PREFIX, Source};
use super::{Result, WorkspaceError, relocate};
use crate::sys::files;

pub struct Checkout {
    pub(super) source: Source,
    dir: PathBuf,
    /// The copy of the source's root.
    pub tree: PathBuf,
    /// The snapshot that the tree was last reset to.
    pub(super) commit: String,
    /// The folders of that snapshot.
    folders: Vec<PathBuf>,
    /// Patterns for files that are neither cleaned away nor counted as edits.
    kept: Vec<String>,
    /// Until its changes are saved, the folder is not removed.
    pub has_unsaved_work: bool,
}

impl Checkout {
    pub fn create(source: &Source) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix(SLOT_PREFIX)
            .tempdir_in(&source.work_dir)
            .map_err(WorkspaceError::at(&source.work_dir))?
            .keep();
        // Some tools name things after the project's folder.
        let tree = dir.join("tree").join(source.root.file_name().unwrap_or("project".as_ref()));
        let kept = source.extras.paths().map(|path| pattern_for(path)).collect();
        let checkout = Self {
            source: source.clone(),
            dir,
            tree,
            commit: String::new(),
            folders: Vec::new(),
            kept,
            has_unsaved_work: false,
        };
        fs::create_dir_all(&checkout.tree).map_err(WorkspaceError::at(&checkout.tree))?;
        source.template.reading_from(&source.store()).create(&checkout.store())?;
        Ok(checkout)
    }

    /// Where the subagent starts.
    pub fn project(&self) -> PathBuf {
        self.tree.join(&self.source.prefix).components().collect()
    }

    pub fn reset(&mut self, commit: &str) -> Result<()> {
        let own_repository = self.tree.join(".git");
        self.check_tree()?;
        files::remove_tree(&own_repository).map_err(WorkspaceError::at(&own_repository))?;
        self.git()?.run(&["read-tree", "--reset", "-u", commit])?;
        self.git()?.run(&self.sparing_kept(&["clean", "-ffdxq"]))?;
        self.remove_inner_repositories(commit)?;
        commit.clone_into(&mut self.commit);
        let mut template = self.source.template.reading_from(&self.source.store());
        template.excludes = [template.excludes, self.kept.join("\n")].join("\n");
        template.create(&own_repository)?;
        fs::write(own_repository.join("refs/heads/subagent"), commit)
            .and_then(|()| {
                copy_with_time(&self.store().join("index"), &own_repository.join("index"))
            })
            .and_then(|()| fs::create_dir_all(self.project()))
            .and_then(|()| self.source.extras.provide(&self.source.extras_root, &self.tree))
            .map_err(WorkspaceError::at(&self.tree))
    }

    /// `git clean` spares a `.git` in a tracked folder, which would capture the next item's git.
    fn remove_inner_repositories(&mut self, commit: &str) -> Result<()> {
        if self.commit != commit {
            self.folders =
                self.git()?.paths(&["ls-tree", "-r", "-d", "-z", "--name-only", commit])?;
        }
        for folder in self.folders.iter().map(|folder| self.tree.join(folder)) {
            let inner = folder.join(".git");
            if inner.symlink_metadata().is_ok()
                && folder.canonicalize().is_ok_and(|real| real == folder)
            {
                files::remove_tree(&inner).map_err(WorkspaceError::at(&inner))?;
            }
        }
        Ok(())
    }

    /// If the tree became a link, git would go on to clean whatever it points to.
    pub(super) fn check_tree(&self) -> Result<()> {
        match self.tree.canonicalize() {
            Ok(real) if real == self.tree => Ok(()),
            _ => Err(WorkspaceError::Conflict(
                self.tree.display().to_string(),
                "was removed or replaced",
            )),
        }
    }

    /// Makes what a set-up command left behind part of the workspace.
    pub fn keep_untracked(&mut self) -> Result<()> {
        let untracked = self.git()?.paths(&self.sparing_kept(&[
            "ls-files",
            "-z",
            "--others",
            "--directory",
            "--no-empty-directory",
            "--exclude=__pycache__",
        ]))?;
        self.kept.extend(untracked.iter().map(|path| pattern_for(path)));
        Ok(())
    }

    /// `PATH`, and `VIRTUAL_ENV`, so that the workspace's own tools run.
    pub fn variables(&self, path: &OsString) -> Vec<(String, OsString)> {
        let environment = self.source.extras.environment(&self.tree, &self.source.prefix);
        let moved = std::env::split_paths(path)
            .map(|dir| relocate::path(&dir, &self.source.root, &self.tree));
        let path = std::env::join_paths(environment.iter().map(|dir| dir.join("bin")).chain(moved))
            .unwrap_or_else(|_| path.clone());
        [("PATH".to_owned(), path)]
            .into_iter()
            .chain(environment.map(|dir| ("VIRTUAL_ENV".to_owned(), dir.into())))
            .collect()
    }

    pub(super) fn git(&self) -> Result<Git> {
        Git::private(&self.store(), &self.tree)
    }

    /// On the command line, where no `.gitignore` can overrule them.
    pub(super) fn sparing_kept(&self, args: &[&str]) -> Vec<String> {
        args.iter()
            .map(|arg| (*arg).to_owned())
            .chain(self.kept.iter().map(|pattern| format!("--exclude={pattern}")))
            .collect()
    }

    fn store(&self) -> PathBuf {
        self.dir.join("git")
    }
}

/// Git compares an index's time with its files' to know which it can trust.
fn copy_with_time(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(from.metadata()?.modified()?)
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if !self.has_unsaved_work {
            let _ = files::remove_tree(&self.dir);
        }
    }
}
