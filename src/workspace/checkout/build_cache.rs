//! What builds have left in a checkout's ignored paths, kept from one item to the next.
//!
//! Build tools go by times, so each source that changes is made newer than all that was built from
//! it. Where a time cannot tell a tool to build again, the output is dropped.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use crate::workspace::build_artifacts::{is_package_folder, is_rebuildable};
use crate::workspace::disk::{content_of, has_extension, remove_tree};
use crate::workspace::error::{Result, WorkspaceError};

/// A Makefile seldom lists these among an object's sources.
#[rustfmt::skip]
const UNLISTED_INPUTS: &[&str] = &["h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tpp", "def", "mk", "mak"];
const MAKEFILES: [&str; 3] = ["Makefile", "makefile", "GNUmakefile"];

/// A file's inode and its time of change, which no program can set back.
type Stamp = (u64, i64, i64);

/// One content that a source has had, and all that mypy and Python's own cache know it by.
#[derive(PartialEq)]
pub struct Seen {
    pub second: i64,
    pub size: u64,
    /// Git's id of the content.
    pub id: String,
}

/// All paths are relative to the tree.
#[derive(Default)]
pub struct BuildCache {
    /// The ignored files and folders that the last reset left.
    tops: BTreeSet<PathBuf>,
    /// All that was at or below those. A folder has no stamp.
    entries: HashMap<PathBuf, Option<Stamp>>,
    /// The ignored files that the subagent, and not a check, has written since.
    pub by_subagent: HashSet<PathBuf>,
    /// The sources that the present job has changed.
    pub edited: BTreeSet<PathBuf>,
    seen: HashMap<PathBuf, Vec<Seen>>,
}

impl BuildCache {
    pub fn is_empty(&self) -> bool {
        self.tops.is_empty()
    }

    /// Whether the path is as the last reset left it.
    pub fn holds(&self, tree: &Path, path: &Path) -> bool {
        self.entries.get(path).is_some_and(|stamp| {
            stamp.is_none() || tree.join(path).symlink_metadata().ok().map(stamp_of) == *stamp
        })
    }

    /// Keeps those of the new, ignored paths that a build made, and returns them.
    pub fn renew(
        &mut self,
        tree: &Path,
        ignored: impl Iterator<Item = PathBuf>,
    ) -> &BTreeSet<PathBuf> {
        let ignored: BTreeSet<_> = ignored.collect();
        // What a subagent wrote is kept only if it is a build's, or lies among what a build wrote.
        let mut has_build_of = HashMap::new();
        for path in std::mem::take(&mut self.by_subagent) {
            if let Some(top) = path.ancestors().find_map(|above| ignored.get(above)) {
                let has_build = has_build_of.entry(top.clone()).or_insert(false);
                *has_build = *has_build || is_rebuildable(tree, &path);
            }
        }
        self.entries.clear();
        self.tops = ignored;
        self.tops.retain(|top| {
            has_build_of.get(top) != Some(&false) && !is_package_folder(&tree.join(top))
        });
        let entries = &mut self.entries;
        self.tops.retain(|top| {
            let walk = ignore::WalkBuilder::new(tree.join(top)).standard_filters(false).build();
            let entry = |entry: ignore::DirEntry| {
                let metadata = entry.path().symlink_metadata().ok()?;
                let stamp = (!metadata.is_dir()).then(|| stamp_of(metadata));
                Some((entry.path().strip_prefix(tree).ok()?.to_owned(), stamp))
            };
            let is_link = tree.join(top).is_symlink();
            let found: Option<Vec<_>> =
                if is_link { None } else { walk.map(|it| entry(it.ok()?)).collect() };
            found.map(|found| entries.extend(found)).is_some()
        });
        &self.tops
    }

    /// Removes what is kept at or above `path`, since an edit is to write there.
    pub fn make_room(&mut self, tree: &Path, path: &Path) -> Result<()> {
        if self.entries.contains_key(path) {
            self.drop_where(tree, |top| path.starts_with(top))?;
        }
        Ok(())
    }

