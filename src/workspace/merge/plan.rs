//! Three-way merging of saved changes with a tree as it is now. Nothing in the tree is written.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::additions::{self, Edit};
use super::letter_case::Spellings;
use super::modes::{self, merged_mode};
use super::text;
use super::tree::Tree;
use crate::domain::changes::{FileChange, Version, is_same};
use crate::workspace::blobs::Blobs;
use crate::workspace::error::{Conflict, Result};

pub struct Merge<'a> {
    pub(super) tree: Tree<'a>,
    /// For each path, what the tree has and what it is to have.
    pub(super) planned: BTreeMap<String, FileChange>,
    /// The changes that are in the tree or the plan, by path and then by item.
    pub(super) changes_by_path: HashMap<String, BTreeMap<usize, Vec<FileChange>>>,
    /// The paths that each item has in `changes_by_path`.
    pub(super) paths_by_item: HashMap<usize, BTreeSet<String>>,
    pub(super) spellings: Spellings<'a>,
    keeps_additions: bool,
    /// Blobs are cached, since each item that shares a file reads the other items' versions.
    text_cache: RefCell<HashMap<String, Arc<[u8]>>>,
    union_cache: RefCell<HashMap<String, bool>>,
}

/// The item whose change is being merged.
#[derive(Clone, Copy)]
pub(super) struct Author {
    pub index: usize,
    pub keeps_additions: bool,
}

impl<'a> Merge<'a> {
    pub fn new(root: &'a Path, run_dir: &Path) -> Self {
        Self {
            tree: Tree { root, blobs: Blobs::of(run_dir) },
            planned: BTreeMap::new(),
            changes_by_path: HashMap::new(),
            paths_by_item: HashMap::new(),
            spellings: Spellings::new(root),
            keeps_additions: false,
            text_cache: RefCell::default(),
            union_cache: RefCell::default(),
        }
    }

    /// Names the run's items that are in the tree, each with its own changes against its
    /// snapshot, so that blocks added at one place can be put in item order.
    pub fn with_landed_changes(mut self, others: Vec<(usize, Vec<FileChange>)>) -> Self {
        for (index, changes) in others {
            self.note_item_changes(index, &changes);
        }
        self
    }

    /// Where both sides only added lines at one place, keeps both. That is a guess, so it suits
    /// only a merge whose result is checked.
    pub fn keeping_additions(self, keeps_additions: bool) -> Self {
        Self { keeps_additions, ..self }
    }

    /// Plans as if the tree already had these changes.
    pub fn assume(&mut self, changes: &[FileChange]) -> Result<()> {
        self.file_ops_for(usize::MAX, changes).and_then(|file_ops| self.plan(file_ops)).map(drop)
    }

    /// Like `add_item`, for changes that come after every item's.
    pub fn add(&mut self, changes: &[FileChange]) -> Result<Vec<FileChange>> {
        self.add_item(usize::MAX, changes)
    }

    /// Adds an item's changes, all or none, and returns what they do to the tree as planned so far.
    pub fn add_item(&mut self, index: usize, changes: &[FileChange]) -> Result<Vec<FileChange>> {
        let file_ops = self.file_ops_for(index, changes).and_then(|file_ops| self.plan(file_ops));
        let file_ops =
            file_ops.inspect_err(|error| tracing::debug!(index, %error, "cannot merge"))?;
        tracing::debug!(
            index,
            changes = changes.len(),
            file_ops = file_ops.len(),
            "planned a merge"
        );
        self.note_item_changes(index, changes);
        Ok(file_ops)
    }

    fn note_item_changes(&mut self, index: usize, changes: &[FileChange]) {
        for change in changes {
            let by_item = self.changes_by_path.entry(change.path.clone()).or_default();
            by_item.entry(index).or_default().push(change.clone());
            self.paths_by_item.entry(index).or_default().insert(change.path.clone());
        }
    }

