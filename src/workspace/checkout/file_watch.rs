//! Noticing writes to a workspace's copies of ignored files.
//!
//! Such a write is never merged, so a check that depends on it would pass here and nowhere else.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::workspace::disk::entries;

/// Names that are written by merely using a package.
const BY_PRODUCTS: [&str; 7] =
    ["__pycache__", ".cache", ".vite", ".vite-temp", ".tmp", ".lock", ".pytest_cache"];

/// A hash of each file's path, size, mode and time. Copied files keep their originals' times, so a
/// write shows however soon it comes.
#[derive(Default)]
pub struct FileWatch {
    tops: Vec<PathBuf>,
    stamps: HashSet<u64>,
}

impl FileWatch {
    /// `tops` are files and folders, from the tree.
    pub fn start<'a>(tree: &Path, tops: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let tops: Vec<_> = tops.into_iter().cloned().collect();
        let mut stamps = HashSet::new();
        visit(tree, &tops, |_, stamp| _ = stamps.insert(stamp));
        Self { tops, stamps }
    }

    /// The files that were written since the start, or all the tops if files were only removed.
    pub fn changed(&self, tree: &Path) -> Vec<PathBuf> {
        let mut written = Vec::new();
        let mut count = 0;
        visit(tree, &self.tops, |path, stamp| {
            count += 1;
            if !self.stamps.contains(&stamp) {
                written.push(path.to_owned());
            }
        });
        if written.is_empty() && count < self.stamps.len() { self.tops.clone() } else { written }
    }
}

fn visit(tree: &Path, tops: &[PathBuf], mut found: impl FnMut(&Path, u64)) {
    let mut waiting = tops.to_vec();
    while let Some(path) = waiting.pop() {
        let full = tree.join(&path);
        let Ok(metadata) = full.symlink_metadata() else { continue };
        if metadata.is_dir() {
            let names = entries(&full).map(|entry| entry.file_name());
            let names = names.filter(|name| BY_PRODUCTS.iter().all(|other| name != other));
            waiting.extend(names.map(|name| path.join(name)));
        } else {
            let mut hasher = DefaultHasher::new();
            (&path, metadata.len(), metadata.mode(), metadata.modified().ok()).hash(&mut hasher);
            found(&path, hasher.finish());
        }
    }
}
