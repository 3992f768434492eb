//! Keeping a check honest: protected files must not sway it, and it must not change the files that
//! it judges, as a check with `--fix` does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Checkout;
use super::inventory::Status;
use crate::domain::changes::FileChange;
use crate::workspace::disk::{content_of, remove_tree};
use crate::workspace::error::Result;
use crate::workspace::protect::Protected;
use crate::workspace::relocate;

/// Git's id of each edited file before a check, by its path from the root.
pub struct Edited(BTreeMap<PathBuf, Option<String>>);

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

    pub fn note_edited(&self, changes: &[FileChange]) -> Edited {
        let paths = changes.iter().map(|change| self.source.prefix.join(&change.path));
        Edited(paths.map(|path| (path.clone(), self.id_of(&path))).collect())
    }

    /// The files that are no longer as they will land. The next reset reuses this scan, so nothing
    /// may write to the tree until then.
    pub fn rewritten_since(&mut self, Edited(mut expected): Edited) -> Result<Vec<String>> {
        let status = self.status()?;
        let others = status.touched.iter().chain(&status.removed);
        for path in others.filter(|path| !self.moved_links.contains(*path)) {
            let original = self.inventory.object(path).map(|object| object.id.clone());
            expected.entry(path.clone()).or_insert(original);
        }
        self.cached_status = Some(status);
        expected.retain(|path, id| self.id_of(path) != *id);
        let prefix = &self.source.prefix;
        let name = |path: &PathBuf| path.strip_prefix(prefix).unwrap_or(path).display().to_string();
        Ok(expected.keys().map(name).collect())
    }

    fn id_of(&self, path: &Path) -> Option<String> {
        let full = self.tree.join(path);
        if !full.is_file() && !full.is_symlink() {
            return None;
        }
        Some(self.source.repository.template.blob_id(&content_of(&full).ok()?))
    }
}