    /// Whether something was built that is named after one of these sources, as `a.o` is after `a.c`.
    pub fn has_output_of(&self, sources: &BTreeSet<PathBuf>) -> bool {
        let stems: HashSet<_> = sources.iter().map(|source| stem(source)).collect();
        !stems.is_empty() && self.entries.keys().any(|path| stems.contains(&stem(path)))
    }

    /// Removes all output but the tagged caches, such as cargo's, whose tools record what they read.
    pub fn drop_unverified(&mut self, tree: &Path) -> Result<()> {
        self.drop_where(tree, |top| !tree.join(top).join("CACHEDIR.TAG").is_file())
    }

    /// Files that the subagent wrote stay, since its check may need them.
    fn drop_where(&mut self, tree: &Path, is_dropped: impl Fn(&Path) -> bool) -> Result<()> {
        let dropped: BTreeSet<_> =
            self.tops.iter().filter(|top| is_dropped(top)).cloned().collect();
        self.tops.retain(|top| !dropped.contains(top));
        let is_below = |path: &Path| path.ancestors().any(|above| dropped.contains(above));
        let written: HashSet<_> =
            self.by_subagent.iter().flat_map(|path| path.ancestors()).collect();
        for (path, _) in self.entries.extract_if(|path, _| is_below(path)) {
            let full = tree.join(&path);
            let is_in_tree =
                full.parent().is_some_and(|dir| dir.canonicalize().is_ok_and(|real| real == dir));
            if is_in_tree && !written.contains(path.as_path()) {
                remove_tree(&full)?;
            }
        }
        Ok(())
    }

    pub fn note_seen(&mut self, path: &Path, seen: Seen) {
        let versions = self.seen.entry(path.to_owned()).or_default();
        versions.retain(|earlier| earlier.second >= seen.second - 1 && *earlier != seen);
        versions.push(seen);
    }

    /// Makes sure that the next build notices that these sources have changed or gone.
    pub fn outdate(
        &mut self,
        tree: &Path,
        changed: &BTreeSet<PathBuf>,
        id_of: impl Fn(&[u8]) -> String,
    ) -> Result<()> {
        let may_go_unnoticed = |path: &PathBuf| {
            has_extension(path, UNLISTED_INPUTS)
                || MAKEFILES.iter().any(|name| path.ends_with(name))
                || !tree.join(path).symlink_metadata().is_ok_and(|it| it.is_file())
        };
        if changed.iter().any(may_go_unnoticed) {
            self.drop_unverified(tree)?;
        }
        for path in changed {
            let full = tree.join(path);
            if full.canonicalize().is_ok_and(|real| real == full && real.is_file()) {
                let id = id_of(&content_of(&full).map_err(WorkspaceError::at(&full))?);
                self.touch(&full, path, id).map_err(WorkspaceError::at(&full))?;
            }
        }
        Ok(())
    }

    fn touch(&mut self, full: &Path, path: &Path, id: String) -> io::Result<()> {
        let file = File::open(full)?;
        let mut metadata = file.metadata()?;
        while !self.is_empty() {
            file.set_modified(SystemTime::now())?;
            metadata = file.metadata()?;
            let looks_alike = |it: &Seen| {
                it.second == metadata.mtime() && it.size == metadata.len() && it.id != id
            };
            if !self.seen.get(path).is_some_and(|versions| versions.iter().any(looks_alike)) {
                break;
            }
            // A time in the future would have some tools build for ever, so this waits for the next second.
            let passed = Duration::from_nanos(metadata.mtime_nsec().unsigned_abs());
            thread::sleep(Duration::from_secs(1).saturating_sub(passed));
        }
        self.note_seen(path, Seen { second: metadata.mtime(), size: metadata.len(), id });
        Ok(())
    }
}

fn stem(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.split(['.', '$']).next()
}

fn stamp_of(metadata: Metadata) -> Stamp {
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}
