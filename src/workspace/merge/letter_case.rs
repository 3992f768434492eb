//! Planning for a tree in which `Notes.md` and `notes.md` are one file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::domain::changes::FileChange;
use crate::sys::names::{self, CaseResolver};
use crate::workspace::error::{Conflict, Result};

/// For each case-folded path, its spellings, and whether each spelling will have a file.
type ByFoldedPath = HashMap<String, HashMap<String, bool>>;

pub struct Spellings<'a> {
    root: &'a Path,
    ignores_case: bool,
    planned: ByFoldedPath,
    /// The changes that are about to be planned.
    incoming: ByFoldedPath,
    speller: CaseResolver,
}

impl<'a> Spellings<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            ignores_case: names::ignores_case(root),
            planned: HashMap::new(),
            incoming: HashMap::new(),
            speller: CaseResolver::default(),
        }
    }

    pub fn set_incoming(&mut self, changes: &[FileChange]) {
        if self.ignores_case {
            self.incoming = HashMap::new();
            insert(&mut self.incoming, changes);
        }
    }

    pub fn add_planned(&mut self, file_ops: &[FileChange]) {
        if self.ignores_case {
            insert(&mut self.planned, file_ops);
        }
    }

    /// The path as the disk spells it.
    pub fn stored(&mut self, path: &str) -> PathBuf {
        if self.ignores_case {
            self.speller.as_stored(self.root, path.as_ref())
        } else {
            path.into()
        }
    }

    /// Whether a file that is read at `path` belongs to this spelling, and not to another.
    ///
    /// A rename that changes only the case is a removal and an addition. The new name would read as
    /// the old file, so it would seem to be there already, and only the removal would be made.
    pub fn owns_file(&mut self, path: &str) -> Result<bool> {
        if !self.ignores_case {
            return Ok(true);
        }
        let key = names::folded(path);
        let planned = self.planned.get(&key);
        let mut others = planned.cloned().unwrap_or_default();
        others.extend(self.incoming.get(&key).cloned().unwrap_or_default());
        let stays = others.remove(path) == Some(true);
        if stays && others.values().any(|stays| *stays) {
            return Err(Conflict::CaseCollision.at(path));
        }
        let name = Path::new(path).file_name();
        Ok(if others.is_empty() {
            true
        } else if let Some(planned) = planned {
            planned.contains_key(path)
        } else if others.keys().all(|other| Path::new(other).file_name() == name) {
            // A folder is renamed. Ignored files may keep its old name on the disk, even afterwards.
            !stays
        } else {
            self.stored(path).file_name() == name
        })
    }
}

fn insert(spellings: &mut ByFoldedPath, changes: &[FileChange]) {
    for FileChange { path, new, .. } in changes {
        spellings.entry(names::folded(path)).or_default().insert(path.clone(), new.is_some());
    }
}
