//! Three-way merging of saved changes with a tree as it is now. Nothing in the tree is written.

use std::collections::BTreeMap;
use std::path::Path;

use super::blobs::Blobs;
use super::git::Git;
use super::tree::Tree;
use super::{Result, WorkspaceError};
use crate::domain::changes::{FileChange, Version, is_same};

pub struct Merge<'a> {
    pub(super) tree: Tree<'a>,
    /// For each path, what the tree has and what it is to have.
    planned: BTreeMap<String, FileChange>,
}

impl<'a> Merge<'a> {
    pub fn new(root: &'a Path, run_dir: &Path) -> Self {
        Self { tree: Tree { root, blobs: Blobs::of(run_dir) }, planned: BTreeMap::new() }
    }

    /// Adds one item's changes, all or none, and returns what they do to the tree as planned so far.
    pub fn add(&mut self, changes: &[FileChange]) -> Result<Vec<FileChange>> {
        let mut steps = Vec::new();
        for change in changes {
            let current = self.current(&change.path)?;
            let merged = self.merged(change, current.as_ref())?;
            if !is_same(merged.as_ref(), current.as_ref()) {
                steps.push(FileChange { path: change.path.clone(), old: current, new: merged });
            }
        }
        let mut planned = self.planned.clone();
        for step in &steps {
            planned
                .entry(step.path.clone())
                .and_modify(|earlier| earlier.new.clone_from(&step.new))
                .or_insert_with(|| step.clone());
        }
        steps
            .iter()
            .filter(|step| step.new.is_some())
            .try_for_each(|step| self.check_room(&step.path, &planned))?;
        self.planned = planned;
        Ok(steps)
    }

    pub(super) fn steps(&self) -> Vec<FileChange> {
        self.planned
            .values()
            .filter(|step| !is_same(step.old.as_ref(), step.new.as_ref()))
            .cloned()
            .collect()
    }

    /// Writes the result with no record and no lock, which suits a private tree only.
    pub fn write_unguarded(&self) -> Result<()> {
        Tree::in_order(&self.steps()).try_for_each(|step| self.tree.apply(step))
    }

    /// What is about to be replaced is kept, for undo.
    fn current(&self, path: &str) -> Result<Option<Version>> {
        if let Some(planned) = self.planned.get(path) {
            return Ok(planned.new.clone());
        }
        self.tree
            .read(path)?
            .map(|(version, bytes)| self.tree.blobs.put(&bytes).map(|_| version))
            .transpose()
    }

    fn merged(&self, change: &FileChange, current: Option<&Version>) -> Result<Option<Version>> {
        let conflict = |why| WorkspaceError::Conflict(change.path.clone(), why);
        let (old, new) = (change.old.as_ref(), change.new.as_ref());
        match (old, current, new) {
            _ if is_same(current, new) => Ok(current.cloned()),
            (Some(old), Some(current), Some(new))
                if ![old, current, new].iter().any(|version| version.is_link()) =>
            {
                let blob = match (
                    current.blob == old.blob,
                    new.blob == old.blob || new.blob == current.blob,
                ) {
                    (true, _) => new.blob.clone(),
                    (false, true) => current.blob.clone(),
                    (false, false) => self
                        .merge_text([current, old, new])?
                        .ok_or_else(|| conflict("was changed meanwhile, in the same place"))?,
                };
                // Only the executable bits are an edit; the rest of the mode is the user's.
                let mode = match (old.is_executable(), new.is_executable()) {
                    (false, true) => current.mode | (current.mode & 0o444) >> 2,
                    (true, false) => current.mode & !0o111,
                    _ => current.mode,
                };
                Ok(Some(Version { blob, mode }))
            }
            _ if is_same(current, old) => Ok(new.cloned()),
            (None, ..) => Err(conflict("was created meanwhile")),
            (_, None, _) => Err(conflict("was deleted meanwhile")),
            _ => Err(conflict("was changed meanwhile")),
        }
    }

    /// `None` on a conflict, which any two changes to a binary file are.
    fn merge_text(&self, sides: [&Version; 3]) -> Result<Option<String>> {
        let blobs = &self.tree.blobs;
        sides.iter().try_for_each(|side| blobs.get(&side.blob).map(drop))?;
        let args: Vec<_> = ["merge-file", "--stdout", "--quiet"]
            .map(Into::into)
            .into_iter()
            .chain(sides.map(|side| blobs.path(&side.blob)))
            .collect();
        let output = Git::bare(Path::new("/"))?.output(&args, &[])?;
        output.status.success().then(|| blobs.put(&output.stdout)).transpose()
    }

    fn check_room(&self, path: &str, planned: &BTreeMap<String, FileChange>) -> Result<()> {
        let will_exist = |path: &str| planned.get(path).map(|step| step.new.is_some());
        let is_below_file =
            self.tree.blocking_parent(path).is_some_and(|parent| will_exist(parent) != Some(false))
                || path.match_indices('/').any(|(at, _)| will_exist(&path[..at]) == Some(true));
        let full = self.tree.root.join(path);
        let is_folder = self.tree.blocking_parent(path).is_none()
            && full.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
        let stays = |entry: ignore::DirEntry| {
            let inside = entry.path().strip_prefix(self.tree.root).ok().and_then(Path::to_str);
            !entry.file_type().is_some_and(|kind| kind.is_dir())
                && inside.and_then(will_exist) != Some(false)
        };
        if is_below_file
            || (is_folder
                && ignore::WalkBuilder::new(&full)
                    .standard_filters(false)
                    .build()
                    .flatten()
                    .any(stays))
        {
            return Err(WorkspaceError::Conflict(
                path.to_owned(),
                "is blocked by a folder, file or link that is in its way",
            ));
        }
        Ok(())
    }
}
