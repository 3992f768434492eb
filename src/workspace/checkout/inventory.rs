//! What a checkout held when it was reset, so that one pass over it finds all that differs.
//!
//! Every file is looked at. Change notices would be cheaper, but they miss writes through a
//! hard link or from another machine.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::build_cache::Seen;
use crate::domain::digest;
use crate::sys::files;
use crate::workspace::disk::content_of;

/// Git's mode and id of a file.
#[derive(Clone)]
pub struct Object {
    pub mode: u32,
    pub id: String,
}

type Time = (i64, i64);

#[derive(Default, PartialEq)]
struct Stat {
    inode: u64,
    size: u64,
    mode: u32,
    modified: Time,
    /// The ctime, which no program can set back.
    changed: Time,
}

impl Stat {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            mode: metadata.mode(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

struct File {
    object: Object,
    stat: Stat,
    /// The hash of a file so new that a write could leave its times as they are.
    digest: Option<String>,
}

#[derive(Default)]
struct Folder {
    mode: u32,
    files: HashMap<OsString, File>,
    folders: HashMap<OsString, Folder>,
}

/// How a checkout differs from its snapshot. All paths are relative to the tree.
#[derive(Default)]
pub struct Status {
    /// Files of the snapshot that were touched. Their content may be the same.
    pub touched: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
    /// The tops of the snapshot's folders that are gone.
    pub removed_folders: BTreeSet<PathBuf>,
    /// New files, and the tops of new folders.
    pub added: Vec<PathBuf>,
}

pub struct Inventory {
    tree: PathBuf,
    /// A file that is touched to read the file system's own clock.
    clock: PathBuf,
    top: Folder,
    /// The files that have a digest.
    recent: Vec<PathBuf>,
}

impl Inventory {
    pub fn new(tree: &Path, clock: PathBuf) -> Self {
        Self { tree: tree.to_owned(), clock, top: Folder::default(), recent: Vec::new() }
    }

    /// Starts over with `files`. The caller must then pass their paths to `record`.
    pub fn replace(&mut self, files: impl Iterator<Item = (PathBuf, Object)>) -> io::Result<()> {
        self.top = Folder { mode: self.tree.metadata()?.mode(), ..Folder::default() };
        self.recent.clear();
        for (path, object) in files {
            let mut folder = &mut self.top;
            let mut dir = self.tree.clone();
            let mut names = path.iter();
            let name = names.next_back().unwrap_or_default();
            for name in names {
                dir.push(name);
                folder = folder.folders.entry(name.to_owned()).or_default();
                if folder.mode == 0 {
                    folder.mode = dir.metadata()?.mode();
                }
            }
            let file = File { object, stat: Stat::default(), digest: None };
            folder.files.insert(name.to_owned(), file);
        }
        Ok(())
    }

    /// Notes the state of files that were just written. All others must be as recorded.
    pub fn record(&mut self, written: &[PathBuf]) -> io::Result<()> {
        let clock = files::open_private_append(&self.clock)?;
        clock.set_modified(SystemTime::now())?;
        let now = Stat::of(&clock.metadata()?).changed;
        let recent = std::mem::take(&mut self.recent);
        for path in recent.iter().chain(written).collect::<BTreeSet<_>>() {
            let full = self.tree.join(path);
            let Some(file) = self.top.file_mut(path) else { continue };
            file.stat = Stat::of(&full.symlink_metadata()?);
            file.digest = None;
            if file.stat.changed >= now {
                file.digest = Some(digest(&content_of(&full)?));
                self.recent.push(path.clone());
            }
        }
        Ok(())
    }

    pub fn object(&self, path: &Path) -> Option<&Object> {
        Some(&self.file(path)?.object)
    }

    /// The inode and modification time, which a file keeps when it is moved.
    pub fn identity(&self, path: &Path) -> Option<(u64, Time)> {
        self.file(path).map(|file| (file.stat.inode, file.stat.modified))
    }

    /// How a build would have seen the snapshot's file.
    pub fn seen(&self, path: &Path) -> Option<Seen> {
        let File { object, stat, .. } = self.file(path)?;
        Some(Seen { second: stat.modified.0, size: stat.size, id: object.id.clone() })
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.top.list(Path::new(""), &mut paths);
        paths
    }

    pub fn has_blob(&self, id: &str) -> bool {
        self.top.has_blob(id)
    }

    fn file(&self, path: &Path) -> Option<&File> {
        let mut names = path.iter();
        let name = names.next_back()?;
        names.try_fold(&self.top, |folder, name| folder.folders.get(name))?.files.get(name)
    }

    /// What is at or below a `kept` path does not count as added.
    pub fn status(&self, kept: &BTreeSet<PathBuf>) -> io::Result<Status> {
        let mut walk = Walk { tree: &self.tree, kept, status: Status::default() };
        walk.visit(&self.top, Path::new(""))?;
        Ok(walk.status)
    }
}

impl Folder {
    fn file_mut(&mut self, path: &Path) -> Option<&mut File> {
        let mut names = path.iter();
        let name = names.next_back()?;
        names.try_fold(self, |folder, name| folder.folders.get_mut(name))?.files.get_mut(name)
    }

    fn has_blob(&self, id: &str) -> bool {
        self.files.values().any(|file| file.object.id == id)
            || self.folders.values().any(|folder| folder.has_blob(id))
    }

    fn list(&self, path: &Path, paths: &mut Vec<PathBuf>) {
        paths.extend(self.files.keys().map(|name| path.join(name)));
        for (name, folder) in &self.folders {
            folder.list(&path.join(name), paths);
        }
    }
}

struct Walk<'a> {
    tree: &'a Path,
    kept: &'a BTreeSet<PathBuf>,
    status: Status,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Folder, path: &Path) -> io::Result<()> {
        let dir = self.tree.join(path);
        // A folder's mode is no edit, and could hide the files in it.
        if folder.mode != 0 && dir.metadata()?.mode() != folder.mode {
            fs::set_permissions(&dir, fs::Permissions::from_mode(folder.mode))?;
        }
        let mut found = Vec::with_capacity(folder.files.len() + folder.folders.len());
        for entry in fs::read_dir(&dir)? {
            let entry = entry?;
            let name = entry.file_name();
            let kind = entry.file_type()?;
            if (kind.is_file() || kind.is_symlink())
                && let Some(file) = folder.files.get(&name)
            {
                let is_same = |known: &String| {
                    content_of(&entry.path()).is_ok_and(|bytes| digest(&bytes) == *known)
                };
                if file.stat != Stat::of(&entry.metadata()?)
                    || !file.digest.as_ref().is_none_or(is_same)
                {
                    self.status.touched.push(path.join(&name));
                }
            } else if kind.is_dir()
                && let Some(inner) = folder.folders.get(&name)
            {
                self.visit(inner, &path.join(&name))?;
            } else {
                self.visit_unknown(path.join(&name), kind.is_dir())?;
                continue;
            }
            found.push(name);
        }
        if found.len() < folder.files.len() + folder.folders.len() {
            let found: HashSet<_> = found.iter().collect();
            let files = folder.files.keys().filter(|name| !found.contains(name));
            self.status.removed.extend(files.map(|name| path.join(name)));
            for (name, inner) in folder.folders.iter().filter(|(name, _)| !found.contains(name)) {
                inner.list(&path.join(name), &mut self.status.removed);
                self.status.removed_folders.insert(path.join(name));
            }
        }
        Ok(())
    }

