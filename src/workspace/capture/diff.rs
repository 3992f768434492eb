//! How a checkout differs from its snapshot, file by file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::domain::changes::LINK_MODE;
use crate::workspace::build_artifacts::is_package_folder;
use crate::workspace::checkout::Checkout;
use crate::workspace::checkout::inventory::{Object, Status};
use crate::workspace::disk::content_of;
use crate::workspace::error::{Result, WorkspaceError};

/// One side of a changed file.
#[derive(Clone, PartialEq)]
pub struct Content {
    /// Permission bits, or `LINK_MODE`.
    pub mode: u32,
    pub bytes: Vec<u8>,
}

pub struct Edit {
    pub path: PathBuf,
    pub old: Option<Content>,
    /// The new content, in which the checkout's path has been replaced by the project's.
    pub new: Option<Content>,
}

impl Edit {
    pub fn old_bytes(&self) -> &[u8] {
        self.old.as_ref().map_or(&[], |old| &old.bytes)
    }

    pub fn new_bytes(&self) -> &[u8] {
        self.new.as_ref().map_or(&[], |new| &new.bytes)
    }
}

/// All paths are relative to the root.
pub struct Diff {
    pub edits: Vec<Edit>,
    /// New files that git ignores.
    pub ignored: Vec<PathBuf>,
    /// New folders that git ignores.
    pub ignored_folders: HashSet<PathBuf>,
    /// New package folders that git does not ignore.
    pub packages: Vec<PathBuf>,
    pub ignored_packages: Vec<PathBuf>,
    /// Empty folders that were made or removed, less ignored ones and the hidden ones of tools.
    pub empty_folders: Vec<PathBuf>,
    /// Whether the tree differs by more than `edits`.
    pub has_leftovers: bool,
}

/// What an attempt has added to the tree. A package folder counts as one path.
#[derive(Default)]
struct NewPaths {
    files: Vec<PathBuf>,
    packages: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl NewPaths {
    fn below(tops: &[PathBuf], checkout: &Checkout) -> Result<Self> {
        let mut new = Self::default();
        for top in tops {
            new.files.extend(checkout.files_below(top, |dir| {
                let is_packages = is_package_folder(&checkout.tree.join(dir));
                let list = if is_packages { &mut new.packages } else { &mut new.folders };
                list.push(dir.to_owned());
                is_packages
            })?);
        }
        Ok(new)
    }
}

/// The `folders` that hold none of `contents`, and that the project does not have either.
fn empty_among<'a>(
    folders: &[PathBuf],
    contents: impl Iterator<Item = &'a PathBuf>,
    checkout: &'a Checkout,
) -> Vec<PathBuf> {
    let contents = contents.chain(&checkout.source.ignored.empty_folders);
    let in_use: HashSet<_> = contents.flat_map(|path| path.ancestors()).collect();
    folders.iter().filter(|dir| !in_use.contains(dir.as_path())).cloned().collect()
}

/// The project's own empty folders that the attempt has removed.
fn removed_empty_folders(checkout: &Checkout) -> impl Iterator<Item = PathBuf> {
    let is_gone = |dir: &&PathBuf| {
        let found = checkout.tree.join(dir).symlink_metadata();
        found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    checkout.source.ignored.empty_folders.iter().filter(is_gone).cloned()
}

impl Diff {
    pub fn of(checkout: &Checkout, status: &Status) -> Result<Self> {
        let NewPaths { mut files, packages, folders } = NewPaths::below(&status.added, checkout)?;
        let is_build_output = |path: &PathBuf| checkout.build_cache.holds(&checkout.tree, path);
        let mut empty_folders = empty_among(&folders, files.iter().chain(&packages), checkout);
        empty_folders.retain(|dir| !is_build_output(dir));
        empty_folders.extend(removed_empty_folders(checkout));
        files.retain(|file| !is_build_output(file));

        let all_ignored = checkout.ignored_among(files.iter().chain(&packages).chain(&folders))?;
        let is_ignored = |path: &PathBuf| all_ignored.contains(path);
        let has_leftovers = !all_ignored.iter().all(is_build_output)
            || !packages.is_empty()
            || !empty_folders.is_empty();
        let is_hidden = |dir: &Path| dir.iter().any(|name| name.as_bytes().starts_with(b"."));
        empty_folders.retain(|dir| !is_ignored(dir) && !is_hidden(dir));
        let ignored_folders = folders.into_iter().filter(is_ignored).collect();
        let (ignored_packages, packages) = packages.into_iter().partition(is_ignored);
        let (ignored, added): (_, Vec<_>) = files.into_iter().partition(is_ignored);

        let mut originals = originals(checkout, status.touched.iter().chain(&status.removed))?;
        let mut edits = Vec::new();
        for path in status.touched.iter().chain(&added) {
            let old = originals.remove(path);
            let new = Some(read(checkout, path, old.as_ref())?);
            if old != new {
                edits.push(Edit { path: path.clone(), old, new });
            }
        }
        for (path, old) in originals {
            edits.push(Edit { path, old: Some(old), new: None });
        }
        edits.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self {
            edits,
            ignored,
            ignored_folders,
            packages,
            ignored_packages,
            empty_folders,
            has_leftovers,
        })
    }

    /// Makes edits of these new files, though git ignores them.
    pub fn include(&mut self, checkout: &Checkout, paths: &BTreeSet<PathBuf>) -> Result<()> {
        for path in paths {
            let new = Some(read(checkout, path, None)?);
            self.edits.push(Edit { path: path.clone(), old: None, new });
        }
        self.edits.sort_by(|a, b| a.path.cmp(&b.path));
        self.ignored.retain(|path| !paths.contains(path));
        Ok(())
    }
}