    fn file_ops_for(&mut self, index: usize, changes: &[FileChange]) -> Result<Vec<FileChange>> {
        let author = Author { index, keeps_additions: self.keeps_additions };
        self.spellings.set_incoming(changes);
        let mut file_ops = Vec::new();
        for change in changes {
            let path = change.path.clone();
            let old = self.current(&path)?;
            let new = self.merged(change, old.as_ref(), Some(author))?;
            let folders = match (&old, &new) {
                (None, Some(_)) => {
                    Some(self.tree.missing_folders(&path, &self.spellings.stored(&path)))
                }
                (Some(_), None) => Some(self.tree.removed_folders(change)),
                _ => None,
            };
            file_ops.push(FileChange { path, old, new, folders, nested: None });
        }
        modes::keep_across_renames(&mut file_ops);
        Ok(file_ops)
    }

    pub(super) fn plan(&mut self, mut file_ops: Vec<FileChange>) -> Result<Vec<FileChange>> {
        file_ops.retain(|op| !is_same(op.old.as_ref(), op.new.as_ref()));
        let exists: BTreeMap<_, _> =
            file_ops.iter().map(|op| (op.path.as_str(), op.new.is_some())).collect();
        for op in file_ops.iter().filter(|op| op.new.is_some()) {
            self.check_room(&op.path, &exists)?;
        }
        self.spellings.add_planned(&file_ops);
        for op in &file_ops {
            self.planned
                .entry(op.path.clone())
                .and_modify(|earlier| {
                    earlier.new.clone_from(&op.new);
                    earlier.folders = op.folders.clone().or(earlier.folders.take());
                })
                .or_insert_with(|| op.clone());
        }
        Ok(file_ops)
    }

    /// What the whole plan does to the tree: one write or deletion for each file.
    pub fn file_ops(&self) -> Vec<FileChange> {
        let file_ops = self.planned.values();
        file_ops.filter(|op| !is_same(op.old.as_ref(), op.new.as_ref())).cloned().collect()
    }

    /// Writes the result with no record and no lock, which suits a private tree only.
    pub fn write_unguarded(&self) -> Result<()> {
        self.tree.apply_all(&self.file_ops())
    }

    /// The file at `path` as planned so far. A file that is read from the tree is stored, for undo.
    pub(super) fn current(&mut self, path: &str) -> Result<Option<Version>> {
        if !self.spellings.owns_file(path)? {
            return Ok(None);
        }
        if let Some(planned) = self.planned.get(path) {
            return Ok(planned.new.clone());
        }
        let Some((version, bytes)) = self.tree.read(path)? else { return Ok(None) };
        self.tree.blobs.put(&bytes)?;
        Ok(Some(version))
    }

    /// Applies `change` to `current`. With no `author`, as in an undo, no blocks are combined.
    pub(super) fn merged(
        &self,
        change: &FileChange,
        current: Option<&Version>,
        author: Option<Author>,
    ) -> Result<Option<Version>> {
        let path = &change.path;
        let old = change.old.as_ref();
        let new = change.new.as_ref();
        let has_link = [old, current, new].into_iter().flatten().any(Version::is_link);
        let merge_text = |current| self.merge_text(change, current, author);
        match (old, current, new) {
            // The tree has the change already.
            _ if is_same(current, new) => Ok(current.cloned()),
            // Both sides still have the file, so its text and its mode are merged separately.
            (Some(old), Some(current), Some(new)) if !has_link => {
                let blob = if current.blob == old.blob {
                    new.blob.clone()
                } else if new.blob == old.blob || new.blob == current.blob {
                    current.blob.clone()
                } else {
                    merge_text(current)?.ok_or_else(|| Conflict::Overlap.at(path))?
                };
                Ok(Some(Version::new(blob, merged_mode(current, old, new))))
            }
            // The file is as the item found it, and is created, deleted or relinked.
            _ if is_same(current, old) => Ok(new.cloned()),
            // Both sides created the file, and its git attributes say to keep the lines of both.
            (None, Some(current), Some(_))
                if !has_link && author.is_some() && self.is_union(path)? =>
            {
                let blob = merge_text(current)?.ok_or_else(|| Conflict::Created.at(path))?;
                Ok(Some(Version::new(blob, current.mode)))
            }
            (None, ..) => Err(Conflict::Created.at(path)),
            (_, None, _) => Err(Conflict::Deleted.at(path)),
            _ => Err(Conflict::Changed.at(path)),
        }
    }