    fn visit_unknown(&mut self, path: PathBuf, is_folder: bool) -> io::Result<()> {
        if path.ancestors().any(|above| self.kept.contains(above)) {
            return Ok(());
        }
        let next_kept = self.kept.range(path.clone()..).next();
        if is_folder && next_kept.is_some_and(|kept| kept.starts_with(&path)) {
            return self.visit(&Folder::default(), &path);
        }
        self.status.added.push(path);
        Ok(())
    }
}

/// Parses an entry of `git ls-files --stage`: mode, id and stage, then a tab and the path.
pub fn parse_entry(entry: &Path) -> Option<(PathBuf, Object)> {
    let bytes = entry.as_os_str().as_bytes();
    let (fields, path) = bytes.split_at(memchr::memchr(b'\t', bytes)?);
    let mut fields = std::str::from_utf8(fields).ok()?.split(' ');
    let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
    Some((OsStr::from_bytes(&path[1..]).into(), Object { mode, id: fields.next()?.to_owned() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_of_the_same_size_straight_after_a_reset_is_seen() {
        let dir = tempfile::tempdir().unwrap();
        let tree = dir.path().join("tree");
        fs::create_dir(&tree).unwrap();
        let paths = [PathBuf::from("a")];
        let file = tree.join("a");
        let mut inventory = Inventory::new(&tree, dir.path().join("clock"));
        let object = Object { mode: 0o100_644, id: String::new() };
        inventory.replace([(paths[0].clone(), object)].into_iter()).unwrap();
        for _ in 0..200 {
            fs::write(&file, "old").unwrap();
            inventory.record(&paths).unwrap();
            assert!(inventory.status(&BTreeSet::new()).unwrap().touched.is_empty());
            fs::write(&file, "new").unwrap();
            assert_eq!(inventory.status(&BTreeSet::new()).unwrap().touched, paths);
        }
    }
}
