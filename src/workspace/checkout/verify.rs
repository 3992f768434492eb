//! Keeping a check honest: protected files must not sway it, and it must not change the files that
//! it judges, as a check with `--fix` does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::Checkout;
use super::inventory::Status;
use crate::domain::changes::FileChange;
use crate::sys::files;
use crate::workspace::build_artifacts::{is_binary, is_build_output, is_lock_file, is_rebuildable};
use crate::workspace::disk::{content_of, make_folder, remove_tree};
use crate::workspace::error::{Conflict, Result, WorkspaceError};
use crate::workspace::protect::Protected;
use crate::workspace::relocate;
use crate::workspace::task_text::names_file;

/// Git's id of each edited file before a check, by its path from the root.
pub struct Edited(BTreeMap<PathBuf, Option<String>>);

const ASIDE_FOLDER: &str = "aside";

/// Files that were taken out of the tree, by their paths from the root. The next such set replaces them.
pub struct Aside(Vec<PathBuf>);

impl Aside {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Checkout {
    /// A node cannot see the project, so on a node the patterns' links are followed in the checkout.
    pub fn protected(&self, patterns: &[String]) -> std::result::Result<Protected, globset::Error> {
        if !self.source.is_on_node {
            return Protected::new(patterns, &self.source.project());
        }
        let inward = |pattern: &String| relocate::text(pattern, &self.source.root, &self.tree);
        Protected::new(&patterns.iter().map(inward).collect::<Vec<_>>(), &self.project())
    }

    /// Removes new ignored files under protected paths. They are never merged, so `verify` must
    /// not see them.
    pub fn remove_ignored(&self, status: &Status, protected: &Protected) -> Result<()> {
        for top in &status.added {
            for path in self.files_below(top, |_| false)? {
                if path.strip_prefix(&self.source.prefix).is_ok_and(|path| protected.covers(path)) {
                    remove_tree(&self.tree.join(&path))?;
                }
            }
        }
        Ok(())
    }

    /// A subagent may have written the project's path, or have had git put it back.
    pub fn point_changes_at_checkout(&self, status: &Status, changes: &[FileChange]) -> Result<()> {
        let written = changes.iter().filter(|change| change.new.is_some());
        let written = written.map(|change| self.source.prefix.join(&change.path));
        let touched = status.touched.iter().filter(|path| self.repointed_files.contains(*path));
        written.chain(touched.cloned()).try_for_each(|path| self.point_at_checkout(&path).map(drop))
    }

    pub fn note_edited(&self, changes: &[FileChange]) -> Edited {
        let paths = changes.iter().map(|change| self.source.prefix.join(&change.path));
        Edited(paths.map(|path| (path.clone(), self.id_of(&path))).collect())
    }

    /// The files that are no longer as they will land, less what any run of a check would write. The
    /// next reset reuses this scan, so nothing may write to the tree until then.
    pub fn rewritten_since(
        &mut self,
        Edited(mut expected): Edited,
        task: &str,
    ) -> Result<Vec<PathBuf>> {
        let status = self.status()?;
        let others = status.touched.iter().chain(&status.removed);
        for path in others.filter(|path| !self.repointed_links.contains(*path)) {
            let original = self.inventory.object(path).map(|object| object.id.clone());
            expected.entry(path.clone()).or_insert(original);
        }
        self.cached_status = Some(status);
        expected.retain(|path, id| self.id_of(path) != *id && !self.is_by_product(path, task));
        Ok(expected.into_keys().collect())
    }

    /// A tool that fixes files works on text, so a binary file that changes is a program or a database.
    fn is_by_product(&self, path: &Path, task: &str) -> bool {
        let inside = path.strip_prefix(&self.source.prefix).unwrap_or(path);
        is_rebuildable(&self.tree, path)
            || is_lock_file(path)
            || (is_build_output(inside) && !names_file(task, inside))
            || is_binary(&self.tree.join(path))
    }

    /// The paths from the project, for a message.
    pub fn names(&self, paths: &[PathBuf]) -> Vec<String> {
        let prefix = &self.source.prefix;
        let name = |path: &PathBuf| path.strip_prefix(prefix).unwrap_or(path).display().to_string();
        paths.iter().map(name).collect()
    }

    pub fn set_aside(&mut self, mut paths: Vec<PathBuf>) -> Result<Aside> {
        paths.retain(|path| {
            let full = self.tree.join(path);
            let folder = files::parent(&full);
            full.symlink_metadata().is_ok()
                && folder.canonicalize().is_ok_and(|real| real == folder)
        });
        if paths.is_empty() {
            return Ok(Aside(paths));
        }
        self.cached_status = None;
        let folder = self.slot.join(ASIDE_FOLDER);
        remove_tree(&folder)?;
        fs::create_dir(&folder).map_err(WorkspaceError::at(&folder))?;
        for (index, path) in paths.iter().enumerate() {
            let full = self.tree.join(path);
            fs::rename(&full, folder.join(index.to_string())).map_err(WorkspaceError::at(&full))?;
        }
        Ok(Aside(paths))
    }

    pub fn put_back(&self, Aside(paths): Aside) -> Result<Vec<PathBuf>> {
        let folder = self.slot.join(ASIDE_FOLDER);
        for (index, path) in paths.iter().enumerate() {
            let full = self.tree.join(path);
            if !make_folder(files::parent(&full)) {
                return Err(Conflict::ParentNotFolder.at(&path.to_string_lossy()));
            }
            remove_tree(&full)?;
            fs::rename(folder.join(index.to_string()), &full).map_err(WorkspaceError::at(&full))?;
        }
        Ok(paths)
    }

    /// The project's files that the checkout lacks, and that a check which printed `text` may need.
    pub fn likely_missing(&self, text: &str) -> Vec<String> {
        self.source.absent.likely_needed(&self.project(), text)
    }

    /// Whether `file` is a script outside the checkout that would lead a check to the original.
    pub fn leads_to_project(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|real| {
            !real.starts_with(&self.slot) && self.project_paths.is_named_by_script(&real)
        })
    }

    fn id_of(&self, path: &Path) -> Option<String> {
        let full = self.tree.join(path);
        if !full.is_file() && !full.is_symlink() {
            return None;
        }
        let bytes = self.project_paths.in_project(content_of(&full).ok()?);
        Some(self.source.repository.template.blob_id(&bytes))
    }
}