    /// Returns the merged text's blob, or `None` on a conflict.
    fn merge_text(
        &self,
        change: &FileChange,
        current: &Version,
        author: Option<Author>,
    ) -> Result<Option<String>> {
        if change.old.as_ref().is_some_and(|old| !self.tree.blobs.path(&old.blob).exists()) {
            return Err(Conflict::BaseNotStored.at(&change.path));
        }
        // Items share the old text, but these two differ for each, so caching them would only take memory.
        let current = self.tree.blobs.get(&current.blob)?;
        let new = change.new.as_ref().map(|new| self.tree.blobs.get(&new.blob)).transpose()?;
        let new = new.unwrap_or_default();
        let old = self.text(change.old.as_ref())?;
        let is_union = author.is_some() && self.is_union(&change.path)?;
        let rest = match author {
            Some(Author { index, keeps_additions }) if is_union || keeps_additions => {
                let edit = Edit { index, old: &old, new: &new };
                let combine =
                    |others: &[Edit]| additions::combine(&current, edit, others, is_union);
                self.with_other_edits(&change.path, index, combine)?
            }
            _ => None,
        };
        let merged = match rest {
            Some(rest) => text::merge_rest(&rest, is_union)?,
            None => text::three_way([&current, &old, &new], is_union)?,
        };
        merged.map(|text| self.tree.blobs.put(&text)).transpose()
    }

    /// Calls `read` with the edits to `path` of every item but `index`.
    pub(super) fn with_other_edits<T>(
        &self,
        path: &str,
        index: usize,
        read: impl FnOnce(&[Edit]) -> T,
    ) -> Result<T> {
        let mut texts = Vec::new();
        for (&other, changes) in self.changes_by_path.get(path).into_iter().flatten() {
            if other != index {
                for change in changes {
                    texts.push((other, self.texts(change)?));
                }
            }
        }
        let edits = texts.iter().map(|(index, [old, new])| Edit { index: *index, old, new });
        Ok(read(&edits.collect::<Vec<_>>()))
    }

    /// A missing file reads as an empty text.
    pub(super) fn text(&self, version: Option<&Version>) -> Result<Arc<[u8]>> {
        let Some(Version { blob, .. }) = version else { return Ok(Arc::default()) };
        cached(&self.text_cache, blob, || Ok(self.tree.blobs.get(blob)?.into()))
    }

    /// The old text and the new.
    pub(super) fn texts(&self, change: &FileChange) -> Result<[Arc<[u8]>; 2]> {
        Ok([self.text(change.old.as_ref())?, self.text(change.new.as_ref())?])
    }

    pub(super) fn is_union(&self, path: &str) -> Result<bool> {
        cached(&self.union_cache, path, || text::is_union(self.tree.root, path))
    }

    /// Fails if something is in the way of a file at `path`. `adding` says which of the new operations'
    /// paths will exist.
    fn check_room(&self, path: &str, adding: &BTreeMap<&str, bool>) -> Result<()> {
        let will_exist = |path: &str| {
            let planned = || self.planned.get(path).map(|op| op.new.is_some());
            adding.get(path).copied().or_else(planned)
        };
        let folder = format!("{path}/");
        let is_planned_folder = (self.planned.range(folder.clone()..))
            .take_while(|(inside, _)| inside.starts_with(&folder))
            .any(|(inside, _)| will_exist(inside) == Some(true));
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
        let contents = || ignore::WalkBuilder::new(&full).standard_filters(false).build().flatten();
        if is_below_file || is_planned_folder || (is_folder && contents().any(stays)) {
            return Err(Conflict::Blocked.at(path));
        }
        Ok(())
    }
}

fn cached<T: Clone>(
    cache: &RefCell<HashMap<String, T>>,
    key: &str,
    find: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(value) = cache.borrow().get(key) {
        return Ok(value.clone());
    }
    let value = find()?;
    cache.borrow_mut().insert(key.to_owned(), value.clone());
    Ok(value)
}
