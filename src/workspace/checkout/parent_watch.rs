//! Noticing writes to the folders above a checkout. No such write can be merged.

use std::collections::BTreeMap;
use std::fs::{self, File, FileType};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::sys::files;
use crate::workspace::toolchain::parent_dirs::LEVELS;

/// A folder is given this time, so that any change to it shows without a look at its many links.
const UNTOUCHED: SystemTime = SystemTime::UNIX_EPOCH;

/// The entries of the folders at the start, by their paths from the tree.
#[derive(Default)]
pub struct ParentWatch(BTreeMap<PathBuf, FileType>);

impl ParentWatch {
    pub fn start(tree: &Path) -> io::Result<Self> {
        mark_untouched(tree)?;
        entries(tree).map(Self)
    }

    /// What was added, removed or replaced since the start.
    pub fn changed(&self, tree: &Path) -> io::Result<Vec<PathBuf>> {
        if is_untouched(tree) {
            return Ok(Vec::new());
        }
        let now = entries(tree)?;
        let paths = now.keys().chain(self.0.keys().filter(|path| !now.contains_key(*path)));
        Ok(paths.filter(|path| now.get(*path) != self.0.get(*path)).cloned().collect())
    }

    /// Removes what was added. Fails if anything else has changed.
    pub fn reset(&self, tree: &Path) -> io::Result<()> {
        if is_untouched(tree) {
            return Ok(());
        }
        for path in self.changed(tree)? {
            if self.0.contains_key(&path) {
                return Err(io::Error::other(format!("{} is not as it was", path.display())));
            }
            files::remove_tree(&tree.join(path))?;
        }
        mark_untouched(tree)
    }
}

fn folders() -> impl Iterator<Item = PathBuf> {
    (1..=LEVELS.len()).map(|levels| std::iter::repeat_n("..", levels).collect())
}

fn is_untouched(tree: &Path) -> bool {
    let time_of = |dir| tree.join(dir).metadata().and_then(|it| it.modified()).ok();
    folders().all(|dir| time_of(dir) == Some(UNTOUCHED))
}

fn mark_untouched(tree: &Path) -> io::Result<()> {
    folders().try_for_each(|dir| File::open(tree.join(dir))?.set_modified(UNTOUCHED))
}

fn entries(tree: &Path) -> io::Result<BTreeMap<PathBuf, FileType>> {
    let mut found = BTreeMap::new();
    for dir in folders() {
        for entry in fs::read_dir(tree.join(&dir))? {
            let entry = entry?;
            found.insert(dir.join(entry.file_name()), entry.file_type()?);
        }
    }
    Ok(found)
}