/// The snapshot's content of each path.
fn originals<'a>(
    checkout: &Checkout,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<HashMap<PathBuf, Content>> {
    let content = |object: &Object, bytes| {
        let mode = if object.mode == LINK_MODE { LINK_MODE } else { object.mode & 0o777 };
        Content { mode, bytes }
    };
    let mut originals = HashMap::new();
    let mut stored = Vec::new();
    for (path, object) in paths.filter_map(|path| Some((path, checkout.inventory.object(path)?))) {
        match unchanged_in_project(checkout, path, object) {
            Some(bytes) => _ = originals.insert(path.clone(), content(object, bytes)),
            None => stored.push((path, object)),
        }
    }
    if stored.is_empty() {
        return Ok(originals);
    }
    let ids: String = stored.iter().map(|(_, object)| format!("{}\n", object.id)).collect();
    let batch = checkout.git()?.feed(&["cat-file", "--batch=%(objectsize)"], ids.as_bytes())?;
    let mut rest = &batch[..];
    let missing = || WorkspaceError::Git("cat-file".into(), "an object is missing".into());
    for (path, object) in stored {
        let bytes = next_object(&mut rest).ok_or_else(missing)?;
        originals.insert(path.clone(), content(object, bytes.to_vec()));
    }
    Ok(originals)
}

/// Each object in a batch is its size on a line, its bytes, and a line feed.
fn next_object<'a>(batch: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (size, rest) = batch.split_at(memchr::memchr(b'\n', batch)? + 1);
    let (bytes, rest) = rest.split_at_checked(str::from_utf8(size).ok()?.trim().parse().ok()?)?;
    *batch = rest.get(1..)?;
    Some(bytes)
}

/// The user's file is most often as it was, and reading it spares starting git.
fn unchanged_in_project(checkout: &Checkout, path: &Path, object: &Object) -> Option<Vec<u8>> {
    let file = checkout.source.root.join(path);
    if checkout.source.is_on_node || !file.is_file() {
        return None;
    }
    let bytes = fs::read(file).ok()?;
    (checkout.source.repository.template.blob_id(&bytes) == object.id).then_some(bytes)
}

/// The checkout's file, as the project is to have it.
fn read(checkout: &Checkout, path: &Path, old: Option<&Content>) -> Result<Content> {
    let full = checkout.tree.join(path);
    let metadata = full.symlink_metadata().map_err(WorkspaceError::at(&full))?;
    let bytes = content_of(&full).map_err(WorkspaceError::at(&full))?;
    let mode = match metadata.permissions().mode() & 0o100 {
        _ if metadata.is_symlink() => LINK_MODE,
        0 => 0o644,
        _ => 0o755,
    };
    if let Some(old) = old.filter(|old| old.mode == LINK_MODE && mode == LINK_MODE) {
        let given = checkout.layout().link_target(path, OsStr::from_bytes(&old.bytes).as_ref());
        if given.as_os_str().as_bytes() == bytes {
            return Ok(old.clone());
        }
    }
    Ok(Content { mode, bytes: checkout.project_paths.in_project(bytes) })
}
